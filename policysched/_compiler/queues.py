"""What a bundle says about queues: their settings, and each pod's queue and time limit."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

from policysched._compiler.expressions import Compiler
from policysched._compiler.rules import PolicyFilter, builtin_filter
from policysched._compiler.scope import MILLI, Scope, Value, is_missing, resource_name
from policysched._language import Constant, Expr, Field, Policy, Queue, Reads, Rule, Type, walk
from policysched._model import Amounts, FrozenMap, QueueSpec, Selecting
from policysched._plugins import Attempt, QueueLimit


def queue_spec(queue: Queue) -> QueueSpec:
    spec = QueueSpec(queue.name, _in_model_units(queue.guarantee), _in_model_units(queue.limit))
    return spec._replace(
        weight=float(queue.weight or spec.weight),
        half_life=float(queue.half_life or spec.half_life),
    )


def _in_model_units(amounts: Mapping[str, Fraction]) -> Amounts:
    """Rounded up, as Kubernetes rounds a request."""
    return FrozenMap(
        (name, math.ceil(amount * 1000 if name == "cpu" else amount))
        for name, amount in amounts.items()
    )


def queue_resources(queues: Sequence[Queue], policies: Sequence[Policy]) -> tuple[str, ...]:
    roots = [expr for each in policies for expr in (each.when, *(r.expr for r in each.rules))]
    declared = [name for queue in queues for name in (*queue.guarantee, *queue.limit)]
    read = [
        resource_name(part)
        for part in walk(*roots)
        if isinstance(part, Field) and part.path.startswith("queue.") and part.key
    ]
    return tuple(sorted({*declared, *read}))


class FirstValue:
    """The rules of one kind, of which the first to give a pod a value decides."""

    def __init__(self, kind: str, policies: Iterable[Policy], compiler: Compiler) -> None:
        self.rules = [(p.when, rule) for p in policies for rule in p.rules if rule.kind == kind]
        self._compiled = [
            (
                compiler.compile(when).evaluate if when else None,
                compiler.compile(rule.expr).evaluate,
            )
            for when, rule in self.rules
        ]

    def of(self, attempt: Attempt) -> Value:
        """None if there is none."""
        if not self._compiled:
            return None
        scope = Scope(attempt)
        for when, evaluate in self._compiled:
            if (when is None or when(scope)) and not is_missing(value := evaluate(scope)):
                return value
        return None

    def exprs(self) -> Iterator[Expr | None]:
        for when, rule in self.rules:
            yield from (when, rule.expr)


def time_limit(runs_for: FirstValue, attempt: Attempt) -> float:
    given, pod = runs_for.of(attempt), attempt.pod
    seconds = pod.active_deadline if given is None else given / MILLI
    if seconds is None and pod.owner and pod.owner.kind == "Job":
        job = attempt.cluster.record("Job", Selecting, pod.owner.name, pod.namespace)
        seconds = job.active_deadline if job else None
    return float(seconds) if seconds is not None and seconds > 0 else math.inf


def limit_filter(queue_by: FirstValue) -> PolicyFilter:
    read = [part for part in walk(*queue_by.exprs()) if isinstance(part, Field)]
    is_told_by_an_event = not any(Reads.CLOCK in e.reads or e.path == "pod.gang" for e in read)
    plugin = QueueLimit(
        queue_by.of if is_told_by_an_event else None,
        reads_namespaces=any(Reads.NAMESPACES in each.reads for each in read),
    )
    # No field stands for this filter. The plugin says what it depends on and what wakes it.
    span = queue_by.rules[0][1].span
    expr = Constant(True, type=Type.BOOL, reads=Reads.NOTHING, span=span)
    return builtin_filter(Rule("filter", plugin.name, expr, span), plugin)
