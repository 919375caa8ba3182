"""`pod.workload` and `role by`, as the engine follows them from event to event."""

import json
from pathlib import Path

import pytest

from policysched._model import WORKLOAD_ANNOTATION, WorkloadNote, note_on
from tests.support.objects import manifest, namespace, node, pod
from tests.support.offline import ROOT
from tests.support.operators import owned
from tests.support.world import World, bundle_of

RECIPE = (ROOT / "policies/examples/training-jobs.pol").read_text()
QUEUES = 'queue "*" {}\npolicy teams { queue by pod.workload.labels["team"] ?? "shared" }\n'
SIMPLE = "policy jobs { gang by pod.workload.name minAvailable pod.workload.size }"
VERSIONS = {
    "Job": "batch/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "MPIJob": "kubeflow.org/v2beta1",
    "RayJob": "ray.io/v1",
    "RayCluster": "ray.io/v1",
    "Workflow": "example.com/v1",
}
REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"


def workload(kind, name, owner=None, labels=None, status=None, **spec):
    made = manifest(VERSIONS[kind], kind, name, namespace="default", labels=labels, spec=spec)
    made["metadata"]["uid"] = f"{kind}-{name}"
    made["status"] = status or {}
    return owned(made, owner) if owner else made


def pods_of(owner, *names, **fields):
    return [owned(pod(name, 1, **fields), owner) for name in names]


def replicated(name, pods, **more):
    return {"name": name, "template": {"spec": {"parallelism": pods}}, **more}


def running_job_set():
    top = workload("JobSet", "set", labels={"team": "a"}, replicatedJobs=[replicated("w", 2)])
    job = workload("Job", "set-w", top, parallelism=2)
    members = pods_of(job, "a", "b", labels={REPLICATED_JOB: "w"})
    return World(node("n", 2), top, job, *members, policy=QUEUES + RECIPE).run(), top, job


def belonging(world, name="a"):
    return world.engine.queue_of(world.uid(name)), world.engine.gang_of(world.uid(name))


def succeed(world, *names):
    for name in names:
        world.update(name, status={"phase": "Succeeded"})
    return world


def test_a_pod_waits_for_each_controller_above_it_and_its_like_does_not():
    top = workload("JobSet", "set")
    job = workload("Job", "job", top)
    policy = 'policy a { filter pod.workload.labels["held"] != "yes" }'
    world = World(node("n"), *pods_of(job, "a"), pod("bare", 1), policy=policy).run()
    assert world.nodes_of("a", "bare") == [None, "n"]
    assert "depends on Job 'job', which the scheduler has not read" in world.waits["a"].message
    assert "JobSet 'set'" in world.add(job).run().waits["a"].message
    world.engine.set_unavailable("JobSet", "forbidden")
    assert world.run().waits["a"].message.endswith("cannot read now: forbidden")
    world.engine.set_unavailable("JobSet", None)
    assert world.add(top).run().node_of("a") == "n"


def test_an_earlier_workload_of_the_same_name_is_not_taken_for_the_pods_own():
    old, new = workload("Job", "job"), workload("Job", "job")
    new["metadata"]["uid"] = "new"
    world = World(node("n"), old, *pods_of(new, "a"), policy=SIMPLE).run()
    assert world.node_of("a") is None
    assert world.add(new).run().node_of("a") == "n"


@pytest.mark.parametrize(
    "policy",
    [
        'policy a when pod.namespace == "other" { gang by pod.workload.name }',
        'policy a when pod.workload.kind == "Job" { protect true }',
    ],
)
def test_a_pod_whose_placement_does_not_depend_on_its_workload_does_not_wait(policy):
    world = World(node("n"), *pods_of(workload("Job", "absent"), "a"), policy=policy)
    assert world.run().node_of("a") == "n"


def test_the_climb_ends_below_an_unknown_kind_and_in_a_cycle():
    flow = workload("Workflow", "flow")
    job, loop = workload("Job", "job", flow), workload("Job", "loop", workload("Job", "loop"))
    members = [*pods_of(flow, "a"), *pods_of(job, "b"), *pods_of(loop, "c")]
    world = World(node("n"), job, loop, *members, policy=SIMPLE).run()
    gangs = [belonging(world, name)[1] for name in "abc"]
    assert gangs == ["default/flow", "default/job", "default/loop"]


def test_an_edit_regroups_the_pods_and_a_status_or_our_suspension_changes_nothing():
    world, top, _ = running_job_set()
    assert belonging(world) == ("a", "default/JobSet.set")
    version = world.engine.cluster.version
    top["status"], top["spec"]["suspend"] = {"restarts": 1}, True
    top["metadata"]["labels"]["policysched.io/suspended"] = "v1"
    assert world.add(top).engine.cluster.version == version
    top["metadata"]["labels"]["team"] = "b"
    assert belonging(world.add(top))[0] == "b"


