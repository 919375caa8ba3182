"""What evicting a gang's member means for the gang: it loses its surplus first, or goes whole."""

from copy import copy

import numpy as np

from policysched._engine.gangs.index import Gangs
from policysched._engine.precedence import importance
from policysched._model import NO_ROWS, Cluster, Floats, Mask, Rows, place_in_group


class VictimGangs:
    """Its arrays go by a gang's code in the pod table.

    Code 0 stands for no gang, and also for a gang that no eviction can break.
    """

    def __init__(self, cluster: Cluster, gangs: Gangs, evictable: Rows) -> None:
        pods = self._pods = cluster.pods
        self._importance = importance(cluster)
        must_keep, codes = gangs.must_keep(cluster), pods.gangs().codes
        count = len(must_keep)
        in_gang = pods.counted & (must_keep > 1).take(codes)
        is_member = in_gang & (pods.terminating() == 0)
        members = self._members = np.flatnonzero(is_member)
        self._codes = np.where(is_member, codes, 0)
        self._gone = NO_ROWS
        self._sizes = np.bincount(codes[members], minlength=count)
        self._surplus = np.maximum(self._sizes - must_keep, 0)
        self._surplus[0] = np.inf
        self._top_priority = np.full(count, -np.inf)
        np.maximum.at(self._top_priority, codes[members], self._importance[members])
        stays = is_member | (in_gang & (pods.unevictable() > 0))
        stays[evictable] = False
        self._can_go_whole = np.bincount(codes[stays], minlength=count) == 0
        staying = np.flatnonzero(stays)
        at_risk = np.bincount(self._codes[evictable], minlength=count) > 0
        self.protectors = staying[at_risk.take(codes[staying])]  # they keep siblings from eviction

    def without(self, gone: Rows) -> "VictimGangs":
        if not self._codes[gone].any():
            return self
        after = copy(self)
        losses = np.bincount(self._codes[gone], minlength=len(self._sizes))
        after._gone = np.concatenate([self._gone, gone])
        after._sizes = self._sizes - losses
        after._surplus = np.maximum(self._surplus - losses, 0)
        return after

    def is_essential(self, rows: Rows) -> Mask:
        """`rows` go from the most important to the least, and the least are the surplus."""
        surplus = self._surplus[self._codes[rows]]
        essential: Mask = surplus == 0
        from_last = np.flatnonzero((surplus > 0) & (surplus < np.inf))[::-1]
        essential[from_last] = place_in_group(self._on_node(rows[from_last])) >= surplus[from_last]
        return essential

    def is_protected(self, rows: Rows) -> Mask:
        """Its gang would break, and has a member that may not be evicted."""
        protected: Mask = ~self._can_go_whole[self._codes[rows]]
        protected[protected] = self.is_essential(rows[protected])
        return protected

    def cost(self, victims: Rows) -> tuple[Floats, Floats]:
        """How many pods each victim stands for, and the highest importance among those."""
        heads, top = np.ones(len(victims)), self._importance[victims]
        in_gang = np.flatnonzero(self._codes[victims])
        codes, together = self._codes[victims[in_gang]], self._beside(victims[in_gang])
        breaks = together > self._surplus[codes]
        heads[in_gang[breaks]] = (self._sizes[codes] / together)[breaks]
        top[in_gang[breaks]] = self._top_priority[codes[breaks]]
        return heads, top

    def with_broken_gangs(self, victims: Rows) -> Rows:
        losses = np.bincount(self._codes[victims], minlength=len(self._sizes))
        broken = losses > self._surplus
        return np.union1d(victims, self._members_of(broken)) if broken.any() else victims

    def repriced_by(self, victims: Rows) -> Rows:
        """The pods that may cost more to evict once these have gone."""
        losses = np.bincount(self._codes[victims], minlength=len(self._sizes))
        shrunk = (losses > 0) & (losses <= self._surplus) & (self._sizes > 0)
        if not shrunk.any():
            return NO_ROWS
        members = self._members_of(shrunk)
        return np.extract(
            self._beside(members) > (self._surplus - losses)[self._codes[members]], members
        )

    def _members_of(self, gangs: Mask) -> Rows:
        return np.setdiff1d(self._members[gangs[self._codes[self._members]]], self._gone)

    def _beside(self, rows: Rows) -> Rows:
        """For each, how many of them are in its gang and on its node."""
        _, group, counts = np.unique(self._on_node(rows), return_inverse=True, return_counts=True)
        return counts.take(group)

    def _on_node(self, rows: Rows) -> Rows:
        """One number for each pair of a node and a gang."""
        pairs: Rows = self._pods.node_rows[rows] * len(self._sizes) + self._codes[rows]
        return pairs
