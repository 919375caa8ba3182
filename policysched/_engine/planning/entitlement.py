"""What a queued job that lacks room is told of its guarantee."""

from collections.abc import Iterator, Sequence

import numpy as np

from policysched._engine.findings import CannotReclaim, Entitled, Hindrance
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request
from policysched._engine.planning.search.bound import narrow
from policysched._engine.planning.search.classes import classes_of
from policysched._engine.planning.victims.candidates import evictable, outranked
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.quota.applicants import Applicant
from policysched._model import Mask, Rows, View


def standing_of(placer: Placer, request: Request) -> Iterator[CannotReclaim | Entitled]:
    sample = request.members[0]
    queue, _, pool, coverage, *_ = sample.standing
    if queue is None:
        return
    if coverage and sample.precedence.entitled:
        yield Entitled(coverage, _hindrance(placer, request))
    elif (spec := placer.cluster.queues.spec(queue)) and spec.guarantee:
        yield CannotReclaim(queue, placer.quota.applicants.excess(Applicant.of(sample), pool))
    else:
        yield CannotReclaim(queue, None, has_guarantee=False)


def _hindrance(placer: Placer, request: Request) -> Hindrance:
    """The first kind of pod without which there might be room, beside the kinds before it."""
    if not request.may_preempt:
        return Hindrance.NEVER_PREEMPTS
    cluster, gone = placer.cluster, np.zeros(placer.cluster.pods.size, np.bool_)
    classes = classes_of(placer, request.members, placer.actual)
    left = {each: len(each.members) for each in classes}
    for hindrance, more in _in_the_way(placer, request.leader):
        gone[more] = True
        view = View(cluster, hidden=np.flatnonzero(gone & cluster.pods.counted))
        among = dict.fromkeys(classes, placer.candidates())
        if narrow(placer, view, left, request.needed, request.roles, among):
            return hindrance
    return (
        Hindrance.RESERVATIONS
        if _could_use_reserved(placer, request.members)
        else Hindrance.NO_NODE
    )


def _in_the_way(placer: Placer, leader: PendingPod) -> Iterator[tuple[Hindrance, Rows | Mask]]:
    rows, queues = evictable(placer, leader), placer.cluster.pods.queue_codes()
    yield (
        Hindrance.PLACEMENT,
        rows[~VictimGangs(placer.cluster, placer.gangs, rows).is_protected(rows)],
    )
    yield Hindrance.PROTECTION, outranked(placer, leader)
    yield Hindrance.OTHER_GUARANTEES, (queues != 0) & (queues != leader.precedence.queue)
    yield Hindrance.OWN_QUEUE, queues != 0
    yield Hindrance.UNRECLAIMABLE, queues == 0


def _could_use_reserved(placer: Placer, members: Sequence[PendingPod]) -> bool:
    nodes = placer.cluster.pods.node_rows.take(placer.reservations.ahead_of(members[0]))
    return bool(placer.eligible(members[0]).take(nodes).any())
