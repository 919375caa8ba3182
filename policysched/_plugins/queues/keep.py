"""`keep`: the part of a guarantee that is never lent. It is an amount, and names no nodes."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence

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
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict


def kept_from(queues: Queues, name: str | None, resource: str) -> float:
    """How much free room is kept from this queue. A parent's keep includes its children's."""
    tree, beneath = queues.tree, Counter[str | None]()
    own, keepers = () if name is None else tree.path(name), {each.name for each in tree.keepers}
    for spec in tree.keepers:
        lack = 0 if spec.name in own else _lack(queues, spec, resource)
        above = next(filter(keepers.__contains__, tree.path(spec.name)[1:]), None)
        beneath[above] += max(lack, beneath[spec.name])
    return beneath[None]


def _lack(queues: Queues, spec: QueueSpec, resource: str) -> int:
    lacks = {
        name: max(most - queues.requested(spec.name, name), 0) for name, most in spec.keep.items()
    }
    in_pools = sum(lack for name, lack in lacks.items() if name != resource == split_pool(name)[0])
    return max(lacks.get(resource, 0), in_pools)


def free_in_pool(view: View, name: str) -> float:
    """On the nodes that a queue could count on. Room that is reserved in the view is not free."""
    resource, pool = split_pool(name)
    cluster, nodes = view.cluster, view.cluster.nodes
    is_up = nodes.numbers(
        "is up", lambda e: not e.cordoned and e.conditions.get("Ready", "True") == "True"
    )
    everywhere = View(cluster, added=view.added, hidden=view.hidden)
    return float(np.dot(_free(everywhere, resource), is_up * _nodes_of(cluster, pool)))


def _free(view: View, resource: str) -> Floats:
    return view.free_gpus() if resource == "gpu" else view.free(resource).astype(np.float64)


def _nodes_of(cluster: Cluster, pool: str | None) -> Mask:
    return cluster.nodes.present if pool is None else cluster.pools.nodes_in([pool])


def keeps_against(attempt: Attempt) -> Iterator[tuple[str, float]]:
    """Each resource that the pod would take and that others lack, with how much may be lent."""
    queues, pod, standing = attempt.cluster.queues, attempt.pod, attempt.standing
    for name in () if serves_cluster(pod) else queues.tree.kept:
        resource, pool = split_pool(name)
        if (
            standing.may_be_in(pool)
            and amount_of(pod, resource)
            and (kept := kept_from(queues, standing.queue, name))
        ):
            yield name, free_in_pool(attempt.view, name) - kept


class KeptRoom(FilterPlugin):
    """It refuses nodes and not the pod, since one more node would help."""

    name = "queue/keep"
    is_queue_limit = True
    wakes_on = frozenset[Change]()  # the engine watches how much may be lent

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        view, verdicts = attempt.view, []
        for name, lendable in keeps_against(attempt):
            resource, pool = split_pool(name)
            room: Floats | float = lendable
            if len(view.removed):
                staying = View(view.cluster, added=view.added, hidden=view.hidden)
                room = lendable + _free(view, resource) - _free(staying, resource)
            passes = ~_nodes_of(view.cluster, pool) | (room >= amount_of(attempt.pod, resource))
            reason = f"node(s) had only room that another queue keeps ({name})"
            verdicts.append(Verdict(passes, reason, resolvable=True))
        return verdicts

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
