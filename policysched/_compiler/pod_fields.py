"""The fields of `pod`, and the same ones of `p`: of one placed pod, or of all as a column."""

from collections.abc import Callable
from math import nan
from operator import attrgetter
from typing import NamedTuple

from policysched._compiler.scope import (
    MILLI,
    NUMERIC,
    Evaluate,
    Scope,
    Value,
    milliseconds,
    missing,
    resource_of,
)
from policysched._compiler.strings import Lifted
from policysched._language import Field, Type
from policysched._model import AssignedPod, Cluster, Coded, Pod, Toleration

_PLAIN: dict[str, Callable[[Pod], Value]] = {
    "name": attrgetter("name"),
    "namespace": attrgetter("namespace"),
    "schedulerName": attrgetter("spec.scheduler_name"),
    "serviceAccountName": lambda pod: pod.spec.service_account_name or "default",
    "priority": lambda pod: pod.spec.priority * MILLI,
    "priorityClassName": lambda pod: pod.spec.priority_class_name or None,
    "qos": attrgetter("resources.qos"),
    "owner.kind": lambda pod: pod.owner.kind if pod.owner else None,
    "owner.name": lambda pod: pod.owner.name if pod.owner else None,
    "ready": attrgetter("ready"),
    "terminating": attrgetter("terminating"),
}


class _Keyed(NamedTuple):
    """A field with a key: what of the pod it searches, and how."""

    holder: Callable[[Pod], Value]
    look_up: Callable[[Value, str], Value]


def _tolerates(tolerations: tuple[Toleration, ...], key: str) -> bool:
    return any(each.key in ("", key) for each in tolerations)


_KEYED = {
    "labels": _Keyed(attrgetter("labels"), dict.get),
    "annotations": _Keyed(attrgetter("annotations"), dict.get),
    "tolerates": _Keyed(attrgetter("spec.tolerations"), _tolerates),
}


def own_field(field: Field, name: str, key: Evaluate) -> Evaluate:
    if holder := own_holder(name):
        look_up = Lifted(_KEYED[name].look_up if name in _KEYED else dict.get, field.type)
        return lambda scope: look_up(holder(scope), key(scope))
    if name == "gang":
        return lambda scope: scope.attempt.gang.name
    if name == "age":
        return lambda scope: milliseconds(scope.attempt.now) - _created(scope.attempt.pod)
    read = _reader(field, name)
    return lambda scope: read(scope.attempt.pod)


def own_holder(name: str) -> Evaluate | None:
    """For a field of `pod` that takes a key, all that the key could find."""
    if name == "namespaceLabels":
        return lambda scope: scope.attempt.cluster.namespace_labels(scope.attempt.pod.namespace)
    if name in _KEYED:
        holder = _KEYED[name].holder
        return lambda scope: holder(scope.attempt.pod)
    return None


def other_field(field: Field, name: str, key: Evaluate) -> Evaluate:
    if name in _KEYED:
        return _other_keyed(name, field.type, key)
    match name:
        case "namespaceLabels":
            return _other_namespace_label(key)
        case "node.labels":
            return _other_node_label(key)
        case "gang":
            return _other("gang", field.type, attrgetter("gang"))
        case "age":
            created = _other("created", field.type, lambda each: _created(each.pod))
            return lambda scope: milliseconds(scope.attempt.now) - created(scope)
    read = _reader(field, name)
    column = name if field.key is None else (name, resource_of(field))
    return _other(column, field.type, lambda each: read(each.pod))


def _created(pod: Pod) -> float:
    return milliseconds(pod.created)


def _reader(field: Field, name: str) -> Callable[[Pod], Value]:
    if name in _PLAIN:
        return _PLAIN[name]
    names, factor = resource_of(field)

    def requested(pod: Pod) -> float:
        charges = pod.resources.charges
        return factor * sum([charges.get(each, 0) for each in names])

    def limit(pod: Pod) -> float:
        limits = [pod.resources.limits[each] for each in names if each in pod.resources.limits]
        return factor * sum(limits) if limits else nan

    return {"requests": requested, "limits": limit}[name]


def _other(column: object, of: Type, read: Callable[[AssignedPod], Value]) -> Evaluate:
    return lambda scope: _read_other(scope, column, of, read)


def _read_other(
    scope: Scope, column: object, of: Type, read: Callable[[AssignedPod], Value]
) -> Value:
    if scope.other is not None:
        return read(scope.other.assigned)
    pods, key = scope.attempt.cluster.pods, ("p", column)
    if of is Type.BOOL:
        return pods.numbers(key, read) != 0
    return pods.numbers(key, read) if of in NUMERIC else pods.coded(key, read)


def _other_keyed(name: str, of: Type, key: Evaluate) -> Evaluate:
    holder, look_up = _KEYED[name]
    lifted = Lifted(look_up, of)

    def evaluate(scope: Scope) -> Value:
        wanted, pods = key(scope), scope.attempt.cluster.pods
        if wanted is None:
            return missing(of)
        if scope.other is not None:
            return look_up(holder(scope.other.assigned.pod), wanted)
        if type(wanted) is Coded:
            return lifted(pods.coded(("p", name), lambda each: holder(each.pod)), wanted)
        if name == "labels":
            return pods.label(wanted)
        return _read_other(scope, (name, wanted), of, lambda p: look_up(holder(p.pod), wanted))

    return evaluate


def _other_namespace_label(key: Evaluate) -> Evaluate:
    # The version is an argument so that no answer is remembered past a change of namespace.
    def label(namespace: str, wanted: str, cluster: Cluster, _version: int) -> str | None:
        return cluster.namespace_labels(namespace).get(wanted)

    lifted = Lifted(label, Type.STRING)

    def evaluate(scope: Scope) -> Value:
        cluster = scope.attempt.cluster
        if scope.other is not None:
            return cluster.namespace_labels(scope.other.assigned.pod.namespace).get(key(scope))
        version = cluster.record_version("Namespace")
        return lifted(cluster.pods.namespaces(), key(scope), cluster, version)

    return evaluate


def _other_node_label(key: Evaluate) -> Evaluate:
    lifted = Lifted(dict.get, Type.STRING)

    def evaluate(scope: Scope) -> Value:
        wanted, nodes = key(scope), scope.attempt.nodes
        if scope.other is not None:
            node = nodes.items[scope.other.node_row]
            return None if node is None else node.labels.get(wanted)
        node_rows = scope.attempt.cluster.pods.node_rows
        if type(wanted) is Coded:
            maps = nodes.coded(("node", "labels"), attrgetter("labels"))
            return lifted(maps.at(node_rows), wanted)
        return None if wanted is None else nodes.label(wanted).at(node_rows)

    return evaluate
