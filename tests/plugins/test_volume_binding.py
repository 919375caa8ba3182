"""Claims that wait for their first pod."""

import random

import pytest

from policysched._engine import Bind
from policysched._engine.planning.search.classes import classes_of
from policysched._model import VolumeChoice
from tests.support.objects import gang, node, pod
from tests.support.storage import (
    DRIVER,
    HOST,
    SELECTED_NODE,
    ZONE,
    among,
    attach_limit,
    attachment,
    bound_pair,
    capacity,
    capacity_driver,
    claim,
    storage_class,
    user,
    volume,
)
from tests.support.world import World

NONE_TO_BIND = "node(s) didn't find available persistent volumes to bind"


def two_nodes(*more):
    nodes = [node(name, labels={ZONE: name}) for name in "ab"]
    return World(*nodes, storage_class(), storage_class("fast", DRIVER), *more)


def choices(world):
    binds = [each for each in world.decisions if isinstance(each, Bind)]
    return [choice for bind in binds for each in bind.placements for choice in each.allocations]


def volumes_chosen(world):
    return {each.claim.removeprefix("default/"): each.volume for each in choices(world)}


def test_each_claim_takes_the_smallest_volume_that_the_smaller_claims_left():
    sizes = {"one": "1Gi", "three": "3Gi", "four": "4Gi", "nine": "9Gi"}
    world = two_nodes(*(volume(name, size, on="b") for name, size in sizes.items()))
    world.add(claim("large", "3Gi"), claim("small", "2Gi"), user("p", "large", "small")).run()
    assert world.node_of("p") == "b"
    assert volumes_chosen(world) == {"small": "three", "large": "four"}


@pytest.mark.parametrize(
    "unsuitable",
    [
        {"size": "1Mi"},
        {"of": "other"},
        {"mode": "ReadOnlyMany"},
        {"volumeMode": "Block"},
        {"volumeAttributesClassName": "gold"},
        {"labels": {"tier": "cold"}},
        {"claimRef": {"namespace": "default", "name": "other"}},
        {"claimRef": {"namespace": "default", "name": "c", "uid": "an-earlier-claim"}},
    ],
    ids=str,
)
def test_an_unsuitable_volume_is_not_taken_and_wakes_nobody(unsuitable):
    hot = {"labels": {"tier": "hot"}}
    world = two_nodes(claim("c", selector={"matchLabels": {"tier": "hot"}}), user("p", "c")).run()
    assert world.add(volume("bad", **hot | unsuitable)).run().attempts == 0
    assert f"2 {NONE_TO_BIND}" in world.add(user("q", "c")).run().waits["q"].message
    assert volumes_chosen(world.add(volume("good", **hot)).run()) == {"c": "good"}


def test_storage_that_is_none_of_a_pods_business_does_not_wake_it():
    world = two_nodes(claim("c"), user("p", "c"), pod("plain", node="a")).run()
    world.add(*bound_pair("other"), storage_class("slow"), capacity("a", "1Ti"), capacity_driver())
    assert world.add(attachment("other", "a")).delete("plain").run().attempts == 0


def test_a_volume_that_names_the_claim_beats_a_smaller_one():
    mine = volume("mine", "9Gi", on="b", claimRef={"namespace": "default", "name": "c"})
    world = two_nodes(volume("small"), mine, claim("c"), user("p", "c")).run()
    assert (world.node_of("p"), volumes_chosen(world)) == ("b", {"c": "mine"})


def test_a_chosen_volume_stays_taken_until_its_pod_is_forgotten():
    world = two_nodes(volume("v"), claim("c"), claim("d"), user("p", "c"), user("q", "d"))
    assert volumes_chosen(world.run(confirm=False)) == {"c": "v"}
    world.update("p", metadata={"labels": {"seen": "again"}}).run()
    assert world.add(user("r", "d")).run().nodes_of("q", "r") == [None, None]
    world.engine.forget(world.uid("p"), "the write failed")
    assert volumes_chosen(world.run()) == {"d": "v"}


@pytest.mark.parametrize("of", ["local", "fast"])
def test_pods_that_share_an_unbound_claim_go_to_one_volume(of):
    world = two_nodes(volume("on-a", on="a"), volume("on-b", on="b"), claim("c", of=of))
    world.add(*(user(name, "c", cpu=1) for name in "pqr")).run(confirm=False)
    assert len(choices(world)) == 3
    assert len(set(choices(world))) == 1


