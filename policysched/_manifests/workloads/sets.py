"""JobSet and LeaderWorkerSet, which make Jobs and StatefulSets, and write no PodGroup."""

import hashlib
from collections.abc import Iterator
from functools import partial

from policysched._manifests.manifest import Body, Manifest
from policysched._manifests.workloads.children import (
    Children,
    Existing,
    digest,
    make,
    marked,
    one,
    prefixed,
    required,
    template_at,
)

_JOB_SET = "jobset.sigs.k8s.io"
_EXCLUSIVE_JOBS = f"alpha.{_JOB_SET}/exclusive-topology"
_LABELLED_NODES = f"alpha.{_JOB_SET}/node-selector"
_JOBS_POD_TEMPLATE = ("template", "spec", "template")
_LWS = "leaderworkerset.sigs.k8s.io"
_EXCLUSIVE_GROUPS = f"{_LWS}/exclusive-topology"
_EXCLUSIVE_SUBGROUPS = f"{_LWS}/subgroup-exclusive-topology"


def job_set(owner: Manifest, existing: Existing) -> Iterator[Children]:
    required(owner, "spec", "replicatedJobs")
    replicas = [each.get("replicas", 1) for each in owner.spec["replicatedJobs"]]
    groups = [each.get("groupName") or "default" for each in owner.spec["replicatedJobs"]]

    def in_group(position: int, end: int | None) -> int:
        return sum(n for n, e in zip(replicas[:end], groups, strict=False) if e == groups[position])

    def job(position: int, before: int, index: int) -> Manifest:
        replicated = required(owner, "spec", "replicatedJobs", position)
        pods = template_at(owner, "spec", "replicatedJobs", position, *_JOBS_POD_TEMPLATE)
        name = f"{owner.name}-{replicated.get('name', '')}-{index}"
        values = {
            "jobset-name": owner.name,
            "jobset-uid": owner.uid,
            "replicatedjob-name": replicated.get("name", ""),
            "replicatedjob-replicas": replicas[position],
            "global-replicas": sum(replicas),
            "restart-attempt": owner.status.get("restarts", 0),
            "job-index": index,
            "job-global-index": before + index,
            "job-key": _key(owner.namespace, name),
            "group-name": groups[position],
            "group-replicas": in_group(position, None),
            "job-group-index": in_group(position, position) + index,
            **_coordinator(owner),
        }
        marks = prefixed(_JOB_SET, values)
        made = make(owner, "batch/v1", "Job", name, marked(replicated["template"], marks, marks))
        asked = {**owner.annotations, **made.annotations}
        exclusive = {key: asked[key] for key in (_EXCLUSIVE_JOBS, _LABELLED_NODES) if key in asked}
        made.spec.setdefault("completionMode", "Indexed")
        made.spec["template"]["metadata"] = marked(pods, marks, marks | exclusive)["metadata"]
        if _EXCLUSIVE_JOBS in exclusive:
            _place_job_exclusively(made, exclusive)
        return made

    before = 0
    for position, number in enumerate(replicas):
        yield Children(number, partial(job, position, before), ("spec", "replicatedJobs", position))
        before += number


def _coordinator(job_set: Manifest) -> dict[str, str]:
    if not (chosen := job_set.spec.get("coordinator")):
        return {}
    job = f"{job_set.name}-{chosen.get('replicatedJob', '')}-{chosen.get('jobIndex', 0)}"
    subdomain = job_set.spec.get("network", {}).get("subdomain") or job_set.name
    return {"coordinator": f"{job}-{chosen.get('podIndex', 0)}.{subdomain}"}


def _place_job_exclusively(job: Manifest, exclusive: dict[str, str]) -> None:
    spec = job.spec["template"]["spec"]
    if _LABELLED_NODES in exclusive:
        selector = spec.setdefault("nodeSelector", {})
        selector[f"alpha.{_JOB_SET}/namespaced-job"] = f"{job.namespace}_{job.name}"
        taint = {"key": f"alpha.{_JOB_SET}/no-schedule", "effect": "NoSchedule"}
        spec.setdefault("tolerations", []).append(taint | {"operator": "Exists"})
    else:
        label = f"{_JOB_SET}/job-key"
        _keep_a_domain(
            spec, exclusive[_EXCLUSIVE_JOBS], label, job.labels[label], namespaceSelector={}
        )


