"""How sure a difference between two bundles is.

Shifted plays alone would be too sure. A few seconds seldom change who meets whom, so the luck of
one tie-break can come out the same in every play. A real difference also recurs along the trace.
An interval is therefore the wider of two: one over the plays, and one over stretches of the trace.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from policysched._model import Floats
from policysched._simulator.replay.fates import Fates, bounded

_STRETCHES = 10
_RISK = 0.05
_DIGITS = 6  # beyond them is the rounding of times, which is no difference

Pair = Sequence[Fates]  # of one shift of the trace: under the first bundle, and under the second


class Interval(Struct, frozen=True):
    difference: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


class Intervals(Struct, frozen=True, kw_only=True):
    delay: Interval = field(name="meanDelaySeconds")
    wait: Interval = field(name="meanWaitSeconds")
    lost_gpu_hours: Interval = field(name="lostGpuHours")


class Differences(NamedTuple):
    overall: Intervals
    by_team: dict[str | None, Intervals]  # by queue or, where neither bundle has any, by namespace
    abandoned: list[int]  # for each bundle, the most jobs that only it left unfinished in a play


def differences(pairs: Sequence[Pair]) -> Differences:
    has_queues = any(each.queue.any() for pair in pairs for each in pair)
    teams = [_queues(pair) if has_queues else [e.namespace for e in pair] for pair in pairs]
    names = {
        name
        for play, own in zip(pairs[0], teams[0], strict=True)
        for name in own[(play.key >= 0) | (play.lost > 0)]
    }

    def of_team(name: str) -> Intervals:
        own = [
            [play.only(each == name) for play, each in zip(*both, strict=True)]
            for both in zip(pairs, teams, strict=True)
        ]
        # The teams share the risk, or else among twenty one would differ by chance.
        return _intervals(own, _RISK / len(names))

    by_team = {name or None: of_team(name) for name in sorted(names, key=lambda e: (not e, e))}
    return Differences(_intervals(pairs, _RISK), by_team, _abandoned(pairs))


def _queues(pair: Pair) -> list[NDArray[Any]]:
    """A job counts in one queue on both sides: the first bundle's, or else the second's."""
    known = {k: name for e in pair[::-1] for k, name in zip(e.key, e.queue, strict=True) if name}
    return [np.array([known.get(key, "") for key in each.key], object) for each in pair]


def _abandoned(pairs: Sequence[Pair]) -> list[int]:
    return [
        max(len(np.setdiff1d(pair[side].unfinished, pair[1 - side].unfinished)) for pair in pairs)
        for side in (0, 1)
    ]


def _intervals(pairs: Sequence[Pair], risk: float) -> Intervals:
    """Leaving a job out makes room for the rest, so no interval is clear for a bundle that does."""
    first, second = _abandoned(pairs)
    parts = np.array([np.subtract(*map(_parts, bounded(pair))) for pair in pairs])

    def interval(by_play: Floats, *, is_wait: bool) -> Interval:
        samples = by_play.sum(axis=1), by_play.mean(axis=0) * _STRETCHES
        margin = max(_margin(each, risk) for each in samples if len(each) > 1)
        mean = float(samples[0].mean())
        low, high = mean - margin, mean + margin
        found = np.array([mean, min(low, 0) if second else low, max(high, 0) if first else high])
        if is_wait:  # that job's true wait is endless, and outweighs any gain
            found = found.clip(0 if first else -np.inf, 0 if second else np.inf)
        return Interval(*(found.round(_DIGITS) + 0.0).tolist())

    return Intervals(
        delay=interval(parts[:, 0], is_wait=True),
        wait=interval(parts[:, 1], is_wait=True),
        lost_gpu_hours=interval(parts[:, 2], is_wait=False),
    )


def _parts(play: Fates) -> Floats:
    """For each measure, what each stretch of the arrivals adds to it."""

    def sums(column: Floats) -> Floats:
        stretch = np.arange(len(column)) * _STRETCHES // max(len(column), 1)
        return np.bincount(stretch, column, _STRETCHES).astype(float)

    delay, wait = (each[np.isfinite(each)] for each in (play.delay, play.wait))
    return np.array([*(sums(each) / max(len(each), 1) for each in (delay, wait)), sums(play.lost)])


def _margin(sample: Floats, risk: float) -> float:
    from scipy import stats  # it takes a second to load

    return float(stats.t.isf(risk / 2, len(sample) - 1) * stats.sem(sample))
