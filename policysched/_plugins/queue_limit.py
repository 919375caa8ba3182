"""A queue's limit, which no placement may pass."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import cast

from policysched._model import (
    Change,
    Cluster,
    Floats,
    Pod,
    View,
    amount_of,
    queue_code,
)
from policysched._plugins.amounts import show_resource
from policysched._plugins.devices.fitting import Fitting, fitting_of, passes_beside_others
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict

_FREES_A_QUEUE = frozenset((Change.POD_GONE, Change.POD_RESIZED, Change.POD_STANDING))


def queue_amounts(cluster: Cluster, resource: str) -> Floats:
    """What each row of the pod table counts for in its queue."""
    return cluster.pods.numbers(("queued", resource), lambda each: amount_of(each.pod, resource))


def hidden_requests(view: View, queue: str, resource: str) -> int:
    """What the pods of a queue that a view hides request."""
    if not len(view.hidden):
        return 0
    pods, rows = view.cluster.pods, view.hidden
    rows = rows[(pods.queue_codes().take(rows) == queue_code(queue)) & pods.counted.take(rows)]
    total = queue_amounts(view.cluster, resource).take(rows).sum()
    return cast(int, total.item() if total % 1 else int(total))  # see `amount_of`


def _held(attempt: Attempt, name: str, resource: str) -> tuple[int, int]:
    """What counts against a pod's queue's limit, and how much of it is for nominees."""
    queues, pod, gang = attempt.cluster.queues, attempt.pod, attempt.gang
    nominated = queues.nominated(name, resource, pod.priority, besides=gang.job_of(pod))
    placed = queues.requested(name, resource) - hidden_requests(attempt.view, name, resource)
    return placed + nominated, nominated


class QueueLimit(FilterPlugin):
    """It refuses the pod itself and not its nodes, so no autoscaler buys a node for it."""

    name = "queue/limit"
    is_queue_limit = filters_devices = True

    def __init__(
        self, queue_of: Callable[[Attempt], str | None] | None, *, reads_namespaces: bool
    ) -> None:
        """`queue_of` is None if a pod's queue depends on more than an event tells."""
        self._queue_of = queue_of
        # Once a namespace is relabelled, no event says which queue its pods have left.
        self.wakes_on = _FREES_A_QUEUE | {Change.NAMESPACE} if reads_namespaces else _FREES_A_QUEUE

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        name, pod, queues = attempt.standing.queue, attempt.pod, attempt.cluster.queues
        if name is None:
            return ()
        spec = queues.spec(name)
        if spec is None:
            return (Verdict(False, f'queue "{name}" is not declared, and there is no queue "*"'),)
        for resource, limit in spec.limit.items():
            if wanted := amount_of(pod, resource):
                held, nominated = _held(attempt, name, resource)
                if held + wanted > limit:
                    aside = f" ({show_resource(nominated, resource)} of it for nominated pods)"
                    reason = (
                        f"queue {name} has {show_resource(held, resource)} of its limit of "
                        f"{show_resource(limit, resource)} {resource}{aside if nominated else ''}, "
                        f"and the pod asks for {show_resource(wanted, resource)} more"
                    )
                    if attempt.gang.min_available > 1:  # `held` has the members tried before it
                        reason = (
                            f"with this member, queue {name} would have "
                            f"{show_resource(held + wanted, resource)} of its limit of "
                            f"{show_resource(limit, resource)} {resource}"
                        )
                    return (Verdict(False, reason),)
        if "gpu" in spec.limit and isinstance(fitting := fitting_of(attempt), Fitting):
            reason = f"node(s) had only devices that would take queue {name} past its limit"
            return (Verdict(passes_beside_others(fitting, self), reason),)
        # A gang watches the filters that give a verdict, and a later member may yet be refused.
        return (Verdict(True, ""),) if spec.limit else ()

    def spare_gpus(self, attempt: Attempt) -> float:
        name, cluster = attempt.standing.queue, attempt.cluster
        spec = cluster.queues.spec(name)
        if name is None or not (spec and "gpu" in spec.limit):
            return math.inf
        if cluster.placed(attempt.pod.uid):  # see `Placer.can_seat`
            return math.inf
        held = _held(attempt, name, "gpu")[0]
        return max(spec.limit["gpu"] - held - amount_of(attempt.pod, "gpu"), 0)

    def topics(self, attempt: Attempt) -> Collection[Hashable] | None:
        name = attempt.standing.queue
        return () if name is None else (name,)

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Iterable[Hashable] | None:
        if self._queue_of is None:
            return None
        name = self._queue_of(Attempt(other, View(cluster), now=0))
        return () if name is None else (name,)

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return True

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        return attempt.standing.queue
