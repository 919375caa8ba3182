"""Which victims would overdraw a PodDisruptionBudget.

A budget's status changes often and its selector hardly ever. So which budgets cover a set of labels
is worked out once, and kept for as long as the selectors stay the same.
"""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from policysched._model import (
    NO_ROWS,
    Cluster,
    Dictionary,
    DisruptionBudget,
    Mask,
    Rows,
    Selector,
    place_in_group,
)

_KIND = "PodDisruptionBudget"


class _Selectors:
    """Budgets go by their position in `selectors`. A *cover* is all the budgets of one pod."""

    def __init__(self, selectors: tuple[tuple[str, Selector], ...]) -> None:
        self._covers = Dictionary()
        self._by_label: dict[tuple[str, ...], dict[int, Selector]] = {}
        for number, (namespace, selector) in enumerate(selectors):
            first = next((each for each in selector.requirements if each.operator == "In"), None)
            for label in [(first.key, value) for value in first.values or ()] if first else [()]:
                self._by_label.setdefault((namespace, *label), {})[number] = selector

    def cover_of(self, pod: tuple[str, Mapping[str, str]] | None) -> int:
        """0 is no budget at all. As in kube-scheduler, none covers a pod without labels."""
        if pod is None or not pod[1]:
            return 0
        namespace, labels = pod
        numbers = sorted(
            number
            for label in ((), *labels.items())
            for number, selector in self._by_label.get((namespace, *label), {}).items()
            if selector.matches(labels)
        )
        return self._covers.encode(tuple(numbers) or None)

    def expand(self, covers: Rows) -> tuple[Rows, Rows]:
        """Each pair of a position in `covers` and one of its budgets."""
        sizes = self._covers.table("size", lambda cover: len(cover or ()), np.intp).take(covers)
        positions, budgets = [NO_ROWS], [NO_ROWS]
        for nth in range(sizes.max(initial=0)):
            table = self._covers.table(nth, partial(_nth, nth), np.intp)
            positions.append(np.flatnonzero(sizes > nth))
            budgets.append(table.take(covers.take(positions[-1])))
        return np.concatenate(positions), np.concatenate(budgets)


def _nth(nth: int, cover: tuple[int, ...] | None) -> int:
    return cover[nth] if cover and nth < len(cover) else 0


_selectors_of = lru_cache(maxsize=2)(_Selectors)


class _Budgets(NamedTuple):
    selectors: _Selectors
    allowed: Rows
    already_disrupted: dict[int, frozenset[str]]


def _read_budgets(cluster: Cluster) -> _Budgets:
    budgets, selectors = [], []
    for each in cluster.all_records(_KIND, DisruptionBudget):
        if each.selector is not None and each.selector.requirements:
            budgets.append(each)
            selectors.append((each.namespace, each.selector))
    return _Budgets(
        _selectors_of(tuple(selectors)),
        np.array([each.allowed for each in budgets], np.intp),
        {n: each.already_disrupted for n, each in enumerate(budgets) if each.already_disrupted},
    )


class DisruptionBudgets:
    """The budgets of some pods, as pairs of a pod and a budget. `gone` are the victims so far."""

    def __init__(self, cluster: Cluster, rows: Rows) -> None:
        """`rows` go from the most important pod to the least."""
        pods = cluster.pods
        known = cluster.until_changed(_KIND, "for preemption", lambda: _read_budgets(cluster))
        self._allowed, self._size = known.allowed, pods.size
        self._rows = self._budgets = self._on_node = NO_ROWS
        if not len(known.allowed):
            return
        column = pods.coded("namespace and labels", lambda each: (each.pod.namespace, each.labels))
        covers = column.at(rows).map(known.selectors, known.selectors.cover_of, np.intp)
        positions, budgets = known.selectors.expand(covers)
        counts = np.ones(len(budgets), np.bool_)
        for pair in np.flatnonzero(np.isin(budgets, list(known.already_disrupted))).tolist():
            name = pods.assigned(rows[positions[pair]]).pod.name
            counts[pair] = name not in known.already_disrupted[int(budgets[pair])]
        order = np.argsort(positions, kind="stable")
        order = order[counts[order]]
        self._rows, self._budgets = rows[positions[order]], budgets[order]
        self._on_node = pods.node_rows[self._rows] * len(self._allowed) + self._budgets

    def violating(self, rows: Rows, gone: Rows) -> Mask:
        """Which of `rows` would overdraw a budget, if all on their node were evicted."""
        violates = np.zeros(self._size, np.bool_)
        if len(self._rows):
            violates[self._overdrawing(self._pairs_of(rows), self._left(gone))] = True
        return violates.take(rows)

    def repriced_by(self, victims: Rows, gone: Rows) -> Rows:
        """The pods that may come to overdraw a budget once these victims have gone too."""
        if not len(self._rows):
            return NO_ROWS
        all_gone = np.concatenate([gone, victims])
        before, after = self._left(gone), self._left(all_gone)
        shrunk = (after < before) & (before > 0)
        return self._overdrawing(shrunk.take(self._budgets) & ~self._pairs_of(all_gone), after)

    def _overdrawing(self, pairs: Mask, left: Rows) -> Rows:
        beyond = place_in_group(self._on_node[pairs]) >= left.take(self._budgets[pairs])
        return np.extract(beyond, self._rows[pairs])

    def _left(self, gone: Rows) -> Rows:
        spent = np.bincount(self._budgets[self._pairs_of(gone)], minlength=len(self._allowed))
        left: Rows = self._allowed - spent
        return left

    def _pairs_of(self, rows: Rows) -> Mask:
        chosen = np.zeros(self._size, np.bool_)
        chosen[rows] = True
        return chosen.take(self._rows)
