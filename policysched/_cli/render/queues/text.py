"""The output of `queues`. Its length does not grow with the cluster."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, islice

from policysched._cli.render.disruptions import actions
from policysched._cli.render.figures import amounts, count
from policysched._cli.render.queues.standing import by_pool, prospective
from policysched._cli.render.queues.tables import (
    MOST_QUEUES,
    first_place,
    outside_queues,
    pool_table,
    queue_table,
)
from policysched._cli.render.record import where_held
from policysched._cli.render.terminal import echo, heading, prose, some
from policysched._engine import Cause, Prospect, QueueReport, QueueStatus, WaitingJob
from policysched._simulator import PoolStatus

_MOST_LINES_OF_JOBS, _MOST_JOBS, _MOST_JOBS_IN_FULL = 10, 5, 50


def print_text(
    report: QueueReport,
    queues: Sequence[QueueStatus],
    pools: Sequence[PoolStatus],
    *,
    named: Collection[str],
) -> None:
    """The queues that were asked for by name are shown in full."""
    if not queues:
        print("There is no queue and no pod.")
        return
    sections = [queue_table(queues, len(queues) if named else MOST_QUEUES).splitlines()]
    if not named:
        sections += [pool_table(pools).splitlines(), prose(outside_queues(queues), "")]
    lines = sorted((each for each in queues if each.waiting), key=first_place)
    shown = [e for at, e in enumerate(lines) if at < _MOST_LINES_OF_JOBS or e.name in named]
    for each in shown:
        most = _MOST_JOBS_IN_FULL if each.name in named else _MOST_JOBS
        sections.append(list(_waiting(report, each, most)))
    if rest := len(lines) - len(shown):
        more = f"Jobs also wait in {count(rest, 'more queue')}: name one, or use --format json."
        sections.append(prose(more, ""))
    if lines:
        note = "Jobs are numbered in the order of all queues. Each is judged as if it were next."
        sections.append(prose(note, ""))
    echo(sections)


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
        facts += by_pool(job.by_pool) or [prospective(job.standing)]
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
    causes = {each.cause for each in victims}
    if Cause.RECLAIM in causes:
        return f"Would reclaim room on {nodes}, {actions(victims)}."
    if Cause.SHARE in causes:
        return f"Would reclaim a fair share on {nodes}, {actions(victims)}."
    aim = ", to stay within the limit" if Cause.LIMIT in causes else ""
    return f"Would start on {nodes} by {actions(victims)}{aim}."
