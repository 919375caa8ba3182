"""Compiles a bundle, and finds the rules that govern a pod."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, reduce
from importlib.resources import files
from operator import or_
from pathlib import PurePath
from types import MappingProxyType

from policysched._compiler.arrival import as_filter, on_arrival
from policysched._compiler.clock import Clock
from policysched._compiler.devices import BY_OFFER
from policysched._compiler.eviction import ArrivalCompiler, EvictionRules
from policysched._compiler.expressions import Compiler
from policysched._compiler.gangs import NOTHING_DECLARED, CompiledGang, DeclaredGang, declared
from policysched._compiler.hints import metrics_in
from policysched._compiler.queues import (
    FirstValue,
    pool_test,
    queue_fields,
    queue_filters,
    queue_resources,
    queue_specs,
    time_limit,
)
from policysched._compiler.rules import (
    PolicyFilter,
    PolicyScore,
    compile_filter,
    compile_score,
    kubernetes_filter,
)
from policysched._compiler.scope import Evaluate, Scope, read_inputs
from policysched._language import (
    CheckedBundle,
    Constant,
    Diagnostic,
    Expr,
    Field,
    GangRule,
    Policy,
    Reads,
    Rule,
    Span,
    check_bundle,
    children,
    is_age,
    walk,
    workload_fields,
)
from policysched._model import Mask, Memo, QueueSpec, View
from policysched._plugins import Attempt, DeviceRules

_BUILTIN_FILE = "kubernetes.pol"
# These can change without waking a waiting pod, if the change alone does not let it in.
_CHANGING_UNSEEN = ~(Reads.CLOCK | Reads.POD | Reads.GANG | Reads.NAMESPACES | Reads.NODE)
_ABOUT_THE_POD = Reads.POD | Reads.NAMESPACES | Reads.QUEUE
_STANDING_FIELDS = frozenset({"pod.borrowing", "queue.share", "queue.requested"})


class InvalidBundleError(Exception):
    def __init__(self, diagnostics: Sequence[Diagnostic], sources: Mapping[str, str]) -> None:
        super().__init__(diagnostics, sources)
        self.diagnostics = tuple(diagnostics)
        self.sources = sources

    def __str__(self) -> str:
        return "\n".join(each.one_line() for each in self.diagnostics if each.severity == "error")


@dataclass(frozen=True, slots=True, eq=False)
class CompiledPolicy:
    policy: Policy
    when: Evaluate | None
    filters: tuple[PolicyFilter, ...]
    prefers: tuple[PolicyScore, ...] = ()
    scores: tuple[PolicyScore, ...] = ()
    orders: tuple[PolicyScore, ...] = ()
    gangs: tuple[CompiledGang, ...] = ()
    when_placed: Evaluate | None = None  # its `when` for `expel`, if placing a pod can change that

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def node_filters(self) -> tuple[PolicyFilter, ...]:
        """Empty if it may apply to a pod at one time, or in one pool, and not another."""
        when = self.policy.when
        paths = {each.path for each in walk(when) if isinstance(each, Field)}
        if _reads([when]) & ~_ABOUT_THE_POD or paths & _STANDING_FIELDS:
            return ()
        return tuple(each for each in self.filters if each.plugin.reads_only_node)

    def applies(self, scope: Scope) -> bool:
        return self.when is None or self.when(scope)

    def filters_for(self, scope: Scope, *, applies: bool) -> Iterable[PolicyFilter]:
        if self.when_placed is None:
            return self.filters if applies else ()
        expels = self.when_placed(scope)
        return (each for each in self.filters if (expels if each.rule.kind == "expel" else applies))


@dataclass(frozen=True, slots=True, eq=False)
class Rules:
    """The rules that apply to one pod, in bundle order."""

    filters: tuple[PolicyFilter, ...]
    prefers: tuple[PolicyScore, ...]
    scores: tuple[PolicyScore, ...]
    orders: tuple[PolicyScore, ...]
    reads: Reads  # of the filters, and of every `when` in the bundle, since its result may change
    reads_age: bool  # whether any of those reads `pod.age`
    clock: Clock  # when time alone can change what they say
    # The filters that read only the node and apply for all of the pod's life, and a key for them
    # that is the same in any bundle.
    node_filters: tuple[PolicyFilter, ...]
    node_filters_key: str
    _input_readers: tuple[Evaluate, ...]
    for_devices: DeviceRules = field(init=False)

    def __post_init__(self) -> None:
        prefers, scores = (
            tuple(each for each in rules if each.rule.expr.reads & BY_OFFER)
            for rules in (self.prefers, self.scores)
        )
        filters = tuple(each.plugin for each in self.filters if each.plugin.filters_devices)
        of_nodes = tuple(each.plugin for each in self.filters if each.plugin.reads_only_node)
        object.__setattr__(self, "for_devices", DeviceRules(filters, prefers, scores, of_nodes))

    def inputs(self, attempt: Attempt) -> Hashable:
        """What the filters read of the pod. Pods with equal inputs get equal verdicts."""
        return read_inputs(self._input_readers, Scope(attempt)) if self._input_readers else ()


@dataclass(frozen=True, slots=True, eq=False)
class Bundle:
    hash: str
    sources: Mapping[str, str]
    warnings: tuple[Diagnostic, ...]
    policies: tuple[CompiledPolicy, ...]  # the built-in one first
    orders: tuple[PolicyScore, ...]
    grouping: Hashable  # equal for two bundles that give pods equal gangs, queues, pools and times
    grouping_reads: Reads  # what those depend on
    ordering_reads: Reads  # what a pod's place in the queue depends on
    checked: CheckedBundle  # what it was compiled from
    queues: Mapping[str, QueueSpec]
    queue_spans: Mapping[str, Span]
    queue_resources: tuple[str, ...]  # those that a declaration or a `queue` field names
    pools: Mapping[str, Callable[[View], Mask | bool]]  # in order: the nodes that each would take
    pool_spans: Mapping[str, Span]
    reclaims_shares: bool  # whether it has `reclaim fairShare`
    reads_shares: bool  # whether any rule reads `queue.share`
    has_queues: bool  # whether any rule gives pods a queue
    reads_usage: bool  # whether any rule reads `node.usage`
    reads_workloads: bool  # whether anything reads the workload of `pod` or `p`
    workload_keys: frozenset[str] | None  # of its labels and annotations; None if one is computed
    metrics_read: frozenset[str]  # the keys of `node.metrics`
    eviction: EvictionRules
    _queue_by: FirstValue
    _runs_for: FirstValue
    _conditions: tuple[Evaluate, ...]
    _with_gangs: tuple[CompiledPolicy, ...]
    _rules: Memo
    _compiler: Compiler

    def new_compiler(self) -> Compiler:
        """For the parts of the rules that govern a waiting pod."""
        return ArrivalCompiler(self.eviction)

    def rules_for(self, attempt: Attempt) -> Rules:
        outcomes = read_inputs(self._conditions, Scope(attempt)) if self._conditions else ()
        return self._rules.get(outcomes, lambda: self._gather(Scope(attempt)))

    def gang_of(self, attempt: Attempt) -> DeclaredGang:
        if not self._with_gangs:
            return NOTHING_DECLARED
        scope = Scope(attempt)
        return declared(
            [rule for policy in self._with_gangs if policy.applies(scope) for rule in policy.gangs],
            scope,
        )

    def needs_workload(self, attempt: Attempt) -> bool:
        """Whether the pod's workload could make a difference to its placement."""
        scope = Scope(attempt)
        for each in self.policies:
            when, *rules = _placing(each.policy)
            governs = each.applies(scope) or (each.when_placed and each.when_placed(scope))
            read = workload_fields([when, *rules] if governs else [when])
            if rules and any(one.path.startswith("pod.") for one in read):
                return True
        return False

    def queue_of(self, attempt: Attempt) -> str | None:
        name: str | None = self._queue_by.of(attempt)
        return name

    def runs_for(self, attempt: Attempt) -> float:
        """The pod's time limit in seconds, which is infinite if it has none."""
        return time_limit(self._runs_for, attempt)

    def _gather(self, scope: Scope) -> Rules:
        applying = {policy: None for policy in self.policies if policy.applies(scope)}
        filters = tuple(
            rule
            for each in self.policies
            for rule in each.filters_for(scope, applies=each in applying)
        )
        deciding = [*(each.rule.expr for each in filters), *(p.policy.when for p in self.policies)]
        readers = [read for each in filters for read in each.input_readers]
        # Ages that are equal when they are read, at different times, are not of one instant.
        instants = (children(each)[0] for each in walk(*deciding) if is_age(each))
        readers += [read for each in instants for read in self._compiler.compile(each).inputs]
        node_filters = tuple(rule for policy in applying for rule in policy.node_filters)
        return Rules(
            filters,
            prefers=tuple(rule for policy in applying for rule in policy.prefers),
            scores=tuple(rule for policy in applying for rule in policy.scores),
            orders=tuple(rule for policy in applying for rule in policy.orders),
            reads=_reads(deciding),
            reads_age=any(isinstance(e, Field) and e.path == "pod.age" for e in walk(*deciding)),
            clock=Clock(deciding, self._compiler.compile, _CHANGING_UNSEEN),
            node_filters=node_filters,
            node_filters_key=repr(_structure(tuple(each.rule.expr for each in node_filters))),
            _input_readers=tuple(dict.fromkeys(readers)),
        )


