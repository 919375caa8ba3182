"""A replay as one page that needs no network and no script."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np

from policysched._api import ReplayResult, ReplayRun
from policysched._cli.render.figures import count, span
from policysched._cli.render.page import escaped, page
from policysched._cli.render.replay import charts, tables
from policysched._cli.render.replay.charts import Layer
from policysched._model import Floats
from policysched._simulator import Summary, Timeline, wait_of

_STRETCHES, _SMALL_STRETCHES = 240, 60
_MOST_PANELS, _MOST_ROWS, _MOST_CAUSES, _OPEN_ROWS = 60, 500, 10, 12


class _Band(NamedTuple):
    """One colour of the stacked charts."""

    label: str
    queues: list[str | None]
    colour: str


def as_html(result: ReplayResult, trace: str) -> str:
    runs, history = result.runs, result.runs[0]._summary.history
    began = datetime.fromtimestamp(history.epoch + history.start, UTC)
    caption = f"{trace}, from {began:%A %Y-%m-%d %H:%M} UTC, under {runs[0].policy}"
    body = [
        *_headline(result),
        *(line for run in runs for line in _never_finished(run, is_pair=len(runs) > 1)),
        *_over_time(runs),
        *_distribution(runs),
        *(line for each in tables.shifts(result) for line in _table(each)),
        *(line for run in runs for line in _details(run, runs)),
        *_table(tables.overall(result)),
    ]
    caption += "".join(f" against {run.policy}" for run in runs[1:])
    return page("policysched replay", caption, body)


def _headline(result: ReplayResult) -> Iterator[str]:
    rows = {name: values for name, *values in tables.overall(result).rows}
    labels = {
        "wait, mean": "mean wait",
        "wait, p95": "p95 wait",
        "GPU use": "GPU use",
        "evictions": "evictions",
        "GPU-hours lost": "GPU-hours lost",
    }
    yield '<ul class="figures">'
    for name, label in labels.items():
        value, *against = rows[name]
        yield f"<li><b>{value}</b> {label}{''.join(f'<small>against {e}</small>' for e in against)}"
    yield "</ul>"
    if len(result.runs) > 1:
        yield f"<p>{escaped(tables.verdict(result))}</p>"


def _over_time(runs: Sequence[ReplayRun]) -> Iterator[str]:
    """The runs share their axes and their colours."""
    end, colours = _end_of(runs), _colours(runs)
    timelines = [Timeline(run._summary.history, end, _STRETCHES) for run in runs]
    bands = [_bands(run._summary, colours) for run in runs]
    for title, curve in (
        ("GPUs in use", Timeline.gpus_in_use),
        ("Jobs waiting", Timeline.jobs_waiting),
    ):
        stacks = [
            [Layer(curve(timeline, band.queues), band.colour) for band in own]
            for timeline, own in zip(timelines, bands, strict=True)
        ]
        lines = [
            _bounds(run._summary, timeline) if curve is Timeline.gpus_in_use else {}
            for run, timeline in zip(runs, timelines, strict=True)
        ]
        heights = [np.sum([each.values for each in stack], axis=0) for stack in stacks if stack]
        heights += [each.values for own in lines for each in own.values()]
        top = max((float(each.max()) for each in heights), default=1)
        yield f"<h2>{title}</h2>"
        for run, timeline, own, stack, marks in zip(
            runs, timelines, bands, stacks, lines, strict=True
        ):
            if len(runs) > 1:
                yield f"<h3>{escaped(run.policy)}</h3>"
            seconds, drawn = timeline.edges - timeline.edges[0], list(marks.values())
            draw = partial(charts.over_time, seconds=seconds, stacked=stack, lines=drawn, top=top)
            yield from _figure(f"{title} over time", draw)
            yield from _key([(each.label, each.colour, "") for each in own if each.label], marks)


def _end_of(runs: Sequence[ReplayRun]) -> float:
    """A few very long jobs must not squeeze the rest into a corner."""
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
    """For the queues that use the most GPU-hours."""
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
    if total := sum(spec.guarantee.get("gpu", 0) for spec in summary.history.queues.values()):
        bounds["all guarantees"] = Layer(np.full(_STRETCHES, float(total)), charts.INK, "dashed")
    return bounds


def _distribution(runs: Sequence[ReplayRun]) -> Iterator[str]:
    def waits(summary: Summary) -> tuple[Floats, int]:
        found = [wait for each in summary.jobs if (wait := wait_of(each)) is not None]
        return np.array(found), len(summary.jobs)

    yield "<h2>Jobs that started within a given wait</h2>"
    curves = [waits(run._summary) for run in runs]
    yield from _figure("The distribution of waits", partial(charts.started_within, runs=curves))
    if len(runs) > 1:
        styles = zip(runs, charts.RUN_COLOURS, ("solid", "dashed"), strict=True)
        yield from _key([(run.policy, colour, style) for run, colour, style in styles], {})


def _details(run: ReplayRun, runs: Sequence[ReplayRun]) -> Iterator[str]:
    summary, under = run._summary, f" under {run.policy}" * (len(runs) > 1)
    if causes := tables.longest_waits(summary, _MOST_CAUSES):
        yield f"<h2>{escaped(f'Longest waits{under}')}</h2>"
        yield from _causes(causes, [wait_of(e) or 0 for e in summary.longest_waits(_MOST_CAUSES)])
    if panels := list(_panels(summary, runs)):
        yield f"<h2>{escaped(f'Each queue against its guarantee{under}')}</h2>"
        yield from ['<ul class="panels">', *panels, "</ul>"]
        marks = {"guarantee": "dashed", "limit": "dotted"}
        yield from _key([(label, charts.INK, style) for label, style in marks.items()], {})
        if len(summary.by_queue) > _MOST_PANELS:
            yield f'<p class="note">These are the {_MOST_PANELS} that use the most.</p>'
    for each in tables.breakdowns(summary):
        yield from _table(each._replace(title=each.title + under))


def _panels(summary: Summary, runs: Sequence[ReplayRun]) -> Iterator[str]:
    history, colours = summary.history, _colours(runs)
    timeline = Timeline(history, _end_of(runs), _SMALL_STRETCHES)
    ranked = sorted(history.queues, key=lambda name: -summary.by_queue[name].gpu_hours)
    for name in ranked[:_MOST_PANELS]:
        spec, used = history.queues[name], timeline.gpus_in_use([name])
        lines = [
            Layer(np.full(len(used), float(amounts["gpu"])), charts.INK, style)
            for amounts, style in ((spec.guarantee, "dashed"), (spec.limit, "dotted"))
            if "gpu" in amounts
        ]
        top = max(float(each.max()) for each in (used, *(line.values for line in lines)))
        stacked = [Layer(used, colours.get(name, charts.REST))]
        svg = charts.over_time(charts.SMALL, timeline.edges - history.start, stacked, lines, top)
        wait = summary.by_queue[name].wait
        note = f"<small>mean wait {span(wait.mean)}</small>" if wait else ""
        yield f"<li><b>{escaped(name)}</b> {note}{svg}</li>"


def _never_finished(run: ReplayRun, *, is_pair: bool) -> Iterator[str]:
    if causes := tables.never_finished(run._summary):
        title = f"{count(len(run._summary.unfinished), 'job')} could never finish"
        yield f'<h2 class="alarm">{escaped(title + f" under {run.policy}" * is_pair)}</h2>'
        yield from _causes(causes[:_MOST_CAUSES], [])
        if rest := causes[_MOST_CAUSES:]:
            yield f'<p class="note">and {count(len(rest), "more cause")}, in --format json</p>'


def _causes(causes: Sequence[tables.Cause], waits: Sequence[float]) -> Iterator[str]:
    yield '<ul class="causes">'
    for index, (who, what, message) in enumerate(causes):
        width = f"{100 * waits[index] / waits[0]:.1f}" if waits else None
        bar = f'<div class="bar"><div><div style="width:{width}%"></div></div></div>' * bool(width)
        yield f"<li>{escaped(who)} <b>{what}</b>{bar}<small>{escaped(message)}</small></li>"
    yield "</ul>"


def _figure(label: str, draw: Callable[[charts.Size], str]) -> Iterator[str]:
    """Drawn twice, since a wide chart's text would be too small to read on a phone."""
    for name, size in (("wide", charts.WIDE), ("narrow", charts.NARROW)):
        yield f'<div class="chart {name}" role="img" aria-label="{label}">{draw(size)}</div>'


