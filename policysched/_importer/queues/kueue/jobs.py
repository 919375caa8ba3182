"""What Kueue reads from a job: its queue, its priority, its size and its topology."""

from itertools import pairwise

from policysched._importer.output import Output, with_lets
from policysched._importer.queues.inputs import (
    FLAVOR,
    LOCAL_QUEUE,
    TOPOLOGY,
    WORKLOAD_PRIORITY,
    Inputs,
)
from policysched._importer.queues.kueue.cohorts import Member
from policysched._importer.queues.kueue.configuration import Configuration
from policysched._importer.queues.kueue.preemption import compares_priorities
from policysched._importer.queues.rules import add_gangs, job_label, table

_KUEUE = "kueue.x-k8s.io"
_MANAGED = "managed_by_kueue"
_REPLICA = "training.kubeflow.org/replica-index"


def add_jobs(inputs: Inputs, config: Configuration, queues: list[Member], output: Output) -> str:
    """Returns what reads a job's priority."""
    lets = [f"let queue_label(p) = {job_label(f'{_KUEUE}/queue-name', 'p')}"]
    named = "has(queue_label(pod))"
    if targets := {n: e["spec"]["clusterQueue"].name() for n, e in inputs[LOCAL_QUEUE].items()}:
        lets[0] += f' ?? p.labels["{_KUEUE}/local-queue-name"]'
        lets += [
            'let local_queue(p) = p.namespace + "/" + (queue_label(p) ?? "default")',
            f"let local_queues = {table(targets)}",
            "# A pod that names any other LocalQueue waits, and says so.",
            "let cluster_queue(p) = local_queues[local_queue(p)] ?? local_queue(p)",
        ]
        if any(name.endswith("/default") for name in targets):
            named = f"{named} or local_queue(pod) in local_queues"
            named = f"({named})" if config.scope else named
    else:
        admitted = f'p.labels["{_KUEUE}/cluster-queue-name"]'
        lets.append(f'let cluster_queue(p) = {admitted} ?? queue_label(p) ?? "default"')
    scope = config.scope if config.manages_all else [named, *config.scope]
    lets.append(f"let {_MANAGED} = {' and '.join(scope) or 'true'}")
    rules, priority = ["queue by cluster_queue(pod)"], "pod.priority"
    if values := _priorities(inputs, queues):
        priority, label = "kueue_priority", job_label(f"{_KUEUE}/priority-class")
        lets.append(f"let workload_priorities = {table(values)}")
        lets.append(f"let {priority} = workload_priorities[{label}] ?? pod.priority")
        rules += [f"order {priority}", f"evict {max(values.values())} - {priority}"]
    output.statements.append("\n".join(lets))
    output.add_policy("kueue", _MANAGED, rules)
    least = f'number(pod.workload.annotations["{_KUEUE}/job-min-parallelism"]) ?? pod.workload.size'
    add_gangs(output, "kueue", _MANAGED, least, ["Job", "StatefulSet"])
    if topology := _topology_rules(inputs):
        output.add_policy("kueue-topology", _MANAGED, topology)
    return priority


def _priorities(inputs: Inputs, queues: list[Member]) -> dict[str, int]:
    for root in inputs[WORKLOAD_PRIORITY].values():
        root["description"].ignore()
        if any(map(compares_priorities, queues)):
            root["value"].warn(
                "it orders waiting jobs and victims, but a job evicts those of lower priority only "
                "by its pods' PriorityClass"
            )
    return {name: root["value"].priority() for name, root in inputs[WORKLOAD_PRIORITY].items()}


def _topology_rules(inputs: Inputs) -> list[str]:
    named = [root["spec"]["topologyName"] for root in inputs[FLAVOR].values()]
    above: dict[str, str] = {}
    depth = 0
    for root in inputs[TOPOLOGY].values():
        levels = [each["nodeLabel"].name() for each in root["spec"]["levels"].items()]
        depth = max(depth, len(levels) - 1)
        if any(above.setdefault(lower, upper) != upper for upper, lower in pairwise(levels)):
            root["spec"]["levels"].warn(
                "another Topology puts a different level above one of these"
            )
    for each in filter(None, named):
        if each.name() not in inputs[TOPOLOGY]:
            each.warn(
                "its Topology is not in the input, so no level above a preferred one is tried"
            )
    if not any(named):
        return []
    fallbacks = ["above[" * steps + "preferred" + "]" * steps for steps in range(depth + 1)]
    lets = {
        "required": f'pod.annotations["{_KUEUE}/podset-required-topology"]',
        "preferred": f'pod.annotations["{_KUEUE}/podset-preferred-topology"]',
        "sliced": f'pod.annotations["{_KUEUE}/podset-slice-required-topology"]',
        "pod_set": f'pod.annotations["{_KUEUE}/podset-group-name"] ?? pod.workload.role',
        "one_of_several": "has(required) and pod.workload.roleSize < pod.workload.size",
        "above": table(above),
        "slice_size": f'number(pod.annotations["{_KUEUE}/podset-slice-size"])',
        "replica": f'pod.labels["{_REPLICA}"] ?? pod.labels["{_KUEUE}/pod-group-pod-index"]',
        "index": 'pod.annotations["batch.kubernetes.io/job-completion-index"] ?? replica',
        "slice": 'string(floor(number(index) / slice_size)) ?? ""',
    }
    rules = [
        'gang within if one_of_several and not has(sliced) then "*" else required',
        f'gang within {", ".join(fallbacks)}, if has(preferred) then "*" else preferred',
        'subgroup by (pod.owner.name ?? "") + "/" + (pod.workload.role ?? "") + "/" + slice'
        " within sliced",
        "subgroup by pod_set within if one_of_several then required else sliced",
    ]
    return with_lets(lets, rules)
