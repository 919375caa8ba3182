"""The ceilings that some class waits under, and how much headroom each had at the last look.

Headroom on a full cluster mostly closes again within moments. To wake a crowd for it would only
change what each is told, and then change it back. So a crowd is woken as there is room for its
classes, or else once the headroom has lasted.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from policysched._engine.dependencies import Ceiling, Dependencies
from policysched._engine.heap import Timers
from policysched._engine.planning.ceilings import headroom
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass
from policysched._engine.waiting.offers.table import Entry, Table
from policysched._plugins import least_requests, room_for

_CROWD = 16  # classes
_LASTING_SECONDS = 60.0


class _Opening(NamedTuple):
    ceiling: Ceiling
    headroom: float
    has_risen: bool
    for_all: bool  # whether it is news even to a class that has no room
    for_those_with_room: bool


class Ceilings:
    def __init__(self, store: PodStore, placer: Placer, table: Table) -> None:
        self.open = False  # whether some headroom may still be on offer
        self._lasting: Timers[Ceiling] = Timers()
        self._store = store
        self._placer = placer
        self._table = table
        self._waiting: Counter[Ceiling] = Counter()
        self._headrooms: dict[Ceiling, float] = {}
        self._version = -1
        self._has_new_room = False

    def add(
        self,
        job_class: JobClass,
        members: Sequence[PendingPod],
        read: Dependencies,
        *,
        evicts: bool,
    ) -> None:
        for ceiling, needed in read.ceilings:
            self._waiting[ceiling] += 1
            self._headrooms.setdefault(ceiling, headroom(self._store.cluster, ceiling))
            sample = max(members, key=lambda each: each.precedence.priority)
            entitled = any(each.precedence.entitled for each in sample.options)
            values = sample.precedence._replace(entitled=entitled)._asdict()
            values |= {"ceiling": hash(ceiling), "headroom": needed, "evicts": evicts}
            values["demand"] = hash(least_requests(each.pod for each in members))
            self._table.enter(Entry(job_class, sample, ceiling=ceiling), values)

    def discard(self, ceiling: Ceiling) -> None:
        self._waiting[ceiling] -= 1
        if not self._waiting[ceiling]:
            del self._waiting[ceiling], self._headrooms[ceiling]
            self._lasting.discard(ceiling)

    def room_may_be_free(self) -> None:
        self._has_new_room = True

    def review(self) -> None:
        """Headroom that has opened is on offer until it is used up, as freed room is."""
        columns = self._table.columns
        for opening in self._openings():
            rows = np.flatnonzero(columns["ceiling"] == hash(opening.ceiling))
            is_higher = columns["priority"][rows] > self._store.cluster.pods.lowest_priority()
            may_displace = columns["evicts"][rows] & (columns["entitled"][rows] | is_higher)
            is_within = columns["headroom"][rows] <= opening.headroom
            if not is_within.any():
                self._lasting.discard(opening.ceiling)
            is_sure = (columns["offered"] & ~columns["if_room"])[rows] | opening.for_all
            is_sure |= may_displace & opening.has_risen
            is_news = is_sure | columns["offered"][rows] | opening.for_those_with_room
            columns["offered"][rows] = (is_within & is_news) | (may_displace & is_sure)
            columns["if_room"][rows] = ~is_sure

    def next_deadline(self) -> float:
        return self._lasting.earliest()

    def stands(self, row: int) -> bool:
        """If not, its offer lapses, and so do its like where no node at all has room."""
        placer, columns = self._placer, self._table.columns
        if not columns["if_room"][row]:
            return True
        members = self._table.entry(row).job_class.head.members
        has_room = room_for(least_requests(each.pod for each in members), placer.actual) > 0
        if not has_room.any():
            is_alike = (columns["demand"] == columns["demand"][row]) & (columns["ceiling"] != 0)
            columns["offered"][is_alike & columns["if_room"]] = False
        elif any(has_room[placer.eligible(each, in_any_pool=True)].any() for each in members):
            return True
        columns["offered"][row] = False
        return False

    def _openings(self) -> Iterator[_Opening]:
        """Also for headroom that has shrunk, so that offers of it can lapse."""
        cluster, now = self._store.cluster, self._store.now
        lasted = set(self._lasting.take_due(now))
        if self._version == cluster.version and not lasted:
            return
        has_new_room, self._has_new_room, self._version = self._has_new_room, False, cluster.version
        for ceiling, old in self._headrooms.items():
            new = self._headrooms[ceiling] = headroom(cluster, ceiling)
            if new > old and ceiling not in self._lasting:
                self._lasting.push(ceiling, now + _LASTING_SECONDS)
            for_all = ceiling in lasted or (new > old and self._waiting[ceiling] <= _CROWD)
            with_room = new > old or (has_new_room and ceiling in self._lasting)
            if for_all:
                self._lasting.discard(ceiling)
            self.open |= for_all or with_room
            if for_all or with_room or new != old:
                yield _Opening(ceiling, new, new > old, for_all, with_room)
