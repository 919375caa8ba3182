"""`kube.features`: the kubelet features that a pod needs, and that a node must declare."""

from collections.abc import Iterator, Sequence

import numpy as np

from policysched._model import Change, Cluster, Event, Node, Pod
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict


class DeclaredFeatures(FilterPlugin):
    name = "features"
    reads_only_node = True
    wakes_on = frozenset({Change.NODE_FEATURES})

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        if not (needed := attempt.pod.spec.node_features):
            return ()
        column = attempt.nodes.coded("features", lambda node: node.features)
        passes = column.map(needed, lambda declared: needed.issubset(declared or ()), np.bool_)
        return (Verdict(passes, "node(s) didn't match Pod's required features"),)

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        node = cluster.nodes.items[event.node_row]
        return node is not None and pod.spec.node_features <= node.features

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        missing = sorted(attempt.pod.spec.node_features - node.features)
        yield f"its status.declaredFeatures lacks {', '.join(missing)}"
