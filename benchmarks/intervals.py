"""How often `replay --against` claims a difference: `python -m benchmarks.intervals`.

Exits 1 if a tie-break passes for a difference in over a tenth of the traces, or if a real one is
found in under eight tenths.
"""

import random
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import policysched
from benchmarks import traces

JOBS, NODES, LOAD, TEAMS = 60, 3, 0.8, "abc"
MOST_FALSE, LEAST_FOUND = 0.1, 0.8
SHARES = dict.fromkeys(TEAMS, traces.GPUS_A_NODE)
# The annotation is a random number that has nothing to do with the job.
LOT = 'duration(pod.annotations["limit"])'
LENDING = traces.queues(SHARES, "guarantee")
PAIRS = {  # each pair of bundles, whether they really differ, and on how many traces they play
    "Which waiting job goes first, by lot": (
        *(f"policy ties {{ order {sign}{LOT} }}\n{traces.PACK}" for sign in "+-"),
        False,
        40,
    ),
    "Which borrower is evicted, by lot": (
        *(f"{LENDING}policy ties {{ evict {sign}{LOT} }}" for sign in "+-"),
        False,
        15,
    ),
    "Lending, against hard limits": (LENDING, traces.queues(SHARES, "limit"), True, 15),
}


def write_trace(path, seed):
    draw, now, jobs = random.Random(seed), 0, []
    for _ in range(JOBS):
        now += draw.expovariate(1)
        gpus, team = draw.choice((1, 1, 2, 4, 8)), draw.choice(TEAMS)
        jobs.append(traces.Job(now, round(draw.lognormvariate(8, 0.7)), gpus, team))
    jobs = traces.at_load(jobs, LOAD * NODES * traces.GPUS_A_NODE)
    return traces.write_table(path, jobs, lambda job: draw.randrange(1, 10**6))


def claims(found):
    """A difference at all; a clear one overall; in some team; and going by the plays alone."""

    def is_clear(intervals):
        return any(e["low"] > 0 or e["high"] < 0 for e in intervals.values() if isinstance(e, dict))

    teams = found.get("intervalsByQueue") or found["intervalsByNamespace"]
    plays = np.subtract(*([e["meanDelaySeconds"] for e in own] for own in found["repeats"]))
    margin = stats.t.isf(0.025, len(plays) - 1) * plays.std(ddof=1) / len(plays) ** 0.5
    clear = is_clear(found["intervals"]), any(map(is_clear, teams))
    return abs(plays[0]) > 1e-6, *clear, abs(plays.mean()) > margin + 1e-6


def main():
    cluster, missed = policysched.load_cluster(traces.nodes(NODES)), []
    print("| The bundles differ in | Traces | One play differs | Claimed ", end="")
    print(f"| Claimed for some team | By the plays alone |\n|---|{'--:|' * 5}")
    with tempfile.TemporaryDirectory() as scratch:
        for title, (policy, against, is_real, count) in PAIRS.items():
            bundles, totals = {"policy": {"a.pol": policy}, "against": {"b.pol": against}}, 0
            for seed in range(count):
                trace = write_trace(Path(scratch, "jobs.csv"), seed)
                totals += np.array(claims(policysched.replay(trace, cluster, **bundles).to_dict()))
            print(f"| {title} | {count} | {' | '.join(map(str, totals))} |", flush=True)
            share = totals[1] / count
            missed += [title] * bool(share < LEAST_FOUND if is_real else share > MOST_FALSE)
    if missed:
        print("Missed:", ", ".join(missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
