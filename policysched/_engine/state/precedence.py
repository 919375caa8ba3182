"""Who goes before whom. The order of attempts, the choice of victims and the reservations ask here.

They must agree. A job that was tried before one that may evict it would be bound in vain. A pod
that could use a reservation without being able to evict its owner would make evictions vain.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from policysched._model import (
    BELOW_ALL,
    SYSTEM_CRITICAL,
    AssignedPod,
    Cluster,
    Coded,
    Coverage,
    Dictionary,
    Mask,
    Pod,
    Standing,
    amount_of,
    queue_code,
    serves_cluster,
)

Rank = tuple[float, int, bool]  # lower goes first

# The levels of a leaf's covers. Each step towards the root is one less, and no cover at all is 0.
_GUARANTEED, _SHARED = 64, 32
# A grade is a kind of job, such as a spare member with GPUs, and then a priority.
_KINDS, GRADES_OF_A_KIND = 8, 2.0**33


class Precedence(NamedTuple):
    """Of one job, or of many where the fields are columns. A queue's code is 0 for none."""

    priority: Any
    queue: Any = 0.0
    entitled: Any = False  # it waits, and fits a cover beside all that this has
    serves_cluster: Any = False  # no guarantee reclaims it
    stray: Any = False  # it is ours, and has GPUs and no queue
    # The rest is about the first cover that has the job, or would have it.
    level: Any = 0
    cover: Any = 0.0  # the code of its queue
    first: Any = -1  # that queue's branch
    last: Any = -1
    grade: Any = 0.0

    @classmethod
    def of(cls, assigned: AssignedPod) -> "Precedence":
        if assigned.is_stranded:
            return LAST
        return cls.of_pod(assigned.pod, assigned.standing, is_ours=assigned.is_ours)

    @classmethod
    def of_pod(cls, pod: Pod, standing: Standing, *, is_ours: bool = True) -> "Precedence":
        stray = is_ours and standing.queue is None and amount_of(pod, "gpu") > 0
        own = cls(pod.priority, queue_code(standing.queue), False, serves_cluster(pod), stray)
        return own.under(standing.coverage) if standing.coverage else own

    def under(self, coverage: Coverage | None, *, entitled: bool = False) -> "Precedence":
        own = self.priority, self.queue, entitled, self.serves_cluster, self.stray
        if coverage is None:
            return Precedence(*own)
        level = level_of(coverage.branch.height, is_share=coverage.is_share)
        first, last, _ = coverage.branch
        return Precedence(*own, level, queue_code(coverage.queue), first, last, coverage.grade)


LAST = Precedence(BELOW_ALL, queue=-1.0)  # every job may evict it, and it may evict none

_Test = Callable[[Precedence, Precedence], Any]


def level_of(height: int, *, is_share: bool) -> int:
    return (_SHARED if is_share else _GUARANTEED) - height


def is_guarantee(level: Any) -> Any:
    return level > _SHARED


def may_evict(job: Precedence, other: Precedence) -> Any:
    """Whether a waiting job may evict another, or take the room that is reserved for it."""
    is_higher = job.priority > other.priority
    if_queued = (other.queue != 0) & yields_to(job, other) & outranks(job, other)
    is_unprotected = (other.queue == 0) & ((job.level > 0) | (job.queue == 0))
    if_stray = other.stray & _reclaims(job, other) & (job.priority >= other.priority)
    return if_queued | if_stray | (is_higher & (is_unprotected | (job.priority >= SYSTEM_CRITICAL)))


def yields_to(job: Precedence, other: Precedence) -> Any:
    """Whether no cover has the other, or only such as may shrink for the one that the job joins."""
    is_above = (other.first < job.first) & (job.first <= other.last) & (other.level < job.level)
    is_same = (other.cover == job.cover) & (other.level == job.level)
    is_share = is_guarantee(job.level) > is_guarantee(other.level)
    return (other.level == 0) | is_above | is_share | (is_same & (other.grade < job.grade))


def outranks(job: Precedence, other: Precedence) -> Any:
    """Whether a job could evict a pod of some queue, were it not for the covers."""
    return (job.priority > other.priority) | _reclaims(job, other)


def reclaims_from_queue(job: Precedence, other: Precedence) -> Any:
    """Were it not for the covers."""
    return (other.queue != 0) & _reclaims(job, other)


def _reclaims(job: Precedence, other: Precedence) -> Any:
    return job.entitled & (job.queue != other.queue) & (other.serves_cluster == 0)


def pods_for_which(test: _Test, job: Precedence, cluster: Cluster) -> Mask:
    """By row of the pod table."""
    return kinds_for_which(test, job, cluster.pods.coded("precedence", Precedence.of))


def kinds_for_which(test: _Test, job: Precedence, others: Coded) -> Mask:
    """For a column of precedences, which has far fewer values than rows."""
    mask: Mask = _by_code(test, job, others.dictionary, len(others.dictionary)).take(others.codes)
    return mask


@lru_cache(maxsize=64)
def _by_code(test: _Test, job: Precedence, kinds: Dictionary, _count: int) -> Mask:
    """A dictionary only grows, so its length tells whether an answer still holds."""
    others = Precedence(*(kinds.table(n, partial(_field, n), np.float64) for n in range(len(job))))
    mask: Mask = test(job, others._replace(stray=others.stray > 0))
    return mask


def _field(index: int, kind: Precedence | None) -> float:
    return math.inf if kind is None else kind[index]


def evictable_by(job: Precedence, cluster: Cluster) -> Mask:
    """By row of the pod table."""
    if job.queue or cluster.queues.in_use():
        return pods_for_which(may_evict, job, cluster)
    is_lower: Mask = cluster.pods.priorities() < job.priority
    return is_lower


def may_evict_any(job: Precedence, cluster: Cluster) -> bool:
    """A quick test that is never wrongly false."""
    return bool(job.entitled) or bool(cluster.pods.lowest_priority() < job.priority)


@lru_cache(maxsize=1024)
def may_use_held_room(job: Precedence, holder: Precedence, *, urgent: bool) -> bool:
    """An urgent pod, such as a broken gang's member, also passes the hold of an equal."""
    return bool(not may_evict(holder, job) if urgent else may_evict(job, holder))


def rank_of(job: Precedence, *, repairing: bool) -> Rank:
    """No job ranks before one that may evict it. A broken gang wastes its nodes, so it leads."""
    # A pod with no queue yields to every cover, and to no borrower.
    level = math.inf if (job.priority >= SYSTEM_CRITICAL) else job.level if job.queue else 0.5
    if job.first < job.last:  # between a department's teams, the kind of job outweighs priority
        level -= 1 - (job.grade // GRADES_OF_A_KIND + 1) / _KINDS
    return -level, -job.priority, not repairing
