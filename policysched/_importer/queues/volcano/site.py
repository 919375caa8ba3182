"""A whole site of Volcano's: its queues, which pods are in them, and who may be evicted."""

from collections.abc import Iterator
from fractions import Fraction

from policysched._importer.output import Output, with_lets
from policysched._importer.queues.amounts import read_amounts, settle
from policysched._importer.queues.declarations import Declaration, ancestors, leaves, tree_text
from policysched._importer.queues.inputs import VOLCANO_CONFIGURATION, VOLCANO_QUEUE, Inputs
from policysched._importer.queues.rules import ONLY_RECLAIM, PREEMPTOR_LETS, one_of
from policysched._importer.queues.volcano.configuration import (
    Configuration,
    assumed_configuration,
    read_configuration,
)
from policysched._importer.queues.volcano.node_groups import node_group_rules, read_affinity
from policysched._importer.settings import Setting

_ROOT = "root"  # stands for the cluster
_HIGHEST_WEIGHT = 2**31 - 1
_KEY = "volcano.sh/queue-name"
_LETS = f"""\
let volcano_queue = pod.labels["{_KEY}"] ?? pod.annotations["{_KEY}"]
  ?? pod.annotations["scheduling.{_KEY}"]
let managed_by_volcano = has(volcano_queue) or pod.schedulerName == "volcano"
  or has(pod.annotations["scheduling.k8s.io/group-name"])"""
_QUEUE_BY = [
    f'let of_namespace = pod.namespaceAnnotations["scheduling.{_KEY}"] ?? "default"',
    'queue by if (volcano_queue ?? "default") == "default" then of_namespace else volcano_queue',
]
_PREEMPTABLE = 'pod.annotations["volcano.sh/preemptable"] ?? pod.labels["volcano.sh/preemptable"]'
_TRUE = ("true", "True", "TRUE", "t", "T", "1")  # to Go


def add_volcano(inputs: Inputs, output: Output) -> list[Declaration]:
    objects, settings = inputs[VOLCANO_QUEUE], inputs.only(VOLCANO_CONFIGURATION)
    if not objects:
        if settings:
            settings.drop("the input has no Queue of Volcano's")
        return []
    specs = {name: root["spec"] for name, root in objects.items()}
    named = {name: spec for name, spec in specs.items() if name != _ROOT}
    config = read_configuration(settings) if settings else assumed_configuration([*named.values()])
    parents = {name: spec["parent"] for name, spec in specs.items()}
    chains = {name: [name, *ancestors(name, parents)] for name in named}
    queues = [_declaration(name, objects, config) for name in named]
    if "default" not in objects:  # Volcano creates it
        queues.append(Declaration("default", next(iter(objects.values()))))
    if _ROOT in specs:
        specs[_ROOT].ignore_fields("deserved guarantee weight reclaimable priority dequeueStrategy")
        specs[_ROOT]["capability"].drop("root is taken to be the whole cluster, with no limit")
    settle(queues)

    output.remarks.append("Imported from Volcano.")
    output.cautions += _cautions(config, is_assumed=settings is None)
    output.statements += tree_text(queues)
    if config.reclaims and not config.by_capacity:
        output.add_once("reclaim fairShare")
    output.statements.append(_LETS)
    output.add_policy("volcano", "managed_by_volcano", _QUEUE_BY)
    for name in leaves(queues):
        path = [specs[each] for each in (*chains.get(name, ()), _ROOT) if each in specs]
        own = [] if name in specs else [Setting(queues[0].origin.document, None)]
        rules = list(node_group_rules(own + path, config))
        if name in objects and objects[name]["status"]["state"].text("") in ("Closed", "Closing"):
            rules.append('filter open: false reason "its queue is closed"')
        if rules:
            output.add_policy(name, one_of("queue.name", [name]), rules, "queue")
    for spec in specs.values():
        read_affinity(spec)  # so that only an unknown field of it is reported
    kept = [name for name, spec in named.items() if not spec["reclaimable"].boolean(default=True)]
    protections = with_lets(PREEMPTOR_LETS, _protections(config, kept))
    output.add_policy("volcano-eviction", "managed_by_volcano", protections)
    return queues


def _cautions(config: Configuration, *, is_assumed: bool) -> Iterator[str]:
    yield (
        "the queue and the priority of a Volcano PodGroup are not read, so a job that names them "
        "only there, as Kubeflow's schedulingPolicy does, is treated as if it named none"
    )
    if is_assumed:
        yield "Volcano's configuration is not in the input, so it is taken to have " + (
            "the capacity plugin and the action reclaim, but not preempt"
            if config.by_capacity
            else "the proportion plugin, and neither reclaim nor preempt"
        )


def _declaration(name: str, objects: dict[str, Setting], config: Configuration) -> Declaration:
    spec = objects[name]["spec"]
    queue = Declaration(name, objects[name], priority=spec["priority"].priority(0))
    deserved, weight = read_amounts(spec["deserved"]), spec["weight"].integer(_HIGHEST_WEIGHT, 1)
    if config.by_capacity:
        queue.guarantee = deserved
    else:
        queue.weight = Fraction(weight or 1)
    kept = read_amounts(spec["guarantee"]["resource"])
    queue.keep = {resource: amount for resource, amount in kept.items() if amount}
    for resource, amount in queue.keep.items():
        queue.guarantee[resource] = max(amount, queue.guarantee.get(resource, amount))
    queue.limit = {  # to Volcano, a CPU or memory capability of 0 is none
        resource: most
        for resource, most in read_amounts(spec["capability"]).items()
        if most or resource not in ("cpu", "memory")
    }
    if (parent := spec["parent"].name(_ROOT)) != _ROOT and config.has_tree:
        if parent in objects:
            queue.parent = parent
        else:
            spec["parent"].warn("it is not in the input, so its amounts are lost")
    if spec["dequeueStrategy"].choice(("traverse", "fifo"), "traverse") == "fifo":
        spec["dequeueStrategy"].warn("a job that does not fit never blocks the jobs behind it")
    return queue


def _protections(config: Configuration, not_reclaimable: list[str]) -> Iterator[str]:
    if not config.preempts:
        yield "protect no-preempt-action: same_queue"
    if not config.reclaims:
        yield "protect no-reclaim-action: other_queue"
    else:
        yield ONLY_RECLAIM
        if not_reclaimable:
            whose = one_of("queue.name", not_reclaimable)
            yield f"protect not-reclaimable: other_queue and {whose}"
    if config.preempts or config.reclaims:
        yield f'let preemptable = {_PREEMPTABLE} ?? "true"'
        yield f"protect not-preemptable: {one_of('preemptable', _TRUE, negated=True)}"
        yield 'protect system: pod.namespace == "kube-system"'
