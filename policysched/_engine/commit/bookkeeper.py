"""Adds and withdraws reservations, and tells the waiting jobs of the room that this opens."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from policysched._engine.commit.terms import destination_terms, hold_terms, lets_in_more
from policysched._engine.dependencies import Subject
from policysched._engine.outcomes import Blocked, Outcome, Preempt, Reserve, Waiting
from policysched._engine.planning.placement.placer import Placer, with_later
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.precedence import Precedence, may_evict, rank_of
from policysched._engine.state.reservations import HoldHistory, Reservation, Terms
from policysched._engine.state.stand_ins import is_stand_in
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.hold_line import Reviews
from policysched._engine.waiting.intake import Intake
from policysched._model import (
    AssignedPod,
    Event,
    View,
    claim_keys,
    device_choices,
)
from policysched._plugins import room_for, uses_devices


class Bookkeeper:
    def __init__(self, store: PodStore, placer: Placer, intake: Intake, reviews: Reviews) -> None:
        self._store = store
        self._placer = placer
        self._intake = intake
        self._reviews = reviews
        self._jobs = Jobs(store)
        self._reservations = store.reservations

    def notice(self, events: Sequence[Event]) -> None:
        if events:
            for event in events:
                self._reviews.notice(event)
            self._intake.queue.notice(events)

    def keep(self, room: AssignedPod) -> None:
        """Reserves room that no attempt of ours has just chosen."""
        self.adopt(Reservation(room, Terms(Precedence.of(room))))

    def adopt(self, reservation: Reservation) -> None:
        self.release([reservation.room.pod.uid])
        self._reservations.add(reservation)

    def release(self, uids: Iterable[str]) -> None:
        self.notice_withdrawn([event for _, event in self.withdraw(uids)])

    def reserve(self, job: Job, members: Sequence[PendingPod], outcome: Waiting) -> bool:
        """Returns whether another job has lost its hold."""
        reservations, sample = self._reservations, members[0]
        if isinstance(outcome, Reserve | Blocked) and outcome.history:
            reservations.histories[sample.job] = outcome.history
        elif not job.is_ready and (old := reservations.histories.get(sample.job)):
            reservations.histories[sample.job] = HoldHistory(guests=old.guests)
        rivals = self._rival_holders(sample, outcome) if isinstance(outcome, Reserve) else []
        for rival in rivals:
            self.release(reservations.owned_by(rival))
            self._intake.queue.wake_job(rival)
        is_counting = isinstance(outcome, Preempt) and self._store.bundle.has_queues
        counted = reservations.holds_counted_by(sample) if is_counting else frozenset()
        destinations = (
            dict(destination_terms(self._store, outcome)) if isinstance(outcome, Preempt) else {}
        )
        for pending, room in self._rooms(outcome):
            precedence = pending.precedence._replace(priority=sample.precedence.priority)
            if isinstance(outcome, Reserve):
                terms = hold_terms(pending, outcome)
            elif destination := destinations.get(pending.pod.uid):
                terms = destination
            else:
                terms = Terms.of_preemptor(pending, precedence, self._store.view)
                terms = terms._replace(counted_holds=counted)
                if room.node not in sample.cleared_nodes:
                    terms = terms._replace(yields_to=reservations.hold_ahead(pending, room.node))
            reservations.add(Reservation(room, terms))
            self._intake.queue.wakeups.hold_line.look_again()  # it may have filled a limit
        if isinstance(outcome, Reserve):
            self._put_behind_nominees(outcome)
        return bool(rivals)

    def superseded(self, job: Job, outcome: Outcome) -> Iterable[str]:
        """A destination outlasts the attempts that come before its pod can start."""
        destinations = self._reservations.destinations
        if not destinations or isinstance(outcome, Preempt | Reserve):
            return job.uids
        placed = {each.pod.uid for each, _ in outcome.assignments}
        return [uid for uid in job.uids if uid in placed or uid not in destinations]

    def withdraw(self, uids: Iterable[str]) -> list[tuple[Reservation, Event]]:
        withdrawn = []
        for each in filter(None, map(self._reservations.get, list(uids))):
            withdrawn.append((each, self._reservations.withdraw(each)))
            if each.terms.is_hold:
                self._intake.queue.wakeups.hold_line.hold_changed(each.slot)
        return withdrawn

    def notice_withdrawn(self, freed: Sequence[Event], *, has_ended: bool = False) -> None:
        """With `has_ended`, a reservation was taken up or is a hold no more. That frees no room."""
        self.notice(freed)
        if freed or has_ended:
            self._intake.queue.changed((Subject.RESERVATIONS, None))

    def opened(self, withdrawn: list[tuple[Reservation, Event]], outcome: Outcome) -> list[Event]:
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
                pending is None or has_other_devices or lets_in_more(old.terms, pending, outcome)
            )

        return [event for old, event in withdrawn if not is_kept(old, event.node_row)]

    def displace_outranked(self, owner: str, taken: Sequence[Assignment]) -> bool:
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

    def stop_yielding(self, taker: PendingPod, taken: Sequence[Assignment]) -> None:
        """Where a job has taken held room, no nominee is to evict a second time for the hold."""
        beside, row_of = self._beside(taken), self._placer.cluster.nominated_row
        if not (yielding := [(each, hold) for each in beside if (hold := each.terms.yields_to)]):
            return
        ahead = self._reservations.ahead_of(taker)
        passed = {
            e.owner for e in beside if e.terms.is_hold and row_of(e.room.pod.uid) not in ahead
        }
        for each, hold in yielding:
            if each.owner != taker.job and hold.owner in passed:
                self.adopt(each.without_yielding())

    def restate_room(self, owner: str) -> bool:
        reservations, jobs = self._reservations, self._intake.queue.jobs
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

    def admit_guest(self, pending: PendingPod, node: str) -> None:
        """A pod that backfills held room is held to the time limit that it has now."""
        histories, ends_by = self._reservations.histories, pending.now + pending.runs_for
        for each in self._reservations.on_node(node).values():
            if ends_by <= each.terms.latest_start and (history := histories.get(each.owner)):
                guests = {**history.guests, pending.pod.uid: pending.runs_for}
                histories[each.owner] = history._replace(guests=guests)
                return

    def _put_behind_nominees(self, hold: Reserve) -> None:
        """They made room for a hold as it was, so where it has grown it counts as a later one."""
        for each in self._beside(hold.assignments):
            was, now = each.terms.yields_to, self._reservations.hold_on(each.room.node)
            if was and now and now.members > was.members:
                self.adopt(each.without_yielding())
                for name in (each.owner, each.room.pod.uid):
                    self._intake.queue.wake_job(name)

    def _rival_holders(self, sample: PendingPod, outcome: Reserve) -> list[str]:
        rivals = {each.owner for each in self._beside(outcome.assignments) if each.terms.is_hold}
        return sorted(rivals.union(self._reservations.holders_ousted_by(sample)))

    def _beside(self, assignments: Sequence[Assignment]) -> list[Reservation]:
        names, on_node = self._placer.cluster.nodes.names, self._reservations.on_node
        rows = dict.fromkeys(row for _, row in assignments)
        return [each for row in rows for each in on_node(names[row]).values()]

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
