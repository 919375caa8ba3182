"""Which devices suit a request, on which nodes, whoever has them now."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from policysched._model.devices.cel import SelectorError
from policysched._model.devices.claims import Wanted
from policysched._model.devices.inventory import SEVERAL_NODES, Inventory
from policysched._model.devices.slices import Device, DeviceCapacity, DeviceClass, TaintRule
from policysched._model.objects.constraints import Taint
from policysched._model.sharing import EMPTY, Amounts, FrozenMap
from policysched._model.tables.columns import NO_ROWS, Coded, Floats, Mask, Rows
from policysched._model.tables.nodes import NodeTable

GPU_DRIVERS = frozenset({"gpu.nvidia.com", "gpu.amd.com"})
IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"  # and a class's name

_Size = tuple[FrozenMap[DeviceCapacity], bool]  # a device's capacities, and whether it is shareable


@dataclass(frozen=True, eq=False)
class Offers:
    """An *offer* is a device as one node reaches it. They go by node, and then first fit."""

    wanted: Wanted
    devices: Rows
    nodes: Rows
    starts: Rows  # by node's row, with one more for the end
    is_tolerated: Mask  # and not closed for taking the node's own resources
    sizes: Rows  # each one's index in `consumption`
    consumption: list[Amounts | None]  # what a share takes; None where it takes the whole device
    shares: Floats  # the part of the device that it takes
    gpus: Floats  # and the same in GPUs
    problem: str = ""
    # If a selector fails on some devices: the offers with those among them, and which they are.
    doubtful: "tuple[Offers, Mask] | None" = None

    @cached_property
    def is_share(self) -> Mask:
        return np.array([each is not None for each in self.consumption], np.bool_).take(self.sizes)

    @cached_property
    def has_gpu_shares(self) -> bool:
        return bool((self.is_share & (self.gpus > 0) & (self.shares < 1)).any())

    @cached_property
    def consumed(self) -> dict[str, Floats]:
        """By the capacity's name."""
        names = sorted({name for each in self.consumption for name in each or ()})
        amounts = [each or EMPTY for each in self.consumption]
        return {
            name: np.array([each.get(name, 0) for each in amounts], np.float64).take(self.sizes)
            for name in names
        }

    @cached_property
    def offered(self) -> frozenset[int]:
        return frozenset(self.devices.tolist())

    def by_node(self, weights: Mask | Floats) -> Floats:
        sums = np.bincount(self.nodes, weights, len(self.starts) - 1)
        return sums.astype(np.float64, copy=False)

    def on(self, node_row: int) -> range:
        return range(self.starts[node_row], self.starts[node_row + 1])


