"""One attempt for pods that go together or not at all, or for one that must stay `within`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from policysched._compiler import PolicyFilter
from policysched._engine.decisions import Reason
from policysched._engine.outcomes import Failure, Plan
from policysched._engine.planning.demands import demands_of
from policysched._engine.planning.holds.holding import Holds
from policysched._engine.planning.placement.diagnosis import Diagnosis, diagnose, start_diagnosis
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.quotas import over_quota
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.classes import MemberClass
from policysched._engine.planning.search.obstacle import first_obstacle
from policysched._engine.planning.search.request import request_for, ties_of
from policysched._engine.planning.victims.candidates import outranks_any
from policysched._engine.planning.victims.obstacles import obstacle_watches, unevictable_note
from policysched._engine.planning.victims.preemption import plan_preemption
from policysched._engine.state.gangs.gang import Gang, GangStatus
from policysched._engine.state.gangs.index import Gangs
from policysched._engine.state.pending import PendingPod
from policysched._engine.waiting.hints import DEPARTURES, DOMAINS, Watch
from policysched._language import Reads
from policysched._model import Change, Pod, claims_of
from policysched._plugins import uses_devices

_NO_DEVICES_FOR_ALL = "node(s) would leave another member without the devices that it may have"
_HELD = " Room is being held for it."

_Wording = Callable[[str, Sequence[Pod]], str]  # from a gang's name and its members


def not_ready(status: GangStatus) -> Failure | None:
    """Why there is no point in looking for nodes yet."""
    name, size, minimum, _ = status.facts
    if status.problem:
        why = f"cannot start: {status.problem}"
    elif not status.complete:
        why = f"is waiting for members: {size} of {minimum} exist"
        if status.caution:
            why += f". {status.caution}."
    else:
        return None
    return _worded(Reason.WAITING_FOR_GANG, lambda gang, _: f"gang {gang} {why}", name or "", ())


def _worded(reason: Reason, wording: _Wording, name: str, members: Sequence[PendingPod]) -> Failure:
    return Failure(reason, wording(name, [each.pod for each in members]), message_for=wording)


class _Obstacle(NamedTuple):
    fitting: int
    member: PendingPod
    diagnosis: Diagnosis
    is_quota: bool  # no room would help
    shortage: str  # a sentence on the domain that came nearest


class GangAttempts:
    def __init__(self, placer: Placer, gangs: Gangs, holds: Holds) -> None:
        self._placer = placer
        self._gangs = gangs
        self._holds = holds

    def attempt(self, gang: Gang, status: GangStatus, members: Sequence[PendingPod]) -> Plan:
        placer = self._placer
        usable = [each for each in members if not each.pod.problem]
        by_role = Counter(each.role for each in usable)
        lacks_a_role = any(by_role[role] < count for role, count in status.roles_missing.items())
        if len(usable) < status.missing or lacks_a_role:
            return _unreadable(gang.name, members)
        request = request_for(placer.cluster, usable, gang, status)
        budget = Budget(placer, len(usable))
        search = Search(placer, request, FreeRoom(placer, placer.actual), budget)
        if solution := search.run():
            return solution.assignments
        is_unsure = budget.ran_out
        obstacle = self._obstacle(search, request)
        failure = self._failure(search, request, obstacle, budget)
        if failure.reason is Reason.UNSCHEDULABLE and not failure.nominated:
            failure.hold = self._holds.plan(gang, status, request, budget)
            failure.retry_at = failure.hold.review_at
            failure.gave_up = budget.ran_out

        _, size, minimum, _ = status.facts
        is_unsure = is_unsure and not obstacle.diagnosis.refusal
        summary = (
            f"{'no placement found' if is_unsure else 'cannot fit'}: "
            f"{size} members exist, {minimum} are needed and "
            f"{max(minimum - status.missing, 0) + obstacle.fitting} would fit."
        )
        if role := obstacle.member.role:
            summary += f" Task {role!r} needs {status.roles_missing[role]} of them."
        if obstacle.shortage and not (is_unsure or obstacle.diagnosis.refusal):
            summary += f" {obstacle.shortage}"
        position, details = members.index(obstacle.member), failure.message
        failure.subject = position
        holder = gang.name if failure.held else None
        failure.message_for = lambda name, pods: (
            f"gang {name}: {summary} For {pods[position].name}, {details}"
            + (_HELD if name == holder else "")
        )
        failure.message = failure.message_for(gang.name, [each.pod for each in members])
        return failure

    def attempt_one(
        self, pending: PendingPod, gang: Gang | None, status: GangStatus | None
    ) -> Plan:
        placer = self._placer
        request = request_for(placer.cluster, [pending], gang, status)
        budget = Budget(placer, 1)
        search = Search(placer, request, FreeRoom(placer, placer.actual), budget)
        if solution := search.run():
            return solution.assignments
        failure = self._failure(search, request, self._obstacle(search, request), budget)
        if nodes := {
            name for tie in ties_of(pending) for name in request.siblings.nodes.get(tie, ())
        }:
            # A sibling that leaves may no longer tie it to a domain.
            leaving = DEPARTURES._replace(
                could_help=lambda event, _, cluster: cluster.nodes.names[event.node_row] in nodes
            )
            failure.watches = [*failure.watches, Watch(leaving, None, pending.pod)]
        return failure

    def _failure(
        self, search: Search, request: Request, obstacle: _Obstacle, budget: Budget
    ) -> Failure:
        """After a search of the free room has failed. It includes the victims, if any would do."""
        placer, diagnosis = self._placer, obstacle.diagnosis
        rules = tuple(rule.name for rule in diagnosis.blockers)
        failure = Failure(diagnosis.reason, diagnosis.message, rules)
        failure.phrases = diagnosis.phrases(placer, obstacle.member)
        failure.watches = [watch for each in search.classes for watch in _watches(placer, each)]
        failure.watches += diagnosis.watches()
        if not obstacle.is_quota:
            failure.demands = demands_of(placer, search, request)
        # Members that pass a limit only by the devices that they took may find others by evicting.
        is_by_choice = not obstacle.is_quota and any(
            rule.plugin.is_queue_limit and any(uses_devices(each.pod) for each in request.members)
            for rule in diagnosis.blockers
        )
        if (is_by_choice or not diagnosis.refusal) and request.may_preempt:
            lacks_free_room = not budget.ran_out
            plan = plan_preemption(placer, self._gangs, request, budget)
            if plan and not over_quota(
                placer, [each for each, _ in plan.assignments], request.needed
            ):
                failure.nominated, failure.victims = plan
            else:
                failure.watches += obstacle_watches(placer, self._gangs, request.leader)
                if not budget.ran_out:
                    note = unevictable_note(placer, self._gangs, request, budget)
                    failure.message += note
                    failure.is_personal = bool(note)  # it may name a pod of this namespace
                elif lacks_free_room:
                    failure.message += " preemption: the search for victims gave up."
        failure.gave_up = budget.ran_out and not failure.nominated
        return failure

    def _obstacle(self, search: Search, request: Request) -> _Obstacle:
        placer = self._placer
        with first_obstacle(placer, search) as (fitting, stopped, domains):
            diagnosis = start_diagnosis(placer)
            for domain in domains:
                diagnosis.rule_out(~domain.nodes, domain.outside)
            diagnose(placer, stopped, diagnosis=diagnosis)
            if stopped.pod.resources.devices:  # see `Placer.can_seat`
                diagnosis.rule_out(diagnosis.undecided, _NO_DEVICES_FOR_ALL)
        # Among spare members that differ, some other choice might stay within the quota.
        no_choice = len(search.classes) == 1 or len(request.members) == request.needed
        refusal = over_quota(placer, request.members, request.needed) if no_choice else None
        if refusal is not None and not diagnosis.refusal:
            diagnosis.refuse(refusal.rule, refusal.reason)
            fitting, stopped = min(fitting, refusal.allowed), refusal.member
        shortage = domains[1].shortage or domains[0].shortage
        return _Obstacle(fitting, stopped, diagnosis, refusal is not None, shortage)


def _unreadable(name: str, members: Sequence[PendingPod]) -> Failure:
    position = next(i for i, each in enumerate(members) if each.pod.problem)

    def wording(gang: str, pods: Sequence[Pod]) -> str:
        return f"gang {gang} cannot start: member {pods[position].name}: {pods[position].problem}"

    return _worded(Reason.WAITING_FOR_GANG, wording, name, members)


def _may_have_refused(placer: Placer, member: PendingPod, rule: PolicyFilter) -> bool:
    """Now, or once the search had placed other members on a node that this one could use."""
    if (placer.candidates() & ~placer.feasible(member, filters=[rule])).any():
        return True
    room = [each for each in member.rules.filters if each.plugin.is_about_room]
    return rule.plugin.depends_on_neighbours(member.pod) and (
        outranks_any(placer, member) or bool(placer.feasible(member, filters=room).any())
    )


def _watches(placer: Placer, member_class: MemberClass) -> Iterator[Watch]:
    """Any filter that has something to say of a member may have ended a branch of the search."""
    sample, pod = member_class.sample, member_class.sample.pod
    attempt = sample.attempt(placer.actual)
    for rule in sample.rules.filters:
        if Reads.LOAD in rule.rule.expr.reads and not _may_have_refused(placer, sample, rule):
            continue  # samples keep coming, and each would start the search again
        if pod.mounts or not rule.builtin or rule.verdicts(attempt):
            yield Watch(rule.plugin, pod.uid, pod)
    if any(each.is_confined for each in member_class.members):
        yield Watch(DOMAINS, None, pod)
    for member in member_class.members[1:]:  # alike, but each may have claims of its own
        if member.pod.mounts and claims_of(member.pod) != claims_of(pod):
            for rule in member.rules.filters:
                if Change.RECORD in rule.plugin.wakes_on:
                    yield Watch(rule.plugin, member.pod.uid, member.pod)
