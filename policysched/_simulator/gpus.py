"""Free and stranded GPUs, whether a device plugin hands them out or they are devices."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np

from policysched._model import (
    DEVICE_GPUS,
    GPU_RESOURCES,
    NO_ROWS,
    Amounts,
    ClusterReader,
    Device,
    Floats,
    FrozenMap,
    Node,
    Pod,
)

WHOLE = 1000  # parts of a GPU are counted in thousandths


def size_of(pod: Pod) -> Amounts:
    """Its requests, with the GPUs of its claims. The pod must be as the engine has counted it."""
    claimed = pod.resources.charges.get(DEVICE_GPUS)
    return FrozenMap({**pod.requests, DEVICE_GPUS: claimed}) if claimed else pod.requests


def as_gpus(parts: int) -> float:
    """A whole number stays an integer."""
    return parts / WHOLE if parts % WHOLE else parts // WHOLE


def free_amounts(cluster: ClusterReader, node: Node, resources: Iterable[str]) -> Counter[str]:
    """Of GPUs, only a device plugin's."""
    nodes = cluster.nodes
    row = nodes.row_of[node.name]
    counted = (e for e in resources if e not in GPU_RESOURCES or node.allocatable.get(e))
    return Counter({each: nodes.ledger(each).free.item(row) for each in counted})


def free_parts(cluster: ClusterReader, nodes: Iterable[str]) -> dict[str, list[int]]:
    """For those of the nodes whose GPUs are devices: the free part of each."""
    devices, inventory = cluster.devices, cluster.devices.inventory
    if not inventory.size:
        return {}
    is_asked = np.isin(inventory.node_rows, [cluster.nodes.row_of[name] for name in nodes])
    rows = np.flatnonzero(is_asked & devices.catalogue.is_gpu())
    occupancy = devices.occupancy(NO_ROWS, NO_ROWS, NO_ROWS)
    used = occupancy.is_taken.take(rows).astype(np.float64)
    for name in occupancy.capacities:
        capacity = np.fmax(inventory.capacity(name).take(rows), 1)
        np.fmax(used, occupancy.used(name).take(rows) / capacity, out=used)
    by_gpu: dict[str, Counter[Hashable]] = {}
    for row, part in zip(rows.tolist(), used * inventory.weights().take(rows), strict=True):
        device = inventory.device(row)
        by_gpu.setdefault(device.node, Counter())[_gpu_of(device)] += int(part * WHOLE + 1e-3)
    return {
        node: sorted(max(WHOLE - part, 0) for part in parts.values())
        for node, parts in by_gpu.items()
    }


def _gpu_of(device: Device) -> Hashable:
    """The partitions of one GPU share a counter set."""
    return (*device.id[:2], device.counters[0][0]) if device.counters else device.id


def plugin_gpus(amounts: Mapping[str, int]) -> int:
    return sum(amounts.get(name, 0) for name in GPU_RESOURCES)


class GpuDemand:
    """The distinct sizes of the cluster's GPU pods."""

    def __init__(self, sizes: Collection[Amounts]) -> None:
        wanting = [{**e, "pods": 1} for e in sizes if plugin_gpus(e) or DEVICE_GPUS in e]
        self.resources = sorted({name for size in wanting for name in size} - {DEVICE_GPUS})
        self._gpus = np.array([plugin_gpus(size) for size in wanting], float)
        self._claimed = np.array([size.get(DEVICE_GPUS, 0) for size in wanting], float)
        rows = [[size.get(name, 0) for name in self.resources] for size in wanting]
        self._sizes = np.array(rows, float)

    def stranded(self, free: Counter[str], devices: Sequence[int] = ()) -> int:
        """The parts that stay free if the node is filled with the pod size that uses most of them.

        `free` has only a device plugin's GPUs, and `devices` has the free part of each other one.
        """
        gpus = sum(free[name] for name in GPU_RESOURCES if name in self.resources)
        if not (len(self._sizes) and (gpus or any(devices))):
            return 0
        room = np.array([free[name] for name in self.resources], float)
        copies = np.full(self._sizes.shape, np.inf)
        np.floor_divide(room, self._sizes, out=copies, where=self._sizes > 0)
        usable = (copies.min(axis=1) * self._gpus)[self._claimed == 0].max(initial=0)
        stranded = max(gpus - int(usable), 0) * WHOLE
        if any(devices):
            others = [name not in GPU_RESOURCES for name in self.resources]
            stranded += self._stranded_parts(copies[:, others].min(axis=1), np.array(devices))
        return stranded

    def _stranded_parts(self, copies: Floats, free: Floats) -> int:
        parts = self._gpus * WHOLE + self._claimed
        as_shares = (free // parts[:, np.newaxis]).sum(axis=1)
        as_wholes = np.count_nonzero(free == WHOLE) // np.ceil(parts / WHOLE)
        fitting = np.minimum(copies, np.where(parts < WHOLE, as_shares, as_wholes))
        return int(free.sum() - (fitting * parts).max())