class Catalogue:
    def __init__(self, nodes: NodeTable, gpu_drivers: Collection[str]) -> None:
        self.inventory = Inventory(nodes)
        self.classes: dict[str, DeviceClass] = {}
        self.rules: dict[str, TaintRule] = {}
        self.gpu_drivers = GPU_DRIVERS.union(gpu_drivers)
        self.counted_as: dict[tuple[Wanted, bool], object] = {}  # see `counting.least_of`
        self.has_seen_failure = False  # of a selector, on any device
        self.maps_one = False  # the API server has refused a container two requests for a resource
        self._nodes = nodes

    def class_for(self, resource: str) -> DeviceClass | None:
        """The one that serves an extended resource: of several, the newest."""
        if not self.classes or resource.startswith(IMPLICIT_RESOURCE):
            return self.classes.get(resource.removeprefix(IMPLICIT_RESOURCE))
        serving = (each for each in self.classes.values() if each.extended_resource == resource)
        return min(serving, key=lambda each: (-each.created, each.name), default=None)

    def is_gpu(self) -> Mask:
        return self.inventory.coded("driver", lambda each: each.id.driver).among(self.gpu_drivers)

    def sizes(self) -> Coded:
        return self.inventory.coded("size", lambda e: (e.traits.capacities, e.traits.is_shareable))

    def offers(self, wanted: Wanted) -> Offers:
        self.inventory.refresh()
        return self.inventory.until_changed(wanted, lambda: self._offers(wanted))

    def selectors_of(self, wanted: Wanted) -> tuple[str, ...]:
        return *self.classes[wanted.device_class].selectors, *wanted.selectors

    def reach(self, among: Mask) -> tuple[Rows, Rows]:
        """Each of these devices with each node that reaches it, in the order of `Offers`."""
        inventory, nodes = self.inventory, self._nodes
        is_local = inventory.node_rows != SEVERAL_NODES
        devices = [np.flatnonzero(among & is_local)]
        reached = [inventory.node_rows.take(devices[0])]
        for row in np.flatnonzero(among & ~is_local).tolist():
            selector = inventory.device(row).node_selector
            reached.append(np.flatnonzero(nodes.reaching(selector)))
            devices.append(np.full(len(reached[-1]), row))
        rows, node_rows = np.concatenate(devices), np.concatenate(reached)
        order = np.lexsort((self._first_fit().take(rows), node_rows))
        return rows[order], node_rows[order]

    def untolerated(self, wanted: Wanted) -> Iterator[tuple[Taint, Mask]]:
        """Each taint that the request does not tolerate, with the devices that have it."""
        own = self.inventory.coded("taints", lambda each: each.taints)
        tainted = [
            (taint, own.codes == code)
            for code, taints in enumerate(own.dictionary.values)
            for taint in taints or ()
        ]
        tainted += [(rule.taint, self._ruled(rule)) for rule in self.rules.values() if rule.taint]
        for taint, devices in tainted:
            if not any(each.tolerates(taint) for each in wanted.tolerations):
                yield taint, devices

    def _offers(self, wanted: Wanted) -> Offers:
        inventory, problem = self.inventory, ""
        suits = failed = np.zeros(inventory.size, np.bool_)
        if wanted.device_class not in self.classes:
            problem = f"device class {wanted.device_class} does not exist"
        else:
            try:
                suits, failed = inventory.selected(self.selectors_of(wanted), inventory.present())
            except SelectorError as error:
                problem = str(error)
        offers = self._offers_of(wanted, suits, problem)
        if not failed.any():
            return offers
        self.has_seen_failure = True
        both = self._offers_of(wanted, suits | failed, problem)
        return replace(offers, doubtful=(both, failed.take(both.devices)))

    def _offers_of(self, wanted: Wanted, suits: Mask, problem: str) -> Offers:
        inventory = self.inventory
        sizes = self.sizes()
        taken = [each and consumption(wanted, each) for each in sizes.dictionary.values]
        suits = suits & np.array([each is not None for each in taken]).take(sizes.codes)
        devices, nodes = self.reach(suits)
        is_tolerated = ~(inventory.numbers("closed", lambda each: each.takes_node_resources) > 0)
        for _, tainted in self.untolerated(wanted):
            is_tolerated &= ~tainted
        codes = sizes.codes.take(devices).astype(np.intp)
        shares = np.array([each[1] if each else 0 for each in taken], float).take(codes)
        gpus = (inventory.weights() * self.is_gpu()).take(devices) * shares
        return Offers(
            wanted,
            devices,
            nodes,
            np.searchsorted(nodes, np.arange(self._nodes.size + 1)),
            is_tolerated.take(devices),
            codes,
            [each[0] if each else None for each in taken],
            shares,
            gpus,
            problem,
        )

    def _ruled(self, rule: TaintRule) -> Mask:
        """A rule that cannot be evaluated taints all that it might select."""
        inventory = self.inventory
        selected = inventory.present()
        for index, name in enumerate(rule.id):
            if name:
                selected &= inventory.coded(index, partial(_part_of_id, index)).among([name])
        of_class = self.classes.get(rule.device_class)
        if rule.device_class and of_class is None:
            return np.zeros_like(selected)
        try:
            passed, failed = inventory.selected(
                (*(of_class.selectors if of_class else ()), *rule.selectors), selected
            )
        except SelectorError:
            return selected
        return passed | failed

    def _first_fit(self) -> Rows:
        """As kube-scheduler goes through them: by driver and pool, and slow ones last."""

        def compute() -> Rows:
            inventory = self.inventory
            pools = inventory.coded("pool", lambda each: (bool(each.conditions), *each.id[:2]))
            names = pools.dictionary.values
            order = [0, *sorted(range(1, len(names)), key=names.__getitem__)]
            places: Rows = np.argsort(order).take(pools.codes) * 2**24 + inventory.ranks
            return places

        return (
            self.inventory.until_changed("first fit", compute) if self.inventory.size else NO_ROWS
        )


def _part_of_id(index: int, device: Device) -> str:
    return device.id[index]


def consumption(wanted: Wanted, size: _Size) -> tuple[Amounts | None, float] | None:
    """What a request takes of a device's capacities, and as a share. None if it does not suit."""
    capacities, is_shareable = size
    if not wanted.capacity.keys() <= capacities.keys():
        return None
    if not is_shareable:
        is_enough = all(capacities[name].value >= each for name, each in wanted.capacity.items())
        return (None, float(not wanted.is_admin)) if is_enough else None
    consumed: dict[str, int] = {}
    for name, capacity in sorted(capacities.items()):
        asked = (
            int(wanted.fraction * capacity.value) if wanted.fraction else wanted.capacity.get(name)
        )
        amount = capacity.consumed_by(asked)
        if amount is None or amount > capacity.value:
            return None
        consumed[name] = amount
    return FrozenMap(consumed), 0.0 if wanted.is_admin else share_of(consumed, capacities)


def share_of(consumed: Amounts | dict[str, int], capacities: FrozenMap[DeviceCapacity]) -> float:
    """Its largest fraction of any capacity. One that consumes nothing may use the whole device."""
    known = (name for name in consumed if name in capacities and capacities[name].value)
    return max((consumed[name] / capacities[name].value for name in known), default=0.0) or 1.0
