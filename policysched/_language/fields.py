"""Every name that a rule can read: its type, what it depends on, and whether it can be missing."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from policysched._language.checked import Reads, Type


class Shape(Enum):
    VALUE = auto()
    MAP = auto()  # takes `[key]`
    RESOURCES = auto()  # takes `.cpu` or `["example.com/fpga"]`, which decides the type
    METHOD = auto()  # takes `(key)`


@dataclass(frozen=True, slots=True)
class Entry:
    type: Type
    reads: Reads = Reads.NOTHING
    shape: Shape = Shape.VALUE
    optional: bool = False


_BOOL, _NUMBER, _STRING = Entry(Type.BOOL), Entry(Type.NUMBER), Entry(Type.STRING)
_OPTIONAL_STRING = Entry(Type.STRING, optional=True)
_AGE = Entry(Type.DURATION, Reads.CLOCK)
_MAP = Entry(Type.STRING, shape=Shape.MAP, optional=True)
_RESOURCES = Entry(Type.NUMBER, shape=Shape.RESOURCES)
_USAGE = replace(_RESOURCES, reads=Reads.USAGE)

_POD = {
    "name": _STRING,
    "namespace": _STRING,
    "schedulerName": _STRING,
    "serviceAccountName": _STRING,
    "priority": _NUMBER,
    "priorityClassName": _OPTIONAL_STRING,
    "qos": _STRING,
    "age": _AGE,
    "owner.kind": _OPTIONAL_STRING,
    "owner.name": _OPTIONAL_STRING,
    "labels": _MAP,
    "annotations": _MAP,
    "namespaceLabels": replace(_MAP, reads=Reads.NAMESPACES),
    "requests": _RESOURCES,
    "limits": replace(_RESOURCES, optional=True),
    "gang": _OPTIONAL_STRING,
    "tolerates": Entry(Type.BOOL, shape=Shape.METHOD),
}
_OTHER_POD = {
    **_POD,
    "ready": _BOOL,
    "terminating": _BOOL,
    "node.labels": replace(_MAP, reads=Reads.ALL_NODES),
}
_NODE = {
    "name": _STRING,
    "age": _AGE,
    "labels": _MAP,
    "annotations": _MAP,
    "taints": _MAP,
    "allocatable": _RESOURCES,
    "requested": _USAGE,
    "free": _USAGE,
}
_CLUSTER = {"allocatable": replace(_RESOURCES, reads=Reads.ALL_NODES), "requested": _USAGE}
_KUBE = {
    **dict.fromkeys(("schedulable", "taints", "affinity", "ports", "resources"), _BOOL),
    **dict.fromkeys(("volumes", "spread", "podAffinity"), _BOOL),
    "score": _NUMBER,
    "preferences": _NUMBER,
    **{f"scores.{part}": _NUMBER for part in ("taints", "affinity", "spread", "podAffinity")},
    **{f"scores.{part}": _NUMBER for part in ("leastAllocated", "balanced", "images")},
}

ROOTS = ("pod", "node", "gang", "cluster", "now", "kube")
FIELDS: dict[str, Entry] = {
    f"{root}.{name}": replace(entry, reads=entry.reads | reads)
    for root, reads, entries in (
        ("pod", Reads.POD, _POD),
        ("p", Reads.OTHER_POD, _OTHER_POD),
        ("node", Reads.NODE, _NODE),
        ("gang", Reads.GANG, {"size": _NUMBER, "minAvailable": _NUMBER}),
        ("cluster", Reads.NOTHING, _CLUSTER),
        ("now", Reads.CLOCK, {"hour": _NUMBER, "weekday": _NUMBER}),
        ("kube", Reads.KUBE | Reads.NODE | Reads.POD, _KUBE),
    )
    for name, entry in entries.items()
}
POD_SETS = {
    "node": Reads.PLACED_PODS | Reads.NODE,
    "domain": Reads.PLACED_PODS | Reads.NODE | Reads.ALL_NODES,
    "cluster": Reads.PLACED_PODS,
}
RESOURCES = {
    "cpu": "cpu",
    "memory": "memory",
    "storage": "ephemeral-storage",
    "pods": "pods",
    "gpu": "gpu",
}


def resource_type(name: str) -> Type:
    in_bytes = name in ("memory", "ephemeral-storage") or name.startswith("hugepages-")
    return Type.BYTES if in_bytes else Type.NUMBER


def members(path: str) -> list[str]:
    """The words that can follow `path` and a dot."""
    tails = (name.removeprefix(f"{path}.") for name in FIELDS if name.startswith(f"{path}."))
    return list(dict.fromkeys(tail.partition(".")[0] for tail in tails))
