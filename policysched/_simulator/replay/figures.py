"""A replay's history, summed up: overall, and by queue, department, pool and size of job."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec import Struct, field

from policysched._model import Floats, QueueTree
from policysched._simulator.replay.history import History, JobRecord, Spans, Steps

K = TypeVar("K")

HOUR = 3600.0
SIZES = {
    0: "no GPU",
    1: "up to 1 GPU",
    4: "2-4 GPUs",
    8: "5-8 GPUs",
    32: "9-32 GPUs",
    128: "33-128 GPUs",
    math.inf: "over 128 GPUs",
}
_MOST_GPUS, _SIZE_NAMES = list(SIZES), list(SIZES.values())


class Spread(Struct, frozen=True):
    """The mean and the quantiles of some durations, in seconds."""

    mean: float
    median: float
    p95: float
    p99: float
    max: float


class Figures(Struct, frozen=True, kw_only=True, rename="camel"):
    """The totals of a group of jobs, named as `replay --format json` prints them."""

    jobs: int
    started: int
    finished: int
    # Until the first start, over the jobs that started.
    wait: Spread | None = field(name="waitSeconds")
    # These two are over the jobs that finished. A delay is a time to finish less the run time.
    time_to_finish: Spread | None = field(name="timeToFinishSeconds")
    delay: Spread | None = field(name="delaySeconds")
    gpu_hours: float
    gpu_use: float  # as a share of all the GPU-hours that the cluster had
    stranded_gpu_hours: float
    evictions: int
    evictions_by_cause: dict[str, int]
    lost_gpu_hours: float
    faults: int
    goodput: float  # the GPU-hours of work that was kept, as a share of all that were up


class QueueHours(Struct, frozen=True, rename="camel"):
    queue: str | None
    gpu_hours: float


class PoolFigures(Struct, frozen=True, kw_only=True, rename="camel"):
    """A job may run in several pools, so its hours count where they were spent."""

    pool: str | None
    # These two are over the jobs that first had GPUs in it.
    jobs: int
    wait: Spread | None = field(name="waitSeconds")
    capacity_gpu_hours: float
    gpu_hours: float
    gpu_use: float
    lost_gpu_hours: float
    by_queue: list[QueueHours]


@dataclass(frozen=True, slots=True)
class Summary:
    history: History
    jobs: list[JobRecord]  # in the order of the trace
    overall: Figures
    by_queue: dict[str | None, Figures]  # empty if no job has a queue
    by_department: dict[str, Figures]  # each over all the jobs beneath it
    by_pool: list[PoolFigures]
    by_size: dict[str, Figures]
    capacity_gpu_hours: float
    down_gpu_hours: float
    idle_gpu_hours_while_waiting: float
    gpu_hours: Floats  # this and `lost_gpu_hours` are indexed by `JobRecord.number`
    lost_gpu_hours: Floats

    @property
    def unfinished(self) -> list[JobRecord]:
        """The jobs that could never start, or never start again."""
        return [each for each in self.jobs if each.end is None and not each.is_withdrawn]

    def longest_waits(self, most: int) -> list[JobRecord]:
        return sorted((each for each in self.jobs if wait_of(each)), key=_longest_first)[:most]


def wait_of(job: JobRecord) -> float | None:
    return None if job.start is None else job.start - job.submit


def size_of(job: JobRecord) -> str:
    return _SIZE_NAMES[bisect_left(_MOST_GPUS, job.gpus)]


def grouped(items: Iterable[K], key: Callable[[K], str | None]) -> dict[str | None, list[K]]:
    """The groups are sorted by key, with None last."""
    groups: defaultdict[str | None, list[K]] = defaultdict(list)
    for each in items:
        groups[key(each)].append(each)
    return dict(sorted(groups.items(), key=lambda item: (item[0] is None, item[0])))


def departments(teams: Mapping[str | None, list[K]], tree: QueueTree) -> dict[str, list[K]]:
    """What is beneath each parent, with a parent just before those beneath it."""
    groups: defaultdict[str, list[K]] = defaultdict(list)
    for team, items in teams.items():
        for name in () if team is None else filter(tree.children, tree.path(team)):
            groups[name] += items
    return {name: groups[name] for name in sorted(groups, key=tree.branch)}


def summarise(history: History) -> Summary:
    used, lost = (_hours_by_job(spans, len(history.jobs)) for spans in (history.runs, history.lost))
    capacity, down = _hours(history.capacity, history.end), _hours(history.down, history.end)
    up = capacity - down

    def figures(records: Sequence[JobRecord], stranded: float | None = None) -> Figures:
        numbers = [each.number for each in records]
        jobs = [each for each in records if each.is_job]
        waits = [wait for each in jobs if (wait := wait_of(each)) is not None]
        done = [(each.end - each.submit, each.duration) for each in jobs if each.end is not None]
        gpu_hours, lost_hours = float(used[numbers].sum()), float(lost[numbers].sum())
        own_stranded = sum(each.stranded_gpu_seconds for each in jobs) / HOUR
        return Figures(
            jobs=len(jobs),
            started=len(waits),
            finished=len(done),
            wait=_spread(waits),
            time_to_finish=_spread([total for total, _ in done]),
            delay=_spread([max(total - ran, 0) for total, ran in done]),
            gpu_hours=gpu_hours,
            gpu_use=gpu_hours / capacity if capacity else 0.0,
            stranded_gpu_hours=own_stranded if stranded is None else stranded,
            evictions=sum(each.evictions for each in records),
            evictions_by_cause=dict(Counter(cause for each in records for cause in each.causes)),
            lost_gpu_hours=lost_hours,
            faults=sum(each.faults for each in records),
            goodput=max(gpu_hours - lost_hours, 0) / up if up > 0 else 0.0,
        )

    jobs = sorted((each for each in history.jobs if each.is_job), key=lambda each: each.position)
    counted = [each for each in history.jobs if each.is_job or each.gpus or each.evictions]
    by_queue, by_size = grouped(counted, lambda each: each.queue), grouped(jobs, size_of)
    pools = (_of_pool(name, history, by_queue) for name in history.pools)
    return Summary(
        history,
        jobs,
        overall=figures(history.jobs, _hours(history.stranded, history.end)),
        by_queue={k: figures(v) for k, v in by_queue.items()} if any(by_queue) else {},
        by_department={k: figures(v) for k, v in departments(by_queue, history.tree).items()},
        by_pool=[each for each in pools if each.pool is not None or each.capacity_gpu_hours],
        by_size={name: figures(by_size[name]) for name in _SIZE_NAMES if name in by_size},
        capacity_gpu_hours=capacity,
        down_gpu_hours=down,
        idle_gpu_hours_while_waiting=_hours(history.idle_while_waiting, history.end),
        gpu_hours=used,
        lost_gpu_hours=lost,
    )


def _of_pool(
    name: str | None, history: History, by_queue: Mapping[str | None, list[JobRecord]]
) -> PoolFigures:
    pool = history.pools[name]
    used, lost = (_hours_by_job(spans, len(history.jobs)) for spans in (pool.runs, pool.lost))
    capacity, gpu_hours = _hours(pool.capacity, history.end), float(used.sum())
    jobs = [
        each for each in history.jobs if each.is_job and each.has_had_gpus and each.pool == name
    ]
    hours = {queue: used[[e.number for e in own]].sum() for queue, own in by_queue.items()}
    return PoolFigures(
        pool=name,
        jobs=len(jobs),
        wait=_spread([wait_of(each) or 0.0 for each in jobs]),
        capacity_gpu_hours=capacity,
        gpu_hours=gpu_hours,
        gpu_use=gpu_hours / capacity if capacity else 0.0,
        lost_gpu_hours=float(lost.sum()),
        by_queue=[QueueHours(queue, float(each)) for queue, each in hours.items() if each],
    )


def _longest_first(job: JobRecord) -> float:
    return -(wait_of(job) or 0)


def _spread(seconds: Sequence[float]) -> Spread | None:
    if not seconds:
        return None
    values = np.array(seconds)
    return Spread(float(values.mean()), *np.quantile(values, [0.5, 0.95, 0.99, 1]).tolist())


def _hours_by_job(spans: Spans, jobs: int) -> Floats:
    return spans.seconds_by_job(jobs) / HOUR


def _hours(steps: Steps, until: float) -> float:
    start, end, gpus = steps.columns(until)
    return float(((end - start) * gpus).sum()) / HOUR
