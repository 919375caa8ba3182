"""A heap whose entries can be replaced and removed by key."""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterator, Set
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Order = TypeVar("Order", bound=float | tuple[Any, ...])

_serials = itertools.count()  # settle ties, so that keys are never compared


class KeyedHeap(Generic[Key, Order]):
    __slots__ = ("_entries", "_heap")

    def __init__(self) -> None:
        self._heap: list[tuple[Order, int, Key]] = []
        self._entries: dict[Key, tuple[Order, int, Key]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def among(self, keys: Set[Key]) -> Set[Key]:
        return self._entries.keys() & keys

    def push(self, key: Key, order: Order) -> None:
        self.discard(key)
        entry = self._entries[key] = (order, next(_serials), key)
        heapq.heappush(self._heap, entry)

    def discard(self, key: Key) -> None:
        # Stale entries are skipped when they surface, and swept out before they can pile up.
        if self._entries.pop(key, None) and len(self._heap) > 2 * len(self._entries) + 8:
            self._heap = list(self._entries.values())
            heapq.heapify(self._heap)

    def order_of(self, key: Key) -> Order:
        return self._entries[key][0]

    def in_order(self) -> Iterator[tuple[Order, Key]]:
        """As they are when the first is read."""
        entries = list(self._entries.values())
        heapq.heapify(entries)
        while entries:
            order, _, key = heapq.heappop(entries)
            yield order, key

    def peek(self) -> tuple[Order, Key]:
        while self._entries.get((first := self._heap[0])[2]) is not first:
            heapq.heappop(self._heap)
        return first[0], first[2]


class Timers(KeyedHeap[Key, float]):
    """Keys by the time at which each is due."""

    __slots__ = ()

    def earliest(self) -> float:
        return self.peek()[0] if self._entries else math.inf

    def take_due(self, now: float) -> Iterator[Key]:
        while self._entries and (first := self.peek())[0] <= now:
            self.discard(first[1])
            yield first[1]