def _key(entries: Sequence[tuple[str, str, str]], marks: dict[str, Layer]) -> Iterator[str]:
    yield '<ul class="key">'
    for label, colour, line in [*entries, *((k, v.colour, v.style) for k, v in marks.items())]:
        style = f"border-top:2px {line} {colour};height:0" if line else f"background:{colour}"
        yield f'<li><i style="{style}"></i>{escaped(label)}</li>'
    yield "</ul>"


def _table(table: tables.Table) -> Iterator[str]:
    is_long = len(table.rows) > _OPEN_ROWS and table.title != "Overall"
    yield f"<h2>{escaped(table.title)}</h2>"
    yield f"<details><summary>{len(table.rows):,} rows</summary>" * is_long
    yield '<div class="scroll"><table class="allocation queues"><tr>'
    yield from (f'<th scope="col">{escaped(each)}</th>' for each in table.header)
    for name, *cells in table.rows[:_MOST_ROWS]:
        figures = "".join(f"<td>{escaped(each)}</td>" for each in cells)
        yield f'<tr><th scope="row">{escaped(name)}</th>{figures}'
    yield "</table></div>"
    if rest := table.rows[_MOST_ROWS:]:
        yield f'<p class="note">and {len(rest):,} more, listed by --format json</p>'
    yield "</details>" * is_long
