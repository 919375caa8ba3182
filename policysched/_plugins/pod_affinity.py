"""`kube.podAffinity` and `kube.scores.podAffinity`."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce

import numpy as np

from policysched._model import (
    Change,
    Cluster,
    Event,
    Floats,
    Mask,
    Node,
    Pod,
    PodTerm,
    Rows,
    Selector,
    View,
)
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict

_WEIGHT_OF_REQUIRED = 1  # kube-scheduler's default hardPodAffinityWeight


class PodAffinity(FilterPlugin):
    name = "podAffinity"
    wakes_on = frozenset(
        {
            Change.POD_PLACED,
            Change.POD_GONE,
            Change.POD_RELABELLED,
            Change.NODE_LABELS,
            Change.NODE_REMOVED,
            Change.NAMESPACE,
        }
    )

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        pod, cluster = attempt.pod, attempt.cluster
        verdicts = []
        if pod.spec.pod_terms:
            if attracting := required_terms(pod, repels=False):
                reason = "node(s) didn't match pod affinity rules"
                verdicts.append(Verdict(_beside(attempt, attracting), reason))
            for term in required_terms(pod, repels=True):
                clear = _neighbours(attempt, term, _matching(cluster, term)) == 0
                reason = "node(s) didn't match pod anti-affinity rules"
                verdicts.append(Verdict(clear, reason, resolvable=True))
        for term in _terms_about(attempt):
            if term.repels and term.weight is None:
                clear = _neighbours(attempt, term, cluster.pods.traits.rows(term)) == 0
                reason = "node(s) didn't satisfy existing pods anti-affinity rules"
                verdicts.append(Verdict(clear, reason, resolvable=True))
        return verdicts

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        if not event.pods:
            return True
        attracting = required_terms(pod, repels=False)
        for other in event.pods:
            # A companion that leaves can help too: the pod may then be the first of its kind.
            if attracting and all(selects(term, other, cluster) for term in attracting):
                return True
            if event.change is not Change.POD_PLACED and (
                repels(pod, other, cluster) or repels(other, pod, cluster)
            ):
                return True
        return False

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return bool(pod.spec.pod_terms)

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        pod = attempt.pod
        return (pod.namespace, pod.labels) if pod.spec.pod_terms or _terms_about(attempt) else None

    def member_keys(self, members: Sequence[Pod], cluster: Cluster) -> Sequence[Hashable] | None:
        terms = {term for pod in members for term in pod.spec.pod_terms}
        terms.update(term for pod in members for term in cluster.pods.terms_about(pod.labels))
        return label_values(members, [term.selector for term in terms])

    def order_matters(self, pod: Pod, members: Sequence[Pod], cluster: Cluster) -> bool:
        return bool(required_terms(pod, repels=False))

    def capacity(self, alike: Sequence[Pod], view: View) -> Floats | None:
        pod, cluster = alike[0], view.cluster
        one_each = [
            cluster.nodes.label(term.topology_key).present()
            for term in required_terms(pod, repels=True)
            if selects(term, pod, cluster)
        ]
        return np.where(np.any(one_each, axis=0), 1, np.inf) if one_each else None

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        pod, cluster = attempt.pod, attempt.cluster
        for term in required_terms(pod, repels=False):
            key = term.topology_key
            if key not in node.labels:
                yield f'labels["{key}"] is missing, and the pod\'s affinity needs it'
            elif not any(
                selects(term, each, cluster) for each in attempt.view.pods_around(row, key)
            ):
                wanted = _selector(term.selector)
                yield f"{key}={node.labels[key]} has no pod with {wanted}, needs one"
        theirs = [
            each for each in cluster.pods.terms_about(pod.labels) if selects(each, pod, cluster)
        ]
        for term in dict.fromkeys([*required_terms(pod, repels=True), *theirs]):
            key = term.topology_key
            if not term.repels or term.weight is not None or key not in node.labels:
                continue
            for other in attempt.view.pods_around(row, key):
                avoids = term in pod.spec.pod_terms and selects(term, other, cluster)
                if avoids or (term in theirs and term in other.spec.pod_terms):
                    how = "which this pod avoids" if avoids else "which avoids this pod"
                    yield f"{key}={node.labels[key]} has {other.full_name}, {how}"
                    break


class PodAffinityScore:
    name = "scores.podAffinity"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        cluster = attempt.cluster
        own = [term for term in attempt.pod.spec.pod_terms if term.weight is not None]
        theirs = [t for t in _terms_about(attempt) if t.weight is not None or not t.repels]
        if not (own or theirs):
            return 0.0
        raw = np.zeros(attempt.nodes.size)
        for term in own:
            raw += _signed_weight(term) * _neighbours(attempt, term, _matching(cluster, term))
        for term in theirs:
            raw += _signed_weight(term) * _neighbours(attempt, term, cluster.pods.traits.rows(term))
        compared = raw[among]
        if not len(compared) or (low := compared.min()) == (high := compared.max()):
            return 0.0
        scores: Floats = np.floor(100 * ((raw - low) / (high - low)))
        return scores


def required_terms(pod: Pod, *, repels: bool) -> list[PodTerm]:
    return [term for term in pod.spec.pod_terms if term.weight is None and term.repels == repels]


def selects(term: PodTerm, pod: Pod, cluster: Cluster) -> bool:
    return term.matches(pod.namespace, cluster.namespace_labels(pod.namespace), pod.labels)


def repels(pod: Pod, other: Pod, cluster: Cluster) -> bool:
    return any(selects(term, other, cluster) for term in required_terms(pod, repels=True))


def _signed_weight(term: PodTerm) -> int:
    weight = _WEIGHT_OF_REQUIRED if term.weight is None else term.weight
    return -weight if term.repels else weight


def _terms_about(attempt: Attempt) -> list[PodTerm]:
    """The placed pods' terms that select this pod."""
    pod, cluster = attempt.pod, attempt.cluster
    return [term for term in cluster.pods.terms_about(pod.labels) if selects(term, pod, cluster)]


