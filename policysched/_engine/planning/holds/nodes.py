"""Which nodes a gang holds: those likely to have room for it soonest."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from policysched._engine.planning.holds.backfill import UNKNOWN, LikelyWaits, latest_start
from policysched._engine.planning.placement.placer import Assignment, Placer
from policysched._engine.planning.search.backtracking import FreeRoom, Request, Search
from policysched._engine.planning.search.budget import Budget
from policysched._engine.state.pending import PendingPod
from policysched._model import Cluster, Floats, Mask, View, serves_a_node

_WORTH_A_LOSS = 0.5  # the most that the likely wait may be, for a move that gives up gathered room


def nodes_to_hold(
    placer: Placer,
    request: Request,
    held: Mapping[str, str],
    budget: Budget,
    *,
    may_lose: bool,
    broken: Collection[str],
) -> list[Assignment]:
    """`held` has each member's node now. With `may_lose`, it may move to nodes that lack more.

    `broken` has the other queues' holders that need repair.
    """
    cluster, sample = placer.cluster, request.members[0]
    own = cluster.pods.gangs().among((sample.gang.name,))
    stays = _permanent(cluster) | (own & (cluster.pods.terminating() == 0))
    emptied = View(cluster, hidden=np.flatnonzero(cluster.pods.counted & ~stays))
    members = {member.pod.uid: member for member in request.members}
    kept = [
        (members[uid], cluster.nodes.row_of[node])
        for uid, node in held.items()
        if uid in members and cluster.nodes.get(node)
    ]
    if len(kept) != request.needed or not placer.would_fit(kept, emptied):
        kept = []
    waits = LikelyWaits(cluster, emptied.hidden, sample.now)

    def search(*, by_time: bool) -> list[Assignment]:
        strategy = _SoonestFree(
            placer, emptied, [row for _, row in kept], waits if by_time else None
        )
        plan = Search(placer, _off_other_holds(placer, request, broken), strategy, budget).run()
        return [(members[each.pod.uid], row) for each, row in plan.assignments] if plan else []

    def likely_wait(assignments: Sequence[Assignment]) -> float:
        return float(waits.of(sample)[[row for _, row in assignments]].sum())

    if not kept:
        return search(by_time=True)
    if (promised := latest_start(cluster, kept, sample.overrunners)) != UNKNOWN:
        # Pods have been let in on the strength of a latest start, so it may only come sooner.
        found = search(by_time=True)
        start = latest_start(cluster, found, sample.overrunners) if found else UNKNOWN
        return found if UNKNOWN < start < promised else kept
    found = search(by_time=True) if may_lose else []
    if found and likely_wait(found) < _WORTH_A_LOSS * likely_wait(kept):
        return found
    found = search(by_time=False)
    return found if found and shortfall(placer, found) < shortfall(placer, kept) else kept


def shortfall(placer: Placer, assignments: Sequence[Assignment]) -> float:
    """How much must still leave these nodes, in nodes' worth."""
    last_on_node = {row: member for member, row in assignments}
    resources = {name for member in last_on_node.values() for name in member.pod.requests}
    with placer.cluster.transaction():
        for member, row in assignments:
            placer.place(member, row)
        excess = _excess(placer, dict.fromkeys({"pods", *resources}, 0))
    return float(excess[sorted(last_on_node)].sum())


def longest_run(cluster: Cluster, assignments: Sequence[Assignment]) -> float:
    """Of the pods on these nodes that may yet end."""
    now = assignments[0][0].now
    is_held = np.isin(cluster.pods.node_rows, [row for _, row in assignments])
    passing = is_held & cluster.pods.counted & ~_permanent(cluster)
    return now - float(cluster.pods.since().min(initial=now, where=passing))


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


def _off_other_holds(placer: Placer, request: Request, broken: Collection[str]) -> Request:
    """Gangs hold different nodes, unless one may take the other's room anyway."""
    cluster, nominator, sample = placer.cluster, placer.nominator, request.members[0]
    if not nominator.holders.keys() - {sample.standing.queue}:
        return request
    # By its lowest member, or two gangs could each outrank a member of the other, and take turns.
    lasting = replace(sample, runs_for=np.inf, precedence=sample.job_precedence)
    holds = np.setdiff1d(nominator.ahead_of(lasting), nominator.ahead_of(lasting, holds=False))
    if sample.repairing and broken:
        # Each is as urgent as the other, so two would take a hold from each other without end.
        ahead = nominator.ahead_of(replace(lasting, repairing=False))
        holds = np.union1d(holds, ahead[cluster.pods.gangs().among(broken).take(ahead)])
    allowed = cluster.nodes.present.copy() if sample.allowed is None else sample.allowed.copy()
    allowed[cluster.pods.node_rows.take(holds)] = False
    return request._replace(members=[replace(each, allowed=allowed) for each in request.members])


def _permanent(cluster: Cluster) -> Mask:
    return cluster.pods.numbers("serves a node", lambda each: serves_a_node(each.pod)) > 0


def _excess(placer: Placer, adding: Mapping[str, int]) -> Floats:
    nodes = placer.cluster.nodes
    excess = np.zeros(nodes.size)
    for resource, amount in sorted(adding.items()):
        ledger = nodes.ledger(resource)
        excess += ledger.lacking(amount) / ledger.allocatable.clip(1, np.inf)
    return excess
