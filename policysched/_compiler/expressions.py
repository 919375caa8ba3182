"""Compiles checked expressions into closures. Policy text never becomes Python source."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import cast

from policysched._compiler.aggregates import Summation, new_sum_cache
from policysched._compiler.devices import BY_OFFER, by_offer
from policysched._compiler.domains import compile_total
from policysched._compiler.extremes import compile_extreme
from policysched._compiler.fields import compile_field, own_container
from policysched._compiler.groups import grouped_sums
from policysched._compiler.numbers import thousandths
from policysched._compiler.operators import (
    compile_apply,
    compile_if,
    compile_in,
    compile_lookup,
    negated,
)
from policysched._compiler.scope import MILLI, Compiled, Evaluate, Scope, Value
from policysched._language import (
    Aggregate,
    Apply,
    Constant,
    Expr,
    Field,
    If,
    Lookup,
    Reads,
    children,
    fields,
    is_list,
    walk,
)

_ONLY_THE_POD = Reads.POD | Reads.GANG | Reads.CLOCK | Reads.NAMESPACES
_ONLY_NODE_OBJECTS = Reads.NODE | Reads.ALL_NODES
_NO_SCOPE = cast(Scope, None)  # for what reads nothing


def _constant(value: Value) -> Compiled:
    return Compiled(lambda _: value, ())


_ABSENT, _EVERY_POD, _ONE = _constant(None), _constant(True), _constant(MILLI)


class Compiler:
    """Compiles each expression once, however often a `let` repeats it. Lists are not values."""

    def __init__(self) -> None:
        self._compiled: dict[Expr, Compiled] = {}
        self._summations: dict[Aggregate, Summation] = {}
        self._sums = new_sum_cache()

    def compile(self, expr: Expr) -> Compiled:
        compiled = self._part(expr)
        if not expr.reads or expr.reads not in _ONLY_NODE_OBJECTS:
            return compiled
        evaluate = compiled.evaluate

        def cached(scope: Scope) -> Value:
            return scope.attempt.nodes.until_changed(evaluate, lambda: evaluate(scope))

        return Compiled(cached, ())

    def constant(self, expr: Expr) -> Value:
        """The value of one that reads nothing."""
        return self._part(expr).evaluate(_NO_SCOPE)

    def summation(self, expr: Aggregate) -> Summation:
        if expr not in self._summations:
            value = self._part(expr.value) if expr.value else _ONE
            self._summations[expr] = Summation(
                expr,
                value=value,
                condition=self._part(expr.condition) if expr.condition else _EVERY_POD,
                key=self._part(expr.domain_key) if expr.domain_key else _ABSENT,
                cache=self._sums,
                queue_inputs=[
                    self._part(part).evaluate
                    for part in walk(expr.value, expr.condition)
                    if isinstance(part, Field) and Reads.QUEUE in fields.FIELDS[part.path].reads
                ],
                groups=grouped_sums(expr, value.evaluate, self.compile),
            )
        return self._summations[expr]

    def _part(self, expr: Expr) -> Compiled:
        if expr not in self._compiled:
            # Parts first, so that the stack grows by one call for each level of the tree.
            parts = [*map(self._part, _values_in(expr))]
            evaluate = self._build(expr)
            if not expr.reads:
                self._compiled[expr] = _constant(evaluate(_NO_SCOPE))
            elif expr.reads in _ONLY_THE_POD:
                self._compiled[expr] = Compiled(evaluate, (evaluate,))
            else:
                self._compiled[expr] = Compiled(evaluate, _inputs(expr, parts))
        return self._compiled[expr]

    def _operand(self, parent: Expr, expr: Expr) -> Evaluate:
        """Of nested expressions that read only Node objects, only the outermost is cached."""
        inside = parent.reads in _ONLY_NODE_OBJECTS
        evaluate = (self._part(expr) if inside else self.compile(expr)).evaluate
        is_of_node = Reads.NODE in expr.reads and not expr.reads & BY_OFFER
        return by_offer(evaluate) if is_of_node and parent.reads & BY_OFFER else evaluate

    def _build(self, expr: Expr) -> Evaluate:
        match expr:
            case Constant(value=Fraction() as amount):
                return _constant(thousandths(amount)).evaluate
            case Constant():
                return _constant(expr.value).evaluate
            case Field():
                return self._field(expr, (self._part(expr.key) if expr.key else _ABSENT).evaluate)
            case Aggregate(function="sum"):
                return self.summation(expr).evaluate
            case Aggregate(_, key, Expr() as value, condition):
                holds = self._part(condition) if condition else _EVERY_POD
                label = self._part(key) if key else _ABSENT
                return compile_extreme(
                    expr, self._part(value).evaluate, holds.evaluate, label.evaluate
                )
            case Lookup(key, keys, items):
                entries = list(zip(keys, items, strict=True))
                constants = {k: self.constant(v) for k, v in entries if not v.reads}
                others = {k: self._operand(expr, v) for k, v in entries if v.reads}
                return compile_lookup(expr.type, self._operand(expr, key), constants, others)
            case Apply(name="in" | "not in", arguments=(needle, items)):
                found = self._membership(expr, needle, items)
                return found if expr.name == "in" else negated(found)
        operands = [self._operand(expr, child) for child in children(expr)]
        if isinstance(expr, Apply) and expr.name == "domain":
            return compile_total(*operands)
        if isinstance(expr, Apply):
            return compile_apply(expr, operands)
        assert isinstance(expr, If)
        return compile_if(expr.type, *operands)

    def _field(self, field: Field, key: Evaluate) -> Evaluate:
        return compile_field(field, key)

    def _membership(self, expr: Apply, needle: Expr, items: Expr) -> Evaluate:
        if isinstance(items, If):
            return compile_if(
                expr.type,
                self._operand(expr, items.condition),
                self._membership(expr, needle, items.then),
                self._membership(expr, needle, items.otherwise),
            )
        listed = children(items)
        constants = [self.constant(item) for item in listed if not item.reads]
        others = [self._operand(expr, item) for item in listed if item.reads]
        return compile_in(needle.type, self._operand(expr, needle), constants, others)


def _values_in(expr: Expr) -> Iterator[Expr]:
    """Its children, with each list opened up, since a list has no value of its own."""
    for child in children(expr):
        yield from _values_in(child) if is_list(child) else (child,)


def _inputs(expr: Expr, parts: Iterable[Compiled]) -> tuple[Evaluate, ...]:
    inputs = {read: None for part in parts for read in part.inputs}
    # Where the key comes from elsewhere, as in `pod.labels[p.name]`, any label may matter.
    if isinstance(expr, Field) and (container := own_container(expr)):
        inputs[container] = None
    return tuple(inputs)
