"""No starvation: room that frees up is held for a gang that has waited long enough."""

import pytest

from policysched._engine import Reserve
from tests.support.objects import gang, node, pod
from tests.support.world import World


def team(name="big", size=2, cpu="4", **fields):
    return [pod(f"{name}{i}", cpu, labels=gang(name, size), **fields) for i in range(size)]


def busy(*names):
    """Nodes that are each full of four small pods."""
    return [
        *map(node, names),
        *(pod(f"{name}{i}", "1", node=name) for name in names for i in range(4)),
    ]


def stream(world, rounds, every=10):
    """The oldest small pod ends and a new one arrives. Returns the rounds until the gang ran."""
    small = [name for name in sorted(world.pods, key=lambda name: name[::-1]) if "big" not in name]
    for round_ in range(rounds):
        if world.node_of("big0"):
            return round_
        oldest = next(name for name in small if world.node_of(name))
        small.remove(oldest)
        small.append(f"small{round_}")
        world.delete(oldest).add(pod(small[-1], "1")).wait(every)
    return None


def test_a_stream_of_small_pods_cannot_keep_a_large_gang_out():
    assert stream(World(*busy(*"xyz"), *team(), hold_after=10**9).run(), 100) is None
    assert 6 < stream(World(*busy(*"xyz"), *team()).run(), 100) < 25


def test_a_gang_outlasts_pods_that_run_far_longer_than_a_first_hold():
    world = World(*busy(*"xy"), *team()).run()
    small = [name for name in world.pods if "big" not in name]
    for minute in range(1, 2000):
        if minute % 30 == 0 and not world.node_of("big0"):
            oldest = next(name for name in small if world.node_of(name))
            small = [*(name for name in small if name != oldest), f"small{minute}"]
            world.delete(oldest).add(pod(small[-1], "1"))
        world.wait(60)
    assert world.node_of("big0")


@pytest.fixture
def holding():
    """The gang holds `x` and `y`, the two nodes nearest to free."""
    world = World(*busy(*"xyz"), *team()).delete("x0", "y0").run().wait(60)
    assert world.waits["big0"].message.endswith("Room is being held for it.")
    return world


def test_nothing_is_held_before_hold_after():
    world = World(*busy(*"xy"), *team()).delete("x0").run().wait(59)
    assert world.add(pod("p", "1")).run().node_of("p") == "x"


def test_a_held_off_pod_says_what_it_waits_for_and_other_nodes_keep_working(holding):
    holding.add(pod("p", "1")).run()
    assert "2 node(s) were held for gang default/big" in holding.waits["p"].message
    assert holding.waits["big0"].nominated_node == ""
    assert holding.delete("z0").run().node_of("p") == "z"


def test_a_hold_does_not_bind_a_pod_of_higher_priority(holding):
    assert holding.add(pod("p", "1", priority=1)).run().node_of("p") == "x"


def test_a_hold_ends_with_its_gang(holding):
    holding.add(pod("p", "1")).run()
    assert holding.delete("big1").run().node_of("p") == "x"


def test_a_hold_that_makes_no_progress_expires_and_backs_off(holding):
    assert holding.add(pod("p", "1")).wait(299).node_of("p") is None
    assert holding.wait(1).node_of("p") == "x"
    assert "held" not in holding.wait(59).waits["big0"].message
    assert "held" in holding.wait(1).waits["big0"].message


def test_progress_keeps_a_hold_alive(holding):
    holding.add(pod("p", "1")).wait(200).delete("x1").run()
    assert holding.wait(200).node_of("p") is None


def test_a_gang_that_could_never_fit_holds_nothing_and_does_not_stand_in_line():
    world = World(*busy(*"xy"), *team("huge", size=3), *team()).run().wait(60)
    assert "held" not in world.waits["huge0"].message
    assert world.waits["big0"].message.endswith("Room is being held for it.")


def test_room_that_a_daemon_set_takes_is_never_waited_for():
    daemon = pod("daemon", "1", node="n")
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d", "controller": True}]
    world = World(node("n"), daemon, *team(cpu="2")).run().wait(60)
    assert world.add(pod("p", "1")).run().node_of("p") == "n"


