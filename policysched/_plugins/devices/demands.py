"""What a pod's claims ask for, and which offers its filters and its queue's limit leave them."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from policysched._model import (
    ALL,
    Alternative,
    DeviceRequest,
    Floats,
    Mask,
    Needed,
    Offers,
    least_of,
)
from policysched._plugins.devices.search import (
    ROUNDING,
)
from policysched._plugins.protocols import Attempt, FilterPlugin


class Supply(NamedTuple):
    """One alternative of a request, on every node."""

    request: DeviceRequest
    alternative: Alternative
    offers: Offers
    usable: Mask  # by offer


class DeviceDemand(NamedTuple):
    claim: int  # its index among the unallocated ones
    supplies: list[Supply]
    only_on: Mask | None  # for an extended resource: the nodes that have it through devices


class DeviceDemands:
    def __init__(self, attempt: Attempt, needs: list[Needed], afresh: Collection[str] = ()) -> None:
        view, self._devices = attempt.view, attempt.cluster.devices
        self.attempt = attempt
        self.needs = needs
        self.unallocated = [each for each in needs if each.given is None]
        if len(view.added):  # what is set aside for a claim of its own is not in its way
            afresh = [*afresh, *(each.key for each in self.unallocated)]
        self.occupancy = self._devices.occupancy(view.added, view.removed, view.hidden, afresh)
        self.problem = ""
        self._demands: dict[tuple[FilterPlugin, ...], list[DeviceDemand]] = {}
        self._demands[()] = list(self._demands_of_claims())

    def demands(self, filters: tuple[FilterPlugin, ...] | None = None) -> list[DeviceDemand]:
        """With the offers that pass these filters, or else all of the pod's."""
        filters = self.attempt.device_rules.filters if filters is None else filters
        if filters not in self._demands:
            self._demands[filters] = [
                demand._replace(
                    supplies=[self._filtered(each, filters[-1]) for each in demand.supplies]
                )
                for demand in self.demands(filters[:-1])
            ]
        return self._demands[filters]

    def spare_gpus(self, filters: tuple[FilterPlugin, ...]) -> float:
        """What these filters leave beyond the least. Infinite if no choice of devices needs it."""
        spare = min((each.spare_gpus(self.attempt) for each in filters), default=np.inf)
        return spare if spare < np.inf and spare + ROUNDING < self.most_excess(filters) else np.inf

    def most_excess(self, filters: tuple[FilterPlugin, ...]) -> float:
        """A bound on the GPUs that the free devices could count for, beyond the least."""
        return sum(
            max(self._excess_in_all(e).max(initial=0, where=e.usable) for e in demand.supplies)
            for demand in self.demands(filters)
        )

    def most_excess_if_all_were_free(self) -> float:
        return sum(
            max(self._excess_in_all(each).max(initial=0) for each in demand.supplies)
            for demand in self.demands(())
        )

    def _excess(self, supply: Supply) -> Floats:
        """By offer: the GPUs that it counts for beyond its part of the least for its request."""
        request, alternative, offers, _ = supply
        catalogue = self._devices.catalogue

        def compute() -> Floats:
            least = min(least_of(each, catalogue)[1] for each in request.alternatives)
            if alternative.count != ALL:
                return offers.gpus - least / alternative.count
            by_node = (offers.by_node(offers.gpus) - least) / np.maximum(np.diff(offers.starts), 1)
            return by_node.take(offers.nodes)

        return self.attempt.once((DeviceDemands, request, alternative), compute)

    def _excess_in_all(self, supply: Supply) -> Floats:
        """By offer, if each of the alternative's devices were like it."""
        offers, count = supply.offers, supply.alternative.count
        counts = np.diff(offers.starts).take(offers.nodes) if count == ALL else count
        return self._excess(supply) * counts

    def _demands_of_claims(self) -> Iterator[DeviceDemand]:
        kept_to = dict(self.attempt.device_rules.kept_to)
        for index, needed in enumerate(self.unallocated):
            for position, request in enumerate(needed.spec.requests):
                supplies = [self._supply(request, each) for each in request.alternatives]
                if only := kept_to.get(needed.key):
                    supplies = [_among(each, only) for each in supplies]
                resource = needed.resources[position] if needed.resources else None
                only_on = self.attempt.nodes.supplied(resource) > 0 if resource else None
                if only_on is None or only_on.any():
                    for each in supplies:
                        if each.offers.problem and not self.problem:
                            claim = needed.key.partition("/")[2]
                            place = f'resourceclaim "{claim}", request {each.alternative.name}'
                            self.problem = f"{place}: {each.offers.problem}"
                    yield DeviceDemand(index, supplies, only_on)

    def _supply(self, request: DeviceRequest, alternative: Alternative) -> Supply:
        offers, occupancy = self._devices.catalogue.offers(alternative.wanted), self.occupancy
        usable = offers.is_tolerated
        if not alternative.wanted.is_admin:
            rows = offers.devices
            usable = usable & ~(occupancy.is_taken | occupancy.is_blocked).take(rows)
            usable &= offers.is_share | ~occupancy.in_use.take(rows)
            for name, amounts in offers.consumed.items():
                left = self._devices.inventory.capacity(name) - occupancy.used(name)
                usable &= ~(left.take(rows) < amounts)
        return Supply(request, alternative, offers, usable)

    def _filtered(self, supply: Supply, rule: FilterPlugin) -> Supply:
        passes = rule.passing_devices(
            self.attempt, supply.request, supply.alternative, supply.offers
        )
        if (spare := rule.spare_gpus(self.attempt)) < np.inf:
            is_all = supply.alternative.count == ALL
            alone = self._excess_in_all(supply) if is_all else self._excess(supply)
            if not (is_within := alone <= spare + ROUNDING).all():
                passes = is_within & passes
        return supply if passes is True else supply._replace(usable=supply.usable & passes)


def _among(supply: Supply, devices: Collection[int]) -> Supply:
    return supply._replace(usable=supply.usable & np.isin(supply.offers.devices, [*devices]))


def applies(demand: DeviceDemand, row: int) -> bool:
    return demand.only_on is None or bool(demand.only_on[row])
