"""Notices when a `protect` rule stops holding, which no event announces."""

import math
from collections.abc import Iterator

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._model import Change, Event, grown

_SECONDS = 1.0  # between looks, unless the engine has nothing else to do
_KINDS_A_SECOND = 16  # of preemptors, where the rules tell many apart


class Protections:
    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._looked_at = -math.inf
        self._version = -1

    def forget(self) -> None:
        """For when no job is asleep."""
        self._placer.preemptors.clear()

    def ended(self, now: float, *, idle: bool) -> list[Event]:
        """An event for each pod that may have become evictable since the last look."""
        cluster, pause = self._placer.cluster, self._pause()
        is_stale = cluster.version != self._version or now > self._looked_at
        is_cheap = idle and pause == _SECONDS
        if not (is_stale and (is_cheap or now >= self._looked_at + pause)):
            return []
        self._looked_at, self._version = now, cluster.version
        if not self._placer.preemptors:
            return []
        uids: set[str] = set()
        for row in self._exposed(now):
            assigned = cluster.pods.assigned(row)
            gang = self._placer.gangs.get(assigned.gang)  # it protected its siblings too
            uids.update(gang.placed if gang else (), [assigned.pod.uid])
        return [
            Event(Change.POD_STANDING, cluster.nodes.row_of[each.node], (each.pod, each.pod))
            for each in filter(None, map(cluster.placed, sorted(uids)))
        ]

    def next_look(self) -> float:
        placer = self._placer
        if not placer.preemptors:
            return math.inf
        changes = (
            placer.bundle.eviction.protect.next_change(
                placer.actual, self._looked_at, _SECONDS, preemptor
            )
            for preemptor, protected in placer.preemptors.values()
            if protected.any()
        )
        is_cheap = self._pause() == _SECONDS
        return min(changes, default=math.inf) if is_cheap else self._looked_at + self._pause()

    def _exposed(self, now: float) -> Iterator[int]:
        placer, counted = self._placer, self._placer.cluster.pods.counted
        for kind, (preemptor, before) in list(placer.preemptors.items()):
            if (protected := placer.protected(now, preemptor)) is not None:
                placer.preemptors[kind] = preemptor, protected & counted
                yield from np.flatnonzero(
                    grown(before, len(protected)) & ~protected & counted
                ).tolist()

    def _pause(self) -> float:
        return max(_SECONDS, len(self._placer.preemptors) / _KINDS_A_SECOND)
