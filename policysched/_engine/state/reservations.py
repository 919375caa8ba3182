"""The ledger of room that is set aside for pods that still wait. Only `commit/` writes to it.

A preemptor is *nominated* to the room that its victims are leaving. A job that smaller ones would
starve *holds* the room that frees up by itself. A job that is evicted to start elsewhere has a
*destination*. Each keeps out the pods that could not evict its owner.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from policysched._engine.groups import Groups
from policysched._engine.heap import Timers
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import (
    Precedence,
    Rank,
    kinds_for_which,
    may_evict,
    may_use_held_room,
)
from policysched._engine.state.quota.applicants import Applicants
from policysched._engine.state.stand_ins import is_alike, is_stand_in, lineage
from policysched._model import (
    EMPTY,
    NO_ROWS,
    AssignedPod,
    Change,
    Cluster,
    Coded,
    Dictionary,
    Event,
    Memo,
    Pod,
    Rows,
    View,
    grown,
)
from policysched._plugins import FilterPlugin

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

UNKNOWN = -math.inf  # as a latest start: no pod ends by then, so none may backfill


class ClosedDomain(NamedTuple):
    """A preemptor's filter reads the pods of its node's domain of this label."""

    key: str
    rule: FilterPlugin
    inputs: Hashable  # what the rule reads of the preemptor


class HoldSlot(NamedTuple):
    """A queue has one hold for a gang, and one for a lone pod.

    With one for both, a gang would gather nothing until every older large pod had started.
    """

    queue: str | None
    is_for_gang: bool

    @classmethod
    def of(cls, pending: PendingPod) -> "HoldSlot":
        return cls(pending.standing.queue, pending.gang.name is not None)

    @property
    def other(self) -> "HoldSlot":
        return HoldSlot(self.queue, not self.is_for_gang)


class HoldAt(NamedTuple):
    """A hold that moves counts as a new one, since it may take more of what can be lent."""

    owner: str
    nodes: frozenset[str]


class HoldOnNode(NamedTuple):
    owner: str
    members: int


class Terms(NamedTuple):
    """All that decides whom a reservation keeps out."""

    precedence: Precedence
    is_hold: bool = False
    latest_start: float = UNKNOWN  # until then, the room is open to pods that will end in time
    # If the owner's filters read the node's other pods, those that it outranks are kept off the
    # node. Otherwise a backlog would refill it after each victim, and be evicted without end.
    closes_node: bool = False
    closed_domains: tuple[ClosedDomain, ...] = ()  # only to the pods that the filter would count
    yields_to: HoldOnNode | None = None  # it was there first, so the victims make room for both
    counted_holds: frozenset[HoldAt] = frozenset()  # likewise, under limits and keeps
    expires: float = math.inf  # only a destination does

    @classmethod
    def of_preemptor(cls, pending: PendingPod, precedence: Precedence, view: View) -> "Terms":
        if not pending.closes_node:
            return cls(precedence)
        attempt = pending.attempt(view)
        domains = tuple(
            ClosedDomain(key, rule.plugin, rule.inputs(attempt))
            for rule in pending.rules.filters
            for key in rule.minded_domains(attempt)
        )
        return cls(precedence, closes_node=True, closed_domains=domains)


class Reservation(NamedTuple):
    """Room for one pod."""

    room: AssignedPod
    terms: Terms

    @property
    def owner(self) -> str:
        return self.room.gang or self.room.pod.uid

    @property
    def slot(self) -> HoldSlot:
        return HoldSlot(self.room.standing.queue, self.room.gang is not None)

    def without_yielding(self) -> "Reservation":
        return Reservation(self.room, self.terms._replace(yields_to=None))


class HoldHistory(NamedTuple):
    """How one job's holds have fared. It outlasts each of them."""

    rank: Rank = (False, 0, False)
    is_repairing: bool = False
    held_since: float = math.inf
    expires: float = math.inf
    shortfall: float = math.inf  # the least that its nodes have lacked
    guests: Mapping[str, float] = EMPTY  # pods that came since, with the time limits that they gave
    expiries: int = 0
    not_before: float = -math.inf
    outlasted: Mapping[str, int] = EMPTY  # how many costly holds each running pod has survived
    losses: int = 0  # moves that gave up gathered room; each waits twice as long, so that they end
    may_lose_at: float = -math.inf


