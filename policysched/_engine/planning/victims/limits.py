"""A job that its queue's limit stops may displace that queue's own pods, wherever they run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from policysched._engine.outcomes import Blocked, Place, Preempt
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request, Solution
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.victims.candidates import (
    evictable,
    least_important_first,
    outranks_any,
)
from policysched._engine.planning.victims.disruptions import disruptions_of
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.planning.victims.obstacles import obstacles_of
from policysched._engine.planning.victims.preemption import passes_waiting_filters, plan_without
from policysched._engine.state.pending import PendingPod
from policysched._model import NO_ROWS, Pod, Rows, amount_of
from policysched._plugins import Fitting, fitting_of, uses_devices

_MOST_REPRIEVES = 64


def displace_own_queue(
    placer: Placer,
    request: Request,
    stopped: Preempt | Blocked,
    attempt: Callable[[], Place | Preempt | Blocked],
) -> Preempt | Blocked:
    """Finds the victims and the nodes with which the job would start. `attempt` tries it."""
    cluster, weakest = placer.cluster, _weakest(placer, request.members)
    if not (weakest.may_preempt and outranks_any(placer, weakest)):
        return stopped
    margin = 0.0 if stopped.assignments else _most_beyond_least(placer, request.members)
    if not (over_limit := _cover_excess(placer, weakest, margin)):
        return stopped.depending_on(obstacles_of(placer, weakest))
    with cluster.transaction():
        for uid in over_limit:
            cluster.unplace(uid)
        within = attempt()
    if not isinstance(within, Place):
        read = stopped.dependencies._replace(demands=()) | within.dependencies
        stopped = replace(stopped, dependencies=read)
    if not (within.assignments and passes_waiting_filters(placer, within.assignments)):
        return stopped
    for_room = [each.pod.uid for each in within.victims] if isinstance(within, Preempt) else []
    plan = _without_needless(
        placer, request, Solution([*within.assignments], over_limit + for_room)
    )
    disruptions = disruptions_of(placer, request.leader, plan.victims, set(over_limit))
    return Preempt(stopped.account, stopped.dependencies, plan.assignments, disruptions=disruptions)


def _weakest(placer: Placer, members: Sequence[PendingPod]) -> PendingPod:
    """Of the members that the limit counts, the one that may evict the least."""
    spec = placer.cluster.queues.spec(members[0].standing.queue)
    limited = spec.limit if spec else ()
    counted = [each for each in members if any(amount_of(each.pod, name) for name in limited)]
    return min(counted or members, key=lambda each: (each.may_preempt, each.pod.priority))


def _most_beyond_least(placer: Placer, members: Sequence[PendingPod]) -> float:
    """In GPUs. A waiting pod counts for the least, but the free devices may count for more."""
    fittings = (fitting_of(e.attempt(placer.actual)) for e in members if uses_devices(e.pod))
    return sum(each.most_excess(()) for each in fittings if isinstance(each, Fitting))


def _cover_excess(placer: Placer, sample: PendingPod, margin: float) -> list[str]:
    """The queue's least important pods, as many as bring the job within the limit.

    If there are enough of them, they also make room for `margin` more GPUs.
    """
    pods, queues, name = placer.cluster.pods, placer.cluster.queues, sample.standing.queue
    spec = queues.spec(name)
    if name is None or spec is None:
        return []
    excess: dict[str, float] = {
        resource: queues.requested(name, resource)
        + queues.nominated(name, resource, sample.pod.priority, sample.gang.job_of(sample.pod))
        + sample.amounts[resource]
        - most
        for resource, most in spec.limit.items()
        if sample.amounts[resource]
    }
    if "gpu" in excess:
        excess["gpu"] += margin
    allowed = evictable(placer, sample)
    own = allowed[pods.queue_codes().take(allowed) == sample.precedence.queue]
    if not len(own):
        return []
    victim_gangs, gone = VictimGangs(placer.cluster, placer.gangs, allowed), NO_ROWS
    for row in _cheapest_first(placer, own, sample.now):
        if max(excess.values(), default=0) <= 0:
            break
        pod, one, after = pods.assigned(row).pod, np.array([row]), victim_gangs.without(gone)
        helps = any(amount > 0 and amount_of(pod, resource) for resource, amount in excess.items())
        if helps and row not in gone and not after.is_protected(one)[0]:
            rows = after.with_broken_gangs(one)
            gone = np.concatenate([gone, rows])
            for resource in excess:
                excess[resource] -= sum(
                    amount_of(pods.assigned(each).pod, resource) for each in rows
                )
    placer.work += 4 + len(gone)
    if "gpu" in excess:
        excess["gpu"] -= margin
    return (
        [] if max(excess.values(), default=0) > 0 else [pods.assigned(row).pod.uid for row in gone]
    )


def _cheapest_first(placer: Placer, rows: Rows, now: float) -> list[int]:
    rows = least_important_first(placer, rows, now)
    is_staying = placer.cluster.pods.terminating().take(rows) == 0
    ordered: list[int] = rows[np.argsort(is_staying, kind="stable")].tolist()
    return ordered


def _without_needless(placer: Placer, request: Request, plan: Solution) -> Solution:
    """The job may fit other nodes without a victim whose room it was going to use."""
    budget = Budget(placer, len(request.members))
    for unit in list(_units(placer, plan.victims))[:_MOST_REPRIEVES]:
        spared = {pod.uid for pod in unit}
        fewer = [uid for uid in plan.victims if uid not in spared]
        if placer.would_fit(plan.assignments, without=fewer):
            plan = Solution(plan.assignments, fewer)
        elif budget.allows_more():
            found = plan_without(placer, request, fewer, budget)
            if found and passes_waiting_filters(placer, found.assignments):
                plan = found
    return plan


def _units(placer: Placer, victims: Sequence[str]) -> Iterator[list[Pod]]:
    """The new victims that can only be spared together, the most important first."""
    by_gang: dict[str, list[Pod]] = {}
    for each in filter(None, map(placer.cluster.placed, reversed(victims))):
        if not each.pod.terminating:
            by_gang.setdefault(each.gang or each.pod.uid, []).append(each.pod)
    for name, pods in sorted(
        by_gang.items(), key=lambda item: -max(pod.priority for pod in item[1])
    ):
        gang = placer.gangs.get(name)
        goes_whole = (
            gang and len(pods) == len(gang.placed) and gang.status(placer.cluster).can_break
        )
        yield from [pods] if goes_whole else ([pod] for pod in pods)
