"""One team's Jobs reclaim GPUs from another's, under the real Job controller. Needs Linux.

Run with `python -m benchmarks.jobs`. Exits 1 if an evicted Job counts a failure, or if the first
of the owner's Jobs starts later than a third of the time of the last.

The Job controller may make 500 requests a second, in bursts of 1,000. At its default of 20 and 30,
creating the owner's 192 pods alone would take 8 s, and hide what the scheduler does.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.audit import Audit, seconds
from benchmarks.procfs import cpu_seconds, is_idle, wait_until_idle
from tests.support.controlplane import ControlPlane
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import configmap, gang, manifest, node, pod
from tests.support.scheduler import Scheduler

NODES, GPUS_A_NODE, GANG_SIZE = 50, 8, 16
BORROWERS = [f"borrower-{index}" for index in range(25)]
OWNERS = [f"owner-{index}" for index in range(12)]
POLICY = """
queue borrower { guarantee gpu 200 }
queue owner { guarantee gpu 200 }
policy teams { queue by pod.labels["team"] }
"""
FIRST_START_SHARE = 1 / 3
_ITS_WRITES = {
    "verbs": ["create", "update", "patch", "delete"],
    "users": ["system:serviceaccount:policysched:policysched"],
}
_TIMEOUT = 180


class Run(NamedTuple):
    evicted: int  # Jobs
    failed: int  # those of them that count a failure
    resumed: int  # those that ran again once the owner was done
    first_start: float
    last_start: float
    cpu: float
    writes: Counter


class Writes:
    """The scheduler's, from the audit log, without the steady renewals of its lease."""

    def __init__(self, audit):
        self._audit = audit
        self.counts, self._binds = Counter(), {}

    def read(self):
        """Returns how many are new."""
        entries = [e for e in self._audit.new_entries() if e["objectRef"]["resource"] != "leases"]
        for entry in entries:
            target = entry["objectRef"]
            what = "/".join(filter(None, (target["resource"], target.get("subresource"))))
            self.counts[f"{entry['verb']} {what}"] += 1
            if what == "pods/binding" and entry["responseStatus"]["code"] == 201:
                job = target["name"].rpartition("-")[0]
                self._binds.setdefault(job, []).append(seconds(entry["stageTimestamp"]))
        return len(entries)

    def starts(self, jobs):
        """When the last member of each was bound, or None until all are."""
        self.read()
        binds = [self._binds.get(job, ()) for job in jobs]
        return [*map(max, binds)] if all(len(each) >= GANG_SIZE for each in binds) else None


def job(name):
    """It has no `backoffLimit` or `podFailurePolicy`, and its pods have no grace period."""
    labels = {"team": name.partition("-")[0], **gang(name, GANG_SIZE)}
    member = pod(name, cpu=1, gpu=1, restartPolicy="Never")
    template = {"metadata": {"labels": labels}, "spec": member["spec"]}
    spec = {"parallelism": GANG_SIZE, "completions": GANG_SIZE, "template": template}
    return manifest("batch/v1", "Job", name, namespace="default", spec=spec)


