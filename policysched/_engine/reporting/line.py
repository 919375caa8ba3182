"""The waiting jobs in the order of their turns, read from the queue without disturbing it."""

import math
from collections.abc import Iterator, Mapping

from policysched._engine.waiting.entries import JobClass, Position, QueuedJob


def in_order(
    job_class: JobClass, values: Mapping[int, float], settled: Position = ()
) -> Iterator[tuple[Position, int, QueuedJob]]:
    """For `heapq.merge`. `values` are those of its lane.

    Jobs whose own place is no later than `settled` have the best of values instead.
    """
    standing = job_class.sample.best_standing
    for own, job in job_class.jobs.in_order():
        position, is_settled = [standing, *own[1:]], own <= settled
        for index, value in values.items():
            position[index] = -math.inf if is_settled else value
        yield tuple(position), job.serial, job
