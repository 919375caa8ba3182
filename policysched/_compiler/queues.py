"""What a bundle says about queues and pools, and about each pod's queue and time limit."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from policysched._compiler.expressions import Compiler
from policysched._compiler.rules import PolicyFilter, builtin_filter
from policysched._compiler.scope import (
    MILLI,
    Scope,
    Value,
    is_missing,
    resource_name,
    without_a_pod,
)
from policysched._language import (
    CheckedBundle,
    Constant,
    Expr,
    Field,
    Policy,
    Pool,
    Queue,
    Quotas,
    Reads,
    Rule,
    Span,
    Type,
    guarantees,
    walk,
)
from policysched._model import Amounts, FrozenMap, Mask, QueueSpec, Selecting, View, in_pool
from policysched._plugins import Attempt, FilterPlugin, KeptRoom, QueueLimit, SamePool


def queue_specs(queues: Sequence[Queue]) -> dict[str, QueueSpec]:
    with_defaults = guarantees(queues)
    return {queue.name: _spec(queue, with_defaults[queue.name]) for queue in queues}


def _spec(queue: Queue, guarantee: Quotas) -> QueueSpec:
    spec = QueueSpec(queue.name, _in_model_units(guarantee), _in_model_units(queue.limit))
    return spec._replace(
        weight=float(spec.weight if queue.weight is None else queue.weight),
        half_life=float(queue.half_life or spec.half_life),
        parent=queue.parent,
        priority=float(queue.priority or 0),
        keep=_in_model_units(queue.keep),
    )


def _in_model_units(amounts: Quotas) -> Amounts:
    """Rounded up, as Kubernetes rounds a request."""
    return FrozenMap(
        (in_pool(resource, pool), math.ceil(amount * 1000 if resource == "cpu" else amount))
        for (resource, pool), amount in amounts.items()
    )


def queue_fields(policies: Sequence[Policy]) -> list[Field]:
    roots = [
        expr
        for each in policies
        for expr in (each.when, *(part for r in each.rules for part in (r.expr, r.reason)))
    ]
    return [e for e in walk(*roots) if isinstance(e, Field) and e.path.startswith("queue.")]


def queue_resources(specs: Iterable[QueueSpec], read: Iterable[Field]) -> tuple[str, ...]:
    declared = {name for spec in specs for name in (*spec.guarantee, *spec.limit, *spec.keep)}
    return tuple(sorted(declared | {resource_name(field) for field in read if field.key}))


def pool_test(pool: Pool, compiler: Compiler) -> Callable[[View], Mask | bool]:
    evaluate = compiler.compile(pool.when).evaluate
    return lambda view: evaluate(without_a_pod(view, now=0))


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


def queue_filters(bundle: CheckedBundle, queue_by: FirstValue) -> Iterator[PolicyFilter]:
    """No field stands for these. Each plugin says what it depends on and what wakes it."""
    if bundle.pools:
        yield _filter_of(SamePool(), bundle.pools[0].span)
    if queue_by.rules:
        yield _filter_of(_queue_limit(queue_by), span := queue_by.rules[0][1].span)
        if any(each.keep for each in bundle.queues):
            yield _filter_of(KeptRoom(), span)


def _filter_of(plugin: FilterPlugin, span: Span) -> PolicyFilter:
    expr = Constant(True, type=Type.BOOL, reads=Reads.NOTHING, span=span)
    return builtin_filter(Rule("filter", plugin.name, expr, span), plugin)


def _queue_limit(queue_by: FirstValue) -> QueueLimit:
    read = [part for part in walk(*queue_by.exprs()) if isinstance(part, Field)]
    is_told_by_an_event = not any(Reads.CLOCK in e.reads or e.path == "pod.gang" for e in read)
    return QueueLimit(
        queue_by.of if is_told_by_an_event else None,
        reads_namespaces=any(Reads.NAMESPACES in each.reads for each in read),
    )
