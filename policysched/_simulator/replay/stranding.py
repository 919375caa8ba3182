"""Stranded GPUs over time, and each job's part in them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from policysched._model import GPU_PARTS, Amounts, ClusterReader
from policysched._simulator.gpus import GpuDemand, Parts, device_parts, free_amounts


@dataclass(slots=True)
class _Meter:
    """A node's stranded GPUs are shared equally among the pods on it."""

    at: float
    pods: int = 0
    stranded: int = 0  # in `GPU_PARTS`
    seconds_each: float = 0.0  # the GPU-seconds of a pod that was there all along


class Stranding:
    def __init__(
        self, cluster: ClusterReader, sizes: Collection[Amounts], down: Collection[str]
    ) -> None:
        self._cluster = cluster
        self._down = down
        self._parts = 0
        self._meters: dict[str, _Meter] = {}
        self._changed: set[str] = set()
        self._sizes = set(sizes)
        self._stranded_by = lru_cache(65536)(self._work_out)
        self._demand = GpuDemand(self._sizes)

    @property
    def total(self) -> float:
        return self._parts / GPU_PARTS

    def learn(self, size: Amounts, now: float) -> None:
        """How many GPUs a claim asks for shows only once it meets the cluster's devices."""
        if size not in self._sizes:
            self._sizes.add(size)
            self._demand = GpuDemand(self._sizes)
            self._stranded_by.cache_clear()
            for name in self._meters:
                self.touch(name, now)

    def touch(self, node: str, now: float, more_pods: int = 0) -> float:
        """Call it whenever the node or its pods change. Returns the node's meter."""
        meter = self._meters.get(node) or self._meters.setdefault(node, _Meter(now))
        if meter.pods:
            meter.seconds_each += meter.stranded / GPU_PARTS * (now - meter.at) / meter.pods
        meter.at = now
        meter.pods += more_pods
        self._changed.add(node)
        return meter.seconds_each

    def settle(self) -> None:
        """Call it before time moves on."""
        nodes, resources = self._cluster.nodes, self._demand.resources
        devices = (
            device_parts(self._cluster, filter(nodes.get, self._changed)) if self._changed else {}
        )
        for name in self._changed:
            stranded = 0
            if (node := nodes.get(name)) and name not in self._down:
                free = free_amounts(self._cluster, node, resources).items()
                stranded = self._stranded_by(tuple(free), devices.get(name, Parts()).free)
            self._parts += stranded - self._meters[name].stranded
            self._meters[name].stranded = stranded
        self._changed.clear()

    def _work_out(self, free: tuple[tuple[str, int], ...], devices: tuple[int, ...]) -> int:
        return self._demand.stranded(Counter(dict(free)), devices)
