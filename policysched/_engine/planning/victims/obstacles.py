"""Pods that stop a preemption though the preemptor outranks them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from policysched._engine.dependencies import NOTHING, Dependencies, Subject
from policysched._engine.findings import VictimStays
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request, Search
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.victims.candidates import evictable, outranks_any, unprotected
from policysched._engine.planning.victims.evicting import Evicting
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.state.pending import PendingPod
from policysched._model import NO_ROWS, Rows


def victims_that_stay(placer: Placer, request: Request, budget: Budget) -> Iterator[VictimStays]:
    """After a failed preemption, one pod that would not go, if such pods were the cause."""
    sample = request.leader
    stuck = [placer.cluster.pods.assigned(row) for row in _unevictable(placer, sample)]
    if not stuck:
        return
    regardless = Evicting(placer, budget, partial(unprotected, placer, sample), request)
    plan = Search(placer, request, regardless, budget).run()
    victims = set(plan.victims if plan else ())
    victim_gangs = {each.gang for each in map(placer.cluster.placed, victims) if each and each.gang}
    if causes := [each for each in stuck if each.pod.uid in victims or each.gang in victim_gangs]:
        yield VictimStays(min(causes, key=lambda e: (e.pod.uid not in victims, e.pod.full_name)))


def obstacles_of(placer: Placer, sample: PendingPod) -> Dependencies:
    """The pods that cannot be evicted, and the gangs that such pods keep whole.

    Either may change on any node, with no room freed for the job.
    """
    if not outranks_any(placer, sample):
        return NOTHING
    assigned = placer.cluster.pods.assigned
    protectors = VictimGangs(placer.cluster, placer.gangs, evictable(placer, sample)).protectors
    uids = {assigned(row).pod.uid for row in (*protectors, *_unevictable(placer, sample))}
    gangs = {assigned(row).gang for row in protectors} - {None}
    return Dependencies.on(Subject.POD, uids) | Dependencies.on(Subject.GANG, gangs)


def _unevictable(placer: Placer, sample: PendingPod) -> Rows:
    pods = placer.cluster.pods
    if not (outranks_any(placer, sample) and pods.unevictable().any()):
        return NO_ROWS
    rows = unprotected(placer, sample)
    return np.extract(pods.unevictable().take(rows) > 0, rows)
