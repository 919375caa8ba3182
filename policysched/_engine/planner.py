"""One attempt: from a job to a plan. It reads the cluster and leaves it as it was."""

from collections.abc import Sequence

from policysched._engine.availability import forgo_victims_without_budgets, missing_kind
from policysched._engine.decisions import Reason
from policysched._engine.gangs.attempt import GangAttempts, not_ready
from policysched._engine.gangs.holds import Holds
from policysched._engine.gangs.starts import Starts
from policysched._engine.job import Job
from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Placer
from policysched._engine.placement.single import attempt_single
from policysched._engine.plan import Failure, Plan
from policysched._engine.queue.hints import OWN_NAMESPACE, Watch
from policysched._engine.store import PodStore
from policysched._language import Reads

CLOCK_SECONDS = 10.0  # how soon a pod whose rules read the time is tried again


class Planner:
    def __init__(self, store: PodStore, placer: Placer, holds: Holds, starts: Starts) -> None:
        self._starts = starts
        self._store = store
        self._placer = placer
        self._gangs = GangAttempts(placer, store.gangs, holds)

    def plan(self, job: Job, members: Sequence[PendingPod]) -> Plan:
        if job.status and (failure := not_ready(job.status)):
            return failure
        if job.gang and self._starts.is_overdue(job.gang):
            message = (
                f"gang {job.gang.name} did not reach its minimum in time, and is being released"
            )
            return Failure(Reason.WAITING_FOR_GANG, message, is_personal=True)
        if failure := missing_kind(members, self._store.bundle, self._placer.actual):
            return failure
        if job.gang and job.status and job.status.missing:
            plan = self._gangs.attempt(job.gang, job.status, members)
        elif members[0].within and not members[0].pod.problem:
            plan = self._gangs.attempt_one(members[0], job.gang)
        else:
            plan = attempt_single(self._placer, self._store.gangs, members[0])
        if isinstance(plan, Failure):
            _watch_own_inputs(members, plan)
            forgo_victims_without_budgets(plan, self._placer.actual)
        return plan


def _watch_own_inputs(members: Sequence[PendingPod], failure: Failure) -> None:
    """The clock and the namespace can change a rule's answer with no node or pod changing."""
    if any(Reads.CLOCK in each.rules.reads for each in members):
        failure.retry_at = min(failure.retry_at, members[0].now + CLOCK_SECONDS)
    if any(Reads.NAMESPACES in each.rules.reads for each in members):
        pod = members[0].pod
        failure.watches = [*failure.watches, Watch(OWN_NAMESPACE, pod.namespace, pod)]
