"""Devices that span hosts, the claims that gangs share, and NVLink cliques."""

import pytest
from msgspec.structs import replace

from policysched._model import CHANNEL_CLASS
from tests.support.controlled import Controlled, members, owned
from tests.support.devices import claim, device, device_class, resource_slice, using, wanted
from tests.support.objects import manifest, node, pod

FABRIC = "fabric.example.com"
CLIQUE = "nvidia.com/gpu.clique"


def hosts(names):
    return [node(each, "64", gpu=8, labels={"host": each}) for each in names]


def link(reached, *names, **fields):
    """One device, named after the hosts that reach it."""
    term = {"matchExpressions": [{"key": "host", "operator": "In", "values": [*reached]}]}
    devices = [device(each, **fields) for each in names or [reached]]
    selector = {"nodeSelectorTerms": [term]}
    return resource_slice(None, devices, driver=FABRIC, name=reached, nodeSelector=selector)


def fabric(names, *reaches, **options):
    return Controlled(device_class(FABRIC), *hosts(names), *map(link, reaches), **options)


def sharers(name, size, gpu=8, minimum=None, *, count=1, **fields):
    own = claim(name, wanted(of=FABRIC, count=count))
    return own, *members(name, gpu, [None] * size, minimum, **using(name), **fields)


def nodes(world, name):
    found = (world.node_of(each) for each in world.pods if each.startswith(name))
    return "".join(sorted(filter(None, found)))


def finish_evictions(world):
    return world.delete(*world.evicted).run().release_claims().run()


@pytest.mark.parametrize(("size", "expected"), [(2, "ef"), (3, "abcd"), (5, "abcdef")])
def test_a_gang_takes_the_smallest_device_that_reaches_enough_nodes(size, expected):
    world = fabric("abcdef", *"abcdef", "abcd", "abcdef", "ef").add(*sharers("job", size)).run()
    assert world.devices_of("job") == [expected]
    assert len(nodes(world, "job")) == size
    assert set(nodes(world, "job")) <= set(expected)


def test_a_preference_and_room_for_spare_members_come_before_the_size():
    policy = 'policy p { prefer node.name == "a" }'
    preferring = fabric("abcde", "abc", "de", policy=policy).add(*sharers("job", 2)).run()
    assert preferring.devices_of("job") == ["abc"]
    assert (
        nodes(fabric("abcde", "abc", "de").add(*sharers("job", 3, minimum=2)).run(), "job") == "abc"
    )


def test_a_gang_that_no_device_reaches_far_enough_for_starts_once_one_does():
    world = fabric("abcd", "ab", "cd").add(*sharers("job", 3)).run()
    assert "cannot fit: 3 members exist, 3 are needed and 2 would" in world.waits["job0"].message
    assert world.add(link("bcd")).run().devices_of("job") == ["bcd"]


def test_every_device_of_a_claim_reaches_every_member():
    world = fabric("abc", "a", "b", "c", "ab", "abc").add(*sharers("job", 2, count=2)).run()
    assert (sorted(world.devices_of("job")), nodes(world, "job")) == (["ab", "abc"], "ab")


def test_parts_of_a_gang_that_share_different_claims_each_find_a_device():
    world = fabric("abcde", *"abcde", "abc", "de")
    for name, size in (("x", 2), ("y", 3)):
        world.add(claim(name, wanted(of=FABRIC)))
        labels = {"groupName": "job", "minAvailable": "5"}
        world.add(*members(name, 8, [None] * size, labels=labels, **using(name)))
    assert (nodes(world.run(), "x"), nodes(world, "y")) == ("de", "abc")


def test_a_gang_evicts_the_cheapest_holders_of_a_device_that_is_large_enough():
    world = fabric("abcdefgh")
    for name, reached, priority in (("tiny", "ab", 0), ("dear", "cde", 2), ("cheap", "fgh", 1)):
        world.add(link(reached), *sharers(name, 2, 5, priority=priority)).run()
    world.add(owned("local", 8, next(iter({*"fgh"} - {*nodes(world, "cheap")}))))
    world.add(*sharers("job", 3, priority=9)).run()
    assert sorted(world.evicted) == ["cheap0", "cheap1", "local"]

    world.add(*sharers("rival", 2, 0, priority=0)).run()
    assert nodes(finish_evictions(world), "job") == "fgh"
    assert (len(world.evicted), nodes(world, "rival")) == (3, "")


