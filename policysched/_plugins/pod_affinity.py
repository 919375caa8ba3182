"""`kube.podAffinity` and `kube.scores.podAffinity`."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from policysched._model import (
    Change,
    Cluster,
    Coded,
    Dictionary,
    Event,
    Floats,
    Mask,
    Newcomer,
    Node,
    Pod,
    PodTerm,
    Rows,
    Selection,
    Selector,
    Tally,
    TermIndex,
    View,
    marks_needed_by,
    marks_of,
    satisfying,
    signed_weight,
)
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict
from policysched._plugins.resources import shared_slots
from policysched._plugins.unplaced import Limit, Need, Unplaced, head_count, slots_by_domain


class PodAffinity(FilterPlugin):
    name = "podAffinity"
    wakes_on = frozenset(
        {
            Change.POD_PLACED,
            Change.POD_GONE,
            Change.POD_RELABELLED,
            Change.NODE_ADDED,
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
            if repelling := required_terms(pod, repels=True):
                clear = np.ones(attempt.nodes.size, np.bool_)
                for term in repelling:
                    if term.topology_key in attempt.nodes.label_keys():
                        clear &= _neighbours(attempt, term, _matching(cluster, term)) == 0
                reason = "node(s) didn't match pod anti-affinity rules"
                verdicts.append(Verdict(clear, reason, resolvable=True))
        if forbidding := _selecting(cluster.pods.forbidding_terms, pod, cluster):
            clear = _weight_around(attempt, forbidding) == 0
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

    def topics(self, attempt: Attempt) -> Collection[Hashable]:
        pod = attempt.pod
        sought = [("selected", *each) for term in _required(pod) for each in _sought_by(term)]
        return {*sought, *(("repelled", *each) for each in _found_by(pod))}

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Iterator[Hashable]:
        yield from (("selected", *each) for each in _found_by(other))
        for term in required_terms(other, repels=True):
            yield from (("repelled", *each) for each in _sought_by(term))

    def kinds_read(self, attempt: Attempt) -> Iterable[str]:
        pod = attempt.pod
        terms = (*pod.spec.pod_terms, *attempt.cluster.pods.forbidding_terms.about(pod.labels))
        selectors = (term.namespace_selector for term in terms if term.weight is None)
        return ("Namespace",) if any(each and each.requirements for each in selectors) else ()

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return bool(pod.spec.pod_terms)

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        pod = attempt.pod
        own, forbidding = _required(pod), _forbidding(pod, attempt.cluster)
        if not (own or forbidding):
            return None
        return (pod.namespace, forbidding, *(label_values([pod], [t.selector for t in own]) or ()))

    def member_keys(self, members: Sequence[Pod], cluster: Cluster) -> Sequence[Hashable] | None:
        terms = {term for pod in members for term in pod.spec.pod_terms}
        values = label_values(members, [term.selector for term in terms])
        forbidding = [_forbidding(pod, cluster) for pod in members]
        if not any(forbidding):
            return values
        return list(zip(forbidding, values, strict=True)) if values else forbidding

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

    def limits(self, gang: Sequence[Unplaced], view: View) -> Iterator[Limit]:
        nodes = view.cluster.nodes
        for term, members in self._apart(gang, view.cluster).items():
            slots = slots_by_domain(members, nodes.label(term.topology_key))
            yield Limit(members, float(slots[0] + np.count_nonzero(slots[1:])))
        for each in self._together(gang, view):
            column = nodes.label(each.topology_key)
            slots = slots_by_domain(each.members, column)
            if len(each.members) > 1:
                shared = shared_slots([(kind.pod, kind.slots) for kind in each.members], view)
                np.minimum(slots, Tally(shared, None).by_domain(column), out=slots)
            slots[0] = 0
            elsewhere = slots * ~each.open_domains
            best = np.sort(elsewhere)[::-1][: each.new_domains]
            # A member in a domain that is not yet open spends one of the new domains on it.
            loss = np.maximum(best[-1] - slots, 0) if len(best) else np.inf
            most = slots[each.open_domains].sum() + best.sum()
            most = most - np.where(each.open_domains, 0, loss)
            yield Limit(each.members, most.take(column.codes))

    def needs(
        self, gang: Sequence[Unplaced], spare: int, view: View, room: Floats
    ) -> Iterator[Need]:
        nodes = view.cluster.nodes
        for term, members in self._apart(gang, view.cluster).items():
            column = nodes.label(term.topology_key)
            eligible = np.any([each.slots > 0 for each in members], axis=0)
            has_room = np.zeros(len(column.dictionary), np.bool_)
            has_room[column.codes[eligible & (room > 0)]] = True
            has_room[0] = False
            rest = head_count(members) - spare - int(has_room.sum())
            yield Need(members, ~has_room.take(column.codes), rest)
        for each in self._together(gang, view):
            column, needed = nodes.label(each.topology_key), head_count(each.members) - spare
            if not each.new_domains:
                yield Need(each.members, each.open_domains.take(column.codes), needed)
            elif each.new_domains == 1 and not each.open_domains.any():
                yield Need(each.members, column.present(), needed, each.topology_key)

    def _apart(self, gang: Sequence[Unplaced], cluster: Cluster) -> dict[PodTerm, list[Unplaced]]:
        """By term, the members of which it allows one in each domain."""
        apart: dict[PodTerm, list[Unplaced]] = {}
        for members in gang:
            for term in dict.fromkeys(required_terms(members.pod, repels=True)):
                if self in members.plugins and selects(term, members.pod, cluster):
                    apart.setdefault(term, []).append(members)
        return apart

    def _together(self, gang: Sequence[Unplaced], view: View) -> Iterator["_Together"]:
        cluster = view.cluster
        by_terms: dict[tuple[PodTerm, ...], list[Unplaced]] = {}
        for members in gang:
            if self in members.plugins and (own := required_terms(members.pod, repels=False)):
                by_terms.setdefault(tuple(own), []).append(members)
        for terms, followers in by_terms.items():
            selected = [each for each in gang if all(selects(t, each.pod, cluster) for t in terms)]
            leaders = [each for each in selected if each not in followers]
            rows = reduce(np.intersect1d, [_matching(cluster, term) for term in terms])
            columns = {term.topology_key: cluster.nodes.label(term.topology_key) for term in terms}
            staying, present = view.tally(rows), View(cluster).tally(rows)
            # Where no pod matches, one that matches its own terms may go anywhere.
            may_be_first = len(leaders) < len(selected) and not any(
                staying.by_domain(column)[1:].any() for column in columns.values()
            )
            for key, column in columns.items():
                open_domains = present.by_domain(column) > 0
                open_domains[0] = False
                yield _Together(followers, key, open_domains, head_count(leaders) + may_be_first)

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
        for term in required_terms(pod, repels=True):
            if (key := term.topology_key) in node.labels:
                around = attempt.view.pods_around(row, key)
                if other := next((each for each in around if selects(term, each, cluster)), None):
                    yield f"{key}={node.labels[key]} has {other.full_name}, which this pod avoids"
        for selection in _selecting(cluster.pods.forbidding_terms, pod, cluster):
            if (key := selection.topology_key) in node.labels:
                owners = {cluster.pods.assigned(each).pod.uid for each in selection.rows.tolist()}
                around = attempt.view.pods_around(row, key)
                other = next((each for each in around if each.uid in owners), None)
                if other and not _avoids_in(pod, other, key, cluster):  # said already
                    yield f"{key}={node.labels[key]} has {other.full_name}, which avoids this pod"


class _Together(NamedTuple):
    """Members that need a matching pod in their domain."""

    members: Sequence[Unplaced]
    topology_key: str
    open_domains: Mask  # by code: those that have such a pod
    new_domains: int  # how many more the gang itself can open


class PodAffinityScore:
    name = "scores.podAffinity"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        cluster = attempt.cluster
        own = [term for term in attempt.pod.spec.pod_terms if term.weight is not None]
        theirs = _selecting(cluster.pods.scoring_terms, attempt.pod, cluster)
        if not (own or theirs):
            return 0.0
        raw = _weight_around(attempt, theirs)
        for term in own:
            if term.topology_key in attempt.nodes.label_keys():
                raw += signed_weight(term) * _neighbours(attempt, term, _matching(cluster, term))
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


def _avoids_in(pod: Pod, other: Pod, topology_key: str, cluster: Cluster) -> bool:
    terms = required_terms(pod, repels=True)
    return any(t.topology_key == topology_key and selects(t, other, cluster) for t in terms)


def _required(pod: Pod) -> list[PodTerm]:
    return [term for term in pod.spec.pod_terms if term.weight is None]


def _sought_by(term: PodTerm) -> Iterator[tuple[str | None, Hashable]]:
    """Every pod that the term selects is found by one of these. None is any namespace."""
    namespaces = term.namespaces if term.namespace_selector is None else (None,)
    return product(namespaces, marks_needed_by(term.selector))


def _found_by(pod: Pod) -> Iterator[tuple[str | None, Hashable]]:
    return product((pod.namespace, None), marks_of(pod.labels))


def _selecting(terms: TermIndex, pod: Pod, cluster: Cluster) -> list[Selection]:
    """The assigned pods' terms that select this pod, if any node has their topology key."""
    if not terms:
        return []
    newcomer = Newcomer(pod.namespace, cluster.namespace_labels(pod.namespace), pod.labels)
    return terms.selecting(newcomer, cluster.nodes.label_keys())


