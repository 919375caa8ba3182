"""From what each variant of a job came to, when none found free room, to one outcome."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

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
from policysched._engine.outcomes import Blocked, Preempt
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.victims.budgets import DisruptionBudgets
from policysched._engine.planning.victims.costs import Costs
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.planning.victims.preemption import NOT_HELPFUL
from policysched._engine.state.pending import Variant


class Failure(NamedTuple):
    members: Variant
    outcome: Preempt | Blocked
    budget: Budget
    is_usable: bool

    @property
    def lacks_room(self) -> bool:
        return self.outcome.account.reason is Reason.UNSCHEDULABLE

    @property
    def pools(self) -> frozenset[str | None] | None:
        return next(filter(None, (each.standing.pools for each in self.members)), None)


def joint_outcome(placer: Placer, failures: Sequence[Failure]) -> Preempt | Blocked:
    if len(failures) == 1:
        return failures[0].outcome
    read = _dependencies(failures)
    if plans := [each.outcome for each in failures if isinstance(each.outcome, Preempt)]:
        plan = _cheapest(placer, plans)
        return replace(
            plan, account=_for_all_nodes(placer, plan.account, failures), dependencies=read
        )
    usable = [each for each in failures if each.is_usable] or failures
    nearest = max(usable, key=lambda each: (each.lacks_room, _fitting(each.outcome.account)))
    account = _for_all_nodes(placer, nearest.outcome.account, failures)
    return Blocked(account, read, gave_up=any(each.outcome.gave_up for each in failures))


def _cheapest(placer: Placer, plans: Sequence[Preempt]) -> Preempt:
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


def _dependencies(failures: Sequence[Failure]) -> Dependencies:
    # With every pool that it may use closed to it, no filter says which nodes would open another.
    joint = NOTHING if any(each.lacks_room for each in failures) else Dependencies.on(Subject.NODES)
    for each in failures:
        read = each.outcome.dependencies
        joint |= read._replace(demands=tuple(replace(e, pools=each.pools) for e in read.demands))
    return joint


def _for_all_nodes(placer: Placer, lead: Account, failures: Sequence[Failure]) -> Account:
    """A lone pod's counts of nodes add up over its pools. A gang is told of one pool."""
    sample = failures[0].members[0]
    if sample.is_confined or sample.keeps_to_one_pool:
        return lead
    placing, evicting = Counter[NodeReason](), Counter[NodeReason]()
    for own, *others in (each.outcome.account.findings for each in failures):
        if isinstance(own, NoNode):
            placing.update({own.refusal: own.nodes} if own.refusal else own.counts)
            without = (each.without_them.counts for each in others if isinstance(each, NoVictims))
            evicting.update(next(without, {NOT_HELPFUL: own.nodes}))

    def widened(finding: Finding) -> Finding:
        count = placer.cluster.nodes.count
        if isinstance(finding, NoVictims):
            return NoVictims(NoNode(count, +evicting))
        return NoNode(count, +placing, finding.refusal) if isinstance(finding, NoNode) else finding

    told = (
        [each.outcome.account for each in failures]
        if lead.reason is Reason.UNSCHEDULABLE
        else [lead]
    )
    rules = dict.fromkeys(rule for each in told for rule in each.rules)
    return lead._replace(findings=tuple(map(widened, lead.findings)), rules=tuple(rules))


def _fitting(account: Account) -> int:
    return next((each.fitting for each in account.findings if isinstance(each, GangDoesNotFit)), 0)
