"""`placement.stranded`: how many more GPUs a placement leaves unusable.

For each size of pod that the cluster has run, a node wastes some of its free GPUs. The waste is the
mean of two measures: what one more such pod could not use (Weng et al., "Beware of Fragmentation",
USENIX ATC 2023), and what would be left once the node was filled with such pods. Sizes are weighted
by how often they have run.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policysched._model import (
    Floats,
    Mask,
    Memo,
    PodSize,
    Rows,
    amount_of,
    place_in_group,
)
from policysched._plugins.node_affinity import nodes_allowed
from policysched._plugins.protocols import Attempt, Offered

_FILLING = 0.5  # the weight of the second measure
_EPSILON = 1e-6  # shares are fractions, whose sums are not exact
_CPU, _MEMORY, _GPUS, _WHOLE, _FIRST_DEVICE = range(5)  # the columns of a node's state


class _Sizes(NamedTuple):
    """A column for each size. `shares` is 1 for whole GPUs, and `counts` 1 for a share."""

    weights: Floats
    cpu: Floats
    memory: Floats
    shares: Floats
    counts: Floats
    is_allowed: Mask  # by node, too


class _Room(NamedTuple):
    """By node, or by way to place a pod. The last two also go by size."""

    state: Floats
    slots: Floats  # how many such shares its shareable GPUs would hold
    crumbs: Floats  # what is free on those that are too full for one


@dataclass(slots=True)
class _Model:
    """Kept from one attempt to the next, as few nodes change in between."""

    sizes: _Sizes
    room: _Room
    waste: Floats
    stamps: Rows
    results: Memo = field(default_factory=lambda: Memo(256))


def stranded_by(attempt: Attempt, offered: Offered | None) -> Floats:
    """By offer, or with none, by node."""
    model, pod = attempt.once(_model, lambda: _model(attempt)), attempt.pod
    taken = (pod.requests.get("cpu", 0), pod.requests.get("memory", 0), amount_of(pod, "gpu"))
    if offered is None or not (offered.offers.is_share & (offered.offers.gpus > 0)).any():
        everywhere = np.arange(attempt.nodes.size)
        by_node = _remembered(model, taken, everywhere, everywhere, None)
        return by_node if offered is None else by_node.take(offered.nodes)
    places = _places(attempt)[1].take(offered.offers.devices)
    key = (*taken, offered.offers)
    shares = (places, offered.offers.gpus, offered.alternative.count or 1)
    return _remembered(model, key, offered.offers.nodes, offered.rows, shares).take(offered.rows)


def _remembered(
    model: _Model,
    key: tuple[float, float, float, *tuple[Hashable, ...]],
    nodes: Rows,
    wanted: Rows,
    shares: tuple[Rows, Floats, int] | None,
) -> Floats:
    values, stamps = model.results.get(key, lambda: (np.zeros(len(nodes)), np.full(len(nodes), -1)))
    stale = wanted[stamps.take(wanted) != model.stamps.take(nodes.take(wanted))]
    if len(stale):
        rows = nodes.take(stale)
        room = _Room(*(each[rows] for each in model.room))
        room.state[:, [_CPU, _MEMORY]] -= key[:2]
        if shares is None:
            _take_whole(room, model.sizes, key[2])
        else:
            _take_share(room, model.sizes, shares[0].take(stale), shares[1].take(stale))
        values[stale] = _waste(room, model.sizes, rows) - model.waste.take(rows)
        stamps[stale] = model.stamps.take(rows)
    result: Floats = values
    return result


def _take_whole(room: _Room, sizes: _Sizes, gpus: float) -> None:
    state = room.state
    untouched = (state[:, _FIRST_DEVICE:] > 1 - _EPSILON).sum(axis=1)
    state[:, [_GPUS, _WHOLE]] -= (gpus, np.ceil(gpus))
    room.slots[:] -= np.outer(np.minimum(untouched, np.ceil(gpus)), _slots(np.ones(1), sizes))


def _take_share(room: _Room, sizes: _Sizes, places: Rows, shares: Floats) -> None:
    state = room.state
    before = np.where(places < 0, shares, state[np.arange(len(places)), _FIRST_DEVICE + places])
    state[:, _GPUS] -= shares
    state[:, _WHOLE] -= before > 1 - _EPSILON
    for free, sign in ((before, -1), (np.maximum(before - shares, 0), 1)):
        slots = _slots(free, sizes)
        room.slots[:] += sign * slots
        room.crumbs[:] += sign * free[:, None] * (slots == 0)


def _slots(free: NDArray[np.float64], sizes: _Sizes) -> Floats:
    slots: Floats = np.floor(free[..., None] / sizes.shares + _EPSILON)
    return slots


def _waste(room: _Room, sizes: _Sizes, rows: Rows) -> Floats:
    cpu, memory, gpus, whole = np.maximum(room.state[:, :_FIRST_DEVICE], 0).T[..., None]
    is_share = sizes.shares < 1
    copies = np.floor(np.minimum(cpu / sizes.cpu, memory / sizes.memory))
    np.minimum(copies, np.where(is_share, room.slots, np.floor(whole / sizes.counts)), out=copies)
    copies *= sizes.is_allowed[rows]
    unusable = np.where(copies > 0, np.where(is_share, room.crumbs, gpus - whole), gpus)
    left = gpus - copies * (sizes.shares * sizes.counts)
    waste: Floats = ((1 - _FILLING) * unusable + _FILLING * left) @ sizes.weights
    return np.round(waste, 9)


def _model(attempt: Attempt) -> _Model:
    cluster, state = attempt.cluster, _state(attempt)
    common = cluster.census.common()
    key = (_model, common, state.shape)
    slot: list[_Model] = cluster.devices.inventory.until_changed(key, list)
    if not slot:
        shape = (len(state), len(common))
        room = _Room(np.full_like(state, np.nan), np.zeros(shape), np.zeros(shape))
        stamps = np.zeros(len(state), np.intp)
        slot.append(_Model(_sizes(attempt, common), room, np.zeros(len(state)), stamps))
    [model] = slot
    if len(rows := np.flatnonzero((state != model.room.state).any(axis=1))):
        free = state[rows, _FIRST_DEVICE:]
        slots = _slots(free, model.sizes)
        room = _Room(state[rows], slots.sum(axis=1), (free[..., None] * (slots == 0)).sum(axis=1))
        for kept, new in zip(model.room, room, strict=True):
            kept[rows] = new
        model.waste[rows] = _waste(room, model.sizes, rows)
        model.stamps[rows] += 1
    return model


def _sizes(attempt: Attempt, common: tuple[tuple[PodSize, float], ...]) -> _Sizes:
    nodes = attempt.nodes
    table = [(weight, size.cpu, size.memory, size.gpus) for size, weight in common]
    weights, cpu, memory, gpus = np.array(table, float).reshape(-1, 4).T
    allowed = np.zeros((nodes.size, len(common)), np.bool_)
    for index, (size, _) in enumerate(common):
        if size.gpus:  # a pod with no GPU can use none
            mask = nodes_allowed(nodes, size.selector, size.affinity)
            allowed[:, index] = True if mask is None else mask
    shares = np.where((gpus > 0) & (gpus < 1), gpus, 1)
    counts = np.maximum(np.ceil(gpus), 1)
    return _Sizes(weights, np.maximum(cpu, 1e-9), np.maximum(memory, 1e-9), shares, counts, allowed)


def _state(attempt: Attempt) -> Floats:
    """By node: its free CPU, memory, GPUs and whole GPUs, and what each shareable one has free."""
    view, devices = attempt.view, attempt.cluster.devices
    inventory, (rows, places) = devices.inventory, _places(attempt)
    state = np.zeros((attempt.nodes.size, _FIRST_DEVICE + places.max(initial=0) + 1))
    state[:, _CPU], state[:, _MEMORY] = view.free("cpu"), view.free("memory")
    state[:, _GPUS] = state[:, _WHOLE] = view.free_gpus()
    if len(rows):
        occupancy = devices.occupancy(view.added, view.removed, view.hidden)
        used = occupancy.is_taken.take(rows).astype(np.float64)
        for name in occupancy.capacities:
            whole = np.maximum(inventory.capacity(name).take(rows), 1)
            np.fmax(used, occupancy.used(name).take(rows) / whole, out=used)
        free, node_rows = np.maximum(1 - used, 0), inventory.node_rows.take(rows)
        state[node_rows, _FIRST_DEVICE + places.take(rows)] = free
        state[:, _WHOLE] -= np.bincount(node_rows, free * (used > 0), len(state))
    state[:, _WHOLE] = np.floor(state[:, _WHOLE] + 0.01)  # shares are charged in thousandths
    return state


def _places(attempt: Attempt) -> tuple[Rows, Rows]:
    """The shareable GPUs, and by device its place among those of its node, or -1."""
    devices = attempt.cluster.devices
    inventory = devices.inventory

    def compute() -> tuple[Rows, Rows]:
        is_shareable = inventory.numbers("shareable", lambda each: each.traits.is_shareable) > 0
        rows = np.flatnonzero(
            is_shareable & devices.catalogue.is_gpu() & (inventory.node_rows >= 0)
        )
        places = np.full(inventory.size, -1)
        places[rows] = place_in_group(inventory.node_rows.take(rows))
        return rows, places

    return inventory.until_changed(_places, compute)
