"""Philly under guarantees, with and without `movable`: `python -m benchmarks.movable FOLDER`.

The figures are means over copies in which each job comes a few seconds later.
Exits 1 unless moves halve the mean wait of the jobs that need whole nodes.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import policysched
from benchmarks import traces
from benchmarks.replay import PHILLY_NODES
from benchmarks.shifted import shifted

SETTINGS = {"nothing moves": "", "`movable true`": "policy moves { movable true }\n"}
MOST_WAIT = 0.5  # as a share of the wait without moves


class Play(NamedTuple):
    """Times are in minutes."""

    whole_wait: float
    whole_p95: float
    small_wait: float
    delay: float
    evictions: float  # a move is one
    lost: float  # as a share of the work that was kept
    cpu_seconds: float

    def cells(self):
        minutes = " | ".join(f"{each:,.1f}" for each in self[:4])
        return f"{minutes} | {self.evictions:,.0f} | {self.lost:.2%} | {self.cpu_seconds:.0f}"


def play(table, policy, **recovery):
    cluster, start = policysched.load_cluster(traces.nodes(PHILLY_NODES)), time.process_time()
    [run] = policysched.replay(table, cluster, policy={"a.pol": policy}, **recovery).runs
    seconds, overall = time.process_time() - start, run._summary.overall
    assert overall.finished == overall.jobs
    whole = [job.wait / 60 for job in run.jobs if job.gpus >= traces.GPUS_A_NODE]
    return Play(
        whole_wait=statistics.fmean(whole),
        whole_p95=statistics.quantiles(whole, n=20)[-1],
        small_wait=statistics.fmean(e.wait / 60 for e in run.jobs if e.gpus < traces.GPUS_A_NODE),
        delay=overall.delay.mean / 60,
        evictions=overall.evictions,
        lost=overall.lost_gpu_hours / (overall.gpu_hours - overall.lost_gpu_hours),
        cpu_seconds=seconds,
    )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--copies", type=int, default=3)
    add("--checkpoint", type=float, default=0, metavar="SECONDS", help="by default, none is saved")
    add("--restart", type=float, default=0, metavar="SECONDS")
    add("--first", type=int, metavar="JOBS", help="a slice, to try the benchmark itself")
    arguments = parser.parse_args()
    if not (arguments.folder / "philly.csv").is_file():
        parser.error(f"{arguments.folder} has no philly.csv")
    if arguments.copies < 1:
        parser.error("--copies must be at least 1")
    if arguments.first is not None and arguments.first < 1000:
        parser.error("--first must be at least 1000")
    return arguments


def main():
    arguments = parse_arguments()
    jobs, shares = traces.philly(arguments.folder)
    recovery = {"checkpoint": arguments.checkpoint, "restart": arguments.restart}
    waits = "Whole-node jobs' mean wait, min | Their p95, min | Smaller jobs' mean wait, min"
    print(f"| Setting | Copy | {waits} | Mean delay, min | Evictions | Work lost | CPU s |")
    print(f"|---|---|{'--:|' * 7}")
    means = []
    for title, rule in SETTINGS.items():
        plays = []
        for seed in range(1, arguments.copies + 1):
            with tempfile.TemporaryDirectory() as scratch:
                moved = shifted(jobs[: arguments.first], seed)
                table = traces.write_table(Path(scratch, "jobs.csv"), moved)
                plays.append(play(table, traces.queues(shares, "guarantee") + rule, **recovery))
            print(f"| {title} | {seed} | {plays[-1].cells()} |", flush=True)
        means.append(Play(*map(statistics.fmean, zip(*plays, strict=True))))
        print(f"| {title} | mean | {means[-1].cells()} |", flush=True)
    without, with_moves = means
    is_missed = with_moves.whole_wait > MOST_WAIT * without.whole_wait
    if is_missed:
        print("Missed: moves do not halve the wait of whole-node jobs.")
    return is_missed


if __name__ == "__main__":
    sys.exit(main())
