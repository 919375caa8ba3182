"""The one place where an outcome changes the engine's state, and becomes decisions.

Nothing else writes to the ledger of reservations.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from policysched._engine.decisions import (
    Bind,
    Cause,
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
from policysched._engine.state.precedence import Precedence, may_evict, rank_of
from policysched._engine.state.reservations import HoldHistory, Reservation, Terms
from policysched._engine.state.stand_ins import handed_to, is_stand_in, stand_in_uid
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import QueuedJob
from policysched._engine.waiting.hold_line import Reviews
from policysched._engine.waiting.intake import Intake
from policysched._model import (
    MOVED_ANNOTATION,
    AssignedPod,
    Choice,
    Event,
    Grounds,
    Moved,
    View,
    claim_keys,
    device_choices,
)
from policysched._plugins import room_for, uses_devices

_REPLACEMENT_SECONDS = 120.0  # that a controller may take, once its pod has gone


class Committer:
    def __init__(
        self, store: PodStore, placer: Placer, starts: Starts, report: ReportFault
    ) -> None:
        self.announcer = (Announcer if store.settings.tells_pods else SilentAnnouncer)(store)
        self.intake = Intake(store, placer, report, self.announcer.has_told, self._share_failure)
        self.rations = Rations(store, self.intake, report)
        self.reviews = Reviews(placer)
        self._store = store
        self._placer = placer
        self._starts = starts
        self._jobs = Jobs(store)
        self._reservations = store.reservations

    # Outcomes

    def commit(
        self, job: Job, members: Sequence[PendingPod], outcome: Outcome, work: int
    ) -> list[Decision]:
        had_room = bool(members[0].nominees)
        withdrawn = self._withdraw(self._superseded(job, outcome))
        if job.gang:
            is_stranded = isinstance(outcome, Waiting) and outcome.is_stranded
            self.notice(self._store.mark_stranded(job.gang.name, stranded=is_stranded))
        if isinstance(outcome, Place):
            bind = self._bind(job, outcome.assignments)
            self._notice_withdrawn(self._opened(withdrawn, outcome), has_ended=had_room)
            if self._reservations:
                self._stop_yielding(members[0], outcome.assignments)
                self._displace_outranked(members[0].job, outcome.assignments)
            return [bind]
        has_ousted = self._reserve(job, members, outcome)
        freed = self._opened(withdrawn, outcome)
        evictions = self._evict(outcome) if isinstance(outcome, Preempt) else []
        had_hold = had_room and not members[0].nominated_node
        self._notice_withdrawn(freed, has_ended=had_hold and isinstance(outcome, Preempt))
        if isinstance(outcome, Preempt):
            self._stop_yielding(members[0], outcome.assignments)
            taken = [*outcome.assignments, *outcome.destinations]
            has_ousted |= self._displace_outranked(members[0].job, taken)
        if had_room or outcome.assignments:
            members = self._with_reservations(job, members)
        stale = () if isinstance(outcome, Preempt) else job.uids
        unneeded = deallocations(self._store, self._placer.cluster, stale)
        waits = self._park(job, members, outcome, work)
        # All that is in its way may be a reservation that it ended, or an earlier hold's guest.
        is_new_hold = isinstance(outcome, Reserve) and not had_hold
        if has_ousted or (is_new_hold and overrunners(self._placer, members[0])):
            self.intake.queue.wake_job(job.name)
        return [*evictions, *unneeded, *waits]

    def revise_hold(self, job: Job, members: Sequence[PendingPod], outcome: Reserve) -> None:
        names, queued = self._placer.cluster.nodes.names, self.intake.queue.jobs[job.name]
        old = self._reservations.owned_by(job.name).values()
        before = {(e.room.pod.uid, e.room.node, e.terms) for e in old}
        after = {(e.pod.uid, names[row], _hold_terms(e, outcome)) for e, row in outcome.assignments}
        self.intake.queue.revise(queued.job_class, outcome)
        self._reservations.histories[job.name] = outcome.history
        if before != after:
            withdrawn = self._withdraw(job.uids)
            if self._reserve(job, members, outcome):
                self.intake.queue.wake_job(job.name)
            self._notice_withdrawn(self._opened(withdrawn, outcome))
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

    # Events

    def notice(self, events: Sequence[Event]) -> None:
        if events:
            for event in events:
                self.reviews.notice(event)
            self.intake.queue.notice(events)

    def keep(self, room: AssignedPod) -> None:
        """Reserves room that no attempt of ours has just chosen."""
        self.adopt(Reservation(room, Terms(Precedence.of(room))))

    def adopt(self, reservation: Reservation) -> None:
        self.release([reservation.room.pod.uid])
        self._reservations.add(reservation)

    def hand_over(self, uid: str) -> None:
        """A waiting pod that replaces a victim gets the destination that a stand-in has kept."""
        gang = self._store.waiting[uid].gang
        if kept := self._reservations.stand_in_for(self._store.pods[uid], gang):
            self._reservations.withdraw(kept)
            self._reservations.add(Reservation(handed_to(kept.room, uid, gang), kept.terms))
            self._store.places.note_move(uid, self._store.now)

    def resume_move(self, victim: AssignedPod, row: int, heir: str | None) -> None:
        """For a victim of an earlier leader's. `heir` replaces it, and is on or nominated to `row`.

        The nominations of a gang that starts again are destinations too.
        """
        reservations, expires = self._reservations, self._expiry([victim])
        if heir is None:
            [stand_in] = self._jobs.afresh([victim])[1]
            node, queue = self._placer.cluster.nodes.names[row], stand_in.standing.queue
            stand_in.standing = self._store.quota.presumed(stand_in.pod, queue, node)
            room = self._placer.assigned(stand_in, row)
            self.adopt(Reservation(room, Terms(Precedence.of(room), expires=expires)))
        for uid, (room, terms) in list(reservations.owned_by(victim.gang or heir or "").items()):
            if not (terms.is_hold or uid in reservations.destinations):
                self.adopt(Reservation(room, terms._replace(expires=expires)))
                self._store.places.note_move(uid, self._store.now)

    def end_destinations(self) -> None:
        for uid in list(self._reservations.destinations.take_due(self._store.now)):
            self.release([uid])
            if uid in self._store.waiting and uid not in self.intake.backing_off:
                self.intake.add(uid)

    def release(self, uids: Iterable[str]) -> None:
        self._notice_withdrawn([event for _, event in self._withdraw(uids)])

    def stopped_waiting(self, uid: str) -> None:
        self.intake.remove(uid)
        self.intake.forget_errors(uid)
        self.announcer.forget(uid)
        self.rations.forget(uid)
        self._reservations.histories.pop(uid, None)
        if self._reservations.get(uid):
            self.release([uid])

    def gang_changed(self, name: str) -> None:
        self.intake.gang_changed(name)
        self._restate_room(name)
        if not ((gang := self._store.gangs.get(name)) and gang.waiting):
            self._reservations.histories.pop(name, None)

    def restate(self) -> bool:
        """Whom a reservation keeps out must follow its job's standing.

        Returns whether there is more to settle before the next attempt.
        """
        if not self.intake.queue.has_stale_standings:
            return False
        owners = (each.head.name for each in self.intake.queue.restate() if each.sample.nominees)
        return sum(map(self._restate_room, owners)) > 0 or self.intake.queue.is_restating

    # The ledger

    def _superseded(self, job: Job, outcome: Outcome) -> Iterable[str]:
        """A destination outlasts the attempts that come before its pod can start."""
        destinations = self._reservations.destinations
        if not destinations or isinstance(outcome, Preempt | Reserve):
            return job.uids
        placed = {each.pod.uid for each, _ in outcome.assignments}
        return [uid for uid in job.uids if uid in placed or uid not in destinations]

    def _withdraw(self, uids: Iterable[str]) -> list[tuple[Reservation, Event]]:
        withdrawn = []
        for each in filter(None, map(self._reservations.get, list(uids))):
            withdrawn.append((each, self._reservations.withdraw(each)))
            if each.terms.is_hold:
                self.intake.queue.wakeups.hold_line.hold_changed(each.slot)
        return withdrawn

    def _notice_withdrawn(self, freed: Sequence[Event], *, has_ended: bool = False) -> None:
        """With `has_ended`, a reservation was taken up or is a hold no more. That frees no room."""
        self.notice(freed)
        if freed or has_ended:
            self.intake.queue.changed((Subject.RESERVATIONS, None))

    def _opened(self, withdrawn: list[tuple[Reservation, Event]], outcome: Outcome) -> list[Event]:
        """The events for the room that an outcome, now carried out, has opened to others."""
        if not withdrawn:
            return []
        taken = {(e.pod.uid, row): e for e, row in outcome.assignments}

        def is_kept(old: Reservation, row: int) -> bool:
            pending, new = (
                taken.get((old.room.pod.uid, row)),
                self._reservations.get(old.room.pod.uid),
            )
            has_other_devices = new and device_choices(new.room) != device_choices(old.room)
            return not (
                pending is None or has_other_devices or _lets_in_more(old.terms, pending, outcome)
            )

        return [event for old, event in withdrawn if not is_kept(old, event.node_row)]

    def _reserve(self, job: Job, members: Sequence[PendingPod], outcome: Waiting) -> bool:
        """Returns whether another job has lost its hold."""
        reservations, sample = self._reservations, members[0]
        if isinstance(outcome, Reserve | Blocked) and outcome.history:
            reservations.histories[sample.job] = outcome.history
        elif not job.is_ready and (old := reservations.histories.get(sample.job)):
            reservations.histories[sample.job] = HoldHistory(guests=old.guests)
        rivals = self._rival_holders(sample, outcome) if isinstance(outcome, Reserve) else []
        for rival in rivals:
            self.release(reservations.owned_by(rival))
            self.intake.queue.wake_job(rival)
        is_counting = isinstance(outcome, Preempt) and self._store.bundle.has_queues
        counted = reservations.holds_counted_by(sample) if is_counting else frozenset()
        destinations = (
            dict(self._destination_terms(outcome)) if isinstance(outcome, Preempt) else {}
        )
        for pending, room in self._rooms(outcome):
            precedence = pending.precedence._replace(priority=sample.precedence.priority)
            if isinstance(outcome, Reserve):
                terms = _hold_terms(pending, outcome)
            elif destination := destinations.get(pending.pod.uid):
                terms = destination
            else:
                terms = Terms.of_preemptor(pending, precedence, self._store.view)
                terms = terms._replace(counted_holds=counted)
                if room.node not in sample.cleared_nodes:
                    terms = terms._replace(yields_to=reservations.holder_ahead(pending, room.node))
            reservations.add(Reservation(room, terms))
            self.intake.queue.wakeups.hold_line.look_again()  # it may have filled a limit
        return bool(rivals)

    def _destination_terms(self, outcome: Preempt) -> Iterator[tuple[str, Terms]]:
        """By UID. The job that a pod is moved for must not take that pod's new room in turn."""
        cause = outcome.assignments[0][0].job_precedence
        for pods, why, destinations in outcome.disruptions:
            if why is Cause.RESTART:
                terms = Terms(cause, expires=self._expiry(outcome.victims))
                yield from ((e.pod.uid, terms) for e, _ in (*outcome.assignments, *destinations))
            elif why is Cause.MOVE:
                expires = self._expiry(outcome.victims)
                for each in pods:
                    own = cause if may_evict(cause, Precedence.of(each)) else Precedence.of(each)
                    yield stand_in_uid(each.pod.uid), Terms(own, expires=expires)

    def _expiry(self, victims: Iterable[AssignedPod]) -> float:
        shortened = self._store.settings.shortened_grace
        grace = max(shortened(each) or each.pod.spec.grace for each in victims)
        return self._store.now + grace + _REPLACEMENT_SECONDS

    def _rival_holders(self, sample: PendingPod, outcome: Reserve) -> list[str]:
        rivals = {each.owner for each in self._beside(outcome.assignments) if each.terms.is_hold}
        return sorted(rivals.union(self._reservations.holders_ousted_by(sample)))

    def _beside(self, assignments: Sequence[Assignment]) -> list[Reservation]:
        names, on_node = self._placer.cluster.nodes.names, self._reservations.on_node
        rows = dict.fromkeys(row for _, row in assignments)
        return [each for row in rows for each in on_node(names[row]).values()]

    def _displace_outranked(self, owner: str, taken: Sequence[Assignment]) -> bool:
        """Withdraws the nominations whose room a job has just taken, so that none is void.

        Otherwise a third nominee of the node would leave room for both, and evict a second time.
        Returns whether there was any.
        """
        cluster, ranks = self._placer.cluster, {each.precedence for each, _ in taken}
        outranked = {
            each.room.pod.uid if is_stand_in(each.room.pod.uid) else each.owner: each.room.pod.uid
            for each in self._beside(taken)
            if each.owner != owner and not each.terms.is_hold
            if any(may_evict(rank, each.terms.precedence) for rank in ranks)
        }
        has_displaced = False
        for uid in outranked.values():
            leaving = np.flatnonzero(cluster.pods.counted & (cluster.pods.leaving() > 0))
            if void := self._void_with(uid, View(cluster, hidden=leaving)):
                self.release(void)
                has_displaced = True
        return has_displaced

    def _void_with(self, uid: str, soon: View) -> Iterable[str]:
        """The UIDs of a job's reservations, if this one's room is gone."""
        cluster, reservations = self._placer.cluster, self._reservations
        if uid in self._store.waiting:
            job = self._jobs.of_pod(uid)
            nominated = [
                (member.as_in(kept.room), row)
                for member in self._jobs.members(job)
                if (row := cluster.nodes.row_of.get(member.nominated_node)) is not None
                if (kept := self._reservations.get(member.pod.uid))
            ]
            return () if self._placer.would_fit(nominated, soon) else job.uids
        if not (is_stand_in(uid) and (own := reservations.get(uid))):
            return ()
        beside = reservations.on_node(own.room.node).items()
        rows = [
            cluster.nominated_row(e) for e, other in beside if e != uid and not other.terms.is_hold
        ]
        room = room_for(own.room.pod.requests, soon.adding(np.array(rows, np.intp)))
        return () if room[cluster.nodes.row_of[own.room.node]] else reservations.owned_by(own.owner)

    def _stop_yielding(self, taker: PendingPod, taken: Sequence[Assignment]) -> None:
        """Where a job has taken held room, no nominee is to evict a second time for the hold."""
        beside, row_of = self._beside(taken), self._placer.cluster.nominated_row
        if not (yielding := [each for each in beside if each.terms.yields_to]):
            return
        ahead = self._reservations.ahead_of(taker)
        passed = {
            e.owner for e in beside if e.terms.is_hold and row_of(e.room.pod.uid) not in ahead
        }
        for each in yielding:
            if each.owner != taker.job and each.terms.yields_to in passed:
                self.adopt(Reservation(each.room, each.terms._replace(yields_to=None)))

    def _restate_room(self, owner: str) -> bool:
        reservations, jobs = self._reservations, self.intake.queue.jobs
        job = jobs.get(owner) or jobs.get(next(iter(reservations.owned_by(owner)), ""))
        if job is None or not (sample := job.job_class.sample).nominees:
            return False
        now = sample.job_precedence
        if (history := reservations.histories.get(sample.job)) and not sample.nominated_node:
            rank = rank_of(now, repairing=history.is_repairing)
            reservations.histories[sample.job] = history._replace(rank=rank)
        has_changed = False
        for room, terms in filter(None, list(map(reservations.get, sorted(sample.nominees)))):
            precedence = now._replace(priority=terms.precedence.priority)  # each member has its own
            # A nominee's victims have gone for it, so it keeps the best standing that it has had.
            is_news = terms.is_hold or precedence.level > terms.precedence.level
            if is_news and precedence != terms.precedence:
                standing = sample.standing._replace(pool=room.standing.pool, pools=None)
                self.adopt(
                    Reservation(
                        room._replace(standing=standing), terms._replace(precedence=precedence)
                    )
                )
                has_changed = True
        return has_changed

    def _rooms(self, outcome: Waiting) -> Iterator[tuple[PendingPod, AssignedPod]]:
        """Each must be reserved before the next is read. Devices are those that will be free."""
        placer, cluster = self._placer, self._placer.cluster
        pods, siblings = cluster.pods, list[int]()
        victims = outcome.victims if isinstance(outcome, Preempt) else []
        destinations = outcome.destinations if isinstance(outcome, Preempt) else []
        gone = {each.pod.uid for each in victims}
        for pending, row, later in with_later([*outcome.assignments, *destinations]):
            view = None
            if uses_devices(pending.pod):
                going = pods.counted & ((pods.leaving() > 0) | isinstance(outcome, Reserve))
                going[[cluster.row_of(each.pod.uid) for each in victims]] = True
                ahead = np.union1d(self._reservations.ahead_of(pending), siblings).astype(np.intp)
                view = View(cluster, added=ahead, hidden=np.flatnonzero(going))
            with cluster.devices.anticipating(), cluster.transaction():
                for key in claim_keys(pending.pod):  # as in the plan, victims leave it unallocated
                    for uid in filter(
                        gone.__contains__, cluster.devices.holdings.users_of(key).values()
                    ):
                        cluster.unplace(uid)
                room = placer.assigned(pending, row, later, view)
            yield pending, room
            siblings.append(cluster.nominated_row(pending.pod.uid))

    # Decisions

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
            self._admit_guest(pending, assigned.node)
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

    def _admit_guest(self, pending: PendingPod, node: str) -> None:
        """A pod that backfills held room is held to the time limit that it has now."""
        histories, ends_by = self._reservations.histories, pending.now + pending.runs_for
        for each in self._reservations.on_node(node).values():
            if ends_by <= each.terms.latest_start and (history := histories.get(each.owner)):
                guests = {**history.guests, pending.pod.uid: pending.runs_for}
                histories[each.owner] = history._replace(guests=guests)
                return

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


def _hold_terms(pending: PendingPod, outcome: Reserve) -> Terms:
    return Terms(pending.precedence, is_hold=True, latest_start=outcome.latest_start)


def _lets_in_more(old: Terms, pending: PendingPod, outcome: Outcome) -> bool:
    """Whether room that a pod keeps is open to pods that it was closed to."""
    can_be_reclaimed = pending.precedence.level < old.precedence.level
    lasts_longer = isinstance(outcome, Reserve) and outcome.latest_start > old.latest_start
    return bool(can_be_reclaimed or lasts_longer)
