"""Writes that go behind binds: the latest for each key, in order, retried while that can help."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from policysched._kube import KubeError, concerns_every_request, retry_delay
from policysched._live.writers.idle import Lull

log = logging.getLogger(__name__)

_CAPACITY = 250_000
_TRIES_FOR_ONE_WRITE = 10
_COMPLAINT_SECONDS = 10.0
_T = TypeVar("_T")


class Outbox(Generic[_T]):
    """A key is in `_latest` from `put` until it is written, and with one worker at most."""

    def __init__(
        self,
        what: str,
        write: Callable[[_T], Awaitable[None]],
        lull: Lull,
        *,
        longest_delay: float,
        workers: int,
    ) -> None:
        self._what = what
        self._write = write
        self._lull = lull
        self._longest_delay = longest_delay
        self._workers = workers
        self._loop = asyncio.get_running_loop()
        self._latest: dict[Hashable, _T] = {}
        self._queue: asyncio.Queue[tuple[Hashable, float, int]] = asyncio.Queue()
        self._empty = asyncio.Event()
        self._empty.set()
        self._next_complaint = 0.0

    def __len__(self) -> int:
        return len(self._latest)

    def put(self, key: Hashable, item: _T) -> None:
        if key not in self._latest:
            if len(self._latest) >= _CAPACITY:
                self._complain(f"dropping {self._what}: {_CAPACITY} are waiting to be written")
                return
            self._queue.put_nowait((key, self._loop.time() + self._longest_delay, 0))
            self._empty.clear()
        self._latest[key] = item

    async def run(self) -> None:
        async with asyncio.TaskGroup() as workers:
            for _ in range(self._workers):
                workers.create_task(self._work())

    async def drain(self) -> None:
        await self._empty.wait()

    async def _work(self) -> None:
        while True:
            key, due, failures = await self._queue.get()
            await self._lull.wait(due)
            item = self._latest[key]
            try:
                await self._write(item)
            except KubeError as error:
                if await self._retry(key, due, failures + 1, error):
                    continue
            if self._latest[key] is item:
                del self._latest[key]
                if not self._latest:
                    self._empty.set()
            else:
                self._queue.put_nowait((key, self._loop.time() + self._longest_delay, 0))

    async def _retry(self, key: Hashable, due: float, failures: int, error: KubeError) -> bool:
        self._complain(f"cannot write {self._what}: {error}")
        delay = retry_delay(failures, error)
        if concerns_every_request(error):
            await asyncio.sleep(delay)
            self._queue.put_nowait((key, due, failures))
            return True
        if error.transient and failures < _TRIES_FOR_ONE_WRITE:
            self._loop.call_later(delay, self._queue.put_nowait, (key, due, failures))
            return True
        return False

    def _complain(self, message: str) -> None:
        if self._loop.time() >= self._next_complaint:
            self._next_complaint = self._loop.time() + _COMPLAINT_SECONDS
            log.warning("%s", message)
