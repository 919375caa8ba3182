"""How many nodes are rested, and whether one more may be."""

from collections import defaultdict

import numpy as np

from policysched._engine import Settings
from policysched._model import EVERY_TENANT, GPU_UNITS, ClusterReader, Mask, NodeTable

_ONE_IN = 10
_GPU_MODEL = "nvidia.com/gpu.product"  # which jobs select even where no pool is declared


def count_rested(nodes: NodeTable, now: float) -> dict[str, int]:
    resting = _resting(nodes, now)
    for_all = resting.pop(EVERY_TENANT, set())
    return {"all": len(for_all), "some": len(set().union(*resting.values()) - for_all)}


def may_rest(cluster: ClusterReader, settings: Settings, row: int, tenant: str, now: float) -> bool:
    """Each tenant has a share of its own, so that none can use up another's, or the common one."""
    is_alike = _like_nodes(cluster, settings, row)
    total = int(is_alike.sum())
    resting = _resting(cluster.nodes, now)
    resting[tenant].add(row)
    closed = {name: {each for each in rows if is_alike[each]} for name, rows in resting.items()}
    for_all = closed.get(EVERY_TENANT, set())
    affected = closed.values() if tenant == EVERY_TENANT else [closed[tenant]]
    is_within_share = len(closed[tenant]) <= max(total // _ONE_IN, 1)
    return is_within_share and all(len(rows | for_all) <= total // 2 for rows in affected)


def _resting(nodes: NodeTable, now: float) -> defaultdict[str, set[int]]:
    rows = defaultdict(set)
    for row, rests in nodes.rests.items():
        for rest in rests:
            if rest.holds_at(now):
                rows[rest.tenant].add(row)
    return rows


def _like_nodes(cluster: ClusterReader, settings: Settings, row: int) -> Mask:
    """This one, and those that are up and could take its place."""
    nodes = cluster.nodes
    ours = nodes.selected_by(settings.node_selector) if settings.node_selector else nodes.present
    is_alike: Mask = ours & (nodes.numbers("is up", lambda node: node.is_up) == 1)
    has_gpus = np.any([nodes.ledger(name).allocatable > 0 for name in GPU_UNITS], axis=0)
    for trait in (cluster.pools.column().codes, has_gpus, nodes.label(_GPU_MODEL).codes):
        is_alike &= trait == trait[row]
    is_alike[row] = True
    return is_alike
