"""One attempt for a pod that goes by itself."""

from collections.abc import Hashable

from policysched.engine._applicant import Applicant
from policysched.engine._decisions import Reason
from policysched.engine._diagnosis import diagnose
from policysched.engine._gangs import Gangs
from policysched.engine._outcome import Failure, Outcome
from policysched.engine._parking import DEPARTURES, Watch
from policysched.engine._placer import Placer
from policysched.engine._preemption import PROTECTED_VICTIMS, diagnose_preemption, plan_preemption
from policysched.engine._search import Request
from policysched.language._checked import Reads

_MAX_REMEMBERED = 1024


class LoneAttempts:
    """While the cluster stands still, pods of one shape fail alike and only the first is tried."""

    def __init__(self, placer: Placer, gangs: Gangs) -> None:
        self._placer = placer
        self._gangs = gangs
        self._failures: dict[Hashable, Failure] = {}
        self._failures_at = -1

    def attempt(self, applicant: Applicant) -> Outcome:
        placer = self._placer
        if applicant.pod.problem:
            return Failure(Reason.REFUSED_BY_POLICY, applicant.pod.problem)
        if self._failures_at != placer.cluster.version or len(self._failures) > _MAX_REMEMBERED:
            self._failures.clear()
        if self._failures and (failure := self._failures.get(self._shape(applicant))):
            return failure
        feasible = placer.feasible(applicant)
        if feasible.any():
            return [(applicant, placer.best(applicant, feasible))]
        shape = self._shape(applicant)
        failure = self._fail(applicant, shape)
        if not (failure.nominated or Reads.CLOCK in applicant.rules.reads):
            self._failures[shape] = failure
            self._failures_at = placer.cluster.version
        return failure

    def forget_failures(self) -> None:
        self._failures.clear()

    def _shape(self, applicant: Applicant) -> Hashable:
        shape = applicant.shape(self._placer.actual)
        return (shape, applicant.pod.labels, applicant.gang.name, applicant.nominated_node)

    def _fail(self, applicant: Applicant, shape: Hashable) -> Failure:
        placer = self._placer
        diagnosis = diagnose(placer, applicant)
        rules = tuple(rule.name for rule in diagnosis.blockers)
        failure = Failure(diagnosis.reason, diagnosis.message, rules)
        blockers = diagnosis.blockers
        if diagnosis.refusal or not diagnosis.node_count:
            pass
        elif not applicant.pod.spec.may_preempt:
            failure.message += " preemption: not eligible due to preemptionPolicy=Never."
        elif diagnosis.resolvable.any() and (
            plan := plan_preemption(placer, self._gangs, Request([applicant], 1, {}))
        ):
            failure.nominated, failure.victims = plan
            blockers = dict.fromkeys(applicant.rules.filters)
        else:
            without_victims = diagnose_preemption(placer, applicant, diagnosis.resolvable)
            failure.message += f" preemption: {without_victims.message}"
            blockers |= without_victims.blockers
            if PROTECTED_VICTIMS in without_victims.reasons:  # by a sibling on any node
                failure.watches = [Watch(DEPARTURES, None, applicant.pod)]
        failure.watches = [*failure.watches, *(Watch(r, shape, applicant.pod) for r in blockers)]
        return failure
