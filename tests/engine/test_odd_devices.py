"""A device that a selector fails on, or that has a newer field, stops as few pods as it can."""

import pytest

from policysched._kube import allocation_for
from policysched._model import device_choices
from tests.engine.test_devices import MODEL, cluster
from tests.support.devices import DRIVER, claimant, device, resource_slice, selectors, wanted
from tests.support.objects import manifest, node

H100 = f'{MODEL} == "h100"'
GOOD, ODD = device("good", {"model": "h100"}), device("odd")
ON_A = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
FAILURE = f'selector `{H100}`: on device {DRIVER}/%s/odd: Key not found in map : "model"'
TAINT = {"key": "x", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("on_b", "policy", "fields"),
    [
        ([ODD], "", ON_A),
        ([ODD], 'policy t { filter node.name != "b" }', {}),
        ([ODD], 'policy t { filter device.name != "odd" }', {}),
        ([ODD | {"taints": [TAINT]}], "", {}),
        ([GOOD, ODD], "", {}),
    ],
)
def test_a_failure_on_a_device_that_the_pod_would_not_get_does_not_stop_it(on_b, policy, fields):
    world = cluster(policy, a=[GOOD], b=on_b).add(*claimant("p", wanted(H100), **fields)).run()
    assert world.devices_of("p") == ["good"]


@pytest.mark.parametrize(
    ("on_b", "count"), [([ODD], 1), ([ODD, GOOD], 1), ([GOOD, ODD], 2), ([GOOD, ODD], "All")]
)
def test_a_failure_on_a_device_that_first_fit_comes_to_stops_the_pod(on_b, count):
    world = cluster(a=[GOOD, GOOD | {"name": "too"}], b=on_b)
    world.add(*claimant("p", wanted(H100, count=count))).run()
    assert FAILURE % "b" in world.waits["p"].message


def test_an_alternative_that_no_node_comes_to_may_fail():
    world = cluster(a=[ODD]).add(*claimant("p", [wanted(), wanted(H100)])).run()
    assert world.devices_of("p") == ["odd"]


def test_a_pod_is_told_of_the_failure_when_only_that_device_is_left():
    world = cluster(a=[GOOD, ODD]).add(*claimant("p", wanted(H100)), *claimant("q", wanted(H100)))
    assert FAILURE % "a" in world.run().waits["q"].message
    assert world.delete("p").release_claims().run().devices_of("q") == ["good"]


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.add(node("b", unschedulable=True)),
        lambda world: world.add(node("b", labels={"odd": "yes"})),
        lambda world: world.add(resource_slice("b", [])),
        lambda world: world.engine.remove("Node", "b"),
    ],
)
def test_a_stopped_pod_starts_once_the_device_is_out_of_its_reach(change):
    world = cluster('policy t { filter not has(node.labels["odd"]) }', a=[GOOD], b=[ODD])
    assert world.add(*claimant("p", wanted(H100))).run().node_of("p") is None
    change(world)
    assert world.run().node_of("p") == "a"


def test_a_stopped_pod_does_not_keep_a_freed_device_from_one_with_the_same_claim():
    world = cluster(a=[GOOD], b=[ODD]).add(*claimant("first", wanted(H100), **ON_A)).run()
    world.add(*claimant("stopped", wanted(H100)), *claimant("next", wanted(H100), **ON_A)).run()
    world.delete("first").run().release_claims().run()
    assert world.nodes_of("stopped", "next") == [None, "a"]


def test_a_taint_rule_that_fails_on_a_device_spares_those_that_it_does_not_select():
    spec = {"deviceSelector": {"selectors": selectors(f'{MODEL} == "t4"')}, "taint": TAINT}
    rule = manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "rule", spec=spec)
    world = cluster(a=[ODD, GOOD]).add(rule, *claimant("p"), *claimant("q")).run()
    assert [world.devices_of(each) for each in "pq"] == [["good"], None]


@pytest.mark.parametrize(
    "value", [{"ints": [0]}, {"bools": [True]}, {"strings": ["a"]}, {"versions": ["1.0.0"]}]
)
def test_a_list_stops_only_the_claims_that_read_it(value):
    world = cluster(a=[device("gpu", {"model": "h100", "numa": value})])
    world.add(*claimant("reads", wanted(f'!has(device.attributes["{DRIVER}"].numa)')))
    world.add(*claimant("loops", wanted(f'device.attributes["{DRIVER}"].all(k, k != "x")')))
    world.add(*claimant("matches", constraints=[{"matchAttribute": f"{DRIVER}/numa"}]))
    world.add(*claimant("other", wanted(H100))).run()
    assert world.nodes_of("reads", "loops", "matches", "other") == [None, None, None, "a"]
    assert 'its attribute "numa" is a list' in world.waits["reads"].message


@pytest.mark.parametrize("field", ["nodeAllocatableResourceMappings", "nodeAllocatableResources"])
def test_a_device_that_takes_the_nodes_memory_is_closed_and_its_pool_is_not(field):
    world = cluster(a=[device("hungry", **{field: {"memory": {}}}), GOOD])
    world.add(*claimant("all", wanted(count="All")), *claimant("p"), *claimant("q")).run()
    assert [world.devices_of(each) for each in ("all", "p", "q")] == [None, ["good"], None]


def test_the_operations_that_a_slice_skips_are_written_to_the_allocation():
    newer = {"skipNodeOperations": ["*"], "partitionTypeAttribute": f"{DRIVER}/profile"}
    world = cluster().add(node("a"), resource_slice("a", [GOOD], **newer), *claimant("p"))
    world.run(confirm=False)
    devices = world.engine.cluster.devices
    [choice] = device_choices(world.engine.cluster.placed(world.uid("p")))
    published = {
        each: devices.inventory.device(row) for each, row in devices.inventory.row_of.items()
    }
    written = allocation_for(
        choice, devices.claims["default/p"], published, devices.catalogue.classes
    )
    assert [each["skipNodeOperations"] for each in written["devices"]["results"]] == [("*",)]
