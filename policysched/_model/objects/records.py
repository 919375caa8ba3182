"""The small kinds that pods are judged against: namespaces, owners and budgets."""

from typing import Any

import msgspec
from msgspec import Struct, field

from policysched._model.objects.selectors import Selector, WireSelector, read_selector
from policysched._model.objects.wire import Metadata, Named, Owner, Wire
from policysched._model.objects.workload import Workload
from policysched._model.sharing import Labels, shared_map

GROUP_MIN_MEMBER = "scheduling.volcano.sh/group-min-member"


class Record(Struct, frozen=True, kw_only=True):
    """Any object but a pod or a node."""

    kind: str
    namespace: str
    name: str
    version: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class UnreadKind(Record, frozen=True, kw_only=True):
    """Stands for the objects of the kind `name`, which a live cluster would not list."""

    why: str


def identity(kind: str, metadata: Metadata) -> dict[str, Any]:
    return {
        "kind": kind,
        "namespace": metadata.namespace,
        "name": metadata.name,
        "version": metadata.resource_version,
    }


class Namespace(Record, frozen=True, kw_only=True):
    labels: Labels
    annotations: Labels


def decode_namespace(kind: str, raw: bytes) -> Namespace:
    metadata = msgspec.json.decode(raw, type=Named).metadata
    labels, annotations = shared_map(metadata.labels), shared_map(metadata.kept_annotations)
    return Namespace(**identity(kind, metadata), labels=labels, annotations=annotations)


class Selecting(Record, frozen=True, kw_only=True):
    """A Service or a controller. The pods that it selects are spread by default."""

    selector: Selector | None
    group_minimum: str | None = None  # as written, where a controller makes its pods a gang
    active_deadline: int | None = None  # a Job's, in seconds
    submitted: float = 0.0  # when a Job that runs all of its pods at once was created
    retired: int = 0  # how many of the pods that a Job runs at once it will never replace
    parent: Owner | None = None
    workload: Workload | None = None  # what it is to the pods whose topmost controller it is

    @property
    def pod_terms(self) -> tuple[str | None, int | None, float]:
        """What it gives its own pods under any bundle: a gang, a time limit and a place in line."""
        return self.group_minimum, self.active_deadline, self.submitted


class _MapSpec(Wire):
    selector: dict[str, str] | None = None


class _WithMap(Named):
    spec: _MapSpec = field(default_factory=_MapSpec)


class _SelectorSpec(Wire):
    selector: WireSelector | None = None


class _WithSelector(Named):
    spec: _SelectorSpec = field(default_factory=_SelectorSpec)


def decode_service(kind: str, raw: bytes) -> Selecting:
    wire = msgspec.json.decode(raw, type=_WithMap)
    selector = Selector.of(wire.spec.selector) if wire.spec.selector else None
    return Selecting(**identity(kind, wire.metadata), selector=selector)


class DisruptionBudget(Record, frozen=True, kw_only=True):
    selector: Selector | None
    allowed: int
    already_disrupted: frozenset[str]
    lets_unready_go: bool = False  # whatever is `allowed`


class _BudgetStatus(Wire):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str | None] | None = None
    current_healthy: int = 0
    desired_healthy: int = 0


class _BudgetSpec(_SelectorSpec):
    unhealthy_pod_eviction_policy: str | None = None


class _WireBudget(Named):
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


def decode_budget(kind: str, raw: bytes) -> DisruptionBudget:
    wire = msgspec.json.decode(raw, type=_WireBudget)
    return DisruptionBudget(
        **identity(kind, wire.metadata),
        selector=read_selector(wire.spec.selector),
        allowed=wire.status.disruptions_allowed,
        already_disrupted=frozenset(wire.status.disrupted_pods or ()),
        lets_unready_go=wire.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or wire.status.current_healthy >= wire.status.desired_healthy > 0,
    )