def compile_bundle(sources: Mapping[str, str]) -> Bundle:
    sources = dict(sources)
    checked = check_bundle(sources)
    if not checked.ok:
        raise InvalidBundleError(checked.diagnostics, sources)
    return compile_checked(checked, sources)


def compile_checked(bundle: CheckedBundle, sources: Mapping[str, str]) -> Bundle:
    checked = bundle.policies
    builtin, eviction = _kubernetes_policy(), EvictionRules(checked)
    compiler = ArrivalCompiler(eviction)
    policies = [_compile_policy(policy, compiler) for policy in checked]
    grouping = tuple((policy.when, *_clauses(rule)) for policy in checked for rule in policy.gangs)
    queue_by, runs_for = (FirstValue(kind, checked, compiler) for kind in ("queue", "runsFor"))
    grouping += (tuple(queue_by.exprs()), tuple(runs_for.exprs()))
    metrics = metrics_in(*(rule.expr for policy in checked for rule in policy.rules))
    specs, of_queues = queue_specs(bundle.queues), queue_fields(checked)
    builtin = replace(builtin, filters=(*builtin.filters, *queue_filters(bundle, queue_by)))
    of_workloads = workload_fields(expr for policy in checked for expr in policy.expressions())
    pooling: list[object] = [(pool.name, pool.when) for pool in bundle.pools]
    if bundle.pools and queue_by.rules:  # a pod counts as demand in the pools that it may use
        pooling += [(e.policy.when, rule.rule.expr) for e in policies for rule in e.node_filters]
    return Bundle(
        hash=bundle_hash(sources),
        sources=MappingProxyType(sources),
        warnings=bundle.diagnostics,
        policies=(builtin, *policies),
        orders=tuple(rule for policy in policies for rule in policy.orders),
        grouping=_structure((grouping, *pooling)),
        grouping_reads=_reads(expr for rule in grouping for expr in rule),
        ordering_reads=_reads(expr for each in policies for expr in _ordering(each)),
        checked=bundle,
        queues=specs,
        queue_spans={queue.name: queue.span for queue in bundle.queues},
        queue_resources=queue_resources(specs.values(), of_queues),
        pools={pool.name: pool_test(pool, compiler) for pool in bundle.pools},
        pool_spans={pool.name: pool.span for pool in bundle.pools},
        reclaims_shares=bundle.reclaim is not None,
        reads_shares=any(each.path == "queue.share" for each in of_queues),
        has_queues=bool(queue_by.rules),
        reads_usage=any(is_usage for is_usage, _ in metrics),
        reads_workloads=bool(of_workloads),
        workload_keys=_keys_of(of_workloads),
        metrics_read=frozenset(name for is_usage, name in metrics if not is_usage),
        eviction=eviction,
        _queue_by=queue_by,
        _runs_for=runs_for,
        _compiler=compiler,
        _conditions=tuple(when for e in policies for when in (e.when, e.when_placed) if when),
        _with_gangs=tuple(policy for policy in policies if policy.gangs),
        _rules=Memo(1024 + 4 * len(policies)),  # each team may have a policy of its own
    )


