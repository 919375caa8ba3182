"""What a GPU is worth under each of its names."""

import re
from collections.abc import Mapping
from functools import lru_cache

# GPUs are counted in parts, so many that both a seventh and a thousandth are whole numbers of them.
GPU_PARTS = 168_000
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")

# Tallies kept beside the real resources, in parts. No real resource has a space in its name.
MIG_GPUS = "mig gpus"  # the sum of the resources that name a MIG profile
DEVICE_GPUS = "device gpus"  # what devices are worth, less what they count for under another name
# What `gpu` adds up, with how many of each unit make one GPU.
GPU_UNITS = {**dict.fromkeys(GPU_RESOURCES, 1), MIG_GPUS: GPU_PARTS, DEVICE_GPUS: GPU_PARTS}

_MIG_RESOURCE = "nvidia.com/mig-"  # and a profile
# `3g.40gb` has three compute slices of a card, and `1c.3g.40gb` has one of those three.
_PROFILE = re.compile(r"(?:([1-7])c\.)?(([1-7])g\.[0-9]+gb)")
# A card has seven slices, except for the A30 and the RTX PRO 6000.
_OF_FOUR_SLICES = frozenset({"1g.6gb", "2g.12gb", "4g.24gb", "2g.48gb", "4g.96gb"})


def parts_of_profile(profile: str) -> int:
    """0 for what is no MIG profile."""
    if not (found := _PROFILE.match(profile)):
        return 0
    return GPU_PARTS * int(found[1] or found[3]) // (4 if found[2] in _OF_FOUR_SLICES else 7)


@lru_cache(maxsize=1024)
def parts_of_resource(name: str) -> int:
    """For one unit of it. 0 for a resource that is no GPU."""
    if name.startswith(_MIG_RESOURCE):
        return parts_of_profile(name.removeprefix(_MIG_RESOURCE))
    return GPU_PARTS * (name in GPU_RESOURCES)


def parts_among(amounts: Mapping[str, int]) -> int:
    """Of real resources, such as a pod's requests."""
    return sum(parts_of_resource(name) * amount for name, amount in amounts.items())


def mig_tally(amounts: Mapping[str, int]) -> dict[str, int]:
    parts = parts_among({k: v for k, v in amounts.items() if k.startswith(_MIG_RESOURCE)})
    return {MIG_GPUS: min(parts, 2**63 - 1)} if parts else {}
