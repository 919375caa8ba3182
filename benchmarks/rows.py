"""The rows of `make bench`: which figure each compares with which, and its target."""

import statistics
from typing import NamedTuple

from benchmarks.full_cluster import BACKLOGS
from benchmarks.workloads import BARE, KUBE, OURS

HEADER = """\
| Measure (pods/s unless said) | Compared with | policysched | Ratio | Target |
|---|--:|--:|--:|---|"""
LIVE_BACKLOGS = ("plain", "gangs", "fair-share", "spread", "queues", "tree")


class Row(NamedTuple):
    title: str
    workload: str
    figure: str = "rate"
    target: float | None = None  # for the ratio: a floor for a rate, and else a ceiling
    against: tuple[str, str] | None = None  # a workload and a contestant; else kube-scheduler's own
    aim: float | None = None  # for the ratio; shown, and never a miss
    under: float | None = None  # a limit on our own figure
    is_compared: bool = True

    @property
    def is_rate(self):
        return self.figure.startswith("rate")

    @property
    def runs(self):
        """The workload and contestant of each run that it needs, ours last."""
        theirs = [self.against or (self.workload, KUBE)] if self.is_compared else []
        return [*theirs, (self.workload, OURS)]

    def figures(self, results):
        """By run, and then by round."""
        return [[each.figures[self.figure] for each in results[run]] for run in self.runs]

    def medians(self, results):
        return [statistics.median(rounds) for rounds in self.figures(results)]

    def judge(self, results):
        """Its line of the table, and whether it is a miss. A fault in any run of ours is one."""
        *theirs, ours = self.medians(results)
        ratio = ours / theirs[0] if theirs and theirs[0] else None
        notes, met = [], True
        if self.target:
            met = ratio >= self.target if self.is_rate else ratio <= self.target
            notes.append(f"at {'least' if self.is_rate else 'most'} {self.target}")
        elif self.under:
            met = ours < self.under
            notes.append(f"under {self.under}")
        if self.aim:
            notes.append(f"aim {self.aim}")
        for workload, contestant in self.runs:
            faults = [fault for each in results[workload, contestant] for fault in each.faults]
            if faults:
                notes.append(f"{workload}, {contestant}: {', '.join(dict.fromkeys(faults))}")
                met &= contestant != OURS
        *their_rounds, our_rounds = self.figures(results)
        cells = [self.title, "", _ranged(ours, our_rounds), ""]
        if theirs:
            cells[1] = _ranged(theirs[0], their_rounds[0])
        if ratio is not None:
            pairs = zip(our_rounds, their_rounds[0], strict=True)
            cells[3] = _ranged(ratio, [one / other for one, other in pairs if other])
        cells.append(("" if met else "Missed: ") + "; ".join(notes))
        return f"| {' | '.join(cells)} |", not met


def _ranged(value, rounds):
    spread = f" ({_short(min(rounds))} to {_short(max(rounds))})" if len(rounds) > 1 else ""
    return _short(value) + spread


def _short(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _behind(name):
    title, scene, with_kube = (
        f"Full, behind {BACKLOGS[name].title}",
        f"full-{name}",
        name == "plain",
    )
    yield Row(f"{title}: p99 in ms, against no backlog", scene, "p99 ms", 5, ("full-idle", OURS))
    yield Row(
        f"{title}: CPU ms a finished pod, against a tenth of them",
        scene,
        "cpu ms",
        2,
        (f"{scene}-tenth", OURS),
    )
    if with_kube:
        yield Row(f"{title}: p99 in ms", scene, "p99 ms", 1)
    yield from _costs(title, scene, with_kube)


def _costs(title, scene, with_kube):
    yield Row(f"{title}: share of a core", scene, "core share", under=0.25, is_compared=with_kube)
    yield Row(f"{title}: writes a finished pod", scene, "writes", under=5, is_compared=with_kube)


ROWS = (
    Row("Identical pods", "identical", target=2, aim=4),
    Row("Identical, to the last event", "identical", "rate with events", 1.2),
    Row("All requests different", "different", target=2),
    Row("Anti-affinity by host", "anti-affinity", target=5, aim=8),
    Row("Hard zone spread", "spread", target=4, aim=8),
    Row("Identical, under 20 rules", "rules", target=1.5, against=("identical", KUBE), aim=2.5),
    Row("Gangs of 8", "gangs", against=("identical", KUBE)),
    Row(
        "Jobs' gangs and queues from pod.workload, against our own from labels",
        "jobs",
        target=0.9,
        against=("jobs-by-labels", OURS),
    ),
    Row(
        "A whole site with a backlog, against our empty bundle",
        "site",
        target=0.5,
        against=("site-empty", OURS),
    ),
    Row("A claim with a selector each", "devices", target=2),
    Row("Preemption", "preemption"),
    Row("Reclaim, against our preemption of fewer pods", "reclaim", against=("preemption", OURS)),
    Row(
        "Reclaim, against our preemption of the same pods",
        "reclaim",
        target=0.7,
        against=("preemption-least", OURS),
    ),
    Row(
        "Reclaim in a tree with pools, against our preemption there",
        "reclaim-tree",
        target=0.7,
        against=("preemption-gpus", OURS),
    ),
    Row(
        "With 5,000 unschedulable pods, against our own rate",
        "backlog",
        target=0.8,
        against=("identical", OURS),
    ),
    Row("Identical, against bare binds", "identical", against=("identical", BARE), aim=0.85),
    Row("CPU per pod, ms", "identical", "cpu ms", 0.6),
    Row("Peak memory with 20,000 pods, MiB", "large", "memory MiB", 0.4),
    Row("Start to first bind with those, s", "large", "start s", 1.5, aim=1),
    Row("p99 from create to bind, ms", "steady", "p99 ms", 1),
    Row("Full, with no backlog: p99 in ms", "full-idle", "p99 ms"),
    *_costs("Full, with no backlog", "full-idle", with_kube=True),
    *(row for name in LIVE_BACKLOGS for row in _behind(name)),
)


def racing(rows, python):
    """Each figure once, against that of another checkout's scheduler, and with no target."""
    figures = {(row.workload, row.figure): None for row in rows}
    return [
        Row(f"{name}: {figure}", name, figure, against=(name, python)) for name, figure in figures
    ]
