"""`placement.stranded`: how many more GPUs a placement leaves unusable.

A node wastes some of its free GPUs. The waste is the mean of two measures, which are both taken
over the pods with GPUs that the cluster has run:

- what one more such pod could not use (Weng et al., "Beware of Fragmentation", USENIX ATC 2023);
- what the node's CPU and memory could not serve, at the rates of all those pods together.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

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

_EPSILON = 1e-6  # shares are fractions, whose sums are not exact
_ROUNDING = 0.01  # parts of a GPU are charged in thousandths
# The columns of a node's state.
_CPU, _MEMORY, _GPUS, _WHOLE, _PARTITIONED, _FIRST_DEVICE = range(6)


class _Sizes(NamedTuple):
    """A column for each size. `shares` is 1 for whole GPUs, and `counts` 1 for a share."""

    weights: Floats
    cpu: Floats
    memory: Floats
    shares: Floats
    counts: Floats
    is_allowed: Mask  # by node, too
    rates: Floats  # the CPU and the memory that go with one GPU


class _Room(NamedTuple):
    """By node, or by way to place a pod."""

    state: Floats
    open: Floats  # by size, too: what is free on the GPUs that can be divided and have room for one


@dataclass(slots=True)
class _Model:
    """Kept from one attempt to the next, as few nodes change in between."""

    sizes: _Sizes
    room: _Room
    waste: Floats
    stamps: Rows
    state: Floats | None = None  # the very array that `room` was last brought up to
    results: Memo = field(default_factory=lambda: Memo(256))


def stranded_by(attempt: Attempt, offered: Offered | None) -> Floats:
    """By offer, or with none, by node."""
    (model, state), pod = attempt.once(_model, lambda: _model(attempt)), attempt.pod
    if model.state is not state:  # attempts that see different pods share the model
        _bring_up_to(model, state)
    taken = (pod.requests.get("cpu", 0), pod.requests.get("memory", 0), amount_of(pod, "gpu"))
    if offered is None or not offered.offers.has_gpu_shares:
        everywhere = np.arange(attempt.nodes.size)
        by_node = _remembered(model, taken, everywhere, everywhere, None)
        return by_node.copy() if offered is None else by_node.take(offered.nodes)
    places = _places(attempt)[1].take(offered.offers.devices)
    key = (*taken, offered.offers)
    shares = (places, offered.offers.gpus)
    return _remembered(model, key, offered.offers.nodes, offered.rows, shares).take(offered.rows)


def _remembered(
    model: _Model,
    key: tuple[float, float, float, *tuple[Hashable, ...]],
    nodes: Rows,
    wanted: Rows,
    shares: tuple[Rows, Floats] | None,
) -> Floats:
    values, stamps = model.results.get(key, lambda: (np.zeros(len(nodes)), np.full(len(nodes), -1)))
    stale = wanted[stamps.take(wanted) != model.stamps.take(nodes.take(wanted))]
    if len(stale):
        rows, owners = nodes.take(stale), np.arange(len(stale))
        if shares is not None:
            places, parts = (each.take(stale) for each in shares)
            free = np.where(places < 0, parts, model.room.state[rows, _FIRST_DEVICE + places])
            # Most GPUs of a node are as free as the one before, and so give the same answer.
            differs = np.diff([rows, free, parts, places < 0], prepend=-1).any(axis=0)
            owners = np.cumsum(differs) - 1
            rows, free, parts, places = (each[differs] for each in (rows, free, parts, places))
        room = _Room(*(each[rows] for each in model.room))
        room.state[:, :_GPUS] -= key[:2]
        if shares is None:
            _take_whole(room, model.sizes, key[2])
        else:
            _take_share(room, model.sizes, free, parts, places >= 0)
        values[stale] = (_waste(room, model.sizes, rows) - model.waste.take(rows)).take(owners)
        stamps[stale] = model.stamps.take(nodes.take(stale))
    result: Floats = values
    return result


def _take_whole(room: _Room, sizes: _Sizes, gpus: float) -> None:
    """Partitions go first. Those of one node are taken to leave as many GPUs whole as they can."""
    state = room.state
    before = state[:, _PARTITIONED]
    after = np.maximum(before - gpus, 0)
    others = np.ceil(gpus - (before - after) - _ROUNDING * (before > 0) - _EPSILON).clip(0)
    untouched = (state[:, _FIRST_DEVICE:] > 1 - _EPSILON).sum(axis=1)
    state[:, _GPUS] -= gpus
    state[:, _WHOLE] -= others + _whole(before) - _whole(after)
    room.open[:] += _open(after, sizes) - _open(before, sizes)
    room.open[:] -= np.minimum(untouched, others)[:, None]


def _take_share(
    room: _Room, sizes: _Sizes, before: Floats, shares: Floats, is_shareable: Mask
) -> None:
    state = room.state
    state[:, _GPUS] -= shares
    state[:, _WHOLE] -= before > 1 - _EPSILON
    room.open[:] += (_open(before - shares, sizes) - _open(before, sizes)) * is_shareable[:, None]


def _whole(gpus: Floats) -> Floats:
    return np.floor(gpus + _ROUNDING)


def _open(free: Floats, sizes: _Sizes) -> Floats:
    return np.where(free[..., None] > sizes.shares - _EPSILON, free[..., None], 0)


def _waste(room: _Room, sizes: _Sizes, rows: Rows) -> Floats:
    cpu, memory, gpus, whole = np.maximum(room.state[:, :_PARTITIONED], 0).T[..., None]
    fits = sizes.is_allowed[rows] & (cpu >= sizes.cpu) & (memory >= sizes.memory)
    usable = np.where(sizes.shares < 1, room.open, whole * (whole >= sizes.counts)) * fits
    served = gpus
    for free, rate in zip((cpu, memory), sizes.rates, strict=True):
        if rate:  # what those pods do not ask for, they cannot run short of
            served = np.minimum(served, free / rate)
    waste: Floats = ((gpus - usable) @ sizes.weights + (gpus - served)[:, 0]) / 2
    return waste.round(9)


def _model(attempt: Attempt) -> tuple[_Model, Floats]:
    cluster, state = attempt.cluster, _state(attempt)
    common = cluster.census.common()
    key = (_model, common, state.shape)
    slot: list[_Model] = cluster.devices.inventory.until_changed(key, list)
    if not slot:
        room = _Room(np.full_like(state, np.nan), np.zeros((len(state), len(common))))
        stamps = np.zeros(len(state), np.intp)
        slot.append(_Model(_sizes(attempt, common), room, np.zeros(len(state)), stamps))
    return slot[0], state


def _bring_up_to(model: _Model, state: Floats) -> None:
    model.state = state
    if len(rows := np.flatnonzero((state != model.room.state).any(axis=1))):
        room = _Room(state[rows], _open(state[rows, _PARTITIONED:], model.sizes).sum(axis=1))
        for kept, new in zip(model.room, room, strict=True):
            kept[rows] = new
        model.waste[rows] = _waste(room, model.sizes, rows)
        model.stamps[rows] += 1


def _sizes(attempt: Attempt, common: tuple[tuple[PodSize, float], ...]) -> _Sizes:
    nodes = attempt.nodes
    table = [(weight, size.cpu, size.memory, size.gpus) for size, weight in common]
    weights, cpu, memory, gpus = np.array(table, float).reshape(-1, 4).T
    allowed = np.zeros((nodes.size, len(common)), np.bool_)
    for index, (size, _) in enumerate(common):
        mask = nodes_allowed(nodes, size.selector, size.affinity)
        allowed[:, index] = True if mask is None else mask
    rates = np.array([cpu, memory]) @ weights / max(gpus @ weights, _EPSILON)
    shares = np.minimum(gpus, 1)
    return _Sizes(weights, cpu, memory, shares, np.ceil(gpus), allowed, rates)


def _state(attempt: Attempt) -> Floats:
    """By node, what is free: CPU, memory, GPUs, whole ones, partitions and each shareable GPU."""
    view, devices = attempt.view, attempt.cluster.devices
    inventory, (rows, places) = devices.inventory, _places(attempt)
    shape = (attempt.nodes.size, _FIRST_DEVICE + places.max(initial=0) + 1)
    state = np.zeros(shape, order="F")  # it is filled and compared by column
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
    state[:, _WHOLE] = _whole(state[:, _WHOLE])
    if len(split := _nodes_with_partitions(attempt)):
        unshared = state[split, _GPUS] - state[split, _FIRST_DEVICE:].sum(axis=1)
        state[split, _PARTITIONED] = np.maximum(unshared, 0)
    return state


def _nodes_with_partitions(attempt: Attempt) -> Rows:
    devices = attempt.cluster.devices
    inventory = devices.inventory

    def compute() -> Rows:
        draws = inventory.numbers("draws on counters", lambda each: bool(each.counters)) > 0
        is_local = inventory.node_rows >= 0
        return np.unique(inventory.node_rows[draws & devices.catalogue.is_gpu() & is_local])

    return inventory.until_changed(_nodes_with_partitions, compute)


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
