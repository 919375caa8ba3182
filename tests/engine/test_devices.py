import pytest

from tests.support.devices import (
    DRIVER,
    PCIE_ROOT,
    claim,
    claimant,
    device,
    device_class,
    gpus,
    resource_slice,
    using,
    wanted,
)
from tests.support.objects import GPU, gang, node, pod
from tests.support.world import World

MODEL = f'device.attributes["{DRIVER}"].model'


def cluster(policy="", extended=None, **devices_by_node):
    served = {"extendedResourceName": extended} if extended else {}
    world = World(device_class(**served), policy=policy)
    for name, devices in devices_by_node.items():
        world.add(node(name), resource_slice(name, devices))
    return world


def mixed():
    return [
        device("big", {"model": "h100"}, {"memory": "80Gi"}),
        device("small", {"model": "t4"}, {"memory": "16Gi"}),
    ]


def test_a_device_goes_to_one_claim_until_the_controller_releases_it():
    world = cluster(a=gpus(1)).add(*claimant("first"), *claimant("second")).run()
    assert world.nodes_of("first", "second") == ["a", None]
    assert "cannot allocate all claims" in world.waits["second"].message
    assert world.delete("first").run().node_of("second") is None
    assert world.release_claims().run().devices_of("second") == ["gpu-0"]


def test_a_selector_chooses_the_node_and_the_device():
    world = cluster(a=gpus(2, {"model": "h100"}), b=mixed())
    world.add(*claimant("p", wanted(f'{MODEL} == "t4"'))).run()
    assert (world.node_of("p"), world.devices_of("p")) == ("b", ["small"])


def test_a_selector_that_fails_stops_its_own_pod_and_no_other():
    world = cluster(a=gpus(1)).add(*claimant("bad", wanted(f"{MODEL} == 1")), *claimant("good"))
    assert world.run().nodes_of("bad", "good") == [None, "a"]
    assert 'Key not found in map : "model"' in world.waits["bad"].message


@pytest.mark.parametrize("last", range(3))
def test_a_pod_starts_when_the_last_thing_that_it_needs_arrives(last):
    needed = [device_class(), resource_slice("a", gpus(1)), claim("c")]
    late = needed.pop(last)
    world = World(node("a"), pod("p", **using("c")), *needed).run()
    assert world.node_of("p") is None
    assert world.add(late).run().node_of("p") == "a"


def test_shares_fill_each_device_and_never_exceed_one():
    world = cluster(a=gpus(2, shareable=True))
    for name, memory in {"p": "50Gi", "q": "50Gi", "r": "31Gi", "s": "30Gi"}.items():
        world.add(*claimant(name, wanted(memory=memory)))
    world.run()
    assert list(map(world.devices_of, "pqrs")) == [["gpu-0"], ["gpu-1"], None, ["gpu-0"]]


def test_pods_that_share_a_claim_follow_it_and_count_it_once():
    world = cluster('queue q { limit gpu 1 } policy t { queue by "q" }', a=gpus(2), b=gpus(2))
    world.add(claim("c"), *(pod(name, "1", **using("c")) for name in "pqr")).run()
    assert set(world.nodes_of(*"pqr")) in ({"a"}, {"b"})
    assert world.engine.cluster.queues.requested("q", "gpu") == 1


def test_a_claim_that_a_crash_left_reserved_for_several_waiting_pods_is_taken_back():
    world = cluster(a=gpus(1)).add(claim("c"), *(pod(name, **using("c")) for name in "pq")).run()
    left = world.engine.cluster.devices.claims["default/c"]
    successor = cluster(b=gpus(1))
    successor.engine.upsert(left)
    for name in "pq":
        del world.pods[name]["spec"]["nodeName"]
        successor.add(world.pods[name])
    assert successor.run().nodes_of("p", "q") == ["b", "b"]


