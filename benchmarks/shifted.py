"""Philly under guarantees, as means over copies in which each job comes a few seconds later.

One replay is noisy: a small change early on alters who is evicted for weeks.
"""

import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from benchmarks import traces

LONGEST_SHIFT = 10  # seconds
MOST_LOST, MOST_SLOWING = 0.0108, 1.1


class Outcome(NamedTuple):
    delay: float
    evictions: float
    lost: float  # as a share of the useful work


def shifted(jobs, seed):
    rng = random.Random(seed)
    moved = (replace(job, submit=job.submit + rng.randint(0, LONGEST_SHIFT)) for job in jobs)
    return sorted(moved, key=lambda job: job.submit)


def compare(jobs, nodes, policy, pythons, copies, workers, scratch):
    """Prints each Python's figures. Returns what the first missed, alone or beside the others."""
    traces.write_cluster(scratch, nodes, policy)
    tables = [
        traces.write_table(scratch / f"copy-{seed}.csv", shifted(jobs, seed))
        for seed in range(1, copies + 1)
    ]
    print(f"| Python | Copy | Mean delay, s | Evictions | Work lost |\n|---|---|{'--:|' * 3}")
    means = []
    with ThreadPoolExecutor(workers) as pool:
        plays = [[pool.submit(_play, python, table) for table in tables] for python in pythons]
        for python, futures in zip(pythons, plays, strict=True):
            for seed, future in enumerate(futures, 1):
                _print_row(python, seed, future.result())
            columns = zip(*(future.result() for future in futures), strict=True)
            means.append(Outcome(*map(statistics.fmean, columns)))
            _print_row(python, "mean", means[-1])
    ours, *others = means
    is_slower = any(ours.delay > MOST_SLOWING * each.delay for each in others)
    return ["mean work lost"] * (ours.lost > MOST_LOST) + ["mean delay"] * is_slower


def _play(python, table):
    overall = traces.play_with(python, table)
    lost = overall["lostGpuHours"] / (overall["gpuHours"] - overall["lostGpuHours"])
    return Outcome(overall["delaySeconds"]["mean"], overall["evictions"], lost)


def _print_row(python, copy, outcome):
    cells = f"{outcome.delay:,.0f} | {outcome.evictions:,.0f} | {outcome.lost:.2%}"
    print(f"| {python} | {copy} | {cells} |", flush=True)
