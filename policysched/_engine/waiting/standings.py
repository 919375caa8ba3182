"""Keeps each waiting class's standing in step with its queue, without asking all of them.

A class's standing changes only when what is left of a guarantee passes one of its amounts. So the
classes are kept sorted by each amount, and only those between the old and the new are asked again.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass


@dataclass(slots=True)
class _Level:
    """The classes of one queue and one priority."""

    thresholds: list[tuple[str, float]]
    by_amount: dict[str, list[tuple[float, int]]]  # by resource, with each class's number
    classes: dict[int, JobClass] = field(default_factory=dict)
    unsure: dict[int, JobClass] = field(
        default_factory=dict
    )  # came since the thresholds were taken


class Standings:
    def __init__(self, store: PodStore) -> None:
        self._store = store
        self._levels: dict[str, dict[int, _Level]] = {}
        # Reservations and running siblings also count for these, so they are always asked.
        self._special: dict[str, dict[JobClass, None]] = {}

    def add(self, job_class: JobClass) -> None:
        sample, queue = job_class.sample, job_class.queue
        if queue is None:
            return
        gang = self._store.gangs.get(sample.gang.name)
        if sample.nominees or (gang and gang.placed):
            self._special.setdefault(queue, {})[job_class] = None
            return
        levels, priority = self._levels.setdefault(queue, {}), sample.job_precedence.priority
        if priority not in levels:
            thresholds = self._store.guarantees.thresholds(queue, priority)
            levels[priority] = _Level(thresholds, {resource: [] for resource, _ in thresholds})
        level = levels[priority]
        level.classes[job_class.number] = level.unsure[job_class.number] = job_class
        for resource, entries in level.by_amount.items():
            insort(entries, (sample.amounts[resource], job_class.number))

    def discard(self, job_class: JobClass) -> None:
        sample, queue = job_class.sample, job_class.queue
        if queue is None:
            return
        if job_class in self._special.get(queue, ()):
            del self._special[queue][job_class]
            if not self._special[queue]:
                del self._special[queue]
            return
        levels, priority = self._levels[queue], sample.job_precedence.priority
        level = levels[priority]
        del level.classes[job_class.number]
        level.unsure.pop(job_class.number, None)
        for resource, entries in level.by_amount.items():
            del entries[bisect_left(entries, (sample.amounts[resource], job_class.number))]
        if not level.classes:
            del levels[priority]
        if not levels:
            del self._levels[queue]

    def restate(self, queue: str) -> list[tuple[JobClass, bool]]:
        """The classes whose standing has changed, and whether each may now evict more."""
        changed = []
        for job_class in dict.fromkeys(self._in_doubt(queue)):
            sample = job_class.sample
            old = sample.job_precedence
            # The sample of a shared class may be a job that has since left it.
            is_special = job_class in self._special.get(queue, ())
            names = (sample.gang.name, sample.pod.uid) if is_special else (None, "")
            new = self._store.guarantees.precedence(queue, sample.amounts, old.priority, *names)
            new = new._replace(serves_cluster=old.serves_cluster)
            if new != old:
                own = new._replace(priority=sample.precedence.priority)
                standing = sample.standing._replace(borrowing=new.borrowing)
                job_class.sample = replace(
                    sample, precedence=own, job_precedence=new, standing=standing
                )
                gains = new.entitled > old.entitled or new.borrowing < old.borrowing
                changed.append((job_class, gains))
        return changed

    def _in_doubt(self, queue: str) -> Iterator[JobClass]:
        yield from self._special.get(queue, ())
        for priority, level in self._levels.get(queue, {}).items():
            before, unsure = level.thresholds, level.unsure
            level.thresholds, level.unsure = self._store.guarantees.thresholds(queue, priority), {}
            yield from unsure.values()
            for (resource, old), (_, new) in zip(before, level.thresholds, strict=True):
                entries = level.by_amount[resource]
                start, end = sorted(bisect_right(entries, (each, math.inf)) for each in (old, new))
                yield from (level.classes[number] for _, number in entries[start:end])
