"""Why no node takes a pod: each is counted under the first test that it fails."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from policysched._compiler import PolicyFilter
from policysched._engine.decisions import Reason
from policysched._engine.dependencies import NOTHING, Dependencies, Subject
from policysched._engine.findings import Account, Computed, Held, NodeReason, NoNode
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._model import AssignedPod, Mask, View
from policysched._plugins import Verdict

Verdicts = list[tuple[PolicyFilter, Sequence[Verdict]]]


@dataclass(slots=True)
class Diagnosis:
    node_count: int
    undecided: Mask  # the nodes not yet counted under any reason
    resolvable: Mask  # the nodes where evicting pods might help
    reasons: Counter[NodeReason] = field(default_factory=Counter)
    blockers: dict[PolicyFilter, None] = field(default_factory=dict)
    holder: AssignedPod | None = None  # the held room that it names
    refusal: NodeReason = ""  # what is wrong with the pod itself, on any node

    @property
    def finding(self) -> NoNode:
        return NoNode(self.node_count, self.reasons, self.refusal)

    @property
    def dependencies(self) -> Dependencies:
        """The message must not outlast a hold that it names, even if the pod still cannot go."""
        return Dependencies.on(Subject.HOLDER, [self.holder.pod.uid]) if self.holder else NOTHING

    def account(self, subject: PendingPod) -> Account:
        reason = Reason.REFUSED_BY_POLICY if self.refusal else Reason.UNSCHEDULABLE
        return Account(reason, (self.finding,), tuple(rule.name for rule in self.blockers), subject)

    def refuse(self, rule: PolicyFilter, reason: str) -> None:
        self.refusal, self.blockers = _reason_of(rule, reason), {rule: None}
        self.resolvable[:] = False

    def rule_out(self, nodes: Mask, reason: str) -> None:
        """For reasons that come from no filter."""
        self._count(self.undecided & nodes, reason)
        self.undecided &= ~nodes
        self.resolvable &= ~nodes

    def count(self, verdicts: Verdicts, held: Held | None = None) -> None:
        """With `held`, the nodes are counted under that and not under the filters' reasons."""
        for rule, tests in verdicts:
            before = self.undecided.copy()
            for test in tests:
                if test.passes is True:
                    continue
                among = before if test.also and not held else self.undecided
                failed = among & np.logical_not(test.passes)
                if self._count(failed, held or _reason_of(rule, test.reason)):
                    self.blockers[rule] = None
                    self.undecided &= ~failed
                    curable = test.resolvable() if callable(test.resolvable) else test.resolvable
                    if curable is not True:
                        self.resolvable &= ~failed if curable is False else ~failed | curable

    def _count(self, nodes: Mask, reason: NodeReason) -> int:
        if count := int(np.count_nonzero(nodes)):
            self.reasons[reason] += count
        return count


def _reason_of(rule: PolicyFilter, text: str) -> NodeReason:
    return Computed(text, rule.computed) if rule.computed else text


def start_diagnosis(placer: Placer, lone: PendingPod | None = None) -> Diagnosis:
    """A lone pod's has only the pools that it is tried in, so that its diagnoses add up."""
    nodes = placer.cluster.nodes
    if lone is None or lone.standing.pools is None or lone.keeps_to_one_pool:
        return Diagnosis(nodes.count, nodes.present.copy(), nodes.present.copy())
    among = nodes.present & placer.cluster.pools.nodes_in(lone.standing.pools)
    return Diagnosis(int(among.sum()), among, among.copy())


def diagnose(
    placer: Placer,
    pending: PendingPod,
    view: View | None = None,
    diagnosis: Diagnosis | None = None,
) -> Diagnosis:
    """Counts each node that `diagnosis` leaves undecided under the first test that it fails."""
    view = view or placer.actual
    diagnosis = diagnosis or start_diagnosis(placer, pending)
    verdicts = verdicts_on(pending, view)
    for rule, tests in verdicts:
        for test in tests:
            if test.passes is False:
                diagnosis.refuse(rule, test.reason)
                return diagnosis

    diagnosis.rule_out(~placer.candidates(), "node(s) didn't match the scheduler's node selector")
    firsts = ((rule, [each for each in tests if each.first]) for rule, tests in verdicts)
    diagnosis.count([(rule, tests) for rule, tests in firsts if tests])
    nominees = placer.reservations.ahead_of(pending, holds=False)
    if len(nominees):
        diagnosis.count(verdicts_on(pending, view.adding(nominees)))
    diagnosis.count(verdicts)
    nominations = placer.reservations.ahead_of(pending)
    if len(nominations) > len(nominees):
        pods, holds = placer.cluster.pods, np.sort(nominations[len(nominees) :])
        in_the_way = holds[diagnosis.undecided.take(pods.node_rows.take(holds)).argmax()]
        holder = pods.assigned(in_the_way)
        held = Held.by(holder)
        diagnosis.count(verdicts_on(pending, view.adding(nominations)), held)
        if held in diagnosis.reasons:
            diagnosis.holder = holder
    if (still_open := placer.open_to(pending)) is not None:
        diagnosis.rule_out(~still_open, "node(s) were being cleared for a preemptor")
    return diagnosis


def verdicts_on(pending: PendingPod, view: View) -> Verdicts:
    attempt = pending.attempt(view)
    return [(rule, tests) for rule in pending.rules.filters if (tests := rule.verdicts(attempt))]
