"""The controllers of Kubeflow, KubeRay and Volcano, which also write a PodGroup."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from policysched._manifests.manifest import Body, Manifest
from policysched._manifests.workloads.children import (
    Children,
    Existing,
    digest,
    make,
    make_pod,
    marked,
    one,
    prefixed,
    required,
    template_at,
)
from policysched._manifests.workloads.core import mount_claim

_PLUGINS_LABEL = "scheduling.x-k8s.io/pod-group"
_MAY_GO = "volcano.sh/preemptable"  # which a Volcano Job passes on to its pods
_VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"
_KUBEFLOW = "training.kubeflow.org"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
# The field with the replicas, and the roles in which to look for the master, in order.
_KUBEFLOW_KINDS = {
    "PyTorchJob": ("pytorchReplicaSpecs", ("master", "worker")),
    "TFJob": ("tfReplicaSpecs", ("chief", "master", "worker")),
    "MPIJob": ("mpiReplicaSpecs", ("launcher",)),
}
_AUTOSCALER = {"limits": {"cpu": "500m", "memory": "512Mi"}}
_SUBMITTER = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}


class _Gang(NamedTuple):
    name: str  # empty for none
    volcano: bool = False

    def joined(self, template: Body, task: str) -> Body:
        if self.volcano:
            marks = {_VOLCANO_ANNOTATION: self.name, "volcano.sh/task-spec": task}
            return marked(template, annotations=marks)
        return marked(template, {_PLUGINS_LABEL: self.name}) if self.name else template

    def group(self, owner: Manifest, minimum: int, **spec: object) -> Children:
        version = "volcano.sh/v1beta1" if self.volcano else "x-k8s.io/v1alpha1"
        body = {"spec": {"minMember": minimum, **spec}}
        return Children(
            bool(self.name),
            lambda _: make(owner, f"scheduling.{version}", "PodGroup", self.name, body),
        )

    def as_shown_by_pods(self, owner: Manifest, existing: Existing) -> "_Gang":
        """The kind of gang is a setting of the operator, which only a dumped pod gives away."""
        if not (pods := existing.owned_by(owner, "Pod")):
            return self
        if name := pods[0].annotations.get(_VOLCANO_ANNOTATION):
            return _Gang(name, volcano=True)
        return _Gang(pods[0].labels.get(_PLUGINS_LABEL, ""))


def _warn_if_never_complete(owner: Manifest, minimum: int, early: int, existing: Existing) -> None:
    """Here the late pods are made with the rest, which would hide it."""
    problem = (
        f"its gang needs {minimum} pods, but only {early} are created before one runs, "
        "so on a cluster it would never start"
    )
    if minimum > early:
        existing.warnings.add(owner.place(), problem)


def kubeflow_job(owner: Manifest, existing: Existing) -> Iterator[Children]:
    field, master_roles = _KUBEFLOW_KINDS[owner.kind]
    policy = owner.spec.get("runPolicy", {})
    if policy.get("suspend"):
        return
    is_mpi_operator = "/v2" in owner.body.get("apiVersion", "")
    written = required(owner, "spec", field)
    templates = {r.lower(): template_at(owner, "spec", field, r, "template") for r in written}
    replicas = {
        role.lower(): each.get("replicas", 0 if is_mpi_operator and role == "Worker" else 1)
        for role, each in written.items()
    }
    master = next((role for role in master_roles if role in replicas), None)
    volcano = any(each["spec"].get("schedulerName") == "volcano" for each in templates.values())
    gang = _Gang(owner.name, volcano).as_shown_by_pods(owner, existing)
    minimum = policy.get("schedulingPolicy", {}).get("minAvailable", sum(replicas.values()))
    if gang.name and owner.spec.get("launcherCreationPolicy") == "WaitForWorkersReady":
        _warn_if_never_complete(owner, minimum, replicas.get("worker", 0), existing)

    def child(role: str, index: int) -> Manifest:
        labels: Body = {"job-name": owner.name, "replica-type": role}
        if is_mpi_operator:
            labels |= {"operator-name": "mpi-operator", "job-role": role}
        else:
            labels["operator-name"] = f"{owner.kind.lower()}-controller"
            labels |= {"job-role": "master"} if (role, index) == (master, 0) else {}
        name = f"{owner.name}-{role}"
        if role != "launcher":
            name, labels["replica-index"] = f"{name}-{index}", index
        template = gang.joined(marked(templates[role], prefixed(_KUBEFLOW, labels)), role)
        if is_mpi_operator and role == "launcher":
            return make(owner, "batch/v1", "Job", name, {"spec": {"template": template}})
        return make_pod(owner, name, template)

    yield gang.group(owner, minimum)
    for role in written:
        yield Children(replicas[role.lower()], partial(child, role.lower()), ("spec", field, role))


def train_job(owner: Manifest, existing: Existing) -> Iterator[Children]:
    reference = required(owner, "spec", "runtimeRef")
    kind, name = reference.get("kind", "ClusterTrainingRuntime"), reference.get("name", "")
    runtime = existing.written(kind, owner.namespace if kind == "TrainingRuntime" else "", name)
    if not isinstance(runtime, Manifest):
        if not existing.has("JobSet", owner.namespace, owner.name):
            problem = f'its pods are not made, since the {kind} "{name}" is not in the files'
            existing.warnings.add(owner.place(["spec", "runtimeRef"]), problem)
        return
    required(runtime, "spec", "template", "spec", "replicatedJobs")
    template = runtime.spec["template"]
    for patch in _runtime_patches(owner.spec):
        template = _merged(template, patch)
    template = marked(template, owner.spec.get("labels"), owner.spec.get("annotations"))
    job_set = make(owner, "jobset.x-k8s.io/v1alpha2", "JobSet", owner.name, template)
    policy = runtime.spec.get("podGroupPolicy", {})
    gang = _Gang(owner.name if policy else "", "volcano" in policy)

    total = early = 0
    in_order = job_set.spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    for position, replicated in enumerate(job_set.spec["replicatedJobs"]):
        path = ("spec", "replicatedJobs", position, "template", "spec")
        pods, spec = template_at(job_set, *path, "template"), required(job_set, *path)
        _apply_trainer(replicated, owner.spec.get("trainer", {}), runtime.spec.get("mlPolicy", {}))
        spec["template"] = gang.joined(pods, replicated.get("name", ""))
        total += (number := replicated.get("replicas", 1) * spec.get("parallelism", 1))
        early += 0 if replicated.get("dependsOn") or (in_order and position) else number
    if gang.name:
        _warn_if_never_complete(owner, total, early, existing)
    yield gang.group(owner, total, **policy.get("volcano", {}))
    yield one(job_set)


def _apply_trainer(replicated: Body, trainer: Body, ml_policy: Body) -> None:
    job = replicated["template"]
    is_trainer = job.get("metadata", {}).get("labels", {}).get(_STEP) == "trainer"
    nodes: int = (ml_policy | trainer).get("numNodes", 1)
    has_the_nodes = takes_resources = is_trainer
    if (mpi := ml_policy.get("mpi")) is not None:  # the trainer step is then the launcher
        launcher_is_node = bool(mpi.get("runLauncherAsNode"))
        has_the_nodes = replicated.get("name") == "node"
        takes_resources = has_the_nodes or (is_trainer and launcher_is_node)
        nodes = max(nodes - launcher_is_node, 1)
    if has_the_nodes:
        replicated["replicas"] = 1
        job["spec"] |= {"parallelism": nodes, "completions": nodes}
    for container in job["spec"]["template"]["spec"].get("containers", ()):
        if takes_resources and container.get("name") in ("node", "launcher"):
            fields = {"image": trainer.get("image"), "resources": trainer.get("resourcesPerNode")}
            container.update((key, value) for key, value in fields.items() if value)


def _runtime_patches(spec: Body) -> Iterator[Body]:
    """Each as a part of the JobSet's template. Trainer has renamed the field twice."""
    older = [each | {"spec": each} for each in spec.get("podSpecOverrides", ())]
    for override in (*older, *spec.get("podTemplateOverrides", ())):
        pod_spec = {k: v for k, v in override.get("spec", {}).items() if k != "targetJobs"}
        job = {"spec": {"template": {"metadata": override.get("metadata", {}), "spec": pod_spec}}}
        targets = [each | {"template": job} for each in override.get("targetJobs", ())]
        yield {"spec": {"replicatedJobs": targets}}
    for patch in spec.get("runtimePatches", ()):
        yield patch.get("trainingRuntimeSpec", {}).get("template", {})


