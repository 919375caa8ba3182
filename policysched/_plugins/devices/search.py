"""Finds devices for some claims on one node, exactly: depth first, with backtracking."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from policysched._model import (
    ALL,
    MOST_DEVICES,
    Alternative,
    DeviceConstraint,
    Floats,
    Inventory,
    Occupancy,
    Offers,
)

MOST_STEPS = 20_000
ROUNDING = 1e-9  # of sums of GPUs
_MOST_PICKS = 256  # which bounds the recursion


class Option(NamedTuple):
    """One alternative of a request, on this node."""

    alternative: Alternative
    offers: Offers
    usable: Sequence[int]  # indexes into the offers, the best first
    excess: Floats | None = None  # by offer, if it counts against the search's spare GPUs


class Ask(NamedTuple):
    claim: int
    options: Sequence[Option]


class Pick(NamedTuple):
    claim: int
    option: Option
    offer: int

    @property
    def device(self) -> int:
        return int(self.option.offers.devices[self.offer])

    @property
    def excess(self) -> float:
        return 0.0 if self.option.excess is None else float(self.option.excess[self.offer])


class GaveUpError(Exception):
    pass


class NodeSearch:
    """Each offer is usable by itself. What is left to find out is how they go together."""

    def __init__(
        self,
        inventory: Inventory,
        occupancy: Occupancy,
        asks: Sequence[Ask],
        constraints: Sequence[Sequence[DeviceConstraint]],  # by claim
        spare_gpus: float = math.inf,
    ) -> None:
        self.steps = 0
        self._inventory = inventory
        self._occupancy = occupancy
        self._asks = asks
        self._spare_gpus = spare_gpus
        self._constraints = constraints
        self._draws = inventory.counters().of_device
        self._picks: list[Pick] = []
        self._picked: Counter[int] = Counter()  # by device, without admin access
        self._consumed: Counter[tuple[int, str]] = Counter()
        self._drawn: Counter[int] = Counter()
        self._likeness: dict[int, Hashable] = {}

    def run(self) -> list[Pick] | None:
        """Raises `GaveUpError` past its budget."""
        return self._picks if self._has_enough() and self._serve(0) else None

    def _has_enough(self) -> bool:
        """Whether the requests that take whole devices have that many between them."""
        wanted, devices = 0, set[int]()
        for ask in self._asks:
            offered = [(each, each.offers.devices[each.usable].tolist()) for each in ask.options]
            is_whole = not any(
                each.alternative.wanted.is_admin or each.offers.is_share[each.usable].any()
                for each in ask.options
            )
            if is_whole:
                wanted += min((e.alternative.count or len(rows) for e, rows in offered), default=1)
                devices.update(row for _, rows in offered for row in rows)
        return wanted <= len(devices)

    def _serve(self, index: int) -> bool:
        if index == len(self._asks):
            return True
        ask = self._asks[index]
        had = sum(each.claim == ask.claim for each in self._picks)
        for option in ask.options:
            count = (
                len(option.usable) if option.alternative.count == ALL else option.alternative.count
            )
            if had + count <= MOST_DEVICES and self._pick(index, option, 0, count):
                return True
        return False

    def _pick(self, index: int, option: Option, start: int, left: int) -> bool:
        if not left:
            return self._serve(index + 1)
        tried: set[Hashable] = set()
        for position in range(start, len(option.usable) - left + 1):
            self.steps += 1
            if self.steps > MOST_STEPS or len(self._picks) > _MOST_PICKS:
                raise GaveUpError
            pick = Pick(self._asks[index].claim, option, option.usable[position])
            if (tried and self._state_of(pick.device) in tried) or not self._allows(pick):
                continue
            self._picks.append(pick)
            self._count(pick, 1)
            if self._pick(index, option, position + 1, left - 1):
                return True
            self._count(self._picks.pop(), -1)
            tried.add(self._state_of(pick.device))
        return False

    def _allows(self, pick: Pick) -> bool:
        device, offers, occupancy = pick.device, pick.option.offers, self._occupancy
        if (
            pick.excess
            and sum(e.excess for e in (*self._picks, pick)) > self._spare_gpus + ROUNDING
        ):
            return False
        consumed = offers.consumption[offers.sizes[pick.offer]]
        earlier = [each for each in self._picks if each.claim == pick.claim]
        if consumed is None and any(each.device == device for each in earlier):
            return False
        if not offers.wanted.is_admin:
            if self._picked[device] and consumed is None:
                return False
            capacities = self._inventory.device(device).traits.capacities
            for name, amount in (consumed or {}).items():
                used = occupancy.used(name)[device] + self._consumed[device, name]
                if used + amount > capacities[name].value:
                    return False
            if not (self._picked[device] or occupancy.in_use[device]) and any(
                self._drawn[counter] + amount > occupancy.counters_left[counter]
                for counter, amount in self._draws.get(device, ())
            ):
                return False
        return all(self._satisfies(each, pick, earlier) for each in self._constraints[pick.claim])

    def _satisfies(self, constraint: DeviceConstraint, pick: Pick, earlier: list[Pick]) -> bool:
        if not constraint.covers(pick.option.alternative.name):
            return True
        bound = [*(e for e in earlier if constraint.covers(e.option.alternative.name)), pick]
        *others, own = (
            self._inventory.device(each.device).traits.attribute(constraint.attribute)
            for each in bound
        )
        is_apart = constraint.is_distinct
        return own is not None and (own not in others if is_apart else own == (others or [own])[0])

    def _count(self, pick: Pick, sign: int) -> None:
        device, offers = pick.device, pick.option.offers
        if offers.wanted.is_admin:
            return
        was_picked = bool(self._picked[device])
        self._picked[device] += sign
        for name, amount in (offers.consumption[offers.sizes[pick.offer]] or {}).items():
            self._consumed[device, name] += sign * amount
        if was_picked != bool(self._picked[device]) and not self._occupancy.in_use[device]:
            for counter, amount in self._draws.get(device, ()):
                self._drawn[counter] += sign * amount

    def _state_of(self, device: int) -> Hashable:
        """Equal for devices that the rest of the search could not tell apart."""
        traits = self._inventory.device(device).traits
        if device not in self._likeness:
            options = [option for ask in self._asks for option in ask.options]
            self._likeness[device] = (
                self._inventory.device(device).id.driver,  # which says whether it is a GPU
                traits.capacities,
                traits.is_shareable,
                device if device in self._draws else None,
                *(device in each.offers.devices[each.usable] for each in options),
                *(traits.attribute(each.attribute) for own in self._constraints for each in own),
            )
        used = (
            self._occupancy.used(e)[device] + self._consumed[device, e] for e in traits.capacities
        )
        claims = frozenset(each.claim for each in self._picks if each.device == device)
        return self._likeness[device], None if traits.is_shareable else claims, *used
