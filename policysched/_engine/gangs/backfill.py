"""When held room will be free at the latest, going by the time limits of the pods on it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from policysched._engine.placement.placer import Assignment
from policysched._model import AssignedPod, Cluster

UNKNOWN = -math.inf  # no pod ends by then, so none may backfill


def latest_start(
    cluster: Cluster, assignments: Sequence[Assignment], overrunners: Collection[str]
) -> float:
    now, pods = assignments[0][0].now, cluster.pods
    lacking: dict[int, Counter[str]] = {}
    for pending, row in assignments:
        lacking.setdefault(row, Counter()).update({"pods": 1, **pending.pod.requests})
    for row, amounts in lacking.items():
        amounts.subtract({name: int(cluster.nodes.ledger(name).free[row]) for name in amounts})

    def end_of(each: AssignedPod) -> float:
        if each.pod.uid in overrunners:
            return now
        end = each.pod.grace_ends if each.pod.terminating else each.ends_by
        return end if end >= now else math.inf  # it is past its limit, which then tells nothing

    rows = np.flatnonzero(np.isin(pods.node_rows, list(lacking)) & pods.counted).tolist()
    latest = UNKNOWN
    for end, row in sorted((end_of(pods.assigned(row)), row) for row in rows):
        amounts, charges = (
            lacking[int(pods.node_rows[row])],
            pods.assigned(row).pod.resources.charges,
        )
        if any(amount > 0 and name in charges for name, amount in amounts.items()):
            amounts.subtract({name: charges.get(name, 0) for name in amounts})
            latest = end
    is_met = all(amount <= 0 for amounts in lacking.values() for amount in amounts.values())
    return latest if is_met and latest < math.inf else UNKNOWN
