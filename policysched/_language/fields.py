"""The registry of fields. The checker, the compiler, the queueing hints and the docs all use it.

To add a field, add one entry to the table of its root, below. The entry's class says which object
its `get` is given. `validate` loads this module, so it must not import numpy or the model.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from policysched._change import Change
from policysched._language.checked import Expr, Field, Reads, Type, walk

if TYPE_CHECKING:
    from policysched._model import AssignedPod, Cluster, Device, Node, Pod, Traits
    from policysched._plugins import Attempt


class Shape(Enum):
    """What follows the field's name in a policy, and so what its `get` returns."""

    VALUE = auto()  # nothing; `get` returns the value in whole units, or None if it is missing
    MAP = auto()  # `[key]`; `get` returns what `look_up` searches
    METHOD = auto()  # `(key)`; otherwise like MAP
    RESOURCES = auto()  # `.cpu` or `["example.com/fpga"]`, which decides the type


@dataclass(frozen=True)
class Definition:
    type: Type
    changed_by: tuple[Change, ...]  # a pod that a filter on this field refused is retried on these
    doc: str
    _: KW_ONLY
    shape: Shape = Shape.VALUE
    optional: bool = False  # it can be missing
    reads: Reads = Reads.NOTHING  # besides what its root reads
    look_up: Callable[[Any, str], Any] = dict.get
    elapsed: bool = False  # `get` returns an instant, and the value is the time since then
    literal_key: bool = False  # its key cannot be computed
    resources: tuple[str, ...] = ()  # the only ones that it has, if not all
    trend: int = 0  # 1 if placing a pod can only raise it, -1 if that can only lower it


@dataclass(frozen=True)
class PodField(Definition):
    get: Callable[[Pod], Any]  # for RESOURCES, the amounts by name


@dataclass(frozen=True)
class AssignedPodField(Definition):
    get: Callable[[AssignedPod], Any]


@dataclass(frozen=True)
class NodeField(Definition):
    get: Callable[[Node], Any]


@dataclass(frozen=True)
class AttemptField(Definition):
    get: Callable[[Attempt], Any]  # one value, or a column over the nodes


@dataclass(frozen=True)
class ResourceField(Definition):
    get: Callable[[Attempt, str], Any]  # the amount of the named resource, or a column of them
    _: KW_ONLY
    shape: Shape = Shape.RESOURCES


@dataclass(frozen=True)
class QueueField(Definition):
    get: Callable[[Attempt, str, str], Any]  # given the queue's name, and a resource or ""
    _: KW_ONLY
    optional: bool = True
    sums_pods: bool = False  # it adds up what the queue's placed pods request
    by_pool: bool = False  # `get` returns all the amounts, some of which may be in pools


@dataclass(frozen=True)
class DeviceField(Definition):
    """Judged for each device that the pod could get. With no `get`, the compiler knows it."""

    get: Callable[[Device], Any] = bool
    _: KW_ONLY
    optional: bool = True


@dataclass(frozen=True)
class PreemptorField(Definition):
    get: Callable[[Any], Any]  # given the compiler's `Preemptor`


class RunningGangField(Definition):
    """Worked out from the placed members of a running pod's gang."""


@dataclass(frozen=True)
class NamespaceField(Definition):
    get: Callable[[Cluster, str], Mapping[str, str]]  # given the name of the pod's namespace


class MetricField(Definition):
    """Looked up in the latest sample of the query that its key names."""


class PluginField(Definition):
    """Answered by the built-in filter or score of the same name."""


class _NoKeys(dict[str, str]):
    def __hash__(self) -> int:  # type: ignore[override]
        return 0  # a field's whole map may serve as a cache key


_NO_KEYS = _NoKeys()
BOOL, NUMBER, STRING, DURATION = Type.BOOL, Type.NUMBER, Type.STRING, Type.DURATION
_MAP: Mapping[str, Any] = {"shape": Shape.MAP, "optional": True}
_AGE: Mapping[str, Any] = {"elapsed": True, "reads": Reads.CLOCK}

_NO_EVENT = ()  # it is fixed, or follows only the clock or the waiting pod itself
_EDITED, _RELABELLED = (Change.POD_DETAILS,), (Change.POD_RELABELLED,)
_RESIZED = (Change.POD_RESIZED,)
_USAGE = (Change.POD_PLACED, Change.POD_GONE, Change.POD_RESIZED)
_QUEUE_EVENTS = ()  # the engine retries a pod whose rules read its queue when that queue changes
_DEVICES = (Change.DEVICES,)
_NODE_SET = (Change.NODE_ADDED, Change.NODE_REMOVED)

