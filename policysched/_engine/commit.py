"""The one place where a plan changes the engine's state, and becomes decisions."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from policysched._engine.decisions import Bind, Decision, Evict, Placement, Reason, ReportFault
from policysched._engine.outcomes import Failure, Plan
from policysched._engine.planning.holds.holding import HoldPlan, Holds
from policysched._engine.planning.overtaken import overtaken_beside
from policysched._engine.planning.placement.placer import Assignment, Placer, with_later
from policysched._engine.reporting.news import HEAD_COUNT_SECONDS, Announcer, SilentAnnouncer
from policysched._engine.state.claims import deallocations
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import may_evict
from policysched._engine.state.reservations import Nomination
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import QueuedJob
from policysched._engine.waiting.intake import Intake
from policysched._model import AssignedPod, Choice, Event, Grounds, View
from policysched._plugins import uses_devices

_NOT_ITS_TURN = "it fits only on room that must first be offered to the pods ahead of it"


class Applier:
    def __init__(
        self, store: PodStore, placer: Placer, holds: Holds, starts: Starts, report: ReportFault
    ) -> None:
        self._starts = starts
        announcer = Announcer if store.settings.tells_pods else SilentAnnouncer
        self.announcer = announcer(store, placer.cluster)
        self.intake = Intake(store, placer, report, self.announcer.has_told, self._share_failure)
        self._store = store
        self._placer = placer
        self._jobs = Jobs(store, placer)
        self._holds = holds
        # Each queue's latest holder, with its spare members, since they too decide its standing.
        self._holding: dict[str | None, Sequence[PendingPod]] = {}

    def apply(
        self, job: Job, members: Sequence[PendingPod], plan: Plan, work: int
    ) -> list[Decision]:
        withdrawn, freed = self._withdraw(job, plan)
        if not isinstance(plan, Failure):
            bind = self._bind(job, plan)
            self.notice(freed)
            return [bind]
        has_ousted = self._nominate(job, members, plan)
        evictions = self._evict(plan)
        self.notice(freed)
        if withdrawn or room_taken_by(plan):
            members = self._jobs.members(job)  # they know their nominations
        stale = () if plan.nominated else job.uids
        unneeded = deallocations(self._store, self._placer.cluster, stale)
        waits = self._park(job, members, plan, work)
        if has_ousted:  # the hold that it has replaced may have been all that was in its way
            self.intake.queue.wake_job(job.name)
        return [*evictions, *unneeded, *waits]

    def move_hold(self, job: Job, members: Sequence[PendingPod], hold: HoldPlan) -> None:
        failure = Failure(Reason.UNSCHEDULABLE, "", hold=hold)
        _, freed = self._withdraw(job, failure)
        self._nominate(job, members, failure)
        self.notice(freed)
        self.intake.queue.wake_job(job.name)

    def adopt_hold(self, held: Sequence[Assignment], latest_start: float) -> None:
        """One that another engine has decided on."""
        sample = held[0][0]
        self._holding[sample.standing.queue] = self._jobs.members(self._jobs.of_pod(sample.pod.uid))
        for pending, row in held:
            assigned = self._placer.assigned(pending, row)
            self._placer.nominator.add(Nomination(assigned, pending.precedence, True, latest_start))

    def defer(self, job: QueuedJob) -> list[Decision]:
        """For an attempt out of turn that would have taken what may be due to others."""
        queue = self.intake.queue
        queue.defer(job.job_class)
        uids = [uid for each in queue.take_untried(job.job_class) for uid in each.uids]
        return [*self.announcer.tell_pods(uids, Reason.WAITING_FOR_TURN, _NOT_ITS_TURN)]

    def fail(self, uids: Sequence[str], message: str) -> list[Decision]:
        """For an error, which is retried after a back-off whatever happens in the cluster."""
        for uid in uids:
            self.intake.back_off(uid)
        return [*self.announcer.tell_pods(uids, Reason.ERROR, message)]

    def notice(self, events: Sequence[Event]) -> None:
        if events:
            self._holds.notice(events)
            self.intake.queue.notice(events)

    def withdraw_overtaken(self, pending: PendingPod) -> bool:
        """Whether any nomination beside this pod's own had lost its room."""
        found = False
        for job in overtaken_beside(self._placer, self._jobs, pending):
            self.notice(self._placer.nominator.withdraw(job.uids))
            self.intake.queue.wake_job(job.name)
            found = True
        return found

    def queue_changed(self, name: str) -> None:
        """A hold lasts long, so whom it keeps out must follow its gang's standing."""
        nominator = self._placer.nominator
        if name in nominator.holders:
            members = self._holding[name]
            precedence = self._store.precedence_now(name, members)
            self.notice(nominator.restate((each.pod.uid for each in members), precedence))
        else:
            self._holding.pop(name, None)
        self.intake.queue.queue_changed(name)

    def _bind(self, job: Job, assignments: list[Assignment]) -> Bind:
        placements, events, gang, note = [], [], job.whole_gang, {}
        if gang and job.status:
            note = self._starts.begin(gang, job.status.facts.min_available)
        for pending, row, later in with_later(assignments):
            assigned = self._placer.assigned(pending, row, later)
            events.append(self._store.assume(assigned))
            self.intake.remove(pending.pod.uid)
            self.announcer.forget(pending.pod.uid)
            best, choice = pending.choice or (None, None)
            choice = choice if best == row else Choice(Grounds.GANG)
            queue = assigned.standing.queue
            placements.append(
                Placement(pending.pod, assigned.node, assigned.allocations, queue, choice)
            )
        if gang:
            self._holds.reset(gang)
            self.intake.queue.remove(job.name)
            self._store.note_gang_change(gang.name)  # its spare members now go one by one
        self.notice(events)
        return Bind(tuple(placements), self._store.bundle.hash, gang.name if gang else None, note)

    def _withdraw(self, job: Job, plan: Plan) -> tuple[list[Event], list[Event]]:
        """The job's nominations: all of them, and those whose room the plan leaves to others."""
        kept = {(e.pod.uid, row) for e, row in room_taken_by(plan) if not self._now_borrows(e)}
        if isinstance(plan, Failure) and plan.hold and self._opens_to_backfill(job, plan.hold):
            kept = set()
        withdrawn = self._placer.nominator.withdraw(job.uids)
        return withdrawn, [e for e in withdrawn if (e.pods[0].uid, e.node_row) not in kept]

    def _now_borrows(self, pending: PendingPod) -> bool:
        """If so, the room that it was nominated to as a guaranteed pod can now be reclaimed."""
        old = self._placer.nominator.get(pending.pod.uid)
        return bool(old and pending.precedence.borrowing > old.precedence.borrowing)

    def _opens_to_backfill(self, job: Job, hold: HoldPlan) -> bool:
        own = filter(None, map(self._placer.nominator.get, job.uids))
        return any(each.latest_start < hold.latest_start for each in own)

    def _nominate(self, job: Job, members: Sequence[PendingPod], failure: Failure) -> bool:
        """Returns whether another gang has lost its hold."""
        placer, nominator, queue = self._placer, self._placer.nominator, self.intake.queue
        sample = members[0]
        if job.gang and failure.hold:
            self._holds.record(job.gang, sample.standing.queue, failure.hold)
        elif job.gang and not job.is_ready:
            self._holds.reset(job.gang)
        rivals = {nominator.holders.get(sample.standing.queue)} if failure.held else set()
        for _, row in room_taken_by(failure):
            for other in filter(
                None, map(nominator.get, nominator.on_node(placer.cluster.nodes.names[row]))
            ):
                if failure.held and other.is_hold:
                    rivals.add(other.assigned.gang)
                elif failure.nominated and may_evict(sample.precedence, other.precedence):
                    queue.wake_pod(other.assigned.pod.uid)  # it may have lost its room
        ousted = list(filter(None, map(self._store.gangs.get, sorted(filter(None, rivals)))))
        for rival in ousted:
            self.notice(nominator.withdraw(rival.waiting))
            queue.wake_job(rival.name)
        if failure.held:
            self._holding[sample.standing.queue] = members
        start = failure.hold.latest_start if failure.hold else -math.inf
        for pending, assigned in self._as_nominees(failure):
            if failure.nominated:
                precedence, view = sample.precedence, placer.actual
                nominator.add(Nomination.of_preemptor(pending, assigned, precedence, view))
            else:
                nominator.add(Nomination(assigned, pending.precedence, True, start))
        return bool(ousted)

    def _as_nominees(self, failure: Failure) -> Iterator[tuple[PendingPod, AssignedPod]]:
        """Each must be nominated before the next is read. Devices are those that will be free."""
        placer, cluster = self._placer, self._placer.cluster
        pods, siblings = cluster.pods, list[int]()
        for pending, row, later in with_later(room_taken_by(failure)):
            view = None
            if uses_devices(pending.pod):
                going = pods.counted & ((pods.leaving() > 0) | bool(failure.held))
                going[list(map(cluster.row_of, failure.victims))] = True
                ahead = np.union1d(placer.nominator.ahead_of(pending), siblings).astype(np.intp)
                view = View(cluster, added=ahead, hidden=np.flatnonzero(going))
            with cluster.devices.anticipating():
                assigned = placer.assigned(pending, row, later, view)
            yield pending, assigned
            siblings.append(cluster.nominated_row(pending.pod.uid))

    def _evict(self, failure: Failure) -> list[Decision]:
        victims = [
            each
            for each in filter(None, map(self._placer.cluster.placed, failure.victims))
            if not (each.pod.terminating and each.pod.preempted)
        ]
        if not victims:
            return []
        preemptor, grace_of = failure.nominated[0][0], self._store.settings.shortened_grace
        for victim in victims:
            self.notice(self._store.mark_evicted(victim.pod.uid, evicted=True))
        return [
            Evict(
                tuple(
                    Placement(each.pod, each.node, queue=each.standing.queue, grace=grace_of(each))
                    for each in victims
                ),
                preemptor.pod,
                causes=tuple(failure.cause_for(each) for each in victims),
                queue=preemptor.standing.queue,
            )
        ]

    def _park(
        self, job: Job, members: Sequence[PendingPod], failure: Failure, work: int
    ) -> Sequence[Decision]:
        queue, announcer = self.intake.queue, self.announcer
        is_shared = not failure.is_personal and (job.whole_gang is None or failure.message_for)
        # The failure is that of the job as it is now, which may no longer be like its old class.
        shape = self._jobs.shape(job, members) if is_shared else job.name
        queued = queue.add(job.name, job.uids, members, shape, untried=False)
        untold = queue.take_untold(queued.job_class)
        if failure.hold:
            self._start_hold_clocks(untold)
        waits = announcer.failed(queued, failure, untold)
        if failure.reason is Reason.WAITING_FOR_GANG and announcer.is_behind(queued, failure):
            failure.retry_at = min(failure.retry_at, self._store.now + HEAD_COUNT_SECONDS)
        queue.park(queued, failure, work)
        return waits

    def _share_failure(self, job: QueuedJob) -> None:
        """The job has joined a class whose failure stands for now, so it gets no attempt."""
        untold = self.intake.queue.take_untold(job.job_class)
        self._start_hold_clocks(untold)
        self.announcer.tell_soon(untold)

    def _start_hold_clocks(self, jobs: Iterable[QueuedJob]) -> None:
        for gang in filter(None, (self._store.gangs.get(each.name) for each in jobs)):
            self._holds.start_clock(gang, self._store.now)


def room_taken_by(plan: Plan) -> Sequence[Assignment]:
    return [*plan.nominated, *plan.held] if isinstance(plan, Failure) else plan
