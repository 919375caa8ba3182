"""Every queue's covers, kept in step with the running pods.

A job meets a *chain* of covers: the guarantees from its queue up to the top, and then, under
`reclaim fairShare`, the shares likewise. Each ranks first the jobs that an earlier one has.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from policysched._engine.state.gangs.index import Gangs
from policysched._engine.state.quota.cover import Charge, Cover, CoverRank, Totals, add_to
from policysched._engine.state.quota.jobs import RunningJob, jobs_in
from policysched._model import AssignedPod, Cluster, Coverage, Event

QueueCover = Cover[RunningJob]
_Unit = tuple[str, str]  # a queue, and a gang's name or a lone pod's UID
_Taken = list[tuple[CoverRank, Charge]]


class Covers:
    def __init__(self, cluster: Cluster, gangs: Gangs) -> None:
        self.changed: dict[QueueCover, None] = {}  # until a reader empties it
        self._cluster = cluster
        self._gangs = gangs
        self._shared: Sequence[str] = ()  # the resources that shares name, if they are covers
        self._covers: dict[tuple[str, bool], QueueCover] = {}
        self._chains: dict[str, list[QueueCover]] = {}
        self._pods: dict[_Unit, dict[str, AssignedPod]] = {}  # none that is terminating
        self._jobs: dict[_Unit, list[RunningJob]] = {}
        self._stale: dict[_Unit, None] = {}
        self._unwalked: dict[int, dict[QueueCover, None]] = defaultdict(dict)  # by level
        self._unmarked: dict[RunningJob, None] = {}  # whose pods' standings may be out of date
        self._contested: dict[QueueCover, list[Coverage]] = {}

    def declare(self, shared: Sequence[str]) -> None:
        """After a change in the queues' declarations."""
        self._shared, self._stale = shared, dict.fromkeys(self._pods)
        for derived in (self._covers, self._chains, self._jobs, self._contested, self.changed):
            derived.clear()
        self._unwalked.clear()
        self._unmarked.clear()

    def record(self, old: AssignedPod | None, new: AssignedPod | None) -> None:
        """A pod has come, gone or changed."""
        before, after = _unit_of(old), _unit_of(new)
        if old and before and before != after:
            del self._pods[before][old.pod.uid]
            self._stale[before] = None
            if not self._pods[before]:
                del self._pods[before]
                if before not in self._jobs:
                    del self._stale[before]
        if new and after:
            self._pods.setdefault(after, {})[new.pod.uid] = new
            if not (old and before == after and _counts_as(old) == _counts_as(new)):
                self._stale[after] = None

    def gang_changed(self, queue: str, gang: str) -> None:
        if (queue, gang) in self._pods:
            self._stale[queue, gang] = None

    def share_changed(self, queue: str) -> None:
        if (cover := self._covers.get((queue, True))) is not None:
            cover.resize(self._share_of(queue))
            self._unwalked[cover.level][cover] = None

    @property
    def is_settled(self) -> bool:
        return not (self._stale or self._unwalked or self._unmarked)

    def settle(self, most: float = math.inf) -> list[Event]:
        """Brings the covers up to date, and then the pods' standings, for about `most` jobs."""
        while self._stale and (most := most - 1) > 0:
            unit, _ = self._stale.popitem()
            self._replace(unit, self._jobs_in(unit, self._pods.get(unit, {}).values()))
        most -= self._walk(most)
        jobs = [
            self._unmarked.popitem()[0] for _ in range(int(min(len(self._unmarked), max(most, 0))))
        ]
        for cover in self.changed if self.is_settled else ():
            self._contested.pop(cover, None)
            if grades := set(cover.contested()):
                self._contested[cover] = list(map(cover.coverage, grades))
        jobs.sort(key=lambda job: job.start)
        return [event for job in jobs for event in self._mark(job)]

    def chain(self, queue: str) -> list[QueueCover]:
        if (chain := self._chains.get(queue)) is None:
            tree = self._cluster.queues.tree
            specs = [(name, spec) for name in tree.path(queue) if (spec := tree.spec(name))]
            chain = [self._cover(name, spec.guarantee) for name, spec in specs if spec.guarantee]
            # A queue of weight 0 takes what is left over, and evicts nobody for it.
            chain += [
                self._cover(name, None) for name, spec in specs if self._shared and spec.weight
            ]
            self._chains[queue] = chain
        return chain

    def forget(self, queue: str) -> list[QueueCover]:
        """Drops and returns the covers of an empty queue, as `"*"` may declare any number."""
        if queue in self._cluster.queues.tree.specs:
            return []
        self._chains.pop(queue, None)
        keys = (queue, False), (queue, True)
        return [self._covers.pop(key) for key in keys if key in self._covers]

    def running(self, queue: str, job: str) -> Sequence[RunningJob]:
        """For a gang's name or a lone pod's UID. The minimum comes first."""
        return self._jobs.get((queue, job), ())

    @property
    def has_contests(self) -> bool:
        return bool(self._contested)

    def contested(self) -> Iterator[Coverage]:
        """Those of the covered jobs whose place a borrower might take."""
        return (each for coverages in self._contested.values() for each in coverages)

    def would_shrink(self, victims: Iterable[AssignedPod], joining: RunningJob) -> bool:
        """Whether, if these pods went and that job started, a cover would lose what it may not.

        The job must raise a cover that it joins. That cover may then lose jobs of a lower rank,
        and later ones in the chain may lose any, as may every share for a guarantee's sake. The
        cover need not be its first: within a department's guarantee, teams still have shares.
        """
        gone: dict[_Unit, set[str]] = {}
        for each in victims:
            if (unit := _unit_of(each)) in self._jobs:
                gone.setdefault(unit, set()).add(each.pod.uid)
        queues = {joining.queue, *(queue for queue, _ in gone)}
        before = {cover: cover.taken() for queue in queues for cover in self.chain(queue)}
        real = {unit: self._jobs[unit] for unit in gone}
        unread, self.changed = (self.changed, self._unmarked.copy()), {}
        try:
            for unit, uids in gone.items():
                staying = [each for uid, each in self._pods[unit].items() if uid not in uids]
                self._replace(unit, self._jobs_in(unit, staying))
            self._replace((joining.queue, ""), [joining])
            self._walk()
            joined = [each for each in self.chain(joining.queue) if each.has(joining)]
            return not any(self._is_gain(before, joining, each) for each in joined)
        finally:
            self._replace((joining.queue, ""), [])
            for unit, jobs in real.items():
                self._replace(unit, jobs)
            self._walk()
            self.changed, self._unmarked = unread

    def _is_gain(
        self, before: Mapping[QueueCover, _Taken], joining: RunningJob, own: QueueCover
    ) -> bool:
        floor = (0 if own is joining.cover else joining.level, joining.grade)
        chain = self.chain(joining.queue)
        yielding = chain[chain.index(own) :]
        return (
            _is_less(before[own], own.taken(), floor)
            and not _is_less(own.taken(), before[own], floor)
            and not any(
                _is_less(cover.taken(), taken, (0, -math.inf))
                for cover, taken in before.items()
                if cover not in yielding and cover.is_share <= own.is_share
            )
        )

    def _cover(self, queue: str, guarantee: Mapping[str, float] | None) -> QueueCover:
        key = queue, guarantee is None
        if key not in self._covers:
            branch, amounts = (
                self._cluster.queues.tree.branch(queue),
                guarantee or self._share_of(queue),
            )
            self._covers[key] = Cover(queue, branch, amounts, is_share=guarantee is None)
        return self._covers[key]

    def _share_of(self, queue: str) -> Totals:
        return {each: self._cluster.queues.share(queue, each) for each in self._shared}

    def _jobs_in(self, unit: _Unit, pods: Collection[AssignedPod]) -> list[RunningJob]:
        queue, name = unit
        return jobs_in(self._cluster, queue, pods, self._gangs.get(name)) if pods else []

    def _replace(self, unit: _Unit, jobs: list[RunningJob]) -> None:
        for job in self._jobs.pop(unit, ()):
            self._unmarked.pop(job, None)
            for cover in self.chain(job.queue):
                if cover.discard(job):
                    self._unwalked[cover.level][cover] = None
        if jobs:
            self._jobs[unit] = jobs
            self._unmarked.update(dict.fromkeys(jobs))
            for job in jobs:
                self._enter(job)

    def _enter(self, job: RunningJob) -> None:
        """Gives the job its rank along its chain, as far as a cover that must first be walked."""
        job.cover = None
        rank = job.level, job.grade
        for cover in self.chain(job.queue):
            # A covered spare would keep a borrowing gang from ever being evicted whole.
            if job.minimum and job.minimum.level < cover.level:
                if cover.discard(job):
                    self._unwalked[cover.level][cover] = None
            elif cover.put(job, rank, job.start, job.amounts):
                self._unwalked[cover.level][cover] = None
                return
            elif job.cover is None and cover.has(job):
                job.cover, rank = cover, (cover.level, job.grade)

    def _walk(self, most: float = math.inf) -> int:
        """Returns for how many jobs a cover has changed. It stops soon after `most`."""
        count = 0
        while self._unwalked and count < most:
            covers = self._unwalked[level := max(self._unwalked)]
            cover, _ = covers.popitem()
            if not covers:
                del self._unwalked[level]
            self.changed[cover] = None
            for job in sorted(cover.walk(), key=lambda each: each.start):
                count += 1
                for each in (job, *job.spares):
                    self._enter(each)
                    self._unmarked[each] = None
        return count

    def _mark(self, job: RunningJob) -> Iterator[Event]:
        coverage = job.coverage
        borrowing = is_borrowing(job.queue, coverage)
        for each in filter(None, map(self._cluster.placed, job.uids)):
            if (borrowing, coverage) != (each.standing.borrowing, each.standing.coverage):
                standing = each.standing._replace(borrowing=borrowing, coverage=coverage)
                yield from self._cluster.put_assigned(each._replace(standing=standing))


def is_borrowing(queue: str, coverage: Coverage | None) -> bool:
    return coverage is None or coverage.is_share or coverage.queue != queue


def _is_less(one: _Taken, other: _Taken, floor: CoverRank) -> bool:
    """Whether `one` has less of some resource at some rank or above, down to the floor."""
    by_rank: dict[CoverRank, Totals] = defaultdict(dict)
    for taken, sign in ((one, 1), (other, -1)):
        for rank, charge in taken:
            add_to(by_rank[rank], charge, sign)
    lead: Totals = {}
    for rank in sorted(filter(floor.__le__, by_rank), reverse=True):
        add_to(lead, tuple(by_rank[rank].items()), 1)
        if min(lead.values(), default=0) < 0:
            return True
    return False


def _unit_of(each: AssignedPod | None) -> _Unit | None:
    if each is None or each.standing.queue is None or each.pod.terminating:
        return None
    return each.standing.queue, each.gang or each.pod.uid


def _counts_as(each: AssignedPod) -> tuple[object, ...]:
    return each.standing.pool, each.pod.resources, each.is_oversized, int(each.since)
