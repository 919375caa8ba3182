"""What a pod asks of its node and its neighbours: tolerations, affinity and spread."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field

from policysched._model.objects.schema import (
    Count,
    Fields,
)
from policysched._model.objects.selectors import (
    NodeSelector,
    NodeTerm,
    Selector,
    WireSelector,
    read_selector,
)
from policysched._model.objects.wire import Constraint
from policysched._quantity import INT64_MAX

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def taint_number(value: str) -> int | None:
    """What a toleration's Gt and Lt compare. Unlike node affinity's, they refuse 007 and +7."""
    if _PLAIN_INTEGER.fullmatch(value) and -INT64_MAX - 1 <= int(value) <= INT64_MAX:
        return int(value)
    return None


class Taint(Struct, frozen=True, gc=False):
    key: str
    effect: Annotated[str, ("NoSchedule", "PreferNoSchedule", "NoExecute")]
    value: str = ""

    undecoded: ClassVar = Fields("timeAdded")


class Toleration(Struct, frozen=True, cache_hash=True, rename="camel", forbid_unknown_fields=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return self.is_about(taint) and self._accepts(taint.value)

    def is_about(self, taint: Taint) -> bool:
        return self.effect in ("", taint.effect) and self.key in ("", taint.key)

    def _accepts(self, value: str) -> bool:
        if self.operator not in ("Gt", "Lt"):
            return self.operator == "Exists" or self.value == value
        actual, bound = taint_number(value), taint_number(self.value)
        if actual is None or bound is None:
            return False
        return actual > bound if self.operator == "Gt" else actual < bound


class PreferredNodeTerm(Struct, frozen=True, forbid_unknown_fields=True):
    weight: Count
    preference: NodeTerm = NodeTerm()


class NodeAffinity(Struct, frozen=True, cache_hash=True, forbid_unknown_fields=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodTerm(Struct, frozen=True, cache_hash=True):
    """One pod affinity or anti-affinity term, with its owner's namespace filled in."""

    selector: Selector | None
    namespaces: frozenset[str]
    namespace_selector: Selector | None
    topology_key: str
    repels: bool
    weight: int | None  # None where the term is required
    repeat: int = 0  # tells apart a pod's identical terms, since each of them scores

    def matches(
        self, namespace: str, namespace_labels: Mapping[str, str], labels: Mapping[str, str]
    ) -> bool:
        if self.selector is None or not self.selector.matches(labels):
            return False
        return namespace in self.namespaces or (
            self.namespace_selector is not None
            and self.namespace_selector.matches(namespace_labels)
        )


class Spread(Struct, frozen=True, cache_hash=True):
    topology_key: str
    max_skew: int
    selector: Selector | None
    hard: bool = False
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False
    match_label_keys: tuple[str, ...] = ()


class _WireTerm(Constraint):
    topology_key: str
    label_selector: WireSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: WireSelector | None = None
    # The API server has already folded these two into the selector.
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None


class _WireWeightedTerm(Constraint):
    weight: Count
    pod_affinity_term: _WireTerm


class _WirePodAffinity(Constraint):
    required: list[_WireTerm] | None = field(default=None, name=_REQUIRED)
    preferred: list[_WireWeightedTerm] | None = field(default=None, name=_PREFERRED)


class WireAffinity(Constraint):
    node_affinity: Annotated[Raw, NodeAffinity] = Raw()
    pod_affinity: Annotated[Raw, _WirePodAffinity] = Raw()
    pod_anti_affinity: Annotated[Raw, _WirePodAffinity] = Raw()


class WireSpread(Constraint):
    topology_key: str
    max_skew: Annotated[Count, Meta(ge=1)]
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: WireSelector | None = None
    min_domains: Count | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    node_taints_policy: Literal["Honor", "Ignore"] | None = None
    match_label_keys: list[str] | None = None


def read_affinity(raw: Raw) -> WireAffinity:
    return msgspec.json.decode(raw, type=WireAffinity | None) or WireAffinity()


def read_tolerations(raw: Raw) -> tuple[Toleration, ...]:
    return msgspec.json.decode(raw, type=tuple[Toleration, ...] | None) or ()


def read_node_affinity(raw: Raw) -> NodeAffinity:
    return msgspec.json.decode(raw, type=NodeAffinity | None) or NodeAffinity()


def read_pod_terms(raw: Raw, namespace: str, *, repels: bool) -> tuple[PodTerm, ...]:
    seen: Counter[PodTerm] = Counter()

    def read(term: _WireTerm, weight: int | None) -> PodTerm:
        own = () if term.namespaces or term.namespace_selector is not None else (namespace,)
        first = PodTerm(
            selector=read_selector(term.label_selector),
            namespaces=frozenset(term.namespaces or own),
            namespace_selector=read_selector(term.namespace_selector),
            topology_key=term.topology_key,
            repels=repels,
            weight=weight,
        )
        seen[first] += 1
        return msgspec.structs.replace(first, repeat=seen[first] - 1)

    wire = msgspec.json.decode(raw, type=_WirePodAffinity | None) or _WirePodAffinity()
    return (
        *(read(term, None) for term in wire.required or ()),
        *(read(each.pod_affinity_term, each.weight) for each in wire.preferred or ()),
    )


def read_spread(raw: Raw) -> tuple[Spread, ...]:
    return tuple(
        Spread(
            topology_key=wire.topology_key,
            max_skew=wire.max_skew,
            selector=read_selector(wire.label_selector),
            hard=wire.when_unsatisfiable == "DoNotSchedule",
            min_domains=wire.min_domains or 1,
            honours_affinity=wire.node_affinity_policy != "Ignore",
            honours_taints=wire.node_taints_policy == "Honor",
            match_label_keys=tuple(wire.match_label_keys or ()),
        )
        for wire in msgspec.json.decode(raw, type=list[WireSpread] | None) or ()
    )
