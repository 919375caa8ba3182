"""The classes that lack room, as columns, so that freed room finds the one that it is due to.

Freed room wakes nobody by itself. It is *offered* to every demand that fits it, with a few array
operations. The queue then asks for the first class in order whose offer still stands, so once the
room is used up the remaining offers lapse at no cost.

Freed devices are offered likewise. Once some claims no longer fit, the offers to all the classes
with such claims lapse together, however their pods differ otherwise, and so do the offers to those
that ask for a larger share or, if no device at all is left for them, have other selectors.
"""

from bisect import bisect_left
from collections import ChainMap, Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policysched._engine.dependencies import Ceiling, Demand, Dependencies
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.victims.candidates import evictable, outranks_any
from policysched._engine.state.job import Jobs
from policysched._engine.state.pending import PendingPod, PoolOption
from policysched._engine.state.precedence import Precedence, may_evict
from policysched._engine.state.reservations import Terms
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.ceilings import Ceilings
from policysched._engine.waiting.devices import (
    claimants,
    could_be_served,
    could_be_served_without_selectors,
    nodes_helped_by,
    split_share,
    without_selectors,
)
from policysched._engine.waiting.entries import JobClass, Lane
from policysched._model import NO_ROWS, Change, Event, Mask, Rows, Tally, View, grown, shared
from policysched._plugins import least_requests, room_for

_MOST_RESOURCES = 8  # of one demand; leaving the others out only wakes it too often
_FEW_NODES = 8  # with offers on more, rechecking them all pays only after several misses
_MISSES_BEFORE_RECHECK = 16
_FREES_ROOM = (
    Change.POD_GONE,
    Change.POD_RESIZED,
    Change.POD_STANDING,
    Change.NODE_ADDED,
    Change.NODE_ALLOCATABLE,
)

_COLUMNS: dict[str, type] = {
    "used": np.bool_,  # for room
    "for_devices": np.bool_,
    "claims": np.int64,  # a hash of all that decides whether it can have devices; 0 for no matter
    "share": np.float64,  # the one amount that is left out of that hash
    "wider": np.int64,  # a hash like `claims`, of a lone pod's without their selectors; 0 for none
    "offered": np.bool_,
    **dict.fromkeys(Precedence._fields, np.float64),
    **dict.fromkeys(("entitled", "serves_cluster", "stray"), np.bool_),
    "ceiling": np.int64,  # a hash of the one that it waits under; 0 for none
    "headroom": np.float64,  # that it needs there
    "if_room": np.bool_,  # that is on offer only if some node has room for it
    "evicts": np.bool_,
    "yields": np.bool_,  # whether it sleeps while reservations, even its own, take the room
    "runs_for": np.float64,
    "lane": np.int64,
    "since": np.int64,  # the count of node changes when it failed
    "nodes": np.int64,  # a hash of its nodes
    "demand": np.int64,  # a hash of all that decides whether it is met
}


class _Entry(NamedTuple):
    job_class: JobClass
    sample: PendingPod
    requests: dict[str, float]
    nodes: bytes  # a mask, packed
    needed: int
    topology_key: str
    option: PoolOption | None = None  # if it is not the one that the class is queued under
    ceiling: Ceiling | None = None

    def has_node(self, row: int) -> bool:
        return row >> 3 < len(self.nodes) and bool(self.nodes[row >> 3] & (0x80 >> (row & 7)))


