"""Gangs that have run and then lost a member, and since when. Their other members do no work."""

import math

from policysched._engine.state.gangs.gang import Gang, GangStatus
from policysched._engine.state.starts import Starts
from policysched._engine.state.store import PodStore


class Breaks:
    def __init__(self, store: PodStore, starts: Starts) -> None:
        self._store = store
        self._starts = starts
        self._minimums: dict[str, int] = {}  # the last that each gang has met
        self._since: dict[str, float] = {}

    def gang_changed(self, name: str) -> bool:
        """Returns whether the gang is broken."""
        gang = self._store.gangs.get(name)
        if gang is None or not gang.placed:
            self._minimums.pop(name, None)
        elif not (status := gang.status(self._store.cluster)).missing:
            self._minimums[name] = status.facts.min_available
        elif self.is_broken(gang, status):
            if name in self._minimums:
                self._since.setdefault(name, self._store.now)
            return status.complete
        self._since.pop(name, None)
        return False

    def repair_ends(self, gang: Gang, status: GangStatus) -> float:
        """For a gang that has its replacements: from when it may have to give up its nodes."""
        if not (self._store.settings.release_after and self.is_broken(gang, status)):
            return math.inf
        created = sorted(each.created for each in gang.waiting.values())
        # A break that an earlier leader saw is dated by the newest replacement.
        since = max(self._since.get(gang.name, created[-1]), *created[: status.missing])
        return since + self._store.settings.release_after

    def is_broken(self, gang: Gang, status: GangStatus) -> bool:
        if not status.repairing or gang.is_finishing or self._starts.is_starting(gang):
            return False
        met = self._minimums.get(gang.name) or self._starts.first_minimum(gang) or math.inf
        has_only_grown = len(gang.placed) >= met and status.facts.min_available > met
        return not has_only_grown
