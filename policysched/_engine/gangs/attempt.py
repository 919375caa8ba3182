"""One attempt for pods that go together or not at all, or for one that must stay `within`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from policysched._engine.decisions import Reason
from policysched._engine.gangs.holds import Holds
from policysched._engine.gangs.index import Gang, Gangs, GangStatus
from policysched._engine.gangs.quotas import over_quota
from policysched._engine.pending import PendingPod
from policysched._engine.placement.diagnosis import Diagnosis, diagnose, start_diagnosis
from policysched._engine.placement.placer import Placer
from policysched._engine.plan import Failure, Plan
from policysched._engine.preemption.planning import plan_preemption
from policysched._engine.queue.unschedulable import DEPARTURES, DOMAINS, Watch
from policysched._engine.search.backtracking import FreeRoom, Request, Search
from policysched._engine.search.classes import MemberClass
from policysched._engine.search.domains import Anchors, Domain, Within
from policysched._model import Change, claims_of


def not_ready(status: GangStatus) -> Failure | None:
    """Why there is no point in looking for nodes yet."""
    name, size, minimum = status.facts
    if status.problem:
        return Failure(Reason.WAITING_FOR_GANG, f"gang {name} cannot start: {status.problem}")
    if not status.complete:
        message = f"gang {name} is waiting for members: {size} of {minimum} exist"
        return Failure(Reason.WAITING_FOR_GANG, message)
    return None


class GangAttempts:
    def __init__(self, placer: Placer, gangs: Gangs, holds: Holds) -> None:
        self._placer = placer
        self._gangs = gangs
        self._holds = holds

    def attempt(self, gang: Gang, status: GangStatus, members: Sequence[PendingPod]) -> Plan:
        usable = [each for each in members if not each.pod.problem]
        if len(usable) < status.missing:
            pod = next(each.pod for each in members if each.pod.problem)
            message = f"gang {gang.name} cannot start: member {pod.name}: {pod.problem}"
            return Failure(Reason.WAITING_FOR_GANG, message)
        request = Request(usable, status.missing, anchors_of(self._placer, gang))
        plan = self._attempt(request, status)
        if isinstance(plan, Failure) and plan.reason is Reason.UNSCHEDULABLE:
            if not plan.nominated:
                plan.hold = self._holds.plan(gang, status, request)
                plan.retry_at = plan.hold.review_at
            if plan.held:
                plan.message += " Room is being held for it."
        return plan

    def attempt_one(self, pending: PendingPod, gang: Gang | None) -> Plan:
        anchors = anchors_of(self._placer, gang)
        plan = self._attempt(Request([pending], 1, anchors), None)
        if isinstance(plan, Failure) and (nodes := frozenset(anchors.get(pending.within, ()))):
            # A sibling that leaves may no longer tie it to a domain.
            leaving = DEPARTURES._replace(
                could_help=lambda event, _, cluster: cluster.nodes.names[event.node_row] in nodes
            )
            plan.watches = [*plan.watches, Watch(leaving, None, pending.pod)]
        return plan

    def _attempt(self, request: Request, status: GangStatus | None) -> Plan:
        placer = self._placer
        search = Search(placer, request, FreeRoom(placer, placer.actual))
        if plan := search.run():
            return plan.assignments
        fitting, stopped, diagnosis = self._diagnose(search, request)
        message = diagnosis.message
        if status is not None:
            name, size, minimum = status.facts
            unsure = search.gave_up and not diagnosis.refusal
            message = (
                f"gang {name}: {'no placement found' if unsure else 'cannot fit'}: "
                f"{size} members exist, {minimum} are needed and "
                f"{minimum - status.missing + fitting} would fit. "
                f"For {stopped.pod.name}, {message}"
            )
        failure = Failure(diagnosis.reason, message, tuple(r.name for r in diagnosis.blockers))
        failure.watches = [watch for each in search.classes for watch in _watches(placer, each)]
        if not diagnosis.refusal and all(each.pod.spec.may_preempt for each in request.members):
            plan = plan_preemption(placer, self._gangs, request)
            if plan and not over_quota(
                placer, [each for each, _ in plan.assignments], request.needed
            ):
                failure.nominated, failure.victims = plan
        return failure

    def _diagnose(self, search: Search, request: Request) -> tuple[int, PendingPod, Diagnosis]:
        placer = self._placer
        with first_obstacle(placer, search, request.needed) as (fitting, stopped, domain):
            diagnosis = start_diagnosis(placer)
            diagnosis.rule_out(~domain.nodes, f"node(s) were not within {domain.description}")
            diagnose(placer, stopped, diagnosis=diagnosis)
        # Among spare members that differ, some other choice might stay within the quota.
        no_choice = len(search.classes) == 1 or len(request.members) == request.needed
        if no_choice and not diagnosis.refusal:
            refusal = over_quota(placer, request.members, request.needed)
            if refusal is not None:
                diagnosis.refuse(refusal.rule, refusal.reason)
                return min(fitting, refusal.allowed), refusal.member, diagnosis
        return fitting, stopped, diagnosis


def _watches(placer: Placer, member_class: MemberClass) -> Iterator[Watch]:
    """Any filter that has something to say of a member may have ended a branch of the search."""
    sample, pod = member_class.sample, member_class.sample.pod
    attempt = sample.attempt(placer.actual)
    for rule in sample.rules.filters:
        if pod.mounts or not rule.builtin or rule.verdicts(attempt):
            yield Watch(rule.plugin, pod.uid, pod)
    if sample.within:
        yield Watch(DOMAINS, None, pod)
    for member in member_class.members[1:]:  # alike, but each may have claims of its own
        if member.pod.mounts and claims_of(member.pod) != claims_of(pod):
            for rule in member.rules.filters:
                if Change.RECORD in rule.plugin.wakes_on:
                    yield Watch(rule.plugin, member.pod.uid, member.pod)


@contextmanager
def first_obstacle(
    placer: Placer, search: Search, needed: int
) -> Iterator[tuple[int, PendingPod, Domain]]:
    """Places members until one finds no node. Yields how many fit, that member, and its domain."""
    confinement = search.domains.roomiest()
    unplaced = [list(reversed(member_class.members)) for member_class in search.classes]
    fitting = 0
    with placer.cluster.transaction():
        for members in unplaced * min(len(unplaced), 2):  # twice: a later kind may let one in
            while members and fitting < needed - 1:
                domain = confinement[members[-1].within]
                feasible = placer.feasible(members[-1], among=domain.nodes)
                if not feasible.any():
                    break
                placer.place(members[-1], placer.best(members[-1], feasible))
                members.pop()
                fitting += 1
        stopped = next(members[-1] for members in unplaced if members)
        yield fitting, stopped, confinement[stopped.within]


def anchors_of(placer: Placer, gang: Gang | None) -> Anchors:
    anchors: dict[Within, list[str]] = {}
    for uid, member in gang.placed.items() if gang else ():
        if member.membership.within and (assigned := placer.cluster.placed(uid)):
            anchors.setdefault(member.membership.within, []).append(assigned.node)
    return anchors
