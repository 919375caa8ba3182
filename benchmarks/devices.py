"""How the cost of devices grows, offline. Each size runs in a process of its own.

Run with `python -m benchmarks.devices`. Exits 1 if ten times the devices cost more than ten times
the time or memory, or ten times the backlog more than three times the time. Needs Linux, for /proc.
"""

import gc
import itertools
import multiprocessing
import statistics
import sys
import time

from benchmarks.procfs import memory_mib
from tests.support import devices
from tests.support.devices import DRIVER, PCIE_ROOT, claimant, device, resource_slice, wanted
from tests.support.objects import node, pod
from tests.support.world import World, decode

NODES, BACKLOGS, FULL_NODES = (1000, 10_000), (500, 5000), 50
DECISIONS, ROUNDS = 40, 5
MOST_GROWTH, MOST_WITH_BACKLOG = 10, 3
_MODEL = f'device.attributes["{DRIVER}"].model == "h100"'
_CLAIMS = {
    "selector": {"requests": [wanted(_MODEL)]},
    "share": {"requests": [wanted(memory="10Gi")]},
    "constraint": {"requests": [wanted(count=2)], "constraints": [{"matchAttribute": PCIE_ROOT}]},
}
_serials = itertools.count()


def slice_of(index, generation=1):
    def gpu(i):
        attributes = {"uuid": f"{index}-{i}", "model": "h100", PCIE_ROOT: f"pci{i // 2}"}
        return device(f"gpu-{i}", attributes, {"memory": "80Gi"}, shareable=index % 2 == 1)

    return resource_slice(f"n{index}", list(map(gpu, range(8))), pool={"generation": generation})


def cluster(node_count):
    world = World(devices.device_class())
    for index in range(node_count):
        world.engine.upsert(decode(node(f"n{index}", "64")))
        world.engine.upsert(decode(slice_of(index)))
    return world


def new_claimant(requests, constraints=(), **fields):
    return claimant(f"p{next(_serials)}", *requests, constraints=constraints, **fields)


def milliseconds(action, times):
    """Of CPU for each call, in the median round."""
    rounds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        for _ in range(times):
            action()
        rounds.append((time.process_time() - start) / times * 1000)
    return statistics.median(rounds)


def with_devices(node_count):
    world = cluster(node_count)
    gc.freeze()

    def bind(*manifests):
        assert len(world.add(*manifests).run().bind_order) == 1

    def after_a_new_slice():
        world.add(slice_of(0, next(_serials)))
        bind(*new_claimant(**_CLAIMS["selector"]))

    figures = {"no claim": milliseconds(lambda: bind(pod(f"p{next(_serials)}", "1")), DECISIONS)}
    for name, spec in _CLAIMS.items():
        figures[name] = milliseconds(lambda spec=spec: bind(*new_claimant(**spec)), DECISIONS)
    return figures | {"after a new slice": milliseconds(after_a_new_slice, 3), "MiB": memory_mib()}


def with_backlog(size, differ_in):
    """Every device is taken. The waiting pods all differ, so each is a class."""
    world, whole = cluster(FULL_NODES), _CLAIMS["selector"]
    for index in range(FULL_NODES * 8 + size):
        if differ_in == "cores":
            world.add(*new_claimant(**whole, cpu=f"{100 + index}m"))
        else:  # each is more than half of a device
            world.add(*new_claimant([wanted(_MODEL, memory=f"{41_000 + index}Mi")], cpu="100m"))
    running = world.run().bind_order
    gc.freeze()

    def turn_over():
        world.delete(name := running.pop(0))
        world.engine.remove("ResourceClaim", f"default/{name}")
        [started] = world.run().bind_order
        running.append(started)

    def arrive():
        assert not world.add(*new_claimant(**whole, cpu="1")).run().bind_order

    def republish():
        assert not world.add(slice_of(0, next(_serials))).run().bind_order

    def beat():
        world.add(node("n0", "64", labels={"beat": str(next(_serials))})).run()

    actions = {"a device is freed": turn_over, "a pod arrives": arrive}
    actions |= {"a slice changes": republish, "a node changes": beat}
    return {name: milliseconds(action, 2) for name, action in actions.items()}


def growth(heading, results):
    small, big = results.values()
    print(f"\n| {heading} |", " | ".join(small), "|\n" + "|--:" * (len(small) + 1) + "|")
    for size, figures in results.items():
        print(f"| {size:,} |", " | ".join(f"{each:.3g}" for each in figures.values()), "|")
    worst = max(big[key] / small[key] for key in small)
    print(f"Ten times as many cost at most {worst:.1f} times as much.", flush=True)
    return worst


def main():
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        by_devices = growth("Devices", {8 * n: pool.apply(with_devices, [n]) for n in NODES})
        by_backlog = max(
            growth(
                f"Waiting pods, with different {each}",
                {n: pool.apply(with_backlog, [n, each]) for n in BACKLOGS},
            )
            for each in ("cores", "shares")
        )
    return by_devices > MOST_GROWTH or by_backlog > MOST_WITH_BACKLOG


if __name__ == "__main__":
    sys.exit(main())
