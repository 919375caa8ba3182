"""`protect` and `evict`, which are about a running pod, and are evaluated for all of them at once.

Each name is compiled to a column over the pod table, as those under `p` are.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from policysched._compiler.clock import Clock
from policysched._compiler.expressions import Compiler
from policysched._compiler.fields import compile_field, queue_reader
from policysched._compiler.scope import (
    MILLI,
    Compiled,
    Evaluate,
    Preemptor,
    Scope,
    Value,
    read_inputs,
    resource_name,
    resource_of,
)
from policysched._compiler.strings import ResultDictionary
from policysched._language import Expr, Field, Policy, Reads, Rule, Type, children, fields, is_list
from policysched._model import Coded, Floats, Mask
from policysched._plugins import Attempt, queue_amounts

_NO_ATTEMPT = cast(Attempt, None)  # for what reads only `preemptor`


class _ColumnCompiler(Compiler):
    def compile(self, expr: Expr) -> Compiled:
        """What reads only the node has a row for each pod here, so is not kept with the nodes."""
        return self._part(expr)

    def _field(self, field: Field, key: Evaluate) -> Evaluate:
        definition = fields.FIELDS[field.path]
        if isinstance(definition, fields.QueueField):
            return _queue_column(field, definition)
        if isinstance(definition, fields.RunningGangField):
            return _longest_in_gang(compile_field(replace(field, path="p.runtime"), key))
        if field.path == "node.pool":
            return _pool_column
        if field.path.startswith(("now.", "preemptor.")):
            return compile_field(field, key)
        return compile_field(replace(field, path=f"p.{field.path.removeprefix('pod.')}"), key)


def _pool_column(scope: Scope) -> Coded:
    cluster = scope.attempt.cluster
    return cluster.pools.column().at(cluster.pods.node_rows)


def _longest_in_gang(runtime: Evaluate) -> Evaluate:
    def evaluate(scope: Scope) -> Value:
        pods, own = scope.attempt.cluster.pods, runtime(scope)
        gangs = pods.gangs()
        is_member = gangs.present()
        counts = is_member & pods.counted & (pods.terminating() == 0)
        longest = np.full(len(gangs.dictionary), np.nan)
        np.fmax.at(longest, gangs.codes[counts], own[counts])
        return np.where(is_member, longest.take(gangs.codes), own)

    return evaluate


def _queue_column(field: Field, definition: fields.QueueField) -> Evaluate:
    read, strings = queue_reader(field, definition), ResultDictionary()

    def evaluate(scope: Scope) -> Value:
        attempt = scope.attempt
        names = attempt.cluster.pods.coded("queue name", lambda each: each.standing.queue)
        if field.path == "queue.name":
            return names
        by_queue = [read(attempt, name) for name in names.dictionary.values]
        if field.type is Type.STRING:
            dictionary = strings.dictionary(len(names.codes), (names,))
            codes = np.array([dictionary.encode(each) for each in by_queue], np.intp)
            return Coded(codes.take(names.codes), dictionary)
        column = np.array(by_queue).take(names.codes)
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
        asked = _about_the_preemptor(each.rule.expr for each in self._protects)
        self._of_preemptor = [compiler.compile(each).evaluate for each in dict.fromkeys(asked)]
        self.reads_preemptor = bool(self._of_preemptor)

    def preemptor_key(self, preemptor: Preemptor | None) -> Hashable:
        return read_inputs(self._of_preemptor, Scope(_NO_ATTEMPT, preemptor=preemptor))

    def next_change(self, scope: Scope, soon: float) -> float:
        """When time alone can next start or end a protection."""
        return self._clock.next_change(scope, soon)

    def protected(self, scope: Scope) -> Mask | None:
        protected: Mask | None = None
        for _, holds in self._protections(scope):
            protected = holds if protected is None else protected | holds
        return protected

    def protector_of(self, scope: Scope, row: int) -> Rule | None:
        return next((rule for rule, holds in self._protections(scope) if holds[row]), None)

    def values(self, scope: Scope) -> list[Floats]:
        columns = []
        for each in self._evicts:
            values = each.evaluate(scope) / (1.0 if each.rule.expr.type is Type.BOOL else MILLI)
            columns.append(np.where(_placed(scope, each.governs(scope)), values, np.nan))
        return columns

    def _protections(self, scope: Scope) -> Iterator[tuple[Rule, Mask]]:
        for each in self._protects:
            yield each.rule, _placed(scope, each.governs(scope) & each.evaluate(scope))


def _about_the_preemptor(exprs: Iterable[Expr]) -> Iterator[Expr]:
    """The largest parts that read nothing else."""
    for expr in exprs:
        if expr.reads == Reads.PREEMPTOR and not is_list(expr):
            yield expr
        elif Reads.PREEMPTOR in expr.reads:
            yield from _about_the_preemptor(children(expr))


def _placed(scope: Scope, among: Mask | bool) -> Mask:
    return scope.attempt.cluster.pods.counted & among
