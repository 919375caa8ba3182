"""Rules that read samples of load, and the conditions of nodes."""

from collections import Counter

import pytest

from policysched._model import LoadSample
from tests.support.objects import gang, node, pod
from tests.support.world import START, World, bundle_of

COOL = 'policy a { filter cool: node.metrics["heat"] ?? 0 < 80 }'
CALM = "policy a { filter calm: (node.usage.cpu ?? 0) + pod.requests.cpu <= 3 }"
IDLEST = "policy a { score -node.usage.cpu }"


def sample(world, metric, age=0, **values):
    timed = {name: (value, world.now - age) for name, value in values.items()}
    world.engine.set_load(LoadSample(metric, metric == "cpu", timed))
    return world


def with_condition(status, heartbeat="2026-01-05T12:00:00Z"):
    manifest = node("n")
    condition = {"type": "Fine", "status": status, "lastHeartbeatTime": heartbeat}
    return manifest | {"status": manifest["status"] | {"conditions": [condition]}}


@pytest.mark.parametrize("confirm", [True, False], ids=["bound", "assumed"])
def test_a_burst_levels_the_load_and_does_not_pile_onto_the_idlest_node(confirm):
    cores = {f"n{index}": 2.0 * index for index in range(10)}
    world = World(*(node(name, 256, pods=250) for name in cores), policy=IDLEST)
    sample(world, "cpu", 20, **cores).add(*(pod(f"p{i}", 1) for i in range(200))).run(confirm)
    counts = Counter(each.node for each in world.engine.cluster.assigned_pods())
    assert [counts[name] for name in cores] == [29, 27, 25, 23, 21, 19, 17, 15, 13, 11]


def test_earlier_members_of_a_gang_count():
    members = [pod(f"p{index}", 1, labels=gang("g", 4)) for index in range(4)]
    world = sample(World(node("a", 8), node("b", 8), *members, policy=CALM), "cpu", a=0, b=2).run()
    assert sorted(world.nodes_of("p0", "p1", "p2", "p3")) == ["a", "a", "a", "b"]


def test_a_pod_counts_until_a_sample_is_taken_over_a_minute_after_it_was_placed():
    world = sample(World(node("n", 8), pod("first", 2), policy=CALM), "cpu", n=0).run()
    world.add(pod("second", 2)).wait(70)
    assert sample(world, "cpu", 10, n=0).run().node_of("second") is None
    assert sample(world, "cpu", 9, n=0).run().node_of("second") == "n"


def test_a_pod_counts_although_the_nodes_clock_is_ahead():
    world = World(node("n", 8), pod("first", 2), pod("second", 2), policy=CALM)
    assert sample(world, "cpu", -600, n=0).run().nodes_of("first", "second") == ["n", None]


def test_each_value_expires_after_three_minutes_and_that_wakes_the_pod():
    world = World(node("a"), node("b"), pod("p"), policy=COOL)
    world.engine.set_load(LoadSample("heat", False, {"a": (90, START), "b": (90, START - 100)}))
    assert world.run().wait(80).node_of("p") is None
    assert world.now < world.engine.next_deadline() < world.now + 0.001
    assert world.wait(0.001).node_of("p") == "b"


@pytest.mark.parametrize(
    ("age", "values"), [(0, {}), (181, {"n": 90}), (0, {"other": 90}), (0, {"n": float("inf")})]
)
def test_a_sample_replaces_all_earlier_values(age, values):
    world = sample(World(node("n"), pod("p"), policy=COOL), "heat", n=90).run()
    assert "failed filter a/cool" in world.waits["p"].message
    assert sample(world, "heat", age, **values).run().node_of("p") == "n"


def test_a_value_follows_its_node_and_not_its_row():
    world = sample(World(node("gone"), policy=COOL), "heat", gone=0, late=90)
    world.add(pod("first")).run().delete("first").engine.remove("Node", "gone")
    assert world.add(node("late"), pod("p")).run().node_of("p") is None


