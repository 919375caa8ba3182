"""What an attempt read, and so what could give the next one another outcome."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from policysched._model import Amounts, Mask, Pod
from policysched._plugins import FilterPlugin


class Subject(Enum):
    """Something that an attempt reads outside its filters."""

    CONTESTS = auto()  # which covered pods others could replace; True if in its own cover too
    DEPARTURES = auto()  # by a node's row: of the pods that were terminating there
    DEVICES = auto()  # any that is published, changed or freed
    DIVIDED_ROOM = auto()  # whether smaller pods have the room that a lone pod lacks
    GANG = auto()  # by name: its members and its minimum
    HOLDER = auto()  # by UID: the hold of a pod that a message names
    MOVES = auto()  # by the free room that the cluster must have in all: where pods could go
    NAMESPACE = auto()  # by name: its labels
    NODE = auto()  # by row: whatever else happens to a node or its pods
    NODES = auto()  # which exist, with their labels, taints and sizes
    OVERTAKERS = auto()  # by a queue's name: whether younger pods run beneath it
    POD = auto()  # by UID: whether it is placed, reserved or evictable
    PUBLISHED_DEVICES = auto()
    QUEUE = auto()  # by name: what its pods request
    RESERVATIONS = auto()  # any that ends or moves
    STANDINGS = auto()  # whether any pod may be evicted
    TOPOLOGY = auto()  # which nodes share a domain

    __hash__ = object.__hash__  # Enum's own is a Python call, which shows in profiles


Topic = tuple[Subject, Hashable]  # with the key that the subject goes by, or None


class Watch(NamedTuple):
    """A filter that refused a pod. The filter itself knows which changes could help."""

    rule: FilterPlugin
    pod: Pod


@dataclass(frozen=True, slots=True, eq=False)
class RoomDemand:
    """Room for `count` pods of one size on some nodes, counting what the job may evict.

    Freed room wakes a job only if it is on one of the nodes of one of the job's demands, and that
    demand is then met. So each placement of the job must meet at least one of its demands.
    """

    requests: Amounts
    nodes: Mask
    count: int = 1
    topology_key: str = ""  # if set, the room must be within one domain of this label
    pools: frozenset[str | None] | None = None  # those of the option that it is for


class Ceiling(NamedTuple):
    """An amount that thousands of jobs may be waiting under: a parent's limit, or kept room."""

    queue: str | None  # None for what may be lent
    resource: str
    priority: float = math.inf  # reservations of this or above count against a limit


class Dependencies(NamedTuple):
    watches: tuple[Watch, ...] = ()
    topics: tuple[Topic, ...] = ()
    demands: tuple[RoomDemand, ...] = ()
    ceilings: tuple[tuple[Ceiling, float], ...] = ()  # each with the headroom that it needs
    retry_at: float = math.inf  # when time alone may change the outcome
    hold_from: float = math.inf  # from when it would take its queue's hold, given the chance

    @classmethod
    def on(cls, subject: Subject, keys: Iterable[Hashable] = (None,)) -> "Dependencies":
        return cls(topics=tuple([(subject, key) for key in keys]))

    def __or__(self, other: "Dependencies") -> "Dependencies":
        return Dependencies(
            self.watches + other.watches,
            self.topics + other.topics,
            self.demands + other.demands,
            self.ceilings + other.ceilings,
            min(self.retry_at, other.retry_at),
            min(self.hold_from, other.hold_from),
        )


NOTHING = Dependencies()
