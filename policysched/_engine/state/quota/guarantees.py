"""Which of a queue's running pods are guaranteed, and where a waiting job would stand.

A queue's running jobs are walked by priority and then by start. Each that still fits the guarantee
is guaranteed, and the others are borrowing. A job here is a gang's minimum, or any other pod.
"""

import bisect
import math
from collections.abc import Collection, Mapping, Sequence

from policysched._engine.state.gangs.index import Gangs
from policysched._engine.state.precedence import Precedence
from policysched._engine.state.quota.running import RunningJobs
from policysched._model import AssignedPod, Cluster, Event, Standing, queue_code


class Guarantees:
    def __init__(self, cluster: Cluster, gangs: Gangs) -> None:
        self._cluster = cluster
        self._queues = cluster.queues
        self._gangs = gangs
        self._teams: dict[str, RunningJobs] = {}
        self._unsettled: dict[str, None] = {}

    def record(
        self, old: AssignedPod | None, new: AssignedPod | None, *, is_marked: bool = False
    ) -> None:
        """A pod has come, gone or changed. With `is_marked`, its standing is already right."""
        is_same = old is not None and new is not None and _counts_as(old) == _counts_as(new)
        for each, sign in ((old, -1), (new, 1)):
            if each is None or (name := each.standing.queue) is None or each.pod.terminating:
                continue
            if (team := self._teams.get(name)) is None:
                team = self._teams[name] = RunningJobs(self._cluster, self._gangs)
            (team.put if sign > 0 else team.remove)(each)
            has_moved = old is not None and new is not None and int(old.since) != int(new.since)
            if has_moved or not is_same:
                team.changed(each.gang or each.pod.uid)
            # A borrower takes nothing from the guarantee, so the others' standings ignore it.
            # A job may be placed as a borrower on account of nominees, which the walk leaves out.
            is_right = sign < 0 or (
                is_marked and team.is_latest(each) and not self._has_nominees_due(name)
            )
            is_inert = each.standing.borrowing and not each.gang and is_right
            if not (is_same or is_inert) or (has_moved and not each.standing.borrowing):
                self._unsettle(name)
            if not team.pods and not (is_same and sign < 0):
                del self._teams[name]

    def gang_changed(self, name: str, gang: str) -> None:
        if team := self._teams.get(name):
            team.changed(gang)
            self._unsettle(name)

    def declarations_changed(self) -> None:
        for name, team in self._teams.items():
            team.changed(None)
            self._unsettle(name)

    def settle(self) -> list[Event]:
        """Brings the running pods' standings up to date."""
        events: list[Event] = []
        while self._unsettled:
            name, _ = self._unsettled.popitem()
            if team := self._teams.get(name):
                for each in [team.pods[uid] for uid in sorted(self._misplaced(name, team))]:
                    marked = each._replace(standing=Standing(name, not each.standing.borrowing))
                    team.put(marked)
                    events += self._cluster.put_assigned(marked)
        return events

    def precedence(
        self, name: str, amounts: Mapping[str, int], priority: int, gang: str | None, uid: str
    ) -> Precedence:
        """Where a waiting job would stand."""
        if not self._guarantee(name):
            return Precedence(priority, queue_code(name), borrowing=True)
        if self.first_excess(name, amounts, gang or uid) is None:
            return Precedence(priority, queue_code(name), entitled=True)
        team = self._teams.get(name)
        if team and uid in team.pods:  # a question about a pod that runs, and keeps its start
            return Precedence(priority, queue_code(name), uid in team.borrowers)
        left = self._left_at(name, priority, gang or uid)
        borrowing = any(amounts.get(resource, 0) > most for resource, most in left.items())
        if gang and team and not borrowing:
            borrowing = gang in team.walk(self._guarantee(name)).borrowing_gangs
        return Precedence(priority, queue_code(name), borrowing)

    def thresholds(self, name: str, priority: int) -> list[tuple[str, float]]:
        """A job with no reservation or sibling changes standing only as these pass its amounts."""
        unused = [
            (resource, most - self._running(name, resource) - self._queues.due(name, resource, ""))
            for resource, most in self._guarantee(name).items()
        ]
        return [*unused, *self._left_at(name, priority, "").items()]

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

    def _left_at(self, name: str, priority: int, job: str) -> dict[str, int]:
        """What the jobs of this priority or higher leave of the guarantee."""
        guarantee, team = self._guarantee(name), self._teams.get(name)
        taken: Sequence[int] = [0] * len(guarantee)
        if guarantee and team is not None:
            if team.lowest_priority >= priority and not team.borrowers:  # which saves the walk
                taken = [self._running(name, resource) for resource in guarantee]
            else:
                walk = team.walk(guarantee)
                if ahead := bisect.bisect_left(walk.seniorities, (-priority, math.inf)):
                    taken = walk.totals[ahead - 1]
        return {
            resource: most - before - self._queues.due(name, resource, job, priority)
            for before, (resource, most) in zip(taken, guarantee.items(), strict=True)
        }

    def _guarantee(self, name: str) -> Mapping[str, int]:
        spec = self._queues.spec(name)
        return spec.guarantee if spec else {}

    def _has_nominees_due(self, name: str) -> bool:
        return self._queues.due(name, "pods", besides="") > 0

    def _running(self, name: str, resource: str) -> int:
        return self._queues.requested(name, resource) - self._queues.terminating(name, resource)

    def _unsettle(self, name: str) -> None:
        self._teams[name].forget_walk()
        self._unsettled[name] = None

    def _misplaced(self, name: str, team: RunningJobs) -> Collection[str]:
        """The pods whose standing is not what the walk gives."""
        guarantee = self._guarantee(name)
        if not guarantee:
            is_right = len(team.borrowers) == len(team.pods)
            return () if is_right else team.pods.keys() - team.borrowers
        if all(self._running(name, resource) <= most for resource, most in guarantee.items()):
            return team.borrowers
        team.forget_walk()  # it may not list the borrowers that came or went since
        return team.walk(guarantee).borrowers ^ team.borrowers


def _counts_as(each: AssignedPod) -> tuple[object, ...]:
    return each.standing, each.gang, each.pod.terminating, each.pod.resources, each.is_oversized
