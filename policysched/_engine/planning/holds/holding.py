"""Keeping a large gang from starving.

One gang of each queue may hold room: it is nominated to the nodes where it would fit once their
pods have gone, and it moves when other nodes become likely to free sooner. A hold under which
nothing frees up expires. The gang then goes without for a while, and its next hold lasts twice as
long, so that in the end it outlasts pods of any finite length.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from policysched._engine.planning.holds.backfill import latest_start
from policysched._engine.planning.holds.nodes import longest_run, nodes_to_hold, shortfall
from policysched._engine.planning.placement.placer import Assignment, Placer
from policysched._engine.planning.search.backtracking import Request
from policysched._engine.planning.search.budget import Budget
from policysched._engine.state.gangs.gang import Gang, GangStatus
from policysched._engine.state.gangs.index import Gangs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import Precedence, may_evict, urgency
from policysched._model import Change, Event

# How long a first hold lasts without progress, in multiples of `hold_after`. Within these bounds it
# is as long as the pods in its way have run, as one that has run for hours rarely ends soon.
_LEAST_PATIENCE, _MOST_PATIENCE = 5, 60
_MAX_DOUBLINGS, _MOST_LOSSES = 8, 32
_OVERRUN_SECONDS = 1.0  # after the latest start, when the gang looks for pods that overran
_SECONDS_PER_MOVED_MEMBER = 0.5  # between two looks for better nodes, to keep them cheap


class _Clock(NamedTuple):
    """How long a complete gang has gone without room, and how its holds have fared."""

    since: float
    urgency: tuple[bool, int, bool] = (False, 0, False)
    is_repairing: bool = False
    held_since: float = math.inf
    not_before: float = -math.inf
    expiries: int = 0
    shortfall: float = math.inf  # the least seen on the nodes that it holds
    expires: float = math.inf
    losses: int = 0  # moves that gave up gathered room; each waits twice as long, so that they end
    may_lose_at: float = -math.inf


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
        self._has_room_freed = False
        self._mover, self._next_move = "", -math.inf

    def plan(self, gang: Gang, status: GangStatus, request: Request, budget: Budget) -> HoldPlan:
        """Whether, and where, a complete gang that does not fit should hold room."""
        placer, sample, nominator = self._placer, request.members[0], self._placer.nominator
        now = sample.now
        clock = self._clocks.get(gang) or _Clock(since=now)
        rank = urgency(sample.job_precedence, repairing=status.repairing)
        clock = clock._replace(urgency=rank, is_repairing=status.repairing)
        due = max(clock.not_before, clock.since + (0 if status.repairing else self._hold_after))
        if now < due:
            return HoldPlan(clock, review_at=due)
        holder = self._gangs.get(nominator.holders.get(sample.standing.queue))
        rival = self._clocks.get(holder) if holder and holder.name != gang.name else None
        if rival and rival.urgency <= clock.urgency:
            return HoldPlan(clock, is_next_in_line=True)

        own = filter(None, map(nominator.get, gang.waiting))
        held = {each.assigned.pod.uid: each.assigned.node for each in own if each.is_hold}
        others = (
            name for queue, name in nominator.holders.items() if queue != sample.standing.queue
        )
        broken = tuple(filter(self._is_repairing, others)) if status.repairing else ()
        assignments = nodes_to_hold(
            placer, request, held, budget, may_lose=now >= clock.may_lose_at, broken=broken
        )
        if not assignments:
            is_crowded_out = len(nominator.holders) > (holder is not None)  # by other queues' holds
            return HoldPlan(
                clock, review_at=now + max(self._hold_after, 1) if is_crowded_out else math.inf
            )
        period = max(self._hold_after, 1) * 2 ** min(clock.expiries, _MAX_DOUBLINGS)
        lacking, names = shortfall(placer, assignments), placer.cluster.nodes.names
        has_moved = held and {names[row] for _, row in assignments} != set(held.values())
        if has_moved and lacking >= clock.shortfall:
            pause = max(self._hold_after, 1) * 2 ** min(clock.losses, _MOST_LOSSES)
            clock = clock._replace(losses=clock.losses + 1, may_lose_at=now + pause)
        if not held or has_moved or lacking < clock.shortfall:
            patience = max(longest_run(placer.cluster, assignments), _LEAST_PATIENCE * period)
            expires = now + min(patience, _MOST_PATIENCE * period)
            clock = clock._replace(shortfall=lacking, expires=expires)
        if not held:
            clock = clock._replace(held_since=now)
        start = latest_start(self._placer.cluster, assignments, sample.overrunners)
        if now >= clock.expires and start < now:
            clock = clock._replace(expiries=clock.expiries + 1, not_before=now + period)
            return HoldPlan(clock, review_at=clock.not_before)
        review_at = start + _OVERRUN_SECONDS if start >= now else clock.expires
        return HoldPlan(clock, assignments, review_at, latest_start=start)

    def _is_repairing(self, holder: str) -> bool:
        gang = self._gangs.get(holder)
        clock = self._clocks.get(gang) if gang else None
        return clock is not None and clock.is_repairing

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

    def take_mover(self, now: float) -> Gang | None:
        """A holder that should look for better nodes, as pods have left. They take turns."""
        holders = self._placer.nominator.holders
        if not (holders and self._has_room_freed and now >= self._next_move):
            return None
        names = sorted(holders.values())
        self._mover = names[bisect_right(names, self._mover) % len(names)]
        gang = self._gangs.get(self._mover)
        pause = max(len(gang.waiting) if gang else 0, 8) * _SECONDS_PER_MOVED_MEMBER
        clock = self._clocks.get(gang) if gang else None
        if clock and now - pause < clock.held_since < now:  # it has only just chosen its nodes
            return None
        self._has_room_freed, self._next_move = False, now + pause
        return gang

    def notice(self, events: Sequence[Event]) -> None:
        if self._placer.nominator.holders and not self._has_room_freed:
            gone = (each.pods[0] for each in events if each.change is Change.POD_GONE)
            self._has_room_freed = any(pod.node_name for pod in gone)  # a nominee has none