@pytest.mark.parametrize(
    "selector",
    [
        f'device.capacity["{DRIVER}"].memory >= quantity("100Gi")',
        f'semver("10.0.0") < device.attributes["{DRIVER}"].cuda',
    ],
)
def test_quantities_and_versions_are_not_ordered_as_text(selector):
    world = cluster(a=gpus(1, {"cuda": {"version": "9.0.0"}})).add(*claimant("p", wanted(selector)))
    assert "compare quantities and versions with compareTo" in world.run().waits["p"].message


def test_a_constraint_pairs_a_gpu_with_a_nic():
    world = cluster(a=[device(f"gpu-{i}", {PCIE_ROOT: f"pci{i}"}) for i in range(2)])
    nics = resource_slice("a", [device("nic", {PCIE_ROOT: "pci1"})], driver="dra.net")
    both = wanted(), wanted(of="dra.net")
    world.add(device_class("dra.net"), nics)
    world.add(*claimant("p", *both, constraints=[{"matchAttribute": PCIE_ROOT}])).run()
    assert world.devices_of("p") == ["gpu-1", "nic"]


def test_the_earlier_alternative_decides_between_nodes():
    world = cluster(a=gpus(1, {"model": "h100"}), b=mixed())
    world.add(*claimant("p", [wanted(f'{MODEL} == "t4"'), wanted()])).run()
    assert world.devices_of("p") == ["small"]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("", "big"),
        ('prefer -device.capacity["memory"]', "small"),
        ('score -device.capacity["memory"]', "small"),
        ('filter device.attributes["model"] != "h100"', "small"),
        ('filter device.name == "big" and node.name == "a" or device.name == "small"', "big"),
        ('filter device.name == "big" and node.name == "b" or device.name == "small"', "small"),
    ],
)
def test_a_policy_chooses_the_device(rules, expected):
    world = cluster(f"policy t {{ {rules} }}", a=mixed()).add(*claimant("p"), pod("plain")).run()
    assert (world.devices_of("p"), world.node_of("plain")) == ([expected], "a")


def test_a_pod_that_a_device_filter_refuses_names_it():
    world = cluster('policy t { filter cheap: device.capacity["memory"] < 1Gi }', a=mixed())
    assert "t/cheap" in world.add(*claimant("p")).run().waits["p"].message


def test_an_extended_resource_is_served_by_devices_or_by_a_plugin():
    world = cluster(extended=GPU, a=gpus(2)).add(node("plugin", gpu=1))
    world.add(*(pod(name, gpu=1) for name in "pqrs"), *claimant("t")).run()
    assert sorted(world.nodes_of(*"pqr")) == ["a", "a", "plugin"]
    assert world.nodes_of("s", "t") == [None, None]


def test_a_device_that_a_claim_has_is_not_offered_as_an_extended_resource():
    world = cluster(extended=GPU, a=gpus(1)).add(*claimant("p"), pod("q", gpu=1)).run()
    assert world.nodes_of("p", "q") == ["a", None]


def test_gpu_counts_devices_in_rules_and_queues():
    policy = 'queue q { limit gpu 2 } policy t { queue by "q" score -node.free.gpu }'
    world = cluster(policy, a=gpus(4, shareable=True), b=gpus(3, shareable=True))
    for name in "pqrst":
        world.add(*claimant(name, wanted(memory="40Gi")))
    assert world.run().nodes_of(*"pqrst") == ["b"] * 4 + [None]
    assert "queue q" in world.waits["t"].message


