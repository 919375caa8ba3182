"""Why no node takes a pod, in kube-scheduler's words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import numpy as np

from policysched._compiler import ComputedRefusal, PolicyFilter
from policysched._engine.decisions import Reason
from policysched._engine.phrases import Phrase
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._engine.waiting.hints import WITHDRAWAL, Watch
from policysched._model import AssignedPod, Mask, Pod, View
from policysched._plugins import Verdict

_MAX_REASONS_LENGTH = 2000  # in characters
_HELD = "node(s) were held"

Verdicts = list[tuple[PolicyFilter, Sequence[Verdict]]]


@dataclass(slots=True)
class Diagnosis:
    node_count: int
    undecided: Mask  # the nodes not yet counted under any reason
    resolvable: Mask  # the nodes where evicting pods might help
    reasons: Counter[str] = field(default_factory=Counter)
    blockers: dict[PolicyFilter, None] = field(default_factory=dict)
    holder: Pod | None = None  # a member of the gang whose hold it names
    refusal: str = ""  # what is wrong with the pod itself, on any node
    computed: dict[str, ComputedRefusal] = field(default_factory=dict)  # by the reason it gave
    held: dict[str, Phrase] = field(default_factory=dict)

    @property
    def reason(self) -> Reason:
        return Reason.REFUSED_BY_POLICY if self.refusal else Reason.UNSCHEDULABLE

    @property
    def message(self) -> str:
        if not (self.node_count or self.refusal):
            return "no nodes available to schedule pods"
        return f"0/{self.node_count} nodes are available: {_cut(self.refusal) or self._listed()}."

    def _listed(self) -> str:
        """The reasons that hold for the most nodes, as many as fit."""
        ranked = sorted(self.reasons.items(), key=lambda each: (-each[1], each[0]))
        entries = [_cut(f"{count} {reason}") for reason, count in ranked]
        ends = accumulate(len(each) + len(", ") for each in entries)
        kept = max(1, sum(end <= _MAX_REASONS_LENGTH for end in ends))
        rest = [f"and {len(entries) - kept} more reason(s)"] if entries[kept:] else []
        return ", ".join([*sorted(entries[:kept]), *rest])

    def watches(self) -> list[Watch]:
        """The message must not outlast a hold that it names, even if the pod still cannot go."""
        return [Watch(WITHDRAWAL, self.holder.uid, self.holder)] if self.holder else []

    def phrases(self, placer: Placer, pending: PendingPod) -> dict[str, Phrase]:
        """Those of its message, which is about `pending`."""

        def phrase(text: str, refusal: ComputedRefusal) -> Phrase:
            inputs = refusal.inputs(pending.attempt(placer.actual))

            def to(other: PendingPod) -> str:
                attempt = other.attempt(placer.actual)
                is_alike = refusal.inputs(attempt) == inputs
                return (
                    text
                    if is_alike and other.standing == pending.standing
                    else refusal.text(attempt)
                )

            return Phrase(refusal.plain, to)

        return self.held | {text: phrase(text, each) for text, each in self.computed.items()}

    def refuse(self, rule: PolicyFilter, reason: str) -> None:
        self.computed = {reason: rule.computed} if rule.computed else {}
        self.refusal, self.blockers = reason, {rule: None}
        self.resolvable[:] = False

    def rule_out(self, nodes: Mask, reason: str) -> None:
        """For reasons that come from no filter."""
        self._count(self.undecided & nodes, reason)
        self.undecided &= ~nodes
        self.resolvable &= ~nodes

    def count(self, verdicts: Verdicts, rename: str | None = None) -> None:
        for rule, tests in verdicts:
            before = self.undecided.copy()
            for test in tests:
                failed = (before if test.also and not rename else self.undecided) & np.logical_not(
                    test.passes
                )
                if self._count(failed, rename or test.reason):
                    self.blockers[rule] = None
                    if rule.computed and not rename:
                        self.computed[test.reason] = rule.computed
                    self.undecided &= ~failed
                    curable = test.resolvable() if callable(test.resolvable) else test.resolvable
                    self.resolvable &= ~failed | curable

    def _count(self, nodes: Mask, reason: str) -> int:
        if count := int(np.count_nonzero(nodes)):
            self.reasons[reason] += count
        return count


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_REASONS_LENGTH else f"{text[:_MAX_REASONS_LENGTH]}..."


def start_diagnosis(placer: Placer) -> Diagnosis:
    nodes = placer.cluster.nodes
    return Diagnosis(nodes.count, nodes.present.copy(), nodes.present.copy())


def diagnose(
    placer: Placer,
    pending: PendingPod,
    view: View | None = None,
    diagnosis: Diagnosis | None = None,
) -> Diagnosis:
    """Counts each node that `diagnosis` leaves undecided under the first test that it fails."""
    view = view or placer.actual
    diagnosis = diagnosis or start_diagnosis(placer)
    verdicts = verdicts_on(pending, view)
    for rule, tests in verdicts:
        for test in tests:
            if test.passes is False:
                diagnosis.refuse(rule, test.reason)
                return diagnosis

    diagnosis.rule_out(~placer.candidates(), "node(s) didn't match the scheduler's node selector")
    diagnosis.count([(rule, [each for each in tests if each.first]) for rule, tests in verdicts])
    nominees = placer.nominator.ahead_of(pending, holds=False)
    if len(nominees):
        diagnosis.count(verdicts_on(pending, view.adding(nominees)))
    diagnosis.count(verdicts)
    nominations = placer.nominator.ahead_of(pending)
    if len(nominations) > len(nominees):
        pods, holds = placer.cluster.pods, np.setdiff1d(nominations, nominees)
        in_the_way = holds[diagnosis.undecided.take(pods.node_rows.take(holds)).argmax()]
        holder = pods.assigned(in_the_way)
        held = _held_for(holder, pending)
        diagnosis.count(verdicts_on(pending, view.adding(nominations)), rename=held)
        if held in diagnosis.reasons:
            diagnosis.holder = holder.pod
            diagnosis.held[held] = Phrase(_HELD, partial(_held_for, holder))
    if (still_open := placer.open_to(pending)) is not None:
        diagnosis.rule_out(~still_open, "node(s) were being cleared for a preemptor")
    return diagnosis


def _held_for(holder: AssignedPod, reader: PendingPod) -> str:
    is_neighbour = holder.pod.namespace == reader.pod.namespace
    return f"{_HELD} for " + (
        f"gang {holder.gang}" if is_neighbour else "a gang of another namespace"
    )


def verdicts_on(pending: PendingPod, view: View) -> Verdicts:
    attempt = pending.attempt(view)
    return [(rule, tests) for rule in pending.rules.filters if (tests := rule.verdicts(attempt))]
