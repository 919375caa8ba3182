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
PLAIN = {"reclaim": "preemption-least", "reclaim-tree": "preemption-gpus"}  # with no queues
# Of the victims. In the tree some go for a limit, or by priority in a pool where that costs less.
_LEAST_RECLAIMED = {"reclaim": 1, "reclaim-tree": 2 / 3}


def simulated(workload):
    manifests = (each for batch in workload.batches() for each in batch)
    objects = [KINDS[each["kind"]].decode(clusters.as_served(each)) for each in manifests]
    return SimulatedCluster(bundle_of(workload.policy), objects, START)


def measure(workload):
    """Pods placed in a CPU second, and the victims by cause. Each victim leaves at once."""
    gc.unfreeze()
    cluster = simulated(workload)
    gc.collect()
    gc.freeze()
    start = time.process_time()
    decisions = list(cluster.schedule())
    seconds = time.process_time() - start
    kinds = Counter(map(type, decisions))
    assert (kinds[Bind], kinds[Fault]) == (workload.count, 0), kinds
    causes = [one for each in decisions if isinstance(each, Evict) for one in each.causes]
    return workload.count / seconds, Counter(causes)


def compare(scenes, name):
    """Prints the rows of the workload with no queues and with them, and returns the ratio."""
    plain, causes = measure(scenes[PLAIN[name]])
    assert set(causes) == {Cause.PRIORITY}, causes
    print(f"| {PLAIN[name]} | {plain:,.0f} | {_worded(causes)} | |", flush=True)
    rate, causes = measure(scenes[name])
    assert causes[Cause.RECLAIM] >= _LEAST_RECLAIMED[name] * causes.total() > 0, causes
    print(f"| {name} | {rate:,.0f} | {_worded(causes)} | {rate / plain:.2f} |", flush=True)
    return rate / plain


def _worded(causes):
    return ", ".join(f"{count:,} for {cause}" for cause, count in causes.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PLAIN, default=list(PLAIN))
    parser.add_argument("--scale", type=float, default=1, help="shrinks the cluster and the pods")
    arguments = parser.parse_args()
    scenes = workloads(arguments.scale)
    print(f"| Workload | Pods a CPU second | Victims | Ratio, at least {LEAST_RATIO} |")
    print("|---|--:|---|--:|")
    return min(compare(scenes, name) for name in arguments.only) < LEAST_RATIO


if __name__ == "__main__":
    sys.exit(main())
