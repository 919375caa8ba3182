"""One attempt: from a job to an outcome."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from policysched._engine.decisions import Reason
from policysched._engine.dependencies import NOTHING
from policysched._engine.findings import (
    Account,
    Finding,
    GangIncomplete,
    GangInvalid,
    GangOverdue,
)
from policysched._engine.outcomes import Blocked, Outcome, Place, Preempt, Reserve
from policysched._engine.planning.availability import missing_kind, missing_workload
from policysched._engine.planning.ceilings import apart_from_own_room
from policysched._engine.planning.device_sizes import without_borrowing
from policysched._engine.planning.entitlement import standing_of
from policysched._engine.planning.holds.backfill import overrunners
from policysched._engine.planning.holds.holding import consider_holding
from policysched._engine.planning.moves.destinations import at_destinations
from policysched._engine.planning.moves.making_room import MakingRoom
from policysched._engine.planning.moves.restart import consider_restart
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.pools.failures import Failure, joint_outcome
from policysched._engine.planning.pools.free_room import in_free_room
from policysched._engine.planning.reads import also_read
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.request import request_for
from policysched._engine.planning.variant import attempt_variant, cannot_borrow, is_limited
from policysched._engine.state.breaks import Breaks
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import PendingPod, Variant
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore


class Planner:
    def __init__(self, store: PodStore, placer: Placer, starts: Starts, breaks: Breaks) -> None:
        self._store = store
        self._placer = placer
        self._starts = starts
        self._breaks = breaks
        self._jobs = Jobs(store)
        self._making_room = MakingRoom(store, placer)

    def plan(self, job: Job, members: Sequence[PendingPod]) -> Outcome:
        placer, options = self._placer, members[0].options
        if blocked := self._unfit_to_try(job, members):
            return blocked
        may_arrive = members[0].nominees and not cannot_borrow(placer, job, members)
        if may_arrive and (arrival := at_destinations(placer, job, members)):
            return arrival
        if late := overrunners(placer, members[0]):
            for member in members:
                member.overrunners = late
        variants = [members, *(self._jobs.in_option(members, each) for each in options[1:])]
        variants = [without_borrowing(placer, each) for each in variants]
        if len(variants) > 1 and not members[0].nominated_node:  # a nominee's own pool is first
            may_start = [each for each in variants if not cannot_borrow(placer, job, each)]
            if placed := in_free_room(placer, job, may_start):
                return placed
        failures: list[Failure] = []
        for variant, option in zip(variants, options, strict=True):
            budget = Budget(placer, len(members))
            if failures:
                _rule_out_the_worse(variant, failures)
            if isinstance(tried := attempt_variant(placer, job, variant, budget), Place):
                return tried
            failures.append(Failure(variant, tried, budget, option.is_usable))
        outcome: Preempt | Reserve | Blocked = self._with_moves(job, failures)
        if isinstance(outcome, Blocked) and (
            outcome.account.reason is Reason.UNSCHEDULABLE or is_limited(members, outcome)
        ):
            outcome = self._without_victims(job, failures, outcome)
        if outcome.assignments and outcome.dependencies.ceilings:
            own = apart_from_own_room(placer.cluster, outcome.dependencies)
            outcome = replace(outcome, dependencies=own)
        reads = (read for each in variants for read in also_read(placer, each, outcome))
        return outcome.depending_on(reduce(or_, reads, NOTHING))

    def _with_moves(self, job: Job, failures: Sequence[Failure]) -> Preempt | Blocked:
        placer, sample = self._placer, failures[0].members[0]
        outcome, before = joint_outcome(placer, failures), placer.work - placer.work_in_rounds
        if placer.bundle.eviction.movable.rules:
            outcome = self._making_room.consider(job, failures, outcome)
        if isinstance(outcome, Blocked) and sample.repairing:
            outcome = consider_restart(placer, self._jobs, self._breaks, job, sample, outcome)
        placer.work_in_rounds = placer.work - before
        return outcome

    def _without_victims(
        self, job: Job, failures: Sequence[Failure], blocked: Blocked
    ) -> Reserve | Blocked:
        """A job whose holds expire tries its pools in turn."""
        placer, sample = self._placer, failures[0].members[0]
        full = [each for each in failures if each.lacks_room and each.is_usable] or failures
        history = placer.reservations.histories.get(sample.job)
        turn = history.expiries % len(full) if history and not sample.nominees else 0
        outcome: Reserve | Blocked = blocked
        for each in (*full[turn:], *full[:turn]):
            if isinstance(outcome, Blocked) and not outcome.history:
                outcome = consider_holding(placer, job, each.members, outcome, each.budget)
        best = min(full, key=lambda each: each.members[0].rank)
        if sample.standing.queue is None or is_limited(best.members, best.outcome):
            return outcome
        return outcome.finding(*standing_of(placer, request_for(placer.cluster, job, best.members)))

    def _unfit_to_try(self, job: Job, members: Sequence[PendingPod]) -> Blocked | None:
        if unread := missing_workload(members, self._store.bundle, self._placer.actual):
            return unread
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


def _rule_out_the_worse(variant: Variant, earlier: Sequence[Failure]) -> None:
    """Saves the searches whose result `joint_outcome` would not choose."""
    for members, plan, _, _ in earlier:
        if isinstance(plan, Preempt):
            for each in variant:
                each.may_preempt &= bool(plan.disruptions)
                each.may_take_victims &= each.rank <= members[0].rank
