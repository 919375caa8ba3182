import pytest

from tests.support.objects import gang, node, pod
from tests.support.world import World

RACK_THEN_ZONE = 'policy t { gang within "rack", "zone" }'


def racks(**sizes):
    """One-core nodes. A rack named `a1` is in zone `a`."""
    return [
        node(f"{rack}-{i}", cpu="1", labels={"rack": rack, "zone": rack[0]})
        for rack, size in sizes.items()
        for i in range(size)
    ]


def team(size, minimum=None, **labels):
    return [pod(f"g{i}", "1", labels=gang("g", minimum or size) | labels) for i in range(size)]


def racks_used(world):
    return sorted(
        {node[:2] for name in world.pods if (node := world.node_of(name)) and name[0] == "g"}
    )


@pytest.mark.parametrize(
    ("size", "expected"), [(2, ["a2"]), (3, ["b1"]), (4, ["a1"]), (5, ["a1", "a2"]), (7, [])]
)
def test_the_tightest_rack_with_room_wins_and_then_the_zone(size, expected):
    world = World(*racks(a1=4, a2=2, b1=3), *team(size), policy=RACK_THEN_ZONE).run()
    assert racks_used(world) == expected


def test_a_star_lets_the_gang_go_anywhere_as_a_last_resort():
    policy = 'policy t { gang within pod.labels["absent"], "no-such-label", "rack", "*" }'
    assert racks_used(World(*racks(a1=2, b1=1), *team(3), policy=policy).run()) == ["a1", "b1"]


def test_a_gang_that_fits_no_domain_names_the_one_that_comes_closest():
    world = World(*racks(a1=2, b1=1), *team(3), policy='policy t { gang within "rack" }').run()
    assert world.waits["g0"].message.endswith(
        "2 would fit. No rack has room for the gang, and rack=a1 comes nearest. For g2, "
        "0/3 nodes are available: 1 node(s) were in another rack or in none, 2 Insufficient cpu."
    )


def test_bound_members_fix_the_domain_for_replacements_and_for_the_surplus():
    world = World(*racks(a1=3, b1=2), *team(4, minimum=2), policy=RACK_THEN_ZONE).run()
    assert (racks_used(world), world.node_of("g3")) == (["a1"], None)
    assert world.delete("g0").run().node_of("g3").startswith("a1")


def test_members_that_the_rule_does_not_apply_to_go_anywhere():
    policy = 'policy t when pod.labels["role"] == "worker" { gang within "rack" }'
    workers = team(2, minimum=3, role="worker")
    world = World(
        *racks(a1=2), node("plain"), *workers, pod("boss", "1", labels=gang("g", 3)), policy=policy
    )
    assert world.run().nodes_of("boss", "g0", "g1") == ["plain", "a1-0", "a1-1"]


def test_a_pod_with_no_group_is_a_gang_of_one():
    world = World(*racks(a1=2, b1=1), node("plain"), pod("p", "1"), policy=RACK_THEN_ZONE)
    assert world.run().node_of("p") == "b1-0"


def test_a_rule_can_apply_to_whatever_is_in_a_gang():
    policy = 'policy t when has(pod.gang) { gang within "rack" }'
    assert racks_used(World(*racks(a1=1, b1=2), *team(2), policy=policy).run()) == ["b1"]


def test_a_domain_can_widen_as_the_gang_waits():
    policy = 'policy t { gang within "rack", if pod.age > 1min then "*" else "rack" }'
    world = World(*racks(a1=1, b1=1), *team(2), policy=policy).run()
    assert world.engine.next_deadline() == world.now + 10
    assert racks_used(world.wait(55)) == []
    assert racks_used(world.wait(10)) == ["a1", "b1"]


RACK = 'policy t { gang within "rack" }'


@pytest.mark.parametrize("minimum", [1, 2])
@pytest.mark.parametrize(("size", "expected"), [(2, "a1"), (3, "b1"), (5, "c1"), (9, "c1")])
def test_an_elastic_gang_takes_the_tightest_of_the_racks_that_hold_the_most(
    minimum, size, expected
):
    world = World(*racks(a1=2, b1=4, c1=6), *team(size, minimum), policy=RACK).run()
    assert (racks_used(world), len(world.bind_order)) == ([expected], min(size, 6))


@pytest.mark.parametrize(("size", "preferred"), [(2, "c1"), (5, "a1")])
def test_prefer_comes_before_both_the_most_members_and_the_tightest(size, preferred):
    policy = f'policy t {{ gang within "rack" prefer node.labels["rack"] == "{preferred}" }}'
    world = World(*racks(a1=2, b1=4, c1=6), *team(size, 2), policy=policy).run()
    assert racks_used(world) == [preferred]


def test_a_rack_with_one_preferred_node_loses_to_one_with_enough_for_the_gang():
    policy = 'policy t { gang within "rack" prefer node.name in ["a1-0", "b1-1", "b1-2"] }'
    world = World(*racks(a1=2, b1=4), *team(2), policy=policy).run()
    assert world.nodes_of("g0", "g1") == ["b1-1", "b1-2"]


def test_an_elastic_preemptor_makes_room_in_the_rack_that_will_hold_the_most():
    nodes = racks(a1=2, b1=4)
    names = [each["metadata"]["name"] for each in nodes]
    members = [pod(f"g{i}", "1", labels=gang("g", 2), priority=9) for i in range(4)]
    world = World(*nodes, *(pod(f"on-{n}", "1", node=n) for n in names), *members, policy=RACK)
    assert [name[:5] for name in world.run().evicted] == ["on-b1"] * 2


def test_a_pod_that_fits_no_rack_is_not_said_to_be_tied_to_one():
    world = World(*racks(a1=2, b1=1), node("plain"), pod("p", "2"), policy=RACK).run()
    assert world.waits["p"].message.endswith("1 node(s) had no label rack, 3 Insufficient cpu.")


def test_a_member_that_is_tied_to_a_rack_says_so():
    world = World(*racks(a1=2, b1=1), *team(3, minimum=2), policy=RACK).run()
    assert "1 node(s) were not within rack=a1 with the gang" in world.waits["g2"].message
