"""Where a waiting job would stand: the first cover that would have it, and if it is entitled."""

import math
from collections.abc import Collection, Iterator
from itertools import compress
from typing import NamedTuple

from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import level_of
from policysched._engine.state.quota.cover import Charge, CoverRank, Totals, add_to, fits, has_gpus
from policysched._engine.state.quota.covers import Covers, QueueCover, is_borrowing
from policysched._engine.state.quota.jobs import RunningJob
from policysched._model import Amounts, AssignedPod, Coverage, Queues, is_gpu

_OWN = level_of(0, is_share=False)


class Applicant(NamedTuple):
    """A waiting job, as its queue sees it."""

    queue: str
    amounts: Amounts
    grade: float
    gang: str | None = None
    uid: str = ""  # of any member
    nominees: Collection[str] = ()  # its members whose reservations must not count against it

    @classmethod
    def of(cls, pending: PendingPod) -> "Applicant":
        """For a pod that has a queue."""
        names = pending.gang.name, pending.pod.uid, pending.nominees
        return cls(pending.standing.queue or "", pending.amounts, pending.grade, *names)


class Room(NamedTuple):
    """What a cover has left for a job of one grade."""

    at_rank: Totals  # beside the jobs that are walked before it
    unused: Totals  # beside all, except that a job with GPUs leaves no room for those without
    if_guaranteed: Totals  # the same, for a job that its own queue covers and so ranks earlier


class _Due(NamedTuple):
    cover: QueueCover
    rank: CoverRank
    charge: Charge


class Applicants:
    """A pod with a reservation is due its part of each cover that it will join."""

    def __init__(self, queues: Queues, covers: Covers) -> None:
        self._queues = queues
        self._covers = covers
        self._dues: dict[str, list[_Due]] = {}  # by UID
        self._due: dict[QueueCover, dict[CoverRank, Totals]] = {}  # their sums
        self._rooms: dict[QueueCover, dict[float, Room]] = {}  # by grade

    def clear(self) -> None:
        """For when the covers are made anew."""
        self._dues, self._due, self._rooms = {}, {}, {}

    def reserved(self, room: AssignedPod) -> None:
        queue, coverage = room.standing.queue, room.standing.coverage
        if queue is None or coverage is None:
            return
        level = level_of(coverage.branch.height, is_share=coverage.is_share)
        amounts = self._queues.charge(self._queues.amounts_of(room.pod), room.standing.pool)
        self._dues[room.pod.uid] = [
            _Due(cover, (level * (cover.level < level), coverage.grade), charge)
            for cover in self._covers.chain(queue)
            if cover.level <= level and (charge := cover.charge_of(amounts))
        ]
        self._count(self._dues[room.pod.uid], 1)

    def withdrawn(self, uid: str) -> None:
        self._count(self._dues.pop(uid, ()), -1)

    def forget_rooms(self, covers: Collection[QueueCover]) -> None:
        for cover in covers:
            self._rooms.pop(cover, None)

    def standing(self, job: Applicant, pool: str | None) -> tuple[Coverage | None, bool]:
        """Its first cover in this pool, and whether it is entitled."""
        for running in self._covers.running(job.queue, job.gang or job.uid):
            if job.uid in running.uids and running.pool == pool:  # a question about a pod that runs
                return running.coverage, running.cover is not None
        first = None
        for cover, charge, room in self._chances(job, pool):
            is_guaranteed = not is_borrowing(job.queue, first)
            if first is None and fits(charge, room.at_rank):
                first = cover.coverage(job.grade)
            if first and fits(charge, room.if_guaranteed if is_guaranteed else room.unused):
                return first, True
        return first, False

    def depends_on_pool(self, job: Applicant) -> bool:
        """Whether its standing may differ from one pool to another."""
        runs = self._covers.running(job.queue, job.gang or job.uid)
        return bool(runs) or any(map(job.amounts.get, self._queues.pooled))

    def excess(self, job: Applicant, pool: str | None) -> tuple[str, float, float] | None:
        """A resource that keeps it from its queue's own guarantee, the total, and the amount."""
        for cover, charge, room in self._chances(job, pool):
            if cover.queue != job.queue or cover.is_share:
                continue
            for resource, amount in charge:
                if amount > (left := room.unused[resource]):
                    guarantee = cover.amounts[resource]
                    return resource, guarantee - left + amount, guarantee
        return None

    def spare_gpus(self, job: Applicant, pool: str | None) -> float:
        """How many more GPUs it could have, and still fit the first cover that entitles it."""
        for _, charge, room in self._chances(job, pool):
            if fits(charge, room.unused):
                return min((room.unused[e] - each for e, each in charge if is_gpu(e)), default=0)
        return 0

    def as_running(self, job: Applicant, pool: str | None) -> RunningJob:
        amounts = self._queues.charge(job.amounts, pool)
        minimum = next(iter(self._covers.running(job.queue, job.gang or "")), None)
        return RunningJob(job.queue, job.grade, (math.inf,), amounts, minimum=minimum)

    def room(self, cover: QueueCover, grade: float) -> Room:
        rooms = self._rooms.setdefault(cover, {})
        if grade not in rooms:
            room = rooms[grade] = Room(*(dict(cover.amounts) for _ in Room._fields))
            dues = [(rank, tuple(sums.items())) for rank, sums in self._due.get(cover, {}).items()]
            for rank, charge in (*cover.taken(), *dues):
                _take(room, grade, rank, charge, -1)
        return rooms[grade]

    def _chances(
        self, job: Applicant, pool: str | None
    ) -> Iterator[tuple[QueueCover, Charge, Room]]:
        amounts = self._queues.charge(job.amounts, pool)
        siblings = self._covers.running(job.queue, job.gang or "")
        own = [due for uid in job.nominees for due in self._dues.get(uid, ())]
        for cover in self._covers.chain(job.queue):
            if (siblings and siblings[0].level < cover.level) or not (
                charge := cover.charge_of(amounts)
            ):
                continue
            room = self.room(cover, job.grade)
            if own:
                room = Room(*map(dict, room))
                for due in own:
                    if due.cover is cover:
                        _take(room, job.grade, due.rank, due.charge, 1)
            yield cover, charge, room

    def _count(self, dues: Collection[_Due], sign: int) -> None:
        for cover, rank, charge in dues:
            by_rank = self._due.setdefault(cover, {})
            add_to(by_rank.setdefault(rank, {}), charge, sign)
            if not any(by_rank[rank].values()):
                del by_rank[rank]
            if not by_rank:
                del self._due[cover]
            self._rooms.pop(cover, None)
            self._covers.changed[cover] = None


def _take(room: Room, grade: float, rank: CoverRank, charge: Charge, sign: int) -> None:
    is_equal = has_gpus(rank[1]) or not has_gpus(grade)
    counts = rank >= (0, grade), rank >= (0, grade) or is_equal, rank >= (_OWN, grade) or is_equal
    for totals in compress(room, counts):
        add_to(totals, charge, sign)
