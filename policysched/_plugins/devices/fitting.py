"""Where a pod's claims can be allocated.

Counting each request's free devices by node settles most pods. Only where requests compete, or have
constraints or counters, is each remaining node searched, and then again only once it has changed.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from policysched._model import (
    ALL,
    MOST_DEVICES,
    SEVERAL_NODES,
    Alternative,
    DeviceRequest,
    Floats,
    Given,
    Mask,
    Needed,
    Occupancy,
    Offers,
    device_choices,
    least_of,
)
from policysched._plugins.devices.search import (
    MOST_STEPS,
    ROUNDING,
    Ask,
    GaveUpError,
    NodeSearch,
    Option,
    Pick,
)
from policysched._plugins.protocols import Attempt, DeviceRules, FilterPlugin

_STEPS_PER_ATTEMPT = 5 * MOST_STEPS  # beyond the first few of each node
_FREE_STEPS = 200
_MOST_REARRANGED = 8
_MOST_FREED_FROM_AFAR = 32  # nodes, each of which takes a search of its own


class Supply(NamedTuple):
    """One alternative of a request, on every node."""

    request: DeviceRequest
    alternative: Alternative
    offers: Offers
    usable: Mask  # by offer


class Demand(NamedTuple):
    claim: int  # its index among the unallocated ones
    supplies: list[Supply]
    only_on: Mask | None  # for an extended resource: the nodes that have it through devices


@dataclass(slots=True)
class _Searched:
    """The verdicts of the last search for equal claims, and all that they depended on."""

    occupancy: Occupancy
    spare_gpus: float
    usable: list[Mask]
    is_known: Mask
    fits: Mask


def fitting_of(attempt: Attempt) -> "Fitting | str | None":
    """None for a pod that needs no device, and a message for one that no node can take."""

    def compute() -> Fitting | str | None:
        needs = attempt.cluster.devices.needs(attempt.pod)
        if isinstance(needs, str):
            return needs
        if not needs:
            return None
        fitting = Fitting(attempt, needs)
        return fitting.problem or fitting

    return (
        attempt.once(fitting_of, compute)
        if attempt.cluster.devices.may_serve(attempt.pod)
        else None
    )


class Fitting:
    def __init__(self, attempt: Attempt, needs: list[Needed], afresh: Collection[str] = ()) -> None:
        view, self._devices = attempt.view, attempt.cluster.devices
        self.attempt = attempt
        self.needs = needs
        self.unallocated = [each for each in needs if each.given is None]
        self.occupancy = self._devices.occupancy(view.added, view.removed, view.hidden, afresh)
        self.gave_up = np.zeros(attempt.nodes.size, np.bool_)
        self.problem = ""
        self._demands: dict[tuple[FilterPlugin, ...], list[Demand]] = {}
        self._demands[()] = list(self._demands_of_claims())

    def demands(self, filters: tuple[FilterPlugin, ...] | None = None) -> list[Demand]:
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

        return self.attempt.once((Fitting, request, alternative), compute)

    def _excess_in_all(self, supply: Supply) -> Floats:
        """By offer, if each of the alternative's devices were like it."""
        offers, count = supply.offers, supply.alternative.count
        counts = np.diff(offers.starts).take(offers.nodes) if count == ALL else count
        return self._excess(supply) * counts

    def reach(self) -> Mask | None:
        """The nodes that can use the claims which are allocated already."""
        selectors = [e.given.node_selector for e in self.needs if e.given and e.given.node_selector]
        masks = list(map(self.attempt.nodes.matching, selectors))
        return np.logical_and.reduce(masks) if masks else None

    def promised_away(self) -> str:
        """A claim whose pods are leaving its devices to a nominee. One more would keep it alive."""
        pods, nominees = self.attempt.cluster.pods, self.attempt.view.added.tolist()
        for key, _, given, _ in self.needs if nominees else ():
            if given and pods.leaving().take([*self._devices.holdings.users_of(key)]).all():
                own = self._drawn_on(given)
                choices = (each for row in nominees for each in device_choices(pods.assigned(row)))
                if any(
                    e.claim != key and e.given and own & self._drawn_on(e.given) for e in choices
                ):
                    return key
        return ""

    def _drawn_on(self, given: Given) -> set[Hashable]:
        """The devices that it occupies, and the counters of those that are partitions."""
        inventory = self._devices.inventory
        ids = [each.device for each in given.results if not each.is_admin]
        draws = (inventory.counters().of_device.get(inventory.row_of.get(e, -1), ()) for e in ids)
        return {*ids, *(counter for own in draws for counter, _ in own)}

    def nodes(self, filters: tuple[FilterPlugin, ...]) -> Mask:
        return self.attempt.once((self, filters), lambda: self._nodes(filters))

    def _nodes(self, filters: tuple[FilterPlugin, ...]) -> Mask:
        demands = self.demands(filters)
        fits = self.attempt.nodes.present.copy()
        for demand in demands:
            served = np.logical_or.reduce([self.has_enough(each) for each in demand.supplies])
            fits &= served if demand.only_on is None else served | ~demand.only_on
        spare = self.spare_gpus(filters)
        if spare < np.inf or not self.is_simple():
            fits = self._searched(demands, fits, filters, spare)
        rivals = self.rivals()
        unseated = [row for row, others in rivals.items() if any(e.is_unseated for e in others)]
        # A large gang has filled many nodes, so only the latest are worth rearranging.
        closed = [row for row in rivals if not fits[row]][-_MOST_REARRANGED:]
        freed = self._freed_from_afar()
        closed += [row for row in sorted(freed) if not fits[row]][:_MOST_FREED_FROM_AFAR]
        for row in {*unseated, *closed}:
            fits[row] = self._fits_beside(row, rivals.get(row, []), filters, freed.get(row, ()))
        return fits

    def _freed_from_afar(self) -> dict[int, set[str]]:
        """A device that several nodes reach is freed only in the eyes of its victims' node."""
        inventory, removed = self._devices.inventory, self.attempt.view.removed
        if not len(removed):
            return {}
        wanted = np.zeros(inventory.size, np.bool_)
        for supply in (each for demand in self._demands[()] for each in demand.supplies):
            wanted[supply.offers.devices] = True
        wanted &= inventory.node_rows == SEVERAL_NODES
        return self._devices.freed_from_afar(removed, wanted) if wanted.any() else {}

    def has_enough(self, supply: Supply) -> Mask:
        offers, count = supply.offers, supply.alternative.count
        free = offers.by_node(supply.usable)
        if count != ALL:
            return free >= (count if count <= MOST_DEVICES else np.inf)
        every: Mask = (free == np.diff(offers.starts)) & (free > 0) & (free <= MOST_DEVICES)
        return every & self._are_all_known()

    def _are_all_known(self) -> Mask:
        """The nodes with no pool that is incomplete or invalid, and so may have more devices."""
        inventory, nodes = self._devices.inventory, self.attempt.nodes

        def compute() -> Mask:
            names = {name for _, own in inventory.unusable.values() for name in own}
            return ~nodes.name_column().among(names) & ("" not in names)

        return inventory.until_changed("all known", compute)

    def is_simple(self) -> bool:
        """Whether each request can be served without a thought for the others."""
        inventory, demands = self._devices.inventory, self._demands[()]

        def compute() -> bool:
            offered = [frozenset().union(*(e.offers.offered for e in d.supplies)) for d in demands]
            counts = [e.alternative.count or MOST_DEVICES for d in demands for e in d.supplies]
            has_counters = (
                not inventory.counters().of_device.keys().isdisjoint(set().union(*offered))
            )
            return (
                not any(each.spec.constraints for each in self.unallocated)
                and all(one.isdisjoint(other) for one, other in combinations(offered, 2))
                and not (has_counters and sum(counts) > 1)
                and (len(demands) < 2 or sum(counts) <= MOST_DEVICES)
            )

        return inventory.until_changed(("simple", self.signature()), compute)

    def signature(self) -> Hashable:
        return tuple((each.spec, each.resources) for each in self.unallocated)

    def rivals(self) -> dict[int, list["Rival"]]:
        """By node: the gang's members that were just given devices that this pod could use."""
        found: dict[int, list[Rival]] = {}
        pods, own = self.attempt.cluster.pods, [each.spec for each in self.unallocated]
        are_alike = self.is_simple() and len(self._demands[()]) == 1
        mixed = set[int]()
        for row in self._devices.tentative if self.unallocated else ():
            choices = [each for each in device_choices(pods.assigned(row)) if each.is_new]
            node_row, rules = int(pods.node_rows[row]), choices[0].rules if choices else None
            if isinstance(rules, DeviceRules):
                is_unseated = any(each.given is None for each in choices)
                rival = Rival(row, [each.claim for each in choices], rules, is_unseated)
                found.setdefault(node_row, []).append(rival)
                if is_unseated or not are_alike or [each.spec for each in choices] != own:
                    mixed.add(node_row)
        return {row: others for row, others in found.items() if row in mixed}

    def options_on(
        self, row: int, demand: Demand, merits: dict[Offers, Floats] | None, *, is_limited: bool
    ) -> list[Option]:
        """`merits` ranks each supply's offers, the lowest first."""
        options = []
        for supply in demand.supplies:
            _, alternative, offers, usable = supply
            span = offers.on(row)
            own = np.flatnonzero(usable[span.start : span.stop]) + span.start
            if merits and offers in merits:
                own = own[np.argsort(merits[offers][own], kind="stable")]
            if alternative.count == ALL:
                is_enough = len(own) == len(span) > 0 and self._are_all_known()[row]
            else:
                is_enough = len(own) >= alternative.count
            if is_enough:
                excess = self._excess(supply) if is_limited else None
                options.append(Option(alternative, offers, own.tolist(), excess))
        return options

    def _fits_beside(
        self,
        row: int,
        others: list["Rival"],
        filters: tuple[FilterPlugin, ...],
        freed: Collection[str],
    ) -> bool:
        afresh = {*freed, *(key for each in others for key in each.claims)}
        siblings = [each.attempt(self.attempt) for each in others]
        own = self.attempt.seeing(self.attempt.view)
        own.device_rules = DeviceRules(filters)
        return solve([own, *siblings], row, afresh) is not None

    def _searched(
        self, demands: list[Demand], among: Mask, filters: Hashable, spare: float
    ) -> Mask:
        supplies = [each for demand in demands for each in demand.supplies]
        nowhere = np.zeros_like(among)
        slot: list[_Searched] = self._devices.inventory.until_changed(
            ("searched", self.signature(), filters), list
        )
        is_known, fits = nowhere.copy(), nowhere.copy()
        if slot and slot[0].spare_gpus == spare:
            [last] = slot
            is_known, fits = last.is_known.copy(), last.fits.copy()
            changed = self.occupancy.differs_from(last.occupancy)
            for (_, _, offers, usable), before in zip(supplies, last.usable, strict=True):
                is_known[offers.nodes[changed.take(offers.devices) | (usable != before)]] = False
        steps, constraints = 0, [each.spec.constraints for each in self.unallocated]
        for row in np.flatnonzero(among & ~is_known).tolist():
            asks = [
                Ask(each.claim, self.options_on(row, each, None, is_limited=spare < np.inf))
                for each in demands
                if applies(each, row)
            ]
            search = NodeSearch(self._devices.inventory, self.occupancy, asks, constraints, spare)
            try:
                if steps > _STEPS_PER_ATTEMPT:
                    raise GaveUpError
                fits[row], is_known[row] = search.run() is not None, True
            except GaveUpError:
                self.gave_up[row] = True
            steps += max(search.steps - _FREE_STEPS, 0)
        slot[:] = [_Searched(self.occupancy, spare, [e.usable for e in supplies], is_known, fits)]
        return among & is_known & fits

    def _demands_of_claims(self) -> Iterator[Demand]:
        for index, needed in enumerate(self.unallocated):
            for position, request in enumerate(needed.spec.requests):
                supplies = [self._supply(request, each) for each in request.alternatives]
                resource = needed.resources[position] if needed.resources else None
                only_on = self.attempt.nodes.supplied(resource) > 0 if resource else None
                if only_on is None or only_on.any():
                    for each in supplies:
                        if each.offers.problem and not self.problem:
                            claim = needed.key.partition("/")[2]
                            place = f'resourceclaim "{claim}", request {each.alternative.name}'
                            self.problem = f"{place}: {each.offers.problem}"
                    yield Demand(index, supplies, only_on)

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


