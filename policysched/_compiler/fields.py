"""Turns a field's definition into a function that gives its value, or a column of values."""

from collections.abc import Callable, Hashable
from math import nan
from typing import Any

import numpy as np

from policysched._compiler.devices import compile_device_field
from policysched._compiler.scope import (
    MILLI,
    Evaluate,
    Scope,
    Value,
    missing,
    resource_name,
    resource_of,
)
from policysched._compiler.strings import Vectorized
from policysched._language import NUMERIC, Constant, Field, Type, fields
from policysched._model import Cluster, Coded, Mask, Table, over_all_pools
from policysched._plugins import FILTERS, SCORES, Attempt, hidden_requests, passing

_Read = Callable[[Any], Value]


def compile_field(field: Field, key: Evaluate) -> Evaluate:
    root, _, name = field.path.partition(".")
    definition = fields.FIELDS[field.path]
    if container := own_container(field):
        look_up = Vectorized(definition.look_up, field.type)
        return lambda scope: look_up(container(scope), key(scope))
    match definition:
        case fields.PluginField():
            return _kube_filter(name) if field.type is Type.BOOL else _kube_score(name)
        case fields.DeviceField():
            return compile_device_field(field, definition, key)
        case fields.ResourceField() if field.path == "node.free" and resource_name(field) == "gpu":
            return lambda scope: np.rint(scope.attempt.view.free_gpus() * MILLI)
        case fields.ResourceField():
            return _amount(field, definition.get)
        case fields.MetricField():
            metric = (False, resource_name(field))
            return lambda scope: scope.attempt.cluster.load.measured(metric).values
        case fields.QueueField():
            return _own_queue(field, definition)
        case fields.PreemptorField():
            read, absent = _in_thousandths(field, definition.get), missing(field.type)
            return lambda scope: absent if scope.preemptor is None else read(scope.preemptor)
        case fields.NamespaceField():
            return _other_namespace_look_up(definition, key)
        case fields.PodField(shape=fields.Shape.MAP | fields.Shape.METHOD):
            return _other_pod_look_up(field, definition, key)
        case fields.NodeField(shape=fields.Shape.MAP | fields.Shape.METHOD):
            return node_look_up(field, definition, key, by_pod=root == "p")
    value = _unkeyed(field, root)
    if definition.elapsed:
        return lambda scope: round(scope.attempt.now * MILLI) - value(scope)
    return value


def own_container(field: Field) -> Evaluate | None:
    """For a field of `pod` that takes a key, the whole map or list that the key is looked up in."""
    match fields.FIELDS[field.path] if field.path.startswith("pod.") else None:
        case fields.NamespaceField(get=of_namespace):
            return lambda scope: of_namespace(scope.attempt.cluster, scope.attempt.pod.namespace)
        case fields.PodField(shape=fields.Shape.MAP | fields.Shape.METHOD, get=get):
            return lambda scope: get(scope.attempt.pod)
    return None


def _unkeyed(field: Field, root: str) -> Evaluate:
    name = (field.path, resource_of(field)) if field.key else field.path
    match fields.FIELDS[field.path]:
        case fields.AttemptField(get=get):
            read = _in_thousandths(field, get)
            return lambda scope: read(scope.attempt)
        case fields.NodeField(get=get) if root == "node":
            read, column_of = _in_thousandths(field, get), _column_maker(field.type)
            return lambda scope: column_of(scope.attempt.nodes, name, read)
        case fields.PodField(get=get) if root == "pod":
            read = _in_thousandths(field, get)
            return lambda scope: read(scope.attempt.pod)
        case fields.PodField(get=get):
            read = _in_thousandths(field, get)
            return _other_pod(name, field.type, lambda assigned: read(assigned.pod))
        case fields.AssignedPodField(get=get):
            return _other_pod(name, field.type, _in_thousandths(field, get))
    raise NotImplementedError(f"nothing compiles this kind of field under `{root}`: {field.path}")


def _in_thousandths(field: Field, get: _Read) -> _Read:
    """Makes `get` return numbers as compiled expressions hold them."""
    definition = fields.FIELDS[field.path]
    if definition.shape is fields.Shape.RESOURCES:
        parts = resource_of(field).parts
        if_absent = nan if definition.optional else 0.0

        def total(source: object) -> Value:
            amounts, found = get(source), None
            for name, factor in parts:
                if name in amounts:
                    found = (found or 0) + amounts[name] * factor
            return if_absent if found is None else found

        return total
    if definition.elapsed:
        return lambda source: nan if (at := get(source)) is None else float(round(at * MILLI))
    if field.type in NUMERIC:
        return lambda source: nan if (number := get(source)) is None else number * MILLI
    return get


def _column_maker(of: Type) -> Callable[[Any, Hashable, _Read], Value]:
    """Takes a table, a name for the column, and how to read one row."""
    if of is Type.BOOL:
        return lambda table, name, read: table.numbers(name, read) != 0
    return Table.numbers if of in NUMERIC else Table.coded


def _amount(field: Field, get: Callable[[Attempt, str], Value]) -> Evaluate:
    (first, factor), *rest = resource_of(field).parts

    def evaluate(scope: Scope) -> Value:
        amount = get(scope.attempt, first) * factor
        for name, own_factor in rest:
            amount = amount + get(scope.attempt, name) * own_factor
        return amount

    return evaluate


