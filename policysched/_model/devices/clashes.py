"""Claims that the API server shows with more of a device than there is.

It accepts any allocation, so two schedulers that decide at the same moment can both succeed.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from policysched._model.devices.claims import DeviceClaim, Given, Result
from policysched._model.devices.inventory import Inventory, Pool
from policysched._model.devices.slices import DeviceId


class Clash(NamedTuple):
    device: DeviceId
    rival: str  # the other claim's `namespace/name`


class Clashes:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._shown: dict[Pool, dict[DeviceId, dict[str, list[Result]]]] = {}  # then by claim
        self._suspects: set[str] = set()  # claims that clash, and those not yet looked at

    def replace(self, old: DeviceClaim | None, new: DeviceClaim | None) -> None:
        if (old and old.given) == (new and new.given):
            return
        if old and old.given:
            self._suspects.discard(old.key)
            for device in {each.device for each in _held(old.given)}:
                pool = self._shown[device[:2]]
                del pool[device][old.key]
                if not pool[device]:
                    del pool[device]
                if not pool:
                    del self._shown[device[:2]]
        if new and new.given:
            self._suspects.add(new.key)
            for each in _held(new.given):
                holders = self._shown.setdefault(each.device[:2], {}).setdefault(each.device, {})
                holders.setdefault(new.key, []).append(each)

    def of(self, key: str, given: Given) -> Iterator[Clash]:
        """With the other claims, if this one had that allocation."""
        self._inventory.refresh()
        own = _held(given)
        for device in dict.fromkeys(each.device for each in own):
            holders = self._shown.get(device[:2], {}).get(device, {})
            rivals = [each for each in holders if each != key]
            uses = [e for e in own if e.device == device] + [e for r in rivals for e in holders[r]]
            if rivals and self._is_overdrawn(device, uses):
                yield from (Clash(device, each) for each in rivals)
            else:
                yield from (Clash(device, each) for each in self._on_counters(device, key, own))

    def current(self, claims: dict[str, DeviceClaim]) -> dict[str, Clash]:
        """By claim. It looks only at new allocations, and at those that clashed last time."""
        found: dict[str, Clash] = {}
        unseen, seen = list(self._suspects), self._suspects
        while unseen:
            if (given := claims[key := unseen.pop()].given) and (own := [*self.of(key, given)]):
                found[key] = own[0]
                unseen += (rivals := {each.rival for each in own} - seen)
                seen |= rivals
        self._suspects = set(found)
        return found

    def _is_overdrawn(self, device: DeviceId, uses: list[Result]) -> bool:
        used: Counter[str] = Counter()
        for each in uses:
            if each.consumed is None:
                return True
            used.update(dict(each.consumed))
        row = self._inventory.row_of.get(device)
        return row is not None and any(
            used[name] > capacity.value
            for name, capacity in self._inventory.device(row).traits.capacities.items()
        )

    def _on_counters(self, device: DeviceId, key: str, own: list[Result]) -> list[str]:
        """The claims on other partitions that, with this one, draw too much on a counter."""
        counters, row_of = self._inventory.counters(), self._inventory.row_of

        def draws(each: DeviceId) -> dict[int, int]:
            return dict(counters.of_device.get(row_of.get(each, -1), ()))

        if not (wanted := draws(device)):
            return []
        pool, drawn = self._shown.get(device[:2], {}), Counter[int]()
        others = {each: holders for each, holders in pool.items() if holders.keys() - {key}}
        for each in {*others, *(result.device for result in own)}:
            drawn.update(draws(each))
        short = {each for each in wanted if drawn[each] > counters.totals[each]}
        beside = (each for each in others if each != device and not short.isdisjoint(draws(each)))
        return [claim for each in beside for claim in others[each] if claim != key]


def _held(given: Given) -> list[Result]:
    return [each for each in given.results if not each.is_admin]
