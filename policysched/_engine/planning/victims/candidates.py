"""For every node at once: whom a pod would have to evict there, and which node costs least.

As in kube-scheduler, all evictable pods are taken off a node and then put back, the most
important first, for as long as the newcomer still fits. Here round k puts back the k-th pod of
every node, so the filters run once a round and not once a pod.
"""

import zlib
from typing import NamedTuple

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import charge_for_pods
from policysched._engine.planning.victims.budgets import DisruptionBudgets
from policysched._engine.planning.victims.gangs import VictimGangs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import Precedence, importance, may_evict, may_evict_any
from policysched._model import NO_ROWS, Cluster, Floats, Mask, Rows, View, place_in_group

_PRIORITY_OFFSET = 2**31  # makes every priority positive, so that each victim adds to the sum
_WORK_OF_RANKING = 6


class Candidates(NamedTuple):
    nodes: Rows  # the cheapest first
    costs: Floats  # a row of criteria for each of `nodes`, the weightiest first
    victims: Rows  # of all those nodes
    victim_nodes: Rows


def outranked(placer: Placer, pending: PendingPod, among: Mask | None = None) -> Rows:
    """The pods whose room this one may count on: those that it may evict, and those that leave."""
    cluster, pods = placer.cluster, placer.cluster.pods
    nodes = placer.candidates() if among is None else placer.candidates() & among
    allowed = may_evict(pending.precedence, Precedence.of_rows(cluster))
    allowed[[cluster.row_of(uid) for uid in pending.overrunners if cluster.placed(uid)]] = True
    if pending.gang.name is not None:
        allowed &= ~pods.gangs().among((pending.gang.name,))
    # Reservations guard what earlier victims leave for others. Only a queue caps their grace.
    allowed |= (pods.going_soon() if pending.standing.queue is None else pods.leaving()) > 0
    rows = np.flatnonzero(pods.counted & allowed)
    return np.extract(nodes.take(pods.node_rows.take(rows)), rows)


def outranks_any(placer: Placer, pending: PendingPod) -> bool:
    """A quick test that is never wrongly false."""
    has_own = pending.overrunners or pending.cleared_nodes
    return bool(has_own) or may_evict_any(pending.precedence, placer.cluster)


def unprotected(placer: Placer, pending: PendingPod) -> Rows:
    rows, protected = outranked(placer, pending), placer.protected(pending.now)
    if protected is None:
        return rows
    return np.extract(~protected.take(rows) | (placer.cluster.pods.leaving().take(rows) > 0), rows)


def evictable(placer: Placer, pending: PendingPod) -> Rows:
    rows = unprotected(placer, pending)
    return np.extract(placer.cluster.pods.unevictable().take(rows) == 0, rows)


class Victims:
    """The pods that one attempt may evict. `gone` are those that it has chosen so far."""

    def __init__(self, placer: Placer, rows: Rows, now: float) -> None:
        cluster = placer.cluster
        self._placer = placer
        self._now = now
        self._dearness = _dearness(placer, now)
        self._rows = _by_importance(cluster, rows, now, self._dearness, cluster.pods.node_rows)
        self._node_rows = cluster.pods.node_rows.take(self._rows)
        self._gangs = VictimGangs(cluster, placer.gangs, rows)
        self._budgets = DisruptionBudgets(cluster, self._rows)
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
            return Candidates(NO_ROWS, np.zeros(0), NO_ROWS, NO_ROWS)

        violating = self._budgets.violating(rows, gone)
        leaving = cluster.pods.leaving().take(rows) > 0
        stays_first = np.lexsort((~gangs.is_essential(rows), ~violating, leaving))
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
        return _ranked(
            cluster, rows[is_victim], violating[is_victim], gangs, self._now, self._dearness
        )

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


def _start_times(cluster: Cluster, rows: Rows, now: float) -> Floats:
    started = cluster.pods.numbers("started", lambda each: each.pod.started).take(rows)
    return np.where(started == 0, now, started)


def least_important_first(placer: Placer, rows: Rows, now: float) -> Rows:
    return _by_importance(placer.cluster, rows, now, _dearness(placer, now))[::-1]


def _dearness(placer: Placer, now: float) -> list[Floats]:
    """Columns that rank victims of equal importance, in order of weight. Low values go first."""
    pods = placer.cluster.pods
    values = placer.bundle.eviction_values(placer.actual, now)
    columns = [np.where(np.isnan(each), np.inf, -each) for each in values]
    if placer.cluster.queues.in_use():
        graces = pods.numbers("queued grace", lambda e: bool(e.standing.queue) * e.pod.spec.grace)
        columns.append(np.minimum(graces, placer.settings.max_grace))
    # Evicting a DaemonSet's pod rarely helps for long, since it comes straight back.
    daemons = pods.numbers(
        "daemon", lambda e: bool(e.pod.owner and e.pod.owner.kind == "DaemonSet")
    )
    return [*columns, daemons] if daemons.any() else columns


def _by_importance(
    cluster: Cluster, rows: Rows, now: float, dearness: list[Floats], groups: Rows | None = None
) -> Rows:
    """By group, then the most important, the dearest and the longest running."""
    # Ties fall the same way whatever order the pods arrived in.
    tie_break = cluster.pods.numbers(
        "tie-break", lambda each: zlib.crc32(each.pod.full_name.encode())
    )
    keys: list[Floats | Rows] = [tie_break.take(rows), _start_times(cluster, rows, now)]
    keys += [-column.take(rows) for column in (*reversed(dearness), importance(cluster))]
    return rows[np.lexsort(keys if groups is None else [*keys, groups.take(rows)])]


def _ranked(
    cluster: Cluster,
    victims: Rows,
    violating: Mask,
    gangs: VictimGangs,
    now: float,
    dearness: list[Floats],
) -> Candidates:
    """By kube-scheduler's criteria. A gang that would go whole is counted whole."""
    pods = cluster.pods
    victim_nodes = pods.node_rows.take(victims)
    first = np.flatnonzero(np.diff(victim_nodes, prepend=-1))
    nodes = victim_nodes.take(first)
    heads, top = gangs.cost(victims)
    priorities = pods.priorities().take(victims)
    is_new = pods.leaving().take(victims) == 0  # one that leaves anyway costs nothing
    heads *= is_new

    def worst(values: Floats) -> Floats:
        return np.maximum.reduceat(np.where(is_new, values, -np.inf), first)

    criteria = (
        np.add.reduceat((violating & is_new).astype(np.intp), first),
        worst(top),
        np.add.reduceat(heads * (priorities + _PRIORITY_OFFSET), first),
        np.add.reduceat(heads, first),
        *(worst(column.take(victims)) for column in dearness),
        -_start_times(cluster, victims[first], now),
        cluster.nodes.name_ranks().take(nodes),
    )
    order = np.lexsort(criteria[::-1])
    return Candidates(nodes[order], np.array(criteria, np.float64).T[order], victims, victim_nodes)
