"""Compiles each rule into a Filter or Score object, which the engine calls like a plugin."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from policysched._compiler.expressions import Compiler
from policysched._compiler.hints import Relevance, wakes_on
from policysched._compiler.scope import (
    MILLI,
    Evaluate,
    Scope,
    Value,
    read_inputs,
    without_local_changes,
)
from policysched._compiler.strings import ranks
from policysched._language import Field, Reads, Rule, Type
from policysched._model import Change, Cluster, Event, Floats, Mask, Pod
from policysched._plugins import FILTERS, Attempt, Verdict


@dataclass(frozen=True, slots=True, eq=False)
class _CompiledRule:
    rule: Rule
    name: str
    input_readers: tuple[Evaluate, ...]

    def inputs(self, attempt: Attempt) -> Hashable:
        return read_inputs(self.input_readers, Scope(attempt))


@dataclass(frozen=True, slots=True, eq=False)
class PolicyFilter(_CompiledRule):
    builtin: bool
    wakes_on: frozenset[Change]
    verdicts: Callable[[Attempt], Sequence[Verdict]]
    could_help: Callable[[Event, Pod, Cluster], bool]


@dataclass(frozen=True, slots=True, eq=False)
class PolicyScore(_CompiledRule):
    """A `prefer`, `score` or `order`. Its values are in cores, bytes or seconds, unweighted."""

    values: Callable[[Attempt, Mask], Floats | float]


def builtin_filter(rule: Rule) -> PolicyFilter:
    assert isinstance(rule.expr, Field)
    plugin = FILTERS[rule.expr.path.removeprefix("kube.")]
    return PolicyFilter(
        rule,
        rule.name,
        input_readers=(),
        builtin=True,
        wakes_on=plugin.wakes_on,
        verdicts=plugin.verdicts,
        could_help=plugin.could_help,
    )


def compile_filter(rule: Rule, compiler: Compiler) -> PolicyFilter:
    evaluate, inputs = compiler.compile(rule.expr)
    judge = _judge_nodes if Reads.NODE in rule.expr.reads else _judge_pod
    return PolicyFilter(
        rule,
        rule.name,
        input_readers=inputs,
        builtin=False,
        wakes_on=wakes_on(rule.expr),
        verdicts=judge(rule, evaluate),
        could_help=Relevance(rule.expr, compiler).could_help,
    )


def compile_score(rule: Rule, compiler: Compiler) -> PolicyScore:
    evaluate, inputs = compiler.compile(rule.expr)
    as_number = _as_number(rule.expr.type)
    by_node = Reads.NODE in rule.expr.reads

    def values(attempt: Attempt, among: Mask) -> Floats | float:
        return as_number(
            evaluate(Scope(attempt if by_node else without_local_changes(attempt), among))
        )

    return PolicyScore(rule, rule.name, inputs, values)


def _judge_nodes(rule: Rule, evaluate: Evaluate) -> Callable[[Attempt], Sequence[Verdict]]:
    reason = f"node(s) failed filter {_described(rule)}"
    resolvable = bool(rule.expr.reads & (Reads.USAGE | Reads.PLACED_PODS | Reads.KUBE))

    def verdicts(attempt: Attempt) -> Sequence[Verdict]:
        passes = evaluate(Scope(attempt))
        if passes is False:  # a plain False would say that no other node could help
            passes = np.zeros(attempt.nodes.size, np.bool_)
        return (Verdict(passes, reason, resolvable),)

    return verdicts


def _judge_pod(rule: Rule, evaluate: Evaluate) -> Callable[[Attempt], Sequence[Verdict]]:
    """Still counts the pods that a preemption would evict, so that a quota never causes one."""
    reason = f"refused by filter {_described(rule)}"
    return lambda attempt: (Verdict(evaluate(Scope(without_local_changes(attempt))), reason),)


def _described(rule: Rule) -> str:
    return f"{rule.name} ({rule.reason})" if rule.reason else rule.name


def _as_number(of: Type) -> Callable[[Value], Floats | float]:
    if of is Type.VERSION:
        return ranks
    scale = 1.0 if of is Type.BOOL else MILLI
    return lambda value: value / scale
