"""From the feasible nodes to one: `prefer`, then `score`, then `kube.score`, then the name."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from policysched._compiler import Rules
from policysched._model import Choice, Floats, Grounds, Mask, NodeTable, Rows
from policysched._plugins import KUBE_PREFERENCES, KUBE_SCORE, Attempt, Score, alternative_ranks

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
        return np.asarray(sum(points for _, points in terms)) if terms else None

    def alternatives(rows: Rows) -> Floats | None:
        return None if (ranks := alternative_ranks(attempt)) is None else ranks.take(rows)

    steps: list[_Step] = [
        *((rule.name, partial(values_at, rule, attempt, feasible)) for rule in rules.prefers),
        (_TOTAL, totals),
        (Grounds.ALTERNATIVE, alternatives),
        (Grounds.KUBE_SCORE, partial(values_at, KUBE_SCORE, attempt, feasible)),
        (Grounds.NAME, lambda rows: _earliness(attempt.nodes).take(rows)),
    ]
    index, rows, values, best = _deciding_step(steps, rows)
    by, is_other = steps[index][0], rows != best
    others = highest(rows[is_other], values[is_other], TOLERANCE * (by == _TOTAL))
    second = int(others[0])
    if len(others) > 1:  # scores count only among the nodes that every `prefer` has left
        second = _deciding_step([e for e in steps[index + 1 :] if e[0] != _TOTAL], others)[-1]
    if by == _TOTAL:
        one, other = rows.searchsorted([best, second])
        by = max(terms, key=lambda term: float(term[1][one] - term[1][other]))[0]
    return best, Choice(by, attempt.nodes.names[second])


def _deciding_step(steps: list[_Step], rows: Rows) -> tuple[int, Rows, Floats, int]:
    """The first step to leave one node: its index, the nodes before it, their values, that node."""
    for index, (name, values_of) in enumerate(steps):
        if (values := values_of(rows)) is not None:
            left = highest(rows, values, TOLERANCE * (name == _TOTAL))
            if len(left) == 1:
                return index, rows, values, int(left[0])
            rows = left
    raise AssertionError("two nodes have one name")


def _earliness(nodes: NodeTable) -> Floats:
    return nodes.until_changed(_earliness, lambda: -nodes.name_ranks().astype(np.float64))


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
        yield score.name, points * float(score.rule.weight)
    yield "kube.preferences", values_at(KUBE_PREFERENCES, attempt, feasible, rows)


def values_at(score: Score, attempt: Attempt, feasible: Mask, rows: Rows) -> Floats:
    values = score.values(attempt, feasible)
    return values.take(rows) if isinstance(values, np.ndarray) else np.full(len(rows), values)


def highest(rows: Rows, values: Floats, tolerance: float = 0) -> Rows:
    """Anything beats missing, and where all are missing all stay."""
    top = float(np.fmax.reduce(values))
    return rows if math.isnan(top) else rows[values >= top - tolerance]


def _scaled(values: Floats) -> Floats:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    scaled: Floats = (values - low) / (high - low) * 100 if low < high else values * 0 + 100
    return scaled
