"""The pods, labels and gangs of other projects' workloads, and of CronJobs."""

import copy
from collections import Counter

import pytest

import policysched
from policysched._files import InputError
from policysched._manifests import Warnings, complete
from policysched._manifests.read import read_manifests
from tests.support.objects import manifest, node
from tests.support.offline import ROOT, write

TEMPLATE = {"spec": {"containers": [{"name": "node", "resources": {"limits": {"cpu": "1"}}}]}}
LWS = "leaderworkerset.sigs.k8s.io"
TRAINER = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}


def role(replicas, **fields):
    return {"replicas": replicas, "template": TEMPLATE, **fields}


def job(name, pods=1, metadata=None, **fields):
    spec = {"parallelism": pods, "completions": pods, "template": TEMPLATE}
    return {"name": name, "template": {"metadata": metadata, "spec": spec}, **fields}


def custom(api_version, kind, metadata=None, **spec):
    made = manifest(api_version, kind, "w", spec=spec)
    made["metadata"] |= metadata or {}
    return made


def train_job(*jobs, runtime=None, **spec):
    version = "trainer.kubeflow.org/v1alpha1"
    runtime = {"podGroupPolicy": {"coscheduling": {}}} | (runtime or {})
    runtime["template"] = {"spec": {"replicatedJobs": list(jobs)}}
    return [
        custom(version, "TrainJob", runtimeRef={"name": "w"}, **spec),
        custom(version, "ClusterTrainingRuntime", **runtime),
    ]


def ray(replicas=2, **group):
    workers = [role(replicas, groupName="gpu", **group)]
    return {"headGroupSpec": {"template": TEMPLATE}, "workerGroupSpecs": workers}


def leader_worker_set(metadata=None, replicas=2, **group):
    group = {"size": 3, "workerTemplate": TEMPLATE} | group
    kind = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"
    return [custom(*kind, metadata, replicas=replicas, leaderWorkerTemplate=group)]


def kubeflow(kind, field, version="v1", spec=None, **replicas):
    roles = {name: role(number) for name, number in replicas.items()}
    return [
        custom(f"kubeflow.org/{version}", kind, **{f"{field}ReplicaSpecs": roles}, **spec or {})
    ]


def volcano(*tasks, **spec):
    return [custom("batch.volcano.sh/v1alpha1", "Job", tasks=list(tasks), **spec)]


def job_set(*jobs, metadata=None):
    return [custom("jobset.x-k8s.io/v1alpha2", "JobSet", metadata, replicatedJobs=list(jobs))]


