"""When each recorded workload was suspended, as it is under Kueue until it is admitted."""

import math
from collections.abc import Iterable, Iterator

from policysched._model import Metadata

_MOST_LEVELS = 8  # owner references can form a cycle
_SKEW_SECONDS = 1.0  # a workload and its pods come by different watches

_Period = tuple[float, float]


class Suspensions:
    """Objects go by their UIDs, and each is suspended while any of its owners is."""

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}
        self._periods: dict[str, list[_Period]] = {}

    def see(self, metadata: Metadata, at: float, *, is_suspended: bool) -> None:
        uid = metadata.uid
        if owner := metadata.controller or next(iter(metadata.owner_references or ()), None):
            self._owners[uid] = owner.uid
        periods = self._periods.get(uid)
        if periods and periods[-1][1] == math.inf:
            if not is_suspended:
                periods[-1] = (periods[-1][0], at)
        elif is_suspended:
            self._periods.setdefault(uid, []).append((at, math.inf))

    def top(self, uid: str) -> str:
        return list(self._chain(uid))[-1]

    def seconds_before(self, uid: str, moment: float) -> float:
        total = counted = 0.0
        for since, until in self._of(uid):
            total += max(min(until, moment) - max(since, counted), 0)
            counted = max(counted, until)
        return total

    def began_within(self, uid: str, start: float, end: float) -> bool:
        return any(start < since <= end + _SKEW_SECONDS for since, _ in self._of(uid))

    def count_without(self, owners: Iterable[str]) -> int:
        """How many topmost workloads stayed suspended, and own none of these."""
        stayed = {self.top(uid) for uid, each in self._periods.items() if each[-1][1] == math.inf}
        return len(stayed.difference(map(self.top, owners)))

    def _of(self, uid: str) -> list[_Period]:
        return sorted(period for each in self._chain(uid) for period in self._periods.get(each, ()))

    def _chain(self, uid: str) -> Iterator[str]:
        yield uid
        for _ in range(_MOST_LEVELS):
            if not (uid := self._owners.get(uid, "")):
                return
            yield uid
