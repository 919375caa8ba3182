"""Jobs that an eviction would fail are suspended and resumed. The tests play their operators."""

import math

import pytest

from tests.support.api import ApiError
from tests.support.binaries import ROOT
from tests.support.kubelet import end_pod
from tests.support.objects import configmap, manifest, node, pod
from tests.support.operators import VERSIONS, create_job, definition, owned, report_suspended
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

LABEL = "policysched.io/suspended"
ROLE, TYPE = "training.kubeflow.org/job-role", "training.kubeflow.org/replica-type"
WORKER, MASTER, PS = {TYPE: "worker"}, {TYPE: "master", ROLE: "master"}, {TYPE: "ps"}
HEAD, RAY_WORKER = {"ray.io/node-type": "head"}, {"ray.io/node-type": "worker"}
NEVER = {"pytorchReplicaSpecs": {"Worker": {"restartPolicy": "Never"}}}
RAY = {"shutdownAfterJobFinishes": True}
KUEUE = {"kueue.x-k8s.io/queue-name": "team"}


def run_policy(**fields):
    return {"runPolicy": fields}


def at_least(count):
    return run_policy(schedulingPolicy={"minAvailable": count})


# The kind, its spec, the victim's labels, and how many of its pods are not victims.
SUSPENDED = {
    "whole": ("PyTorchJob", {}, WORKER, 0),
    "master": ("PyTorchJob", {}, MASTER, 1),
    "never": ("PyTorchJob", NEVER, WORKER, 1),
    "no-retry": ("PyTorchJob", run_policy(backoffLimit=0), WORKER, 1),
    "own-operator": ("TFJob", run_policy(managedBy="kubeflow.org/training-operator"), WORKER, 1),
    "server": ("TFJob", {"enableDynamicWorker": True}, PS, 1),
    "mpi": ("MPIJob", {}, WORKER, 1),
    "mpi-too-few": ("MPIJob", at_least(2), WORKER, 1),
    "head": ("RayJob", RAY, HEAD, 1),
}
LEFT_ALONE = {
    "restarts": ("PyTorchJob", {}, WORKER, 1),
    "dynamic": ("TFJob", {"enableDynamicWorker": True}, WORKER, 1),
    "elastic": ("MPIJob", at_least(1), WORKER, 1),
    "ray-worker": ("RayJob", RAY, RAY_WORKER, 1),
    "ray-stays-up": ("RayJob", {}, HEAD, 0),
    "ray-selects": ("RayJob", RAY | {"clusterSelector": {"a": "b"}}, HEAD, 0),
    "ray-managed": ("RayJob", RAY | {"managedBy": "kueue.x-k8s.io/multikueue"}, HEAD, 0),
    "managed": ("MPIJob", run_policy(managedBy="kueue.x-k8s.io/multikueue"), WORKER, 0),
    "by-its-user": ("TFJob", run_policy(suspend=True), WORKER, 0),
    "kueue-job": ("TFJob", {}, WORKER, 0),
    "kueue-pod": ("TFJob", {}, {"kueue.x-k8s.io/podset": "worker"}, 0),
    "owned": ("TFJob", {}, WORKER, 0),
}


@pytest.fixture(autouse=True)
def _objects(api):
    policy = (ROOT / "policies" / "memory.pol").read_text()
    api.create_all([configmap({"memory.pol": policy}), node("contested", 100), node("calm")])


@pytest.fixture
def _definitions(api):
    api.create_all(definition(version, kind) for kind, version in VERSIONS.items())


def member(name, owner, labels=None, on="contested", **spec):
    return owned(pod(name, "100m", node=on, labels=labels, **spec), owner)


def urgent():
    return pod("urgent", 100, priority=10)


def is_suspended(api, kind, name="job"):
    job = api.get(kind, name)
    suspend = job["spec"].get("runPolicy", job["spec"]).get("suspend", False)
    assert suspend == (job["metadata"].get("labels", {}).get(LABEL) == "v1")
    return suspend


@pytest.mark.usefixtures("_definitions")
def test_only_a_job_that_needs_it_and_is_nobody_elses_is_suspended_and_resumed(cluster, api):
    parent = api.create(manifest("v1", "ConfigMap", "parent", namespace="default"))
    more = {"kueue-job": {"labels": KUEUE}, "owned": {"owner": parent}}
    for name, (kind, spec, labels, survivors) in (SUSPENDED | LEFT_ALONE).items():
        owner = create_job(api, kind, spec, name=name, **more.get(name, {}))
        api.create(member(name, owner, labels))
        api.create_all(member(f"{name}-peer", owner, on="calm") for _ in range(survivors))
    others = {name: api.get(kind, name) for name, (kind, *_) in LEFT_ALONE.items()}
    api.create(urgent())
    scheduler = Scheduler(cluster)
    scheduler.wait_until_bound("urgent")

    assert {name: api.get(kind, name) for name, (kind, *_) in LEFT_ALONE.items()} == others
    for name, (kind, _, _, survivors) in SUSPENDED.items():
        assert is_suspended(api, kind, name), name
        report_suspended(api, kind, name)
        if survivors:
            api.delete("Pod", f"{name}-peer")
    scheduler.wait_for(
        lambda: not any(is_suspended(api, kind, name) for name, (kind, *_) in SUSPENDED.items()),
        "every job to be resumed",
    )
    [event] = scheduler.wait_for(
        lambda: [e for e in api.events("mpi") if e["involvedObject"]["kind"] == "MPIJob"], "events"
    )
    assert event["reason"] == "SuspendedForEviction"