def test_provisioning_keeps_to_the_allowed_topologies_and_to_a_selected_node():
    topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    begun = claim("begun", of="fast")
    begun["metadata"]["annotations"] = {SELECTED_NODE: "a"}
    world = two_nodes(storage_class("fast", DRIVER, allowedTopologies=topologies), begun)
    world.add(claim("c", of="fast"), user("p", "c"), user("q", "begun")).run()
    assert choices(world) == [VolumeChoice("default/c", node="b")]
    assert f"2 {NONE_TO_BIND}" in world.waits["q"].message


def test_provisioning_needs_reported_capacity_and_the_largest_volume_size_comes_first():
    world = two_nodes(capacity_driver(), capacity("a", "1Ti", maximumVolumeSize="1Gi"))
    world.add(claim("c", "5Gi", "fast"), user("p", "c")).run()
    assert "2 node(s) did not have enough free storage" in world.waits["p"].message
    assert world.add(capacity("b", "5Gi")).run().node_of("p") == "b"


def test_a_node_gives_both_of_its_binding_reasons():
    world = two_nodes(*bound_pair("far", on="z"), claim("c"), user("p", "far", "c")).run()
    reasons = f"2 {NONE_TO_BIND}, 2 node(s) didn't match PersistentVolume's node affinity."
    assert reasons in world.waits["p"].message


def test_a_gang_backtracks_to_where_its_shared_claim_leaves_room_for_all():
    world = two_nodes(node("a", cpu=3, memory="64Gi"), node("b", cpu=4, memory="2Gi"))
    world.add(volume("on-a", on="a"), volume("on-b", on="b"), claim("c"))
    world.add(*(user(name, "c", cpu=1, memory="500Mi", labels=gang("g", 4)) for name in "pqrs"))
    assert world.run().nodes_of(*"pqrs") == ["b"] * 4


@pytest.mark.parametrize("priority", [0, 9], ids=["on free nodes", "as a preemptor"])
@pytest.mark.parametrize(("mode", "starts"), [("ReadWriteMany", True), ("ReadWriteOnce", False)])
def test_members_on_two_nodes_share_a_new_claim_if_its_mode_allows(mode, starts, priority):
    world = two_nodes(claim("c", of="fast", mode=mode))
    world.add(*(pod(f"on-{name}", 4, node=name) for name in "ab" if priority))
    world.add(*(user(name, "c", cpu=3, labels=gang("g", 2), priority=priority) for name in "pq"))
    if world.run().evicted:
        assert starts
        world.delete(*world.evicted).run()
    assert world.nodes_of("p", "q") == (["a", "b"] if starts else [None, None])
    assert choices(world) == [VolumeChoice("default/c", node="a")] * 2 * starts


def test_a_shared_claim_that_is_being_provisioned_holds_back_only_pods_in_no_gang():
    begun = claim("c", of="fast", mode="ReadWriteMany")
    begun["metadata"]["annotations"] = {SELECTED_NODE: "a"}
    world = two_nodes(begun, user("p", "c", cpu=3, labels=gang("g", 2), node="a"))
    world.add(user("alone", "c", cpu=3)).run()
    assert world.add(user("q", "c", cpu=3, labels=gang("g", 2))).run().bind_order == ["q"]
    assert choices(world) == [VolumeChoice("default/c", node="a")]


def test_a_gang_lets_its_choosiest_member_have_the_volume_that_only_it_needs():
    world = two_nodes(volume("hot", labels={"tier": "hot"}), volume("plain", "2Gi"))
    world.add(claim("any"), claim("choosy", selector={"matchLabels": {"tier": "hot"}}))
    world.add(user("p", "any", labels=gang("g", 2)), user("q", "choosy", labels=gang("g", 2)))
    assert volumes_chosen(world.run()) == {"any": "plain", "choosy": "hot"}


