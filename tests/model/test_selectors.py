"""CEL selectors give Kubernetes' answers, at a bounded cost."""

import subprocess
import sys

import pytest

from policysched._model.devices.cel import Selector, SelectorError
from tests.support.binaries import ROOT
from tests.support.devices import DRIVER, claimant, device, device_class, resource_slice, wanted
from tests.support.objects import node
from tests.support.world import World, decode

OWN, MEMORY = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"].memory'
ATTRIBUTES = {
    "model": "h100",
    "index": 3,
    "spare": False,
    "cuda": {"version": "9.10.0"},
    "example.com/root": "pci0",
}
TRAITS = (
    decode(resource_slice("n", [device("d", ATTRIBUTES, {"memory": "80Gi"})])).devices[0].traits
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f'{OWN}.model == "h100" && {OWN}.index > 2 && !{OWN}.spare', True),
        ('device.attributes["example.com"].root.startsWith("pci")', True),
        (f'{OWN}.model.matches("^a[0-9]+$")', False),
        (f'{OWN}.model.upperAscii() in ["H100"]', True),
        ("device.allowMultipleAllocations", False),
        (f'{MEMORY} == quantity("81920Mi")', True),
        (f'{MEMORY}.compareTo(quantity("80G")) == 1', True),
        (f'{MEMORY}.isLessThan(quantity("80Gi"))', False),
        (f'{MEMORY}.sub(quantity("79Gi")).add(1).asInteger() == 1073741825', True),
        ('quantity("1500m").isInteger()', False),
        ('quantity("1500m").asApproximateFloat() == 1.5', True),
        ('isQuantity("1e3") && !isQuantity("1GB") && sign(quantity("-1")) == -1', True),
        (f'{OWN}.cuda.isGreaterThan(semver("9.9.0"))', True),
        (f'{OWN}.cuda == semver("v9.10", true)', True),
        (f"{OWN}.cuda.major() == 9 && {OWN}.cuda.minor() == 10", True),
        (f'{OWN}.cuda == "9.10.0"', False),
        ('semver("1.0.0-rc.2").isLessThan(semver("1.0.0-rc.10"))', True),
        ('semver("1.0.0-rc.1").isLessThan(semver("1.0.0"))', True),
        ('semver("1.0.0+a") == semver("1.0.0+b")', True),
        ('isSemver("1.0") || isSemver("01.0.0")', False),
        ('has(device.attributes["other.com"].model)', False),
        ('"other.com" in device.attributes', False),
        ('"model" in device.attributes["other.com"]', False),
        ('device.capacity["other.com"].size() == 0', True),
        ('device.attributes["other.com"].?model.orValue("none") == "none"', True),
        ('cel.bind(all, device.attributes, has(all["other.com"].model))', False),
        ('["other.com"].exists(domain, has(device.attributes[domain].model))', False),
        ("has(device.attributes.other.model)", False),
        (f"{OWN}.absent == 1 || true", True),
        (f"{OWN}.absent == 1 && false", False),
        (f'cel.bind(own, {OWN}, own.index == 3 && own.model != "t4")', True),
        (f"sets.contains([1, 3], [{OWN}.index])", True),
    ],
)
def test_a_selector_is_evaluated_as_in_kubernetes(expression, expected):
    assert Selector(expression).matches(TRAITS) is expected


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        (f"{OWN}.absent == 1", "absent"),
        ('device.attributes["other.com"].model == "h100"', "model"),
        (f"{OWN}.model", "not a bool"),
        ("device.driver ==", "does not compile"),
        ('quantity("lots").isInteger()', "lots"),
        ('semver("9").major() == 9', "not a semantic version"),
        (f'{MEMORY}.isLessThan(semver("1.0.0"))', "not a quantity"),
        ('quantity("1500m").asInteger() == 1', "not an integer"),
        ("lists.range(200).all(a, lists.range(200).all(b, a + b >= 0))", "budget"),
    ],
)
def test_a_selector_with_no_answer_says_why(expression, complaint):
    with pytest.raises(SelectorError, match=complaint):
        Selector(expression).matches(TRAITS)


def cluster(nodes):
    world = World(device_class())
    for name in map("n{}".format, range(nodes)):
        own = [device(f"d{i}", {"uuid": f"{name}-{i}", "model": "ab"[i % 2]}) for i in range(8)]
        world.add(node(name), resource_slice(name, own))
    return world


@pytest.fixture
def evaluated(monkeypatch):
    calls, matches = [], Selector.matches

    def counting(selector, traits):
        calls.append(selector.expression)
        return matches(selector, traits)

    monkeypatch.setattr(Selector, "matches", counting)
    return calls


def test_a_selector_runs_once_for_the_devices_that_it_cannot_tell_apart(evaluated):
    world, by_model, by_uuid = cluster(5), f'{OWN}.model == "b"', f'{OWN}.uuid == "n3-2"'
    for name, selector in {"p": by_model, "q": by_model, "r": by_uuid}.items():
        world.add(*claimant(name, wanted(selector))).run()
    assert (world.node_of("r"), world.devices_of("r")) == ("n3", ["d2"])
    assert (evaluated.count(by_model), evaluated.count(by_uuid)) == (2, 40)


def test_a_selector_that_could_cost_too_much_is_not_run(evaluated):
    dear = f"lists.range(90).all(a, lists.range(90).all(b, {OWN}.uuid != '{'x' * 9000}'))"
    world = cluster(8).add(*claimant("dear", wanted(dear)), *claimant("cheap")).run()
    assert "could cost too much on 64 distinct devices" in world.waits["dear"].message
    assert world.node_of("cheap")
    assert dear not in evaluated


def test_the_library_is_loaded_with_the_first_selector():
    script = """
import sys
from tests.support.devices import *
from tests.support.objects import node
from tests.support.world import World

world = World(node("n"), device_class(), resource_slice("n", gpus(1)), pod("plain")).run()
print(world.node_of("plain"), "cel_expr_python" in sys.modules)
print(world.add(*claimant("p")).run().node_of("p"), "cel_expr_python" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert printed.splitlines() == ["n False", "n True"]
