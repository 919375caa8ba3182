"""Whether a job holds room, and for how long.

A holder reserves the nodes where it would fit once their pods have gone, and it moves when other
nodes become likely to free sooner. A hold under which nothing frees up expires. The job then goes
without for a while, and its next hold lasts twice as long, so that in the end it outlasts pods of
any finite length. Where that would keep much of the cluster idle, it waits for the pods that
outlast it to end before it holds their nodes again.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from policysched._engine.decisions import Reason
from policysched._engine.dependencies import NOTHING, Dependencies, Subject
from policysched._engine.findings import Holding
from policysched._engine.outcomes import Blocked, Reserve
from policysched._engine.planning.holds.backfill import latest_start, overrunners
from policysched._engine.planning.holds.nodes import NodesToHold
from policysched._engine.planning.holds.overtaking import holder_under, is_overtaken, queue_at_limit
from policysched._engine.planning.holds.room import (
    could_be_starved,
    idle_share,
    in_the_way,
    shortfall,
)
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.request import request_for
from policysched._engine.state.job import Job
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.precedence import rank_of
from policysched._engine.state.reservations import HoldHistory, HoldSlot
from policysched._model import Mask

# How long a first hold lasts without progress, in multiples of `hold_after`. Within these bounds it
# is as long as the pods in its way have run, as one that has run for hours rarely ends soon.
_LEAST_PATIENCE, _MOST_PATIENCE = 5, 60
_HORIZON = 720  # in the same unit; for a costly hold, a later start is no end in sight
_MAX_DOUBLINGS, _MOST_LOSSES = 8, 32
_COSTLY_SHARE = 0.05  # of the cluster, kept idle


def consider_holding(
    placer: Placer, job: Job, members: Sequence[PendingPod], blocked: Blocked, budget: Budget
) -> Reserve | Blocked:
    """For a job that lacks room, on nodes or under a limit, and can evict nobody for it."""
    reservations, sample = placer.reservations, members[0]
    is_lone = not job.whole_gang
    if job.is_spare:
        return blocked
    is_holding = bool(sample.nominees) and not sample.nominated_node
    once_divided = Dependencies.on(Subject.DIVIDED_ROOM) if is_lone else NOTHING
    if blocked.account.reason is not Reason.UNSCHEDULABLE:
        if not (limited := queue_at_limit(placer, sample)):
            return blocked
        if not (is_holding or is_overtaken(placer, members, limited)):
            return blocked.depending_on(Dependencies.on(Subject.OVERTAKERS, [limited]))
        if not is_holding and (room := holder_under(placer, sample, limited)):
            return blocked.depending_on(Dependencies.on(Subject.POD, [room.pod.uid]))
    elif is_lone and not (sample.nominees or needs_more_than_its_turn(placer, sample)):
        return blocked.depending_on(once_divided)
    request = request_for(placer.cluster, job, members)
    history = reservations.histories.get(sample.job, HoldHistory())
    complete_at = sorted(each.waiting_since for each in request.members)[request.needed - 1]
    due = -math.inf if sample.repairing else complete_at + placer.settings.hold_after
    due = max(due, history.not_before)
    slot = HoldSlot.of(sample)
    # Where a gang's minimum is one, each member is a job, and only one of them holds room.
    is_holder = reservations.holders.get(slot) == sample.job and bool(sample.nominees)
    in_line_as = rank_of(sample.options[0].precedence, repairing=sample.repairing)
    if sample.now < due or not (is_holder or reservations.may_hold(slot, in_line_as)):
        return blocked.depending_on(Dependencies(hold_from=due))
    if not (is_holder or reservations.may_hold(slot, sample.rank)):  # it stands worse in this pool
        return blocked.depending_on(Dependencies.on(Subject.RESERVATIONS))

    nodes = NodesToHold(placer, request, history, budget)
    with placer.cluster.devices.anticipating():  # a claim is released some time after its pod
        assignments = nodes.best()
    blocked = replace(blocked, gave_up=budget.ran_out and not is_lone)
    blocked = blocked.depending_on(Dependencies.on(Subject.NODES))
    if not assignments:
        read = Dependencies.on(Subject.POD, nodes.lasting) | once_divided
        if placer.cluster.devices.holdings.orphaned:
            read |= Dependencies.on(Subject.DEVICES)
        if reservations and nodes.could_ever_fit():
            read |= Dependencies.on(Subject.RESERVATIONS)
        return blocked.depending_on(read)
    start, history = _renewed(placer, assignments, history)
    if sample.now >= history.expires:
        history = _expired(placer, assignments, history)
        rested = Dependencies(hold_from=history.not_before)
        return replace(blocked, history=history).depending_on(rested)
    read = blocked.dependencies | Dependencies.on(Subject.TOPOLOGY)
    account, gave_up = blocked.account.adding(Holding()), blocked.gave_up
    own = account, read, assignments, gave_up, blocked.is_stranded
    return Reserve(*own, latest_start=start, history=history)


def needs_more_than_its_turn(placer: Placer, lone: PendingPod) -> bool:
    return bool(
        lone.repairing or could_be_starved(placer.cluster, lone) or queue_at_limit(placer, lone)
    )


def review_hold(
    placer: Placer, job: Job, members: Sequence[PendingPod], last: Reserve, freed: Mask | None
) -> Reserve | None:
    """Brings a hold up to date, which costs far less than an attempt. None if it needs one.

    With `freed`, the nodes that pods have left since the last look, it may also move.
    """
    history = placer.reservations.histories.get(members[0].job)
    if history is None or not job.is_ready or any(each.pod.problem for each in members):
        return None
    request, budget = request_for(placer.cluster, job, members), Budget(placer, len(members))
    nodes = NodesToHold(placer, request, history, budget)
    if not (held := nodes.held()) or overrunners(placer, members[0]):
        return None
    assignments = (freed is not None and nodes.better_than(held, freed)) or held
    start, history = _renewed(placer, assignments, history)
    if members[0].now >= history.expires:
        return None
    return replace(last, assignments=assignments, latest_start=start, history=history)


def _renewed(
    placer: Placer, assignments: Sequence[Assignment], history: HoldHistory
) -> tuple[float, HoldHistory]:
    """The latest start on these nodes, and the history with how long they are worth holding."""
    cluster, sample = placer.cluster, assignments[0][0]
    now, period = sample.now, _period(placer, min(history.expiries, _MAX_DOUBLINGS))
    own = placer.reservations.owned_by(sample.job).values()
    held = {room.node for room, terms in own if terms.is_hold}
    guests = {uid: limit for uid, limit in history.guests.items() if cluster.placed(uid)}
    history = history._replace(rank=sample.rank, is_repairing=sample.repairing, guests=guests)
    if not held:
        history = history._replace(held_since=now)

    lacking, rows = shortfall(cluster, assignments), in_the_way(cluster, assignments)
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
    if start > now + _HORIZON * period and idle_share(cluster, assignments) > _COSTLY_SHARE:
        history = history._replace(expires=min(history.expires, now + patience))
    elif start >= now or cluster.pods.going_soon().take(rows).any():
        history = history._replace(expires=max(start, now) + patience)
    return start, history


def _expired(
    placer: Placer, assignments: Sequence[Assignment], history: HoldHistory
) -> HoldHistory:
    cluster, now = placer.cluster, assignments[0][0].now
    if idle_share(cluster, assignments) > _COSTLY_SHARE:
        counts = Counter({uid: n for uid, n in history.outlasted.items() if cluster.placed(uid)})
        rows = in_the_way(cluster, assignments).tolist()
        counts.update(cluster.pods.assigned(row).pod.uid for row in rows)
        history = history._replace(outlasted=counts)
    pause = _period(placer, min(history.expiries, _MAX_DOUBLINGS))
    return history._replace(expiries=history.expiries + 1, not_before=now + pause)


def _period(placer: Placer, doublings: int) -> float:
    return max(placer.settings.hold_after, 1) * 2.0**doublings
