"""A proxy on loopback in front of the real API server, which spoils the requests it is told to."""

import asyncio
import json
import re
import ssl
import threading
import time
from dataclasses import dataclass, field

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
    in_stream: bool = False  # send the status as a watch does: an ERROR event inside a 200
    retry_after: int | None = None
    lose_reply: bool = False  # let it commit, then cut the connection
    delay: float = 0  # seconds to say nothing for, before carrying on
    hold: bool = False  # say nothing until `release`, then carry on
    hold_reply: bool = False  # let it commit, then say nothing until `release`
    fall_silent: bool = False  # accept a watch, then neither say anything nor hang up
    rewrite: tuple[bytes, bytes] | None = None  # replace the one by the other in the reply
    token: str | None = None  # spoil only the requests that bear it
    hits: int = 0
    arrivals: list[float] = field(default_factory=list)


class Proxy:
    def __init__(self, cluster):
        self.requests = []
        self.tokens = []
        self.claims_lag = 0  # seconds for which each piece of a watch of claims is held back
        self.server = f"http://127.0.0.1:{free_port()}"
        self.kubeconfig = cluster.kubeconfig_for(cluster.scheduler_token, self.server)
        self._upstream = cluster.server
        self._tls = ssl.create_default_context(cafile=cluster.ca_file)
        self._faults = []
        self._watches = set()
        self._opening = set()  # the handlers of the watches that the API server has yet to accept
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
        """Also those that are counted already, and not yet open."""

        async def cut():
            opening = set(self._opening)
            async with asyncio.timeout(30):
                while opening & self._opening:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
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

    def _fault_for(self, line, authorization):
        for fault in self._faults:
            bears_token = fault.token is None or authorization == f"Bearer {fault.token}"
            if fault.hits < fault.times and bears_token and re.search(fault.pattern, line):
                fault.arrivals.append(time.monotonic())
                fault.hits += 1
                return fault
        return Fault("")

    async def _handle(self, request):
        line = f"{request.method} {request.raw_path}"
        authorization, transport = request.headers.get("Authorization"), request.transport
        self.requests.append(line)
        self.tokens.append(authorization)
        fault, body = self._fault_for(line, authorization), await request.read()
        if fault.delay:
            await asyncio.sleep(fault.delay)
        if fault.hold:
            await self._released.wait()
        if fault.status:
            headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
            status = {"kind": "Status", "code": fault.status, "message": "spoilt by the proxy"}
            if fault.in_stream:
                return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")
            return web.json_response(status, status=fault.status, headers=headers)
        url = URL(self._upstream + request.raw_path, encoded=True)
        headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}
        try:
            async with await self._ask(request, url, body, headers) as reply:
                if "watch" in request.query:
                    return await self._relay_watch(request, reply, fault)
                content = _rewritten(await reply.read(), fault)
            if fault.hold_reply:
                await self._released.wait()
            if not fault.lose_reply:
                return web.Response(status=reply.status, body=content)
        except aiohttp.ClientError:
            pass  # the API server is down, which the client learns by losing its connection
        transport.abort()
        return web.Response()

    async def _ask(self, request, url, body, headers):
        if "watch" in request.query:
            self._opening.add(asyncio.current_task())
        try:
            return await self._session.request(request.method, url, data=body, headers=headers)
        finally:
            self._opening.discard(asyncio.current_task())

    async def _relay_watch(self, request, reply, fault):
        transport = request.transport
        self._watches.add(transport)
        try:
            response = web.StreamResponse(status=reply.status)
            await response.prepare(request)
            if fault.fall_silent:
                await asyncio.Event().wait()  # until the client gives up
            unfinished = b""
            async for chunk in reply.content.iter_any():
                events, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
                if self.claims_lag and request.path.endswith("/resourceclaims"):
                    await asyncio.sleep(self.claims_lag)
                if events:
                    await response.write(_rewritten(events + newline, fault))
            return response
        finally:
            self._watches.discard(transport)


def _rewritten(content, fault):
    return content.replace(*fault.rewrite) if fault.rewrite else content
