"""Keeping a large gang from starving.

One gang at a time may hold room: it is nominated to the nodes where it would fit once their pods
have gone. A hold under which nothing frees up expires. The gang then goes without for a while, and
its next hold lasts twice as long, so that in the end it outlasts pods of any finite length.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from policysched._engine.gangs.index import Gang, Gangs, GangStatus
from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Assignment, Placer
from policysched._engine.precedence import urgency
from policysched._engine.search.backtracking import FreeRoom, Request, Search
from policysched._engine.search.budget import Budget
from policysched._model import Floats, Mask, View

_PATIENCE = 5  # times `hold_after`, without progress, before a first hold expires
_MAX_DOUBLINGS = 8
_PERMANENT_OWNERS = ("DaemonSet", "Node")


class _Clock(NamedTuple):
    """How long a complete gang has gone without room, and how its holds have fared."""

    since: float
    urgency: tuple[int, bool] = (0, False)
    not_before: float = -math.inf
    expiries: int = 0
    shortfall: float = math.inf  # the least seen under the present hold
    expires: float = math.inf


class HoldPlan(NamedTuple):
    clock: _Clock
    assignments: Sequence[Assignment] = ()
    review_at: float = math.inf
    is_next_in_line: bool = False  # it would hold now, if no other gang did


class Holds:
    def __init__(self, placer: Placer, gangs: Gangs, hold_after: float) -> None:
        self._gangs = gangs
        self._placer = placer
        self._hold_after = hold_after
        self._clocks: WeakKeyDictionary[Gang, _Clock] = WeakKeyDictionary()
        self._in_line: dict[str, None] = {}

    def plan(self, gang: Gang, status: GangStatus, request: Request, budget: Budget) -> HoldPlan:
        """Whether, and where, a complete gang that does not fit should hold room."""
        now, nominator = request.members[0].now, self._placer.nominator
        clock = self._clocks.get(gang) or _Clock(since=now)
        clock = clock._replace(urgency=urgency(status.priority, repairing=status.repairing))
        due = max(clock.not_before, clock.since + (0 if status.repairing else self._hold_after))
        if now < due:
            return HoldPlan(clock, review_at=due)
        holder = self._gangs.get(nominator.holder())
        rival = self._clocks.get(holder) if holder and holder.name != gang.name else None
        if rival and rival.urgency <= clock.urgency:
            return HoldPlan(clock, is_next_in_line=True)

        own = filter(None, map(nominator.get, gang.waiting))
        held = {each.assigned.pod.uid: each.assigned.node for each in own if each.is_hold}
        assignments = self._nodes_to_hold(request, held, budget)
        if not assignments:
            return HoldPlan(clock)
        period = max(self._hold_after, 1) * 2 ** min(clock.expiries, _MAX_DOUBLINGS)
        shortfall = self._shortfall(assignments)
        if not held or shortfall < clock.shortfall:
            clock = clock._replace(shortfall=shortfall, expires=now + _PATIENCE * period)
        if now >= clock.expires:
            clock = clock._replace(expiries=clock.expiries + 1, not_before=now + period)
            return HoldPlan(clock, review_at=clock.not_before)
        return HoldPlan(clock, assignments, review_at=clock.expires)

    def record(self, gang: Gang, plan: HoldPlan) -> None:
        self._clocks[gang] = plan.clock
        self._in_line.pop(gang.name, None)
        if plan.is_next_in_line:
            self._in_line[gang.name] = None

    def reset(self, gang: Gang) -> None:
        """The gang no longer waits for room: it has started, or it has lost members."""
        self._clocks.pop(gang, None)
        self._in_line.pop(gang.name, None)

    def start_clock(self, gang: Gang, now: float) -> None:
        """For a gang that has failed with an equal one, and so had no attempt of its own."""
        self._clocks.setdefault(gang, _Clock(since=now))

    def take_next_in_line(self, first_of: Callable[[Iterable[str]], str | None]) -> str | None:
        """The gang to try again, if the hold that it waited for has ended."""
        if not self._in_line or self._placer.nominator.holder() is not None:
            return None
        if (name := first_of(self._in_line)) is None:
            self._in_line.clear()
        else:
            del self._in_line[name]
        return name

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
        plan = Search(self._placer, request, _NearestToFree(self._placer, emptied), budget).run()
        return plan.assignments if plan else []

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
