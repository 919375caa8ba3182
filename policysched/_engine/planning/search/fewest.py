"""The fewest zones, and then the fewest racks, that hold so many members: a knapsack on a tree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from policysched._model import Coded, Floats, Mask, NodeTable, Rows


class _Tried(NamedTuple):
    domain: int
    is_taken: Mask  # by the number of members to hold
    inner: "list[_Tried] | None"


class Tree:
    """Some nodes by their domains, the widest label first.

    The nodes go by their position in `_rows`, and a domain by that of its first node.
    """

    def __init__(self, nodes: NodeTable, among: Mask, columns: Sequence[Coded]) -> None:
        rows = np.flatnonzero(among)
        self._size = nodes.size
        self._rows = rows[nodes.name_ranks().take(rows).argsort()]
        self._levels: list[Rows] = []
        self._is_labelled = [each.codes.take(self._rows) != 0 for each in columns]
        domains = np.zeros(len(rows), np.intp)
        for column in columns:
            path = domains * len(column.dictionary) + column.codes.take(self._rows)
            _, first, inverse = np.unique(path, return_index=True, return_inverse=True)
            self._levels.append(domains := first[inverse])

    def fewest(self, slots: Floats, count: int, used: Mask, merit: Floats) -> Mask:
        """The nodes of the best domains that hold `count` members, or all of them if none do.

        Those with a `used` node are taken anyway. Among equally few, the best have the highest
        `merit`, which the nodes of a narrowest domain share, and then the least room.
        """
        slots, is_used = slots.take(self._rows), used.take(self._rows)
        rooms = [np.floor(np.bincount(each, slots, len(slots)) + 1e-6) for each in self._levels]
        is_taken = np.bincount(self._levels[-1], is_used, len(slots)) > 0
        taken, room = np.flatnonzero(is_taken), rooms[-1].astype(np.intp)
        if (count := count - int(room[taken].sum())) <= 0:
            return self._nodes_in(taken)
        room[taken] = 0
        if room.sum() <= count:
            return self._nodes_in(np.concatenate([taken, np.flatnonzero(room)]))
        costs = self._costs(rooms, slots, is_used, merit.take(self._rows))
        return self._nodes_in(np.append(taken, self._cheapest(room, costs, count)))

    def spanned(self, nodes: Mask) -> list[int]:
        """How many domains of each label these nodes are in."""
        return [len(np.unique(each[nodes.take(self._rows)])) for each in self._levels]

    def _nodes_in(self, leaves: Rows) -> Mask:
        nodes = np.zeros(self._size, np.bool_)
        nodes[self._rows[np.isin(self._levels[-1], leaves)]] = True
        return nodes

    def _costs(
        self, rooms: list[Floats], slots: Floats, is_used: Mask, merit: Floats
    ) -> list[Floats]:
        """By level and domain. Each criterion outweighs the sum of all that come before it."""
        dislike = np.zeros(len(slots))
        dislike[rooms[-1] > 0] = np.unique(-merit[rooms[-1] > 0], return_inverse=True)[1]
        criteria = [*enumerate(rooms), (len(rooms) - 1, dislike)]
        for level, domains in reversed(list(enumerate(self._levels))):
            # Nodes that lack the label are not known to be close, so each counts as a domain.
            nodes = np.bincount(domains, slots > 0, len(slots))
            criteria.append((level, np.where(self._is_labelled[level], nodes > 0, nodes)))
        costs, weight = [np.zeros(len(slots)) for _ in rooms], 1.0
        for level, amounts in criteria:
            is_new = np.bincount(self._levels[level], is_used, len(slots)) == 0
            costs[level] += weight * amounts * is_new
            weight *= float(amounts.sum()) + 1
        return costs

    def _cheapest(self, room: Rows, costs: list[Floats], count: int) -> Rows:
        room, members = np.minimum(room, count), np.arange(count + 1)

        def extend(best: Floats, level: int, leaves: Rows) -> tuple[Floats, list[_Tried]]:
            """`best` is the least cost of holding each number of members."""
            trail, domains = [], self._levels[level][leaves]
            for domain in np.unique(domains).tolist():
                if level == len(costs) - 1:
                    after, inner = best.take(members - room[domain], mode="clip"), None
                else:
                    after, inner = extend(best, level + 1, leaves[domains == domain])
                after = after + costs[level][domain]
                trail.append(_Tried(domain, after < best, inner))
                best = np.minimum(best, after)
            return best, trail

        def retrace(trail: list[_Tried], left: int) -> int:
            for domain, is_taken, inner in reversed(trail):
                if is_taken[left] and inner is not None:
                    left = retrace(inner, left)
                elif is_taken[left]:
                    chosen.append(domain)
                    left = max(left - int(room[domain]), 0)
            return left

        chosen: list[int] = []
        nothing = np.where(members == 0, 0, np.inf)
        retrace(extend(nothing, 0, self._contenders(room, costs[-1], count))[1], count)
        return np.array(chosen, np.intp)

    def _contenders(self, room: Rows, costs: Floats, count: int) -> Rows:
        """Of the narrowest domains with one parent and equal room, as many as could be needed."""
        leaves = np.flatnonzero(room)
        parents = self._levels[-2][leaves] if len(self._levels) > 1 else 0
        kinds = parents * (count + 1) + room[leaves]
        order = np.lexsort((costs[leaves], kinds))
        leaves, kinds = leaves[order], kinds[order]
        ahead = np.arange(len(kinds)) - np.searchsorted(kinds, kinds)
        return np.extract(ahead * room[leaves] < count, leaves)
