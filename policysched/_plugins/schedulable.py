"""`kube.schedulable`: cordoned nodes."""

from collections.abc import Iterator, Sequence

from policysched._model import (
    Change,
    Cluster,
    Event,
    Mask,
    Node,
    NodeTable,
    Pod,
    Taint,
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
        if verdicts and any(each.tolerates(_CORDON) for each in attempt.pod.spec.tolerations):
            return ()
        return verdicts

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        node = cluster.nodes.items[event.node_row]
        return node is not None and not node.cordoned

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        yield "it is cordoned"


def _cordons(nodes: NodeTable) -> Sequence[Verdict]:
    is_open: Mask = nodes.numbers("cordoned", lambda node: node.cordoned) == 0
    return () if is_open.all() else (Verdict(is_open, "node(s) were unschedulable"),)
