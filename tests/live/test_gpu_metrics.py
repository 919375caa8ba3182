"""The scheduler counts free and stranded GPUs as `simulate` does."""

import random

import pytest

from policysched._live.server.gpu_metrics import count_gpus
from policysched._simulator import measure_usage
from tests.support.devices import claimant, device_class, gpus, resource_slice, wanted
from tests.support.objects import node, pod
from tests.support.world import World


def counted(engine):
    *steps, count = count_gpus(engine)
    assert not any(steps)
    return count


@pytest.mark.parametrize("seed", range(4))
def test_the_count_is_that_of_simulate_for_plugins_devices_and_shares(seed):
    dice = random.Random(seed)
    manifests = [device_class(), node("plain")]
    for i in range(30):
        manifests += [node(f"p{i}", dice.choice([4, 9, 30]), gpu=8), node(f"d{i}", 8)]
        manifests.append(resource_slice(f"d{i}", gpus(2, shareable=True)))
    for i in range(40):
        manifests.append(pod(f"whole{i}", dice.choice([3, 4]), gpu=dice.choice([1, 2])))
        manifests += claimant(f"part{i}", wanted(memory=dice.choice(["30Gi", "50Gi"])), cpu=2)
    manifests.append(pod("odd", gpu=1, resources={"example.com/nowhere": 1}))
    world = World(*manifests)
    world.run()
    engine = world.engine
    nodes = [engine.cluster.nodes.get(name) for name in engine.cluster.nodes.row_of]

    usage = measure_usage(engine, [*nodes, *engine.pods()])

    assert counted(engine) == (usage.gpus, usage.free_gpus, usage.stranded_gpus)
    assert 0 < usage.stranded_gpus < usage.free_gpus < usage.gpus == 300
    assert usage.free_gpus % 1 or usage.stranded_gpus % 1


def test_a_finished_pod_is_no_demand():
    world = World(node("n", 8, gpu=8), pod("big", 4, gpu=1, node="n"), pod("small", 1, gpu=1))
    assert counted(world.engine) == (8, 7, 3)

    world.update("small", status={"phase": "Failed"})

    assert counted(world.engine) == (8, 7, 6)


def test_nodes_may_go_between_two_steps():
    world = World(*(node(f"n{i}", gpu=1) for i in range(120)))
    steps = count_gpus(world.engine)
    assert next(steps) is next(steps) is None

    for i in range(100, 120):
        world.engine.remove("Node", f"n{i}")

    assert list(steps)[-1] == (100, 100, 0)
