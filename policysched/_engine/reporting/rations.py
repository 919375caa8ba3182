"""Lets only as many waiting pods say `Unschedulable` as their queues' limits have room for.

An autoscaler buys a node for every pod that says it, while an attempt judges each job as if it were
the next. This rewords the `Wait`s on their way out of the engine, and no decision reads it.

The queues under one topmost limit share a *line*. A review admits its jobs in their order. Between
reviews, whose pauses grow with their cost, a job that is new to the line gets what is left.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from policysched._engine.decisions import Decision, Fault, Reason, ReportFault, Wait
from policysched._engine.heap import Timers
from policysched._engine.outcomes import Preempt
from policysched._engine.reporting.headroom import Headroom, Limit
from policysched._engine.reporting.line import in_order
from policysched._engine.reporting.wording import beyond_limit, message_of
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass, Lane, Position, QueuedJob
from policysched._engine.waiting.intake import Intake
from policysched._engine.waiting.scheduling import SchedulingQueue

_PODS_PER_STEP = 128
_LONGEST_BUSY_SECONDS = 1.0  # until then, reviews and their news wait for the engine to go idle
# What a review adds to the pause before the next. A short pause is waived.
_SECONDS_PER_CLASS, _SECONDS_PER_ADMITTED_POD, _SECONDS_PER_REWORDED_POD = 0.03, 0.002, 0.05
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60.0


@dataclass(slots=True)
class _Line:
    uids: set[str] = field(default_factory=set)  # that it has admitted since its last review
    # The last admitted job of each lane. Fair shares move with every placement, and would pass a
    # parent's limit from team to team. So they order only the jobs that come after these.
    settled: dict[Lane, Position] = field(default_factory=dict)
    reviewed_at: float = -math.inf
    not_before: float = -math.inf


class Rations:
    def __init__(self, store: PodStore, intake: Intake, report: ReportFault) -> None:
        self._store = store
        self._intake = intake
        self._report = report
        self._queue: SchedulingQueue | None = None
        self._headroom = Headroom(store)
        self._waits: dict[str, tuple[Wait, Wait]] = {}  # as it came, and as the pod heard it
        self._lines: dict[str, _Line] = {}  # by the queue that has the topmost limit
        self._stale: Timers[str] = Timers()
        self._owed: OrderedDict[str, None] = OrderedDict()  # pods whose wording may be out of date
        self._refusals: dict[QueuedJob, Limit | None] = {}  # of this step
        self._busy_since = math.inf

    def told(self, uid: str) -> Wait | None:
        return self._waits[uid][1] if uid in self._waits else None

    def forget(self, uid: str) -> None:
        self._waits.pop(uid, None)
        self._owed.pop(uid, None)
        self._headroom.release(uid)

    def next_deadline(self) -> float:
        return self._stale.earliest()

    def apply(self, decisions: list[Decision] | None) -> list[Decision] | None:
        """Takes what a step has decided, or None if it had nothing to do."""
        now = self._store.now
        if self._queue is not self._intake.queue:
            self._start_afresh()
        if decisions is None:
            self._busy_since = math.inf
            return None
        self._refusals.clear()
        self._busy_since = min(self._busy_since, now)
        decisions = [self._heard(e) if isinstance(e, Wait) else e for e in decisions]
        if now > self._busy_since + _LONGEST_BUSY_SECONDS:
            decisions += self.catch_up() or ()
        return decisions

    def catch_up(self) -> list[Wait] | None:
        """A bounded number of the pods whose turn has changed. None if nothing is left to do."""
        self._refusals.clear()
        now, news = self._store.now, list[Wait]()
        if top := next(self._stale.take_due(now), None):
            self._review(top)
        for _ in range(min(len(self._owed), _PODS_PER_STEP)):
            uid, _ = self._owed.popitem(last=False)
            wait, old = self._waits[uid]
            if (new := self._reworded(wait)) and _words(new) != _words(old):
                self._waits[uid] = wait, new
                is_minor = wait.reason is Reason.UNSCHEDULABLE
                news.append(replace(new, pod=self._store.pods[uid], is_minor=is_minor))
        return news if news or self._owed or self._stale.earliest() <= now else None

    def _start_afresh(self) -> None:
        """There is a new queue for each bundle."""
        self._queue = queue = self._intake.queue
        queue.on_change, queue.on_new_class = self._queue_changed, self._job_changed
        if self._lines or self._store.bundle.has_queues:
            self._owed = OrderedDict.fromkeys(self._waits)
        self._headroom, self._lines, self._stale = Headroom(self._store), {}, Timers()

    def _queue_changed(self, name: str | None) -> None:
        if self._lines and (top := self._top_of(name)) in self._lines and top not in self._stale:
            line = self._lines[top]
            # Where the clock stands still, as in a simulation, no pause would ever end.
            is_same_moment = line.reviewed_at == self._store.now
            self._stale.push(top, line.reviewed_at if is_same_moment else line.not_before)

    def _job_changed(self, job: QueuedJob) -> None:
        if self._lines or self._store.bundle.has_queues:
            for uid in filter(self._waits.__contains__, job.uids):
                self._headroom.release(uid)
                self._owed[uid] = None

    def _top_of(self, name: str | None) -> str:
        """Empty if no limit applies."""
        limits = () if name is None else self._store.cluster.queues.tree.limits(name)
        return limits[-1][0] if limits else ""

    def _heard(self, wait: Wait) -> Wait:
        new = self._reworded(wait) or wait
        if wait.pod.uid in self._store.waiting:
            self._waits[wait.pod.uid] = wait, new
        return new

    def _reworded(self, wait: Wait) -> Wait | None:
        """None for a pod that is not in line just now."""
        uid, store = wait.pod.uid, self._store
        if uid not in store.waiting or (job := self._intake.queue.job_of(uid)) is None:
            return None
        if wait.nominated_node or not (top := self._top_of(job.job_class.queue)):
            return wait
        if wait.reason is Reason.UNSCHEDULABLE:
            if uid not in self._headroom.admitted and (limit := self._admit(job, top, uid)):
                message = f"{beyond_limit(*limit)} {wait.message}"
                return replace(wait, reason=Reason.REFUSED_BY_POLICY, message=message)
        elif wait.reason is Reason.REFUSED_BY_POLICY and uid in self._headroom.admitted:
            # A crowd hears only slowly that its limit has opened, and these pods are its first.
            outcome = job.job_class.outcome
            if outcome and _asks(job.job_class) and not isinstance(outcome, Preempt):
                account = outcome.account
                message = message_of(account, job.members, store.view, store.now)
                return replace(wait, reason=account.reason, message=message, rules=account.rules)
        return wait

    def _admit(self, job: QueuedJob, top: str, uid: str) -> Limit | None:
        """Returns a limit that has no room for this member of the job."""
        headroom, line = self._headroom, self._lines.get(top)
        if line is None or (top in self._stale and line.not_before <= self._store.now):
            self._review(top)
        if job not in self._refusals:
            self._refusals[job] = headroom.admit_minimum(job) or headroom.admit_spares(job)
            if admitted := [each for each in job.uids if each in headroom.admitted]:
                self._lines[top].uids.update(admitted)
        return None if uid in headroom.admitted else self._refusals[job]

    def _review(self, top: str) -> None:
        order, now = self._intake.queue.order, self._store.now
        tree = self._store.cluster.queues.tree
        names = (e for e in order.queues() if top in tree.path(e)) if tree.children(top) else [top]
        lanes = [lane for name in names for lane in order.lanes_in(name)]
        old = self._lines.pop(top, None) or _Line()
        self._stale.discard(top)
        self._refusals.clear()
        for uid in old.uids:
            self._headroom.release(uid)
        if not lanes:
            return
        line = self._lines[top] = _Line(reviewed_at=now)
        try:
            self._admit_in_order(line, lanes, old.settled)
        except Exception as error:  # one line's fault must not stop the scheduler
            self._report(Fault(lanes[0].sample.pod, error))
        changed = sorted(filter(self._waits.__contains__, old.uids ^ line.uids))
        self._owed.update(dict.fromkeys(changed))
        pause = (
            _SECONDS_PER_CLASS * sum(len(lane.classes) for lane in lanes)
            + _SECONDS_PER_ADMITTED_POD * len(line.uids)
            + _SECONDS_PER_REWORDED_POD * len(changed)
        )
        if pause > _SHORTEST_PAUSE_SECONDS:
            line.not_before = now + min(pause, _LONGEST_PAUSE_SECONDS)

    def _admit_in_order(
        self, line: _Line, lanes: list[Lane], settled: dict[Lane, Position]
    ) -> None:
        """Jobs with room reserved come first, and spare members last."""
        order, headroom, full = self._intake.queue.order, self._headroom, set[JobClass]()

        def until_full(
            job_class: JobClass, values: dict[int, float]
        ) -> Iterator[tuple[bool, tuple[Position, int, QueuedJob]]]:
            for entry in in_order(job_class, values, settled.get(job_class.lane, ())):
                yield not job_class.sample.nominees, entry
                if job_class in full:
                    return

        classes = []
        for lane in lanes:
            if asking := list(filter(_asks, lane.classes)):
                values = order.values_now(lane) if len(lanes) > 1 else {}
                classes += [until_full(each, values) for each in asking]
        gangs = []
        for is_unreserved, (_, _, job) in heapq.merge(*classes):
            job_class = job.job_class
            if headroom.admit_minimum(job):
                full.add(job_class)
                continue
            if len(job.members) > 1:
                gangs.append(job)
            else:
                line.uids.add(job.uids[0])
            if is_unreserved:
                last = line.settled.get(job_class.lane, ())
                line.settled[job_class.lane] = max(last, job_class.jobs.order_of(job))
        for job in gangs:
            headroom.admit_spares(job)
            line.uids.update(filter(headroom.admitted.__contains__, job.uids))


def _asks(job_class: JobClass) -> bool:
    """Whether its jobs would use a limit if there were nodes. Those yet to be tried may."""
    outcome = job_class.outcome
    is_nominated = isinstance(outcome, Preempt)
    return outcome is None or is_nominated or outcome.account.reason is Reason.UNSCHEDULABLE


def _words(wait: Wait) -> tuple[Reason, str]:
    return wait.reason, wait.message
