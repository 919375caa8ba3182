"""Who is never a victim, how long one may take to leave, and the place in line that it keeps."""

from datetime import UTC, datetime

import pytest

from policysched._engine import Evict, Notice, Reason
from policysched._simulator import SimulatedCluster, simulate
from tests.engine.test_queues import borrowing, job, queues
from tests.support.objects import container, gang, manifest, node, pod
from tests.support.world import START, World, bundle_of, decode

LENDING = queues(a="guarantee cpu 4", b="")
MONTH = 30 * 86400


def owned(item, kind, name="owner"):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}
    item["metadata"]["ownerReferences"] = [owner]
    return item


def instant(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).isoformat()


def group(**spec):
    version = "scheduling.run.ai/v2alpha2"
    return manifest(version, "PodGroup", "g", namespace="default", spec={"minMember": 1, **spec})


def member(name, cpu, **fields):
    return job(name, cpu, annotations={"pod-group-name": "g"}, **fields)


def victims(world):
    return [each for found in world.decisions if isinstance(found, Evict) for each in found.victims]


@pytest.mark.parametrize(
    ("running", "evicted"),
    [
        (job("b1", 1, node="n", priority=2_000_000_000), []),
        (owned(job("b1", 1, node="n"), "DaemonSet"), []),
        (owned(job("b1", 1, node="n"), "Node"), []),
        (job("b1", 1, node="n", scheduler="other"), []),
        (owned(job("b1", 1, node="n", priority=1_000_000_000), "ReplicaSet"), ["b1"]),
    ],
)
def test_reclaim_leaves_the_pods_that_serve_the_cluster_or_another_scheduler(running, evicted):
    names = frozenset({"policysched"})
    world = World(node("n"), running, job("a1", 4), policy=LENDING, scheduler_names=names).run()
    assert world.evicted == evicted


def test_a_daemon_sets_pod_still_counts_against_its_queues_limit():
    daemon = owned(job("b1", 1, node="n"), "DaemonSet")
    world = World(node("n"), daemon, job("b2", 1), policy=queues(b="limit cpu 1")).run()
    assert "has 1 of its limit of 1 cpu" in world.waits["b2"].message


@pytest.mark.parametrize("rules", ["", "gang minAvailable 1"])
def test_a_group_that_is_not_preemptible_stays_until_it_says_otherwise(rules):
    policy = queues(rules, a="guarantee cpu 4", b="")
    objects = group(preemptibility="non-preemptible"), member("b1", 4, node="n"), job("a1", 4)
    world = World(node("n"), *objects, policy=policy).run()
    assert world.evicted == []
    assert "pod b1 is in a PodGroup that is not preemptible" in world.waits["a1"].message
    assert world.add(group(preemptibility="preemptible")).run().evicted == ["b1"]


def test_a_group_that_is_not_preemptible_is_safe_before_its_bind_is_confirmed():
    world = World(node("n"), group(preemptibility="non-preemptible"), member("b1", 4))
    assert world.run(confirm=False).bind_order == ["b1"]
    assert world.add(pod("urgent", 4, priority=9)).run().evicted == []


def test_a_group_that_is_not_preemptible_waits_for_its_guarantee_rather_than_borrow():
    objects = group(preemptibility="non-preemptible"), job("a0", 3, node="n"), member("a1", 2)
    world = World(node("n", cpu="8"), *objects, policy=LENDING).run()
    assert world.waits["a1"].reason is Reason.REFUSED_BY_POLICY
    assert "is not preemptible, so it cannot borrow" in world.waits["a1"].message
    assert world.delete("a0").run().node_of("a1") == "n"


@pytest.mark.parametrize(
    ("mode", "count"), [("Pod", 1), ({"single": {}}, 1), ("PodGroup", 4), ({"all": {}}, 4)]
)
def test_a_group_may_ask_to_be_evicted_only_whole(mode, count):
    members = [member(f"b{i}", 1, node=f"n{i % 2}") for i in range(4)]
    nodes = node("n0", cpu="2"), node("n1", cpu="2")
    world = World(*nodes, group(disruptionMode=mode), *members, job("a1", 1), policy=LENDING)
    assert len(world.run().evicted) == count


def test_a_guaranteed_group_that_goes_only_whole_does_not_borrow_for_its_spare_members():
    members = [member(f"a{i}", 2) for i in range(3)]
    world = World(node("n", cpu="8"), group(disruptionMode="PodGroup"), *members, policy=LENDING)
    assert world.run().nodes_of("a0", "a1", "a2") == ["n", "n", None]
    assert "can only be evicted whole, so it cannot borrow" in world.waits["a2"].message


