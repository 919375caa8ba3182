"""Backlogs under which the engine could spin, evict without end, or sleep through its chance."""

import pytest

from tests.support.objects import gang, node, pod
from tests.support.world import World

TEAMS = 'queue "*" {} policy teams { queue by pod.labels["team"] } '


def member(name, cpu, priority=0, *, of=2, **spec):
    """Of the gang, and the queue, that its first letter names."""
    return pod(name, cpu, priority=priority, labels=gang(name[0], of) | {"team": name[0]}, **spec)


def comes_to_rest(world, seconds=1):
    world.now += seconds
    world.engine.advance(world.now)
    return not all(world.step() for _ in range(100))


@pytest.mark.parametrize("teams", ["a", "ab"])
def test_gangs_whose_members_differ_in_priority_settle_on_a_hold(teams):
    running = [pod(f"on-{name}", 4, node=name, priority=100) for name in "mn"]
    members = [member(f"{team}{rank}", 4, rank) for team in teams for rank in (0, 5)]
    world = World(node("m"), node("n"), *running, *members, policy=TEAMS).run()
    assert comes_to_rest(world, 61)
    assert [world.holder(team) for team in "ab"] == ["default/a", None]


def test_gangs_do_not_trade_a_hold_by_the_priorities_of_their_highest_members():
    nodes = [node(name, 8) for name in "lmn"]
    running = [pod(f"on-{name}", 8, node=name, priority=100) for name in "lmn"]
    members = [member(f"{team}{rank}", 8, rank) for team in "ab" for rank in (0, 5)]
    world = World(*nodes, *running, *members, policy=TEAMS).run()
    assert comes_to_rest(world, 61)
    assert [world.holder(team) for team in "ab"] == ["default/a", None]


def test_a_preemptor_hears_that_a_gang_which_it_may_not_break_has_gained_a_spare_member():
    running = [member("a0", 4, node="m"), member("a1", 4, 100, node="n")]
    world = World(node("m"), node("n"), node("small", 1), *running, pod("p", 4, priority=5)).run()
    assert world.evicted == []
    assert world.add(member("a2", 1)).run().evicted == ["a0"]


def test_a_gang_settles_on_a_hold_that_leaves_out_the_member_which_gives_it_its_age():
    policy = TEAMS + "queue a { guarantee cpu 4 }"
    oldest = member("a0", 2, nodeSelector={"no": "node"})
    rival = pod("rival", 4, node="m", labels={"team": "a"})
    world = World(node("m"), oldest, rival, member("a1", 2), member("a2", 2), policy=policy).run()
    assert comes_to_rest(world, 61)
    assert world.holder("a") == "default/a"
