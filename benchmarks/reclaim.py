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


def measure(workload, cause):
    """Pods placed in a CPU second, and the number of victims. Each victim leaves at once."""
    manifests = (each for batch in workload.batches() for each in batch)
    objects = [KINDS[each["kind"]].decode(clusters.as_served(each)) for each in manifests]
    policy = workload.policy.read_text() if workload.policy else ""
    cluster = SimulatedCluster(bundle_of(policy), objects, START)
    gc.collect()
    gc.freeze()
    start = time.process_time()
    decisions = list(cluster.schedule())
    seconds = time.process_time() - start
    kinds = Counter(map(type, decisions))
    assert (kinds[Bind], kinds[Fault]) == (workload.count, 0), kinds
    causes = [one for each in decisions if isinstance(each, Evict) for one in each.causes]
    assert set(causes) == {cause}, Counter(causes)
    return workload.count / seconds, len(causes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="shrinks the cluster and the pods")
    scenes = workloads(parser.parse_args().scale)
    print("| Workload | Pods a CPU second | Victims |\n|---|--:|--:|")
    rates = {}
    for name, cause in (("preemption", Cause.PRIORITY), ("reclaim", Cause.RECLAIM)):
        rates[name], victims = measure(scenes[name], cause)
        print(f"| {name} | {rates[name]:,.0f} | {victims:,} |", flush=True)
    ratio = rates["reclaim"] / rates["preemption"]
    print(f"\nThe ratio is {ratio:.2f}, and must be at least {LEAST_RATIO}.")
    return ratio < LEAST_RATIO


if __name__ == "__main__":
    sys.exit(main())
