"""policysched against the real kube-scheduler: `make bench`. Exits 1 if a target is missed."""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks import contest
from benchmarks.chart import bar_chart
from benchmarks.workloads import BARE, KUBE, OURS, WORKLOADS


class Row(NamedTuple):
    title: str
    workload: str
    figure: str = "rate"
    target: float | None = None  # a floor for a rate, and a ceiling for anything else
    against: tuple[str, str] | None = None  # a workload and a contestant; else kube-scheduler's own

    @property
    def is_rate(self):
        return self.figure.startswith("rate")


ROWS = (
    Row("Identical pods", "identical", target=2),
    Row("Identical, to the last event", "identical", "rate with events", 1.2),
    Row("All requests different", "different", target=2),
    Row("Anti-affinity by host", "anti-affinity", target=5),
    Row("Hard zone spread", "spread", target=4),
    Row("Identical, under 20 rules", "rules", target=1.5, against=("identical", KUBE)),
    Row("Gangs of 8", "gangs", against=("identical", KUBE)),
    Row("Preemption", "preemption"),
    Row(
        "With 5,000 unschedulable pods, against our own rate",
        "backlog",
        target=0.8,
        against=("identical", OURS),
    ),
    Row("Identical, against bare binds", "identical", against=("identical", BARE)),
    Row("CPU per pod, ms", "identical", "cpu ms", 0.6),
    Row("Peak memory with 20,000 pods, MiB", "large", "memory MiB", 0.4),
    Row("Start to first bind with those, s", "large", "start s", 1.5),
    Row("p99 from create to bind, ms", "steady", "p99 ms", 1),
)


def measure(names, runs, seeds):
    """The median of each figure, by workload and contestant."""
    samples = defaultdict(list)
    for name in names:
        if not (seeds / name).exists():
            print(f"{name}: creating the objects", file=sys.stderr)
            contest.seed(WORKLOADS[name], seeds / name)
    for _ in range(runs):
        for name in names:
            for contestant in WORKLOADS[name].contestants:
                with tempfile.TemporaryDirectory() as folder:
                    figures = contest.run(WORKLOADS[name], contestant, seeds / name, Path(folder))
                rounded = {key: round(value, 2) for key, value in figures.items()}
                print(f"{name}, {contestant}: {json.dumps(rounded)}", file=sys.stderr)
                for figure, value in figures.items():
                    samples[name, contestant, figure].append(value)
    return {key: statistics.median(values) for key, values in samples.items()}


def report(medians):
    """Prints a Markdown table. Returns the number of targets missed, and the rates to chart."""
    missed, rates = 0, []
    print("| Measure (pods/s unless said) | Compared with | policysched | Ratio | Target |")
    print("|---|--:|--:|--:|---|")
    for row in ROWS:
        workload, rival = row.against or (row.workload, KUBE)
        theirs = medians.get((workload, rival, row.figure))
        ours = medians.get((row.workload, OURS, row.figure))
        if theirs is None or ours is None:
            continue
        ratio, verdict = ours / theirs, ""
        if row.target:
            met = ratio >= row.target if row.is_rate else ratio <= row.target
            missed += not met
            verdict = (
                f"at {'least' if row.is_rate else 'most'} {row.target}{'' if met else ': missed'}"
            )
        print(f"| {row.title} | {_short(theirs)} | {_short(ours)} | {ratio:.2f} | {verdict} |")
        if row.is_rate and not row.against:
            rates.append((row.title, theirs, ours))
    return missed, rates


def _short(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seeds", type=Path, help="a folder that keeps the objects between calls")
    parser.add_argument("--chart", type=Path, help="where to write the rates as SVG")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        seeds = arguments.seeds or Path(scratch)
        seeds.mkdir(parents=True, exist_ok=True)
        missed, rates = report(measure(arguments.only, arguments.runs, seeds))
    if arguments.chart:
        arguments.chart.write_text(bar_chart(rates))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
