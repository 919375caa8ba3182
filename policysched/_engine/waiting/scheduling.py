"""The scheduling queue: which job is tried next, and what wakes those that failed.

Equal jobs form a class, and a class is active or unschedulable as a whole. So an event costs the
same whether ten such jobs wait or ten thousand.
"""

import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from policysched._engine.decisions import ReportFault
from policysched._engine.heap import Timers
from policysched._engine.outcomes import Failure
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import ClassState, JobClass, Lane, QueuedJob
from policysched._engine.waiting.hints import Hints
from policysched._engine.waiting.order import Order
from policysched._engine.waiting.room import RoomIndex
from policysched._engine.waiting.turns import Turns
from policysched._language import Reads
from policysched._model import Change, Event, Mask

_LONGEST_WAIT_SECONDS = 300.0  # a class is tried again after this, which refreshes its message
# A failure that took more work than this is costly. Retries of all such classes are spaced out, by
# a time for each unit of work that keeps them to a small share of a core.
_COSTLY_WORK, _COSTLY_WORK_PER_MEMBER = 256, 16
_SECONDS_PER_WORK = 0.001


class Turn(NamedTuple):
    job: QueuedJob
    allowed: Mask | None = None  # set if the job is tried ahead of its place in the order


class _Prospects(NamedTuple):
    """A job as it was when it failed, and its queue's requests then if its rules read them."""

    members: Sequence[PendingPod]
    requested: list[int]


