"""Kueue's ClusterQueues, with their LocalQueues, cohorts and flavors."""

import json
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

from policysched._importer.affinity import label_conditions
from policysched._importer.queues.cohorts import cohort_of, read_tree
from policysched._importer.queues.declarations import (
    Declaration,
    extended_resources,
    one_of,
    requests,
)
from policysched._importer.settings import Setting

_LABEL = "kueue.x-k8s.io/queue-name"
_NAMED = f'pod.labels["{_LABEL}"] ?? pod.labels["kueue.x-k8s.io/local-queue-name"]'
_LEAST_WEIGHT = Fraction(1, 1000)
_CHECKS = "nothing is checked or provisioned before a job starts"
_DROPPED = {"admissionChecks": _CHECKS, "admissionChecksStrategy": _CHECKS}
_FLAVOR_DROPPED = {
    "tolerations": "nothing adds these to a pod, so write them in its template",
    "nodeTaints": "only the nodes' own taints count",
    "topologyName": "keep a gang's members close with `gang within`",
}

ADVICE = (
    f"A pod's queue comes from its own label {_LABEL}. Kueue reads that label from the job, "
    "so copy it to the pod template."
)


def lets(local_queues: dict[str, Setting]) -> list[str]:
    if not local_queues:
        return []
    # Kueue gives a job with no label to its namespace's LocalQueue `default`, if there is one.
    return [
        f"let kueue_label = {_NAMED}\n"
        'let local_queue = pod.namespace + "/" + (kueue_label ?? "default")'
    ]


def queue_by(local_queues: dict[str, Setting]) -> str:
    if local_queues:
        remark = "# A pod that names any other LocalQueue waits, and says so."
        return f"{remark}\n" + 'queue by pod.namespace + "/" + kueue_label'
    return f'queue by pod.labels["kueue.x-k8s.io/cluster-queue-name"] ?? pod.labels["{_LABEL}"]'


def declarations(
    cluster_queues: dict[str, Setting],
    local_queues: dict[str, Setting],
    cohorts: dict[str, Setting],
    flavors: dict[str, Setting],
) -> list[Declaration]:
    tree, queues = read_tree(cluster_queues, cohorts), []
    labels = {name: _node_labels(root["spec"]) for name, root in flavors.items()}
    feeding: dict[str, dict[str, Setting]] = defaultdict(dict)
    for name, root in local_queues.items():
        target = root["spec"]["clusterQueue"]
        feeding[target.text()][name] = root["spec"]
        if target.text() not in cluster_queues:
            root["spec"].drop("its ClusterQueue is not in the input, so its pods will wait")
    for name, root in cluster_queues.items():
        spec, member = root["spec"], tree[name]
        queue = Declaration(name, root, weight=_weight(spec["fairSharing"]["weight"]))
        for key, quota in member.quotas.items():
            queue.guarantee[key[1]] = queue.guarantee.get(key[1], 0) + quota.nominal
            queue.limit[key[1]] = queue.limit.get(key[1], 0) + member.most(key)
        queue.rules = [*_admission_rules(spec, feeding[name]), *_flavor_rules(spec, labels)]
        if feeding[name]:
            queue.members = one_of("local_queue", list(feeding[name]))
        elif local_queues:
            spec.warn("no LocalQueue in the input points to it, so no pod is in it")
        else:
            spec.warn("the input has no LocalQueue, so a pod's label must name the ClusterQueue")
        _report_the_rest(spec, in_cohort=bool(cohort_of(root).text("")))
        queues.append(queue)
    # Kueue admits nothing that asks for a resource which its ClusterQueue does not cover.
    zeros = extended_resources(queue.limit for queue in queues)
    for queue in queues:
        queue.limit |= {name: zero for name, zero in zeros.items() if name not in queue.limit}
    return queues


def _weight(setting: Setting) -> Fraction:
    weight = setting.quantity() if setting else Fraction(1)
    if 0 < weight < _LEAST_WEIGHT:
        setting.warn("it becomes 0.001, the least weight above 0")
        return _LEAST_WEIGHT
    return weight


