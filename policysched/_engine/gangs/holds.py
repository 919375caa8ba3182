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

from policysched._engine.gangs.index import Gang, Gangs, GangStatus, Starvation
from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Assignment, Placer
from policysched._engine.search.backtracking import FreeRoom, Request, Search
from policysched._model import Floats, Mask, View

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
        self, gang: Gang, status: GangStatus, request: Request, held: Mapping[str, str]
    ) -> tuple[list[Assignment], float]:
        """For a complete gang that does not fit: the seats to hold, and when to ask again.

        `held` is the node that each member held until now.
        """
        name, now = gang.name, request.members[0].now
        wait = gang.starvation = gang.starvation or Starvation(since=now)
        wait.urgency = (status.priority, status.repairing)
        self.contenders.pop(name, None)
        due = max(wait.not_before, wait.since + (0 if status.repairing else self._hold_after))
        if now < due:
            return [], due
        rival = self._gangs.get(self._placer.nominator.holder())
        if rival and rival.starvation and rival.starvation.urgency >= wait.urgency:
            self.contenders[name] = None
            return [], math.inf

        assignments = self._seats(request, held)
        if not assignments:
            return [], math.inf
        period = max(self._hold_after, 1) * 2 ** min(wait.expiries, _MAX_DOUBLINGS)
        shortfall = self._shortfall(assignments)
        if not held or shortfall < wait.shortfall:
            wait.shortfall, wait.expires = shortfall, now + _PATIENCE * period
        if now >= wait.expires:
            wait.expiries += 1
            wait.not_before = now + period
            return [], wait.not_before
        return assignments, wait.expires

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

    def _seats(self, request: Request, held: Mapping[str, str]) -> list[Assignment]:
        cluster = self._placer.cluster
        owners = cluster.pods.coded("owner kind", lambda e: e.pod.owner and e.pod.owner.kind)
        own = cluster.pods.gangs().among((request.members[0].gang.name,))
        stays = owners.among(_PERMANENT_OWNERS) | (own & (cluster.pods.terminating() == 0))
        emptied = View(cluster, hidden=np.flatnonzero(cluster.pods.counted & ~stays))
        members = {member.pod.uid: member for member in request.members}
        # Moving a hold would throw away the room that it has gathered.
        assignments = [
            (members[uid], cluster.nodes.row_of[node])
            for uid, node in held.items()
            if uid in members and cluster.nodes.get(node)
        ]
        if len(assignments) == request.needed and self._placer.would_fit(assignments, emptied):
            return assignments
        plan = Search(self._placer, request, _NearestToFree(self._placer, emptied)).run()
        return plan.assignments if plan else []

    def _shortfall(self, assignments: list[Assignment]) -> float:
        """How much must still leave the held nodes, in nodes' worth."""
        last_on_node = {row: member for member, row in assignments}
        resources = {name for member in last_on_node.values() for name in member.pod.requests}
        with self._placer.cluster.transaction():
            for member, row in assignments:
                self._placer.place(member, row)
            excess = _excess(self._placer, dict.fromkeys({"pods", *resources}, 0))
        return float(excess[list(last_on_node)].sum())


class _NearestToFree(FreeRoom):
    def choose(self, pending: PendingPod, feasible: Mask) -> int:
        excess = _excess(self._placer, {"pods": 1, **pending.pod.requests})
        return super().choose(pending, feasible & (excess == excess[feasible].min()))


def _excess(placer: Placer, adding: Mapping[str, int]) -> Floats:
    nodes = placer.cluster.nodes
    excess = np.zeros(nodes.size)
    for resource, amount in sorted(adding.items()):
        ledger = nodes.ledger(resource)
        over = np.maximum(ledger.requested + amount - ledger.allocatable, 0)
        excess += over / np.maximum(ledger.allocatable, 1)
    return excess
