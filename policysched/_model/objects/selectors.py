"""Label selectors and node selectors."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Struct

from policysched._model.objects.schema import (
    Fields,
    Leaf,
    ListOf,
)
from policysched._model.objects.wire import Constraint
from policysched._quantity import INT64_MAX

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")


def _int64(text: str | None) -> int | None:
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return number if -INT64_MAX - 1 <= (number := int(text)) <= INT64_MAX else None


class Requirement(Struct, frozen=True, cache_hash=True, forbid_unknown_fields=True):
    key: str
    operator: Operator
    values: tuple[str, ...] | None = None

    def accepts(self, value: str | None) -> bool:
        values = self.values or ()
        match self.operator:
            case "In":
                return value in values
            case "NotIn":
                return value not in values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        actual, bound = _int64(value), _int64(values[0] if values else None)
        if actual is None or bound is None:
            return False
        return actual > bound if self.operator == "Gt" else actual < bound

    @property
    def well_formed(self) -> bool:
        values = self.values or ()
        if self.operator in ("Exists", "DoesNotExist"):
            return not values
        if self.operator in ("Gt", "Lt") and (len(values) != 1 or _int64(values[0]) is None):
            return False
        return bool(values) and all(_LABEL_VALUE.fullmatch(value) for value in values)


class Selector(Struct, frozen=True, cache_hash=True):
    """Requirements that must all hold. With none, it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Mapping[str, str] | None) -> "Selector":
        pairs = sorted((labels or {}).items())
        return cls(tuple(Requirement(key, "In", (value,)) for key, value in pairs))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.accepts(labels.get(each.key)) for each in self.requirements)

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(tuple(dict.fromkeys(self.requirements + other.requirements)))


_LABEL_REQUIREMENT = Fields(
    key=Leaf.TEXT, operator=("In", "NotIn", "Exists", "DoesNotExist"), values=ListOf(Leaf.TEXT)
)


class WireSelector(Constraint):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Annotated[Requirement, _LABEL_REQUIREMENT]] | None = None


def read_selector(wire: WireSelector | None) -> Selector | None:
    """None, for a null selector, matches nothing."""
    if wire is None:
        return None
    return Selector.of(wire.match_labels) & Selector(tuple(wire.match_expressions or ()))


class NodeTerm(Struct, frozen=True, cache_hash=True, rename="camel", forbid_unknown_fields=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    @property
    def can_match(self) -> bool:
        """An empty or malformed term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.well_formed for each in self.match_expressions)
            and all(
                each.key == "metadata.name"
                and each.operator in ("In", "NotIn")
                and len(each.values or ()) == 1
                for each in self.match_fields
            )
        )


class NodeSelector(
    Struct, frozen=True, cache_hash=True, rename="camel", forbid_unknown_fields=True
):
    """Terms of which one must hold."""

    node_selector_terms: tuple[NodeTerm, ...] = ()
