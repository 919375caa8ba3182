"""One attempt: from a job to a plan. It reads the cluster and leaves it as it was."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from policysched._engine.gangs.attempt import GangAttempts, not_ready
from policysched._engine.gangs.holds import Holds
from policysched._engine.gangs.index import Gang, GangStatus
from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Placer
from policysched._engine.placement.single import SingleAttempts
from policysched._engine.plan import Failure, Plan
from policysched._engine.queue.unschedulable import OWN_NAMESPACE, Watch
from policysched._engine.store import PodStore
from policysched._language import Reads

CLOCK_SECONDS = 10.0  # how soon a pod whose rules read the time is tried again


class Job(NamedTuple):
    """What one attempt places: a single pod, or the waiting members of a gang that goes whole."""

    name: str  # the pod's UID, or the gang's name
    uids: Sequence[str]
    gang: Gang | None = None
    status: GangStatus | None = None

    @classmethod
    def of(cls, uid: str, gang: Gang | None, status: GangStatus | None) -> "Job":
        if gang and status and status.goes_whole:
            return cls(gang.name, list(gang.waiting), gang, status)
        return cls(uid, (uid,), gang, status)

    @property
    def whole_gang(self) -> Gang | None:
        return self.gang if self.status and self.status.goes_whole else None


class Planner:
    def __init__(self, store: PodStore, placer: Placer, holds: Holds) -> None:
        self._store = store
        self._placer = placer
        self.singles = SingleAttempts(placer, store.gangs)
        self._gangs = GangAttempts(placer, store.gangs, holds)

    def job_of(self, uid: str) -> Job:
        gang = self._store.gang_of(uid)
        return Job.of(uid, gang, gang.status(self._placer.cluster) if gang else None)

    def members(self, job: Job) -> list[PendingPod]:
        return self.prepared([self._store.pending(uid, job.status) for uid in job.uids])

    def prepared(self, members: list[PendingPod]) -> list[PendingPod]:
        """Tells the members of their nominations, and sorts those that make the minimum first."""
        nominator = self._placer.nominator
        own = {each.pod.uid: found for each in members if (found := nominator.get(each.pod.uid))}
        if own:
            nominees = frozenset(own)
            nodes = {uid: each.assigned.node for uid, each in own.items() if not each.is_hold}
            cleared = frozenset(nodes.values())
            for member in members:
                member.nominees, member.cleared_nodes = nominees, cleared
                member.nominated_node = nodes.get(member.pod.uid, "")
        return sorted(members, key=_seniority) if len(members) > 1 else members

    def plan(self, job: Job, members: list[PendingPod] | None = None) -> Plan:
        if job.status and (failure := not_ready(job.status)):
            return failure
        members = members or self.members(job)
        if job.gang and job.status and job.status.missing:
            plan = self._gangs.attempt(job.gang, job.status, members)
        elif members[0].within and not members[0].pod.problem:
            plan = self._gangs.attempt_one(members[0], job.gang)
        else:
            plan = self.singles.attempt(members[0])
        return _watching_own_inputs(members, plan) if isinstance(plan, Failure) else plan


def _watching_own_inputs(members: list[PendingPod], failure: Failure) -> Failure:
    """The clock and the namespace can change a rule's answer with no node or pod changing."""
    if any(Reads.CLOCK in each.rules.reads for each in members):
        failure = replace(failure, retry_at=min(failure.retry_at, members[0].now + CLOCK_SECONDS))
    if any(Reads.NAMESPACES in each.rules.reads for each in members):
        pod = members[0].pod
        failure = replace(
            failure, watches=[*failure.watches, Watch(OWN_NAMESPACE, pod.namespace, pod)]
        )
    return failure


def _seniority(pending: PendingPod) -> tuple[object, ...]:
    pod = pending.pod
    return (not pending.nominated_node, -pod.priority, pod.created, pod.arrival, pod.name)
