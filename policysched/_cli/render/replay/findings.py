"""What the further plays found, as tables and sentences for the terminal and the page alike."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from policysched._api import ReplayResult
from policysched._cli.render.figures import amount, count, span
from policysched._cli.render.replay.tables import NO_QUEUE, Table, hours
from policysched._simulator import Alone, Differences, Interval, Variant

_UNCLEAR = "no clear difference"
_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {  # by the name of the field
    "delay": ("mean delay", span),
    "wait": ("mean wait", span),
    "lost_gpu_hours": ("GPU-hours lost", lambda e: hours(e) if e >= 0.1 else f"{e:.1g}"),
}


class Section(NamedTuple):
    table: Table
    notes: Sequence[str]
    variants: Sequence[Variant] = ()  # for the page to plot


def sections(result: ReplayResult) -> Iterator[Section]:
    found = result._findings
    if found.differences:
        yield from _differences(result, found.differences)
    elif found.repeats:
        yield _repeats(result)
    if found.variants:
        yield _variants(found.variants)
    if found.alone is not None:
        yield _alone(found.alone)


def _differences(result: ReplayResult, found: Differences) -> Iterator[Section]:
    run, against = (each.policy for each in result.runs)
    plays = count(len(result._findings.repeats[0]) if result._findings.repeats else 1, "play")
    rows = [
        [label, *_cells(getattr(found.overall, name), show)]
        for name, (label, show) in _MEASURES.items()
    ]
    delay = found.overall.delay
    sooner = "sooner" if delay.high < 0 else "later"
    verdict = f"Jobs clearly finish {sooner} under {run}."
    verdict = verdict if delay.is_clear else f"There is {_UNCLEAR} in when jobs finish."
    notes = [f"{verdict} The figures are {run} less {against}, over {plays} of each."]
    notes += [
        f"Under {each.policy}, {count(jobs, 'job')} that the other bundle finishes could never "
        "finish. Such a job counts as waiting to the end, and its bundle cannot come out better."
        for each, jobs in zip(result.runs, found.abandoned, strict=True)
        if jobs
    ]
    header = ["difference", "95% interval", "verdict"]
    yield Section(Table("How sure the difference is", ["measure", *header], rows), notes)
    what = "queue" if result._comparison and result._comparison.has_queues else "namespace"
    rows = [
        [f"{team or NO_QUEUE}, {label}", *_cells(interval, show)]
        for team, own in found.by_team.items()
        for name, (label, show) in _MEASURES.items()
        if (interval := getattr(own, name)).low or interval.high or name == "delay"
    ]
    if len(found.by_team) > 1:
        yield Section(Table(f"How sure it is, by {what}", [what, *header], rows), ())


def _cells(interval: Interval, show: Callable[[float], str]) -> list[str]:
    def signed(value: float) -> str:
        return ("-" if value < 0 else "+") + show(abs(value)) if value else "0"

    verdict = ("better" if interval.high < 0 else "worse") if interval.is_clear else _UNCLEAR
    bounds = f"{signed(interval.low)} to {signed(interval.high)}"
    return [signed(interval.difference), bounds, verdict]


def _repeats(result: ReplayResult) -> Section:
    [plays], rows = result._findings.repeats, []
    for name, (label, show) in _MEASURES.items():
        values = [getattr(each, name) for each in plays]
        rows.append([label, *map(show, (sum(values) / len(values), min(values), max(values)))])
    title = f"Over {len(plays)} plays"
    return Section(Table(title, [title.lower(), "mean", "least", "most"], rows), ())


def _variants(variants: Sequence[Variant]) -> Section:
    has_unfinished = any(each.unfinished for each in variants)
    header = ["no.", *variants[0].values, "mean wait", "mean delay", "GPU-hours lost"]
    header += [*["never finished"] * has_unfinished, "unbeaten"]
    rows = [
        [
            str(number),
            *each.values.values(),
            span(each.wait),
            span(each.delay),
            hours(each.lost_gpu_hours),
            *[f"{each.unfinished:,}"] * has_unfinished,
            "yes" if each.unbeaten else "-",
        ]
        for number, each in enumerate(variants, 1)
    ]
    notes = [
        "A setting is unbeaten if no other is as good in wait and lost work, and better in one."
    ]
    if len({each.unfinished for each in variants}) > 1:
        notes.append(
            "One that finishes fewer jobs is beaten, and they count as waiting to the end."
        )
    return Section(Table("The settings", header, rows), notes, variants)


def _alone(queues: Sequence[Alone]) -> Section:
    def row(each: Alone) -> list[str]:
        sides = each.sharing, each.alone
        seconds = [getattr(e, name, None) for name in ("wait", "delay") for e in sides]
        verdict = "loses" if each.loses else "no worse" if each.alone else "cannot run alone"
        return [
            each.queue + " (department)" * each.is_department,
            amount("gpu", each.gpus),
            f"{each.jobs:,}",
            f"{each.cannot_run_alone:,}",
            *("-" if e is None else span(e) for e in seconds),
            verdict if each.nodes else "no machines",
        ]

    header = ["queue", "own GPUs", "jobs", "left out", "mean wait", "alone", "mean delay", "alone"]
    notes = [_loss(each) for each in queues if each.loses]
    if not notes:
        is_compared = any(each.alone for each in queues)
        notes = ["No team loses by sharing." if is_compared else "No queue could run a job alone."]
    if any(each.alone and each.cannot_run_alone for each in queues):
        notes.append(
            "Jobs that could not run alone, such as large ones, are left out of both sides."
        )
    if not all(each.nodes for each in queues):
        notes.append(
            "A queue has no machines if it has no guarantee, or none that a node can meet."
        )
    return Section(Table("Sharing or alone", [*header, "sharing"], list(map(row, queues))), notes)


def _loss(queue: Alone) -> str:
    assert queue.alone
    wait, delay = queue.sharing.wait - queue.alone.wait, queue.sharing.delay - queue.alone.delay
    if stuck := queue.unfinished_only_when_sharing:
        how = f"{count(stuck, 'job')} that would finish alone could never finish"
    elif wait > 1:
        how = f"its jobs wait {span(wait)} longer on average than alone"
    else:
        how = f"its jobs finish {span(delay)} later on average than alone"
    return f"Queue {queue.queue} loses by sharing: {how}."