def _merged(base: Any, patch: Any) -> Any:
    """Maps merge by key, and lists of named entries by name. Anything else is replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: _merged(base.get(key), value) for key, value in patch.items()}
    if (old := _by_name(base)) is not None and (new := _by_name(patch)) is not None:
        return list(_merged(old, new).values())
    return patch


def _by_name(value: object) -> Body | None:
    if isinstance(value, list) and all(isinstance(each, dict) and "name" in each for each in value):
        return {str(each["name"]): each for each in value}
    return None


def ray_cluster(owner: Manifest, existing: Existing) -> Iterator[Children]:
    head = template_at(owner, "spec", "headGroupSpec", "template")
    if autoscaling := owner.spec.get("enableInTreeAutoscaling"):
        resources = owner.spec.get("autoscalerOptions", {}).get("resources", _AUTOSCALER)
        sidecar = {"name": "autoscaler", "resources": resources}
        head = _merged(head, {"spec": {"containers": [sidecar]}})
    groups = [("head", "headgroup", head, 1)]
    least = 1
    for position, each in enumerate(owner.spec.get("workerGroupSpecs", ())):
        template = template_at(owner, "spec", "workerGroupSpecs", position, "template")
        hosts = 0 if each.get("suspend") else each.get("numOfHosts", 1)
        replicas = max(each.get("replicas", 0), each.get("minReplicas", 0))
        number = hosts * min(replicas, each.get("maxReplicas", replicas))
        groups.append(("worker", each.get("groupName", ""), template, number))
        least += min(number, hosts * each.get("minReplicas", 0))

    asked = owner.labels
    if asked.get("ray.io/scheduler-name") == "volcano" or "volcano.sh/queue-name" in asked:
        gang = _Gang(f"ray-{owner.name}-pg", volcano=True)
    else:
        gang = _Gang(owner.name if "ray.io/gang-scheduling-enabled" in asked else "")
    gang = gang.as_shown_by_pods(owner, existing)
    yield gang.group(owner, least if gang.volcano and autoscaling else sum(g[-1] for g in groups))

    def pod(role: str, group: str, template: Body, _: int) -> Manifest:
        values = {"cluster": owner.name, "node-type": role, "group": group, "is-ray-node": "yes"}
        labels = prefixed("ray.io", values | {"identifier": f"{owner.name}-{role}"})
        labels |= prefixed(
            "app.kubernetes.io", {"name": "kuberay", "created-by": "kuberay-operator"}
        )
        prefix = f"{owner.name}-head" if role == "head" else f"{owner.name}-{group}-worker"
        name = existing.generate_name(owner, prefix)
        made = make_pod(owner, name, gang.joined(marked(template, labels), group))
        if gang.volcano and (priority := asked.get("ray.io/priority-class-name")):
            made.spec["priorityClassName"] = priority
        return made

    active = [p.labels.get("ray.io/group") for p in existing.owned_by(owner, "Pod") if p.is_active]
    for role, group, template, number in groups:
        yield Children(number - active.count(group), partial(pod, role, group, template))


def ray_job(owner: Manifest, existing: Existing) -> Iterator[Children]:
    spec, status = owner.spec, owner.status
    if status.get("jobDeploymentStatus") in ("Complete", "Failed", "ValidationFailed"):
        return
    if not (spec.get("clusterSelector") or existing.owned_by(owner, "RayCluster")):
        template_at(owner, "spec", "rayClusterSpec", "headGroupSpec", "template")
        name = str(status.get("rayClusterName") or f"{owner.name}-{digest(owner.name, 5)}")
        cluster = marked({"spec": spec["rayClusterSpec"]}, owner.labels)
        yield one(make(owner, "ray.io/v1", "RayCluster", name, cluster))
    if spec.get("submissionMode", "K8sJobMode") == "K8sJobMode":
        default = {"spec": {"containers": [{"name": "ray-job-submitter", "resources": _SUBMITTER}]}}
        job = {"spec": {"template": spec.get("submitterPodTemplate", default)}}
        yield one(make(owner, "batch/v1", "Job", owner.name, job))


def volcano_job(owner: Manifest, existing: Existing) -> Iterator[Children]:
    match owner.status:
        case {"state": {"phase": phase}} if phase not in ("", "Pending", "Running", "Restarting"):
            return
    spec = owner.spec
    required(owner, "spec", "tasks")
    tasks = [{"name": f"default{n}", "replicas": 0} | task for n, task in enumerate(spec["tasks"])]
    minimums = {task["name"]: task.get("minAvailable", task["replicas"]) for task in tasks}
    minimum = spec.get("minAvailable") or sum(minimums.values())
    early = sum(task["replicas"] for task in tasks if not task.get("dependsOn"))
    _warn_if_never_complete(owner, minimum, early, existing)
    gang = _Gang(f"{owner.name}-{owner.uid}", volcano=True).as_shown_by_pods(owner, existing)
    constraints = {
        "networkTopology": spec.get("networkTopology"),
        "subGroupPolicy": [_sub_groups(task) for task in tasks if "partitionPolicy" in task],
    }
    written = {key: value for key, value in constraints.items() if value}
    yield gang.group(owner, minimum, minTaskMember=minimums, **written)

    claims = []
    for position, volume in enumerate(spec.get("volumes", ())):
        claims.append(volume.get("volumeClaimName") or f"{owner.name}-pvc-{position}")
        if "volumeClaim" in volume:
            body = {"spec": volume["volumeClaim"]}
            yield one(make(owner, "v1", "PersistentVolumeClaim", claims[-1], body))

    def pod(position: int, index: int) -> Manifest:
        task, template = tasks[position], template_at(owner, "spec", "tasks", position, "template")
        values = {"job-name": owner.name, "queue-name": spec.get("queue", "default")}
        marks = prefixed("volcano.sh", values | {"task-spec": task["name"], "task-index": index})
        labels = marks | {"volcano.sh/job-namespace": owner.namespace}
        if size := task.get("partitionPolicy", {}).get("partitionSize"):
            labels["volcano.sh/partition-id"] = index // size
        marks |= {k: v for k, v in owner.metadata.get("annotations", {}).items() if k == _MAY_GO}
        template = gang.joined(marked(template, labels, marks), task["name"])
        made = make_pod(owner, f"{owner.name}-{task['name']}-{index}", template)
        made.spec.setdefault("schedulerName", spec.get("schedulerName", "volcano"))
        if priority := spec.get("priorityClassName"):
            made.spec.setdefault("priorityClassName", priority)
        for claim in claims:
            mount_claim(made.spec, claim, claim)
        return made

    for position, task in enumerate(tasks):
        yield Children(task["replicas"], partial(pod, position), ("spec", "tasks", position))


def _sub_groups(task: Body) -> Body:
    policy = task["partitionPolicy"]
    fields = {
        "name": task["name"],
        "subGroupSize": policy.get("partitionSize"),
        "minSubGroups": policy.get("minPartitions"),
        "labelSelector": {"matchLabels": {"volcano.sh/task-spec": task["name"]}},
        "matchLabelKeys": ["volcano.sh/partition-id"],
        "networkTopology": policy.get("networkTopology"),
    }
    return {key: value for key, value in fields.items() if value is not None}
