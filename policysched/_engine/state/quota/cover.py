"""A *cover*: the running jobs that one queue's guarantee, or its fair share, pays for.

The jobs are walked by rank and then by start, and each that still fits is covered. A department
has thousands, so a walk begins from where the last one ended, and costs only what has changed.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import Any, Generic, TypeVar

from policysched._engine.state.precedence import GRADES_OF_A_KIND, level_of
from policysched._model import Amounts, Branch, Coverage, is_gpu, shared

Job = TypeVar("Job", bound=Hashable)
Charge = tuple[tuple[str, float], ...]  # of the resources that a cover names, with no zeros
Totals = dict[str, float]
CoverRank = tuple[int, float]  # the level of an earlier cover that has the job, and its grade

_GPUS, _MINIMUM, _IN_LIMIT = GRADES_OF_A_KIND, 2 * GRADES_OF_A_KIND, 4 * GRADES_OF_A_KIND


def grade_of(priority: int, *, has_gpus: bool, is_spare: bool, is_oversized: bool = False) -> float:
    """Higher is covered first."""
    return (
        priority
        + 2.0**32
        + has_gpus * _GPUS
        + (not is_spare) * _MINIMUM
        + (not is_oversized) * _IN_LIMIT
    )


def has_gpus(grade: float) -> bool:
    return grade % _MINIMUM >= _GPUS


def fits(charge: Charge, left: Mapping[str, float]) -> bool:
    for resource, amount in charge:  # noqa: SIM110, as a generator takes three times as long
        if amount > left[resource]:
            return False
    return True


def add_to(totals: Totals, charge: Charge, sign: int) -> None:
    for resource, amount in charge:
        totals[resource] = totals.get(resource, 0) + sign * amount


@dataclass(slots=True, eq=False)
class _Entry(Generic[Job]):
    job: Job
    rank: CoverRank
    start: tuple[Any, ...]  # no two are equal
    charge: Charge
    is_covered: bool | None = None  # until a walk has said


_start = attrgetter("start")


@dataclass(slots=True, eq=False)
class _Run(Generic[Job]):
    """The jobs of one rank. Those before `cut` are covered, and so are a few small ones after."""

    entries: list[_Entry[Job]] = field(default_factory=list)
    cut: int = 0
    head: Totals = field(default_factory=dict)  # the sum of those before the cut
    taken: Totals = field(default_factory=dict)  # of all that are covered
    tail_sizes: Counter[Charge] = field(default_factory=Counter)
    stragglers: list[_Entry[Job]] = field(default_factory=list)  # covered, after the cut
    in_doubt: set[_Entry[Job]] = field(default_factory=set)

    @property
    def has_borrowers(self) -> bool:
        return self.cut + len(self.stragglers) < len(self.entries)

    def add(self, entry: _Entry[Job]) -> None:
        index = bisect_left(self.entries, entry.start, key=_start)
        self.entries.insert(index, entry)
        self.tail_sizes[entry.charge] += 1
        self.in_doubt.add(entry)
        if index < self.cut:
            self._cross(entry, 1)

    def remove(self, entry: _Entry[Job]) -> None:
        index = bisect_left(self.entries, entry.start, key=_start)
        if index < self.cut:
            self._cross(entry, -1)
        del self.entries[index]
        self._count_in_tail(entry.charge, -1)
        self.in_doubt.discard(entry)
        if entry in self.stragglers:
            self.stragglers.remove(entry)

    def walk(self, left: Totals) -> list[Job]:
        """Takes what it covers out of `left`, and returns the jobs for which that is a change."""
        entries, head = self.entries, self.head
        while not fits(tuple(head.items()), left):
            self._cross(entries[self.cut - 1], -1)
        add_to(left, tuple(head.items()), -1)
        while self.cut < len(entries) and fits((entry := entries[self.cut]).charge, left):
            self._cross(entry, 1)
            add_to(left, entry.charge, -1)
        self.in_doubt.update(self.stragglers)
        self.stragglers, self.taken = list(self._stragglers(left)), dict(head)
        for entry in self.stragglers:
            add_to(self.taken, entry.charge, 1)
        return self._resolve_doubts()

    def _stragglers(self, left: Totals) -> Iterator[_Entry[Job]]:
        """It stops once no size is left that may fit, which in a full cover is at once."""
        sizes = {size: count for size, count in self.tail_sizes.items() if fits(size, left)}
        for index in range(self.cut, len(self.entries)):
            if not sizes:
                return
            entry = self.entries[index]
            if (count := sizes.pop(entry.charge, 0)) and fits(entry.charge, left):
                yield entry
                add_to(left, entry.charge, -1)
                if count > 1 and fits(entry.charge, left):
                    sizes[entry.charge] = count - 1

    def _resolve_doubts(self) -> list[Job]:
        stragglers, changed = set(self.stragglers), []
        last = self.entries[self.cut - 1].start if self.cut else ()
        for entry in self.in_doubt | stragglers:
            if entry.is_covered != (is_covered := entry.start <= last or entry in stragglers):
                entry.is_covered = is_covered
                changed.append(entry.job)
        self.in_doubt.clear()
        return changed

    def _cross(self, entry: _Entry[Job], sign: int) -> None:
        self.cut += sign
        add_to(self.head, entry.charge, sign)
        self._count_in_tail(entry.charge, -sign)
        self.in_doubt.add(entry)

    def _count_in_tail(self, size: Charge, change: int) -> None:
        self.tail_sizes[size] += change
        if not self.tail_sizes[size]:
            del self.tail_sizes[size]


@dataclass(slots=True, eq=False)
class _Lane(Generic[Job]):
    """Jobs that compete for no resource with those of other lanes, as in another pool."""

    runs: dict[CoverRank, _Run[Job]] = field(default_factory=dict)

    def add(self, entry: _Entry[Job]) -> None:
        (self.runs.get(entry.rank) or self.runs.setdefault(entry.rank, _Run())).add(entry)


class Cover(Generic[Job]):
    def __init__(
        self, queue: str, branch: Branch, amounts: Mapping[str, float], *, is_share: bool
    ) -> None:
        self.queue, self.branch, self.is_share = queue, branch, is_share
        self.level = level_of(branch.height, is_share=is_share)
        self.amounts = amounts
        self._resources = shared(frozenset(amounts))
        self._entries: dict[Job, _Entry[Job]] = {}
        self._lanes: dict[str, _Lane[Job]] = defaultdict(_Lane)  # by resource
        self._stale: set[_Lane[Job]] = set()

    def __len__(self) -> int:
        return len(self._entries)

    def coverage(self, grade: float) -> Coverage:
        return Coverage(self.queue, self.branch, self.is_share, grade)

    def charge_of(self, amounts: Amounts) -> Charge:
        """Empty for a job that asks for nothing that it names, or for GPUs that it leaves out."""
        return _charge_of(amounts, self._resources)

    def has(self, job: Job) -> bool:
        return (entry := self._entries.get(job)) is not None and bool(entry.is_covered)

    def resize(self, amounts: Mapping[str, float]) -> None:
        """They must name the same resources as before."""
        self._stale.update(v for k, v in self._lanes.items() if amounts[k] != self.amounts[k])
        self.amounts = amounts

    def put(self, job: Job, rank: CoverRank, start: tuple[Any, ...], amounts: Amounts) -> bool:
        """Returns whether that is news. The job is not covered until the next walk."""
        old = self._entries.get(job)
        if (old and old.rank == rank) or not (
            charge := old.charge if old else self.charge_of(amounts)
        ):
            return False
        self.discard(job)
        entry = self._entries[job] = _Entry(job, rank, start, charge)
        self._stale.add(lane := self._lane_for(charge))
        lane.add(entry)
        return True

    def discard(self, job: Job) -> bool:
        if (entry := self._entries.pop(job, None)) is None:
            return False
        self._stale.add(lane := self._lanes[entry.charge[0][0]])
        lane.runs[entry.rank].remove(entry)
        if not lane.runs[entry.rank].entries:
            del lane.runs[entry.rank]
        return True

    def walk(self) -> list[Job]:
        """Returns the jobs that are new, have come into the cover or have dropped out of it."""
        changed = []
        while self._stale:
            runs, left = self._stale.pop().runs, dict(self.amounts)
            for rank in sorted(runs, reverse=True):
                changed += runs[rank].walk(left)
        return changed

    def taken(self) -> list[tuple[CoverRank, Charge]]:
        """What is covered at each rank. A rank may come more than once."""
        return [(rank, tuple(run.taken.items())) for rank, run in self._runs()]

    def contested(self) -> Iterator[float]:
        """The grades at which a borrower might take the place of a job with no earlier cover."""
        for (level, grade), run in self._runs():
            if not level and run.has_borrowers:
                yield from (grade, grade - _MINIMUM)  # a gang goes with its spare members
            if not level and grade % _IN_LIMIT < _MINIMUM:  # any spare can stand in for a sibling
                yield grade + _MINIMUM

    def _runs(self) -> Iterator[tuple[CoverRank, _Run[Job]]]:
        return (each for lane in set(self._lanes.values()) for each in lane.runs.items())

    def _lane_for(self, charge: Charge) -> _Lane[Job]:
        """Joins the lanes that the job connects."""
        lane, *others = dict.fromkeys([self._lanes[resource] for resource, _ in charge])
        for other in others:
            self._stale.discard(other)
            self._lanes.update({name: lane for name, each in self._lanes.items() if each is other})
            for run in other.runs.values():
                for entry in run.entries:
                    lane.add(entry)
        return lane


@lru_cache(maxsize=4096)
def _charge_of(amounts: Amounts, named: frozenset[str]) -> Charge:
    charge = tuple([each for each in amounts.items() if each[0] in named])
    has_its_gpus = "gpu" not in amounts or any(is_gpu(resource) for resource, _ in charge)
    return charge if has_its_gpus else ()
