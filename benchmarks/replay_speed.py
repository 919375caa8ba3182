"""The CPU time of `replay`: `python -m benchmarks.replay_speed [--philly FOLDER --against PYTHON]`.

It plays three made-up workloads at two lengths, and Philly beside another checkout. Exits 1 on a
miss.
"""

import argparse
import random
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import policysched
from benchmarks import traces
from benchmarks.replay import MOST_GROWTH, PHILLY_NODES
from tests.support import devices
from tests.support.objects import node

MOST_OF_THE_OTHER = 1 / 3
NODES, TEAMS, MEAN_SECONDS = 16, "abcd", 3600
GPUS = NODES * traces.GPUS_A_NODE
POLICY = traces.queues(dict.fromkeys(TEAMS, GPUS // len(TEAMS)), "guarantee")


class Workload(NamedTuple):
    load: float
    sizes: tuple[float, ...]  # in GPUs, each as likely as the next

    def jobs(self, count):
        """They come at a steady rate, so a longer play is more of the same."""
        rng = random.Random(0)
        drawn = [
            traces.Job(
                rng.random(),
                round(rng.expovariate(1 / MEAN_SECONDS)) + 1,
                rng.choice(self.sizes),
                rng.choice(TEAMS),
            )
            for _ in range(count)
        ]
        return traces.at_load(sorted(drawn, key=lambda job: job.submit), self.load * GPUS)

    def cluster(self):
        if min(self.sizes) >= 1:
            return traces.nodes(NODES)
        names = [f"node-{index}" for index in range(NODES)]
        gpus = devices.gpus(traces.GPUS_A_NODE, shareable=True)
        slices = [devices.resource_slice(name, gpus, driver="gpu.nvidia.com") for name in names]
        return [*(node(name, 64, "512Gi") for name in names), *slices]


_WHOLE = (1, 1, 1, 1, 2, 2, 4, 4, 8, 16)
WORKLOADS = {
    "A load of 0.8": Workload(0.8, _WHOLE),
    "A load of 1.5": Workload(1.5, _WHOLE),
    "Shares, at 0.8": Workload(0.8, (0.1, 0.25, 0.25, 0.5, 0.5, 0.75, 1, 1, 2, 4)),
}


def seconds_for(workload, count, scratch):
    table = traces.write_table(scratch / "jobs.csv", workload.jobs(count))
    cluster, start = policysched.load_cluster(workload.cluster()), time.process_time()
    [run] = policysched.replay(table, cluster, policy={"a.pol": POLICY}).runs
    seconds = time.process_time() - start
    assert all(job.end is not None for job in run.jobs)
    return seconds


def scaling(count, scratch):
    print(f"| Workload | {count:,} jobs, CPU s | {10 * count:,} jobs | Growth |\n|---|--:|--:|--:|")
    missed = []
    for title, workload in WORKLOADS.items():
        seconds_for(workload, 20, scratch)  # imports and the grammar would flatter the growth
        before, long, after = (seconds_for(workload, e * count, scratch) for e in (1, 10, 1))
        short = (before + after) / 2
        print(f"| {title} | {short:.1f} | {long:.1f} | {long / short:.1f} |", flush=True)
        missed += [title] * (long > MOST_GROWTH * short)
    return missed


def beside(other, folder, first, scratch):
    """The whole command, under guarantees."""
    jobs, shares = traces.philly(folder)
    table = traces.write_table(scratch / "philly.csv", jobs[:first])
    traces.write_cluster(scratch, traces.nodes(PHILLY_NODES), traces.queues(shares, "guarantee"))
    seconds = []
    for python in (Path(sys.executable), other.absolute()):
        before = _seconds_of_children()
        traces.play_with(python, table)
        seconds.append(_seconds_of_children() - before)
    ours, theirs = seconds
    print(f"\nPhilly took {ours:.0f} s of CPU, {ours / theirs:.2f} of the other's {theirs:.0f} s.")
    return ["Philly"] * (ours > MOST_OF_THE_OTHER * theirs)


def _seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--jobs", type=int, default=1000, help="in the shorter plays; 0 leaves out the workloads")
    add("--philly", type=Path, metavar="FOLDER")
    add("--against", type=Path, metavar="PYTHON", help="that of the checkout to compare with")
    add("--first", type=int, metavar="JOBS", help="a slice of Philly")
    arguments = parser.parse_args()
    if (arguments.philly is None) != (arguments.against is None):
        parser.error("--philly and --against go together")
    if arguments.against and not arguments.against.is_file():
        parser.error(f"--against: there is no file {arguments.against}")
    if arguments.jobs and arguments.jobs < 10:
        parser.error("--jobs must be 0, or at least 10")
    with tempfile.TemporaryDirectory() as scratch:
        missed = scaling(arguments.jobs, Path(scratch)) if arguments.jobs else []
        if arguments.philly:
            missed += beside(arguments.against, arguments.philly, arguments.first, Path(scratch))
    if missed:
        print("Missed:", ", ".join(missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
