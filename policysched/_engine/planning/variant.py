"""One attempt for one variant of a job: free room, then victims, within its limits and covers."""

from collections.abc import Sequence
from dataclasses import replace

from policysched._engine.decisions import Reason
from policysched._engine.dependencies import Dependencies, Subject
from policysched._engine.findings import (
    Account,
    CannotBorrow,
)
from policysched._engine.outcomes import Blocked, Place, Preempt, Waiting
from policysched._engine.planning.availability import unless_budgets_are_unread
from policysched._engine.planning.ceilings import under_ceilings
from policysched._engine.planning.device_sizes import device_sizes
from policysched._engine.planning.gangs import attempt_together
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.request import request_for
from policysched._engine.planning.single import attempt_single
from policysched._engine.planning.victims.limits import displace, weakest_of
from policysched._engine.planning.victims.swaps import swappable
from policysched._engine.state.job import Job
from policysched._engine.state.pending import PendingPod, Variant
from policysched._model import split_pool
from policysched._plugins import keeps_against


def attempt_variant(
    placer: Placer, job: Job, members: Variant, budget: Budget
) -> Place | Preempt | Blocked:
    if blocked := cannot_borrow(placer, job, members):
        return blocked
    if (sizes := device_sizes(placer, members)) is None:
        return _with_any_victims(placer, job, members, budget)
    covered = _with_any_victims(placer, job, sizes.within_cover, Budget(placer, len(members)))
    if members[0].nominated_node and not isinstance(covered, Blocked):
        return covered
    larger = _with_any_victims(placer, job, sizes.any_size, budget)
    if isinstance(larger, Place):
        return larger
    return larger.depending_on(covered.dependencies) if isinstance(covered, Blocked) else covered


def _with_any_victims(
    placer: Placer, job: Job, members: Variant, budget: Budget
) -> Place | Preempt | Blocked:
    tried, sample = _within_quota(placer, job, members, budget), members[0]
    may_reclaim = sample.precedence.entitled and sample.may_preempt and sample.may_take_victims
    if isinstance(tried, Blocked) and may_reclaim:
        tried = _by_swapping(placer, job, members) or tried.depending_on(_contests(placer, sample))
    if isinstance(tried, Preempt):
        tried = unless_budgets_are_unread(tried, placer.actual)
    if isinstance(tried, Place) or not _is_capped(placer, members, tried):
        return tried
    request = request_for(placer.cluster, job, members)
    return replace(tried, dependencies=under_ceilings(placer, request, tried.dependencies))


def _within_quota(
    placer: Placer, job: Job, members: Variant, budget: Budget
) -> Place | Preempt | Blocked:
    tried = _attempt(placer, job, members, budget)
    if isinstance(tried, Place) or not _is_capped(placer, members, tried):
        return tried
    preemptors = [each.as_preemptor() for each in members]

    def again() -> Place | Preempt | Blocked:
        return _attempt(placer, job, preemptors, Budget(placer, len(members)))

    return displace(placer, request_for(placer.cluster, job, preemptors), tried, again)


def _attempt(
    placer: Placer, job: Job, members: Variant, budget: Budget
) -> Place | Preempt | Blocked:
    if job.whole_gang or (members[0].is_confined and not members[0].pod.problem):
        return attempt_together(placer, job, members, budget)
    return attempt_single(placer, members[0])


def _by_swapping(placer: Placer, job: Job, members: Variant) -> Preempt | None:
    before = placer.work
    if not (swappable(placer, members[0]) & placer.cluster.pods.counted).any():
        return None
    swapping = [replace(each, may_swap=True) for each in members]
    tried = _within_quota(placer, job, swapping, Budget(placer, len(members)))
    placer.work_in_rounds += placer.work - before
    return tried if isinstance(tried, Preempt) else None


def _contests(placer: Placer, sample: PendingPod) -> Dependencies:
    """A borrower may itself take the place of another team's job in their department's cover."""
    chain = placer.quota.covers.chain(sample.standing.queue or "")
    has_department = any(each.branch.height for each in chain)
    return Dependencies.on(Subject.CONTESTS, [sample.standing.borrowing and has_department])


def cannot_borrow(placer: Placer, job: Job, members: Variant) -> Blocked | None:
    """Room that could not be taken back is not lent."""
    sample = members[0]
    if not (job.gang and sample.standing.queue and sample.standing.borrowing):
        return None
    placed = filter(None, map(placer.cluster.placed, job.gang.placed))
    is_preemptible, is_divisible = sample.terms
    if is_preemptible and (is_divisible or all(each.standing.borrowing for each in placed)):
        return None
    refusal = CannotBorrow(sample.standing.queue, is_preemptible)
    read = Dependencies.on(Subject.QUEUE, [sample.standing.queue])
    return Blocked(Account(Reason.REFUSED_BY_POLICY, (refusal,)), read)


def is_limited(members: Sequence[PendingPod], outcome: Waiting) -> bool:
    return any(
        rule.plugin.is_queue_limit and rule.name in outcome.account.rules
        for rules in {each.rules for each in members}
        for rule in rules.filters
    )


def _is_capped(placer: Placer, members: Variant, outcome: Waiting) -> bool:
    """A keep is not named for a node that lacks room anyway, but still stands behind that lack."""
    if is_limited(members, outcome):
        return True
    if not placer.cluster.queues.tree.kept:
        return False
    sample = weakest_of(placer, members)
    keeps = keeps_against(sample.attempt(placer.with_nominees(sample)))
    return any(sample.amounts[split_pool(name)[0]] > lendable for name, lendable in keeps)
