"""Where the jobs that are moved will go, and their attempt once they have been created again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policysched._engine.decisions import Reason
from policysched._engine.dependencies import Dependencies, Subject
from policysched._engine.findings import Account, Moving
from policysched._engine.outcomes import Blocked, Place
from policysched._engine.planning.device_sizes import without_borrowing
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.request import request_for
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import Assignment, PendingPod, PoolOption
from policysched._engine.state.precedence import LAST
from policysched._engine.state.stand_ins import is_stand_in, stand_in_uid
from policysched._model import AssignedPod, Mask, View

Found = list[Sequence[Assignment]]  # for each job, as far as there was room


class _TightestRoom(FreeRoom):
    def choose(self, pending: PendingPod, feasible: Mask) -> int:
        rows, view = np.flatnonzero(feasible), self._placer.with_nominees(pending)
        return int(rows[np.lexsort([view.free("cpu")[rows], view.free_gpus()[rows]])[0]])


def stand_ins(placer: Placer, jobs: Jobs, job: Sequence[AssignedPod], cause: PendingPod) -> Request:
    """They stay in their pool, and yield to every reservation but that of the move's `cause`."""
    originals, members = {stand_in_uid(each.pod.uid): each for each in job}, []
    for member in jobs.afresh(job)[1]:
        standing = originals[member.pod.uid].standing
        if placer.cluster.pools.names:
            standing = standing._replace(pools=frozenset([standing.pool]))
        [member] = jobs.in_option([member.as_preemptor()], PoolOption(standing, LAST))
        member.precedence, member.nominees, member.passed_holds = LAST, cause.nominees, (cause.job,)
        members.append(member)
    return Request(members, len(members))


def destinations(placer: Placer, requests: Sequence[Request], budget: Budget) -> Found:
    """Where the policy would put them. If that leaves too little for the later ones, packed."""
    for strategy in (FreeRoom, _TightestRoom):
        found: Found = []
        with placer.cluster.transaction():
            for request in requests:
                solution = Search(placer, request, strategy(placer, placer.actual), budget).run()
                if solution is None:
                    break
                found.append(solution.assignments)
                for pending, row in solution.assignments:
                    placer.place(pending, row)
        if len(found) in (0, len(requests)):
            break
    return found


def at_destinations(
    placer: Placer, job: Job, members: Sequence[PendingPod]
) -> Place | Blocked | None:
    """None if the job has none, or if they are of no use any longer."""
    cluster, reservations = placer.cluster, placer.reservations
    if not any(uid in reservations.destinations for uid in members[0].nominees):
        return None
    rows = [cluster.nodes.row_of[each.nominated_node] for each in members if each.nominated_node]
    nodes = np.zeros(cluster.nodes.size, np.bool_)
    nodes[rows] = True if members[0].allowed is None else members[0].allowed[rows]
    moving = [replace(each, allowed=nodes, is_moving=True) for each in members]
    request = request_for(cluster, job, without_borrowing(placer, moving))
    if len(request.members) < request.needed:
        return None
    if solution := Search(placer, request, FreeRoom(placer, placer.actual)).run():
        return Place(solution.assignments)
    leaving = np.flatnonzero(cluster.pods.counted & (cluster.pods.leaving() > 0))
    with cluster.devices.anticipating():
        will_fit = Search(placer, request, FreeRoom(placer, View(cluster, hidden=leaving))).run()
    lacks_members = job.whole_gang and any(map(is_stand_in, reservations.owned_by(job.name)))
    if not (will_fit or lacks_members):
        return None
    read = Dependencies.on(
        Subject.POD, [cluster.pods.assigned(row).pod.uid for row in leaving.tolist()]
    )
    read |= Dependencies.on(Subject.NODE, rows) | Dependencies.on(Subject.DEVICES)
    account = Account(Reason.WAITING_FOR_TURN, (Moving(),))
    return Blocked(account, read | Dependencies.on(Subject.RESERVATIONS))
