"""What the nodes were measured to be doing, as opposed to what their pods request.

It is kept beside the table of nodes, so a sample clears nothing that is cached about Node objects.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from policysched._model.changes import Change, Event
from policysched._model.objects.records import Record
from policysched._model.tables.columns import Floats
from policysched._model.tables.nodes import NodeTable

USAGE_RESOURCES = ("cpu", "memory")
SAMPLE_LIFE_SECONDS = 180.0
# A pod takes a while to start and to show in a sample, so for this long its requests stand in.
WARM_UP_SECONDS = 60.0
_LARGEST_VALUE = 1e30  # as for a number in a policy

MetricKey = tuple[bool, str]  # whether it is usage, and the metric


class LoadSample(Struct, frozen=True):
    """All that is known of one metric. It replaces every earlier value of it."""

    metric: str  # one of `USAGE_RESOURCES`, or the name of a query
    is_usage: bool
    # By node: the value, and the Unix time at which it was measured. Usage is in cores or bytes.
    values: Mapping[str, tuple[float, float]]
    # These two are for a sample from a file, whose ages were judged when the file was read.
    expires: bool = True
    includes: frozenset[str] = frozenset()  # UIDs of pods that it measured, whatever their times


class SampleRecord(Record, frozen=True, kw_only=True):
    """A sample among the objects of a cluster that is read once, from files or an API server."""

    sample: LoadSample

    @classmethod
    def of(cls, sample: LoadSample) -> "SampleRecord":
        return cls(kind="LoadSample", namespace="", name=sample.metric, version="", sample=sample)


class Measured(NamedTuple):
    """One metric, by row of the node table. Usage is in the units of requests."""

    values: Floats  # of a query, in thousandths; NaN where it is missing
    times: Floats  # infinite where it is missing
    includes: frozenset[str]


class _Series:
    def __init__(self, sample: LoadSample) -> None:
        usable = {
            node: (_in_units(sample, value), at)
            for node, (value, at) in sorted(sample.values.items())
            if abs(value) < _LARGEST_VALUE and math.isfinite(at)
        }
        self.sample = sample
        self.nodes = list(usable)
        self.values, self.times = np.array([*usable.values()], np.float64).reshape(-1, 2).T
        self.fresh_until = -math.inf
        self._by_row: tuple[int, Measured] | None = None

    def expire(self, now: float) -> bool:
        """Whether any value has gone."""
        if now <= self.fresh_until:
            return False
        ends = self.times + (SAMPLE_LIFE_SECONDS if self.sample.expires else math.inf)
        is_stale = ends < now
        self.values[is_stale], self.times[is_stale] = np.nan, np.inf
        self.fresh_until = float(ends.min(initial=math.inf, where=~is_stale))
        self._by_row = None
        return bool(is_stale.any())

    def reads_like(self, other: "_Series") -> bool:
        """The time of usage decides which pods are added to it."""
        return (
            self.nodes == other.nodes
            and np.array_equal(self.values, other.values, equal_nan=True)
            and (not self.sample.is_usage or np.array_equal(self.times, other.times))
        )

    def by_row(self, table: NodeTable) -> Measured:
        if self._by_row is None or self._by_row[0] != table.version:
            rows = np.array([table.row_of.get(name, -1) for name in self.nodes], np.intp)
            known = rows >= 0
            values, times = np.full(table.size, np.nan), np.full(table.size, np.inf)
            values[rows[known]], times[rows[known]] = self.values[known], self.times[known]
            self._by_row = table.version, Measured(values, times, self.sample.includes)
        return self._by_row[1]


class Load:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._series: dict[MetricKey, _Series] = {}
        self._nothing = _Series(LoadSample("", False, {}))

    def put(self, sample: LoadSample, now: float) -> list[Event]:
        key, new = (sample.is_usage, sample.metric), _Series(sample)
        new.expire(now)
        old = self._series.pop(key, self._nothing)
        if new.nodes:
            self._series[key] = new
        return [] if new.reads_like(old) else [Event(Change.LOAD, metric=key)]

    def expire(self, now: float) -> list[Event]:
        expired = [key for key, each in self._series.items() if each.expire(now)]
        return [Event(Change.LOAD, metric=key) for key in expired]

    def next_expiry(self) -> float:
        last = min((each.fresh_until for each in self._series.values()), default=math.inf)
        return math.nextafter(last, math.inf)

    def measured(self, key: MetricKey) -> Measured:
        return self._series.get(key, self._nothing).by_row(self._nodes)


def _in_units(sample: LoadSample, value: float) -> float:
    """Rounded, so that 80.1 equals the literal `80.1`, and sums with requests are exact."""
    if not sample.is_usage:
        return round(value * 1000, 6)
    return round(value * 1000 if sample.metric == "cpu" else value)
