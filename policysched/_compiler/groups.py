"""Cluster-wide sums for every group of pods at once, such as each team's GPUs.

The placed pods are sorted by group once. From then on, each pod that comes or goes is added to its
own group, so the cost of an answer depends neither on how many groups there are nor on when this
one was last asked for. Totals are exact, and rounded only when they are read.
"""

from collections.abc import Callable, Hashable
from fractions import Fraction
from math import isnan, nan

import numpy as np

from policysched._compiler.conditions import Conjuncts, conjuncts_of, reads_only_other
from policysched._compiler.scope import Compiled, Evaluate, Scope, Value, read_inputs
from policysched._language import Aggregate, Expr
from policysched._model import Coded, Dictionary, Floats, Rows
from policysched._plugins import Attempt

_Group = tuple[Hashable, ...]
_Exact = int | Fraction


class _SortedTerms:
    """What each pod added to the sum at one moment, in the order of their groups."""

    def __init__(self, keys: list[Value], rows: Rows, terms: Floats) -> None:
        self._dictionaries: list[Dictionary | None] = []
        columns = []
        for key in keys:
            column = key if isinstance(key, Coded | np.ndarray) else _repeated(key, rows)
            self._dictionaries.append(column.dictionary if isinstance(column, Coded) else None)
            values = column.codes if isinstance(column, Coded) else column
            columns.append(values.take(rows).astype(np.float64))
        order = np.lexsort(columns[::-1])
        self._columns = [column.take(order) for column in columns]
        self._terms = terms.take(order)
        self._totals: dict[_Group, _Exact] = {}

    def total(self, group: _Group) -> _Exact:
        total = self._totals.get(group)
        if total is None:
            terms = self._terms_of(group).tolist()
            total = sum(map(_exact, terms))
            if terms:  # any number of empty groups may be asked for
                self._totals[group] = total
        return total

    def _terms_of(self, group: tuple[Value, ...]) -> Floats:
        start, stop = 0, len(self._terms)
        for value, column, dictionary in zip(group, self._columns, self._dictionaries, strict=True):
            wanted = float(value if dictionary is None else dictionary.find(value))
            part = column[start:stop]
            stop = start + int(part.searchsorted(wanted, "right"))
            start += int(part.searchsorted(wanted, "left"))
        return self._terms[start:stop]


class GroupedSums:
    def __init__(
        self, conjuncts: Conjuncts, value: Evaluate, compile_part: Callable[[Expr], Compiled]
    ) -> None:
        self._value = value
        self._of_other = [compile_part(each.of_other).evaluate for each in conjuncts.equalities]
        self._wanted = [compile_part(each.wanted).evaluate for each in conjuncts.equalities]
        self._on_other = [compile_part(each).evaluate for each in conjuncts.on_other]
        self._without_other = [compile_part(each).evaluate for each in conjuncts.without_other]
        self._stamp: Hashable = None
        self._moves = 0
        self._sorted: _SortedTerms
        self._added: dict[_Group, _Exact] = {}  # since the terms were sorted

    def total(self, attempt: Attempt, stamp: Hashable) -> float:
        """`stamp` stands for all that the sums depend on, other than which pods are placed."""
        scope = Scope(attempt)
        group = read_inputs(self._wanted, scope)
        if None in group or not all(holds(scope) for holds in self._without_other):
            return 0.0
        if stamp != self._stamp or not self._catch_up(attempt):
            self._sorted, self._added = self._sort(scope), {}
        self._stamp, self._moves = stamp, attempt.cluster.pods.moves
        try:
            return float(self._sorted.total(group) + self._added.get(group, 0))
        except OverflowError:
            return nan

    def _sort(self, scope: Scope) -> _SortedTerms:
        pods = scope.attempt.cluster.pods
        terms = np.broadcast_to(self._value(scope), pods.size)
        adds = pods.counted & (np.abs(terms) > 0)  # false where the value is missing
        for holds in self._on_other:
            adds &= holds(scope)
        rows = adds.nonzero()[0]
        return _SortedTerms([read(scope) for read in self._of_other], rows, terms[rows])

    def _catch_up(self, attempt: Attempt) -> bool:
        moves = attempt.cluster.pods.moves_since(self._moves)
        if moves is None:
            return False
        self._stamp = None  # in case an error leaves the moves half applied
        for move in moves:
            scope = Scope(attempt, None, move)
            term = self._value(scope)
            if term and not isnan(term) and all(holds(scope) for holds in self._on_other):
                group = read_inputs(self._of_other, scope)
                if added := self._added.pop(group, 0) + move.sign * _exact(term):
                    self._added[group] = added
        return True


def grouped_sums(
    expr: Aggregate, value: Evaluate, compile_part: Callable[[Expr], Compiled]
) -> GroupedSums | None:
    """None unless equalities are all that ties what a pod adds to the pod that asks."""
    conjuncts = conjuncts_of(expr.condition)
    if expr.over != "cluster" or conjuncts.rest or not conjuncts.equalities:
        return None
    if expr.value is not None and not reads_only_other(expr.value):
        return None
    return GroupedSums(conjuncts, value, compile_part)


def _exact(term: float) -> _Exact:
    return int(term) if term.is_integer() else Fraction(term)


def _repeated(value: Hashable, rows: Rows) -> Coded:
    """A column for a value that is the same for every pod."""
    dictionary = Dictionary()
    return Coded(np.full(rows.max(initial=0) + 1, dictionary.encode(value)), dictionary)