@pytest.mark.parametrize("policy", ["", 'queue q { limit gpu 2 } policy t { queue by "q" }'])
def test_a_gang_is_placed_where_first_fit_fails(policy):
    world = cluster(policy, a=mixed()).add(*claimant("any", labels=gang("g", 2)))
    world.add(*claimant("picky", wanted(f'{MODEL} == "h100"'), labels=gang("g", 2))).run()
    assert (world.devices_of("any"), world.devices_of("picky")) == (["small"], ["big"])


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def test_members_on_two_nodes_do_not_count_on_one_network_device():
    far = resource_slice(None, mixed(), name="far", allNodes=True)
    world = World(device_class(), node("a"), node("b"), far)
    member = {"labels": gang("g", 3)}
    world.add(*claimant("any", cpu="3", **on("a"), **member))
    world.add(*claimant("picky", wanted(f'{MODEL} == "h100"'), cpu="1", **on("a"), **member))
    world.add(*claimant("third", wanted(f'{MODEL} == "t4"'), cpu="1", **on("b"), **member))
    assert not world.run().bind_order
    assert "1 node(s) would leave another member without" in world.waits["third"].message


def test_a_gang_goes_to_the_devices_on_which_it_stays_within_its_queues_limit():
    policy = 'queue q { limit gpu 1 } policy t { queue by "q" }'
    world = cluster(policy, a=gpus(2, memory="20Gi", shareable=True), b=gpus(1, shareable=True))
    for name in "pq":
        world.add(*claimant(name, wanted(memory="20Gi"), labels=gang("g", 2)))
    assert world.run().nodes_of("p", "q") == ["b", "b"]


def test_members_that_trade_devices_stay_within_their_queues_limit():
    devices = [*gpus(1, {"model": "h100"}, shareable=True), device("whole", {"model": "t4"})]
    devices[1]["capacity"] = devices[0]["capacity"]
    policy = 'queue q { limit gpu 2 } policy t { queue by "q" }'
    world = cluster(policy, a=devices, b=gpus(1, {"model": "t4"}, "40Gi", shareable=True))
    world.add(*claimant("half", wanted(memory="20Gi"), **on("b"))).run()
    world.add(*claimant("any", wanted(memory="40Gi"), cpu="2", labels=gang("g", 2)))
    picky = wanted(f'{MODEL} == "h100"', memory="60Gi")
    assert not world.add(*claimant("picky", picky, cpu="1", labels=gang("g", 2))).run().bind_order


def unequal(limit):
    """20Gi is a half of one GPU, and a quarter of the other."""
    sizes = {"half": "40Gi", "quarter": "80Gi"}
    devices = [device(n, {"model": n}, {"memory": e}, shareable=True) for n, e in sizes.items()]
    return cluster(f'queue q {{ limit gpu {limit} }} policy t {{ queue by "q" }}', a=devices)


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ([wanted(memory="20Gi", count=2)], ["half", "quarter"]),
        ([wanted(memory="20Gi"), wanted(memory="20Gi")], ["half", "quarter"]),
        ([wanted(memory="20Gi")] * 3, ["quarter"] * 3),
        ([wanted(memory="20Gi", count=2), wanted(memory="20Gi")], None),
    ],
)
def test_the_devices_of_a_pod_are_summed_against_its_queues_limit(requests, expected):
    world = unequal(limit=1).add(*claimant("earlier", wanted(memory="10Gi"))).run()
    assert world.devices_of("earlier") == ["half"]
    assert world.add(*claimant("p", *requests)).run().devices_of("p") == expected
    assert expected or "would take queue q past its limit" in world.waits["p"].message


@pytest.mark.parametrize("members", [1, 2])
def test_a_job_displaces_its_own_queue_if_the_free_devices_count_for_more_than_the_least(members):
    world = cluster(
        f'queue q {{ limit gpu {members} }} policy t {{ queue by "q" }}',
        small=gpus(1, memory="40Gi", shareable=True),
        other=gpus(2, shareable=True),
    )
    for name in ("old", "new"):
        world.add(*claimant(name, wanted(memory=f"{30 * members}Gi"), **on("other"))).run()
    names = "pq"[:members]
    for name in names:
        fields = {"priority": 1, "labels": gang("g", members), **on("small")}
        world.add(*claimant(name, wanted(memory="20Gi"), **fields))
    assert len(world.run().evicted) == 1
    assert world.delete(*world.evicted).release_claims().run().bind_order == list(names)


