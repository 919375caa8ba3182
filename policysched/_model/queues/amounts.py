"""The resources that queues count. One that is counted in a pool, as `gpu in h100`, is one more."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from policysched._model.objects.gpus import GPU_PARTS, GPU_UNITS, parts_of_resource
from policysched._model.objects.pod import Pod

# Counted for every queue, beside the resources that a bundle names. `gpu` is any vendor's.
USUAL_RESOURCES = ("cpu", "memory", "gpu")


def in_pool(resource: str, pool: str | None) -> str:
    return resource if pool is None else f"{resource} in {pool}"


def split_pool(name: str) -> tuple[str, str | None]:
    """The inverse of `in_pool`. No real resource has a space in its name."""
    resource, _, pool = name.partition(" in ")
    return resource, pool or None


def is_gpu(name: str) -> bool:
    resource, _ = split_pool(name)
    return resource == "gpu" or parts_of_resource(resource) > 0


def over_all_pools(amounts: Mapping[str, float], resource: str) -> float | None:
    """The amount that is named for no pool, or else the sum over pools. None if there is none."""
    if resource in amounts:
        return amounts[resource]
    parts = [amount for name, amount in amounts.items() if split_pool(name)[0] == resource]
    return sum(parts) if parts else None


def counted(resource: str, read: Callable[[str], Any]) -> Any:
    """A resource as queues count it, given how to read an amount, or a column, of a real one."""
    if resource != "gpu":
        return read(resource)
    return sum(read(name) / unit for name, unit in GPU_UNITS.items())


def amount_of(pod: Pod, resource: str) -> int:
    """For a share of a GPU it is a float all the same, rounded down so that its sums are exact."""
    charges, claimed = pod.resources.charges, pod.resources.claimed
    if resource == "gpu":
        if charges.keys().isdisjoint(GPU_UNITS):
            return 0
        parts = sum([charges.get(e, 0) * GPU_PARTS // unit for e, unit in GPU_UNITS.items()])
    elif resource in claimed:
        parts = charges.get(resource, 0) * GPU_PARTS + claimed[resource]
    else:
        return charges.get(resource, 0)
    whole, part = divmod(parts, GPU_PARTS)
    return cast(int, whole + (part << 32) // GPU_PARTS / 2**32) if part else whole
