"""The ElasticQuotas of scheduler-plugins, each of which governs its namespace."""

from policysched._importer.queues.declarations import (
    Declaration,
    deny_unnamed_guarantees,
    keep_within_limit,
    namespace_of,
    read_amounts,
)
from policysched._importer.settings import Setting

_KOORDINATOR = "quota.scheduling.koordinator.sh/"


def declarations(objects: dict[str, Setting]) -> list[Declaration]:
    queues = []
    for root in objects.values():
        spec, metadata = root["spec"], root["metadata"]
        marks = [*metadata["labels"].entries(), *metadata["annotations"].entries()]
        if any(key.startswith(_KOORDINATOR) for key in marks):
            spec.drop("it is Koordinator's, whose quotas nest and choose their pods by label")
            continue
        queue = Declaration(
            namespace_of(root), root, read_amounts(spec["min"]), read_amounts(spec["max"])
        )
        keep_within_limit(queue, spec["min"])
        spec.warn("together, the queues may use more than the sum of every `min` if there is room")
        if queue.limit and not {"cpu", "memory"} <= queue.limit.keys():
            spec["max"].warn("CPU or memory that it leaves out has no limit, and not a limit of 0")
        queues.append(queue)
    deny_unnamed_guarantees(queues)
    return queues
