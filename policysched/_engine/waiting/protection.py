"""Notices when a `protect` rule stops holding, which no event announces."""

import math

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._model import Change, Event, Mask, grown

_SECONDS = 1.0  # between looks, unless the engine has nothing else to do


class Protections:
    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._gangs = placer.gangs
        self._protected: Mask = np.zeros(0, np.bool_)
        self._looked_at = -math.inf
        self._version = -1

    def ended(self, now: float, *, idle: bool) -> list[Event]:
        """An event for each pod that may have become evictable since the last look."""
        cluster = self._placer.cluster
        is_stale = cluster.version != self._version or now > self._looked_at
        if not (is_stale and (idle or now >= self._looked_at + _SECONDS)):
            return []
        self._looked_at, self._version = now, cluster.version
        protected = self._placer.protected(now)
        if protected is None:
            self._protected = np.zeros(0, np.bool_)
            return []
        before, self._protected = (
            grown(self._protected, len(protected)),
            protected & cluster.pods.counted,
        )
        uids: set[str] = set()
        for row in np.flatnonzero(before & ~protected & cluster.pods.counted).tolist():
            assigned = cluster.pods.assigned(row)
            gang = self._gangs.get(assigned.gang)  # it protected its siblings too
            uids.update(gang.placed if gang else (), [assigned.pod.uid])
        return [
            Event(Change.POD_STANDING, cluster.nodes.row_of[each.node], (each.pod, each.pod))
            for each in filter(None, map(cluster.placed, sorted(uids)))
        ]

    def next_look(self) -> float:
        if not self._protected.any():
            return math.inf
        placer = self._placer
        return placer.bundle.next_protection_change(placer.actual, self._looked_at, _SECONDS)
