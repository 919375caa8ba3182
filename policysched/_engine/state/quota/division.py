"""Dividing one resource into fair shares, from the top of the tree down."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from policysched._model import QueueSpec, QueueTree, over_all_pools, split_pool

Family = Mapping[str | None, Sequence[tuple[str, QueueSpec]]]  # each parent's children, by tier


def tier_of(spec: QueueSpec) -> tuple[float, bool]:
    """Among siblings, a lower tier gets all that it wants before a higher one gets any."""
    return -spec.priority, spec.weight == 0


def family_of(tree: QueueTree, names: Sequence[str]) -> Family:
    """`names` must include their ancestors."""
    family: dict[str | None, list[tuple[str, QueueSpec]]] = {}
    specs = [(name, spec) for name in names if (spec := tree.spec(name))]
    for name, spec in sorted(specs, key=lambda each: (tier_of(each[1]), each[0])):
        family.setdefault(spec.parent, []).append((name, spec))
    return family


class Division:
    """One resource's shares. Only the parents beneath which something has changed divide again."""

    def __init__(self, family: Family, resource: str) -> None:
        self.shares: dict[str, float] = {}  # of the queues that want some
        self.demands: dict[str, float] = {}  # what is wanted beneath each, up to its limits
        self._family, self._resource = family, resource
        self._plain, self._pool = split_pool(resource)
        self._wanted: dict[str, float] = {}  # by each queue's own pods
        self._capacity = 0.0

    def update(self, tree: QueueTree, capacity: float, wanted: Mapping[str, float]) -> set[str]:
        """`wanted` needs only the queues that have changed. Returns those with new figures."""
        news = {name: each for name, each in wanted.items() if each != self._wanted.get(name, 0)}
        self._wanted.update(news)
        stale = {each for name in news for each in tree.path(name)}
        seen: set[str] = set()
        if stale or capacity != self._capacity:
            self._capacity = capacity
            self._add_up(None, stale)
            self._hand_out(None, capacity, stale, seen)
        return seen

    def _add_up(self, parent: str | None, stale: set[str]) -> float:
        children = self._family.get(parent, ())
        for name, spec in children:
            if name not in stale:
                continue
            beneath = self._add_up(name, stale) if name in self._family else 0
            if demand := self._wanted.get(name, 0) + beneath:
                limits = spec.limit.get(self._resource, demand), spec.limit.get(self._plain, demand)
                self.demands[name] = min(demand, *limits)
            else:
                self.demands.pop(name, None)
        return sum(self.demands.get(name, 0) for name, _ in children)

    def _hand_out(self, parent: str | None, amount: float, stale: set[str], seen: set[str]) -> None:
        children = self._family.get(parent, ())
        parts = self._parts([each for each in children if each[0] in self.demands], amount)
        for name, _ in children:
            old, new = self.shares.pop(name, None), parts.get(name)
            if new is not None:
                self.shares[name] = new
            if old != new or name in stale:
                seen.add(name)
                if name in self._family:
                    self._hand_out(name, new or 0, stale, seen)

    def _parts(self, children: Sequence[tuple[str, QueueSpec]], amount: float) -> dict[str, float]:
        demands = {name: self.demands[name] for name, _ in children}
        if sum(demands.values()) <= amount:
            return demands
        parts = dict.fromkeys(demands, 0.0)
        promised = {name: each for name, spec in children if (each := self._guaranteed(spec))}
        amount = _fill(parts, promised, {e: min(promised[e], demands[e]) for e in promised}, amount)
        for _, tier in groupby(children, lambda each: tier_of(each[1])):
            weights = {name: spec.weight or 1 for name, spec in tier}
            amount = _fill(parts, weights, {e: demands[e] - parts[e] for e in weights}, amount)
        return parts

    def _guaranteed(self, spec: QueueSpec) -> float:
        if self._pool:
            return spec.guarantee.get(self._resource, 0)
        return over_all_pools(spec.guarantee, self._plain) or 0


def _fill(
    parts: dict[str, float], weights: Mapping[str, float], wants: Mapping[str, float], amount: float
) -> float:
    """Returns what is left. Those who want least go first, so that what they leave is used."""
    weight = sum(weights.values())
    for name in sorted(weights, key=lambda each: wants[each] / weights[each]):
        part = min(wants[name], amount * min(weights[name] / weight, 1))
        parts[name] += part
        amount, weight = amount - part, max(weight - weights[name], 1e-12)
    return amount
