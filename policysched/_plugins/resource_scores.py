"""`kube.scores.leastAllocated` and `kube.scores.balanced`, which weigh how full a node is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from policysched._model import SCORED, Amounts, Floats, Mask, Memo, NodeTable, Rows, View
from policysched._plugins.protocols import Attempt

_KEPT_COLUMNS = 8
_Where = int | Rows | slice
_Formula = Callable[[View, Amounts, _Where], Any]  # for one row it gives a scalar, and much sooner
_EVERY_ROW = slice(None)


class LeastAllocated:
    name = "scores.leastAllocated"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        return _by_node(_least_allocated, attempt.view, attempt.pod.resources.as_newcomer)


class Balanced:
    name = "scores.balanced"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        requests = attempt.pod.requests
        if "cpu" not in requests and "memory" not in requests:
            return 0.0
        return _by_node(_balanced, attempt.view, requests)


def _least_allocated(view: View, own: Amounts, rows: _Where) -> Any:
    nodes = view.cluster.nodes
    total: Any = 0.0
    sizes = _sizes(nodes)
    for resource, counted_as in SCORED.items():
        size = nodes.ledger(resource).allocatable[rows]
        left = size - np.minimum(view.requested(counted_as)[rows] + own.get(resource, 0), size)
        left *= 100
        left /= sizes.divisors[resource][rows]
        total += np.floor(left)
    total *= sizes.mean_factor[rows]
    return np.floor(total)


def _balanced(view: View, own: Amounts, rows: _Where) -> Any:
    sizes = _sizes(view.cluster.nodes)

    def share_used(resource: str) -> Any:
        size = sizes.divisors[resource][rows]
        share = np.minimum(view.requested(resource)[rows] + own.get(resource, 0), size)
        share /= size
        return share

    deviation = abs(share_used("cpu") - share_used("memory"))
    deviation *= sizes.deviation_factor[rows]
    return np.floor((1 - deviation) * 100)


@dataclass(slots=True)
class _Column:
    values: Floats
    moves: int  # how many of the pod table's it has seen


def _by_node(formula: _Formula, view: View, own: Amounts) -> Floats:
    """For a run of pods of one size, only the nodes that pods came to or left are scored again."""
    if not view.is_actual:
        values: Floats = formula(view, own, _EVERY_ROW)
        return values
    pods, kept = view.cluster.pods, view.cluster.nodes.until_changed(_by_node, _new_memo)
    column = kept.get((formula, own), lambda: _Column(formula(view, own, _EVERY_ROW), pods.moves))
    if (moves := pods.moves_since(column.moves)) is None:
        column.values = formula(view, own, _EVERY_ROW)
    elif moves:
        rows = np.array([each.node_row for each in moves]) if moves[1:] else moves[0].node_row
        column.values = column.values.copy()  # an earlier caller may still hold it
        column.values[rows] = formula(view, own, rows)
    column.moves = pods.moves
    return column.values


def _new_memo() -> Memo:
    return Memo(_KEPT_COLUMNS)


class _Sizes(NamedTuple):
    """Lets a resource that a node has none of drop out of its scores without a branch."""

    divisors: dict[str, Floats]
    mean_factor: Floats
    deviation_factor: Floats


def _sizes(nodes: NodeTable) -> _Sizes:
    def compute() -> _Sizes:
        sizes = {resource: nodes.ledger(resource).allocatable for resource in SCORED}
        has_both = (sizes["cpu"] > 0) & (sizes["memory"] > 0)
        divisors = {resource: np.maximum(size, 1) for resource, size in sizes.items()}
        return _Sizes(divisors, np.where(has_both, 0.5, 1), np.where(has_both, 0.5, 0))

    return nodes.until_changed("sizes", compute)