@pytest.mark.parametrize("nodes", [("n", "n"), ("m", "n"), ("n", "m")])
def test_a_borrower_that_leaves_sooner_is_chosen_over_a_younger_one(nodes):
    quick = job("b1", 4, node=nodes[0]) | {"status": {"startTime": instant(-9000)}}
    slow = job("b2", 4, node=nodes[1], terminationGracePeriodSeconds=MONTH)
    cluster = [node(name, cpu=8 // len(set(nodes))) for name in set(nodes)]
    assert World(*cluster, quick, slow, job("a1", 4), policy=LENDING).run().evicted == ["b1"]


@pytest.mark.parametrize(
    ("policy", "asked", "settings", "given"),
    [
        (LENDING, MONTH, {}, 600),
        (LENDING, MONTH, {"max_grace": 60}, 60),
        (LENDING, 599, {}, None),
        ("", MONTH, {}, None),
    ],
)
def test_only_a_queued_victims_grace_is_capped(policy, asked, settings, given):
    slow = job("b1", 4, node="n", terminationGracePeriodSeconds=asked)
    world = World(node("n"), slow, job("a1", 4, priority=1), policy=policy, **settings).run()
    assert [each.grace for each in victims(world)] == [given]


def test_a_borrower_that_somebody_else_gave_a_month_to_leave_is_hurried():
    slow = job("b1", 4, node="n", terminationGracePeriodSeconds=MONTH)
    slow["metadata"]["deletionTimestamp"] = instant(MONTH)
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    slow["status"] = {"conditions": [mark]}
    world = World(node("n"), slow, job("a1", 4), policy=LENDING).run()
    assert [each.grace for each in victims(world)] == [600]
    assert world.add(node("tiny", cpu="1")).wait(301).evicted == ["b1"]


def resized(world, name, cpu):
    return world.update(name, spec={"containers": [container("main", {"cpu": cpu})]}).run()


def test_a_pod_that_is_resized_past_the_limit_is_told_once_and_goes_first():
    running = [job("b1", 1, node="n", priority=5), job("b2", 1, node="n"), job("b3", 1, node="n")]
    policy = queues(a="guarantee cpu 4", b="guarantee cpu 2  limit cpu 3")
    world = resized(World(node("n"), *running, policy=policy).run(), "b1", 2)
    [notice] = [each for each in world.decisions if isinstance(each, Notice)]
    assert (notice.pod.name, notice.reason) == ("b1", "ResizedPastLimit")
    assert "queue b to 4 of its limit of 3 cpu" in notice.message
    assert world.update("b1", metadata={"annotations": {"a": "b"}}).run().decisions == []
    assert borrowing(world) == ["b1"]
    assert world.add(job("a1", 1)).run().evicted == ["b1"]


def test_a_resized_pod_is_forgiven_once_its_queue_is_within_the_limit():
    running = [job("b1", 1, node="n"), job("b2", 1, node="n"), job("b3", 1, node="n")]
    world = World(node("n"), *running, policy=queues(b="guarantee cpu 2  limit cpu 3")).run()
    assert borrowing(resized(world, "b1", 2)) == ["b1"]
    assert borrowing(world.delete("b3")) == ["b2"]


def test_runtime_counts_from_the_bind_and_not_from_the_decision():
    policy = "policy p { protect fresh: pod.runtime < 20s }"
    world = World(node("n"), pod("slow", 4), policy=policy).run(confirm=False).wait(25)
    world.confirm("slow", "n", {}).add(pod("urgent", 4, priority=9))
    assert world.wait(19).evicted == []
    assert world.wait(2).evicted == ["slow"]


def test_a_victims_replacement_keeps_its_place_in_line():
    world = World(node("n"), owned(pod("first", 4), "ReplicaSet")).run().wait(10)
    world.add(pod("second", 4)).wait(10).add(pod("urgent", 4, priority=9)).run()
    world.delete("first").add(owned(pod("first-again", 4), "ReplicaSet")).wait(10)
    world.add(owned(pod("scaled-up", 4), "ReplicaSet"))
    assert world.delete("urgent").run().bind_order == ["first-again"]
    assert world.delete("first-again").run().bind_order == ["second"]


@pytest.mark.parametrize(("completions", "first"), [(None, "again"), (2, "again"), (9, "later")])
def test_a_job_that_runs_all_its_pods_at_once_keeps_its_place_across_a_restart(completions, first):
    spec = {"parallelism": 2, "completions": completions}
    submitted = manifest("batch/v1", "Job", "owner", namespace="default", spec=spec)
    submitted["metadata"]["creationTimestamp"] = instant(-60)
    world = World(node("n"), pod("later", 4), owned(pod("again", 4), "Job"), submitted)
    assert world.run().bind_order == [first]


def test_a_jobs_pods_wait_while_the_job_that_may_make_them_a_gang_cannot_be_read():
    world = World(node("n"), owned(pod("worker"), "Job"), pod("bystander"))
    world.engine.set_unavailable("Job", 'cannot list resource "jobs"')
    assert world.run().nodes_of("worker", "bystander") == [None, "n"]
    assert 'cannot list resource "jobs"' in world.waits["worker"].message


def test_a_gang_is_tried_again_only_once_its_own_victims_are_gone(attempts):
    nodes = [node(f"n{i}") for i in range(4)]
    running = [pod(f"low{i}", 1, node=f"n{i // 4}") for i in range(16)]
    owners = [pod(f"{g}{i}", 1, labels=gang(g, 8), priority=9) for g in "xy" for i in range(8)]
    world = World(*nodes, *running, *owners).run()
    attempts.clear()
    for name in world.evicted[:8]:
        world.delete(name).run()
    assert world.bind_order == [f"x{i}" for i in range(8)]
    assert attempts == ["x0"]


@pytest.mark.parametrize(
    ("running", "waiting", "is_reclaimed"),
    [
        ("default-scheduler", "policysched", False),
        ("volcano", "policysched", False),
        ("default-scheduler", "gpu", False),
        ("policysched", "default-scheduler", True),
        ("default-scheduler", "default-scheduler", True),
    ],
)
def test_another_schedulers_running_pod_is_not_reclaimed_offline(running, waiting, is_reclaimed):
    objects = [node("n"), job("b", 4, node="n", scheduler=running), job("a", 4, scheduler=waiting)]
    for each in objects:
        each["metadata"]["uid"] = each["metadata"]["name"]
    cluster = SimulatedCluster(bundle_of(LENDING), [*map(decode, objects)], START)
    assert bool(simulate(cluster).preemptions) is is_reclaimed
