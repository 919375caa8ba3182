"""A queue of writes that give way to binds. Only the latest item of each key is written."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from policysched._kube import KubeError, concerns_every_request, retry_delay
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.messages import bounded
from policysched._live.writers.urgent import UrgentWork

log = logging.getLogger(__name__)

_CAPACITY = 250_000
_ROOM_IN_EACH_NAMESPACE = 100  # even when others have used up the capacity
_TRIES_FOR_ONE_WRITE = 10
_SECONDS_BETWEEN_WARNINGS = 10.0
_T = TypeVar("_T")


@dataclass(slots=True)
class _Entry(Generic[_T]):
    item: _T
    due: float
    failures: int = 0


class Outbox(Generic[_T]):
    """A key has one entry and one job until it is written, so its writes cannot overtake."""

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
        self._loop = asyncio.get_running_loop()
        self._entries: dict[Hashable, _Entry[_T]] = {}
        self._queue = FairQueue(workers)
        self._next_warning = 0.0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, key: Hashable, item: _T, namespace: str = "") -> None:
        if entry := self._entries.get(key):
            entry.item = item
        elif (
            len(self) >= _CAPACITY and self._queue.waiting_in(namespace) >= _ROOM_IN_EACH_NAMESPACE
        ):
            self._warn(f"dropping {self._what}: {_CAPACITY} are waiting to be written")
        else:
            self._entries[key] = _Entry(item, self._loop.time() + self._longest_delay)
            self._queue.put(namespace, partial(self._send, key))

    async def run(self) -> None:
        await self._queue.run()

    async def drain(self) -> None:
        await self._queue.drain()

    async def _send(self, key: Hashable) -> float | None:
        entry = self._entries[key]
        await self._urgent.until_idle(entry.due)
        item = entry.item
        try:
            await self._write(item)
        except KubeError as error:
            self._warn(f"cannot write {self._what}: {error}")
            entry.failures += 1
            delay = retry_delay(entry.failures, error)
            if concerns_every_request(error):
                await asyncio.sleep(delay)  # keeps the slot, so that the other writes slow down
                return 0.0
            if error.transient and entry.failures < _TRIES_FOR_ONE_WRITE:
                return delay
        if entry.item is item:
            del self._entries[key]
            return None
        entry.due, entry.failures = self._loop.time() + self._longest_delay, 0
        return 0.0

    def _warn(self, message: str) -> None:
        if self._loop.time() >= self._next_warning:
            self._next_warning = self._loop.time() + _SECONDS_BETWEEN_WARNINGS
            log.warning("%s", bounded(message))
