"""One play of a trace, with its submissions shifted or not, and many of them on all cores."""

import heapq
import multiprocessing
import os
import random
import signal
import threading
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from policysched._compiler import Bundle
from policysched._engine import Settings
from policysched._model import Amounts, Object
from policysched._simulator.replay.history import History
from policysched._simulator.replay.player import replay
from policysched._simulator.replay.work import Recovery
from policysched._trace import Arrival, NodeDown, NodeUp, Trace, TraceEvent

T = TypeVar("T")
Report = Callable[[int], None]
Edit = Callable[[Iterator[TraceEvent]], Iterator[TraceEvent]]

_MOST_SHIFT_SECONDS = 5
_STEPS_A_SECOND = 64  # a power of two, so that shifted times add up exactly
_REPORT_SECONDS = 0.2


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


def on_all_cores(tasks: Sequence[Callable[[Report], T]], report: Report) -> list[T]:
    """The results, in order. `report` gets the sum of what the tasks have last reported.

    The workers are forked, so they share the trace, and a script needs no guard for `__main__`.
    """
    workers = min(len(tasks), _usable_cores())
    if workers < 2:
        counts = [0] * len(tasks)

        def count(index: int, before: int, done: int) -> None:
            counts[index] = done
            report(before + done)

        return [task(partial(count, index, sum(counts))) for index, task in enumerate(tasks)]
    context = multiprocessing.get_context("fork")
    shared, (theirs, ours) = context.RawArray("q", len(tasks)), context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, _adopt, (tasks, shared, theirs, ours))
    try:
        with pool, theirs, ours:
            waiting = futures = [pool.submit(_work, index) for index in range(len(tasks))]
            while waiting:
                done, pending = wait(waiting, _REPORT_SECONDS, FIRST_EXCEPTION)
                for each in done:
                    each.result()
                waiting = list(pending)
                report(sum(shared))
            pool.shutdown()
            return [each.result() for each in futures]
    except BrokenProcessPool:
        raise ChildProcessError(
            "a process that played the trace was killed, perhaps for lack of memory; "
            "`taskset` can give the command fewer cores, and so fewer plays at once"
        ) from None


def _usable_cores() -> int:
    if not hasattr(os, "fork") or multiprocessing.current_process().daemon:
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_adopted: list[Callable[[], Any]] = []  # only in a worker


def _adopt(
    tasks: Sequence[Callable[[Report], Any]],
    counts: MutableSequence[int],
    lifeline: Connection,
    parents_end: Connection,
) -> None:
    """A worker ends when the parent closes the lifeline: on Ctrl-C, an error, or its own death."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parents_end.close()
    threading.Thread(target=watch, daemon=True).start()
    _adopted[:] = (partial(e, partial(counts.__setitem__, index)) for index, e in enumerate(tasks))


def _work(index: int) -> Any:
    return _adopted[index]()
