"""One turn: the next pod is tried, with its gang, and the outcome is applied."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from policysched.engine._applicant import Applicant
from policysched.engine._decisions import (
    Bind,
    Decision,
    Evict,
    Placement,
    Reason,
    Wait,
    internal_error,
)
from policysched.engine._gangs import Gang, Standing
from policysched.engine._holds import Holds
from policysched.engine._lone import LoneAttempts
from policysched.engine._outcome import Failure, Outcome
from policysched.engine._parking import OWN_NAMESPACE, Parked, Watch
from policysched.engine._placer import Placer, Seat
from policysched.engine._promises import Promise
from policysched.engine._roster import Roster
from policysched.engine._together import GangAttempts
from policysched.engine._waiting import WaitingRoom
from policysched.language._checked import Reads
from policysched.model._changes import Event
from policysched.model._pod import Pod
from policysched.model._storage_index import choices_of

CLOCK_SECONDS = 10.0  # how soon a pod whose rules read the time is tried again
_LONGEST_PARKED_SECONDS = 300.0  # also refreshes the counts in its message
# While a large gang is being created, telling every member of each arrival would be quadratic.
_LARGE_GANG = 16
_HEAD_COUNT_SECONDS = 2.0


class Turns:
    def __init__(
        self,
        roster: Roster,
        room: WaitingRoom,
        placer: Placer,
        holds: Holds,
        notice: Callable[[Iterable[Event]], None],
    ) -> None:
        self._roster = roster
        self._room = room
        self._placer = placer
        self._holds = holds
        self._notice = notice
        self.lone = LoneAttempts(placer, roster.gangs)
        self._together = GangAttempts(placer, roster.gangs, holds)
        self._told: dict[str, tuple[Reason, str, str]] = {}
        self._told_at: dict[str, float] = {}

    def take(self, uid: str) -> list[Decision]:
        gang, standing, together, uids = self._party(uid)
        withdrawn = self._placer.promises.withdraw(uids)
        promises = {each: promise for each, (promise, _) in withdrawn.items()}
        try:
            outcome = self._attempt(uids, gang, standing, promises)
        except Exception as error:  # one pod's fault must not stop the others
            self._notice(event for _, event in withdrawn.values())
            return self.fail(uids, internal_error(error))

        if isinstance(outcome, Failure):
            seats = [*outcome.nominated, *outcome.held]
            decisions = self._preempt(outcome)
        else:
            seats = outcome
            decisions = [self._bind(seats, uids, together)]
        names = self._placer.cluster.nodes.names
        kept = {applicant.pod.uid: names[row] for applicant, row in seats}
        self._notice(
            event for each, (old, event) in withdrawn.items() if kept.get(each) != old.resident.node
        )
        if isinstance(outcome, Failure):
            decisions += self._park(together.name if together else uid, uids, outcome)
        return decisions

    @contextmanager
    def rehearse(self, uid: str) -> Iterator[tuple[list[Applicant], Outcome]]:
        """Who `take` would try, and its outcome. Their own promises are set aside meanwhile."""
        gang, standing, _, uids = self._party(uid)
        withdrawn = self._placer.promises.withdraw(uids)
        promises = {each: promise for each, (promise, _) in withdrawn.items()}
        try:
            members = self._members(uids, standing, promises)
            with self._holds.unchanged(gang):
                outcome = self._attempt(uids, gang, standing, promises)
            yield members, outcome
        finally:
            for promise in promises.values():
                self._placer.promises.make(promise)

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

    def _party(self, uid: str) -> tuple[Gang | None, Standing | None, Gang | None, list[str]]:
        """The pod's gang and its standing, that gang again if it must go whole, and who goes."""
        gang = self._roster.gang_of(uid)
        standing = gang.standing(self._placer.cluster) if gang else None
        together = gang if standing and (standing.missing or standing.problem) else None
        return gang, standing, together, list(together.waiting) if together else [uid]

    def _members(
        self, uids: list[str], standing: Standing | None, promises: dict[str, Promise]
    ) -> list[Applicant]:
        members = [self._roster.applicant(uid, standing) for uid in uids]
        cleared = frozenset(each.resident.node for each in promises.values() if not each.is_hold)
        for member in members:
            member.cleared_nodes = cleared
            promise = promises.get(member.pod.uid)
            if promise is not None and not promise.is_hold:
                member.nominated_node = promise.resident.node
        return sorted(members, key=_seniority) if len(members) > 1 else members

    def _attempt(
        self,
        uids: list[str],
        gang: Gang | None,
        standing: Standing | None,
        promises: dict[str, Promise],
    ) -> Outcome:
        if gang and standing and (failure := self._together.unready(standing)):
            gang.starvation = None
            return failure
        members = self._members(uids, standing, promises)
        if gang and standing and standing.missing:
            held = {uid: each.resident.node for uid, each in promises.items() if each.is_hold}
            outcome = self._together.attempt(gang, standing, members, held)
        elif members[0].within and not members[0].pod.problem:
            outcome = self._together.attempt_one(members[0], gang)
        else:
            outcome = self.lone.attempt(members[0])
        return self._also_waiting_on(members, outcome) if isinstance(outcome, Failure) else outcome

    def _also_waiting_on(self, members: list[Applicant], failure: Failure) -> Failure:
        """What may change which rules apply, or their answers, with no node or pod changing."""
        if any(Reads.CLOCK in each.rules.reads for each in members):
            retry_at = min(failure.retry_at, self._roster.now + CLOCK_SECONDS)
            failure = replace(failure, retry_at=retry_at)
        if any(Reads.NAMESPACES in each.rules.reads for each in members):
            pod = members[0].pod
            watch = Watch(OWN_NAMESPACE, pod.namespace, pod)
            failure = replace(failure, watches=[*failure.watches, watch])
        return failure

    def _bind(self, seats: list[Seat], tried: list[str], gang: Gang | None) -> Bind:
        placements, events = [], []
        for applicant, row in seats:
            uid, node = applicant.pod.uid, self._placer.cluster.nodes.names[row]
            resident = self._placer.resident(applicant, row)
            events.append(self._placer.cluster.place(resident))
            self._roster.reserve(uid, node)
            self._room.dismiss(uid)
            self.forget(uid)
            placements.append(Placement(applicant.pod, node, choices_of(resident)))
        if gang is not None:
            gang.starvation, gang.was_short = None, False
            self._room.admit(uid for uid in tried if uid in self._roster.waiting)
        self._notice(events)
        return Bind(tuple(placements), self._roster.bundle.hash, gang.name if gang else None)

    def _preempt(self, failure: Failure) -> list[Decision]:
        """Makes the failure's promises, and evicts its victims."""
        placer, promises = self._placer, self._placer.promises
        if failure.held and (rival := self._roster.gangs.get(promises.holder())):
            self._notice(event for _, event in promises.withdraw(rival.waiting).values())
            self._room.wake(rival.name, urgently=True)
        for applicant, row in failure.nominated:
            # Lesser nominees of this node may have lost their room: let them find out.
            for uid in list(promises.on_node(placer.cluster.nodes.names[row])):
                if (other := promises.get(uid)) and other.priority < applicant.priority:
                    self._room.wake(self._room.parking.name_of(uid), urgently=True)
        for seats, is_hold in ((failure.nominated, False), (failure.held, True)):
            for applicant, row in seats:
                promises.make(Promise(placer.resident(applicant, row), applicant.priority, is_hold))

        residents = filter(None, map(placer.cluster.placed, failure.victims))
        victims = [
            Placement(each.pod, each.node)
            for each in residents
            if not (each.pod.terminating and each.pod.preempted)
        ]
        for victim in victims:
            self._notice(self._roster.mark_evicted(victim.pod.uid, evicted=True))
        return [Evict(tuple(victims), failure.nominated[0][0].pod)] if victims else []

    def _park(self, name: str, uids: list[str], failure: Failure) -> list[Decision]:
        now, names = self._roster.now, self._placer.cluster.nodes.names
        until = min(failure.retry_at, now + _LONGEST_PARKED_SECONDS)
        nominated = {applicant.pod.uid: names[row] for applicant, row in failure.nominated}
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
        self._told[uid], self._told_at[uid] = news, self._roster.now
        return (Wait(self._roster.pods[uid], *news, rules=failure.rules),)


def _seniority(applicant: Applicant) -> tuple[object, ...]:
    """Which members make up the minimum, when more wait. Nominees have room coming."""
    pod: Pod = applicant.pod
    return (not applicant.nominated_node, -pod.priority, pod.created, pod.arrival, pod.name)
