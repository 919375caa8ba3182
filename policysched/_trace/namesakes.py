"""Tells apart the recorded gangs that had one name. Which pods share a name is up to the bundle."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass

from policysched._trace.events import Origin


@dataclass(slots=True)
class _Namesake:
    suffix: str
    began: float
    ended: float


class Namesakes:
    def __init__(self) -> None:
        self._by_time: defaultdict[str, list[_Namesake]] = defaultdict(list)
        self._by_workload: dict[tuple[str, str], _Namesake] = {}

    def suffix(self, gang: str, origin: Origin) -> str:
        """A pod is in the gang of its workload's other pods, or of those that it lived beside."""
        known = self._by_time[gang]
        found = self._by_workload.get((gang, origin.workload))
        if found is None:
            at = bisect_right(known, origin.began, key=lambda each: each.began)
            if at and origin.began < known[at - 1].ended:
                found = known[at - 1]
            elif at < len(known) and known[at].began < origin.ended:
                found = known[at]
            else:
                found = _Namesake(f"#{len(known) + 1}" * bool(known), origin.began, origin.ended)
                known.insert(at, found)
        found.ended = max(found.ended, origin.ended)
        if origin.workload:
            self._by_workload[gang, origin.workload] = found
        return found.suffix
