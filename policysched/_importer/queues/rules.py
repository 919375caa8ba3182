"""Pieces of policy text that several projects' imports need."""

import json
from collections.abc import Collection, Mapping

from policysched._importer.output import Output

# For `protect`. The running pod is `pod`, and its queue is `queue`.
PREEMPTOR_LETS = {
    "same_queue": "has(queue.name) and preemptor.queue == queue.name",
    "other_queue": "has(preemptor.queue) and preemptor.queue != queue.name",
    "over_quota": "preemptor.borrowing and not preemptor.entitled",
}
ONLY_RECLAIM = "protect only-reclaim: other_queue and over_quota"
TRAINING_KINDS = ["JobSet", "TrainJob", "PyTorchJob", "TFJob", "MPIJob", "RayJob", "RayCluster"]
UNREAD_KINDS = (
    "a job of a kind that is not read, such as a JAXJob or an AppWrapper, is no gang, and its "
    "queue's label counts only on its pods"
)
_LEADERS = "leaderworkerset.sigs.k8s.io"


def one_of(subject: str, values: Collection[str], *, negated: bool = False) -> str:
    if len(values) == 1:
        return f"{subject} {'!=' if negated else '=='} {json.dumps(*values)}"
    return f"{subject} {'not in' if negated else 'in'} {json.dumps(list(values))}"


def any_of(tests: list[str]) -> str:
    """Fit to stand beside `and`."""
    return tests[0] if len(tests) == 1 else f"({' or '.join(tests)})"


def table(values: Mapping[str, object]) -> str:
    return json.dumps(values)


def job_label(key: str, of: str = "pod") -> str:
    return f'{of}.workload.labels["{key}"] ?? {of}.labels["{key}"]'


def add_gangs(output: Output, title: str, when: str, minimum: str, more: list[str]) -> None:
    """Each training job is a gang, and so is each group of a LeaderWorkerSet."""
    output.add_once(f"let training_kinds = {json.dumps(TRAINING_KINDS)}")
    rules = [
        f'gang by pod.workload.kind + "." + pod.workload.name minAvailable {minimum}',
        "role by pod.workload.role minAvailable pod.workload.roleSize",
    ]
    kinds = f"(pod.workload.kind in training_kinds or {one_of('pod.workload.kind', more)})"
    output.add_policy(f"{title}-gangs", f"{when} and {kinds}", rules)
    group = f'pod.labels["{_LEADERS}/group-key"]'
    rules = [
        "# Workers may be created only once their leader runs, so after a while it goes alone.",
        f'let leads = pod.labels["{_LEADERS}/worker-index"] == "0"',
        f'let size = number(pod.annotations["{_LEADERS}/size"])',
        f"gang by {group} minAvailable if leads and pod.age >= 30s then 1 else size",
    ]
    output.add_policy(f"{title}-leader-worker-sets", f"{when} and has({group})", rules)
