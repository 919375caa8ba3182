"""A heap whose entries can be replaced and removed by name."""

import heapq
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

Rank = TypeVar("Rank", bound=float | tuple[Any, ...])


class NamedHeap(Generic[Rank]):
    __slots__ = ("_entries", "_heap")

    def __init__(self) -> None:
        self._heap: list[tuple[Rank, str]] = []
        self._entries: dict[str, tuple[Rank, str]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def push(self, name: str, rank: Rank) -> None:
        self.discard(name)
        entry = self._entries[name] = (rank, name)
        heapq.heappush(self._heap, entry)

    def discard(self, name: str) -> None:
        # Stale entries are skipped when they surface, and swept out before they can pile up.
        if self._entries.pop(name, None) and len(self._heap) > 2 * len(self._entries) + 64:
            self._heap = list(self._entries.values())
            heapq.heapify(self._heap)

    def peek(self) -> tuple[Rank, str]:
        while self._entries.get(self._heap[0][1]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0]
