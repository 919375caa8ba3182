"""The entitled classes that found no victims. Almost any change may open a swap to them."""

import math

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass
from policysched._model import Change, Event

_IRRELEVANT = (Change.POD_DETAILS, Change.LOAD, Change.RECORD, Change.NODE_DETAILS)
# Costly rounds of attempts are spaced out, to keep them to about a tenth of a core.
_WORK_OF_AN_ATTEMPT, _SECONDS_PER_NODE_VISIT, _OVERHEAD_IN_NODES = 16, 1e-6, 1000
_NEGLIGIBLE_SECONDS = 0.5


class Contests:
    def __init__(self, store: PodStore, placer: Placer) -> None:
        self._store = store
        self._placer = placer
        # By whether they would join a cover that has other queues' jobs.
        self._classes: dict[bool, dict[JobClass, None]] = {False: {}, True: {}}
        self._has_news = False
        self._woken_at, self._work_then = -math.inf, placer.work_on_swaps

    def add(self, job_class: JobClass, *, is_shared: bool) -> None:
        self._classes[is_shared][job_class] = None

    def discard(self, job_class: JobClass) -> None:
        for classes in self._classes.values():
            classes.pop(job_class, None)

    def notice(self, event: Event | None = None) -> None:
        if not (event and event.change in _IRRELEVANT):
            self._has_news = any(self._classes.values())

    def take_due(self) -> list[JobClass]:
        if self.next_deadline() > self._store.now:
            return []
        self._has_news, self._woken_at = False, self._store.now
        self._work_then = self._placer.work_on_swaps
        return [each for classes in self._concerned() for each in classes]

    def next_deadline(self) -> float:
        if not (self._has_news and (count := sum(map(len, self._concerned())))):
            return math.inf
        work = self._placer.work_on_swaps - self._work_then + count * _WORK_OF_AN_ATTEMPT
        pause = (
            work * (self._store.cluster.nodes.count + _OVERHEAD_IN_NODES) * _SECONDS_PER_NODE_VISIT
        )
        return self._woken_at + (pause if pause > _NEGLIGIBLE_SECONDS else 0)

    def _concerned(self) -> list[dict[JobClass, None]]:
        has_contests = self._store.quota.covers.has_contests
        return [
            classes for is_shared, classes in self._classes.items() if is_shared or has_contests
        ]
