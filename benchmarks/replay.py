"""Replays public traces: `python -m benchmarks.replay philly|itp FOLDER`. Exits 1 on a miss."""

import argparse
import math
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import policysched
from benchmarks import shifted, traces
from benchmarks.backlog import plain_decision
from benchmarks.full_cluster import FullCluster
from benchmarks.procfs import memory_mib
from policysched._cli.render.replay.findings import sections
from policysched._cli.render.replay.page import as_html

PHILLY_NODES = 88
LEAST_GAIN, MOST_LOST, MOST_DECISIONS, MOST_MIB, MOST_GROWTH = 20, 0.03, 500_000, 500, 12
ITP_NODES, ITP_LOAD = 16, 0.8
PARTS = ("limits", "guarantees", "copies", "alone")
BACKFILL = 'policy limits { runsFor duration(pod.annotations["limit"]) }\n'


def play(table, node_count, policy, hold_after=None):
    """The run, and the CPU seconds that it took with reading the table."""
    cluster, start = policysched.load_cluster(traces.nodes(node_count)), time.process_time()
    result = policysched.replay(table, cluster, policy={"a.pol": policy}, hold_after=hold_after)
    return result.runs[0], time.process_time() - start


def repeated(jobs, times):
    """More jobs at the same load: a copy begins when the last one's longest job could have ended.

    Copies that overlap are more congested, and so are the later parts of the trace.
    """
    period = max(job.submit + job.duration for job in jobs) - min(job.submit for job in jobs)
    return [replace(job, submit=job.submit + n * period) for n in range(times) for job in jobs]


def philly(arguments, scratch):
    jobs, shares = traces.philly(arguments.folder)
    jobs, missed = jobs[: arguments.first], []
    print(f"{len(jobs):,} jobs\n")
    if words := [word for word in ("limit", "guarantee") if f"{word}s" in arguments.only]:
        missed += timed(jobs, shares, words, scratch, arguments.html)
    if "alone" in arguments.only:
        missed += alone(jobs, shares, scratch)
    if "copies" in arguments.only:
        nodes, policy = traces.nodes(PHILLY_NODES), traces.queues(shares, "guarantee")
        pythons = [path.absolute() for path in arguments.python]
        missed += shifted.compare(
            jobs, nodes, policy, pythons, arguments.copies, arguments.workers, scratch
        )
    return missed


