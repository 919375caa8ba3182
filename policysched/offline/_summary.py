"""A simulation's totals: how full the cluster is, and why pods wait."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from policysched.model._cluster import Cluster
from policysched.model._kinds import Object
from policysched.model._node import Node
from policysched.offline._simulate import Outcome

_FIRST = ("cpu", "memory", "pods")
_COUNT = re.compile(r"(?<![^ ])[0-9]+ ")


@dataclass(frozen=True, slots=True)
class Allocation:
    """In the scheduler's units: millicores for CPU."""

    resource: str
    requested: int
    allocatable: int


def allocation(cluster: Cluster, objects: Iterable[Object]) -> list[Allocation]:
    nodes = {each.name: each for each in objects if isinstance(each, Node)}
    allocatable: Counter[str] = Counter()
    requested: Counter[str] = Counter()
    for node in nodes.values():
        allocatable.update(node.allocatable)
    for resident in cluster.residents():
        if resident.node in nodes:
            requested.update(resident.pod.requests)
            requested["pods"] += 1
    present = allocatable + requested
    names = [*(name for name in _FIRST if name in present), *sorted(present.keys() - _FIRST)]
    return [Allocation(name, requested[name], allocatable[name]) for name in names]


def group_waiting(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    """Pods whose messages differ only in their counts, the largest group first."""
    groups: defaultdict[tuple[str | None, frozenset[str]], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.node is None:
            causes = re.split(r"[,.:;](?: |$)", _COUNT.sub("", outcome.message or ""))
            groups[outcome.reason, frozenset(causes)].append(outcome)
    return sorted(groups.values(), key=len, reverse=True)
