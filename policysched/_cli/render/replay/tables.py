"""A replay's tables as rows of text, for the terminal and the page alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from policysched._api import ReplayResult
from policysched._cli.render.figures import amount, count, span
from policysched._engine import Cause as Why
from policysched._simulator import (
    Figures,
    JobRecord,
    PoolFigures,
    Shift,
    Spread,
    Summary,
    gist_of,
    wait_of,
)

K = TypeVar("K", bound=str | None)

NO_QUEUE, _NO_POOL = "(no queue)", "(no pool)"
_WAITS = ("mean", "median", "p95", "p99")
_WITHDRAWN = "deleted before they started"
_DOWN, _FAULTS = "GPU-hours down", "faults under jobs"


_EVICTIONS = {
    Why.MOVE: "to move",
    Why.RESTART: "to restart a gang",
    Why.BROKEN: "of a broken gang",
    Why.EXPEL: "by expel rules",
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Cause(NamedTuple):
    """One job, or several that were told the same."""

    who: str
    what: str
    message: str


def overall(result: ReplayResult) -> Table:
    def wait(part: str) -> Callable[[Summary], str]:
        return lambda run: _span(run.overall.wait, part)

    def evictions(cause: Why) -> Callable[[Summary], str]:
        return lambda run: f"{run.overall.evictions_by_cause.get(cause, 0):,}"

    seen = {cause for run in result.runs for cause in run._summary.overall.evictions_by_cause}
    lines: dict[str, Callable[[Summary], str]] = {
        "jobs": lambda run: f"{run.overall.jobs:,}",
        "never finished": lambda run: f"{len(run.unfinished):,}",
        _WITHDRAWN: lambda run: f"{_withdrawn(run):,}",
        **{f"wait, {part}": wait(part) for part in _WAITS},
        "time to finish, mean": lambda run: _span(run.overall.time_to_finish, "mean"),
        "time to finish, p95": lambda run: _span(run.overall.time_to_finish, "p95"),
        "first arrival to last end": lambda run: span(run.history.end - run.history.start),
        "GPU use": lambda run: f"{run.overall.gpu_use:.1%}",
        "goodput": lambda run: f"{run.overall.goodput:.1%}",
        _DOWN: lambda run: hours(run.down_gpu_hours),
        "GPU-hours idle while jobs wait": lambda run: hours(run.idle_gpu_hours_while_waiting),
        "GPU-hours stranded": lambda run: hours(run.overall.stranded_gpu_hours),
        "evictions": lambda run: f"{run.overall.evictions:,}",
        **{f"evictions, {words}": evictions(e) for e, words in _EVICTIONS.items() if e in seen},
        _FAULTS: lambda run: f"{run.overall.faults:,}",
        "GPU-hours lost": lambda run: hours(run.overall.lost_gpu_hours),
    }
    if not any(_withdrawn(run._summary) for run in result.runs):
        del lines[_WITHDRAWN]
    if not any(e._summary.down_gpu_hours or e._summary.overall.faults for e in result.runs):
        del lines[_DOWN], lines[_FAULTS]
    rows = [[name, *(read(run._summary) for run in result.runs)] for name, read in lines.items()]
    return Table("Overall", ["measure", *(run.policy for run in result.runs)], rows)


def breakdowns(summary: Summary) -> Iterator[Table]:
    if summary.by_department:
        path = summary.history.tree.path
        indented = {"  " * (len(path(k)) - 1) + k: v for k, v in summary.by_department.items()}
        yield _breakdown("department", indented)
    if summary.by_queue:
        yield _breakdown("queue", summary.by_queue)
    if summary.by_pool:
        yield _pools(summary.by_pool)
    if summary.by_pool and summary.by_queue:
        yield _hours_by_pool(summary)
    yield _breakdown("size", summary.by_size)


def shifts(result: ReplayResult) -> Iterator[Table]:
    if found := result._comparison:
        if found.by_department:
            yield _shifts("department", found.by_department)
        yield _shifts("queue" if found.has_queues else "namespace", found.by_team)
        yield _shifts("size", found.by_size)


def verdict(result: ReplayResult) -> str:
    assert result._comparison is not None
    shift, (run, against) = result._comparison.overall, result.runs
    return (
        f"Under {run.policy}, {count(shift.sooner, 'job')} of {shift.jobs:,} would finish sooner "
        f"than under {against.policy}, and {shift.later:,} later."
    )


def longest_waits(summary: Summary, most: int) -> list[Cause]:
    return [
        Cause(_describe(job), f"waited {span(wait_of(job) or 0)}", _cause(job))
        for job in summary.longest_waits(most)
    ]


def never_finished(summary: Summary) -> list[Cause]:
    groups: dict[object, list[JobRecord]] = {}
    for job in summary.unfinished:
        message = (job.message or "").replace(f"{job.name}-", "").replace(f"/{job.name}", "")
        groups.setdefault((job.start is None, job.reason, gist_of(message)), []).append(job)
    return [
        Cause(
            _describe(first) + (f" and {count(len(rest), 'more job')}" if rest else ""),
            "could never start" if first.start is None else "could never start again",
            _cause(first),
        )
        for first, *rest in sorted(groups.values(), key=len, reverse=True)
    ]


def _withdrawn(summary: Summary) -> int:
    return sum(each.is_withdrawn for each in summary.jobs)


def _breakdown(what: str, groups: Mapping[K, Figures]) -> Table:
    header = [what, "jobs", "mean wait", "median", "p95", "p99", "to finish", "GPU use"]
    rows = [
        [
            str(name or NO_QUEUE),
            f"{each.jobs:,}",
            *(_span(each.wait, part) for part in _WAITS),
            _span(each.time_to_finish, "mean"),
            f"{each.gpu_use:.1%}",
            hours(each.stranded_gpu_hours),
            f"{each.evictions:,}",
            hours(each.lost_gpu_hours),
        ]
        for name, each in groups.items()
    ]
    return Table(f"By {what}", [*header, "stranded h", "evictions", "lost h"], rows)


def _pools(pools: Sequence[PoolFigures]) -> Table:
    header = ["pool", "jobs", "mean wait", "median", "p95", "p99", "GPU use", "GPU-hours", "lost h"]
    rows = [
        [
            each.pool or _NO_POOL,
            f"{each.jobs:,}",
            *(_span(each.wait, part) for part in _WAITS),
            f"{each.gpu_use:.1%}",
            hours(each.gpu_hours),
            hours(each.lost_gpu_hours),
        ]
        for each in pools
    ]
    return Table("By pool", header, rows)


def _hours_by_pool(summary: Summary) -> Table:
    columns = [{e.queue: e.gpu_hours for e in pool.by_queue} for pool in summary.by_pool]
    rows = [
        [queue or NO_QUEUE, *(hours(each.get(queue, 0)) for each in columns)]
        for queue in summary.by_queue
    ]
    pools = (each.pool or _NO_POOL for each in summary.by_pool)
    return Table("GPU-hours by queue and pool", ["GPU-hours of", *pools], rows)


def _shifts(what: str, groups: Mapping[K, Shift]) -> Table:
    def change(shift: Shift) -> float:
        return (shift.mean_wait or 0) - (shift.mean_wait_against or 0)

    def row(name: str | None, shift: Shift) -> list[str]:
        waits = ("-" if e is None else span(e) for e in (shift.mean_wait, shift.mean_wait_against))
        sign = "-" if change(shift) < 0 else "+"
        moved = sign + span(abs(change(shift))) if abs(change(shift)) >= 1 else "same"
        counts = (f"{each:,}" for each in (shift.sooner, shift.later))
        return [name or NO_QUEUE, f"{shift.jobs:,}", *waits, moved, *counts]

    ranked = (
        groups.items() if what == "size" else sorted(groups.items(), key=lambda e: change(e[1]))
    )
    header = [what, "jobs", "mean wait", "against", "change", "finish sooner", "finish later"]
    return Table(f"Who gains and who loses, by {what}", header, [row(*each) for each in ranked])


def _describe(job: JobRecord) -> str:
    size = [count(job.pods, "pod")] * (job.pods > 1)
    size += [f"{amount('gpu', job.gpus)} GPU{'s' * (job.gpus != 1)}"] * bool(job.gpus)
    size += [f"queue {job.queue}"] * (job.queue is not None)
    return f"{job.namespace}/{job.name}" + (f" ({', '.join(size)})" if size else "")


def _cause(job: JobRecord) -> str:
    return job.message or "It waited for its turn."


def _span(spread: Spread | None, part: str) -> str:
    return span(getattr(spread, part)) if spread else "-"


def hours(total: float) -> str:
    return f"{total:,.0f}" if total >= 100 else f"{total:.1f}".removesuffix(".0")
