"""Freed room is offered to every demand that fits it, with a few array operations."""

from collections import ChainMap, Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from policysched._engine.dependencies import Dependencies, RoomDemand
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.job import Jobs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import Precedence
from policysched._engine.state.reservations import Terms
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass, Lane
from policysched._engine.waiting.offers.ceilings import Ceilings
from policysched._engine.waiting.offers.devices import DeviceOffers
from policysched._engine.waiting.offers.table import Entry, Table
from policysched._model import NO_ROWS, Change, Event, Mask, Rows, Tally, View, grown, shared
from policysched._plugins import room_for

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


class RoomIndex:
    def __init__(self, store: PodStore, placer: Placer, rank_width: int) -> None:
        self._table = Table(store, placer, rank_width)
        self.ceilings = Ceilings(store, placer, self._table)
        self._devices = DeviceOffers(store, placer, self._table)
        self._store = store
        self._jobs = Jobs(store)
        self._placer = placer
        self._cluster = placer.cluster
        self._checked_at = -1  # the cluster's version when the offers were last rechecked
        self._freed: dict[int, None] = {}  # the nodes whose room is on offer
        # A node that has changed since a class failed may be one that the class can now use.
        self._node_changes = 0
        self._changed_at: Rows = NO_ROWS

    @property
    def offered_nodes(self) -> Collection[int]:
        return ChainMap(self._freed, self._devices.nodes) if self._devices.nodes else self._freed

    @property
    def has_offers(self) -> bool:
        return bool(self._freed or self._devices.nodes or self.ceilings.open)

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
            self._add_demands(Entry(job_class, sample, option=other), demands, evicts=evicts)
        self.ceilings.add(job_class, members, read, evicts=evicts)
        self._table.rerank(job_class)

    def discard(self, job_class: JobClass) -> None:
        for entry in self._table.take_out(job_class):
            if entry.ceiling:
                self.ceilings.discard(entry.ceiling)

    def rerank(self, job_class: JobClass) -> None:
        self._table.rerank(job_class)

    def rerank_lane(self, lane: Lane) -> None:
        self._table.rerank_lane(lane)

    def notice(self, event: Event) -> None:
        if not self._table:
            return
        self._devices.notice(event)
        if (row := event.node_row) < 0:
            return
        if event.change in _FREES_ROOM or not event.pods:
            self.ceilings.room_may_be_free()
        if not event.pods:
            self._node_changes += 1
            self._changes()[row] = self._node_changes
        if event.change in _FREES_ROOM:
            fitting = self._fitting(row, self._table.columns["used"])
            if len(fitting):
                self._checked_at = -1 if self._freed else self._cluster.version
                self._table.columns["offered"][fitting] = True
                self._freed[row] = None

    def first_offer(self) -> JobClass | None:
        """The first class in order for which what was freed is still there, and is enough."""
        table, columns, misses = self._table, self._table.columns, 0
        if len(self._freed) <= _FEW_NODES and self._checked_at != self._cluster.version:
            self._recheck()
        while len(rows := columns["offered"].nonzero()[0]):
            first = table.first(rows)
            if columns["ceiling"][first]:
                if self.ceilings.stands(first):
                    return table.entry(first).job_class
            elif not columns["claims"][first] or self._devices.stands(first, self._freed):
                if columns["for_devices"][first] or self._stands(first, rows):
                    return table.entry(first).job_class
                if (misses := misses + 1) == _MISSES_BEFORE_RECHECK:
                    self._recheck()
        self._freed.clear()
        self._devices.nodes.clear()
        self.ceilings.open = False
        return None

    def _add_demands(self, base: Entry, demands: Sequence[RoomDemand], *, evicts: bool) -> None:
        nodes, sample = self._cluster.nodes, base.sample
        passes = sample.repairing, sample.nominees, sample.runs_for
        terms = (sample.precedence, sample.standing.pools, evicts, *passes)
        standing = {**sample.precedence._asdict(), "evicts": evicts}
        claims = self._devices.add(base, standing, terms)
        is_lone_preemptor = sample.nominated_node and len(sample.nominees) == 1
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
                **claims,
                "since": self._node_changes,
                "nodes": hash(packed),
                "demand": hash((*requests.items(), *entry[3:6], *terms, *claims.values())),
            }
            self._table.enter(entry, values)

    def _stands(self, row: int, offered: Rows) -> bool:
        """If not, the offers to all equal demands lapse."""
        columns = self._table.columns
        rows = offered[columns["used"].take(offered)]
        alike = rows[columns["demand"].take(rows) == columns["demand"][row]]
        if self._is_met(row, since=int(columns["since"].take(alike).min())):
            return True
        columns["offered"][alike] = False
        return False

    def _recheck(self) -> None:
        offered, self._checked_at = self._table.columns["offered"], self._cluster.version
        for_room = offered & self._table.columns["used"]
        fitting = {row: self._fitting(row, for_room) for row in self._freed}
        self._freed = {row: None for row, each in fitting.items() if len(each)}
        offered[for_room] = False
        for each in fitting.values():
            offered[each] = True

    def _fitting(self, node_row: int, among: Mask) -> Rows:
        """The entries that may use this node, and of which one pod would fit it."""
        columns, nodes = self._table.columns, self._cluster.nodes
        fits, shifts = among.copy(), list(self._shifts(node_row))
        for name, requests in self._table.requests.items():
            ledger = nodes.ledger(name)
            room = ledger.allocatable[node_row] - ledger.requested[node_row]
            for applies, charges in shifts:
                room = room + applies * float(charges[name])
            fits &= requests <= np.maximum(room, 0)
        if not len(rows := fits.nonzero()[0]):
            return rows
        hashes = columns["nodes"].take(rows)
        # Neighbours mostly have the same nodes, so the runs of them are compared and not each.
        starts = np.concatenate([[True], hashes[1:] != hashes[:-1]])
        kinds = dict(zip(hashes[starts].tolist(), rows[starts].tolist(), strict=True))
        others = [e for e, row in kinds.items() if not self._table.entry(row).has_node(node_row)]
        if not others:
            return rows
        listed = ~np.isin(hashes, others)
        usable: Rows = rows[listed | (columns["since"].take(rows) < self._changes()[node_row])]
        return usable

    def _shifts(self, node_row: int) -> Iterator[tuple[Mask, Counter[str]]]:
        """Room that some entries gain on this node by evicting, or lose to nominees."""
        cluster, columns = self._cluster, self._table.columns
        reserved: dict[Terms, Counter[str]] = {}
        for room, terms in self._placer.reservations.on_node(
            cluster.nodes.names[node_row]
        ).values():
            reserved.setdefault(terms, Counter()).subtract(room.pod.resources.charges)
        for terms, charges in reserved.items():
            outlasts = self._store.now + columns["runs_for"] > terms.latest_start
            yield (
                ~self._table.may_take_from(terms.precedence) & outlasts & columns["yields"],
                charges,
            )

        evicts = columns["used"] & columns["evicts"]
        highest = columns["priority"].max(initial=-np.inf, where=evicts)
        best = Precedence(highest, entitled=columns["entitled"].any(where=evicts))
        if not self._placer.has_rival(best):
            return
        running: dict[Precedence | None, Counter[str]] = {}  # None for the pods that leave anyway
        # Protection that depends on the preemptor is left to `_is_met`.
        protected = (
            None
            if self._store.bundle.eviction.reads_preemptor
            else self._placer.protected(self._store.now)
        )
        is_there = (cluster.pods.node_rows == node_row) & cluster.pods.counted
        for row in is_there.nonzero()[0].tolist():
            each = cluster.pods.assigned(row)
            if each.is_leaving or not (
                each.unevictable or (protected is not None and protected[row])
            ):
                key = None if each.is_leaving else Precedence.of(each)
                running.setdefault(key, Counter()).update(each.pod.resources.charges)
        for other, charges in running.items():
            yield evicts if other is None else evicts & self._table.may_take_from(other), charges

    def _is_met(self, row: int, since: int) -> bool:
        placer, cluster, entry = self._placer, self._cluster, self._table.entry(row)
        nominees = placer.reservations.ahead_of(entry.sample)
        view = View(cluster, hidden=self._table.evictable(row), added=nominees)
        listed = np.unpackbits(np.frombuffer(entry.nodes, np.uint8))[: cluster.nodes.size]
        usable = (grown(listed, cluster.nodes.size) > 0) | (self._changes() > since)
        slots = room_for(entry.requests, view)
        slots *= usable & placer.candidates()
        if entry.topology_key:
            totals = Tally(slots, None).in_domain(cluster.nodes.label(entry.topology_key))
        else:
            totals = slots.sum()
        return bool(((slots > 0) & (totals >= entry.needed))[list(self._freed)].any())

    def _changes(self) -> Rows:
        if len(self._changed_at) < self._cluster.nodes.size:
            self._changed_at = grown(self._changed_at, self._cluster.nodes.size)
        return self._changed_at
