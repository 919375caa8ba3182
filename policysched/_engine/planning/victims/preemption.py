"""Making room for a pod or a gang by evicting others, and never in vain."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from policysched._engine.planning.placement.diagnosis import Diagnosis, diagnose, start_diagnosis
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search, Solution
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.victims.afar import holders_to_evict, wants_spanning_devices
from policysched._engine.planning.victims.candidates import evictable, outranked, outranks_any
from policysched._engine.planning.victims.evicting import Evicting
from policysched._engine.planning.victims.guests import Guests
from policysched._engine.planning.victims.swaps import keeps_covers
from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.quota.jobs import seniority
from policysched._model import BELOW_ALL, NO_ROWS, AssignedPod, Cluster, Mask, Rows, View
from policysched._plugins import uses_devices

NOT_HELPFUL = "Preemption is not helpful for scheduling"
PROTECTED_VICTIMS = "node(s) had only victims that cannot be evicted"


def plan_preemption(placer: Placer, request: Request, budget: Budget) -> Solution | None:
    """Finds nodes that pass every filter once the victims, and the pods that leave, have gone."""
    if not outranks_any(placer, request.leader):
        return None
    with placer.cluster.transaction(), placer.cluster.devices.anticipating() as is_releasing:
        is_releasing &= any(uses_devices(each.pod) for each in request.members)
        return _plan(placer, request, budget, is_releasing=is_releasing)


def _plan(
    placer: Placer, request: Request, budget: Budget, *, is_releasing: bool
) -> Solution | None:
    """With `is_releasing`, devices that are about to be free may be enough."""
    sample = request.leader
    leaving = leaving_for(placer, sample)
    if len(leaving) or is_releasing:
        soon = FreeRoom(placer, View(placer.cluster, hidden=leaving))
        if plan := Search(placer, request, soon, budget).run():
            return plan
    if budget.ran_out or not sample.may_take_victims:  # there may be room without a further victim
        return None
    # A job that keeps to one domain would otherwise take the first that has any victims.
    if placer.cluster.pods.lowest_priority() == BELOW_ALL and (
        plan := plan_with(placer, request, partial(_stranded, placer, sample), budget)
    ):
        return plan
    return plan_with(placer, request, partial(evictable, placer, sample), budget)


def _stranded(placer: Placer, pending: PendingPod) -> Rows:
    """With the pods that leave anyway."""
    pods, rows = placer.cluster.pods, evictable(placer, pending)
    return np.extract(((pods.priorities() == BELOW_ALL) | (pods.leaving() > 0)).take(rows), rows)


def plan_with(
    placer: Placer,
    request: Request,
    allowed: Callable[[], Rows],
    budget: Budget,
    *,
    is_move: bool = False,
) -> Solution | None:
    """Finds nodes, and the cheapest of the pods that are `allowed` to go."""
    request = request._replace(
        members=[_where_it_need_not_wait(placer, each) for each in request.members]
    )

    def search(gone: Rows = NO_ROWS) -> Solution | None:
        rest = (lambda: np.setdiff1d(allowed(), gone)) if len(gone) else allowed
        evicting = Evicting(placer, budget, rest, request, is_move=is_move)
        return Search(placer, request, evicting, budget).run(devices_in=placer.actual)

    if (plan := search()) is None and wants_spanning_devices(placer, request):
        sets = holders_to_evict(placer, request, allowed(), is_move=is_move)
        plan = _without_holders(placer, request, sets, search, budget)
        return plan and with_fewest_victims(placer, request, plan, budget, gangs_go_whole=is_move)
    # One member's victim may be what an earlier member needed beside it.
    if plan is None or not placer.would_fit(plan.assignments, without=plan.victims):
        return None
    if not passes_waiting_filters(placer, plan.assignments):
        return None
    if len(plan.assignments) == 1 and len(jobs_among(placer.cluster, plan)) == len(plan.victims):
        return plan  # each was put back in turn, and found to be in the way
    return with_fewest_victims(placer, request, plan, budget, gangs_go_whole=is_move)


def _without_holders(
    placer: Placer,
    request: Request,
    sets: Sequence[list[str]],
    search: Callable[[Rows], Solution | None],
    budget: Budget,
) -> Solution | None:
    """The first plan that some holders of devices make possible by going too."""
    for holders in sets:
        if not budget.allows_more():
            break
        placer.work += len(holders)
        rows = placer.rows_of(holders)  # which the members may be placed in
        with placer.cluster.transaction():
            for uid in holders:
                placer.cluster.unplace(uid)
            found = search(rows)
        if found:
            plan = Solution(found.assignments, [*holders, *found.victims])
            has_room = placer.would_fit(plan.assignments, without=plan.victims)
            if has_room and is_allowed(placer, request, plan):
                return plan
    return None


def leaving_for(placer: Placer, pending: PendingPod) -> Rows:
    pods = placer.cluster.pods
    is_leaving = pods.counted & (pods.leaving() > 0)
    rows = outranked(placer, pending) if is_leaving.any() else NO_ROWS
    return np.extract(is_leaving.take(rows), rows)


def passes_waiting_filters(placer: Placer, assignments: Sequence[Assignment]) -> bool:
    """Whether the filters marked `wait` pass with nobody evicted."""
    if not any(rule.waits for pending, _ in assignments for rule in pending.rules.filters):
        return True
    with placer.cluster.transaction():
        for pending, row in assignments:
            waiting = [rule for rule in pending.rules.filters if rule.waits]
            if not placer.feasible(pending, filters=waiting)[row]:
                return False
            placer.place(pending, row)
    return True


def _where_it_need_not_wait(placer: Placer, pending: PendingPod) -> PendingPod:
    waiting = [rule for rule in pending.rules.filters if rule.waits]
    return (
        replace(pending, allowed=placer.feasible(pending, filters=waiting)) if waiting else pending
    )


def diagnose_preemption(placer: Placer, pending: PendingPod, resolvable: Mask) -> Diagnosis:
    """Why evicting would not help a lone pod."""
    cluster = placer.cluster
    diagnosis = start_diagnosis(placer, pending)
    diagnosis.rule_out(~resolvable, NOT_HELPFUL)
    has_victims = np.zeros(cluster.nodes.size, np.bool_)
    if outranks_any(placer, pending):
        rows = outranked(placer, pending, resolvable)
        has_victims[cluster.pods.node_rows.take(rows)] = True
    diagnosis.rule_out(~has_victims, "No preemption victims found for incoming pod")
    if has_victims.any():
        diagnose(placer, pending, View(cluster, removed=rows), diagnosis)
        as_it_is = pending.attempt(placer.actual)
        diagnosis.count([(e, e.verdicts(as_it_is)) for e in pending.rules.filters if e.waits])
        diagnosis.rule_out(has_victims, PROTECTED_VICTIMS)
    return diagnosis


def jobs_among(cluster: Cluster, plan: Solution) -> dict[str, list[AssignedPod]]:
    """The new victims, by gang or else by UID."""
    units: dict[str, list[AssignedPod]] = {}
    for each in filter(None, map(cluster.placed, plan.victims)):
        if not each.is_leaving:
            units.setdefault(each.gang or each.pod.uid, []).append(each)
    return units


def with_fewest_victims(
    placer: Placer,
    request: Request,
    plan: Solution,
    budget: Budget,
    *,
    gangs_go_whole: bool = False,
) -> Solution:
    """A gang that goes whole, or a later victim, may make earlier victims needless."""
    if len(plan.victims) < 2:
        return plan
    units = jobs_among(placer.cluster, plan)
    along, _ = Guests(placer.cluster).among([e for own in units.values() for e in own]) or ((), ())

    def rank(name: str) -> tuple[bool, int]:
        """A guest can be spared only after its payer."""
        pods = [each.pod for each in units[name]]
        return all(each.uid in along for each in pods), -max(each.priority for each in pods)

    for name in sorted(units, key=rank):
        pods = units[name]
        if not budget.allows_more():
            break
        spare = partial(_sparing, placer, request, budget)
        if len(pods) < len(plan.victims) and (fewer := spare(plan, [e.pod.uid for e in pods])):
            plan = fewer
        elif gangs_go_whole:
            continue
        elif (gang := placer.gangs.get(name)) and gang.status(placer.cluster).is_divisible:
            plan = _with_fewest_of_gang(placer.cluster, gang, pods, plan, spare)
    return plan


def _with_fewest_of_gang(
    cluster: Cluster,
    gang: Gang,
    victims: Sequence[AssignedPod],
    plan: Solution,
    spare: Callable[[Solution, Collection[str]], Solution | None],
) -> Solution:
    """Lets the gang keep its minimum if that can be done, and then as many others as can be."""
    ranked = [each.pod.uid for each in sorted(victims, key=seniority)]
    placed = filter(None, map(cluster.placed, gang.placed))
    essential: Collection[str] = ()
    if all(each.pod.terminating or each.pod.uid in plan.victims for each in placed):
        essential = gang.essential(cluster, ranked)
        if len(essential) == len(ranked) or not (fewer := spare(plan, essential)):
            return plan
        plan = fewer
    for uid in ranked:
        if uid not in essential:
            plan = spare(plan, [uid]) or plan
    return plan


def _sparing(
    placer: Placer, request: Request, budget: Budget, plan: Solution, spared: Collection[str]
) -> Solution | None:
    if not budget.allows_more():
        return None
    victims = [uid for uid in plan.victims if uid not in spared]
    found = plan_without(placer, request, victims, budget)
    return found if found and is_allowed(placer, request, found) else None


def is_allowed(placer: Placer, request: Request, plan: Solution) -> bool:
    """For a plan that has room."""
    victims = filter(None, map(placer.cluster.placed, plan.victims))
    start = request.leader, plan.assignments[0][1]
    return passes_waiting_filters(placer, plan.assignments) and keeps_covers(placer, start, victims)


def plan_without(
    placer: Placer, request: Request, victims: list[str], budget: Budget
) -> Solution | None:
    """Finds nodes with these victims gone, and the pods that leave anyway."""
    cluster = placer.cluster
    placer.work += len(victims)
    leaving = leaving_for(placer, request.leader)
    view = View(cluster, hidden=np.setdiff1d(leaving, [*map(cluster.row_of, victims)]))
    search = Search(placer, request, FreeRoom(placer, view), budget)
    with cluster.transaction():
        for uid in victims:
            cluster.unplace(uid)
        found = search.run()
    return Solution(found.assignments, victims) if found else None
