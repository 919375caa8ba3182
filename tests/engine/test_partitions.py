"""A new partition is cut from the fullest card that has room for it."""

import pytest

from tests.support.devices import DRIVER, claimant, device, device_class, resource_slice, wanted
from tests.support.objects import gang, node
from tests.support.world import World


def quarters(count):
    return {"counters": {"quarters": {"value": str(count)}}}


def part(card=None, **fields):
    own = f'device.attributes["{DRIVER}"].card'
    return wanted(f'{own} == "{card}"' if card else f'{own} != ""', **fields)


def cluster(nodes="a", policy=""):
    """Each node has the cards x, y and z, whose quarters its slice lists in turn."""
    sets = [{"name": card, **quarters(4)} for card in "xyz"]
    parts = [
        device(f"{card}{i}", {"card": card}, consumesCounters=[{"counterSet": card, **quarters(1)}])
        for i in range(4)
        for card in "xyz"
    ]
    world = World(device_class(), policy=policy)
    for name in nodes:
        world.add(node(name, "64"), resource_slice(name, parts, sharedCounters=sets))
    return world


def split(world, on, card, count):
    here = {"nodeSelector": {"kubernetes.io/hostname": on}}
    world.add(*claimant(f"{on}-{card}", part(card, count=count), cpu="8", **here)).run()


def test_the_fullest_card_of_a_node_is_used_up_first():
    split(world := cluster(), "a", "y", 1)
    split(world, "a", "z", 3)
    world.add(*claimant("p"), *claimant("q")).run()
    assert [world.devices_of(each) for each in "pq"] == [["z3"], ["y1"]]


def test_several_partitions_of_one_pod_split_one_card():
    world = cluster().add(*claimant("p", wanted(count=2), wanted())).run()
    assert world.devices_of("p") == ["x0", "x1", "x2"]


def prefers(name):
    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}
    terms = [{"weight": 1, "preference": {"matchExpressions": [term]}}]
    return {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    }


@pytest.mark.parametrize(
    ("rule", "fields", "expected"),
    [
        ("", {}, ("c", ["z2"])),
        ("score -placement.stranded * 0", {}, ("c", ["z2"])),
        ('prefer node.name != "c"', {}, ("b", ["y1"])),
        ('prefer device.attributes["card"] == "x"', {}, ("a", ["x0"])),
        ("", prefers("a"), ("a", ["x0"])),
    ],
)
def test_the_node_with_the_fullest_card_wins_unless_a_rule_or_the_pod_says_otherwise(
    rule, fields, expected
):
    world = cluster("abc", f"policy t {{ {rule} }}")
    split(world, "b", "y", 1)
    split(world, "c", "z", 2)
    world.add(*claimant("p", **fields)).run()
    assert (world.node_of("p"), world.devices_of("p")) == expected


def test_the_members_of_a_gang_fill_a_split_card():
    split(world := cluster("ab"), "b", "z", 1)
    world.add(*(e for name in "pqr" for e in claimant(name, labels=gang("g", 3)))).run()
    assert world.nodes_of(*"pqr") == ["b"] * 3
    assert sorted(map(world.devices_of, "pqr")) == [["z1"], ["z2"], ["z3"]]
