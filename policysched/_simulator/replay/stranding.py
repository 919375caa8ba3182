"""Stranded GPUs over time, and each job's part in them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from policysched._model import Amounts, NodeTable
from policysched._simulator.summary import GpuDemand


@dataclass(slots=True)
class _Meter:
    """A node's stranded GPUs are shared equally among the pods on it."""

    at: float
    pods: int = 0
    stranded: int = 0
    seconds_each: float = 0.0  # the GPU-seconds of a pod that was there all along


class Stranding:
    def __init__(self, nodes: NodeTable, sizes: Collection[Amounts]) -> None:
        self.total = 0
        self._nodes = nodes
        self._meters: dict[str, _Meter] = {}
        self._changed: set[str] = set()
        demand = GpuDemand(sizes)
        self._resources = demand.resources
        self._stranded_by = lru_cache(65536)(
            lambda free: demand.stranded(Counter(dict(zip(self._resources, free, strict=True))))
        )

    def touch(self, node: str, now: float, more_pods: int = 0) -> float:
        """Call it whenever the node or its pods change. Returns the node's meter."""
        meter = self._meters.get(node) or self._meters.setdefault(node, _Meter(now))
        if meter.pods:
            meter.seconds_each += meter.stranded * (now - meter.at) / meter.pods
        meter.at = now
        meter.pods += more_pods
        self._changed.add(node)
        return meter.seconds_each

    def settle(self) -> None:
        """Call it before time moves on."""
        nodes = self._nodes
        for name in self._changed:
            stranded = 0
            if nodes.get(name):
                row = nodes.row_of[name]
                free = [nodes.ledger(each).free.item(row) for each in self._resources]
                stranded = self._stranded_by(tuple(free))
            self.total += stranded - self._meters[name].stranded
            self._meters[name].stranded = stranded
        self._changed.clear()
