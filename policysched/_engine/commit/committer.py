"""Turns an attempt's outcome into changes of state, and into decisions."""

import math
from collections.abc import Sequence
from dataclasses import replace

from policysched._engine.commit.bookkeeper import Bookkeeper
from policysched._engine.commit.destinations import Destinations
from policysched._engine.commit.terms import hold_terms
from policysched._engine.decisions import (
    Bind,
    Decision,
    Evict,
    Expel,
    Placement,
    Reason,
    ReportFault,
)
from policysched._engine.dependencies import Dependencies, Subject
from policysched._engine.findings import Account, NotItsTurn, Verbatim
from policysched._engine.outcomes import Blocked, Outcome, Place, Preempt, Reserve, Waiting
from policysched._engine.planning.expulsions import Expulsion
from policysched._engine.planning.holds.backfill import overrunners
from policysched._engine.planning.moves.movable import REST_SECONDS
from policysched._engine.planning.placement.placer import Placer, with_later
from policysched._engine.reporting.news import HEAD_COUNT_SECONDS, Announcer, SilentAnnouncer
from policysched._engine.reporting.rations import Rations
from policysched._engine.state.claims import deallocations
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.stand_ins import stand_in_uid
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import QueuedJob
from policysched._engine.waiting.hold_line import Reviews
from policysched._engine.waiting.intake import Intake
from policysched._model import (
    MOVED_ANNOTATION,
    AssignedPod,
    Choice,
    Grounds,
    Moved,
)


