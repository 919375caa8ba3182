"""Notices when a change in the nodes opens another pool to a sleeping class.

It was tried only in the pools that it could use then, and may stand quite differently in this one.
"""

from typing import NamedTuple

from policysched._engine.state.pending import PoolRange
from policysched._engine.state.reach import Reach
from policysched._engine.waiting.entries import JobClass
from policysched._model import Cluster


class _Watch(NamedTuple):
    reach: Reach
    pools: frozenset[str | None]  # that it had when the classes failed


class Reaches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._classes: dict[_Watch, dict[JobClass, None]] = {}
        self._watches: dict[JobClass, list[_Watch]] = {}
        self._version = -1

    def add(self, job_class: JobClass, pools: PoolRange) -> None:
        watches = [_Watch(each, each.pools(self._cluster)) for each in pools.reaches]
        self._watches[job_class] = watches
        for watch in watches:
            self._classes.setdefault(watch, {})[job_class] = None

    def discard(self, job_class: JobClass) -> None:
        for watch in self._watches.pop(job_class, ()):
            del self._classes[watch][job_class]
            if not self._classes[watch]:
                del self._classes[watch]

    def take_widened(self) -> list[JobClass]:
        if self._version == self._cluster.nodes.version:
            return []
        self._version = self._cluster.nodes.version
        return [
            job_class
            for (reach, pools), classes in self._classes.items()
            if not reach.pools(self._cluster) <= pools
            for job_class in classes
        ]
