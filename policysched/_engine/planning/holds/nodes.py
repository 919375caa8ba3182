"""Which nodes a job holds: those likely to have room for it soonest."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from policysched._engine.planning.holds.backfill import LikelyWaits, latest_start
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search
from policysched._engine.planning.search.budget import Budget
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.precedence import may_use_held_room
from policysched._engine.state.reservations import UNKNOWN, HoldHistory
from policysched._model import Cluster, Floats, Mask, Rows, View, serves_a_node
from policysched._plugins import least_requests, room_for

_WORTH_A_LOSS = 0.5  # the most that the likely wait may be, for a move that gives up gathered room


def nodes_to_hold(
    placer: Placer, request: Request, history: HoldHistory, lasting: Collection[str], budget: Budget
) -> list[Assignment]:
    """`lasting` has the running pods that are not to be waited for."""
    cluster, sample = placer.cluster, request.members[0]
    stays = _permanent(cluster)
    stays[[cluster.row_of(uid) for uid in lasting]] = True
    if sample.gang.name:
        stays |= cluster.pods.gangs().among((sample.gang.name,)) & (cluster.pods.terminating() == 0)
    emptied = View(cluster, hidden=np.flatnonzero(cluster.pods.counted & ~stays))
    members = {member.pod.uid: member for member in request.members}
    kept = [
        (members[uid], cluster.nodes.row_of[room.node])
        for uid, (room, terms) in placer.reservations.owned_by(sample.job).items()
        if terms.is_hold and uid in members and cluster.nodes.get(room.node)
    ]
    if len(kept) != request.needed or not placer.would_fit(kept, emptied):
        kept = []
    waits = LikelyWaits(cluster, emptied.hidden, sample.now)
    allowed = _off_other_holds(placer, sample)
    if len(request.members) == 1 and not sample.repairing:
        allowed &= _needs_gathering(cluster, sample)
    request = request._replace(members=[replace(e, allowed=allowed) for e in request.members])

    def search(*, by_time: bool) -> list[Assignment]:
        rows = [row for _, row in kept]
        strategy = _SoonestFree(placer, emptied, rows, waits if by_time else None)
        plan = Search(placer, request, strategy, budget).run()
        return [(members[each.pod.uid], row) for each, row in plan.assignments] if plan else []

    def likely_wait(assignments: Sequence[Assignment]) -> float:
        return float(waits.of(sample)[[row for _, row in assignments]].sum())

    if not kept:
        return search(by_time=True)
    if (promised := latest_start(cluster, kept, history.guests)) != UNKNOWN:
        # Pods have been let in on the strength of a latest start, so it may only come sooner.
        found = search(by_time=True)
        start = latest_start(cluster, found, history.guests) if found else UNKNOWN
        return found if UNKNOWN < start < promised else kept
    found = search(by_time=True) if sample.now >= history.may_lose_at else []
    if found and likely_wait(found) < _WORTH_A_LOSS * likely_wait(kept):
        return found
    found = search(by_time=False)
    return found if found and shortfall(placer, found) < shortfall(placer, kept) else kept


def could_be_starved(cluster: Cluster, pending: PendingPod) -> bool:
    """A quick test: whether a lone pod lacks some resource of which a running pod has less."""
    return any(
        ledger.lacking(amount).any()
        and ledger.allocatable.max() >= amount > _least_charge(cluster, resource)
        for resource, amount in pending.pod.requests.items()
        for ledger in [cluster.nodes.ledger(resource)]
    )


def could_ever_fit(placer: Placer, request: Request) -> bool:
    """A quick test that is never wrongly false."""
    cluster = placer.cluster
    empty = View(cluster, hidden=np.flatnonzero(cluster.pods.counted))
    slots = room_for(least_requests(each.pod for each in request.members), empty)
    return bool(slots[placer.candidates()].sum() >= request.needed)


def _least_charge(cluster: Cluster, resource: str) -> float:
    charges = cluster.pods.charges(resource)
    return float(charges.min(initial=np.inf, where=cluster.pods.counted & (charges > 0)))


def _needs_gathering(cluster: Cluster, pending: PendingPod) -> Mask:
    """The nodes on which no one pod is as large as this one. Elsewhere its turn is enough."""
    pods = cluster.pods
    is_as_large = pods.counted & ~_permanent(cluster)
    for resource, amount in {"pods": 1, **pending.pod.requests}.items():
        has_enough = cluster.nodes.ledger(resource).lacking(amount) == 0
        is_as_large &= has_enough.take(pods.node_rows) | (pods.charges(resource) >= amount)
    nodes = np.ones(cluster.nodes.size, np.bool_)
    nodes[pods.node_rows[is_as_large]] = False
    return nodes


def shortfall(placer: Placer, assignments: Sequence[Assignment]) -> float:
    """How much must still leave these nodes, in nodes' worth."""
    last_on_node = {row: member for member, row in assignments}
    resources = {name for member in last_on_node.values() for name in member.pod.requests}
    with placer.cluster.transaction():
        for member, row in assignments:
            placer.place(member, row)
        excess = _excess(placer, dict.fromkeys({"pods", *resources}, 0))
    return float(excess[sorted(last_on_node)].sum())


