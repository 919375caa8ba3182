import pytest

from policysched._files import InputError
from policysched._manifests import Warnings
from policysched._manifests.read import read_manifests
from policysched._manifests.workloads.expand import expand_workloads
from tests.support.objects import manifest, pod
from tests.support.offline import write

INDEX = "batch.kubernetes.io/job-completion-index"


def workload(kind, name="web", labels=None, **spec):
    labels = {"app": "web", **(labels or {})}
    template = {"metadata": {"labels": labels}, "spec": pod("", cpu="1")["spec"]}
    spec |= {"selector": {"matchLabels": labels}, "template": template}
    return manifest("batch/v1" if kind == "Job" else "apps/v1", kind, name, spec=spec)


def owned(child, kind, name="web", **status):
    child["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return child | ({"status": status} if status else {})


@pytest.mark.parametrize(
    ("each", "pods"),
    [
        (workload("Deployment"), 1),
        (workload("Deployment", replicas=0), 0),
        (workload("Deployment", replicas=3), 3),
        (workload("ReplicaSet", replicas=3), 3),
        (workload("StatefulSet", replicas=3), 3),
        (workload("Job", completions=5), 1),
        (workload("Job", parallelism=4), 4),
        (workload("Job", parallelism=4, completions=2), 2),
        (workload("Job", parallelism=4, completions=5) | {"status": {"succeeded": 3}}, 2),
        (workload("Job", parallelism=4) | {"status": {"succeeded": 1}}, 0),
        (workload("Job", suspend=True), 0),
        (workload("Job") | {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}, 0),
    ],
)
def test_a_workload_makes_as_many_pods_as_its_controller_would(load_pods, each, pods):
    made = load_pods(each)
    assert len({each.uid for each in made}) == len({each.name for each in made}) == pods
    assert all(dict(each.requests) == {"cpu": 1000} for each in made)


def test_a_deployments_pods_belong_to_a_replica_set_that_selects_them(load):
    _, _, replica_set, made = load(workload("Deployment")).objects
    assert (made.owner.kind, made.owner.name) == ("ReplicaSet", replica_set.name)
    assert replica_set.selector.matches(made.labels)
    assert not replica_set.selector.matches({"app": "web"})


@pytest.mark.parametrize("with_replica_set", [True, False])
def test_only_the_missing_pods_of_a_deployment_are_made(load_pods, with_replica_set):
    labels = {"app": "web", "pod-template-hash": "abc"}
    held = [
        owned(pod(phase, labels=labels, node="n"), "ReplicaSet", "web-abc", phase=phase)
        for phase in ("Running", "Failed")
    ]
    if with_replica_set:
        held.append(owned(workload("ReplicaSet", "web-abc", labels, replicas=3), "Deployment"))
    made = [
        each for each in load_pods(workload("Deployment", replicas=3), *held) if not each.node_name
    ]
    assert [each.owner.name == "web-abc" for each in made] == [with_replica_set] * 2


def test_a_replica_set_adopts_a_matching_pod_with_no_owner(load_pods):
    pods = load_pods(workload("ReplicaSet", replicas=2), pod("a", labels={"app": "web"}), pod("b"))
    assert len(pods) == 3


def test_a_stateful_set_makes_its_missing_ordinals_and_their_claims(tmp_path):
    claims = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "local"}}]
    path = write(
        tmp_path,
        workload("StatefulSet", replicas=3, ordinals={"start": 1}, volumeClaimTemplates=claims),
        pod("web-2"),
        manifest("v1", "PersistentVolumeClaim", "data-web-3"),
    )
    written = list(read_manifests([path], Warnings(), lambda _: None))
    made = expand_workloads(written, Warnings())[1:-2]
    assert [each.name for each in made] == ["data-web-1", "web-1", "web-3"]
    assert made[0].spec == {"storageClassName": "local"}
    assert made[2].spec["volumes"] == [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data-web-3"}}
    ]


def test_an_indexed_job_takes_the_lowest_indexes_neither_finished_nor_running(load_pods):
    job = workload("Job", completionMode="Indexed", completions=9, parallelism=3)
    job["status"] = {"completedIndexes": "0,2-4", "succeeded": 4}
    *made, _ = load_pods(job, owned(pod("running", annotations={INDEX: "5"}), "Job"))
    assert [(each.labels[INDEX], each.labels["job-name"]) for each in made] == [
        ("1", "web"),
        ("6", "web"),
    ]


def test_an_absurd_replica_count_is_refused_before_any_pod_is_made(load):
    with pytest.raises(InputError, match=r"Deployment web: .*more than 500,000 pods"):
        load(workload("Deployment", replicas=2_000_000_000))
