"""What the scheduling queue holds: jobs, in classes of equal jobs, in lanes."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from policysched._engine.heap import KeyedHeap
from policysched._engine.outcomes import Failure
from policysched._engine.state.pending import PendingPod

# Lower goes first: the urgency, a number for each `order` rule, the share, and the age and name.
Rank = tuple[Any, ...]


class ClassState(Enum):
    ACTIVE = auto()  # its first job is due an attempt
    UNSCHEDULABLE = auto()  # it failed, and waits for an event that could help
    BACKOFF = auto()  # it was woken, but its last attempt was so costly that it must wait


@dataclass(slots=True, eq=False)
class Lane:
    """Classes that give the same inputs to the `order` rules that read other pods: one team, say.

    Where there are queues, they are also in one queue and ask the same of it.

    Such a rule's value changes with placements, but not the order within a lane. So ranks hold a
    zero in its place, and only the lane's `values` are worked out again.
    """

    key: Hashable
    number: int
    values: dict[int, float]  # by position in a rank
    sample: PendingPod
    classes: dict["JobClass", None] = field(default_factory=dict)
    active: KeyedHeap["JobClass", Rank] = field(default_factory=KeyedHeap)

    def current(self, rank: Rank) -> Rank:
        if not self.values:
            return rank
        return tuple([self.values.get(position, each) for position, each in enumerate(rank)])


@dataclass(slots=True, eq=False, weakref_slot=True)
class JobClass:
    """Jobs of one shape. Only the first is tried, and if it fails they have all failed."""

    shape: Hashable
    lane: Lane
    woken: int  # this and `tried` are readings of the queue's counter
    tried: int = -1
    state: ClassState = ClassState.ACTIVE
    jobs: KeyedHeap["QueuedJob", Rank] = field(default_factory=KeyedHeap)
    pod_count: int = 0
    untried: dict["QueuedJob", None] = field(default_factory=dict)
    untold: dict["QueuedJob", None] = field(default_factory=dict)  # of the class's failure
    failure: Failure | None = None  # the latest
    failed_at: float = -math.inf
    cluster_version: int = -1  # at that time
    not_before: float = -math.inf

    @property
    def head(self) -> "QueuedJob":
        return self.jobs.peek()[1]

    @property
    def rank(self) -> Rank:
        return self.lane.current(self.jobs.peek()[0])


@dataclass(slots=True, eq=False)
class QueuedJob:
    name: str
    uids: Sequence[str]
    members: Sequence[PendingPod]  # as they were when it was queued or last tried
    job_class: JobClass
    serial: int  # the queue's counter when it came
    queued_at: float