def in_the_way(cluster: Cluster, assignments: Sequence[Assignment]) -> Rows:
    """The pods on these nodes that may yet end."""
    is_held = np.zeros(cluster.nodes.size, np.bool_)
    is_held[[row for _, row in assignments]] = True
    pods = cluster.pods
    return np.flatnonzero(is_held.take(pods.node_rows) & pods.counted & ~_permanent(cluster))


def idle_share(cluster: Cluster, assignments: Sequence[Assignment]) -> float:
    """The largest part of any resource of the cluster that this hold keeps unused."""
    wanted: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(cluster.nodes.size))
    for member, row in assignments:
        for resource, amount in member.pod.requests.items():
            wanted[resource][row] += amount
    ledgers = ((cluster.nodes.ledger(resource), amounts) for resource, amounts in wanted.items())
    return max(
        (
            float(np.minimum(e.free, amounts).sum()) / (e.total_allocatable or 1)
            for e, amounts in ledgers
        ),
        default=0.0,
    )


class _SoonestFree(FreeRoom):
    """By the likely wait if given, then by how much a node lacks, and then the held ones."""

    def __init__(
        self, placer: Placer, view: View, held: Sequence[int], waits: LikelyWaits | None
    ) -> None:
        super().__init__(placer, view)
        self._waits = waits
        self._is_new = np.ones(placer.cluster.nodes.size)
        self._is_new[list(held)] = 0

    def choose(self, pending: PendingPod, feasible: Mask) -> int:
        columns = [_excess(self._placer, {"pods": 1, **pending.pod.requests}), self._is_new]
        if self._waits:
            columns.insert(0, self._waits.of(pending))
        for column in columns:
            feasible = feasible & (column == column[feasible].min())
        return super().choose(pending, feasible)


def _off_other_holds(placer: Placer, sample: PendingPod) -> Mask:
    """Jobs hold different nodes, unless one may take the other's room anyway."""
    cluster, reservations = placer.cluster, placer.reservations
    allowed = cluster.nodes.present.copy() if sample.allowed is None else sample.allowed.copy()
    for queue, owner in reservations.holders.items():
        held, history = reservations.owned_by(owner).values(), reservations.histories.get(owner)
        # Two broken gangs are equally urgent, and would take a hold from each other without end.
        is_urgent = sample.repairing and not (history and history.is_repairing)
        for room, terms in held if queue != sample.standing.queue else ():
            # By its lowest member, or two gangs could each outrank a member of the other.
            if not may_use_held_room(sample.job_precedence, terms.precedence, urgent=is_urgent):
                allowed[cluster.nodes.row_of[room.node]] = False
    return allowed


def _permanent(cluster: Cluster) -> Mask:
    return cluster.pods.numbers("serves a node", lambda each: serves_a_node(each.pod)) > 0


def _excess(placer: Placer, adding: Mapping[str, int]) -> Floats:
    nodes = placer.cluster.nodes
    excess = np.zeros(nodes.size)
    for resource, amount in sorted(adding.items()):
        ledger = nodes.ledger(resource)
        excess += ledger.lacking(amount) / ledger.allocatable.clip(1, np.inf)
    return excess