def queue_reader(field: Field, definition: fields.QueueField) -> Callable[[Attempt, Value], Value]:
    """Gives the field's value for the named queue, or for None."""
    resource, absent = resource_name(field), missing(field.type)
    factor = resource_of(field).factor if field.key else MILLI

    def read(attempt: Attempt, queue: str | None) -> Value:
        value = None if queue is None else definition.get(attempt, queue, resource)
        if definition.by_pool and value is not None:
            value = over_all_pools(value, resource)
        if value is None:
            return absent
        if resource == "gpu" and definition.sums_pods:  # shares were rounded down
            return float(round(value * factor))
        return value * factor if field.type in NUMERIC else value

    return read


def _own_queue(field: Field, definition: fields.QueueField) -> Evaluate:
    read = queue_reader(field, definition)
    if not definition.sums_pods:
        return lambda scope: read(scope.attempt, scope.attempt.standing.queue)
    resource, factor = resource_name(field), resource_of(field).factor

    def evaluate(scope: Scope) -> Value:
        attempt, queue = scope.attempt, scope.attempt.standing.queue
        hidden = 0 if queue is None else hidden_requests(attempt.view, queue, resource)
        return read(attempt, queue) - hidden * factor

    return evaluate


def _other_pod(name: Hashable, of: Type, read: _Read) -> Evaluate:
    column_of = _column_maker(of)

    def evaluate(scope: Scope) -> Value:
        if scope.other is not None:
            return read(scope.other.assigned)
        return column_of(scope.attempt.cluster.pods, name, read)

    return evaluate


def _other_pod_look_up(field: Field, definition: fields.PodField, key: Evaluate) -> Evaluate:
    path, of, get, look_up = field.path, field.type, definition.get, definition.look_up
    look_up_each, column_of = Vectorized(look_up, of), _column_maker(of)

    def evaluate(scope: Scope) -> Value:
        wanted, pods = key(scope), scope.attempt.cluster.pods
        if wanted is None:
            return missing(of)
        if scope.other is not None:
            return look_up(get(scope.other.assigned.pod), wanted)
        if type(wanted) is Coded:
            return look_up_each(pods.coded(path, lambda each: get(each.pod)), wanted)
        # A label's column is kept while any pod has the key, so pods may not choose the keys.
        if path == "p.labels" and isinstance(field.key, Constant):
            return pods.label(wanted)  # selectors use the same column
        return column_of(pods, (path, wanted), lambda each: look_up(get(each.pod), wanted))

    return evaluate


def node_look_up(
    field: Field, definition: fields.NodeField, key: Evaluate, *, by_pod: bool
) -> Evaluate:
    """The column has a row for each node, or for each pod."""
    path, of = field.path.removeprefix("p."), field.type
    get, look_up = definition.get, definition.look_up
    look_up_each, column_of = Vectorized(look_up, of), _column_maker(of)

    def evaluate(scope: Scope) -> Value:
        wanted, nodes = key(scope), scope.attempt.nodes
        if wanted is None:
            return missing(of)
        if scope.other is not None:
            node = nodes.items[scope.other.node_row]
            return missing(of) if node is None else look_up(get(node), wanted)
        if type(wanted) is Coded:
            column = nodes.coded(path, get)
        elif path == "node.labels":
            column = nodes.label(wanted)  # selectors use the same column
        else:
            column = column_of(nodes, (path, wanted), lambda node: look_up(get(node), wanted))
        if by_pod:
            column = column.at(scope.attempt.cluster.pods.node_rows)
        return look_up_each(column, wanted) if type(wanted) is Coded else column

    return evaluate


def _other_namespace_look_up(definition: fields.NamespaceField, key: Evaluate) -> Evaluate:
    # Results are cached by argument, so the version keeps them from outliving a Namespace's edit.
    def label(namespace: str, wanted: str, cluster: Cluster, _version: int) -> str | None:
        return definition.get(cluster, namespace).get(wanted)

    label_of_each = Vectorized(label, Type.STRING)

    def evaluate(scope: Scope) -> Value:
        cluster = scope.attempt.cluster
        if scope.other is not None:
            return definition.get(cluster, scope.other.assigned.pod.namespace).get(key(scope))
        version = cluster.record_version("Namespace")
        return label_of_each(cluster.pods.namespaces(), key(scope), cluster, version)

    return evaluate


def _kube_filter(name: str) -> Evaluate:
    filters = (FILTERS[name],)
    return lambda scope: passing(scope.attempt, filters)


def _kube_score(name: str) -> Evaluate:
    score = SCORES[name]

    def evaluate(scope: Scope) -> Value:
        among = _allowed_by_kubernetes(scope.attempt) if scope.among is None else scope.among
        if not among.any():
            return nan
        values = score.values(scope.attempt, among) * MILLI
        return float(values) if isinstance(values, float) else values

    return evaluate


def _allowed_by_kubernetes(attempt: Attempt) -> Mask:
    return attempt.once(_allowed_by_kubernetes, lambda: passing(attempt, tuple(FILTERS.values())))
