"""A pod, cut down to what scheduling reads."""

from datetime import datetime
from typing import Annotated, ClassVar

import msgspec
from msgspec import Raw, Struct, field

from policysched._model.objects.remarks import CHOICE_ANNOTATION, HOLD_ANNOTATION, Hold
from policysched._model.objects.resources import (
    UNKNOWN_RESOURCES,
    Resize,
    Resources,
    WireContainerStatus,
    WireHeld,
)
from policysched._model.objects.schema import (
    Fields,
    InSnapshot,
    Leaf,
    MapOf,
)
from policysched._model.objects.spec import (
    Spec,
    WireClaimReference,
    WireSpec,
    read_resized,
    read_spec,
)
from policysched._model.objects.wire import Metadata, Owner, Wire, seconds
from policysched._model.objects.workload import Workload
from policysched._model.sharing import EMPTY, Amounts, Labels, shared, shared_map
from policysched._model.storage.mounts import Mount

EVICTION_ANNOTATION = "policysched.io/eviction"
JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
_REJECTED = "Pod was rejected"  # how a kubelet's message begins, whatever the reason


class Condition(Struct, frozen=True, gc=False):
    status: str
    reason: str
    message: str
    since: str


class PodClaim(Struct, frozen=True, gc=False):
    name: str  # within the pod
    claim: str  # the ResourceClaim's; empty until it has been made from its template
    is_generated: bool = False
    like: str = ""  # for a claim that is only foreseen, one that asks for the same
    template: str = ""


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    kind: ClassVar[str] = "Pod"

    uid: str
    namespace: str
    name: str
    spec: Spec
    resources: Resources
    version: str = ""
    generation: int = 0
    created: float = 0.0
    arrival: int = 0  # orders pods created in the same second, ahead of their names
    urgency: int = 0  # a trace's: it goes before older pods of its rank, and evicts nobody for that
    gang_suffix: str = ""  # a trace's: it tells the pod's gang from an earlier one of that name
    scheduled: float = 0.0  # when it was bound
    started: float = 0.0
    active_deadline: int | None = None  # in seconds
    labels: Labels = field(default_factory=lambda: EMPTY)
    annotations: Labels = field(default_factory=lambda: EMPTY)
    owner: Owner | None = None
    workload: Workload | None = None  # the engine fills it in, while the bundle reads one
    mounts: tuple[Mount, ...] = ()
    claims: tuple[PodClaim, ...] = ()
    extended_claim: str = ""  # the ResourceClaim that serves its extended resources
    node_name: str = ""
    choice: str = ""  # apart from its annotations, which its siblings can then share
    hold: Hold | None = None  # as the scheduler has published it, while the pod is unbound
    nominated_node: str = ""
    phase: str = "Pending"
    rejection: str = ""  # the reason for which its kubelet did not admit it
    condition: Condition | None = None  # PodScheduled, kept while the pod is unbound
    gated: bool = False
    ready: bool = False
    terminating: bool = False
    grace_ends: float = 0.0  # of a pod that is terminating
    preempted: bool = False
    tracked: bool = False  # it has the finalizer by which its Job counts how it ends
    eviction: str = ""  # the annotation of an eviction that has begun

    @property
    def key(self) -> str:
        return self.uid

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def priority(self) -> int:
        return self.spec.priority

    @property
    def requests(self) -> Amounts:
        return self.resources.requests

    @property
    def problem(self) -> str:
        return self.spec.problem

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class _WireCondition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: Annotated[str, InSnapshot.LEFT_OUT] = ""
    last_transition_time: str | None = None


class _WireClaimStatus(Wire):
    name: str = ""
    resource_claim_name: str | None = None

    undecoded: ClassVar = Fields("requestMappings")


class _WireStatus(WireHeld):
    phase: str = ""
    reason: Annotated[str, InSnapshot.LEFT_OUT] = ""
    message: Annotated[str, InSnapshot.LEFT_OUT] = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: list[_WireCondition] | None = None
    resource_claim_statuses: list[_WireClaimStatus] | None = None
    extended_resource_claim_status: _WireClaimStatus | None = None
    container_statuses: list[WireContainerStatus] | None = None
    init_container_statuses: list[WireContainerStatus] | None = None


class WirePod(Wire):
    metadata: Metadata
    spec: WireSpec = field(default_factory=WireSpec)
    status: Annotated[_WireStatus | None, MapOf(Leaf.ANY)] = None


class _WireOutlineSpec(Wire):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    scheduling_gates: list[Raw] | None = None


class _WireOutlineStatus(Wire):
    phase: str = "Pending"


class _WireOutline(Wire):
    """The least that must be readable to tell whose pod it is, and where."""

    metadata: Metadata
    spec: _WireOutlineSpec = field(default_factory=_WireOutlineSpec)
    status: _WireOutlineStatus = field(default_factory=_WireOutlineStatus)


_decode = msgspec.json.Decoder(WirePod).decode
_encode = msgspec.json.Encoder().encode
_NO_STATUS = _WireStatus()
_NULL = Raw(b"null")
_NO_CONDITION = _WireCondition()


