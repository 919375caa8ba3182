"""Only as many pods say `Unschedulable` as their queues' limits have room for."""

import random

import pytest

from policysched._engine import Wait
from policysched._engine.reporting.rations import Rations
from tests.support.objects import gang, node, pod
from tests.support.world import World, bundle_of

BY_LABEL = 'policy teams { queue by pod.labels["team"] }'
POOLS = """pool h100 when node.labels["model"] == "h100"
pool a100 when node.labels["model"] == "a100"
"""


def job(name, gpu=8, team="a", labels=None, **fields):
    return pod(name, gpu=gpu, labels={"team": team, **(labels or {})}, **fields)


def members(name, count, minimum=None, gpu=8):
    return [job(f"{name}{i}", gpu, labels=gang(name, minimum or count)) for i in range(count)]


def site(queues, *manifests, **settings):
    return World(node("cpu-only"), *manifests, policy=f"{queues}\n{BY_LABEL}", **settings).run()


def asking(world):
    assert world.waits.keys() == {name for name in world.pods if not world.node_of(name)}
    assert {each.reason for each in world.waits.values()} <= {"Unschedulable", "RefusedByPolicy"}
    return sorted(name for name, each in world.waits.items() if each.reason == "Unschedulable")


def told(world):
    return [each.pod.name for each in world.decisions if isinstance(each, Wait)]


def test_the_first_pods_ask_and_the_rest_name_the_limit():
    world = site("queue a { limit gpu 16 }", *(job(f"p{i}") for i in (3, 2, 1, 0)))

    assert asking(world) == ["p2", "p3"]
    assert sorted(told(world)) == ["p0", "p1", "p2", "p3"]  # none asks even for a moment
    assert world.waits["p0"].message.startswith(
        "It asks for no new node, as the pods ahead of it leave too little of queue a's limit of "
        "16 gpu. 0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
    )


def test_the_set_follows_with_one_write_for_each_pod_that_changes():
    running = node("n", gpu=8), job("running", node="n")
    world = site("queue a { limit gpu 24 }", *running, *(job(f"p{i}") for i in range(500)))
    assert asking(world) == ["p0", "p1"]

    assert told(world.delete("p0").wait(1)) == ["p2"]
    assert world.decisions[-1].is_minor
    world.add(job("urgent", priority=5, preemptionPolicy="Never")).wait(1)
    assert (told(world), asking(world)) == (["urgent", "p2"], ["p1", "urgent"])
    world.delete("running").wait(1)
    assert (world.node_of("urgent"), told(world), asking(world)) == ("n", ["p2"], ["p1", "p2"])


def test_the_first_pod_of_a_crowd_hears_at_once_that_the_limit_has_opened_or_closed():
    world = site("queue a { limit gpu 16 }", *(job(f"p{i}") for i in range(300)))
    for turn in range(3):
        world.add(job("x", node="gone"), job("y", node="gone"), job(f"new{turn}")).wait(1)
        assert asking(world) == []
        assert asking(world.delete("x", "y").wait(1)) == ["p0", "p1"]


def test_a_gang_asks_whole_or_not_at_all_and_its_spare_members_come_last():
    elastic, large = members("e", 4, minimum=2), members("g", 4)
    world = site("queue a { limit gpu 40 }", *elastic, *large, job("p"))
    assert asking(world) == ["e0", "e1", "e2", "e3", "p"]

    assert asking(world.add(job("q")).wait(1)) == ["e0", "e1", "e2", "p", "q"]
    world.delete("e0", "e1", "e2", "e3").wait(1)
    assert asking(world) == ["g0", "g1", "g2", "g3", "p"]


def test_every_level_and_resource_counts_and_teams_do_not_trade_places():
    queues = """queue top { limit gpu 32, cpu 100 }
    queue a { parent top  limit gpu 8 }  queue b { parent top }  queue c { parent top }"""
    pods = [job(f"{team}{i}", team=team) for i in range(6) for team in "ab"]
    world = site(queues, *pods, *(job(f"wide{i}", None, "c", cpu="60") for i in range(2)))
    assert asking(world) == ["a0", "b0", "b1", "b2", "wide0"]

    world.add(*(job(f"c{i}", team="c") for i in range(3))).wait(10)
    assert asking(world) == ["a0", "b0", "b1", "b2", "wide0"]