class RoomIndex:
    def __init__(self, store: PodStore, placer: Placer, rank_width: int) -> None:
        self._store = store
        self._jobs = Jobs(store)
        self._ceilings = Ceilings(store)
        self._placer = placer
        self._cluster = placer.cluster
        self._entries: list[_Entry | None] = []
        self._rows_of: dict[JobClass, list[int]] = {}
        self._spare: list[int] = []
        self._columns: dict[str, NDArray[Any]] = {
            name: np.zeros(0, dtype) for name, dtype in _COLUMNS.items()
        }
        self._requests: dict[str, NDArray[np.float64]] = {}
        self._ranks = [np.zeros(0) for _ in range(rank_width)]
        self._names: list[str] = []  # the rest of each rank
        self._checked_at = -1  # the cluster's version when the offers were last rechecked
        self._freed: dict[int, None] = {}  # the nodes whose room is on offer
        self._device_nodes: dict[int, None] = {}  # and those whose devices are
        # A node that has changed since a class failed may be one that the class can now use.
        self._node_changes = 0
        self._changed_at: Rows = NO_ROWS

    @property
    def offered_nodes(self) -> Collection[int]:
        return ChainMap(self._freed, self._device_nodes) if self._device_nodes else self._freed

    @property
    def has_offers(self) -> bool:
        return bool(self._freed or self._device_nodes or self._ceilings.open)

    def add(
        self,
        job_class: JobClass,
        members: Sequence[PendingPod],
        read: Dependencies,
        *,
        evicts: bool,
    ) -> None:
        options = members[0].options
        for option in options:
            pools = option.standing.pools if len(options) > 1 else None
            demands = [each for each in read.demands if each.pools == pools]
            other = None if option is options[0] else option
            variant = self._jobs.in_option(members, other) if other else members
            sample = max(variant, key=lambda each: (each.may_preempt, each.precedence.priority))
            self._add_demands(
                _Entry(job_class, sample, {}, b"", 0, "", other), demands, evicts=evicts
            )
        for ceiling, headroom in read.ceilings:
            self._ceilings.add(ceiling)
            sample = max(members, key=lambda each: each.precedence.priority)
            entitled = any(each.precedence.entitled for each in options)
            values = {"ceiling": hash(ceiling), "headroom": headroom, "evicts": evicts}
            values["demand"] = hash(least_requests(each.pod for each in members))
            standing = sample.precedence._replace(entitled=entitled)._asdict()
            self._enter(_Entry(job_class, sample, {}, b"", 0, "", None, ceiling), values | standing)
        self.rerank(job_class)

    def review_ceilings(self) -> None:
        """Headroom that has opened is on offer until it is used up, as freed room is."""
        columns = self._columns
        for opening in self._ceilings.openings():
            rows = np.flatnonzero(columns["ceiling"] == hash(opening.ceiling))
            is_higher = columns["priority"][rows] > self._cluster.pods.lowest_priority()
            may_displace = columns["evicts"][rows] & (columns["entitled"][rows] | is_higher)
            is_within = columns["headroom"][rows] <= opening.headroom
            if not is_within.any():
                self._ceilings.lasting.discard(opening.ceiling)
            is_sure = (columns["offered"] & ~columns["if_room"])[rows] | opening.for_all
            is_sure |= may_displace & opening.has_risen
            is_news = is_sure | columns["offered"][rows] | opening.for_those_with_room
            columns["offered"][rows] = (is_within & is_news) | (may_displace & is_sure)
            columns["if_room"][rows] = ~is_sure

    def next_deadline(self) -> float:
        return self._ceilings.lasting.earliest()

    def _add_demands(self, base: _Entry, demands: Sequence[Demand], *, evicts: bool) -> None:
        nodes, sample = self._cluster.nodes, base.sample
        claim = (
            sample.precedence,
            sample.standing.pools,
            evicts,
            sample.repairing,
            sample.nominees,
            sample.runs_for,
        )
        shapes = claimants(members := base.job_class.head.members, self._placer.actual)
        asking = [each.pod for shape, each in shapes.items() if shape is not None]
        split = split_share(asking[0], self._cluster) if len(asking) == 1 else None
        asked, share = split or (tuple(shapes), 0.0)
        claims = hash((asked, *claim)) if asking else 0
        wider = without_selectors(asking[0], self._cluster) if asking and len(members) == 1 else []
        specs = [(each.spec, each.given and each.key) for each in wider]
        kin = {"share": share, "wider": hash((*specs, *claim)) if wider else 0}
        standing = {**sample.precedence._asdict(), "evicts": evicts}
        is_lone_preemptor = sample.nominated_node and len(sample.nominees) == 1
        if claims:
            values: dict[str, object] = {"for_devices": True, "claims": claims, **standing}
            self._enter(base, values | kin)
        for demand in demands:
            known = [name for name in demand.requests if nodes.ledger(name).total_allocatable]
            requests = {name: float(demand.requests[name]) for name in known[:_MOST_RESOURCES]}
            requests["pods"] = 1
            usable = demand.nodes if len(known) == len(demand.requests) else np.zeros(0, np.bool_)
            packed = shared(np.packbits(usable).tobytes())
            entry = base._replace(
                requests=requests,
                nodes=packed,
                needed=demand.count,
                topology_key=demand.topology_key,
            )
            values = {
                "used": True,
                **standing,
                "yields": not (sample.repairing or (sample.nominees and not is_lone_preemptor)),
                "runs_for": sample.runs_for,
                "claims": 0 if None in shapes else claims,
                **kin,
                "since": self._node_changes,
                "nodes": hash(packed),
                "demand": hash((*requests.items(), *entry[3:6], *claim, claims, share)),
            }
            row = self._enter(entry, values)
            for name, amount in requests.items():
                if name not in self._requests:
                    self._requests[name] = np.zeros(len(self._entries))
                self._requests[name][row] = amount

    def discard(self, job_class: JobClass) -> None:
        for row in self._rows_of.pop(job_class, ()):
            for name in self._entry(row).requests:
                self._requests[name][row] = 0
            if ceiling := self._entry(row).ceiling:
                self._ceilings.discard(ceiling)
            for name in ("used", "for_devices", "offered", "ceiling"):
                self._columns[name][row] = False
            self._entries[row] = None
            self._spare.append(row)

    def rerank(self, job_class: JobClass) -> None:
        for row in self._rows_of.get(job_class, ()):
            rank = job_class.position
            self._names[row] = " ".join(rank[len(self._ranks) :])
            for column, value in zip(self._ranks, rank, strict=False):
                column[row] = value

    def rerank_lane(self, lane: Lane) -> None:
        rows = np.flatnonzero(self._columns["lane"] == lane.number)
        for position, value in lane.values.items():
            self._ranks[position][rows] = value

    def notice(self, event: Event) -> None:
        if not self._rows_of:
            return
        waiting = self._columns["for_devices"]
        if (helped := nodes_helped_by(event, self._cluster)) and waiting.any():
            self._columns["offered"] |= waiting
            self._device_nodes.update(dict.fromkeys(helped))
        elif event.change is Change.POD_PLACED and event.pods[0].claims and waiting.any():
            self._offer_to_evictors(event.pods[0].uid, event.node_row)
        if (row := event.node_row) < 0:
            return
        if event.change in _FREES_ROOM or not event.pods:
            self._ceilings.room_may_be_free()
        if not event.pods:
            self._node_changes += 1
            self._changes()[row] = self._node_changes
        if event.change in _FREES_ROOM:
            fitting = self._fitting(row, self._columns["used"])
            if len(fitting):
                self._checked_at = -1 if self._freed else self._cluster.version
                self._columns["offered"][fitting] = True
                self._freed[row] = None

    def first_offer(self) -> JobClass | None:
        """The first class in order for which the freed room is still there, and is enough."""
        offered, misses = self._columns["offered"], 0
        if len(self._freed) <= _FEW_NODES and self._checked_at != self._cluster.version:
            self._recheck()
        while len(rows := np.flatnonzero(offered)):
            first, columns = self._first(rows), self._columns
            if columns["ceiling"][first]:
                if not columns["if_room"][first] or self._has_room(first):
                    return self._entry(first).job_class
                continue
            if columns["claims"][first] and not self._has_devices(first):
                offered[self._without_devices(first)] = False
                continue
            if columns["for_devices"][first]:
                return self._entry(first).job_class
            rows = rows[columns["used"].take(rows)]
            alike = rows[self._columns["demand"].take(rows) == self._columns["demand"][first]]
            if self._is_met(first, since=int(self._columns["since"].take(alike).min())):
                return self._entry(first).job_class
            offered[alike] = False
            if (misses := misses + 1) == _MISSES_BEFORE_RECHECK:
                self._recheck()
        self._freed.clear()
        self._device_nodes.clear()
        self._ceilings.open = False
        return None

    def _offer_to_evictors(self, uid: str, node_row: int) -> None:
        """A device that was allocated ahead of its pod can be had by evicting that pod."""
        if placed := self._cluster.placed(uid):
            columns = self._columns
            may_take = may_evict(self._precedences(), Precedence.of(placed))
            if (evictors := columns["for_devices"] & columns["evicts"] & may_take).any():
                columns["offered"] |= evictors
                self._device_nodes[node_row] = None

    def _precedences(self) -> Precedence:
        return Precedence(*(self._columns[name] for name in Precedence._fields))

    def _recheck(self) -> None:
        offered, self._checked_at = self._columns["offered"], self._cluster.version
        for_room = offered & self._columns["used"]
        fitting = {row: self._fitting(row, for_room) for row in self._freed}
        self._freed = {row: None for row, each in fitting.items() if len(each)}
        offered[for_room] = False
        for each in fitting.values():
            offered[each] = True

    def _first(self, rows: Rows) -> int:
        for column in self._ranks:
            if len(rows) > 1:
                values = column.take(rows)
                rows = rows[values == values.min()]
        first: int = min(rows.tolist(), key=self._names.__getitem__)
        return first

    def _fitting(self, node_row: int, among: Mask) -> Rows:
        """The entries that may use this node, and of which one pod would fit it."""
        columns, nodes = self._columns, self._cluster.nodes
        fits, shifts = among.copy(), list(self._shifts(node_row))
        for name, requests in self._requests.items():
            ledger = nodes.ledger(name)
            room = ledger.allocatable[node_row] - ledger.requested[node_row]
            for applies, charges in shifts:
                room = room + applies * float(charges[name])
            fits &= requests <= np.maximum(room, 0)
        if not len(rows := np.flatnonzero(fits)):
            return rows
        hashes = columns["nodes"].take(rows)
        # Neighbours mostly have the same nodes, so the runs of them are compared and not each.
        starts = np.flatnonzero(np.diff(hashes, prepend=~hashes[:1]))
        _, firsts, kinds = np.unique(hashes[starts], return_index=True, return_inverse=True)
        answers = [self._entry(each).has_node(node_row) for each in rows[starts[firsts]].tolist()]
        listed = np.repeat(np.array(answers, np.bool_)[kinds], np.diff(starts, append=len(rows)))
        usable: Rows = rows[listed | (columns["since"].take(rows) < self._changes()[node_row])]
        return usable

    def _shifts(self, node_row: int) -> Iterator[tuple[Mask, Counter[str]]]:
        """Room that some entries gain on this node by evicting, or lose to nominees."""
        cluster, columns = self._cluster, self._columns
        entries = self._precedences()
        reserved: dict[Terms, Counter[str]] = {}
        for room, terms in self._placer.reservations.on_node(
            cluster.nodes.names[node_row]
        ).values():
            reserved.setdefault(terms, Counter()).subtract(room.pod.resources.charges)
        for terms, charges in reserved.items():
            outlasts = self._store.now + columns["runs_for"] > terms.latest_start
            yield ~may_evict(entries, terms.precedence) & outlasts & columns["yields"], charges

        evicts = columns["used"] & columns["evicts"]
        highest = columns["priority"].max(initial=-np.inf, where=evicts)
        best = Precedence(highest, entitled=columns["entitled"].any(where=evicts))
        if not self._placer.has_rival(best):
            return
        running: dict[Precedence | None, Counter[str]] = {}  # None for the pods that leave anyway
        # Protection that depends on the preemptor is left to `_is_met`.
        protected = (
            None if self._store.bundle.reads_preemptor else self._placer.protected(self._store.now)
        )
        for row in np.flatnonzero((cluster.pods.node_rows == node_row) & cluster.pods.counted):
            each = cluster.pods.assigned(int(row))
            if each.is_leaving or not (
                each.unevictable or (protected is not None and protected[row])
            ):
                key = None if each.is_leaving else Precedence.of(each)
                running.setdefault(key, Counter()).update(each.pod.resources.charges)
        for other, charges in running.items():
            yield evicts if other is None else evicts & may_evict(entries, other), charges

    def _may_evict(self, row: int) -> bool:
        sample = self._entry(row).sample
        return bool(self._columns["evicts"][row] and outranks_any(self._placer, sample))

    def _evictable(self, row: int) -> Rows:
        if not self._may_evict(row):
            return NO_ROWS
        return evictable(self._placer, replace(self._entry(row).sample, now=self._store.now))

    def _has_room(self, row: int) -> bool:
        """On any node that a member may use. If not, its offer lapses, and perhaps its like's."""
        placer, columns = self._placer, self._columns
        members = self._entry(row).job_class.head.members
        has_room = room_for(least_requests(each.pod for each in members), placer.actual) > 0
        if not has_room.any():
            is_alike = (columns["demand"] == columns["demand"][row]) & (columns["ceiling"] != 0)
            columns["offered"][is_alike & columns["if_room"]] = False
        elif any(has_room[placer.eligible(each, in_any_pool=True)].any() for each in members):
            return True
        columns["offered"][row] = False
        return False

    def _has_devices(self, row: int) -> bool:
        members = self._members(row)
        with self._on_offer(row) as (view, nodes):
            return could_be_served(self._placer, members, view, nodes)

    @contextmanager
    def _on_offer(self, row: int) -> Iterator[tuple[View, list[int]]]:
        """As in an attempt, a job that may evict counts on the claims whose pods have left."""
        nodes = self._device_nodes if self._columns["for_devices"][row] else self._freed
        with self._cluster.devices.anticipating() if self._may_evict(row) else nullcontext():
            yield View(self._cluster, hidden=self._evictable(row)), [*nodes]

    def _without_devices(self, row: int) -> Rows:
        """This entry, which has none, and those on offer that are then sure to have none."""
        columns, shares = self._columns, self._columns["share"]
        offered = columns["offered"] & (columns["used"] == columns["used"][row])
        offered &= columns["ceiling"] == 0
        rows = np.flatnonzero(offered & (columns["claims"] == columns["claims"][row]))
        if wider := columns["wider"][row]:
            others = np.flatnonzero(offered & (columns["wider"] == wider))
            pending = self._members(row)[0]
            if len(others) > len(rows):
                with self._on_offer(row) as (view, nodes):
                    if not could_be_served_without_selectors(self._placer, pending, view, nodes):
                        return others
        smaller = rows[shares.take(rows) < shares[row]]
        steps = [*smaller[np.unique(shares.take(smaller), return_index=True)[1]].tolist(), row]
        least = bisect_left(steps, True, hi=len(steps) - 1, key=lambda e: not self._has_devices(e))
        failing: Rows = rows[shares.take(rows) >= shares[steps[least]]]
        return failing

    def _is_met(self, row: int, since: int) -> bool:
        placer, cluster, entry = self._placer, self._cluster, self._entry(row)
        nominees = placer.reservations.ahead_of(entry.sample)
        view = View(cluster, hidden=self._evictable(row), added=nominees)
        listed = np.unpackbits(np.frombuffer(entry.nodes, np.uint8))[: cluster.nodes.size]
        usable = (grown(listed, cluster.nodes.size) > 0) | (self._changes() > since)
        slots = room_for(entry.requests, view)
        slots *= usable & placer.candidates()
        if entry.topology_key:
            totals = Tally(slots, None).in_domain(cluster.nodes.label(entry.topology_key))
        else:
            totals = slots.sum()
        return bool(((slots > 0) & (totals >= entry.needed))[list(self._freed)].any())

    def _members(self, row: int) -> Sequence[PendingPod]:
        entry = self._entry(row)
        members = entry.job_class.head.members
        return self._jobs.in_option(members, entry.option) if entry.option else members

    def _changes(self) -> Rows:
        if len(self._changed_at) < self._cluster.nodes.size:
            self._changed_at = grown(self._changed_at, self._cluster.nodes.size)
        return self._changed_at

    def _entry(self, row: int) -> _Entry:
        entry = self._entries[row]
        assert entry is not None
        return entry

    def _enter(self, entry: _Entry, values: dict[str, object]) -> int:
        row = self._take_row(entry)
        self._rows_of.setdefault(entry.job_class, []).append(row)
        for name, value in (values | {"lane": entry.job_class.lane.number}).items():
            self._columns[name][row] = value
        return row

    def _take_row(self, entry: _Entry) -> int:
        if not self._spare:
            old, size = len(self._entries), max(16, 2 * len(self._entries))
            self._entries += [None] * (size - old)
            self._names += [""] * (size - old)
            self._spare += reversed(range(old, size))
            self._ranks = [grown(column, size) for column in self._ranks]
            for columns in (self._columns, self._requests):
                columns.update({name: grown(column, size) for name, column in columns.items()})
        row = self._spare.pop()
        self._entries[row] = entry
        return row
