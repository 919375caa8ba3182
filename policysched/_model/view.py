"""The cluster as it is, or as it would be with some pods gone and some nominated ones added.

A what-if is answered for every node at once, and each node sees only the *local* changes that are
its own. So one pass over the filters tells, for each node, whether evicting that node's victims
would be enough. *Hidden* pods, in contrast, are gone for every node.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policysched._model.cluster import Cluster
from policysched._model.load import WARM_UP_SECONDS
from policysched._model.objects.gpus import DEVICE_GPUS, GPU_PARTS, GPU_RESOURCES, MIG_GPUS
from policysched._model.objects.pod import Pod
from policysched._model.tables.columns import NO_ROWS, Coded, Floats, Mask, Rows


class Tally(NamedTuple):
    """A sum over some pods, by node."""

    shared: Floats  # what every node sees
    local: Floats | None  # what each node adds to its own entry, unseen by the others

    def only_on(self, nodes: Mask) -> "Tally":
        return Tally(self.shared * nodes, None if self.local is None else self.local * nodes)

    def on_node(self) -> Floats:
        return self.shared if self.local is None else self.shared + self.local

    def by_domain(self, domains: Coded) -> Floats:
        """The shared part, by the code of a label's value. Entry 0 is for nodes without it."""
        return _sum_by(domains.codes, self.shared, len(domains.dictionary))

    def in_domain(self, domains: Coded) -> Floats:
        """For each node, the sum over its domain; 0 on a node without the label."""
        sums = self.by_domain(domains)
        sums[0] = 0
        seen = sums.take(domains.codes)
        return seen if self.local is None else seen + self.local * domains.present()

    def in_cluster(self) -> Floats | float:
        total = float(self.shared.sum())
        return total if self.local is None else total + self.local