def test_a_lone_pod_evicts_holders_on_nodes_that_it_cannot_use_and_no_others():
    world = fabric("abc").add(link("abc", "one", "two", "three"))
    for priority, name in enumerate("xyz"):
        world.add(*sharers(name, 2, 0, priority=priority, nodeSelector={"host": "a"})).run()
    world.add(claim("p", wanted(of=FABRIC, count=2)))
    world.add(pod("p", priority=9, nodeSelector={"host": "c"}, **using("p"))).run()
    assert sorted(world.evicted) == ["x0", "x1", "y0", "y1"]
    assert finish_evictions(world).node_of("p") == "c"


@pytest.mark.parametrize("obstacle", ["a dear sharer", "a foreign user", "no room", "protection"])
def test_nobody_is_evicted_for_a_device_in_vain(obstacle):
    policy = 'policy p { protect pod.name == "low1" }' * (obstacle == "protection")
    world = fabric("abc", "abc", policy=policy).add(*sharers("low", 2, 5)).run()
    held = world.engine.cluster.devices.claims["default/low"]
    match obstacle:
        case "a dear sharer":
            world.add(pod("dear", priority=10, **using("low")))
        case "a foreign user":
            world.engine.upsert(replace(held, reserved=(*held.reserved, "a-pod-group")))
        case "no room":
            world.add(owned("dear", 1, "c", priority=10))
    world.run().add(*sharers("job", 3, priority=9)).run()
    assert (world.evicted, nodes(world, "job")) == ([], "")


def test_holders_are_moved_to_another_device_along_with_a_pod_that_is_in_the_way():
    world = fabric("abcdef", "abc", policy="policy p { movable true }")
    world.add(*sharers("old", 2)).run()
    world.add(owned("local", 8, next(iter({*"abc"} - {*nodes(world, "old")}))))
    world.add(link("de"), *sharers("job", 3)).settle().release_claims().run()
    assert world.causes == dict.fromkeys(["old0", "old1", "local"], "move")
    assert [nodes(world, each) for each in ("job", "old", "local")] == ["abc", "de", "f"]


def test_a_holder_that_moves_has_its_new_device_set_aside_and_not_its_old_one():
    world = fabric("abc", "ab", policy="policy p { movable true }").add(*sharers("old", 1)).run()
    world.add(link("c"), *sharers("job", 2)).run().delete("old0").run().release_claims().run()
    assert (world.evicted, nodes(world, "job")) == (["old0"], "ab")
    assert nodes(world.add(*sharers("rival", 1, 0)).run(), "rival") == ""


def test_a_broken_gang_starts_again_on_another_device():
    world = fabric("abcde", "ab", "cde").add(*sharers("job", 2)).run()
    lost = "job0" if world.node_of("job0") == "a" else "job1"
    world.lose(*hosts("a"), lost).delete(lost).release_claims().run()
    world.wait(301).settle().release_claims().run()
    assert (world.devices_of("job"), len(nodes(world, "job"))) == (["cde"], 2)


def test_a_gang_holds_the_one_device_that_it_will_use():
    world = fabric("abc", "a", "b", "c", "bc").add(owned("busy", 4, "b"), *sharers("job", 2))
    assert world.run().wait(61).holder() == "default/job"
    world.add(*sharers("rival", 2, 0, nodeSelector={"host": "c"})).run()
    world.add(*sharers("third", 2, 0, nodeSelector={"host": "c"})).run()
    assert [world.devices_of(each) for each in ("rival", "third")] == [["c"], None]
    assert world.delete("busy").run().devices_of("job") == ["bc"]


