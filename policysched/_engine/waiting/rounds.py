"""The classes that almost any change could help. They are woken together, at a measured pace."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from functools import cache, partial
from typing import cast

from policysched._engine.groups import Groups
from policysched._engine.planning.moves.making_room import Total
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.reads import CLOCK_SECONDS
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass
from policysched._model import Change, Event

# Costly rounds of attempts are spaced out, to keep them to about a tenth of a core.
_WORK_OF_AN_ATTEMPT, _SECONDS_PER_NODE_VISIT, _OVERHEAD_IN_NODES = 16, 1e-6, 1000
_NEGLIGIBLE_SECONDS = 0.5


class Rounds(ABC):
    _LEAST_PAUSES: Mapping[Change, float]  # after the changes that seldom or never help

    def __init__(self, store: PodStore, placer: Placer) -> None:
        self.classes: Groups[Hashable, JobClass] = Groups()  # by the keys of their topics
        self._store = store
        self._placer = placer
        self._least_pause = math.inf  # that is, there is no news
        self._woken_at, self._work_then = -math.inf, placer.work_in_rounds

    def add(self, job_class: JobClass, keys: list[Hashable]) -> None:
        self.classes.add(job_class, keys)

    def notice(self, event: Event | None = None) -> None:
        if self.classes:
            pause = self._LEAST_PAUSES.get(event.change, 0) if event else 0
            self._least_pause = min(self._least_pause, pause)

    def take_due(self) -> list[JobClass]:
        if self._least_pause == math.inf or self.next_deadline() > self._store.now:
            return []
        self._least_pause, self._woken_at = math.inf, self._store.now
        self._work_then = self._placer.work_in_rounds
        return self.concerned()

    def next_deadline(self) -> float:
        if self._least_pause == math.inf or not (count := self._size()):
            return math.inf
        work = self._placer.work_in_rounds - self._work_then + count * _WORK_OF_AN_ATTEMPT
        nodes = self._store.cluster.nodes.count + _OVERHEAD_IN_NODES
        pause = work * nodes * _SECONDS_PER_NODE_VISIT
        return self._woken_at + max(pause if pause > _NEGLIGIBLE_SECONDS else 0, self._least_pause)

    @abstractmethod
    def concerned(self) -> list[JobClass]: ...

    @abstractmethod
    def _size(self) -> int:
        """About how many attempts a round will take. It is asked at every step."""


class Contests(Rounds):
    """Entitled classes that found no victims, by whether their cover has other queues' jobs."""

    _LEAST_PAUSES = dict.fromkeys(
        (Change.POD_DETAILS, Change.LOAD, Change.RECORD, Change.NODE_DETAILS), math.inf
    )

    def concerned(self) -> list[JobClass]:
        return [each for key in self._keys() for each in self.classes.members(key)]

    def _size(self) -> int:
        return sum(map(self.classes.size_of, self._keys()))

    def _keys(self) -> tuple[bool, ...]:
        return (False, True) if self._store.quota.covers.has_contests else (True,)


class Movers(Rounds):
    """Classes that found no move, by the least free room in which one could be found."""

    _LEAST_PAUSES = dict.fromkeys(
        (Change.POD_PLACED, Change.POD_DETAILS, Change.LOAD, Change.NODE_DETAILS), CLOCK_SECONDS
    )
    _last_size = 0

    def concerned(self) -> list[JobClass]:
        """Reserved room is free only for its owner."""
        placer, totals = self._placer, cast("list[Total]", self.classes.all_keys())
        at_most, free = Total.in_view(placer, placer.actual), cache(partial(Total.free, placer))
        woken = [
            each
            for key in totals
            if key.fits(at_most)
            for each in self.classes.members(key)
            if key.fits(free(each.sample.nominees))
        ]
        self._last_size = len(woken)
        return woken

    def _size(self) -> int:
        return self._last_size + 1 if self.classes else 0
