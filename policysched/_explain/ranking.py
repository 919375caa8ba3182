"""The chosen node against the runners-up, one criterion after another."""

from dataclasses import dataclass

import numpy as np

from policysched._compiler import PolicyScore
from policysched._engine import (
    TOLERANCE,
    PendingPod,
    highest,
    preferred,
    score_terms,
    tie_breaks,
    values_at,
)
from policysched._explain.devices import value_on
from policysched._explain.values import ValueDescriber
from policysched._language import Span, Type
from policysched._model import Floats, Mask, Rows, View
from policysched._plugins import KUBE_SCORE, show_amount

TOTAL, BY_NAME = "total", "name"
_MOST_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Criterion:
    kind: str  # prefer, score, total, kube.score, or part: one of kube.score's
    rule: str
    points: list[float | None]  # for each of the nodes compared; None where it does not count
    values: list[str] | None = None  # of the rule's expression
    weight: float = 1
    span: Span | None = None


@dataclass(frozen=True, slots=True)
class Ranking:
    nodes: list[str]  # the chosen one, then the best of the others
    criteria: list[Criterion]
    decided_by: str | None  # between the first two; None if the chosen node is not the best
    scores: Floats  # by row, NaN where the scores did not count
    kube_scores: Floats


def rank(
    describer: ValueDescriber, pending: PendingPod, view: View, feasible: Mask, chosen: int | None
) -> Ranking:
    attempt, rules, nodes = pending.attempt(view), pending.rules, view.cluster.nodes
    rows = np.flatnonzero(feasible)

    def by_row(values: Floats, at: Rows = rows) -> Floats:
        column = np.full(nodes.size, np.nan)
        column[at] = values
        return column

    prefers = [(each, by_row(values_at(each, attempt, feasible, rows))) for each in rules.prefers]
    finalists = preferred(attempt, rules, feasible)
    terms = list(score_terms(attempt, rules, feasible, finalists)) if rules.scores else []
    totals = by_row(np.sum([p for _, p in terms], axis=0) if terms else np.array(np.nan), finalists)
    kube_scores = by_row(values_at(KUBE_SCORE, attempt, feasible, rows))
    keys = [(rule.name, column, 0.0) for rule, column in prefers]
    keys.append((TOTAL, totals, TOLERANCE))
    keys += [(name, by_row(at(rows)), 0.0) for name, at in tie_breaks(attempt, feasible)]
    keys.append((BY_NAME, -nodes.name_ranks().astype(np.float64), 0.0))

    shown = [] if chosen is None else [chosen]
    while len(shown) < min(len(rows), _MOST_SHOWN):
        shown.append(_first(np.setdiff1d(rows, shown), keys)[0])
    winner, decided_by = _first(np.array(shown[:2]), keys)

    def points(column: Floats) -> list[float | None]:
        return [None if np.isnan(each) else each for each in column[shown].tolist()]

    def of_rule(kind: str, rule: PolicyScore, column: Floats | None) -> Criterion:
        values = [value_on(describer, rule.rule.expr, attempt, feasible, row) for row in shown]
        earned = points(by_row(np.array(np.nan)) if column is None else column)
        return Criterion(kind, rule.name, earned, values, rule.weight, rule.rule.span)

    criteria = [of_rule("prefer", rule, None) for rule in rules.prefers]
    if terms:
        *own, (name, preferences) = terms
        for rule, (_, values) in zip(rules.scores, own, strict=True):
            criteria.append(of_rule("score", rule, by_row(values, finalists)))
        criteria.append(Criterion("score", name, points(by_row(preferences, finalists))))
        criteria.append(Criterion(TOTAL, TOTAL, points(totals)))
    criteria.append(Criterion("kube.score", "kube.score", points(kube_scores)))
    for part, weight in KUBE_SCORE.parts:
        column = by_row(values_at(part, attempt, feasible, rows))
        plain = [show_amount(each, Type.NUMBER) for each in column[shown].tolist()]
        criteria.append(Criterion("part", part.name, points(column * weight), plain, weight))
    names = [nodes.names[row] for row in shown]
    return Ranking(names, criteria, decided_by if winner == shown[0] else None, totals, kube_scores)


def _first(rows: Rows, keys: list[tuple[str, Floats, float]]) -> tuple[int, str]:
    """The best by values that were scaled over all the nodes, and the key that settled it."""
    for name, column, tolerance in keys:
        if len(rows := highest(rows, column[rows], tolerance)) == 1:
            return int(rows[0]), name
    raise AssertionError("two nodes have one name")
