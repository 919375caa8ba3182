"""Writes each project's queues, with the policies that fill them."""

from collections.abc import Sequence

from policysched._files import Document
from policysched._importer.output import Output
from policysched._importer.queues.declarations import Declaration
from policysched._importer.queues.elastic_quotas import add_elastic_quotas
from policysched._importer.queues.inputs import Inputs
from policysched._importer.queues.kai.site import add_kai
from policysched._importer.queues.kueue.site import add_kueue
from policysched._importer.queues.volcano.site import add_volcano


def add_queues(documents: Sequence[Document], output: Output) -> None:
    inputs = Inputs(documents)
    queues = [e for add in (add_kueue, add_volcano, add_kai) for e in add(inputs, output)]
    if queues:
        remark = "# No guarantee is taken back from a pod that is in no queue."
        rule = "protect unqueued: has(preemptor.queue) and preemptor.priority <= pod.priority"
        output.add_policy("other-pods", "not has(queue.name)", [remark, rule])
    by_name: dict[str, Declaration] = {}
    for queue in (*queues, *add_elastic_quotas(inputs, output)):
        if (first := by_name.setdefault(queue.name, queue)) is not queue:
            raise queue.origin.document.error(
                f"this and the {first.origin.value['kind']} at {first.origin.document.place()} "
                f'would both be the queue "{queue.name}"; leave one out'
            )
    output.losses += inputs.losses()
