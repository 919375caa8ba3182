"""What Kubernetes makes of a node that has stopped answering, and of the pods on it."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from policysched._model import FrozenMap, Node, Pod, Taint

_NO_SCHEDULE = Taint("node.kubernetes.io/unreachable", "NoSchedule")
_NO_EXECUTE = Taint("node.kubernetes.io/unreachable", "NoExecute")
_KUBELETS_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")
_DEFAULT_TOLERATION_SECONDS = 300.0


@dataclass(slots=True)
class Outage:
    node: Node | None  # as it will come back; None while the cluster has none of that name
    leftovers: list[str] = field(default_factory=list)  # pods that were replaced, by UID


def unreachable(node: Node) -> Node:
    conditions = {**node.conditions, **dict.fromkeys(_KUBELETS_CONDITIONS, "Unknown")}
    taints = dict.fromkeys((*node.taints, _NO_SCHEDULE, _NO_EXECUTE))
    return replace(node, conditions=FrozenMap(conditions), taints=tuple(taints))


def tolerated_for(pod: Pod) -> float:
    """The seconds until it is deleted. The API server gives a toleration to a pod with none."""
    found = next((each for each in pod.spec.tolerations if each.tolerates(_NO_EXECUTE)), None)
    if found is None:
        return _DEFAULT_TOLERATION_SECONDS
    return math.inf if found.toleration_seconds is None else max(found.toleration_seconds, 0)


def is_replaced_while_terminating(pod: Pod) -> bool:
    """A StatefulSet's replacement needs the old pod's name."""
    return pod.owner is None or pod.owner.kind != "StatefulSet"
