"""Which nodes a job holds: those likely to have room for it soonest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from policysched._engine.planning.holds.backfill import LikelyWaits, latest_start
from policysched._engine.planning.holds.room import (
    excess,
    nodes_of,
    permanent,
    shortfall,
    size_of,
    wanted,
)
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.placement.ranking import preferred
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search
from policysched._engine.planning.search.budget import Budget
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.precedence import may_use_held_room
from policysched._engine.state.reservations import UNKNOWN, HoldHistory
from policysched._model import Floats, Mask, View
from policysched._plugins import least_requests, room_for

_WORTH_A_LOSS = 0.5  # the most that the likely wait may be, for a move that gives up gathered room
_MOST_OUTLASTED = 2  # costly holds; a pod that survives them is no longer waited for


class NodesToHold:
    def __init__(
        self, placer: Placer, request: Request, history: HoldHistory, budget: Budget
    ) -> None:
        self._placer, self._cluster = placer, placer.cluster
        self._request, self._sample = request, request.members[0]
        self._history = history
        self._budget = budget

    def held(self) -> list[Assignment]:
        """Empty unless the job holds room for its whole minimum."""
        members, nodes = {each.pod.uid: each for each in self._request.members}, self._cluster.nodes
        held = [
            (members[uid].as_in(room), nodes.row_of[room.node])
            for uid, (room, terms) in self._placer.reservations.owned_by(self._sample.job).items()
            if terms.is_hold and uid in members and nodes.get(room.node)
        ]
        return held if len(held) == self._request.needed else []

    def best(self) -> list[Assignment]:
        held = self.held()
        if held and self._placer.would_fit(held, self._emptied):
            return self.better_than(held, self._cluster.nodes.present) or held
        return self._search((), by_time=True)

    def better_than(self, held: Sequence[Assignment], freed: Mask) -> list[Assignment]:
        """Empty if there are none. `freed` has the nodes that may have become better.

        A search is costly, so each follows a quick test of whether it could succeed.
        """
        cluster, sample, guests = self._cluster, self._sample, self._history.guests
        is_held = nodes_of(cluster, held)
        if not (others := freed & ~is_held & self._allowed & (self._slots > 0)).any():
            return []
        if (promised := latest_start(cluster, held, guests)) != UNKNOWN:
            # Pods have been let in on the strength of a latest start, so it may only come sooner.
            waits = self._waits.of(sample)
            is_promising = waits[others].min() < waits[is_held].max()
            found = self._search(held, by_time=True) if is_promising else []
            return (
                found if found and UNKNOWN < latest_start(cluster, found, guests) < promised else []
            )
        if sample.now >= self._history.may_lose_at:
            waits, needed = self._waits.of(sample), self._request.needed
            enough = _WORTH_A_LOSS * waits[[row for _, row in held]].sum()
            places = np.repeat(waits, np.minimum(self._slots, needed).astype(np.intp))
            is_promising = np.sort(places)[:needed].sum() < enough
            found = self._search(held, by_time=True) if is_promising else []
            if found and waits[[row for _, row in found]].sum() < enough:
                return found
        lacking = excess(cluster, wanted(cluster, held))[is_held]
        is_promising = excess(cluster, size_of(sample))[others].min() < lacking.max()
        found = self._search(held, by_time=False) if is_promising else []
        return found if found and shortfall(cluster, found) < lacking.sum() else []

    def could_ever_fit(self) -> bool:
        """A quick test that is never wrongly false."""
        empty = View(self._cluster, hidden=self._cluster.pods.counted.nonzero()[0])
        slots = room_for(least_requests(each.pod for each in self._request.members), empty)
        return bool(slots[self._placer.candidates()].sum() >= self._request.needed)

    @cached_property
    def lasting(self) -> list[str]:
        """The running pods that are no longer waited for."""
        return [
            uid
            for uid, count in self._history.outlasted.items()
            if count >= _MOST_OUTLASTED and (each := self._cluster.placed(uid))
            if not each.is_leaving
        ]

    @cached_property
    def _emptied(self) -> View:
        cluster, pods, stays = self._cluster, self._cluster.pods, permanent(self._cluster)
        stays[[cluster.row_of(uid) for uid in self.lasting]] = True
        if (gang := self._placer.gangs.get(self._sample.gang.name)) and gang.placed:
            stays |= pods.gangs().among((gang.name,)) & (pods.terminating() == 0)
        return View(cluster, hidden=(pods.counted & ~stays).nonzero()[0])

    @cached_property
    def _slots(self) -> Floats:
        return room_for(self._sample.pod.requests, self._emptied)

    @cached_property
    def _waits(self) -> LikelyWaits:
        return LikelyWaits(self._cluster, self._emptied.hidden, self._sample.now)

    @cached_property
    def _allowed(self) -> Mask:
        """Jobs hold different nodes, unless one may take the other's room anyway."""
        nodes, reservations, sample = self._cluster.nodes, self._placer.reservations, self._sample
        allowed = nodes.present.copy() if sample.allowed is None else sample.allowed.copy()
        ousted = reservations.holders_ousted_by(sample)
        for owner in reservations.holders.values():
            held, history = reservations.owned_by(owner).values(), reservations.histories.get(owner)
            # Two broken gangs are equally urgent, and would take a hold from each other in turn.
            is_urgent = sample.repairing and not (history and history.is_repairing)
            for room, terms in () if owner in ousted else held:
                # By its lowest member, or two gangs could each outrank a member of the other.
                if not may_use_held_room(sample.job_precedence, terms.precedence, urgent=is_urgent):
                    allowed[nodes.row_of[room.node]] = False
        return allowed

    def _search(self, held: Sequence[Assignment], *, by_time: bool) -> list[Assignment]:
        if not self._allowed.any():
            return []
        members = {each.pod.uid: each for each in self._request.members}
        confined = [replace(each, allowed=self._allowed) for each in members.values()]
        is_held, waits = nodes_of(self._cluster, held), self._waits if by_time else None
        strategy = _SoonestFree(self._placer, self._emptied, is_held, waits)
        request = self._request._replace(members=confined)
        plan = Search(self._placer, request, strategy, self._budget).run()
        found = plan.assignments if plan else []
        return [(replace(members[e.pod.uid], kept_to=e.kept_to), row) for e, row in found]


class _SoonestFree(FreeRoom):
    """By the likely wait if given, then by how much a node lacks, and then the held ones."""

    def __init__(
        self, placer: Placer, view: View, is_held: Mask, waits: LikelyWaits | None
    ) -> None:
        super().__init__(placer, view)
        self._waits = waits
        self._is_new = ~is_held

    def choose(self, pending: PendingPod, feasible: Mask) -> int:
        cluster = self._placer.cluster
        columns = [excess(cluster, size_of(pending)), self._is_new]
        if self._waits:
            columns.insert(0, self._waits.of(pending))
        for column in columns:
            feasible = feasible & (column == column[feasible].min())
        # Scores are left out, as they would judge a node by the pods that must first leave it.
        rows = preferred(pending.attempt(self._placer.actual), pending.rules, feasible)
        return int(rows[cluster.nodes.name_ranks().take(rows).argmin()])
