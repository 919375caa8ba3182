"""Rules that read `device`: where they may stand, and that they mean what the interpreter says."""

import itertools
from random import Random

import pytest

import policysched
from policysched._plugins import Offered, fitting_of
from tests.support import devices
from tests.support.devices import DRIVER, claimant, device_class, resource_slice, wanted
from tests.support.interpreter import Interpreter, Offer
from tests.support.interpreter import World as PlainWorld
from tests.support.objects import container, node, pod
from tests.support.world import World

GI = 2**30
NUMBERS = [
    'device.capacity["memory"] / 1Gi',
    f'device.free["{DRIVER}/memory"] / 1Gi',
    'device.capacity["cores"]',
    'number(device.attributes["index"])',
    "node.free.cpu",
    "count(p in node.pods)",
    'sum(p.requests.cpu for p in domain("rack").pods)',
    "pod.requests.cpu",
]
TRUTHS = [
    'device.attributes["model"] == node.labels["wants"]',
    f'device.attributes["{DRIVER}/model"] in ["a", node.labels["wants"]]',
    'device.attributes["ecc"] == "true"',
    'has(device.attributes[pod.labels["reads"] ?? ""])',
    'matches(device.name, "*-1")',
    "device.class == device.driver",
    'node.labels["rack"] == "0"',
]


def random_rule(random):
    one, other = random.choice(NUMBERS[:4]), random.choice(NUMBERS)
    truth = random.choice(TRUTHS)
    return random.choice(
        [
            f"({one}) {random.choice('+-*')} ({other})",
            f"max({other}, ({one}) ?? 3)",
            f"if {truth} then {one} else {other}",
            f"({truth}) {random.choice(['and', 'or'])} {one} > {other}",
            f"({random.choice(TRUTHS[:6])}) != ({truth})",
        ]
    )


def random_device(random, index):
    attributes = {"model": random.choice("ab"), "ecc": random.random() < 0.5, "index": index}
    kept = {
        random.choice([key, f"{DRIVER}/{key}"]): value
        for key, value in attributes.items()
        if random.random() < 0.8
    }
    capacity = {"memory": random.choice(["16Gi", "80Gi"])}
    if index:
        capacity["cores"] = str(index)
    return devices.device(f"gpu-{index}", kept, capacity, shareable=not index)


@pytest.mark.parametrize("seed", range(5))
def test_each_device_gets_the_value_that_the_interpreter_gives_it(seed):
    random = Random(seed)
    nodes = {
        name: node(name, labels={"rack": str(index % 2), "wants": random.choice("ab")})
        for index, name in enumerate("xyz")
    }
    published = {name: [random_device(random, index) for index in range(3)] for name in nodes}
    world = World(device_class(), *nodes.values())
    world.add(*itertools.starmap(resource_slice, published.items()))
    claim, first = claimant("first", wanted("device.allowMultipleAllocations", memory="4Gi"), cpu=2)
    home = world.add(claim, first).run().node_of("first")
    claim, asking = claimant("asking", wanted(memory="1Gi"), cpu=1, labels={"reads": "ecc"})
    rules = "\n".join(f"prefer r{index}: {random_rule(random)}" for index in range(30))
    world.add(claim, asking).engine.set_bundle(
        World(policy=f"policy t {{ {rules} }}").engine.bundle
    )

    what_if = world.engine.what_if()
    pending = what_if.pending(world.engine.pod(world.pods["asking"]["metadata"]["uid"]))
    attempt = pending.attempt(what_if.view)
    [(_, [(_, alternative, offers, usable)], _)] = fitting_of(attempt).demands(())
    offered = Offered.of(alternative, offers, usable)
    assert len(offered.rows) == 9
    plain = PlainWorld(0, nodes, {"first": pod("first", 2, node=home)})
    for rule in pending.rules.prefers:
        expected = []
        for each in map(attempt.cluster.devices.inventory.device, offered.devices):
            used = {"memory": 4 * GI} if (each.node, each.id.name) == (home, "gpu-0") else {}
            offer = Offer(DRIVER, DRIVER, published[each.node][int(each.id.name[-1])], used)
            value = Interpreter(plain, asking, nodes[each.node], device=offer).value(rule.rule.expr)
            expected.append(float("nan" if value is None else value))
        assert list(rule.device_values(attempt, offered)) == pytest.approx(expected, nan_ok=True)


def messages(rules):
    found = policysched.check({"a.pol": f"policy t {{ {rules} }}"}).diagnostics
    return [each.message for each in found if each.severity == "error"]


@pytest.mark.parametrize("read", ['device.capacity["cores"]', "placement.stranded"])
@pytest.mark.parametrize(
    "rule",
    [
        "}} policy u when {} > 0 {{",
        "order {}",
        "protect {} > 0",
        "evict {}",
        'gang by "g" minAvailable {}',
        'queue by if {} > 0 then "a" else "b"',
        "runsFor {} * 1s",
        "filter count(p in node.pods if {} > 0) > 0",
        "let x = {} score sum(x for p in cluster.pods)",
        'filter has(node.labels[if {} > 0 then "a" else "b"])',
    ],
)
def test_only_rules_that_choose_a_place_may_read_it(rule, read):
    [message] = messages(rule.format(read))
    assert "cannot read" in message
    assert read.partition("[")[0] in message


@pytest.mark.parametrize("name", ["device", "placement"])
@pytest.mark.parametrize(
    "rule",
    [
        'let {0} = "b" filter node.name == {0}',
        'filter count({0} in node.pods if {0}.name == "old") == 1',
    ],
)
def test_a_variable_of_the_same_name_hides_it(name, rule):
    objects = node("a"), node("b"), pod("old", 1, node="b"), pod("p", 1)
    assert World(*objects, policy=f"policy t {{ {rule.format(name)} }}").run().node_of("p") == "b"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (f'filter pod.devices["{DRIVER}"] == 0.25 and pod.devices["other"] == 0', "a"),
        (f'prefer sum(p.devices["{DRIVER}"] for p in node.pods) == 0.5', "b"),
        ('filter kube.devices and node.name == "b"', "b"),
    ],
)
def test_a_pods_devices_are_counted_by_class(rule, expected):
    shared = devices.gpus(1, shareable=True)
    world = World(device_class(), node("b"), resource_slice("b", shared))
    world.add(*claimant("old", wanted(memory="40Gi"), cpu=1)).run()
    world.engine.set_bundle(World(policy=f"policy t {{ {rule} }}").engine.bundle)
    world.add(node("a"), resource_slice("a", shared), *claimant("p", wanted(memory="20Gi"), cpu=1))
    assert world.run().node_of("p") == expected


def test_too_few_of_one_vendors_gpus_hide_none_of_anothers():
    old = pod("old", node="a", containers=[container("main", {"amd.com/gpu": 2})])
    world = World(node("a", gpu=2), old, pod("p"), policy="policy t { filter node.free.gpu == 2 }")
    assert world.run().node_of("p") == "a"
