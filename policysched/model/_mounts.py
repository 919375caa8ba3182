"""The volumes of a pod that bear on where it can run."""

from msgspec import Struct, field


class _Source(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class ClaimSource(_Source, frozen=True):
    claim_name: str


class Disk(_Source, frozen=True):
    """The identifying fields of every kind of inline disk."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")
    volume_path: str = ""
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
    vsphere_volume: Disk | None = None

    @property
    def matters(self) -> bool:
        """False for ConfigMaps, Secrets, tokens and whatever else any node can mount."""
        return self != Mount(self.name)
