"""Whether a job holds room, and for how long.

One job of each queue may hold room: it reserves the nodes where it would fit once their pods have
gone, and it moves when other nodes become likely to free sooner. A hold under which nothing frees
up expires. The job then goes without for a while, and its next hold lasts twice as long, so that in
the end it outlasts pods of any finite length. Where that would keep much of the cluster idle, it
waits for the pods that outlast it to end before it holds their nodes again.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from policysched._engine.dependencies import Dependencies, Subject
from policysched._engine.findings import Holding
from policysched._engine.outcomes import Blocked, Reserve, Waiting
from policysched._engine.planning.holds.backfill import latest_start
from policysched._engine.planning.holds.nodes import (
    could_be_starved,
    could_ever_fit,
    idle_share,
    in_the_way,
    nodes_to_hold,
    shortfall,
)
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.request import request_for
from policysched._engine.state.job import Job
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.precedence import Rank
from policysched._engine.state.reservations import HoldHistory
from policysched._model import EMPTY

# How long a first hold lasts without progress, in multiples of `hold_after`. Within these bounds it
# is as long as the pods in its way have run, as one that has run for hours rarely ends soon.
_LEAST_PATIENCE, _MOST_PATIENCE = 5, 60
_MAX_DOUBLINGS, _MOST_LOSSES = 8, 32
_COSTLY_SHARE = 0.05  # of the cluster, kept idle
_MOST_OUTLASTED = 2  # costly holds; a pod that survives them is no longer waited for
_OVERRUN_SECONDS = 1.0  # after the latest start, when the job looks for pods that overran


def consider_holding(
    placer: Placer, job: Job, members: Sequence[PendingPod], blocked: Blocked, budget: Budget
) -> Reserve | Blocked:
    """For a job that lacks room, and can evict nobody for it."""
    reservations, sample = placer.reservations, members[0]
    is_lone = not job.whole_gang
    if job.is_spare or (
        is_lone and not (sample.nominees or could_be_starved(placer.cluster, sample))
    ):
        return blocked
    request = request_for(placer.cluster, job, members)
    history = reservations.histories.get(sample.job, HoldHistory())
    complete_at = sorted(each.waiting_since for each in request.members)[request.needed - 1]
    due = -math.inf if sample.repairing else complete_at + placer.settings.hold_after
    due = max(due, history.not_before)
    queue = sample.standing.queue
    is_holder = reservations.holders.get(queue) == sample.job
    if sample.now < due or not (is_holder or may_take_hold(placer, queue, sample.rank)):
        return blocked.depending_on(Dependencies(hold_from=due))

    lasting = [
        uid
        for uid, count in history.outlasted.items()
        if count >= _MOST_OUTLASTED and (each := placer.cluster.placed(uid)) and not each.is_leaving
    ]
    assignments = nodes_to_hold(placer, request, history, lasting, budget)
    blocked = replace(blocked, gave_up=budget.ran_out and not is_lone)
    if not assignments:
        read = Dependencies.on(Subject.NODES) | Dependencies.on(Subject.POD, lasting)
        if reservations and could_ever_fit(placer, request):
            read |= Dependencies.on(Subject.RESERVATIONS)
        return blocked.depending_on(read)
    return _holding(placer, assignments, history, blocked)


def may_take_hold(placer: Placer, queue: str | None, rank: Rank) -> bool:
    """Whether a queue's hold is free, or that of a job that ranks after this."""
    holder = placer.reservations.holders.get(queue)
    rival = placer.reservations.histories.get(holder) if holder else None
    return rival is None or rank < rival.rank


def better_hold(
    placer: Placer, job: Job, members: Sequence[PendingPod], last: Waiting
) -> Reserve | None:
    """Other nodes for a job that holds some. Whether it can start is for its turn to say."""
    sample, names = members[0], placer.cluster.nodes.names
    if not job.is_ready or any(each.pod.problem for each in members):
        return None
    budget = Budget(placer, len(members))
    outcome = consider_holding(placer, job, members, Blocked(last.account), budget)
    before = sorted(each.room.node for each in placer.reservations.owned_by(sample.job).values())
    after = sorted(names[row] for _, row in outcome.assignments)
    return outcome if isinstance(outcome, Reserve) and after != before else None


def _holding(
    placer: Placer, assignments: list[Assignment], history: HoldHistory, blocked: Blocked
) -> Reserve | Blocked:
    cluster, sample = placer.cluster, assignments[0][0]
    now, period = sample.now, _period(placer, min(history.expiries, _MAX_DOUBLINGS))
    own = placer.reservations.owned_by(sample.job).values()
    held = {room.node for room, terms in own if terms.is_hold}
    guests = {uid: limit for uid, limit in history.guests.items() if cluster.placed(uid)}
    history = history._replace(rank=sample.rank, is_repairing=sample.repairing, guests=guests)
    if not held:
        history = history._replace(held_since=now, guests=EMPTY)

    lacking, rows = shortfall(placer, assignments), in_the_way(cluster, assignments)
    longest_run = now - float(cluster.pods.since().take(rows).min(initial=now))
    patience = min(max(longest_run, _LEAST_PATIENCE * period), _MOST_PATIENCE * period)
    has_moved = held and held != {cluster.nodes.names[row] for _, row in assignments}
    if has_moved and lacking >= history.shortfall:
        pause = _period(placer, min(history.losses, _MOST_LOSSES))
        history = history._replace(losses=history.losses + 1, may_lose_at=now + pause)
    if not held or has_moved or lacking < history.shortfall:
        history = history._replace(shortfall=lacking, expires=now + patience)

    # Room that is about to come free is worth the same patience as room that just has.
    start = latest_start(cluster, assignments, history.guests)
    if start >= now or cluster.pods.going_soon().take(rows).any():
        history = history._replace(expires=max(start, now) + patience)
    if now >= history.expires:
        if idle_share(cluster, assignments) > _COSTLY_SHARE:
            counts = Counter(
                {uid: n for uid, n in history.outlasted.items() if cluster.placed(uid)}
            )
            counts.update(cluster.pods.assigned(row).pod.uid for row in rows.tolist())
            history = history._replace(outlasted=counts)
        history = history._replace(expiries=history.expiries + 1, not_before=now + period)
        rested = Dependencies(hold_from=history.not_before)
        return replace(blocked, history=history).depending_on(rested)
    review = Dependencies(retry_at=start + _OVERRUN_SECONDS if start >= now else history.expires)
    return Reserve(
        blocked.account.adding(Holding()),
        blocked.dependencies | review,
        assignments,
        blocked.gave_up,
        latest_start=start,
        history=history,
    )


def _period(placer: Placer, doublings: int) -> float:
    return max(placer.settings.hold_after, 1) * 2.0**doublings
