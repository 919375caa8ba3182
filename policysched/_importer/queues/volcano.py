"""Volcano's Queues."""

from collections.abc import Iterator
from fractions import Fraction

from policysched._importer.queues.declarations import (
    Amounts,
    Declaration,
    ancestors,
    deny_unnamed_guarantees,
    keep_within_limit,
    one_of,
    read_amounts,
)
from policysched._importer.settings import Setting

_ROOT = "root"  # stands for the cluster, and Volcano's scheduler fills in its amounts
_GROUP = 'node.labels["volcano.sh/nodegroup-name"]'
_HIGHEST_WEIGHT = 2**31 - 1

ADVICE = (
    "A pod's queue is not read from its PodGroup. Volcano Jobs write it on their pods; "
    "give other pod templates the annotation scheduling.volcano.sh/queue-name."
)
QUEUE_BY = (
    'queue by pod.labels["volcano.sh/queue-name"] ?? pod.annotations["volcano.sh/queue-name"] '
    '?? pod.annotations["scheduling.volcano.sh/queue-name"]'
)
IS_VOLCANOS = (
    'pod.schedulerName == "volcano" or has(pod.annotations["scheduling.k8s.io/group-name"])'
)


def declarations(objects: dict[str, Setting]) -> list[Declaration]:
    parents = {name: root["spec"]["parent"] for name, root in objects.items()}
    chains = {name: [e for e in ancestors(name, parents) if e != _ROOT] for name in objects}
    inner, queues = {name for chain in chains.values() for name in chain}, []
    for name, root in objects.items():
        if name == _ROOT:
            root["spec"].ignore()
        elif name in inner:
            root["spec"].drop(
                "no `parent` is written, so only its capability is kept, as each child's own limit"
            )
        else:
            if any(each not in objects for each in chains[name]):
                parents[name].warn("a queue above it is not in the input, so its limits are lost")
            above = [objects[each]["spec"] for each in chains[name] if each in objects]
            queues.append(_declaration(name, root, above))
    deny_unnamed_guarantees(queues)
    return queues


def _declaration(name: str, root: Setting, above: list[Setting]) -> Declaration:
    spec = root["spec"]
    weight = spec["weight"].integer(_HIGHEST_WEIGHT, 1) or 1
    queue = Declaration(name, root, read_amounts(spec["deserved"]), weight=Fraction(weight))
    if not queue.guarantee:
        spec["weight"].warn(
            "it gives no share to reclaim; for that, add a guarantee or `reclaim fairShare`"
        )
    for resource, amount in read_amounts(spec["guarantee"]["resource"]).items():
        queue.guarantee[resource] = max(amount, queue.guarantee.get(resource, amount))
        spec["guarantee"].warn("it is not kept idle unless you add `keep`: others may borrow it")
    for each in (spec, *above):
        for resource, amount in _capability(each).items():
            queue.limit[resource] = min(amount, queue.limit.get(resource, amount))
    keep_within_limit(queue, spec)
    queue.rules = list(_affinity_rules(spec["affinity"]))
    if root["status"]["state"].text("") in ("Closed", "Closing"):
        queue.rules.append('filter open: false reason "its queue is closed"')
    if not spec["reclaimable"].boolean(default=True):
        queue.rules.append("protect not-reclaimable: pod.borrowing")
        spec["reclaimable"].warn("a `protect` rule keeps its borrowers from its own jobs too")
    if spec["priority"].value != 0:
        spec["priority"].drop("a queue's `priority` is not imported, so add it by hand")
    if spec["dequeueStrategy"].choice(("traverse", "fifo"), "traverse") == "fifo":
        spec["dequeueStrategy"].warn("a job that does not fit never blocks the jobs behind it")
    if "volcano.sh/hierarchy" in root["metadata"]["annotations"].entries():
        spec.warn("no `parent` is written, so the annotation volcano.sh/hierarchy is left out")
    return queue


def _capability(spec: Setting) -> Amounts:
    """To Volcano, a CPU or memory capability of 0 is none."""
    amounts = read_amounts(spec["capability"])
    return {name: most for name, most in amounts.items() if most or name not in ("cpu", "memory")}


def _affinity_rules(affinity: Setting) -> Iterator[str]:
    required, preferred, refused, avoided = (
        [
            each.text()
            for each in affinity[kind][f"{how}DuringSchedulingIgnoredDuringExecution"].items()
        ]
        for kind in ("nodeGroupAffinity", "nodeGroupAntiAffinity")
        for how in ("required", "preferred")
    )
    # Volcano's nodegroup plugin allows every group that is named, unless it is refused.
    if required or preferred:
        allowed = list(dict.fromkeys([*required, *preferred, *avoided]))
        yield f"filter node-group: {one_of(_GROUP, allowed)}"
    if refused:
        yield f"filter refused-group: {one_of(_GROUP, refused, negated=True)}"
    if avoided:
        yield f"prefer other-group: {one_of(_GROUP, avoided, negated=True)}"
    if required and preferred:
        yield f"prefer required-group: {one_of(_GROUP, required)}"
        yield f"prefer preferred-group: {one_of(_GROUP, preferred)}"