class SchedulingQueue:
    def __init__(self, store: PodStore, placer: Placer, report: ReportFault) -> None:
        self.jobs: dict[str, QueuedJob] = {}
        self.order = Order(store, placer.actual, report)
        self._store = store
        self._placer = placer
        self._classes: dict[tuple[Hashable, Lane], JobClass] = {}
        self._hints: Hints[JobClass] = Hints(placer.cluster, report)
        self._room = RoomIndex(placer, self.order.numeric_width, lambda: store.now)
        # The unschedulable classes of each queue.
        self._by_queue: dict[str | None, dict[JobClass, _Prospects]] = {}
        self._turns = Turns(placer, report)
        self._timers: Timers[JobClass] = Timers()
        self._serials = itertools.count(1)
        self._costly_until = -math.inf
        self._accepted: JobClass | None = None

    def add(
        self,
        name: str,
        uids: Sequence[str],
        members: Sequence[PendingPod],
        shape: Hashable,
        *,
        untried: bool,
    ) -> QueuedJob:
        """Adds a job, or brings it up to date. Its class is active if it was not there before."""
        lane, rank = self.order.place_of(members)
        job_class = self._classes.get((shape, lane))
        if job_class is None:
            job_class = self._classes[shape, lane] = JobClass(shape, lane, next(self._serials))
            lane.classes[job_class] = self._turns.active[job_class] = None
        job = self.jobs.get(name)
        if job is None:
            job = QueuedJob(name, (), members, job_class, next(self._serials), self._store.now)
            self.jobs[name] = job
        elif job.job_class is not job_class:
            self._leave_class(job)
            job.uids, job.job_class = (), job_class
        if uids != job.uids or untried:
            job_class.untold[job] = None
        job_class.pod_count += len(uids) - len(job.uids)
        job.uids, job.members = uids, members
        job_class.jobs.push(job, rank)
        if untried or job in self._turns.untried:
            job_class.untried[job] = self._turns.untried[job] = None
        self._head_changed(job_class)
        return job

    def remove(self, name: str) -> None:
        if job := self.jobs.pop(name, None):
            self._turns.untried.pop(job, None)
            self._leave_class(job)

    def next(self) -> Turn | None:
        """The job stays in the queue, until it is removed or `park` is told that it failed."""
        self.order.refresh(self._room.rerank_lane, active_only=not self._room.offered_nodes)
        passed_over = self._accept_offer()
        if (first := self.order.first_active()) is None:
            self._turns.reset()
            return None
        overdue = self._turns.overdue()
        if overdue is None or overdue is first:
            return Turn(first.head)
        passed_over = passed_over or self._room.first_offer()
        taken = self._room.offered_nodes if passed_over and passed_over.rank < overdue.rank else ()
        return Turn(overdue.head, self._turns.allowed(overdue.head, taken))

    def charge(self, turn: Turn, work: int, *, failed: bool) -> None:
        if turn.allowed is None:
            self._turns.charge(turn.job, work, self._store.now, failed=failed)

    def park(self, job: QueuedJob, failure: Failure, work: int) -> None:
        """The job has failed, and with it its whole class."""
        job_class, now, sample = job.job_class, self._store.now, job.members[0]
        self._set_state(job_class, ClassState.UNSCHEDULABLE)
        job_class.failure, job_class.failed_at = failure, now
        job_class.tried, job_class.cluster_version = (
            next(self._serials),
            self._placer.cluster.version,
        )
        if failure.gave_up or work > _COSTLY_WORK + _COSTLY_WORK_PER_MEMBER * len(job.uids):
            pause = work * _SECONDS_PER_WORK
            self._costly_until = min(
                max(self._costly_until, now) + pause, now + _LONGEST_WAIT_SECONDS
            )
            job_class.not_before = self._costly_until
        longest = _LONGEST_WAIT_SECONDS if self._store.settings.tells_pods else math.inf
        self._timers.push(job_class, min(failure.retry_at, now + longest))
        self._hints.add(job_class, failure.watches, sample.attempt(self._placer.actual))
        # A nominee has its victims already, so only room that is really free is news to it.
        evicts = not failure.nominated and any(each.may_preempt for each in job.members)
        self._room.add(job_class, sample, failure.demands, evicts=evicts)
        failure.demands = ()  # each has a mask of all the nodes, which the index keeps packed
        if (queue := sample.standing.queue) is not None:
            self._by_queue.setdefault(queue, {})[job_class] = _Prospects(
                job.members, self._requested(sample)
            )

    def defer(self, job_class: JobClass) -> None:
        """Out of turn it fitted only on room that is due to others. It stays active."""
        self._turns.active.move_to_end(job_class)

    def take_untried(self, job_class: JobClass) -> Collection[QueuedJob]:
        jobs, job_class.untried = job_class.untried, {}
        for job in jobs:
            del self._turns.untried[job]
        return jobs

    def take_untold(self, job_class: JobClass) -> Collection[QueuedJob]:
        """The jobs that the class's failure is new to. They now count as tried."""
        self.take_untried(job_class)
        jobs, job_class.untold = job_class.untold, {}
        return jobs

    def has_fresh_failure(self, job_class: JobClass) -> bool:
        """Whether another attempt would only repeat the last one."""
        return (
            job_class.state is ClassState.UNSCHEDULABLE
            and job_class.cluster_version == self._placer.cluster.version
            and job_class.failure is not None
            and (job_class.failure.retry_at == math.inf or job_class.failed_at == self._store.now)
        )

    def wake(self, job_class: JobClass) -> None:
        if job_class.state is not ClassState.UNSCHEDULABLE:
            return
        now, failure = self._store.now, job_class.failure
        # Where the clock stands still, as in a simulation, only a search that gave up is put off.
        may_wait = now > job_class.failed_at or (failure is not None and failure.gave_up)
        if may_wait and now < job_class.not_before:
            self._set_state(job_class, ClassState.BACKOFF)
            self._timers.push(job_class, job_class.not_before)
        else:
            self._set_state(job_class, ClassState.ACTIVE)

    def wake_job(self, name: str) -> None:
        if job := self.jobs.get(name):
            self.wake(job.job_class)

    def wake_pod(self, uid: str) -> None:
        if job := self.job_of(uid):
            self.wake(job.job_class)

    def job_of(self, uid: str) -> QueuedJob | None:
        return self.jobs.get(uid) or self.jobs.get(self._store.waiting[uid].gang or "")

    def wake_all(self) -> None:
        for job_class in self._classes.values():
            self.wake(job_class)

    def wake_overdue(self) -> None:
        for job_class in self._timers.take_due(self._store.now):
            self._set_state(job_class, ClassState.ACTIVE)

    def first_of(self, names: Iterable[str]) -> str | None:
        jobs = filter(None, map(self.jobs.get, names))
        first = min(jobs, key=lambda job: job.job_class.rank, default=None)
        return first.name if first else None

    def notice(self, events: Iterable[Event]) -> None:
        nominator, names = self._placer.nominator, self._placer.cluster.nodes.names
        for event in events:
            self.order.notice(event)
            self._room.notice(event)
            self._turns.notice(event, next(self._serials))
            for job_class in list(self._hints.helped_by(event)):
                self.wake(job_class)
            if event.node_row >= 0 and event.change is not Change.POD_DETAILS:
                for uid in nominator.on_node(names[event.node_row]):
                    job = self.job_of(uid) if uid in self._store.waiting else None
                    if job and not self._awaits_more_victims(job, event):
                        self.wake(job.job_class)

    def queue_changed(self, name: str) -> None:
        """Wakes the classes that may now evict more, or whose rules read the queue's amounts."""
        self.order.queue_changed(name)
        for job_class, (members, requested) in list(self._by_queue.get(name, {}).items()):
            sample = members[0]
            then = sample.job_precedence
            if not then.entitled:
                now = self._store.precedence_now(name, members)
                if now.entitled or now.borrowing < then.borrowing:
                    self.wake(job_class)
            if requested != self._requested(sample):
                self.wake(job_class)

    def count(self, state: ClassState) -> int:
        return sum(each.pod_count for each in self._timers if each.state is state)

    def oldest_untried(self) -> float | None:
        oldest = next(iter(self._turns.untried), None)
        return oldest.queued_at if oldest else None

    def next_deadline(self) -> float:
        return self._timers.earliest()

    def _accept_offer(self) -> JobClass | None:
        """Wakes the first class that freed room would satisfy, or returns it if it can wait.

        It can while an active class is ahead of it, unless those keep failing. Waking one class at
        a time is what keeps the others asleep once the room is used up.
        """
        while self._room.offered_nodes and (offered := self._room.first_offer()):
            first = self.order.first_active()
            is_starving = self._turns.is_wasting and self._accepted not in self._turns.active
            if first and first.rank < offered.rank and not is_starving:
                return offered
            self.wake(offered)
            if offered.state is ClassState.ACTIVE:
                self._accepted = offered
                break
        return None

    def _awaits_more_victims(self, job: QueuedJob, event: Event) -> bool:
        """If a gang fits before they have all left, it is offered the room like any other job."""
        if not (len(job.uids) > 1 and event.change is Change.POD_GONE and event.pods[0].preempted):
            return False
        pods = self._placer.cluster.pods
        return bool(pods.leaving()[pods.node_rows == event.node_row].any())

    def _requested(self, sample: PendingPod) -> list[int]:
        queues, name = self._placer.cluster.queues, sample.standing.queue
        if name is None or Reads.QUEUE not in sample.rules.reads:
            return []
        return [queues.requested(name, resource) for resource in queues.resources]

    def _set_state(self, job_class: JobClass, state: ClassState) -> None:
        self._unlist(job_class)
        job_class.state = state
        if state is ClassState.ACTIVE:
            job_class.woken = next(self._serials)
            self._turns.active[job_class] = None
            self.order.set_active(job_class, active=True)

    def _unlist(self, job_class: JobClass) -> None:
        if job_class.state is ClassState.ACTIVE:
            del self._turns.active[job_class]
            self.order.set_active(job_class, active=False)
        else:
            self._timers.discard(job_class)
            self._hints.discard(job_class)
            self._room.discard(job_class)
            if (queue := job_class.lane.sample.standing.queue) in self._by_queue:
                self._by_queue[queue].pop(job_class, None)
                if not self._by_queue[queue]:
                    del self._by_queue[queue]

    def _head_changed(self, job_class: JobClass) -> None:
        if job_class.state is ClassState.ACTIVE:
            self.order.set_active(job_class, active=True)
        else:
            self._room.rerank(job_class)

    def _leave_class(self, job: QueuedJob) -> None:
        job_class = job.job_class
        job_class.jobs.discard(job)
        job_class.untried.pop(job, None)
        job_class.untold.pop(job, None)
        job_class.pod_count -= len(job.uids)
        if job_class.jobs:
            self._head_changed(job_class)
            return
        self._unlist(job_class)
        del self._classes[job_class.shape, job_class.lane], job_class.lane.classes[job_class]
        self.order.drop_if_empty(job_class.lane)
