"""The one place where a plan changes the engine's state, and becomes decisions."""

import math
from collections.abc import Iterable, Sequence

from policysched._engine.decisions import Bind, Decision, Evict, Placement, Reason, Wait
from policysched._engine.gangs.holds import Holds
from policysched._engine.placement.nominator import Nomination
from policysched._engine.placement.placer import Assignment, Placer
from policysched._engine.plan import Failure, Plan
from policysched._engine.planner import Job
from policysched._engine.precedence import may_evict
from policysched._engine.queue.scheduling import SchedulingQueue
from policysched._engine.queue.unschedulable import Parked
from policysched._engine.store import PodStore
from policysched._model import Event

_LONGEST_PARKED_SECONDS = 300.0  # also refreshes the counts in its message
# While a large gang is being created, telling every member of each arrival would be quadratic.
_LARGE_GANG = 16
_HEAD_COUNT_SECONDS = 2.0


class Applier:
    def __init__(
        self, store: PodStore, queue: SchedulingQueue, placer: Placer, holds: Holds
    ) -> None:
        self._store = store
        self._queue = queue
        self._placer = placer
        self._holds = holds
        self._told: dict[str, tuple[Reason, str, str]] = {}
        self._told_at: dict[str, float] = {}

    def apply(self, job: Job, plan: Plan) -> list[Decision]:
        assignments = [*plan.nominated, *plan.held] if isinstance(plan, Failure) else plan
        kept = {(pending.pod.uid, row) for pending, row in assignments}
        withdrawn = self._placer.nominator.withdraw(job.uids)
        freed = [each for each in withdrawn if (each.pods[0].uid, each.node_row) not in kept]
        if not isinstance(plan, Failure):
            bind = self._bind(job, plan)
            self.notice(freed)
            return [bind]
        self._nominate(job, plan)
        evictions = self._evict(plan)
        self.notice(freed)
        return [*evictions, *self._park(job, plan)]

    def fail(self, uids: Iterable[str], message: str) -> list[Decision]:
        """For an error, which is retried after a back-off whatever happens in the cluster."""
        waits: list[Decision] = []
        for uid in uids:
            self._queue.back_off(uid)
            waits += self._tell(uid, Failure(Reason.ERROR, message), "")
        return waits

    def notice(self, events: Iterable[Event]) -> None:
        self._queue.notice(events, self._placer.nominator)

    def has_tried(self, uid: str) -> bool:
        return uid in self._told

    def forget(self, uid: str) -> None:
        self._told.pop(uid, None)
        self._told_at.pop(uid, None)

    def _bind(self, job: Job, assignments: list[Assignment]) -> Bind:
        placements, events = [], []
        for pending, row in assignments:
            assigned = self._placer.assigned(pending, row)
            events.append(self._store.assume(assigned))
            self._queue.remove(pending.pod.uid)
            self.forget(pending.pod.uid)
            placements.append(Placement(pending.pod, assigned.node, assigned.allocations))
        if gang := job.whole_gang:
            self._holds.reset(gang)
            self._queue.gang_started(gang)
        self.notice(events)
        return Bind(tuple(placements), self._store.bundle.hash, gang.name if gang else None)

    def _nominate(self, job: Job, failure: Failure) -> None:
        placer, nominator = self._placer, self._placer.nominator
        if job.gang and failure.hold:
            self._holds.record(job.gang, failure.hold)
        elif job.gang and job.status and (job.status.problem or not job.status.complete):
            self._holds.reset(job.gang)
        if failure.held and (rival := self._store.gangs.get(nominator.holder())):
            self.notice(nominator.withdraw(rival.waiting))
            self._queue.wake(rival.name, urgently=True)
        for pending, row in failure.nominated:
            # Lesser nominees of this node may have lost their room, so they are tried again.
            for uid in list(nominator.on_node(placer.cluster.nodes.names[row])):
                if (other := nominator.get(uid)) and may_evict(pending.priority, other.priority):
                    self._queue.wake(self._queue.parking.name_of(uid), urgently=True)
        for assignments, is_hold in ((failure.nominated, False), (failure.held, True)):
            for pending, row in assignments:
                nominator.add(Nomination(placer.assigned(pending, row), pending.priority, is_hold))

    def _evict(self, failure: Failure) -> list[Decision]:
        victims = [
            Placement(each.pod, each.node)
            for each in filter(None, map(self._placer.cluster.placed, failure.victims))
            if not (each.pod.terminating and each.pod.preempted)
        ]
        for victim in victims:
            self.notice(self._store.mark_evicted(victim.pod.uid, evicted=True))
        return [Evict(tuple(victims), failure.nominated[0][0].pod)] if victims else []

    def _park(self, job: Job, failure: Failure) -> list[Decision]:
        now, names = self._store.now, self._placer.cluster.nodes.names
        until = min(failure.retry_at, now + _LONGEST_PARKED_SECONDS)
        nominated = {pending.pod.uid: names[row] for pending, row in failure.nominated}
        hushed = failure.reason is Reason.WAITING_FOR_GANG and len(job.uids) > _LARGE_GANG
        waits: list[Decision] = []
        for uid in job.uids:
            quiet_until = self._told_at.get(uid, -math.inf) + _HEAD_COUNT_SECONDS
            if hushed and now < quiet_until and self._told[uid][0] is failure.reason:
                until = min(until, now + _HEAD_COUNT_SECONDS)
            else:
                waits += self._tell(uid, failure, nominated.get(uid, ""))
        wants_a_node = failure.reason is Reason.UNSCHEDULABLE
        self._queue.park(job.name, Parked(set(job.uids), failure.watches, wants_a_node), until)
        return waits

    def _tell(self, uid: str, failure: Failure, nominated: str) -> Sequence[Wait]:
        news = (failure.reason, failure.message, nominated)
        if self._told.get(uid) == news:
            return ()
        self._told[uid], self._told_at[uid] = news, self._store.now
        return (Wait(self._store.pods[uid], *news, rules=failure.rules),)
