"""For every node at once: whom a pod would have to evict there, and which node costs least.

As in kube-scheduler, all pods of lower priority are taken off a node and then put back, the most
important first, for as long as the newcomer still fits. Here round k puts back the k-th pod of
every node, so the filters run once a round and not once a pod.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from policysched._engine.gangs.index import Gangs
from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Placer
from policysched._engine.precedence import may_evict
from policysched._engine.preemption.victim_gangs import VictimGangs
from policysched._model import (
    Cluster,
    DisruptionBudget,
    Floats,
    Mask,
    Pod,
    Rows,
    View,
    place_in_group,
)

_PRIORITY_OFFSET = 2**31  # makes every priority positive, so that each victim adds to the sum


class Candidates(NamedTuple):
    nodes: Rows  # the cheapest first
    victims: Rows  # of all those nodes
    gangs: VictimGangs
    shares_cost: Mask  # by pod row: it is in a gang or a budget, so evicting it reprices others

    def victims_on(self, cluster: Cluster, node_row: int) -> Rows:
        return np.extract(cluster.pods.node_rows.take(self.victims) == node_row, self.victims)


def lower_priority(placer: Placer, pending: PendingPod, among: Mask | None = None) -> Rows:
    """The pods that this one may evict, as far as priority goes. Never its own gang's."""
    pods = placer.cluster.pods
    nodes = placer.candidates() if among is None else placer.candidates() & among
    rows = np.flatnonzero(pods.counted & may_evict(pending.priority, pods.priorities()))
    rows = rows[nodes.take(pods.node_rows.take(rows))]
    if pending.gang.name is not None:
        rows = rows[~pods.gangs().at(rows).among((pending.gang.name,))]
    return rows


def find_candidates(
    placer: Placer, gangs: Gangs, pending: PendingPod, among: Mask, evicted: Sequence[Pod]
) -> Candidates:
    """`evicted` are the victims that the pod's siblings have already charged to the budgets."""
    cluster, pods = placer.cluster, placer.cluster.pods
    victim_gangs = VictimGangs(cluster, gangs, lower_priority(placer, pending))
    rows = _by_importance(cluster, lower_priority(placer, pending, among), pending.now)
    rows = rows[~victim_gangs.is_protected(rows)]
    helped = placer.feasible(pending, View(cluster, removed=rows), among)
    rows = rows[helped.take(pods.node_rows.take(rows))]

    violating, budgeted = _budget_violations(cluster, rows, evicted)
    leaving = pods.leaving().take(rows) > 0
    stays_first = np.lexsort((~victim_gangs.is_essential(rows), ~violating, leaving))
    gone = np.ones(len(rows), np.bool_)
    node_rows = pods.node_rows.take(rows)
    rounds = np.empty(len(rows), np.intp)
    rounds[stays_first] = place_in_group(node_rows[stays_first])
    for round_number in range(rounds.max(initial=-1) + 1):
        returning = np.flatnonzero(rounds == round_number)
        gone[returning] = False
        fits = placer.feasible(pending, View(cluster, removed=rows[gone]), helped)
        gone[returning] = ~fits.take(node_rows[returning])

    victims = rows[gone]
    shares_cost = pods.gangs().present()
    shares_cost[rows[budgeted]] = True
    nodes = _cheapest_first(cluster, victims, violating[gone], victim_gangs, pending.now)
    return Candidates(nodes, victims, victim_gangs, shares_cost)


def _start_times(cluster: Cluster, rows: Rows, now: float) -> Floats:
    started = cluster.pods.numbers("started", lambda each: each.pod.started).take(rows)
    return np.where(started == 0, now, started)


def _by_importance(cluster: Cluster, rows: Rows, now: float) -> Rows:
    """By node, then the highest priority, then the longest running."""
    pods = cluster.pods
    # Ties fall the same way whatever order the pods arrived in.
    tie_break = pods.numbers(
        "tie-break", lambda each: zlib.crc32(each.pod.full_name.encode())
    ).take(rows)
    keys = (tie_break, _start_times(cluster, rows, now), -pods.priorities().take(rows))
    return rows[np.lexsort((*keys, pods.node_rows.take(rows)))]


def _budget_violations(cluster: Cluster, rows: Rows, evicted: Sequence[Pod]) -> tuple[Mask, Mask]:
    """Which of `rows` would overdraw a disruption budget, and which are under one at all."""
    pods = cluster.pods
    violating, budgeted = np.zeros(len(rows), np.bool_), np.zeros(len(rows), np.bool_)
    position = np.full(pods.size, -1)
    position[rows] = np.arange(len(rows))
    for budget in _budgets_near(cluster, rows):
        if budget.selector is None or not budget.selector.requirements:
            continue
        covered = pods.selected_in(budget.namespace, budget.selector)
        covered = covered[pods.numbers("labels", lambda each: len(each.labels))[covered] > 0]
        if budget.already_disrupted:
            names = pods.coded("name", lambda each: each.pod.name).at(covered)
            covered = covered[~names.among(budget.already_disrupted)]
        places = np.sort(position[covered])
        places = places[places >= 0]
        spent = sum(
            pod.namespace == budget.namespace and budget.selector.matches(pod.labels)
            for pod in evicted
        )
        budgeted[places] = True
        violating[places] |= place_in_group(pods.node_rows[rows[places]]) >= budget.allowed - spent
    return violating, budgeted


def _budgets_near(cluster: Cluster, rows: Rows) -> Iterator[DisruptionBudget]:
    """Those in the namespaces of these pods."""
    namespaces = cluster.pods.namespaces().at(rows)
    for code in np.flatnonzero(np.bincount(namespaces.codes)).tolist():
        namespace = namespaces.dictionary.values[code]
        yield from cluster.records("PodDisruptionBudget", DisruptionBudget, namespace).values()


def _cheapest_first(
    cluster: Cluster, victims: Rows, violating: Mask, gangs: VictimGangs, now: float
) -> Rows:
    """kube-scheduler's criteria. A gang that would go whole is counted whole."""
    if not len(victims):
        return victims
    pods = cluster.pods
    nodes, first = np.unique(pods.node_rows.take(victims), return_index=True)
    heads, top = gangs.cost(victims)
    priorities = pods.priorities().take(victims)
    keys = (
        cluster.nodes.name_ranks().take(nodes),
        -_start_times(cluster, victims[first], now),
        np.add.reduceat(heads, first),
        np.add.reduceat(heads * (priorities + _PRIORITY_OFFSET), first),
        np.maximum.reduceat(top, first),
        np.add.reduceat(violating.astype(np.intp), first),
    )
    cheapest: Rows = nodes[np.lexsort(keys)]
    return cheapest
