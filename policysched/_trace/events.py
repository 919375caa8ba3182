"""What a trace is to a replay: events in order, with times on the trace's own clock."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from policysched._model import Amounts, Node, Object, Pod, Record

MOST_JOBS = 20_000_000


class Origin(NamedTuple):
    """What a recording says of a pod, whatever befalls it in a replay."""

    workload: str  # the UID of its topmost owner, if it has one
    began: float
    ended: float


class Arrival(NamedTuple):
    """Pods that are created together, and that each run for the same time."""

    at: float
    pods: Sequence[Pod]
    runs: float
    position: int  # in the trace, which is the order of the results
    name: str | None = None  # of the job; with none, it is the pod's gang, or else the pod
    is_job: bool = True  # if not, it only takes room: it ran before the trace, or serves a node
    ran: float = 0.0  # before the trace began, for a pod that comes with a node
    until: float = math.inf  # when it is deleted, whether it has run or not
    share: float = (
        0.0  # of one GPU, for each pod; the engine knows it only where a GPU can serve it
    )
    checkpoint: float | None = None  # this and `restart` are None where the trace does not say
    restart: float | None = None
    origin: Origin | None = None


class Put(NamedTuple):
    at: float
    item: Node | Record


class NodeGone(NamedTuple):
    at: float
    name: str


class Gone(NamedTuple):
    """Of any kind but a node or a pod."""

    at: float
    kind: str
    key: str


TraceEvent = Arrival | Put | NodeGone | Gone


class Trace(Protocol):
    start: float
    epoch: float  # the Unix time of its second 0
    arrivals: int
    nodes: Collection[str]  # the names of its own
    warnings: list[str]

    def events(self, beside: Sequence[Object]) -> Iterator[TraceEvent]:
        """`beside` is the rest of the cluster. Any number of calls give the same."""

    def sizes(self, beside: Sequence[Object]) -> Collection[Amounts]:
        """The distinct requests of its pods."""

    def warnings_on(self, beside: Sequence[Object]) -> list[str]:
        """Those that depend on the cluster."""

    def has_pod(self, uid: str) -> bool: ...
