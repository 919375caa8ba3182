"""Queues for people. The text's length does not grow with the cluster."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice

from policysched._cli.program import PROGRAM
from policysched._cli.render.figures import amount, amounts, count
from policysched._cli.render.record import where_held
from policysched._cli.render.terminal import echo, heading, prose, some, table
from policysched._engine import Cause, Prospect, QueueReport, QueueStatus, WaitingJob

NO_QUEUE = "(none)"
HEADER = (
    *("QUEUE", "RESOURCE", "GUARANTEE", "LIMIT", "IN USE", "BORROWED", "USAGE"),
    *("WEIGHT", "RUNNING", "WAITING"),
)
MOST_QUEUES = 40
_MOST_LINES_OF_JOBS, _MOST_JOBS, _MOST_JOBS_IN_FULL = 10, 5, 50


def print_text(report: QueueReport, queues: Sequence[QueueStatus], *, in_full: bool) -> None:
    """`in_full` is for queues that were asked for by name."""
    if not queues:
        print("There is no queue and no pod.")
        return
    sections = [queue_table(queues, len(queues) if in_full else MOST_QUEUES).splitlines()]
    lines = sorted((each for each in queues if each.waiting), key=_first_place)
    shown = lines if in_full else lines[:_MOST_LINES_OF_JOBS]
    most = _MOST_JOBS_IN_FULL if in_full else _MOST_JOBS
    sections += [list(_waiting(report, each, most)) for each in shown]
    if rest := len(lines) - len(shown):
        more = f"Jobs also wait in {count(rest, 'more queue')}: name one, or use --format json."
        sections.append(prose(more, ""))
    if lines:
        note = "Jobs are numbered in the order of all queues. Each is judged as if it were next."
        sections.append(prose(note, ""))
    echo(sections)


def queue_table(queues: Sequence[QueueStatus], most: int = MOST_QUEUES) -> str:
    text = table(HEADER, queue_rows(queues, most), numbers_from=2)
    if len(queues) > most:
        rest = count(len(queues) - most, "more queue")
        text += f"\nand {rest}; `{PROGRAM} queues` shows any by name, or all with --format json"
    return text


def queue_rows(queues: Sequence[QueueStatus], most: int) -> list[list[str]]:
    """If there are too many queues, those whose jobs come first, and then the busiest."""
    by_interest = sorted(queues, key=lambda each: (_first_place(each), -each.running))
    kept = {each.name for each in by_interest[:most]}
    named = {resource for each in queues for resource in _named_resources(each)}
    usual = sorted(named) or ["cpu", "gpu"]
    return [row for each in queues if each.name in kept for row in _rows(each, usual)]


def _first_place(queue: QueueStatus) -> float:
    return next(iter(queue.waiting), float("inf"))


def _named_resources(queue: QueueStatus) -> list[str]:
    return sorted({*queue.spec.guarantee, *queue.spec.limit}) if queue.spec else []


def _rows(queue: QueueStatus, usual: Sequence[str]) -> Iterator[list[str]]:
    """One for each resource that the queue names. Failing that, for those of `usual` in use."""
    spec, has_name = queue.spec, queue.name is not None
    in_use = [each for each in usual if queue.requested[each]]
    for index, resource in enumerate(_named_resources(queue) or in_use or usual[:1]):
        columns: list[Mapping[str, float]] = [
            spec.guarantee if spec else {},
            spec.limit if spec else {},
            {resource: queue.requested[resource]},
            {resource: queue.borrowed[resource]} if has_name else {},
            queue.usage,
        ]
        cells = [amount(resource, each[resource]) if resource in each else "-" for each in columns]
        waiting = sum(len(job.pods) for job in queue.waiting.values())
        totals = [f"{spec.weight:g}" if spec else "-", f"{queue.running:,}", f"{waiting:,}"]
        name = NO_QUEUE if queue.name is None else queue.name or '""'
        yield [name, resource, *cells, *([""] * len(totals) if index else totals)]


def _waiting(report: QueueReport, queue: QueueStatus, most: int) -> Iterator[str]:
    """Equal jobs that follow each other are shown as one."""
    where = "with no queue" if queue.name is None else f"in {queue.name}"
    yield from heading(f"Waiting {where}")
    left, width = len(queue.waiting), len(str(max(queue.waiting)))
    for _, group in islice(groupby(queue.waiting.items(), lambda item: item[1].kind), most):
        (place, job), *alike = group
        left -= 1 + len(alike)
        lead = f"  {place:{width}}. "
        yield from prose(_job(job, len(alike)), lead)
        yield from prose(_prospect(report.prospect(job)), " " * len(lead))
        if job.hold:
            yield from prose(f"It holds room {where_held(job.hold)}", " " * len(lead))
    if left:
        yield from prose(f"and {count(left, 'more job')}")


def _job(job: WaitingJob, alike: int) -> str:
    name = f"gang {job.name} of {len(job.pods):,}" if job.gang else job.name
    facts = [
        amounts(dict(sorted(job.requests.items()))) or "no requests",
        f"priority {job.priority}",
    ]
    if job.standing.queue is not None:
        facts.append("would borrow" if job.standing.borrowing else "within the guarantee")
    return f"{name}{f' and {alike:,} more like it' if alike else ''} ({'; '.join(facts)})"


def _prospect(prospect: Prospect) -> str:
    nodes = some(prospect.nodes)
    if prospect.reason is None:
        return f"Would start now on {nodes}."
    if not nodes:
        return f"{prospect.reason}: {prospect.message}"
    victims = [each for each in prospect.victims if not each.assigned.pod.terminating]
    if not victims:
        return f"Would start on {nodes} once pods that are already leaving have gone."
    names = some([each.assigned.pod.full_name for each in victims])
    causes = {each.cause for each in victims}
    if Cause.RECLAIM in causes:
        return f"Would reclaim room on {nodes}, evicting {names}."
    aim = ", to stay within the limit" if Cause.LIMIT in causes else ""
    return f"Would start on {nodes} by evicting {names}{aim}."
