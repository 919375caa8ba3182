"""The holders of a device that spans hosts must all go, on whichever nodes they are."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request
from policysched._engine.planning.search.classes import MemberClass, classes_of
from policysched._engine.planning.search.sharing import parties_of
from policysched._engine.planning.victims.candidates import outranked
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._model import Mask, Rows, View
from policysched._plugins import DeviceGroup, Fitting, fitting_of, spans_hosts, usable_groups

_MOST_SETS = 32  # of each size; every one takes a search of its own

_Holders = frozenset[int]  # rows of the pod table


def holders_to_evict(
    placer: Placer, request: Request, allowed: Rows, *, is_move: bool
) -> list[list[str]]:
    """Sets of UIDs, with the gangs that they break: by the number of claims, and then by cost.

    One claim may not be enough, so each further set is twice as large. The caller trims the plan.
    """
    cluster, view = placer.cluster, View(placer.cluster, hidden=allowed)
    gangs = VictimGangs(cluster, placer.gangs, allowed, go_whole=is_move)
    may_go: dict[MemberClass, set[int]] = {}
    lists: list[list[_Holders]] = []
    for member_class, group in _groups(placer, request, view):
        if member_class not in may_go:
            own = allowed if is_move else outranked(placer, member_class.sample)
            may_go[member_class] = set(np.intersect1d(allowed, own).tolist())
        claims = sorted(cluster.devices.holdings.claims_on(_with_overlapping(placer, group)))
        users = (
            np.array([*cluster.devices.holdings.users_of(key)], np.intp)
            for key in claims
            if not cluster.devices.holdings.is_kept(key)
        )
        whole = (frozenset(gangs.with_broken_gangs(each).tolist()) for each in users if len(each))
        lists.append([each for each in whole if each <= may_go[member_class]])

    def cost(holders: _Holders) -> tuple[float, int, float]:
        staying = [e for e in map(cluster.pods.assigned, holders) if not e.is_leaving]
        highest = max((each.pod.priority for each in staying), default=-np.inf)
        return highest, len(staying), -min((each.since for each in staying), default=0)

    lists = [sorted(dict.fromkeys(each), key=cost) for each in (*lists, chain(*lists))]
    sets: list[_Holders] = []
    for power in range(len(lists[-1]).bit_length() + 1):
        unions = (frozenset[int]().union(*each[: 2**power]) for each in lists if each)
        sets += sorted((e for e in dict.fromkeys(unions) if e not in sets), key=cost)[:_MOST_SETS]
    return [[cluster.pods.assigned(row).pod.uid for row in sorted(each)] for each in sets]


def wants_spanning_devices(placer: Placer, request: Request) -> bool:
    claimants = [each for each in request.members if each.pod.claims]
    if not (claimants and spans_hosts(placer.cluster)):
        return False
    fittings = (fitting_of(each.attempt(placer.actual)) for each in claimants)
    return any(
        isinstance(e, Fitting) and spans_hosts(placer.cluster, e.demands(())) for e in fittings
    )


def _groups(
    placer: Placer, request: Request, view: View
) -> Iterator[tuple[MemberClass, DeviceGroup]]:
    """The devices that a class could use in `view`."""
    classes: Sequence[MemberClass] = classes_of(placer, request.members, view)
    spare, shared = len(request.members) - request.needed, set[str]()
    for party in parties_of(placer, classes):
        shared.update(party.claims)
        if preemptors := [each for each in party.classes if each.sample.may_preempt]:
            strongest = max(preemptors, key=lambda each: each.sample.precedence.priority)
            yield from ((strongest, each) for each in party.groups(placer, view, spare, view))
    for each in classes:
        fitting = fitting_of(each.sample.attempt(view))
        if each.sample.may_preempt and isinstance(fitting, Fitting):
            feasible = placer.feasible(each.sample, view)
            for demand in fitting.demands():
                if fitting.unallocated[demand.claim].key not in shared:
                    for group in usable_groups(placer.cluster, demand):
                        if not group.is_local and feasible[group.nodes].any():
                            yield each, group


def _with_overlapping(placer: Placer, group: DeviceGroup) -> Mask:
    """Its devices, and the partitions that draw on their counters."""
    inventory = placer.cluster.devices.inventory
    _, devices, counters, _, _ = inventory.counters()
    mask = np.zeros(inventory.size, np.bool_)
    mask[list(group.devices)] = True
    mask[devices[np.isin(counters, counters[mask.take(devices)])]] = True
    return mask
