"""What a victim costs, and a set of victims together.

With no queues, no gangs and no `evict` rule, victims are compared as kube-scheduler compares them.
Otherwise the work that is lost counts, and not the number of pods.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.victims.gangs import Loss, VictimGangs
from policysched._engine.state.precedence import Precedence
from policysched._model import BELOW_ALL, AssignedPod, Floats, Mask, Rows, serves_a_node
from policysched._plugins import queue_amounts

_PRIORITY_OFFSET = 2**31  # makes every priority positive, so that each victim adds to the sum
_SLOW_SECONDS = 120  # of grace; a victim that needs more makes the preemptor wait noticeably
# Standings below that of any cover, whose level is its standing.
_STRANDED, _OVERSIZED, _SPARE, _UNCOVERED, _NO_QUEUE = -4.0, -3.0, -2.0, -1.0, 0.0


class Ranking(NamedTuple):
    """The nodes of some victims, the cheapest first."""

    nodes: Rows
    places: Rows  # where each is in the criteria, which are left unsorted since few are read
    criteria: list[Floats | Rows]  # the weightiest first

    def cost_at(self, position: int) -> list[float]:
        place = self.places[position]
        return [each.item(place) for each in self.criteria]


class Costs:
    """Its columns go by row of the pod table, and low values are evicted first."""

    def __init__(self, placer: Placer, gangs: VictimGangs, now: float) -> None:
        pods = self._pods = placer.cluster.pods
        self._nodes, self._gangs = placer.cluster.nodes, gangs
        started = pods.numbers("started", lambda each: each.pod.started)
        self._started = np.where(started == 0, now, started)
        self._standing = self._priorities = np.zeros(pods.size)
        self._of_queue, self._rules, self._drawbacks = (list[Floats]() for _ in range(3))
        self._losses, self._tie_breaks = list[Floats](), list[Floats]()
        self._weigh(placer, now)

    def _weigh(self, placer: Placer, now: float) -> None:
        pods = self._pods
        self._priorities = pods.priorities().copy()
        values = placer.bundle.eviction.values(placer.actual, now)
        self._rules = [np.where(np.isnan(each), np.inf, -each) for each in values]
        # Evicting a DaemonSet's pod rarely helps for long, since it comes straight back.
        self._drawbacks = [pods.numbers("serves a node", lambda e: serves_a_node(e.pod)).copy()]
        if placer.cluster.queues.in_use():
            self._standing = pods.numbers("standing", _standing).copy()
            priority, frugality = _by_queue(placer)
            self._of_queue = [priority]
            # Keeping to one queue loses several times the work, so only enforced shares do.
            (self._of_queue if placer.bundle.reclaims_shares else self._tie_breaks).append(
                frugality
            )
        if self._of_queue or self._rules or self._gangs.has_any:
            is_slow = np.where(_queued_graces(placer) > _SLOW_SECONDS, 1.0, 0)
            self._drawbacks += [is_slow, bare_pods(placer).copy()]
            self._losses = lost_work(placer, now)

    def dearest_first(self, rows: Rows, *, by_node: bool = False) -> Rows:
        # Ties fall the same way whatever order the pods arrived in.
        names = self._pods.numbers("tie-break", lambda e: zlib.crc32(e.pod.full_name.encode()))
        columns = [self._standing, *self._of_queue, self._priorities, *self._rules]
        columns += [*self._drawbacks, *map(self._gangs.at_stake, self._losses), *self._tie_breaks]
        keys = [*(-each.take(rows) for each in columns), self._started.take(rows)]
        if by_node:  # narrow integers are sorted ten times as fast
            node_rows = self._pods.node_rows.take(rows)
            keys.insert(0, node_rows.astype(np.min_scalar_type(self._nodes.size)))
        return rows[_order(keys, names.take(rows))]

    def cheapest_first(self, rows: Rows) -> Rows:
        """Wherever they run."""
        rows = self.dearest_first(rows)[::-1]
        standing = self._with_spares(self._standing.take(rows), self._gangs.has_spares(rows))
        return rows[_order([self._pods.terminating().take(rows) == 0, standing])]

    def reprieve_order(self, rows: Rows, violating: Mask, gangs: VictimGangs) -> Rows:
        """Positions in `rows`, which are the dearest first: those that should stay come first."""
        is_spare = gangs.has_spares(rows) & ~gangs.is_essential(rows)
        standing = self._with_spares(self._standing.take(rows), is_spare)
        return _order([self._pods.leaving().take(rows) > 0, -standing, ~violating])

    def ranked(self, victims: Rows, violating: Mask, gangs: VictimGangs) -> Ranking:
        victim_nodes = self._pods.node_rows.take(victims)
        first = np.flatnonzero(np.diff(victim_nodes, prepend=-1))
        nodes = victim_nodes.take(first)
        criteria = self._criteria(gangs.loss(victims), first, violating)
        criteria.append(-self._started.take(victims[first]))
        names = self._nodes.name_ranks()[nodes]
        order = _order(criteria, names)
        return Ranking(nodes[order], order, [*criteria, names])

    def of_set(self, victims: Rows, violating: Mask) -> list[float]:
        """For all that one plan evicts, broken gangs' other members included."""
        loss = self._gangs.loss_of_plan(victims)
        return [float(each[0]) for each in self._criteria(loss, np.array([0]), violating)]

    def _criteria(self, loss: Loss, first: Rows, violating: Mask) -> list[Floats]:
        """`first` has the position at which each set of victims begins."""
        victims = loss.victims
        is_new = self._pods.leaving().take(victims) == 0  # one that leaves anyway costs nothing

        def total(column: Floats) -> Floats:
            return np.add.reduceat(np.where(is_new, loss.share_of(column), 0), first)

        def worst(values: Floats) -> Floats:
            return np.maximum.reduceat(np.where(is_new, values, -np.inf), first)

        criteria = [
            worst(self._with_spares(loss.highest(self._standing), loss.is_spare)),
            *(worst(each.take(victims)) for each in self._of_queue),
            np.add.reduceat((violating & is_new) * 1.0, first),
            worst(loss.highest(self._priorities)),
        ]
        heads = total(np.ones(len(self._priorities)))
        drawbacks = [worst(each.take(victims)) for each in self._drawbacks]
        if not self._losses:
            return [*criteria, total(self._priorities + _PRIORITY_OFFSET), heads, *drawbacks]
        for column in self._rules:  # a rule's negative values are costs, and add up
            criteria += [total(np.maximum(column, 0)), worst(column.take(victims))]
        ties = (worst(each.take(victims)) for each in self._tie_breaks)
        return [*criteria, *drawbacks, *map(total, self._losses), *ties, heads]

    @staticmethod
    def _with_spares(standing: Floats, is_spare: Mask) -> Floats:
        return np.where(is_spare, np.minimum(standing, _SPARE), standing)


