"""A node is charged for exactly the pods that are, or may be, on it."""

import traceback

import pytest

from tests.support.objects import node, pod
from tests.support.world import World, decode


@pytest.fixture
def world():
    """Room for one: `a` is chosen and unconfirmed, and `b` waits."""
    world = World(node("n", cpu="1"), pod("a", "1"), pod("b", "1")).run(confirm=False)
    assert world.bind_order == ["a"]
    return world


@pytest.mark.parametrize(
    "ending",
    [
        lambda world: world.delete("a"),
        lambda world: world.engine.retain("Pod", {world.uid("b")}),
        lambda world: world.update("a", status={"phase": "Failed"}),
        lambda world: world.update("a", spec={"nodeName": "n"}, status={"phase": "Succeeded"}),
        lambda world: world.update("a", spec={"nodeName": "elsewhere"}),
        lambda world: world.engine.forget(world.uid("a"), "refused"),
    ],
    ids=["deleted", "missed by a relist", "failed", "done", "bound elsewhere", "bind refused"],
)
def test_a_pod_that_leaves_between_decision_and_bind_frees_its_room(world, ending):
    ending(world)
    assert world.run().node_of("b") == "n"


@pytest.mark.parametrize(
    "event",
    [
        lambda world: world.wait(3600),
        lambda world: world.update("a", metadata={"labels": {"new": "label"}}),
        lambda world: world.terminate("a"),
        lambda world: (world.engine.remove("Node", "n"), world.add(node("n", cpu="1"))),
    ],
    ids=["time", "an update", "terminating", "its node comes back"],
)
def test_a_reservation_outlasts_everything_but_proof(world, event):
    event(world)
    assert world.run().node_of("b") is None


def test_a_refused_bind_is_reported_and_retried_with_growing_patience():
    world = World(node("n"), pod("a")).run(confirm=False)
    for delay in (1, 2, 4, 8, 10, 10):
        world.engine.forget(world.uid("a"), "the webhook said no")
        world.run(confirm=False)
        assert (world.waits["a"].reason, world.bind_order) == ("SchedulerError", [])
        assert world.engine.next_deadline() == world.now + delay
        world.now += delay
        world.engine.advance(world.now)
        assert world.run(confirm=False).bind_order == ["a"]


def test_a_late_failure_or_a_stale_copy_does_not_unbind_a_pod(world):
    stale = decode(world.pods["a"])
    world.update("a", spec={"nodeName": "n"})
    world.engine.forget(world.uid("a"), "conflict")
    world.engine.upsert(stale)
    assert world.wait(60).bind_order == []


def test_news_of_an_old_pod_does_not_touch_a_new_one_of_the_same_name(world):
    old_uid = world.uid("a")
    world.delete("a", "b").add(pod("a", "1"), pod("c", "1")).run(confirm=False)
    world.engine.forget(old_uid, "gone")
    world.engine.remove("Pod", old_uid)
    assert world.wait(60).bind_order == []


def test_a_pod_that_arrives_before_its_node_is_counted():
    world = World(pod("early", "1", node="n"), node("n", cpu="1"), pod("p", "1")).run()
    assert world.node_of("p") is None


def test_a_plugin_that_raises_stops_only_its_own_pod(monkeypatch):
    from policysched._plugins import taints as _taints

    def tolerated_nodes(nodes, pod):
        if pod.name == "bad":
            raise RuntimeError("boom")

    monkeypatch.setattr(_taints, "tolerated_nodes", tolerated_nodes)
    engine = World(node("n"), pod("bad"), pod("good")).engine
    (wait, fault), (bind,) = engine.step(), engine.step()
    assert traceback.extract_tb(fault.error.__traceback__)[-1].name == "tolerated_nodes"
    assert (wait.reason, wait.message) == ("SchedulerError", "internal error: RuntimeError: boom")
    assert bind.placements[0].pod.name == "good"
