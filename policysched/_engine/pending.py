"""A waiting pod, with everything about it that is fixed for the length of one attempt."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from policysched._compiler import Rules
from policysched._model import EMPTY, Mask, Pod, View
from policysched._plugins import Attempt, GangFacts


@dataclass(slots=True, eq=False)
class PendingPod:
    pod: Pod
    rules: Rules
    gang: GangFacts
    now: float
    priority: int  # its gang's, until the gang has its minimum
    within: tuple[str, ...] = ()
    repairing: bool = False
    may_preempt: bool = True  # neither its own preemptionPolicy nor its PodGroup's is Never
    nominated_node: str = ""
    # These two are about the pod and the members that are tried with it: which of them have a
    # nomination or a hold, and the nodes on which victims were evicted for them.
    nominees: frozenset[str] = frozenset()
    cleared_nodes: frozenset[str] = frozenset()
    failed_nodes: Mapping[str, int] = EMPTY  # how often its bind has failed on each
    allowed: Mask | None = None  # out of turn, only the nodes that no pod ahead of it could use

    def attempt(self, view: View) -> Attempt:
        return Attempt(self.pod, view, self.now, self.gang)

    def shape(self, view: View) -> Hashable:
        """Equal for two pods that every filter treats alike, apart from labels and volumes."""
        inputs = self.rules.inputs(self.attempt(view))
        return (self.pod.spec, self.pod.namespace, self.rules, inputs, self.within)
