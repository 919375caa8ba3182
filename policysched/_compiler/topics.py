"""Which placed pods an expression is about, and what it reads of them."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any

from policysched._compiler.conditions import conjuncts_of, reads_only_other
from policysched._compiler.expressions import Compiler
from policysched._compiler.scope import Evaluate, Scope, is_missing, read_inputs
from policysched._language import Aggregate, Constant, Expr, Field, Reads, fields, walk
from policysched._model import AssignedPod, Cluster, Move, Pod, View
from policysched._plugins import ANY_NODE, Attempt, Topics

# The queue asks for a waiting pod's topics again when one of these changes.
_THE_POD_AND_ITS_NAMESPACE = Reads.POD | Reads.NAMESPACES


class _AggregateTopics:
    """A topic is the aggregate, with the values that its condition's equalities compare."""

    def __init__(self, aggregate: Aggregate, compiler: Compiler) -> None:
        def compiled(exprs: Iterable[Expr]) -> list[Evaluate]:
            return [compiler.compile(each).evaluate for each in exprs]

        conjuncts = conjuncts_of(aggregate.condition)
        equalities = [
            each
            for each in conjuncts.equalities
            if _is_told_by_an_event(each.of_other)
            and each.wanted.reads in _THE_POD_AND_ITS_NAMESPACE
        ]
        self._wanted = compiled(each.wanted for each in equalities)
        self._of_other = compiled(each.of_other for each in equalities)
        # A pod for which one of these is false, zero or missing adds nothing to any pod's sum.
        summed = [aggregate.value] if aggregate.value and aggregate.function == "sum" else []
        factors = [*conjuncts.on_other, *summed]
        factors = list(filter(_is_told_by_an_event, factors))
        self._factors = compiled(factors)
        self._factors_anywhere = compiled(each for each in factors if not _reads_its_node(each))
        self.compares_nodes = any(_reads_its_node(each.of_other) for each in equalities)

    def of_waiting(self, scope: Scope) -> Hashable | None:
        return self._topic(self._wanted, scope)

    def of_other(self, scope: Scope, *, has_node: bool) -> Hashable | None:
        factors = self._factors if has_node else self._factors_anywhere
        counts = all((value := read(scope)) and not is_missing(value) for read in factors)
        return self._topic(self._of_other, scope) if counts else None

    def _topic(self, sides: list[Evaluate], scope: Scope) -> Hashable | None:
        values = read_inputs(sides, scope)
        return None if None in values else (self, *values)  # a missing value equals nothing


class _ExpressionTopics(Topics):
    def __init__(self, aggregates: list[_AggregateTopics]) -> None:
        self._aggregates = aggregates

    def topics(self, attempt: Attempt) -> Collection[Hashable]:
        scope = Scope(attempt)
        return [topic for each in self._aggregates if (topic := each.of_waiting(scope))]

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Iterable[Hashable] | None:
        has_node = node_row != ANY_NODE
        if not has_node and any(each.compares_nodes for each in self._aggregates):
            return None
        move = Move(AssignedPod(other, other.node_name), node_row, 1)
        scope = Scope(Attempt(other, View(cluster), now=0), None, move)
        return [
            topic for each in self._aggregates if (topic := each.of_other(scope, has_node=has_node))
        ]


def compile_topics(expr: Expr, compiler: Compiler) -> Topics:
    if expr.reads & (Reads.USAGE | Reads.KUBE):
        return Topics()
    aggregates = [part for part in walk(expr) if isinstance(part, Aggregate)]
    return _ExpressionTopics([_AggregateTopics(each, compiler) for each in aggregates])


def _is_told_by_an_event(expr: Expr) -> bool:
    """An event carries the pod and its node's row, but not its gang or its standing."""
    return reads_only_other(expr) and not any(
        isinstance(each, fields.AssignedPodField) for each in fields.read_by(expr)
    )


def _reads_its_node(expr: Expr) -> bool:
    return any(isinstance(part, Field) and part.path.startswith("p.node") for part in walk(expr))


class AsOtherPod:
    """What an expression would read of a waiting pod as `p`, once that pod is placed."""

    def __init__(self, expr: Expr, compiler: Compiler) -> None:
        self._readers = [
            _reader(part, compiler)
            for part in walk(expr)
            if isinstance(part, Field) and part.path.startswith("p.")
            if not isinstance(fields.FIELDS[part.path], fields.NodeField)
        ]

    def read(self, attempt: Attempt) -> Hashable:
        move = Move(
            AssignedPod(attempt.pod, "", attempt.gang.name, standing=attempt.standing), -1, 1
        )
        return read_inputs(self._readers, Scope(attempt, None, move))


def _reader(field: Field, compiler: Compiler) -> Evaluate:
    definition: Any = fields.FIELDS[field.path]
    if definition.elapsed and isinstance(definition, fields.AssignedPodField):
        return lambda _: None  # it counts from the placement, alike for every pod
    if not definition.elapsed and (field.key is None or isinstance(field.key, Constant)):
        return compiler.compile(field).evaluate
    # The value depends on when or by whom it is asked for, so all that it comes from is read.
    if isinstance(definition, fields.NamespaceField):
        return lambda scope: scope.attempt.pod.namespace
    return lambda scope: definition.get(scope.attempt.pod)
