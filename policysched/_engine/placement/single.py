"""One attempt for a pod that goes by itself."""

from collections.abc import Hashable

from policysched._engine.decisions import Reason
from policysched._engine.gangs.index import Gangs
from policysched._engine.pending import PendingPod
from policysched._engine.placement.diagnosis import diagnose
from policysched._engine.placement.placer import Placer
from policysched._engine.plan import Failure, Plan
from policysched._engine.preemption.planning import (
    PROTECTED_VICTIMS,
    diagnose_preemption,
    plan_preemption,
)
from policysched._engine.queue.unschedulable import DEPARTURES, Watch
from policysched._engine.search.backtracking import Request
from policysched._language import Reads

_MAX_REMEMBERED = 1024


class SingleAttempts:
    """While the cluster stands still, pods of one shape fail alike and only the first is tried."""

    def __init__(self, placer: Placer, gangs: Gangs) -> None:
        self._placer = placer
        self._gangs = gangs
        self._failures: dict[Hashable, Failure] = {}
        self._failures_at = -1

    def attempt(self, pending: PendingPod) -> Plan:
        placer = self._placer
        if pending.pod.problem:
            return Failure(Reason.REFUSED_BY_POLICY, pending.pod.problem)
        if self._failures_at != placer.cluster.version or len(self._failures) > _MAX_REMEMBERED:
            self._failures.clear()
        if self._failures and (failure := self._failures.get(self._shape(pending))):
            return failure
        feasible = placer.feasible(pending)
        if feasible.any():
            return [(pending, placer.best(pending, feasible))]
        shape = self._shape(pending)
        failure = self._fail(pending, shape)
        if not (failure.nominated or Reads.CLOCK in pending.rules.reads):
            self._failures[shape] = failure
            self._failures_at = placer.cluster.version
        return failure

    def forget_failures(self) -> None:
        self._failures.clear()

    def _shape(self, pending: PendingPod) -> Hashable:
        pod = pending.pod
        # An ephemeral volume's claim is named after the pod, and must belong to it.
        owner = pod.uid if any(mount.ephemeral is not None for mount in pod.mounts) else None
        own = (pod.labels, pod.mounts, owner, pending.gang.name, pending.nominees)
        return (pending.shape(self._placer.actual), *own)

    def _fail(self, pending: PendingPod, shape: Hashable) -> Failure:
        placer = self._placer
        diagnosis = diagnose(placer, pending)
        rules = tuple(rule.name for rule in diagnosis.blockers)
        failure = Failure(diagnosis.reason, diagnosis.message, rules)
        blockers = diagnosis.blockers
        if diagnosis.refusal or not diagnosis.node_count:
            pass
        elif not pending.pod.spec.may_preempt:
            failure.message += " preemption: not eligible due to preemptionPolicy=Never."
        elif diagnosis.resolvable.any() and (
            plan := plan_preemption(placer, self._gangs, Request([pending], 1, {}))
        ):
            failure.nominated, failure.victims = plan
            blockers = dict.fromkeys(pending.rules.filters)
        else:
            without_victims = diagnose_preemption(placer, pending, diagnosis.resolvable)
            failure.message += f" preemption: {without_victims.message}"
            blockers |= without_victims.blockers
            if PROTECTED_VICTIMS in without_victims.reasons:  # by a sibling on any node
                failure.watches = [Watch(DEPARTURES, None, pending.pod)]
        failure.watches = [
            *failure.watches,
            *(Watch(r.plugin, shape, pending.pod) for r in blockers),
        ]
        return failure
