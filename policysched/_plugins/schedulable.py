"""`kube.schedulable`: cordoned and rested nodes."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from policysched._model import (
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
        if nodes.rests and (rests := _rests_against(attempt)):
            is_open = np.ones(nodes.size, np.bool_)
            is_open[list(rests)] = False
            return (*verdicts, Verdict(is_open, "node(s) were rested for refusing pods"))
        return verdicts

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        node = cluster.nodes.items[event.node_row]
        return node is not None and (not node.cordoned or _tolerates_cordon(pod))

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        """Tenants stay in one class until one of them has a rest of its own."""
        if not (rests := attempt.nodes.rests):
            return None
        tenant = tenant_of(attempt.pod.namespace, attempt.standing.queue)
        return tenant if any(e.tenant == tenant for own in rests.values() for e in own) else None

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        if node.cordoned and not _tolerates_cordon(attempt.pod):
            yield "it is cordoned"
        if rest := _rests_against(attempt).get(row):
            yield rest.sentence()


def _tolerates_cordon(pod: Pod) -> bool:
    return any(each.tolerates(_CORDON) for each in pod.spec.tolerations)


def _rests_against(attempt: Attempt) -> dict[int, Rest]:
    """By row, the one that ends last. No toleration lifts a rest, as many jobs tolerate all."""
    if _is_pinned(attempt.pod):
        return {}
    tenant, now = tenant_of(attempt.pod.namespace, attempt.standing.queue), attempt.now
    return {
        row: max(holding, key=lambda each: each.until)
        for row, rests in attempt.nodes.rests.items()
        if (holding := [e for e in rests if e.holds_at(now) and e.applies_to(tenant)])
    }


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