def test_the_hold_passes_to_the_next_gang_in_line(holding):
    holding.add(*team("next")).run().wait(60)
    assert "Room is being held" not in holding.waits["next0"].message
    holding.delete("big0", "big1").run()
    assert holding.waits["next0"].message.endswith("Room is being held for it.")


def test_a_gang_of_higher_priority_takes_the_hold_over(holding):
    holding.add(*team("vip", priority=5, preemptionPolicy="Never")).run().wait(60)
    assert holding.waits["vip0"].message.endswith("Room is being held for it.")
    assert "Room is being held" not in holding.waits["big0"].message


def test_a_broken_gang_gets_the_next_room_even_when_it_frees_bit_by_bit():
    survivor, replacement = team()
    survivor["spec"]["nodeName"] = "home"
    world = World(node("home"), *busy("x"), pod("older", "1"), survivor, replacement).run()
    for name in ("x0", "x1", "x2", "x3"):
        world.delete(name).run()
    assert world.nodes_of("big1", "older") == ["x", None]


def test_a_question_takes_no_hold():
    world = World(*busy(*"xy"), *team())
    world.engine.advance(world.now + 60)
    with world.engine.what_if().tried_next(world.engine.pod(world.uid("big0"))) as trial:
        assert isinstance(trial.outcome, Reserve)
    assert world.holder() is None


def test_evicting_a_pod_elsewhere_is_no_ticket_to_the_held_room():
    running = [pod(f"on-{name}", "3", node=name, priority=9) for name in "xy"]
    world = World(*map(node, "xy"), *running, *team(priority=5)).run().wait(60)
    world.add(node("z", cpu="1"), pod("low", "1", node="z"), pod("p", "1", priority=5)).run()
    assert world.evicted == ["low"]
    assert world.delete("low").add(pod("q", "1", node="z", priority=9)).run().node_of("p") is None


def test_a_hold_moves_to_a_node_that_frees_ahead_of_an_older_pod():
    running = [pod(f"on-{name}", "4", node=name) for name in "xyz"]
    world = World(*map(node, "xyz"), *running, pod("older", "1"), *team()).run().wait(60)
    assert world.delete("on-x").run().wait(10).node_of("older") is None
    assert world.delete("on-y").run().nodes_of("big0", "big1") == ["x", "y"]


def test_a_hold_that_has_only_just_begun_moves_a_few_seconds_later():
    running = [pod(f"on-{name}", "4", node=name) for name in "xyz"]
    world = World(*map(node, "xyz"), *running, *team()).run().wait(60).wait(1)

    def held():
        return {world.waits[name].hold.node for name in ("big0", "big1")}

    (other,) = set("xyz") - held()
    world.delete(f"on-{other}").run()
    assert other not in held()
    world.wait(4)
    assert other in held()


def test_a_hold_passes_over_the_node_of_a_pod_that_has_run_for_days():
    world = World(*map(node, "xy"), pod("ancient", "1", node="x")).run().wait(3 * 86400)
    world.add(*(pod(f"young{i}", "1", node="y") for i in range(3)), *team(cpu="2")).run().wait(60)
    assert world.add(pod("p", "1")).run().node_of("p") == "x"


def test_a_hold_waits_longer_for_pods_that_have_run_for_long():
    world = World(*busy(*"xy")).delete("x0").run().wait(1800)
    world.add(*team()).run().wait(60).add(pod("p", "1"))
    assert world.wait(1800).node_of("p") is None
    assert world.wait(70).node_of("p") == "x"


def test_a_hold_stops_chasing_young_pods_when_all_run_equally_long():
    """Every eight hours one node's pods all end, and new ones take whatever room is not held."""
    world = World(*busy(*"wxyz"), *team()).run()
    for round_ in range(40):
        name = "wxyz"[round_ % 4]
        world.wait(8 * 3600).delete(*(each for each in world.pods if world.node_of(each) == name))
        world.add(*(pod(f"small{round_}-{i}", "1") for i in range(4))).run()
        if world.node_of("big0"):
            return
    raise AssertionError("the gang never started")
