"""`/livez`, `/healthz`, `/readyz` and `/metrics`, on a thread that no long step can hold up."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from policysched._escaping import inert
from policysched._live.options import Listen
from policysched._live.server.listener import Certificate, open_listener
from policysched._live.server.metrics import Metrics
from policysched._live.threads import run_on_own_thread

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 10.0
_STUCK_SECONDS = 300.0
_SAMPLE_SECONDS = 1.0
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


class Endpoints:
    def __init__(
        self,
        listen: Listen,
        metrics: Metrics,
        obstacles: Callable[[], Sequence[str]],
        take_sample: Callable[[], None],
    ) -> None:
        """`obstacles` is called on any thread, and `take_sample` on the scheduler's."""
        self._listen = listen
        self._metrics = metrics
        self._obstacles = obstacles
        self._take_sample = take_sample
        self._tls = Certificate(*listen.tls_files).context if listen.tls_files else None
        self._socket = open_listener(listen)
        self._scheduler_loop = asyncio.get_running_loop()
        self._heartbeat = time.monotonic()
        self._registry = CollectorRegistry()
        self._registry.register(metrics)
        ProcessCollector(registry=self._registry)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(run_on_own_thread("endpoints", self._serve))
            while True:
                self._heartbeat = time.monotonic()
                await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _serve(self) -> None:
        application = web.Application()
        application.router.add_get("/livez", self._live)
        application.router.add_get("/healthz", self._live)
        application.router.add_get("/readyz", self._ready)
        application.router.add_get("/metrics", self._scrape)
        # A stray client's malformed request is no news, and must not be able to fill the log.
        quiet = log.getChild("requests")
        quiet.setLevel(logging.CRITICAL)
        runner = web.AppRunner(application, access_log=None, logger=quiet, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, self._socket, ssl_context=self._tls).start()
            address = Listen(self._listen.host, self._socket.getsockname()[1])
            log.debug(
                "serving probes and metrics at %s://%s", "https" if self._tls else "http", address
            )
            await asyncio.Future()
        finally:
            await runner.cleanup()

    def _liveness_problems(self) -> list[str]:
        silence = time.monotonic() - self._heartbeat
        return [f"the scheduler has been stuck for {silence:.0f} s"] * (silence > _STUCK_SECONDS)

    async def _live(self, _: web.Request) -> web.Response:
        return _probe_response(self._liveness_problems())

    async def _ready(self, _: web.Request) -> web.Response:
        return _probe_response([*self._liveness_problems(), *self._obstacles()])

    async def _scrape(self, _: web.Request) -> web.Response:
        async def sample() -> None:
            self._take_sample()

        sampled = asyncio.run_coroutine_threadsafe(sample(), self._scheduler_loop)
        with suppress(TimeoutError):  # the loop is busy, so serve the previous sample
            await asyncio.wait_for(asyncio.wrap_future(sampled), _SAMPLE_SECONDS)
        self._metrics.is_ready = not (self._liveness_problems() or self._obstacles())
        body = generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": _EXPOSITION})


def _probe_response(problems: Sequence[str]) -> web.Response:
    return web.Response(
        status=503 if problems else 200,
        text="".join(f"{inert(problem)}\n" for problem in problems) or "ok\n",
        headers={"X-Content-Type-Options": "nosniff"},
    )