class CostsOfMoving(Costs):
    """A pod that is moved keeps its standing, and loses only its work."""

    def _weigh(self, placer: Placer, now: float) -> None:
        self._losses = lost_work(placer, now)


def lost_work(placer: Placer, now: float) -> list[Floats]:
    """By row of the pod table: in GPU time, and then in the CPU time of the pods without GPUs."""
    pods, gpus = placer.cluster.pods, queue_amounts(placer.cluster, "gpu")
    ran = np.maximum(now - pods.since(), 0) + _queued_graces(placer)
    ran[pods.priorities() == BELOW_ALL] = 0  # a stranded gang has lost it already
    return [gpus * ran, np.where(gpus > 0, 0, pods.charges("cpu")) * ran]


def bare_pods(placer: Placer) -> Floats:
    return placer.cluster.pods.numbers("bare", lambda each: each.pod.owner is None)


def _queued_graces(placer: Placer) -> Floats:
    pods = placer.cluster.pods
    graces = pods.numbers("queued grace", lambda e: bool(e.standing.queue) * e.pod.spec.grace)
    return np.minimum(graces, placer.settings.max_grace)


def _standing(each: AssignedPod) -> float:
    if each.is_stranded:
        return _STRANDED
    if each.standing.queue is None:
        return _NO_QUEUE
    return _OVERSIZED if each.is_oversized else Precedence.of(each).level or _UNCOVERED


def _by_queue(placer: Placer) -> list[Floats]:
    """By row: the queue's priority, and a value that falls as it rises above its share."""
    names, tree = placer.cluster.pods.queue_names(), placer.cluster.queues.tree
    surpluses = placer.quota.shares.surpluses(names.dictionary)
    return [
        names.map((tree, "priority"), tree.priority_rank, np.float64),
        -surpluses.take(names.codes),
    ]


def _order(keys: list[Any], names: Floats | Rows | None = None) -> Rows:
    """The weightiest key comes first. Ties go by `names`, which all differ, or else by position."""
    order = np.arange(len(keys[0])) if names is None else names.argsort()
    for each in reversed(keys):
        if len(each) and (each != each[0]).any():  # most are the same throughout
            order = order.take(each.take(order).argsort(kind="stable"))
    return order
