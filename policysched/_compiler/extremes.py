"""`min` and `max` over placed pods. With no pod that has a value, they are missing."""

from math import inf, nan

import numpy as np

from policysched._compiler.domains import in_domains
from policysched._compiler.scope import Evaluate, Scope, Value
from policysched._language import Aggregate
from policysched._model import Floats, Mask, Rows, View


def compile_extreme(
    expr: Aggregate, value: Evaluate, condition: Evaluate, key: Evaluate
) -> Evaluate:
    sign = 1.0 if expr.function == "max" else -1.0

    def evaluate(scope: Scope) -> Value:
        attempt, inside = scope.attempt, Scope(scope.attempt)
        view, pods = attempt.view, attempt.cluster.pods
        terms = np.broadcast_to(value(inside), pods.size) * sign
        rows = np.flatnonzero(condition(inside) & ~np.isnan(terms))

        def by_node(seen: Mask) -> Floats:
            own = rows[seen]
            return _greatest(pods.node_rows.take(own), terms.take(own), attempt.nodes.size)

        found: Value
        found = own = shared = by_node(view.on_their_nodes(rows))
        if len(view.added) or len(view.removed):
            shared = by_node(View(view.cluster, hidden=view.hidden).on_their_nodes(rows))
        if expr.over == "domain":
            found = in_domains(
                lambda each: _seen(own, shared, each.codes.astype(np.intp)), attempt, key(scope)
            )
        elif expr.over == "cluster" and own is shared:
            found = float(own.max(initial=-inf))
        elif expr.over == "cluster":
            found = _seen(own, shared, np.zeros(len(own), np.intp))
        if type(found) is float:
            return nan if found == -inf else found * sign
        return np.where(found == -inf, nan, found * sign)

    return evaluate


def _seen(own: Floats, shared: Floats, groups: Rows) -> Floats:
    """For each node, the greatest of its own value and the other nodes' in its group."""
    size = int(groups.max(initial=0)) + 1
    best = _greatest(groups, shared, size).take(groups)
    is_best = shared == best
    is_alone = is_best & (np.bincount(groups, is_best, size).take(groups) == 1)
    second = _greatest(groups[~is_best], shared[~is_best], size).take(groups)
    return np.maximum(own, np.where(is_alone, second, best))


def _greatest(groups: Rows, values: Floats, size: int) -> Floats:
    greatest = np.full(size, -inf)
    np.maximum.at(greatest, groups, values)
    return greatest
