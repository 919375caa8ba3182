"""One attempt for a pod that goes by itself."""

from policysched._engine.decisions import Reason
from policysched._engine.dependencies import Demand
from policysched._engine.outcomes import Failure, Plan
from policysched._engine.planning.placement.diagnosis import diagnose
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request
from policysched._engine.planning.victims.obstacles import obstacle_watches, unevictable_note
from policysched._engine.planning.victims.preemption import (
    PROTECTED_VICTIMS,
    diagnose_preemption,
    plan_preemption,
)
from policysched._engine.state.gangs.index import Gangs
from policysched._engine.state.pending import PendingPod
from policysched._engine.waiting.hints import Watch


def attempt_single(placer: Placer, gangs: Gangs, pending: PendingPod) -> Plan:
    pod = pending.pod
    if pod.problem:
        return Failure(Reason.REFUSED_BY_POLICY, pod.problem)
    feasible = placer.feasible(pending)
    if feasible.any():
        return [(pending, placer.best(pending, feasible))]

    diagnosis = diagnose(placer, pending)
    blockers = diagnosis.blockers
    failure = Failure(diagnosis.reason, diagnosis.message, tuple(rule.name for rule in blockers))
    failure.phrases = phrases = diagnosis.phrases(placer, pending)
    if diagnosis.refusal or not diagnosis.node_count:
        pass
    elif not pending.may_preempt:
        failure.message += " preemption: not eligible due to preemptionPolicy=Never."
    elif diagnosis.resolvable.any() and (
        plan := plan_preemption(placer, gangs, Request([pending], 1))
    ):
        failure.nominated, failure.victims = plan
        blockers = dict.fromkeys(pending.rules.filters)
    else:
        without_victims = diagnose_preemption(placer, pending, diagnosis.resolvable)
        failure.message += f" preemption: {without_victims.message}"
        phrases |= without_victims.phrases(placer, pending)
        blockers |= without_victims.blockers
        failure.watches = without_victims.watches()
        if PROTECTED_VICTIMS in without_victims.reasons:
            failure.watches += obstacle_watches(placer, gangs, pending)
            if note := unevictable_note(placer, gangs, Request([pending], 1)):
                failure.message += note
                failure.is_personal = True  # it may name a pod of this namespace

    failure.watches = [
        *failure.watches,
        *diagnosis.watches(),
        *(Watch(rule.plugin, pod.uid, pod) for rule in blockers),
    ]
    if not diagnosis.refusal:
        # More room on a node that has enough already would not help.
        room = [rule for rule in pending.rules.filters if rule.plugin.is_about_room]
        short = placer.eligible(pending) & ~placer.feasible(pending, filters=room)
        failure.demands = [Demand(pod.requests, short)]
    return failure
