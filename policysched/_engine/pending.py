"""A waiting pod, together with all that is settled about it for the length of one attempt."""

from collections.abc import Hashable
from dataclasses import dataclass

from policysched._compiler import Rules
from policysched._model import Pod, View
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
    nominated_node: str = ""
    cleared_nodes: frozenset[str] = frozenset()  # nominated for it, or for those it goes with

    def attempt(self, view: View) -> Attempt:
        return Attempt(self.pod, view, self.now, self.gang)

    def shape(self, view: View) -> Hashable:
        """Equal for two pods that every filter treats alike, labels aside."""
        pod = self.pod
        # An ephemeral volume's claim is named after the pod, and must belong to it.
        owner = pod.uid if any(mount.ephemeral is not None for mount in pod.mounts) else None
        return (self.shape_without_volumes(view), pod.mounts, owner)

    def shape_without_volumes(self, view: View) -> Hashable:
        inputs = self.rules.inputs(self.attempt(view))
        return (self.pod.spec, self.pod.namespace, self.rules, inputs, self.within)
