"""Which racks a gang should span when no one rack holds it, and likewise for other labels."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from policysched._engine.planning.search.classes import MemberClass
from policysched._engine.planning.search.fewest import Tree
from policysched._engine.planning.search.room import Room
from policysched._model import Floats, Mask, NodeTable

_MOST_NAMED = 4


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
        column, slots = self._nodes.label(key), self._slots[self._main]
        among = np.isin(column.codes, codes)
        count = min(self._size, int(np.bincount(column.codes, slots * among).max()))
        tree = Tree(self._nodes, among, [column, *self._columns.values()])
        chosen = column.codes[tree.fewest(slots, count, self._used, self._merit)]
        return int(chosen[0]) if len(chosen) else codes[0]

    def inside(self, among: Mask) -> Iterator[Mask]:
        """The best span first, and then ever roomier ones, as long as they leave some room out."""
        columns, slots = list(self._columns.values()), self._slots[self._main]
        tree, last = Tree(self._nodes, among, columns), None
        usable = among & np.any([each > 0 for each in self._slots.values()], axis=0)
        least, slack = math.ceil(round(self._size * self._share, 6)), 0
        while least + slack < slots[among].sum():
            nodes = tree.fewest(slots, self._size + slack, self._used, self._merit)
            if self._share < 1:  # the spare members will fill the rest, if they may
                for_all = Tree(self._nodes, nodes, columns)
                nodes = for_all.fewest(slots, least + slack, self._used, self._merit)
            for each, count in self._room.counts.items():
                if each is not self._main:
                    count = int(count * self._share) or 1
                    nodes = tree.fewest(self._slots[each], count, nodes, self._merit)
            if not (usable & ~nodes).any():
                return
            if last is None or (nodes != last).any():
                yield (last := nodes)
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
    def _slots(self) -> dict[MemberClass, Floats]:
        return {each: self._worth_using(each) for each in self._room.counts}

    @cached_property
    def _main(self) -> MemberClass:
        """The class that needs the most nodes."""

        def nodes_needed(each: MemberClass) -> float:
            slots = self._slots[each]
            return self._room.counts[each] * np.count_nonzero(slots) / max(float(slots.sum()), 1)

        return max(self._slots, key=nodes_needed)

    @cached_property
    def _size(self) -> int:
        """The whole gang in members of the main class, going by how many of each a node holds."""
        main, size = self._slots[self._main], 0.0
        for each, count in self._room.counts.items():
            slots = self._slots[each]
            size += count * float(main[slots > 0].sum()) / max(float(slots.sum()), 1)
        return max(int(size + 1e-6), 1)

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
