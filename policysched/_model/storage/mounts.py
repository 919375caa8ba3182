"""The volumes of a pod that bear on where it can run."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field

from policysched._model.allocation import Allocation

# The in-tree provisioners whose volumes count towards a CSI driver's attach limit.
CSI_DRIVER_OF = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}


class Handle(NamedTuple):
    """One volume, as attach limits count them."""

    driver: str
    name: str


class DiskLock(Struct, frozen=True, gc=False):
    """A pod's use of an inline disk. On one node, only shared locks go together."""

    disk: tuple[str, ...]
    shared: bool

    def rivals(self) -> tuple["DiskLock", ...]:
        exclusive = DiskLock(self.disk, shared=False)
        return (exclusive,) if self.shared else (exclusive, DiskLock(self.disk, shared=True))


class VolumeChoice(Allocation, frozen=True):
    """What was settled for a claim that waited for its first pod."""

    claim: str  # `namespace/name`
    volume: str = ""  # an existing volume to bind it to,
    node: str = ""  # or else the node to provision one for


class _Source(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class ClaimSource(_Source, frozen=True):
    claim_name: str


class Disk(_Source, frozen=True):
    """The identifying fields of every kind of inline disk."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")
    iqn: str = ""
    pool: str = ""
    image: str = ""
    monitors: tuple[str, ...] = ()
    read_only: bool = False


class Mount(_Source, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: _Source | None = None
    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    portworx_volume: Disk | None = None
    rbd: Disk | None = None

    @property
    def matters(self) -> bool:
        """False for ConfigMaps, Secrets, tokens and whatever else any node can mount."""
        return self != Mount(self.name)

    def claim_name(self, pod_name: str) -> str | None:
        if self.persistent_volume_claim is not None:
            return self.persistent_volume_claim.claim_name
        return None if self.ephemeral is None else f"{pod_name}-{self.name}"

    def disk_locks(self) -> list[DiskLock]:
        if disk := self.aws_elastic_block_store:
            return [DiskLock(("ebs", disk.volume_id), shared=False)]
        if disk := self.gce_persistent_disk:
            return [DiskLock(("gce", disk.pd_name), disk.read_only)]
        if disk := self.iscsi:
            return [DiskLock(("iscsi", disk.iqn), disk.read_only)]
        if disk := self.rbd:
            image = ("rbd", disk.pool or "rbd", disk.image)
            return [DiskLock((*image, monitor), disk.read_only) for monitor in disk.monitors]
        return []

    def migrated(self, zones: str = "") -> Handle | None:
        """An in-tree disk, as the CSI driver that now serves it knows it."""
        if disk := self.aws_elastic_block_store:
            return Handle(CSI_DRIVER_OF["kubernetes.io/aws-ebs"], disk.volume_id.rpartition("/")[2])
        if disk := self.gce_persistent_disk:
            path = f"projects/UNSPECIFIED/zones/{zones or 'UNSPECIFIED'}/disks/{disk.pd_name}"
            return Handle(CSI_DRIVER_OF["kubernetes.io/gce-pd"], path)
        if disk := self.azure_disk:
            return Handle(CSI_DRIVER_OF["kubernetes.io/azure-disk"], disk.disk_uri)
        if disk := self.cinder:
            return Handle(CSI_DRIVER_OF["kubernetes.io/cinder"], disk.volume_id)
        if disk := self.portworx_volume:
            return Handle(CSI_DRIVER_OF["kubernetes.io/portworx-volume"], disk.volume_id)
        return None


def claim_keys(namespace: str, pod_name: str, mounts: Iterable[Mount]) -> list[str]:
    """`namespace/name` of each claim, once."""
    names = dict.fromkeys(mount.claim_name(pod_name) for mount in mounts)
    return [f"{namespace}/{name}" for name in names if name is not None]
