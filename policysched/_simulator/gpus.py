"""Free and stranded GPUs, whether a device plugin hands them out or they are devices."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from policysched._model import (
    DEVICE_GPUS,
    GPU_PARTS,
    NO_ROWS,
    Amounts,
    ClusterReader,
    Floats,
    FrozenMap,
    Node,
    Pod,
    cards_of,
    parts_among,
    parts_of_resource,
    spanning_cards,
)


def size_of(pod: Pod) -> Amounts:
    """Its requests, with the GPUs of its claims. The pod must be as the engine has counted it."""
    claimed = pod.resources.charges.get(DEVICE_GPUS, 0)
    return FrozenMap({**pod.requests, DEVICE_GPUS: claimed}) if claimed > 0 else pod.requests


def as_gpus(parts: float) -> float:
    """A whole number stays an integer."""
    return round(parts / GPU_PARTS, 3) if parts % GPU_PARTS else int(parts // GPU_PARTS)


def free_amounts(cluster: ClusterReader, node: Node, resources: Iterable[str]) -> Counter[str]:
    """Of GPUs, only a device plugin's."""
    nodes = cluster.nodes
    row = nodes.row_of[node.name]
    counted = (e for e in resources if not parts_of_resource(e) or node.allocatable.get(e))
    return Counter({each: nodes.ledger(each).free.item(row) for each in counted})


class Parts(NamedTuple):
    """Of one node's GPUs that are devices."""

    total: int = 0
    free: tuple[int, ...] = ()  # of each


def device_parts(cluster: ClusterReader, nodes: Iterable[str]) -> dict[str, Parts]:
    """For those of the nodes that have any."""
    devices = cluster.devices
    if not devices.inventory.size:
        return {}
    cards = cards_of(devices.catalogue)
    free = cards.free(devices.catalogue, devices.occupancy(NO_ROWS, NO_ROWS, NO_ROWS))
    is_asked = np.zeros(cluster.nodes.size, np.bool_)
    is_asked[[cluster.nodes.row_of[name] for name in nodes]] = True
    asked = (is_asked.take(cards.nodes) & (cards.nodes >= 0)).nonzero()[0]
    found: dict[str, Parts] = {}
    for card in asked[np.argsort(free[asked])].tolist():
        name = cluster.nodes.names[cards.nodes[card]]
        total, others = found.get(name, Parts())
        found[name] = Parts(total + int(cards.parts[card]), (*others, int(free[card])))
    return found


def spanning_parts(cluster: ClusterReader) -> tuple[int, int]:
    """Of the GPUs that several nodes can reach: all the parts, and the free ones."""
    devices, nodes = cluster.devices, cluster.nodes
    if not nodes.spanning_gpus(nodes.present):
        return 0, 0
    cards, spanning = cards_of(devices.catalogue), spanning_cards(devices.catalogue).items()
    own = [card for each, found in spanning if nodes.reaching(each).any() for card in found]
    free = cards.free(devices.catalogue, devices.occupancy(NO_ROWS, NO_ROWS, NO_ROWS))
    return int(cards.parts[own].sum()), int(free[own].sum())


class GpuDemand:
    """The distinct sizes of the cluster's GPU pods."""

    def __init__(self, sizes: Collection[Amounts]) -> None:
        wanting = [{**e, "pods": 1} for e in sizes if parts_among(e) or DEVICE_GPUS in e]
        self.resources = sorted({name for size in wanting for name in size} - {DEVICE_GPUS})
        self._gpus = np.array([parts_among(size) for size in wanting], float)
        self._claimed = np.array([size.get(DEVICE_GPUS, 0) for size in wanting], float)
        rows = [[size.get(name, 0) for name in self.resources] for size in wanting]
        self._sizes = np.array(rows, float)

    def stranded(self, free: Counter[str], devices: Sequence[int] = ()) -> int:
        """The parts that stay free if the node is filled with the pod size that uses most of them.

        `free` has only a device plugin's GPUs, and `devices` has the free part of each other one.
        """
        gpus = parts_among({name: free[name] for name in self.resources})
        if not (len(self._sizes) and (gpus or any(devices))):
            return 0
        room = np.array([free[name] for name in self.resources], float)
        copies = np.full(self._sizes.shape, np.inf)
        np.floor_divide(room, self._sizes, out=copies, where=self._sizes > 0)
        usable = (copies.min(axis=1) * self._gpus)[self._claimed == 0].max(initial=0)
        stranded = max(gpus - int(usable), 0)
        if any(devices):
            others = [not parts_of_resource(name) for name in self.resources]
            stranded += self._stranded_parts(copies[:, others].min(axis=1), np.array(devices))
        return stranded

    def _stranded_parts(self, copies: Floats, free: Floats) -> int:
        parts = self._gpus + self._claimed
        as_shares = (free // parts[:, np.newaxis]).sum(axis=1)
        as_wholes = np.count_nonzero(free == GPU_PARTS) // np.ceil(parts / GPU_PARTS)
        fitting = np.minimum(copies, np.where(parts < GPU_PARTS, as_shares, as_wholes))
        return int(free.sum() - (fitting * parts).max())
