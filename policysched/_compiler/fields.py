"""Where each name of the language gets its value."""

from collections.abc import Callable
from datetime import UTC, datetime
from math import nan
from operator import attrgetter

from policysched._compiler.pod_fields import other_field, own_field
from policysched._compiler.scope import MILLI, Evaluate, Scope, Value, milliseconds, resource_of
from policysched._compiler.strings import Lifted
from policysched._language import Field, Type
from policysched._model import Coded, Mask, NodeTable, Taint
from policysched._plugins import FILTERS, SCORES, Attempt, passing


def _clock(scope: Scope) -> datetime:
    return datetime.fromtimestamp(scope.attempt.now, UTC)


def _node_age(scope: Scope) -> Value:
    created = scope.attempt.nodes.numbers("created, ms", lambda node: milliseconds(node.created))
    return milliseconds(scope.attempt.now) - created


def _taint_value(taints: tuple[Taint, ...], key: str) -> str | None:
    return next((taint.value for taint in taints if taint.key == key), None)


_PLAIN: dict[str, Evaluate] = {
    "node.name": lambda scope: scope.attempt.nodes.name_column(),
    "node.age": _node_age,
    "gang.size": lambda scope: scope.attempt.gang.size * MILLI,
    "gang.minAvailable": lambda scope: scope.attempt.gang.min_available * MILLI,
    "now.hour": lambda scope: _clock(scope).hour * MILLI,
    "now.weekday": lambda scope: _clock(scope).isoweekday() * MILLI,
}

_AMOUNTS: dict[str, Callable[[Attempt, str], Value]] = {
    "node.allocatable": lambda attempt, name: attempt.nodes.ledger(name).allocatable,
    "node.requested": lambda attempt, name: attempt.view.requested(name),
    "node.free": lambda attempt, name: attempt.view.free(name),
    "cluster.allocatable": lambda attempt, name: attempt.nodes.ledger(name).total_allocatable,
    "cluster.requested": lambda attempt, name: attempt.view.total_requested(name),
}


def compile_field(field: Field, key: Evaluate) -> Evaluate:
    if field.path in _PLAIN:
        return _PLAIN[field.path]
    if field.path in _AMOUNTS:
        return _amount(field)
    root, _, name = field.path.partition(".")
    match root:
        case "pod":
            return own_field(field, name, key)
        case "p":
            return other_field(field, name, key)
        case "kube":
            return _kube_filter(name) if field.type is Type.BOOL else _kube_score(name)
    return _node_map(name, key)


def _amount(field: Field) -> Evaluate:
    read = _AMOUNTS[field.path]
    (first, *rest), factor = resource_of(field)

    def evaluate(scope: Scope) -> Value:
        amount = read(scope.attempt, first) * factor
        for name in rest:
            amount = amount + read(scope.attempt, name) * factor
        return amount

    return evaluate


def _node_map(name: str, key: Evaluate) -> Evaluate:
    holder = attrgetter(name)
    look_up: Callable[[Value, str], Value] = _taint_value if name == "taints" else dict.get
    lifted = Lifted(look_up, Type.STRING)

    def column(nodes: NodeTable, wanted: str) -> Coded:
        if name == "labels":
            return nodes.label(wanted)
        return nodes.coded(("node", name, wanted), lambda node: look_up(holder(node), wanted))

    def evaluate(scope: Scope) -> Value:
        wanted, nodes = key(scope), scope.attempt.nodes
        if type(wanted) is Coded:
            return lifted(nodes.coded(("node", name), holder), wanted)
        return None if wanted is None else column(nodes, wanted)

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
