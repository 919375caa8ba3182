"""Kubernetes' own filters on one node, in words. The plugins decide; this only finds the values."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from policysched._explain.values import show_apart
from policysched._language import Type
from policysched._model import ANY_ADDRESS, GPU_RESOURCES, Floats, Node, Pod, Requirement, Selector
from policysched._plugins import (
    Attempt,
    Filter,
    constraints_of,
    contributing,
    matching_pods,
    required_terms,
    selects,
)

_SHORT_NAMES = {"ephemeral-storage": "storage", GPU_RESOURCES[0]: "gpu"}
_DEMANDS = {"In": "", "NotIn": "anything but ", "Gt": "more than ", "Lt": "less than "}


def why_refused(rule: Filter, attempt: Attempt, row: int) -> str:
    node = attempt.nodes.items[row]
    assert node is not None
    failed = [
        test.reason
        for test in rule.verdicts(attempt)
        if not (test.passes if isinstance(test.passes, bool) else test.passes[row])
    ]
    describe = _DESCRIBERS.get(rule.name.removeprefix("kubernetes/"))
    found = list(describe(attempt, node, row)) if describe else []
    return "; and ".join(found or (each.removeprefix("node(s) ") for each in dict.fromkeys(failed)))


def shortfall(attempt: Attempt) -> Floats:
    """By node, the shares of the pod's requests that are not free."""
    short = np.zeros(attempt.nodes.size)
    for resource, amount in {"pods": 1, **attempt.pod.requests}.items():
        short += np.maximum(1 - attempt.view.free(resource) / float(amount), 0)
    return short


def _resources(attempt: Attempt, node: Node, row: int) -> Iterator[str]:
    for resource, amount in {**attempt.pod.requests, "pods": 1}.items():
        if (free := attempt.view.free(resource)[row]) < amount:
            scale = 1000 if resource == "cpu" else 1
            sized = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
            have, need = show_apart(
                float(free) / scale, amount / scale, Type.BYTES if sized else Type.NUMBER
            )
            name = _SHORT_NAMES.get(resource, resource)
            field = f".{name}" if name.isalpha() else f'["{name}"]'
            yield f"free{field} is {have}, needs {need}"


def _cordon(attempt: Attempt, node: Node, row: int) -> Iterator[str]:
    yield "it is cordoned"


def _taints(attempt: Attempt, node: Node, row: int) -> Iterator[str]:
    for taint in node.taints:
        tolerated = any(each.tolerates(taint) for each in attempt.pod.spec.tolerations)
        if not tolerated and taint.effect != "PreferNoSchedule":
            pair = f"{taint.key}={taint.value}" if taint.value else taint.key
            yield f"taint {pair}:{taint.effect} is not tolerated"


def _affinity(attempt: Attempt, node: Node, row: int) -> Iterator[str]:
    spec = attempt.pod.spec
    yield from _unmet_labels(spec.node_selector.requirements, node)
    required = spec.node_affinity.required
    if required is None or attempt.nodes.matching(required)[row]:
        return
    terms = [
        [
            *_unmet_labels(term.match_expressions, node),
            *(_unmet("name", node.name, e) for e in term.match_fields if not e.accepts(node.name)),
        ]
        for term in required.node_selector_terms
        if term.can_match
    ]
    yield from min(terms, key=len, default=["no term of the pod's node affinity can match a node"])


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


def _ports(attempt: Attempt, node: Node, row: int) -> Iterator[str]:
    neighbours = _pods_seen(attempt, row, None)
    for port in attempt.pod.spec.ports:
        holders = (
            pod
            for pod in neighbours
            for held in pod.spec.ports
            if (held.protocol, held.port) == (port.protocol, port.port)
            and (held.address == port.address or ANY_ADDRESS in (held.address, port.address))
        )
        if holder := next(holders, None):
            yield f"host port {port.port}/{port.protocol} is taken by {holder.full_name}"


def _spread(attempt: Attempt, node: Node, row: int) -> Iterator[str]:
    constraints = constraints_of(attempt.pod, hard=True)
    keys = tuple(each.topology_key for each in constraints)
    if absent := [key for key in keys if key not in node.labels]:
        yield f'labels["{absent[0]}"] is missing, and the pod spreads over it'
        return
    for each in constraints:
        key, counted = each.topology_key, contributing(attempt, each, keys)
        column, tally = attempt.nodes.label(key), matching_pods(attempt, each.selector)
        here = int(tally.only_on(counted).in_domain(column)[row])
        counts = tally.only_on(counted).by_domain(column)
        counts[column.codes[row]] = here
        domains = np.unique(column.codes[counted])
        least = int(counts[domains].min()) if len(domains) >= each.min_domains else 0
        skew = here + bool(each.selector and each.selector.matches(attempt.pod.labels)) - least
        if skew > each.max_skew:
            yield (
                f"skew would be {skew}, needs at most {each.max_skew}: {key}={node.labels[key]} "
                f"has {here} such pod{'s' * (here != 1)}, the emptiest has {least}"
            )


def _pod_affinity(attempt: Attempt, node: Node, row: int) -> Iterator[str]:
    pod, cluster = attempt.pod, attempt.cluster
    for term in required_terms(pod, repels=False):
        key = term.topology_key
        if key not in node.labels:
            yield f'labels["{key}"] is missing, and the pod\'s affinity needs it'
        elif not any(selects(term, each, cluster) for each in _pods_seen(attempt, row, key)):
            yield f"{key}={node.labels[key]} has no pod with {_selector(term.selector)}, needs one"
    theirs = [each for each in cluster.pods.terms_about(pod.labels) if selects(each, pod, cluster)]
    for term in dict.fromkeys([*required_terms(pod, repels=True), *theirs]):
        key = term.topology_key
        if not term.repels or term.weight is not None or key not in node.labels:
            continue
        for other in _pods_seen(attempt, row, key):
            avoids = term in pod.spec.pod_terms and selects(term, other, cluster)
            if avoids or (term in theirs and term in other.spec.pod_terms):
                how = "which this pod avoids" if avoids else "which avoids this pod"
                yield f"{key}={node.labels[key]} has {other.full_name}, {how}"
                break


def _selector(selector: Selector | None) -> str:
    terms = [
        f"{each.key}={each.values[0]}"
        if each.operator == "In" and each.values and len(each.values) == 1
        else f"{each.key} {each.operator} {','.join(each.values or ())}".rstrip()
        for each in (selector.requirements if selector else ())
    ]
    return ", ".join(terms) or "its selector's labels"


def _pods_seen(attempt: Attempt, row: int, key: str | None) -> list[Pod]:
    """On the node, or in its domain of a label."""
    pods = attempt.cluster.pods
    rows = np.flatnonzero(pods.node_rows == row)
    rows = rows[attempt.view.on_their_nodes(rows)]
    if key is not None:
        codes = attempt.nodes.label(key).codes
        beside = (codes.take(pods.node_rows) == codes[row]) & pods.counted
        rows = np.union1d(rows, np.flatnonzero(beside))
    return [pods.assigned(each).pod for each in rows.tolist()]


_DESCRIBERS: dict[str, Callable[[Attempt, Node, int], Iterator[str]]] = {
    "schedulable": _cordon,
    "taints": _taints,
    "affinity": _affinity,
    "ports": _ports,
    "resources": _resources,
    "spread": _spread,
    "podAffinity": _pod_affinity,
}
