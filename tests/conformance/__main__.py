"""Compares policysched with a real kube-scheduler on random clusters and pods."""

import argparse
import sys

from tests.conformance.census import COMMON, RARE, census, shortfalls
from tests.conformance.report import describe, minimal_objects
from tests.conformance.scenarios import random_scenario
from tests.conformance.trial import control_plane, run_trial
from tests.support.binaries import BinariesError

_ENOUGH_FOR_FLOORS = 30  # clusters


def main():
    parser = argparse.ArgumentParser(prog="make conformance ARGS=...", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first cluster")
    parser.add_argument("--clusters", type=int, default=60)
    parser.add_argument("--probes", type=int, default=100, help="pods to try in each cluster")
    parser.add_argument(
        "--shrink", type=int, default=180, help="seconds to spend on the first disagreement"
    )
    options = parser.parse_args()

    results, disagreements = [], []
    with control_plane() as cluster:
        for seed in range(options.seed, options.seed + options.clusters):
            scenario = random_scenario(seed, options.probes)
            trial = run_trial(cluster, scenario)
            wrong = [each for each in trial if each.differences]
            print(f"seed {seed}: {len(trial)} pods, {len(wrong)} disagreements", flush=True)
            for each in wrong:
                print(describe(seed, options.probes, each), flush=True)
            results += trial
            disagreements += [(scenario, each.probe) for each in wrong]
        if disagreements and options.shrink:
            print("\nThe first disagreement, with the fewest objects found:", flush=True)
            print(minimal_objects(cluster, *disagreements[0], options.shrink))

    counts = census(results)
    for name in (*COMMON, *RARE):
        print(f"{counts[name]:6} {name}")
    too_few = shortfalls(counts, len(results)) if options.clusters >= _ENOUGH_FOR_FLOORS else []
    for each in too_few:
        print(f"Too few probes for {each}")
    print(f"{len(results)} pods in {options.clusters} clusters, {len(disagreements)} disagreements")
    return bool(disagreements or too_few)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BinariesError as error:
        sys.exit(str(error))
