"""Compares policysched with a real kube-scheduler on random clusters and pods."""

import argparse
import sys
from collections import Counter

from tests.conformance.census import COMMON, RARE, census, shortfalls
from tests.conformance.devices import EXERCISED, device_census, device_scenario, device_shortfalls
from tests.conformance.report import describe, minimal_objects
from tests.conformance.scenarios import random_scenario
from tests.conformance.trial import control_plane, run_trial
from tests.support.binaries import BinariesError

_ENOUGH_FOR_FLOORS = 30  # clusters
_ENOUGH_DEVICE_CLUSTERS = 20


def main():
    parser = argparse.ArgumentParser(prog="make conformance ARGS=...", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first cluster")
    parser.add_argument("--clusters", type=int, default=60)
    parser.add_argument(
        "--device-clusters", type=int, default=25, help="further ones, with devices"
    )
    parser.add_argument("--probes", type=int, default=100, help="pods to try in each cluster")
    parser.add_argument(
        "--shrink", type=int, default=180, help="seconds to spend on the first disagreement"
    )
    options = parser.parse_args()

    kinds = {random_scenario: options.clusters, device_scenario: options.device_clusters}
    runs = [(make, options.seed + index) for make, count in kinds.items() for index in range(count)]
    results, with_devices, disagreements, device_counts = [], [], [], Counter()
    with control_plane() as cluster:
        for make, seed in runs:
            scenario = make(seed, options.probes)
            trial = run_trial(cluster, scenario)
            wrong = [each for each in trial if each.differences]
            print(f"seed {seed}: {len(trial)} pods, {len(wrong)} disagreements", flush=True)
            for each in wrong:
                print(describe(seed, options.probes, each), flush=True)
            if make is device_scenario:
                with_devices += trial
                device_counts += device_census(scenario, trial)
            else:
                results += trial
            disagreements += [(scenario, each.probe) for each in wrong]
        if disagreements and options.shrink:
            print("\nThe first disagreement, with the fewest objects found:", flush=True)
            print(minimal_objects(cluster, *disagreements[0], options.shrink))

    counts = census(results) + device_counts
    for name in (*COMMON, *RARE, *EXERCISED):
        print(f"{counts[name]:6} {name}")
    too_few = shortfalls(counts, len(results)) if options.clusters >= _ENOUGH_FOR_FLOORS else []
    if options.device_clusters >= _ENOUGH_DEVICE_CLUSTERS:
        too_few += device_shortfalls(counts, len(with_devices))
    for each in too_few:
        print(f"Too few probes for {each}")
    pods = f"{len(results) + len(with_devices)} pods, {len(with_devices)} of them with devices"
    print(f"{pods}, in {len(runs)} clusters: {len(disagreements)} disagreements")
    return bool(disagreements or too_few)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BinariesError as error:
        sys.exit(str(error))
