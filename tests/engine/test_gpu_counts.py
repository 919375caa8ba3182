"""Every GPU counts once, however it is handed out."""

import random

import pytest

from policysched._live.server.gpu_metrics import count_gpus
from policysched._simulator import measure_usage
from tests.support.devices import (
    DRIVER,
    claim,
    claimant,
    device,
    device_class,
    gpus,
    resource_slice,
    using,
    wanted,
)
from tests.support.objects import GPU, container, node, pod
from tests.support.world import World, decode

TEAMS = 'policy teams { queue by pod.labels["team"] }\n'
SEVENTH = "nvidia.com/mig-1g.10gb"
# Ways to cut one card so that nothing of it is left.
LAYOUTS = [
    ["1g.10gb"] * 7,
    ["4g.40gb", "3g.40gb"],
    ["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb+me"],
    ["7g.80gb"],
    ["2g.12gb", "1g.6gb", "1g.6gb"],
]


def team(name, **labels):
    return {"labels": {"team": name, **labels}}


def held(world, queue, resource="gpu"):
    return world.engine.cluster.queues.requested(queue, resource)


def unlimited(count):
    policy = {"default": "0", "validRange": {"min": "0"}}
    return gpus(count, memory={"value": "80Gi", "requestPolicy": policy}, shareable=True)


def instances(layout):
    return [device(f"mig-{i}", {"type": "mig", "profile": each}) for i, each in enumerate(layout)]


def init(*counts):
    return {"initContainers": [container(f"init-{i}", {GPU: str(n)}) for i, n in enumerate(counts)]}


# Each way gives one card: what the node offers, its devices, and what the pods that fill it ask.
def by_plugin(rng):
    return {GPU: 1}, [], [{"gpu": 1, **init(*[1] * rng.randrange(2))}]


def whole(rng):
    return {}, gpus(1), [{"claim": wanted()}]


def extended(rng):
    return {}, gpus(1), [{"gpu": 1, **init(*[1] * rng.randrange(3))}]


def extended_partitions(rng):
    return {}, instances(layout := rng.choice(LAYOUTS)), [{"gpu": 1}] * len(layout)


def shares(rng):
    sizes = rng.choice([[28, 28, 28], [12] * 7, [63, 21], [84]])
    return (
        {},
        gpus(1, memory="84Gi", shareable=True),
        [{"claim": wanted(memory=f"{e}Gi")} for e in sizes],
    )


def crossed_shares(rng):
    def asking(memory, cores):
        return {"claim": wanted(capacity={"requests": {"memory": memory, "cores": cores}})}

    card = device("gpu-0", capacity={"memory": 10, "cores": 10}, shareable=True)
    return {}, [card], [asking("8", "2"), asking("2", "8")]


def unlimited_shares(rng):
    sized = [{"claim": wanted(memory="20Gi")}] * rng.randrange(3)
    return {}, unlimited(1), [{"claim": wanted()}] * rng.randint(1, 5) + sized


def shared_claim(rng):
    return {}, gpus(1), [{"claim": wanted(), "pods": rng.randint(2, 4)}]


def static_mig(rng):
    return {}, instances(layout := rng.choice(LAYOUTS)), [{"claim": wanted()}] * len(layout)


def dynamic_mig(rng):
    def drawing(*slices):
        counters = {f"slice-{each}": {"value": "1"} for each in slices}
        return [{"counterSet": "card", "counters": counters}]

    halves = [device(f"half-{i}", {"half": True}, consumesCounters=drawing(i)) for i in range(2)]
    card = device("card", {"half": False}, consumesCounters=drawing(0, 1))
    is_split = rng.random() < 0.5
    half = f'device.attributes["{DRIVER}"].?half'
    asked = wanted(f"{half}.orValue(false) == {str(is_split).lower()}")
    return {}, [card, *halves], [{"claim": asked}] * (1 + is_split)


def mig_by_plugin(rng):
    names = [f"nvidia.com/mig-{each.replace('+', '.')}" for each in rng.choice(LAYOUTS)]
    return {e: names.count(e) for e in names}, [], [{"resources": {e: 1}} for e in names]


def admin_access(rng):
    return {}, gpus(1), [{"claim": wanted()}, {"claim": wanted(adminAccess=True)}]


def spanning(rng):
    return rng.choice([whole, extended, shares, shared_claim, static_mig])(rng)


WAYS = [
    *(by_plugin, whole, extended, extended_partitions, shares, crossed_shares, unlimited_shares),
    *(shared_claim, static_mig, dynamic_mig, mig_by_plugin, admin_access, spanning),
]