def test_a_gang_that_is_one_volume_short_takes_none_and_wakes_for_any_members_claim():
    world = two_nodes(volume("x", on="a"), volume("y", on="b"), *map(claim, "pqr"))
    world.add(*(user(name, name, labels=gang("g", 3)) for name in "pqr")).run()
    assert not choices(world)
    assert "cannot fit" in world.waits["p"].message
    assert all(world.add(*bound_pair("r")).run().nodes_of(*"pqr"))
    assert sorted(volumes_chosen(world).values()) == ["x", "y"]


@pytest.mark.parametrize("claim_of", [lambda i: "c0", "c{}".format], ids=["shared", "own"])
def test_members_with_like_claims_are_one_kind(claim_of):
    world = two_nodes(*(claim(f"c{i}") for i in range(20)))
    world.add(*(user(f"p{i}", claim_of(i), labels=gang("g", 20)) for i in range(20)))
    engine = world.engine
    members = [engine.what_if().pending(engine.pod(uid)) for uid in engine._store.waiting]
    assert len(classes_of(engine._placer, members, engine._placer.actual)) == 1


@pytest.mark.parametrize("seed", range(20))
def test_the_volumes_chosen_are_those_that_a_walk_over_all_of_them_finds(seed):
    chance = random.Random(seed)
    labels = {f"n{i}": {HOST: f"n{i}", ZONE: chance.choice("xyz")} for i in range(6)}
    world = World(storage_class(), *(node(name, labels=each) for name, each in labels.items()))

    def expression():
        key, values = chance.choice([(HOST, list(labels)), (ZONE, list("xyz"))])
        operator = chance.choice(["In", "In", "NotIn"])
        return among(key, *chance.sample(values, chance.randint(1, 2))) | {"operator": operator}

    def holds(each, name):
        return (labels[name][each["key"]] in each["values"]) == (each["operator"] == "In")

    free = {
        size: [expression() for _ in range(chance.randint(0, 2))]
        for size in chance.sample(range(1, 60), 25)
    }
    world.add(*(volume(f"v{size}", str(size), on=on) for size, on in free.items()))
    for turn in range(15):
        name, expected = chance.choice(list(labels)), {}
        wanted = {f"c{turn}-{size}": size for size in sorted(chance.sample(range(1, 50), 3))}
        near = sorted(size for size, on in free.items() if all(holds(each, name) for each in on))
        for claim_name, size in wanted.items():
            left = (each for each in near if each >= size and each not in expected.values())
            expected[claim_name] = next(left, None)
        if None in expected.values():
            expected = {}
        world.add(*(claim(claim_name, str(size)) for claim_name, size in wanted.items()))
        world.add(user(f"p{turn}", *wanted, nodeSelector={HOST: name})).run()
        assert volumes_chosen(world) == {key: f"v{size}" for key, size in expected.items()}
        for size in expected.values():
            del free[size]
            if chance.random() < 0.5:
                world.engine.remove("PersistentVolume", f"v{size}")
        if not expected:
            world.delete(f"p{turn}")


def test_an_abandoned_gang_keeps_neither_its_room_nor_its_volumes():
    world = two_nodes(volume("x"), volume("y"), *map(claim, "pqr"))
    world.add(*(user(name, name, cpu=4, labels=gang("g", 2)) for name in "pq")).run(confirm=False)
    world.engine.abandon([world.uid("p"), world.uid("q")], "provisioning failed")
    assert world.add(user("r", "r", cpu=4)).run().node_of("r")
    assert world.waits["q"].message == "provisioning failed"


@pytest.mark.parametrize("of", ["local", "fast"])
def test_a_rack_that_is_one_volume_short_does_not_use_up_a_gangs_search(of):
    policy = 'policy racks { gang by pod.labels["job"] minAvailable 20 within "rack" }'
    racks = {f"{rack}{i}": rack for rack, size in (("a", 19), ("b", 20)) for i in range(size)}
    world = World(storage_class(), storage_class("fast", DRIVER), policy=policy)
    for name, rack in racks.items():
        world.add(node(name, labels={"rack": rack}), volume(f"v-{name}", on=name))
        world.add(attach_limit(name, 1 if of == "fast" else 9))
    for i in range(20):
        world.add(claim(f"c{i}", of=of), user(f"p{i}", f"c{i}", labels={"job": "j"}))
    world.run()
    assert {racks.get(world.node_of(f"p{i}")) for i in range(20)} == {"b"}
