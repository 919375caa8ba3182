"""One queue's running jobs, kept in the order in which they claim its guarantee."""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from operator import add, gt
from typing import NamedTuple

from policysched._engine.state.gangs.index import Gangs
from policysched._model import AssignedPod, Cluster, amount_of

Seniority = tuple[int, int, float, int, str, str]  # lower is walked first
_AFTER_EVERY_PRIORITY = 2**32


def seniority(each: AssignedPod) -> Seniority:
    """The API server gives a start in whole seconds, and every leader must find the same order."""
    pod = each.pod
    return -pod.priority, int(each.since), pod.created, pod.arrival, pod.namespace, pod.name


def _seniority_of(members: Sequence[AssignedPod]) -> Seniority:
    """A gang has the priority of its lowest member, and the start of its first."""
    ranks = list(map(seniority, members))
    return max(rank[0] for rank in ranks), *min(rank[1:] for rank in ranks)


class _Job(NamedTuple):
    seniority: Seniority
    is_spare: bool
    uids: tuple[str, ...]
    amounts: tuple[int, ...]  # of the resources that the guarantee names
    gang: str | None


class Walk(NamedTuple):
    """The guaranteed jobs in order, and the amounts that they take up to and including each."""

    seniorities: list[Seniority]
    totals: list[Sequence[int]]
    borrowers: set[str]  # the UIDs of the others
    borrowing_gangs: set[str]


class RunningJobs:
    """A *unit* is a gang, or a pod in none. Only the units that changed are sorted in again."""

    def __init__(self, cluster: Cluster, gangs: Gangs) -> None:
        self.pods: dict[str, AssignedPod] = {}  # none that is terminating
        self.borrowers: set[str] = set()  # as the pods are marked
        self.lowest_priority = math.inf  # that it has had
        self._last_guaranteed: tuple[object, ...] = ()  # likewise, by seniority within a priority
        self._cluster = cluster
        self._gangs = gangs
        self._units: dict[str, dict[str, None]] = {}
        self._sorted: list[_Job] = []
        self._jobs_of: dict[str, list[_Job]] = {}
        self._stale: set[str] = set()
        self._walk: Walk | None = None

    def put(self, assigned: AssignedPod) -> None:
        uid = assigned.pod.uid
        self.pods[uid] = assigned
        self.lowest_priority = min(self.lowest_priority, assigned.pod.priority)
        self._units.setdefault(assigned.gang or uid, {})[uid] = None
        if assigned.standing.borrowing:
            self.borrowers.add(uid)
        else:
            self.borrowers.discard(uid)
            self._last_guaranteed = max(self._last_guaranteed, seniority(assigned)[1:])

    def is_latest(self, assigned: AssignedPod) -> bool:
        """Of two pods that start within one second, the later may be walked first."""
        return seniority(assigned)[1:] > self._last_guaranteed

    def remove(self, assigned: AssignedPod) -> None:
        uid, unit = assigned.pod.uid, assigned.gang or assigned.pod.uid
        del self.pods[uid], self._units[unit][uid]
        self.borrowers.discard(uid)
        if not self._units[unit]:
            del self._units[unit]

    def changed(self, unit: str | None) -> None:
        """With None, any unit or the guarantee may have changed."""
        if unit is None:
            self._stale.update(self._units)
        elif unit in self._units or unit in self._jobs_of:
            self._stale.add(unit)
        else:
            self._stale.discard(unit)

    def forget_walk(self) -> None:
        self._walk = None

    def walk(self, guarantee: Mapping[str, int]) -> Walk:
        if self._walk is None:
            self._sort(guarantee)
            self._walk = self._walk_afresh(list(guarantee.values()))
        return self._walk

    def _walk_afresh(self, most: Sequence[int]) -> Walk:
        seniorities, totals, borrowers, borrowing_gangs = walk = Walk([], [], set(), set())
        taken = [0] * len(most)
        too_large: set[tuple[int, ...]] = set()  # what is left of the guarantee only shrinks
        for rank, is_spare, uids, amounts, gang in self._sorted:
            if amounts not in too_large:
                after = list(map(add, taken, amounts))
                if any(map(gt, after, most)):
                    too_large.add(amounts)
            # A guaranteed spare would keep a borrowing gang from ever being evicted whole.
            if amounts in too_large or (is_spare and gang in borrowing_gangs):
                borrowers.update(uids)
                if gang is not None and len(uids) > 1:
                    borrowing_gangs.add(gang)
            else:
                taken = after
                seniorities.append(rank)
                totals.append(after)
        return walk

    def _sort(self, guarantee: Mapping[str, int]) -> None:
        for unit in self._stale:
            for job in self._jobs_of.pop(unit, ()):
                del self._sorted[bisect.bisect_left(self._sorted, job[:3])]
        for unit in filter(self._units.__contains__, self._stale):
            self._jobs_of[unit] = list(self._jobs_in(unit, guarantee))
            for job in self._jobs_of[unit]:
                bisect.insort(self._sorted, job)
        self._stale.clear()

    def _jobs_in(self, unit: str, guarantee: Mapping[str, int]) -> Iterator[_Job]:
        members = sorted((self.pods[uid] for uid in self._units[unit]), key=seniority)
        name = members[0].gang
        gang = self._gangs.get(name)
        essential = gang.essential(self._cluster, [e.pod.uid for e in members]) if gang else ()
        members.sort(key=lambda each: each.pod.uid not in essential)

        def job(rank: Seniority, own: Sequence[AssignedPod], *, is_spare: bool) -> _Job:
            amounts = tuple([sum([amount_of(e.pod, each) for e in own]) for each in guarantee])
            return _Job(rank, is_spare, tuple([each.pod.uid for each in own]), amounts, name)

        keep = max(len(essential), 1)
        rank = _seniority_of(members[:keep])
        if any(each.is_oversized for each in members):
            rank = (_AFTER_EVERY_PRIORITY, *rank[1:])
        yield job(rank, members[:keep], is_spare=False)
        for spare in members[keep:]:
            yield job(max(rank, seniority(spare)), [spare], is_spare=True)
