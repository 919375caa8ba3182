"""One attempt for pods that go together or not at all, or for one that must stay `within`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from policysched._compiler import PolicyFilter
from policysched._engine.decisions import Reason
from policysched._engine.dependencies import NOTHING, Dependencies, Subject, Watch
from policysched._engine.findings import (
    Account,
    GangDoesNotFit,
    MemberInvalid,
    VictimSearchGaveUp,
)
from policysched._engine.outcomes import Blocked, Place, Preempt
from policysched._engine.planning.demands import demands_of
from policysched._engine.planning.placement.diagnosis import Diagnosis, diagnose, start_diagnosis
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.quotas import over_quota
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.classes import MemberClass
from policysched._engine.planning.search.obstacle import first_obstacle
from policysched._engine.planning.search.request import request_for
from policysched._engine.planning.victims.candidates import outranks_any
from policysched._engine.planning.victims.disruptions import disruptions_of
from policysched._engine.planning.victims.obstacles import obstacles_of, victims_that_stay
from policysched._engine.planning.victims.preemption import plan_preemption
from policysched._engine.state.gangs.gang import GangStatus
from policysched._engine.state.job import Job
from policysched._engine.state.pending import PendingPod
from policysched._language import Reads
from policysched._model import Change, claims_of
from policysched._plugins import uses_devices

_NO_DEVICES_FOR_ALL = "node(s) would leave another member without the devices that it may have"


class _Obstacle(NamedTuple):
    fitting: int
    member: PendingPod
    diagnosis: Diagnosis
    is_quota: bool  # no room would help
    shortage: str  # a sentence on the domain that came nearest


def attempt_together(
    placer: Placer, job: Job, members: Sequence[PendingPod], budget: Budget
) -> Place | Preempt | Blocked:
    status = job.status if job.whole_gang else None
    request = request_for(placer.cluster, job, members)
    if status and not _has_enough(request.members, status):
        position = next(i for i, each in enumerate(members) if each.pod.problem)
        return Blocked(Account(Reason.WAITING_FOR_GANG, (MemberInvalid(),), position=position))
    search = Search(placer, request, FreeRoom(placer, placer.actual), budget)
    if solution := search.run():
        return Place(solution.assignments)

    is_unsure = budget.ran_out
    obstacle = _obstacle(placer, search, request)
    account = obstacle.diagnosis.account(obstacle.member)
    dependencies = _read_by(placer, search, request, obstacle)
    if status:
        findings = (_shortfall(status, obstacle, is_unsure=is_unsure), *account.findings)
        account = account._replace(findings=findings, position=members.index(obstacle.member))
    elif job.gang:  # a sibling that leaves may no longer tie it to a domain
        dependencies |= Dependencies.on(Subject.GANG, [job.gang.name])
    outcome: Preempt | Blocked = Blocked(account, dependencies)
    if request.may_preempt and _victims_could_help(request, obstacle):
        request = request._replace(members=[each.as_preemptor() for each in request.members])
        outcome = _with_victims(placer, request, budget, Blocked(account, dependencies))
    return replace(outcome, gave_up=budget.ran_out and not outcome.assignments)


def _has_enough(readable: Sequence[PendingPod], status: GangStatus) -> bool:
    by_role = Counter(each.role for each in readable)
    has_roles = all(by_role[role] >= count for role, count in status.roles_missing.items())
    return has_roles and len(readable) >= status.missing


def _shortfall(status: GangStatus, obstacle: _Obstacle, *, is_unsure: bool) -> GangDoesNotFit:
    size, minimum = status.facts.size, status.facts.min_available
    role, is_refused = obstacle.member.role, bool(obstacle.diagnosis.refusal)
    return GangDoesNotFit(
        size,
        minimum,
        fitting=max(minimum - status.missing, 0) + obstacle.fitting,
        is_unsure=is_unsure and not is_refused,
        role=(role, status.roles_missing[role]) if role else None,
        shortage="" if is_unsure or is_refused else obstacle.shortage,
    )


def _victims_could_help(request: Request, obstacle: _Obstacle) -> bool:
    """Members that pass a limit only by the devices that they took may find others by evicting."""
    diagnosis = obstacle.diagnosis
    return not diagnosis.refusal or (
        not obstacle.is_quota
        and any(rule.plugin.is_queue_limit for rule in diagnosis.blockers)
        and any(uses_devices(each.pod) for each in request.members)
    )


def _with_victims(
    placer: Placer, request: Request, budget: Budget, blocked: Blocked
) -> Preempt | Blocked:
    lacks_free_room = not budget.ran_out
    plan = plan_preemption(placer, request, budget)
    if plan and not over_quota(placer, [each for each, _ in plan.assignments], request.needed):
        going = disruptions_of(placer, request.leader, plan.victims)
        return Preempt(blocked.account, blocked.dependencies, plan.assignments, disruptions=going)
    if not request.leader.may_take_victims:
        return blocked
    blocked = blocked.depending_on(obstacles_of(placer, request.leader))
    if not budget.ran_out:
        return blocked.finding(*victims_that_stay(placer, request, budget))
    return blocked.finding(VictimSearchGaveUp()) if lacks_free_room else blocked


def _obstacle(placer: Placer, search: Search, request: Request) -> _Obstacle:
    with first_obstacle(placer, search) as (fitting, stopped, domains):
        diagnosis = start_diagnosis(placer)
        for domain in domains:
            diagnosis.rule_out(~domain.nodes, domain.outside)
        diagnose(placer, stopped, diagnosis=diagnosis)
        if stopped.pod.resources.devices:  # see `Placer.can_seat`
            diagnosis.rule_out(diagnosis.undecided, _NO_DEVICES_FOR_ALL)
    refusal = over_quota(placer, request.members, request.needed)
    if refusal and _others_might_pass(search, request, refusal.rule):
        refusal = None
    if refusal is not None and not diagnosis.refusal:
        diagnosis.refuse(refusal.rule, refusal.reason)
        fitting, stopped = min(fitting, refusal.allowed), refusal.member
    shortage = domains[1].shortage or domains[0].shortage
    return _Obstacle(fitting, stopped, diagnosis, refusal is not None, shortage)


def _others_might_pass(search: Search, request: Request, quota: PolicyFilter) -> bool:
    """Among spare members that differ, some other choice might stay within the quota."""
    if len(search.classes) == 1 or len(request.members) == request.needed:
        return False
    first, *rest = (each.sample.pod for each in search.classes)
    return not quota.plugin.is_queue_limit or any(each.requests != first.requests for each in rest)


def _read_by(placer: Placer, search: Search, request: Request, stop: _Obstacle) -> Dependencies:
    is_confined = any(each.is_confined for each in request.members)
    own = Dependencies(
        watches=tuple(watch for each in search.classes for watch in _watches(placer, each)),
        demands=() if stop.is_quota else tuple(demands_of(placer, search, request)),
    )
    domains = Dependencies.on(Subject.TOPOLOGY) if is_confined else NOTHING
    return own | domains | stop.diagnosis.dependencies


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
            yield Watch(rule.plugin, pod)
    for member in member_class.members[1:]:  # alike, but each may have claims of its own
        if member.pod.mounts and claims_of(member.pod) != claims_of(pod):
            for rule in member.rules.filters:
                if Change.RECORD in rule.plugin.wakes_on:
                    yield Watch(rule.plugin, member.pod)
