"""Whose turn it is to take a hold, and to look for better nodes for one."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from policysched._engine.groups import Groups
from policysched._engine.heap import KeyedHeap, Timers
from policysched._engine.planning.holds.overtaking import overtakes, queue_at_limit
from policysched._engine.planning.holds.room import could_be_starved
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.reservations import HoldSlot
from policysched._engine.waiting.entries import ClassState, JobClass, Position
from policysched._model import NO_ROWS, Amounts, Change, Event, Mask, Pod, Rows, grown

_SECONDS_PER_MOVED_MEMBER = 0.5  # between two looks for better nodes, to keep them cheap
_SIZES_PER_STEP, _SECONDS_BETWEEN_STEPS = 64, 0.05  # each size takes a pass over the pods
_FREEING = (Change.POD_GONE, Change.POD_RELABELLED, Change.POD_RESIZED, Change.POD_STANDING)


class _Size(NamedTuple):
    charges: Amounts
    limited: str | None  # the pod's queue, if a limit binds it


class HoldLine:
    """The classes that would hold room. Only the first for each slot is woken to take it."""

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._early: Timers[JobClass] = Timers()
        self._lines: dict[HoldSlot, KeyedHeap[JobClass, Position]] = {}
        self._called: dict[HoldSlot, JobClass] = {}  # until it has had its attempt
        self._changed: dict[HoldSlot, None] = {}  # the lines to look at
        self._if_divided: Groups[_Size, JobClass] = Groups()
        self._if_overtaken: Groups[Hashable, JobClass] = Groups()  # by the queue at its limit
        self._last_look, self._next_look = 0.0, math.inf
        self._unseen: deque[_Size] = deque()  # by the look that is under way
        self._next_step = 0.0

    def __contains__(self, job_class: JobClass) -> bool:
        return job_class in self._early or job_class in self._lines.get(_slot(job_class), ())

    def add(self, job_class: JobClass, due: float) -> None:
        self._early.push(job_class, due)

    def add_once_divided(self, job_class: JobClass) -> None:
        """For a lone pod that needs no hold until others share out its room or fill its limit."""
        queue, tree = job_class.queue, self._placer.cluster.queues.tree
        limited = queue if queue and tree.limits(queue) else None
        self._if_divided.add(job_class, [_Size(job_class.sample.pod.resources.charges, limited)])

    def add_once_overtaken(self, job_class: JobClass, queues: Iterable[Hashable]) -> None:
        self._if_overtaken.add(job_class, queues)

    def awaits_look(self, job_class: JobClass) -> bool:
        return job_class in self._if_divided and self._look_due() < math.inf

    def notice(self, event: Event) -> None:
        if event.node_row >= 0 and event.change is not Change.POD_DETAILS:
            self.look_again()
        if self._if_overtaken and event.change is Change.POD_PLACED:
            self._placed(event.pods[0])

    def look_again(self) -> None:
        if self._if_divided:
            self._next_look = self._last_look + self._placer.settings.hold_after

    def discard(self, job_class: JobClass) -> None:
        for part in (self._early, self._if_overtaken, self._if_divided):
            part.discard(job_class)
        if (line := self._lines.get(slot := _slot(job_class))) is not None:
            line.discard(job_class)
            if not line:
                del self._lines[slot]

    def rerank(self, job_class: JobClass) -> None:
        if job_class in self._lines.get(_slot(job_class), ()):
            self._join(job_class)

    def hold_changed(self, slot: HoldSlot) -> None:
        self._changed.update({each: None for each in (slot, slot.other) if each in self._lines})

    def take_next(self, now: float) -> JobClass | None:
        if now >= self._look_due():
            self._look_for_divided_room(now)
        for job_class in self._early.take_due(now):
            self._join(job_class)
        for slot, called in list(self._called.items()):
            if not (called.jobs and called.state is ClassState.ACTIVE):
                del self._called[slot]
                self._changed[slot] = None
        while self._changed:
            slot, _ = self._changed.popitem()
            if slot not in self._called and (line := self._lines.get(slot)):
                first = line.peek()[1]
                if self._placer.reservations.may_hold(slot, first.sample.rank):
                    self._called[slot] = first
                    return first
        return None

    def next_deadline(self) -> float:
        return min(self._early.earliest(), self._look_due() if self._if_divided else math.inf)

    def _look_due(self) -> float:
        return self._next_step if self._unseen else self._next_look

    def _look_for_divided_room(self, now: float) -> None:
        """It begins at most once in `hold_after`, and takes all the pods of one size together."""
        if not self._unseen:
            self._last_look, self._next_look = now, math.inf
            self._unseen.extend(self._if_divided.all_keys())
        self._next_step = now + _SECONDS_BETWEEN_STEPS
        placer, cluster = self._placer, self._placer.cluster
        is_divided: dict[Amounts, bool] = {}
        while self._unseen and len(is_divided) < _SIZES_PER_STEP:
            if not (classes := self._if_divided.members(size := self._unseen.popleft())):
                continue
            sample = classes[0].sample
            if size.charges not in is_divided:
                is_divided[size.charges] = could_be_starved(cluster, sample)
            if is_divided[size.charges] or (size.limited and queue_at_limit(placer, sample)):
                for job_class in classes:
                    self.discard(job_class)
                    self.add(job_class, job_class.failed_at + placer.settings.hold_after)

    def _placed(self, pod: Pod) -> None:
        cluster = self._placer.cluster
        queue = each.standing.queue if (each := cluster.placed(pod.uid)) else None
        for name in cluster.queues.tree.path(queue) if queue else ():
            for job_class in self._if_overtaken.members(name):
                if each and overtakes(self._placer, each, members := job_class.head.members, name):
                    self._if_overtaken.discard(job_class)
                    since = min(member.waiting_since for member in members)
                    self.add(job_class, since + self._placer.settings.hold_after)

    def _join(self, job_class: JobClass) -> None:
        slot = _slot(job_class)
        self._lines.setdefault(slot, KeyedHeap()).push(job_class, job_class.position)
        self._changed[slot] = None


def _slot(job_class: JobClass) -> HoldSlot:
    return HoldSlot.of(job_class.sample)


class Reviews:
    """Which hold to bring up to date, as pods leave. Holders take turns at moving."""

    def __init__(self, placer: Placer) -> None:
        self._nodes, self._reservations = placer.cluster.nodes, placer.reservations
        self._stale: dict[str, None] = {}  # the owners on whose nodes pods have changed
        self._departures = 0
        self._freed_at: Rows = NO_ROWS  # by node: that count when a pod last left it
        self._looked_at: dict[str, int] = {}  # likewise, by owner
        self._mover, self._next_move = "", -math.inf

    def notice(self, event: Event) -> None:
        # A reservation has no node of its own.
        if not (
            self._reservations.holders and event.change in _FREEING and event.pods[0].node_name
        ):
            return
        for each in self._reservations.on_node(event.pods[0].node_name).values():
            if each.terms.is_hold:
                self._stale[each.owner] = None
        if event.change is Change.POD_GONE:
            self._departures += 1
            self._freed()[event.node_row] = self._departures

    def take_next(self, now: float) -> tuple[str, Mask | None] | None:
        """An owner and, if it may move, the nodes that pods have left since its last look."""
        if mover := self._next_mover(now):
            self._stale.pop(mover, None)
            owners = self._reservations.holders.values()
            freed = self._freed() > self._looked_at.get(mover, 0)
            self._looked_at = {each: self._looked_at.get(each, 0) for each in owners}
            self._looked_at[mover] = self._departures
            return mover, freed
        return (self._stale.popitem()[0], None) if self._stale else None

    def _next_mover(self, now: float) -> str | None:
        reservations = self._reservations
        is_news = self._departures > self._looked_at.get(self._mover, 0)
        if not (reservations.holders and is_news and now >= self._next_move):
            return None
        owners = sorted(reservations.holders.values())
        owner = owners[bisect_right(owners, self._mover) % len(owners)]
        pause = max(len(reservations.owned_by(owner)), 8) * _SECONDS_PER_MOVED_MEMBER
        history = reservations.histories.get(owner)
        if history and now - pause < history.held_since < now:  # it has only just chosen its nodes
            return None
        self._mover, self._next_move = owner, now + pause
        return owner

    def _freed(self) -> Rows:
        if len(self._freed_at) < self._nodes.size:
            self._freed_at = grown(self._freed_at, self._nodes.size)
        return self._freed_at
