"""Terse builders of placement constraints, and what the built-in rules make of a pod."""

from policysched._plugins import SCORES
from tests.support import objects
from tests.support.world import World

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def zoned(name, **fields):
    """The first letter of its name is its zone."""
    return objects.node(name, labels={ZONE: name[0]} | fields.pop("labels", {}), **fields)


def app(name, node=None, **fields):
    """Labelled `app` with its name, up to the first dash."""
    labels = {"app": name.partition("-")[0]} | fields.pop("labels", {})
    return objects.pod(name, node=node, labels=labels, **fields)


def term(name, key=ZONE, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}, **fields}


def near(*terms, weight=None):
    return {"podAffinity": _terms(terms, weight)}


def apart(*terms, weight=None):
    return {"podAntiAffinity": _terms(terms, weight)}


def spread(name, key=ZONE, *, skew=1, hard=True, **fields):
    when = "DoNotSchedule" if hard else "ScheduleAnyway"
    return term(name, key, maxSkew=skew, whenUnsatisfiable=when, **fields)


def feasible(cluster, pod):
    _, rows, _ = _ask(cluster, pod)
    return sorted(rows)


def scores(name, cluster, pod):
    """Maps each feasible node to what `kube.NAME` gives it."""
    attempt, rows, mask = _ask(cluster, pod)
    values = SCORES[name].values(attempt, mask) * mask
    return {node: values[row] for node, row in rows.items()}


def message(cluster, pod):
    (wait,) = World(*cluster, pod).run().waits.values()
    return wait.message


def _terms(terms, weight):
    if weight is None:
        return {REQUIRED: list(terms)}
    return {PREFERRED: [{"weight": weight, "podAffinityTerm": each} for each in terms]}


def _ask(cluster, pod):
    engine = World(*cluster, pod | {"metadata": pod["metadata"] | {"uid": "asked"}}).engine
    what_if = engine.what_if()
    pending = what_if.pending(engine.pod("asked"))
    mask = what_if.feasible(pending)
    rows = {engine.cluster.nodes.names[row]: row for row in mask.nonzero()[0]}
    return pending.attempt(what_if.view), rows, mask
