"""The ceilings that some class waits under, and how much headroom each had at the last look.

Headroom on a full cluster mostly closes again within moments. To wake a crowd for it would only
change what each is told, and then change it back. So a crowd is woken as there is room for its
classes, or else once the headroom has lasted.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from policysched._engine.dependencies import Ceiling
from policysched._engine.heap import Timers
from policysched._engine.planning.ceilings import headroom
from policysched._engine.state.store import PodStore

_CROWD = 16  # classes
_LASTING_SECONDS = 60.0


class Opening(NamedTuple):
    ceiling: Ceiling
    headroom: float
    has_risen: bool
    for_all: bool  # whether it is news even to a class that has no room
    for_those_with_room: bool


class Ceilings:
    def __init__(self, store: PodStore) -> None:
        self.open = False  # whether some headroom may still be on offer
        self.lasting: Timers[Ceiling] = Timers()
        self._store = store
        self._waiting: Counter[Ceiling] = Counter()
        self._headrooms: dict[Ceiling, float] = {}
        self._version = -1
        self._has_new_room = False

    def add(self, ceiling: Ceiling) -> None:
        self._waiting[ceiling] += 1
        self._headrooms.setdefault(ceiling, headroom(self._store.cluster, ceiling))

    def discard(self, ceiling: Ceiling) -> None:
        self._waiting[ceiling] -= 1
        if not self._waiting[ceiling]:
            del self._waiting[ceiling], self._headrooms[ceiling]
            self.lasting.discard(ceiling)

    def room_may_be_free(self) -> None:
        self._has_new_room = True

    def openings(self) -> Iterator[Opening]:
        """Also for headroom that has shrunk, so that offers of it can lapse."""
        cluster, now = self._store.cluster, self._store.now
        lasted = set(self.lasting.take_due(now))
        if self._version == cluster.version and not lasted:
            return
        has_new_room, self._has_new_room, self._version = self._has_new_room, False, cluster.version
        for ceiling, old in self._headrooms.items():
            new = self._headrooms[ceiling] = headroom(cluster, ceiling)
            if new > old and ceiling not in self.lasting:
                self.lasting.push(ceiling, now + _LASTING_SECONDS)
            for_all = ceiling in lasted or (new > old and self._waiting[ceiling] <= _CROWD)
            with_room = new > old or (has_new_room and ceiling in self.lasting)
            if for_all:
                self.lasting.discard(ceiling)
            self.open |= for_all or with_room
            if for_all or with_room or new != old:
                yield Opening(ceiling, new, new > old, for_all, with_room)