def one_card(world, name, way, rng):
    """Adds its node, and returns the pods that take all of it."""
    offered, devices, asks = way(rng)
    world.add(machine := node(name, labels={"card": name}, resources=offered))
    counters = {f"slice-{each}": {"value": "1"} for each in range(2)}
    extra = (
        {"sharedCounters": [{"name": "card", "counters": counters}]} if way is dynamic_mig else {}
    )
    if way is spanning:
        term = {"matchExpressions": [{"key": "card", "operator": "In", "values": [name]}]}
        extra = {"name": name, "nodeSelector": {"nodeSelectorTerms": [term]}}
        world.add(node(f"{name}-peer", labels={"card": name}))
    owner = None if way is spanning else name
    world.add(*[resource_slice(owner, devices, **extra)] * bool(devices))
    pods = []
    for index, ask in enumerate(map(dict, asks)):
        if "claim" in ask:
            world.add(claim(f"{name}-{index}", ask.pop("claim")))
            ask |= using(f"{name}-{index}")
        for copy in range(ask.pop("pods", 1)):
            own = team(rng.choice("abc")) | {"nodeSelector": {"card": name}}
            pods.append(pod(f"{name}-{index}-{copy}", **own, **ask))
    return machine, pods


@pytest.mark.parametrize("seed", range(2 * len(WAYS)))
def test_queues_are_charged_no_more_gpus_than_exist_and_all_when_all_are_taken(seed):
    rng = random.Random(seed)
    ways = [WAYS[seed % len(WAYS)], *rng.sample(WAYS, 2)]
    world = World(device_class(extendedResourceName=GPU), policy='queue "*" {}\n' + TEAMS)
    cards = [one_card(world, f"n{index}", way, rng) for index, way in enumerate(ways)]
    pods = [each for _, own in cards for each in own]

    def charged():
        total = sum(held(world.run(), name) for name in "abc")
        assert 0 <= total <= len(cards)
        return total

    def reported():
        usage = measure_usage(world.engine, [decode(machine) for machine, _ in cards])
        assert tuple(list(count_gpus(world.engine))[-1])[:2] == (usage.gpus, usage.free_gpus)
        assert world.engine.cluster.nodes.total_gpus() == usage.gpus
        return usage.gpus, usage.free_gpus

    assert (charged(), reported()) == (0, (len(cards), len(cards)))
    for each in rng.sample(pods, len(pods)):
        world.add(each)
        charged()
    assert not world.waits
    assert charged() == pytest.approx(len(cards), abs=1e-4)
    assert reported() == (len(cards), 0)

    # These cards stay taken for as long as any of their pods is there.
    lasting = {f"n{i}" for i, way in enumerate(ways) if way is shared_claim}
    for name in rng.sample(sorted(world.pods), len(pods)):
        before = charged()
        world.terminate(name)
        assert charged() == pytest.approx(before, abs=1e-4)
        world.delete(name).release_claims()
        assert charged() >= len(lasting.intersection(world.nodes_of(*world.pods)))
    assert charged() == 0


def test_the_last_unlimited_share_counts_for_the_whole_gpu():
    world = World(
        node("a"),
        device_class(),
        resource_slice("a", unlimited(1)),
        policy='queue "*" {}\n' + TEAMS,
    )
    world.add(*claimant("p", **team("a")), *claimant("q", **team("b"))).run()
    assert (held(world, "a"), held(world, "b")) == (0.5, 0.5)
    assert held(world.delete("p").release_claims().run(), "b") == 1


def limited(limit, devices=(), offered=None, *, served=GPU):
    policy = f"queue capped {{ limit {limit} }}\n" + TEAMS
    world = World(
        node("a", resources=offered), device_class(extendedResourceName=served), policy=policy
    )
    return world.add(*[resource_slice("a", devices)] * bool(devices))


def placed(world):
    return sum(map(bool, world.run().nodes_of(*world.pods)))


def reasons(world):
    return {each.reason.value for each in world.waits.values()}


@pytest.mark.parametrize(
    ("limit", "devices", "request_", "fitting"),
    [
        ("gpu 0", unlimited(1), wanted(), 0),
        ("gpu 1", instances(["1g.10gb"] * 14), wanted(), 7),
        (f'"{GPU}" 2', gpus(4), wanted(), 2),
        (f'"{GPU}" 1', gpus(2, shareable=True), wanted(memory="20Gi"), 4),
        (f'"{GPU}" 1', gpus(4), [wanted(of="absent"), wanted()], 1),
        (f'"deviceclass.resource.kubernetes.io/{DRIVER}" 3', gpus(4), wanted(), 3),
    ],
)
def test_a_limit_counts_claims(limit, devices, request_, fitting):
    world = limited(limit, devices).add(device_class("absent"))
    for index in range(8):
        world.add(*claimant(f"p{index}", request_, **team("capped")))
    assert (placed(world), reasons(world)) == (fitting, {"RefusedByPolicy"})


