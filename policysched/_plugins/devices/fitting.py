"""Where a pod's claims can be allocated.

Counting each request's free devices by node settles most pods. Only where requests compete, or have
constraints or counters, is each remaining node searched, and then again only once it has changed.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from policysched._model import (
    ALL,
    MOST_DEVICES,
    SEVERAL_NODES,
    Floats,
    Given,
    Mask,
    Needed,
    Occupancy,
    Offers,
    device_choices,
)
from policysched._plugins.devices.demands import DeviceDemand, DeviceDemands, Supply, applies
from policysched._plugins.devices.search import (
    MOST_STEPS,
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


class Fitting(DeviceDemands):
    def __init__(self, attempt: Attempt, needs: list[Needed], afresh: Collection[str] = ()) -> None:
        super().__init__(attempt, needs, afresh)
        self.gave_up = np.zeros(attempt.nodes.size, np.bool_)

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
        self,
        row: int,
        demand: DeviceDemand,
        merits: dict[Offers, Floats] | None,
        *,
        is_limited: bool,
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
        own.device_rules = DeviceRules(filters, kept_to=self.attempt.device_rules.kept_to)
        return solve([own, *siblings], row, afresh) is not None

    def _searched(
        self, demands: list[DeviceDemand], among: Mask, filters: Hashable, spare: float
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
