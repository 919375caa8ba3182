"""The ceilings that some class waits under, and how much headroom each had at the last look."""

from collections import Counter
from collections.abc import Iterator

from policysched._engine.dependencies import Ceiling
from policysched._engine.planning.ceilings import headroom
from policysched._model import Cluster


class Ceilings:
    def __init__(self, cluster: Cluster) -> None:
        self.open = False  # whether some headroom may still be on offer
        self._cluster = cluster
        self._waiting: Counter[Ceiling] = Counter()
        self._headrooms: dict[Ceiling, float] = {}
        self._version = -1

    def add(self, ceiling: Ceiling) -> None:
        self._waiting[ceiling] += 1
        self._headrooms.setdefault(ceiling, headroom(self._cluster, ceiling))

    def discard(self, ceiling: Ceiling) -> None:
        self._waiting[ceiling] -= 1
        if not self._waiting[ceiling]:
            del self._waiting[ceiling], self._headrooms[ceiling]

    def changes(self) -> Iterator[tuple[Ceiling, float, bool]]:
        """Each with its headroom, and whether that has risen."""
        if self._version == self._cluster.version:
            return
        self._version = self._cluster.version
        for ceiling, old in self._headrooms.items():
            if (new := headroom(self._cluster, ceiling)) != old:
                self._headrooms[ceiling] = new
                self.open |= new > old
                yield ceiling, new, new > old
