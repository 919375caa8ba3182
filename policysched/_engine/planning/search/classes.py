"""A gang's members, sorted into classes of interchangeable pods, and the room for each class."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from policysched._compiler import PolicyFilter, Subgroup
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import charge_for_pods
from policysched._engine.state.pending import PendingPod
from policysched._model import Floats, Mask, View
from policysched._plugins import FilterPlugin, room_for


@dataclass(slots=True, eq=False)
class MemberClass:
    members: list[PendingPod]
    monotone: list[PolicyFilter]  # the filters for which the order of placement does not matter

    @property
    def sample(self) -> PendingPod:
        return self.members[0]

    @property
    def plugins(self) -> list[FilterPlugin]:
        return [rule.plugin for rule in self.sample.rules.filters]

    @property
    def order_matters(self) -> bool:
        return len(self.monotone) < len(self.sample.rules.filters)

    @property
    def needs_only_room(self) -> bool:
        pod, filters = self.sample.pod, self.sample.rules.filters
        return not any(rule.plugin.depends_on_neighbours(pod) for rule in filters)

    def slots(self, placer: Placer, view: View, among: Mask | None = None) -> Floats:
        """An upper bound on how many members can be added to each node."""
        placer.work += 1
        charge_for_pods(placer, 2 * len(view.hidden))
        # One that is placed may be tied to its node by its volumes.
        unplaced = (
            each for each in reversed(self.members) if not placer.cluster.placed(each.pod.uid)
        )
        last = next(unplaced, self.sample)
        usable = placer.feasible(last, view, among, self.monotone)
        view = view.adding(placer.reservations.ahead_of(self.sample))
        slots = room_for(self.sample.pod.requests, view)
        alike = (self.sample.pod, last.pod)
        for rule in self.sample.rules.filters:
            if (capacity := rule.plugin.capacity(alike, view)) is not None:
                np.minimum(slots, capacity, out=slots)
        slots *= usable
        return slots


@dataclass(slots=True, eq=False)
class Part:
    """The members of a class that are in one sub-group, or in none."""

    member_class: MemberClass
    subgroup: Subgroup | None
    members: list[PendingPod]


def parts_of(classes: Sequence[MemberClass], begun: Container[Hashable]) -> list[Part]:
    """In the order to place them. A sub-group's parts are together, and large sub-groups lead."""
    units: dict[Hashable, dict[MemberClass, Part]] = {}
    for each in classes:
        for member in each.members:
            parts = units.setdefault(member.subgroup or each, {})
            parts.setdefault(each, Part(each, member.subgroup, [])).members.append(member)
    position = {each: index for index, each in enumerate(classes)}

    def hardness(parts: dict[MemberClass, Part]) -> tuple[bool, int, int]:
        first = next(iter(parts.values()))
        size = sum(len(part.members) for part in parts.values()) if first.subgroup else 0
        return first.subgroup not in begun, position[first.member_class], -size

    return [part for parts in sorted(units.values(), key=hardness) for part in parts.values()]


def classes_of(placer: Placer, members: Sequence[PendingPod], view: View) -> list[MemberClass]:
    """The hardest class, which has the fewest places to go, comes first."""
    cluster, pods = placer.cluster, [each.pod for each in members]
    plugins = {
        rule.plugin: None for rules in {m.rules: None for m in members} for rule in rules.filters
    }
    keys = [found for each in plugins if (found := each.member_keys(pods, cluster)) is not None]
    alike: dict[Hashable, list[PendingPod]] = {}
    for member, *key in zip(members, *keys, strict=True):
        alike.setdefault((member.shape(view), member.role, *key), []).append(member)

    def monotone(member: PendingPod) -> list[PolicyFilter]:
        filters = member.rules.filters
        return [
            rule for rule in filters if not rule.plugin.order_matters(member.pod, pods, cluster)
        ]

    classes = [MemberClass(each, monotone(each[0])) for each in alike.values()]
    if len(classes) > 1:
        classes.sort(key=lambda each: each.slots(placer, view).sum())
    return classes
