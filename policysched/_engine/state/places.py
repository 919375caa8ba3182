"""What a pod inherits from the victim that it replaces: a place in line, and the time of a move."""

import math
from typing import NamedTuple

from cachetools import LRUCache

from policysched._engine.state.stand_ins import lineage
from policysched._model import MOVED_ANNOTATION, Cluster, Moved, Pod, Selecting

_MOST_CONTROLLERS = 50_000  # some never replace their victims


class _Legacy(NamedTuple):
    place: float
    moved_at: float


class Places:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._vacated: LRUCache[str, dict[str, _Legacy]] = LRUCache(_MOST_CONTROLLERS)
        self._inherited: dict[str, float] = {}
        self._moved: dict[str, float] = {}
        self._victims: set[str] = set()

    def of(self, pod: Pod) -> float:
        """Unlike an inherited place, a Job's own age outlasts a restart of the scheduler."""
        place = self._inherited.get(pod.uid, pod.created)
        if pod.owner and pod.owner.kind == "Job":
            job = self._cluster.record("Job", Selecting, pod.owner.name, pod.namespace)
            if job and job.submitted:
                return min(place, job.submitted)
        return place

    def moved_at(self, pod: Pod) -> float:
        if pod.uid not in self._moved and (note := pod.annotations.get(MOVED_ANNOTATION)):
            moved = Moved.decode(note)  # the pod's owner can edit it
            return min(moved.at, pod.scheduled or math.inf) if moved else -math.inf
        return self._moved.get(pod.uid, -math.inf)

    def note_move(self, uid: str, at: float) -> None:
        self._moved[uid] = at

    def vacate(self, victim: Pod) -> None:
        if victim.uid not in self._victims:
            self._victims.add(victim.uid)
            legacy = _Legacy(self.of(victim), self.moved_at(victim))
            self._vacated.setdefault(lineage(victim), {})[victim.uid] = legacy

    def keep(self, spared: Pod) -> None:
        self._victims.discard(spared.uid)
        self._moved.pop(spared.uid, None)
        self._vacated.get(lineage(spared), {}).pop(spared.uid, None)

    def take(self, new: Pod) -> None:
        if self._vacated and (legacies := self._vacated.get(lineage(new))):
            self._inherited[new.uid], self._moved[new.uid] = legacies.pop(next(iter(legacies)))
            if not legacies:
                del self._vacated[lineage(new)]

    def forget(self, uid: str) -> None:
        self._inherited.pop(uid, None)
        self._moved.pop(uid, None)
        self._victims.discard(uid)
