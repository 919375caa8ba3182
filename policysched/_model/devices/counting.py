"""Makes devices count as resources: for `gpu`, for `pod.devices`, and as extended resources."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from policysched._model.devices.catalogue import Catalogue, Offers, share_of
from policysched._model.devices.claims import ALL, Alternative, Given, Wanted
from policysched._model.devices.needs import Needed
from policysched._model.objects.resources import DEVICE_GPUS, GPU_RESOURCES, Resources
from policysched._model.sharing import FrozenMap, shared
from policysched._model.tables.columns import Floats, Mask
from policysched._model.tables.nodes import NodeTable

_MOST_REMEMBERED = 32


def with_devices(resources: Resources, needs: Sequence[Needed], catalogue: Catalogue) -> Resources:
    """A claim with no allocation counts for the least that it could be given."""
    devices: Counter[str] = Counter()
    gpus = 0.0
    for needed in needs:
        counted = (
            _held(needed, needed.given, catalogue) if needed.given else _least(needed, catalogue)
        )
        pairs = zip(needed.spec.requests, needed.resources, strict=False)
        as_requested = {request.name for request, name in pairs if name in GPU_RESOURCES}
        for request, device_class, share, in_gpus in counted:
            devices[device_class] += round(share * 1000)
            gpus += in_gpus * (request not in as_requested)
    charges = {name: each for name, each in resources.charges.items() if name != DEVICE_GPUS}
    if thousandths := int(gpus * 1000 + 1e-3):
        charges[DEVICE_GPUS] = thousandths
    return shared(replace(resources, charges=FrozenMap(charges), devices=FrozenMap(devices)))


def least_of(alternative: Alternative, catalogue: Catalogue) -> tuple[float, float]:
    """In devices, and in GPUs."""

    def compute() -> tuple[float, float]:
        offers = catalogue.offers(alternative.wanted)
        if alternative.count == ALL:
            return _least_on_a_node(offers)
        if not len(offers.devices):
            return float(alternative.count), 0.0
        return alternative.count * offers.shares.min(), alternative.count * offers.gpus.min()

    catalogue.inventory.refresh()
    least = catalogue.inventory.until_changed(("least", alternative), compute)
    if len(catalogue.counted_as) < _MOST_REMEMBERED:
        # One entry stands for all the amounts, unless it takes every device that has so much.
        wanted, is_all = alternative.wanted, alternative.count == ALL
        key = (wanted if is_all else Wanted(wanted.device_class, wanted.selectors), is_all)
        if key not in catalogue.counted_as:
            catalogue.counted_as[key] = _basis(catalogue, *key)
    return least


def _basis(catalogue: Catalogue, wanted: Wanted, is_all: bool) -> object:
    """All that `least_of` reads of the devices."""
    offers, inventory = catalogue.offers(wanted), catalogue.inventory
    if is_all:
        return _least_on_a_node(offers)
    sizes = catalogue.sizes().dictionary.values
    gpus = (inventory.weights() * catalogue.is_gpu()).take(offers.devices)
    return {sizes[each]: gpus[offers.sizes == each].min() for each in np.unique(offers.sizes)}


def _least_on_a_node(offers: Offers) -> tuple[float, float]:
    if not len(offers.devices):
        return 0.0, 0.0
    shares, gpus = (offers.by_node(each)[offers.nodes] for each in (offers.shares, offers.gpus))
    return shares.min(), gpus.min()


def has_least_changed(catalogue: Catalogue) -> bool:
    """Whether a claim with no allocation may now count differently than when it was counted."""
    known = catalogue.counted_as
    is_same = len(known) < _MOST_REMEMBERED and all(
        _basis(catalogue, *key) == basis for key, basis in known.items()
    )
    if not is_same:
        known.clear()
    return not is_same


def _least(needed: Needed, catalogue: Catalogue) -> Iterator[tuple[str, str, float, float]]:
    for request in needed.spec.requests:
        first = request.alternatives[0]
        gpus = min(least_of(each, catalogue)[1] for each in request.alternatives)
        yield request.name, first.wanted.device_class, least_of(first, catalogue)[0], gpus


def _held(
    needed: Needed, given: Given, catalogue: Catalogue
) -> Iterator[tuple[str, str, float, float]]:
    inventory = catalogue.inventory
    inventory.refresh()
    classes = {e.name: e.wanted.device_class for r in needed.spec.requests for e in r.alternatives}
    for result in given.results:
        share = weight = float(not result.is_admin)
        if (row := inventory.row_of.get(result.device)) is not None:
            weight = inventory.weights()[row]
            if result.consumed is not None:
                share *= share_of(result.consumed, inventory.device(row).traits.capacities)
        is_gpu = result.device.driver in catalogue.gpu_drivers
        yield result.request, classes.get(result.request, ""), share, share * weight * is_gpu


def supply_of(
    catalogue: Catalogue, nodes: NodeTable, resources: Collection[str]
) -> dict[str, Floats]:
    """What each node has through devices: of these extended resources, and of other GPUs."""
    supply: dict[str, Floats] = {}
    for name in resources:
        if found := catalogue.class_for(name):
            offers = catalogue.offers(Wanted(found.name))
            supply[name] = offers.by_node(offers.is_tolerated) * _lack_a_plugin(nodes, name)
    inventory = catalogue.inventory
    rows = np.flatnonzero(catalogue.is_gpu() & (inventory.node_rows >= 0))
    # The partitions of one GPU share a counter set, and together are one.
    units = inventory.coded("unit", lambda e: (*e.id[:2], e.counters[0][0]) if e.counters else e.id)
    rows = rows[np.unique(units.codes.take(rows), return_index=True)[1]]
    gpus = np.bincount(inventory.node_rows.take(rows), minlength=nodes.size) * nodes.present
    # Those that are offered as a vendor's resource count there, so this may even be negative.
    supply[DEVICE_GPUS] = 1000.0 * (gpus - sum(supply.get(name, 0) for name in GPU_RESOURCES))
    return supply


def _lack_a_plugin(nodes: NodeTable, name: str) -> Mask:
    own = nodes.numbers(("own", name), lambda each: each.allocatable.get(name, 0))
    lack: Mask = nodes.present & (own == 0)
    return lack
