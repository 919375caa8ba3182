"""Which victims would overdraw a PodDisruptionBudget, and which the Eviction API would refuse.

A budget's status changes often and its selector hardly ever. So which budgets cover a set of labels
is worked out once, and kept for as long as the selectors stay the same.
"""

from collections.abc import Mapping
from copy import copy
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from policysched._model import (
    BELOW_ALL,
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

    def __init__(self, selectors: tuple[tuple[str, Selector], ...], is_exact: bool) -> None:
        self._is_exact = is_exact
        self._covers = Dictionary()
        self._by_label: dict[tuple[str, ...], dict[int, Selector]] = {}
        for number, (namespace, selector) in enumerate(selectors):
            first = next((each for each in selector.requirements if each.operator == "In"), None)
            for label in [(first.key, value) for value in first.values or ()] if first else [()]:
                self._by_label.setdefault((namespace, *label), {})[number] = selector

    def cover_of(self, pod: tuple[str, Mapping[str, str]] | None) -> int:
        """0 is no budget at all."""
        if pod is None or not (pod[1] or self._is_exact):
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


_selectors_of = lru_cache(maxsize=4)(_Selectors)


class _Budgets(NamedTuple):
    selectors: _Selectors
    allowed: Rows
    already_disrupted: dict[int, frozenset[str]]
    lets_unready_go: Mask

    @classmethod
    def read(cls, cluster: Cluster, *, is_exact: bool) -> "_Budgets":
        """kube-scheduler is not exact: it skips empty selectors, and pods without labels."""
        budgets, selectors = [], []
        for each in cluster.all_records(_KIND, DisruptionBudget):
            if each.selector is not None and (each.selector.requirements or is_exact):
                budgets.append(each)
                selectors.append((each.namespace, each.selector))
        return cls(
            _selectors_of(tuple(selectors), is_exact),
            np.array([each.allowed for each in budgets], np.intp),
            {n: e.already_disrupted for n, e in enumerate(budgets) if e.already_disrupted},
            np.array([each.lets_unready_go for each in budgets], np.bool_),
        )

    def pairs(self, cluster: Cluster, rows: Rows) -> tuple[Rows, Rows]:
        """Of a position in `rows` and a budget, unless that has counted the pod's eviction."""
        pods = cluster.pods
        if not len(self.allowed):
            return NO_ROWS, NO_ROWS
        column = pods.coded("namespace and labels", lambda each: (each.pod.namespace, each.labels))
        covers = column.at(rows).map(self.selectors, self.selectors.cover_of, np.intp)
        positions, budgets = self.selectors.expand(covers)
        counts = np.ones(len(budgets), np.bool_)
        for pair in np.flatnonzero(np.isin(budgets, list(self.already_disrupted))).tolist():
            name = pods.assigned(rows[positions[pair]]).pod.name
            counts[pair] = name not in self.already_disrupted[int(budgets[pair])]
        order = np.argsort(positions, kind="stable")
        order = order[counts[order]]
        return positions[order], budgets[order]


def _budgets_of(cluster: Cluster, *, is_exact: bool) -> _Budgets:
    return cluster.until_changed(
        _KIND, is_exact, partial(_Budgets.read, cluster, is_exact=is_exact)
    )


class Allowances:
    """Which of some pods the Eviction API would let go. A rehearsal asks of only one at a time."""

    def __init__(self, cluster: Cluster, rows: Rows, under_way: Rows) -> None:
        """`under_way` are the victims that the budgets may not have heard of."""
        known, pods = _budgets_of(cluster, is_exact=True), cluster.pods
        spent = np.bincount(known.pairs(cluster, under_way)[1], minlength=len(known.allowed))
        # The last two entries are for the pods that can never go, and for those that need no leave.
        self._left = np.append(np.maximum(known.allowed - spent, 0), [0, pods.size])
        never, free = len(spent), len(spent) + 1
        self._budget_of = np.full(pods.size, never if _KIND in cluster.unavailable else free)
        positions, budgets = known.pairs(cluster, rows)
        if len(positions):
            is_ready = pods.numbers("ready", lambda each: each.pod.ready).take(rows[positions]) > 0
            needs_leave = is_ready | ~known.lets_unready_go.take(budgets)
            self._budget_of[rows[positions[needs_leave]]] = budgets[needs_leave]
            self._budget_of[rows[np.bincount(positions, minlength=len(rows)) > 1]] = never

    def copy(self) -> "Allowances":
        other = copy(self)
        other._left = self._left.copy()
        return other

    def allow_each(self, rows: Rows) -> Mask:
        allowed: Mask = self._left.take(self._budget_of.take(rows)) > 0
        return allowed

    def allow_all(self, rows: Rows) -> bool:
        budgets, counts = np.unique(self._budget_of.take(rows), return_counts=True)
        return bool((counts <= self._left.take(budgets)).all())

    def spend(self, rows: Rows) -> None:
        np.subtract.at(self._left, self._budget_of.take(rows), 1)


class DisruptionBudgets:
    """The budgets of some pods, as pairs of a pod and a budget. `gone` are the victims so far."""

    def __init__(self, cluster: Cluster, rows: Rows) -> None:
        """`rows` go from the most important pod to the least."""
        known, pods = _budgets_of(cluster, is_exact=False), cluster.pods
        self._allowed, self._size = known.allowed, pods.size
        # A stranded gang serves nobody, so its budget does not speak for it.
        rows = np.extract(pods.priorities().take(rows) != BELOW_ALL, rows)
        positions, self._budgets = known.pairs(cluster, rows)
        self._rows = rows[positions]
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
