"""Places in line. A pod that replaces a victim waits as if it were as old as the victim was."""

from cachetools import LRUCache

from policysched._model import Cluster, Pod, Selecting

_MOST_CONTROLLERS = 50_000  # some never replace their victims


class Places:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._vacated: LRUCache[str, dict[str, float]] = LRUCache(_MOST_CONTROLLERS)
        self._inherited: dict[str, float] = {}
        self._victims: set[str] = set()

    def of(self, pod: Pod) -> float:
        """Unlike an inherited place, a Job's own age outlasts a restart of the scheduler."""
        place = self._inherited.get(pod.uid, pod.created)
        if pod.owner and pod.owner.kind == "Job":
            job = self._cluster.record("Job", Selecting, pod.owner.name, pod.namespace)
            if job and job.submitted:
                return min(place, job.submitted)
        return place

    def vacate(self, victim: Pod) -> None:
        if victim.uid not in self._victims:
            self._victims.add(victim.uid)
            self._vacated.setdefault(_lineage(victim), {})[victim.uid] = self.of(victim)

    def keep(self, spared: Pod) -> None:
        self._victims.discard(spared.uid)
        self._vacated.get(_lineage(spared), {}).pop(spared.uid, None)

    def take(self, new: Pod) -> None:
        if self._vacated and (places := self._vacated.get(_lineage(new))):
            self._inherited[new.uid] = places.pop(next(iter(places)))
            if not places:
                del self._vacated[_lineage(new)]

    def forget(self, uid: str) -> None:
        self._inherited.pop(uid, None)
        self._victims.discard(uid)


def _lineage(pod: Pod) -> str:
    return pod.owner.uid if pod.owner else pod.full_name
