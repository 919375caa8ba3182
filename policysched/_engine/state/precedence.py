"""Who goes before whom. The order of attempts, the choice of victims and the reservations ask here.

They must agree. A job that was tried before one that may evict it would be bound in vain. A pod
that could use a reservation without being able to evict its owner would make evictions vain.
"""

from typing import Any, NamedTuple

from policysched._model import AssignedPod, Cluster, Floats, Pod, queue_code, serves_a_node

Rank = tuple[bool, int, bool]  # lower goes first

_SYSTEM_CRITICAL = 2_000_000_000


class Precedence(NamedTuple):
    """Of one job, or of many where the fields are columns."""

    priority: Any
    queue: Any = 0.0  # its code, which is 0 for no queue
    borrowing: Any = False  # it runs, or would run, beyond its queue's guarantee
    entitled: Any = False  # it waits, and fits the guarantee beside all that its queue has
    serves_cluster: Any = False  # no guarantee reclaims it

    @classmethod
    def of(cls, assigned: AssignedPod) -> "Precedence":
        queue, borrowing = assigned.standing
        pod = assigned.pod
        return cls(pod.priority, queue_code(queue), borrowing, False, serves_cluster(pod))

    @classmethod
    def of_rows(cls, cluster: Cluster) -> "Precedence":
        pods = cluster.pods
        if not cluster.queues.in_use():
            return cls(pods.priorities())
        serving = pods.numbers("serves cluster", lambda each: serves_cluster(each.pod))
        return cls(pods.priorities(), pods.queue_codes(), pods.borrowing() > 0, False, serving > 0)


def serves_cluster(pod: Pod) -> bool:
    """A system-critical pod, a DaemonSet's or a static one."""
    return pod.priority >= _SYSTEM_CRITICAL or serves_a_node(pod)


def may_evict(job: Precedence, other: Precedence) -> Any:
    """Whether a waiting job may evict another, or take the room that it is nominated to."""
    is_higher = job.priority > other.priority
    reclaims = job.entitled & (job.queue != other.queue) & (other.serves_cluster == 0)
    # A guaranteed job yields only within its own queue. Priority alone rules pods with no queue.
    are_peers = (job.queue == other.queue) | (job.queue == 0) | (other.queue == 0)
    displaces = is_higher & are_peers & (job.borrowing == 0)
    return (other.borrowing & (is_higher | reclaims)) | displaces


def may_evict_any(job: Precedence, cluster: Cluster) -> bool:
    """A quick test that is never wrongly false."""
    return cluster.pods.has_priority_below(job.priority) or bool(
        job.entitled and cluster.queues.borrowers
    )


def importance(cluster: Cluster) -> Floats:
    """By row of the pod table: the priority, below which go borrowers, and then oversized pods."""
    pods = cluster.pods
    if not cluster.queues.in_use():
        return pods.priorities()
    oversized = pods.numbers("oversized", lambda each: each.is_oversized)
    return pods.priorities() - pods.borrowing() * 2.0**33 - oversized * 2.0**34


def may_use_held_room(job: Precedence, holder: Precedence, *, urgent: bool) -> bool:
    """An urgent pod, such as a broken gang's member, also passes the hold of an equal."""
    return bool(not may_evict(holder, job) if urgent else may_evict(job, holder))


def rank_of(job: Precedence, *, repairing: bool) -> Rank:
    """No job ranks before one that may evict it. A broken gang wastes its nodes, so it leads."""
    return bool(job.borrowing), -job.priority, not repairing
