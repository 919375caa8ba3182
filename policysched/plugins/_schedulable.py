"""`kube.schedulable`: cordoned nodes."""

from collections.abc import Sequence

from policysched.model._changes import Change, Event
from policysched.model._cluster import Cluster
from policysched.model._columns import Mask
from policysched.model._constraints import Taint
from policysched.model._node_table import NodeTable
from policysched.model._pod import Pod
from policysched.plugins._attempt import Attempt
from policysched.plugins._protocols import Verdict

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Schedulable:
    name = "schedulable"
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


def _cordons(nodes: NodeTable) -> Sequence[Verdict]:
    is_open: Mask = nodes.numbers("cordoned", lambda node: node.cordoned) == 0
    return () if is_open.all() else (Verdict(is_open, "node(s) were unschedulable"),)
