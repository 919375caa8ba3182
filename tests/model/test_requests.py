import cProfile
from fractions import Fraction

import pytest

from policysched._quantity import QuantityError, parse_quantity
from tests.support.objects import container, node, pod
from tests.support.world import World, decode


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.", 1),
        (".5", Fraction(1, 2)),
        ("+500m", Fraction(1, 2)),
        ("5n", Fraction(5, 10**9)),
        ("1E", 10**18),
        ("1E3", 1000),
        ("1e-3", Fraction(1, 1000)),
        ("1.5Gi", 3 * 2**29),
        ("9007199254740993", 2**53 + 1),
        ("100Ei", 2**63 - 1),
    ],
)
def test_quantities_are_read_exactly(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "1K", "1GB", "Gi", "1 Gi", "1e", "1e3m", "nan", "٣", "1_0", "1\n"]
)
def test_what_is_no_quantity_is_refused_and_never_read_as_zero(text):
    with pytest.raises(QuantityError):
        parse_quantity(text)


@pytest.mark.parametrize("resource", ["cpu", "memory", "ephemeral-storage", "example.com/fpga"])
@pytest.mark.parametrize(
    "amount", ["9223372036854775808", "18446744073709551616", "1e999999999", "100E"]
)
def test_a_huge_request_never_wraps_round_and_fits(resource, amount):
    roomy = node("n", resources={resource: "1P"})
    world = World(roomy, pod("p", resources={resource: amount})).run()
    assert f"1 Insufficient {resource}" in world.waits["p"].message


@pytest.mark.parametrize("amount", ["1n", "1e-999999999", "0.0001"])
def test_a_tiny_request_is_not_nothing(amount):
    assert decode(pod("p", amount, amount)).requests == {"cpu": 1, "memory": 1}


def test_sums_past_64_bits_neither_overflow_nor_leave_a_trace():
    giants = [pod(f"giant{i}", memory="7Ei", node="n") for i in range(4)]
    world = World(
        node("n", memory="1Gi"), *giants, pod("exact", memory="1Gi"), pod("p", memory="1")
    )
    assert world.run().bind_order == []
    assert world.delete(*(f"giant{i}" for i in range(4))).run().bind_order == ["exact"]


def test_the_last_byte_counts_on_the_largest_node():
    world = World(node("n", memory=2**62 + 1), *(pod(name, memory=2**61) for name in "ab"))
    assert world.add(pod("c", memory=1), pod("d", memory=1)).run().bind_order == ["a", "b", "c"]


def app(cpu):
    return container("app", {"cpu": cpu})


def init(cpu):
    return container(f"init{cpu}", {"cpu": cpu})


def sidecar(cpu):
    return container("sidecar", {"cpu": cpu}, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [app(1), app(2)]}, 3000),
        ({"containers": [app(1)], "initContainers": [init(3), init(2)]}, 3000),
        ({"containers": [app(1)], "initContainers": [sidecar(2)]}, 3000),
        ({"containers": [app(1)], "initContainers": [sidecar(2), init(4)]}, 6000),
        ({"containers": [app(1)], "initContainers": [init(4), sidecar(2)]}, 4000),
        ({"containers": [app(1)], "overhead": {"cpu": "250m"}}, 1250),
        (
            {"containers": [app(1)], "resources": {"requests": {"cpu": 5}}, "overhead": {"cpu": 1}},
            6000,
        ),
        ({"containers": [app(1)], "resources": {"requests": {"memory": 5}}}, 1000),
    ],
)
def test_the_effective_request_counts_sidecars_init_containers_and_overhead(spec, millicores):
    assert decode(pod("p") | {"spec": spec}).requests["cpu"] == millicores


def test_the_total_is_rounded_up_once():
    halves = [container(name, {"memory": "500m"}) for name in "ab"]
    assert decode(pod("p", containers=halves)).requests == {"memory": 1}


def test_a_sidecar_counts_for_gpus_and_host_ports_too():
    port = [{"containerPort": 1, "hostPort": 1}]
    always = container("s", {"nvidia.com/gpu": 1}, restartPolicy="Always", ports=port)
    once = container("i", ports=[{"containerPort": 2, "hostPort": 2}])
    decoded = decode(pod("p", gpu=1, initContainers=[always, once]))
    assert decoded.requests == {"nvidia.com/gpu": 2}
    assert [each.port for each in decoded.spec.ports] == [1]


@pytest.mark.parametrize(
    ("asked", "running", "allocated", "reason", "millicores"),
    [(1, 3, 2, "", 3000), (4, 1, 1, "Deferred", 4000), (4, 1, 2, "Infeasible", 2000)],
)
@pytest.mark.parametrize("kind", ["app", "sidecar"])
def test_a_resizing_pod_holds_the_most_it_may_use(
    kind, asked, running, allocated, reason, millicores
):
    status = {
        "name": kind,
        "resources": {"requests": {"cpu": running}},
        "allocatedResources": {"cpu": allocated},
    }
    if kind == "app":
        manifest, field = pod("p", node="n", containers=[app(asked)]), "containerStatuses"
    else:
        manifest, field = (
            pod("p", node="n", initContainers=[sidecar(asked)]),
            "initContainerStatuses",
        )
    manifest["status"] = {
        field: [status],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    assert decode(manifest).requests["cpu"] == millicores


@pytest.mark.parametrize(
    ("resources", "qos"),
    [
        ({}, "BestEffort"),
        ({"requests": {"cpu": 1}}, "Burstable"),
        ({"requests": {"cpu": 1, "memory": 1}, "limits": {"cpu": 1, "memory": 1}}, "Guaranteed"),
    ],
)
def test_quality_of_service(resources, qos):
    assert decode(pod("p", containers=[{"name": "c", "resources": resources}])).resources.qos == qos


def test_siblings_share_their_spec_and_labels():
    def sibling(name):
        token = {"name": f"token-{name}", "projected": {"sources": []}}
        return decode(pod(name, "1", labels={"app": "web"}, node=name, volumes=[token]))

    one, other = sibling("a"), sibling("b")
    assert one.spec is other.spec
    assert one.labels is other.labels


def test_reading_many_containers_takes_work_in_proportion_to_their_number():
    def calls(count):
        containers = [container(f"c{i}", {f"example.com/r{i}": 1}) for i in range(count)]
        manifest, profile = pod("p", containers=containers), cProfile.Profile()
        assert len(profile.runcall(decode, manifest).requests) == count
        return sum(each.callcount for each in profile.getstats())

    assert calls(1000) < 12 * calls(100)
