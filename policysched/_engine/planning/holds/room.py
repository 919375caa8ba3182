"""Measures of the room that a job holds, or might."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from policysched._engine.state.pending import Assignment, PendingPod
from policysched._model import Cluster, Floats, Mask, Rows, View, serves_a_node
from policysched._plugins import room_for


def permanent(cluster: Cluster) -> Mask:
    """The pods that are never waited for."""
    return cluster.pods.numbers("serves a node", lambda each: serves_a_node(each.pod)) > 0


def nodes_of(cluster: Cluster, assignments: Sequence[Assignment]) -> Mask:
    nodes = np.zeros(cluster.nodes.size, np.bool_)
    nodes[[row for _, row in assignments]] = True
    return nodes


def in_the_way(cluster: Cluster, assignments: Sequence[Assignment]) -> Rows:
    """The pods on these nodes that may yet end."""
    is_held = nodes_of(cluster, assignments).take(cluster.pods.node_rows)
    return (is_held & cluster.pods.counted & ~permanent(cluster)).nonzero()[0]


def excess(cluster: Cluster, adding: Mapping[str, int | Floats]) -> Floats:
    """By node, how much must leave for this to fit, in nodes' worth."""
    total = np.zeros(cluster.nodes.size)
    for resource, amount in sorted(adding.items()):
        ledger = cluster.nodes.ledger(resource)
        total += ledger.lacking(amount) / np.maximum(ledger.allocatable, 1)
    return total


def size_of(pending: PendingPod) -> dict[str, int]:
    return {"pods": 1, **pending.pod.requests}


def wanted(cluster: Cluster, assignments: Sequence[Assignment]) -> Mapping[str, Floats]:
    """By resource and node."""
    amounts: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(cluster.nodes.size))
    for member, row in assignments:
        for resource, amount in size_of(member).items():
            amounts[resource][row] += amount
    return amounts


def shortfall(cluster: Cluster, assignments: Sequence[Assignment]) -> float:
    """How much must still leave these nodes."""
    by_node = excess(cluster, wanted(cluster, assignments))
    return float(by_node[nodes_of(cluster, assignments)].sum())


def idle_share(cluster: Cluster, assignments: Sequence[Assignment]) -> float:
    """The largest part of any resource of the cluster that this hold keeps unused."""
    return max(
        float(np.minimum(ledger.free, amounts).sum()) / max(ledger.total_allocatable, 1)
        for resource, amounts in wanted(cluster, assignments).items()
        for ledger in [cluster.nodes.ledger(resource)]
    )


def could_be_starved(cluster: Cluster, pending: PendingPod) -> bool:
    """A quick test: whether a lone pod lacks some resource of which a running pod has less."""
    return any(
        ledger.lacking(amount).any()
        and ledger.allocatable.max() >= amount > _least_charge(cluster, resource)
        for resource, amount in pending.pod.requests.items()
        for ledger in [cluster.nodes.ledger(resource)]
    )


def needs_gathering(cluster: Cluster, pending: PendingPod) -> Mask:
    """The nodes where smaller pods have the room that it needs. Elsewhere its turn is enough."""
    pods = cluster.pods
    is_smaller, is_short = np.zeros_like(pods.counted), np.zeros(cluster.nodes.size, np.bool_)
    for resource, amount in size_of(pending).items():
        is_lacking = cluster.nodes.ledger(resource).lacking(amount) > 0
        is_short |= is_lacking
        is_smaller |= is_lacking.take(pods.node_rows) & (pods.charges(resource) < amount)
    smaller = (is_smaller & pods.counted & ~permanent(cluster)).nonzero()[0]
    return is_short & (room_for(pending.pod.requests, View(cluster, hidden=smaller)) > 0)


def _least_charge(cluster: Cluster, resource: str) -> float:
    charges = cluster.pods.charges(resource)
    return float(charges.min(initial=np.inf, where=cluster.pods.counted & (charges > 0)))
