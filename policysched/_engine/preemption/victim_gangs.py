"""What evicting a gang's member means for the gang: it loses its surplus first, or goes whole."""

import numpy as np

from policysched._engine.gangs.index import Gangs
from policysched._model import Cluster, Floats, Mask, Rows, place_in_group


class VictimGangs:
    """Its arrays go by a gang's code in the pod table, where 0 stands for no gang."""

    def __init__(self, cluster: Cluster, gangs: Gangs, evictable: Rows) -> None:
        pods = self._pods = cluster.pods
        column = pods.gangs()
        count = len(column.dictionary)
        self._codes = np.where(pods.counted & (pods.terminating() == 0), column.codes, 0)
        self._sizes = np.bincount(self._codes, minlength=count)
        at_risk = np.bincount(self._codes[evictable], minlength=count)
        self._can_go_whole = at_risk == self._sizes
        self._surplus = np.full(count, pods.size)
        self._top_priority = np.full(count, -np.inf)
        members = np.flatnonzero(self._codes)
        np.maximum.at(self._top_priority, self._codes[members], pods.priorities()[members])
        for code in np.flatnonzero(at_risk).tolist():
            gang = gangs.get(column.dictionary.values[code])
            if gang and (must_keep := gang.status(cluster).must_keep) > 1:
                self._surplus[code] = max(self._sizes[code] - must_keep, 0)

    def is_essential(self, rows: Rows) -> Mask:
        """`rows` go from the most important to the least, and the least are the surplus."""
        from_last = place_in_group(self._on_node(rows)[::-1])[::-1]
        essential: Mask = from_last >= self._surplus[self._codes[rows]]
        return essential

    def is_protected(self, rows: Rows) -> Mask:
        """Its gang would break, and has a member that may not be evicted."""
        protected: Mask = self.is_essential(rows) & ~self._can_go_whole[self._codes[rows]]
        return protected

    def cost(self, victims: Rows) -> tuple[Floats, Floats]:
        """How many pods each victim stands for, and the highest priority among those."""
        codes = self._codes[victims]
        _, group, counts = np.unique(
            self._on_node(victims), return_inverse=True, return_counts=True
        )
        breaks = counts[group] > self._surplus[codes]
        heads = np.where(breaks, self._sizes[codes] / counts[group], 1)
        return heads, np.where(breaks, self._top_priority[codes], self._pods.priorities()[victims])

    def with_broken_gangs(self, victims: Rows) -> Rows:
        losses = np.bincount(self._codes[victims], minlength=len(self._sizes))
        broken = losses > self._surplus
        if not broken.any():
            return victims
        return np.union1d(victims, np.flatnonzero(broken[self._codes]))

    def _on_node(self, rows: Rows) -> Rows:
        """One number for each pair of a node and a gang."""
        pairs: Rows = self._pods.node_rows[rows] * len(self._sizes) + self._codes[rows]
        return pairs
