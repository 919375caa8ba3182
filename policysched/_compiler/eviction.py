"""`protect` and `evict`, which are about a running pod, and are evaluated for all of them at once.

Each name is compiled to a column over the pod table, as those under `p` are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policysched._compiler.clock import Clock
from policysched._compiler.expressions import Compiler
from policysched._compiler.fields import compile_field, queue_reader
from policysched._compiler.scope import (
    MILLI,
    Compiled,
    Evaluate,
    Scope,
    Value,
    resource_name,
    resource_of,
)
from policysched._language import Expr, Field, Policy, Reads, Rule, Type, fields
from policysched._model import Floats, Mask, View, decode_pod
from policysched._plugins import Attempt, queue_amounts

_NO_POD = decode_pod(b'{"metadata": {}}')  # an Attempt has one, and nothing here reads it


class _ColumnCompiler(Compiler):
    def compile(self, expr: Expr) -> Compiled:
        """What reads only the node has a row for each pod here, so is not kept with the nodes."""
        return self._part(expr)

    def _field(self, field: Field, key: Evaluate) -> Evaluate:
        definition = fields.FIELDS[field.path]
        if isinstance(definition, fields.QueueField):
            return _queue_column(field, definition)
        if field.path.startswith("now."):
            return compile_field(field, key)
        return compile_field(replace(field, path=f"p.{field.path.removeprefix('pod.')}"), key)


def _queue_column(field: Field, definition: fields.QueueField) -> Evaluate:
    read = queue_reader(field, definition)

    def evaluate(scope: Scope) -> Value:
        attempt = scope.attempt
        names = attempt.cluster.pods.coded("queue name", lambda each: each.standing.queue)
        if field.type is Type.STRING:
            return names
        by_queue = np.array([read(attempt, name) for name in names.dictionary.values])
        column = by_queue.take(names.codes)
        if definition.sums_pods:
            own = queue_amounts(attempt.cluster, resource_name(field))
            column -= own * resource_of(field).factor
        return column

    return evaluate


class _ColumnRule(NamedTuple):
    rule: Rule
    when: Expr | None
    governs: Evaluate
    evaluate: Evaluate


class EvictionRules:
    """A row that holds no placed pod is not protected, and has no value."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        compiler = _ColumnCompiler()
        self._protects, self._evicts = (
            [
                _ColumnRule(
                    rule,
                    policy.when,
                    compiler.compile(policy.when).evaluate if policy.when else lambda _: True,
                    compiler.compile(rule.expr).evaluate,
                )
                for policy in policies
                for rule in policy.rules
                if rule.kind == kind
            ]
            for kind in ("protect", "evict")
        )
        exprs = [expr for each in self._protects for expr in (each.when, each.rule.expr)]
        self._clock = Clock(exprs, compiler.compile, Reads.NOTHING)

    def next_change(self, view: View, now: float, soon: float) -> float:
        """When time alone can next start or end a protection."""
        return self._clock.next_change(Scope(Attempt(_NO_POD, view, now)), soon)

    def protected(self, view: View, now: float) -> Mask | None:
        protected: Mask | None = None
        for _, holds in self._protections(view, now):
            protected = holds if protected is None else protected | holds
        return protected

    def protector_of(self, view: View, now: float, row: int) -> Rule | None:
        return next((rule for rule, holds in self._protections(view, now) if holds[row]), None)

    def values(self, view: View, now: float) -> list[Floats]:
        scope, columns = Scope(Attempt(_NO_POD, view, now)), []
        for each in self._evicts:
            values = each.evaluate(scope) / (1.0 if each.rule.expr.type is Type.BOOL else MILLI)
            columns.append(np.where(_placed(view, each.governs(scope)), values, np.nan))
        return columns

    def _protections(self, view: View, now: float) -> Iterator[tuple[Rule, Mask]]:
        scope = Scope(Attempt(_NO_POD, view, now))
        for each in self._protects:
            yield each.rule, _placed(view, each.governs(scope) & each.evaluate(scope))


def _placed(view: View, among: Mask | bool) -> Mask:
    return view.cluster.pods.counted & among
