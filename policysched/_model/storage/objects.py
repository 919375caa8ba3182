"""Claims, volumes, and what the cluster says of its storage drivers."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from policysched._model.objects.records import Record
from policysched._model.objects.selectors import Selector
from policysched._model.sharing import Amounts, Labels
from policysched._model.storage.mounts import Handle

# Where something can be used: on the nodes whose labels one of these selects.
Reach = tuple[Selector, ...]
ANYWHERE: Reach = (Selector(),)

SELECTED_NODE = "volume.kubernetes.io/selected-node"
MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"
# Each label that ties a volume to a place, and the node label to read where a node lacks it.
ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
}


def reaches(reach: Reach, node_labels: Mapping[str, str]) -> bool:
    return any(selector.matches(node_labels) for selector in reach)


class Format(NamedTuple):
    """What a claim and its volume must agree on exactly."""

    storage_class: str
    volume_mode: str
    attributes_class: str


class Want(NamedTuple):
    """What a claim asks of a volume."""

    format: Format
    size: int
    access_modes: frozenset[str]
    selector: Selector


class Migration(NamedTuple):
    """An in-tree volume's reach among the nodes on which a CSI driver has replaced its plugin."""

    plugin: str
    reach: Reach


class Claim(Record, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "PersistentVolumeClaim"

    uid: str
    controller_uid: str
    want: Want
    volume_name: str
    bound: bool
    selected_node: str
    lost: bool
    terminating: bool

    @property
    def storage_class(self) -> str:
        return self.want.format.storage_class

    @property
    def exclusive(self) -> bool:
        return "ReadWriteOncePod" in self.want.access_modes

    @property
    def spans_nodes(self) -> bool:
        return not self.want.access_modes.isdisjoint(("ReadWriteMany", "ReadOnlyMany"))


class Volume(Record, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "PersistentVolume"

    labels: Labels
    format: Format
    size: int
    access_modes: frozenset[str]
    reach: Reach
    migration: Migration | None
    zones: tuple[tuple[str, frozenset[str]], ...]
    handle: Handle | None
    in_tree: bool
    claim: str  # `namespace/name` of its claimRef
    claim_uid: str
    available: bool
    terminating: bool

    @property
    def free(self) -> bool:
        return self.available and not (self.claim or self.terminating)

    def reach_with(self, drivers: "NodeDrivers | None") -> Reach:
        """Once bound. As in kube-scheduler, a free volume is matched by its reach as written."""
        if self.migration and drivers and self.migration.plugin in drivers.migrated:
            return self.migration.reach
        return self.reach

    def is_for(self, claim: Claim) -> bool:
        return self.claim == claim.key and self.claim_uid in ("", claim.uid)

    def can_hold(self, want: Want) -> bool:
        return self.format == want.format and self.size >= want.size and not self.terminating

    def suits(self, want: Want) -> bool:
        return (
            self.can_hold(want)
            and want.access_modes <= self.access_modes
            and want.selector.matches(self.labels)
        )


class StorageClass(Record, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "StorageClass"

    provisioner: str
    waits_for_pod: bool
    reach: Reach  # where it can provision: nowhere, if it has no provisioner


class Capacity(Record, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "CSIStorageCapacity"

    labels: Labels
    storage_class: str
    size: int  # of the largest volume that could be made
    reach: Reach


class Driver(Record, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "CSIDriver"

    reports_capacity: bool
    must_be_installed: bool  # on a node, before a pod with one of its volumes goes there


class NodeDrivers(Record, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "CSINode"

    installed: frozenset[str]
    limits: Amounts  # by driver
    migrated: frozenset[str]  # in-tree plugins


class Attachment(Record, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "VolumeAttachment"

    driver: str
    node: str
    volume_name: str
