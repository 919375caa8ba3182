"""One attempt: from a job to a plan. It reads the cluster and leaves it as it was."""

from collections.abc import Sequence
from functools import partial

from policysched._compiler import Scope
from policysched._engine.decisions import Reason
from policysched._engine.outcomes import Failure, Plan
from policysched._engine.planning.availability import forgo_victims_without_budgets, missing_kind
from policysched._engine.planning.gangs import GangAttempts, not_ready
from policysched._engine.planning.holds.holding import HoldPlan, Holds
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.request import request_for
from policysched._engine.planning.single import attempt_single
from policysched._engine.planning.victims.candidates import outranks_any
from policysched._engine.planning.victims.limits import displace_own_queue
from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.job import Job
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.hints import (
    ANY_DEVICES,
    NOMINEES,
    OWN_NAMESPACE,
    PUBLISHED_DEVICES,
    STANDINGS,
    Watch,
)
from policysched._language import Reads
from policysched._model import View
from policysched._plugins import show_resource, uses_devices

CLOCK_SECONDS = 10.0  # between tries, where it is unknown when time changes a rule's answer


class Planner:
    def __init__(self, store: PodStore, placer: Placer, holds: Holds, starts: Starts) -> None:
        self._starts = starts
        self._holds = holds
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
        if len(queues := {each.standing.queue for each in members}) > 1:
            names = ", ".join(sorted(name or "no queue" for name in queues))
            message = f"gang {job.name} cannot start: its members name different queues: {names}"
            return Failure(Reason.WAITING_FOR_GANG, message)
        if job.gang and (why := self._why_it_cannot_borrow(job.gang, members[0])):
            message = (
                f"gang {job.gang.name} {why}, so it cannot borrow, "
                f"and the guarantee of queue {members[0].standing.queue} has no room for it"
            )
            return Failure(Reason.REFUSED_BY_POLICY, message, is_personal=True)
        if job.gang and (overrunners := self._holds.overrunners(job.gang, members[0])):
            for member in members:
                member.overrunners = overrunners
        plan = self._attempt(job, members)
        if isinstance(plan, Failure):
            self._consider_queue(job, members, plan)
            _watch_own_inputs(members, self._placer.actual, plan)
            _watch_devices(members, plan)
            _watch_closed_nodes(self._placer, members, plan)
            forgo_victims_without_budgets(plan, self._placer.actual)
        return plan

    def move_hold(self, job: Job, members: Sequence[PendingPod]) -> HoldPlan | None:
        """Better nodes for a gang that holds some. Whether it can start is for its turn to say."""
        placer, gang, status = self._placer, job.whole_gang, job.status
        usable = [each for each in members if not each.pod.problem]
        if not (gang and status and job.is_ready and len(usable) == len(members)):
            return None
        request = request_for(placer.cluster, usable, gang, status)
        hold = self._holds.plan(gang, status, request, Budget(placer, len(usable)))
        own = filter(None, map(placer.nominator.get, job.uids))
        before = sorted(each.assigned.node for each in own)
        after = sorted(placer.cluster.nodes.names[row] for _, row in hold.assignments)
        return hold if after and after != before else None

    def _why_it_cannot_borrow(self, gang: Gang, sample: PendingPod) -> str:
        """Room that could not be taken back is not lent."""
        if not sample.standing.borrowing:
            return ""
        terms = sample.terms
        if not terms.is_preemptible:
            return "is not preemptible"
        placed = filter(None, map(self._placer.cluster.placed, gang.placed))
        if not (terms.is_divisible or all(each.standing.borrowing for each in placed)):
            return "runs within its guarantee and can only be evicted whole"
        return ""

    def _attempt(self, job: Job, members: Sequence[PendingPod]) -> Plan:
        if job.gang and job.status and job.status.missing:
            return self._gangs.attempt(job.gang, job.status, members)
        if members[0].is_confined and not members[0].pod.problem:
            return self._gangs.attempt_one(members[0], job.gang, job.status)
        return attempt_single(self._placer, self._store.gangs, members[0])

    def _consider_queue(self, job: Job, members: Sequence[PendingPod], failure: Failure) -> None:
        sample = members[0]
        filters = {rule: each for each in members for rule in each.rules.filters}
        if any(
            rule.plugin.depends_on_neighbours(each.pod)
            and not (rule.plugin.is_queue_limit or rule.plugin.is_about_devices)
            for rule, each in filters.items()
        ):
            failure.watches = [*failure.watches, Watch(STANDINGS, None, sample.pod)]
        if (queue := sample.standing.queue) is None:
            return
        is_limited = any(
            rule.plugin.is_queue_limit and rule.name in failure.rules for rule in filters
        )
        if is_limited and (usable := [each for each in members if not each.pod.problem]):
            attempt = partial(self._attempt, job, members)
            request = request_for(self._placer.cluster, usable, job.gang, job.status)
            displace_own_queue(self._placer, self._store.gangs, request, failure, attempt)
        elif failure.reason is Reason.UNSCHEDULABLE and not failure.nominated:
            failure.append(self._why_not_entitled(queue, sample))

    def _why_not_entitled(self, queue: str, sample: PendingPod) -> str:
        spec = self._placer.cluster.queues.spec(queue)
        if spec is None or not spec.guarantee:
            return f" Queue {queue} has no guarantee, so it cannot reclaim."
        excess = self._store.guarantees.first_excess(queue, sample.amounts, sample.job)
        if excess is None:
            return ""
        resource, total = excess
        wanted, guaranteed = (
            show_resource(each, resource) for each in (total, spec.guarantee[resource])
        )
        return (
            f" Queue {queue} would have {wanted} {resource} with a guarantee of {guaranteed} "
            f"{resource}, so it cannot reclaim."
        )


