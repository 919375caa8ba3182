"""One play of a trace, with its submissions shifted or not."""

import heapq
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from policysched._compiler import Bundle
from policysched._engine import Settings
from policysched._model import Amounts, Object
from policysched._simulator.replay.history import History
from policysched._simulator.replay.player import replay
from policysched._simulator.replay.work import Recovery
from policysched._trace import Arrival, NodeDown, NodeUp, Trace, TraceEvent

Report = Callable[[int], None]
Edit = Callable[[Iterator[TraceEvent]], Iterator[TraceEvent]]

_MOST_SHIFT_SECONDS = 5
_STEPS_A_SECOND = 64  # a power of two, so that shifted times add up exactly


class Play(NamedTuple):
    bundle: Bundle
    objects: Sequence[Object]
    trace: Trace
    settings: Settings
    faults: Sequence[NodeDown | NodeUp]
    recovery: Recovery

    def history(self, seed: int, report: Report) -> History:
        """Seed 0 plays the trace as it is."""
        trace: Trace = self.trace
        if seed:
            trace = EditedTrace(trace, self.objects, partial(_shifted, seed))
        given = self.bundle, self.objects, trace, self.settings, report
        return replay(*given, faults=self.faults, recovery=self.recovery)


class EditedTrace:
    """What `edit` makes of the events that a trace has beside those objects."""

    def __init__(self, trace: Trace, beside: Sequence[Object], edit: Edit) -> None:
        self._trace, self._beside, self._edit = trace, beside, edit
        self.start, self.epoch, self.arrivals = trace.start, trace.epoch, trace.arrivals
        self.nodes, self.warnings = trace.nodes, trace.warnings

    def events(self, beside: Sequence[Object]) -> Iterator[TraceEvent]:
        return self._edit(self._trace.events(self._beside))

    def sizes(self, beside: Sequence[Object]) -> Sequence[Amounts]:
        return list(self._trace.sizes(self._beside))

    def warnings_on(self, beside: Sequence[Object]) -> list[str]:
        return self._trace.warnings_on(self._beside)

    def has_pod(self, uid: str) -> bool:
        return self._trace.has_pod(uid)


def _shifted(seed: int, events: Iterator[TraceEvent]) -> Iterator[TraceEvent]:
    """Jobs only come later, and so still after the objects that they need."""
    late: list[tuple[float, int, Arrival]] = []
    for event in events:
        while late and late[0][0] < event.at:
            yield heapq.heappop(late)[2]
        if isinstance(event, Arrival) and event.is_job:
            arrival = _delayed(seed, event)
            heapq.heappush(late, (arrival.at, arrival.position, arrival))
        else:
            yield event
    yield from (arrival for _, _, arrival in sorted(late))


def _delayed(seed: int, arrival: Arrival) -> Arrival:
    """One workload's pods move together, and by the same whatever else is in the play."""
    first = arrival.pods[0]
    workload = (arrival.origin and arrival.origin.workload) or (first.owner or first).uid
    chance = random.Random(f"{seed} {workload}").random()
    shift = round(chance * _MOST_SHIFT_SECONDS * _STEPS_A_SECOND) / _STEPS_A_SECOND
    pods = [replace(pod, created=pod.created + shift) for pod in arrival.pods]
    return arrival._replace(at=arrival.at + shift, pods=pods, until=arrival.until + shift)