def timed(jobs, shares, words, scratch, page):
    """The trace as it is, in this process, with the shares as each of `words`."""
    whole = traces.write_table(scratch / "whole.csv", jobs)
    tenth = traces.write_table(scratch / "tenth.csv", jobs[: len(jobs) // 10])
    tenfold = traces.write_table(scratch / "tenfold.csv", repeated(jobs[: len(jobs) // 10], 10))
    print("| Shares as | Mean delay, s | Evictions | Work lost | CPU s | Over a tenth | Tenfold |")
    print(f"|---|{'--:|' * 6}")
    delays, times, missed, runs = {}, [], [], []
    for word in words:
        policy = traces.queues(shares, word)
        _, small = play(tenth, PHILLY_NODES, policy)
        growth = play(tenfold, PHILLY_NODES, policy)[1] / small
        run, seconds = play(whole, PHILLY_NODES, policy)
        overall = run._summary.overall
        assert overall.finished == overall.jobs
        delays[word] = overall.delay.mean
        lost = overall.lost_gpu_hours / (overall.gpu_hours - overall.lost_gpu_hours)
        cells = f"{delays[word]:,.0f} | {overall.evictions:,} | {lost:.2%} | {seconds:.0f}"
        print(f"| {word}s | {cells} | {seconds / small:.1f} | {growth:.1f} |", flush=True)
        times.append(seconds)
        missed += ["work lost"] * (lost >= MOST_LOST) + ["growth"] * (growth > MOST_GROWTH)
        run.policy = f"{word}s"
        runs.insert(0, run)
    peak = memory_mib("self", peak=True)
    if page:
        page.write_text(as_html(policysched.ReplayResult(tuple(runs), ()), "Philly"))
    decisions = max(times) / statistics.median(plain_decision(FullCluster()) for _ in range(3))
    limits = {"time": decisions > MOST_DECISIONS, "memory": peak >= MOST_MIB}
    print(f"\nThe peak memory was {peak:.0f} MiB.")
    if len(delays) > 1:
        gain = delays["limit"] / delays["guarantee"]
        limits["gain"] = gain < LEAST_GAIN
        print(f"Guarantees cut the delay {gain:.0f} times.")
    print(f"The slowest replay took as long as {decisions:,.0f} plain decisions.\n")
    return missed + [name for name, is_over in limits.items() if is_over]


def alone(jobs, shares, scratch):
    result = policysched.replay(
        traces.write_table(scratch / "whole.csv", jobs),
        policysched.load_cluster(traces.nodes(PHILLY_NODES)),
        policy={"a.pol": traces.queues(shares, "guarantee")},
        alone=True,
    )
    [(table, notes, _)] = sections(result)
    for row in (table.header, ["---", *["--:"] * (len(table.header) - 1)], *table.rows):
        print(f"| {' | '.join(row)} |")
    print("", *notes, sep="\n")
    return [f"{each.queue} alone" for each in result._findings.alone if each.loses]


def itp(folder, scratch):
    waited = "Large gangs' mean wait, h | Their p95, h | Whole-node pods', h | Smaller pods', h"
    print(f"| Trace | Setting | {waited} | GPU use | CPU s |")
    print(f"|---|---|{'--:|' * 6}")
    missed = []
    for path in sorted(folder.glob("cluster*.csv")):
        jobs = traces.at_load(traces.itp(path), ITP_LOAD * ITP_NODES * traces.GPUS_A_NODE)
        first, last = min(job.submit for job in jobs), max(job.submit for job in jobs)
        table = traces.write_table(scratch / path.name, jobs, lambda job: job.duration)
        padded = traces.write_table(scratch / "padded.csv", jobs, lambda job: 2 * job.duration)
        waits = {}
        for title, *setting in (
            ("no holds", table, ITP_NODES, traces.PACK, math.inf),
            ("holds", table, ITP_NODES, traces.PACK),
            ("holds and backfill", table, ITP_NODES, traces.PACK + BACKFILL),
            ("the same, with limits twice too long", padded, ITP_NODES, traces.PACK + BACKFILL),
        ):
            run, seconds = play(*setting)
            large = [job.wait / 3600 for job in run.jobs if job.pods > 1]
            lone = [job for job in run.jobs if job.pods == 1]
            whole, small = (
                statistics.fmean(
                    e.wait / 3600 for e in lone if (e.gpus == traces.GPUS_A_NODE) == fills
                )
                for fills in (True, False)
            )
            waits[title] = statistics.fmean(large), statistics.fmean(e.wait / 3600 for e in lone)
            print(
                f"| {path.stem} | {title} | {waits[title][0]:.1f} "
                f"| {statistics.quantiles(large, n=20)[-1]:.1f} | {whole:.1f} | {small:.1f} "
                f"| {gpu_use(run, first, last):.1%} | {seconds:.1f} |",
                flush=True,
            )
        missed += [f"holds on {path.stem}"] * (waits["holds"][0] >= waits["no holds"][0])
        is_worse = any(map(float.__ge__, waits["holds and backfill"], waits["holds"]))
        missed += [f"backfill on {path.stem}"] * is_worse
    return missed


def gpu_use(run, first, last):
    """While jobs arrive. A few very long ones would otherwise set the length of every run."""
    used = sum(job.gpus * max(min(job.end, last) - job.start, 0) for job in run.jobs)
    return used / (ITP_NODES * traces.GPUS_A_NODE * (last - first))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", choices=("philly", "itp"))
    parser.add_argument("folder", type=Path)
    add = parser.add_argument_group("for Philly").add_argument
    add("--html", type=Path, help="where to write the report of the limits and the guarantees")
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="which plays to make")
    add("--first", type=int, metavar="JOBS", help="a slice, to try the benchmark itself")
    add("--copies", type=int, default=3, help="how many shifted copies to take the means of")
    add("--workers", type=int, default=1, help="how many copies to play at once")
    add(
        "--python",
        nargs="+",
        type=Path,
        default=[Path(sys.executable)],
        help="those of the checkouts that play the copies; the first is held against the others",
    )
    arguments = parser.parse_args()
    if min(arguments.copies, arguments.workers) < 1:
        parser.error("--copies and --workers must be at least 1")
    if arguments.first is not None and arguments.first < 10:
        parser.error("--first must be at least 10")
    for path in arguments.python:
        if not path.is_file():
            parser.error(f"--python: there is no file {path}")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.trace == "philly":
            missed = philly(arguments, Path(scratch))
        else:
            missed = itp(arguments.folder, Path(scratch))
    if missed:
        print("Missed:", ", ".join(missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