def _matching(cluster: Cluster, term: PodTerm) -> Rows:
    rows = cluster.pods.selected_by(term.selector)
    namespaces = cluster.pods.namespaces().at(rows)
    wanted = namespaces.among(term.namespaces)
    if (selector := term.namespace_selector) is not None:
        wanted |= namespaces.map(
            (selector, cluster.record_version("Namespace")),
            lambda name: selector.matches(cluster.namespace_labels(name)),
            np.bool_,
        )
    return rows[wanted]


def _neighbours(attempt: Attempt, term: PodTerm, rows: Rows) -> Floats:
    return attempt.view.tally(rows).in_domain(attempt.nodes.label(term.topology_key))


def _beside(attempt: Attempt, terms: list[PodTerm]) -> Mask:
    """Only a pod that matches all the terms counts for any of them."""
    cluster = attempt.cluster
    rows = reduce(np.intersect1d, [_matching(cluster, term) for term in terms])
    tally = attempt.view.tally(rows)
    columns = [attempt.nodes.label(term.topology_key) for term in terms]
    mask: Mask = np.all([tally.in_domain(column) > 0 for column in columns], axis=0)
    if all(selects(term, attempt.pod, cluster) for term in terms):
        has_key = [column.present() for column in columns]
        is_first = tally.only_on(reduce(np.logical_or, has_key)).in_cluster() == 0
        mask |= reduce(np.logical_and, has_key) & is_first
    return mask


def _selector(selector: Selector | None) -> str:
    terms = [
        f"{each.key}={each.values[0]}"
        if each.operator == "In" and each.values and len(each.values) == 1
        else f"{each.key} {each.operator} {','.join(each.values or ())}".rstrip()
        for each in (selector.requirements if selector else ())
    ]
    return ", ".join(terms) or "its selector's labels"


def label_values(
    pods: Sequence[Pod], selectors: Iterable[Selector | None], also: Iterable[str] = ()
) -> Sequence[Hashable] | None:
    """Each pod's values for the labels that the selectors read. An index label is rarely one."""
    keys = {each.key for selector in selectors if selector for each in selector.requirements}
    keys.update(also)
    return [tuple(map(pod.labels.get, keys)) for pod in pods] if keys else None
