"""One attempt: from a job to an outcome."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from policysched._compiler import Scope
from policysched._engine.decisions import Reason
from policysched._engine.dependencies import NOTHING, Dependencies, Subject
from policysched._engine.findings import (
    Account,
    CannotBorrow,
    Finding,
    GangIncomplete,
    GangInvalid,
    GangOverdue,
)
from policysched._engine.outcomes import Blocked, Outcome, Place, Preempt, Reserve, Waiting
from policysched._engine.planning.availability import missing_kind, unless_budgets_are_unread
from policysched._engine.planning.ceilings import under_ceilings
from policysched._engine.planning.entitlement import standing_of
from policysched._engine.planning.gangs import attempt_together
from policysched._engine.planning.holds.backfill import overrunners
from policysched._engine.planning.holds.holding import consider_holding
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.pools import (
    Tried,
    Variant,
    cheapest,
    in_free_room,
    joint_account,
    joint_dependencies,
)
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.request import request_for
from policysched._engine.planning.single import attempt_single
from policysched._engine.planning.victims.candidates import outranks_any
from policysched._engine.planning.victims.limits import displace
from policysched._engine.planning.victims.swaps import swappable
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore
from policysched._language import Reads
from policysched._plugins import uses_devices

CLOCK_SECONDS = 10.0  # between tries, where it is unknown when time changes a rule's answer


class Planner:
    def __init__(self, store: PodStore, placer: Placer, starts: Starts) -> None:
        self._store = store
        self._placer = placer
        self._starts = starts
        self._jobs = Jobs(store)

    def plan(self, job: Job, members: Sequence[PendingPod]) -> Outcome:
        placer = self._placer
        if blocked := self._unfit_to_try(job, members):
            return blocked
        if late := overrunners(placer, members[0]):
            for member in members:
                member.overrunners = late
        options = members[0].options
        variants = [members, *(self._jobs.in_option(members, each) for each in options[1:])]
        if len(variants) > 1 and not members[0].nominated_node:  # its own pool is tried first
            may_start = [each for each in variants if not _cannot_borrow(placer, job, each)]
            if placed := in_free_room(placer, job, may_start):
                return placed
        tried: list[Tried] = []
        for variant in variants:
            budget = Budget(placer, len(members))
            if isinstance(found := self._in_pools(job, variant, budget), Place):
                return found
            tried.append((variant, found))
        usable = [each for each, option in zip(tried, options, strict=True) if option.is_usable]
        outcome: Preempt | Reserve | Blocked = _together(placer, tried, usable)
        if isinstance(outcome, Blocked) and outcome.account.reason is Reason.UNSCHEDULABLE:
            outcome = self._without_victims(job, usable or tried, outcome, budget)
        reads = (read for each in variants for read in _also_read(placer, each, outcome))
        return outcome.depending_on(reduce(or_, reads, NOTHING))

    def _in_pools(self, job: Job, members: Variant, budget: Budget) -> Place | Preempt | Blocked:
        placer, sample = self._placer, members[0]
        if blocked := _cannot_borrow(placer, job, members):
            return blocked
        tried = self._within_quota(job, members, budget)
        if isinstance(tried, Blocked) and sample.precedence.entitled and sample.may_preempt:
            is_shared = any(
                each.branch.height
                for each in placer.quota.covers.chain(sample.standing.queue or "")
            )
            is_shared &= sample.standing.borrowing
            tried = self._by_swapping(job, members) or tried.depending_on(
                Dependencies.on(Subject.CONTESTS, [is_shared])
            )
        if isinstance(tried, Preempt):
            tried = unless_budgets_are_unread(tried, placer.actual)
        if not isinstance(tried, Place) and _is_limited(members, tried):
            read = under_ceilings(
                placer, request_for(placer.cluster, job, members), tried.dependencies
            )
            tried = replace(tried, dependencies=read)
        return tried

    def _within_quota(
        self, job: Job, members: Variant, budget: Budget
    ) -> Place | Preempt | Blocked:
        placer = self._placer
        tried = self._attempt(job, members, budget)
        if isinstance(tried, Place) or not _is_limited(members, tried):
            return tried
        request = request_for(placer.cluster, job, members)
        return displace(
            placer,
            request,
            tried,
            lambda: self._attempt(job, members, Budget(placer, len(members))),
        )

    def _by_swapping(self, job: Job, members: Variant) -> Preempt | None:
        placer, before = self._placer, self._placer.work
        if not (swappable(placer, members[0]) & placer.cluster.pods.counted).any():
            return None
        swapping = [replace(each, may_swap=True) for each in members]
        tried = self._within_quota(job, swapping, Budget(placer, len(members)))
        placer.work_on_swaps += placer.work - before
        return tried if isinstance(tried, Preempt) else None

    def _without_victims(
        self, job: Job, tried: Sequence[Tried], blocked: Blocked, budget: Budget
    ) -> Reserve | Blocked:
        """A job whose holds expire tries its pools in turn."""
        placer, sample = self._placer, tried[0][0][0]
        lacking_room = [
            each for each in tried if each[1].account.reason is Reason.UNSCHEDULABLE
        ] or tried
        history = placer.reservations.histories.get(sample.job)
        turn = history.expiries % len(lacking_room) if history and not sample.nominees else 0
        outcome: Reserve | Blocked = blocked
        for members, _ in (*lacking_room[turn:], *lacking_room[:turn]):
            if isinstance(outcome, Blocked) and not outcome.history:
                budget = budget if len(tried) == 1 else Budget(placer, len(members))
                outcome = consider_holding(placer, job, members, outcome, budget)
        members, own = min(lacking_room, key=lambda each: each[0][0].rank)
        if sample.standing.queue is None or _is_limited(members, own):
            return outcome
        return outcome.finding(*standing_of(placer, request_for(placer.cluster, job, members)))

    def _unfit_to_try(self, job: Job, members: Sequence[PendingPod]) -> Blocked | None:
        if finding := self._what_the_gang_lacks(job, members):
            return Blocked(Account(Reason.WAITING_FOR_GANG, (finding,)))
        return missing_kind(members, self._store.bundle, self._placer.actual)

    def _what_the_gang_lacks(self, job: Job, members: Sequence[PendingPod]) -> Finding | None:
        if not (job.gang and job.status):
            return None
        if job.status.problem:
            return GangInvalid(job.status.problem)
        if not job.status.complete:
            facts = job.status.facts
            return GangIncomplete(facts.size, facts.min_available, job.status.caution)
        if self._starts.is_overdue(job.gang):
            return GangOverdue()
        if len(queues := {each.standing.queue for each in members}) > 1:
            names = ", ".join(sorted(name or "no queue" for name in queues))
            return GangInvalid(f"its members name different queues: {names}")
        return None

    def _attempt(
        self, job: Job, members: Sequence[PendingPod], budget: Budget
    ) -> Place | Preempt | Blocked:
        if job.whole_gang or (members[0].is_confined and not members[0].pod.problem):
            return attempt_together(self._placer, job, members, budget)
        return attempt_single(self._placer, members[0])


def _cannot_borrow(placer: Placer, job: Job, members: Variant) -> Blocked | None:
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


def _together(placer: Placer, tried: Sequence[Tried], usable: Sequence[Tried]) -> Preempt | Blocked:
    if len(tried) == 1:
        return tried[0][1]
    outcomes, read = [each for _, each in tried], joint_dependencies(tried)
    if plans := [each for each in outcomes if isinstance(each, Preempt)]:
        plan = cheapest(placer, plans)
        own = [each for each in tried if each[1] is plan]
        return replace(plan, account=joint_account(placer, tried, own), dependencies=read)
    return Blocked(
        joint_account(placer, tried, usable), read, gave_up=any(e.gave_up for e in outcomes)
    )


def _is_limited(members: Sequence[PendingPod], outcome: Waiting) -> bool:
    return any(
        rule.plugin.is_queue_limit and rule.name in outcome.account.rules
        for rules in {each.rules for each in members}
        for rule in rules.filters
    )


def _also_read(
    placer: Placer, members: Sequence[PendingPod], outcome: Waiting
) -> Iterator[Dependencies]:
    """What every kind of attempt reads, besides its filters' verdicts and the free room."""
    sample = members[0]
    if isinstance(outcome, Preempt):
        yield _cleared_room(placer, outcome)
    for each in members:
        if Reads.CLOCK in each.rules.reads:
            scope = Scope(each.attempt(placer.actual))
            yield Dependencies(retry_at=each.rules.clock.next_change(scope, CLOCK_SECONDS))
    alike = {(each.precedence, each.pod.spec, each.rules): each for each in members}.values()
    if any(Reads.NAMESPACES in each.rules.reads for each in alike):
        yield Dependencies.on(Subject.NAMESPACE, [sample.pod.namespace])
    if sample.standing.queue and any(Reads.QUEUE in each.rules.reads for each in alike):
        yield Dependencies.on(Subject.QUEUE, [sample.standing.queue])
    if any(map(_minds_neighbours, alike)):  # one that is in its way may become evictable
        yield Dependencies.on(Subject.STANDINGS)
    if any(uses_devices(each.pod) for each in members):
        # Devices that fit are offered in order. These jobs must also hear of those that do not.
        if outcome.assignments:
            yield Dependencies.on(Subject.DEVICES)
        elif not outcome.dependencies.demands:  # what it says of a class may no longer be true
            yield Dependencies.on(Subject.PUBLISHED_DEVICES)
    for each in alike:
        if uids := _closing_to(placer, each):
            yield Dependencies.on(Subject.POD, uids)


