"""Whether the members that are left could still fit, judged without placing any."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.classes import MemberClass
from policysched._engine.planning.search.room import Counts, Slots
from policysched._model import Mask, View
from policysched._plugins import FilterPlugin, Unplaced, head_count


def narrow(
    placer: Placer,
    view: View,
    left: Counts,
    needed: int,
    roles: Mapping[str, int],
    among: dict[MemberClass, Mask],
) -> Slots | None:
    """Takes out of `among` nodes that no placement uses. None if there is no placement."""
    classes: dict[Unplaced, MemberClass] = {}
    all_slots = {each: each.slots(placer, view, among[each]) for each in left}
    of_role: Counter[str | None] = Counter()
    for each, count in left.items():
        slots = all_slots[each]
        if count := min(count, int(slots.sum())):
            classes[Unplaced(each.sample.pod, count, slots, each.plugins)] = each
            of_role[each.sample.role] += count
    gang = list(classes)
    spare = head_count(gang) - needed
    if spare < 0 or any(of_role[role] < count for role, count in roles.items()):
        return None
    if not _resources_suffice(gang, needed, view):
        return None
    for plugin in plugins_of(classes.values()):
        for members, most in plugin.limits(gang, view):
            placer.work += 1 + len(members)
            if (from_these := head_count(members) - spare) > 0:
                if np.max(most) < from_these:
                    return None
                for limited in map(classes.__getitem__, members):
                    among[limited] = among[limited] & (most >= from_these)
    return all_slots


def is_within_quota(view: View, left: Counts, needed: int) -> bool:
    """Whether the smallest members that are left stay within every limit and keep."""
    sizes: dict[Hashable, list[float]] = {}
    headrooms: dict[Hashable, float] = {}
    for each, count in left.items():
        attempt = each.sample.attempt(view)
        for name, resource, most in (
            e for plugin in each.plugins for e in plugin.headrooms(attempt)
        ):
            headrooms[name] = max(most, headrooms.get(name, 0))
            sizes.setdefault(name, []).extend(
                [each.sample.least_of(resource, view.cluster)] * count
            )
    spare = sum(left.values()) - needed
    return all(
        sum(sorted(counted)[: max(len(counted) - spare, 0)]) <= headrooms[name]
        for name, counted in sizes.items()
    )


def plugins_of(classes: Iterable[MemberClass]) -> Iterable[FilterPlugin]:
    return dict.fromkeys(plugin for each in classes for plugin in each.plugins)


def _resources_suffice(gang: Sequence[Unplaced], needed: int, view: View) -> bool:
    """Whether the smallest members fit in the sum of the room, which several classes share."""
    if len(gang) == 1:
        return True
    usable = np.any([each.slots > 0 for each in gang], axis=0)
    counts = [each.count for each in gang]
    for resource in {name for each in gang for name in each.pod.requests}:
        sizes = [float(each.pod.requests.get(resource, 0)) for each in gang]
        smallest = np.sort(np.repeat(sizes, counts))[:needed]
        if smallest.sum() > view.free(resource)[usable].sum(dtype=np.float64):
            return False
    return True
