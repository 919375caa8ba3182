"""Notices when a change in the nodes opens another pool to a sleeping class.

It was tried only in the pools that it could use then, and may stand quite differently in this one.
"""

from typing import NamedTuple

from policysched._engine.groups import Groups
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
        self._watches: Groups[_Watch, JobClass] = Groups()
        self._version = -1

    def add(self, job_class: JobClass, pools: PoolRange) -> None:
        self._watches.add(job_class, (_Watch(e, e.pools(self._cluster)) for e in pools.reaches))

    def discard(self, job_class: JobClass) -> None:
        self._watches.discard(job_class)

    def take_widened(self) -> list[JobClass]:
        if self._version == self._cluster.nodes.version:
            return []
        self._version = self._cluster.nodes.version
        return [
            job_class
            for watch in self._watches.all_keys()
            if not watch.reach.pools(self._cluster) <= watch.pools
            for job_class in self._watches.members(watch)
        ]