def _admission_rules(spec: Setting, local_queues: dict[str, Setting]) -> Iterator[str]:
    selector = spec["namespaceSelector"]
    if not selector:
        selector.warn("without one Kueue admits no namespace, so a filter refuses every pod")
    conditions = label_conditions(selector, _namespace_label) if selector else ["false"]
    if conditions:
        reason = "its namespace may not use this queue"
        yield f'filter namespace: {" and ".join(conditions)} reason "{reason}"'
    stopped = [name for name, local in local_queues.items() if _is_stopped(local)]
    if (is_stopped := _is_stopped(spec)) or stopped:
        is_open = "false" if is_stopped else one_of("local_queue", stopped, negated=True)
        yield f'filter open: {is_open} reason "its queue is stopped"'
    for local in local_queues.values():
        if (weight := local["fairSharing"]["weight"]) and weight.quantity() != 1:
            weight.warn("the LocalQueues of one ClusterQueue share its usage and its weight")


def _namespace_label(key: str) -> str:
    is_name = key == "kubernetes.io/metadata.name"
    return "pod.namespace" if is_name else f"pod.namespaceLabels[{json.dumps(key)}]"


def _is_stopped(spec: Setting) -> bool:
    policy = spec["stopPolicy"].choice(("None", "Hold", "HoldAndDrain"), "None")
    if policy == "HoldAndDrain":
        spec["stopPolicy"].warn("new pods wait, but running ones are not evicted")
    return policy != "None"


def _node_labels(flavor: Setting) -> str:
    for key, reason in _FLAVOR_DROPPED.items():
        flavor[key].drop(reason)
    return " and ".join(
        one_of(f"node.labels[{json.dumps(key)}]", [value.text()])
        for key, value in flavor["nodeLabels"].entries().items()
    )


def _flavor_rules(spec: Setting, labels: dict[str, str]) -> Iterator[str]:
    """A pod that asks for a group's resources stays on the nodes of that group's flavors."""
    for number, group in enumerate(spec["resourceGroups"].items(), 1):
        names = [flavor["name"] for flavor in group["flavors"].items()]
        for name in names:
            if name.text() not in labels:
                name.warn(
                    f"the ResourceFlavor {name.text()} is not in the input, "
                    "so pods are not kept to its nodes"
                )
        choices = [labels.get(name.text(), "") for name in names]
        covered = [each.text() for each in group["coveredResources"].items()]
        if choices and all(choices) and covered:
            terms = [" and ".join(f"{requests(each)} == 0" for each in covered), *choices]
            either = " or ".join(f"({term})" if " and " in term else term for term in terms)
            reason = json.dumps(f"not of the flavor {' or '.join(name.text() for name in names)}")
            yield f"filter flavor-{number}: {either} reason {reason}"


def _report_the_rest(spec: Setting, *, in_cohort: bool) -> None:
    for key, reason in _DROPPED.items():
        spec[key].drop(reason)
    strategy = spec["queueingStrategy"]
    if strategy.choice(("BestEffortFIFO", "StrictFIFO"), "BestEffortFIFO") == "StrictFIFO":
        strategy.warn("a job that does not fit never blocks the jobs behind it")
    has_choice = any(len(each["flavors"].items()) > 1 for each in spec["resourceGroups"].items())
    if has_choice:
        spec["flavorFungibility"].drop("flavors are not tried in order; rank nodes with `prefer`")
    else:
        spec["flavorFungibility"].ignore()
    preemption = spec["preemption"]
    own, reclaim = preemption["withinClusterQueue"], preemption["reclaimWithinCohort"]
    borrowing = preemption["borrowWithinCohort"]
    if own.text("Never") != "LowerPriority":
        own.warn("a job may always evict its own queue's jobs of lower priority; see `protect`")
    if reclaim.text("Never") != "Any" and in_cohort:
        reclaim.warn("a job within its guarantee may always evict borrowers of any priority")
    is_ours = borrowing["policy"].text("Never") == "LowerPriority"
    if (borrowing["maxPriorityThreshold"] or not is_ours) and in_cohort:
        borrowing.warn("a job may always evict borrowers of lower priority")
