import gc
import os
import resource
import sys

import pytest

from tests.support.objects import gang, node, pod
from tests.support.world import World

PODS = int(os.environ.get("SOAK_PODS", "0"))
POLICY = """policy churn {
  filter count(p in node.pods if p.labels["app"] == pod.labels["app"]) < 9
  filter not has(node.labels[pod.labels["app"]])
  order -count(p in cluster.pods if p.namespace == pod.namespace)
}"""


def live_and_die(world, serial):
    """Four pods, all new in labels, namespace, request, image and selector. One never fits."""
    app, namespace = f"app-{serial}", f"team-{serial}"
    labels = {"app": app, f"key-{serial}": "x"}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    fields = {"namespace": namespace, "memory": serial + 1}
    world.add(
        pod("a", labels=labels | gang(app, 2), affinity=apart, **fields),
        pod("b", labels=labels | gang(app, 2), affinity=apart, **fields),
        pod("c", labels=labels, **fields),
        pod("d", labels=labels, resources={f"example.com/{app}": 1}, **fields),
    ).wait(0.01)
    assert world.bind_order == ["a", "b", "c"]
    world.delete(*(f"{namespace}/{name}" for name in "abcd"))


@pytest.mark.skipif(not PODS, reason="`make soak` runs it: every cache must first fill up")
@pytest.mark.timeout(3600)
def test_memory_is_flat_over_pods_with_ever_new_labels():
    world = World(*(node(f"n{i}") for i in range(10)), policy=POLICY)
    rounds = PODS // 4
    blocks, peaks = [], []
    for serial in range(rounds):
        live_and_die(world, serial)
        if (serial + 1) % (rounds // 10) == 0:
            gc.collect()
            blocks.append(sys.getallocatedblocks())
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print("After each tenth, live blocks:", *blocks, "\nand the peak resident size:", *peaks)
    # Keeping one object for each round would add over thirty times as many.
    assert blocks[-1] - blocks[1] < rounds // 40
    assert peaks[-1] < 1.03 * peaks[1]