def _cleared_room(placer: Placer, outcome: Preempt) -> Dependencies:
    rows = {row for _, row in outcome.assignments}
    nodes = Dependencies.on(Subject.NODE, rows)
    if len(outcome.assignments) == 1:
        return nodes | Dependencies.on(Subject.DEPARTURES, rows)
    # A gang sleeps until the last pod in its way has left, unless freed room is enough before.
    pods = placer.cluster.pods
    leaving = np.flatnonzero(np.isin(pods.node_rows, [*rows]) & (pods.leaving() > 0)).tolist()
    awaited = [*map(pods.assigned, leaving), *outcome.victims]
    awaited = [each for each in awaited if placer.cluster.nodes.row_of.get(each.node) in rows]
    awaited.sort(key=lambda each: each.pod.grace_ends or math.inf)
    return nodes | Dependencies.on(Subject.POD, [each.pod.uid for each in awaited[-1:]])


def _minds_neighbours(pending: PendingPod) -> bool:
    return any(
        rule.plugin.depends_on_neighbours(pending.pod)
        and not (rule.plugin.is_queue_limit or rule.plugin.is_about_devices)
        for rule in pending.rules.filters
    )


def _closing_to(placer: Placer, pending: PendingPod) -> list[str]:
    """A node opens again when its preemptor is bound or gives up, with no room freed."""
    pods, reservations = placer.cluster.pods, placer.reservations
    nominees = reservations.closing_to(pending)
    if len(nominees) and not (
        outranks_any(placer, pending) or any(reservations.domains_closed_to(pending))
    ):
        room = [rule for rule in pending.rules.filters if rule.plugin.is_about_room]
        has_room = placer.feasible(pending, filters=room)
        nominees = nominees[has_room.take(pods.node_rows.take(nominees))]
    return [pods.assigned(row).pod.uid for row in nominees.tolist()]
