"""Turns pending pods into the queue's jobs, and holds back those that met an error."""

from collections import Counter, deque
from collections.abc import Callable, Iterable

from policysched._engine.decisions import Fault, ReportFault, internal_error
from policysched._engine.dependencies import Subject
from policysched._engine.heap import Timers
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import ClassState, QueuedJob
from policysched._engine.waiting.scheduling import SchedulingQueue
from policysched._language import Reads

_MAX_BACK_OFF_SECONDS = 10.0
# For `order` rules that read the time. A long queue is ranked less often, and a slice at a time.
_RERANK_SECONDS = 1.0
_RERANKS_PER_SECOND = 1000
_RERANKS_PER_STEP = 256


class Intake:
    def __init__(
        self,
        store: PodStore,
        placer: Placer,
        report: ReportFault,
        has_tried: Callable[[str], bool],
        joined_failure: Callable[[QueuedJob], None],
    ) -> None:
        self.queue = SchedulingQueue(store, placer, report)
        self.faulty: dict[str, str] = {}  # pods that could not be queued, and why
        self.backing_off: Timers[str] = Timers()
        self._store = store
        self._placer = placer
        self._jobs = Jobs(store)
        self._report = report
        self._has_tried = has_tried
        self._joined_failure = joined_failure
        self._errors: Counter[str] = Counter()
        self._spares: set[str] = set()  # those that began to back off while their gang was whole
        self._to_rerank: deque[str] = deque()

    def add(self, uid: str) -> None:
        """For a pod that has begun to wait, or has changed."""
        self.backing_off.discard(uid)
        self.faulty.pop(uid, None)
        membership = self._store.waiting[uid]
        if membership.gang is not None:
            self.queue.remove(uid)
            self._store.note_gang_change(membership.gang)
        elif membership.problem:
            self._set_aside(Job(uid, (uid,)), membership.problem)
        else:
            self._queue(Job(uid, (uid,)))

    def remove(self, uid: str) -> None:
        self.backing_off.discard(uid)
        self.faulty.pop(uid, None)
        self.queue.remove(uid)

    def forget_errors(self, uid: str) -> None:
        self._errors.pop(uid, None)
        self._spares.discard(uid)

    def back_off(self, uid: str) -> None:
        """After an error: 1, 2, 4, 8 and then 10 seconds, whatever happens meanwhile."""
        delay = min(2.0 ** min(self._errors[uid], 4), _MAX_BACK_OFF_SECONDS)
        self._errors[uid] += 1
        self.remove(uid)
        self.backing_off.push(uid, self._store.now + delay)
        self._spares.discard(uid)
        if gang := self._store.gang_of(uid):
            self._store.note_gang_change(gang.name)
            if gang.placed and not gang.status(self._store.cluster).missing:
                self._spares.add(uid)

    def gang_changed(self, name: str) -> None:
        gang, queue = self._store.gangs.get(name), self.queue
        queue.changed((Subject.GANG, name))
        for rounds in queue.wakeups.rounds.values():
            rounds.notice()
        if gang and self._spares:
            self._recall_spares(gang)
        held_back = (self.backing_off, self.faulty)
        uids = (
            [uid for uid in gang.waiting if not any(uid in each for each in held_back)]
            if gang
            else []
        )
        if gang is None or not uids:
            queue.remove(name)
            return
        status = gang.status(self._placer.cluster)
        if status.goes_whole:
            for uid in uids:
                queue.remove(uid)
            # Otherwise the same held-back members could be placed, and refused, without a pause.
            if len(gang.waiting) - len(uids) < max(status.missing, 1):
                self._queue(Job.of(uids[0], gang, status))
            else:
                queue.remove(name)
            return
        queue.remove(name)
        for uid in uids:
            job = queue.jobs.get(uid)
            was_spare = job is not None and job.members[0].has_siblings
            if job is None or was_spare != bool(gang.placed) or self._reads_gang(job):
                self._queue(Job.of(uid, gang, status))

    def start_afresh(self) -> None:
        """For a new bundle, under which no rank, class or failure is what it was."""
        self.queue = SchedulingQueue(self._store, self._placer, self._report)
        for uid in self._store.waiting:
            self.add(uid)

    def namespace_changed(self, namespace: str) -> None:
        if Reads.NAMESPACES in self._store.bundle.ordering_reads:
            jobs = self.queue.jobs.values()
            self._rerank([job.name for job in jobs if job.members[0].pod.namespace == namespace])

    def advance(self) -> None:
        now, order = self._store.now, self.queue.order
        for uid in self.backing_off.take_due(now):
            self.add(uid)
        self.queue.wake_overdue()
        order.refresh_shares(now)
        if Reads.CLOCK in self._store.bundle.ordering_reads and not self._to_rerank:
            period = max(_RERANK_SECONDS, len(self.queue.jobs) / _RERANKS_PER_SECOND)
            if now >= order.now + period:
                order.advance(now)
                self._to_rerank.extend(self.queue.jobs)

    def catch_up(self) -> bool:
        """Whether there was any ranking to do."""
        count = min(len(self._to_rerank), _RERANKS_PER_STEP)
        self._rerank([self._to_rerank.popleft() for _ in range(count)])
        return bool(self._to_rerank)

    def next_deadline(self) -> float:
        return min(self.backing_off.earliest(), self.queue.wakeups.next_deadline())

    def _recall_spares(self, gang: Gang) -> None:
        """No place is kept for a spare member, so a gang that comes to need it cannot pause."""
        status, kept = (
            gang.status(self._store.cluster),
            self._store.reservations.owned_by(gang.name),
        )
        if status.repairing and len(kept) < status.missing:
            for uid in self._spares.intersection(gang.waiting):
                self._spares.remove(uid)
                self.backing_off.discard(uid)

    def _rerank(self, names: Iterable[str]) -> None:
        for name in names:
            job = self.queue.jobs.get(name)
            if (
                job is not None
                and (gang := job.members[0].gang.name)
                and self._store.has_changed(gang)
            ):
                self.queue.remove(name)  # the gang's jobs are about to be made anew
            elif job is not None:
                self._queue(self._jobs.of_pod(job.uids[0]), has_changed=False)

    def _queue(self, job: Job, *, has_changed: bool = True) -> None:
        queue = self.queue
        old_class = old.job_class if (old := queue.jobs.get(job.name)) else None
        try:
            members = self._jobs.members(job)
            shape, untried = self._jobs.shape(job, members), not all(map(self._has_tried, job.uids))
            queued = queue.add(job.name, job.uids, members, shape, untried=untried and has_changed)
        except Exception as error:  # one pod's fault must not stop the others
            self._report(Fault(self._store.pods[job.uids[0]], error))
            self._set_aside(job, internal_error(error))
            return
        job_class, is_shared = queued.job_class, shape != job.name
        if not has_changed and job_class is old_class:
            return
        if not (is_shared and queue.has_fresh_failure(job_class)):
            queue.wake(job_class)
        if is_shared and job_class.state is not ClassState.ACTIVE:
            self._joined_failure(queued)

    def _set_aside(self, job: Job, message: str) -> None:
        self.queue.remove(job.name)
        self.faulty.update(dict.fromkeys(job.uids, message))

    def _reads_gang(self, job: QueuedJob) -> bool:
        return Reads.GANG in self._store.bundle.ordering_reads | job.members[0].rules.reads
