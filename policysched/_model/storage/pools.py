"""One storage class's free volumes, or its reported capacities, and the nodes that each reaches.

A reach is filed under the label values that it demands, and never under nodes. So thousands of
local volumes are joined to their nodes in one pass, and no change of a node touches the pool.
"""

import itertools
import zlib
from typing import NamedTuple, TypeVar

import numpy as np

from policysched._model.objects.selectors import Selector
from policysched._model.storage.objects import Capacity, Volume
from policysched._model.tables.columns import Coded, Floats, Mask, Rows
from policysched._model.tables.links import Links
from policysched._model.tables.nodes import NodeTable
from policysched._model.tables.table import Table

_MAX_PLACES = 256  # for one selector; what would multiply them further is held against each node

Stock = TypeVar("Stock", Volume, Capacity)


class _Grid(NamedTuple):
    """A way to divide the nodes into places: by the values of some labels."""

    keys: tuple[str, ...]
    among: Selector

    def places(self, nodes: NodeTable) -> Coded:
        keys = self.keys
        return nodes.coded(("place", keys), lambda node: tuple(map(node.labels.get, keys)))


class Pool(Table[Stock]):
    def __init__(self) -> None:
        super().__init__()
        self._row_of: dict[str, int] = {}
        self._grids: dict[_Grid, Links] = {}
        self._by_size: Rows | None = None

    def __bool__(self) -> bool:
        return bool(self._row_of)

    def add(self, item: Stock) -> None:
        row = self._row_of[item.key] = self._take_row()
        self._write(row, item)
        self._by_size = None
        for grid, values in map(_divide, item.reach):
            self._grids.setdefault(grid, Links()).add(row, row, itertools.product(*values))

    def remove(self, item: Stock) -> None:
        row = self._row_of.pop(item.key)
        self._write(row, None)
        self._spare_rows.append(row)
        for grid in {_divide(selector)[0] for selector in item.reach}:
            self._grids[grid].discard(row)
            if not self._grids[grid]:
                del self._grids[grid]

    def sizes(self) -> Floats:
        return self.numbers("size", lambda item: item.size)

    def reaching(self, nodes: NodeTable, wanted: Mask) -> Rows:
        """How many wanted rows reach each node, once for each selector that does."""
        counts = np.zeros(nodes.size, np.intp)
        for grid, links in self._grids.items():
            node_places = links.translate(grid.places(nodes))
            rows, places = links.columns()
            served = np.bincount(places.codes[wanted.take(rows)], minlength=len(places.dictionary))
            counts += served.take(node_places) * nodes.selected_by(grid.among)
        return counts

    def smallest(self, nodes: NodeTable, wanted: Mask, taken: list[Rows]) -> Rows:
        """For each node, the smallest wanted row that reaches it and is in none of `taken` there.

        -1 where there is none. Rows of one size go in an order that arrival does not affect.
        """
        by_size, none = self._sorted(), self.size
        rank_of = np.full(none + 1, none)
        rank_of[by_size] = np.arange(none)
        taken_ranks = [rank_of.take(rows) for rows in taken]
        best = np.full(nodes.size, none)
        for grid, links in self._grids.items():
            node_places = links.translate(grid.places(nodes))
            rows, places = links.columns()
            kept = wanted.take(rows)
            ranks, codes = rank_of.take(rows[kept]), places.codes[kept]
            selected = nodes.selected_by(grid.among)
            for _ in range(len(taken) + 1):  # no more than that of a place's smallest are needed
                least = np.full(len(places.dictionary), none)
                np.minimum.at(least, codes, ranks)
                offered = least.take(node_places)
                usable = selected.copy()
                for each in taken_ranks:
                    usable &= offered != each
                np.minimum(best, offered, out=best, where=usable)
                rest = ranks != least.take(codes)
                ranks, codes = ranks[rest], codes[rest]
        return np.append(by_size, -1).take(best)

    def _sorted(self) -> Rows:
        if self._by_size is None:
            tie_breaks = self.numbers("tie-break", lambda item: zlib.crc32(item.key.encode()))
            self._by_size = np.lexsort((tie_breaks, self.sizes()))
        return self._by_size


def _divide(selector: Selector) -> tuple[_Grid, list[tuple[str, ...]]]:
    """The grid that a selector works on, and the values that it accepts for each key."""
    keys, values, rest, count = [], [], [], 1
    for each in sorted(selector.requirements, key=lambda each: each.key):
        if each.operator == "In" and each.values and count * len(each.values) <= _MAX_PLACES:
            keys.append(each.key)
            values.append(each.values)
            count *= len(each.values)
        else:
            rest.append(each)
    return _Grid(tuple(keys), Selector(tuple(rest))), values
