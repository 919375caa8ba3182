"""`keep`: the part of a guarantee that is never lent. It is an amount, and names no nodes."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from policysched._model import (
    Change,
    Cluster,
    Floats,
    Mask,
    Pod,
    Queues,
    QueueSpec,
    View,
    amount_of,
    serves_cluster,
    split_pool,
)
from policysched._plugins.devices.fitting import Fitting, fitting_of, passes_beside_others
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict
from policysched._plugins.queues.rows import asked_of, hidden_requests, pods_under, queue_amounts

_Held = Callable[[str, str], Any]  # what a queue holds of a resource


def kept_from(queues: Queues, name: str | None, resource: str) -> float:
    """How much free room is kept from this queue. A parent's keep includes its children's."""
    return float(_kept(queues, name, resource, queues.requested))


def _kept(queues: Queues, name: str | None, resource: str, held: _Held) -> Any:
    """A number, or a column by node where `held` gives columns."""
    tree, beneath = queues.tree, defaultdict[str | None, Any](int)
    own, keepers = () if name is None else tree.path(name), {each.name for each in tree.keepers}
    for spec in tree.keepers:
        lack = 0 if spec.name in own else _lack(spec, resource, held)
        above = next(filter(keepers.__contains__, tree.path(spec.name)[1:]), None)
        beneath[above] += _larger(lack, beneath[spec.name])
    return beneath[None]


def _lack(spec: QueueSpec, resource: str, held: _Held) -> Any:
    lacks = {name: _larger(most - held(spec.name, name), 0) for name, most in spec.keep.items()}
    in_pools = sum(lack for name, lack in lacks.items() if name != resource == split_pool(name)[0])
    return _larger(lacks.get(resource, 0), in_pools)


def _larger(one: Any, other: Any) -> Any:
    """Of numbers or of columns. `np.maximum` is slow for numbers."""
    return other + (one - other) * (one > other)


def _held_in(view: View, queue: str, resource: str) -> float:
    """Free room that is reserved for the queue is not free in the view, so it counts as held."""
    cluster, added = view.cluster, view.added
    held: float = cluster.queues.requested(queue, resource) - hidden_requests(view, queue, resource)
    if len(added) and (is_own := pods_under(cluster, queue).take(added)).any():
        unreserved = View(cluster, added=added[~is_own], hidden=view.hidden)
        held += free_in_pool(unreserved, resource) - free_in_pool(view, resource)
    return held


def _held_by_node(view: View, queue: str, resource: str) -> Floats:
    """What a queue would hold in all, if the view's pods were removed from that node alone."""
    cluster = view.cluster
    rows = view.removed[pods_under(cluster, queue).take(view.removed)]
    amounts = queue_amounts(cluster, resource).take(rows)
    removed = np.bincount(cluster.pods.node_rows.take(rows), amounts, cluster.nodes.size)
    return _held_in(view, queue, resource) - removed.astype(np.float64)


def free_in_pool(view: View, name: str) -> float:
    """On the nodes that a queue could count on. Room that is reserved in the view is not free."""
    resource, pool = split_pool(name)
    cluster, nodes = view.cluster, view.cluster.nodes
    is_up = nodes.numbers("is up", lambda node: node.is_up)
    everywhere = View(cluster, added=view.added, hidden=view.hidden)
    return float(np.dot(_free(everywhere, resource), is_up * _nodes_of(cluster, pool)))


def _free(view: View, resource: str) -> Floats:
    return view.free_gpus() if resource == "gpu" else view.free(resource).astype(np.float64)


def _nodes_of(cluster: Cluster, pool: str | None) -> Mask:
    return cluster.nodes.present if pool is None else cluster.pools.nodes_in([pool])


def _kept_resources(attempt: Attempt) -> Iterator[str]:
    pod = attempt.pod
    for name in () if serves_cluster(pod) else attempt.cluster.queues.tree.kept:
        resource, pool = split_pool(name)
        if attempt.standing.may_be_in(pool) and amount_of(pod, resource):
            yield name


def _view_of(attempt: Attempt) -> View:
    """Without the holds that the pod passes."""
    view, passed = attempt.view, attempt.passed_holds
    if not (passed and len(view.added)):
        return view
    rooms = map(view.cluster.pods.assigned, view.added)
    counts = [(each.gang or each.pod.uid) not in passed for each in rooms]
    return view.adding(view.added[counts])


def keeps_against(attempt: Attempt) -> Iterator[tuple[str, float]]:
    """Each resource that the pod would take and that others lack, with how much may be lent."""
    view, queue = _view_of(attempt), attempt.standing.queue
    for name in _kept_resources(attempt):
        if kept := _kept(view.cluster.queues, queue, name, partial(_held_in, view)):
            yield name, free_in_pool(view, name) - kept


def _lendable_by_node(attempt: Attempt) -> Iterator[tuple[str, Floats]]:
    """The room that a keeper's own victim leaves may be kept, and so be of no use."""
    view, queue = _view_of(attempt), attempt.standing.queue
    staying = View(view.cluster, added=view.added, hidden=view.hidden)
    for name in _kept_resources(attempt):
        resource, _ = split_pool(name)
        kept = _kept(view.cluster.queues, queue, name, partial(_held_by_node, view))
        free = free_in_pool(view, name) + _free(view, resource) - _free(staying, resource)
        yield name, np.where(kept > 0, free - kept, np.inf)


class KeptRoom(FilterPlugin):
    """It refuses nodes and not the pod, since one more node would help."""

    name = "queue/keep"
    is_queue_limit = filters_devices = True
    wakes_on = frozenset[Change]()  # the engine watches how much may be lent

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        view, verdicts = attempt.view, []
        for name, room in (_lendable_by_node if len(view.removed) else keeps_against)(attempt):
            resource, pool = split_pool(name)
            passes = ~_nodes_of(view.cluster, pool) | (room >= asked_of(attempt, resource))
            reason = f"node(s) had only room that another queue keeps ({name})"
            verdicts.append(Verdict(passes, reason, resolvable=True))
        if verdicts and isinstance(fitting := fitting_of(attempt), Fitting):
            reason = "node(s) had only devices that would take room that another queue keeps"
            verdicts.append(Verdict(passes_beside_others(fitting, self), reason, resolvable=True))
        return verdicts

    def spare_gpus(self, attempt: Attempt) -> float:
        if attempt.cluster.placed(attempt.pod.uid):  # see `Placer.can_seat`
            return math.inf
        rooms = (room for _, resource, room in self.headrooms(attempt) if resource == "gpu")
        return max(min(rooms, default=math.inf) - asked_of(attempt, "gpu"), 0)

    def headrooms(self, attempt: Attempt) -> Iterator[tuple[Hashable, str, float]]:
        for name, lendable in keeps_against(attempt):
            resource, pool = split_pool(name)
            if attempt.standing.must_be_in(pool):
                yield name, resource, lendable

    def topics(self, attempt: Attempt) -> Collection[Hashable] | None:
        """A pod that is tried out of turn must not use up what may be lent."""
        return None if any(keeps_against(attempt)) else ()

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return True

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        return serves_cluster(attempt.pod)
