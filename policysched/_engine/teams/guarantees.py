"""Which of a queue's running pods are guaranteed, and where a waiting job would stand.

A queue's running jobs are walked by priority and then age. Each that still fits the guarantee is
guaranteed, and the others are borrowing. A job here is a gang's minimum, or any other single pod.
"""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from policysched._engine.gangs.index import Gangs
from policysched._model import AssignedPod, Cluster, Event, Pod, Standing, amount_of

Seniority = tuple[int, float, int, str, str]  # lower is walked first


def seniority(pod: Pod) -> Seniority:
    return -pod.priority, pod.created, pod.arrival, pod.namespace, pod.name


class _RunningJob(NamedTuple):
    seniority: Seniority
    members: Sequence[AssignedPod]
    is_spare: bool = False


class _Walk(NamedTuple):
    """The guaranteed jobs in order, and the amounts that they take up to and including each."""

    seniorities: list[Seniority]
    totals: list[list[int]]
    borrowing: set[str]  # the UIDs of the others, and the names of the gangs among them


@dataclass(slots=True)
class _Team:
    pods: dict[str, AssignedPod] = field(default_factory=dict)  # none that is terminating
    borrowers: int = 0
    walk: _Walk | None = None


class Guarantees:
    def __init__(self, cluster: Cluster, gangs: Gangs) -> None:
        self._cluster = cluster
        self._queues = cluster.queues
        self._gangs = gangs
        self._teams: dict[str, _Team] = {}
        self._unsettled: dict[str, None] = {}

    def record(
        self, old: AssignedPod | None, new: AssignedPod | None, *, is_marked: bool = False
    ) -> None:
        """A pod has come, gone or changed. With `is_marked`, its standing is already right."""
        is_same = old is not None and new is not None and _counts_as(old) == _counts_as(new)
        for each, sign in ((old, -1), (new, 1)):
            if each is None or (name := each.standing.queue) is None or each.pod.terminating:
                continue
            team = self._teams.get(name) or self._teams.setdefault(name, _Team())
            team.borrowers += sign * each.standing.borrowing
            if sign > 0:
                team.pods[each.pod.uid] = each
            else:
                del team.pods[each.pod.uid]
            # A borrower takes nothing from the guarantee, so the others' standings ignore it.
            # A job may be placed as a borrower on account of nominees, which the walk leaves out.
            is_right = sign < 0 or (is_marked and not self._has_nominees_due(name))
            is_inert = each.standing.borrowing and not each.gang and is_right
            if not (is_same or is_inert):
                self.unsettle(name)
            if not team.pods and not (is_same and sign < 0):
                del self._teams[name]

    def unsettle(self, name: str | None = None) -> None:
        """A queue's jobs or its guarantee may have changed. With no name, every queue's."""
        for each in list(self._teams) if name is None else [name]:
            if team := self._teams.get(each):
                team.walk, self._unsettled[each] = None, None

    def settle(self) -> list[Event]:
        """Brings the running pods' standings up to date."""
        events: list[Event] = []
        while self._unsettled:
            name, _ = self._unsettled.popitem()
            if team := self._teams.get(name):
                for each in list(self._misplaced(name, team)):
                    standing = Standing(name, not each.standing.borrowing)
                    team.borrowers += 1 if standing.borrowing else -1
                    team.pods[each.pod.uid] = marked = each._replace(standing=standing)
                    events += self._cluster.put_assigned(marked)
        return events

    def is_entitled(self, name: str, amounts: Mapping[str, int], job: str) -> bool:
        """Whether a waiting job fits the guarantee beside all that its queue has, or is due."""
        guarantee = self._guarantee(name)
        return bool(guarantee) and self.first_excess(name, amounts, job) is None

    def is_used_up(self, name: str) -> bool:
        guarantee = self._guarantee(name)
        return not guarantee or any(
            self._running(name, resource) >= most for resource, most in guarantee.items()
        )

    def first_excess(
        self, name: str, amounts: Mapping[str, int], job: str
    ) -> tuple[str, int] | None:
        """A resource in which the job would take its queue past the guarantee, and the total."""
        for resource, guaranteed in self._guarantee(name).items():
            total = self._running(name, resource) + self._queues.due(name, resource, job)
            if (total := total + amounts.get(resource, 0)) > guaranteed:
                return resource, total
        return None

    def would_borrow(
        self, name: str, amounts: Mapping[str, int], rank: Seniority, job: str, gang: str | None
    ) -> bool:
        """For a job that is not entitled. It may still come before others in the walk."""
        guarantee, team = self._guarantee(name), self._teams.get(name)
        if not guarantee:
            return True
        taken: Sequence[int] = [0] * len(guarantee)
        if team is not None:
            walk = team.walk = team.walk or self._walk(team, guarantee)
            if gang in walk.borrowing:
                return True
            if ahead := bisect.bisect_left(walk.seniorities, rank):
                taken = walk.totals[ahead - 1]
        return any(
            before + amounts.get(resource, 0) + self._queues.due(name, resource, job, -rank[0])
            > most
            for before, (resource, most) in zip(taken, guarantee.items(), strict=True)
        )

    def _guarantee(self, name: str) -> Mapping[str, int]:
        spec = self._queues.spec(name)
        return spec.guarantee if spec else {}

    def _has_nominees_due(self, name: str) -> bool:
        return self._queues.due(name, "pods", besides="") > 0

    def _running(self, name: str, resource: str) -> int:
        return self._queues.requested(name, resource) - self._queues.terminating(name, resource)

    def _misplaced(self, name: str, team: _Team) -> Iterator[AssignedPod]:
        """The pods whose standing is not what the walk gives."""
        guarantee, pods = self._guarantee(name), team.pods.values()
        if not guarantee:
            if team.borrowers < len(pods):
                yield from (each for each in pods if not each.standing.borrowing)
        elif all(self._running(name, resource) <= most for resource, most in guarantee.items()):
            if team.borrowers:
                yield from (each for each in pods if each.standing.borrowing)
        else:
            team.walk = self._walk(team, guarantee)
            borrowing = team.walk.borrowing
            yield from (e for e in pods if e.standing.borrowing != (e.pod.uid in borrowing))

    def _walk(self, team: _Team, guarantee: Mapping[str, int]) -> _Walk:
        walk, taken = _Walk([], [], set()), [0] * len(guarantee)
        for rank, members, is_spare in sorted(self._jobs(team), key=lambda job: (job[0], job[2])):
            gang = members[0].gang
            after = [
                before + sum(amount_of(each.pod, resource) for each in members)
                for before, resource in zip(taken, guarantee, strict=True)
            ]
            # A guaranteed spare would keep a borrowing gang from ever being evicted whole.
            follows_gang = is_spare and gang in walk.borrowing
            if follows_gang or any(map(int.__gt__, after, guarantee.values())):
                walk.borrowing.update(each.pod.uid for each in members)
                if gang is not None and len(members) > 1:
                    walk.borrowing.add(gang)
            else:
                taken = after
                walk.seniorities.append(rank)
                walk.totals.append(after)
        return walk

    def _jobs(self, team: _Team) -> Iterator[_RunningJob]:
        by_gang: dict[str, list[AssignedPod]] = {}
        for each in team.pods.values():
            if each.gang is None:
                yield _RunningJob(seniority(each.pod), (each,))
            else:
                by_gang.setdefault(each.gang, []).append(each)
        for name, members in by_gang.items():
            gang = self._gangs.get(name)
            members.sort(key=lambda each: seniority(each.pod))
            ranked = [each.pod.uid for each in members]
            essential = gang.essential(self._cluster, ranked) if gang else set()
            members.sort(key=lambda each: each.pod.uid not in essential)
            keep = max(len(essential), 1)
            rank = seniority_of([each.pod for each in members[:keep]])
            yield _RunningJob(rank, members[:keep])
            for spare in members[keep:]:
                yield _RunningJob(max(rank, seniority(spare.pod)), (spare,), is_spare=True)


def seniority_of(pods: Sequence[Pod]) -> Seniority:
    """A gang has the priority of its lowest member, and the age of its oldest."""
    ranks = list(map(seniority, pods))
    return max(rank[0] for rank in ranks), *min(rank[1:] for rank in ranks)


def _counts_as(each: AssignedPod) -> tuple[object, ...]:
    return each.standing, each.gang, each.pod.terminating, each.pod.resources
