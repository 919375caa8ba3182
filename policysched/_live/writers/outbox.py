"""A queue of writes that give way to binds. Only the latest item of each key is written."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from policysched._kube import KubeError, concerns_every_request, retry_delay
from policysched._live.writers.urgent import UrgentWork

log = logging.getLogger(__name__)

_CAPACITY = 250_000
_TRIES_FOR_ONE_WRITE = 10
_SECONDS_BETWEEN_WARNINGS = 10.0
_T = TypeVar("_T")


class Outbox(Generic[_T]):
    """A key stays in `_latest` until it is written. No two workers have the same key."""

    def __init__(
        self,
        what: str,
        write: Callable[[_T], Awaitable[None]],
        urgent: UrgentWork,
        *,
        longest_delay: float,
        workers: int,
    ) -> None:
        self._what = what
        self._write = write
        self._urgent = urgent
        self._longest_delay = longest_delay
        self._workers = workers
        self._loop = asyncio.get_running_loop()
        self._latest: dict[Hashable, _T] = {}
        self._queue: asyncio.Queue[tuple[Hashable, float, int]] = asyncio.Queue()
        self._empty = asyncio.Event()
        self._empty.set()
        self._next_warning = 0.0

    def __len__(self) -> int:
        return len(self._latest)

    def put(self, key: Hashable, item: _T) -> None:
        if key not in self._latest:
            if len(self._latest) >= _CAPACITY:
                self._warn(f"dropping {self._what}: {_CAPACITY} are waiting to be written")
                return
            self._queue.put_nowait((key, self._loop.time() + self._longest_delay, 0))
            self._empty.clear()
        self._latest[key] = item

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(self._workers)))

    async def drain(self) -> None:
        await self._empty.wait()

    async def _work(self) -> None:
        while True:
            key, due, failures = await self._queue.get()
            await self._urgent.until_idle(due)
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
        self._warn(f"cannot write {self._what}: {error}")
        delay = retry_delay(failures, error)
        if concerns_every_request(error):
            await asyncio.sleep(delay)
            self._queue.put_nowait((key, due, failures))
            return True
        if error.transient and failures < _TRIES_FOR_ONE_WRITE:
            self._loop.call_later(delay, self._queue.put_nowait, (key, due, failures))
            return True
        return False

    def _warn(self, message: str) -> None:
        if self._loop.time() >= self._next_warning:
            self._next_warning = self._loop.time() + _SECONDS_BETWEEN_WARNINGS
            log.warning("%s", message)
