"""Members that share an unallocated claim can go only where its devices reach.

The first of them to be placed decides that for all, so the devices are chosen ahead of the search,
as a domain is.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.classes import MemberClass
from policysched._model import Floats, View, claim_keys, device_choices
from policysched._plugins import (
    DeviceGroup,
    Fitting,
    KeptTo,
    fitting_of,
    spans_hosts,
    usable_groups,
)


@dataclass(slots=True, eq=False)
class Party:
    """The members that share some claims, one of which could get a device that spans hosts."""

    classes: tuple[MemberClass, ...]
    claims: list[str]

    @property
    def size(self) -> int:
        return sum(len(each.members) for each in self.classes)

    def groups(self, placer: Placer, view: View, spare: int, devices_in: View) -> list[DeviceGroup]:
        """Each serves every request from `devices_in`, and its nodes have room in `view`."""
        fitting = fitting_of(self.classes[0].sample.attempt(devices_in))
        assert isinstance(fitting, Fitting)
        slots = [each.slots(placer, view) for each in self.classes]
        found = [DeviceGroup(placer.cluster.nodes.present, frozenset())]
        for demand in fitting.demands():
            if fitting.unallocated[demand.claim].key in self.claims:
                pairs = product(found, usable_groups(placer.cluster, demand))
                joint = (one & other for one, other in pairs)
                found = [e for e in joint if self.fitting(e, slots) >= max(self.size - spare, 1)]
        return found

    def fitting(self, group: DeviceGroup, slots: Sequence[Floats]) -> float:
        total = np.max if group.is_local else np.sum
        return sum(
            min(float(total(own, where=group.nodes, initial=0)), len(each.members))
            for each, own in zip(self.classes, slots, strict=True)
        )


def parties_of(placer: Placer, classes: Sequence[MemberClass]) -> list[Party]:
    """The largest first."""
    claimants = [each for each in classes if each.sample.pod.claims]
    if not (claimants and spans_hosts(placer.cluster)):
        return []
    users = Counter(
        key for e in claimants for member in e.members for key in claim_keys(member.pod)
    )
    sharers: dict[str, dict[MemberClass, None]] = {}
    spanning = set[str]()
    for each in claimants:
        if isinstance(fitting := fitting_of(each.sample.attempt(placer.actual)), Fitting):
            for demand in fitting.demands(()):
                if users[key := fitting.unallocated[demand.claim].key] > 1:
                    sharers.setdefault(key, {})[each] = None
                    spanning.update([key] * spans_hosts(placer.cluster, [demand]))
    claims: dict[tuple[MemberClass, ...], list[str]] = {}
    for key, own in sharers.items():
        claims.setdefault(tuple(own), []).append(key)
    parties = (Party(own, keys) for own, keys in claims.items() if not spanning.isdisjoint(keys))
    return sorted(parties, key=lambda each: -each.size)


def devices_to_try(
    placer: Placer,
    parties: Sequence[Party],
    spare: int,
    view: View,
    devices_in: View,
    budget: Budget,
) -> Iterator[KeptTo]:
    """A group of devices for each party, in every way, and the likeliest first."""
    options = {each: each.groups(placer, view, spare, devices_in) for each in parties}
    needed = [each for each in parties if each.size > spare]
    offered = frozenset[int]().union(*(e.devices for own in options.values() for e in own))
    if not all(map(options.get, needed)) or _most_claims(placer, offered) < len(needed):
        return
    if not (parties := [each for each in parties if options[each]]):
        yield ()
        return
    ranked = {each: _Ranking(placer, each) for each in parties}
    chosen: dict[Party, DeviceGroup] = {}
    stack = [ranked[parties[0]].best_first(options[parties[0]], chosen)]
    while stack:
        party = parties[len(stack) - 1]
        chosen.pop(party, None)
        if (group := next(stack[-1], None)) is None:
            stack.pop()
            if stack and not budget.allows_more():
                return
            continue
        chosen[party] = group
        if len(stack) == len(parties):
            yield tuple((key, own.devices) for e, own in chosen.items() for key in e.claims)
        else:
            following = parties[len(stack)]
            stack.append(ranked[following].best_first(options[following], chosen))


def _most_claims(placer: Placer, devices: frozenset[int]) -> float:
    device = placer.cluster.devices.inventory.device
    return np.inf if any(device(each).traits.is_shareable for each in devices) else len(devices)


class _Ranking:
    def __init__(self, placer: Placer, party: Party) -> None:
        self._placer, self._party = placer, party
        self._free = [each.slots(placer, placer.actual) for each in party.classes]
        row_of = placer.cluster.nodes.row_of
        nominated = (member.nominated_node for each in party.classes for member in each.members)
        self._nominated = [row_of[each] for each in nominated if each in row_of]
        self._preferred = self._what_rules_prefer()

    def best_first(
        self, groups: Sequence[DeviceGroup], chosen: dict[Party, DeviceGroup]
    ) -> Iterator[DeviceGroup]:
        """By its nominations, free room, its rules, and then the fewest nodes."""
        self._placer.work += 1
        party, taken = self._party, np.zeros(self._placer.cluster.nodes.size, np.bool_)
        for other, group in chosen.items():
            if set(party.classes) <= set(other.classes):
                groups = [each for each in groups if (each.nodes & group.nodes).any()]
            else:
                taken |= group.nodes

        def rank(group: DeviceGroup) -> tuple[Any, ...]:
            return (
                -np.count_nonzero(group.nodes[self._nominated]),
                taken[group.nodes].any(),
                -party.fitting(group, self._free),
                group.devices.isdisjoint(self._preferred),
                1 if group.is_local else np.count_nonzero(group.nodes),
            )

        return iter(sorted(groups, key=rank))

    def _what_rules_prefer(self) -> set[int]:
        """The devices that one member would get by itself, if it has a say in them."""
        placer, sample = self._placer, self._party.classes[0].sample
        has_say = sample.rules.prefers or sample.rules.for_devices.scores
        if not (has_say and (feasible := placer.feasible(sample)).any()):
            return set()
        choices = device_choices(placer.assigned(sample, placer.best(sample, feasible)))
        given = (each.given for each in choices if each.claim in self._party.claims)
        row_of = placer.cluster.devices.inventory.row_of
        return {row_of[result.device] for each in given if each for result in each.results}
