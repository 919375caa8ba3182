"""What the members of each namespace may know: their queues' figures, and their own jobs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, cast

import msgspec

from policysched._engine.decisions import Reason
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.reporting.line import in_order
from policysched._engine.reporting.queues import (
    Prospect,
    QueueStatus,
    WaitingJob,
    empty_status,
    held_room,
    standings_by_pool,
)
from policysched._engine.reporting.rations import Rations
from policysched._engine.state.job import Jobs
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import QueuedJob
from policysched._engine.waiting.scheduling import SchedulingQueue
from policysched._model import KINDS, Amounts, Pod, Record

_ITEMS_PER_SLICE = 200
_MOST_QUEUES = 50  # of one namespace, whose pods may make up names
_PLAIN_POD = (
    b'{"metadata": {"name": "pod", "uid": "pod"}, "spec": {"containers": [{"name": "main", '
    b'"resources": {"requests": {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"}}}]}}'
)


class OwnJob(NamedTuple):
    queue: str
    position: int  # among all the waiting jobs, from 1
    position_in_queue: int
    job: WaitingJob
    told: Prospect  # what its first pod was last told


class _Place(NamedTuple):
    queue: str
    overall: int
    in_queue: int
    job: QueuedJob


class TeamSurvey:
    """One pass over the pods, in slices between which the engine may go on."""

    def __init__(
        self, store: PodStore, placer: Placer, queue: SchedulingQueue, rations: Rations
    ) -> None:
        self.at = store.now
        self.namespaces: list[str] = []
        self._store, self._cluster = store, store.cluster
        self._placer = placer
        self._queue = queue
        self._rations = rations
        self._queues: defaultdict[str, dict[str, None]] = defaultdict(dict)  # by namespace
        self._defaults: dict[str, str] = {}  # the queue of a plain pod, where there is no pod
        self._places: defaultdict[str, list[_Place]] = defaultdict(list)
        # By queue: how many pods have each charge, and borrow or not.
        self._running: defaultdict[str, Counter[tuple[Amounts, bool]]] = defaultdict(Counter)
        self._waiting: Counter[str] = Counter()

    def slices(self) -> Iterator[None]:
        """The other methods are for when it is exhausted."""
        self.namespaces = [each.name for each in self._cluster.all_records("Namespace", Record)]
        for items in (self._count_running(), self._rank_waiting(), self._find_defaults()):
            while list(islice(items, _ITEMS_PER_SLICE)):
                yield

    def has_jobs(self, namespace: str) -> bool:
        return namespace in self._places

    def has_queue(self, namespace: str) -> bool:
        """With `queue "*"` any namespace may have one, so only its pods or a declaration count."""
        is_declared = self._defaults.get(namespace) in self._store.bundle.queues
        return is_declared or namespace in self._queues

    def queues_of(self, namespace: str) -> list[QueueStatus]:
        return list(map(self._status, self._names_in(namespace)))

    def outline_of(self, namespace: str) -> int:
        """A cheap hash of what only the bundle and its queues' own pods change."""
        figures = [
            (name, self._waiting[name], frozenset(self._running.get(name, {}).items()))
            for name in self._names_in(namespace)
        ]
        waits = (self._rations.told(e.job.uids[0]) for e in self._places.get(namespace, ()))
        jobs = frozenset((each.pod.uid, each.reason) for each in waits if each)
        return hash((self._store.bundle.hash, *figures, jobs))

    def count_jobs(self, namespace: str) -> int:
        return sum(self._is_waiting(each.job) for each in self._places.get(namespace, ()))

    def jobs_of(self, namespace: str) -> Iterator[OwnJob]:
        """In order, and without those that have stopped waiting since."""
        store, jobs = self._store, Jobs(self._store)
        for name, overall, in_queue, queued in self._places.get(namespace, ()):
            if not self._is_waiting(queued):
                continue
            job, sample = jobs.of_pod(queued.uids[0]), queued.job_class.sample
            pods, hold = [store.pods[uid] for uid in job.uids], held_room(self._placer, job.name)
            by_pool = standings_by_pool([sample], self._cluster.pools)
            waiting = WaitingJob(job, pods, [sample], sample.amounts, job.name, hold, by_pool)
            told = Prospect(Reason.WAITING_FOR_TURN, "it has yet to be tried")
            if waits := list(filter(None, map(self._rations.told, job.uids))):
                nodes = sorted({each.nominated_node for each in waits} - {""})
                told = Prospect(waits[0].reason, waits[0].message, nodes)
            yield OwnJob(name, overall, in_queue, waiting, told)

    def _names_in(self, namespace: str) -> list[str]:
        default = self._defaults.get(namespace)
        names = self._queues.get(namespace) or ([] if default is None else [default])
        return sorted(names)[:_MOST_QUEUES]

    def _is_waiting(self, job: QueuedJob) -> bool:
        return self._queue.jobs.get(job.name) is job and job.uids[0] in self._store.waiting

    def _status(self, name: str) -> QueueStatus:
        status = empty_status(self._store, name)
        if status.is_parent:  # any pod can name a department, whose figures are other teams'
            status.share, status.usage = {}, {}
        status.waiting_pods = self._waiting[name]
        for (charge, borrows), pods in self._running.get(name, {}).items():
            amounts = {resource: amount * pods for resource, amount in charge.items()}
            status.running += pods
            status.requested.update(amounts)
            if borrows:
                status.borrowers += pods
                status.borrowed.update(amounts)
        return status

    def _count_running(self) -> Iterator[None]:
        queues = self._cluster.queues
        for each in map(self._cluster.placed, list(self._store.pods) if queues.in_use() else ()):
            if each and (name := each.standing.queue) is not None:
                pod, standing = each.pod, each.standing
                charge = queues.charge(queues.amounts_of(pod), standing.pool)
                self._running[name][charge, standing.borrowing and not pod.terminating] += 1
                self._queues[pod.namespace][name] = None
            yield

    def _rank_waiting(self) -> Iterator[None]:
        order, heads = self._queue.order, []
        for lane in order.lanes():
            values = order.values_now(lane)
            for job_class in list(lane.classes):
                jobs = in_order(job_class, values)
                if first := next(jobs, None):
                    heads.append((first, jobs))
                yield
        heapq.heapify(heads)  # as `heapq.merge` would, which starts every class in one go
        seen, in_queue = set[QueuedJob](), Counter[str]()
        while heads:
            (_, _, job), jobs = heads[0]
            if following := next(jobs, None):
                heapq.heapreplace(heads, (following, jobs))
            else:
                heapq.heappop(heads)
            if job in seen:  # it has joined another class meanwhile
                continue
            seen.add(job)
            overall, name = len(seen), job.job_class.queue
            if name is not None:
                namespace = job.members[0].pod.namespace
                in_queue[name] += 1
                self._waiting[name] += len(job.uids)
                self._queues[namespace][name] = None
                self._places[namespace].append(_Place(name, overall, in_queue[name], job))
            yield

    def _find_defaults(self) -> Iterator[None]:
        plain = cast("Pod", KINDS["Pod"].decode(_PLAIN_POD))
        for namespace in self.namespaces:
            if namespace not in self._queues:
                name = self._store.membership(
                    msgspec.structs.replace(plain, namespace=namespace)
                ).queue
                if name is not None and self._cluster.queues.spec(name):
                    self._defaults[namespace] = name
                yield