_NONE: Mapping[str, Reservation] = EMPTY


class Reservations:
    def __init__(self, cluster: Cluster, applicants: Applicants) -> None:
        self._applicants = applicants
        self.holders: dict[HoldSlot, str] = {}
        self.histories: dict[str, HoldHistory] = {}  # by owner
        self.destinations: Timers[str] = Timers()  # by UID, with when each expires
        self._stand_ins: Groups[str, str] = Groups()  # by gang, and by controller
        self._cluster = cluster
        self._by_uid: dict[str, Reservation] = {}
        self._by_owner: dict[str, dict[str, Reservation]] = {}
        self._by_node: dict[str, dict[str, Reservation]] = {}
        self._rows: dict[Terms, dict[str, int]] = {}  # of those that hold or close a node
        self._nominees = Coded(np.zeros(0, np.intp), Dictionary())  # their precedence, by row
        self._held: Counter[HoldSlot] = Counter()
        self._answers = Memo(32)

    def __bool__(self) -> bool:
        return bool(self._by_uid)

    def rooms(self) -> list[AssignedPod]:
        return [each.room for each in self._by_uid.values()]

    def nodes(self) -> Collection[str]:
        return self._by_node

    def get(self, uid: str) -> Reservation | None:
        return self._by_uid.get(uid)

    def destination_of(self, uid: str) -> str:
        return self._by_uid[uid].room.node if uid in self.destinations else ""

    def owned_by(self, owner: str) -> Mapping[str, Reservation]:
        return self._by_owner.get(owner, _NONE)

    def on_node(self, name: str) -> Mapping[str, Reservation]:
        return self._by_node.get(name, _NONE)

    def stand_in_for(self, pod: Pod, gang: str | None) -> Reservation | None:
        """For a pod that may be a replacement. Equal labels keep a gang's ranks as planned."""
        if not self._stand_ins or pod.uid in self._by_uid:
            return None
        uids = self._stand_ins.members(gang or "") or self._stand_ins.members(lineage(pod))
        kin = map(self._by_uid.__getitem__, uids)
        alike = [each for each in kin if is_alike(each.room.pod, pod)]
        return max(alike, key=lambda each: each.room.labels == pod.labels, default=None)

    def may_hold(self, slot: HoldSlot, rank: Rank) -> bool:
        """It must rank before its queue's holders, but a gang need only equal a lone pod."""
        for each in (slot, slot.other):
            if rival := self.histories.get(self.holders.get(each, "")):
                is_enough = rank == rival.rank and slot.is_for_gang and not each.is_for_gang
                if not (rank < rival.rank or is_enough):
                    return False
        return True

    def holders_ousted_by(self, pending: PendingPod) -> list[str]:
        """Those of its own queue. A lower one would keep a part of its guarantee from it."""
        slot = HoldSlot.of(pending)
        own, other = self._hold_in(slot), self._hold_in(slot.other)
        if other and not may_evict(pending.job_precedence, other.terms.precedence):
            other = None
        return [each.owner for each in (own, other) if each]

    def hold_on(self, node: str) -> HoldOnNode | None:
        owners = [each.owner for each in self.on_node(node).values() if each.terms.is_hold]
        return HoldOnNode(owners[0], len(owners)) if owners else None

    def hold_ahead(self, pending: PendingPod, node: str) -> HoldOnNode | None:
        """The node's hold, if this pod must leave room for it."""
        if (hold := self.hold_on(node)) is None:
            return None
        held = (uid for uid, each in self.on_node(node).items() if each.owner == hold.owner)
        rows = map(self._cluster.nominated_row, held)
        return hold if any(row in self.ahead_of(pending) for row in rows) else None

    def yields(self, nomination: Reservation) -> bool:
        """Whether the hold that was on its node first is still there."""
        was = nomination.terms.yields_to
        now = was and self.hold_on(nomination.room.node)
        return bool(was and now and was.owner == now.owner)

    def holds_counted_by(self, pending: PendingPod) -> frozenset[HoldAt]:
        """Those that were there, under its limits and keeps, when its victims were chosen."""
        passed = pending.passed_holds
        return frozenset(self._where(e) for e in self.holders.values() if e not in passed)

    def holders_passed_by(self, job: Precedence, nomination: Reservation | None) -> tuple[str, ...]:
        """Those whose holds count against none of this job's limits and keeps.

        It would otherwise evict a running pod for the sake of a holder that it could reclaim from.
        """
        passed = self._later_than(nomination) if nomination else []
        if job.entitled:
            passed += (e.owner for e in self._holds() if may_evict(job, e.terms.precedence))
        return tuple(dict.fromkeys(passed))

    def _later_than(self, nomination: Reservation) -> list[str]:
        """The holders that could not evict it. They must not make its evictions vain."""
        own = nomination.terms
        return [
            each.owner
            for each in self._holds()
            if each.owner != nomination.owner and self._where(each.owner) not in own.counted_holds
            if may_use_held_room(own.precedence, each.terms.precedence, urgent=True)
        ]

    def _holds(self) -> Iterator[Reservation]:
        """One of each holder's."""
        return filter(None, map(self._hold_in, self.holders))

    def _where(self, holder: str) -> HoldAt:
        return HoldAt(holder, frozenset(each.room.node for each in self._by_owner[holder].values()))

    def _hold_in(self, slot: HoldSlot) -> Reservation | None:
        owned = self.owned_by(self.holders.get(slot, "")).values()
        return next((each for each in owned if each.terms.is_hold), None)

    def add(self, reservation: Reservation) -> None:
        room, terms = reservation
        uid = room.pod.uid
        self._by_uid[uid] = reservation
        self._by_owner.setdefault(reservation.owner, {})[uid] = reservation
        self._by_node.setdefault(room.node, {})[uid] = reservation
        row = self._cluster.nominate(room)
        self._mark(row, None if terms.is_hold else terms.precedence)
        if terms.is_hold or terms.closes_node:
            self._rows.setdefault(terms, {})[uid] = row
        self._applicants.reserved(room)
        if terms.expires < math.inf:
            self.destinations.push(uid, terms.expires)
        if is_stand_in(uid):
            self._stand_ins.add(uid, filter(None, (room.gang, lineage(room.pod))))
        if terms.is_hold:
            self.holders[reservation.slot] = reservation.owner
            self._held[reservation.slot] += 1
        self._answers.clear()

    def withdraw(self, reservation: Reservation) -> Event:
        room, terms = reservation
        del self._by_uid[uid := room.pod.uid]
        _unlist(self._by_owner, reservation.owner, uid)
        _unlist(self._by_node, room.node, uid)
        self._mark(self._cluster.nominated_row(uid), None)
        if terms.is_hold or terms.closes_node:
            _unlist(self._rows, terms, uid)
        self._applicants.withdrawn(uid)
        self.destinations.discard(uid)
        self._stand_ins.discard(uid)
        if terms.is_hold:
            self._held[slot := reservation.slot] -= 1
            if not self._held[slot]:
                del self._held[slot], self.holders[slot]
        self._answers.clear()
        return self._cluster.withdraw(uid)

    def ahead_of(self, pending: PendingPod, *, holds: bool = True) -> Rows:
        """The pod table's rows of the reservations that this pod must leave room for.

        The holds come last.
        """
        if not self._by_uid:
            return NO_ROWS
        ends_by = pending.now + pending.runs_for
        own = (pending.nominees, pending.cleared_nodes, pending.is_moving)
        key = (pending.precedence, pending.repairing, *own, ends_by, holds)
        return self._answers.get(key, lambda: self._ahead_of(pending, holds=holds))

    def closing_to(self, pending: PendingPod) -> Rows:
        """The rows of those that keep this pod off their nodes altogether."""
        if not self._by_uid:
            return NO_ROWS
        key = (pending.precedence, pending.nominees)
        return self._answers.get(key, lambda: np.fromiter(self._closing_to(pending), np.intp))

    def domains_closed_to(self, pending: PendingPod) -> Iterator[tuple[str, Rows]]:
        """Labels, each with the rows of those that keep this pod out of their domains."""
        cluster = self._cluster
        for terms, rows in self._rows.items():
            if not (terms.closed_domains and may_evict(terms.precedence, pending.precedence)):
                continue
            nominees = np.fromiter(_rows_without(rows, pending.nominees), np.intp)
            if len(nominees):
                # Its arrival could do harm if its leaving could help.
                leaving = Event(
                    Change.POD_GONE, cluster.pods.node_rows[nominees[0]], (pending.pod,)
                )
                sample = cluster.pods.assigned(nominees[0]).pod
                for each in terms.closed_domains:
                    if each.rule.could_help(leaving, sample, cluster):
                        yield each.key, nominees

    def _closing_to(self, pending: PendingPod) -> Iterator[int]:
        for terms, rows in self._rows.items():
            if terms.closes_node and may_evict(terms.precedence, pending.precedence):
                yield from _rows_without(rows, pending.nominees)

    def _ahead_of(self, pending: PendingPod, *, holds: bool) -> Rows:
        """Every queue may have nominees, so those are judged as a column."""
        held = np.fromiter(self._held_from(pending) if holds else (), np.intp)
        if self._held.total() == len(self._by_uid):
            return held
        is_ahead = self._nominees.present()
        if not pending.is_moving:
            is_ahead = is_ahead & ~kinds_for_which(may_evict, pending.precedence, self._nominees)
        is_ahead[
            [self._cluster.nominated_row(e) for e in pending.nominees if e in self._by_uid]
        ] = False
        return np.concatenate([is_ahead.nonzero()[0], held])

    def _held_from(self, pending: PendingPod) -> Iterator[int]:
        mine, ends_by = pending.precedence, pending.now + pending.runs_for
        for terms, rows in self._rows.items():
            theirs, skipped = terms.precedence, pending.nominees
            if (
                not terms.is_hold
                or ends_by <= terms.latest_start
                or may_use_held_room(mine, theirs, urgent=pending.repairing)
            ):
                continue
            if pending.cleared_nodes and may_use_held_room(mine, theirs, urgent=True):
                # Its victims were evicted on these nodes, and that must not be in vain.
                cleared = (uid for node in pending.cleared_nodes for uid in self.on_node(node))
                skipped = pending.nominees.union(cleared)
            yield from _rows_without(rows, skipped)

    def _mark(self, row: int, precedence: Precedence | None) -> None:
        codes, kinds = self._nominees
        if len(codes) <= row:
            codes = grown(codes, self._cluster.pods.size)
        if len(kinds) > 2 * len(self._by_uid) + 256:  # most of its values have gone
            old, kinds = kinds.values, Dictionary()
            codes[codes > 0] = [kinds.encode(old[each]) for each in codes[codes > 0].tolist()]
        codes[row] = kinds.encode(precedence)
        self._nominees = Coded(codes, kinds)


def _unlist(index: dict[_Key, dict[str, _Value]], key: _Key, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]


def _rows_without(rows: Mapping[str, int], skipped: Collection[str]) -> Iterable[int]:
    if rows.keys().isdisjoint(skipped):
        return rows.values()
    return (row for uid, row in rows.items() if uid not in skipped)
