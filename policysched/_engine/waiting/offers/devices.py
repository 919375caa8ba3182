"""Freed devices, and the claims that go with a demand for room.

Once some claims no longer fit, the offers to all the classes with such claims lapse together,
however their pods differ otherwise. So do the offers to those that ask for a larger share or, if no
device at all is left for them, have other selectors.
"""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.job import Jobs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import Precedence, may_evict
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.offers.claimants import (
    claimants,
    could_be_served,
    could_be_served_without_selectors,
    nodes_helped_by,
    split_share,
    without_selectors,
)
from policysched._engine.waiting.offers.table import Entry, Table
from policysched._model import Change, Event, Rows, View


class DeviceOffers:
    def __init__(self, store: PodStore, placer: Placer, table: Table) -> None:
        self.nodes: dict[int, None] = {}  # whose devices are on offer
        self._jobs = Jobs(store)
        self._placer = placer
        self._cluster = placer.cluster
        self._table = table

    def add(
        self, base: Entry, standing: Mapping[str, object], terms: tuple[Hashable, ...]
    ) -> dict[str, object]:
        """Returns the columns for its demands for room. `terms` is whom it may evict or pass."""
        shapes = claimants(members := base.job_class.head.members, self._placer.actual)
        asking = [each.pod for shape, each in shapes.items() if shape is not None]
        split = split_share(asking[0], self._cluster) if len(asking) == 1 else None
        asked, share = split or (tuple(shapes), 0.0)
        claims = hash((asked, *terms)) if asking else 0
        wider = without_selectors(asking[0], self._cluster) if asking and len(members) == 1 else []
        specs = [(each.spec, each.given and each.key) for each in wider]
        values = {"claims": claims, "share": share, "wider": hash((*specs, *terms)) if wider else 0}
        if claims:
            self._table.enter(base, {"for_devices": True, **standing, **values})
        return {**values, "claims": 0 if None in shapes else claims}

    def notice(self, event: Event) -> None:
        waiting = self._table.columns["for_devices"]
        if (helped := nodes_helped_by(event, self._cluster)) and waiting.any():
            self._table.columns["offered"] |= waiting
            self.nodes.update(dict.fromkeys(helped))
        elif event.change is Change.POD_PLACED and event.pods[0].claims and waiting.any():
            self._offer_to_evictors(event.pods[0].uid, event.node_row)

    def stands(self, row: int, freed: Collection[int]) -> bool:
        """Whether an entry could have its devices. If not, its offer lapses, with its like."""
        nodes = [*(self.nodes if self._table.columns["for_devices"][row] else freed)]
        if self._has_devices(row, nodes):
            return True
        self._table.columns["offered"][self._without_devices(row, nodes)] = False
        return False

    def _offer_to_evictors(self, uid: str, node_row: int) -> None:
        """A device that was allocated ahead of its pod can be had by evicting that pod."""
        if placed := self._cluster.placed(uid):
            columns = self._table.columns
            may_take = may_evict(self._table.precedences(), Precedence.of(placed))
            if (evictors := columns["for_devices"] & columns["evicts"] & may_take).any():
                columns["offered"] |= evictors
                self.nodes[node_row] = None

    def _has_devices(self, row: int, nodes: list[int]) -> bool:
        with self._as_seen_by(row) as view:
            return could_be_served(self._placer, self._members(row), view, nodes)

    @contextmanager
    def _as_seen_by(self, row: int) -> Iterator[View]:
        """As in an attempt, a job that may evict counts on the claims whose pods have left."""
        with self._cluster.devices.anticipating() if self._table.may_evict(row) else nullcontext():
            yield View(self._cluster, hidden=self._table.evictable(row))

    def _without_devices(self, row: int, nodes: list[int]) -> Rows:
        """This entry, which has none, and those on offer that are then sure to have none."""
        columns, shares = self._table.columns, self._table.columns["share"]
        offered = columns["offered"] & (columns["used"] == columns["used"][row])
        offered &= columns["ceiling"] == 0
        rows = np.flatnonzero(offered & (columns["claims"] == columns["claims"][row]))
        if wider := columns["wider"][row]:
            others = np.flatnonzero(offered & (columns["wider"] == wider))
            pending = self._members(row)[0]
            if len(others) > len(rows):
                with self._as_seen_by(row) as view:
                    if not could_be_served_without_selectors(self._placer, pending, view, nodes):
                        return others
        smaller = rows[shares.take(rows) < shares[row]]
        steps = [*smaller[np.unique(shares.take(smaller), return_index=True)[1]].tolist(), row]
        least = bisect_left(
            steps, True, hi=len(steps) - 1, key=lambda e: not self._has_devices(e, nodes)
        )
        failing: Rows = rows[shares.take(rows) >= shares[steps[least]]]
        return failing

    def _members(self, row: int) -> Sequence[PendingPod]:
        entry = self._table.entry(row)
        members = entry.job_class.head.members
        return self._jobs.in_option(members, entry.option) if entry.option else members