@cache
def _kubernetes_policy() -> CompiledPolicy:
    """Checked apart from any bundle, which may therefore use the same name."""
    text = files("policysched._compiler").joinpath(_BUILTIN_FILE).read_text("utf-8")
    (policy,) = check_bundle({_BUILTIN_FILE: text}).policies
    return CompiledPolicy(policy, None, tuple(kubernetes_filter(rule) for rule in policy.rules))


def _compile_policy(policy: Policy, compiler: Compiler) -> CompiledPolicy:
    def ranking(kind: str) -> tuple[PolicyScore, ...]:
        return tuple(compile_score(rule, compiler) for rule in policy.rules if rule.kind == kind)

    filters = tuple(compile_filter(rule, compiler) for rule in _filters(policy, compiler))
    when_placed = None
    if policy.when and any(each.rule.kind == "expel" for each in filters):
        placed = on_arrival(policy.when)
        when_placed = None if placed is policy.when else compiler.compile(placed).evaluate
    return CompiledPolicy(
        policy,
        when=compiler.compile(policy.when).evaluate if policy.when else None,
        when_placed=when_placed,
        filters=filters,
        prefers=ranking("prefer"),
        scores=ranking("score"),
        orders=ranking("order"),
        gangs=tuple(CompiledGang(rule, compiler) for rule in policy.gangs),
    )