def measure(python, folder):
    audit = Audit(folder, _ITS_WRITES)
    with ControlPlane(api_server_flags=audit.flags) as cluster:
        api, writes = cluster.api, Writes(audit)
        api.create_all(node(f"node-{each}", 64, "512Gi", GPUS_A_NODE) for each in range(NODES))
        api.create(configmap({"teams.pol": POLICY}))
        cluster.start_controllers(["job", "garbagecollector"])
        scheduler = Scheduler(cluster, program=(python, "-m", "policysched"))

        def wait_for(condition, message):
            return scheduler.wait_for(condition, message, _TIMEOUT)

        def wait_until_quiet():
            wait_for(lambda: is_idle(scheduler, 2) and not writes.read(), "the writes to end")

        api.create_all(map(job, BORROWERS))
        wait_for(lambda: writes.starts(BORROWERS), "the borrower to fill the cluster")
        wait_until_quiet()
        wait_until_idle(cluster.api_server)

        writes.counts.clear()
        began, cpu_before = time.time(), cpu_seconds(scheduler.pid)
        api.create_all(map(job, OWNERS))
        starts = wait_for(lambda: writes.starts(OWNERS), "the owner's Jobs to start")
        wait_until_quiet()
        evicted = set(BORROWERS) - _whole(api, _is_bound)
        wait_for(
            lambda: evicted <= _failed(api) | _whole(api, _was_told_to_wait),
            "each evicted Job to fail or to wait",
        )
        wait_until_quiet()
        cpu, counts = cpu_seconds(scheduler.pid) - cpu_before, writes.counts.copy()
        assert_no_overcommit(api)

        for name in OWNERS:
            api.delete("Job", name, propagationPolicy="Background")
        wait_for(lambda: evicted <= _failed(api) | _whole(api, _is_bound), "them to run again")
        fates = evicted, evicted & _failed(api), evicted & _whole(api, _is_bound)
    return Run(*map(len, fates), min(starts) - began, max(starts) - began, cpu, counts)


def _whole(api, holds):
    """The Jobs of which this holds for a whole gang of pods."""
    pods = [each for each in api.list("Pod") if "deletionTimestamp" not in each["metadata"]]
    sizes = Counter(each["metadata"]["labels"]["groupName"] for each in pods if holds(each))
    return {name for name, size in sizes.items() if size == GANG_SIZE}


def _is_bound(member):
    return "nodeName" in member["spec"]


def _was_told_to_wait(member):
    return not _is_bound(member) and "conditions" in member["status"]


def _failed(api):
    return {each["metadata"]["name"] for each in api.list("Job") if each["status"].get("failed")}


def summary(runs):
    """The medians, except that one run in which a Job is lost must show."""

    def median(figure):
        return statistics.median(map(figure, runs))

    kinds = sorted({kind for run in runs for kind in run.writes})
    return {
        "Evicted Jobs": median(lambda run: run.evicted),
        "Those that failed, in the worst run": max(run.failed for run in runs),
        "Those that ran again, in the worst run": min(run.resumed for run in runs),
        "Until the first Job starts, s": median(lambda run: run.first_start),
        "Until the last Job starts, s": median(lambda run: run.last_start),
        "The scheduler's CPU, s": median(lambda run: run.cpu),
        "The scheduler's writes": median(lambda run: run.writes.total()),
        **{f"`{kind}`": median(lambda run, kind=kind: run.writes[kind]) for kind in kinds},
    }


def misses(runs):
    if any(run.failed for run in runs):
        yield "an evicted Job failed"
    first = statistics.median(run.first_start for run in runs)
    last = statistics.median(run.last_start for run in runs)
    if first > last * FIRST_START_SHARE:
        yield f"the first Job starts at {first / last:.0%} of the time of the last, over a third"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--python",
        nargs="+",
        default=[sys.executable],
        help="interpreters whose policysched to run, in turns; the first decides the exit code",
    )
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    for python in arguments.python:
        if not shutil.which(python):
            parser.error(f"--python: {python} is not a program")
    return arguments


def main():
    arguments = parse_arguments()
    results = [[] for _ in arguments.python]
    for _ in range(arguments.runs):
        for python, runs in zip(arguments.python, results, strict=True):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(measure(Path(shutil.which(python)).absolute(), Path(folder)))
            print(f"{python}:", json.dumps(runs[-1]._asdict()), file=sys.stderr)

    columns = [summary(runs) for runs in results]
    print(f"| Measure | {' | '.join(arguments.python)} |\n|---|{'--:|' * len(columns)}")
    for title in dict.fromkeys(title for column in columns for title in column):
        cells = (f"{round(column.get(title, 0), 1):,g}" for column in columns)
        print(f"| {title} | {' | '.join(cells)} |")
    missed = list(misses(results[0]))
    for each in missed:
        print(f"\nMissed: {each}.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