class Rival(NamedTuple):
    row: int
    claims: list[str]
    rules: DeviceRules
    is_unseated: bool  # it fits beside the others only if they move, so it holds nothing yet

    def attempt(self, beside: Attempt) -> Attempt:
        assigned = beside.cluster.pods.assigned(self.row)
        return Attempt(
            assigned.pod, beside.view, beside.now, beside.gang, assigned.standing, self.rules
        )


def passes_beside_others(fitting: Fitting, rule: FilterPlugin) -> Mask | bool:
    """The verdict of a filter of devices: false where the pod fitted until it had its say."""
    filters = fitting.attempt.device_rules.filters
    before = filters[: filters.index(rule)] if rule in filters else ()
    after = fitting.demands((*before, rule))
    pairs = zip(fitting.demands(before), after, strict=True)
    if fitting.spare_gpus((*before, rule)) == fitting.spare_gpus(before) and all(
        a is b for one, other in pairs for a, b in zip(one.supplies, other.supplies, strict=True)
    ):
        return True
    return fitting.nodes((*before, rule)) | ~fitting.nodes(before)


def applies(demand: Demand, row: int) -> bool:
    return demand.only_on is None or bool(demand.only_on[row])


def solve(
    attempts: Sequence[Attempt],
    row: int,
    afresh: Collection[str] = (),
    merits: dict[Offers, Floats] | None = None,
) -> dict[str, list[Pick]] | None:
    """Devices on one node for all these pods' claims, by claim.

    `merits` are the first pod's, and only its devices are summed against its queue's limit.
    """
    devices = attempts[0].cluster.devices
    claims: dict[str, Needed] = {}
    asks: list[Ask] = []
    fitting, spare = None, np.inf
    for attempt in attempts:
        found = devices.needs(attempt.pod, afresh) if afresh else None
        own = Fitting(attempt, found, afresh) if isinstance(found, list) else fitting_of(attempt)
        if not isinstance(own, Fitting):
            continue
        if fitting is None:
            fitting, spare = own, own.spare_gpus(attempt.device_rules.filters)
        fresh = [each for each in own.unallocated if each.key not in claims]
        claims |= {each.key: each for each in fresh}
        for demand in own.demands():
            if (needed := own.unallocated[demand.claim]) in fresh and applies(demand, row):
                ranks, is_limited = (merits, spare < np.inf) if own is fitting else (None, False)
                options = own.options_on(row, demand, ranks, is_limited=is_limited)
                asks.append(Ask(list(claims).index(needed.key), options))
    if fitting is None:
        return None
    constraints = [each.spec.constraints for each in claims.values()]
    try:
        picks = NodeSearch(devices.inventory, fitting.occupancy, asks, constraints, spare).run()
    except GaveUpError:
        picks = None
    if picks is None:
        return None
    return {
        key: [each for each in picks if each.claim == index] for index, key in enumerate(claims)
    }
