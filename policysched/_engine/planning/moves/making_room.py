"""Making room for a job that fits nowhere, by moving the jobs that lose the least work.

The search for victims chooses them as if they could simply go. A job that then turns out to have
nowhere to go is spared, and the search starts again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policysched._engine.decisions import Cause
from policysched._engine.dependencies import Dependencies, Subject
from policysched._engine.outcomes import Blocked, Disruption, Preempt
from policysched._engine.planning.moves.destinations import destinations, stand_ins
from policysched._engine.planning.moves.movable import Movable, beside_all_reservations
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.pools.failures import Failure
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search, Solution
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.domains import Domain, shared_domain
from policysched._engine.planning.search.request import request_for
from policysched._engine.planning.victims.budgets import Allowances
from policysched._engine.planning.victims.costs import lost_work
from policysched._engine.planning.victims.preemption import jobs_among, leaving_for, plan_with
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.store import PodStore
from policysched._model import AssignedPod, Floats, Mask, Pod, Rows, View, amount_of

# Of the movable pods, the cheapest first. A cheap move that is found early rules out most domains.
_SHARES = (1 / 64, 1 / 8, 1)


class Total(NamedTuple):
    """Over the whole cluster. Moves gather free room, and add none."""

    gpu: float = 0
    cpu: float = 0
    memory: float = 0

    @classmethod
    def free(cls, placer: Placer, own: frozenset[str] = frozenset()) -> "Total":
        return cls.in_view(placer, beside_all_reservations(placer, own))

    @classmethod
    def in_view(cls, placer: Placer, view: View) -> "Total":
        nodes = placer.candidates()
        columns = view.free_gpus(), view.free("cpu"), view.free("memory")
        return cls(*(each.sum(where=nodes, dtype=np.float64) for each in columns))

    @classmethod
    def least(cls, request: Request) -> "Total":
        sizes = ([amount_of(each.pod, name) for each in request.members] for name in cls._fields)
        return cls(*(sum(sorted(each)[: request.needed]) for each in sizes))

    def fits(self, free: "Total") -> bool:
        return all(own <= other for own, other in zip(self, free, strict=True))


class MakingRoom:
    def __init__(self, store: PodStore, placer: Placer) -> None:
        self._store = store
        self._placer = placer
        self._jobs = Jobs(store)

    def consider(
        self, job: Job, failures: Sequence[Failure], outcome: Preempt | Blocked
    ) -> Preempt | Blocked:
        """`outcome` is what the job comes to without moves."""
        placer, sample = self._placer, failures[0].members[0]
        variants = [each.members for each in failures if each.lacks_room and each.is_usable]
        requests = [
            request_for(placer.cluster, job, [each.as_preemptor() for each in members])
            for members in variants
        ]
        has_room_coming = isinstance(outcome, Preempt) and not outcome.disruptions
        if has_room_coming or not (requests and requests[0].may_preempt):
            return outcome
        least = Total.least(requests[0])
        read = Dependencies.on(Subject.MOVES, [least])
        budget = Budget(placer, len(requests[0].members), is_final=True)
        for request in requests if least.fits(Total.free(placer, sample.nominees)) else ():
            if self._has_room_soon(request, budget):
                break
            most_gpus = _gpus(each.pod for each in request.members)
            movable = Movable(self._store, placer, request.leader, most_gpus)
            read |= Dependencies(retry_at=movable.next_change)
            move = self._cheapest(request, movable, budget, outcome)
            if move and (isinstance(outcome, Blocked) or self._cost(move) <= self._cost(outcome)):
                return move
        return outcome.depending_on(read) if isinstance(outcome, Blocked) else outcome

    def _has_room_soon(self, request: Request, budget: Budget) -> bool:
        placer, pods = self._placer, self._placer.cluster.pods
        going = np.flatnonzero(pods.counted & (pods.going_soon() > 0))
        with placer.cluster.devices.anticipating() as is_releasing:
            soon = FreeRoom(placer, View(placer.cluster, hidden=going))
            return bool(
                (len(going) or is_releasing) and Search(placer, request, soon, budget).run()
            )

    def _cheapest(
        self, request: Request, movable: Movable, budget: Budget, without: Preempt | Blocked
    ) -> Preempt | None:
        """A search stops at the first domain that will do, so the label's others are tried too."""
        placer, start = self._placer, self._placer.work
        best = self._search(request, movable, movable.rows, budget, without)
        if best is None or not (label := _label(self._domain(best))):
            return best
        effort, losses = placer.work - start, lost_work(placer, self._store.now)
        ranked = movable.rows[np.lexsort([each.take(movable.rows) for each in reversed(losses)])]
        for share in _SHARES:
            rows, untried = ranked[: int(share * len(ranked))], placer.candidates()
            while budget.allows_more(effort):
                rows = rows[_less_than(losses, self._cost(best)).take(rows)]
                move = self._search(_kept_to(request, untried), movable, rows, budget, without)
                if move is None or _label(domain := self._domain(move)) != label:
                    break
                best, untried = min(best, move, key=self._cost), untried & ~domain.nodes
        return best

    def _domain(self, move: Preempt) -> Domain:
        within = max(each.within for each, _ in move.assignments)
        rows = [row for each, row in move.assignments if each.within == within]
        return shared_domain(self._placer.cluster.nodes, within, rows)

    def _search(
        self,
        request: Request,
        movable: Movable,
        among: Rows,
        budget: Budget,
        without: Preempt | Blocked,
    ) -> Preempt | None:
        last_cost = 0
        while len(among := np.intersect1d(among, movable.rows, assume_unique=True)):
            if last_cost and not budget.allows_more(last_cost):
                break
            before = self._placer.work
            plan = plan_with(self._placer, request, among.copy, budget, is_move=True)
            if plan is None or not plan.victims:
                return None
            if moves := self._moves(request, plan, movable, budget):
                read = without.dependencies
                return Preempt(without.account, read, plan.assignments, disruptions=moves)
            last_cost = self._placer.work - before
        return None

    def _moves(
        self, request: Request, plan: Solution, movable: Movable, budget: Budget
    ) -> list[Disruption]:
        """If the plan will not do, there are none, and at least one of its victims is spared."""
        placer, cluster = self._placer, self._placer.cluster
        jobs = sorted(jobs_among(cluster, plan).values(), key=_size, reverse=True)
        if unfit := self._one_too_many(plan, jobs, movable.allowances.copy()):
            movable.spare(unfit)
            return []
        with cluster.transaction():
            for uid in plan.victims:
                cluster.unplace(uid)
            requests = [stand_ins(placer, self._jobs, each, request.leader) for each in jobs]
            with cluster.transaction():
                for pending, row in plan.assignments:
                    placer.place(pending, row)
                found = destinations(placer, requests, budget)
            # The replacements may well start first, and their queue's limit is then the job's too.
            in_turn = [*(each for job in found for each in job), *plan.assignments]
            soon = View(cluster, hidden=leaving_for(placer, request.leader))
            if len(found) == len(jobs) and placer.would_fit(in_turn, soon):
                pairs = zip(jobs, found, strict=True)
                return [Disruption(tuple(job), Cause.MOVE, own) for job, own in pairs]
        stuck = min(len(found), len(jobs) - 1)
        movable.spare(jobs[stuck])
        if not jobs[stuck][0].gang and not self._fits_anywhere_else(
            requests[stuck], jobs[stuck][0]
        ):
            movable.spare_all_like(jobs[stuck][0])
        return []

    def _one_too_many(
        self, plan: Solution, jobs: Sequence[list[AssignedPod]], allowances: Allowances
    ) -> list[AssignedPod] | None:
        """`jobs` begin with the largest."""
        placer = self._placer
        if sum(_size(job)[0] for job in jobs) > _gpus(each.pod for each, _ in plan.assignments):
            return jobs[0]
        for job in jobs:
            gang = placer.gangs.get(job[0].gang)
            rows = placer.rows_of(each.pod.uid for each in job)
            is_unsettled = gang and (gang.is_finishing or gang.status(placer.cluster).goes_whole)
            if is_unsettled or not allowances.allow_all(rows):
                return job
            allowances.spend(rows)
        return None

    def _fits_anywhere_else(self, request: Request, lone: AssignedPod) -> bool:
        with self._placer.cluster.transaction():
            row = self._placer.cluster.unplace(lone.pod.uid).node_row
            feasible = self._placer.feasible(request.members[0])
        return bool(feasible.sum() > feasible[row])

    def _cost(self, plan: Preempt) -> list[float]:
        rows = self._placer.rows_of(each.pod.uid for each in plan.victims)
        return [each.take(rows).sum() for each in lost_work(self._placer, self._store.now)]


def _label(domain: Domain) -> str:
    return domain.description.partition("=")[0]


def _less_than(losses: Sequence[Floats], cost: Sequence[float]) -> Mask:
    (gpu, cpu), (most_gpu, most_cpu) = losses, cost
    return np.where(gpu == most_gpu, cpu < most_cpu, gpu < most_gpu)


def _kept_to(request: Request, nodes: Mask) -> Request:
    return request._replace(
        members=[
            replace(each, allowed=nodes if each.allowed is None else nodes & each.allowed)
            for each in request.members
        ]
    )


def _gpus(pods: Iterable[Pod]) -> float:
    return sum(amount_of(pod, "gpu") for pod in pods)


def _size(job: Sequence[AssignedPod]) -> tuple[float, float]:
    return _gpus(each.pod for each in job), sum(amount_of(each.pod, "cpu") for each in job)
