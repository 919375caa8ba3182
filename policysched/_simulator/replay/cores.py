"""Runs plays on all cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, MutableSequence, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from policysched._simulator.replay.plays import Report

T = TypeVar("T")

_REPORT_SECONDS = 0.2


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
