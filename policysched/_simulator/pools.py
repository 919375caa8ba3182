"""Each pool's nodes and GPUs, and who holds them."""

from collections import Counter
from typing import NamedTuple

from policysched._engine import Engine
from policysched._language import Span
from policysched._model import ClusterReader, amount_of, counted


class PoolStatus(NamedTuple):
    name: str | None  # None stands for the nodes that are in no pool
    span: Span | None
    nodes: int
    gpus: int
    gpus_in_queues: float
    gpus_outside_queues: float


def gpus_by_pool(cluster: ClusterReader) -> dict[str | None, int]:
    """The declared pools in their order, and then None. It is empty if there are none."""
    nodes, pools = cluster.nodes, cluster.pools
    if not pools.names:
        return {}
    gpus = counted("gpu", lambda name: nodes.ledger(name).allocatable)
    inside = {name: pools.nodes_in([name]) for name in (*pools.names, None)}
    return {name: round(gpus[own].sum() + nodes.spanning_gpus(own)) for name, own in inside.items()}


def pool_statuses(engine: Engine) -> list[PoolStatus]:
    """Those of `gpus_by_pool`, less None if every node is in a pool."""
    cluster, spans = engine.cluster, engine.bundle.pool_spans
    if not cluster.pools.names:
        return []
    held: Counter[tuple[str | None, bool]] = Counter()
    for each in (e for e in cluster.assigned_pods() if not e.is_lost):
        is_queued = each.standing.queue is not None
        held[cluster.pools.of(each.node), is_queued] += amount_of(each.pod, "gpu")
    statuses = []
    for name, gpus in gpus_by_pool(cluster).items():
        nodes = int((cluster.pools.nodes_in([name]) & cluster.nodes.present).sum())
        span = None if name is None else spans[name]
        if span or nodes:
            statuses.append(
                PoolStatus(name, span, nodes, gpus, held[name, True], held[name, False])
            )
    return statuses
