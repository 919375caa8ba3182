"""Large gangs on 5,000 nodes, against plain decisions on the same nodes.

Run with `python -m benchmarks.large_gang`. Exits 1 if a gang takes longer.
"""

import statistics
import sys
import time
from functools import partial

from policysched._engine import Bind
from tests.support.objects import gang, node, pod
from tests.support.world import World

NODES, RACKS, MEMBERS, PLAIN_DECISIONS, RUNS = 5000, 300, 1000, 2000, 5
LAST_RACK = f"rack-{RACKS - 1}"
WITHIN = 'policy close when has(pod.labels["groupName"]) { gang within "rack" }'
SUBGROUPS, SUBGROUP_SIZE, BLOCK_SIZE, ZONES, SUBGROUP_DECISIONS = 256, 4, 8, 3, 5000
IN_BLOCKS = f"""policy blocks {{
  gang within "zone"
  subgroup by floor(number(pod.labels["index"]) / {SUBGROUP_SIZE}) within "block"
}}"""


def cluster(policy, room_everywhere):
    """Each rack has 16 or 17 nodes of 64 cores. All but the last fall just short of 1,000 cores,
    or have them, and lose them to a rule that the capacity bound cannot see."""
    manifests = []
    for index in range(NODES):
        name, rack = f"node-{index}", f"rack-{index % RACKS}"
        manifests.append(node(name, "64", "256Gi", labels={"rack": rack}))
        if rack != LAST_RACK:
            busy = "100m" if room_everywhere else "6"
            manifests.append(pod(f"busy-{index}", busy, "1Gi", node=name, labels={"noisy": "yes"}))
    return World(*manifests, policy=policy)


def decide(world, pods):
    """The seconds from the first step to the last, and the nodes chosen."""
    engine = world.add(*pods).engine
    decisions = []
    start = time.process_time()
    while (step := engine.step()) is not None:
        decisions += step
    seconds = time.process_time() - start
    binds = [each for each in decisions if isinstance(each, Bind)]
    return seconds, [placed.node for bind in binds for placed in bind.placements]


def ratio(policy, room_everywhere):
    plain = [pod(f"plain-{i}", "1", "1Gi") for i in range(PLAIN_DECISIONS)]
    plain_seconds, nodes = decide(cluster("", room_everywhere), plain)
    assert len(nodes) == PLAIN_DECISIONS

    labels = gang("large", MEMBERS)
    members = [pod(f"m-{i}", "1", "1Gi", labels=labels | {"index": str(i)}) for i in range(MEMBERS)]
    gang_seconds, nodes = decide(cluster(policy, room_everywhere), members)
    assert len(nodes) == MEMBERS
    assert {int(name.removeprefix("node-")) % RACKS for name in nodes} == {RACKS - 1}
    return gang_seconds / plain_seconds, gang_seconds, plain_seconds


def cluster_of_blocks(policy):
    """Blocks of eight GPU nodes, in three zones that each have enough free nodes. One node is busy
    in every block of two zones, so only the last zone has enough blocks of four."""
    manifests = []
    for index in range(NODES):
        name, block = f"node-{index}", index // BLOCK_SIZE
        labels = {"zone": f"zone-{block % ZONES}", "block": f"block-{block}"}
        manifests.append(node(name, "64", "256Gi", gpu=8, labels=labels))
        if index % BLOCK_SIZE == 0 and block % (2 * ZONES) != ZONES - 1:
            manifests.append(pod(f"busy-{index}", "1", "1Gi", gpu=1, node=name))
    return World(*manifests, policy=policy)


def subgroup_ratio(policy):
    plain = [pod(f"plain-{i}", "1", "1Gi") for i in range(SUBGROUP_DECISIONS)]
    plain_seconds, nodes = decide(cluster_of_blocks(""), plain)
    assert len(nodes) == SUBGROUP_DECISIONS

    size = SUBGROUPS * SUBGROUP_SIZE
    labels = [gang("large", size) | {"index": str(i)} for i in range(size)]
    members = [pod(f"m-{i}", "1", "1Gi", gpu=8, labels=labels[i]) for i in range(size)]
    world = cluster_of_blocks(policy)
    gang_seconds, _ = decide(world, members)
    nodes = [world.engine.cluster.placed(world.uid(f"m-{i}")).node for i in range(size)]
    blocks = [int(name.removeprefix("node-")) // BLOCK_SIZE for name in nodes]
    assert len({(i // SUBGROUP_SIZE, block) for i, block in enumerate(blocks)}) == SUBGROUPS
    assert {block % ZONES for block in blocks} == {ZONES - 1}
    return gang_seconds / plain_seconds, gang_seconds, plain_seconds


def main():
    quiet = 'policy quiet { filter count(p in node.pods if has(p.labels["noisy"])) == 0 }'
    cases = {
        "other racks lack cores": (partial(ratio, WITHIN, False), PLAIN_DECISIONS),
        "other racks fail a count() filter": (
            partial(ratio, WITHIN + quiet, True),
            PLAIN_DECISIONS,
        ),
        f"{SUBGROUPS} sub-groups": (partial(subgroup_ratio, IN_BLOCKS), SUBGROUP_DECISIONS),
    }
    worst = 0
    for name, (measure, decisions) in cases.items():
        runs = [measure() for _ in range(RUNS)]
        share, gang_seconds, plain_seconds = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{name}: the gang took {gang_seconds * 1000:.0f} ms and {decisions} plain "
            f"decisions {plain_seconds * 1000:.0f} ms, a ratio of {share:.2f}"
        )
        worst = max(worst, share)
    return worst > 1


if __name__ == "__main__":
    sys.exit(main())
