"""One scheduling cycle: catch up with what events have put off, then try the next job."""

from dataclasses import replace

from policysched._engine.commit import Applier, room_taken_by
from policysched._engine.decisions import Decision, Fault, ReportFault, internal_error
from policysched._engine.outcomes import Failure
from policysched._engine.planning.holds.holding import Holds
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.planner import Planner
from policysched._engine.settings import Settings
from policysched._engine.state.claims import recount
from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.job import Jobs
from policysched._engine.state.quota import usage
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.protection import Protections
from policysched._engine.waiting.scheduling import Turn

_GANGS_PER_STEP = 64


class Cycle:
    def __init__(
        self, store: PodStore, placer: Placer, settings: Settings, report: ReportFault
    ) -> None:
        self.attempts = 0
        self.protections = Protections(placer, store.gangs)
        self.starts = Starts(store, placer.cluster, settings.release_after)
        self._holds = Holds(placer, store.gangs, settings.hold_after)
        self.planner = Planner(store, placer, self._holds, self.starts)
        self.applier = Applier(store, placer, self._holds, self.starts, report)
        self._store = store
        self._placer = placer
        self._cluster = placer.cluster
        self._jobs = Jobs(store, placer)
        self._report = report
        self._intake, self._announcer = self.applier.intake, self.applier.announcer
        self._notice = self.applier.notice

    def run(self) -> list[Decision] | None:
        """Returns None when there is nothing to do."""
        # Gangs are looked at only now, so that a thousand arrivals cost one pass over the gang.
        intake, queue = self._intake, self._intake.queue
        if self._store.oversized.notices:
            return [self._store.oversized.notices.popleft()]
        self.settle_devices()
        self._notice(self._store.review_victims())
        for _ in range(_GANGS_PER_STEP):
            if (name := self._store.take_changed_gang()) is None:
                break
            intake.gang_changed(name)
            self.starts.gang_changed(name)
            if (gang := self._store.gangs.get(name)) and gang.placed:
                for queue_name in filter(None, {each.membership.queue for each in gang.kinds}):
                    self._store.guarantees.gang_changed(queue_name, name)
        else:
            return []
        if release := next(self.starts.take_releases(), None):
            for member in release.pods:
                self._notice(self._store.mark_evicted(member.pod.uid, evicted=True))
            return [release]
        self.settle_queues()
        self._notice(self.protections.ended(self._store.now, idle=False))
        if contender := self._holds.take_next_in_line(queue.first_of):
            queue.wake_job(contender)
        if mover := self._holds.take_mover(self._store.now):
            self._move_hold(mover)
            return []  # it took as long as an attempt
        is_ranking = intake.catch_up()
        if turn := queue.next():
            return [*self._attempt(turn), *(self._announcer.take(idle=False) or ())]
        if intake.faulty:
            uid, message = intake.faulty.popitem()
            return self.applier.fail([uid], message)
        if self._store.waiting and (ended := self.protections.ended(self._store.now, idle=True)):
            self._notice(ended)
            return []
        waits = self._announcer.take(idle=True)
        return [*(waits or ())] if waits is not None or is_ranking or contender else None

    def settle_devices(self) -> None:
        if not (self._cluster.devices.has_any or self._store.claims_changed):
            return
        events, waiting = recount(self._store, self._cluster)
        self._notice(events)
        for uid in waiting:
            if uid not in self._intake.backing_off:
                self._intake.add(uid)

    def settle_queues(self) -> None:
        store, queues = self._store, self._cluster.queues
        for name in list(queues.changed):
            for uid in filter(store.pods.__contains__, store.oversized.take_forgiven(name)):
                self._notice(store.reindex(uid))
        self._notice(store.guarantees.settle())
        if queues.changed:
            names, queues.changed = sorted(queues.changed), set()
            usage.bring_up_to_date(self._cluster, names, self._store.now)
            for name in names:
                self.applier.queue_changed(name)

    def _move_hold(self, gang: Gang) -> None:
        if (queued := self._intake.queue.jobs.get(gang.name)) is None:
            return
        job = self._jobs.of_pod(queued.uids[0])
        try:
            members = self._jobs.members(job)
            hold = self.planner.move_hold(job, members)
        except Exception as error:  # the hold stays where it is
            self._report(Fault(self._store.pods[job.uids[0]], error))
            return
        if hold:
            self.applier.move_hold(job, members, hold)

    def _attempt(self, turn: Turn) -> list[Decision]:
        job, work = self._jobs.of_pod(turn.job.uids[0]), self._placer.work
        if job.name != turn.job.name:  # a sibling's placement has changed how it goes
            self._intake.queue.remove(turn.job.name)
            self._intake.add(turn.job.uids[0])
            return []
        self.attempts += 1
        try:
            members = self._jobs.members(job)
            plan = self.planner.plan(job, members)
            lacks_room = isinstance(plan, Failure) and (plan.victims or not plan.nominated)
            if lacks_room and self.applier.withdraw_overtaken(members[0]):
                plan = self.planner.plan(job, members)
            allowed = turn.allowed
            if allowed is not None and not all(allowed[row] for _, row in room_taken_by(plan)):
                plan = self.planner.plan(job, [replace(each, allowed=allowed) for each in members])
                if isinstance(plan, Failure):
                    return self.applier.defer(turn.job)
        except Exception as error:  # one pod's fault must not stop the others
            self._report(Fault(self._store.pods[job.uids[0]], error))
            self._notice(self._placer.nominator.withdraw(job.uids))
            return self.applier.fail(job.uids, internal_error(error))
        work = self._placer.work - work
        self._intake.queue.charge(turn, work, failed=isinstance(plan, Failure))
        return self.applier.apply(job, members, plan, work)
