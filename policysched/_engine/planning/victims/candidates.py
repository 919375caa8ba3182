"""For every node at once: whom a pod would have to evict there, and which node costs least.

As in kube-scheduler, all evictable pods are taken off a node and then put back, the most
important first, for as long as the newcomer still fits. Here round k puts back the k-th pod of
every node, so the filters run once a round and not once a pod.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import charge_for_pods
from policysched._engine.planning.victims.budgets import DisruptionBudgets
from policysched._engine.planning.victims.costs import Costs, CostsOfMoving, Ranking
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.planning.victims.guests import Guests
from policysched._engine.planning.victims.swaps import swappable
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import evictable_by, pods_for_which, reclaims_from_queue
from policysched._model import NO_ROWS, Mask, Rows, View, place_in_group

_MOST_PODS_TO_COMBINE = 12
_WORK_OF_RANKING = 6


class Candidates(NamedTuple):
    ranking: Ranking
    victims: Rows  # of all its nodes
    victim_nodes: Rows


def outranked(placer: Placer, pending: PendingPod, among: Mask | None = None) -> Rows:
    """The pods whose room this one may count on: those that it may evict, and those that leave."""
    cluster, pods = placer.cluster, placer.cluster.pods
    nodes = placer.candidates() if among is None else placer.candidates() & among
    allowed = evictable_by(pending.precedence, cluster)
    if pending.may_swap:
        allowed |= swappable(placer, pending)
    if cluster.devices.holdings.shared and pending.precedence.entitled:
        guests = Guests(cluster).of(np.flatnonzero(allowed))
        allowed[guests] |= pods_for_which(reclaims_from_queue, pending.precedence, cluster)[guests]
    allowed[[cluster.row_of(uid) for uid in pending.overrunners if cluster.placed(uid)]] = True
    if pending.gang.name is not None:
        allowed &= ~pods.gangs().among((pending.gang.name,))
    # Reservations guard what earlier victims leave for others. Only a queue caps their grace.
    allowed |= (pods.going_soon() if pending.standing.queue is None else pods.leaving()) > 0
    if pending.nominees:  # a pod that was moved for it need not rank lower
        own = filter(None, map(placer.reservations.get, pending.nominees))
        cleared = [cluster.nodes.row_of[room.node] for room, terms in own if not terms.is_hold]
        allowed |= np.isin(pods.node_rows, cleared) & (pods.leaving() > 0)
    rows = (pods.counted & allowed).nonzero()[0]
    return rows.compress(nodes.take(pods.node_rows.take(rows)))


def outranks_any(placer: Placer, pending: PendingPod) -> bool:
    """A quick test that is never wrongly false."""
    has_own = pending.overrunners or pending.cleared_nodes or pending.nominated_node
    if has_own or placer.has_rival(pending.precedence):
        return True
    # A job that could reclaim in one pool first counts on the pods that are leaving the others.
    could_reclaim = any(each.precedence.entitled for each in pending.options)
    return could_reclaim and bool(placer.cluster.pods.leaving().any())


def unprotected(placer: Placer, pending: PendingPod) -> Rows:
    rows, protected = outranked(placer, pending), placer.protected(pending.now, pending.preemptor)
    if protected is None:
        return rows
    return np.extract(~protected.take(rows) | (placer.cluster.pods.leaving().take(rows) > 0), rows)


def evictable(placer: Placer, pending: PendingPod) -> Rows:
    rows = unprotected(placer, pending)
    return rows.compress(placer.cluster.pods.unevictable().take(rows) == 0)


class Victims:
    """The pods that one attempt may evict. `gone` are those that it has chosen so far."""

    def __init__(
        self, placer: Placer, rows: Rows, among: Mask, now: float, *, is_move: bool
    ) -> None:
        """Pods on other nodes than `among` go only with a gang that is broken there."""
        cluster = placer.cluster
        self._placer = placer
        self._gangs = VictimGangs(cluster, placer.gangs, rows, go_whole=is_move)
        self._costs = (CostsOfMoving if is_move else Costs)(placer, self._gangs, now)
        is_near = among.take(cluster.pods.node_rows.take(rows))
        self._rows = self._costs.dearest_first(rows[is_near], by_node=True)
        self._node_rows = cluster.pods.node_rows.take(self._rows)
        self._budgets = DisruptionBudgets(cluster, np.concatenate([self._rows, rows[~is_near]]))
        charge_for_pods(placer, 10 * len(rows))

    def candidates(self, pending: PendingPod, among: Mask, gone: Rows, spared: Rows) -> Candidates:
        placer, cluster = self._placer, self._placer.cluster
        gangs = self._gangs.without(gone)
        charge_for_pods(placer, len(self._rows) // 4)
        rows = self._rows[among.take(self._node_rows)]
        if len(excluded := np.concatenate([gone, spared])):
            rows = rows[np.isin(rows, excluded, invert=True, kind="table")]
        rows = rows[~gangs.is_protected(rows)]
        helped = self.fits_without(pending, rows, among)
        rows = rows[helped.take(cluster.pods.node_rows.take(rows))]
        if not len(rows):
            return Candidates(Ranking(NO_ROWS, NO_ROWS, []), NO_ROWS, NO_ROWS)

        violating = self._budgets.violating(rows, gone)
        stays_first = self._costs.reprieve_order(rows, violating, gangs)
        is_victim = np.ones(len(rows), np.bool_)
        node_rows = cluster.pods.node_rows.take(rows)
        rounds = np.empty(len(rows), np.intp)
        rounds[stays_first] = place_in_group(node_rows[stays_first])
        for round_number in range(rounds.max() + 1):
            returning = np.flatnonzero(rounds == round_number)
            is_victim[returning] = False
            fits = self.fits_without(pending, rows[is_victim], helped)
            is_victim[returning] = ~fits.take(node_rows[returning])
        placer.work += _WORK_OF_RANKING
        charge_for_pods(placer, 10 * len(rows))
        victims = rows[is_victim]
        ranking = self._costs.ranked(victims, violating[is_victim], gangs)
        return Candidates(ranking, victims, node_rows[is_victim])

    def other_choices(self, node_row: int, pending: PendingPod, gone: Rows) -> Iterator[Rows]:
        """Sets of a node's pods that would free enough, the smallest first. None if it has many."""
        cluster, gangs = self._placer.cluster, self._gangs.without(gone)
        rows = self._rows[self._node_rows == node_row]
        rows = rows[~np.isin(rows, gone)]
        rows = rows[~gangs.is_protected(rows)][::-1]
        lacking = [
            (cluster.pods.charges(name).take(rows).tolist(), lack)
            for name, amount in pending.pod.requests.items()
            if (lack := cluster.nodes.ledger(name).lacking(amount)[node_row])
        ]
        for size in range(1, len(rows) + 1) if len(rows) <= _MOST_PODS_TO_COMBINE else ():
            for chosen in combinations(range(len(rows)), size):
                if all(sum(charges[each] for each in chosen) >= lack for charges, lack in lacking):
                    yield rows[list(chosen)]

    def fits_without(self, pending: PendingPod, rows: Rows, among: Mask) -> Mask:
        """Where the pod would fit, if the node's own pods among `rows` were gone."""
        self._placer.work += 1
        charge_for_pods(self._placer, len(rows))
        return self._placer.feasible(pending, View(self._placer.cluster, removed=rows), among)

    def with_broken_gangs(self, victims: Rows, gone: Rows) -> Rows:
        return self._gangs.without(gone).with_broken_gangs(victims)

    def nodes_affected_by(self, victims: Rows, gone: Rows) -> Rows:
        """Where evicting these changes who else would have to go, or at what cost."""
        if not len(victims):
            return NO_ROWS
        siblings = self._gangs.without(gone).repriced_by(victims)
        rows = np.concatenate([victims, siblings, self._budgets.repriced_by(victims, gone)])
        return self._placer.cluster.pods.node_rows.take(rows)