# These tables are laid out by hand: type, changes and documentation, then how to get the value.
# fmt: off
_POD: dict[str, Definition] = {
    "name": PodField(STRING, _NO_EVENT, "Its name.", lambda pod: pod.name),
    "namespace": PodField(STRING, _NO_EVENT, "Its namespace.", lambda pod: pod.namespace),
    "schedulerName": PodField(
        STRING, _EDITED, "The scheduler that it asks for.", lambda pod: pod.spec.scheduler_name),
    "serviceAccountName": PodField(
        STRING, _EDITED, "Its service account, which is `default` if it names none.",
        lambda pod: pod.spec.service_account_name or "default"),
    "priority": PodField(NUMBER, _EDITED, "Its priority.", lambda pod: pod.spec.priority),
    "priorityClassName": PodField(
        STRING, _EDITED, "Its PriorityClass.",
        lambda pod: pod.spec.priority_class_name or None, optional=True),
    "qos": PodField(STRING, _RESIZED, "Its QoS class.", lambda pod: pod.resources.qos),
    "age": PodField(
        DURATION, _NO_EVENT, "The time since it was created.", lambda pod: pod.created, **_AGE),
    "runtime": AttemptField(
        DURATION, _NO_EVENT, "The time since it got its node. It is missing while the pod waits.",
        lambda _: None, optional=True, **_AGE),
    "borrowing": AttemptField(
        BOOL, _QUEUE_EVENTS, "Whether it runs, or would run, beyond its queue's guarantee.",
        lambda attempt: attempt.standing.borrowing, reads=Reads.QUEUE),
    "owner.kind": PodField(
        STRING, _EDITED, "The kind of its controller.",
        lambda pod: pod.owner.kind if pod.owner else None, optional=True),
    "owner.name": PodField(
        STRING, _EDITED, "The name of its controller.",
        lambda pod: pod.owner.name if pod.owner else None, optional=True),
    "workload.kind": PodField(
        STRING, _EDITED, "The kind of its topmost controller.",
        lambda pod: pod.workload and pod.workload.kind, optional=True),
    "workload.name": PodField(
        STRING, _EDITED, "The name of that workload.",
        lambda pod: pod.workload and pod.workload.name, optional=True),
    "workload.labels": PodField(
        STRING, _EDITED, "A label of the workload.",
        lambda pod: pod.workload.labels if pod.workload else _NO_KEYS, **_MAP),
    "workload.annotations": PodField(
        STRING, _EDITED, "An annotation of the workload.",
        lambda pod: pod.workload.annotations if pod.workload else _NO_KEYS, **_MAP),
    "workload.size": PodField(
        NUMBER, _EDITED + _RELABELLED,
        "How many pods it creates without waiting for one to run. An elastic one's minimum.",
        lambda pod: pod.workload and pod.workload.size(pod.labels), optional=True),
    "workload.role": PodField(
        STRING, _EDITED + _RELABELLED, "The pod's part in the workload, such as `worker`.",
        lambda pod: pod.workload and pod.workload.role(pod.labels), optional=True),
    "workload.roleSize": PodField(
        NUMBER, _EDITED + _RELABELLED, "Like `size`, for the pods of that role alone.",
        lambda pod: pod.workload and pod.workload.role_size(pod.labels), optional=True),
    "labels": PodField(STRING, _RELABELLED, "A label.", lambda pod: pod.labels, **_MAP),
    "annotations": PodField(STRING, _EDITED, "An annotation.", lambda pod: pod.annotations, **_MAP),
    "namespaceLabels": NamespaceField(
        STRING, (Change.NAMESPACE,), "A label of its namespace.",
        lambda cluster, name: cluster.namespace_labels(name), reads=Reads.NAMESPACES, **_MAP),
    "namespaceAnnotations": NamespaceField(
        STRING, (Change.NAMESPACE,), "An annotation of its namespace.",
        lambda cluster, name: cluster.namespace_annotations(name), reads=Reads.NAMESPACES, **_MAP),
    "requests": PodField(
        NUMBER, _RESIZED, "What it requests, or 0.",
        lambda pod: pod.resources.charges, shape=Shape.RESOURCES),
    "limits": PodField(
        NUMBER, _RESIZED, "Its limit.",
        lambda pod: pod.resources.limits, shape=Shape.RESOURCES, optional=True),
    "devices": PodField(
        NUMBER, _RESIZED, "How many devices of this class it asks for or has, or what share.",
        lambda pod: pod.resources.devices, shape=Shape.MAP,
        look_up=lambda devices, name: float(devices.get(name, 0))),
    "gang": AttemptField(
        STRING, _NO_EVENT, "Its gang, as `namespace/group`.",
        lambda attempt: attempt.gang.name, optional=True),
    "tolerates": PodField(
        BOOL, _EDITED, "Whether it tolerates a taint with this key.",
        lambda pod: pod.spec.tolerations, shape=Shape.METHOD,
        look_up=lambda tolerations, key: any(each.key in ("", key) for each in tolerations)),
}
_OTHER_POD: dict[str, Definition] = {
    **_POD,
    # A change of gang is reported as whichever other change came with it.
    "gang": AssignedPodField(
        STRING, _EDITED + _RELABELLED + _RESIZED, _POD["gang"].doc,
        lambda assigned: assigned.gang, optional=True),
    "runtime": AssignedPodField(
        DURATION, _NO_EVENT, _POD["runtime"].doc,
        lambda assigned: assigned.since or None, optional=True, **_AGE),
    "borrowing": AssignedPodField(
        BOOL, (Change.POD_STANDING,), _POD["borrowing"].doc,
        lambda assigned: assigned.standing.borrowing),
    "ready": PodField(BOOL, _EDITED, "Whether that pod is Ready.", lambda pod: pod.ready),
    "terminating": PodField(
        BOOL, _RELABELLED, "Whether that pod is being deleted.", lambda pod: pod.terminating),
    "node.labels": NodeField(
        STRING, (Change.NODE_LABELS, *_NODE_SET), "A label of that pod's node.",
        lambda node: node.labels, reads=Reads.ALL_NODES, **_MAP),
}
_NODE: dict[str, Definition] = {
    "name": AttemptField(
        STRING, _NO_EVENT, "Its name.", lambda attempt: attempt.nodes.name_column()),
    "pool": AttemptField(
        STRING, (Change.NODE_LABELS,), "The first pool that takes it.",
        lambda attempt: attempt.cluster.pools.column(), optional=True),
    "age": NodeField(
        DURATION, (Change.NODE_DETAILS,), "The time since it was created.",
        lambda node: node.created, **_AGE),
    "labels": NodeField(
        STRING, (Change.NODE_LABELS,), "A label.", lambda node: node.labels, **_MAP),
    "annotations": NodeField(
        STRING, (Change.NODE_DETAILS,), "An annotation.", lambda node: node.annotations, **_MAP),
    "taints": NodeField(
        STRING, (Change.NODE_TAINTS,), 'The value of the taint with this key, which may be `""`.',
        lambda node: node.taints, **_MAP,
        look_up=lambda taints, key: next((each.value for each in taints if each.key == key), None)),
    "allocatable": ResourceField(
        NUMBER, (Change.NODE_ALLOCATABLE,), "What it offers to pods.",
        lambda attempt, name: attempt.nodes.ledger(name).allocatable),
    "requested": ResourceField(
        NUMBER, _USAGE, "What its pods request, without this pod.",
        lambda attempt, name: attempt.view.requested(name), reads=Reads.USAGE, trend=1),
    "free": ResourceField(
        NUMBER, (Change.NODE_ALLOCATABLE, *_USAGE), "Allocatable minus requested, and at least 0.",
        lambda attempt, name: attempt.view.free(name), reads=Reads.USAGE, trend=-1),
    "usage": ResourceField(
        NUMBER, (Change.LOAD, *_USAGE),
        "Its measured `cpu` or `memory`, plus the requests of pods too new to show in that.",
        lambda attempt, name: attempt.view.usage(name, attempt.now),
        reads=Reads.LOAD | Reads.USAGE, optional=True, resources=("cpu", "memory"), trend=1),
    "metrics": MetricField(
        NUMBER, (Change.LOAD,), "Its value of the Prometheus query that the config file names `k`.",
        reads=Reads.LOAD, literal_key=True, **_MAP),
    "conditions": NodeField(
        STRING, (Change.NODE_CONDITIONS,),
        'The status of a condition: `"True"`, `"False"` or `"Unknown"`.',
        lambda node: node.conditions, **_MAP),
}
_GANG: dict[str, Definition] = {
    "size": AttemptField(
        NUMBER, _NO_EVENT, "How many members it has.", lambda attempt: attempt.gang.size),
    "minAvailable": AttemptField(
        NUMBER, _NO_EVENT, "How many members must start together.",
        lambda attempt: attempt.gang.min_available),
    "requests": AttemptField(
        NUMBER, _NO_EVENT, "The total that its minimum requests, taking the largest members.",
        lambda attempt: attempt.gang.requests if attempt.gang.name else attempt.pod.requests,
        shape=Shape.RESOURCES),
    "runtime": RunningGangField(
        DURATION, _NO_EVENT,
        "For a running pod, the runtime of the member that has run longest.",
        optional=True, elapsed=True, reads=Reads.CLOCK | Reads.RUNNING_GANG),
}
_PREEMPTOR: dict[str, Definition] = {
    "priority": PreemptorField(
        NUMBER, _NO_EVENT, "In `protect`, the priority of the job that wants the room.",
        lambda preemptor: preemptor.priority, optional=True),
    "queue": PreemptorField(
        STRING, _NO_EVENT, "That job's queue.", lambda preemptor: preemptor.queue, optional=True),
    "borrowing": PreemptorField(
        BOOL, _NO_EVENT, "Whether that job would run beyond its queue's guarantee.",
        lambda preemptor: preemptor.borrowing),
    "entitled": PreemptorField(
        BOOL, _NO_EVENT, "Whether it may reclaim, by a guarantee at any level or by a share.",
        lambda preemptor: preemptor.entitled),
    "moving": PreemptorField(
        BOOL, _NO_EVENT, "Whether it would only move the pod, with room reserved elsewhere.",
        lambda preemptor: preemptor.moving),
}
_QUEUE: dict[str, Definition] = {
    "name": QueueField(
        STRING, _QUEUE_EVENTS, "The name of the pod's queue.", lambda _, queue, __: queue),
    "parent": QueueField(
        STRING, _QUEUE_EVENTS, "The name of its parent.",
        lambda attempt, queue, _: (spec := attempt.cluster.queues.spec(queue)) and spec.parent),
    "weight": QueueField(
        NUMBER, _QUEUE_EVENTS, "Its weight.",
        lambda attempt, queue, _: (spec := attempt.cluster.queues.spec(queue)) and spec.weight),
    "guarantee": QueueField(
        NUMBER, _QUEUE_EVENTS, "Its guarantee over all pools, if that names the resource.",
        lambda attempt, queue, _: (spec := attempt.cluster.queues.spec(queue)) and spec.guarantee,
        shape=Shape.RESOURCES, by_pool=True),
    "limit": QueueField(
        NUMBER, _QUEUE_EVENTS, "Its limit over all pools, if that names the resource.",
        lambda attempt, queue, _: (spec := attempt.cluster.queues.spec(queue)) and spec.limit,
        shape=Shape.RESOURCES, by_pool=True),
    "share": QueueField(
        NUMBER, _QUEUE_EVENTS, "Its fair share now.",
        lambda attempt, queue, name: attempt.cluster.queues.share(queue, name),
        shape=Shape.RESOURCES),
    "requested": QueueField(
        NUMBER, _QUEUE_EVENTS, "What its placed pods request, without this pod.",
        lambda attempt, queue, name: attempt.cluster.queues.requested(queue, name),
        shape=Shape.RESOURCES, sums_pods=True),
    "usage": QueueField(
        NUMBER, _QUEUE_EVENTS, "The mean of what they have requested, fading by `halfLife`.",
        lambda attempt, queue, name: attempt.cluster.queues.usage(queue, name, attempt.now),
        shape=Shape.RESOURCES, reads=Reads.CLOCK),
}
_CLUSTER: dict[str, Definition] = {
    "allocatable": ResourceField(
        NUMBER, (Change.NODE_ALLOCATABLE, *_NODE_SET), "The total of `node.allocatable`.",
        lambda attempt, name: attempt.nodes.ledger(name).total_allocatable, reads=Reads.ALL_NODES),
    "requested": ResourceField(
        NUMBER, _USAGE, "The total of `node.requested`.",
        lambda attempt, name: attempt.view.total_requested(name), reads=Reads.USAGE, trend=1),
}
_DEVICE: dict[str, Definition] = {
    "driver": DeviceField(STRING, _DEVICES, "Its driver.", lambda device: device.id.driver),
    "name": DeviceField(STRING, _DEVICES, "Its name in its pool.", lambda device: device.id.name),
    "class": DeviceField(STRING, _DEVICES, "The class that the request names."),
    "attributes": DeviceField(
        STRING, _DEVICES, "An attribute of any type, as text. With no domain, it has the driver's.",
        lambda device: device.traits, shape=Shape.MAP, look_up=lambda *given: _as_text(*given)),
    "capacity": DeviceField(NUMBER, _DEVICES, "One of its capacities.", shape=Shape.RESOURCES),
    "free": DeviceField(
        NUMBER, _DEVICES + _USAGE, "What is left of that capacity, without this pod.",
        shape=Shape.RESOURCES, reads=Reads.USAGE),
}
_PLACEMENT: dict[str, Definition] = {
    "stranded": DeviceField(
        NUMBER, (Change.NODE_ALLOCATABLE, *_DEVICES, *_USAGE),
        "How many more GPUs it leaves unusable for the sizes of pods that the cluster has run.",
        optional=False, reads=Reads.USAGE | Reads.POD),
}
_NOW: dict[str, Definition] = {
    "hour": AttemptField(
        NUMBER, _NO_EVENT, "The hour in UTC, from 0 to 23.",
        lambda attempt: datetime.fromtimestamp(attempt.now, UTC).hour),
    "weekday": AttemptField(
        NUMBER, _NO_EVENT, "The day in UTC, from 1 (Monday) to 7.",
        lambda attempt: datetime.fromtimestamp(attempt.now, UTC).isoweekday()),
}
# fmt: on
_KUBE: dict[str, Definition] = {
    name: PluginField(type_, tuple(Change), doc)
    for name, type_, doc in (
        ("schedulable", BOOL, "The node is not rested, and any cordon is tolerated."),
        ("taints", BOOL, "The pod tolerates the node's taints."),
        ("affinity", BOOL, "The node matches the pod's node selector and required node affinity."),
        ("ports", BOOL, "The pod's host ports are free."),
        ("resources", BOOL, "The pod's requests fit."),
        ("volumes", BOOL, "The pod's volumes can be used on the node."),
        ("spread", BOOL, "The pod's `DoNotSchedule` topology spread constraints hold."),
        ("podAffinity", BOOL, "Required pod affinity and anti-affinity hold."),
        ("devices", BOOL, "The pod's resource claims can be allocated on the node, or reach it."),
        ("features", BOOL, "The node declares the kubelet features that the pod needs."),
        ("score", NUMBER, "The sum of the seven `kube.scores`, at kube-scheduler's weights."),
        ("preferences", NUMBER, "Likewise for the first four, without default spread constraints."),
        ("scores.taints", NUMBER, "kube-scheduler's TaintToleration score."),
        ("scores.affinity", NUMBER, "Its NodeAffinity score."),
        ("scores.spread", NUMBER, "Its PodTopologySpread score."),
        ("scores.podAffinity", NUMBER, "Its InterPodAffinity score."),
        ("scores.leastAllocated", NUMBER, "Its NodeResourcesFit score, with LeastAllocated."),
        ("scores.balanced", NUMBER, "Its NodeResourcesBalancedAllocation score."),
        ("scores.images", NUMBER, "Its ImageLocality score."),
    )
}

