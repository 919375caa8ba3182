"""The rules that are about a running pod, which are evaluated for all such pods at once.

Each name is compiled to a column over the pod table, as those under `p` are.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from policysched._compiler.clock import Clock
from policysched._compiler.expressions import Compiler
from policysched._compiler.fields import compile_field, node_look_up, queue_reader
from policysched._compiler.rules import as_reason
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
    without_a_pod,
)
from policysched._compiler.strings import ResultDictionary
from policysched._language import Expr, Field, Policy, Reads, Rule, Type, children, fields, is_list
from policysched._model import Coded, Floats, Mask, View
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
        if isinstance(definition, fields.NodeField) and field.key:
            return node_look_up(field, definition, key, by_pod=True)
        if field.path.startswith("node."):
            return _of_its_node(compile_field(field, key))
        if field.path.startswith(("now.", "preemptor.")):
            return compile_field(field, key)
        return compile_field(replace(field, path=f"p.{field.path.removeprefix('pod.')}"), key)


def _of_its_node(by_node: Evaluate) -> Evaluate:
    def evaluate(scope: Scope) -> Value:
        column, rows = by_node(scope), scope.attempt.cluster.pods.node_rows
        return column.at(rows) if type(column) is Coded else column.take(rows)

    return evaluate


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
    reason: Evaluate


def _column_rules(kind: str, policies: Sequence[Policy], compiler: Compiler) -> list[_ColumnRule]:
    return [
        _ColumnRule(
            rule,
            policy.when,
            compiler.compile(policy.when).evaluate if policy.when else lambda _: True,
            compiler.compile(rule.expr).evaluate,
            compiler.compile(rule.reason).evaluate if rule.reason else lambda _: None,
        )
        for policy in policies
        for rule in policy.rules
        if rule.kind == kind
    ]


class BoolRules:
    """The `protect`, `movable` or `expel` rules. None holds for a row that has no placed pod."""

    def __init__(self, rules: Sequence[_ColumnRule], compiler: Compiler) -> None:
        self.rules = rules
        exprs = [expr for each in rules for expr in (each.when, each.rule.expr)]
        self._clock = Clock(exprs, compiler.compile, Reads.NOTHING)

    def holds(self, view: View, now: float, preemptor: Preemptor | None = None) -> Mask | None:
        """By row of the pod table. None if there is no rule."""
        found: Mask | None = None
        for _, holds in self._answers(without_a_pod(view, now, preemptor)):
            found = holds if found is None else found | holds
        return found

    def next_change(
        self, view: View, now: float, soon: float, preemptor: Preemptor | None = None
    ) -> float:
        """When time alone can next change an answer."""
        return self._clock.next_change(without_a_pod(view, now, preemptor), soon)

    def rule_for(
        self, view: View, now: float, row: int, preemptor: Preemptor | None = None
    ) -> Rule | None:
        """The first that holds."""
        answers = self._answers(without_a_pod(view, now, preemptor))
        return next((each.rule for each, holds in answers if holds[row]), None)

    def reasons(self, view: View, now: float, rows: Sequence[int]) -> list[tuple[str, str]]:
        """For each row, the name and reason of the first rule that holds, or empty texts."""
        scope, found = without_a_pod(view, now), dict[int, tuple[str, str]]()
        for each, holds in self._answers(scope):
            if new := [row for row in rows if holds[row] and row not in found]:
                reasons = each.reason(scope)
                found |= {row: (each.rule.name, _reason_at(reasons, row)) for row in new}
        return [found.get(row, ("", "")) for row in rows]

    def _answers(self, scope: Scope) -> Iterator[tuple[_ColumnRule, Mask]]:
        cluster = scope.attempt.cluster
        for each in self.rules:
            holds = _placed(scope, each.governs(scope) & each.evaluate(scope))
            if each.rule.kind != "protect":  # an unknown node's missing labels must evict nobody
                holds &= cluster.nodes.present.take(cluster.pods.node_rows)
            yield each, holds


class EvictionRules:
    def __init__(self, policies: Sequence[Policy]) -> None:
        compiler = _ColumnCompiler()
        self.protect, self.movable, self.expel = (
            BoolRules(_column_rules(kind, policies, compiler), compiler)
            for kind in ("protect", "movable", "expel")
        )
        self._evicts = _column_rules("evict", policies, compiler)
        asked = _about_the_preemptor(each.rule.expr for each in self.protect.rules)
        self._of_preemptor = [compiler.compile(each).evaluate for each in dict.fromkeys(asked)]
        self.reads_preemptor = bool(self._of_preemptor)

    def preemptor_key(self, preemptor: Preemptor | None) -> Hashable:
        """Equal for preemptors that every `protect` rule treats alike."""
        return read_inputs(self._of_preemptor, Scope(_NO_ATTEMPT, preemptor=preemptor))

    def values(self, view: View, now: float) -> list[Floats]:
        """A column over the pod table for each `evict` rule. NaN where it gives no value."""
        scope, columns = without_a_pod(view, now), []
        for each in self._evicts:
            values = each.evaluate(scope) / (1.0 if each.rule.expr.type is Type.BOOL else MILLI)
            columns.append(np.where(_placed(scope, each.governs(scope)), values, np.nan))
        return columns


class ArrivalCompiler(Compiler):
    """For a waiting pod, whose `gang.runtime` is that of the members that it would join."""

    def __init__(self, eviction: EvictionRules) -> None:
        super().__init__()
        self._expel = eviction.expel

    def _field(self, field: Field, key: Evaluate) -> Evaluate:
        is_runtime = isinstance(fields.FIELDS[field.path], fields.RunningGangField)
        return self._gang_runtime if is_runtime else super()._field(field, key)

    def _gang_runtime(self, scope: Scope) -> Value:
        attempt, pods = scope.attempt, scope.attempt.cluster.pods
        if not attempt.gang.name:
            return 0.0
        running = pods.gangs().among([attempt.gang.name]) & pods.counted & (pods.terminating() == 0)
        if 0 < running.sum() < attempt.gang.min_available:
            # A gang that is due and held back may stay for good, and must not stay broken.
            due = self._expel.holds(attempt.view, attempt.now)
            if due is not None and (due & running & (pods.leaving() == 0)).any():
                return 0.0
        first = pods.since().min(initial=attempt.now, where=running & (pods.since() > 0))
        return float(round(attempt.now * MILLI) - round(first * MILLI))


def _reason_at(reasons: Value, row: int) -> str:
    if type(reasons) is Coded:
        reasons = reasons.dictionary.values[reasons.codes[row]]
    return as_reason(reasons)


def _about_the_preemptor(exprs: Iterable[Expr]) -> Iterator[Expr]:
    """The largest parts that read nothing else."""
    for expr in exprs:
        if expr.reads == Reads.PREEMPTOR and not is_list(expr):
            yield expr
        elif Reads.PREEMPTOR in expr.reads:
            yield from _about_the_preemptor(children(expr))


def _placed(scope: Scope, among: Mask | bool) -> Mask:
    return scope.attempt.cluster.pods.counted & among