def test_a_smaller_size_lets_a_waiting_gang_in():
    job = workload("Job", "job", parallelism=3)
    world = World(node("n"), job, *pods_of(job, "a", "b"), policy=SIMPLE).run()
    assert world.nodes_of("a", "b") == [None, None]
    job["spec"]["parallelism"] = 2
    assert world.add(job).run().nodes_of("a", "b") == ["n", "n"]


def test_a_rule_about_other_pods_follows_an_edit_of_their_workload():
    job = workload("Job", "job", labels={"alone": "yes"})
    rule = 'policy a { filter not any(p in node.pods if p.workload.labels["alone"] == "yes") }'
    foreign = pods_of(job, "a", node="n", scheduler="other")
    world = World(node("n"), *foreign, job, pod("b"), policy=rule).run()
    assert world.node_of("b") is None
    job["metadata"]["labels"] = {}
    assert world.add(job).run().node_of("b") == "n"


def test_a_running_pod_keeps_its_queue_and_gang_when_its_workload_goes():
    world, _, job = running_job_set()
    before = belonging(world)
    world.engine.remove("JobSet", "default/set")
    assert belonging(world.update("a", status={"phase": "Running"})) == before
    del job["metadata"]["ownerReferences"]  # as after `kubectl delete --cascade=orphan`
    assert belonging(world.add(job)) == before
    assert belonging(world.update("a", metadata={"ownerReferences": []})) == before


def test_after_a_restart_the_note_of_its_bind_stands_in_for_the_workload():
    world, top, job = running_job_set()
    sample = (Path(__file__).parents[1] / "formats/0.2.0/workload.json").read_text().strip()
    bound = world.engine.pod(world.uid("a"))
    note = note_on(bound.workload, bound.labels, world.engine.bundle.workload_keys)
    assert json.loads(note) == json.loads(sample)
    world.pods["a"]["metadata"]["annotations"][WORKLOAD_ANNOTATION] = sample
    later = World(node("n", 2), world.pods["a"], job, policy=QUEUES + RECIPE)
    assert belonging(later) == belonging(world)
    top["metadata"]["labels"]["team"] = "b"
    assert belonging(later.add(top))[0] == "b"


def test_a_forged_note_counts_for_nothing_beside_a_workload_that_is_read_or_on_a_bare_pod():
    forged = WorkloadNote("Job", "other", "", {"team": "rich"}, {}, 1, None, None).encode()
    job, marks = workload("Job", "job", labels={"team": "a"}), {WORKLOAD_ANNOTATION: forged}
    running = [
        *pods_of(job, "a", node="n", annotations=marks),
        pod("b", node="n", annotations=marks),
    ]
    for objects in ([job, *running], [*running, job]):
        world = World(node("n"), *objects, policy=QUEUES)
        assert [belonging(world, name)[0] for name in "ab"] == ["a", "shared"]


@pytest.mark.parametrize(("key", "is_noted"), [('"read"', True), ("pod.name", False)])
def test_a_note_has_no_annotation_that_the_bundle_does_not_name(key, is_noted):
    job = workload("Job", "job")
    job["metadata"]["annotations"] = {"read": "asked-for", "token": "hunter2"}
    policy = f"policy a {{ gang by pod.workload.annotations[{key}] }}"
    world = World(node("n"), job, *pods_of(job, "a"), policy=policy).run()
    bound = world.engine.pod(world.uid("a"))
    note = note_on(bound.workload, bound.labels, world.engine.bundle.workload_keys)
    assert ("asked-for" in note, "hunter2" in note) == (is_noted, False)


def test_a_running_pod_with_no_note_is_not_evicted_while_its_kind_cannot_be_read():
    job = workload("Job", "job")
    world = World(node("n", 1), *pods_of(job, "a", node="n"), policy=SIMPLE)
    world.engine.set_unavailable("Job", "forbidden")
    assert world.add(pod("urgent", 1, priority=9)).run().evicted == []
    assert "has a workload that the scheduler cannot read" in world.waits["urgent"].message
    assert world.add(job).run().evicted == ["a"]


def test_a_reload_starts_to_read_workloads():
    job = workload("Job", "job", labels={"team": "a"})
    world = World(node("n"), job, *pods_of(job, "a")).run()
    world.engine.set_bundle(bundle_of(QUEUES))
    assert belonging(world)[0] == "a"


@pytest.mark.parametrize("status", [{"succeeded": 5}, {"succeeded": 2, "failedIndexes": "0,3-4"}])
def test_the_last_pods_of_a_job_start_although_the_earlier_ones_are_gone(status):
    job = workload("Job", "job", parallelism=4, completions=7)
    world = World(node("n", 1), job, *pods_of(job, "a", "b"), policy=RECIPE).run()
    assert world.add(job | {"status": status}).run().nodes_of("a", "b") == [None, None]
    assert world.add(node("n", 2)).run().nodes_of("a", "b") == ["n", "n"]


