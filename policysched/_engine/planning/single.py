"""One attempt for a pod that goes by itself."""

from policysched._engine.decisions import Reason
from policysched._engine.dependencies import Dependencies, RoomDemand, Watch
from policysched._engine.findings import Account, NeverPreempts, NoVictims, Verbatim
from policysched._engine.outcomes import Blocked, Place, Preempt
from policysched._engine.planning.placement.diagnosis import Diagnosis, diagnose
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.victims.disruptions import disruptions_of
from policysched._engine.planning.victims.obstacles import obstacles_of, victims_that_stay
from policysched._engine.planning.victims.preemption import (
    PROTECTED_VICTIMS,
    diagnose_preemption,
    plan_preemption,
)
from policysched._engine.state.pending import PendingPod


def attempt_single(placer: Placer, pending: PendingPod) -> Place | Preempt | Blocked:
    if pending.pod.problem:
        return Blocked(Account(Reason.REFUSED_BY_POLICY, (Verbatim(pending.pod.problem),)))
    feasible = placer.feasible(pending)
    if feasible.any():
        return Place([(pending, placer.best(pending, feasible))])
    diagnosis = diagnose(placer, pending)
    blocked = Blocked(diagnosis.account(pending), _read_by(diagnosis, pending))
    if diagnosis.refusal:
        return blocked
    # More room on a node that has enough already would not help.
    room = [rule for rule in pending.rules.filters if rule.plugin.is_about_room]
    short = placer.eligible(pending) & ~placer.feasible(pending, filters=room)
    blocked = blocked.depending_on(Dependencies(demands=(RoomDemand(pending.pod.requests, short),)))
    if not diagnosis.node_count:
        return blocked
    if not pending.may_preempt:
        return blocked.finding(NeverPreempts())
    return _with_victims(placer, pending.as_preemptor(), diagnosis, blocked)


def _with_victims(
    placer: Placer, pending: PendingPod, diagnosis: Diagnosis, blocked: Blocked
) -> Preempt | Blocked:
    request = Request([pending], 1)
    if diagnosis.resolvable.any() and (plan := plan_preemption(placer, request, Budget(placer, 1))):
        watches = tuple(Watch(rule.plugin, pending.pod) for rule in pending.rules.filters)
        return Preempt(
            blocked.account,
            blocked.dependencies._replace(watches=watches),
            plan.assignments,
            disruptions=disruptions_of(placer, pending, plan.victims),
        )
    if not pending.may_take_victims:
        return blocked
    without = diagnose_preemption(placer, pending, diagnosis.resolvable)
    blocked = blocked.finding(NoVictims(without.finding)).depending_on(_read_by(without, pending))
    if PROTECTED_VICTIMS not in without.reasons:
        return blocked
    staying = victims_that_stay(placer, request, Budget(placer, 1))
    return blocked.finding(*staying).depending_on(obstacles_of(placer, pending))


def _read_by(diagnosis: Diagnosis, pending: PendingPod) -> Dependencies:
    watches = tuple([Watch(rule.plugin, pending.pod) for rule in diagnosis.blockers])
    return diagnosis.dependencies._replace(watches=watches)