def _filters(policy: Policy, compiler: Compiler) -> Iterator[Rule]:
    for rule in policy.rules:
        if rule.kind == "filter":
            yield rule
        elif rule.kind == "expel":
            stays = as_filter(rule)
            # `pod.runtime > 4h` is true of no pod that has just arrived.
            if stays.expr.reads or not compiler.constant(stays.expr):
                yield stays


def _clauses(rule: GangRule) -> tuple[Expr | None, ...]:
    """Each in a place of its own, so that `gang by`, `subgroup by` and `role by` differ."""
    groups = (rule.by if rule.kind == kind else None for kind in ("gang", "subgroup", "role"))
    return (*groups, rule.min_available, *rule.within)


def _ordering(compiled: CompiledPolicy) -> Iterable[Expr | None]:
    for order in compiled.orders:
        yield from (compiled.policy.when, order.rule.expr)


def _placing(policy: Policy) -> Iterable[Expr | None]:
    """Its `when`, and then the expressions of its rules that are about a waiting pod."""
    rules = tuple(each for each in policy.rules if each.kind not in ("protect", "evict", "movable"))
    return replace(policy, rules=rules).expressions()


def _keys_of(read: Iterable[Field]) -> frozenset[str] | None:
    keys = [each.key for each in read if each.key]
    literal = [str(each.value) for each in keys if isinstance(each, Constant)]
    return frozenset(literal) if len(literal) == len(keys) else None


def _reads(exprs: Iterable[Expr | None]) -> Reads:
    return reduce(or_, (expr.reads for expr in exprs if expr), Reads.NOTHING)


def _structure(part: object) -> Hashable:
    """Equal for expressions that differ only in where they were written."""
    if isinstance(part, Expr):
        values = (
            getattr(part, each.name) for each in fields(part) if each.name not in ("span", "given")
        )
        return (type(part), *map(_structure, values))
    return tuple(map(_structure, part)) if isinstance(part, tuple) else part


def bundle_hash(sources: Mapping[str, str]) -> str:
    named = sorted((PurePath(name).name, text) for name, text in sources.items())
    return hashlib.sha256(json.dumps(named).encode()).hexdigest()[:12]
