"""A proxy on loopback in front of the real API server, which spoils the requests it is told to."""

import asyncio
import re
import ssl
import threading
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from tests.support.processes import free_port

_FORWARDED = ("Authorization", "Content-Type", "Accept")


@dataclass
class Fault:
    """Applies to the next `times` requests whose "METHOD /path?query" matches `pattern`."""

    pattern: str
    times: float = 1
    status: int | None = None  # answer this, without asking the API server
    retry_after: int | None = None
    lose_reply: bool = False  # let it commit, then cut the connection
    hold: bool = False  # say nothing until `release`, then carry on
    hits: int = 0


class Proxy:
    def __init__(self, cluster):
        self.requests = []
        self.tokens = []
        self.server = f"http://127.0.0.1:{free_port()}"
        self.kubeconfig = cluster.kubeconfig_for(cluster.scheduler_token, self.server)
        self._upstream = cluster.server
        self._tls = ssl.create_default_context(cafile=cluster.ca_file)
        self._faults = []
        self._watches = set()
        self._released = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def spoil(self, pattern, **how):
        """The earliest fault that matches and is not used up applies."""
        self._faults.append(fault := Fault(pattern, **how))
        return fault

    def release(self):
        self._loop.call_soon_threadsafe(self._released.set)

    def cut_watches(self):
        async def cut():
            for transport in list(self._watches):
                transport.abort()

        asyncio.run_coroutine_threadsafe(cut(), self._loop).result()

    def count(self, pattern):
        return sum(bool(re.search(pattern, request)) for request in list(self.requests))

    async def _start(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls), timeout=aiohttp.ClientTimeout()
        )
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", URL(self.server).port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    def _fault_for(self, line):
        for fault in self._faults:
            if fault.hits < fault.times and re.search(fault.pattern, line):
                fault.hits += 1
                return fault
        return Fault("")

    async def _handle(self, request):
        line = f"{request.method} {request.raw_path}"
        self.requests.append(line)
        self.tokens.append(request.headers.get("Authorization"))
        fault, body = self._fault_for(line), await request.read()
        if fault.hold:
            await self._released.wait()
        if fault.status:
            headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
            status = {"kind": "Status", "code": fault.status, "message": "spoilt by the proxy"}
            return web.json_response(status, status=fault.status, headers=headers)
        url = URL(self._upstream + request.raw_path, encoded=True)
        headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}
        transport = request.transport
        async with self._session.request(request.method, url, data=body, headers=headers) as reply:
            if "watch" not in request.query:
                response = web.Response(status=reply.status, body=await reply.read())
                if fault.lose_reply:
                    transport.abort()
                return response
            self._watches.add(transport)
            try:
                response = web.StreamResponse(status=reply.status)
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
                return response
            finally:
                self._watches.discard(transport)
