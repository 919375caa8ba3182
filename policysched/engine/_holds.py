"""Keeping a large gang from starving.

One gang at a time may hold room: it is promised the nodes where it would fit once their pods have
gone. A hold under which nothing frees up expires. The gang then stands back, and holds twice as
patiently next time, so that it outlasts pods of any finite length in the end.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy

import numpy as np

from policysched.engine._applicant import Applicant
from policysched.engine._gangs import Gang, Gangs, Standing, Starvation
from policysched.engine._placer import Placer, Seat
from policysched.engine._search import FreeRoom, Request, Search
from policysched.model._columns import Floats, Mask
from policysched.model._view import View

_PATIENCE = 5  # times `hold_after`, without progress, before a first hold expires
_MAX_DOUBLINGS = 8
_PERMANENT_OWNERS = ("DaemonSet", "Node")


class Holds:
    def __init__(self, placer: Placer, gangs: Gangs, hold_after: float) -> None:
        self._gangs = gangs
        self._placer = placer
        self._hold_after = hold_after
        self.contenders: dict[str, None] = {}  # gangs that would hold if no other did

    def consider(
        self, gang: Gang, standing: Standing, request: Request, held: Mapping[str, str]
    ) -> tuple[list[Seat], float]:
        """For a complete gang that does not fit: the seats to hold, and when to ask again.

        `held` is the node that each member held until now.
        """
        name, now = gang.name, request.members[0].now
        wait = gang.starvation = gang.starvation or Starvation(since=now)
        wait.urgency = (standing.priority, standing.repairing)
        self.contenders.pop(name, None)
        due = max(wait.not_before, wait.since + (0 if standing.repairing else self._hold_after))
        if now < due:
            return [], due
        rival = self._gangs.get(self._placer.promises.holder())
        if rival and rival.starvation and rival.starvation.urgency >= wait.urgency:
            self.contenders[name] = None
            return [], math.inf

        seats = self._seats(request, held)
        if not seats:
            return [], math.inf
        period = max(self._hold_after, 1) * 2 ** min(wait.expiries, _MAX_DOUBLINGS)
        shortfall = self._shortfall(seats)
        if not held or shortfall < wait.shortfall:
            wait.shortfall, wait.expires = shortfall, now + _PATIENCE * period
        if now >= wait.expires:
            wait.expiries += 1
            wait.not_before = now + period
            return [], wait.not_before
        return seats, wait.expires

    @contextmanager
    def unchanged(self, gang: Gang | None) -> Iterator[None]:
        """For a rehearsal, which must not move the gang's clock or its place in line."""
        contenders, starvation = dict(self.contenders), copy(gang.starvation) if gang else None
        try:
            yield
        finally:
            self.contenders = contenders
            if gang is not None:
                gang.starvation = starvation

    def _seats(self, request: Request, held: Mapping[str, str]) -> list[Seat]:
        cluster = self._placer.cluster
        owners = cluster.pods.coded("owner kind", lambda e: e.pod.owner and e.pod.owner.kind)
        own = cluster.pods.gangs().among((request.members[0].gang.name,))
        stays = owners.among(_PERMANENT_OWNERS) | (own & (cluster.pods.terminating() == 0))
        emptied = View(cluster, hidden=np.flatnonzero(cluster.pods.counted & ~stays))
        members = {member.pod.uid: member for member in request.members}
        # Moving a hold would throw away the room that it has gathered.
        seats = [
            (members[uid], cluster.nodes.row_of[node])
            for uid, node in held.items()
            if uid in members and cluster.nodes.get(node)
        ]
        if len(seats) == request.needed and self._placer.would_fit(seats, emptied):
            return seats
        plan = Search(self._placer, request, _NearestToFree(self._placer, emptied)).run()
        return plan.seats if plan else []

    def _shortfall(self, seats: list[Seat]) -> float:
        """How much must still leave the held nodes, in nodes' worth."""
        last_on_node = {row: member for member, row in seats}
        resources = {name for member in last_on_node.values() for name in member.pod.requests}
        with self._placer.cluster.transaction():
            for member, row in seats:
                self._placer.place(member, row)
            excess = _excess(self._placer, dict.fromkeys({"pods", *resources}, 0))
        return float(excess[list(last_on_node)].sum())


class _NearestToFree(FreeRoom):
    def choose(self, applicant: Applicant, feasible: Mask) -> int:
        excess = _excess(self._placer, {"pods": 1, **applicant.pod.requests})
        return super().choose(applicant, feasible & (excess == excess[feasible].min()))


def _excess(placer: Placer, adding: Mapping[str, int]) -> Floats:
    nodes = placer.cluster.nodes
    excess = np.zeros(nodes.size)
    for resource, amount in sorted(adding.items()):
        ledger = nodes.ledger(resource)
        over = np.maximum(ledger.requested + amount - ledger.allocatable, 0)
        excess += over / np.maximum(ledger.allocatable, 1)
    return excess
