"""One turn: the next pod is tried, with its gang, and the outcome is applied."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from policysched._engine.decisions import (
    Bind,
    Decision,
    Evict,
    Placement,
    Reason,
    Wait,
    internal_error,
)
from policysched._engine.gangs.attempt import GangAttempts
from policysched._engine.gangs.holds import Holds
from policysched._engine.gangs.index import Gang, GangStatus
from policysched._engine.pending import PendingPod
from policysched._engine.placement.nominator import Nomination
from policysched._engine.placement.placer import Assignment, Placer
from policysched._engine.placement.single import LoneAttempts
from policysched._engine.plan import Failure, Outcome
from policysched._engine.queue.scheduling import WaitingRoom
from policysched._engine.queue.unschedulable import OWN_NAMESPACE, Parked, Watch
from policysched._engine.store import PodStore
from policysched._language import Reads
from policysched._model import Event, Pod, choices_of

CLOCK_SECONDS = 10.0  # how soon a pod whose rules read the time is tried again
_LONGEST_PARKED_SECONDS = 300.0  # also refreshes the counts in its message
# While a large gang is being created, telling every member of each arrival would be quadratic.
_LARGE_GANG = 16
_HEAD_COUNT_SECONDS = 2.0


class Turns:
    def __init__(
        self,
        store: PodStore,
        room: WaitingRoom,
        placer: Placer,
        holds: Holds,
        notice: Callable[[Iterable[Event]], None],
    ) -> None:
        self._store = store
        self._room = room
        self._placer = placer
        self._holds = holds
        self._notice = notice
        self.lone = LoneAttempts(placer, store.gangs)
        self._together = GangAttempts(placer, store.gangs, holds)
        self._told: dict[str, tuple[Reason, str, str]] = {}
        self._told_at: dict[str, float] = {}

    def take(self, uid: str) -> list[Decision]:
        gang, status, together, uids = self._party(uid)
        withdrawn = self._placer.nominator.withdraw(uids)
        nominator = {each: nomination for each, (nomination, _) in withdrawn.items()}
        try:
            outcome = self._attempt(uids, gang, status, nominator)
        except Exception as error:  # one pod's fault must not stop the others
            self._notice(event for _, event in withdrawn.values())
            return self.fail(uids, internal_error(error))

        if isinstance(outcome, Failure):
            assignments = [*outcome.nominated, *outcome.held]
            decisions = self._preempt(outcome)
        else:
            assignments = outcome
            decisions = [self._bind(assignments, uids, together)]
        names = self._placer.cluster.nodes.names
        kept = {pending.pod.uid: names[row] for pending, row in assignments}
        self._notice(
            event for each, (old, event) in withdrawn.items() if kept.get(each) != old.assigned.node
        )
        if isinstance(outcome, Failure):
            decisions += self._park(together.name if together else uid, uids, outcome)
        return decisions

    @contextmanager
    def rehearse(self, uid: str) -> Iterator[tuple[list[PendingPod], Outcome]]:
        """Who `take` would try, and its outcome. Their own promises are set aside meanwhile."""
        gang, status, _, uids = self._party(uid)
        withdrawn = self._placer.nominator.withdraw(uids)
        nominator = {each: nomination for each, (nomination, _) in withdrawn.items()}
        try:
            members = self._members(uids, status, nominator)
            with self._holds.unchanged(gang):
                outcome = self._attempt(uids, gang, status, nominator)
            yield members, outcome
        finally:
            for nomination in nominator.values():
                self._placer.nominator.make(nomination)

    def fail(self, uids: Iterable[str], message: str) -> list[Decision]:
        waits: list[Decision] = []
        for uid in uids:
            self._room.back_off(uid)
            waits += self._tell(uid, Failure(Reason.ERROR, message), "")
        return waits

    def has_tried(self, uid: str) -> bool:
        return uid in self._told

    def forget(self, uid: str) -> None:
        self._told.pop(uid, None)
        self._told_at.pop(uid, None)

    def _party(self, uid: str) -> tuple[Gang | None, GangStatus | None, Gang | None, list[str]]:
        """The pod's gang and its standing, that gang again if it must go whole, and who goes."""
        gang = self._store.gang_of(uid)
        status = gang.status(self._placer.cluster) if gang else None
        together = gang if status and (status.missing or status.problem) else None
        return gang, status, together, list(together.waiting) if together else [uid]

    def _members(
        self, uids: list[str], status: GangStatus | None, nominator: dict[str, Nomination]
    ) -> list[PendingPod]:
        members = [self._store.pending(uid, status) for uid in uids]
        cleared = frozenset(each.assigned.node for each in nominator.values() if not each.is_hold)
        for member in members:
            member.cleared_nodes = cleared
            nomination = nominator.get(member.pod.uid)
            if nomination is not None and not nomination.is_hold:
                member.nominated_node = nomination.assigned.node
        return sorted(members, key=_seniority) if len(members) > 1 else members

    def _attempt(
        self,
        uids: list[str],
        gang: Gang | None,
        status: GangStatus | None,
        nominator: dict[str, Nomination],
    ) -> Outcome:
        if gang and status and (failure := self._together.unready(status)):
            gang.starvation = None
            return failure
        members = self._members(uids, status, nominator)
        if gang and status and status.missing:
            held = {uid: each.assigned.node for uid, each in nominator.items() if each.is_hold}
            outcome = self._together.attempt(gang, status, members, held)
        elif members[0].within and not members[0].pod.problem:
            outcome = self._together.attempt_one(members[0], gang)
        else:
            outcome = self.lone.attempt(members[0])
        return self._also_waiting_on(members, outcome) if isinstance(outcome, Failure) else outcome

    def _also_waiting_on(self, members: list[PendingPod], failure: Failure) -> Failure:
        """What may change which rules apply, or their answers, with no node or pod changing."""
        if any(Reads.CLOCK in each.rules.reads for each in members):
            retry_at = min(failure.retry_at, self._store.now + CLOCK_SECONDS)
            failure = replace(failure, retry_at=retry_at)
        if any(Reads.NAMESPACES in each.rules.reads for each in members):
            pod = members[0].pod
            watch = Watch(OWN_NAMESPACE, pod.namespace, pod)
            failure = replace(failure, watches=[*failure.watches, watch])
        return failure

    def _bind(self, assignments: list[Assignment], tried: list[str], gang: Gang | None) -> Bind:
        placements, events = [], []
        for pending, row in assignments:
            uid, node = pending.pod.uid, self._placer.cluster.nodes.names[row]
            assigned = self._placer.assigned(pending, row)
            events.append(self._placer.cluster.place(assigned))
            self._store.reserve(uid, node)
            self._room.dismiss(uid)
            self.forget(uid)
            placements.append(Placement(pending.pod, node, choices_of(assigned)))
        if gang is not None:
            gang.starvation, gang.was_short = None, False
            self._room.admit(uid for uid in tried if uid in self._store.waiting)
        self._notice(events)
        return Bind(tuple(placements), self._store.bundle.hash, gang.name if gang else None)

    def _preempt(self, failure: Failure) -> list[Decision]:
        """Makes the failure's promises, and evicts its victims."""
        placer, nominator = self._placer, self._placer.nominator
        if failure.held and (rival := self._store.gangs.get(nominator.holder())):
            self._notice(event for _, event in nominator.withdraw(rival.waiting).values())
            self._room.wake(rival.name, urgently=True)
        for pending, row in failure.nominated:
            # Lesser nominees of this node may have lost their room: let them find out.
            for uid in list(nominator.on_node(placer.cluster.nodes.names[row])):
                if (other := nominator.get(uid)) and other.priority < pending.priority:
                    self._room.wake(self._room.parking.name_of(uid), urgently=True)
        for assignments, is_hold in ((failure.nominated, False), (failure.held, True)):
            for pending, row in assignments:
                nominator.make(Nomination(placer.assigned(pending, row), pending.priority, is_hold))

        assigned_pods = filter(None, map(placer.cluster.placed, failure.victims))
        victims = [
            Placement(each.pod, each.node)
            for each in assigned_pods
            if not (each.pod.terminating and each.pod.preempted)
        ]
        for victim in victims:
            self._notice(self._store.mark_evicted(victim.pod.uid, evicted=True))
        return [Evict(tuple(victims), failure.nominated[0][0].pod)] if victims else []

    def _park(self, name: str, uids: list[str], failure: Failure) -> list[Decision]:
        now, names = self._store.now, self._placer.cluster.nodes.names
        until = min(failure.retry_at, now + _LONGEST_PARKED_SECONDS)
        nominated = {pending.pod.uid: names[row] for pending, row in failure.nominated}
        hushed = failure.reason is Reason.WAITING_FOR_GANG and len(uids) > _LARGE_GANG
        waits: list[Decision] = []
        for uid in uids:
            quiet_until = self._told_at.get(uid, -math.inf) + _HEAD_COUNT_SECONDS
            if hushed and now < quiet_until and self._told[uid][0] is failure.reason:
                until = min(until, now + _HEAD_COUNT_SECONDS)
            else:
                waits += self._tell(uid, failure, nominated.get(uid, ""))
        wants_a_node = failure.reason is Reason.UNSCHEDULABLE
        self._room.park(name, Parked(set(uids), failure.watches, wants_a_node), until)
        return waits

    def _tell(self, uid: str, failure: Failure, nominated: str) -> Sequence[Wait]:
        news = (failure.reason, failure.message, nominated)
        if self._told.get(uid) == news:
            return ()
        self._told[uid], self._told_at[uid] = news, self._store.now
        return (Wait(self._store.pods[uid], *news, rules=failure.rules),)


def _seniority(pending: PendingPod) -> tuple[object, ...]:
    """Which members make up the minimum, when more wait. Nominees have room coming."""
    pod: Pod = pending.pod
    return (not pending.nominated_node, -pod.priority, pod.created, pod.arrival, pod.name)
