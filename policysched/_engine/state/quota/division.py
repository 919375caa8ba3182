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


def divide(
    family: Family, resource: str, capacity: float, wanted: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, float]]:
    """Each queue's share, and its demand: what is wanted beneath it, up to its limits."""
    plain, pool = split_pool(resource)
    demands: dict[str, float] = {}
    shares: dict[str, float] = {}

    def add_up(parent: str | None) -> float:
        total = 0.0
        for name, spec in family.get(parent, ()):
            demand = wanted.get(name, 0) + (add_up(name) if name in family else 0)
            if demand:
                demands[name] = min(
                    demand, spec.limit.get(resource, demand), spec.limit.get(plain, demand)
                )
                total += demands[name]
        return total

    def guaranteed(spec: QueueSpec) -> float:
        return (
            spec.guarantee.get(resource, 0) if pool else over_all_pools(spec.guarantee, plain) or 0
        )

    def fill(weights: Mapping[str, float], wants: Mapping[str, float], amount: float) -> float:
        """Returns what is left. Those who want least go first, so that what they leave is used."""
        weight = sum(weights.values())
        for name in sorted(weights, key=lambda each: wants[each] / weights[each]):
            part = min(wants[name], amount * min(weights[name] / weight, 1))
            shares[name] += part
            amount, weight = amount - part, max(weight - weights[name], 1e-12)
        return amount

    def hand_out(parent: str | None, amount: float) -> None:
        children = [each for each in family[parent] if each[0] in demands]
        shares.update({name: 0 for name, _ in children})
        promised = {name: each for name, spec in children if (each := guaranteed(spec))}
        amount = fill(promised, {e: min(promised[e], demands[e]) for e in promised}, amount)
        for _, tier in groupby(children, lambda each: tier_of(each[1])):
            weights = {name: spec.weight or 1 for name, spec in tier}
            amount = fill(weights, {e: demands[e] - shares[e] for e in weights}, amount)
        for name, _ in children:
            if name in family:
                hand_out(name, shares[name])

    total = add_up(None) if wanted else 0
    if not total or (total <= capacity and len(family) == 1):
        return demands, demands
    hand_out(None, capacity)
    return shares, demands