@pytest.mark.parametrize("policy", [SIMPLE, RECIPE])
@pytest.mark.parametrize("trainers", [1, 3])
def test_each_stage_of_a_job_set_starts_whole(policy, trainers):
    after = [{"name": "fetch", "status": "Complete"}]
    jobs = [replicated("fetch", 2), replicated("train", trainers, dependsOn=after)]
    top = workload("JobSet", "set", replicatedJobs=jobs)
    fetch, train = workload("Job", "fetch", top), workload("Job", "train", top)
    first = pods_of(fetch, "f0", "f1", labels={REPLICATED_JOB: "fetch"})
    world = World(node("n", 2), top, fetch, train, *first, policy=policy).run()
    assert world.nodes_of("f0", "f1") == ["n", "n"]
    names = [f"t{index}" for index in range(trainers)]
    succeed(world, "f0", "f1").add(node("n", trainers - 1))
    world.add(*pods_of(train, *names, labels={REPLICATED_JOB: "train"}))
    assert not any(world.run().nodes_of(*names))
    assert all(world.add(node("n", trainers)).run().nodes_of(*names))


def test_evicted_workers_come_back_after_another_job_of_their_set_has_finished():
    top = workload("JobSet", "set", replicatedJobs=[replicated("short", 1), replicated("long", 1)])
    short, long = workload("Job", "short", top), workload("Job", "long", top)
    members = [*pods_of(short, "s"), *pods_of(long, "l")]
    world = World(node("n"), top, short, long, *members, policy=SIMPLE).run()
    succeed(world, "s").delete("l").wait(60).add(*pods_of(long, "again"))
    assert world.run().node_of("again") == "n"


def mpi_job():
    specs = {"Launcher": {}, "Worker": {"replicas": 2}}
    policy = {"schedulingPolicy": {"minAvailable": 2}}  # the launcher still waits for both workers
    job = workload(
        "MPIJob",
        "j",
        mpiReplicaSpecs=specs,
        launcherCreationPolicy="WaitForWorkersReady",
        runPolicy=policy,
    )
    launcher, role = workload("Job", "launcher", job), "training.kubeflow.org/job-role"
    early = [job, launcher, *pods_of(job, "a", "b", labels={role: "worker"})]
    return early, pods_of(launcher, "late", labels={role: "launcher"})


def ray_job():
    job = workload(
        "RayJob", "j", rayClusterSpec={"workerGroupSpecs": [{"groupName": "g", "replicas": 1}]}
    )
    cluster, submitter = workload("RayCluster", "c", job), workload("Job", "j", job)
    head = pods_of(cluster, "a", labels={"ray.io/group": "headgroup"})
    early = [job, cluster, submitter, *head, *pods_of(cluster, "b", labels={"ray.io/group": "g"})]
    return early, pods_of(submitter, "late")


@pytest.mark.parametrize("job", [mpi_job, ray_job])
def test_a_late_member_blocks_nothing_and_makes_no_other_spare(job):
    early, late = job()
    world = World(node("n", 1), *early, policy=RECIPE).run()
    assert world.nodes_of("a", "b") == [None, None]
    assert world.add(node("n", 3)).run().nodes_of("a", "b") == ["n", "n"]
    assert world.add(*late).run().node_of("late") == "n"
    assert sorted(world.add(pod("urgent", 1, priority=9)).run().evicted) == ["a", "b", "late"]


@pytest.mark.parametrize("owner", [None, workload("RayJob", "deleted")])
def test_a_ray_cluster_that_is_being_deleted_can_clean_up_its_redis(owner):
    groups = [{"groupName": "g", "replicas": 2}]
    cluster = workload("RayCluster", "c", owner, workerGroupSpecs=groups)
    cluster["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    job = workload("Job", "c-redis-cleanup", cluster)
    labels = {"ray.io/group": "headgroup", "ray.io/node-type": "redis-cleanup"}
    world = World(node("n"), cluster, job, *pods_of(job, "a", labels=labels), policy=RECIPE)
    assert world.run().node_of("a") == "n"


@pytest.mark.parametrize(
    ("count", "says"),
    [
        ("2", "task 'chief' has 1 of its 2 members"),
        ("1.5", "the minAvailable of role 'chief' is 1.5, not a count of pods"),
        ("two", 'cannot read the role\'s minAvailable: "two" is not a number'),
    ],
)
def test_a_role_that_cannot_be_filled_stops_its_gang(count, says):
    rule = (
        'policy a { gang by "g" role by pod.labels["role"] minAvailable number(pod.labels["n"]) }'
    )
    chief = pod("a", labels={"role": "chief", "n": count})
    world = World(node("n"), chief, pod("b"), policy=rule).wait(2)
    assert world.nodes_of("a", "b") == [None, None]
    assert says in world.waits["a"].message


def test_a_namespaces_annotation_names_the_queue_and_is_followed():
    def home(queue):
        made = namespace("default")
        made["metadata"]["annotations"] = {"queue": queue}
        return made

    policy = 'queue "*" {}\npolicy a { queue by pod.namespaceAnnotations["queue"] }'
    world = World(node("n"), home("a"), pod("a"), policy=policy).run()
    assert belonging(world)[0] == "a"
    assert belonging(world.add(home("b")))[0] == "b"
