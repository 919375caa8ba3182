"""Who gains and who loses between two replays of one trace."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct, field

from policysched._simulator.replay.figures import (
    SIZES,
    Summary,
    departments,
    grouped,
    size_of,
    wait_of,
)
from policysched._simulator.replay.history import JobRecord

_SAME_SECONDS = 1.0


class Pair(NamedTuple):
    job: JobRecord
    against: JobRecord

    @property
    def gain(self) -> float:
        """How much sooner it finishes. Never finishing counts as infinitely late."""
        ends = [float("inf") if each.end is None else each.end for each in self]
        return 0.0 if ends[0] == ends[1] else ends[1] - ends[0]


class Shift(Struct, frozen=True, kw_only=True):
    """How a group of jobs fares in one run against the other, named as JSON has it."""

    jobs: int
    # These two compare when jobs finish, so the time lost to evictions counts.
    sooner: int = field(name="finishSooner")
    later: int = field(name="finishLater")
    # These two are over the jobs that start in both runs.
    mean_wait: float | None = field(name="meanWaitSeconds")
    mean_wait_against: float | None = field(name="meanWaitSecondsAgainst")


@dataclass(frozen=True, slots=True)
class Comparison:
    overall: Shift
    has_queues: bool
    by_team: dict[str | None, Shift]  # by queue or, where neither bundle has any, by namespace
    by_department: dict[str, Shift]  # those of the first bundle or, if it has none, the second
    by_size: dict[str, Shift]


def compare_replays(run: Summary, against: Summary) -> Comparison:
    """A job that the two bundles make of different pods is left out."""
    others = {_identity(each): each for each in against.jobs}
    pairs = [Pair(each, other) for each in run.jobs if (other := others.get(_identity(each)))]
    has_queues = bool(run.by_queue or against.by_queue)
    teams = grouped(
        pairs, lambda e: (e.job.queue or e.against.queue) if has_queues else e.job.namespace
    )
    sizes = grouped(pairs, lambda each: size_of(each.job))
    tree = (run if run.by_department else against).history.tree
    return Comparison(
        _shift(pairs),
        has_queues,
        {name: _shift(own) for name, own in teams.items()},
        {name: _shift(own) for name, own in departments(teams, tree).items() if has_queues},
        {name: _shift(sizes[name]) for name in SIZES.values() if name in sizes},
    )


def _identity(job: JobRecord) -> tuple[int, int]:
    return job.position, job.pods


def _shift(pairs: Sequence[Pair]) -> Shift:
    waits = [(wait_of(each.job), wait_of(each.against)) for each in pairs]
    both = [(one, other) for one, other in waits if one is not None and other is not None]
    gains = [each.gain for each in pairs]
    return Shift(
        jobs=len(pairs),
        sooner=sum(gain > _SAME_SECONDS for gain in gains),
        later=sum(gain < -_SAME_SECONDS for gain in gains),
        mean_wait=statistics.fmean(one for one, _ in both) if both else None,
        mean_wait_against=statistics.fmean(other for _, other in both) if both else None,
    )
