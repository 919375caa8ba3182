"""The scheduling queue: which job is tried next.

Equal jobs form a class, and a class is active or unschedulable as a whole. So an event costs the
same whether ten such jobs wait or ten thousand.
"""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from policysched._engine.decisions import ReportFault
from policysched._engine.dependencies import Dependencies, Subject, Topic
from policysched._engine.heap import KeyedHeap
from policysched._engine.outcomes import Preempt, Waiting
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.quota.covers import QueueCover
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import ClassState, JobClass, Lane, Position, QueuedJob
from policysched._engine.waiting.order import Order
from policysched._engine.waiting.standings import Standings
from policysched._engine.waiting.turns import Turns
from policysched._engine.waiting.wakeups import Wakeups
from policysched._model import Event, Mask

# A failure that took more work than this is costly. Retries of all such classes are spaced out, by
# a time for each unit of work that keeps them to a small share of a core.
_COSTLY_WORK, _COSTLY_WORK_PER_MEMBER = 256, 16
_SECONDS_PER_WORK, _LONGEST_BACK_OFF_SECONDS = 0.001, 300.0


class Turn(NamedTuple):
    job: QueuedJob
    allowed: Mask | None = None  # set if the job is tried ahead of its place in the order


class SchedulingQueue:
    def __init__(self, store: PodStore, placer: Placer, report: ReportFault) -> None:
        self.jobs: dict[str, QueuedJob] = {}
        self.order = Order(store, placer.actual, report)
        self.wakeups = Wakeups(store, placer, self.order.numeric_width, report)
        self.is_restating = False  # whether `restate` has more to do before the next attempt
        # For reporting: something is new in this queue, and this job has joined a class.
        self.on_change: Callable[[str | None], None] = lambda _: None
        self.on_new_class: Callable[[QueuedJob], None] = lambda _: None
        self._restates_all = False
        self._store = store
        self._room = self.wakeups.room
        self._classes: dict[tuple[Hashable, Lane], JobClass] = {}
        self._standings = Standings(store)
        self._turns = Turns(placer, report)
        self._requested: dict[str, object] = {}  # by each queue that some class has read
        self._serials = itertools.count(1)
        # Sleeping classes that stand better than when they failed. Each is woken at its turn.
        self._promoted: KeyedHeap[JobClass, Position] = KeyedHeap()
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
        lane, position = self.order.place_of(members)
        job_class = self._classes.get((shape, lane))
        if job_class is None:
            number = next(self._serials)
            job_class = JobClass(shape, lane, members[0], number, woken=number)
            self._classes[shape, lane] = job_class
            lane.classes[job_class] = self._turns.active[job_class] = None
            self._standings.add(job_class)
        elif shape == name or _has_moved_on(members[0], job_class.sample):
            self._standings.discard(job_class)
            job_class.sample = members[0]
            self._standings.add(job_class)
        job = self.jobs.get(name)
        if job is None:
            job = QueuedJob(name, (), members, job_class, next(self._serials), self._store.now)
            self.jobs[name] = job
        elif job.job_class is not job_class:
            job_class.retries = max(job_class.retries, job.job_class.retries)
            self._leave_class(job)
            job.uids, job.job_class = (), job_class
        if uids != job.uids or untried:
            job_class.untold[job] = None
        job_class.pod_count += len(uids) - len(job.uids)
        is_new_class, job.uids, job.members = not job.uids, uids, members
        if is_new_class:
            self.on_new_class(job)
        job_class.jobs.push(job, position)
        if untried or job in self._turns.untried:
            job_class.untried[job] = self._turns.untried[job] = None
        self._reposition(job_class)
        return job

    def remove(self, name: str) -> None:
        if job := self.jobs.pop(name, None):
            self._turns.untried.pop(job, None)
            self._leave_class(job)

    def next(self) -> Turn | None:
        """The job stays in the queue, until it is removed or `park` is told that it failed."""
        if self._store.bundle.has_queues or self._store.bundle.pools:
            self._wake_for_quota()
        for rounds in self.wakeups.rounds.values():
            for job_class in rounds.take_due():
                self.wake(job_class)
        self.order.refresh(self._room.rerank_lane, active_only=not self._room.has_offers)
        while self._promoted and not self._is_behind_active(self._promoted.peek()[0]):
            self.wake(self._promoted.peek()[1])
        while called := self.wakeups.hold_line.take_next(self._store.now):
            self.wake(called)
        passed_over = self._accept_offer()
        if (first := self.order.first_active()) is None:
            self._turns.reset()
            return None
        overdue = self._turns.overdue()
        if overdue is None or overdue is first:
            return Turn(first.head)
        passed_over = passed_over or self._room.first_offer()
        is_due_to_another = passed_over and passed_over.position < overdue.position
        taken = self._room.offered_nodes if is_due_to_another else ()
        return Turn(overdue.head, self._turns.allowed(overdue.head, taken))

    @property
    def has_stale_standings(self) -> bool:
        return self.is_restating or self._restates_all or self._standings.next_level is not None

    def restate(self) -> Iterator[JobClass]:
        """Brings the classes' standings up to date, as far as the next attempt depends on them.

        A department's cover opens whenever a team's does, and mostly closes again once that team
        has had its turn. So each level of covers waits until no job stands better than it.

        Each class is asked only after the caller has dealt with the one before. Otherwise two that
        have room reserved would both take what is left of a cover, then both give way, and so on.
        """
        self.is_restating = False
        while not self.is_restating and (level := self._standings.next_level) is not None:
            first = self.order.first_active()
            heads = [first.position] if first else []
            heads += [self._promoted.peek()[0]] if self._promoted else []
            if not self._restates_all and any(position[0] < -level for position in heads):
                break
            for index, (job_class, sample) in enumerate(self._standings.restate(level)):
                if not index:
                    self.order.refresh(self._room.rerank_lane, active_only=False)
                job_class.sample = sample
                if sample.nominees:
                    self._standings.discard(job_class)
                    self._standings.add(job_class)
                self._reposition(job_class)
                yield job_class
            self.is_restating = self._standings.is_midway(level)
        self._restates_all &= self.is_restating

    def restate_all_first(self) -> bool:
        """Returns whether any standing was left for later."""
        self._restates_all = self._standings.next_level is not None
        return self._restates_all

    def demote(self, turn: Turn, standing: float) -> bool:
        """For a job that fits where it stands worse than its place says. Whether it must wait."""
        job_class = turn.job.job_class
        has_rivals = len(self._turns.active) > 1 or self._room.has_offers or self._promoted
        is_choice = len(job_class.sample.options) > 1
        if not is_choice or turn.allowed is not None or standing <= job_class.position[0]:
            return False
        if not has_rivals and self._standings.next_level is None:
            return False
        job_class.demoted_to = standing
        self._reposition(job_class)
        return True

    def charge(self, turn: Turn, work: int, *, failed: bool) -> None:
        if turn.job.job_class.demoted_to is not None:
            turn.job.job_class.demoted_to = None
            self._reposition(turn.job.job_class)
        if turn.allowed is None:
            self._turns.charge(turn.job, work, self._store.now, failed=failed)

    def park(self, job: QueuedJob, outcome: Waiting, work: int) -> None:
        """The job has failed, and with it its whole class."""
        job_class, now, read = job.job_class, self._store.now, outcome.dependencies
        self._set_state(job_class, ClassState.UNSCHEDULABLE)
        self.on_change(job_class.queue)
        # The rest is with the wake-ups, which keep each demand's mask of nodes packed.
        job_class.outcome = replace(outcome, dependencies=Dependencies(retry_at=read.retry_at))
        job_class.failed_as = job.members[0].options
        job_class.failed_at, job_class.tried = now, next(self._serials)
        job_class.cluster_version = self._store.cluster.version
        is_costly = work > _COSTLY_WORK + _COSTLY_WORK_PER_MEMBER * len(job.uids)
        if isinstance(outcome, Preempt):  # it must not leave idle the room that its victims leave
            job_class.not_before = -math.inf
        elif is_costly or outcome.gave_up:
            until = max(self._costly_until, now) + work * _SECONDS_PER_WORK
            job_class.not_before = self._costly_until = min(until, now + _LONGEST_BACK_OFF_SECONDS)
        self.wakeups.add(job, outcome)
        for subject, name in read.topics if job_class.queue else ():
            if subject is Subject.QUEUE and isinstance(name, str):
                self._requested.setdefault(name, self._requests_of(name))

    def revise(self, job_class: JobClass, outcome: Waiting) -> None:
        """For a class that sleeps on, and depends on all that it did."""
        job_class.outcome = outcome
        if job_class.state is ClassState.UNSCHEDULABLE:
            self.wakeups.set_timer(job_class, outcome)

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
        outcome, is_same_moment = job_class.outcome, job_class.failed_at == self._store.now
        return (
            job_class.state is ClassState.UNSCHEDULABLE
            and job_class.cluster_version == self._store.cluster.version
            and outcome is not None
            and (is_same_moment or outcome.retry_at == math.inf)
        )

    def job_of(self, uid: str) -> QueuedJob | None:
        return self.jobs.get(uid) or self.jobs.get(self._store.waiting[uid].gang or "")

    def wake(self, job_class: JobClass) -> None:
        if job_class.state is not ClassState.UNSCHEDULABLE:
            return
        now, outcome = self._store.now, job_class.outcome
        # Where the clock stands still, as in a simulation, only a search that gave up is put off.
        may_wait = now > job_class.failed_at or (outcome is not None and outcome.gave_up)
        if may_wait and now < job_class.not_before:
            self._set_state(job_class, ClassState.BACKOFF)
            self.wakeups.timers.push(job_class, job_class.not_before)
        else:
            self._set_state(job_class, ClassState.ACTIVE)

    def wake_job(self, name: str) -> None:
        if job := self.jobs.get(name):
            self.wake(job.job_class)

    def wake_all(self) -> None:
        for job_class in self._classes.values():
            self.wake(job_class)

    def wake_overdue(self) -> None:
        now = self._store.now
        for job_class in self.wakeups.timers.take_due(now):
            if job_class.state is ClassState.UNSCHEDULABLE and job_class.outcome:
                job_class.retries += now < job_class.outcome.retry_at
            self._set_state(job_class, ClassState.ACTIVE)

    def notice(self, events: Iterable[Event]) -> None:
        for event in events:
            self.order.notice(event)
            self._turns.notice(event, next(self._serials))
            for job_class in self.wakeups.woken_by(event):
                self.wake(job_class)

    def changed(self, topic: Topic) -> None:
        for job_class in self.wakeups.readers_of(topic):
            self.wake(job_class)

    def queues_changed(self, names: Sequence[str], redivided: Iterable[str]) -> None:
        """The first use other amounts now, and the second have another share."""
        for name in (*names, *redivided):
            self.order.queue_changed(name)
            # A reservation changes a queue too, but nothing that a rule can read of it.
            if name in self._requested and self._requested[name] != self._requests_of(name):
                del self._requested[name]
                self.changed((Subject.QUEUE, name))
        for name in names:  # a new share leaves as much of a limit as before
            self.on_change(name)

    def covers_changed(self, covers: Collection[QueueCover]) -> None:
        self._standings.covers_changed(covers)

    def count(self, state: ClassState) -> int:
        return sum(each.pod_count for each in self.wakeups.timers if each.state is state)

    def oldest_untried(self) -> float | None:
        oldest = next(iter(self._turns.untried), None)
        return oldest.queued_at if oldest else None

    def _accept_offer(self) -> JobClass | None:
        """Wakes the first class that freed room would satisfy, or returns it if it can wait.

        It can while an active class is ahead of it, unless those keep failing. Waking one class at
        a time is what keeps the others asleep once the room is used up.
        """
        while self._room.has_offers and (offered := self._room.first_offer()):
            first = self.order.first_active()
            is_starving = self._turns.is_wasting and self._accepted not in self._turns.active
            if first and first.position < offered.position and not is_starving:
                return offered
            self.wake(offered)
            if offered.state is ClassState.ACTIVE:
                self._accepted = offered
                break
        return None

    def _wake_for_quota(self) -> None:
        self._room.ceilings.review()
        for job_class in self.wakeups.reaches.take_widened():
            self.wake(job_class)

    def _is_behind_active(self, position: Position) -> bool:
        first = self.order.first_active()
        return first is not None and first.position <= position

    def _requests_of(self, name: str) -> object:
        queues = self._store.cluster.queues
        share = queues.shares.get(name) if self._store.bundle.reads_shares else None
        return dict(queues.holdings(name)), share

    def _has_gained(self, job_class: JobClass) -> bool:
        """Whether it may evict more, or pass more reservations, than when it failed."""
        minds_loss = self._store.bundle.eviction.reads_preemptor
        return any(
            new.precedence.level > old.precedence.level
            or new.precedence.entitled > old.precedence.entitled
            or (minds_loss and new.standing.borrowing != old.standing.borrowing)
            for new in job_class.sample.options
            for old in job_class.failed_as
            if not (
                new.standing.pools
                and old.standing.pools
                and new.standing.pools.isdisjoint(old.standing.pools)
            )
        )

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
            self.wakeups.discard(job_class)
            self._promoted.discard(job_class)

    def _reposition(self, job_class: JobClass) -> None:
        self.on_change(job_class.queue)
        if job_class.state is ClassState.ACTIVE:
            self.order.set_active(job_class, active=True)
        else:
            self._room.rerank(job_class)
            self.wakeups.hold_line.rerank(job_class)
            self._promoted.discard(job_class)
            if job_class.state is ClassState.UNSCHEDULABLE and self._has_gained(job_class):
                self._promoted.push(job_class, job_class.position)

    def _leave_class(self, job: QueuedJob) -> None:
        job_class = job.job_class
        job_class.jobs.discard(job)
        job_class.untried.pop(job, None)
        job_class.untold.pop(job, None)
        job_class.pod_count -= len(job.uids)
        if job_class.jobs:
            self._reposition(job_class)
            return
        self.on_change(job_class.queue)
        self._unlist(job_class)
        self._standings.discard(job_class)
        del self._classes[job_class.shape, job_class.lane], job_class.lane.classes[job_class]
        self.order.drop_if_empty(job_class.lane)


def _has_moved_on(member: PendingPod, sample: PendingPod) -> bool:
    """A shape holds neither the standing, nor how many GPUs its claims come to at present."""
    return member.options != sample.options or member.pod.resources != sample.pod.resources
