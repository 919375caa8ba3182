"""From the feasible nodes to one: `prefer`, then `score`, then `kube.score`, then the name."""

from collections.abc import Iterator

import numpy as np

from policysched._compiler import Rules
from policysched._model import Floats, Mask, Rows
from policysched._plugins import KUBE_PREFERENCES, KUBE_SCORE, Attempt, Score, alternative_ranks

# Totals this close are a tie: rounding in a sum must not decide where a pod goes.
TOLERANCE = 1e-9


def best_node(attempt: Attempt, rules: Rules, feasible: Mask) -> int:
    rows = preferred(attempt, rules, feasible)
    if rules.scores and len(rows) > 1:
        totals = sum(points for _, points in score_terms(attempt, rules, feasible, rows))
        rows = highest(rows, np.asarray(totals), TOLERANCE)
    if len(rows) > 1 and (ranks := alternative_ranks(attempt)) is not None:
        rows = highest(rows, ranks.take(rows))
    if len(rows) > 1:
        rows = highest(rows, values_at(KUBE_SCORE, attempt, feasible, rows))
    return int(rows[attempt.nodes.name_ranks().take(rows).argmin()])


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
    top = np.fmax.reduce(values)
    return rows if np.isnan(top) else rows[values >= top - tolerance]


def _scaled(values: Floats) -> Floats:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    scaled: Floats = (values - low) / (high - low) * 100 if low < high else values * 0 + 100
    return scaled
