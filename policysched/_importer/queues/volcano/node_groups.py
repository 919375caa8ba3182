"""A Queue's affinity to groups of nodes, as the nodegroup plugin reads it."""

from collections.abc import Iterator

from policysched._importer.queues.rules import one_of
from policysched._importer.queues.volcano.configuration import Configuration
from policysched._importer.settings import Setting

_GROUP = 'node.labels["volcano.sh/nodegroup-name"]'


def node_group_rules(specs: list[Setting], config: Configuration) -> Iterator[str]:
    """`specs` are the queue's own, and then those above it."""
    if not config.has_node_groups:
        return
    candidates = specs if config.inherits_node_groups else specs[:1]
    spec = next((each for each in candidates if each["affinity"]), specs[0])
    required, preferred, refused, avoided = read_affinity(spec)
    allowed = dict.fromkeys([*(e for e in required + preferred if e not in refused), *avoided])
    if allowed:
        yield f"filter node-group: {one_of(_GROUP, allowed)}"
    elif refused or config.ungrouped == "nowhere":
        specs[0]["affinity"].warn("Volcano allows it no group of nodes, so its pods are refused")
        yield 'filter node-group: false reason "its queue has no group of nodes"'
    elif config.ungrouped == "outside":
        yield f"filter node-group: not has({_GROUP})"
    if avoided:
        yield f"prefer other-group: {one_of(_GROUP, avoided, negated=True)}"
    if required and preferred:
        yield f"prefer required-group: {one_of(_GROUP, required)}"
        yield f"prefer preferred-group: {one_of(_GROUP, preferred)}"


def read_affinity(spec: Setting) -> list[list[str]]:
    """The groups that are required, preferred, refused and avoided."""
    lists = (
        spec["affinity"][kind][f"{how}DuringSchedulingIgnoredDuringExecution"]
        for kind in ("nodeGroupAffinity", "nodeGroupAntiAffinity")
        for how in ("required", "preferred")
    )
    return [[each.text() for each in groups.items()] for groups in lists]
