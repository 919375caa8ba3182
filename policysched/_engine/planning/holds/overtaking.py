"""A job that a limit stops holds room only once younger pods have passed it under that limit.

The hold counts against the limit, which is what keeps them back. Before then it would only keep
nodes idle, for every queue that is at its limit.
"""

from collections.abc import Sequence
from typing import Any

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._model import split_pool
from policysched._plugins import limits_on, pods_under


def queue_at_limit(placer: Placer, sample: PendingPod) -> str | None:
    """The deepest whose limit the job would pass now, and not if it were alone."""
    for cap in limits_on(sample.attempt(placer.actual)):
        asked = sample.amounts[split_pool(cap.resource)[0]]
        if cap.is_certain and max(cap.most - cap.held, 0) < asked <= cap.most:
            return cap.queue
    return None


def is_overtaken(placer: Placer, members: Sequence[PendingPod], queue: str) -> bool:
    """By a running pod in or beneath this queue."""
    pods = placer.cluster.pods
    passed = pods.counted & overtakes(
        pods.numbers("created", lambda each: each.pod.created), pods.priorities(), members
    )
    return bool((passed & pods_under(placer.cluster, queue)).any())


def overtakes(created: Any, priority: Any, members: Sequence[PendingPod]) -> Any:
    """For one pod, or for columns."""
    is_younger = created > max(each.pod.created for each in members)
    return is_younger & (priority <= members[0].job_precedence.priority)
