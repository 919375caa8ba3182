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
        "2 would fit. For g2, 0/3 nodes are available: "
        "1 node(s) were not within rack=a1, 2 Insufficient cpu."
    )


def test_bound_members_fix_the_domain_for_replacements_and_for_the_surplus():
    world = World(*racks(a1=3, b1=4), *team(4, minimum=2), policy=RACK_THEN_ZONE).run()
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
