"""The part of a pod that its template decides, read once and shared by its replicas."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, ClassVar, TypeVar

import msgspec
from msgspec import Raw, Struct

from policysched._model.objects import constraints
from policysched._model.objects.constraints import (
    NodeAffinity,
    PodTerm,
    Spread,
    Toleration,
    WireAffinity,
    WireSpread,
)
from policysched._model.objects.resources import (
    UNKNOWN_RESOURCES,
    Resize,
    Resources,
    WireContainers,
    read_resources,
)
from policysched._model.objects.schema import (
    Fields,
    InSnapshot,
    Leaf,
    MapOf,
    fields_of,
)
from policysched._model.objects.selectors import Selector
from policysched._model.objects.wire import Metadata, Wire
from policysched._model.sharing import shared_while_in_use, sharer_for
from policysched._model.storage.mounts import Mount
from policysched._quantity import QuantityError, thousandths, to_units

T = TypeVar("T")

ANY_ADDRESS = "0.0.0.0"
DEFAULT_GRACE_SECONDS = 30.0


class HostPort(Struct, frozen=True, gc=False):
    protocol: str
    port: int
    address: str


class ExtendedRequest(Struct, frozen=True, gc=False):
    """A container's request for a resource that devices may serve."""

    name: str  # as a claim's request
    container: str
    resource: str
    count: int
    is_long_running: bool


class WireClaimReference(Wire):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class Spec(Struct, frozen=True, cache_hash=True, kw_only=True, weakref=True):
    scheduler_name: str
    resources: Resources
    service_account_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    may_preempt: bool = True
    grace: float = DEFAULT_GRACE_SECONDS
    node_selector: Selector = Selector()
    node_affinity: NodeAffinity = NodeAffinity()
    tolerations: tuple[Toleration, ...] = ()
    pod_terms: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    ports: tuple[HostPort, ...] = ()
    images: tuple[str, ...] = ()
    node_features: frozenset[str] = frozenset()  # what its node must declare
    pod_group: str = ""
    extended: tuple[ExtendedRequest, ...] = ()
    problem: str = ""  # why we must not place it: something unreadable or unsupported


class _WireGroup(Wire):
    pod_group_name: str = ""


_OTHER_VOLUME_SOURCES = """cephfs azureFile csi fc flexVolume flocker glusterfs nfs
photonPersistentDisk quobyte scaleIO storageos vsphereVolume"""
_VOLUME = Fields(
    "configMap secret projected downwardAPI emptyDir hostPath image gitRepo",
    growing=True,
    **dict.fromkeys([*Mount.__struct_encode_fields__, *_OTHER_VOLUME_SOURCES.split()], Leaf.ANY),
)
_VOLUME.known |= {
    "name": Leaf.TEXT,
    "persistentVolumeClaim": Fields(claimName=Leaf.TEXT, readOnly=Leaf.BOOL),
    "ephemeral": Fields(
        volumeClaimTemplate=Fields(metadata=fields_of(Metadata), spec=MapOf(Leaf.ANY))
    ),
}


class WireSpec(WireContainers):
    """A pod's spec. A field added here is also checked in manifests and kept in snapshots."""

    node_name: str = ""
    scheduler_name: str = ""
    service_account_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int | None = None
    preemption_policy: Annotated[str | None, ("PreemptLowerPriority", "Never")] = None
    node_selector: dict[str, str] | None = None
    host_network: bool | None = None
    host_users: bool | None = None
    volumes: list[Annotated[Mount, _VOLUME]] | None = None
    scheduling_gates: list[Annotated[Raw, Fields(name=Leaf.TEXT)]] | None = None
    scheduling_group: Annotated[_WireGroup | None, InSnapshot.WHOLE] = None
    resource_claims: list[WireClaimReference] | None = None
    workload_ref: Annotated[dict[str, Raw] | None, Leaf.ANY] = None
    # Left raw, so that they are parsed once for each template and can fail one by one.
    tolerations: Annotated[Raw, list[Toleration]] = Raw(b"null")
    affinity: Annotated[Raw, WireAffinity] = Raw(b"null")
    topology_spread_constraints: Annotated[Raw, list[WireSpread]] = Raw(b"null")

    undecoded: ClassVar = Fields(
        """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
        ephemeralContainers hostAliases hostIPC hostPID hostname hostnameOverride
        imagePullSecrets os readinessGates restartPolicy securityContext setHostnameAsFQDN
        shareProcessNamespace subdomain""",
        growing=True,
        runtimeClassName=Leaf.TEXT,
        serviceAccount=Leaf.TEXT,
    )


_decode_spec = msgspec.json.Decoder(WireSpec).decode
_decode_resize = msgspec.json.Decoder(Resize).decode


