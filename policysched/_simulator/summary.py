"""A simulation's totals: how full each node is, which GPUs are stranded, and why pods wait."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from policysched._model import GPU_RESOURCES, ClusterReader, Node, Object, Pod
from policysched._simulator.simulation import Outcome

_FIRST = ("cpu", "memory", "pods")
_COUNT = re.compile(r"(?<![^ ])[0-9]+ ")


@dataclass(frozen=True, slots=True)
class Allocation:
    """In the scheduler's units: millicores for CPU."""

    resource: str
    requested: int
    allocatable: int


@dataclass(frozen=True, slots=True)
class NodeLoad:
    node: Node
    requested: Counter[str]
    free_gpus: int
    stranded_gpus: int

    def of(self, resource: str) -> Allocation:
        allocatable = self.node.allocatable.get(resource, 0)
        return Allocation(resource, self.requested[resource], allocatable)


@dataclass(frozen=True, slots=True)
class Usage:
    nodes: list[NodeLoad]
    totals: list[Allocation]

    @property
    def gpus(self) -> int:
        return sum(each.allocatable for each in self.totals if each.resource in GPU_RESOURCES)

    @property
    def free_gpus(self) -> int:
        return sum(each.free_gpus for each in self.nodes)

    @property
    def stranded_gpus(self) -> int:
        return sum(each.stranded_gpus for each in self.nodes)


def measure_usage(cluster: ClusterReader, objects: Sequence[Object]) -> Usage:
    requested: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for assigned in cluster.assigned_pods():
        requested[assigned.node].update(assigned.pod.requests)
        requested[assigned.node]["pods"] += 1
    demand = GpuDemand(
        {each.requests for each in objects if isinstance(each, Pod) and not each.finished}
    )
    loads = []
    for node in objects:
        if isinstance(node, Node):
            free = Counter(node.allocatable) - requested[node.name]
            loads.append(NodeLoad(node, requested[node.name], _gpus(free), demand.stranded(free)))
    return Usage(loads, _totals(loads))


def _totals(loads: Iterable[NodeLoad]) -> list[Allocation]:
    allocatable: Counter[str] = Counter()
    requested: Counter[str] = Counter()
    for each in loads:
        allocatable.update(each.node.allocatable)
        requested.update(each.requested)
    present = allocatable + requested
    names = [*(name for name in _FIRST if name in present), *sorted(present.keys() - _FIRST)]
    return [Allocation(name, requested[name], allocatable[name]) for name in names]


def _gpus(amounts: Mapping[str, int]) -> int:
    return sum(amounts.get(name, 0) for name in GPU_RESOURCES)


class GpuDemand:
    """The distinct requests of the cluster's GPU pods."""

    def __init__(self, requests: Collection[Mapping[str, int]]) -> None:
        sizes = [{**each, "pods": 1} for each in requests if _gpus(each)]
        self.resources = sorted({name for size in sizes for name in size})
        self._gpus = np.array([_gpus(size) for size in sizes], float)
        rows = [[size.get(name, 0) for name in self.resources] for size in sizes]
        self._sizes = np.array(rows, float)

    def stranded(self, free: Counter[str]) -> int:
        """The GPUs that stay free if the node is filled with the pod size that uses most GPUs."""
        gpus = sum(free[name] for name in GPU_RESOURCES if name in self.resources)
        if not gpus:
            return 0
        room = np.array([free[name] for name in self.resources], float)
        copies = np.full(self._sizes.shape, np.inf)
        np.floor_divide(room, self._sizes, out=copies, where=self._sizes > 0)
        return max(gpus - int((copies.min(axis=1) * self._gpus).max()), 0)


def gist_of(message: str) -> frozenset[str]:
    return frozenset(re.split(r"[,.:;](?: |$)", _COUNT.sub("", message)))


def group_waiting(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    """Pods whose messages differ only in their counts, the largest group first."""
    groups: defaultdict[tuple[str | None, frozenset[str]], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.node is None:
            groups[outcome.reason, gist_of(outcome.message or "")].append(outcome)
    return sorted(groups.values(), key=len, reverse=True)
