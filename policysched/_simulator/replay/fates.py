"""What became of each job in one play, as columns, in a form that several plays can be held to."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from policysched._model import Floats, Mask, Rows
from policysched._simulator.replay.figures import HOUR
from policysched._simulator.replay.history import History


class Means(Struct, frozen=True, kw_only=True):
    wait: float = field(name="meanWaitSeconds")
    delay: float = field(name="meanDelaySeconds")
    lost_gpu_hours: float = field(name="lostGpuHours")


@dataclass(frozen=True, slots=True)
class Fates:
    """In the order of arrival. A wait or a delay is infinite if it never ended, or NaN for none."""

    end: float
    key: Rows  # the same in every play; negative for a pod that is no job
    submit: Floats
    wait: Floats
    delay: Floats
    lost: Floats  # in GPU-hours
    queue: NDArray[Any]  # "" for none
    namespace: NDArray[Any]

    @classmethod
    def of(cls, history: History) -> Self:
        def column(name: str, kind: type = float) -> NDArray[Any]:
            return np.array([getattr(each, name) for each in history.jobs], kind)

        is_job, submit = column("is_job", bool), column("submit")
        wait, delay = column("start") - submit, column("end") - submit - column("duration")
        # A job that was deleted before it started has waited only until then.
        withdrawn = column("is_withdrawn", bool)
        waited = history.waits.seconds_by_job(len(submit), weighted=False)
        wait[withdrawn] = delay[withdrawn] = waited[withdrawn]
        wait, delay = (
            np.where(is_job, np.where(np.isnan(e), np.inf, e.clip(0)), np.nan)
            for e in (wait, delay)
        )
        return cls(
            history.end,
            np.where(is_job, column("position", int), -1 - column("number", int)),
            submit,
            wait,
            delay,
            history.lost.seconds_by_job(len(submit)) / HOUR,
            np.array([each.queue or "" for each in history.jobs], object),
            column("namespace", object),
        )

    @property
    def unfinished(self) -> Rows:
        return self.key[np.isinf(self.delay)]

    def only(self, chosen: Mask) -> "Fates":
        return Fates(self.end, *(getattr(self, each.name)[chosen] for each in fields(self)[1:]))


def bounded(plays: Sequence[Fates]) -> list[Fates]:
    """A wait that never ends lasts until the last play does, unless it ends in none of them."""
    end = max(each.end for each in plays)

    def cut(columns: list[Floats]) -> list[Floats]:
        pairs = list(zip(plays, columns, strict=True))
        hopeless = reduce(np.intersect1d, (play.key[np.isinf(e)] for play, e in pairs))
        return [
            np.where(
                np.isin(play.key, hopeless), np.nan, np.where(np.isinf(e), end - play.submit, e)
            )
            for play, e in pairs
        ]

    waits, delays = cut([e.wait for e in plays]), cut([e.delay for e in plays])
    return [replace(e, wait=w, delay=d) for e, w, d in zip(plays, waits, delays, strict=True)]


def means(plays: Sequence[Fates]) -> Means:
    """Over plays that are `bounded`. A mean of no jobs is 0."""

    def mean(column: Floats) -> float:
        return float(np.nansum(column)) / max(int(np.isfinite(column).sum()), 1)

    return Means(
        wait=sum(mean(each.wait) for each in plays) / len(plays),
        delay=sum(mean(each.delay) for each in plays) / len(plays),
        lost_gpu_hours=sum(float(each.lost.sum()) for each in plays) / len(plays),
    )
