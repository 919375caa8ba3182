"""The ITP traces while nodes fail: `python -m benchmarks.faults ITP_FOLDER FAULT_TRACE.json`.

Sixteen nodes have a few faults in the course of one trace. So each trace is played many times, with
other servers' faults from another part of the year, and with its jobs a few seconds later.
Exits 1 if dealing with broken gangs lowers the mean goodput.
"""

import argparse
import csv
import math
import random
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import policysched
from benchmarks import traces
from benchmarks.replay import ITP_LOAD, ITP_NODES
from benchmarks.shifted import shifted

NO_FAULTS, LEFT, RELEASED = "no faults", "broken gangs are left", "broken gangs are released"
RACK = "example.com/rack"


class Play(NamedTuple):
    goodput: float
    lost: float  # as a share of the work that was kept
    waits: list[float]  # this and `delays` are the large gangs', in hours
    delays: list[float]
    faults: int  # under those gangs


def write_faults(path, servers, copy, seconds, rate):
    """Those of the next servers in turn, `rate` to a node, from a moment drawn at random."""
    year = max(end for faults in servers for _, end in faults)
    offset = random.Random(copy).uniform(0, max(year - seconds, 0))
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(("node", "start", "end"))
        for index in range(ITP_NODES * rate):
            for start, end in servers[(copy * ITP_NODES * rate + index) % len(servers)]:
                if end > offset:
                    table.writerow((f"node-{index // rate}", max(start - offset, 0), end - offset))
    return path


def goodput_until(history, last):
    """While jobs arrive. A few very long ones would otherwise set the length of every play."""

    def area(start, end, *rest):
        return float((np.minimum(end, last) - np.minimum(start, last)) @ rest[-1])

    kept = area(*history.runs.columns()) - area(*history.lost.columns())
    return kept / (area(*history.capacity.columns(last)) - area(*history.down.columns(last)))


def measure(run, jobs):
    overall = run._summary.overall
    assert overall.finished == overall.jobs
    large = [(each, job) for each, job in zip(run.jobs, jobs, strict=True) if each.pods > 1]
    return Play(
        goodput=goodput_until(run._summary.history, jobs[-1].submit),
        lost=overall.lost_gpu_hours / (overall.gpu_hours - overall.lost_gpu_hours),
        waits=[each.wait / 3600 for each, _ in large],
        delays=[(each.end - each.submit - job.duration) / 3600 for each, job in large],
        faults=sum(each.faults for each, _ in large),
    )


def play_copies(jobs, servers, arguments, scratch):
    nodes, policy = traces.nodes(ITP_NODES), traces.PACK
    if arguments.rack:
        policy += f'policy racks {{ gang within "{RACK}" }}\n'
        for index, node in enumerate(nodes):
            node["metadata"].setdefault("labels", {})[RACK] = f"rack-{index // arguments.rack}"
    cluster, plays = policysched.load_cluster(nodes), {NO_FAULTS: [], LEFT: [], RELEASED: []}
    for copy in range(arguments.copies):
        moved = shifted(jobs, copy)
        table = traces.write_table(scratch / "jobs.csv", moved)
        faults = write_faults(
            scratch / "faults.csv", servers, copy, moved[-1].submit, arguments.rate
        )
        for title, setting in (
            (NO_FAULTS, {}),
            (LEFT, {"faults": faults, "release_after": math.inf}),
            (RELEASED, {"faults": faults}),
        ):
            setting.update(checkpoint=arguments.checkpoint, restart=arguments.restart)
            [run] = policysched.replay(table, cluster, policy={"a.pol": policy}, **setting).runs
            plays[title].append(measure(run, moved))
    return plays


def print_rows(name, plays):
    """Returns whether releasing lowers the goodput."""
    for title, copies in plays.items():
        goodputs, lost, waits, delays, faults = zip(*copies, strict=True)
        waits, delays = np.concatenate(waits), np.concatenate(delays)
        hours = (waits.mean(), np.quantile(waits, 0.95), delays.mean())
        cells = " | ".join(f"{each:.1f}" for each in hours)
        shares = f"{statistics.fmean(goodputs):.2%} | {statistics.fmean(lost):.2%}"
        print(f"| {name} | {title} | {shares} | {cells} | {sum(faults)} |", flush=True)
    left, released = (statistics.fmean(e.goodput for e in plays[key]) for key in (LEFT, RELEASED))
    return released < left


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="with the ITP traces")
    add("faults", type=Path, help="InfiniteHBD's fault_trace.json")
    add("--copies", type=int, default=25, help="25 give each of the 400 servers one turn")
    add("--rate", type=int, default=1, help="give each node the faults of this many servers")
    add("--rack", type=int, metavar="NODES", help="keep each gang within a rack of this size")
    add("--checkpoint", type=float, default=3600, metavar="SECONDS")
    add("--restart", type=float, default=300, metavar="SECONDS")
    add("--first", type=int, metavar="JOBS", help="a slice, to try the benchmark itself")
    arguments = parser.parse_args()
    arguments.traces = sorted(arguments.folder.glob("cluster*.csv"))
    if not arguments.traces:
        parser.error(f"{arguments.folder} has no cluster*.csv")
    if not arguments.faults.is_file():
        parser.error(f"there is no file {arguments.faults}")
    if min(arguments.copies, arguments.rate) < 1 or (
        arguments.first is not None and arguments.first < 1
    ):
        parser.error("--copies, --rate and --first must be at least 1")
    if arguments.rack is not None and arguments.rack < 8:
        parser.error("--rack must be at least 8, which the largest gangs need")
    return arguments


def main():
    arguments = parse_arguments()
    servers, missed = traces.infinitehbd(arguments.faults), []
    gangs = "Large gangs' mean wait, h | Their p95, h | Their mean delay, h | Faults under them"
    print(f"| Trace | Setting | Goodput | Work lost | {gangs} |\n|---|---|{'--:|' * 6}")
    for path in arguments.traces:
        jobs = traces.at_load(traces.itp(path), ITP_LOAD * ITP_NODES * traces.GPUS_A_NODE)
        jobs = jobs[: arguments.first]
        if all(job.gpus <= traces.GPUS_A_NODE for job in jobs):
            sys.exit(f"{path}: there is no large gang among its first {len(jobs):,} jobs")
        with tempfile.TemporaryDirectory() as scratch:
            plays = play_copies(jobs, servers, arguments, Path(scratch))
        missed += [path.stem] * print_rows(path.stem, plays)
    if missed:
        print("Missed: goodput on", ", ".join(missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