def leader_worker_set(owner: Manifest, existing: Existing) -> Iterator[Children]:
    group = required(owner, "spec", "leaderWorkerTemplate")
    path = ("spec", "leaderWorkerTemplate")
    worker = template_at(owner, *path, "workerTemplate")
    leader = template_at(owner, *path, "leaderTemplate") if "leaderTemplate" in group else worker
    replicas, size = owner.spec.get("replicas", 1), group.get("size", 1)
    annotations = {f"{_LWS}/size": size} | {
        key: value
        for key, value in owner.annotations.items()
        if key in (_EXCLUSIVE_GROUPS, _EXCLUSIVE_SUBGROUPS)
    }
    if subgroups := group.get("subGroupPolicy"):
        annotations[f"{_LWS}/subgroup-size"] = subgroups.get("subGroupSize", 1)
        annotations[f"{_LWS}/subgroup-policy-type"] = subgroups.get(
            "subGroupPolicyType", "LeaderWorker"
        )

    def stateful_set(name: str, template: Body, values: Body, **spec: object) -> Manifest:
        selected = prefixed(_LWS, {"name": owner.name, **values})
        labels = selected | {f"{_LWS}/template-revision-hash": digest(group, 10)}
        spec |= {
            "selector": {"matchLabels": selected},
            "template": marked(template, labels, annotations),
            "volumeClaimTemplates": group.get("volumeClaimTemplates", []),
        }
        return make(owner, "apps/v1", "StatefulSet", name, {"spec": spec})

    def workers(index: int) -> Manifest:
        name = f"{owner.name}-{index}"
        template = marked(worker, annotations={f"{_LWS}/leader-name": name})
        values = {"group-index": str(index), "group-key": _key(owner.namespace, name)}
        return stateful_set(name, template, values, replicas=size - 1, ordinals={"start": 1})

    yield one(stateful_set(owner.name, leader, {"worker-index": "0"}, replicas=replicas))
    yield Children(replicas if size > 1 else 0, workers, (*path, "size"))


def admit_to_leader_worker_set(pod: Manifest, ordinal: int) -> None:
    """What LeaderWorkerSet's webhook adds to the pods of its StatefulSets."""
    labels, annotations = pod.metadata["labels"], pod.annotations
    if f"{_LWS}/name" not in labels:
        return
    is_leader = labels.get(f"{_LWS}/worker-index") == "0"
    labels[f"{_LWS}/{'group' if is_leader else 'worker'}-index"] = str(ordinal)
    labels.setdefault(f"{_LWS}/group-key", _key(pod.namespace, pod.name))
    if (subgroup := _subgroup(pod, 0 if is_leader else ordinal)) is not None:
        leader = annotations.get(f"{_LWS}/leader-name", pod.name)
        labels[f"{_LWS}/subgroup-index"] = str(subgroup)
        labels[f"{_LWS}/subgroup-key"] = _key(leader, str(subgroup))
    for annotation, label in (
        (_EXCLUSIVE_GROUPS, f"{_LWS}/group-key"),
        (_EXCLUSIVE_SUBGROUPS, f"{_LWS}/subgroup-key"),
    ):
        if annotation in annotations and label in labels:
            _keep_a_domain(pod.spec, annotations[annotation], label, labels[label])


def _subgroup(pod: Manifest, worker: int) -> int | None:
    annotations = pod.annotations
    if worker == 0 and annotations.get(f"{_LWS}/subgroup-policy-type") == "LeaderExcluded":
        return None
    try:
        size, each = (int(annotations[f"{_LWS}/{key}"]) for key in ("size", "subgroup-size"))
        leader_is_extra = (size - 1) % each == 0
    except (KeyError, ValueError, ZeroDivisionError):
        return None
    return max(worker - leader_is_extra, 0) // each


def _keep_a_domain(spec: Body, topology_key: str, label: str, value: str, **scope: Body) -> None:
    """The pods with this value of the label share a domain, and keep all others out of it.

    The real controllers give the later pods a node selector for the first one's domain, which
    comes to the same.
    """
    ours = [{"key": label, "operator": "In", "values": [value]}]
    others = [{"key": label, "operator": "Exists"}, ours[0] | {"operator": "NotIn"}]
    for side, tests in (("podAffinity", ours), ("podAntiAffinity", others)):
        rules = spec.setdefault("affinity", {}).setdefault(side, {})
        rules.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(
            {"topologyKey": topology_key, "labelSelector": {"matchExpressions": tests}, **scope}
        )


def _key(scope: str, name: str) -> str:
    return hashlib.sha1(f"{scope}/{name}".encode(), usedforsecurity=False).hexdigest()
