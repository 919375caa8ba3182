"""One scheduling cycle: catch up with what events have put off, then try the next job."""

import math
from dataclasses import replace

from policysched._engine.commit.committer import Committer
from policysched._engine.decisions import Decision, Fault, ReportFault, internal_error
from policysched._engine.outcomes import Outcome, Place, Preempt, Reserve
from policysched._engine.planning.holds.holding import review_hold
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.planner import Planner
from policysched._engine.state.breaks import Breaks
from policysched._engine.state.claims import recount
from policysched._engine.state.job import Jobs
from policysched._engine.state.reach import pools_with_gpus
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.expulsions import Expulsions
from policysched._engine.waiting.protection import Protections
from policysched._engine.waiting.scheduling import Turn
from policysched._model import Mask

_GANGS_PER_STEP, _JOBS_PER_STEP = 64, 1000


class Cycle:
    def __init__(self, store: PodStore, placer: Placer, report: ReportFault) -> None:
        self.attempts = 0
        self.protections = Protections(placer)
        self.starts = Starts(store, store.cluster, store.settings.release_after)
        self.expulsions = Expulsions(store, placer)
        self.breaks = Breaks(store, self.starts)
        self.planner = Planner(store, placer, self.starts, self.breaks)
        self.committer = Committer(store, placer, self.starts, report)
        self._store = store
        self._placer = placer
        self._cluster = store.cluster
        self._jobs = Jobs(store)
        self._report = report
        self._intake, self._announcer = self.committer.intake, self.committer.announcer
        self._notice = self.committer.notice

    def run(self) -> list[Decision] | None:
        """Returns None when there is nothing to do."""
        # Gangs are looked at only now, so that a thousand arrivals cost one pass over the gang.
        intake, queue = self._intake, self._intake.queue
        if self._store.quota.oversized.notices:
            return [self._store.quota.oversized.notices.popleft()]
        self.settle_devices()
        self._notice(self._store.review_victims())
        self.committer.destinations.expire()
        for _ in range(_GANGS_PER_STEP):
            if (name := self._store.take_changed_gang()) is None:
                break
            self.committer.gang_changed(name)
            self.starts.gang_changed(name)
            if not self.breaks.gang_changed(name):
                self._notice(self._store.mark_stranded(name, stranded=False))
            if (gang := self._store.gangs.get(name)) and gang.placed:
                for queue_name in filter(None, {each.membership.queue for each in gang.kinds}):
                    self._store.quota.covers.gang_changed(queue_name, name)
        else:
            return []
        if release := next(self.starts.take_releases(), None):
            for member in release.pods:
                self._notice(self._store.mark_evicted(member.pod.uid, evicted=True))
            return [release]
        if self._has_queues():
            self.settle_queues()
            if not self._store.quota.covers.is_settled or self.committer.restate():
                return []
        if expelled := self._expel(idle=False):
            return expelled
        if not self._store.waiting:
            self.protections.forget()
        self._notice(self.protections.ended(self._store.now, idle=False))
        if review := self.committer.reviews.take_next(self._store.now):
            self._review_hold(*review)
            return []  # it may have taken as long as an attempt
        is_ranking = intake.catch_up()
        if turn := queue.next():
            return [*self._attempt(turn), *(self._announcer.take(idle=False) or ())]
        if intake.faulty:
            uid, message = intake.faulty.popitem()
            return self.committer.fail([uid], message)
        if self._store.waiting and (ended := self.protections.ended(self._store.now, idle=True)):
            self._notice(ended)
            return []
        if self._store.bundle.has_queues and self._store.quota.shares.is_idle_due():
            self.settle_queues(at_once=True)
            return []
        if expelled := self._expel(idle=True):
            return expelled
        waits = self._announcer.take(idle=True)
        return [*(waits or ())] if waits is not None or is_ranking else None

    def settle_devices(self) -> None:
        if not (self._cluster.devices.has_any or self._store.claimants.changed):
            return
        pools = pools_with_gpus(self._cluster)
        events, waiting = recount(self._store, self._cluster)
        self._notice(events)
        if pools_with_gpus(self._cluster) != pools:  # a job may stand better in such a pool
            waiting = list(self._store.waiting)
        for uid in waiting:
            if uid not in self._intake.backing_off:
                self._intake.add(uid)

    def settle_queues(self, *, at_once: bool = False) -> None:
        """With `at_once` it does all that is left, however long that takes."""
        store, queues, quota = self._store, self._cluster.queues, self._store.quota
        if not self._has_queues():
            return
        for name in list(queues.changed):
            for uid in filter(store.pods.__contains__, quota.oversized.take_forgiven(name)):
                self._notice(store.reindex(uid))
        bundle = store.bundle
        is_read = bundle.reclaims_shares or bundle.reads_shares or len(store.waiting) > 1
        redivided = quota.shares.refresh(store.now, is_read=is_read, at_once=at_once)
        if quota.covers.is_settled and not (redivided or queues.changed or quota.covers.changed):
            return
        for name in redivided:
            quota.covers.share_changed(name)
        if not quota.covers.is_settled:
            self._notice(quota.covers.settle(math.inf if at_once else _JOBS_PER_STEP))
            if not quota.covers.is_settled:
                queues.changed.update(redivided)
                return
        self._intake.queue.covers_changed(quota.take_changed_covers())
        names, queues.changed = sorted(queues.changed), set()
        quota.meter.bring_up_to_date(names, store.now)
        for name in (*names, *redivided):
            quota.queue_changed(name, has_waiting_jobs=self._intake.queue.order.has_jobs_in(name))
        self._intake.queue.queues_changed(names, redivided)

    def _expel(self, *, idle: bool) -> list[Decision]:
        due = self.expulsions.take_due(idle=idle)
        return list(map(self.committer.expel, due)) if due else []

    def _has_queues(self) -> bool:
        """Or has had, until the last of them is settled."""
        return self._store.bundle.has_queues or bool(self._cluster.queues.changed)

    def _review_hold(self, owner: str, freed: Mask | None) -> None:
        queued = self._intake.queue.jobs.get(owner)
        if queued is None or not isinstance(last := queued.job_class.outcome, Reserve):
            return
        job = self._jobs.of_pod(queued.uids[0])
        try:
            members = self._jobs.members(job)
            revised = review_hold(self._placer, job, members, last, freed)
        except Exception as error:  # its next attempt will tell
            self._report(Fault(self._store.pods[job.uids[0]], error))
            revised = None
        if revised and job.name == owner:
            self.committer.revise_hold(job, members, revised)
        else:
            self._intake.queue.wake_job(owner)

    def _attempt(self, turn: Turn) -> list[Decision]:
        placer = self._placer
        job, work = self._jobs.of_pod(turn.job.uids[0]), placer.work - placer.work_in_rounds
        if job.name != turn.job.name:  # a sibling's placement has changed how it goes
            self._intake.queue.remove(turn.job.name)
            self._intake.add(turn.job.uids[0])
            return []
        self.attempts += 1
        try:
            members = self._jobs.members(job)
            outcome = self.planner.plan(job, members)
            allowed = turn.allowed
            if allowed is not None and not all(allowed[row] for _, row in outcome.assignments):
                outcome = self.planner.plan(job, [replace(e, allowed=allowed) for e in members])
                if not isinstance(outcome, Place):
                    return self.committer.defer(turn.job)
        except Exception as error:  # one pod's fault must not stop the others
            self._report(Fault(self._store.pods[job.uids[0]], error))
            self.committer.books.release(job.uids)
            return self.committer.fail(job.uids, internal_error(error))
        if self._is_premature(turn, outcome):
            return []
        work = placer.work - placer.work_in_rounds - work  # `Rounds` paces those
        self._intake.queue.charge(turn, work, failed=not isinstance(outcome, Place))
        return self.committer.commit(job, members, outcome, work)

    def _is_premature(self, turn: Turn, outcome: Outcome) -> bool:
        """A job with a choice of pools is in line by the best one, but may get another."""
        queue = self._intake.queue
        if not outcome.assignments or len((member := outcome.assignments[0][0]).options) == 1:
            return False
        # A holder there may have lost the cover by which it keeps this job from free room.
        may_be_needless = isinstance(outcome, Preempt) and self._store.reservations.holders
        return queue.demote(turn, member.rank[0]) or bool(
            may_be_needless and queue.restate_all_first()
        )