def _forbidding(pod: Pod, cluster: Cluster) -> frozenset[Hashable]:
    """Equal for pods that the assigned pods' anti-affinity keeps off the same nodes."""
    selections = _selecting(cluster.pods.forbidding_terms, pod, cluster)
    return frozenset((each.source, each.topology_key) for each in selections)


def _weight_around(attempt: Attempt, selections: Iterable[Selection]) -> Floats:
    """For each node, the weights of these terms, once for each pod in its domain that has them."""
    by_key: dict[str, list[Selection]] = {}
    for each in selections:
        by_key.setdefault(each.topology_key, []).append(each)
    total = np.zeros(attempt.nodes.size)
    for key, alike in by_key.items():
        rows = np.concatenate([each.rows for each in alike])
        weights = np.array([each.weight for each in alike]).repeat([len(e.rows) for e in alike])
        total += attempt.view.in_domain(rows, attempt.nodes.label(key), weights)
    return total


def _matching(cluster: Cluster, term: PodTerm) -> Rows:
    rows = cluster.pods.selected_by(term.selector)
    namespaces = cluster.pods.namespaces().at(rows)
    wanted = namespaces.among(term.namespaces)
    if term.namespace_selector is not None:
        selected = np.ones(len(rows), np.bool_)
        for each in term.namespace_selector.requirements:
            selected &= satisfying(_namespace_label(cluster, namespaces, each.key), each)
        wanted |= selected
    return rows[wanted]


def _namespace_label(cluster: Cluster, namespaces: Coded, key: str) -> Coded:
    """Worked out once for each key, however many selectors read it."""
    values = cluster.until_changed("Namespace", ("label", key), Dictionary)
    codes = namespaces.map(
        values, lambda name: values.encode(cluster.namespace_labels(name).get(key)), np.intp
    )
    return Coded(codes, values)


def _neighbours(attempt: Attempt, term: PodTerm, rows: Rows) -> Floats:
    return attempt.view.in_domain(rows, attempt.nodes.label(term.topology_key))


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
    in_order = sorted(keys)
    return [tuple(map(pod.labels.get, in_order)) for pod in pods] if keys else None
