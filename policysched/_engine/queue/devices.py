"""What a job that failed asks of devices, and whether some nodes could now give it that."""

from collections.abc import Hashable, Iterable, Sequence

from policysched._compiler import PolicyFilter
from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Placer
from policysched._model import SEVERAL_NODES, Change, Cluster, Event, View
from policysched._plugins import uses_devices


def claimants(members: Sequence[PendingPod], view: View) -> dict[Hashable, PendingPod]:
    """One member for each thing that is asked of devices. The key None is for nothing."""
    return {
        _filter(each).plugin.shape(each.attempt(view), in_gang=False)
        if uses_devices(each.pod)
        else None: each
        for each in members
    }


def could_be_served(
    placer: Placer, members: Sequence[PendingPod], view: View, node_rows: list[int]
) -> bool:
    """Whether the claims of any one member fit on any of these nodes."""
    return any(
        placer.feasible(each, view, filters=[_filter(each)])[node_rows].any()
        for shape, each in claimants(members, view).items()
        if shape is not None
    )


def nodes_helped_by(event: Event, cluster: Cluster) -> Iterable[int]:
    """Where a claim may fit that did not before."""
    if event.change in (Change.NODE_LABELS, Change.NODE_ADDED, Change.POD_STANDING):
        return [event.node_row] * (event.node_row >= 0)
    if event.change is not Change.DEVICES:
        return ()
    inventory = cluster.devices.inventory
    rows: list[int] = inventory.node_rows.take(event.devices).tolist() if event.devices else []
    # The other partitions that draw on a freed one's counters may be on any node.
    has_counters = not inventory.counters().of_device.keys().isdisjoint(event.devices)
    is_local = rows and SEVERAL_NODES not in rows and not has_counters
    return rows if is_local else range(cluster.nodes.size)


def _filter(pending: PendingPod) -> PolicyFilter:
    return next(each for each in pending.rules.filters if each.plugin.is_about_devices)
