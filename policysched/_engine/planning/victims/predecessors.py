"""A restarted gang's old pods, whose room it counts on before it evicts anyone."""

import numpy as np

from policysched._engine.state.pending import PendingPod
from policysched._model import Cluster, Pod

_LONGEST_WAIT_SECONDS = 120.0


def predecessors(cluster: Cluster, pending: PendingPod) -> list[Pod]:
    """The gang's own terminating pods that are due to be gone soon."""
    if pending.gang.name is None:
        return []
    pods = cluster.pods
    rows = np.flatnonzero(pods.counted & (pods.terminating() > 0) & (pods.unevictable() == 0))
    rows = rows[pods.gangs().at(rows).among((pending.gang.name,))]
    leaving = (pods.assigned(row).pod for row in rows.tolist())
    return [each for each in leaving if each.grace_ends <= pending.now + _LONGEST_WAIT_SECONDS]
