"""`kube.resources`: whether a node has room for a pod."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from policysched._language import Type
from policysched._model import (
    GPU_RESOURCES,
    UNREADABLE,
    Amounts,
    Change,
    Floats,
    Mask,
    Node,
    NodeTable,
    Pod,
    View,
)
from policysched._plugins.amounts import show_apart
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict

_SHORT_NAMES = {"ephemeral-storage": "storage", GPU_RESOURCES[0]: "gpu"}
_MAX_UNOFFERED = 8  # a pod is told by name of this many resources that no node offers
_N = TypeVar("_N", bound=float)


class Resources(FilterPlugin):
    name = "resources"
    is_about_room = True
    wakes_on = frozenset({Change.POD_GONE, Change.POD_RESIZED, Change.NODE_ALLOCATABLE})

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        view, nodes = attempt.view, attempt.nodes
        verdicts = [Verdict(view.free("pods") >= 1, "Too many pods", True)]
        requests = _telling_requests(attempt.pod.requests, nodes)
        for resource, amount in requests.items():
            big_enough = partial(_big_enough, nodes, resource, amount)
            fits = view.free(resource) >= amount
            verdicts.append(Verdict(fits, f"Insufficient {resource}", big_enough, also=True))
        if others := len(attempt.pod.requests) - len(requests):
            reason = f"Insufficient other resources ({others} more that no node offers)"
            verdicts.append(Verdict(np.zeros(nodes.size, np.bool_), reason, also=True))
        if nodes.ledger(UNREADABLE).total_requested:
            readable = view.requested(UNREADABLE) == 0
            verdicts.append(Verdict(readable, "node(s) had a pod that we cannot read", True))
        return verdicts

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        for resource, amount in {
            **_telling_requests(attempt.pod.requests, attempt.nodes),
            "pods": 1,
        }.items():
            if (free := attempt.view.free(resource)[row]) < amount:
                scale = 1000 if resource == "cpu" else 1
                sized = resource in ("memory", "ephemeral-storage") or resource.startswith(
                    "hugepages-"
                )
                have, need = show_apart(
                    float(free) / scale, amount / scale, Type.BYTES if sized else Type.NUMBER
                )
                name = _SHORT_NAMES.get(resource, resource)
                field = f".{name}" if name.isalpha() else f'["{name}"]'
                yield f"free{field} is {have}, needs {need}"

    def distance(self, attempt: Attempt) -> Floats:
        """By node, the shares of the pod's requests that are not free."""
        short = np.zeros(attempt.nodes.size)
        for resource, amount in {
            "pods": 1,
            **_telling_requests(attempt.pod.requests, attempt.nodes),
        }.items():
            short += np.maximum(1 - attempt.view.free(resource) / float(amount), 0)
        return short


def _telling_requests(requests: Mapping[str, _N], nodes: NodeTable) -> Mapping[str, _N]:
    """The requests, with only a few of those that no node offers: any one keeps it out."""
    if len(requests) <= _MAX_UNOFFERED:
        return requests
    offered = nodes.offered_resources()
    unoffered = islice((name for name in requests if name not in offered), _MAX_UNOFFERED)
    return {name: requests[name] for name in (*offered, *unoffered) if name in requests}


def _big_enough(nodes: NodeTable, resource: str, amount: int) -> Mask:
    return nodes.ledger(resource).allocatable >= amount


def least_requests(pods: Iterable[Pod]) -> Amounts:
    """What every one of them asks for at least."""
    requests = [each.requests for each in pods]
    least = {name: min(each.get(name, 0) for each in requests) for name in requests[0]}
    return Amounts({name: amount for name, amount in least.items() if amount})


def shared_slots(kinds: Sequence[tuple[Pod, Floats]], view: View) -> Floats:
    """An upper bound by node for kinds of pod that, each with its own slots, want the same room."""
    room = room_for(least_requests(pod for pod, _ in kinds), view)
    shared: Floats = np.minimum(room, sum(slots for _, slots in kinds))
    return shared


def room_for(requests: Mapping[str, float], view: View) -> Floats:
    """How many pods of this size the free resources of each node would hold."""
    slots: Floats = view.free("pods").astype(np.float64)
    for resource, amount in _telling_requests(requests, view.cluster.nodes).items():
        np.minimum(slots, np.floor(view.free(resource) / amount), out=slots)
    return slots
