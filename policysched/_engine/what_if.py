"""Questions about what the engine would do, for `explain`, `queues`, `diff` and policy tests.

None of them reaches the queue, the pods' states or the reservations. Where pods must be placed or
removed to find an answer, that happens in a transaction, as in the gang search.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

import msgspec
import numpy as np

from policysched._compiler import Preemptor
from policysched._engine.decisions import Cause
from policysched._engine.findings import Broken
from policysched._engine.outcomes import Outcome, Place, Preempt, Waiting
from policysched._engine.planning.moves.movable import REST_SECONDS, can_come_back
from policysched._engine.planning.placement.diagnosis import diagnose
from policysched._engine.planning.placement.placer import Placer, with_later
from policysched._engine.planning.planner import Planner
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search
from policysched._engine.planning.search.domains import Domain, shared_domain
from policysched._engine.planning.search.obstacle import first_obstacle
from policysched._engine.planning.search.request import request_for
from policysched._engine.planning.victims.candidates import outranked, unprotected
from policysched._engine.reporting.queues import (
    HeldRoom,
    QueueReport,
    held_room,
)
from policysched._engine.reporting.wording import message_of
from policysched._engine.state.breaks import Breaks
from policysched._engine.state.gangs.members import as_member
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.store import PodStore
from policysched._language import Rule, Span
from policysched._model import AssignedPod, Mask, Pod, Result, View, devices_among, split_pool
from policysched._plugins import Filter, limits_on, pods_under, uses_devices

_URGENT_MOVER = Preemptor(2**31 - 1, None, borrowing=False, moving=True)


class Trial(NamedTuple):
    """An attempt that was not applied."""

    own: PendingPod
    members: list[PendingPod]  # all that were tried together
    request: Request
    outcome: Outcome
    message: str | None  # what the pod would be told, if it would wait


class Movability(NamedTuple):
    rule: Rule
    hindrance: str | None  # what keeps the pod in place, whichever job asks


class BreakState(StrEnum):
    """What comes next for a broken gang."""

    INCOMPLETE = "incomplete"  # a replacement has yet to be created
    REPAIRABLE = "repairable"
    REPAIRING = "repairing"  # it waits for room, until `repair_ends`
    RESTARTING = "restarting"
    STRANDED = "stranded"
    LEFT_ALONE = "leftAlone"


class BrokenGang(NamedTuple):
    name: str
    missing: int
    state: BreakState
    repair_ends: float | None = None


class WhatIf:
    def __init__(self, store: PodStore, placer: Placer, planner: Planner, breaks: Breaks) -> None:
        self._breaks = breaks
        self._store = store
        self._placer = placer
        self._planner = planner
        self._jobs = Jobs(store)
        self.view = placer.actual
        self.nodes = placer.cluster.nodes
        self.now = store.now

    @contextmanager
    def tried_next(self, pod: Pod) -> Iterator[Trial]:
        """As if the pod were waiting, whatever its real state, and at the head of the queue."""
        store, uid = self._store, pod.uid
        fresh = {"node_name": "", "phase": "Pending", "gated": False, "terminating": False}
        pod = msgspec.structs.replace(pod, resources=pod.spec.resources, **fresh)
        with self.without(uid):
            pod = self._placer.cluster.devices.counted(pod)
        pod = self._with_workload(pod)
        membership = store.membership(pod)
        gang = status = None
        if membership.gang and (member := as_member(pod, membership, placed=False)):
            gang = store.gangs.with_waiting(membership.gang, uid, member)
            status = gang.status(self._placer.cluster)
        job = Job.of(uid, gang, status)
        pods = [
            (pod, membership) if e == uid else (store.pods[e], store.waiting[e]) for e in job.uids
        ]
        with self.without(uid):
            members = self._jobs.as_pending(pods, status)
            outcome, message = self._planner.plan(job, members), None
            members = self._as_chosen(members, outcome)
            own = next(each for each in members if each.pod.uid == uid)
            request = request_for(self._placer.cluster, job, members)
            if isinstance(outcome, Waiting):
                message = message_of(outcome.account, members, self.view, self.now)
            yield Trial(own, members, request, outcome, message)

    def pending(self, pod: Pod) -> PendingPod:
        """The pod with the rules that apply to it, wherever it is now."""
        store = self._store
        pod = self._with_workload(pod)
        member = store.gangs.member(pod.uid)
        membership = member.membership if member else store.membership(pod)
        gang = store.gangs.get(membership.gang)
        status = gang.status(self._placer.cluster) if gang else None
        [pending] = self._jobs.as_pending([(pod, membership)], status)
        if assigned := self._placer.cluster.placed(pod.uid):
            pending.standing = assigned.standing
            pending.rules = store.bundle.rules_for(pending.attempt(self.view))
        return pending

    def variants(self, own: PendingPod) -> list[PendingPod]:
        """The pod under each of its options."""
        return [self._jobs.in_option([own], each)[0] for each in own.options]

    def queues(self) -> QueueReport:
        return QueueReport(self._store, self._placer, self._planner)

    def room_held_by(self, trial: Trial) -> HeldRoom | None:
        return held_room(self._placer, trial.own.job)

    def hold_against(self, pending: PendingPod) -> HeldRoom | None:
        """One that keeps the pod off a node that it would otherwise fit."""
        holder = diagnose(self._placer, pending).holder
        return held_room(self._placer, holder.gang or holder.pod.uid) if holder else None

    def declaration_of(self, queue: str) -> Span | None:
        spec = self._placer.cluster.queues.spec(queue)
        return self._store.bundle.queue_spans[spec.name] if spec else None

    def eviction_values(self, pods: Sequence[AssignedPod]) -> list[list[float]]:
        """For each pod, its value under each `evict` rule. NaN where there is none."""
        columns = self._store.bundle.eviction.values(self.view, self.now) if pods else []
        return [[float(column[self._row(each)]) for column in columns] for each in pods]

    def is_protected(self, assigned: AssignedPod, preemptor: PendingPod | None = None) -> bool:
        protected = self._placer.protected(self.now, preemptor.preemptor if preemptor else None)
        return protected is not None and bool(protected[self._row(assigned)])

    def protector_of(
        self, assigned: AssignedPod, preemptor: PendingPod | None = None
    ) -> Rule | None:
        asking = preemptor.preemptor if preemptor else None
        return self._store.bundle.eviction.protect.rule_for(
            self.view, self.now, self._row(assigned), asking
        )

    def movability(self, assigned: AssignedPod) -> Movability | None:
        """Whether there is room for it elsewhere, or a budget allows it, depends on the move."""
        rules, row, now = self._store.bundle.eviction, self._row(assigned), self.now
        if (rule := rules.movable.rule_for(self.view, now, row)) is None:
            return None
        gang = self._store.gangs.get(assigned.gang)
        members = self._placer.rows_of(gang.placed if gang else [assigned.pod.uid])
        movable = rules.movable.holds(self.view, now)
        assert movable is not None
        hindrances = {
            "it is another scheduler's": not assigned.is_ours,
            "it cannot be evicted": assigned.unevictable,
            "no controller would start it again elsewhere": not can_come_back(assigned),
            "it is protected": rules.protect.rule_for(self.view, now, row, _URGENT_MOVER),
            "it was moved less than an hour ago": now < assigned.moved_at + REST_SECONDS,
            "other members of its gang are not movable": not movable.take(members).all(),
        }
        return Movability(rule, next((why for why, holds in hindrances.items() if holds), None))

    def break_of(self, name: str) -> BrokenGang | None:
        gang = self._store.gangs.get(name)
        status = gang.status(self._placer.cluster) if gang and gang.placed else None
        if not (gang and status and self._breaks.is_broken(gang, status)):
            return None
        if not (status.complete and gang.waiting):
            return BrokenGang(name, status.missing, BreakState.INCOMPLETE)
        job = self._jobs.of_pod(next(iter(gang.waiting)))
        ends = self._breaks.repair_ends(gang, status)
        match self._planner.plan(job, self._jobs.members(job)):
            case Preempt(disruptions=going) if any(e.cause is Cause.RESTART for e in going):
                state = BreakState.RESTARTING
            case Place() | Preempt():
                state = BreakState.REPAIRABLE
            case Waiting(is_stranded=True):
                state = BreakState.STRANDED
            case Waiting(account=account) if Broken(is_stranded=False) in account.findings:
                state = BreakState.REPAIRING
            case _:
                state = BreakState.LEFT_ALONE
        return BrokenGang(
            name, status.missing, state, ends if state is BreakState.REPAIRING else None
        )

    def protected_from(self, trial: Trial) -> list[AssignedPod]:
        """The pods whose eviction could help the pod, and which only `protect` keeps from it."""
        placer, own, cluster = self._placer, trial.own, self._placer.cluster
        if placer.protected(self.now, own.preemptor) is None or not trial.request.may_preempt:
            return []
        lower = outranked(placer, own)
        rows = np.setdiff1d(lower, unprotected(placer, own))
        opened = placer.feasible(own, View(cluster, removed=lower))
        helps = opened.take(cluster.pods.node_rows.take(rows))
        for cap in limits_on(own.attempt(self.view)):
            if cap.held + own.amounts[split_pool(cap.resource)[0]] > cap.most:
                helps |= pods_under(cluster, cap.queue).take(rows)
        return [cluster.pods.assigned(row) for row in rows[helps].tolist()]

    @contextmanager
    def without(self, uid: str) -> Iterator[None]:
        cluster = self._placer.cluster
        with cluster.transaction():
            if cluster.placed(uid):
                cluster.unplace(uid)
            yield

    @contextmanager
    def with_placed(self, assignments: Sequence[Assignment]) -> Iterator[None]:
        with self._placer.cluster.transaction():
            for pending, row in assignments:
                self._placer.place(pending, row)
            yield

    def devices_for(self, own: PendingPod, assignments: Sequence[Assignment]) -> tuple[Result, ...]:
        """Those that one of these pods would get, if all were bound."""
        cluster = self._placer.cluster
        with cluster.transaction():
            for pending, row, later in with_later(assignments) if uses_devices(own.pod) else ():
                assigned = self._placer.assigned(pending, row, later)
                if pending is own:
                    return devices_among(assigned.allocations)
                cluster.place(assigned)
        return ()

    def candidates(self) -> Mask:
        return self._placer.candidates()

    def feasible(self, pending: PendingPod, filters: Sequence[Filter] | None = None) -> Mask:
        return self._placer.feasible(pending, filters=filters)

    def open_to(self, pending: PendingPod) -> Mask | None:
        return self._placer.open_to(pending)

    def best(self, pending: PendingPod, feasible: Mask) -> int:
        return self._placer.best(pending, feasible)

    def with_nominees(self, pending: PendingPod) -> View:
        """The cluster with the nominated pods that this pod must leave room for."""
        return self._placer.with_nominees(pending)

    def domain_of(self, trial: Trial, assignments: Sequence[Assignment]) -> Domain:
        """Where `gang within` and `subgroup` confined the pod in these assignments."""
        request, own, found = trial.request, trial.own, Domain(self.nodes.present)
        if own.within and not own.pod.problem:
            for tried in self._search(request).domains.to_try(request.needed, self.view):
                if all(tried[each.within].nodes[row] for each, row in assignments):
                    found = tried[own.within]
                    break
        if own.subgroup:
            rows = request.siblings.rows(own.subgroup, self.nodes)
            rows += [row for each, row in assignments if each.subgroup == own.subgroup]
            found &= shared_domain(self.nodes, own.subgroup.within, rows)
        return found

    @contextmanager
    def first_obstacle(self, trial: Trial) -> Iterator[tuple[int, PendingPod, Domain]]:
        with first_obstacle(self._placer, self._search(trial.request)) as stop:
            yield stop.fitting, stop.member, stop.domains[0] & stop.domains[1]

    def fits_without(self, trial: Trial, rule: str, *, within: bool = True) -> bool:
        """Whether the gang would fit with one filter dropped, or with no domain to keep to."""
        lighter = {
            rules: replace(rules, filters=tuple(f for f in rules.filters if f.name != rule))
            for rules in {each.rules for each in trial.request.members}
        }
        members = [replace(each, rules=lighter[each.rules]) for each in trial.request.members]
        if not within:
            members = [replace(each, within=(), subgroup=None) for each in members]
        return self._search(trial.request._replace(members=members)).run() is not None

    def _as_chosen(self, members: list[PendingPod], outcome: Outcome) -> list[PendingPod]:
        """In the pools that the outcome uses. A lone pod that has none is shown all the nodes."""
        options = members[0].options
        if len(options) == 1:
            return members
        if not outcome.assignments:
            is_gang = members[0].keeps_to_one_pool
            anywhere = options[0]._replace(standing=options[0].standing._replace(pools=None))
            return members if is_gang else self._jobs.in_option(members, anywhere)
        chosen = {each.pod.uid: each for each, _ in outcome.assignments}
        pools = next(filter(None, (each.standing.pools for each in chosen.values())), None)
        option = next(each for each in options if each.standing.pools == pools)
        return [chosen.get(each.pod.uid, each) for each in self._jobs.in_option(members, option)]

    def _with_workload(self, pod: Pod) -> Pod:
        return msgspec.structs.replace(pod, workload=self._store.pods.get(pod.uid, pod).workload)

    def _row(self, assigned: AssignedPod) -> int:
        return self._placer.cluster.row_of(assigned.pod.uid)

    def _search(self, request: Request) -> Search:
        return Search(self._placer, request, FreeRoom(self._placer, self.view))