def test_a_sample_wakes_only_those_whom_that_metric_refused(attempts):
    policy = """
      policy a { filter node.usage.cpu ?? 0 < 9  filter node.metrics["other"] ?? 0 < 9 }
      policy b when pod.name == "hot" { filter node.metrics["heat"] ?? 0 < 80 }"""
    large = [pod(f"large-{index}", 9, labels=gang("g", 2)) for index in range(2)]
    world = World(node("n"), pod("hot"), pod("large", 8), *large, policy=policy, hold_after=3600)
    sample(world, "heat", n=90).run()
    nodes = world.engine.cluster.nodes
    version, cached = nodes.version, nodes.until_changed("anything", object)
    attempts.clear()
    for metric, value in (("cpu", 1), ("other", 1), ("heat", 90)):
        sample(world.wait(10), metric, n=value).run()
    assert attempts == []
    assert sample(world, "heat", n=70).run().node_of("hot") == "n"
    world.wait(200)
    assert attempts == ["hot"]
    assert (nodes.version, nodes.until_changed("anything", object)) == (version, cached)


def test_a_sample_wakes_a_gang_that_only_its_own_members_would_overload():
    members = [pod(f"p{index}", 1, labels=gang("g", 2)) for index in range(2)]
    world = sample(World(node("n"), *members, policy=CALM), "cpu", n=2).run()
    assert world.nodes_of("p0", "p1") == [None, None]
    assert sample(world, "cpu", n=1).run().nodes_of("p0", "p1") == ["n", "n"]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("cores", [3, 8], ids=["full", "with room"])
def test_nobody_is_evicted_for_load_even_if_it_is_the_victims_own(cores, size):
    world = sample(World(node("n", cores), pod("low", 3), policy=CALM), "cpu", n=0).run()
    labels = gang("g", size) if size > 1 else None
    world.add(*(pod(f"high-{i}", 1, priority=9, labels=labels) for i in range(size))).run()
    assert world.evicted == []
    is_only_short = (cores, size) == (3, 2)  # a gang is told only of the first test that it fails
    cause = "Insufficient cpu" if is_only_short else "failed filter a/calm"
    assert cause in world.waits["high-0"].message
    sample(world.wait(61), "cpu", n=0).run()  # now it passes, and only room may be lacking
    assert (world.evicted, world.node_of("high-0")) == (
        (["low"], None) if cores == 3 else ([], "n")
    )


def test_victims_are_taken_only_where_load_lets_the_pod_in():
    residents = pod("cheap", 4, node="hot"), pod("dear", 4, node="cool", priority=5)
    world = World(node("hot"), node("cool"), *residents, pod("p", 1, priority=9), policy=COOL)
    assert sample(world, "heat", hot=90, cool=50).run().evicted == ["dear"]


def test_a_conditions_status_wakes_a_pod_and_a_heartbeat_changes_nothing(attempts):
    policy = 'policy a { filter node.conditions["Fine"] == "True" }'
    world = World(with_condition("Unknown"), pod("p"), policy=policy).run()
    version = world.engine.cluster.nodes.version
    world.add(with_condition("Unknown", "2026-01-05T12:00:10Z")).run()
    assert (attempts, world.engine.cluster.nodes.version) == (["p"], version)
    assert world.add(with_condition("True")).run().node_of("p") == "n"


def test_a_bundle_says_what_must_be_polled():
    unused = 'export let spare = node.metrics["spare"] + node.usage.cpu\n'
    called = 'let m(k) = node.metrics[k]\npolicy b { score m("cpu") }\n'
    bundle = bundle_of(unused + called + COOL)
    assert (bundle.reads_usage, bundle.metrics_read) == (False, {"heat", "cpu"})
    assert (bundle_of(IDLEST).reads_usage, bundle_of(IDLEST).metrics_read) == (True, set())
