"""The ElasticQuotas of scheduler-plugins, each of which governs its namespace."""

from policysched._importer.output import Output
from policysched._importer.queues.amounts import read_amounts, settle
from policysched._importer.queues.declarations import Declaration, leaves, tree_text
from policysched._importer.queues.inputs import ELASTIC_QUOTA, Inputs, namespace_of
from policysched._importer.queues.rules import one_of

_KOORDINATOR = "quota.scheduling.koordinator.sh/"


def add_elastic_quotas(inputs: Inputs, output: Output) -> list[Declaration]:
    queues = []
    for root in inputs[ELASTIC_QUOTA].values():
        spec, metadata = root["spec"], root["metadata"]
        marks = [*metadata["labels"].entries(), *metadata["annotations"].entries()]
        if any(key.startswith(_KOORDINATOR) for key in marks):
            spec.drop("it is Koordinator's, whose quotas nest and choose their pods by label")
            continue
        queue = Declaration(
            namespace_of(root), root, read_amounts(spec["min"]), read_amounts(spec["max"])
        )
        spec.warn("together, the queues may use more than the sum of every `min` if there is room")
        if queue.limit and not {"cpu", "memory"} <= queue.limit.keys():
            spec["max"].warn("CPU or memory that it leaves out has no limit, and not a limit of 0")
        queues.append(queue)
    if queues:
        settle(queues)
        output.remarks.append("Imported from ElasticQuotas. Each queue is named for its namespace.")
        output.statements += tree_text(queues)
        when = one_of("pod.namespace", leaves(queues))
        output.add_policy("elastic-quotas", when, ["queue by pod.namespace"])
    return queues
