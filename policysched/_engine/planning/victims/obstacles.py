"""Pods that stop a preemption though the preemptor outranks them."""

from collections.abc import Container, Iterator
from functools import partial

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request, Search
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.victims.candidates import evictable, outranks_any, unprotected
from policysched._engine.planning.victims.evicting import Evicting
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.state.gangs.index import Gangs
from policysched._engine.state.pending import PendingPod
from policysched._engine.waiting.hints import DEPARTURES, Trigger, Watch
from policysched._model import NO_ROWS, Change, Event, Rows


def unevictable_note(
    placer: Placer, gangs: Gangs, request: Request, budget: Budget | None = None
) -> str:
    """After a failed preemption, a sentence on a pod that would not go, if that was the cause."""
    sample = request.leader
    stuck = [placer.cluster.pods.assigned(row) for row in _unevictable(placer, sample)]
    if not stuck:
        return ""
    budget = budget or Budget(placer, len(request.members))
    regardless = Evicting(placer, gangs, budget, partial(unprotected, placer, sample), sample)
    plan = Search(placer, request, regardless, budget).run()
    victims = set(plan.victims if plan else ())
    victim_gangs = {each.gang for each in map(placer.cluster.placed, victims) if each and each.gang}
    causes = [each for each in stuck if each.pod.uid in victims or each.gang in victim_gangs]
    if not causes:
        return ""
    cause = min(causes, key=lambda each: (each.pod.uid not in victims, each.pod.full_name))
    # Whoever can read the preemptor may have no right to the names in another namespace.
    is_own = cause.pod.namespace == sample.pod.namespace
    who = cause.pod.name if is_own else f"with UID {cause.pod.uid} on node {cause.node}"
    return f" Preemption is blocked: pod {who} {cause.unevictable.rstrip('.')}."


def obstacle_watches(placer: Placer, gangs: Gangs, sample: PendingPod) -> Iterator[Watch]:
    """Such a pod may leave or become evictable on any node, with no room freed for the job."""
    cluster = placer.cluster
    if outranks_any(placer, sample):
        protectors = VictimGangs(cluster, gangs, evictable(placer, sample)).protectors
        rows = (*protectors, *_unevictable(placer, sample))
        if uids := frozenset(cluster.pods.assigned(row).pod.uid for row in rows):
            changes = DEPARTURES._replace(could_help=lambda event, *_: event.pods[0].uid in uids)
            yield Watch(changes, None, sample.pod)
        if names := frozenset(cluster.pods.assigned(row).gang for row in protectors):
            # With one more member on a node, such a gang has one to spare.
            joins = Trigger(frozenset({Change.POD_PLACED}), partial(_is_member, gangs, names))
            yield Watch(joins, None, sample.pod)


def _is_member(gangs: Gangs, names: Container[str | None], event: Event, *_: object) -> bool:
    member = gangs.member(event.pods[0].uid)
    return member is not None and member.membership.gang in names


def _unevictable(placer: Placer, sample: PendingPod) -> Rows:
    pods = placer.cluster.pods
    if not (outranks_any(placer, sample) and pods.unevictable().any()):
        return NO_ROWS
    rows = unprotected(placer, sample)
    return np.extract(pods.unevictable().take(rows) > 0, rows)
