"""What reclaiming costs beside plain preemption: the engine alone, in CPU time.

Run with `python -m benchmarks.reclaim`. Exits 1 if reclaiming pods are placed at less than 70% of
the rate of the same pods as plain preemptors.
"""

import argparse
import gc
import sys
import time
from collections import Counter

from benchmarks import clusters
from benchmarks.workloads import workloads
from policysched._engine import Bind, Cause, Evict, Fault
from policysched._model import KINDS
from policysched._simulator import SimulatedCluster
from tests.support.world import START, bundle_of

LEAST_RATIO = 0.7
PLAIN = {"reclaim": "preemption", "reclaim-tree": "preemption-gpus"}  # the same, with no queues


def measure(workload, expected):
    """Pods placed in a CPU second, and the number of victims. Each victim leaves at once."""
    manifests = (each for batch in workload.batches() for each in batch)
    objects = [KINDS[each["kind"]].decode(clusters.as_served(each)) for each in manifests]
    gc.unfreeze()
    cluster = SimulatedCluster(bundle_of(workload.policy), objects, START)
    gc.collect()
    gc.freeze()
    start = time.process_time()
    decisions = list(cluster.schedule())
    seconds = time.process_time() - start
    kinds = Counter(map(type, decisions))
    assert (kinds[Bind], kinds[Fault]) == (workload.count, 0), kinds
    causes = [one for each in decisions if isinstance(each, Evict) for one in each.causes]
    assert causes, "nobody was evicted"
    assert set(causes) <= expected, Counter(causes)
    return workload.count / seconds, len(causes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PLAIN, default=list(PLAIN))
    parser.add_argument("--scale", type=float, default=1, help="shrinks the cluster and the pods")
    arguments = parser.parse_args()
    scenes, missed = workloads(arguments.scale), False
    print(f"| Workload | Pods a CPU second | Victims | Ratio, at least {LEAST_RATIO} |")
    print("|---|--:|--:|--:|")
    for name in arguments.only:
        plain, victims = measure(scenes[PLAIN[name]], {Cause.PRIORITY})
        print(f"| {PLAIN[name]} | {plain:,.0f} | {victims:,} | |", flush=True)
        rate, victims = measure(scenes[name], {Cause.RECLAIM, Cause.LIMIT})
        print(f"| {name} | {rate:,.0f} | {victims:,} | {rate / plain:.2f} |", flush=True)
        missed |= rate / plain < LEAST_RATIO
    return missed


if __name__ == "__main__":
    sys.exit(main())
