"""A simulation's totals: how full each node is, which GPUs are stranded, and why pods wait."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from policysched._engine import Engine
from policysched._model import Node, Object, Pod, parts_among, parts_of_resource
from policysched._simulator.gpus import (
    GpuDemand,
    Parts,
    as_gpus,
    device_parts,
    size_of,
    spanning_parts,
)
from policysched._simulator.simulation import Outcome

GPU_DEVICES = "gpu devices"  # stands beside the resources, for the GPUs that are devices
_FIRST = ("cpu", "memory", "pods")
_COUNT = re.compile(r"(?<![^ ])[0-9]+ ")


@dataclass(frozen=True, slots=True)
class Allocation:
    """In the scheduler's units: millicores for CPU."""

    resource: str
    requested: float
    allocatable: float


@dataclass(frozen=True, slots=True)
class NodeLoad:
    node: Node
    allocatable: Mapping[str, float]
    requested: Mapping[str, float]
    free_gpus: float
    stranded_gpus: float
    pool: str | None

    def of(self, resource: str) -> Allocation:
        allocatable = self.allocatable.get(resource, 0)
        return Allocation(resource, self.requested.get(resource, 0), allocatable)


@dataclass(frozen=True, slots=True)
class Usage:
    nodes: list[NodeLoad]
    totals: list[Allocation]
    gpus: float
    free_gpus: float
    stranded_gpus: float


def measure_usage(engine: Engine, objects: Sequence[Object]) -> Usage:
    cluster = engine.cluster
    requested: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for assigned in cluster.assigned_pods():
        requested[assigned.node].update(assigned.pod.requests)
        requested[assigned.node]["pods"] += 1
    pods = (engine.pod(each.uid) or each for each in objects if isinstance(each, Pod))
    demand = GpuDemand({size_of(each) for each in pods if not each.finished})
    nodes = [each for each in objects if isinstance(each, Node)]
    devices = device_parts(cluster, (each.name for each in nodes))
    served = {each.extended_resource for each in cluster.devices.catalogue.classes.values()}
    supplied = {
        name: cluster.nodes.supplied(name) for name in served if not parts_of_resource(name)
    }
    spanning, spanning_free = spanning_parts(cluster)
    sums = Counter(gpus=spanning, free=spanning_free)  # in parts

    def load_of(node: Node) -> NodeLoad:
        row, used = cluster.nodes.row_of[node.name], requested[node.name]
        total, parts = devices.get(node.name, Parts())
        offered = Counter(node.allocatable) | Counter({k: int(v[row]) for k, v in supplied.items()})
        free = offered - used
        shown: dict[str, float] = dict(used)
        allocatable: dict[str, float] = {**node.allocatable, **offered}
        if parts:
            shown = {k: v for k, v in used.items() if not parts_of_resource(k) or offered[k]}
            allocatable[GPU_DEVICES], shown[GPU_DEVICES] = (
                as_gpus(total),
                as_gpus(total - sum(parts)),
            )
        idle, stranded = parts_among(free) + sum(parts), demand.stranded(free, parts)
        sums.update(gpus=parts_among(offered) + total, free=idle, stranded=stranded)
        pool = cluster.pools.of(node.name)
        return NodeLoad(node, allocatable, shown, as_gpus(idle), as_gpus(stranded), pool)

    loads = list(map(load_of, nodes))
    return Usage(loads, _totals(loads), *(as_gpus(sums[e]) for e in ("gpus", "free", "stranded")))


def _totals(loads: Sequence[NodeLoad]) -> list[Allocation]:
    present = {k for e in loads for k, v in (*e.allocatable.items(), *e.requested.items()) if v}
    names = [*(name for name in _FIRST if name in present), *sorted(present.difference(_FIRST))]
    return [
        Allocation(
            name,
            round(sum(each.requested.get(name, 0) for each in loads), 3),
            round(sum(each.allocatable.get(name, 0) for each in loads), 3),
        )
        for name in names
    ]


def gist_of(message: str) -> frozenset[str]:
    return frozenset(re.split(r"[,.:;](?: |$)", _COUNT.sub("", message)))


def group_waiting(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    """Pods whose messages differ only in their counts, the largest group first."""
    groups: defaultdict[tuple[str | None, frozenset[str]], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.node is None:
            groups[outcome.reason, gist_of(outcome.message or "")].append(outcome)
    return sorted(groups.values(), key=len, reverse=True)