@pytest.mark.usefixtures("_definitions")
def test_a_job_that_loses_its_pods_to_two_preemptors_at_once_is_suspended(cluster, api):
    job = create_job(api, "PyTorchJob")
    api.create(node("other", 100))
    api.create_all(member(f"worker-{on}", job, WORKER, on) for on in ("contested", "other"))
    api.create_all(pod(f"urgent-{index}", 100, priority=10) for index in range(2))
    with Proxy(cluster) as proxy:
        # Until a delete arrives, only the scheduler knows that neither worker survives the other.
        deleting = proxy.spoil("DELETE", hold=True, times=math.inf)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for(lambda: deleting.hits == 2, "both deletes")
        assert is_suspended(api, "PyTorchJob")


@pytest.mark.usefixtures("_definitions")
def test_the_next_leader_resumes_a_job_but_only_once_its_pods_are_gone(cluster, api):
    job = create_job(api, "TFJob")
    api.create_all([member("victim", job, terminationGracePeriodSeconds=600), urgent()])
    with Proxy(cluster) as proxy:
        deleting = proxy.spoil("DELETE", hold=True)
        doomed = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        doomed.wait_for(lambda: is_suspended(api, "TFJob"), "the suspension")
        report_suspended(api, "TFJob")
        doomed.wait_for(lambda: deleting.hits, "the delete")
        doomed.kill()
    api.delete("Pod", "urgent")
    api.delete("Pod", "victim")

    with Proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for(lambda: proxy.count("GET .*/default/tfjobs") > 1, "a second look")
        assert is_suspended(api, "TFJob")
        refusal = proxy.spoil("PATCH .*/tfjobs", status=403)
        end_pod(api, api.get("Pod", "victim"), 143)
        scheduler.wait_for(lambda: not is_suspended(api, "TFJob"), "the job to be resumed")
        assert refusal.hits


@pytest.mark.usefixtures("_definitions")
@pytest.mark.parametrize("refused", ["GET", "PATCH"])
def test_without_the_right_to_suspend_a_job_nothing_is_evicted(cluster, api, refused):
    victim = member("victim", create_job(api, "TFJob"))
    before = api.create_all([victim, pod("bystander", 1, node="contested")])
    api.create(urgent())
    with Proxy(cluster) as proxy:
        proxy.spoil(f"{refused} .*/tfjobs", status=403, times=math.inf)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_until_waiting("urgent", "403 Forbidden")
    assert [api.get("Pod", name) for name in ("victim", "bystander")] == before
    assert not is_suspended(api, "TFJob")


def test_a_pod_whose_job_cannot_exist_is_simply_deleted(cluster, api):
    owners = [
        ("kubeflow.org/v1", "TFJob", "no-crd"),
        ("kubeflow.org/v1", "TFJob", "a,b=c"),
        ("kubeflow.org/..", "MPIJob", "job"),
        ("ray.io/v1", "RayCluster", "../../secrets"),
        ("apps/v1", "StatefulSet", "of-a-leaderworkerset"),
        ("batch.volcano.sh/v1alpha1", "Job", "volcano"),
    ]
    for index, (version, kind, name) in enumerate(owners):
        owner = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "uid": "none"}}
        api.create(member(f"victim-{index}", owner, HEAD))
    api.create(urgent())
    Scheduler(cluster).wait_until_bound("urgent")
    assert list(api.placements()) == ["urgent"]


@pytest.mark.usefixtures("_definitions")
def test_the_scheduler_may_change_no_other_field_of_a_job(cluster, api):
    scheduler = cluster.api_for(cluster.scheduler_token)
    patches = [
        {"spec": {"entrypoint": "true"}},
        {"spec": {"image": None}},
        {"spec": run_policy(backoffLimit=0)},
        {"metadata": {"labels": KUEUE}},
        {"metadata": {"annotations": {"a": "b"}}},
        {"metadata": {"finalizers": ["example.com/other"]}},
    ]
    for kind in ("PyTorchJob", "TFJob", "MPIJob", "RayJob"):
        create_job(api, kind, {"image": "pause"})
        for patch in patches:
            with pytest.raises(ApiError, match="the scheduler may not change this"):
                scheduler.patch(kind, "job", patch)
