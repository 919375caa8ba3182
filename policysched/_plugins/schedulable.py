"""`kube.schedulable`: cordoned and rested nodes."""

from bisect import bisect
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

import numpy as np

from policysched._model import (
    EVERY_TENANT,
    Change,
    Cluster,
    Event,
    Mask,
    Node,
    NodeTable,
    Pod,
    Rest,
    Taint,
    tenant_of,
)
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Schedulable(FilterPlugin):
    name = "schedulable"
    reads_only_node = True
    wakes_on = frozenset({Change.NODE_TAINTS})

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        nodes = attempt.nodes
        verdicts = nodes.until_changed("cordons", lambda: _cordons(nodes))
        if verdicts and _tolerates_cordon(attempt.pod):
            verdicts = ()
        if nodes.rests and not _is_pinned(attempt.pod):
            return (*verdicts, *_rests(nodes, _tenant(attempt), attempt.now))
        return verdicts

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        node = cluster.nodes.items[event.node_row]
        return node is not None and (not node.cordoned or _tolerates_cordon(pod))

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        return _tenant(attempt) if attempt.nodes.rests else EVERY_TENANT

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        if node.cordoned and not _tolerates_cordon(attempt.pod):
            yield "it is cordoned"
        if not _is_pinned(attempt.pod):
            tenant = _tenant(attempt)
            yield from (e.sentence() for e in node.rests if e.keeps_out(tenant, attempt.now))


def _tolerates_cordon(pod: Pod) -> bool:
    return any(each.tolerates(_CORDON) for each in pod.spec.tolerations)


def _tenant(attempt: Attempt) -> str:
    """Tenants are not told apart until one of them has a rest of its own."""
    nodes, tenant = attempt.nodes, tenant_of(attempt.pod.namespace, attempt.standing.queue)
    named = nodes.until_changed("rested tenants", lambda: {e.tenant for e in _every_rest(nodes)})
    return tenant if tenant in named else EVERY_TENANT


def _every_rest(nodes: NodeTable) -> Iterator[Rest]:
    return chain.from_iterable(nodes.rests.values())


def _rests(nodes: NodeTable, tenant: str, now: float) -> Sequence[Verdict]:
    """No toleration lifts a rest, as many jobs tolerate every taint."""

    def compute() -> Sequence[Verdict]:
        is_open = np.ones(nodes.size, np.bool_)
        for row, rests in nodes.rests.items():
            is_open[row] = not any(each.keeps_out(tenant, now) for each in rests)
        return () if is_open.all() else (Verdict(is_open, "node(s) were rested for refusing pods"),)

    ends = nodes.until_changed("rests' ends", lambda: sorted(e.until for e in _every_rest(nodes)))
    return nodes.until_changed(("rests", tenant, bisect(ends, now)), compute)


def _is_pinned(pod: Pod) -> bool:
    """As a DaemonSet's pod is, which may be the very device plugin that the node lacks."""
    required = pod.spec.node_affinity.required
    terms = required.node_selector_terms if required else ()
    names = {
        next((each.values for each in term.match_fields if each.operator == "In"), None)
        for term in terms
    }
    return len(names) == 1 and None not in names


def _cordons(nodes: NodeTable) -> Sequence[Verdict]:
    is_open: Mask = nodes.numbers("cordoned", lambda node: node.cordoned) == 0
    return () if is_open.all() else (Verdict(is_open, "node(s) were unschedulable"),)