def decode_pod(raw: bytes) -> Pod:
    try:
        wire = _decode(raw)
    except msgspec.ValidationError as error:
        return _unreadable(raw, error)
    metadata, status = wire.metadata, wire.status or _NO_STATUS
    node_name, gated = wire.spec.node_name, bool(wire.spec.scheduling_gates)
    mounts = tuple([mount for mount in wire.spec.volumes or () if mount.matters])
    wire.spec.node_name, wire.spec.volumes, wire.spec.scheduling_gates = "", None, None
    active_deadline, wire.spec.active_deadline_seconds = wire.spec.active_deadline_seconds, None
    claims, wire.spec.resource_claims = _claims(wire.spec.resource_claims, status), None
    extended = status.extended_resource_claim_status
    choice = (metadata.annotations or {}).pop(CHOICE_ANNOTATION, "")
    hold = (metadata.annotations or {}).pop(HOLD_ANNOTATION, "")
    eviction = (metadata.annotations or {}).pop(EVICTION_ANNOTATION, "")
    template = _encode(wire.spec)
    # Only affinity terms depend on the namespace, so other specs are read once for all teams.
    spec = read_spec(metadata.namespace if wire.spec.affinity != _NULL else "", template)

    conditions = {condition.type: condition for condition in status.conditions or ()}
    scheduled = None if node_name else conditions.get("PodScheduled")
    disruption = conditions.get("DisruptionTarget", _NO_CONDITION)
    resources = spec.resources
    containers = [*(status.container_statuses or ()), *(status.init_container_statuses or ())]
    if node_name and (containers or status.resources) and resources is not UNKNOWN_RESOURCES:
        infeasible = conditions.get("PodResizePending", _NO_CONDITION).reason == "Infeasible"
        held = WireHeld(status.resources, status.allocated_resources)
        resources = read_resized(template, _encode(Resize(held, containers, infeasible)))

    return Pod(
        uid=metadata.uid,
        namespace=shared(metadata.namespace),
        name=metadata.name,
        spec=spec,
        resources=resources,
        version=metadata.resource_version,
        generation=metadata.generation,
        created=seconds(metadata.creation_timestamp),
        scheduled=_since(conditions.get("PodScheduled")) if node_name else 0.0,
        started=seconds(status.start_time),
        active_deadline=active_deadline,
        labels=shared_map(metadata.labels),
        annotations=shared_map(metadata.kept_annotations),
        owner=shared(metadata.controller) if metadata.owner_references else None,
        mounts=mounts,
        claims=claims,
        extended_claim=(extended and extended.resource_claim_name) or "",
        node_name=shared(node_name),
        choice=choice,
        hold=Hold.decode(hold) if hold and not node_name else None,
        nominated_node=status.nominated_node_name,
        phase=shared(status.phase or "Pending"),
        rejection=status.reason if status.message.startswith(_REJECTED) else "",
        condition=_condition(scheduled) if scheduled else None,
        gated=gated,
        ready=conditions.get("Ready", _NO_CONDITION).status == "True",
        terminating=metadata.deletion_timestamp is not None,
        grace_ends=seconds(metadata.deletion_timestamp),
        # The Eviction API puts its own reason in place of ours.
        preempted=disruption.status == "True"
        and (disruption.reason == "PreemptionByScheduler" or bool(eviction)),
        tracked=JOB_FINALIZER in (metadata.finalizers or ()),
        eviction=eviction,
    )


def _claims(
    references: list[WireClaimReference] | None, status: _WireStatus
) -> tuple[PodClaim, ...]:
    """A status with no claim's name says that none is needed."""
    if not references:
        return ()
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses or ()}
    return tuple(
        PodClaim(
            each.name,
            name,
            not each.resource_claim_name,
            template=shared(each.resource_claim_template_name or ""),
        )
        for each in references
        if (name := each.resource_claim_name or made.get(each.name, "")) is not None
    )


def _since(wire: _WireCondition | None) -> float:
    if wire is None or wire.status != "True" or not wire.last_transition_time:
        return 0.0
    try:
        return datetime.fromisoformat(wire.last_transition_time).timestamp()
    except ValueError:  # only a hand-written manifest can hold such a time
        return 0.0


def _condition(wire: _WireCondition) -> Condition:
    return Condition(wire.status, wire.reason, wire.message, wire.last_transition_time or "")


def _unreadable(raw: bytes, error: msgspec.ValidationError) -> Pod:
    wire = msgspec.json.decode(raw, type=_WireOutline)
    spec = Spec(
        scheduler_name=wire.spec.scheduler_name,
        resources=UNKNOWN_RESOURCES,
        problem=f"cannot understand the pod: {error}",
    )
    return Pod(
        uid=wire.metadata.uid,
        namespace=wire.metadata.namespace,
        name=wire.metadata.name,
        spec=spec,
        resources=UNKNOWN_RESOURCES,
        version=wire.metadata.resource_version,
        created=seconds(wire.metadata.creation_timestamp),
        labels=shared_map(wire.metadata.labels),
        annotations=shared_map(wire.metadata.kept_annotations),
        node_name=wire.spec.node_name,
        phase=wire.status.phase,
        gated=bool(wire.spec.scheduling_gates),
        terminating=wire.metadata.deletion_timestamp is not None,
        grace_ends=seconds(wire.metadata.deletion_timestamp),
        tracked=JOB_FINALIZER in (wire.metadata.finalizers or ()),
        eviction=(wire.metadata.annotations or {}).get(EVICTION_ANNOTATION, ""),
    )


def pinned_to(pod: Pod, node: str) -> Pod:
    """The pod without a node, and with constraints that let it go only to this one."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    wire = {"affinity": {"nodeAffinity": required}, "tolerations": [{"operator": "Exists"}]}
    pinned = read_spec("", _encode(wire))
    spec = msgspec.structs.replace(
        pod.spec,
        node_affinity=pinned.node_affinity,
        tolerations=pinned.tolerations,
        may_preempt=False,
    )
    return msgspec.structs.replace(pod, spec=spec, node_name="")
