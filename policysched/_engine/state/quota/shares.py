"""Each queue's fair share, and how far the queue is from it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from policysched._engine.state.quota.demand import QueueDemand
from policysched._engine.state.quota.division import Division, Family, family_of, tier_of
from policysched._model import (
    EMPTY,
    USUAL_RESOURCES,
    Cluster,
    Dictionary,
    Floats,
    Ledger,
    counted,
    in_pool,
    split_pool,
)

# Dividing takes time for each queue that it changes. Beyond a few, the next division waits for as
# many steps, or for this long for each.
_FEW_QUEUES, _SECONDS_PER_QUEUE = 32, 0.02
_LOOKS_LIKE_A_CHANGE = 8  # so many selectors, or unchanged queues, take about as long as one
_A_LITTLE = 1e-9  # so that of two queues that have nothing, the one with the larger share is first
_GRAIN = 2**20  # a share is a multiple of one over this, so that sums are exact


class Shares:
    def __init__(self, cluster: Cluster) -> None:
        self.demand = QueueDemand(cluster)
        self.outside_changes = 0  # of the placed pods that have no queue
        self._cluster = cluster
        self._queues = cluster.queues
        self._family: Family = {}
        self._divisions: dict[str, Division] = {}  # by resource
        self._cost = 0  # of the last division, in queues
        self._contended: dict[str, list[str]] = {}  # by queue: where it wants more than its share
        self._behind: dict[str, int] = {}
        self._leaves: set[str] = set()  # that have pods, of which `_names` adds the ancestors
        self._names: set[str] = set()
        self._capacities: tuple[object, dict[str, float]] = None, {}
        self._basis: tuple[object, ...] = ()
        self._waiting: frozenset[str] = frozenset()
        self._divided_at, self._changes_then, self._steps = -math.inf, 0, 0
        self._now, self._is_read = -math.inf, False
        self._changed: set[str] = set()  # since the last `refresh`
        self._surpluses = np.zeros(0), Dictionary()  # by code; NaN for those that are unknown

    def resources(self) -> list[str]:
        queues, pools = self._queues, self._cluster.pools.names
        return [*queues.resources, *(in_pool(e, pool) for e in queues.pooled for pool in pools)]

    def declare(self) -> None:
        self._basis, self._divided_at, self._steps = (), -math.inf, 0
        self._leaves, self._names, self._family, self._capacities = set(), set(), {}, (None, {})
        self._queues.shares, self._contended, self._behind = EMPTY, {}, {}
        self._divisions, self._cost = {}, 0
        self._surpluses[0].fill(np.nan)
        self.demand.tree_changed()

    def refresh(self, now: float, *, is_read: bool, at_once: bool = False) -> list[str]:
        """Returns the queues whose share, or place among their siblings, has changed.

        Unless `is_read`, dividing is put off until a choice of victims depends on it.
        """
        self.demand.expire(now)
        self._now, self._is_read, self._steps = now, is_read, self._steps + 1
        if at_once or (is_read and self._is_due()):
            self._bring_up_to_date()
        changed, self._changed = sorted(self._changed), set()
        return changed

    def is_idle_due(self) -> bool:
        """Where the clock stands still, as in a simulation, no pause would ever end."""
        return self._now == self._divided_at and self._is_read and self._is_stale()

    def next_deadline(self) -> float:
        due = self._divided_at + self._pause() if self._is_read and self._is_stale() else math.inf
        return min(due, self.demand.next_expiry())

    def queue_changed(self, name: str) -> None:
        surpluses, names = self._surpluses
        if 0 <= (code := names.find(name)) < len(surpluses):
            surpluses[code] = np.nan

    def turn_of(self, name: str, now: float) -> float:
        """Lower goes first: by its siblings that wait, and then by how much of its share it uses.

        What it holds now and its past usage count for half each.
        """
        queues = self._queues
        used = max(
            _ratio(
                (queues.requested(name, each) + queues.usage(name, each, now)) / 2 + _A_LITTLE,
                share,
            )
            for each, share in self._scarce(name)
        )
        behind = sum(self._behind.get(each, 0) for each in queues.tree.path(name))
        return behind + (used / (1 + used) if used < math.inf else 1) / 2

    def surpluses(self, names: Dictionary) -> Floats:
        """By the code of a queue's name: what it holds, as a multiple of its share."""
        if not self._is_read and self._is_due():
            self._bring_up_to_date()
            # A transaction may have taken out pods that have no queue, and will put them back.
            self.outside_changes += self._cluster.in_transaction
        known = self._surpluses[0] if self._surpluses[1] is names else np.zeros(0)
        surpluses = np.concatenate([known, np.full(len(names) - len(known), np.nan)])
        for code in np.flatnonzero(np.isnan(surpluses)).tolist():
            surpluses[code] = self._surplus_of(names.values[code])
        self._surpluses = surpluses, names
        return surpluses

    def held_outside(self) -> dict[str, float]:
        """By the pods that have no queue."""
        return {
            each: max(self._sum(each, attrgetter("requested")) - self._queues.total[each], 0)
            for each in self.resources()
        }

    def _surplus_of(self, name: str | None) -> float:
        if name is None:
            return 0
        held = ((self._queues.requested(name, each), share) for each, share in self._scarce(name))
        return max((_ratio(*each) for each in held if each[0]), default=0)

    def _scarce(self, name: str) -> Iterator[tuple[str, float]]:
        """The resources that a queue is judged by, each with its share."""
        shares = self._queues.shares.get(name, EMPTY)
        wanted = [each for each in USUAL_RESOURCES if each in shares]
        resources = self._contended.get(name) or wanted or USUAL_RESOURCES
        return ((each, shares.get(each, 0)) for each in resources)

    def _is_stale(self) -> bool:
        return self._basis != self._present_basis()

    def _is_due(self) -> bool:
        effort = self._steps + self.demand.changes - self._changes_then
        return effort > self._cost or self._now >= self._divided_at + self._pause()

    def _bring_up_to_date(self) -> None:
        if is_stale := self._is_stale():
            self._changed.update(self._divide())
        self._changed.update(self._requeue(has_divided=is_stale))

    def _pause(self) -> float:
        return self._cost * _SECONDS_PER_QUEUE

    def _present_basis(self) -> tuple[object, ...]:
        return self.demand.changes, self._cluster.nodes.version, self.outside_changes

    def _divide(self) -> list[str]:
        queues, demand, old_basis = self._queues, self.demand, self._basis
        self._basis, self._divided_at = self._present_basis(), self._now
        self._steps, self._changes_then = 0, demand.changes
        if self._capacities[0] != self._basis[1:]:
            self._capacities = self._basis[1:], self._to_divide()
        stale, demand.changed, seen = demand.changed, set(), set[str]()
        capacities = self._capacities[1]
        if demand.queues != self._leaves or capacities.keys() != self._divisions.keys():
            self._leaves = stale = set(demand.queues)
            self._names = {each for name in self._leaves for each in queues.tree.path(name)}
            self._family = family_of(queues.tree, list(self._names))
            self._divisions = {each: Division(self._family, each) for each in capacities}
            seen = self._names | queues.shares.keys()
        elif old_basis[1:2] != self._basis[1:2]:  # nodes decide which pools a pod may use
            stale = self._leaves
        wanted = {name: demand.of(name) for name in stale}
        for resource, division in self._divisions.items():
            amounts = {name: each.get(resource, 0) for name, each in wanted.items()}
            seen |= division.update(queues.tree, capacities[resource], amounts)
        kinds = sum(map(demand.kinds_in, stale))
        effort = max(len(seen), max(kinds, len(self._names)) // _LOOKS_LIKE_A_CHANGE)
        self._cost = max(effort - _FEW_QUEUES, 0)
        shares = queues.shares = dict(queues.shares)
        return [name for name in seen if self._take_over(name, shares)]

    def _take_over(self, name: str, shares: dict[str, Mapping[str, float]]) -> bool:
        """Returns whether the divisions have news for this queue."""
        old = shares.pop(name, None), self._contended.pop(name, None)
        self.queue_changed(name)
        if name in self._names:
            own = shares[name] = {}
            for resource, division in self._divisions.items():
                if (demand := division.demands.get(name)) is not None:
                    own[resource] = share = _rounded(division.shares[name], demand)
                    if share < demand and resource in self._queues.resources:
                        self._contended.setdefault(name, []).append(resource)
        return old != (shares.get(name), self._contended.get(name))

    def _to_divide(self) -> dict[str, float]:
        return {
            resource: max(self._offered(resource) - outside, 0)
            for resource, outside in self.held_outside().items()
        }

    def _offered(self, name: str) -> float:
        (resource, pool), nodes = split_pool(name), self._cluster.nodes
        total = self._sum(name, attrgetter("allocatable"))
        if resource != "gpu":
            return total
        among = nodes.present if pool is None else self._cluster.pools.nodes_in([pool])
        return total + nodes.spanning_gpus(among)

    def _requeue(self, *, has_divided: bool) -> Sequence[str]:
        """Counts, for each queue, the tiers of its siblings that wait and go before it."""
        waiting = self.demand.waiting.keys()
        if not self._queues.tree.has_tiers or (waiting == self._waiting and not has_divided):
            return ()
        old, self._behind, self._waiting = self._behind, {}, frozenset(waiting)
        for children in self._family.values():
            waiters = (each for each in children if each[0] in waiting)
            for ahead, (_, tier) in enumerate(groupby(waiters, lambda each: tier_of(each[1]))):
                self._behind.update({name: ahead for name, _ in tier if ahead})
        return sorted(waiting) if self._behind != old else ()

    def _sum(self, name: str, column: Callable[[Ledger], Floats]) -> float:
        resource, pool = split_pool(name)
        nodes = self._cluster.nodes
        amounts = counted(resource, lambda each: column(nodes.ledger(each)))
        return float(
            amounts.sum() if pool is None else amounts[self._cluster.pools.nodes_in([pool])].sum()
        )


def _rounded(part: float, demand: float) -> float:
    """Down, unless it falls short of a whole amount only by the error of dividing."""
    if math.isclose(part, demand):
        return demand
    return math.floor(part * (1 + 1e-12) * _GRAIN) / _GRAIN if part < _GRAIN else math.floor(part)


def _ratio(amount: float, share: float) -> float:
    return amount / share if share else math.inf
