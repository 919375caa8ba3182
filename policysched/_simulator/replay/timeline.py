"""A replay's history as curves, each the mean of an amount over equal stretches of time."""

from collections.abc import Collection

import numpy as np

from policysched._model import Floats, Mask
from policysched._simulator.replay.history import History, Spans


class Timeline:
    def __init__(self, history: History, end: float, stretches: int) -> None:
        self.edges = np.linspace(history.start, max(end, history.start + 1), stretches + 1)
        self._history = history
        self._codes = {queue: code for code, queue in enumerate({e.queue for e in history.jobs})}
        self._queue_of = np.array([self._codes[each.queue] for each in history.jobs], np.intp)

    def capacity(self) -> Floats:
        return self._means(*self._history.capacity.columns(float(self.edges[-1])))

    def gpus_up(self) -> Floats:
        return self.capacity() - self._means(*self._history.down.columns(float(self.edges[-1])))

    def gpus_in_use(self, queues: Collection[str | None]) -> Floats:
        return self._of(self._history.runs, queues, counts=False)

    def jobs_waiting(self, queues: Collection[str | None]) -> Floats:
        return self._of(self._history.waits, queues, counts=True)

    def _of(self, spans: Spans, queues: Collection[str | None], *, counts: bool) -> Floats:
        start, end, job, gpus = spans.columns()
        own: Mask = np.isin(self._queue_of[job], [self._codes.get(each, -1) for each in queues])
        return self._means(start[own], end[own], np.ones(own.sum()) if counts else gpus[own])

    def _means(self, start: Floats, end: Floats, amounts: Floats) -> Floats:
        times = np.concatenate([self.edges[:1], start, end, self.edges[-1:]])
        order = np.argsort(times, kind="stable")
        levels = np.cumsum(np.concatenate([[0], amounts, -amounts, [0]])[order])
        areas = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times[order]))])
        means: Floats = np.diff(np.interp(self.edges, times[order], areas)) / np.diff(self.edges)
        return np.maximum(means, 0)
