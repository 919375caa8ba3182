"""A ResourceClaim: what it asks for, and what it has been given. Amounts are in thousandths."""

from collections.abc import Iterable
from typing import ClassVar, Literal

import msgspec
from msgspec import Raw, Struct, field

from policysched._model.allocation import Allocation
from policysched._model.devices.slices import DeviceId, Quantity, WireSelector, expressions_of
from policysched._model.objects.constraints import Toleration
from policysched._model.objects.records import Record, identity
from policysched._model.objects.selectors import NodeSelector
from policysched._model.objects.wire import Constraint, Metadata, Owner, Wire
from policysched._model.sharing import EMPTY, Amounts, shared, shared_map, shared_while_in_use
from policysched._quantity import QuantityError, thousandths

FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"  # of the claims of a ComputeDomain
MOST_DEVICES, MOST_RESERVATIONS = 32, 256  # of one claim
ALL = 0  # in place of a count


class Wanted(Struct, frozen=True, cache_hash=True):
    """Which devices would do, and how much of each."""

    device_class: str
    selectors: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    capacity: Amounts = EMPTY
    is_admin: bool = False
    fraction: float = 0.0  # of every capacity; only a table of jobs asks in this way


class Alternative(Struct, frozen=True, gc=False):
    name: str  # the request's, or `request/subrequest`
    wanted: Wanted
    count: int


class DeviceRequest(Struct, frozen=True, gc=False):
    name: str
    alternatives: tuple[Alternative, ...]  # the most preferred first


class DeviceConstraint(Struct, frozen=True, gc=False):
    requests: frozenset[str]  # empty for all
    attribute: str
    is_distinct: bool

    def covers(self, alternative: str) -> bool:
        names = (alternative, alternative.partition("/")[0])
        return not self.requests or not self.requests.isdisjoint(names)


class RequestMapping(Struct, frozen=True):
    """As in a pod's `extendedResourceClaimStatus`."""

    container: str = field(name="containerName")
    resource: str = field(name="resourceName")
    request: str = field(name="requestName")


class ClaimSpec(Struct, frozen=True, cache_hash=True, weakref=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    problem: str = ""
    mappings: tuple[RequestMapping, ...] = ()  # for a claim that stands for extended resources


class Result(Struct, frozen=True, gc=False):
    """One device that a claim has."""

    request: str
    device: DeviceId
    consumed: Amounts | None = None  # set for a share
    is_admin: bool = False


class Given(Struct, frozen=True, cache_hash=True):
    """A claim's allocation."""

    results: tuple[Result, ...]
    node_selector: NodeSelector | None


class DeviceChoice(Allocation, frozen=True):
    """What was settled for one claim of a pod."""

    claim: str  # `namespace/name`
    pod_uid: str
    spec: ClaimSpec
    given: Given | None  # None only within a gang's search, until its members' devices are settled
    is_new: bool  # if not, the claim had its allocation, and needs only a reservation
    is_extended: bool = False  # the claim stands for extended resources, and we create it
    rules: object = None  # those that chose the devices


def devices_among(allocations: Iterable[Allocation]) -> tuple[Result, ...]:
    given = (each.given for each in allocations if isinstance(each, DeviceChoice))
    return tuple(result for each in given if each for result in each.results)


class DeviceClaim(Record, frozen=True, kw_only=True):
    KIND: ClassVar = "ResourceClaim"

    uid: str
    spec: ClaimSpec
    config: tuple[bytes, ...] = ()
    given: Given | None = None
    has_given_config: bool = False
    reserved: tuple[str, ...] = ()  # UIDs
    owner: str = ""  # its controller's UID
    pod_group: str = ""  # the name of that controller, if it is Kubernetes' own PodGroup
    finalizers: tuple[str, ...] = ()
    is_extended: bool = False
    terminating: bool = False
    awaited: tuple[str, ...] = ()  # binding conditions that are not yet true
    failed: tuple[str, ...] = ()  # failure conditions that are

    def is_of_group(self, name: str | None) -> bool:
        return bool(name) and self.pod_group == name


class _CapacityRequests(Constraint):
    requests: dict[str, Quantity] | None = None


class _Exactly(Constraint, kw_only=True):
    device_class_name: str
    selectors: list[WireSelector] | None = None
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: int = 1
    admin_access: bool | None = None
    tolerations: tuple[Toleration, ...] | None = None
    capacity: _CapacityRequests | None = None


class _Subrequest(_Exactly, kw_only=True):
    name: str


class _Request(Constraint):
    name: str
    exactly: _Exactly | None = None
    first_available: list[_Subrequest] | None = None


class _Constraint(Constraint):
    requests: list[str] | None = None
    match_attribute: str | None = None
    distinct_attribute: str | None = None


class _Devices(Constraint):
    requests: list[_Request] | None = None
    constraints: list[_Constraint] | None = None
    config: list[Raw] | None = None


class _Spec(Constraint):
    devices: _Devices = field(default_factory=_Devices)


class _Config(Struct):
    config: list[Raw] | None = None


class _Configured(Struct):
    """The part of a spec that is only copied to the allocation."""

    devices: _Config = field(default_factory=_Config)


class _Result(Wire):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None
    share_id: str | None = field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] | None = None
    binding_conditions: list[str] | None = None
    binding_failure_conditions: list[str] | None = None


