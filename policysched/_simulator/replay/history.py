"""What happened in one replay, in a form that stays small over millions of jobs."""

from array import array
from dataclasses import dataclass, field

import numpy as np

from policysched._model import Floats, QueueTree, Rows


@dataclass(slots=True, eq=False)
class JobRecord:
    """A gang, or a pod in none. Times are on the trace's clock."""

    number: int  # its index in `History.jobs`
    position: int
    namespace: str
    name: str
    submit: float
    is_job: bool
    joined: tuple[int, ...] = ()  # the positions of a recorded gang's later members
    node: str = ""  # of its first start
    queue: str | None = None
    pool: str | None = None  # in which it first had GPUs
    has_had_gpus: bool = False
    pods: int = 0
    gpus: float = 0
    duration: float = 0.0
    start: float | None = None  # the first
    end: float | None = None
    causes: tuple[str, ...] = ()  # one for each eviction
    evicted_at: float | None = None  # the latest time
    faults: int = 0  # how often a node went down under it
    is_withdrawn: bool = False  # it was deleted while it waited
    reason: str | None = None  # why it waited, late in its latest wait
    message: str | None = None
    stranded_gpu_seconds: float = 0.0
    unfinished: int = 0  # this and `waiting` count its pods
    waiting: int = 0
    waiting_since: float = 0.0

    @property
    def evictions(self) -> int:
        return len(self.causes)


class Spans:
    """Stretches of time, each of one job and with an amount."""

    def __init__(self) -> None:
        self._values = array("d")

    def add(self, start: float, end: float, job: JobRecord, amount: float) -> None:
        if end > start:
            self._values.extend((start, end, job.number, amount))

    def columns(self) -> tuple[Floats, Floats, Rows, Floats]:
        start, end, job, amount = np.array(self._values).reshape(-1, 4).T
        return start, end, job.astype(np.intp), amount

    def seconds_by_job(self, jobs: int, *, weighted: bool = True) -> Floats:
        """If `weighted`, each second counts as many times as its amount."""
        start, end, job, amount = self.columns()
        return np.bincount(job, (end - start) * (amount if weighted else 1), jobs).astype(float)


class Steps:
    """An amount that changes now and then."""

    def __init__(self) -> None:
        self.times, self.amounts = array("d"), array("d")

    def set(self, now: float, amount: float) -> bool:
        """Whether it changes."""
        changes = amount != (self.amounts[-1] if self.amounts else 0)
        if changes:
            self.times.append(now)
            self.amounts.append(amount)
        return changes

    def columns(self, end: float) -> tuple[Floats, Floats, Floats]:
        starts = np.minimum(np.array(self.times), end)
        return starts, np.append(starts[1:], end)[: len(starts)], np.array(self.amounts)


@dataclass(slots=True, kw_only=True)
class GpuHistory:
    """Of the whole cluster's GPUs, or of one pool's."""

    runs: Spans = field(default_factory=Spans)  # of pods, with their GPUs
    lost: Spans = field(default_factory=Spans)  # as much of each run as gave no kept work
    capacity: Steps = field(default_factory=Steps)


@dataclass(slots=True)
class History(GpuHistory):
    start: float
    end: float
    epoch: float
    tree: QueueTree = field(default_factory=QueueTree)
    pools: dict[str | None, GpuHistory] = field(default_factory=dict)  # None is for no pool
    jobs: list[JobRecord] = field(default_factory=list)
    waits: Spans = field(default_factory=Spans)  # of jobs, with their GPUs
    stranded: Steps = field(default_factory=Steps)  # these count GPUs
    down: Steps = field(default_factory=Steps)
    idle_while_waiting: Steps = field(default_factory=Steps)
