"""What a job that failed asks of devices, and whether some nodes could now give it that."""

from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from policysched._compiler import PolicyFilter
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._model import (
    ALL,
    EMPTY,
    SEVERAL_NODES,
    Change,
    Cluster,
    DeviceRequest,
    Event,
    Needed,
    Pod,
    View,
    claim_keys,
)
from policysched._plugins import Fitting, is_stopped_by_a_selector, uses_devices

_MAY_CLOSE_A_NODE = (Change.NODE_LABELS, Change.NODE_TAINTS, Change.NODE_REMOVED)


def claimants(members: Sequence[PendingPod], view: View) -> dict[Hashable, PendingPod]:
    """One member for each thing that is asked of devices. The key None is for nothing."""
    return {
        _filter(each).plugin.shape(each.attempt(view), in_gang=False)
        if uses_devices(each.pod)
        else None: each
        for each in members
    }


def split_share(pod: Pod, cluster: Cluster) -> tuple[Hashable, float] | None:
    """What it asks of devices but for one amount, and that amount. If that fails, so does more.

    That does not hold for `All`, where asking for more leaves out the smaller devices.
    """
    if isinstance(needs := cluster.devices.needs(pod), str):
        return None
    rest: list[Hashable] = []
    share = None
    for needed in needs:
        rest.append((needed.spec.constraints, needed.given and needed.key))
        for each in (each for request in needed.spec.requests for each in request.alternatives):
            amounts = [*each.wanted.capacity.values(), each.wanted.fraction]
            if share is None and needed.given is None and each.count != ALL and any(amounts):
                share = max(amounts)
                amounts[amounts.index(share)] = -1
            bare = replace(each.wanted, capacity=EMPTY, fraction=0)
            rest.append((each.name, each.count, bare, *each.wanted.capacity, *amounts))
    return None if share is None else (tuple(rest), share)


def without_selectors(pod: Pod, cluster: Cluster) -> list[Needed]:
    """Its claims, made content with any device of a class. Empty if that changes nothing."""

    def widened(request: DeviceRequest) -> DeviceRequest:
        alternatives = (
            each if each.count == ALL else replace(each, wanted=replace(each.wanted, selectors=()))
            for each in request.alternatives
        )
        return replace(request, alternatives=tuple(alternatives))

    if isinstance(needs := cluster.devices.needs(pod), str):
        return []
    wider = [
        each._replace(spec=replace(each.spec, requests=tuple(map(widened, each.spec.requests))))
        for each in needs
    ]
    return wider if wider != needs else []


def could_be_served_without_selectors(
    placer: Placer, pending: PendingPod, view: View, node_rows: list[int]
) -> bool:
    attempt = pending.attempt(view.adding(placer.reservations.ahead_of(pending)))
    fitting = Fitting(attempt, without_selectors(pending.pod, placer.cluster))
    return bool((fitting.nodes(()) | fitting.gave_up)[node_rows].any())


def could_be_served(
    placer: Placer, members: Sequence[PendingPod], view: View, node_rows: list[int]
) -> bool:
    """Whether the claims of any one member fit on any of these nodes.

    A pod that a selector stops counts as served: the same claims may do for a pod on other nodes.
    """
    return any(
        is_stopped_by_a_selector(each.attempt(view))
        or placer.feasible(each, view, filters=[_filter(each)])[node_rows].any()
        for shape, each in claimants(members, view).items()
        if shape is not None
    )


def nodes_helped_by(event: Event, cluster: Cluster) -> Iterable[int]:
    """Where a claim may fit that did not before."""
    if cluster.devices.catalogue.has_seen_failure and event.change in _MAY_CLOSE_A_NODE:
        return range(cluster.nodes.size)  # a device that stopped a pod may now be out of its reach
    if event.change in (Change.NODE_LABELS, Change.NODE_ADDED, Change.POD_STANDING):
        return [event.node_row] * (event.node_row >= 0)
    if event.change is Change.POD_GONE:  # the rest of a claim's pods may now be victims enough
        keys = (key for pod in event.pods if uses_devices(pod) for key in claim_keys(pod))
        users = (row for key in keys for row in cluster.devices.holdings.users_of(key))
        # A job that may evict also waits for devices that are about to be released.
        own = [event.node_row] * (event.node_row >= 0 and any(map(uses_devices, event.pods)))
        return {*own, *(int(cluster.pods.node_rows[row]) for row in users)}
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