class _Results(Wire):
    results: list[_Result] | None = None
    config: list[Raw] | None = None


class _Allocation(Wire):
    devices: _Results = field(default_factory=_Results)
    node_selector: NodeSelector | None = None


class _Consumer(Wire):
    uid: str = ""


class _Condition(Wire):
    type: str
    status: str


class _DeviceStatus(Wire):
    driver: str
    pool: str
    device: str
    conditions: list[_Condition] | None = None


class _Status(Wire):
    allocation: _Allocation | None = None
    reserved_for: list[_Consumer] | None = None
    devices: list[_DeviceStatus] | None = None


class _Metadata(Metadata):
    finalizers: tuple[str, ...] | None = None


class _WireClaim(Wire):
    metadata: _Metadata
    spec: Raw = Raw(b"{}")
    status: _Status | None = None


_decode = msgspec.json.Decoder(_WireClaim).decode
_decode_config = msgspec.json.Decoder(_Configured).decode


def decode_device_claim(kind: str, raw: bytes) -> DeviceClaim:
    """A claim whose spec cannot be read still holds its devices."""
    wire = _decode(raw)
    metadata, status = wire.metadata, wire.status or _Status()
    spec = _read_spec(bytes(wire.spec))
    config = None if spec.problem else _decode_config(wire.spec).devices.config
    allocation = status.allocation
    results = (allocation.devices.results or []) if allocation else []
    true = {
        (each.driver, each.pool, each.device, condition.type)
        for each in status.devices or ()
        for condition in each.conditions or ()
        if condition.status == "True"
    }

    def conditions(result: _Result, names: list[str] | None, *, hold: bool) -> list[str]:
        place = (result.driver, result.pool, result.device)
        return [f"{n} of {result.device}" for n in names or () if ((*place, n) in true) == hold]

    given = Given(tuple(map(_result, results)), allocation.node_selector) if allocation else None
    return DeviceClaim(
        **identity(kind, metadata),
        uid=metadata.uid,
        spec=spec,
        config=tuple(map(bytes, config or ())),
        given=given,
        has_given_config=bool(allocation and allocation.devices.config),
        reserved=tuple(each.uid for each in status.reserved_for or ()),
        owner=metadata.controller.uid if metadata.controller else "",
        pod_group=_pod_group(metadata.controller),
        finalizers=shared(metadata.finalizers or ()),
        is_extended=(metadata.annotations or {}).get(EXTENDED_CLAIM) == "true",
        terminating=metadata.deletion_timestamp is not None,
        awaited=tuple(c for r in results for c in conditions(r, r.binding_conditions, hold=False)),
        failed=tuple(
            c for r in results for c in conditions(r, r.binding_failure_conditions, hold=True)
        ),
    )


def _pod_group(owner: Owner | None) -> str:
    if owner and owner.kind == "PodGroup" and owner.api_version.startswith("scheduling.k8s.io/"):
        return owner.name
    return ""


@shared_while_in_use
def _read_spec(raw: bytes) -> ClaimSpec:
    try:
        devices = msgspec.json.decode(raw, type=_Spec).devices
        spec = ClaimSpec(
            tuple(map(_request, devices.requests or ())),
            tuple(map(_constraint, devices.constraints or ())),
        )
    except (msgspec.ValidationError, QuantityError, ValueError) as error:
        return ClaimSpec(problem=f"cannot understand its spec: {error}")
    return shared(spec)


def _request(wire: _Request) -> DeviceRequest:
    if bool(wire.exactly) == bool(wire.first_available):
        raise ValueError(f"request {wire.name} must have either exactly or firstAvailable")
    named: dict[str, _Exactly] = {f"{wire.name}/{e.name}": e for e in wire.first_available or ()}
    if wire.exactly:
        named[wire.name] = wire.exactly
    return DeviceRequest(wire.name, tuple(_alternative(*each) for each in named.items()))


def _alternative(name: str, wire: _Exactly) -> Alternative:
    if wire.allocation_mode != "All" and wire.count < 1:
        raise ValueError(f"the count of request {name} must be at least 1")
    wanted = Wanted(
        wire.device_class_name,
        expressions_of(wire.selectors),
        wire.tolerations or (),
        _amounts(wire.capacity.requests if wire.capacity else None),
        bool(wire.admin_access),
    )
    return Alternative(name, shared(wanted), ALL if wire.allocation_mode == "All" else wire.count)


def _constraint(wire: _Constraint) -> DeviceConstraint:
    if bool(wire.match_attribute) == bool(wire.distinct_attribute):
        raise ValueError("a constraint must have either matchAttribute or distinctAttribute")
    attribute = wire.match_attribute or wire.distinct_attribute or ""
    return DeviceConstraint(frozenset(wire.requests or ()), attribute, not wire.match_attribute)


def _result(wire: _Result) -> Result:
    is_share = wire.share_id is not None or wire.consumed_capacity is not None
    return Result(
        shared(wire.request),
        DeviceId(shared(wire.driver), wire.pool, shared(wire.device)),
        _amounts(wire.consumed_capacity) if is_share else None,
        bool(wire.admin_access),
    )


def _amounts(quantities: dict[str, Quantity] | None) -> Amounts:
    return shared_map(
        {name: thousandths(each) for name, each in sorted((quantities or {}).items())}
    )