@pytest.mark.parametrize(("group", "placed"), [("job", "ab"), ("other", "")])
def test_the_pods_of_a_pod_group_share_the_claim_that_was_made_for_it(group, placed):
    api, entry = "scheduling.k8s.io/v1alpha2", using(templates=["link"])
    spec = {"schedulingPolicy": {"gang": {"minCount": 2}}, **entry}
    made = claim("made", wanted(of=FABRIC))
    owner = {"apiVersion": api, "kind": "PodGroup", "name": group, "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    world = fabric("ab", "a", "ab")
    world.add(manifest(api, "PodGroup", "job", namespace="default", spec=spec), made)
    status = {"resourceClaimStatuses": [{"name": "link", "resourceClaimName": "made"}]}
    for name in ("job0", "job1"):
        world.add(pod(name, gpu=8, schedulingGroup={"podGroupName": "job"}, **entry))
        world.update(name, status=status)
    assert nodes(world.run(), "job") == placed


class Cliques(Controlled):
    """Each pod that names a template gets its claim afterwards, as from the controller."""

    def __init__(self, *cliques, **options):
        super().__init__(device_class(CHANNEL_CLASS, "compute-domain.nvidia.com"), **options)
        for clique in cliques:
            for name in clique:
                self.add(node(name, "64", gpu=8, labels={CLIQUE: clique, "zone": "z"}))
                channel = [device("channel-0")]
                self.add(resource_slice(name, channel, driver="compute-domain.nvidia.com"))

    def run(self, confirm=True):
        for name, each in list(self.pods.items()):
            if "resourceClaims" in each["spec"] and "status" not in each:
                own = claim(name, wanted(of=CHANNEL_CLASS))
                own["metadata"]["ownerReferences"] = [{"uid": self.uid(name), "controller": True}]
                made = {
                    "name": each["spec"]["resourceClaims"][0]["name"],
                    "resourceClaimName": name,
                }
                self.update(name, status={"resourceClaimStatuses": [made]}).add(own)
        return super().run(confirm)

    def job(self, name, size, gpu=8, **fields):
        return self.add(*members(name, gpu, [None] * size, **using(templates=[name]), **fields))


@pytest.mark.parametrize(
    "policy",
    ["", 'policy p { gang within "zone" }', 'policy p { subgroup by pod.name within "zone" }'],
)
def test_a_gang_with_a_compute_domain_stays_in_one_clique(policy):
    world = Cliques("ad", "bcf", "e", policy=policy).job("job", 3).job("next", 3).run()
    assert (nodes(world, "job"), nodes(world, "next")) == ("bcf", "")
    assert f"No {CLIQUE} has room for" in world.waits["next0"].message


def test_a_policy_that_names_the_label_may_let_it_spread():
    world = Cliques("ab", "c", policy=f'policy p {{ gang within "{CLIQUE}", "*" }}')
    assert nodes(world.job("job", 3).run(), "job") == "abc"


def test_each_compute_domain_of_one_gang_has_a_clique():
    labels = {"groupName": "job", "minAvailable": "5"}
    world = Cliques("ace", "bd").job("x", 2, labels=labels).job("y", 3, labels=labels).run()
    assert (nodes(world, "x"), nodes(world, "y")) == ("bd", "ace")


def test_a_gang_is_confined_for_as_long_as_some_node_has_a_clique():
    world = Cliques("a", "b").job("job", 2).run().add(node("a", "64", gpu=8)).run()
    assert nodes(world, "job") == ""
    assert nodes(world.add(node("b", "64", gpu=8)).run(), "job") == "ab"


def test_it_holds_and_preempts_in_one_clique():
    world = Cliques("ab", "c", "d").add(owned("busy", 8, "a", priority=5)).job("job", 2).run()
    assert set(world.wait(61).engine.reserved_nodes()) == {"a", "b"}
    world.job("urgent", 2, priority=9).run()
    assert world.evicted == ["busy"]
    assert nodes(finish_evictions(world), "urgent") == "ab"


def test_it_repairs_in_its_clique_or_starts_again_in_another():
    world = Cliques("ab", "cde").job("job", 2).run()
    assert nodes(world, "job") == "ab"
    lost = "job0" if world.node_of("job0") == "a" else "job1"
    world.lose(node("a", "64", gpu=8, labels={CLIQUE: "ab"}), lost).delete(lost).run()
    assert world.node_of(f"{lost}'") is None
    world.wait(301).settle().release_claims().run()
    assert len(nodes(world, "job")) == 2
    assert set(nodes(world, "job")) < set("cde")


@pytest.mark.parametrize(("others", "expected"), [(["c", "d"], "ab"), (["c", "de"], "de")])
def test_it_is_moved_only_to_one_clique(others, expected):
    world = Cliques("ab", *others, policy="policy p { movable true }")
    world.add(*(owned(f"fixed-{each}", 4, each, scheduler="other") for each in "".join(others)))
    world.add(*(fillers := [owned(f"filler-{e}", 4, e) for e in "".join(others)]))
    world.job("job", 2, 4).run().delete(*(each["metadata"]["name"] for each in fillers))
    assert nodes(world.wait(60).add(owned("big", 8)).settle(), "job") == expected