@shared_while_in_use
def read_spec(namespace: str, template: bytes) -> Spec:
    """`template` is a WireSpec as JSON, without the fields that differ between replicas."""
    wire = _decode_spec(template)
    problems = _unsupported(wire)

    def read(path: str, raw: Raw, reader: Callable[[Raw], T]) -> T:
        try:
            return reader(raw or Raw(b"null"))
        except msgspec.ValidationError as error:
            problems.append(f"cannot understand spec.{path}: {error}")
            return reader(Raw(b"null"))

    read_terms = partial(constraints.read_pod_terms, namespace=namespace)
    affinity = read("affinity", wire.affinity, constraints.read_affinity)
    tolerations = read("tolerations", wire.tolerations, constraints.read_tolerations)
    spread = read(
        "topologySpreadConstraints", wire.topology_spread_constraints, constraints.read_spread
    )
    node_affinity = read(
        "affinity.nodeAffinity", affinity.node_affinity, constraints.read_node_affinity
    )
    attracting = read(
        "affinity.podAffinity", affinity.pod_affinity, partial(read_terms, repels=False)
    )
    harmless = len(problems)
    repelling = read(
        "affinity.podAntiAffinity", affinity.pod_anti_affinity, partial(read_terms, repels=True)
    )
    try:
        resources = read_resources(wire)
    except QuantityError as error:
        problems.append(f"cannot understand its resources: {error}")
    # If we cannot read a bound pod's requests or anti-affinity, no other pod may join its node.
    if len(problems) > harmless:
        resources = UNKNOWN_RESOURCES

    containers = [*(wire.init_containers or ()), *(wire.containers or ())]
    share, grace = sharer_for(template), wire.termination_grace_period_seconds
    return Spec(
        scheduler_name=wire.scheduler_name or "default-scheduler",
        resources=share(resources),
        service_account_name=wire.service_account_name,
        priority=wire.priority or 0,
        priority_class_name=wire.priority_class_name,
        may_preempt=wire.preemption_policy != "Never",
        grace=DEFAULT_GRACE_SECONDS if grace is None else grace,
        node_selector=share(Selector.of(wire.node_selector)),
        node_affinity=share(node_affinity),
        tolerations=share(tolerations),
        pod_terms=share(attracting + repelling),
        spread=share(spread),
        ports=tuple(
            HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS)
            for container in wire.long_running
            for port in container.ports or ()
            if port.host_port > 0
        ),
        images=share(tuple(_with_tag(container.image) for container in containers)),
        node_features=share(_node_features(wire)),
        pod_group=wire.scheduling_group.pod_group_name if wire.scheduling_group else "",
        extended=share(tuple(_extended(wire))) if resources.requests else (),
        problem="; ".join(problems),
    )


@shared_while_in_use
def read_resized(template: bytes, resize: bytes) -> Resources:
    """What a running pod holds, which during a resize is not what its spec asks for."""
    try:
        return sharer_for(template)(read_resources(_decode_spec(template), _decode_resize(resize)))
    except QuantityError:
        return UNKNOWN_RESOURCES


def _extended(wire: WireSpec) -> Iterator[ExtendedRequest]:
    long_running = {each.name for each in wire.long_running}
    for index, container in enumerate([*(wire.init_containers or ()), *(wire.containers or ())]):
        requests = (container.resources and container.resources.requests) or {}
        for position, name in enumerate(sorted(requests)):
            if "/" in name and (count := to_units(name, thousandths(requests[name]))):
                request = f"container-{index}-request-{position}"
                yield ExtendedRequest(
                    request, container.name, name, count, container.name in long_running
                )


def _node_features(wire: WireSpec) -> frozenset[str]:
    """Kubernetes' other declared features concern running pods, or dynamic resource allocation."""
    containers = [*(wire.init_containers or ()), *(wire.containers or ())]
    actions = {rule.action for each in containers for rule in each.restart_policy_rules or ()}
    mounts = [mount for each in containers for mount in each.volume_mounts or ()]
    needs = {
        "RestartAllContainersOnContainerExits": "RestartAllContainers" in actions,
        "UserNamespacesHostNetworkSupport": wire.host_network and wire.host_users is False,
        "VolumeBindMountOptions": any(mount.bind_mount_options for mount in mounts),
    }
    return frozenset(feature for feature, needed in needs.items() if needed)


def _unsupported(wire: WireSpec) -> list[str]:
    problems = []
    if wire.workload_ref:
        problems.append("spec.workloadRef is not supported; use a PodGroup or gang labels")
    if wire.preemption_policy not in (None, "Never", "PreemptLowerPriority"):
        problems.append(f"cannot understand spec.preemptionPolicy {wire.preemption_policy!r}")
    return problems


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
