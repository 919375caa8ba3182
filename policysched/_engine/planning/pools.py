"""A job is tried once for each set of pools in which it would stand differently.

Such a *variant* of the job is its members, kept to those pools and with the standing that they
would have there.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from policysched._engine.decisions import Reason
from policysched._engine.dependencies import NOTHING, Dependencies, Subject
from policysched._engine.findings import (
    Account,
    Finding,
    GangDoesNotFit,
    NodeReason,
    NoNode,
    NoVictims,
)
from policysched._engine.outcomes import Blocked, Place, Preempt
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.placement.ranking import preferred
from policysched._engine.planning.search.backtracking import FreeRoom, Search
from policysched._engine.planning.search.request import request_for
from policysched._engine.planning.victims.budgets import DisruptionBudgets
from policysched._engine.planning.victims.costs import Costs
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.planning.victims.preemption import NOT_HELPFUL
from policysched._engine.state.job import Job
from policysched._engine.state.pending import PendingPod
from policysched._model import Choice, Grounds, Mask

Variant = Sequence[PendingPod]
Tried = tuple[Variant, Preempt | Blocked]


def in_free_room(placer: Placer, job: Job, variants: Sequence[Variant]) -> Place | None:
    """The pool goes by `prefer` rules, then by where the job stands best, and then by scores."""
    leads = [max(each, key=lambda member: member.standing.pools is not None) for each in variants]
    left = {
        n: mask
        for n, lead in enumerate(leads)
        if not lead.pod.problem and (mask := placer.feasible(lead)).any()
    }
    while left:
        index, row, choice = _best_start(placer, leads, left)
        members = variants[index]
        if not (job.whole_gang or members[0].is_confined):
            members[0].choice = row, choice
            return Place([(members[0], row)])
        request = request_for(placer.cluster, job, members)
        if len(request.members) >= request.needed and (
            plan := Search(placer, request, FreeRoom(placer, placer.actual)).run()
        ):
            return Place(plan.assignments)
        del left[index]
    return None


def _best_start(
    placer: Placer, leads: Sequence[PendingPod], left: dict[int, Mask]
) -> tuple[int, int, Choice]:
    sample, anywhere = leads[min(left)], reduce(or_, left.values())
    nominated = placer.cluster.nodes.row_of.get(sample.nominated_node)
    rows = preferred(sample.attempt(placer.actual), sample.rules, anywhere)
    if nominated is not None and anywhere[nominated]:
        rows = np.array([nominated])
    rank = min(leads[n].rank for n, mask in left.items() if mask[rows].any())
    best = [n for n in left if leads[n].rank == rank or not left[n][rows].any()]
    lead = next(leads[n] for n in best if leads[n].rank == rank)
    row = placer.best(lead, reduce(or_, (left[n] for n in best)))
    assert lead.choice is not None
    is_by_standing = len(best) < len(left) and lead.choice[1].by == Grounds.ONLY
    index = next(n for n in best if left[n][row])
    return index, row, Choice(Grounds.POOL) if is_by_standing else lead.choice[1]


def cheapest(placer: Placer, plans: Sequence[Preempt]) -> Preempt:
    """Waiting for pods that leave anyway comes first, and then the best standing."""

    def merit(plan: Preempt) -> tuple[object, ...]:
        return bool(plan.disruptions), plan.assignments[0][0].rank if plan.disruptions else ()

    first, *rivals = (each for each in plans if merit(each) == min(map(merit, plans)))
    if not (rivals and first.disruptions):
        return first
    cluster = placer.cluster
    sets = [
        np.array([cluster.row_of(e.pod.uid) for e in each.victims]) for each in (first, *rivals)
    ]
    rows = np.unique(np.concatenate(sets))
    costs = Costs(placer, VictimGangs(cluster, placer.gangs, rows), first.assignments[0][0].now)
    budgets = DisruptionBudgets(cluster, rows)
    prices = [costs.of_set(each, budgets.violating(each, rows[:0])) for each in sets]
    return (first, *rivals)[prices.index(min(prices))]


def joint_dependencies(tried: Sequence[Tried]) -> Dependencies:
    reads = [
        outcome.dependencies._replace(
            demands=tuple(
                replace(each, pools=_pools_of(members)) for each in outcome.dependencies.demands
            )
        )
        for members, outcome in tried
    ]
    # With every pool that it may use closed to it, no filter says which nodes would open another.
    is_shut_out = all(outcome.account.reason is not Reason.UNSCHEDULABLE for _, outcome in tried)
    return reduce(or_, reads, Dependencies.on(Subject.NODES) if is_shut_out else NOTHING)


def _pools_of(members: Variant) -> frozenset[str | None] | None:
    return next(filter(None, (each.standing.pools for each in members)), None)


def joint_account(placer: Placer, tried: Sequence[Tried], usable: Sequence[Tried]) -> Account:
    """A gang is told of the pool that came nearest, and a lone pod of all the nodes."""
    accounts = [outcome.account for _, outcome in usable or tried]
    lead = max(accounts, key=lambda each: (each.reason is Reason.UNSCHEDULABLE, _fitting(each)))
    sample = tried[0][0][0]
    if (
        sample.is_confined
        or (sample.pool_range and sample.pool_range.is_gang)
        or lead.reason is not Reason.UNSCHEDULABLE
    ):
        return lead
    count = placer.cluster.nodes.count
    placing: Counter[NodeReason] = Counter()
    evicting: Counter[NodeReason] = Counter()
    for _, outcome in tried:
        own = outcome.account.findings[0]
        if isinstance(own, NoNode):
            placing.update({own.refusal: own.nodes} if own.refusal else own.counts)
            without = (
                e.without_them.counts for e in outcome.account.findings if isinstance(e, NoVictims)
            )
            evicting.update(next(without, {NOT_HELPFUL: own.nodes}))

    def widened(finding: Finding) -> Finding:
        if isinstance(finding, NoVictims):
            return NoVictims(NoNode(count, +evicting))
        return NoNode(count, +placing) if isinstance(finding, NoNode) else finding

    rules = dict.fromkeys(rule for _, outcome in tried for rule in outcome.account.rules)
    return lead._replace(findings=tuple(map(widened, lead.findings)), rules=tuple(rules))


def _fitting(account: Account) -> int:
    return next((each.fitting for each in account.findings if isinstance(each, GangDoesNotFit)), 0)
