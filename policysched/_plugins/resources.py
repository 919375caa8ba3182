"""`kube.resources`, and the two scores that weigh how full a node is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from policysched._language import Type
from policysched._model import (
    GPU_RESOURCES,
    SCORED,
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


class LeastAllocated:
    name = "scores.leastAllocated"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        sizes, own = _sizes(attempt.nodes), attempt.pod.resources.as_newcomer

        def percent_left(resource: str) -> Floats:
            tally = SCORED[resource]
            left = attempt.nodes.ledger(resource).allocatable - attempt.view.requested(tally)
            left -= own.get(resource, 0)
            np.maximum(left, 0, out=left)
            left *= 100
            left /= sizes.divisors[resource]
            return np.floor(left, out=left)

        total = percent_left("cpu")
        total += percent_left("memory")
        total *= sizes.mean_factor
        return np.floor(total, out=total)


class Balanced:
    name = "scores.balanced"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        requests = attempt.pod.requests
        if "cpu" not in requests and "memory" not in requests:
            return 0.0
        sizes = _sizes(attempt.nodes)

        def share_used(resource: str) -> Floats:
            used = attempt.view.requested(resource) + requests.get(resource, 0)
            used /= sizes.divisors[resource]
            return np.minimum(used, 1, out=used)

        score = share_used("cpu")
        score -= share_used("memory")
        np.abs(score, out=score)
        score *= sizes.deviation_factor
        np.subtract(1, score, out=score)
        score *= 100
        return np.floor(score, out=score)


class _Sizes(NamedTuple):
    """Lets a resource that a node has none of drop out of its scores without a branch."""

    divisors: dict[str, Floats]
    mean_factor: Floats
    deviation_factor: Floats


def _sizes(nodes: NodeTable) -> _Sizes:
    def compute() -> _Sizes:
        sizes = {resource: nodes.ledger(resource).allocatable for resource in SCORED}
        has_both = (sizes["cpu"] > 0) & (sizes["memory"] > 0)
        divisors = {resource: np.maximum(size, 1) for resource, size in sizes.items()}
        return _Sizes(divisors, np.where(has_both, 0.5, 1), np.where(has_both, 0.5, 0))

    return nodes.until_changed("sizes", compute)


def _telling_requests(requests: Amounts, nodes: NodeTable) -> Mapping[str, int]:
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


def room_for(requests: Amounts, view: View) -> Floats:
    """How many pods of this size the free resources of each node would hold."""
    slots: Floats = view.free("pods").astype(np.float64)
    for resource, amount in _telling_requests(requests, view.cluster.nodes).items():
        np.minimum(slots, np.floor(view.free(resource) / amount), out=slots)
    return slots
