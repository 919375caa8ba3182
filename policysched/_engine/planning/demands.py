"""What room a gang that does not fit is waiting for.

A condition that every placement meets, and that the cluster does not meet now, can only come true
through room on its own nodes. One such condition is all that the gang need wait for. If there is
none, the gang waits for room that any of its classes could use.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from policysched._engine.dependencies import RoomDemand
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request, Search
from policysched._engine.planning.search.bound import plugins_of
from policysched._engine.planning.search.domains import ANYWHERE, Domains, Within
from policysched._engine.planning.victims.candidates import evictable, outranks_any
from policysched._model import NO_ROWS, Floats, Mask, Tally, View
from policysched._plugins import Need, Unplaced, head_count, least_requests, room_for


def demands_of(placer: Placer, search: Search, request: Request) -> list[RoomDemand]:
    sample = request.leader
    may_evict = request.may_preempt and outranks_any(placer, sample)
    emptiest = View(placer.cluster, hidden=evictable(placer, sample) if may_evict else NO_ROWS)
    with_nominees = emptiest.adding(placer.reservations.ahead_of(request.members[0]))
    spare = len(request.members) - request.needed
    by_role = Counter(each.role for each in request.members)
    rooms: dict[Unplaced, Floats] = {}
    any_class: list[RoomDemand] = []
    for each in search.classes:
        placer.work += 1
        pod, count, eligible = each.sample.pod, len(each.members), placer.eligible(each.sample)
        members = Unplaced(pod, count, np.where(eligible, float(count), 0), each.plugins)
        room = rooms[members] = room_for(pod.requests, with_nominees) * eligible
        role = each.sample.role
        fewest = max(count - spare, request.roles[role] - (by_role[role] - count) if role else 0)
        anywhere = RoomDemand(pod.requests, eligible, max(fewest, 1))
        demands = _confined(anywhere, each.sample.within, search.domains)
        if fewest > 0 and not any(_is_met(placer, demand, room) for demand in demands):
            return demands
        any_class += demands
    for need in _needs(search, rooms, spare, emptiest):
        if need.fewest > 0 and need.members:
            demand = _as_demand(need)
            if not _is_met(placer, demand, room_for(demand.requests, with_nominees)):
                return [demand]
    return any_class


def _confined(demand: RoomDemand, within: Within, domains: Domains) -> list[RoomDemand]:
    if not within or ANYWHERE in within:
        return [demand]
    return [
        replace(demand, nodes=demand.nodes & domains.allowed_nodes(within, key), topology_key=key)
        for key in within
    ]


def _needs(
    search: Search, rooms: Mapping[Unplaced, Floats], spare: int, view: View
) -> Iterator[Need]:
    gang = list(rooms)
    room = np.max(list(rooms.values()), axis=0)
    for plugin in plugins_of(search.classes):
        yield from plugin.needs(gang, spare, view, room)
    if len(gang) > 1:  # classes that each have room may be counting on the same room
        yield Need(gang, view.cluster.nodes.present, head_count(gang) - spare)


def _as_demand(need: Need) -> RoomDemand:
    eligible: Mask = np.any([each.slots > 0 for each in need.members], axis=0)
    return RoomDemand(
        least_requests(each.pod for each in need.members),
        need.nodes & eligible,
        need.fewest,
        need.topology_key,
    )


def _is_met(placer: Placer, demand: RoomDemand, room: Floats) -> bool:
    room = room * demand.nodes
    if not demand.topology_key:
        return bool(room.sum() >= demand.count)
    by_domain = Tally(room, None).by_domain(placer.cluster.nodes.label(demand.topology_key))
    return bool((by_domain[1:] >= demand.count).any())
