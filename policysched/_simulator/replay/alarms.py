"""What will happen to each pod at a later time, on the trace's clock."""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from policysched._simulator.replay.ledger import LivePod


class _Alarm(NamedTuple):
    at: float
    serial: int
    act: Callable[[LivePod], None]
    life: LivePod
    phase: int | None


class Alarms:
    def __init__(self) -> None:
        self._heap: list[_Alarm] = []
        self._serials = itertools.count()

    def set(
        self, at: float, act: Callable[[LivePod], None], life: LivePod, *, is_certain: bool = False
    ) -> None:
        """Unless it is certain, it is void once the pod has started or stopped."""
        if at < math.inf:
            phase = None if is_certain else life.phase
            heapq.heappush(self._heap, _Alarm(at, next(self._serials), act, life, phase))

    def earliest(self) -> float:
        heap = self._heap
        while heap and heap[0].phase not in (None, heap[0].life.phase):
            heapq.heappop(heap)
        return heap[0].at if heap else math.inf

    def ring(self, now: float) -> bool:
        """Returns whether any was due."""
        has_rung = False
        while self.earliest() <= now:
            alarm, has_rung = heapq.heappop(self._heap), True
            alarm.act(alarm.life)
        return has_rung
