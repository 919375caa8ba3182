"""Keeps each waiting class's standing in step with the covers, without asking all of them.

A class's standing changes only when what is left of a cover passes one of its amounts. So the
classes are kept sorted by each amount, and only those between the old and the new are asked again.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from policysched._engine.state.pending import PendingPod
from policysched._engine.state.quota.applicants import Applicant, Room
from policysched._engine.state.quota.covers import QueueCover
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass
from policysched._model import split_pool

_CLASSES_AT_A_TIME = 128

_Classes = dict[int, JobClass]  # by number


@dataclass(slots=True)
class _Level:
    """The classes of one grade that meet one cover."""

    room: Room  # when they were last asked
    by_amount: dict[str, list[tuple[float, int]]]  # by resource, with each class's number
    classes: _Classes = field(default_factory=dict)
    unsure: _Classes = field(default_factory=dict)  # came since then
    # Their own reservations or running siblings also count for these, so amounts do not tell.
    special: _Classes = field(default_factory=dict)


class Standings:
    def __init__(self, store: PodStore) -> None:
        self._quota = store.quota
        self._levels: dict[QueueCover, dict[float, _Level]] = {}
        self._listed: dict[JobClass, tuple[PendingPod, Sequence[QueueCover]]] = {}
        self._changed: dict[int, dict[QueueCover, None]] = defaultdict(dict)  # by level
        self._unasked: dict[int, dict[JobClass, None]] = defaultdict(dict)  # likewise
        self._asked: set[JobClass] = set()  # since any cover last changed

    @property
    def next_level(self) -> int | None:
        """The highest of the covers whose changes are still to be looked at."""
        return max((*self._changed, *self._unasked)) if self._changed or self._unasked else None

    def is_midway(self, level: int) -> bool:
        return level in self._unasked

    def add(self, job_class: JobClass) -> None:
        sample, number = job_class.sample, job_class.number
        if job_class.queue is None:
            return
        chain = self._quota.covers.chain(job_class.queue)
        if sample.nominated_node and sample.precedence.entitled and not sample.standing.borrowing:
            chain = chain[:1]  # it stands as well as it can
        self._listed[job_class] = sample, chain
        for cover in chain:
            levels = self._levels.setdefault(cover, {})
            if sample.grade not in levels:
                room = self._quota.applicants.room(cover, sample.grade)
                levels[sample.grade] = _Level(
                    room, {split_pool(each)[0]: [] for each in cover.amounts}
                )
            level = levels[sample.grade]
            level.classes[number] = level.unsure[number] = job_class
            if sample.nominees or sample.has_siblings:
                level.special[number] = job_class
            for resource, entries in level.by_amount.items():
                insort(entries, (sample.amounts[resource], number))

    def discard(self, job_class: JobClass) -> None:
        self._asked.discard(job_class)
        if job_class not in self._listed:
            return
        (sample, chain), number = self._listed.pop(job_class), job_class.number
        for cover in chain:
            levels = self._levels[cover]
            level = levels[sample.grade]
            for classes in (level.classes, level.unsure, level.special):
                classes.pop(number, None)
            for resource, entries in level.by_amount.items():
                del entries[bisect_left(entries, (sample.amounts[resource], number))]
            if not level.classes:
                del levels[sample.grade]
            if not levels:
                del self._levels[cover]
                self._changed.get(cover.level, {}).pop(cover, None)  # a standby looks at none

    def covers_changed(self, covers: Collection[QueueCover]) -> None:
        if covers:
            self._asked.clear()
        for cover in filter(self._levels.__contains__, covers):
            self._changed[cover.level][cover] = None

    def restate(self, level: int) -> Iterator[tuple[JobClass, PendingPod]]:
        """The classes whose standing has changed, each with a sample that has the new one.

        It asks only so many at a time. The level is then still among those to be looked at.
        """
        unasked = self._unasked[level]
        for cover in self._changed.pop(level, ()):
            unasked.update(dict.fromkeys(self._in_doubt(cover)))
        batch = [unasked.popitem()[0] for _ in range(min(len(unasked), _CLASSES_AT_A_TIME))]
        if not unasked:
            del self._unasked[level]
        for job_class in reversed(batch):
            if job_class not in self._listed or job_class in self._asked:
                continue
            if not job_class.sample.nominees:  # what is due to it may change with each answer
                self._asked.add(job_class)
            sample = job_class.sample
            job = Applicant.of(sample)
            # Unless it is special, the sample may be a job that has since left a shared class.
            if not (sample.nominees or sample.has_siblings):
                job = job._replace(gang=None, uid="")
            options = self._quota.options(job, sample.job_precedence.under(None), sample.pool_range)
            if options != sample.options:
                sample = sample.under(options[0])
                sample.options = options
                yield job_class, sample

    def _in_doubt(self, cover: QueueCover) -> Iterator[JobClass]:
        for grade, level in self._levels.get(cover, {}).items():
            before, level.room = level.room, self._quota.applicants.room(cover, grade)
            unsure, level.unsure = level.unsure, {}
            yield from unsure.values()
            has_moved = before != level.room
            yield from (
                each for each in level.special.values() if has_moved or each.sample.has_siblings
            )
            for old, new in zip(before, level.room, strict=True) if has_moved else ():
                for name in (each for each in old if old[each] != new[each]):
                    entries = level.by_amount[split_pool(name)[0]]
                    start, end = sorted(
                        bisect_right(entries, (each[name], math.inf)) for each in (old, new)
                    )
                    yield from (level.classes[number] for _, number in entries[start:end])
