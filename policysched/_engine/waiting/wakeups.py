"""Everything that wakes a class that failed. It sleeps until something that it read has changed."""

import math
from collections.abc import Iterator

from policysched._engine.decisions import ReportFault
from policysched._engine.dependencies import Subject, Topic
from policysched._engine.groups import Groups
from policysched._engine.heap import Timers
from policysched._engine.outcomes import Preempt, Waiting
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass, QueuedJob
from policysched._engine.waiting.hints import Hints
from policysched._engine.waiting.hold_line import HoldLine
from policysched._engine.waiting.offers.room import RoomIndex
from policysched._engine.waiting.reaches import Reaches
from policysched._engine.waiting.rounds import Contests, Movers
from policysched._model import Change, Event

# Even if nothing wakes it, a class is tried again after this long, and then ever more rarely. That
# refreshes the counts in its message.
_FIRST_RETRY_SECONDS, _RETRY_GROWTH, _LONGEST_RETRY_SECONDS = 300.0, 4, 86400.0
_MOST_TOLD_OF_A_HOLD = 16  # its end only makes their message untrue, so the rest can hear later

_UNKEYED = {
    Change.NODE_ADDED: (Subject.NODES, Subject.TOPOLOGY),
    Change.NODE_ALLOCATABLE: (Subject.NODES,),
    Change.NODE_LABELS: (Subject.NODES, Subject.TOPOLOGY),
    Change.NODE_REMOVED: (Subject.TOPOLOGY,),
    Change.NODE_TAINTS: (Subject.NODES,),
    Change.DEVICES: (Subject.DEVICES,),
    Change.POD_STANDING: (Subject.STANDINGS,),
}


class Wakeups:
    def __init__(
        self, store: PodStore, placer: Placer, rank_width: int, report: ReportFault
    ) -> None:
        self.room = RoomIndex(store, placer, rank_width)
        self.rounds = {
            Subject.CONTESTS: Contests(store, placer),
            Subject.MOVES: Movers(store, placer),
        }
        self.reaches = Reaches(store.cluster)
        self.timers: Timers[JobClass] = Timers()
        self.hold_line = HoldLine(placer)
        self._store = store
        self._hints: Hints[JobClass] = Hints(store.cluster, report)
        self._readers: Groups[Topic, JobClass] = Groups()

    def add(self, job: QueuedJob, outcome: Waiting) -> None:
        job_class, members = job.job_class, job.members
        read = outcome.dependencies
        self._hints.add(job_class, read.watches, members[0].attempt(self._store.view))
        # A preemptor has its victims already, so only room that is really free is news to it.
        evicts = not isinstance(outcome, Preempt) and any(each.may_preempt for each in members)
        self.room.add(job_class, members, read, evicts=evicts)
        if pools := members[0].pool_range:
            self.reaches.add(job_class, pools)
        for kind, rounds in self.rounds.items():
            if keys := [key for subject, key in read.topics if subject is kind]:
                rounds.add(job_class, keys)
        if read.hold_from < math.inf:
            self.hold_line.add(job_class, read.hold_from)
        elif (Subject.DIVIDED_ROOM, None) in read.topics:
            self.hold_line.add_once_divided(job_class)
        if limited := [name for subject, name in read.topics if subject is Subject.OVERTAKERS]:
            self.hold_line.add_once_overtaken(job_class, limited)
        if read.topics:
            self._readers.add(job_class, filter(self._takes_a_reader, read.topics))
        self.set_timer(job_class, outcome)

    def set_timer(self, job_class: JobClass, outcome: Waiting) -> None:
        pause = _FIRST_RETRY_SECONDS * _RETRY_GROWTH ** min(job_class.retries, 8)
        retry_at = job_class.failed_at + min(pause, _LONGEST_RETRY_SECONDS)
        self.timers.push(job_class, min(outcome.retry_at, retry_at))

    def discard(self, job_class: JobClass) -> None:
        parts = self.timers, self._hints, self.room, self.hold_line, self.reaches, self._readers
        for part in parts:
            part.discard(job_class)
        for rounds in self.rounds.values():
            rounds.classes.discard(job_class)

    def woken_by(self, event: Event) -> list[JobClass]:
        """Freed room wakes nobody here. It is put on offer, and the queue hands it out in order."""
        if not self.timers:  # nobody sleeps
            return []
        self.room.notice(event)
        self.hold_line.notice(event)
        for rounds in self.rounds.values():
            rounds.notice(event)
        woken = list(self._hints.helped_by(event))
        for topic in _topics_of(event) if self._readers else ():
            woken += self._readers.members(topic)
        return woken

    def readers_of(self, topic: Topic) -> list[JobClass]:
        return self._readers.members(topic)

    def next_deadline(self) -> float:
        due = self.timers.earliest(), self.hold_line.next_deadline()
        rounds = (each.next_deadline() for each in self.rounds.values())
        return min(*due, *rounds, self.room.ceilings.next_deadline())

    def _takes_a_reader(self, topic: Topic) -> bool:
        return topic[0] is not Subject.HOLDER or self._readers.size_of(topic) < _MOST_TOLD_OF_A_HOLD


def _topics_of(event: Event) -> Iterator[Topic]:
    change = event.change
    for subject in _UNKEYED.get(change, ()):
        yield subject, None
    if change is Change.DEVICES and not event.devices:
        yield Subject.PUBLISHED_DEVICES, None
    if change is Change.NAMESPACE and event.record:
        yield Subject.NAMESPACE, event.record.name
    if change is Change.POD_DETAILS:
        return
    if event.pods:
        yield Subject.POD, event.pods[0].uid
    if change is Change.POD_GONE:
        yield Subject.HOLDER, event.pods[0].uid
    if event.node_row >= 0:
        is_departure = change is Change.POD_GONE and event.pods[0].terminating
        yield Subject.DEPARTURES if is_departure else Subject.NODE, event.node_row
