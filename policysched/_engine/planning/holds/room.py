"""Measures of the room that a job holds, or might."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from policysched._engine.state.pending import Assignment, PendingPod
from policysched._model import DEVICE_GPUS, Cluster, Floats, Mask, Rows, View, serves_a_node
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
    """The GPUs that it claims count too, by their number alone."""
    claimed = pending.pod.resources.charges.get(DEVICE_GPUS)
    return {"pods": 1, **pending.pod.requests, **({DEVICE_GPUS: claimed} if claimed else {})}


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
    """Whether a lone pod's room may pass from one job to the next on some node, turn or no turn."""
    pods, nodes, size = cluster.pods, cluster.nodes, size_of(pending)
    if any(amount > nodes.ledger(name).allocatable.max(initial=0) for name, amount in size.items()):
        return False
    is_quicker, is_short = np.zeros_like(pods.counted), np.zeros(nodes.size, np.bool_)
    could_help = False
    for resource, amount in size.items():
        if (is_lacking := nodes.ledger(resource).lacking(amount) > 0).any():
            # Smaller pods fit sooner than it does, and gangs hold room.
            charges = pods.charges(resource)
            found = ((charges < amount) | pods.gangs().present()) & is_lacking.take(pods.node_rows)
            could_help |= bool(charges[found & pods.counted].any())
            is_quicker |= found
            is_short |= is_lacking
    if not could_help:
        return False
    without = View(cluster, hidden=(is_quicker & pods.counted & ~permanent(cluster)).nonzero()[0])
    return bool(room_for(size, without)[is_short].any())
