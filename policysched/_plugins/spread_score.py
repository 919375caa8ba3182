"""`kube.scores.spread`: soft topology spread constraints, the pod's own or the default ones."""

import math
from collections.abc import Hashable

import numpy as np

from policysched._model import (
    Cluster,
    Coded,
    Floats,
    Mask,
    Pod,
    Selecting,
    Selector,
    Spread,
    marks_needed_by,
    marks_of,
)
from policysched._plugins.protocols import Attempt
from policysched._plugins.spread import constraints_of, contributing, having_keys, matching_pods

_HOSTNAME = "kubernetes.io/hostname"
_DEFAULT_SKEWS = {_HOSTNAME: 3, "topology.kubernetes.io/zone": 5}
_SPREADING_OWNERS = {
    ("v1", "ReplicationController"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
}


class SpreadScore:
    name = "scores.spread"

    def __init__(self, *, with_defaults: bool) -> None:
        self._with_defaults = with_defaults

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        pod = attempt.pod
        if pod.spec.spread:
            constraints = constraints_of(pod, hard=False)
            needed_keys = tuple(each.topology_key for each in constraints)
        else:
            constraints = _defaults(attempt.cluster, pod) if self._with_defaults else []
            needed_keys = ()
        if not constraints:
            return 0.0
        scored = among & having_keys(attempt.nodes, needed_keys)
        if not scored.any():
            return 0.0
        raw = np.zeros(attempt.nodes.size)
        for constraint in constraints:
            raw += _crowding(attempt, constraint, needed_keys, scored)
        raw = np.floor(raw + 0.5)
        compared = raw[scored]
        low, high = compared.min(), compared.max()
        scores: Floats = scored * (np.floor(100 * (high + low - raw) / high) if high else 100.0)
        return scores


def _crowding(attempt: Attempt, constraint: Spread, keys: tuple[str, ...], scored: Mask) -> Floats:
    column = attempt.nodes.label(constraint.topology_key)
    if constraint.topology_key == _HOSTNAME:
        counts = matching_pods(attempt, constraint.selector).shared
        domain_count = np.count_nonzero(scored)
    else:
        # Upstream reads an absent label as an empty one when it counts, but not when it scores.
        merged = Coded(column.codes * ~column.among(("",)), column.dictionary)
        tally = matching_pods(attempt, constraint.selector, contributing(attempt, constraint, keys))
        counts = tally.by_domain(merged).take(merged.codes)
        domain_count = np.count_nonzero(np.bincount(merged.codes[scored]))
    return (counts * math.log(domain_count + 2) + (constraint.max_skew - 1)) * column.present()


def _defaults(cluster: Cluster, pod: Pod) -> list[Spread]:
    selector = cluster.until_changed(
        "Service", (pod.namespace, pod.labels), lambda: _selector_of_services(cluster, pod)
    )
    if pod.owner and (pod.owner.api_version, pod.owner.kind) in _SPREADING_OWNERS:
        owner = cluster.record(pod.owner.kind, Selecting, pod.owner.name, pod.namespace)
        if owner and owner.selector:
            if owner.kind == "ReplicationController":  # its labels replace the Services'
                keys = {each.key for each in owner.selector.requirements}
                selector = Selector(tuple(r for r in selector.requirements if r.key not in keys))
            selector &= owner.selector
    if not selector.requirements:
        return []
    return [Spread(key, skew, selector) for key, skew in _DEFAULT_SKEWS.items()]


def _selector_of_services(cluster: Cluster, pod: Pod) -> Selector:
    by_mark = cluster.until_changed(
        "Service", pod.namespace, lambda: _service_selectors(cluster, pod.namespace)
    )
    selector = Selector()
    for mark in marks_of(pod.labels):
        for each in by_mark.get(mark, ()):
            if each.matches(pod.labels):
                selector &= each
    return selector


def _service_selectors(cluster: Cluster, namespace: str) -> dict[Hashable, list[Selector]]:
    by_mark: dict[Hashable, list[Selector]] = {}
    for service in cluster.records("Service", Selecting, namespace).values():
        if service.selector:
            for mark in marks_needed_by(service.selector):
                by_mark.setdefault(mark, []).append(service.selector)
    return by_mark