@pytest.mark.parametrize("has_nodes", [True, False])
def test_a_limit_in_a_pool_counts_even_when_the_pool_has_no_node(has_nodes):
    nodes = [node(e, gpu=4, labels={"model": e}) for e in ("a100", "h100")[: 1 + has_nodes]]
    picky = [job(f"h{i}", nodeSelector={"model": "h100"}) for i in range(3)]
    queues = POOLS + "queue a { limit gpu 16 in h100, gpu 24 in a100 }"
    assert asking(site(queues, *nodes, *picky)) == ["h0", "h1"]

    world = site(queues, *nodes, *(job(f"p{i}") for i in range(7)))
    assert len(asking(world)) == (5 if has_nodes else 3)


def test_a_new_bundle_or_another_queue_is_followed():
    world = site("queue a {}  queue free {}", *(job(f"p{i}") for i in range(4)))
    for limit, count in (("limit gpu 8", 1), ("limit gpu 24", 3), ("", 4), ("limit gpu 8", 1)):
        world.engine.set_bundle(bundle_of(f"queue a {{ {limit} }}  queue free {{}} {BY_LABEL}"))
        assert len(asking(world.wait(1))) == count

    assert asking(world.update("p3", metadata={"labels": {"team": "free"}}).wait(1)) == ["p0", "p3"]
    assert asking(world.update("p0", metadata={"labels": {"team": "free"}}).wait(1)) == [
        "p0",
        "p1",
        "p3",
    ]


def test_a_gang_that_holds_room_still_asks_and_is_not_nominated():
    nodes = node("n0", gpu=8), node("n1", gpu=8), job("other", team="b", node="n0")
    world = site("queue a { limit gpu 16 }  queue b {}", *nodes, *members("g", 2)).wait(61)

    assert sorted(world.engine.reserved_nodes()) == ["n0", "n1"]
    assert asking(world) == ["g0", "g1"]
    assert [(bool(e.hold), e.nominated_node) for e in world.waits.values()] == [(True, "")] * 2


@pytest.mark.parametrize("seed", range(5))
def test_whatever_comes_and_goes_the_askers_are_the_first_that_fit(seed):
    draw, sizes, turned_away = random.Random(seed), {}, 0
    world = site("queue a { limit gpu 20 }", hold_after=1e9)
    for step in range(80):
        if world.pods and draw.random() < 0.4:
            world.delete(draw.choice(sorted(world.pods)))
        elif draw.random() < 0.1:
            world.add(node(f"n{step}", gpu=4))
        else:
            sizes[f"p{step}"] = draw.choice((1, 2, 4, 8))
            world.add(job(f"p{step}", sizes[f"p{step}"]))
        world.wait(5)
        left, expected = 20 - sum(sizes[e] for e in world.pods if world.node_of(e)), []
        for name in world.pods:
            if not world.node_of(name) and sizes[name] <= left:
                left -= sizes[name]
                expected.append(name)
        assert asking(world) == sorted(expected), step
        turned_away += len(world.waits) - len(expected)
    assert turned_away > 20


def test_a_change_in_fair_shares_alone_reviews_no_limit(monkeypatch):
    pods = [job(f"{team}{i}", 4, f"t{team}") for team in range(20) for i in range(2)]
    world = site('queue "*" { limit gpu 8 }', node("n", gpu=8), *pods)
    reviewed, review = [], Rations._review
    monkeypatch.setattr(Rations, "_review", lambda *given: reviewed.append(1) or review(*given))

    world.add(node("too-small", gpu=3)).run()

    assert world.engine.fair_shares()["t7"]["gpu"] == pytest.approx(11 / 20, abs=1e-5)
    assert not reviewed
