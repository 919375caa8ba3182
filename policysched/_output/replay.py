"""The output of `replay`. The simulator's `Figures` and `Shift` are printed as they are."""

from collections.abc import Iterator
from typing import Self

from msgspec import UNSET, UnsetType, field
from msgspec.structs import asdict

from policysched import _simulator
from policysched._output.base import Output
from policysched._simulator import (
    Alone,
    Figures,
    Findings,
    Intervals,
    Means,
    PoolFigures,
    Shift,
    Summary,
    Variant,
    wait_of,
)


# The inherited fields are keyword-only, so the group's name comes first, in JSON too.
class QueueFigures(Figures, frozen=True):
    queue: str | None


class DepartmentFigures(Figures, frozen=True):
    department: str
    parent: str | None


class SizeFigures(Figures, frozen=True):
    size: str


class QueueShift(Shift, frozen=True):
    queue: str | None


class DepartmentShift(Shift, frozen=True):
    department: str


class NamespaceShift(Shift, frozen=True):
    namespace: str


class SizeShift(Shift, frozen=True):
    size: str


class QueueIntervals(Intervals, frozen=True):
    queue: str | None


class NamespaceIntervals(Intervals, frozen=True):
    namespace: str


class Job(Output):
    namespace: str
    name: str
    queue: str | None
    pool: str | None
    pods: int
    gpus: float
    submit: float
    start: float | None
    end: float | None
    wait: float | None = field(name="waitSeconds")
    evictions: int
    faults: int
    lost_gpu_hours: float
    withdrawn: bool
    reason: str | None
    message: str | None


class Run(Output):
    policy: str
    mean_wait_seconds: float | None
    start: float
    end: float
    capacity_gpu_hours: float
    down_gpu_hours: float
    idle_gpu_hours_while_jobs_wait: float
    overall: Figures
    by_queue: list[QueueFigures]
    by_department: list[DepartmentFigures]
    by_pool: list[PoolFigures]
    by_size: list[SizeFigures]
    jobs: list[Job]

    @classmethod
    def of(cls, policy: str, summary: Summary, jobs: list[Job]) -> Self:
        return cls(
            policy=policy,
            mean_wait_seconds=summary.overall.wait.mean if summary.overall.wait else None,
            start=summary.history.start,
            end=summary.history.end,
            capacity_gpu_hours=summary.capacity_gpu_hours,
            down_gpu_hours=summary.down_gpu_hours,
            idle_gpu_hours_while_jobs_wait=summary.idle_gpu_hours_while_waiting,
            overall=summary.overall,
            by_queue=[QueueFigures(k, **asdict(v)) for k, v in summary.by_queue.items()],
            by_department=[
                DepartmentFigures(k, summary.history.tree.specs[k].parent, **asdict(v))
                for k, v in summary.by_department.items()
            ],
            by_pool=summary.by_pool,
            by_size=[SizeFigures(k, **asdict(v)) for k, v in summary.by_size.items()],
            jobs=jobs,
        )


class Comparison(Output):
    overall: Shift
    by_queue: list[QueueShift] | UnsetType
    by_department: list[DepartmentShift] | UnsetType
    by_namespace: list[NamespaceShift] | UnsetType
    by_size: list[SizeShift]

    @classmethod
    def of(cls, found: _simulator.Comparison) -> Self:
        queues = [QueueShift(k, **asdict(v)) for k, v in found.by_team.items()]
        namespaces = [NamespaceShift(k or "", **asdict(v)) for k, v in found.by_team.items()]
        departments = [DepartmentShift(k, **asdict(v)) for k, v in found.by_department.items()]
        return cls(
            overall=found.overall,
            by_queue=queues if found.has_queues else UNSET,
            by_department=departments or UNSET,
            by_namespace=UNSET if found.has_queues else namespaces,
            by_size=[SizeShift(k, **asdict(v)) for k, v in found.by_size.items()],
        )


class ReplayOutput(Output):
    runs: list[Run]
    comparison: Comparison | UnsetType = UNSET
    repeats: list[list[Means]] | UnsetType = UNSET
    intervals: Intervals | UnsetType = UNSET
    intervals_by_queue: list[QueueIntervals] | UnsetType = UNSET
    intervals_by_namespace: list[NamespaceIntervals] | UnsetType = UNSET
    variants: list[Variant] | UnsetType = UNSET
    alone: list[Alone] | UnsetType = UNSET

    @classmethod
    def of(cls, runs: list[Run], compared: _simulator.Comparison | None, found: Findings) -> Self:
        output = cls(runs, repeats=found.repeats or UNSET, variants=found.variants or UNSET)
        output.alone = UNSET if found.alone is None else found.alone
        if compared:
            output.comparison = Comparison.of(compared)
        if compared and found.differences:
            output.intervals, teams = found.differences.overall, found.differences.by_team.items()
            if compared.has_queues:
                output.intervals_by_queue = [QueueIntervals(k, **asdict(v)) for k, v in teams]
            else:
                output.intervals_by_namespace = [
                    NamespaceIntervals(k or "", **asdict(v)) for k, v in teams
                ]
        return output


def jobs_of(summary: Summary) -> Iterator[Job]:
    for each in summary.jobs:
        yield Job(
            namespace=each.namespace,
            name=each.name,
            queue=each.queue,
            pool=each.pool,
            pods=each.pods,
            gpus=each.gpus,
            submit=each.submit,
            start=each.start,
            end=each.end,
            wait=wait_of(each),
            evictions=each.evictions,
            faults=each.faults,
            lost_gpu_hours=float(summary.lost_gpu_hours[each.number]),
            withdrawn=each.is_withdrawn,
            reason=each.reason,
            message=each.message,
        )
