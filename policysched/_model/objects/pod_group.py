"""The PodGroups of Kubernetes, scheduler-plugins, Volcano and KAI, as one record."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import field

from policysched._model.objects.records import Record, identity
from policysched._model.objects.selectors import Selector, WireSelector, read_selector
from policysched._model.objects.wire import Named, Owner, Wire
from policysched._model.sharing import Labels


class Role(NamedTuple):
    name: str
    minimum: int
    multiple: int = 1  # above 1, all of its members are needed, and their number is a multiple


class SubgroupPolicy(NamedTuple):
    """The pods that it selects have its name as their role."""

    name: str
    selector: Selector
    label_keys: tuple[str, ...]  # pods with the same values form a sub-group
    within: str | None

    def subgroup_of(self, labels: Labels) -> str | None:
        values = [labels.get(key, "") for key in self.label_keys]
        is_selected = self.selector.matches(labels) and all(values)
        return "/".join([self.name, *values]) if is_selected else None


class EvictionTerms(NamedTuple):
    """What a PodGroup says about the eviction of its pods."""

    is_preemptible: bool = True
    is_divisible: bool = True


class PodGroup(Record, frozen=True, kw_only=True):
    minimum: int | None  # None where the group asks for no gang
    roles: tuple[Role, ...]
    within: str | None  # the node label whose value all of its pods must share
    subgroups: tuple[SubgroupPolicy, ...]
    may_preempt: bool
    terms: EvictionTerms
    unsupported: tuple[str, ...]  # fields of the spec that may constrain its pods
    phase: str
    controller: Owner | None


# A value that we do not know is taken for the stricter one.
_PREEMPTIBLE = (None, "", "preemptible")
_DIVISIBLE: tuple[object, ...] = (None, "", "Pod", {}, {"single": {}})
# Any other field that is set might narrow where the pods may go, so it stops the gang.
_READ_FIELDS = frozenset(
    {"disruptionMode", "minMember", "minTaskMember", "preemptibility", "schedulingPolicy"}
)
_SUBGROUP_FIELDS = frozenset(
    {"name", "subGroupSize", "minSubGroups", "labelSelector", "matchLabelKeys"}
)
_HARMLESS_FIELDS = frozenset(
    {
        "backoffLimit",
        "completions",
        "markUnschedulable",
        "minResources",
        "parallelism",
        "podGroupTemplateRef",
        "priority",
        "priorityClassName",
        "queue",
        "resourceClaims",  # its pods name them too
        "scheduleTimeoutSeconds",
        "schedulingBackoff",
        "workloadRef",
    }
)


class _GangPolicy(Wire):
    min_count: int = 1


class _SchedulingPolicy(Wire):
    gang: _GangPolicy | None = None


class _NetworkTopology(Wire):
    mode: str = "hard"
    highest_tier_name: str = ""


class _SubgroupPolicy(Wire):
    name: str = ""
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: WireSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    network_topology: _NetworkTopology | None = None


class _Topology(Wire):
    key: str = ""


class _Constraints(Wire):
    topology: tuple[_Topology, ...] | None = None


class _GroupSpec(Wire):
    min_member: int = 1
    min_task_member: dict[str, int] | None = None
    scheduling_policy: _SchedulingPolicy | None = None
    preemption_policy: str | None = None
    scheduling_constraints: _Constraints | None = None
    network_topology: _NetworkTopology | None = None
    sub_group_policy: tuple[_SubgroupPolicy, ...] | None = None


class _GroupStatus(Wire):
    phase: str = ""


class _WireGroup(Named):
    spec: _GroupSpec = field(default_factory=_GroupSpec)
    status: _GroupStatus = field(default_factory=_GroupStatus)


class _WholeSpec(Wire):
    spec: dict[str, object] = field(default_factory=dict)


def decode_pod_group(kind: str, raw: bytes) -> PodGroup:
    wire = msgspec.json.decode(raw, type=_WireGroup)
    spec = wire.spec
    minimum: int | None = spec.min_member
    if policy := spec.scheduling_policy:
        minimum = policy.gang.min_count if policy.gang else None
    fields = msgspec.json.decode(raw, type=_WholeSpec).spec
    unsupported = [path for name in sorted(fields) for path in _not_understood(name, fields[name])]
    tasks, policies = spec.min_task_member or {}, spec.sub_group_policy or ()
    if tasks and any(each.name not in tasks for each in policies):  # a pod has only one role
        unsupported.append("subGroupPolicy with a name that minTaskMember does not list")
    topology = spec.scheduling_constraints.topology if spec.scheduling_constraints else None
    return PodGroup(
        **identity(kind, wire.metadata),
        minimum=minimum,
        roles=_roles(spec),
        within=topology[0].key if topology else _tier(spec.network_topology),
        subgroups=tuple(
            SubgroupPolicy(
                each.name,
                read_selector(each.label_selector) or Selector(),
                each.match_label_keys or (),
                _tier(each.network_topology),
            )
            for each in policies
        ),
        may_preempt=spec.preemption_policy != "Never",
        terms=EvictionTerms(
            is_preemptible=fields.get("preemptibility") in _PREEMPTIBLE,
            is_divisible=fields.get("disruptionMode") in _DIVISIBLE,
        ),
        unsupported=tuple(unsupported),
        phase=wire.status.phase,
        controller=wire.metadata.controller,
    )


def _roles(spec: _GroupSpec) -> tuple[Role, ...]:
    tasks = {task: count for task, count in (spec.min_task_member or {}).items() if count > 0}
    if sum(tasks.values()) > spec.min_member:
        tasks = {}  # as in Volcano, a smaller minMember overrides them
    roles = {name: Role(name, count) for name, count in tasks.items()}
    for each in spec.sub_group_policy or ():
        size = max(each.sub_group_size, 1)
        minimum = max(each.min_sub_groups * size, tasks.get(each.name, 0))
        roles[each.name] = Role(each.name, minimum, multiple=size)
    return tuple(sorted(roles.values()))


def _tier(topology: _NetworkTopology | None) -> str | None:
    """Volcano names a tier that it discovers from node labels after the label."""
    return topology.highest_tier_name or None if topology and topology.mode != "soft" else None


def _not_understood(name: str, value: object) -> Iterator[str]:
    """The paths, within one field of the spec, of what may constrain the pods and is not read."""
    match name, value:
        case "networkTopology", dict(topology):
            if topology.get("mode") != "soft":
                yield from _others(name, topology, "mode", "highestTierName")
        case "subGroupPolicy", list(policies):
            for policy in policies:
                for key in sorted(policy.keys() - _SUBGROUP_FIELDS):
                    yield from (f"{name}.{path}" for path in _not_understood(key, policy[key]))
        case "schedulingConstraints", dict(constraints):
            yield from _others(name, constraints, "topology")
            keys = constraints.get("topology") or ()
            for each in keys:
                yield from _others(f"{name}.topology", each, "key")
            if len(keys) > 1:
                yield f"{name}.topology with several keys"
        case "topologyConstraint", dict(constraint):
            if constraint.keys() - {"topology", "preferredTopologyLevel"}:
                yield name
        case "preemptionPolicy", _:
            if value not in (None, "", "Never", "PreemptLowerPriority"):
                yield name
        case _:
            if value and name not in _READ_FIELDS and name not in _HARMLESS_FIELDS:
                yield name


def _others(path: str, fields: dict[str, object], *read: str) -> Iterator[str]:
    is_set = (name for name in sorted(fields) if fields[name] not in (None, "", [], {}))
    return (f"{path}.{name}" for name in is_set if name not in read)
