"""Decoding the storage kinds."""

import msgspec
from msgspec import field

from policysched._model.objects.records import identity
from policysched._model.objects.selectors import (
    NodeSelector,
    NodeTerm,
    Requirement,
    Selector,
    WireSelector,
    read_selector,
)
from policysched._model.objects.wire import Constraint, Metadata, Named, Quantities, Wire
from policysched._model.sharing import EMPTY, Labels, shared, shared_map
from policysched._model.storage import objects as storage
from policysched._model.storage.migration import in_drivers_keys, plugin_and_zone_key
from policysched._model.storage.mounts import Handle, Mount
from policysched._model.storage.objects import ANYWHERE, Format, Migration, Reach, Want
from policysched._quantity import INT64_MAX, thousandths, to_units

_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class _Status(Wire):
    phase: str = ""


class _Requests(Wire):
    requests: Quantities | None = None


class _CommonSpec(Mount, frozen=True):
    storage_class_name: str | None = None
    volume_mode: str | None = None
    volume_attributes_class_name: str | None = None
    access_modes: frozenset[str] | None = None

    def format(self, metadata: Metadata) -> Format:
        storage_class = (metadata.annotations or {}).get(_BETA_CLASS, self.storage_class_name)
        mode, attributes = self.volume_mode or "Filesystem", self.volume_attributes_class_name
        return shared(Format(storage_class or "", mode, attributes or ""))


class _ClaimSpec(_CommonSpec, frozen=True):
    volume_name: str = ""
    selector: WireSelector | None = None
    resources: _Requests = field(default_factory=_Requests)


class _WireClaim(Named):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _Status = field(default_factory=_Status)


def decode_claim(kind: str, raw: bytes) -> storage.Claim:
    wire = msgspec.json.decode(raw, type=_WireClaim)
    metadata, spec = wire.metadata, wire.spec
    annotations, controller = metadata.annotations or {}, metadata.controller
    want = Want(
        format=spec.format(metadata),
        size=_bytes((spec.resources.requests or {}).get("storage", 0)),
        access_modes=spec.access_modes or frozenset(),
        selector=read_selector(spec.selector) or Selector(),
    )
    return storage.Claim(
        **identity(kind, metadata),
        uid=metadata.uid,
        controller_uid=controller.uid if controller else "",
        want=shared(want),
        volume_name=spec.volume_name,
        bound=bool(spec.volume_name) and _BIND_COMPLETED in annotations,
        selected_node=annotations.get(storage.SELECTED_NODE, ""),
        lost=wire.status.phase == "Lost",
        terminating=metadata.deletion_timestamp is not None,
    )


class _Affinity(Constraint):
    required: NodeSelector | None = None


class _Csi(Wire):
    driver: str = ""
    volume_handle: str = ""


class _VolumeSpec(_CommonSpec, frozen=True):
    capacity: Quantities | None = None
    claim_ref: Metadata | None = None
    node_affinity: _Affinity | None = None
    csi: _Csi | None = None


class _WireVolume(Named):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _Status = field(default_factory=_Status)


def decode_volume(kind: str, raw: bytes) -> storage.Volume:
    wire = msgspec.json.decode(raw, type=_WireVolume)
    metadata, spec, csi = wire.metadata, wire.spec, wire.spec.csi
    labels = shared_map(metadata.labels)
    zones = {
        key: frozenset(labels[key].split("__")) for key in storage.ZONE_LABELS if key in labels
    }
    zone = next((labels[key] for key in zones if key.endswith("/zone")), "")
    required = spec.node_affinity.required if spec.node_affinity else None
    return storage.Volume(
        **identity(kind, metadata),
        labels=labels,
        format=spec.format(metadata),
        size=_bytes((spec.capacity or {}).get("storage", 0)),
        access_modes=shared(spec.access_modes or frozenset()),
        reach=_volume_reach(required),
        migration=_migration(spec, required, labels),
        zones=shared(tuple((key, names) for key, names in zones.items() if "" not in names)),
        handle=Handle(shared(csi.driver), csi.volume_handle) if csi else spec.migrated(zone),
        in_tree=csi is None,
        claim=spec.claim_ref.key if spec.claim_ref else "",
        claim_uid=spec.claim_ref.uid if spec.claim_ref else "",
        available=wire.status.phase == "Available",
        terminating=metadata.deletion_timestamp is not None,
    )


def _volume_reach(required: NodeSelector | None) -> Reach:
    """Kubernetes holds a volume's affinity against labels alone, so `matchFields` always holds."""
    if required is None:
        return ANYWHERE
    return _reach_of(required.node_selector_terms)


