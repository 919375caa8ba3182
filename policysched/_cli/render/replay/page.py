"""What templates/replay.html shows of a replay."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np

from policysched._api import ReplayResult, ReplayRun
from policysched._cli.render.figures import count, span
from policysched._cli.render.page import page
from policysched._cli.render.replay import charts, findings, tables
from policysched._cli.render.replay.charts import Layer
from policysched._model import Floats, over_all_pools
from policysched._simulator import Figures, Summary, Timeline, Variant, wait_of

_STRETCHES, _SMALL_STRETCHES = 240, 60
_MOST_PANELS, _MOST_ROWS, _MOST_CAUSES = 60, 500, 10
_HEADLINE = {  # each figure's label, and its row in the overall table
    "mean wait": "wait, mean",
    "p95 wait": "wait, p95",
    "GPU use": "GPU use",
    "goodput": "goodput",
    "evictions": "evictions",
    "GPU-hours lost": "GPU-hours lost",
}


class _Band(NamedTuple):
    """One colour of the stacked charts."""

    label: str
    queues: list[str | None]
    colour: str


class _Chart(NamedTuple):
    draw: Callable[[charts.Size], str]
    key: list[tuple[str, str, str]]  # a label, a colour, and a line's style or "" for an area


class _Panel(NamedTuple):
    queue: str
    mean_wait: str | None
    svg: str


class _RunDetails:
    def __init__(self, run: ReplayRun, runs: Sequence[ReplayRun]) -> None:
        summary = run._summary
        self.policy = run.policy
        self.under = f" under {run.policy}" * (len(runs) > 1)  # ends each of its headings
        self.unfinished = len(summary.unfinished)
        self.never_finished = tables.never_finished(summary)
        self.longest_waits = tables.longest_waits(summary, _MOST_CAUSES)
        self.seconds_waited = [wait_of(each) for each in summary.longest_waits(_MOST_CAUSES)]
        self.queues = len(_declared(summary))
        self.panels = list(_panels(summary, runs))
        self.breakdowns = list(tables.breakdowns(summary))


def as_html(result: ReplayResult, trace: str) -> str:
    runs, history = result.runs, result.runs[0]._summary.history
    began = datetime.fromtimestamp(history.epoch + history.start, UTC)
    policies = " against ".join(run.policy for run in runs)
    overall = tables.overall(result)
    measures = {name: values for name, *values in overall.rows}
    return page(
        "replay.html",
        caption=f"{trace}, from {began:%A %Y-%m-%d %H:%M} UTC, under {policies}",
        headline={label: measures[name] for label, name in _HEADLINE.items()},
        verdict=tables.verdict(result) if runs[1:] else None,
        findings=[(*e[:2], _trade_off(e.variants)) for e in findings.sections(result)],
        runs=[_RunDetails(run, runs) for run in runs],
        over_time={
            "GPUs in use": _over_time(runs, Timeline.gpus_in_use),
            "Jobs waiting": _over_time(runs, Timeline.jobs_waiting),
        },
        distribution=_distribution(runs),
        shifts=tables.shifts(result),
        overall=overall,
        most_causes=_MOST_CAUSES,
        most_panels=_MOST_PANELS,
        most_rows=_MOST_ROWS,
        INK=charts.INK,
        NARROW=charts.NARROW,
        WIDE=charts.WIDE,
    )


def _over_time(
    runs: Sequence[ReplayRun], curve: Callable[[Timeline, list[str | None]], Floats]
) -> Iterator[_Chart]:
    """A chart for each run. They share their axes and their colours."""
    end, colours = _end_of(runs), _colours(runs)
    drafts, heights = [], []
    for summary in (run._summary for run in runs):
        timeline, bands = Timeline(summary.history, end, _STRETCHES), _bands(summary, colours)
        stack = [Layer(curve(timeline, band.queues), band.colour) for band in bands]
        lines = _bounds(summary, timeline) if curve is Timeline.gpus_in_use else {}
        heights += [np.sum([each.values for each in stack], axis=0)]
        heights += [each.values for each in lines.values()]
        key = [(band.label, band.colour, "") for band in bands if band.label]
        key += [(label, each.colour, each.style) for label, each in lines.items()]
        drafts.append((timeline.edges - timeline.edges[0], stack, list(lines.values()), key))
    top = max(float(each.max()) for each in heights)
    for seconds, stack, drawn, key in drafts:
        draw = partial(charts.over_time, seconds=seconds, stacked=stack, lines=drawn, top=top)
        yield _Chart(draw, key)


def _end_of(runs: Sequence[ReplayRun]) -> float:
    """Where the time axis ends. A few very long jobs must not squeeze the rest into a corner."""
    ends = []
    for summary in (run._summary for run in runs):
        history = summary.history
        timeline = Timeline(history, history.end, 1000)
        done = np.cumsum(timeline.gpus_in_use({each.queue for each in history.jobs}))
        mostly = timeline.edges[1:][np.searchsorted(done, 0.98 * done[-1])]
        last_start = max((job.start or job.submit for job in summary.jobs), default=history.end)
        shown = max(mostly, last_start) - history.start
        ends.append(min(history.start + 1.1 * shown, history.end) if done[-1] else history.end)
    return max(ends)


def _colours(runs: Sequence[ReplayRun]) -> dict[str | None, str]:
    """A colour for each of the queues that use the most GPU-hours."""
    hours: dict[str | None, float] = {}
    for run in runs:
        for name, figures in run._summary.by_queue.items():
            hours[name] = hours.get(name, 0) + figures.gpu_hours
    ranked = sorted(filter(None, hours), key=lambda name: -hours[name])
    return dict(zip(ranked, charts.COLOURS, strict=False))


def _bands(summary: Summary, colours: dict[str | None, str]) -> list[_Band]:
    if not summary.by_queue:
        return [_Band("", [None], charts.RUN_COLOURS[0])]
    bands = [
        _Band(str(name), [name], each) for name, each in colours.items() if name in summary.by_queue
    ]
    if rest := [name for name in summary.by_queue if name not in colours]:
        label = count(len(rest), "other queue") if rest[1:] else rest[0] or tables.NO_QUEUE
        bands.append(_Band(label, rest, charts.REST))
    return bands


def _bounds(summary: Summary, timeline: Timeline) -> dict[str, Layer]:
    bounds = {"the cluster's GPUs": Layer(timeline.capacity(), charts.QUIET)}
    if summary.down_gpu_hours:
        bounds["those that are up"] = Layer(timeline.gpus_up(), charts.INK, "dotted")
    tree = summary.history.tree
    # A parent's guarantee includes those beneath it.
    tops = map(tree.spec, {tree.path(name)[-1] for name in _declared(summary)})
    if total := sum(over_all_pools(spec.guarantee, "gpu") or 0 for spec in tops if spec):
        bounds["all guarantees"] = Layer(np.full(_STRETCHES, float(total)), charts.INK, "dashed")
    return bounds


def _distribution(runs: Sequence[ReplayRun]) -> _Chart:
    def waits(summary: Summary) -> tuple[Floats, int]:
        found = [wait for each in summary.jobs if (wait := wait_of(each)) is not None]
        return np.array(found), len(summary.jobs)

    draw = partial(charts.started_within, runs=[waits(run._summary) for run in runs])
    policies = (run.policy for run in runs)
    return _Chart(draw, list(zip(policies, charts.RUN_COLOURS, ("solid", "dashed"), strict=False)))


def _trade_off(variants: Sequence[Variant]) -> _Chart | None:
    points = [charts.Point(e.lost_gpu_hours, e.wait, e.unbeaten) for e in variants]
    key = [("unbeaten", charts.RUN_COLOURS[0], ""), ("beaten", charts.REST, "")]
    return _Chart(partial(charts.trade_off, points=points), key) if points else None


def _declared(summary: Summary) -> dict[str, Figures]:
    """The queues and departments that had a job, and have a declaration."""
    both = summary.by_queue | summary.by_department
    return {k: v for k, v in both.items() if k is not None and summary.history.tree.spec(k)}


def _panels(summary: Summary, runs: Sequence[ReplayRun]) -> Iterator[_Panel]:
    history, colours, figures = summary.history, _colours(runs), _declared(summary)
    timeline, tree = Timeline(history, _end_of(runs), _SMALL_STRETCHES), history.tree
    for name in sorted(figures, key=lambda name: -figures[name].gpu_hours)[:_MOST_PANELS]:
        spec = tree.spec(name)
        assert spec is not None
        used = timeline.gpus_in_use([e for e in summary.by_queue if e and name in tree.path(e)])
        # Limits in pools add up to no limit, since they leave the other nodes open.
        bounds = {"dashed": over_all_pools(spec.guarantee, "gpu"), "dotted": spec.limit.get("gpu")}
        lines = [
            Layer(np.full(len(used), float(gpus)), charts.INK, style)
            for style, gpus in bounds.items()
            if gpus is not None
        ]
        top = max(float(each.max()) for each in (used, *(line.values for line in lines)))
        stacked = [Layer(used, colours.get(name, charts.REST))]
        svg = charts.over_time(charts.SMALL, timeline.edges - history.start, stacked, lines, top)
        wait = figures[name].wait
        yield _Panel(name, span(wait.mean) if wait else None, svg)
