"""Which racks a gang should span when no one rack holds it, and likewise for other labels."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from policysched._engine.planning.search.classes import MemberClass
from policysched._engine.planning.search.fewest import Tree
from policysched._engine.planning.search.room import Room
from policysched._model import Floats, Mask, NodeTable

_MOST_NAMED = 4
_MOST_FIRST = 4
_MOST_CLASSES = 8
_GROWTH = 8  # few large spans can be searched, so each is an eighth larger, then two eighths, ...
_FINEST = 8  # requests are added up in units of no less than this part of the largest


class _Need(NamedTuple):
    """What a span must have room for, though that may not be enough."""

    slots: Floats  # by node
    size: int

    def nodes(self) -> float:
        """How many nodes of average room it would fill."""
        return self.size * int(np.count_nonzero(self.slots)) / max(float(self.slots.sum()), 1)


class Spans:
    """They go by the room on each node, so the search may find that one does not hold the gang."""

    def __init__(
        self, nodes: NodeTable, keys: Sequence[str], room: Room, needed: int, placed: Sequence[int]
    ) -> None:
        """`keys` are the labels, the narrowest first. `placed` has the rows of running members."""
        self._nodes = nodes
        self._columns = {key: nodes.label(key) for key in reversed(keys)}
        self._room = room
        self._needed = needed
        self._share = min(needed / sum(room.counts.values()), 1)  # the rest are spare
        self._used = np.zeros(nodes.size, np.bool_)
        self._used[list(placed)] = True

    def best(self, key: str, codes: Sequence[int]) -> int:
        """Of these domains of a wider label, the one in which the gang would span the least."""
        column, found = self._nodes.label(key), []
        among = np.isin(column.codes, codes)
        tree = Tree(self._nodes, among, [column, *self._columns.values()])
        for slots, size in self._needs[:_MOST_FIRST]:
            count = min(size, int(np.bincount(column.codes, slots * among).max()))
            found += column.codes[tree.fewest(slots, count, self._used, self._merit)][:1].tolist()

        def spanned(code: int) -> list[int]:
            whole = column.codes == code
            return tree.spanned(next(self.inside(whole), whole))

        return min(found, key=spanned) if len(set(found)) > 1 else (found or codes)[0]

    def inside(self, among: Mask) -> Iterator[Mask]:
        """The best span first, and then ever roomier ones, as long as they leave some room out.

        The need that is met first decides most of a span, so the weightiest take turns at that.
        """
        tree, seen = Tree(self._nodes, among, list(self._columns.values())), set()
        usable = among & np.any([each.slots > 0 for each in self._needs], axis=0)
        series = (self._growing(tree, among, first) for first in self._needs[:_MOST_FIRST])
        least = 0
        for nodes in heapq.merge(*series, key=tree.spanned):
            count = tree.spanned(nodes)[-1]
            if count >= least and (usable & ~nodes).any() and nodes.tobytes() not in seen:
                yield nodes
                seen.add(nodes.tobytes())
                least = count + count * len(seen) // _GROWTH if count >= _GROWTH else 0

    def _growing(self, tree: Tree, among: Mask, first: _Need) -> Iterator[Mask]:
        (slots, size), slack = first, 0
        least = math.ceil(round(size * self._share, 6))
        while least + slack <= slots[among].sum():
            nodes = tree.fewest(slots, size + slack, self._used, self._merit)
            if self._share < 1:  # the spare members will fill the rest, if they may
                for_all = Tree(self._nodes, nodes, list(self._columns.values()))
                nodes = for_all.fewest(slots, least + slack, self._used, self._merit)
            for each in self._needs:
                if each is not first:
                    count = int(each.size * self._share) or 1
                    nodes = tree.fewest(each.slots, count, nodes, self._merit)
            yield nodes
            slack = 2 * slack or 1

    def describe(self, nodes: Mask) -> str:
        parts = []
        for key, column in self._columns.items():
            codes = np.unique(column.codes[nodes]).tolist()
            names = sorted(str(column.dictionary.values[code]) for code in codes if code)
            if len(names) == len(codes) == 1:
                parts.append(f"{key}={names[0]}")
            elif names:
                more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
                parts.append(f"{key} in ({', '.join(names[:_MOST_NAMED])}{more})")
                parts[-1] += " or none" * (len(names) < len(codes))
        return ", ".join(parts)

    @cached_property
    def _needs(self) -> list[_Need]:
        """Room for all requests together and for so many members, and then for each class."""
        own = [_Need(self._worth_using(each), n) for each, n in self._room.counts.items()]
        if len(own) == 1:
            return own
        slots, counts = np.array([each.slots for each in own]), [each.size for each in own]
        requests, totals = [each.sample.pod.requests for each in self._room.counts], []
        for name in sorted({name for each in requests for name in each if each[name]}):
            amounts = [each.get(name, 0) for each in requests]
            unit = max(math.gcd(*amounts), max(amounts) / _FINEST)
            sizes = np.array(amounts, np.float64) / unit
            room = np.minimum(sizes @ slots, self._room.view.free(name) / unit)
            totals.append(_Need(room, int(sizes @ counts)))
        members = _Need(np.minimum(slots.sum(axis=0), self._room.shared_slots), sum(counts))
        own.sort(key=_Need.nodes, reverse=True)
        return [*heapq.nlargest(1, totals, _Need.nodes), members, *own[:_MOST_CLASSES]]

    @cached_property
    def _merit(self) -> Floats:
        *_, narrowest = self._columns.values()
        return self._room.preference(narrowest, self._needed).take(narrowest.codes)

    def _worth_using(self, member_class: MemberClass) -> Floats:
        """Without the nodes on which a bind has failed, or room too small for a sub-group."""
        slots, members = self._room.slots[member_class].copy(), member_class.members
        if failed := {name for each in members for name in each.failed_nodes}:
            slots[self._nodes.name_column().among(failed)] = 0
        sizes = Counter(each.subgroup for each in members)
        subgroup, size = min(sizes.items(), key=lambda each: each[1])
        if subgroup is None:
            return slots
        codes = self._nodes.label(subgroup.within[0]).codes
        room = np.bincount(codes, slots)
        room[0] = 0
        whole: Floats = slots * ((room - room % size) / np.maximum(room, 1)).take(codes)
        return whole if whole.sum().round() >= len(members) else slots