class View:
    """A what-if holds rows of the pod table, so it is stale once one of those pods moves."""

    __slots__ = ("_rows", "_shifts", "_signs", "added", "cluster", "hidden", "is_actual", "removed")

    def __init__(
        self,
        cluster: Cluster,
        *,
        added: Rows = NO_ROWS,
        removed: Rows = NO_ROWS,
        hidden: Rows = NO_ROWS,
    ) -> None:
        self.cluster = cluster
        self.added = added
        self.removed = removed
        self.hidden = hidden
        self._rows = np.concatenate([added, removed, hidden])
        self.is_actual = not len(self._rows)
        self._shifts: dict[str, Floats] = {}
        self._signs: tuple[Floats, Mask] | None = None

    def adding(self, nominations: Rows) -> "View":
        return View(self.cluster, added=nominations, removed=self.removed, hidden=self.hidden)

    def requested(self, resource: str) -> Floats:
        requested = self.cluster.nodes.ledger(resource).requested
        return requested if self.is_actual else requested + self._shift(resource)

    def free(self, resource: str) -> NDArray[Any]:
        """Never below 0. Exact in the actual view, and up to 2**53 in a what-if."""
        ledger = self.cluster.nodes.ledger(resource)
        if self.is_actual or not ledger.total_allocatable:
            return ledger.free
        free = ledger.requested + self._shift(resource)
        np.subtract(ledger.allocatable, free, out=free)
        return np.maximum(free, 0.0, out=free)

    def free_gpus(self) -> Floats:
        """Of every kind. A device may be offered under one name and taken under another."""
        free = self.cluster.nodes.ledger(DEVICE_GPUS).allocatable - self.requested(DEVICE_GPUS)
        if not (mig := self.cluster.nodes.ledger(MIG_GPUS)).unused:
            free += mig.allocatable - self.requested(MIG_GPUS)
        for name in GPU_RESOURCES:  # too few of one vendor's take nothing from another's
            if self.cluster.nodes.ledger(name).total_allocatable:
                free += self.free(name) * float(GPU_PARTS)
        return np.maximum(free, 0) / GPU_PARTS

    def usage(self, resource: str, now: float) -> Floats:
        """The sample, plus the requests of the pods that are too new to show in it."""
        pods = self.cluster.pods
        values, times, includes = self.cluster.load.measured((True, resource))
        since = pods.since()
        if includes:
            since = pods.numbers(includes, lambda e: -np.inf if e.pod.uid in includes else e.since)
        horizons = np.minimum(times, now) - WARM_UP_SECONDS  # a node's clock may be ahead
        rows = np.flatnonzero(since >= horizons.min(initial=now))
        rows = rows[since.take(rows) >= horizons.take(pods.node_rows.take(rows))]
        if len(self.added):
            rows = np.union1d(rows, self.added)
        return values + self.tally(rows, pods.charges(resource).take(rows)).on_node()

    def total_requested(self, resource: str) -> Floats | float:
        if self.is_actual:
            return float(self.cluster.nodes.ledger(resource).total_requested)
        rows = np.arange(self.cluster.pods.size)
        return self.tally(rows, self.cluster.pods.charges(resource)).in_cluster()

    def tally(self, rows: Rows, weights: Floats | None = None) -> Tally:
        """Counts the pods in `rows`, or sums their `weights`, which go with `rows` one for one."""
        pods, size = self.cluster.pods, self.cluster.nodes.size
        node_rows, counted = pods.node_rows.take(rows), pods.counted.take(rows)
        local = None
        if not self.is_actual:
            signs, visible = self._dense()
            counted &= visible.take(rows)
            if len(self.added) or len(self.removed):
                own = signs.take(rows)
                local = _sum_by(node_rows, own if weights is None else own * weights, size)
        shared = counted if weights is None else weights * counted
        return Tally(_sum_by(node_rows, shared, size), local)

    def in_domain(self, rows: Rows, domains: Coded, weights: Floats | None = None) -> Floats:
        """`tally(rows, weights).in_domain(domains)`, with no pass over the nodes to add them up."""
        if not self.is_actual:
            return self.tally(rows, weights).in_domain(domains)
        pods = self.cluster.pods
        codes, counted = domains.codes.take(pods.node_rows.take(rows)), pods.counted.take(rows)
        amounts = counted if weights is None else weights * counted
        sums = _sum_by(codes, amounts, len(domains.dictionary))
        sums[0] = 0
        return sums.take(domains.codes)

    def on_their_nodes(self, rows: Rows) -> Mask:
        """Which of these pods their own node sees."""
        counted: Mask = self.cluster.pods.counted.take(rows)
        if self.is_actual:
            return counted
        signs, visible = self._dense()
        seen: Mask = (counted & visible.take(rows)) + signs.take(rows) > 0
        return seen

    def pods_around(self, node_row: int, topology_key: str | None = None) -> list[Pod]:
        """The pods that a node sees on itself, or in its domain of a label."""
        pods = self.cluster.pods
        rows = np.flatnonzero(pods.node_rows == node_row)
        rows = rows[self.on_their_nodes(rows)]
        if topology_key is not None:
            codes = self.cluster.nodes.label(topology_key).codes
            beside = (codes.take(pods.node_rows) == codes[node_row]) & pods.counted
            rows = np.union1d(rows, np.flatnonzero(beside))
        return [pods.assigned(each).pod for each in rows.tolist()]

    def _dense(self) -> tuple[Floats, Mask]:
        size = self.cluster.pods.size
        if self._signs is None or len(self._signs[0]) != size:
            signs, visible = np.zeros(size), np.ones(size, np.bool_)
            signs[self.added] = 1
            signs[self.removed] = -1
            visible[self.hidden] = False
            self._signs = signs, visible
        return self._signs

    def _shift(self, resource: str) -> Floats:
        shift = self._shifts.get(resource)
        if shift is None:
            pods, rows = self.cluster.pods, self._rows
            amounts = pods.charges(resource).take(rows)
            if len(rows) > len(self.added):
                amounts[len(self.added) :] *= -1
            shift = _sum_by(pods.node_rows.take(rows), amounts, self.cluster.nodes.size)
            self._shifts[resource] = shift
        return shift


def _sum_by(codes: NDArray[Any], weights: NDArray[Any], length: int) -> Floats:
    return np.bincount(codes, weights, length).astype(np.float64, copy=False)