def test_a_gang_evicts_for_the_devices_on_which_it_stays_within_its_queues_limit():
    policy = (
        'queue q { guarantee gpu 1 limit gpu 1 } policy t when pod.priority > 0 { queue by "q" }'
    )
    world = cluster(policy, a=gpus(1, shareable=True), b=gpus(2, memory="25Gi", shareable=True))
    world.add(*claimant("victim", **on("a"))).run()
    for name in "pq":
        world.add(*claimant(name, wanted(memory="20Gi"), priority=1, labels=gang("g", 2)))
    assert world.run().evicted == ["victim"]
    assert world.delete("victim").release_claims().run().nodes_of("p", "q") == ["a", "a"]


def test_a_gang_that_does_not_fit_takes_no_device():
    world = cluster(a=gpus(2))
    for name in "pqr":
        world.add(*claimant(name, labels=gang("g", 3)))
    world.add(*claimant("other", wanted(count=2))).run()
    assert world.nodes_of(*"pqr", "other") == [None, None, None, "a"]


@pytest.mark.parametrize("members", [1, 2])
def test_a_preemptor_evicts_just_enough_and_waits_for_the_release(members):
    world = cluster(a=gpus(1, shareable=True))
    for priority, name in enumerate("pqrs"):
        world.add(*claimant(name, wanted(memory="20Gi"), priority=priority))
    world.run()
    for index in range(members):
        share, labels = wanted(memory=f"{30 // members}Gi"), gang("g", members)
        world.add(*claimant(f"urgent-{index}", share, priority=9, labels=labels))
    assert sorted(world.run().evicted) == ["p", "q"]
    world.add(*claimant("late", wanted(memory="20Gi")))
    assert world.delete("p", "q").wait(30).node_of("urgent-0") is None
    world.release_claims().run()
    assert (world.nodes_of("urgent-0", "late"), len(world.evicted)) == (["a", None], 2)


@pytest.mark.parametrize("gives_up", [False, True], ids=["it starts", "it is deleted"])
def test_a_victims_replacement_does_not_keep_their_claim_from_the_preemptor(gives_up):
    world = cluster(a=gpus(1)).add(claim("c"), pod("old", **using("c"))).run()
    assert world.add(*claimant("urgent", priority=9)).run().evicted == ["old"]
    world.terminate("old").add(pod("new", **using("c"))).run()
    assert 'resourceclaim "c" is being freed for a nominated pod' in world.waits["new"].message
    if gives_up:
        assert world.delete("urgent").run().bind_order == ["new"]
    else:
        assert not world.delete("old").run().bind_order
        assert (world.release_claims().run().bind_order, world.evicted) == (["urgent"], ["old"])


def test_a_queue_reclaims_a_device():
    policy = 'queue owner { guarantee gpu 1 } queue "*" {} policy t { queue by pod.namespace }'
    world = cluster(policy, a=gpus(1)).add(*claimant("borrower")).run()
    assert world.add(*claimant("p", namespace="owner")).run().evicted == ["borrower"]
    assert world.delete("borrower").release_claims().run().node_of("owner/p") == "a"


def test_a_share_goes_where_it_strands_least():
    world = cluster("policy t { score -placement.stranded }", a=gpus(2, shareable=True))
    for name, memory in {"whole": "80Gi", "p": "40Gi", "q": "40Gi"}.items():
        world.add(*claimant(name, wanted(memory=memory))).run()
    assert world.devices_of("p") == world.devices_of("q")


@pytest.mark.parametrize("running", [[], [pod("old", gpu=1, node="a")]], ids=["none", "no CPU"])
def test_a_resource_that_no_pod_with_gpus_asks_for_strands_none(running):
    policy = "policy t { filter placement.stranded == 0 }"
    world = World(node("a", gpu=4), *running, pod("p", "4"), policy=policy)
    assert world.run().node_of("p") == "a"


