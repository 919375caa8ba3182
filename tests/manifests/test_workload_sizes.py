"""What `pod.workload` gives the pods of each kind, from its manifest and from a snapshot."""

import json
from collections import Counter

import pytest

from policysched._manifests import Warnings, complete, load_cluster, snapshot_header, trimmed
from policysched._manifests.read import read_manifests
from policysched._manifests.workloads.expand import CONTROLLERS
from policysched._model import KINDS
from policysched._simulator import SimulatedCluster
from tests.support.objects import manifest, node
from tests.support.offline import NOW, write
from tests.support.world import bundle_of

SECRET = "do-not-keep"
POD = {
    "metadata": {"labels": {"app": "a"}},
    "spec": {"containers": [{"name": "node", "image": "i", "args": [SECRET]}]},
}
ONCE = POD | {"spec": POD["spec"] | {"restartPolicy": "Never"}}
SET = {"replicas": 3, "selector": {"matchLabels": {"app": "a"}}, "template": POD}
JOB = {"parallelism": 2, "completions": 5, "template": ONCE}
JOBS = [
    {"name": "a", "template": {"spec": JOB}},
    {"name": "b", "replicas": 2, "template": {"spec": JOB}},
]
RUNTIME = manifest(
    "trainer.kubeflow.org/v1alpha1",
    "ClusterTrainingRuntime",
    "runtime",
    spec={"template": {"spec": {"replicatedJobs": JOBS}}},
)
GROUPS = {"replicas": 2, "leaderWorkerTemplate": {"size": 3, "workerTemplate": POD}}
RAY = {
    "headGroupSpec": {"template": POD},
    "workerGroupSpecs": [
        {"groupName": "g", "replicas": 2, "minReplicas": 1, "numOfHosts": 2, "template": POD}
    ],
}
TASKS = [
    {"name": "a", "replicas": 3, "minAvailable": 2, "template": POD},
    {"name": "b", "replicas": 1, "dependsOn": {"name": ["a"]}, "template": POD},
]


def replicas(**counts):
    return {role: {"replicas": count, "template": ONCE} for role, count in counts.items()}


def alike(size):
    return {(size, None, None)}


# Each kind, a spec, and the size, role and role's size that its pods see.
CASES = [
    ("Deployment", SET, alike(3)),
    ("ReplicaSet", SET, alike(3)),
    ("StatefulSet", SET, alike(1)),
    ("StatefulSet", SET | {"podManagementPolicy": "Parallel"}, alike(3)),
    ("DaemonSet", {"selector": SET["selector"], "template": POD}, alike(None)),
    ("Job", JOB, alike(2)),
    ("Job", JOB | {"parallelism": 9}, alike(5)),
    ("JobSet", {"replicatedJobs": JOBS}, {(6, "a", 2), (6, "b", 4)}),
    (
        "JobSet",
        {"replicatedJobs": JOBS, "startupPolicy": {"startupPolicyOrder": "InOrder"}},
        {(2, "a", 2), (4, "b", 4)},
    ),
    ("TrainJob", {"runtimeRef": {"name": "runtime"}}, {(6, "a", 2), (6, "b", 4)}),
    ("LeaderWorkerSet", GROUPS, alike(6)),
    ("LeaderWorkerSet", GROUPS | {"startupPolicy": "LeaderReady"}, alike(2)),
    (
        "PyTorchJob",
        {"pytorchReplicaSpecs": replicas(Master=1, Worker=4), "elasticPolicy": {"minReplicas": 2}},
        {(3, "master", 1), (3, "worker", 2)},
    ),
    (
        "TFJob",
        {
            "tfReplicaSpecs": replicas(PS=2, Worker=4),
            "runPolicy": {"schedulingPolicy": {"minAvailable": 5}},
        },
        {(5, "ps", 2), (5, "worker", 3)},
    ),
    (
        "MPIJob",
        {"mpiReplicaSpecs": replicas(Launcher=1, Worker=2)},
        {(3, "launcher", 1), (3, "worker", 2)},
    ),
    ("RayCluster", RAY | {"enableInTreeAutoscaling": True}, {(3, "headgroup", 1), (3, "g", 2)}),
    ("RayJob", {"rayClusterSpec": RAY}, {(5, "headgroup", 1), (5, "g", 4), (5, "submitter", 1)}),
    ("Job.batch.volcano.sh", {"tasks": TASKS}, {(2, "a", 2), (2, "b", 1)}),
    ("Job.batch.volcano.sh", {"tasks": TASKS, "minAvailable": 1}, {(1, "a", None), (1, "b", None)}),
]


