"""Every kind of object that the engine reads, where the API serves it, and how to decode it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from policysched._model.devices import slices
from policysched._model.devices.claims import decode_device_claim
from policysched._model.objects import headcounts as specs
from policysched._model.objects import records as objects
from policysched._model.objects.controllers import controller_decoder
from policysched._model.objects.node import Node, decode_node
from policysched._model.objects.pod import Pod, decode_pod
from policysched._model.objects.pod_group import decode_pod_group
from policysched._model.objects.records import Record
from policysched._model.objects.wire import DecodeError, Named, Owner
from policysched._model.storage import decode as storage
from policysched._quantity import QuantityError

Object = Pod | Node | Record


@dataclass(frozen=True, slots=True)
class Kind:
    name: str  # the API's `kind`, with `.GROUP` appended where several groups use it
    group: str
    version: str  # for an optional kind, only the likeliest: discovery has the last word
    plural: str
    _decode: Callable[[str, bytes], Object]
    namespaced: bool = True
    optional: bool = False
    only_version: bool = False  # its earlier versions have another shape
    spec: type[specs.ControllerSpec] | None = None  # what we read of a controller's
    on_demand: bool = False  # it is watched only while the bundle reads a workload

    @property
    def api_kind(self) -> str:
        """What a manifest says under `kind`."""
        return self.name.partition(".")[0]

    def decode(self, raw: bytes) -> Object:
        try:
            return self._decode(self.name, raw)
        except (msgspec.DecodeError, QuantityError) as error:
            raise DecodeError(f"{self.api_kind} {_name_in(raw)}: {error}") from error


def _name_in(raw: bytes) -> str:
    try:
        return msgspec.json.decode(raw, type=Named).metadata.key
    except msgspec.DecodeError:
        return "with unreadable metadata"


def _pod_group(group: str, version: str) -> Kind:
    name = f"PodGroup.{group}"
    return Kind(name, group, version, "podgroups", decode_pod_group, optional=True)


def _controller(name: str, group: str, version: str, spec: type[specs.ControllerSpec]) -> Kind:
    plural, decode = f"{name.partition('.')[0].lower()}s", controller_decoder(spec)
    return Kind(name, group, version, plural, decode, optional="." in group, spec=spec)


def _workload(name: str, group: str, version: str, spec: type[specs.ControllerSpec]) -> Kind:
    return replace(_controller(name, group, version, spec), on_demand=True)


def _storage_kind(name: str, plural: str, decode: Callable[[str, bytes], Object]) -> Kind:
    group = "" if name.startswith("PersistentVolume") else "storage.k8s.io"
    namespaced = name in ("PersistentVolumeClaim", "CSIStorageCapacity")
    return Kind(name, group, "v1", plural, decode, namespaced)


def _device_kind(name: str, plural: str, decode: Callable[[str, bytes], Object]) -> Kind:
    is_claim, is_rule = name == "ResourceClaim", name == "DeviceTaintRule"
    return Kind(name, "resource.k8s.io", "v1", plural, decode, is_claim, True, not is_rule)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("Namespace", "", "v1", "namespaces", objects.decode_namespace, namespaced=False),
        Kind("Node", "", "v1", "nodes", lambda _, raw: decode_node(raw), namespaced=False),
        Kind("Service", "", "v1", "services", objects.decode_service),
        _controller("ReplicationController", "", "v1", specs.ReplicationControllerSpec),
        _controller("ReplicaSet", "apps", "v1", specs.ReplicaSetSpec),
        _controller("StatefulSet", "apps", "v1", specs.StatefulSetSpec),
        _controller("Job", "batch", "v1", specs.JobSpec),
        _workload("Deployment", "apps", "v1", specs.DeploymentSpec),
        _workload("DaemonSet", "apps", "v1", specs.ControllerSpec),
        _workload("JobSet", "jobset.x-k8s.io", "v1alpha2", specs.JobSetSpec),
        _workload("LeaderWorkerSet", "leaderworkerset.x-k8s.io", "v1", specs.LeaderWorkerSetSpec),
        _workload("PyTorchJob", "kubeflow.org", "v1", specs.PyTorchJobSpec),
        _workload("TFJob", "kubeflow.org", "v1", specs.TFJobSpec),
        _workload("MPIJob", "kubeflow.org", "v2beta1", specs.MPIJobSpec),
        _workload("TrainJob", "trainer.kubeflow.org", "v1alpha1", specs.ControllerSpec),
        _workload("RayCluster", "ray.io", "v1", specs.RayClusterSpec),
        _workload("RayJob", "ray.io", "v1", specs.RayJobSpec),
        _workload("Job.batch.volcano.sh", "batch.volcano.sh", "v1alpha1", specs.VolcanoJobSpec),
        Kind("PodDisruptionBudget", "policy", "v1", "poddisruptionbudgets", objects.decode_budget),
        _storage_kind("StorageClass", "storageclasses", storage.decode_class),
        _storage_kind("PersistentVolume", "persistentvolumes", storage.decode_volume),
        _storage_kind("PersistentVolumeClaim", "persistentvolumeclaims", storage.decode_claim),
        _storage_kind("CSIDriver", "csidrivers", storage.decode_driver),
        _storage_kind("CSINode", "csinodes", storage.decode_node_drivers),
        _storage_kind("CSIStorageCapacity", "csistoragecapacities", storage.decode_capacity),
        _storage_kind("VolumeAttachment", "volumeattachments", storage.decode_attachment),
        _device_kind("DeviceClass", "deviceclasses", slices.decode_device_class),
        _device_kind("DeviceTaintRule", "devicetaintrules", slices.decode_taint_rule),
        _device_kind("ResourceSlice", "resourceslices", slices.decode_slice),
        _device_kind("ResourceClaim", "resourceclaims", decode_device_claim),
        _pod_group("scheduling.x-k8s.io", "v1alpha1"),
        _pod_group("scheduling.volcano.sh", "v1beta1"),
        _pod_group("scheduling.k8s.io", "v1alpha2"),
        _pod_group("scheduling.sigs.k8s.io", "v1alpha1"),
        _pod_group("scheduling.run.ai", "v2alpha2"),
        Kind("Pod", "", "v1", "pods", lambda _, raw: decode_pod(raw)),
    )
}
_CONTROLLERS = {(kind.group, kind.api_kind): name for name, kind in KINDS.items() if kind.spec}


def controller_kind(owner: Owner) -> str | None:
    """Its key in KINDS, if it is of a kind that we read."""
    if not owner.api_version and owner.kind in _CONTROLLERS.values():  # written by hand
        return owner.kind
    return _CONTROLLERS.get((owner.api_version.rpartition("/")[0], owner.kind))
