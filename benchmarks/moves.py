"""The search for moves on 5,000 nodes: `python -m benchmarks.moves`.

Exits 1 if an attempt does more work than the budget for the pods that it places, moved ones too.
"""

import sys
import time

from policysched._engine.planning.search.budget import Budget
from tests.support.controlled import machines, members, owned
from tests.support.world import World

NODES = 5000
# The GPUs of each node's pods, those of one more node that is empty, and the waiting job's size.
SCENES = {
    "A pod, for which seven move": ([1] * 7, 0, 1),
    "A gang of 64, for which 64 pods move": ([4], 0, 64),
    "A gang of 64, for which 448 pods move": ([1] * 7, 0, 64),
    "The cluster is full": ([1] * 8, 0, 1),
    "No pod fits elsewhere": ([3, 3], 0, 1),
    "Each node has two to move, and there is room for one": ([3, 3], 3, 1),
}


def measure(sizes, spare, count):
    """A second attempt's victims, CPU seconds and share of the budget. The first builds columns."""
    names = [f"n{i}" for i in range(NODES)]
    running = [
        owned(f"{name}-{i}", gpus, name, ran=60 + n)
        for n, name in enumerate(names)
        for i, gpus in enumerate(sizes)
    ]
    nodes = machines(names) + machines(["spare"], spare)
    world = World(*nodes, *running, policy="policy p { movable true }").run()
    placer = world.engine._placer
    for name in ("first", "second"):
        world.add(*members(name, 8, [None] * count)).evicted.clear()
        work, start, attempts = placer.work, time.process_time(), world.engine.attempts
        while world.engine.attempts == attempts:
            world.step()
        seconds, work = time.process_time() - start, placer.work - work
        victims = len(world.evicted)
        world.delete(*(f"{name}{i}" for i in range(count)))
        for each in world.evicted:
            world.engine.eviction_cancelled(world.uid(each))
        world.run()
    return victims, seconds, work / Budget(placer, count + victims)._size


def main():
    print("| Scene | Pods moved | CPU ms | Share of the budget |\n|---|--:|--:|--:|")
    worst = 0
    for name, scene in SCENES.items():
        victims, seconds, share = measure(*scene)
        print(f"| {name} | {victims} | {seconds * 1000:.0f} | {share:.2f} |")
        worst = max(worst, share)
    return worst > 1


if __name__ == "__main__":
    sys.exit(main())
