"""Queueing hints: which cluster events could turn a policy's filter from false to true.

Direction matters most for pods coming and going, the commonest events of all: a new pod cannot
help `node.free.gpu > 0`, so it wakes nobody who waits on that.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from policysched._compiler.expressions import Compiler
from policysched._compiler.scope import resource_name
from policysched._language import (
    Aggregate,
    Apply,
    Constant,
    Expr,
    Field,
    If,
    Reads,
    Type,
    children,
    fields,
    walk,
)
from policysched._model import AssignedPod, Change, Cluster, Event, MetricKey, Move, Pod, View
from policysched._plugins import FILTERS, Attempt

_UP, _EITHER, _DOWN = 1, 0, -1

_POD_MOVES = frozenset((Change.POD_PLACED, Change.POD_GONE))
# For a value that rises with each pod placed: which pod event cannot move it in each direction.
_UNHELPFUL = {_UP: {Change.POD_GONE}, _DOWN: {Change.POD_PLACED}, _EITHER: set()}
_DOMAINS = (Change.NODE_LABELS, Change.NODE_ADDED, Change.NODE_REMOVED)

# How the result moves when each argument rises.
_RISING = frozenset(("and", "or", "+", "??", "min", "max", "clamp", "floor", "ceil"))
_SLOPES = {
    "not": (_DOWN,),
    "neg": (_DOWN,),
    "domain": (_EITHER, _UP),
    "-": (_UP, _DOWN),
    ">": (_UP, _DOWN),
    ">=": (_UP, _DOWN),
    "<": (_DOWN, _UP),
    "<=": (_DOWN, _UP),
}


def wakes_on(expr: Expr) -> frozenset[Change]:
    return frozenset(_changes(expr, _UP))


def _changes(expr: Expr, direction: int) -> Iterator[Change]:
    """The changes that could move the value in `direction`, or make it missing or present."""
    if isinstance(expr, Field):
        yield from _field_changes(expr, direction)
    elif isinstance(expr, Aggregate):
        value = expr.value
        grows = expr.function == "sum" and (
            value is None or (isinstance(value, Field) and value.path in ("p.requests", "p.limits"))
        )
        yield from _POD_MOVES - _UNHELPFUL[direction if grows else _EITHER]
        if expr.over == "domain":
            yield from _DOMAINS
    elif isinstance(expr, Apply) and expr.name == "domain":
        yield from _DOMAINS
    for child, slope in zip(children(expr), _slopes(expr), strict=True):
        yield from _changes(child, direction * slope)


def _field_changes(field: Field, direction: int) -> Iterable[Change]:
    root, _, name = field.path.partition(".")
    definition = fields.FIELDS[field.path]
    if root == "kube" and field.type is Type.BOOL and direction == _UP:
        return FILTERS[name].wakes_on  # it knows what could make it pass, but not fail
    if root == "pod" and isinstance(definition, fields.PodField):
        return ()  # an edit of the waiting pod itself is not a cluster event
    return set(definition.changed_by) - _UNHELPFUL[direction * definition.trend]


def _slopes(expr: Expr) -> tuple[int, ...]:
    match expr:
        case If():
            return (_EITHER, _UP, _UP)
        case Apply(name=name) if name in _RISING:
            return (_UP,) * len(expr.arguments)
        case Apply(name=name) if name in _SLOPES:
            return _SLOPES[name]
        case Apply(name="*", arguments=(left, right)):
            return (_sign(right), _sign(left))
        case Apply(name="/", arguments=(_, right)):
            return (_sign(right), _EITHER)
    return (_EITHER,) * len(children(expr))


def _sign(expr: Expr) -> int:
    if isinstance(expr, Constant) and isinstance(expr.value, Fraction) and expr.value > 0:
        return _UP
    return _EITHER


def metrics_in(*exprs: Expr) -> frozenset[MetricKey]:
    return frozenset(
        (part.path == "node.usage", resource_name(part))
        for part in walk(*exprs)
        if isinstance(part, Field) and Reads.LOAD in fields.FIELDS[part.path].reads
    )


class Relevance:
    """Tells whether the pod of an event changes any `count` or `sum` in a filter."""

    def __init__(self, expr: Expr, compiler: Compiler) -> None:
        aggregates = [part for part in walk(expr) if isinstance(part, Aggregate)]
        self._can_tell = not expr.reads & (Reads.USAGE | Reads.KUBE) and all(
            each.function == "sum" and _reads_only_the_two_pods(each) for each in aggregates
        )
        self._summations = list(map(compiler.summation, aggregates)) if self._can_tell else []

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        if not (self._can_tell and event.pods):
            return True
        attempt = Attempt(pod, View(cluster), now=0)
        moves = [Move(AssignedPod(each, each.node_name), event.node_row, 1) for each in event.pods]
        for summation in self._summations:
            before, *after = (summation.term(attempt, move) for move in moves)
            if before != sum(after):
                return True
        return False


def _reads_only_the_two_pods(aggregate: Aggregate) -> bool:
    """An event does not say what time it is, whose gang a pod is in, or how its node looked."""
    return Reads.CLOCK not in aggregate.reads and all(
        isinstance(each, fields.PodField | fields.NamespaceField)
        for each in fields.read_by(aggregate.value, aggregate.condition)
    )
