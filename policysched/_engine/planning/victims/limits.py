"""A job that a limit or a keep stops may displace the pods that count against it, on any node."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from policysched._engine.dependencies import NOTHING
from policysched._engine.outcomes import Blocked, Place, Preempt
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request, Solution
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.victims.candidates import evictable, outranks_any
from policysched._engine.planning.victims.costs import Costs
from policysched._engine.planning.victims.disruptions import disruptions_of
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.planning.victims.obstacles import obstacles_of
from policysched._engine.planning.victims.preemption import is_allowed, with_fewest_victims
from policysched._engine.planning.victims.swaps import keeps_covers
from policysched._engine.state.pending import PendingPod
from policysched._model import NO_ROWS, Floats, amount_of, split_pool
from policysched._plugins import (
    Fitting,
    fitting_of,
    keeps_against,
    limits_on,
    pods_under,
    queue_amounts,
    uses_devices,
)

_MOST_CHOICES = 8


@dataclass(slots=True)
class _Excess:
    """By how much the job would pass one limit, or cut into kept room."""

    amount: float
    relief: Floats  # what evicting each row of the pod table would take off it
    margin: float = 0  # it is better still to free this much more


def displace(
    placer: Placer,
    request: Request,
    stopped: Preempt | Blocked,
    attempt: Callable[[], Place | Preempt | Blocked],
) -> Preempt | Blocked:
    """Finds the victims and the nodes with which the job would start. `attempt` tries it."""
    weakest = weakest_of(placer, request.members)
    if not (weakest.may_preempt and outranks_any(placer, weakest)):
        return stopped
    margin = 0.0 if stopped.assignments else _most_beyond_least(placer, request.members)
    # The cheapest victim may be the very borrower that would take a covered victim's place.
    to_spare: list[list[int]] = [[]]
    for spared in islice(to_spare, _MOST_CHOICES if weakest.may_swap else 1):
        over_limit, is_enough = _cover_excess(placer, weakest, margin, spared)
        if not is_enough:
            stopped = stopped.depending_on(NOTHING if spared else obstacles_of(placer, weakest))
        elif (stopped := _displacing(placer, request, stopped, attempt, over_limit)).assignments:
            break
        to_spare += [[*spared, placer.cluster.row_of(uid)] for uid in over_limit]
    return stopped


def _displacing(
    placer: Placer,
    request: Request,
    stopped: Preempt | Blocked,
    attempt: Callable[[], Place | Preempt | Blocked],
    over_limit: list[str],
) -> Preempt | Blocked:
    with placer.cluster.transaction():
        for uid in over_limit:
            placer.cluster.unplace(uid)
        within = attempt()
    if not isinstance(within, Place):
        read = stopped.dependencies._replace(demands=()) | within.dependencies
        stopped = replace(stopped, dependencies=read)
    if not within.assignments:
        return stopped
    for_room = [each.pod.uid for each in within.victims] if isinstance(within, Preempt) else []
    plan = Solution([*within.assignments], over_limit + for_room)
    if not is_allowed(placer, request, plan):
        return stopped
    plan = with_fewest_victims(placer, request, plan, Budget(placer, len(request.members)))
    disruptions = disruptions_of(placer, request.leader, plan.victims, set(over_limit))
    return Preempt(stopped.account, stopped.dependencies, plan.assignments, disruptions=disruptions)


def weakest_of(placer: Placer, members: Sequence[PendingPod]) -> PendingPod:
    """Of the members that a limit or a keep counts, the one that may evict the least."""
    tree, queue = placer.cluster.queues.tree, members[0].standing.queue
    specs = filter(None, map(tree.spec, tree.path(queue) if queue else ()))
    capped = {
        split_pool(e)[0] for e in (*tree.kept, *(name for spec in specs for name in spec.limit))
    }
    counted = [each for each in members if any(amount_of(each.pod, name) for name in capped)]
    return min(
        counted or members, key=lambda e: (e.may_preempt, e.pod.priority, e.standing.pools is None)
    )


def _most_beyond_least(placer: Placer, members: Sequence[PendingPod]) -> float:
    """In GPUs. A waiting pod counts for the least, but the free devices may count for more."""
    fittings = (fitting_of(e.attempt(placer.actual)) for e in members if uses_devices(e.pod))
    return sum(each.most_excess(()) for each in fittings if isinstance(each, Fitting))


def _excesses(placer: Placer, sample: PendingPod, margin: float) -> Iterator[_Excess]:
    cluster, attempt = placer.cluster, sample.attempt(placer.actual)
    for cap in limits_on(attempt):
        resource, _ = split_pool(cap.resource)
        extra, asked = margin * (resource == "gpu"), sample.amounts[resource]
        if cap.is_certain and asked and cap.held + asked + extra > cap.most:
            relief = queue_amounts(cluster, cap.resource) * pods_under(cluster, cap.queue)
            yield _Excess(cap.held + asked - cap.most, relief, extra)
    for name, lendable in keeps_against(sample.attempt(placer.with_nominees(sample))):
        resource, pool = split_pool(name)
        if sample.standing.must_be_in(pool) and sample.amounts[resource] > lendable:
            yield _Excess(sample.amounts[resource] - lendable, queue_amounts(cluster, name).copy())


def _cover_excess(
    placer: Placer, sample: PendingPod, margin: float, spared: list[int]
) -> tuple[list[str], bool]:
    """The cheapest pods, as many as bring the job within every limit and keep, and whether they do.

    If there are enough of them, they also make room for `margin` more GPUs.
    """
    pods, excesses = placer.cluster.pods, list(_excesses(placer, sample, margin))
    if not excesses:
        return [], False
    allowed = evictable(placer, sample)
    if not sample.may_take_victims:
        allowed = allowed[pods.leaving().take(allowed) > 0]
    helpful = allowed[np.any([each.relief.take(allowed) > 0 for each in excesses], axis=0)]
    if not len(helpful):
        return [], False
    victim_gangs, gone = VictimGangs(placer.cluster, placer.gangs, allowed), NO_ROWS
    for row in Costs(placer, victim_gangs, sample.now).cheapest_first(helpful).tolist():
        if not (unmet := [each for each in excesses if each.amount + each.margin > 0]):
            break
        one, after = np.array([row]), victim_gangs.without(gone)
        if (
            any(each.relief[row] for each in unmet)
            and row not in gone
            and row not in spared
            and not after.is_protected(one)[0]
        ):
            rows = after.with_broken_gangs(one)
            if keeps_covers(
                placer, (sample, pods.node_rows[row]), map(pods.assigned, [*gone, *rows])
            ):
                gone = np.concatenate([gone, rows])
                for each in excesses:
                    each.amount -= each.relief[rows].sum()
    placer.work += 4 + len(gone)
    is_enough = len(gone) > 0 and all(each.amount <= 0 for each in excesses)
    return [pods.assigned(row).pod.uid for row in gone], is_enough
