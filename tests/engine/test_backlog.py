"""On a full cluster, an event costs what it can change, however long the backlog is."""

import pytest

from policysched._engine import Wait
from policysched._engine.waiting.order import Order
from tests.support.binaries import ROOT
from tests.support.objects import gang, node, pod
from tests.support.world import World, bundle_of

FAIR_SHARE = (ROOT / "policies/examples/fair-share.pol").read_text()
QUOTA = """policy q {
  filter team: sum(p.requests.cpu for p in cluster.pods if p.namespace == pod.namespace) < 1
}"""


def full(count=20, **fields):
    nodes = [node(f"n{i}", cpu="1", **fields) for i in range(count)]
    return [*nodes, *(pod(f"running{i}", "1", node=f"n{i}") for i in range(count))]


def gangs(count, size=4, cpu="1"):
    return [
        pod(f"g{i}-{j}", cpu, labels=gang(f"g{i}", size)) for i in range(count) for j in range(size)
    ]


def told(world):
    return [each.pod.name for each in world.decisions if isinstance(each, Wait)]


def test_equal_pods_fail_together_and_each_says_why(attempts):
    world = World(*full(), *(pod(f"p{i}", "1", namespace=f"t{i % 7}") for i in range(500))).run()
    assert attempts == ["p0"]
    assert len(world.waits) == 500
    assert all("20 Insufficient cpu" in each.message for each in world.waits.values())


def test_equal_gangs_fail_together_and_each_is_told_under_its_own_name(attempts):
    world = World(*full(), *gangs(100)).run()
    assert len(attempts) == 1
    assert world.waits["g57-2"].message.startswith("gang default/g57: cannot fit")
    assert "For g57-0, " in world.waits["g57-2"].message


def test_a_pod_that_is_shunned_does_not_fail_for_the_pods_that_look_like_it():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
    shy = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    world = World(node("n"), pod("shunned", labels={"a": "b"}), pod("welcome"))
    world.add(pod("late", node="n", affinity=shy)).run()
    assert world.nodes_of("shunned", "welcome") == [None, "n"]


@pytest.mark.parametrize(
    "size", [lambda i: "1", lambda i: f"{999 - i}m"], ids=["equal", "different"]
)
def test_freed_room_goes_to_the_first_in_order_and_wakes_nobody_else(attempts, size):
    world = World(*full(), *(pod(f"p{i}", size(i)) for i in range(300))).run()
    for index in range(5):
        attempts.clear()
        assert world.delete(f"running{index}").wait(1).bind_order == [f"p{index}"]
        assert attempts[0] == f"p{index}"
        assert len(attempts) <= 2


def test_room_for_many_on_many_nodes_is_all_given_out_in_order():
    world = World(*full(), *(pod(f"p{i}", f"{999 - i}m") for i in range(100))).run()
    world.delete(*(f"running{i}" for i in range(20))).run()
    assert world.bind_order == [f"p{i}" for i in range(20)]


def test_room_on_a_node_that_they_may_not_use_wakes_nobody(attempts):
    backlog = [pod(f"p{i}", f"{999 - i}m") for i in range(50)]
    world = World(*full(), *backlog, policy='policy t { filter node.name == "n0" }').run()
    attempts.clear()
    world.delete("running1").run()
    assert attempts == []


def test_a_full_node_that_is_labelled_for_a_pod_wakes_it_once_it_has_room():
    world = World(*full(1), pod("p", "1"), policy='policy t { filter has(node.labels["a"]) }').run()
    world.add(node("n0", cpu="1", labels={"a": "b"})).run()
    assert world.delete("running0").run().node_of("p") == "n0"


def test_a_gang_sleeps_until_there_is_room_for_all_of_it(attempts):
    world = World(*full(), *gangs(50)).run()
    attempts.clear()
    for index in range(3):
        world.delete(f"running{index}").wait(1)
    assert attempts == []
    assert world.delete("running3").wait(1).bind_order == [f"g0-{j}" for j in range(4)]


def test_a_teams_pod_that_finishes_wakes_only_that_team(attempts):
    teams = [f"t{i}" for i in range(30)]
    running = [pod("running", "1", namespace=team, node="n") for team in teams]
    backlog = [pod(f"{team}-{i}", "1", namespace=team) for team in teams for i in range(5)]
    world = World(node("n", cpu="100"), *running, *backlog, policy=QUOTA).run()
    attempts.clear()
    world.delete("t7/running").run()
    assert attempts == ["t7-0", "t7-1"]


def test_under_fair_share_a_departure_reranks_only_the_teams_that_it_changes(monkeypatch):
    teams = [f"t{i}" for i in range(40)]
    nodes = [node(team, cpu="1") for team in teams]
    running = [pod("running", "1", namespace=team, node=team) for team in teams]
    backlog = [pod(f"{team}-{i}", "1", namespace=team) for team in teams for i in range(3)]
    world = World(*nodes, *running, *backlog, policy=FAIR_SHARE).run()
    assert world.delete("t30/running").run().bind_order == ["t30-0"]
    evaluations, value = [], Order._value
    monkeypatch.setattr(Order, "_value", lambda *given: evaluations.append(1) or value(*given))
    assert world.delete("t21/running").run().bind_order == ["t21-0"]
    assert 1 <= len(evaluations) <= 3


def test_a_gang_that_shared_a_failure_has_waited_long_enough_to_hold_room():
    world = World(*full(4), *gangs(3)).run().wait(60)
    assert world.holder() == "default/g0"
    world.delete("g0-0", "g0-1", "g0-2", "g0-3").run()
    assert world.holder() == "default/g1"


def test_pods_that_finish_cause_no_flood_of_changed_counts():
    world, news = World(*full(40), *gangs(100, size=8)).run(), []
    for index in range(35):
        news += told(world.delete(f"running{index}").wait(1))
    assert world.node_of("g3-7")
    assert news == []


def test_a_new_reason_reaches_every_pod_at_once():
    world = World(*full(), *(pod(f"p{i}", "1") for i in range(300))).run().wait(1)
    world.engine.set_bundle(bundle_of("policy t { filter false }"))
    assert len(told(world.run())) == 300
    assert {each.reason for each in world.waits.values()} == {"RefusedByPolicy"}


def test_changed_counts_reach_every_pod_in_the_end_but_at_a_limited_rate():
    world = World(*full(), *(pod(f"p{i}", "1") for i in range(200))).run().wait(1)
    assert told(world.add(node("tiny", cpu="100m")).wait(1)) == []
    rounds = [len(told(world.wait(10))) for _ in range(45)]
    assert 0 < max(rounds) <= 64
    assert all("21 Insufficient cpu" in each.message for each in world.waits.values())


def test_the_age_of_the_oldest_untried_pod_is_known():
    world = World(*full(), pod("first", "1"))
    world.engine.advance(world.now + 5)
    assert world.add(pod("second", "2")).engine.oldest_untried() == world.now
    assert world.run().engine.oldest_untried() is None