def _watch_own_inputs(members: Sequence[PendingPod], view: View, failure: Failure) -> None:
    """The clock and the namespace can change a rule's answer with no node or pod changing."""
    for each in members:
        if Reads.CLOCK in each.rules.reads:
            due = each.rules.clock.next_change(Scope(each.attempt(view)), CLOCK_SECONDS)
            failure.retry_at = min(failure.retry_at, due)
    if any(Reads.NAMESPACES in each.rules.reads for each in members):
        pod = members[0].pod
        failure.watches = [*failure.watches, Watch(OWN_NAMESPACE, pod.namespace, pod)]


def _watch_closed_nodes(placer: Placer, members: Sequence[PendingPod], failure: Failure) -> None:
    """A node opens again when its preemptor is bound or gives up, with no room freed."""
    pods, uids = placer.cluster.pods, set[str]()
    for each in {(each.precedence, each.pod.spec): each for each in members}.values():
        if len(nominees := placer.nominator.closing_to(each)):
            room = [rule for rule in each.rules.filters if rule.plugin.is_about_room]
            if not (outranks_any(placer, each) or any(placer.nominator.domains_closed_to(each))):
                has_room = placer.feasible(each, filters=room)
                nominees = nominees[has_room.take(pods.node_rows.take(nominees))]
            uids.update(pods.assigned(row).pod.uid for row in nominees.tolist())
    if uids:
        ends = NOMINEES._replace(could_help=lambda event, *_: event.pods[0].uid in uids)
        failure.watches = [*failure.watches, Watch(ends, None, members[0].pod)]


def _watch_devices(members: Sequence[PendingPod], failure: Failure) -> None:
    """Devices that fit are offered in order. These jobs must also hear of those that do not."""
    if any(uses_devices(each.pod) for each in members):
        if failure.nominated or failure.held:
            failure.watches = [*failure.watches, Watch(ANY_DEVICES, None, members[0].pod)]
        elif not failure.demands:  # what it says of a class or a selector may no longer be true
            failure.watches = [*failure.watches, Watch(PUBLISHED_DEVICES, None, members[0].pod)]
