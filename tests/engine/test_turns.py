"""A pod gets its turn whatever waits ahead of it, but never the room of one that is ahead."""

from policysched._engine import Bind
from tests.support.constraints import apart, term, zoned
from tests.support.objects import node, pod
from tests.support.world import World

# Every pod that comes or goes wakes these, and none of them ever fits.
HOPELESS = """policy t when pod.priority == 5 {
  filter count(p in cluster.pods if p.namespace == "noise") == 1000
}"""


def stormy(*manifests):
    hopeless = [pod(f"h{i}", f"{2000 + i}m", priority=5) for i in range(60)]
    return World(*manifests, *hopeless, policy=HOPELESS).run()


def steps_until(world, done, most):
    """Before each step a pod comes and goes, so the queue never empties."""
    for step in range(most):
        world.add(pod("x", namespace="noise", node="elsewhere")).delete("noise/x")
        world.now += 0.01
        world.engine.advance(world.now)
        world.step()
        if done():
            return step
    return None


def test_a_new_pod_is_bound_within_a_few_steps_behind_jobs_that_are_woken_for_ever():
    world = stormy(node("n", cpu="1"))
    assert steps_until(world, lambda: False, 50) is None
    world.add(pod("small", "1"))
    assert steps_until(world, lambda: world.node_of("small"), 20) is not None


def test_a_new_pod_that_does_not_fit_says_why_within_a_few_steps():
    world = stormy(node("n", cpu="1")).add(pod("large", "64"))
    assert steps_until(world, lambda: "large" in world.waits, 20) is not None
    assert "Insufficient cpu" in world.waits["large"].message


def test_out_of_turn_a_pod_avoids_the_node_that_a_more_urgent_one_needs():
    world = stormy(
        node("a", cpu="1"), node("b", cpu="1500m"), pod("r", "1500m", node="b", priority=9)
    )
    world.add(pod("urgent", "1500m", priority=1)).run()
    world.delete("r").add(pod("small", "1"))
    assert steps_until(world, lambda: world.node_of("small") and world.node_of("urgent"), 5000)
    assert world.nodes_of("small", "urgent") == ["a", "b"]


def test_a_pod_that_was_kept_off_a_node_out_of_turn_does_not_claim_to_have_had_no_other():
    world = stormy(
        node("a", cpu="1"), node("b", cpu="1500m"), pod("r", "1500m", node="b", priority=9)
    )
    world.add(pod("urgent", "1500m", priority=1)).run()
    world.delete("r").add(pod("small", "1"))
    assert steps_until(world, lambda: world.node_of("small"), 20) is not None
    [placed] = [each for each in world.decisions if isinstance(each, Bind)][-1].placements
    assert (placed.pod.name, placed.node, placed.choice.by) == ("small", "a", "turn")


def test_out_of_turn_a_pod_that_fits_only_on_contested_room_waits_and_says_so():
    world = stormy(node("n", cpu="1"), pod("r", "1", node="n", priority=9))
    world.add(pod("urgent", "1", priority=1)).run()
    world.delete("r").add(pod("small", "500m"))
    assert steps_until(world, lambda: "small" in world.waits, 20) is not None
    assert world.waits["small"].reason == "WaitingForTurn"
    world.run()
    assert world.nodes_of("small", "urgent") == [None, "n"]
    assert world.waits["small"].reason == "Unschedulable"


def test_a_pod_that_was_tried_before_is_not_starved_either():
    world = stormy(node("n", cpu="1"), pod("r", "1", node="n", priority=9), pod("old", "1"))
    world.delete("r")
    assert steps_until(world, lambda: world.node_of("old"), 5000) is not None


def test_out_of_turn_a_pod_does_not_take_the_quota_of_a_more_urgent_one():
    quota = """policy q when pod.namespace == "team" {
      filter count(p in cluster.pods if p.namespace == pod.namespace) < 1
    }"""
    hopeless = [pod(f"h{i}", f"{2000 + i}m", priority=5) for i in range(60)]
    team = [
        pod("r", namespace="team", node="a"),
        pod("urgent", "1500m", namespace="team", priority=1),
    ]
    nodes = [node("a", cpu="1"), node("b", cpu="1500m")]
    world = World(*nodes, *team, *hopeless, policy=HOPELESS + "\n" + quota).run()
    world.delete("team/r").add(pod("small", "1", namespace="team"))
    assert steps_until(world, lambda: world.node_of("team/urgent"), 5000) is not None
    assert world.node_of("team/small") is None


def test_out_of_turn_a_pod_does_not_take_a_quota_that_counts_only_some_nodes():
    quota = """policy q when pod.namespace == "team" {
      filter count(p in cluster.pods if p.namespace == "team" and p.node.labels["x"] == "y") < 1
    }"""
    hopeless = [pod(f"h{i}", f"{2000 + i}m", priority=5) for i in range(60)]
    counted = {"x": "y"}
    nodes = [
        node("first", cpu="1m"),
        node("a", "1", labels=counted),
        node("b", "1500m", labels=counted),
    ]
    running = pod("r", namespace="team", node="a")
    urgent = pod("urgent", "1500m", namespace="team", priority=1)
    world = World(*nodes, running, urgent, *hopeless, policy=HOPELESS + "\n" + quota).run()
    world.delete("team/r").add(pod("small", "1", namespace="team"))
    assert steps_until(world, lambda: "team/small" in world.waits, 20) is not None
    assert world.run().nodes_of("team/urgent", "team/small") == ["b", None]


def test_out_of_turn_a_pod_does_not_shut_out_a_more_urgent_one_by_its_anti_affinity():
    world = stormy(zoned("a1", cpu="1"), zoned("a2", cpu="1500m"))
    world.add(pod("small", "1", affinity=apart(term("urgent"))))
    world.add(pod("urgent", "1500m", priority=1, labels={"app": "urgent"}))
    assert steps_until(world, lambda: "small" in world.waits, 20) is not None
    assert world.run().nodes_of("urgent", "small") == ["a2", None]
