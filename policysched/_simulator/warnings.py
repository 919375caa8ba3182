"""Warnings about rules that do not suit a cluster's nodes, whichever pod is scheduled."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from policysched._compiler import BY_OFFER, MILLI, Bundle, Compiler, Scope, Value, resource_of
from policysched._engine import ANYWHERE, Engine
from policysched._language import (
    Aggregate,
    Apply,
    CheckedBundle,
    Constant,
    Diagnostic,
    Expr,
    Field,
    ListOf,
    Reads,
    Report,
    Rule,
    WarningCode,
    did_you_mean,
    either,
    quote,
    resource_type,
    walk,
)
from policysched._model import (
    GPU_UNITS,
    Namespace,
    Node,
    Object,
    QueueTree,
    decode_pod,
    over_all_pools,
    split_pool,
)
from policysched._plugins import Attempt, show_apart
from policysched._simulator.cluster import SimulatedCluster

_VARIES_BY_POD = (
    Reads.POD | Reads.GANG | Reads.CLOCK | Reads.NAMESPACES | Reads.KUBE | Reads.QUEUE | BY_OFFER
)
_LABELS = ("node.labels", "p.node.labels")
_NAMESPACE_LABELS = ("pod.namespaceLabels", "p.namespaceLabels")
_USAGE = ("node.free", "node.requested")
_MOST_LISTED = 5


def cluster_warnings(bundle: Bundle, objects: Sequence[Object], now: float) -> list[Diagnostic]:
    if not any(isinstance(each, Node) for each in objects):
        return []
    return ClusterChecker(SimulatedCluster(bundle, objects, now).engine, now).warnings(bundle)


class Passing(NamedTuple):
    nodes: int
    total: int
    unknown: Reads  # what the terms read that were taken to be true; with any, `nodes` is a bound


class ClusterChecker:
    """Answers for the bundle that the engine has when this is made.

    With `pods_change`, as on a live cluster, no warning rests on the pods that are placed now.
    """

    def __init__(self, engine: Engine, now: float, *, pods_change: bool = False) -> None:
        self.report = Report()
        self._unknown = Reads.NOTHING
        self._varying = _VARIES_BY_POD | Reads.LOAD
        if pods_change:
            self._varying |= Reads.USAGE | Reads.PLACED_PODS
        self._nodes = engine.cluster.nodes
        self._nodes_at_first = list(filter(None, self._nodes.items))
        self._pools = engine.cluster.pools
        self._namespaces = list(engine.cluster.all_records("Namespace", Namespace))
        self._compiler = Compiler()
        self._pod, self._view, self._now = (
            decode_pod(b'{"metadata": {}}'),
            engine.what_if().view,
            now,
        )

    @cached_property
    def _labels(self) -> dict[str, set[str]]:
        labels: dict[str, set[str]] = {}
        for node in self._nodes_at_first:
            for key, value in node.labels.items():
                labels.setdefault(key, set()).add(value)
        return labels

    @cached_property
    def _namespace_keys(self) -> list[str]:
        return sorted({key for each in self._namespaces for key in each.labels})

    def warnings(self, bundle: Bundle) -> list[Diagnostic]:
        self.check_labels(bundle.checked)
        for policy in bundle.checked.policies:
            for rule in policy.rules:
                self.check_rule(rule)
        self.check_declarations(bundle)
        return self.report.warnings

    def passing(self, rule: Rule) -> Passing:
        self._unknown = Reads.NOTHING
        nodes = np.count_nonzero(self._may_pass(rule.expr) & self._nodes.present)
        return Passing(int(nodes), self._nodes.count, self._unknown)

    def check_labels(self, bundle: CheckedBundle) -> None:
        """Reads nothing that the engine changes, so it may run on another thread."""
        for gang in (gang for policy in bundle.policies for gang in policy.gangs):
            for key, text in _strings(gang.within):
                if text != ANYWHERE:
                    self._check_key(key, text)
        roots = [expr for policy in bundle.policies for expr in policy.expressions()]
        for expr in walk(*roots, *(pool.when for pool in bundle.pools)):
            # Files that hold no Namespace say nothing about their labels.
            if self._namespaces and isinstance(expr, Field) and expr.path in _NAMESPACE_LABELS:
                for key, text in _strings([expr.key]):
                    self._check_key(key, text, "namespace")
            for key, text in _strings([_label_key(expr)]):
                self._check_key(key, text)
            if isinstance(expr, Apply) and expr.name in ("==", "!=", "in", "not in"):
                self._check_values(*expr.arguments)
                self._check_values(*reversed(expr.arguments))

    def check_rule(self, rule: Rule) -> None:
        if rule.kind == "filter":
            self._check_filter(rule)
        elif rule.kind == "score":
            self._check_score(rule)

    def check_declarations(self, bundle: Bundle) -> None:
        """Of pools and queues. `"*"` counts once, although every undeclared queue has as much."""
        for name, takes in bundle.pools.items():
            if not self._pools.nodes_in([name]).any():
                is_shadowed = np.any(takes(self._view) & self._nodes.present)
                advice = (
                    "earlier pools take all the nodes that pass its test; move it before them"
                    if is_shadowed
                    else "its test is false on every node; correct it, or label the nodes"
                )
                message = f"the pool {quote(name)} has no node"
                self.report.warn(bundle.pool_spans[name], WarningCode.EMPTY_POOL, message, advice)
        tree = QueueTree(bundle.queues)
        for name in bundle.queue_resources:
            self._check_guarantees(bundle, tree, name)

    def _check_guarantees(self, bundle: Bundle, tree: QueueTree, name: str) -> None:
        resource, pool = split_pool(name)
        nodes = self._nodes.present if pool is None else self._pools.nodes_in([pool])
        units = GPU_UNITS if resource == "gpu" else {resource: 1}
        offered = sum(
            float(self._nodes.ledger(each).allocatable[nodes].sum(dtype=float)) / unit
            for each, unit in units.items()
        )
        offered += self._nodes.spanning_gpus(nodes) if resource == "gpu" else 0
        promised = {each: _promised(tree, each, name) for each in tree.children(None)}
        if nodes.any() and sum(promised.values()) > offered:
            unit, of = MILLI if resource == "cpu" else 1, resource_type(resource)
            total, has = show_apart(sum(promised.values()) / unit, offered / unit, of)
            self.report.warn(
                bundle.queue_spans[max(promised, key=promised.__getitem__)],
                WarningCode.EXCESS_GUARANTEES,
                f"the guarantees add up to {total} {name}, "
                f"and the {'pool' if pool else 'cluster'} has {has}",
                "not all of them can be honoured at once; lower some, or add nodes",
            )

    def _check_key(self, expr: Expr, key: str, of: Literal["node", "namespace"] = "node") -> None:
        known = self._labels if of == "node" else self._namespace_keys
        if key not in known:
            # People leave out a key's prefix more often than they misspell it.
            longer = sorted(each for each in known if each.endswith(f"/{key}"))
            guess = did_you_mean(longer[0] if longer else key, known, in_quotes=True)
            message = f"no {of} has the label {quote(key)}"
            advice = (
                guess or f"it is missing on every {of}; check `kubectl get {of}s --show-labels`"
            )
            self.report.warn(expr.span, WarningCode.UNKNOWN_LABEL, message, advice)

    def _check_values(self, label: Expr, other: Expr) -> None:
        if not isinstance(label, Field):
            return
        for _, key in _strings([_label_key(label)]):
            known = sorted(self._labels.get(key, ()))
            for expr, value in _strings(other.items if isinstance(other, ListOf) else [other]):
                if known and value not in known:
                    listed = either(map(quote, known[:_MOST_LISTED]))
                    lead = "on the nodes it is" + ", for example," * (len(known) > _MOST_LISTED)
                    advice = did_you_mean(value, known, in_quotes=True) or f"{lead} {listed}"
                    message = f"no node has {quote(f'{key}={value}')}"
                    self.report.warn(expr.span, WarningCode.UNKNOWN_LABEL_VALUE, message, advice)

    def _check_filter(self, rule: Rule) -> None:
        may_pass = self._may_pass(rule.expr)
        if Reads.NODE in rule.expr.reads and not np.any(may_pass & self._nodes.present):
            message = f"no node passes the filter {quote(rule.name)}"
            advice = "every pod that it applies to would wait; `policysched explain` shows why"
            self.report.warn(rule.expr.span, WarningCode.NO_NODE_PASSES, message, advice)

    def _may_pass(self, expr: Expr) -> Value:
        """For each node, whether some pod could pass: a term on the pod or on load is true."""
        if not expr.reads & self._varying:
            return self._evaluate(expr)
        if isinstance(expr, Apply) and expr.name in ("and", "or"):
            left, right = map(self._may_pass, expr.arguments)
            return left & right if expr.name == "and" else left | right
        self._unknown |= expr.reads
        return True

    def _evaluate(self, expr: Expr) -> Value:
        scope = Scope(Attempt(self._pod, self._view, self._now))
        return self._compiler.compile(expr).evaluate(scope)

    def _check_score(self, rule: Rule) -> None:
        expr = rule.expr
        if Reads.NODE not in expr.reads or self._nodes.count < 2 or self._may_change(expr):
            return
        values = self._evaluate(expr)
        seen = np.broadcast_to(values, self._nodes.size)[self._nodes.present]
        if len(np.unique(seen)) == 1:
            message = f"the score {quote(rule.name)} is the same on all {len(seen):,} nodes"
            advice = "it cannot favour any node of this cluster"
            self.report.warn(expr.span, WarningCode.UNIFORM_SCORE, message, advice)

    def _may_change(self, expr: Expr) -> bool:
        """Whether placing pods could make a score differ between nodes that are now alike."""
        return bool(expr.reads & (_VARIES_BY_POD | Reads.PLACED_PODS | Reads.LOAD)) or any(
            self._nodes.ledger(name).total_allocatable
            for part in walk(expr)
            if isinstance(part, Field) and part.path in (*_USAGE, "cluster.requested")
            for name, _ in resource_of(part).parts
        )


def _promised(tree: QueueTree, queue: str, name: str) -> float:
    """A parent may name only a total, although its children name pools."""
    own = over_all_pools(tree.specs[queue].guarantee, name) or 0
    return max(own, sum(_promised(tree, each, name) for each in tree.children(queue)))


def _label_key(expr: Expr) -> Expr | None:
    if isinstance(expr, Aggregate):
        return expr.domain_key
    if isinstance(expr, Apply) and expr.name == "domain":
        return expr.arguments[0]
    return expr.key if isinstance(expr, Field) and expr.path in _LABELS else None


def _strings(exprs: Iterable[Expr | None]) -> Iterator[tuple[Expr, str]]:
    for expr in exprs:
        if isinstance(expr, Constant) and isinstance(expr.value, str):
            yield expr, expr.value
