"""Brings another project's amounts to what ours mean, and to what our trees allow."""

from collections.abc import Collection, Mapping
from fractions import Fraction

from policysched._importer.queues.declarations import (
    GPU,
    VENDORS,
    Amounts,
    Declaration,
    children_of,
)
from policysched._importer.settings import Setting

_STEPS = {"cpu": Fraction(1, 1000), "memory": Fraction(10**6)}  # to which a share is rounded down


def read_amounts(resources: Setting) -> Amounts:
    return {
        Setting(each.document, name, each.path).name(): each.quantity()
        for name, each in resources.entries().items()
    }


def gpu_aliases(named_at: Mapping[str, Setting]) -> dict[str, str]:
    """Only `gpu` counts claims too, but it counts every vendor's as one."""
    vendors = [each for each in VENDORS if each in named_at]
    if len(vendors) < 2:
        return dict.fromkeys(vendors, GPU)
    named_at[vendors[-1]].warn(
        f"{' and '.join(vendors)} both have quotas, so GPUs that pods get by a claim count in none"
    )
    return {}


def settle(queues: Collection[Declaration]) -> None:
    """For queues whose amounts name no pool."""
    named_at = {name: e.origin["spec"] for e in queues for name in e.guarantee | e.limit}
    aliases = gpu_aliases(named_at)
    # A guarantee does not count what it leaves out, so it has to say 0 of a device that others get.
    devices = [
        name for name in named_at if "/" in name and any(name in e.guarantee for e in queues)
    ]
    children = children_of(queues)
    for queue in queues:
        if queue.guarantee and not children[queue.name]:
            queue.guarantee |= {e: Fraction(0) for e in devices if e not in queue.guarantee}
        queue.guarantee, queue.limit, queue.keep = (
            {aliases.get(name, name): amount for name, amount in each.items()}
            for each in (queue.guarantee, queue.limit, queue.keep)
        )
    for name in named_at:
        _fit(aliases.get(name, name), children)


def _fit(resource: str, children: Mapping[str | None, list[Declaration]]) -> None:
    """Lowers each guarantee to its queue's limit, and siblings' in proportion to their parent's."""

    def wanted(queue: Declaration) -> Fraction:
        below = sum(map(wanted, children[queue.name]), Fraction(0))
        own = queue.guarantee.get(resource, below)
        return min(own, queue.limit.get(resource, own))

    def give(queue: Declaration, amount: Fraction) -> None:
        if amount < wanted(queue) and resource in queue.guarantee:
            queue.origin["spec"].warn(
                f"its {resource} and its siblings' add up to more than {queue.parent} has, "
                "so their guarantees are scaled down"
            )
        elif amount < queue.guarantee.get(resource, 0):
            queue.origin["spec"].warn(
                f"the guarantee of {resource} is lowered to the queue's limit"
            )
        for amounts in (queue.guarantee, queue.keep):
            if resource in amounts:
                amounts[resource] = min(amounts[resource], amount)
        asked, step = sum(map(wanted, children[queue.name])), _STEPS.get(resource, Fraction(1))
        for child in children[queue.name]:
            own = wanted(child)
            give(child, own if asked <= amount else own * amount / asked // step * step)

    for top in children[None]:
        give(top, wanted(top))
