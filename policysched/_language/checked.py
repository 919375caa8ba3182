"""The checked tree: what the checker makes of a bundle, and all that the compiler reads.

Every `let` is already replaced by its value (the same object at each use), and every call of a
function by its body. Every expression knows its type and what it reads, and nothing in here can
fail when it runs.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, Flag, auto
from fractions import Fraction
from typing import Literal, NamedTuple

from policysched._language.source import Span


class Type(Enum):
    BOOL = "bool"
    NUMBER = "number"
    BYTES = "bytes"
    DURATION = "duration"
    STRING = "string"
    VERSION = "version"


NUMERIC = (Type.NUMBER, Type.BYTES, Type.DURATION)
RuleKind = Literal[
    "filter", "prefer", "score", "order", "queue", "runsFor", "protect", "evict", "movable", "expel"
]
RUNNING_KINDS = ("protect", "evict", "movable", "expel")  # in these, `pod` is a running pod
GangKind = Literal["gang", "subgroup", "role"]  # the other two each have two of its clauses


class Reads(Flag):
    """What an expression's value depends on."""

    NOTHING = 0
    POD = auto()
    GANG = auto()
    CLOCK = auto()  # `now` and every `age`
    NAMESPACES = auto()  # `namespaceLabels` and `namespaceAnnotations`, of `pod` or `p`
    NODE = auto()  # differs by node: `node.*`, `node.pods`, `domain(k).pods` and `kube.*`
    USAGE = auto()  # `node.requested`, `node.free` and `cluster.requested`
    ALL_NODES = auto()  # `cluster.allocatable`, `domain(k)` and `p.node.labels`
    PLACED_PODS = auto()  # the expression contains a `count` or a `sum`
    OTHER_POD = auto()  # reads `p`; cleared by the `count` or `sum` that binds it
    KUBE = auto()
    QUEUE = auto()  # `queue.*` and `pod.borrowing`
    DEVICE = auto()
    PLACEMENT = auto()
    LOAD = auto()  # `node.usage` and `node.metrics`
    RUNNING_GANG = auto()  # `gang.runtime`
    PREEMPTOR = auto()


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Expr:
    type: Type  # for a list, the type of its items
    reads: Reads
    span: Span
    # If it was written in a function: by parameter, a value or the name of a pod.
    given: Mapping[str, "Expr | str"] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Constant(Expr):
    """Numbers are exact, in cores, bytes or seconds. A bare `0` has the type of its context."""

    value: bool | str | Fraction


@dataclass(frozen=True, slots=True, eq=False)
class ListOf(Expr):
    """Only ever the right side of `in`, directly or as a branch of an `If`."""

    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class TableOf(Expr):
    """It never leaves the checker: `k in t` becomes a test of a list, and `t[k]` a Lookup."""

    keys: tuple[str, ...]
    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Lookup(Expr):
    key: Expr
    keys: tuple[str, ...]
    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Field(Expr):
    """A name such as `pod.owner.kind`, `p.node.labels`, `node.free` or `kube.scores.spread`.

    A loop variable is always spelled `p` here. `key` is the index of a map, the argument of
    `tolerates`, or for a resource a string Constant: its full Kubernetes name (`storage` becomes
    `ephemeral-storage`), or `gpu` for the sum of the two vendors' resources.
    """

    path: str
    key: Expr | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Apply(Expr):
    """An operator or a function, by its name in the language. Unary minus is `neg`.

    Unary plus is dropped. `min` and `max` have two or more arguments. `domain` takes a label's key
    and an amount of a node, and gives that amount's total.
    """

    name: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class If(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Aggregate(Expr):
    """A `sum`, `min` or `max` over placed pods. A sum with no `value` is a `count`."""

    over: Literal["node", "domain", "cluster"]
    domain_key: Expr | None
    value: Expr | None
    condition: Expr | None
    function: str = "sum"


@dataclass(frozen=True, slots=True)
class Rule:
    kind: RuleKind
    name: str  # `policy/label`, or `policy/filter#2` for the policy's second filter if unlabelled
    expr: Expr
    span: Span
    reason: Expr | None = None
    raw: bool = False
    weight: Fraction = Fraction(1)
    waits: bool = False  # nobody is evicted to make this filter pass


@dataclass(frozen=True, slots=True)
class GangRule:
    by: Expr | None
    min_available: Expr | None
    within: tuple[Expr, ...]
    span: Span
    kind: GangKind = "gang"


@dataclass(frozen=True, slots=True)
class Policy:
    name: str
    when: Expr | None
    rules: tuple[Rule, ...]
    gangs: tuple[GangRule, ...]
    span: Span

    def expressions(self) -> Iterator[Expr | None]:
        yield self.when
        for rule in self.rules:
            yield from (rule.expr, rule.reason)
        for gang in self.gangs:
            yield from (gang.by, gang.min_available, *gang.within)


class Quota(NamedTuple):
    """What a queue's amount is of."""

    resource: str  # as a `Field` names it
    pool: str | None = None

    def __str__(self) -> str:
        return self.resource if self.pool is None else f"{self.resource} in {self.pool}"


Quotas = Mapping[Quota, Fraction]  # in cores or bytes


@dataclass(frozen=True, slots=True)
class Queue:
    """As it was written, with no defaults."""

    name: str
    guarantee: Quotas
    limit: Quotas
    keep: Quotas
    parent: str | None
    priority: Fraction | None
    weight: Fraction | None
    half_life: Fraction | None
    span: Span


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    when: Expr
    span: Span


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case ListOf(parts) | Apply(_, parts) | TableOf(_, parts):
            return parts
        case Lookup(key, _, items):
            return key, *items
        case Field(_, Expr() as key):
            return (key,)
        case If(condition, then, otherwise):
            return condition, then, otherwise
        case Aggregate(_, key, value, test):
            return tuple(part for part in (key, value, test) if part is not None)
    return ()


def walk(*roots: Expr | None) -> Iterator[Expr]:
    """Every part once, however many times a `let` brings it in."""
    stack = [root for root in roots if root is not None]
    seen = set(stack)
    while stack:
        expr = stack.pop()
        yield expr
        for child in children(expr):
            if child not in seen:
                seen.add(child)
                stack.append(child)


def workload_fields(exprs: Iterable[Expr | None]) -> list[Field]:
    prefixes = ("pod.workload.", "p.workload.")
    return [e for e in walk(*exprs) if isinstance(e, Field) and e.path.startswith(prefixes)]


def is_age(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.name == "age"


def is_list(expr: Expr) -> bool:
    while isinstance(expr, If):
        expr = expr.then
    return isinstance(expr, ListOf)
