"""What each sleeping class waits for, as columns, with its place in the order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policysched._engine.dependencies import Ceiling
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.victims.candidates import evictable, outranks_any
from policysched._engine.state.pending import PendingPod, PoolOption
from policysched._engine.state.precedence import Precedence, may_evict
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass, Lane
from policysched._model import EMPTY, NO_ROWS, Mask, Memo, Rows, grown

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


class Entry(NamedTuple):
    job_class: JobClass
    sample: PendingPod
    requests: Mapping[str, float] = EMPTY
    nodes: bytes = b""  # a mask, packed
    needed: int = 0
    topology_key: str = ""
    option: PoolOption | None = None  # if it is not the one that the class is queued under
    ceiling: Ceiling | None = None

    def has_node(self, row: int) -> bool:
        return row >> 3 < len(self.nodes) and bool(self.nodes[row >> 3] & (0x80 >> (row & 7)))


class Table:
    def __init__(self, store: PodStore, placer: Placer, rank_width: int) -> None:
        self.columns: dict[str, NDArray[Any]] = {
            name: np.zeros(0, dtype) for name, dtype in _COLUMNS.items()
        }
        self.requests: dict[str, NDArray[np.float64]] = {}  # by resource
        self._store = store
        self._placer = placer
        self._entries: list[Entry | None] = []
        self._rows_of: dict[JobClass, list[int]] = {}
        self._spare: list[int] = []
        self._ranks = [np.zeros(0) for _ in range(rank_width)]
        self._names: list[str] = []  # the rest of each rank
        self._takers = Memo(64)

    def __bool__(self) -> bool:
        return bool(self._rows_of)

    def entry(self, row: int) -> Entry:
        entry = self._entries[row]
        assert entry is not None
        return entry

    def enter(self, entry: Entry, values: Mapping[str, object]) -> None:
        row = self._take_row(entry)
        self._takers.clear()
        self._rows_of.setdefault(entry.job_class, []).append(row)
        for name, value in {**values, "lane": entry.job_class.lane.number}.items():
            self.columns[name][row] = value
        for name, amount in entry.requests.items():
            if name not in self.requests:
                self.requests[name] = np.zeros(len(self._entries))
            self.requests[name][row] = amount

    def take_out(self, job_class: JobClass) -> list[Entry]:
        entries = []
        for row in self._rows_of.pop(job_class, ()):
            entries.append(self.entry(row))
            for name in entries[-1].requests:
                self.requests[name][row] = 0
            for name in ("used", "for_devices", "offered", "ceiling"):
                self.columns[name][row] = False
            self._entries[row] = None
            self._spare.append(row)
        return entries

    def rerank(self, job_class: JobClass) -> None:
        for row in self._rows_of.get(job_class, ()):
            rank = job_class.position
            self._names[row] = " ".join(rank[len(self._ranks) :])
            for column, value in zip(self._ranks, rank, strict=False):
                column[row] = value

    def rerank_lane(self, lane: Lane) -> None:
        rows = (self.columns["lane"] == lane.number).nonzero()[0]
        for position, value in lane.values.items():
            self._ranks[position][rows] = value

    def first(self, rows: Rows) -> int:
        for column in self._ranks:
            if len(rows) > 1:
                values = column.take(rows)
                rows = rows[values == values.min()]
        first: int = min(rows.tolist(), key=self._names.__getitem__)
        return first

    def precedences(self) -> Precedence:
        return Precedence(*(self.columns[name] for name in Precedence._fields))

    def may_take_from(self, other: Precedence) -> Mask:
        """The entries that may evict such a pod, or use the room that is reserved for it."""
        mask: Mask = self._takers.get(other, lambda: may_evict(self.precedences(), other))
        return mask

    def may_evict(self, row: int) -> bool:
        sample = self.entry(row).sample
        return bool(self.columns["evicts"][row] and outranks_any(self._placer, sample))

    def evictable(self, row: int) -> Rows:
        if not self.may_evict(row):
            return NO_ROWS
        return evictable(self._placer, replace(self.entry(row).sample, now=self._store.now))

    def _take_row(self, entry: Entry) -> int:
        if not self._spare:
            old, size = len(self._entries), max(16, 2 * len(self._entries))
            self._entries += [None] * (size - old)
            self._names += [""] * (size - old)
            self._spare += reversed(range(old, size))
            self._ranks = [grown(column, size) for column in self._ranks]
            for columns in (self.columns, self.requests):
                columns.update({name: grown(column, size) for name, column in columns.items()})
        row = self._spare.pop()
        self._entries[row] = entry
        return row