def workloads_in(path):
    objects = load_cluster([path], NOW).objects
    bundle = bundle_of("policy a { gang by pod.workload.name }")
    pods = SimulatedCluster(bundle, objects, NOW.timestamp()).engine.pods()
    return Counter(
        (e.kind, e.name, e.labels, e.annotations, e.size(own), e.role(own), e.role_size(own))
        for e, own in ((each.workload, each.labels) for each in pods)
    )


def snapshot_of(path):
    items = [snapshot_header(NOW)]
    for each in complete(read_manifests([path], Warnings(), lambda _: None), Warnings()):
        if each.kind not in ("ClusterTrainingRuntime", "CronJob"):
            each.metadata["resourceVersion"] = "1"
            items.append(trimmed(each.body.get("apiVersion", "v1"), each.kind, each.body, ["note"]))
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


def test_every_kind_that_is_expanded_has_a_case():
    tried = {(KINDS[name].group, KINDS[name].api_kind) for name, _, _ in CASES}
    assert tried == CONTROLLERS.keys() - {("batch", "CronJob")}


@pytest.mark.parametrize(("name", "spec", "expected"), CASES)
def test_what_the_pods_see(tmp_path, name, spec, expected):
    kind, marks = KINDS[name], {"labels": {"team": "a"}, "annotations": {"note": "b"}}
    top = manifest(f"{kind.group}/{kind.version}", kind.api_kind, "top", spec=spec, **marks)
    path = write(tmp_path, node("n"), RUNTIME, top)
    seen = workloads_in(path)
    assert {each[4:] for each in seen} == expected
    assert all(each[:4] == (kind.api_kind, "top", *marks.values()) for each in seen)
    (tmp_path / "snapshot.json").write_text(text := snapshot_of(path))
    assert SECRET not in text
    assert workloads_in(str(tmp_path / "snapshot.json")) == seen


def test_under_a_cron_job_the_workload_is_the_job(tmp_path):
    spec = {"schedule": "@daily", "jobTemplate": {"spec": JOB}}
    [seen] = workloads_in(write(tmp_path, manifest("batch/v1", "CronJob", "cron", spec=spec)))
    assert seen[:2] == ("Job", "cron-00000000")


def test_a_job_with_exclusive_topology_counts_as_its_first_pod(tmp_path):
    marks = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    spec = {"replicatedJobs": JOBS}
    top = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "top", annotations=marks, spec=spec)
    seen = workloads_in(path := write(tmp_path, top))
    assert {e[4:] for e in seen} == {(3, "a", 1), (3, "b", 2)}
    (tmp_path / "snapshot.json").write_text(snapshot_of(path))
    assert workloads_in(str(tmp_path / "snapshot.json")) == seen


def test_a_job_sets_pods_have_its_uid_their_group_and_the_coordinator(load_pods):
    jobs = [JOBS[0], JOBS[0] | {"name": "apart", "groupName": "g"}, JOBS[1]]
    spec = {"replicatedJobs": jobs, "coordinator": {"replicatedJob": "b", "jobIndex": 1}}
    top = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "top", spec=spec)
    top["metadata"]["uid"] = "uid"
    last = load_pods(top)[-1]
    expected = {
        "jobset-uid": "uid",
        "group-name": "default",
        "group-replicas": "3",
        "job-group-index": "2",
        "coordinator": "top-b-1-0.top",
    }
    for marks in (last.labels, last.annotations):
        assert {key: marks[f"jobset.sigs.k8s.io/{key}"] for key in expected} == expected
