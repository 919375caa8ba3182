"""`kube.taints` and `kube.scores.taints`."""

from collections.abc import Iterator, Sequence

import numpy as np

from policysched._model import (
    Change,
    Cluster,
    Event,
    Floats,
    Mask,
    Node,
    NodeTable,
    Pod,
    Taint,
    Toleration,
)
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict

_FORBIDDING = ("NoSchedule", "NoExecute")
_DISCOURAGING = ("PreferNoSchedule",)
_COMPARISONS = {"Gt": "above", "Lt": "below"}


class Taints(FilterPlugin):
    name = "taints"
    reads_only_node = True
    wakes_on = frozenset({Change.NODE_TAINTS})

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        mask = tolerated_nodes(attempt.nodes, attempt.pod)
        return () if mask is None else (Verdict(mask, "node(s) had untolerated taint(s)"),)

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        node = cluster.nodes.items[event.node_row]
        return node is not None and not _count(node.taints, pod.spec.tolerations, _FORBIDDING)

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        for taint in node.taints:
            about = [each for each in attempt.pod.spec.tolerations if each.is_about(taint)]
            if taint.effect in _FORBIDDING and not any(each.tolerates(taint) for each in about):
                pair = f"{taint.key}={taint.value}" if taint.value else taint.key
                bounds = " or ".join(
                    f"{_COMPARISONS[each.operator]} {each.value}"
                    for each in about
                    if each.operator in _COMPARISONS
                )
                only = f", only a whole number {bounds}" if bounds else ""
                yield f"taint {pair}:{taint.effect} is not tolerated{only}"


class TaintScore:
    name = "scores.taints"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        counts = _untolerated(attempt.nodes, attempt.pod.spec.tolerations, _DISCOURAGING)
        if counts is None or not (most := (counts * among).max()):
            return 100.0
        scores: Floats = 100 - np.floor(100 * counts / most)
        return scores


def tolerated_nodes(nodes: NodeTable, pod: Pod) -> Mask | None:
    """None where that is every node."""
    tolerations = pod.spec.tolerations

    def compute() -> Mask | None:
        counts = _untolerated(nodes, tolerations, _FORBIDDING)
        return None if counts is None else counts == 0

    return nodes.until_changed(("tolerated", tolerations), compute)


def _untolerated(
    nodes: NodeTable, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]
) -> Floats | None:
    key = (tolerations, effects)

    def compute() -> Floats | None:
        rows = np.concatenate([nodes.taints.untolerated(tolerations, each) for each in effects])
        return np.bincount(rows, minlength=nodes.size).astype(np.float64) if len(rows) else None

    return nodes.until_changed(key, compute)


def _count(
    taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...], effects: tuple[str, ...]
) -> int:
    return sum(
        taint.effect in effects and not any(each.tolerates(taint) for each in tolerations)
        for taint in taints
    )
