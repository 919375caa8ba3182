"""What the scheduling queue holds: jobs, in classes of equal jobs, in lanes."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from policysched._engine.heap import KeyedHeap
from policysched._engine.outcomes import Waiting
from policysched._engine.state.pending import PendingPod, PoolOption

# A job's place in the order, where lower goes first: its rank, a number for each `order` rule, its
# queue's share, its seat if it is a spare member, and its age and name.
Position = tuple[Any, ...]


class ClassState(Enum):
    ACTIVE = auto()  # its first job is due an attempt
    UNSCHEDULABLE = auto()  # it failed, and waits for an event that could help
    BACKOFF = auto()  # it was woken, but its last attempt was so costly that it must wait


@dataclass(slots=True, eq=False)
class Lane:
    """Classes that give the same inputs to the `order` rules that read other pods: one team, say.

    Where there are queues, they are also in one queue.

    Such a rule's value changes with placements, but not the order within a lane. So positions
    hold a zero in its place, and only the lane's `values` are worked out again.
    """

    key: Hashable
    number: int
    values: dict[int, float]  # by their index in a position
    sample: PendingPod
    classes: dict["JobClass", None] = field(default_factory=dict)
    active: KeyedHeap["JobClass", Position] = field(default_factory=KeyedHeap)

    def current(self, position: Position) -> Position:
        if not self.values:
            return position
        current = list(position)
        for index, value in self.values.items():
            current[index] = value
        return tuple(current)


@dataclass(slots=True, eq=False, weakref_slot=True)
class JobClass:
    """Jobs of one shape. Only the first is tried, and if it fails they have all failed."""

    shape: Hashable
    lane: Lane
    sample: PendingPod  # of any of its jobs, with the standing that all of them have now
    number: int  # this, `woken` and `tried` are readings of the queue's counter
    woken: int
    tried: int = -1
    state: ClassState = ClassState.ACTIVE
    jobs: KeyedHeap["QueuedJob", Position] = field(default_factory=KeyedHeap)
    pod_count: int = 0
    untried: dict["QueuedJob", None] = field(default_factory=dict)
    untold: dict["QueuedJob", None] = field(default_factory=dict)  # of the class's failure
    outcome: Waiting | None = None  # the latest
    failed_as: Sequence[PoolOption] = ()  # where it stood then
    demoted_to: float | None = None  # its next job fits only where it would stand as low as this
    retries: int = 0  # that only the passing of time has caused
    failed_at: float = -math.inf
    cluster_version: int = -1  # at that time
    not_before: float = -math.inf

    @property
    def head(self) -> "QueuedJob":
        return self.jobs.peek()[1]

    @property
    def queue(self) -> str | None:
        return self.sample.standing.queue

    @property
    def position_in_lane(self) -> Position:
        """Its jobs' own positions leave out the standing, which changes for all of them at once."""
        standing = self.sample.best_standing if self.demoted_to is None else self.demoted_to
        return (standing, *self.jobs.peek()[0][1:])

    @property
    def position(self) -> Position:
        return self.lane.current(self.position_in_lane)


@dataclass(slots=True, eq=False)
class QueuedJob:
    name: str
    uids: Sequence[str]
    members: Sequence[PendingPod]  # as they were when it was queued or last tried
    job_class: JobClass
    serial: int  # the queue's counter when it came
    queued_at: float
