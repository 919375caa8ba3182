"""policysched against the real kube-scheduler: `make bench`. Exits 1 if a target is missed."""

import argparse
import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import churn, contest
from benchmarks.chart import bar_chart
from benchmarks.full_cluster import BACKLOGS, FullCluster
from benchmarks.rows import HEADER, LIVE_BACKLOGS, ROWS, racing
from benchmarks.snapshots import snapshot_of
from benchmarks.workloads import workloads
from tests.support.binaries import ROOT

_SMALLEST_SCALE = 0.03  # below it, too few pods can finish


def everything(scale):
    """Each workload by its name, with the function that runs it."""
    found = {name: (each, contest.run) for name, each in workloads(scale).items()}
    cluster = FullCluster(scale)
    for name in ("idle", *LIVE_BACKLOGS):
        for suffix, is_tenth in (("", False), ("-tenth", True)):
            found[f"full-{name}{suffix}"] = (
                churn.Scene(cluster, BACKLOGS[name], is_tenth),
                churn.run,
            )
    return found


class Bench:
    def __init__(self, scale, seeds):
        self.results = defaultdict(list)
        self._workloads, self._seeds, self._snapshots = everything(scale), seeds, {}

    def prepare(self, name):
        if name not in self._snapshots:
            self._snapshots[name] = snapshot_of(self._workloads[name][0].batches(), self._seeds)
        return self._snapshots[name]

    def measure(self, rows, rounds):
        """Yields each row once its last run is over. Every round has one run of each kind."""
        for number in range(1, rounds + 1):
            for row in rows:
                for run in row.runs:
                    if len(self.results[run]) < number:
                        self._run(*run)
                if number == rounds:
                    yield row

    def _run(self, name, contestant):
        (workload, run), snapshot = self._workloads[name], self.prepare(name)
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            result = run(workload, contestant, snapshot, Path(folder))
        self.results[name, contestant].append(result)
        rounded = json.dumps({key: round(value, 2) for key, value in result.figures.items()})
        heading = f"{name}, {contestant}, in {time.monotonic() - start:.0f} s:"
        print(heading, rounded, *result.faults, file=sys.stderr)


def parse_arguments():
    names = list(dict.fromkeys(row.workload for row in ROWS))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=names, default=names, help="the rows of these workloads")
    add("--against", metavar="PYTHON", help="race the policysched of another checkout instead")
    add("--runs", type=int, default=3)
    add("--scale", type=float, default=1, help="shrinks everything, to try the benchmark itself")
    add("--seeds", type=Path, default=ROOT / ".tools" / "snapshots", help="keeps the objects")
    add("--prepare", action="store_true", help="create the objects, and measure nothing")
    add("--chart", type=Path, help="where to write the rates as SVG")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if not _SMALLEST_SCALE <= arguments.scale <= 1:
        parser.error(f"--scale must be from {_SMALLEST_SCALE} to 1")
    return arguments


def main():
    arguments = parse_arguments()
    rows = [row for row in ROWS if row.workload in arguments.only]
    if arguments.against:
        rows = racing(rows, arguments.against)
    bench = Bench(arguments.scale, arguments.seeds)
    for row in rows:
        for name, _ in row.runs:
            bench.prepare(name)
    if arguments.prepare:
        return 0

    print(HEADER, flush=True)
    missed = False
    for row in bench.measure(rows, arguments.runs):
        line, is_miss = row.judge(bench.results)
        print(line, flush=True)
        missed |= is_miss
    if arguments.chart:
        charted = [row for row in rows if row.is_rate and not row.against]
        rates = [(row.title, *row.medians(bench.results)) for row in charted]
        arguments.chart.write_text(bar_chart(rates))
    return missed


if __name__ == "__main__":
    sys.exit(main())
