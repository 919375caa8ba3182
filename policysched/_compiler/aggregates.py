"""`count` and `sum` over placed pods.

A sum is computed once from the pod table's columns, and cached. It is then updated from the table's
journal of placed and removed pods, as long as that gives exactly the same result as recomputing it.
A cluster-wide sum that only matches `p` to the pod by equalities is kept for all pods at once.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from math import inf, isnan, nan, ulp
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from policysched._compiler.domains import in_domains
from policysched._compiler.groups import GroupedSums
from policysched._compiler.numbers import finite
from policysched._compiler.scope import Compiled, Evaluate, Scope, Value, read_inputs
from policysched._language import Aggregate, Reads, fields, is_age, walk
from policysched._model import NO_ROWS, Floats, Move, Rows
from policysched._plugins import Attempt

_MANTISSA = 2.0**53
_CACHE_BYTES = 32 * 2**20
_ENTRY_BYTES = 8192  # charged beside an entry's column, which bounds their number at 4,096
_ROWS_PER_MOVE = 256  # following one move takes about as long as this many rows of a column


@dataclass(slots=True)
class _Sums:
    stamp: Hashable  # all that they depend on, other than which pods are placed
    moves: int
    amounts: Value  # by node, by the code of a domain, or for the whole cluster a float
    domains: NDArray[Any] | None  # the code of each node's
    # Floats add exactly, in any order, while every term is a multiple of `grain` and `magnitude`
    # (the sum of their absolute values) is below 2**53 grains. Otherwise `magnitude` is infinite.
    grain: float
    magnitude: float


SumCache = LRUCache[Hashable, _Sums]


def new_sum_cache() -> SumCache:
    return LRUCache(_CACHE_BYTES, lambda sums: _ENTRY_BYTES + getattr(sums.amounts, "nbytes", 0))


class Summation:
    def __init__(
        self,
        expr: Aggregate,
        value: Compiled,
        condition: Compiled,
        key: Compiled,
        cache: SumCache,
        queue_inputs: Iterable[Evaluate],
        groups: GroupedSums | None,
    ) -> None:
        self._over = expr.over
        self._value, self._condition, self._key = value.evaluate, condition.evaluate, key.evaluate
        self._inputs = tuple(dict.fromkeys((*value.inputs, *condition.inputs, *queue_inputs)))
        self._cache = cache
        self._groups = groups
        reads = [each.reads for each in fields.read_by(expr.value, expr.condition)]
        self._reads_nodes = expr.over == "domain" or any(Reads.ALL_NODES in e for e in reads)
        self._reads_namespaces = any(Reads.OTHER_POD | Reads.NAMESPACES in each for each in reads)
        reads += [each.reads for each in walk(expr.value, expr.condition) if is_age(each)]
        self._reads_ages = any(Reads.OTHER_POD | Reads.CLOCK in each for each in reads)

    def evaluate(self, scope: Scope) -> Value:
        attempt, label = scope.attempt, self._key(scope)
        if not attempt.view.is_actual:
            return self._in_what_if(attempt, label)
        if self._over != "domain":
            return self._cached(attempt)
        if label is None:
            return nan
        return self._cached(attempt, label).take(attempt.nodes.label(label).codes)

    def term(self, attempt: Attempt, move: Move) -> float:
        """What one pod adds to the sum."""
        scope = Scope(attempt, None, move)
        if not self._condition(scope):
            return 0.0
        value: float = self._value(scope)
        return 0.0 if isnan(value) else value

    def _in_what_if(self, attempt: Attempt, label: Value) -> Value:
        with np.errstate(all="ignore"):
            tally = attempt.view.tally(*self._terms(attempt))
            if self._over == "domain":
                return finite(in_domains(tally.in_domain, attempt, label))
            return finite(tally.on_node() if self._over == "node" else tally.in_cluster())

    def _terms(self, attempt: Attempt) -> tuple[Rows, Floats]:
        scope = Scope(attempt)
        condition = self._condition(scope)
        if type(condition) is bool:
            rows = np.arange(attempt.cluster.pods.size) if condition else NO_ROWS
        else:
            rows = condition.nonzero()[0]
        value = self._value(scope)
        terms = np.full(len(rows), value) if type(value) is float else value.take(rows)
        terms[np.isnan(terms)] = 0
        return rows, terms

    def _cached(self, attempt: Attempt, label: str | None = None) -> Value:
        cluster = attempt.cluster
        stamp = (
            cluster,
            self._over == "node" and cluster.nodes.size,
            self._reads_nodes and cluster.nodes.version,
            self._reads_namespaces and cluster.record_version("Namespace"),
            self._reads_ages and attempt.now,
        )
        if self._groups is not None:
            return self._groups.total(attempt, stamp)
        key = (self, label, read_inputs(self._inputs, Scope(attempt)))
        sums = self._cache.get(key)
        if sums is None or sums.stamp != stamp or not self._catch_up(sums, attempt):
            sums = self._cache[key] = self._compute(attempt, stamp, label)
        return sums.amounts

    def _compute(self, attempt: Attempt, stamp: Hashable, label: str | None) -> _Sums:
        rows, terms = self._terms(attempt)
        codes = None
        with np.errstate(all="ignore"):
            tally = attempt.view.tally(rows, terms)
            amounts = tally.in_cluster() if self._over == "cluster" else tally.shared
            if label is not None:
                domains = attempt.nodes.label(label)
                amounts, codes = tally.by_domain(domains), domains.codes
                amounts[0] = nan  # the nodes without the label
            magnitude = float(np.abs(terms).sum())
            grain = max(1.0, ulp(4 * magnitude))  # leaves room to grow
            grains = terms / grain
            if (grains != np.rint(grains)).any():
                magnitude = inf
        return _Sums(stamp, attempt.cluster.pods.moves, finite(amounts), codes, grain, magnitude)

    def _catch_up(self, sums: _Sums, attempt: Attempt) -> bool:
        """Applies the journal. Returns False, changing nothing, if the sums must be recomputed."""
        pods = attempt.cluster.pods
        missed = pods.moves - sums.moves
        if not missed:
            return True
        moves = None if missed > 8 + pods.size // _ROWS_PER_MOVE else pods.moves_since(sums.moves)
        if moves is None:
            return False
        amounts, magnitude = sums.amounts, sums.magnitude
        for move in moves:
            term = self.term(attempt, move)
            if not term:
                continue
            magnitude += move.sign * abs(term)
            if magnitude >= _MANTISSA * sums.grain or term % sums.grain:
                return False
            if self._over == "cluster":
                amounts += move.sign * term
            else:
                if amounts is sums.amounts:
                    amounts = amounts.copy()  # an earlier caller may still hold it
                at = move.node_row if sums.domains is None else sums.domains[move.node_row]
                amounts[at] += move.sign * term
        sums.moves, sums.amounts, sums.magnitude = pods.moves, amounts, magnitude
        return True
