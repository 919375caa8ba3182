"""Whose turn it is to take a hold, and to look for better nodes for one."""

import math
from bisect import bisect_right

from policysched._engine.heap import KeyedHeap, Timers
from policysched._engine.planning.holds.holding import may_take_hold
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.waiting.entries import ClassState, JobClass, Position
from policysched._model import Change, Event

_SECONDS_PER_MOVED_MEMBER = 0.5  # between two looks for better nodes, to keep them cheap


class HoldLine:
    """The classes that would hold room. Only the first of each queue is woken to take it."""

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._early: Timers[JobClass] = Timers()
        self._lines: dict[str | None, KeyedHeap[JobClass, Position]] = {}
        self._called: dict[str | None, JobClass] = {}  # until it has had its attempt
        self._changed: dict[str | None, None] = {}  # the queues to look at

    def __contains__(self, job_class: JobClass) -> bool:
        return job_class in self._early or job_class in self._lines.get(job_class.queue, ())

    def add(self, job_class: JobClass, due: float) -> None:
        self._early.push(job_class, due)

    def discard(self, job_class: JobClass) -> None:
        self._early.discard(job_class)
        if (line := self._lines.get(job_class.queue)) is not None:
            line.discard(job_class)
            if not line:
                del self._lines[job_class.queue]

    def rerank(self, job_class: JobClass) -> None:
        if job_class in self._lines.get(job_class.queue, ()):
            self._join(job_class)

    def hold_changed(self, queue: str | None) -> None:
        if queue in self._lines:
            self._changed[queue] = None

    def take_next(self, now: float) -> JobClass | None:
        for job_class in self._early.take_due(now):
            self._join(job_class)
        for queue, called in list(self._called.items()):
            if not (called.jobs and called.state is ClassState.ACTIVE):
                del self._called[queue]
                self._changed[queue] = None
        while self._changed:
            queue, _ = self._changed.popitem()
            if queue not in self._called and (line := self._lines.get(queue)):
                first = line.peek()[1]
                if may_take_hold(self._placer, queue, first.sample.rank):
                    self._called[queue] = first
                    return first
        return None

    def next_deadline(self) -> float:
        return self._early.earliest()

    def _join(self, job_class: JobClass) -> None:
        self._lines.setdefault(job_class.queue, KeyedHeap()).push(job_class, job_class.position)
        self._changed[job_class.queue] = None


class Movers:
    """The holders take turns at looking for better nodes, as pods leave."""

    def __init__(self, placer: Placer) -> None:
        self._reservations = placer.reservations
        self._has_room_freed = False
        self._last, self._next_at = "", -math.inf

    def notice(self, event: Event) -> None:
        if event.change is Change.POD_GONE and self._reservations.holders:
            self._has_room_freed |= bool(event.pods[0].node_name)  # a reservation has none

    def take_next(self, now: float) -> str | None:
        reservations = self._reservations
        if not (reservations.holders and self._has_room_freed and now >= self._next_at):
            return None
        owners = sorted(reservations.holders.values())
        owner = self._last = owners[bisect_right(owners, self._last) % len(owners)]
        pause = max(len(reservations.owned_by(owner)), 8) * _SECONDS_PER_MOVED_MEMBER
        history = reservations.histories.get(owner)
        if history and now - pause < history.held_since < now:  # it has only just chosen its nodes
            return None
        self._has_room_freed, self._next_at = False, now + pause
        return owner
