"""What drivers and administrators publish: slices of devices, classes and taint rules.

Capacities and counters are in thousandths.
"""

from typing import ClassVar, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from policysched._model.objects.constraints import Taint
from policysched._model.objects.records import Record, identity
from policysched._model.objects.selectors import NodeSelector
from policysched._model.objects.wire import Constraint, Named, Wire
from policysched._model.sharing import EMPTY, FrozenMap, Labels, shared, shared_map
from policysched._quantity import QuantityError, thousandths

Quantity = str | int | float
Attribute = tuple[str, str | int | bool]  # its type, such as "version", and its value


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class DeviceCapacity(Struct, frozen=True, gc=False):
    value: int
    default: int | None = None
    valid: tuple[int, ...] = ()
    least: int | None = None
    most: int | None = None
    step: int | None = None

    def consumed_by(self, wanted: int | None) -> int | None:
        """What a share that asks for so much really takes. None if no share may be that large."""
        if wanted is None:
            return self.value if self.default is None else self.default
        if self.valid:
            return min((each for each in self.valid if each >= wanted), default=None)
        if self.least is not None:
            above, step = max(wanted - self.least, 0), self.step or 1
            wanted = self.least + -(-above // step) * step
        return wanted if self.most is None or wanted <= self.most else None


class Traits(Struct, frozen=True, cache_hash=True):
    """All that a selector can read of a device. Names are as the driver spelt them."""

    driver: str
    attributes: FrozenMap[Attribute]
    capacities: FrozenMap[DeviceCapacity]
    is_shareable: bool
    lists: tuple[str, ...] = ()  # the attributes that are lists, whose values we do not read

    def attribute(self, name: str) -> Attribute | None:
        return self.attributes.get(name) or self.attributes.get(self.other_spelling(name))

    def other_spelling(self, name: str) -> str:
        """A name with no domain has the driver's."""
        return name.removeprefix(f"{self.driver}/") if "/" in name else f"{self.driver}/{name}"


class Device(Struct, frozen=True, gc=False):
    labels: ClassVar[Labels] = EMPTY  # a table's rows have them

    id: DeviceId
    traits: Traits
    node: str  # empty if several nodes can reach it
    node_selector: NodeSelector | None  # with neither, all can
    taints: tuple[Taint, ...] = ()
    counters: tuple[tuple[str, str, int], ...] = ()  # what it takes, by set and name
    binds_to_node: bool = False
    conditions: tuple[str, ...] = ()  # to be true before the bind
    failure_conditions: tuple[str, ...] = ()
    skipped_operations: tuple[str, ...] = ()  # by the kubelet, which reads them in the allocation
    takes_node_resources: bool = False  # which we do not count, so nobody is given the device


class Slice(Record, frozen=True, kw_only=True):
    KIND: ClassVar = "ResourceSlice"

    driver: str
    pool: str
    generation: int
    count: int  # of the pool's slices
    node: str
    devices: tuple[Device, ...]
    counters: tuple[tuple[str, str, int], ...]
    problem: str  # something that we cannot read, for which the whole pool is left alone


class DeviceClass(Record, frozen=True, kw_only=True):
    KIND: ClassVar = "DeviceClass"

    selectors: tuple[str, ...]
    config: tuple[bytes, ...] = ()
    extended_resource: str = ""
    created: float = 0.0


class TaintRule(Record, frozen=True, kw_only=True):
    KIND: ClassVar = "DeviceTaintRule"

    taint: Taint | None  # None if it selects nothing
    id: DeviceId  # an empty part matches any
    device_class: str
    selectors: tuple[str, ...]


class _Expression(Constraint):
    expression: str


class WireSelector(Constraint):
    cel: _Expression


def expressions_of(selectors: list[WireSelector] | None) -> tuple[str, ...]:
    return tuple(shared(each.cel.expression) for each in selectors or ())


class _Attribute(Constraint):
    integer: int | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: list[Raw] | None = None
    bools: list[Raw] | None = None
    strings: list[Raw] | None = None
    versions: list[Raw] | None = None

    @property
    def is_list(self) -> bool:
        return bool(self.ints or self.bools or self.strings or self.versions)


class _Range(Constraint):
    min: Quantity
    max: Quantity | None = None
    step: Quantity | None = None


class _Policy(Constraint):
    default: Quantity | None = None
    valid_values: list[Quantity] | None = None
    valid_range: _Range | None = None


class _Amount(Constraint):
    value: Quantity
    request_policy: _Policy | None = None


class _Taint(Wire):
    key: str
    effect: str
    value: str = ""


class _Consumption(Constraint):
    counter_set: str
    counters: dict[str, _Amount]


class _CounterSet(Constraint):
    name: str
    counters: dict[str, _Amount]


class _Reach(Constraint):
    node_name: str | None = None
    node_selector: NodeSelector | None = None
    all_nodes: bool | None = None


class _Device(_Reach, kw_only=True):
    name: str
    attributes: dict[str, _Attribute] | None = None
    capacity: dict[str, _Amount] | None = None
    consumes_counters: list[_Consumption] | None = None
    taints: list[_Taint] | None = None
    binds_to_node: bool | None = None
    binding_conditions: tuple[str, ...] | None = None
    binding_failure_conditions: tuple[str, ...] | None = None
    allow_multiple_allocations: bool | None = None
    node_allocatable_resource_mappings: dict[str, Raw] | None = None  # the next one's name in 1.36
    node_allocatable_resources: dict[str, Raw] | None = None


class _Pool(Wire):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _SliceOutline(Wire):
    driver: str
    pool: _Pool
    node_name: str | None = None


class _SliceSpec(_Reach, kw_only=True):
    driver: str
    pool: _Pool
    per_device_node_selection: bool | None = None
    devices: list[_Device] | None = None
    shared_counters: list[_CounterSet] | None = None
    partition_type_attribute: str | None = None  # has no bearing on allocation
    skip_node_operations: tuple[str, ...] | None = None


class _WithSpec(Named):
    spec: Raw = Raw(b"{}")


def decode_slice(kind: str, raw: bytes) -> Slice:
    wire = msgspec.json.decode(raw, type=_WithSpec)
    outline = msgspec.json.decode(wire.spec, type=_SliceOutline)
    try:
        spec = msgspec.json.decode(wire.spec, type=_SliceSpec)
        devices = tuple(_device(each, spec) for each in spec.devices or ())
        sets = spec.shared_counters or ()
        counters, problem = tuple(x for s in sets for x in _counters(s.name, s.counters)), ""
    except (msgspec.ValidationError, QuantityError, ValueError) as error:
        devices, counters, problem = (), (), f"cannot understand its spec: {error}"
    return Slice(
        **identity(kind, wire.metadata),
        driver=outline.driver,
        pool=outline.pool.name,
        generation=outline.pool.generation,
        count=outline.pool.resource_slice_count,
        node=outline.node_name or "",
        devices=devices,
        counters=counters,
        problem=problem,
    )


def _device(wire: _Device, spec: _SliceSpec) -> Device:
    reach = wire if spec.per_device_node_selection else spec
    if not (reach.node_name or reach.node_selector or reach.all_nodes):
        raise ValueError(f"device {wire.name} has no nodeName, nodeSelector or allNodes")
    named = (wire.attributes or {}).items()
    attributes = {shared(k): shared(_attribute(v)) for k, v in named if not v.is_list}
    lists = tuple(name for name, _ in named if name not in attributes)
    capacities = {name: _capacity(each) for name, each in (wire.capacity or {}).items()}
    driver, is_shareable = shared(spec.driver), bool(wire.allow_multiple_allocations)
    uses = wire.consumes_counters or ()
    return Device(
        DeviceId(driver, spec.pool.name, shared(wire.name)),
        shared(Traits(driver, FrozenMap(attributes), shared_map(capacities), is_shareable, lists)),
        reach.node_name or "",
        reach.node_selector,
        tuple(filter(None, map(_taint, wire.taints or ()))),
        shared(tuple(each for use in uses for each in _counters(use.counter_set, use.counters))),
        bool(wire.binds_to_node),
        wire.binding_conditions or (),
        wire.binding_failure_conditions or (),
        spec.skip_node_operations or (),
        bool(wire.node_allocatable_resources or wire.node_allocatable_resource_mappings),
    )


def _attribute(wire: _Attribute) -> Attribute:
    values = {
        "int": wire.integer,
        "bool": wire.truth,
        "string": wire.string,
        "version": wire.version,
    }
    given = [(kind, value) for kind, value in values.items() if value is not None]
    if len(given) != 1:
        raise ValueError("an attribute must have one of int, bool, string and version, or a list")
    return given[0]


def _capacity(wire: _Amount) -> DeviceCapacity:
    policy = wire.request_policy or _Policy()
    span = policy.valid_range
    amounts = [policy.default, *((span.min, span.max, span.step) if span else [None] * 3)]
    default, least, most, step = (None if e is None else thousandths(e) for e in amounts)
    valid = tuple(map(thousandths, policy.valid_values or ()))
    return DeviceCapacity(thousandths(wire.value), default, valid, least, most, step)


def _counters(group: str, amounts: dict[str, _Amount]) -> list[tuple[str, str, int]]:
    return [(group, name, thousandths(each.value)) for name, each in amounts.items()]


def _taint(wire: _Taint) -> Taint | None:
    """Kubernetes asks that any other effect be ignored."""
    counts = wire.effect in ("NoSchedule", "NoExecute")
    return Taint(wire.key, wire.effect, wire.value) if counts else None


class _ClassSpec(Constraint):
    selectors: list[WireSelector] | None = None
    config: list[Raw] | None = None
    extended_resource_name: str | None = None


class _WireClass(Named):
    spec: _ClassSpec = field(default_factory=_ClassSpec)


def decode_device_class(kind: str, raw: bytes) -> DeviceClass:
    wire = msgspec.json.decode(raw, type=_WireClass)
    created = wire.metadata.creation_timestamp
    return DeviceClass(
        **identity(kind, wire.metadata),
        selectors=expressions_of(wire.spec.selectors),
        config=tuple(map(bytes, wire.spec.config or ())),
        extended_resource=wire.spec.extended_resource_name or "",
        created=created.timestamp() if created else 0.0,
    )


class _RuleSelector(Wire):
    """A field that we do not know could only narrow it, and so spare a device that we do not."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: list[WireSelector] | None = None


class _RuleSpec(Wire):
    taint: _Taint
    device_selector: _RuleSelector | None = None


class _WireRule(Named):
    spec: _RuleSpec


def decode_taint_rule(kind: str, raw: bytes) -> TaintRule:
    wire = msgspec.json.decode(raw, type=_WireRule)
    selector = wire.spec.device_selector or _RuleSelector()
    return TaintRule(
        **identity(kind, wire.metadata),
        taint=_taint(wire.spec.taint) if wire.spec.device_selector else None,
        id=DeviceId(selector.driver, selector.pool, selector.device),
        device_class=selector.device_class_name,
        selectors=expressions_of(selector.selectors),
    )