GANGED = {"labels": {"ray.io/gang-scheduling-enabled": "true"}}
MPI = {"mlPolicy": {"mpi": {"runLauncherAsNode": True}}}
# The manifests, their number of pods, and their PodGroup's minimum.
WORKLOADS = {
    "torch": (kubeflow("PyTorchJob", "pytorch", Master=1, Worker=3), 4, 4),
    "elastic": (
        kubeflow(
            "TFJob", "tf", spec={"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}, Worker=4
        ),
        4,
        2,
    ),
    "mpi": (kubeflow("MPIJob", "mpi", Launcher=1, Worker=2), 3, 3),
    "mpi-operator": (kubeflow("MPIJob", "mpi", "v2beta1", Launcher=1, Worker=2), 3, 3),
    "train": (train_job(job("node", metadata=TRAINER), trainer={"numNodes": 5}), 5, 5),
    "train-mpi": (
        train_job(
            job("launcher", metadata=TRAINER), job("node"), runtime=MPI, trainer={"numNodes": 4}
        ),
        4,
        4,
    ),
    "ray": ([custom("ray.io/v1", "RayCluster", **ray(9, maxReplicas=2, numOfHosts=2))], 5, None),
    "ray-gang": ([custom("ray.io/v1", "RayCluster", GANGED, **ray(0, minReplicas=2))], 3, 3),
    "ray-job": ([custom("ray.io/v1", "RayJob", GANGED, rayClusterSpec=ray())], 4, 3),
    "jobset": (job_set(job("driver"), job("workers", 3, replicas=2)), 7, None),
    "lws": (leader_worker_set(), 6, None),
    "volcano": (volcano(role(1, name="ps"), role(4, name="worker", minAvailable=2)), 5, 3),
    "cron": ([custom("batch/v1", "CronJob", jobTemplate=job("", 2)["template"])], 2, None),
}
each_workload = pytest.mark.parametrize("name", WORKLOADS)


@each_workload
def test_a_workload_makes_its_pods_and_its_group(load, name):
    manifests, pods, minimum = WORKLOADS[name]
    loaded = load(node("n"), *manifests)
    assert loaded.warnings == []
    assert sum(each.kind == "Pod" for each in loaded.objects) == pods
    groups = [each.minimum for each in loaded.objects if each.kind.startswith("PodGroup")]
    assert groups == ([minimum] if minimum else [])


@each_workload
def test_a_gang_starts_only_with_room_for_its_minimum_and_explain_finds_every_pod(name):
    manifests, pods, minimum = WORKLOADS[name]
    cluster = policysched.load_cluster(node("n", cpu=str(minimum - 1 if minimum else 1)), manifests)
    placed = [each for each in policysched.simulate(cluster).to_dict()["pods"] if each["node"]]
    assert len(placed) == (0 if minimum and name != "ray-job" else 1)  # its submitter is no member
    assert len(policysched.explain(cluster, "w").to_dict()["pods"]) == pods


@each_workload
@pytest.mark.parametrize("between", [True, False])
def test_a_dump_with_the_pods_gets_no_more(tmp_path, load_pods, name, between):
    manifests, pods, _ = WORKLOADS[name]
    written = read_manifests([write(tmp_path, *manifests)], Warnings(), lambda _: None)
    dump = []
    for each in complete(written, Warnings()):
        if between or each.kind == "Pod" or not each.controller:
            stored = {"resourceVersion": "7", "creationTimestamp": "2025-01-01T00:00:00Z"}
            dump.append(each.body | {"kind": each.kind, "metadata": each.metadata | stored})
    again = load_pods(*dump)
    assert len(again) == pods
    assert {each.version for each in again} == {"7"}


@each_workload
def test_a_finished_workload_makes_none(load_pods, name):
    first, *rest = copy.deepcopy(WORKLOADS[name][0])
    first["status"] = {"conditions": [{"type": "Failed", "status": "True"}]}
    first["spec"] |= {"suspend": True} if name == "cron" else {}
    assert load_pods(first, *rest) == []


@pytest.mark.parametrize(
    "manifests",
    [
        kubeflow("PyTorchJob", "pytorch", Worker=10**9),
        job_set(job("a", 1000, replicas=1000)),
        job_set(job("a", 0, replicas=10**9)),
        leader_worker_set(replicas=1000, size=1000),
        train_job(job("node", metadata=TRAINER), trainer={"numNodes": 10**9}),
        [custom("ray.io/v1", "RayJob", rayClusterSpec=ray(1000, numOfHosts=1000))],
        volcano(role(10**9)),
    ],
)
def test_an_absurd_size_is_refused(load, manifests):
    with pytest.raises(InputError, match=r"cluster.yaml:\d+: \w+ w: .*more than 500,000 pods"):
        load(*manifests)


@pytest.mark.parametrize(
    ("worker", "message"),
    [
        ("replicas: two", r"7: TFJob w: spec.tfReplicaSpecs.Worker.replicas is \"two\""),
        ("template: {spec: {overhead: {pods: 0.5}}}", r"7: TFJob w: .*API server would refuse"),
        ("replica: 2", r'7: TFJob w: .* did you mean "replicas"'),
        ("replicas: 2", r"6: TFJob w: it has no spec.tfReplicaSpecs.Worker.template.spec"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, worker, message):
    head = "apiVersion: kubeflow.org/v1\nkind: TFJob\nmetadata: {name: w}\nspec:\n"
    with pytest.raises(InputError, match=f"cluster.yaml:{message}"):
        load(f"{head}  tfReplicaSpecs:\n    Worker:\n      {worker}\n")


def test_kubeflows_pods_have_their_roles(load_pods):
    master, _, worker, _ = load_pods(*WORKLOADS["torch"][0])
    assert (master.name, master.labels["training.kubeflow.org/job-role"]) == (
        "w-master-0",
        "master",
    )
    assert dict(worker.labels) == {
        "training.kubeflow.org/job-name": "w",
        "training.kubeflow.org/operator-name": "pytorchjob-controller",
        "training.kubeflow.org/replica-type": "worker",
        "training.kubeflow.org/replica-index": "1",
        "scheduling.x-k8s.io/pod-group": "w",
    }


@pytest.mark.parametrize("field", ["podSpecOverrides", "podTemplateOverrides", "runtimePatches"])
def test_a_train_job_changes_its_runtime(load_pods, field):
    spec, targets = {"nodeSelector": {"pool": "a"}}, {"targetJobs": [{"name": "node"}]}
    jobs = [{"name": "node", "template": {"spec": {"template": {"spec": spec}}}}]
    override = {
        "podSpecOverrides": targets | spec,
        "podTemplateOverrides": targets | {"spec": spec},
        "runtimePatches": {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}},
    }[field]
    trainer = {"resourcesPerNode": {"limits": {"cpu": 3}}}
    steps = job("fetch"), job("node", metadata=TRAINER)
    pods = load_pods(*train_job(*steps, trainer=trainer, **{field: [override]}))
    assert [(p.requests["cpu"], p.spec.node_selector.matches({})) for p in pods] == [
        (1000, True),
        (3000, False),
    ]


@pytest.mark.parametrize(
    ("manifests", "warning"),
    [
        (train_job()[:1], 'the ClusterTrainingRuntime "w" is not in the files'),
        (train_job(job("fetch"), job("node", 2, dependsOn=[{"name": "fetch"}])), "only 1 are"),
        (volcano(role(2, name="a"), role(1, dependsOn={"name": ["a"]})), "needs 3 pods"),
        (
            kubeflow(
                "MPIJob",
                "mpi",
                "v2beta1",
                {"launcherCreationPolicy": "WaitForWorkersReady"},
                Launcher=1,
                Worker=2,
            ),
            "it would never start",
        ),
        ([manifest("scheduling.volcano.sh/v1beta1", "Queue", "q")], "quotas are not applied"),
        ([manifest("kueue.x-k8s.io/v1beta2", "ClusterQueue", "q")], "quotas are not applied"),
    ],
)
def test_what_a_simulation_would_hide_earns_a_warning(load, manifests, warning):
    [line] = load(node("n"), *manifests).warnings
    assert warning in line


def test_leaders_and_workers_get_their_groups_and_subgroups(load_pods):
    pods = load_pods(*leader_worker_set(replicas=1, size=5, subGroupPolicy={"subGroupSize": 2}))
    assert [each.name for each in pods] == ["w-0", "w-0-1", "w-0-2", "w-0-3", "w-0-4"]
    assert [each.labels[f"{LWS}/worker-index"] for each in pods] == list("01234")
    assert [each.labels[f"{LWS}/subgroup-index"] for each in pods] == list("00011")
    assert len({each.labels[f"{LWS}/group-key"] for each in pods}) == 1


@pytest.mark.parametrize(
    ("recipe", "manifests"),
    [
        (
            "leader-worker-set",
            leader_worker_set({"annotations": {f"{LWS}/exclusive-topology": "rack"}}),
        ),
        (
            "jobset",
            job_set(
                job("a", 3, replicas=2),
                metadata={"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}},
            ),
        ),
    ],
)
def test_under_its_recipe_each_exclusive_group_gets_a_rack(recipe, manifests):
    nodes = [node("a", cpu="64", labels={"rack": "a"}), node("b", labels={"rack": "b"})]
    policy = policysched.check(ROOT / f"policies/examples/{recipe}.pol")
    result = policysched.simulate(policysched.load_cluster(nodes, manifests), policy=policy)
    assert Counter(each["node"] for each in result.to_dict()["pods"]) == {"a": 3, "b": 3}
