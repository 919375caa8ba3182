"""A table of the times during which nodes are down."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from policysched._files import Source, read_source
from policysched._trace.events import Trace
from policysched._trace.table import cells
from policysched._trace.table.header import Layout
from policysched._trace.table.sheet import Sheet

_LAYOUT = Layout(required=("node", "start", "end"), optional=(), keyed=(), aliases={})
_MOST_MEBIBYTES = 64


class NodeDown(NamedTuple):
    at: float
    name: str


class NodeUp(NamedTuple):
    at: float
    name: str


class Faults(NamedTuple):
    name: str  # the file's
    events: list[NodeDown | NodeUp]  # in order; each node goes down and up by turns
    warnings: list[str]


def read_faults(path: str, trace: Trace, nodes: Collection[str]) -> Faults:
    return _FaultTable(read_source(path, _MOST_MEBIBYTES), trace, nodes).faults()


class _FaultTable(Sheet):
    def __init__(self, source: Source, trace: Trace, nodes: Collection[str]) -> None:
        super().__init__(source, _LAYOUT)
        self._trace = trace
        self._nodes = nodes

    def faults(self) -> Faults:
        periods: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        for _ in self._walk():
            node = self._read("node", self._node)
            start, end = (
                self._read("start", self._time),
                self._optional("end", self._time, math.inf),
            )
            if end < start:
                raise self._bad("end", f"no earlier than the start, {self._text('start')}")
            if end > self._trace.start:
                periods[node].append((max(start, self._trace.start), end))
        events = [each for node in sorted(periods) for each in _changes(node, periods[node])]
        events.sort(key=lambda each: each.at)
        return Faults(self._source.name, events, self._header.warnings)

    def _node(self, text: str) -> str:
        if text in self._nodes:
            return text
        close = get_close_matches(text.lower(), self._nodes, n=1)
        example = f", such as {cells.quote(close[0] if close else min(self._nodes))}"
        raise ValueError(f"a node of the trace or of the cluster's files{example}")

    def _time(self, text: str) -> float:
        seconds, is_date = cells.moment(text)
        if is_date and self._trace.epoch:
            raise ValueError("seconds, as the trace's times are")
        if (
            not (is_date or self._trace.epoch)
            and seconds < cells.LEAST_UNIX_TIME <= self._trace.start
        ):
            raise ValueError("a date or a Unix time, as the trace's times are")
        return seconds


def _changes(node: str, periods: list[tuple[float, float]]) -> Iterator[NodeDown | NodeUp]:
    """Faults that overlap or touch are one."""
    (start, end), *later = sorted(periods)
    yield NodeDown(start, node)
    for start, until in later:
        if start > end:
            yield NodeUp(end, node)
            yield NodeDown(start, node)
        end = max(end, until)
    if end < math.inf:
        yield NodeUp(end, node)
