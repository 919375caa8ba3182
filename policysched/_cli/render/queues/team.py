"""The output of `queues` for one namespace."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from policysched._cli.render.figures import amounts, count, span
from policysched._cli.render.queues.tables import queue_table
from policysched._cli.render.terminal import echo, heading, prose, some
from policysched._engine import QueueStatus
from policysched._model import QueueSpec, split_pool
from policysched._output.queues import Job, Queue, QueuesOutput

_MOST_JOBS = 50


def print_team(found: QueuesOutput, now: datetime) -> None:
    sections = [queue_table(list(map(_status, found.queues)), len(found.queues)).splitlines()]
    sections += [list(_waiting(each)) for each in found.queues if each.waiting]
    age = max((now - datetime.fromisoformat(str(found.as_of))).total_seconds(), 0)
    note = f"As the scheduler saw it at {found.as_of}, {span(age)} ago."
    if any(each.waiting for each in found.queues):
        note += " Jobs are numbered in the order of all queues."
    note += f" Only the jobs of namespace {found.namespace} are shown"
    if found.jobs_left_out:
        note += f", without {found.jobs_left_out:,} for which there was no room"
    echo([*sections, prose(f"{note}.", "")])


def _waiting(queue: Queue) -> Iterator[str]:
    yield from heading(f"Waiting in {queue.name}")
    shown, last = queue.waiting[:_MOST_JOBS], None
    for job in shown:
        lead = f"  {job.position:{len(str(shown[-1].position))}}. "
        yield from prose(_job(job), lead)
        said = f"{job.reason}: {job.message}"
        yield from prose("The same reason." if said == last else said, " " * len(lead))
        if job.nodes:
            yield from prose(f"It is nominated to {some(job.nodes)}.", " " * len(lead))
        if job.hold:
            yield from prose(f"It holds room on {some(job.hold.nodes)}.", " " * len(lead))
        last = said
    if left := len(queue.waiting) - len(shown):
        yield from prose(f"and {count(left, 'more job')}; --format json has them")


def _job(job: Job) -> str:
    name = f"{job.namespace}/{job.name}"
    facts = (
        f"number {job.position_in_queue} in its queue",
        amounts(dict(sorted(_units(job.requests).items()))) or "no requests",
        f"priority {job.priority}",
        "would borrow" if job.borrowing else "within the guarantee",
    )
    return f"{f'gang {name} of {job.pods:,}' if job.is_gang else name} ({'; '.join(facts)})"


def _status(queue: Queue) -> QueueStatus:
    spec = QueueSpec(
        queue.name or "",
        guarantee=_units(queue.guarantee),
        limit=_units(queue.limit),
        keep=_units(queue.keep),
        weight=queue.weight or 0,
        priority=queue.priority or 0,
    )
    return QueueStatus(
        queue.name,
        spec if queue.declaration else None,
        span=None,
        running=queue.running_pods,
        waiting_pods=queue.waiting_pods,
        requested=+Counter(_units(queue.requested)),
        borrowed=Counter(_units(queue.borrowed)),
        usage=_units(queue.usage),
        share=_units(queue.fair_share),
    )


def _units(found: Mapping[str, float]) -> Any:
    """The model's, in which CPU is in millicores."""
    return {e: value * (1000 if split_pool(e)[0] == "cpu" else 1) for e, value in found.items()}