def _migration(source: Mount, required: NodeSelector | None, labels: Labels) -> Migration | None:
    if (found := plugin_and_zone_key(source)) is None:
        return None
    plugin, zone_key = found
    written = required.node_selector_terms if required else ()
    terms = in_drivers_keys(written, labels, zone_key)
    return None if terms == written else shared(Migration(plugin, _reach_of(terms)))


def _reach_of(terms: tuple[NodeTerm, ...]) -> Reach:
    return shared(tuple(Selector(term.match_expressions) for term in terms if term.can_match))


class _Values(Constraint):
    key: str
    values: tuple[str, ...] = ()


class _Topology(Constraint):
    match_label_expressions: list[_Values] | None = None

    def term(self) -> NodeTerm:
        expressions = self.match_label_expressions or ()
        return NodeTerm(tuple(Requirement(each.key, "In", each.values) for each in expressions))


class _WireClass(Named):
    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: list[_Topology] | None = None


def decode_class(kind: str, raw: bytes) -> storage.StorageClass:
    wire = msgspec.json.decode(raw, type=_WireClass)
    terms = tuple(each.term() for each in wire.allowed_topologies or ())
    reach = _reach_of(terms) if terms else ANYWHERE
    return storage.StorageClass(
        **identity(kind, wire.metadata),
        provisioner=wire.provisioner,
        waits_for_pod=wire.volume_binding_mode == "WaitForFirstConsumer",
        reach=() if wire.provisioner in ("", _NO_PROVISIONER) else reach,
    )


class _WireCapacity(Named):
    storage_class_name: str = ""
    node_topology: WireSelector | None = None
    capacity: str | int | float | None = None
    maximum_volume_size: str | int | float | None = None


def decode_capacity(kind: str, raw: bytes) -> storage.Capacity:
    wire = msgspec.json.decode(raw, type=_WireCapacity)
    size = wire.capacity if wire.maximum_volume_size is None else wire.maximum_volume_size
    selector = read_selector(wire.node_topology)
    return storage.Capacity(
        **identity(kind, wire.metadata),
        labels=EMPTY,
        storage_class=wire.storage_class_name,
        size=_bytes(size or 0),
        reach=() if selector is None else (selector,),
    )


class _DriverSpec(Wire):
    storage_capacity: bool | None = None
    prevent_pod_scheduling_if_missing: bool | None = None


class _WireDriver(Named):
    spec: _DriverSpec = field(default_factory=_DriverSpec)


def decode_driver(kind: str, raw: bytes) -> storage.Driver:
    wire = msgspec.json.decode(raw, type=_WireDriver)
    return storage.Driver(
        **identity(kind, wire.metadata),
        reports_capacity=bool(wire.spec.storage_capacity),
        must_be_installed=bool(wire.spec.prevent_pod_scheduling_if_missing),
    )


class _Allocatable(Wire):
    count: int | None = None


class _NodeDriver(Wire):
    name: str = ""
    allocatable: _Allocatable | None = None


class _NodeDriversSpec(Wire):
    drivers: list[_NodeDriver] | None = None


class _WireNodeDrivers(Named):
    spec: _NodeDriversSpec = field(default_factory=_NodeDriversSpec)


def decode_node_drivers(kind: str, raw: bytes) -> storage.NodeDrivers:
    wire = msgspec.json.decode(raw, type=_WireNodeDrivers)
    limits = {
        each.name: max(0, min(each.allocatable.count, INT64_MAX))
        for each in wire.spec.drivers or ()
        if each.allocatable and each.allocatable.count is not None
    }
    plugins = (wire.metadata.annotations or {}).get(storage.MIGRATED_PLUGINS, "")
    return storage.NodeDrivers(
        **identity(kind, wire.metadata),
        installed=shared(frozenset(each.name for each in wire.spec.drivers or ())),
        limits=shared_map(limits),
        migrated=shared(frozenset(filter(None, plugins.split(",")))),
    )


class _AttachmentSource(Wire):
    persistent_volume_name: str | None = None


class _AttachmentSpec(Wire):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = field(default_factory=_AttachmentSource)


class _WireAttachment(Named):
    spec: _AttachmentSpec = field(default_factory=_AttachmentSpec)


def decode_attachment(kind: str, raw: bytes) -> storage.Attachment:
    wire = msgspec.json.decode(raw, type=_WireAttachment)
    return storage.Attachment(
        **identity(kind, wire.metadata),
        driver=shared(wire.spec.attacher),
        node=shared(wire.spec.node_name),
        volume_name=wire.spec.source.persistent_volume_name or "",
    )


def _bytes(quantity: str | int | float) -> int:
    return min(to_units("storage", thousandths(quantity)), INT64_MAX)
