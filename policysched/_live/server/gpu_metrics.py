"""Free and stranded GPUs, as `simulate` reports them."""

import asyncio
import time
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple, TypeVar

from prometheus_client.core import GaugeMetricFamily, Metric

from policysched._engine import Engine
from policysched._model import (
    DEVICE_GPUS,
    GPU_RESOURCES,
    Amounts,
    FrozenMap,
    parts_among,
    parts_of_resource,
)
from policysched._simulator import (
    GpuDemand,
    Parts,
    as_gpus,
    device_parts,
    free_amounts,
    size_of,
    spanning_parts,
)

T = TypeVar("T")

_MOST_SIZES = 1000
_PODS_A_STEP, _NODES_A_STEP = 500, 50
_REST_PER_SECOND_OF_WORK = 100
_NOT_OFFERED = "(not offered)"


class GpuCount(NamedTuple):
    allocatable: float
    free: float
    stranded: float


_MEANINGS = {
    "allocatable": "The GPUs of all nodes, from a device plugin or as devices.",
    "free": "Those that no placed pod has.",
    "stranded": "The free ones that none of the cluster's sizes of GPU pod could use.",
}


class GpuMetrics:
    """A count reads every pod and node, so a scrape only starts one, and serves the last."""

    def __init__(self) -> None:
        self._latest: GpuCount | None = None
        self._counting: asyncio.Task[None] | None = None
        self._rested_at = 0.0

    def refresh(self, engine: Engine) -> None:
        is_idle = self._counting is None or self._counting.done()
        if is_idle and time.monotonic() >= self._rested_at:
            self._counting = asyncio.create_task(self._count(engine))

    def collect(self) -> Iterator[Metric]:
        if latest := self._latest:
            for name, value in latest._asdict().items():
                yield GaugeMetricFamily(f"policysched_{name}_gpus", _MEANINGS[name], value=value)

    async def _count(self, engine: Engine) -> None:
        worked, resumed = 0.0, time.thread_time()
        for count in count_gpus(engine):
            self._latest = count or self._latest
            worked += time.thread_time() - resumed
            await asyncio.sleep(0)
            resumed = time.thread_time()
        self._rested_at = time.monotonic() + worked * _REST_PER_SECOND_OF_WORK


def count_gpus(engine: Engine) -> Iterator[GpuCount | None]:
    """Yields None after each short step, when the cluster may change, and at last the count."""
    cluster, nodes = engine.cluster, engine.cluster.nodes
    if not (nodes.total_gpus() or cluster.devices.inventory.size):
        yield GpuCount(0, 0, 0)
        return
    sizes: Counter[Amounts] = Counter()
    for pods in _batches(list(engine.pods()), _PODS_A_STEP):
        found = (size_of(pod) for pod in pods if not pod.finished)
        sizes.update(size for size in found if parts_among(size) or DEVICE_GPUS in size)
        yield None
    known = {*nodes.offered_resources(), *GPU_RESOURCES, DEVICE_GPUS}
    demand = GpuDemand({_folded(size, known) for size, _ in sizes.most_common(_MOST_SIZES)})
    resources = {*demand.resources, *filter(parts_of_resource, known)}
    (allocatable, free), stranded = spanning_parts(cluster), 0
    for names in _batches(list(nodes.row_of), _NODES_A_STEP):
        yield None
        present = [node for name in names if (node := nodes.get(name))]
        devices = device_parts(cluster, (node.name for node in present))
        for node in present:
            total, parts = devices.get(node.name, Parts())
            if gpus := parts_among(node.allocatable) + total:
                room = free_amounts(cluster, node, resources)
                allocatable += gpus
                free += parts_among(room) + sum(parts)
                stranded += demand.stranded(room, parts)
    yield GpuCount(as_gpus(allocatable), as_gpus(free), as_gpus(stranded))


def _folded(size: Amounts, known: Container[str]) -> Amounts:
    """Tenants can make up resources. Those that no node offers all count as one."""
    return FrozenMap({k if k in known else _NOT_OFFERED: v for k, v in size.items() if v})


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
