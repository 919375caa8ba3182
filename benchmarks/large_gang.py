"""A 1,000-member gang on 5,000 nodes in 300 racks, against 2,000 plain decisions.

Run with `python -m benchmarks.large_gang`. Exits 1 if the gang takes longer.
"""

import statistics
import sys
import time

from policysched._engine import Bind
from tests.support.objects import gang, node, pod
from tests.support.world import World

NODES, RACKS, MEMBERS, PLAIN_DECISIONS, RUNS = 5000, 300, 1000, 2000, 5
LAST_RACK = f"rack-{RACKS - 1}"
WITHIN = 'policy close when has(pod.labels["groupName"]) { gang within "rack" }'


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


def main():
    quiet = 'policy quiet { filter count(p in node.pods if has(p.labels["noisy"])) == 0 }'
    cases = {
        "other racks lack cores": (WITHIN, False),
        "other racks fail a count() filter": (WITHIN + quiet, True),
    }
    worst = 0
    for name, case in cases.items():
        runs = [ratio(*case) for _ in range(RUNS)]
        share, gang_seconds, plain_seconds = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{name}: the gang took {gang_seconds * 1000:.0f} ms and {PLAIN_DECISIONS} plain "
            f"decisions {plain_seconds * 1000:.0f} ms, a ratio of {share:.2f}"
        )
        worst = max(worst, share)
    return worst > 1


if __name__ == "__main__":
    sys.exit(main())
