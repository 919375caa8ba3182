"""`kube.affinity` and `kube.scores.affinity`: the node selector and node affinity."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from policysched._model import (
    Change,
    Cluster,
    Event,
    Floats,
    Mask,
    Node,
    NodeSelector,
    NodeTable,
    Pod,
    Requirement,
    Selector,
)
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict

_DEMANDS = {"In": "", "NotIn": "anything but ", "Gt": "more than ", "Lt": "less than "}


class NodeAffinity(FilterPlugin):
    name = "affinity"
    reads_only_node = True
    wakes_on = frozenset({Change.NODE_LABELS})

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        mask = selected_nodes(attempt.nodes, attempt.pod)
        if mask is None:
            return ()
        verdict = Verdict(mask, "node(s) didn't match Pod's node affinity/selector")
        names = _only_names(attempt.pod.spec.node_affinity.required)
        if names is None:
            return (verdict,)
        if not names:
            return (Verdict(False, "pod affinity terms conflict"),)
        named = attempt.nodes.name_column().among(names)
        reason = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
        return (Verdict(named, reason, first=True), verdict)

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        mask = selected_nodes(cluster.nodes, pod)
        return mask is None or bool(mask[event.node_row])

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        spec = attempt.pod.spec
        yield from _unmet_labels(spec.node_selector.requirements, node)
        required = spec.node_affinity.required
        if required is None or attempt.nodes.matching(required)[row]:
            return
        terms = [
            [
                *_unmet_labels(term.match_expressions, node),
                *(
                    _unmet("name", node.name, e)
                    for e in term.match_fields
                    if not e.accepts(node.name)
                ),
            ]
            for term in required.node_selector_terms
            if term.can_match
        ]
        yield from min(
            terms, key=len, default=["no term of the pod's node affinity can match a node"]
        )


class NodeAffinityScore:
    name = "scores.affinity"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        nodes, preferred = attempt.nodes, attempt.pod.spec.node_affinity.preferred
        if not preferred:
            return 0.0

        def compute() -> Floats:
            weights = np.zeros(nodes.size)
            for term in preferred:
                weights += term.weight * nodes.matching_term(term.preference)
            return weights

        weights = nodes.until_changed(("preferred", preferred), compute)
        most = (weights * among).max()
        return np.floor(100 * weights / most) if most else 0.0


def selected_nodes(nodes: NodeTable, pod: Pod) -> Mask | None:
    """None where the pod asks for nothing."""
    return nodes_allowed(nodes, pod.spec.node_selector, pod.spec.node_affinity.required)


def nodes_allowed(
    nodes: NodeTable, selector: Selector, required: NodeSelector | None
) -> Mask | None:
    if required is None:
        return nodes.selected_by(selector) if selector.requirements else None
    return nodes.selected_by(selector) & nodes.matching(required)


def _only_names(required: NodeSelector | None) -> set[str] | None:
    """The nodes that the terms name, if every term does. DaemonSets' pods look like this."""
    if required is None or not required.node_selector_terms:
        return None
    names: set[str] = set()
    for term in required.node_selector_terms:
        demanded = [
            set(each.values or ())
            for each in term.match_fields
            if each.key == "metadata.name" and each.operator == "In"
        ]
        if not demanded:
            return None
        names |= set.intersection(*demanded)
    return names


def _unmet_labels(requirements: Iterable[Requirement], node: Node) -> Iterator[str]:
    for each in requirements:
        if not each.accepts(value := node.labels.get(each.key)):
            yield _unmet(f'labels["{each.key}"]', value, each)


def _unmet(subject: str, value: str | None, requirement: Requirement) -> str:
    fact = f"{subject} is " + ("missing" if value is None else f'"{value}"')
    if requirement.operator not in _DEMANDS:
        return fact if value is None else f"{fact}, needs to be missing"
    wanted = " or ".join(f'"{each}"' for each in requirement.values or ())
    return f"{fact}, needs {_DEMANDS[requirement.operator]}{wanted}"