def test_sevenths_add_up_exactly():
    world = limited("gpu 24", offered={SEVENTH: 175, "pods": 200})
    world.add(*(pod(f"p{i}", resources={SEVENTH: 7}, **team("capped")) for i in range(24)))
    world.add(pod("more", resources={SEVENTH: 1}, **team("capped")))
    assert (placed(world), list(world.waits)) == (24, ["more"])


def test_a_guarantee_that_names_a_mig_resource_covers_its_pods():
    policy = f'queue a {{ guarantee "{SEVENTH}" 1 }}\n' + TEAMS
    world = World(node("a", resources={SEVENTH: 7}), policy=policy)
    world.add(*(pod(name, resources={SEVENTH: 1}, **team("a")) for name in "pq")).run()
    assert [world.engine.cluster.placed(world.uid(e)).standing.borrowing for e in "pq"] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("limit", "request_", "reason"),
    [
        ("gpu 1", wanted(count=2), "RefusedByPolicy"),
        ("gpu 1", wanted(), "Unschedulable"),
        (f'"{GPU}" 1', wanted(count=2), "RefusedByPolicy"),
        ("gpu 1", wanted(count=4, memory="1Gi"), "Unschedulable"),
        ("gpu 0", wanted(memory="1Gi"), "RefusedByPolicy"),
        ("gpu 1", wanted(of="mig", count=7), "Unschedulable"),
        ("gpu 1", wanted(of="mig", count=8), "RefusedByPolicy"),
        ("gpu 0", wanted(of="nic"), "Unschedulable"),
        ("gpu 0", wanted(adminAccess=True), "Unschedulable"),
    ],
)
def test_with_no_devices_a_claim_asks_for_a_node_only_if_its_limit_could_allow_it(
    limit, request_, reason
):
    mig = device_class("mig", DRIVER)
    mig["spec"]["selectors"] += wanted(f'device.attributes["{DRIVER}"].type == "mig"')["selectors"]
    world = limited(limit).add(mig, device_class("nic"), *claimant("p", request_, **team("capped")))
    assert reasons(world.run()) == {reason}


def written(counts, *, maps_one=False):
    """The requests and each container's. An init container is `i`, a sidecar `s` and others `m`."""
    listed = [container(name, {GPU: str(count)}) for name, count in counts.items()]
    inits = [
        e | ({"restartPolicy": "Always"} if e["name"][0] == "s" else {})
        for e in listed
        if e["name"][0] != "m"
    ]
    world = limited("gpu 9", gpus(9))
    if maps_one:
        world.engine.map_one_request()
    world.add(pod("p", initContainers=inits, containers=listed[len(inits) :], **team("capped")))
    [choice] = world.run().engine.cluster.placed(world.uid("p")).allocations
    assert held(world, "capped") == len(choice.given.results)
    uses = {}
    for each in choice.spec.mappings:
        uses.setdefault(each.container, []).append(int(each.request.split("-")[1]))
    return {int(e.name.split("-")[1]): e.alternatives[0].count for e in choice.spec.requests}, uses


@pytest.mark.parametrize(
    ("counts", "requests", "uses"),
    [
        ({"i": 1, "m": 2}, {1: 2}, {"i": [1], "m": [1]}),
        ({"i": 2, "m": 1, "m2": 1}, {1: 1, 2: 1}, {"i": [1, 2], "m": [1], "m2": [2]}),
        ({"i": 2, "i2": 4, "m": 1}, {1: 3, 2: 1}, {"i": [2, 1], "i2": [2, 1], "m": [2]}),
        ({"s": 1, "i": 2, "m": 1}, {0: 1, 1: 1, 2: 1}, {"s": [0], "i": [2, 1], "m": [2]}),
        ({"i": 1, "s": 1, "m": 1}, {1: 1, 2: 1}, {"i": [1], "s": [1], "m": [2]}),
    ],
)
def test_an_init_container_reuses_devices_as_in_kubernetes_1_35(counts, requests, uses):
    assert written(counts) == (requests, uses)


def test_on_kubernetes_1_34_an_init_container_has_one_request():
    uses = {"i": [3], "i2": [1], "m": [2], "m2": [3]}
    assert written({"i": 2, "i2": 3, "m": 1, "m2": 2}, maps_one=True) == ({1: 3, 2: 1, 3: 2}, uses)
