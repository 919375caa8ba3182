"""Binds that are always refused, victims that never leave, and kinds that cannot be read."""

import pytest

from policysched._engine import Bind, Release
from tests.support.objects import gang, manifest, namespace, node, pod
from tests.support.storage import claim, user, volume
from tests.support.world import World

GROUPS = "PodGroup.scheduling.x-k8s.io"


def settle(world, refuses, seconds=0):
    """Plays an API server that refuses some binds. Returns every decision."""
    decisions = []
    for _ in range(seconds // 10 + 1):
        while made := world.run(confirm=False).decisions:
            decisions += made
            for bind in (each for each in made if isinstance(each, Bind)):
                for each in bind.placements:
                    if refuses(each.pod.name, each.node):
                        world.engine.forget(each.pod.uid, "denied by policy")
                    else:
                        world.confirm(each.pod.name, each.node, bind.annotations)
        world.now += 10
        world.engine.advance(world.now)
    return decisions


def released(decisions):
    return [
        sorted(p.pod.name for p in each.pods) for each in decisions if isinstance(each, Release)
    ]


def restarted(world):
    successor = World(release_after=300)
    successor.now = world.now
    successor.engine.advance(world.now)
    return successor.add(node("n", cpu="8"), *world.pods.values())


def team(*names, minimum=4):
    return [pod(name, "1", labels=gang("g", minimum)) for name in names]


def refuses_d(name, node):
    return name == "d"


def test_a_pod_whose_bind_is_refused_tries_every_other_node_first():
    world = World(*map(node, "abc"), pod("p"))
    decisions = settle(world, lambda name, node: node != "c", 30)
    assert [each.placements[0].node for each in decisions if isinstance(each, Bind)] == [*"abc"]


def test_a_member_whose_node_is_refused_completes_its_gang_elsewhere():
    world = World(node("x", cpu="8"), node("y", cpu="1"), *team(*"abcd"), release_after=300)
    assert released(settle(world, lambda name, node: (name, node) == ("d", "x"), 400)) == []
    assert world.node_of("d") == "y"


def test_a_gang_that_never_reaches_its_minimum_is_released_and_says_why():
    world = World(node("n", cpu="8"), *team(*"abcd"), release_after=300)
    assert released(settle(world, refuses_d, 290)) == []
    decisions = settle(world, refuses_d, 20)
    assert released(decisions) == [["a", "b", "c"]]
    message = next(each.message for each in decisions if isinstance(each, Release))
    assert "only 3 of its 4 members" in message
    assert "d: denied by policy" in message


def test_with_release_after_at_zero_it_is_never_released():
    world = World(node("n", cpu="8"), *team(*"abcd"), release_after=0)
    assert released(settle(world, refuses_d, 1000)) == []


def test_a_successor_releases_it_on_the_first_schedulers_clock():
    world = World(node("n", cpu="8"), *team(*"abcd"), release_after=300)
    settle(world, refuses_d, 200)
    successor = restarted(world)
    assert released(settle(successor, refuses_d, 70)) == []
    assert released(settle(successor, refuses_d, 30)) == [["a", "b", "c"]]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("spare", [False, True], ids=["a replacement", "a spare"])
def test_a_gang_that_ran_and_then_lost_a_member_is_never_released(restarts, spare):
    world = World(node("n", cpu="8"), *team(*"abce", *"d" * spare), release_after=300)
    settle(world, refuses_d)
    world.delete("e").add(*team(*"d" * (not spare)))
    world = restarted(world) if restarts else world
    assert released(settle(world, refuses_d, 1000)) == []
    assert world.nodes_of(*"abcd") == ["n", "n", "n", None]


@pytest.fixture
def preempting():
    running = [pod("first", "4", node="a"), pod("second", "4", node="b", priority=1)]
    world = World(node("a"), node("b"), *running, pod("urgent", "4", priority=9)).run()
    assert world.evicted == ["first"]
    return world


def test_a_victim_that_cannot_be_deleted_is_passed_over(preempting):
    preempting.engine.eviction_failed(preempting.uid("first"), "denied")
    assert preempting.run().evicted == ["first", "second"]
    assert preempting.waits["urgent"].nominated_node == "b"


def test_a_victim_that_outstays_its_grace_period_is_no_longer_counted_on(preempting):
    assert preempting.terminate("first").wait(10).evicted == ["first"]
    assert preempting.wait(10).evicted == ["first", "second"]
    assert preempting.waits["urgent"].nominated_node == "b"


def test_the_only_victim_is_named_and_is_tried_again_much_later():
    world = World(node("a"), pod("stuck", "4", node="a"), pod("urgent", "4", priority=9)).run()
    world.engine.eviction_failed(world.uid("stuck"), "denied")
    wait = world.wait(100).waits["urgent"]
    assert (wait.nominated_node, world.evicted) == ("", ["stuck"])
    assert "stuck" in wait.message
    assert world.wait(300).evicted == ["stuck", "stuck"]


BY_NAMESPACE = {
    "topologyKey": "zone",
    "labelSelector": {},
    "namespaceSelector": {"matchLabels": {"a": "b"}},
}
APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [BY_NAMESPACE]}}
NEEDS = {
    GROUPS: [
        manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", namespace="default", spec={}),
        pod("needy", labels={"scheduling.x-k8s.io/pod-group": "g"}),
    ],
    "PersistentVolume": [volume("v"), claim("c", volume="v"), user("needy", "c")],
    "Namespace": [namespace("default"), pod("needy", affinity=APART)],
}


@pytest.mark.parametrize("kind", NEEDS)
def test_only_the_pods_that_need_an_unreadable_kind_wait_and_they_say_so(kind):
    world = World(node("n"), *NEEDS[kind], pod("bystander"))
    world.engine.set_unavailable(kind, "403 Forbidden")
    assert world.run().nodes_of("needy", "bystander") == [None, "n"]
    assert f"{kind} objects" in world.waits["needy"].message
    assert "403 Forbidden" in world.waits["needy"].message
    world.engine.set_unavailable(kind, None)
    assert world.run().node_of("needy") == "n"


def test_nobody_is_evicted_while_the_disruption_budgets_cannot_be_read():
    world = World(
        node("a"), pod("low", "4", node="a"), pod("urgent", "4", priority=9), pod("small")
    )
    world.engine.set_unavailable("PodDisruptionBudget", "403 Forbidden")
    assert (world.run().evicted, world.node_of("small")) == ([], "a")
    assert "PodDisruptionBudget" in world.waits["urgent"].message
    world.engine.set_unavailable("PodDisruptionBudget", None)
    assert world.run().evicted == ["low"]
