"""From the feasible nodes to one: `prefer`, then `score`, then `kube.score`, then the name."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import chain

import numpy as np

from policysched._compiler import Rules
from policysched._model import Choice, Floats, Grounds, Mask, NodeTable, Rows
from policysched._plugins import (
    KUBE_PREFERENCES,
    KUBE_SCORE,
    Attempt,
    Score,
    alternative_ranks,
    packing_ranks,
)

# Totals this close are a tie: rounding in a sum must not decide where a pod goes.
TOLERANCE = 1e-9


_TOTAL = "total"
_Step = tuple[str, Callable[[Rows], Floats | None]]


def best_node(attempt: Attempt, rules: Rules, feasible: Mask) -> tuple[int, Choice]:
    rows = feasible.nonzero()[0]
    if len(rows) == 1:
        return int(rows[0]), Choice(Grounds.ONLY)
    terms: list[tuple[str, Floats]] = []

    def totals(rows: Rows) -> Floats | None:
        terms.extend(score_terms(attempt, rules, feasible, rows) if rules.scores else ())
        return reduce(np.add, (points for _, points in terms)) if terms else None

    steps: list[_Step] = [
        (rule.name, partial(values_at, rule, attempt, feasible)) for rule in rules.prefers
    ]
    steps.append((_TOTAL, totals))
    nodes, later = attempt.nodes, chain(steps, tie_breaks(attempt, feasible))
    for by, values_of in later:
        if (values := values_of(rows)) is None:
            continue
        tolerance = TOLERANCE * (by == _TOTAL)
        if len(left := highest(rows, values, tolerance)) > 1:
            rows = left
            continue
        best, is_other = int(left[0]), rows != left[0]
        second = _runner_up(nodes, highest(rows[is_other], values[is_other], tolerance), later)
        if by == _TOTAL:
            one, other = rows.searchsorted([best, second])
            rule, _ = max(terms, key=lambda term: float(term[1][one] - term[1][other]))
            return best, Choice(rule, nodes.names[second])
        return best, Choice(by, nodes.names[second])
    best, second = _first_two_by_name(nodes, rows)
    return best, Choice(Grounds.NAME, nodes.names[second])


def tie_breaks(attempt: Attempt, feasible: Mask) -> Iterator[tuple[str, Callable[[Rows], Floats]]]:
    """What decides between the nodes that the bundle ranks equal, short of their names."""
    if (ranks := alternative_ranks(attempt)) is not None:
        yield Grounds.ALTERNATIVE, ranks.take
    if (ranks := packing_ranks(attempt, feasible)) is not None:
        # They are part of `kube.score`, but what the pod asks for comes before packing.
        yield "kube.preferences", partial(values_at, KUBE_PREFERENCES, attempt, feasible)
        yield Grounds.PACKING, ranks.take
    yield Grounds.KUBE_SCORE, partial(values_at, KUBE_SCORE, attempt, feasible)


def _runner_up(nodes: NodeTable, rows: Rows, later: Iterator[_Step]) -> int:
    """Totals are left out, since they count only among the nodes that every `prefer` has left."""
    for name, values_of in later:
        if len(rows) > 1 and name != _TOTAL and (values := values_of(rows)) is not None:
            rows = highest(rows, values)
    return _first_two_by_name(nodes, rows)[0] if len(rows) > 1 else int(rows[0])


def _first_two_by_name(nodes: NodeTable, rows: Rows) -> tuple[int, int]:
    ranks = nodes.name_ranks().take(rows)
    first = ranks.argmin()
    ranks[first] = nodes.size
    return rows.item(first), rows.item(ranks.argmin())


def preferred(attempt: Attempt, rules: Rules, feasible: Mask) -> Rows:
    rows = feasible.nonzero()[0]
    for rule in rules.prefers:
        if len(rows) > 1:
            rows = highest(rows, values_at(rule, attempt, feasible, rows))
    return rows


def score_terms(
    attempt: Attempt, rules: Rules, feasible: Mask, rows: Rows
) -> Iterator[tuple[str, Floats]]:
    """What each rule adds to the total of each of `rows`, the nodes that the `prefer`s left."""
    for score in rules.scores:
        values = values_at(score, attempt, feasible, rows)
        points = values if score.rule.raw else _scaled(values)
        points[np.isnan(points)] = 0
        points *= score.weight
        yield score.name, points
    yield "kube.preferences", values_at(KUBE_PREFERENCES, attempt, feasible, rows)


def values_at(score: Score, attempt: Attempt, feasible: Mask, rows: Rows) -> Floats:
    values = score.values(attempt, feasible)
    return values.take(rows) if isinstance(values, np.ndarray) else np.full(len(rows), values)


def highest(rows: Rows, values: Floats, tolerance: float = 0) -> Rows:
    """Anything beats missing, and where all are missing all stay."""
    top = float(np.fmax.reduce(values))
    return rows if math.isnan(top) else rows.compress(values >= top - tolerance)


def _scaled(values: Floats) -> Floats:
    """It may write to `values`."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not low < high:
        return values * 0 + 100
    values -= low
    values /= high - low
    values *= 100
    return values
