"""How a table's jobs ask for GPUs, which depends on how the cluster hands them out."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from policysched._model import (
    GPU_DRIVERS,
    GPU_RESOURCES,
    Alternative,
    ClaimSpec,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    Node,
    Object,
    Pod,
    PodClaim,
    Slice,
    Wanted,
)

NO_SHAREABLE_GPU = "no node has a GPU that can be shared, a device with allowMultipleAllocations"
_CLAIM = "gpu-share"
_PRODUCT_LABELS = {
    "nvidia.com/gpu": "nvidia.com/gpu.product",
    "amd.com/gpu": "amd.com/gpu.product-name",
}
_MIG_PROFILE = re.compile(r"[0-9]+g\.[0-9]+gb$")


class GpuSupply(NamedTuple):
    resource: str  # the vendor's of which the cluster has the most
    device_class: DeviceClass | None  # serves that resource where the GPUs are devices
    can_share: bool
    products: frozenset[str]  # the values of `product_label`
    offered: frozenset[str]  # the names of the nodes' resources

    @property
    def product_label(self) -> str:
        return _PRODUCT_LABELS[self.resource]

    def of_types(self, types: Sequence[str]) -> tuple[str, list[str]]:
        """The resource to ask for, and the products that will do if not all of them will."""
        for profile in filter(None, map(_MIG_PROFILE.search, types)):
            if (resource := f"nvidia.com/mig-{profile[0]}") in self.offered:
                return resource, []
        return self.resource, sorted(e for e in self.products if any(_is_a(e, t) for t in types))

    def sharing(self, pod: Pod, share: Fraction) -> tuple[Pod, DeviceClaim]:
        """The pod with a claim for a share of one GPU."""
        claim = DeviceClaim(
            kind=DeviceClaim.KIND,
            namespace=pod.namespace,
            name=_CLAIM,  # the same for all, so that they wait with the same message
            version="",
            uid="",
            spec=ClaimSpec(problem=NO_SHAREABLE_GPU),
        )
        if self.can_share and self.device_class:
            selectors = ("device.allowMultipleAllocations",)
            wanted = Wanted(self.device_class.name, selectors, fraction=float(share))
            spec = ClaimSpec((DeviceRequest("gpu", (Alternative("gpu", wanted, 1),)),))
            claim = replace(claim, name=f"{_CLAIM}-{pod.uid}", spec=spec, owner=pod.uid)
        return replace(pod, claims=(PodClaim("gpu", claim.name, bool(claim.owner)),)), claim


def gpu_supply(objects: Sequence[Object]) -> GpuSupply:
    slices = (e for e in objects if isinstance(e, Slice) and e.driver in GPU_DRIVERS)
    devices = [device for each in slices for device in each.devices]
    counts = Counter(each.id.driver for each in devices)
    nodes = [each for each in objects if isinstance(each, Node)]

    def total(name: str) -> int:
        return counts[_driver_of(name)] + sum(each.allocatable.get(name, 0) for each in nodes)

    resource = max(GPU_RESOURCES, key=total)
    driver = _driver_of(resource)
    products = frozenset(filter(None, (e.labels.get(_PRODUCT_LABELS[resource]) for e in nodes)))
    offered = frozenset(name for each in nodes for name, n in each.allocatable.items() if n)
    if not counts[driver]:
        return GpuSupply(resource, None, can_share=False, products=products, offered=offered)
    classes = [each for each in objects if isinstance(each, DeviceClass)]
    choices = [each for each in classes if each.extended_resource == resource]
    choices += [each for each in classes if each.name == driver]
    selectors = (f'device.driver == "{driver}"',)
    usual = DeviceClass(
        kind=DeviceClass.KIND, namespace="", name=driver, version="", selectors=selectors
    )
    own = (each.traits for each in devices if each.id.driver == driver)
    return GpuSupply(
        resource,
        replace(next(iter(choices), usual), extended_resource=resource),
        can_share=any(each.is_shareable and each.capacities for each in own),
        products=products,
        offered=offered,
    )


def _is_a(product: str, gpu_type: str) -> bool:
    """`a100_80` and `rtx2080ti` are found in the names that nodes have, and `a10` not in `A100`."""
    words = _words(product)
    names = {"".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)}
    return all(names & {word, f"{word}b", f"{word}gb"} for word in _words(gpu_type))


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def _driver_of(resource: str) -> str:
    """Such as `gpu.nvidia.com` for `nvidia.com/gpu`."""
    return ".".join(reversed(resource.split("/")))