RESERVED_ROOTS = ("pod", "node", "gang", "cluster", "now", "kube")
ROOTS = (*RESERVED_ROOTS, "queue", "device", "placement", "preemptor")  # a `let` may hide these
FIELDS: dict[str, Definition] = {
    f"{root}.{name}": replace(definition, reads=definition.reads | reads)
    for root, reads, definitions in (
        ("pod", Reads.POD, _POD),
        ("p", Reads.OTHER_POD, _OTHER_POD),
        ("node", Reads.NODE, _NODE),
        ("gang", Reads.GANG, _GANG),
        ("queue", Reads.QUEUE, _QUEUE),
        ("preemptor", Reads.PREEMPTOR, _PREEMPTOR),
        ("device", Reads.DEVICE | Reads.NODE, _DEVICE),
        ("placement", Reads.PLACEMENT | Reads.NODE, _PLACEMENT),
        ("cluster", Reads.NOTHING, _CLUSTER),
        ("now", Reads.CLOCK, _NOW),
        ("kube", Reads.KUBE | Reads.NODE | Reads.POD, _KUBE),
    )
    for name, definition in definitions.items()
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


def _as_text(traits: Traits, name: str) -> str | None:
    kind, value = traits.attribute(name) or ("", None)
    return None if value is None else str(value).lower() if kind == "bool" else str(value)


def read_by(*roots: Expr | None) -> list[Definition]:
    return [FIELDS[expr.path] for expr in walk(*roots) if isinstance(expr, Field)]


def resource_type(name: str) -> Type:
    in_bytes = name in ("memory", "ephemeral-storage") or name.startswith("hugepages-")
    return Type.BYTES if in_bytes else Type.NUMBER


def members(path: str) -> list[str]:
    """The words that can follow `path` and a dot."""
    tails = (name.removeprefix(f"{path}.") for name in FIELDS if name.startswith(f"{path}."))
    return list(dict.fromkeys(tail.partition(".")[0] for tail in tails))
