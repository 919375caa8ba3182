"""What an operator decides about the engine, outside the policies."""

from dataclasses import dataclass

from policysched._model import AssignedPod, Node, Pod, Selector

_OLD_NAME_ANNOTATION = "scheduler.alpha.kubernetes.io/name"


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    scheduler_names: frozenset[str] | None = None  # None takes every pod
    foreign: frozenset[str] = frozenset()  # the UIDs of pods that it leaves all the same
    claim_annotated: bool = False
    node_selector: Selector | None = None  # limits candidates and victims, never what is counted
    hold_after: float = 60.0
    release_after: float = 300.0  # 0 is never
    # In five minutes, `expel` takes this share of our running pods, or this many if that is more.
    expel_share: float = 0.1
    expel_count: int = 10
    max_grace: int = 600  # for a victim that is in a queue
    gpu_drivers: frozenset[str] = frozenset()  # whose devices are GPUs, besides NVIDIA's and AMD's
    tells_pods: bool = True  # if not, the driver asks why a pod waits when it wants to know

    def offers(self, node: Node) -> bool:
        return self.node_selector is None or self.node_selector.matches(node.labels)

    def shortened_grace(self, victim: AssignedPod) -> int | None:
        """None if the victim gets all the time that it asks for."""
        pod = victim.pod
        is_slow = pod.terminating or pod.spec.grace > self.max_grace
        return self.max_grace if is_slow and victim.standing.queue is not None else None

    def takes(self, pod: Pod) -> bool:
        names = self.scheduler_names
        if names is None:
            return pod.uid not in self.foreign
        return pod.spec.scheduler_name in names or (
            self.claim_annotated and pod.annotations.get(_OLD_NAME_ANNOTATION) in names
        )
