"""A node, cut down to what scheduling reads."""

from typing import Annotated, ClassVar

import msgspec
from msgspec import Struct

from policysched._model.objects.constraints import Taint
from policysched._model.objects.remarks import (
    MARK_ANNOTATION,
    REST_ANNOTATION,
    NodeMark,
    Rest,
    Rests,
)
from policysched._model.objects.schema import (
    Fields,
    Leaf,
    MapOf,
)
from policysched._model.objects.wire import Metadata, Quantities, Wire, seconds
from policysched._model.sharing import Amounts, Labels, shared, shared_map
from policysched._quantity import INT64_MAX, thousandths, to_units


class Node(Struct, frozen=True, kw_only=True, gc=False):
    kind: ClassVar[str] = "Node"

    name: str
    version: str
    created: float
    labels: Labels
    annotations: Labels
    taints: tuple[Taint, ...]
    cordoned: bool
    allocatable: Amounts
    images: Amounts  # bytes, under each of an image's names
    features: frozenset[str]  # those that its kubelet declares
    conditions: Labels  # each one's status, without the times that every heartbeat changes
    # What it names is not among `annotations`, so that our own writes change no decision.
    mark: NodeMark | None = None
    rested: Rests | None = None  # nor is this

    @property
    def key(self) -> str:
        return self.name

    @property
    def is_up(self) -> bool:
        return not self.cordoned and self.conditions.get("Ready", "True") == "True"

    @property
    def rests(self) -> tuple[Rest, ...]:
        return self.rested.rests if self.rested else ()

    @property
    def is_unreachable(self) -> bool:
        is_tainted = any(each.key == "node.kubernetes.io/unreachable" for each in self.taints)
        return is_tainted or self.conditions.get("Ready") == "Unknown"


class _WireSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None

    undecoded: ClassVar = Fields(
        "configSource externalID podCIDR podCIDRs providerID", growing=True
    )


class _WireImage(Wire):
    names: list[str] | None = None
    size_bytes: int = 0


class _WireCondition(Wire):
    type: str = ""
    status: str = ""

    undecoded: ClassVar = Fields(
        "lastHeartbeatTime lastTransitionTime message reason", growing=True
    )


class _WireStatus(Wire):
    allocatable: Quantities | None = None
    images: Annotated[list[_WireImage] | None, Leaf.ANY] = None
    declared_features: list[str] | None = None
    conditions: list[_WireCondition] | None = None

    undecoded: ClassVar = Fields(
        """addresses config daemonEndpoints features nodeInfo phase runtimeHandlers
        volumesAttached volumesInUse""",
        growing=True,
        capacity=MapOf(Leaf.QUANTITY),
    )


class WireNode(Wire):
    metadata: Metadata
    spec: _WireSpec | None = None
    status: _WireStatus | None = None


_decode = msgspec.json.Decoder(WireNode).decode


def decode_node(raw: bytes) -> Node:
    wire = _decode(raw)
    spec, status = wire.spec or _WireSpec(), wire.status or _WireStatus()
    allocatable = {
        name: min(to_units(name, thousandths(amount)), INT64_MAX)
        for name, amount in (status.allocatable or {}).items()
    }
    images = {
        shared(name): image.size_bytes
        for image in status.images or ()
        for name in image.names or ()
    }
    # In a manifest, an unquoted True arrives as "true".
    conditions = {each.type: each.status.capitalize() for each in status.conditions or ()}
    annotations = wire.metadata.kept_annotations or {}
    if mark := NodeMark.among(annotations):
        for key in (MARK_ANNOTATION, *mark.added):
            del annotations[key]
    rested = annotations.pop(REST_ANNOTATION, "")
    return Node(
        name=shared(wire.metadata.name),
        version=wire.metadata.resource_version,
        created=seconds(wire.metadata.creation_timestamp),
        labels=shared_map(wire.metadata.labels),
        annotations=shared_map(annotations),
        mark=mark,
        rested=Rests.decode(rested) if rested else None,
        taints=shared(spec.taints or ()),
        cordoned=spec.unschedulable,
        allocatable=shared_map(allocatable),
        images=shared_map(images),
        features=shared(frozenset(status.declared_features or ())),
        conditions=shared_map(conditions),
    )
