"""Devices that span hosts, grouped by the nodes that reach them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from policysched._model import SEVERAL_NODES, Cluster, Mask, NodeSelector, Rows
from policysched._plugins.devices.demands import DeviceDemand


class DeviceGroup(NamedTuple):
    nodes: Mask
    devices: frozenset[int]
    is_local: bool = False  # a claim that gets one of them can be used on only one of the nodes

    def __and__(self, other: "DeviceGroup") -> "DeviceGroup":
        is_local = self.is_local or other.is_local
        return DeviceGroup(self.nodes & other.nodes, self.devices | other.devices, is_local)


def spans_hosts(cluster: Cluster, demands: Iterable[DeviceDemand] | None = None) -> bool:
    """Whether some device does that suits these, or else any device."""
    inventory = cluster.devices.inventory

    def compute() -> frozenset[int]:
        rows = np.flatnonzero(inventory.present() & (inventory.node_rows == SEVERAL_NODES))
        return frozenset(rows.tolist())

    spanning = inventory.until_changed("spanning", compute)
    if demands is None:
        return bool(spanning)
    return any(not spanning.isdisjoint(e.offers.offered) for d in demands for e in d.supplies)


def usable_groups(cluster: Cluster, demand: DeviceDemand) -> list[DeviceGroup]:
    rows = np.concatenate([each.offers.devices[each.usable] for each in demand.supplies])
    groups = _grouped(cluster, np.unique(rows))
    if all(each.alternative.count == 1 for each in demand.supplies):
        return groups

    def with_wider(own: DeviceGroup) -> DeviceGroup:
        wider = (e.devices for e in groups if own.is_local or _covers(e, own))
        return own._replace(devices=own.devices.union(*wider))

    return list(map(with_wider, groups))


def _covers(outer: DeviceGroup, inner: DeviceGroup) -> bool:
    return not outer.is_local and bool(outer.nodes[inner.nodes].all())


def _grouped(cluster: Cluster, rows: Rows) -> list[DeviceGroup]:
    inventory, nodes = cluster.devices.inventory, cluster.nodes
    is_bound = inventory.numbers("binds to node", lambda each: each.binds_to_node) > 0
    is_local = (is_bound | (inventory.node_rows != SEVERAL_NODES)).take(rows)
    by_selector: dict[NodeSelector | None, list[int]] = {}
    for row in rows[~is_local].tolist():
        by_selector.setdefault(inventory.device(row).node_selector, []).append(row)
    groups = [
        DeviceGroup(nodes.reaching(selector), frozenset(own))
        for selector, own in by_selector.items()
    ]
    if is_local.any():
        groups.append(DeviceGroup(nodes.present, frozenset(rows[is_local].tolist()), is_local=True))
    return groups