def test_a_gpu_that_cannot_be_shared_takes_no_room_from_those_that_can():
    whole = [device("whole", {"model": "t4"}, {"memory": "80Gi"})]
    policy = 'policy t when pod.name == "p" { filter placement.stranded == -0.5 }'
    world = cluster(policy, a=[*gpus(2, {"model": "h100"}, shareable=True), *whole])
    world.add(*claimant("half", wanted(f'{MODEL} == "h100"', memory="40Gi"))).run()
    assert world.add(*claimant("p", wanted(memory="40Gi"))).run().devices_of("p") == ["whole"]


def test_a_partition_goes_to_the_node_whose_gpu_is_already_split():
    def slices(count):
        return {"counters": {"slices": {"value": str(count)}}}

    world = World(device_class(), policy="policy t { score -placement.stranded }")
    sets = [{"name": gpu, **slices(4)} for gpu in "xy"]
    parts = [
        device(f"{gpu}-{kind}-{i}", {"model": kind}, consumesCounters=[draw])
        for gpu in "xy"
        for kind, size in {"whole": 4, "part": 1}.items()
        for draw in [{"counterSet": gpu, **slices(size)}]
        for i in range(4 // size)
    ]
    for name in "abc":
        pool = {"name": name, "resourceSliceCount": 2}
        counters = resource_slice(name, [], name=f"{name}-counters", pool=pool, sharedCounters=sets)
        world.add(node(name, "64"), counters, resource_slice(name, parts, pool=pool))
    on_a = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
    world.add(*claimant("full", wanted(f'{MODEL} == "whole"', count=2), cpu="4", **on_a)).run()
    world.add(*claimant("one", wanted(f'{MODEL} == "whole"'), cpu="4")).run().delete("one")
    for name in "pq":
        world.release_claims().add(*claimant(name, wanted(f'{MODEL} == "part"'), cpu="4")).run()
    assert world.nodes_of("p", "q") == ["b", "b"]


def test_a_victim_frees_a_network_device_for_a_pod_on_its_node():
    far = resource_slice(None, gpus(1), name="far", allNodes=True)
    world = World(device_class(), node("a"), node("b"), far, *claimant("low")).run()
    home = world.node_of("low")
    assert world.add(*claimant("urgent", priority=9)).run().evicted == ["low"]
    assert world.delete("low").release_claims().run().node_of("urgent") == home


def test_a_gang_does_not_take_all_the_devices_of_a_node_with_an_incomplete_pool():
    partial = resource_slice("a", gpus(1), name="more", pool={"name": "x", "resourceSliceCount": 2})
    world = cluster(a=mixed()).add(partial)
    world.add(*claimant("one", wanted(f'{MODEL} == "t4"'), labels=gang("g", 2)))
    either = [wanted(f'{MODEL} == "t4"'), wanted(f'{MODEL} == "h100"', count="All")]
    assert not any(
        world.add(*claimant("p", either, labels=gang("g", 2))).run().nodes_of("one", "p")
    )


@pytest.mark.parametrize("cores", ["64", "2"], ids=["spare cores", "no spare cores"])
def test_a_freed_device_wakes_one_pod_however_the_backlog_differs(cores):
    world = World(device_class(), node("a", cores), resource_slice("a", mixed()))
    for name in ("big", "small"):
        world.add(*claimant(name, cpu="1")).run()
    for index in range(40):
        model = "h100" if index < 20 else "t4"
        world.add(*claimant(f"p{index}", wanted(f'{MODEL} == "{model}"'), cpu=f"{index + 1}m"))
    before = world.run().engine.attempts
    world.add(resource_slice("a", mixed(), pool={"generation": 2})).run()
    assert world.delete("small").run().release_claims().run().bind_order == ["p20"]
    assert world.engine.attempts == before + 1


@pytest.mark.parametrize("differ_in", ["share", "selector"])
def test_a_freed_device_is_not_tried_on_every_claim_of_a_backlog(differ_in):
    world = cluster(a=gpus(1, {"model": "t4"}, shareable=True)).add(*claimant("first")).run()
    for index in range(70):
        own = wanted(memory=f"{79 - index}Gi"), wanted(f'{MODEL} != "{index}"', memory="79Gi")
        world.add(*claimant(f"p{index}", own[differ_in == "selector"]))
    placer = world.run().engine._placer
    before = placer.work
    assert world.delete("first").release_claims().run().bind_order == ["p0"]
    assert placer.work - before < 20


def test_a_freed_share_goes_to_the_first_that_it_is_enough_for():
    world = cluster(a=gpus(1, shareable=True))
    asked = {"stays": 50, "goes": 30, "p": 40, "q": 70, "r": 31, "s": 20, "t": 11, "u": 10, "v": 1}
    for name, size in asked.items():
        world.add(*claimant(name, wanted(memory=f"{size}Gi"))).run()
    assert world.delete("goes").release_claims().run().bind_order == ["s", "u"]


def test_a_selector_tells_devices_apart_by_a_name_that_is_no_identifier():
    world = cluster(a=[device(name, {"nv-link": name}) for name in "xy"])
    world.add(*claimant("p", wanted(f'device.attributes["{DRIVER}"]["nv-link"] == "y"')))
    assert world.run().devices_of("p") == ["y"]


@pytest.mark.parametrize("policy", ["", 'policy t { filter device.free["memory"] >= 20Gi }'])
def test_a_class_wakes_although_the_pod_that_failed_for_it_is_gone(policy):
    world = cluster(policy, a=gpus(1, shareable=True))
    for name, memory in {"running": "70Gi", "first": "10Gi", "second": "10Gi"}.items():
        world.add(*claimant(name, wanted(memory=memory if policy else "70Gi")))
    assert world.run().node_of("first") is None
    world.delete("first").engine.remove("ResourceClaim", "default/first")
    assert world.delete("running").release_claims().run().node_of("second") == "a"


def test_a_waiting_share_counts_for_less_once_a_larger_device_is_published():
    policy = 'queue q { limit gpu 1 } policy t { queue by "q" }'
    world = cluster(policy, a=gpus(2, memory="40Gi", shareable=True))
    for name in "pq":
        world.add(*claimant(name, wanted(memory="40Gi"))).run()
    assert world.nodes_of("p", "q") == ["a", None]
    larger = resource_slice("a", gpus(2, shareable=True), pool={"generation": 2})
    assert world.add(larger).run().node_of("q") == "a"


def test_a_waiting_share_counts_for_less_once_a_node_reaches_a_larger_device():
    policy = 'queue q { limit gpu 1 } policy t { queue by "q" }'
    world = cluster(policy, a=gpus(2, memory="20Gi", shareable=True))
    in_rack = {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}
    reach = {"name": "far", "nodeSelector": {"nodeSelectorTerms": [in_rack]}}
    world.add(resource_slice(None, gpus(1, shareable=True), **reach))
    world.add(*claimant("half", wanted(memory="10Gi"))).run()
    assert world.add(*claimant("p", wanted(memory="20Gi"))).run().node_of("p") is None
    assert world.add(node("b", labels={"rack": "1"})).run().node_of("p") == "b"


@pytest.mark.parametrize("where", "ab")
def test_a_preemptor_wakes_when_a_claim_loses_the_pod_that_it_could_not_evict(where):
    far = resource_slice(None, gpus(1), name="far", allNodes=True)
    world = World(device_class(), node("a"), node("b"), far, *claimant("low", **on("a"))).run()
    world.add(pod("high", priority=2, **using("low"), **on(where))).run()
    assert not world.add(*claimant("p", priority=1)).run().evicted
    assert world.delete("high").run().evicted == ["low"]