class Committer:
    def __init__(
        self, store: PodStore, placer: Placer, starts: Starts, report: ReportFault
    ) -> None:
        self.announcer = (Announcer if store.settings.tells_pods else SilentAnnouncer)(store)
        self.intake = Intake(store, placer, report, self.announcer.has_told, self._share_failure)
        self.rations = Rations(store, self.intake, report)
        self.reviews = Reviews(placer)
        self.books = Bookkeeper(store, placer, self.intake, self.reviews)
        self.destinations = Destinations(store, placer, self.intake, self.books)
        self.notice = self.books.notice
        self._store = store
        self._placer = placer
        self._starts = starts
        self._jobs = Jobs(store)
        self._reservations = store.reservations

    def commit(
        self, job: Job, members: Sequence[PendingPod], outcome: Outcome, work: int
    ) -> list[Decision]:
        had_room = bool(members[0].nominees)
        withdrawn = self.books.withdraw(self.books.superseded(job, outcome))
        if job.gang:
            is_stranded = isinstance(outcome, Waiting) and outcome.is_stranded
            self.notice(self._store.mark_stranded(job.gang.name, stranded=is_stranded))
        if isinstance(outcome, Place):
            bind = self._bind(job, outcome.assignments)
            self.books.notice_withdrawn(self.books.opened(withdrawn, outcome), has_ended=had_room)
            if self._reservations:
                self.books.stop_yielding(members[0], outcome.assignments)
                self.books.displace_outranked(members[0].job, outcome.assignments)
            return [bind]
        has_ousted = self.books.reserve(job, members, outcome)
        freed = self.books.opened(withdrawn, outcome)
        evictions = self._evict(outcome) if isinstance(outcome, Preempt) else []
        had_hold = had_room and not members[0].nominated_node
        self.books.notice_withdrawn(freed, has_ended=had_hold and isinstance(outcome, Preempt))
        if isinstance(outcome, Preempt):
            self.books.stop_yielding(members[0], outcome.assignments)
            taken = [*outcome.assignments, *outcome.destinations]
            has_ousted |= self.books.displace_outranked(members[0].job, taken)
        if outcome.assignments:
            self.destinations.recheck()
        if had_room or outcome.assignments:
            members = self._with_reservations(job, members)
        stale = () if isinstance(outcome, Preempt) else job.uids
        unneeded = deallocations(self._store, self._placer.cluster, stale)
        waits = self._park(job, members, outcome, work)
        if had_room and isinstance(outcome, Blocked):  # it may stand better than its victim did
            self.books.restate_room(job.name)
        # All that is in its way may be a reservation that it ended, or an earlier hold's guest.
        is_new_hold = isinstance(outcome, Reserve) and not had_hold
        if has_ousted or (is_new_hold and overrunners(self._placer, members[0])):
            self.intake.queue.wake_job(job.name)
        return [*evictions, *unneeded, *waits]

    def revise_hold(self, job: Job, members: Sequence[PendingPod], outcome: Reserve) -> None:
        names, queued = self._placer.cluster.nodes.names, self.intake.queue.jobs[job.name]
        old = self._reservations.owned_by(job.name).values()
        before = {(e.room.pod.uid, e.room.node, e.terms) for e in old}
        after = {(e.pod.uid, names[row], hold_terms(e, outcome)) for e, row in outcome.assignments}
        self.intake.queue.revise(queued.job_class, outcome)
        self._reservations.histories[job.name] = outcome.history
        if before != after:
            withdrawn = self.books.withdraw(job.uids)
            if self.books.reserve(job, members, outcome):
                self.intake.queue.wake_job(job.name)
            self.books.notice_withdrawn(self.books.opened(withdrawn, outcome))
            self.announcer.tell_soon([queued])

    def expel(self, job: Expulsion) -> Expel:
        return Expel(self._mark_evicted(job.pods), job.rule, job.reason)

    def defer(self, job: QueuedJob) -> list[Decision]:
        """For an attempt out of turn that would have taken what may be due to others."""
        queue = self.intake.queue
        queue.defer(job.job_class)
        uids = [uid for each in queue.take_untried(job.job_class) for uid in each.uids]
        return [*self.announcer.tell_pods(uids, Account(Reason.WAITING_FOR_TURN, (NotItsTurn(),)))]

    def fail(self, uids: Sequence[str], message: str) -> list[Decision]:
        """For an error, which is retried after a back-off whatever happens in the cluster."""
        for uid in uids:
            self.intake.back_off(uid)
        return [*self.announcer.tell_pods(uids, Account(Reason.ERROR, (Verbatim(message),)))]

    def stopped_waiting(self, uid: str) -> None:
        self.intake.remove(uid)
        self.intake.forget_errors(uid)
        self.announcer.forget(uid)
        self.rations.forget(uid)
        self._reservations.histories.pop(uid, None)
        if self._reservations.get(uid):
            self.books.release([uid])

    def gang_changed(self, name: str) -> None:
        self.intake.gang_changed(name)
        self.books.restate_room(name)
        if not ((gang := self._store.gangs.get(name)) and gang.waiting):
            self._reservations.histories.pop(name, None)

    def restate(self) -> bool:
        """Whom a reservation keeps out must follow its job's standing.

        Returns whether there is more to settle before the next attempt.
        """
        if not self.intake.queue.has_stale_standings:
            return False
        owners = (each.head.name for each in self.intake.queue.restate() if each.sample.nominees)
        return sum(map(self.books.restate_room, owners)) > 0 or self.intake.queue.is_restating

    def _bind(self, job: Job, assignments: Sequence[Assignment]) -> Bind:
        placements, events, gang, note = [], [], job.whole_gang, {}
        if gang and job.status:
            note = self._starts.begin(gang, job.status.facts.min_available)
        moved_at = max(self._store.places.moved_at(each.pod) for each, _ in assignments)
        if self._store.now < moved_at + REST_SECONDS:
            note[MOVED_ANNOTATION] = Moved(math.ceil(moved_at)).encode()
        for pending, row, later in with_later(assignments):
            assigned = self._placer.assigned(pending, row, later)
            events.append(self._store.assume(assigned))
            self.intake.remove(pending.pod.uid)
            self.announcer.forget(pending.pod.uid)
            self.rations.forget(pending.pod.uid)
            self.books.admit_guest(pending, assigned.node)
            best, choice = pending.choice or (None, None)
            choice = choice if best == row else Choice(Grounds.GANG)
            queue = assigned.standing.queue
            placements.append(
                Placement(pending.pod, assigned.node, assigned.allocations, queue, choice)
            )
        self._reservations.histories.pop(job.name, None)
        if gang:
            self.intake.queue.remove(job.name)
            self._store.note_gang_change(gang.name)  # its spare members now go one by one
        elif job.gang:
            self.intake.queue.changed((Subject.GANG, job.gang.name))
        self.notice(events)
        return Bind(tuple(placements), self._store.bundle.hash, gang.name if gang else None, note)

    def _evict(self, outcome: Preempt) -> list[Decision]:
        if not (victims := outcome.victims):
            return []
        preemptor, placements = outcome.assignments[0][0], self._mark_evicted(victims)
        causes = tuple(each.cause for each in outcome.disruptions for _ in each.pods)
        queue, is_for_gang = preemptor.standing.queue, preemptor.gang.name is not None
        return [Evict(placements, preemptor.pod, causes, queue, is_for_gang)]

    def _mark_evicted(self, victims: Sequence[AssignedPod]) -> tuple[Placement, ...]:
        store, placements = self._store, []
        for each in victims:
            uid, grace = each.pod.uid, store.settings.shortened_grace(each)
            placement = Placement(each.pod, each.node, queue=each.standing.queue, grace=grace)
            if kept := self._reservations.get(stand_in_uid(uid)):
                store.places.note_move(uid, store.now)
                placement = replace(placement, destination=kept.room.node)
            placements.append(placement)
        for each in victims:
            self.notice(store.mark_evicted(each.pod.uid, evicted=True))
        return tuple(placements)

    def _with_reservations(self, job: Job, tried: Sequence[PendingPod]) -> list[PendingPod]:
        """The members as they now are, in the order that the outcome's account goes by."""
        by_uid = {each.pod.uid: each for each in self._jobs.members(job)}
        members = [by_uid[each.pod.uid] for each in tried]
        for member in members:
            member.overrunners = tried[0].overrunners
        return members

    def _park(
        self, job: Job, members: Sequence[PendingPod], outcome: Waiting, work: int
    ) -> Sequence[Decision]:
        queue, announcer = self.intake.queue, self.announcer
        # The failure is that of the job as it is now, which may no longer be like its old class.
        shape = job.name if outcome.account.is_personal else self._jobs.shape(job, members)
        queued = queue.add(job.name, job.uids, members, shape, untried=False)
        waits = announcer.failed(queued, outcome, queue.take_untold(queued.job_class))
        is_incomplete = outcome.account.reason is Reason.WAITING_FOR_GANG
        if is_incomplete and announcer.is_behind(queued, outcome):
            again = Dependencies(retry_at=self._store.now + HEAD_COUNT_SECONDS)
            outcome = outcome.depending_on(again)
        queue.park(queued, outcome, work)
        return waits

    def _share_failure(self, job: QueuedJob) -> None:
        """The job has joined a class whose failure stands for now, so it gets no attempt."""
        self.announcer.tell_soon(self.intake.queue.take_untold(job.job_class))
