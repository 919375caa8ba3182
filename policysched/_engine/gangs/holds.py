"""Keeping a large gang from starving.

One gang of each queue may hold room: it is nominated to the nodes where it would fit once their
pods have gone. A hold under which nothing frees up expires. The gang then goes without for a while,
and its next hold lasts twice as long, so that in the end it outlasts pods of any finite length.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from policysched._engine.gangs.backfill import latest_start
from policysched._engine.gangs.gang import Gang, GangStatus
from policysched._engine.gangs.index import Gangs
from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Assignment, Placer
from policysched._engine.precedence import Precedence, may_evict, urgency
from policysched._engine.search.backtracking import FreeRoom, Request, Search
from policysched._engine.search.budget import Budget
from policysched._model import Floats, Mask, View

_PATIENCE = 5  # times `hold_after`, without progress, before a first hold expires
_MAX_DOUBLINGS = 8
_OVERRUN_SECONDS = 1.0  # after the latest start, when the gang looks for pods that overran
_PERMANENT_OWNERS = ("DaemonSet", "Node")


class _Clock(NamedTuple):
    """How long a complete gang has gone without room, and how its holds have fared."""

    since: float
    urgency: tuple[bool, int, bool] = (False, 0, False)
    held_since: float = math.inf
    not_before: float = -math.inf
    expiries: int = 0
    shortfall: float = math.inf  # the least seen under the present hold
    expires: float = math.inf


class HoldPlan(NamedTuple):
    clock: _Clock
    assignments: Sequence[Assignment] = ()
    review_at: float = math.inf
    is_next_in_line: bool = False  # it would hold now, if no other gang of its queue did
    latest_start: float = -math.inf


class Holds:
    def __init__(self, placer: Placer, gangs: Gangs, hold_after: float) -> None:
        self._gangs = gangs
        self._placer = placer
        self._hold_after = hold_after
        self._clocks: WeakKeyDictionary[Gang, _Clock] = WeakKeyDictionary()
        self._in_line: dict[str | None, dict[str, None]] = {}  # gangs, by queue

    def plan(self, gang: Gang, status: GangStatus, request: Request, budget: Budget) -> HoldPlan:
        """Whether, and where, a complete gang that does not fit should hold room."""
        sample, nominator = request.members[0], self._placer.nominator
        now = sample.now
        clock = self._clocks.get(gang) or _Clock(since=now)
        clock = clock._replace(urgency=urgency(sample.job_precedence, repairing=status.repairing))
        due = max(clock.not_before, clock.since + (0 if status.repairing else self._hold_after))
        if now < due:
            return HoldPlan(clock, review_at=due)
        holder = self._gangs.get(nominator.holders.get(sample.standing.queue))
        rival = self._clocks.get(holder) if holder and holder.name != gang.name else None
        if rival and rival.urgency <= clock.urgency:
            return HoldPlan(clock, is_next_in_line=True)

        own = filter(None, map(nominator.get, gang.waiting))
        held = {each.assigned.pod.uid: each.assigned.node for each in own if each.is_hold}
        assignments = self._nodes_to_hold(request, held, budget)
        if not assignments:
            is_crowded_out = len(nominator.holders) > (holder is not None)  # by other queues' holds
            return HoldPlan(
                clock, review_at=now + max(self._hold_after, 1) if is_crowded_out else math.inf
            )
        period = max(self._hold_after, 1) * 2 ** min(clock.expiries, _MAX_DOUBLINGS)
        shortfall = self._shortfall(assignments)
        if not held or shortfall < clock.shortfall:
            clock = clock._replace(shortfall=shortfall, expires=now + _PATIENCE * period)
        if not held:
            clock = clock._replace(held_since=now)
        start = latest_start(self._placer.cluster, assignments, sample.overrunners)
        if now >= clock.expires and start < now:
            clock = clock._replace(expiries=clock.expiries + 1, not_before=now + period)
            return HoldPlan(clock, review_at=clock.not_before)
        review_at = start + _OVERRUN_SECONDS if start >= now else clock.expires
        return HoldPlan(clock, assignments, review_at, latest_start=start)

    def overrunners(self, gang: Gang, sample: PendingPod) -> frozenset[str]:
        """The pods that came onto the gang's held nodes, and are still there after their limit."""
        cluster, clock = self._placer.cluster, self._clocks.get(gang)
        if clock is None or not sample.nominees or clock.held_since == math.inf:
            return frozenset()
        own = filter(None, map(self._placer.nominator.get, sample.nominees))
        nodes = [cluster.nodes.row_of[each.assigned.node] for each in own]
        rows = np.flatnonzero(np.isin(cluster.pods.node_rows, nodes) & cluster.pods.counted)
        return frozenset(
            each.pod.uid
            for each in map(cluster.pods.assigned, rows.tolist())
            if clock.held_since <= each.since and each.ends_by < sample.now
            # A guaranteed pod is never evicted for another queue.
            if each.standing.borrowing or each.standing.queue in (None, sample.standing.queue)
            # One that outranks the gang made no promise, and would only come back to evict it.
            if not may_evict(Precedence.of(each), sample.precedence)
        )

    def record(self, gang: Gang, queue: str | None, plan: HoldPlan) -> None:
        self._clocks[gang] = plan.clock
        self._in_line.get(queue, {}).pop(gang.name, None)
        if plan.is_next_in_line:
            self._in_line.setdefault(queue, {})[gang.name] = None

    def reset(self, gang: Gang) -> None:
        """The gang no longer waits for room: it has started, or it has lost members."""
        self._clocks.pop(gang, None)
        for member in gang.kinds:
            self._in_line.get(member.membership.queue, {}).pop(gang.name, None)

    def start_clock(self, gang: Gang, now: float) -> None:
        """For a gang that has failed with an equal one, and so had no attempt of its own."""
        self._clocks.setdefault(gang, _Clock(since=now))

    def take_next_in_line(self, first_of: Callable[[Iterable[str]], str | None]) -> str | None:
        """The gang to try again, if the hold that it waited for has ended."""
        for queue in [each for each in self._in_line if each not in self._placer.nominator.holders]:
            if (name := first_of(self._in_line[queue])) is not None:
                del self._in_line[queue][name]
                return name
            del self._in_line[queue]
        return None

    def _nodes_to_hold(
        self, request: Request, held: Mapping[str, str], budget: Budget
    ) -> list[Assignment]:
        cluster = self._placer.cluster
        owners = cluster.pods.coded("owner kind", lambda e: e.pod.owner and e.pod.owner.kind)
        own = cluster.pods.gangs().among((request.members[0].gang.name,))
        stays = owners.among(_PERMANENT_OWNERS) | (own & (cluster.pods.terminating() == 0))
        emptied = View(cluster, hidden=np.flatnonzero(cluster.pods.counted & ~stays))
        members = {member.pod.uid: member for member in request.members}
        # Moving a hold would throw away the room that it has gathered.
        assignments = [
            (members[uid], cluster.nodes.row_of[node])
            for uid, node in held.items()
            if uid in members and cluster.nodes.get(node)
        ]
        if len(assignments) == request.needed and self._placer.would_fit(assignments, emptied):
            return assignments
        request = self._off_other_holds(request)
        plan = Search(self._placer, request, _NearestToFree(self._placer, emptied), budget).run()
        return [(members[each.pod.uid], row) for each, row in plan.assignments] if plan else []

    def _off_other_holds(self, request: Request) -> Request:
        """Gangs hold different nodes, unless one may take the other's room anyway."""
        cluster, nominator, sample = (
            self._placer.cluster,
            self._placer.nominator,
            request.members[0],
        )
        if not nominator.holders.keys() - {sample.standing.queue}:
            return request
        lasting = replace(sample, runs_for=math.inf)
        holds = np.setdiff1d(nominator.ahead_of(lasting), nominator.ahead_of(lasting, holds=False))
        allowed = cluster.nodes.present.copy() if sample.allowed is None else sample.allowed.copy()
        allowed[cluster.pods.node_rows.take(holds)] = False
        return request._replace(
            members=[replace(each, allowed=allowed) for each in request.members]
        )

    def _shortfall(self, assignments: list[Assignment]) -> float:
        """How much must still leave the held nodes, in nodes' worth."""
        last_on_node = {row: member for member, row in assignments}
        resources = {name for member in last_on_node.values() for name in member.pod.requests}
        with self._placer.cluster.transaction():
            for member, row in assignments:
                self._placer.place(member, row)
            excess = _excess(self._placer, dict.fromkeys({"pods", *resources}, 0))
        return float(excess[list(last_on_node)].sum())


class _NearestToFree(FreeRoom):
    def choose(self, pending: PendingPod, feasible: Mask) -> int:
        excess = _excess(self._placer, {"pods": 1, **pending.pod.requests})
        return super().choose(pending, feasible & (excess == excess[feasible].min()))


def _excess(placer: Placer, adding: Mapping[str, int]) -> Floats:
    nodes = placer.cluster.nodes
    excess = np.zeros(nodes.size)
    for resource, amount in sorted(adding.items()):
        ledger = nodes.ledger(resource)
        over = np.maximum(ledger.requested + amount - ledger.allocatable, 0)
        excess += over / np.maximum(ledger.allocatable, 1)
    return excess
