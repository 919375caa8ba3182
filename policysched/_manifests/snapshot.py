"""A snapshot is a Kubernetes List whose first item gives the format.

Of a pod or a node it keeps the fields that we decode, and of other kinds those listed here. No
other field leaves the cluster.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from policysched._files import Document
from policysched._manifests.fields.check import parse_time
from policysched._model import (
    EVERY_KEY,
    EXTENDED_CLAIM,
    GROUP_MIN_MEMBER,
    HEADCOUNT_ANNOTATIONS,
    KINDS,
    MIGRATED_PLUGINS,
    SELECTED_NODE,
    Kept,
    Metadata,
    WireNode,
    WirePod,
    kept_of,
)

_GROUP = "policysched.io"
_API_VERSION = f"{_GROUP}/v1"
_KIND = "Snapshot"

# Tools that store a copy of the whole manifest, environment and all, in an annotation.
_COPIES = ("last-applied", "kapp.k14s.io/original", "objectset.rio.cattle.io/applied")


def _only(whole: str = "", /, **parts: Kept | None) -> Kept:
    """Keeps the fields named in `whole` entirely, and of each of `parts` what it lists."""
    return {**dict.fromkeys(whole.split()), **parts}


_READ_ANNOTATIONS = _only(
    f"""{SELECTED_NODE} pv.kubernetes.io/bind-completed volume.beta.kubernetes.io/storage-class
    storageclass.kubernetes.io/is-default-class {MIGRATED_PLUGINS}
    {EXTENDED_CLAIM}"""
)
# Those of workloads and namespaces that we read, or that an imported bundle does. The rest are kept
# only on request, since tools leave command lines and whole pod templates there.
_POLICY_ANNOTATIONS = _only(
    f"""{GROUP_MIN_MEMBER} {" ".join(HEADCOUNT_ANNOTATIONS)} scheduling.volcano.sh/queue-name
    kueue.x-k8s.io/job-min-parallelism kai.scheduler/batch-min-member kai.scheduler/topology
    kai.scheduler/topology-required-placement kai.scheduler/topology-preferred-placement"""
)
_DISKS = dict.fromkeys(
    (
        "awsElasticBlockStore",
        "azureDisk",
        "cinder",
        "gcePersistentDisk",
        "iscsi",
        "portworxVolume",
        "rbd",
    ),
    _only("volumeID pdName diskURI iqn pool image monitors readOnly"),
)
_FORMAT = "storageClassName volumeMode volumeAttributesClassName accessModes"
_PHASE = _only("phase")
_DEVICE_REQUESTS = _only(devices=_only("requests constraints"))
_CONTROLLERS = {
    (kind.group, kind.api_kind): _only(spec=kept_of(kind.spec))
    for kind in KINDS.values()
    if kind.spec
}
_CONTROLLERS["batch", "Job"] |= _only(status=_only("succeeded failedIndexes"))

_KEPT: dict[str, Kept] = {
    # These two keep their annotations, since a policy may read any of them.
    "Pod": kept_of(WirePod),
    "Node": kept_of(WireNode),
    "Namespace": _only(),
    "Service": _only(spec=_only("selector")),
    "PodDisruptionBudget": _only(
        spec=_only("selector unhealthyPodEvictionPolicy"),
        status=_only("disruptionsAllowed disruptedPods currentHealthy desiredHealthy"),
    ),
    "PriorityClass": _only("value globalDefault preemptionPolicy"),
    # The whole spec, because a field that we do not know stops the gang.
    "PodGroup": _only("spec", status=_only("phase resourceClaimStatuses")),
    # A driver's opaque `config` is left out, as it may hold anything.
    "DeviceClass": _only(spec=_only("selectors extendedResourceName")),
    "DeviceTaintRule": _only("spec"),
    "ResourceSlice": _only("spec"),
    "ResourceClaim": _only(
        spec=_DEVICE_REQUESTS,
        status=_only("reservedFor", allocation=_only("nodeSelector", devices=_only("results"))),
    ),
    "ResourceClaimTemplate": _only(spec=_only(spec=_DEVICE_REQUESTS)),
    "StorageClass": _only("provisioner volumeBindingMode allowedTopologies"),
    "PersistentVolume": _only(
        spec=_only(
            f"{_FORMAT} capacity nodeAffinity",
            claimRef=_only("namespace name uid"),
            csi=_only("driver volumeHandle"),
            **_DISKS,
        ),
        status=_PHASE,
    ),
    "PersistentVolumeClaim": _only(
        spec=_only(f"{_FORMAT} volumeName selector resources"), status=_PHASE
    ),
    "CSIDriver": _only(spec=_only("storageCapacity preventPodSchedulingIfMissing")),
    "CSINode": _only(spec=_only(drivers=_only("name allocatable"))),
    "CSIStorageCapacity": _only("storageClassName nodeTopology capacity maximumVolumeSize"),
    "VolumeAttachment": _only(
        spec=_only("attacher nodeName", source=_only("persistentVolumeName"))
    ),
}
_METADATA = kept_of(Metadata)


def snapshot_header(now: datetime) -> dict[str, str]:
    return {"apiVersion": _API_VERSION, "kind": _KIND, "takenAt": f"{now:%Y-%m-%dT%H:%M:%SZ}"}


def snapshot_time(document: Document) -> datetime | None:
    """When it was taken, if this is a snapshot's header. An unknown format is an error."""
    version = str(document.value.get("apiVersion"))
    ours = document.value["kind"] == _KIND and version.startswith(f"{_GROUP}/")
    if ours and version != _API_VERSION:
        raise document.error(
            f"this snapshot's format is {version}, and this policysched reads {_API_VERSION}; "
            "upgrade policysched, or take the snapshot again with this one"
        )
    return parse_time(str(document.value.get("takenAt"))) if ours else None


def trimmed(
    api_version: str, kind: str, body: dict[str, Any], asked: Collection[str] = ()
) -> dict[str, Any]:
    """`asked` names further annotations to keep of a workload or a namespace."""
    controller, named = _CONTROLLERS.get((api_version.rpartition("/")[0], kind)), _READ_ANNOTATIONS
    if controller or kind == "Namespace":
        named = _POLICY_ANNOTATIONS | dict.fromkeys(asked)
    shape = _only(metadata=_METADATA | {"annotations": named}) | (controller or _KEPT[kind])
    kept = {"apiVersion": api_version, "kind": kind, **_keep(body, shape)}
    annotations = kept["metadata"].pop("annotations", {})
    if rest := {k: v for k, v in annotations.items() if not any(each in k for each in _COPIES)}:
        kept["metadata"]["annotations"] = rest
    return kept


def is_trimmed(group: str, kind: str, spec: dict[str, Any]) -> bool:
    """Whether a controller has no more than a snapshot keeps, which is too little to make pods."""
    shape = _CONTROLLERS.get((group, kind))
    return shape is not None and _keep(spec, shape["spec"]) == spec


def _keep(value: Any, shape: Kept | None) -> Any:
    if shape is None:
        return value
    if isinstance(value, list):
        return [_keep(each, shape) for each in value]
    if not isinstance(value, dict):  # a CRD may allow anything here, and nobody can read that
        return value
    if EVERY_KEY in shape:
        shape = dict.fromkeys(value, shape[EVERY_KEY])
    return {key: _keep(value[key], at) for key, at in shape.items() if value.get(key) is not None}
