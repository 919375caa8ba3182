"""Makes devices count as resources: for `gpu`, for `pod.devices`, and as extended resources."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from policysched._model.devices.catalogue import IMPLICIT_RESOURCE, Catalogue, Offers, share_of
from policysched._model.devices.claims import ALL, Alternative, Given, Result, Wanted
from policysched._model.devices.holdings import Holdings, Occupancy
from policysched._model.devices.inventory import SEVERAL_NODES
from policysched._model.devices.needs import Needed
from policysched._model.devices.slices import Device
from policysched._model.objects.gpus import DEVICE_GPUS, GPU_PARTS, GPU_RESOURCES, parts_of_resource
from policysched._model.objects.resources import Resources
from policysched._model.objects.selectors import NodeSelector
from policysched._model.sharing import EMPTY, FrozenMap, shared
from policysched._model.tables.columns import Floats, Mask, Rows
from policysched._model.tables.nodes import NodeTable

_MOST_REMEMBERED = 32
_NAMED_DRIVER = re.compile(r"""device\.driver\s*==\s*["']([^"']+)""")
_ABOUT_MIG = re.compile(r"\b(mig|profile)\b")


class Least(NamedTuple):
    """What one alternative of a request could be given."""

    devices: float
    gpus: float
    most_devices: float


def _tally() -> defaultdict[str, int]:
    """A `Counter` costs several times as much to make."""
    return defaultdict(int)


class _Count:
    """What one claim counts for."""

    def __init__(self) -> None:
        self.gpus = 0.0
        self.devices = _tally()  # by class, in thousandths
        self.against_limits = _tally()  # by class, in parts


def with_devices(
    resources: Resources, needs: Sequence[Needed], catalogue: Catalogue, holdings: Holdings
) -> Resources:
    """A claim with no allocation counts for the least that it could be given."""
    devices, claimed, parts = _tally(), _tally(), 0
    for needed in needs:
        if needed.given:
            count = _held(needed, needed.given, catalogue, holdings)
        else:
            count = _least(needed, catalogue)
        for name, amount in count.devices.items():
            devices[name] += amount
        own = _in_parts(count.gpus)
        # The pod's requests count already, and stand for as long as a device plugin may serve them.
        for name in set(needed.resources):
            own -= resources.requests.get(name, 0) * parts_of_resource(name)
        parts += own if needed.given else max(own, 0)
        for name, amount in () if needed.resources else count.against_limits.items():
            for resource in _resources_served_by(name, catalogue) if amount else ():
                claimed[resource] += amount
    charges = {name: each for name, each in resources.charges.items() if name != DEVICE_GPUS}
    if parts:
        charges[DEVICE_GPUS] = parts
    counted = replace(
        resources,
        charges=FrozenMap(charges),
        devices=FrozenMap(devices),
        claimed=FrozenMap(claimed),
    )
    return shared(counted)


def _in_parts(amount: float) -> int:
    """Rounded down, so that shares never add up to more than their device."""
    return int(amount * GPU_PARTS + 1e-3) or int(amount > 0)


def _resources_served_by(device_class: str, catalogue: Catalogue) -> Iterator[str]:
    if found := catalogue.classes.get(device_class):
        yield IMPLICIT_RESOURCE + device_class
        if found.extended_resource and catalogue.class_for(found.extended_resource) is found:
            yield found.extended_resource


def least_of(alternative: Alternative, catalogue: Catalogue) -> Least:
    def compute() -> Least:
        offers, count = catalogue.offers(alternative.wanted), alternative.count
        if not len(offers.devices):
            return _least_unseen(alternative, catalogue)
        if count == ALL:
            return _least_on_a_node(offers)
        shares = offers.shares
        return Least(count * shares.min(), count * offers.gpus.min(), count * shares.max())

    catalogue.inventory.refresh()
    least = catalogue.inventory.until_changed(("least", alternative), compute)
    if len(catalogue.counted_as) < _MOST_REMEMBERED:
        # One entry stands for all the amounts, unless it takes every device that has so much.
        wanted, is_all = alternative.wanted, alternative.count == ALL
        key = (wanted if is_all else Wanted(wanted.device_class, wanted.selectors), is_all)
        if key not in catalogue.counted_as:
            catalogue.counted_as[key] = _basis(catalogue, *key)
    return least


def _least_unseen(alternative: Alternative, catalogue: Catalogue) -> Least:
    """With no device to go by, as while a pool is scaled to zero, the class must tell."""
    wanted = alternative.wanted
    if wanted.is_admin or (found := catalogue.classes.get(wanted.device_class)) is None:
        return Least(0.0, 0.0, 0.0)
    devices = max(alternative.count, 1) * (0.001 if wanted.capacity else wanted.fraction or 1.0)
    selectors = " ".join(catalogue.selectors_of(wanted))
    is_gpu = not catalogue.gpu_drivers.isdisjoint([found.name, *_NAMED_DRIVER.findall(selectors)])
    weight = parts_of_resource(found.extended_resource) / GPU_PARTS or float(is_gpu)
    if _ABOUT_MIG.search(selectors):
        weight = min(weight, 1 / 7)
    return Least(devices, devices * weight, devices)


def _basis(catalogue: Catalogue, wanted: Wanted, is_all: bool) -> object:
    """All that `least_of` reads of the devices."""
    offers, inventory = catalogue.offers(wanted), catalogue.inventory
    if is_all:
        return _least_on_a_node(offers) if len(offers.devices) else None
    sizes = catalogue.sizes().dictionary.values
    gpus = (inventory.weights() * catalogue.is_gpu()).take(offers.devices)
    return {sizes[each]: gpus[offers.sizes == each].min() for each in np.unique(offers.sizes)}


def _least_on_a_node(offers: Offers) -> Least:
    shares, gpus = (offers.by_node(each)[offers.nodes] for each in (offers.shares, offers.gpus))
    return Least(shares.min(), gpus.min(), shares.max())


def has_least_changed(catalogue: Catalogue) -> bool:
    """Whether a claim with no allocation may now count differently than when it was counted."""
    known = catalogue.counted_as
    is_same = len(known) < _MOST_REMEMBERED and all(
        _basis(catalogue, *key) == basis for key, basis in known.items()
    )
    if not is_same:
        known.clear()
    return not is_same


def _least(needed: Needed, catalogue: Catalogue) -> _Count:
    """No choice of devices is held to a limit on an extended resource, so that gets the most."""
    count = _Count()
    for request in needed.spec.requests:
        options = [(e.wanted.device_class, least_of(e, catalogue)) for e in request.alternatives]
        count.gpus += min(each.gpus for _, each in options)
        count.devices[options[0][0]] += round(options[0][1].devices * 1000)
        most = _tally()
        for device_class, each in options:
            most[device_class] = max(most[device_class], _in_parts(each.most_devices))
        for device_class, amount in most.items():
            count.against_limits[device_class] += amount
    return count


def _held(needed: Needed, given: Given, catalogue: Catalogue, holdings: Holdings) -> _Count:
    inventory, count = catalogue.inventory, _Count()
    inventory.refresh()
    classes = {e.name: e.wanted.device_class for r in needed.spec.requests for e in r.alternatives}
    for result in given.results:
        share = weight = load = 1.0
        if (row := inventory.row_of.get(result.device)) is not None:
            weight = inventory.weights()[row]
            if result.consumed is not None:
                device = inventory.device(row)
                share = share_of(result.consumed, device.traits.capacities)
                load = max(load_of(device, holdings, (needed.key, given.results)), 1)
        device_class, share = classes.get(result.request, ""), share * (not result.is_admin)
        count.gpus += share / load * weight * (result.device.driver in catalogue.gpu_drivers)
        count.devices[device_class] += round(share * 1000)
        count.against_limits[device_class] += _in_parts(share / load)
    return count


def load_of(
    device: Device, holdings: Holdings, own: tuple[str, Sequence[Result]] = ("", ())
) -> float:
    """The sum of its shares, with those of one claim as given.

    It passes 1 if shares consume nothing, or most of different capacities. They then count in
    proportion.
    """
    claim, results = own
    shares = [each for key, each in holdings.shares_of(device.id) if key != claim]
    shares += [e.consumed or EMPTY for e in results if e.device == device.id and not e.is_admin]
    return round(sum(share_of(each, device.traits.capacities) for each in shares), 9)


class Cards(NamedTuple):
    """The GPUs that are devices. Partitions that overlap are one entry."""

    nodes: Rows  # or `SEVERAL_NODES`
    parts: Floats  # less than a GPU for a static MIG instance
    devices: Rows
    of_device: Rows  # for each of `devices`, its entry

    def free(self, catalogue: Catalogue, occupancy: Occupancy) -> Floats:
        inventory, rows = catalogue.inventory, self.devices
        used = (occupancy.is_taken | occupancy.has_unbounded_share).take(rows).astype(np.float64)
        for name in occupancy.capacities:
            capacity = np.fmax(inventory.capacity(name).take(rows), 1)
            np.fmax(used, occupancy.used(name).take(rows) / capacity, out=used)
        parts = np.floor(used * inventory.weights().take(rows) * GPU_PARTS + 1e-3)
        return np.maximum(self.parts - np.bincount(self.of_device, parts, len(self.parts)), 0)


def cards_of(catalogue: Catalogue) -> Cards:
    inventory = catalogue.inventory

    def compute() -> Cards:
        rows = np.flatnonzero(catalogue.is_gpu() & inventory.present())
        codes = inventory.coded("card", _card_of).codes.take(rows)
        _, first, entries = np.unique(codes, return_index=True, return_inverse=True)
        weights = np.bincount(entries, inventory.weights().take(rows), len(first))
        parts = np.rint(np.minimum(weights, 1) * GPU_PARTS)
        return Cards(inventory.node_rows.take(rows[first]), parts, rows, entries)

    return inventory.until_changed("cards", compute)


def spanning_cards(catalogue: Catalogue) -> dict[NodeSelector | None, list[int]]:
    """The entries of `cards_of` that belong to no one node, by the nodes that reach them."""
    cards = cards_of(catalogue)
    spanning = cards.nodes.take(cards.of_device) == SEVERAL_NODES
    rows = dict(
        zip(cards.of_device[spanning].tolist(), cards.devices[spanning].tolist(), strict=True)
    )
    found: dict[NodeSelector | None, list[int]] = {}
    for card, row in rows.items():
        found.setdefault(catalogue.inventory.device(row).node_selector, []).append(card)
    return found


def _card_of(device: Device) -> Hashable:
    """Partitions that are made on demand overlap, and share a counter set."""
    return (*device.id[:2], device.counters[0][0]) if device.counters else device.id


def supply_of(
    catalogue: Catalogue, nodes: NodeTable, resources: Collection[str]
) -> dict[str, Floats]:
    """What each node has through devices: of these extended resources, and of other GPUs."""
    supply: dict[str, Floats] = {}
    for name in resources:
        if found := catalogue.class_for(name):
            offers = catalogue.offers(Wanted(found.name))
            supply[name] = offers.by_node(offers.is_tolerated) * _lack_a_plugin(nodes, name)
    cards = cards_of(catalogue)
    is_local = cards.nodes != SEVERAL_NODES
    parts = np.bincount(cards.nodes[is_local], cards.parts[is_local], nodes.size) * nodes.present
    # Those that are offered as a vendor's resource count there, so this may even be negative.
    named = sum(supply.get(name, 0) for name in GPU_RESOURCES)
    supply[DEVICE_GPUS] = parts.astype(np.float64) - GPU_PARTS * named
    return supply


def _lack_a_plugin(nodes: NodeTable, name: str) -> Mask:
    own = nodes.numbers(("own", name), lambda each: each.allocatable.get(name, 0))
    lack: Mask = nodes.present & (own == 0)
    return lack
