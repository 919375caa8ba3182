"""What a node's CSINode allows: which drivers it has, and how many volumes each can attach."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policysched._model import Floats, Links, Mask, Pod, Rows, View


def required_drivers(pod: Pod, view: View) -> Iterator[tuple[str, Mask]]:
    """Each of the pod's drivers that must be on its node already, and the nodes that have it."""
    storage = view.cluster.storage
    required = {name for name, driver in storage.drivers.items() if driver.must_be_installed}
    for driver in sorted(required.intersection(storage.handles_of(pod))) if required else ():
        installed = np.zeros(view.cluster.nodes.size, np.bool_)
        installed[storage.installed.rows(driver)] = True
        yield driver, installed


def within_limits(pod: Pod, view: View) -> Mask | None:
    """None where no node limits any of the pod's drivers."""
    storage = view.cluster.storage
    if not storage.limits:
        return None
    masks = [
        _has_room(driver, handles, view)
        for driver, handles in storage.handles_of(pod).items()
        if driver in storage.limits
    ]
    return np.all(masks, axis=0) if masks else None


def attachable(driver: str, view: View) -> Floats:
    """No node can take more of the driver's volumes than this, besides those that it has."""
    storage, size = view.cluster.storage, view.cluster.nodes.size
    pod_rows, volumes = storage.mounted(driver).columns()
    seen = view.on_their_nodes(pod_rows)
    in_use = _distinct(view.cluster.pods.node_rows.take(pod_rows[seen]), volumes.codes[seen], size)
    return np.maximum(_limits(storage.limits[driver], size) - in_use, 0)


def _has_room(driver: str, handles: Collection[str], view: View) -> Mask:
    storage, size = view.cluster.storage, view.cluster.nodes.size
    limits = _limits(storage.limits[driver], size)
    mounted = storage.mounted(driver)
    attached_rows, attached = (storage.attached.get(driver) or Links()).columns()
    attached_codes = mounted.translate(attached)
    pod_rows, volumes = mounted.columns()

    # Telling volumes apart takes a sort, which only the nodes near their limit are worth.
    at_most = view.tally(pod_rows).on_node() + np.bincount(attached_rows, minlength=size)
    tight: Mask = at_most + len(handles) > limits
    if not tight.any():
        return ~tight
    node_rows = view.cluster.pods.node_rows.take(pod_rows)
    seen = np.flatnonzero(tight.take(node_rows) & view.on_their_nodes(pod_rows))
    near = tight.take(attached_rows)
    in_use = _distinct(
        np.concatenate([node_rows.take(seen), attached_rows[near]]),
        np.concatenate([volumes.codes.take(seen), attached_codes[near]]),
        size,
    )
    # As in kube-scheduler, only a pod's use makes a volume not new; an attachment alone does not.
    own = seen[volumes.at(seen).among(handles)]
    new = len(handles) - _distinct(node_rows.take(own), volumes.codes.take(own), size)
    room: Mask = ~tight | (new == 0) | (in_use + new <= limits)
    return room


def _limits(links: Links, size: int) -> Floats:
    rows, counts = links.columns()
    limits = np.full(size, np.inf)
    limits[rows] = counts.map("count", lambda count: count or 0, np.float64)
    return limits


def _distinct(node_rows: Rows, codes: NDArray[np.integer[Any]], size: int) -> Rows:
    """How many different codes each node has."""
    pairs = np.sort(codes * size + node_rows)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] % size, minlength=size)
