"""Schedule a three-node cluster, replay a week and reclaim a job's GPUs, all offline."""

import csv
import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import policysched

ROOT = Path(__file__).resolve().parent.parent
MOST = "policies/memory.pol"
LEAST = "policies/examples/least-memory.pol"
TWO_MEMBERS = ["demo/nodes.yaml", "demo/two-members.yaml"]
LENDING, LIMITS = "docs/replay/lending.pol", "docs/replay/limits.pol"
GPU_NODES, WEEK = "docs/replay/nodes.yaml", "docs/replay/week.csv"
WHOLE_GANG = [*TWO_MEMBERS, "demo/third-member.yaml"]
TEAMS, GPU_NODE, TWO_JOBS = "demo/teams.pol", "demo/gpu-node.yaml", "demo/two-jobs.csv"
HOUR = 3600


def heading(text: str) -> None:
    print(f"\n== {text}\n")


def show(file: str) -> None:
    print(f"$ cat {file}\n{(ROOT / file).read_text(encoding='utf-8')}")


def simulate(policy: str, files: list[str]) -> None:
    run("simulate", "--policy", policy, "-f", *files)


def run(*arguments: str) -> None:
    print("$ policysched", *arguments, flush=True)
    command = [sys.executable, "-m", "policysched", *arguments]
    if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(status)


def reclaim() -> None:
    cluster = policysched.load_cluster(ROOT / GPU_NODE)
    [played] = policysched.replay(ROOT / TWO_JOBS, cluster, policy=ROOT / TEAMS).runs
    rows = csv.DictReader((ROOT / TWO_JOBS).read_text(encoding="utf-8").splitlines())
    hours = {row["name"]: int(row["duration"].removesuffix("h")) for row in rows}
    for at, _, text in sorted(each for job in played.jobs for each in story(job, hours[job.name])):
        print(f"{datetime.fromtimestamp(at, UTC):%T}  {text}")


def story(job: policysched.JobOutcome, hours: int) -> Iterator[tuple[float, bool, str]]:
    """When, whether it takes room, and what. Of two things at one time, leaving comes first."""
    assert job.start is not None
    assert job.end is not None
    if job.start > job.submit:
        yield job.submit, False, f"{job.name} arrives, and finds no room"
    yield job.start, True, f"{job.name} starts on {job.gpus:g} GPUs, in queue {job.queue}"
    if job.evictions:
        left = job.start + round(job.lost_gpu_hours / job.gpus * HOUR)
        yield left, False, f"{job.name} is evicted whole, and waits"
        yield job.end - hours * HOUR, True, f"{job.name} starts again"
    yield job.end, False, f"{job.name} finishes"


def main() -> None:
    print("The cluster has three nodes: small (8Gi), medium (32Gi) and large (128Gi).")
    heading("1. Two members of a gang of three exist, so both wait")
    show(MOST)
    simulate(MOST, TWO_MEMBERS)
    heading("2. The third arrives, and all three go to the node with the most memory")
    simulate(MOST, WHOLE_GANG)
    heading("3. With the score negated, they go to the node with the least")
    show(LEAST)
    simulate(LEAST, WHOLE_GANG)
    heading("4. A made-up week on 32 GPUs: three teams lend their shares, or keep to them")
    show(LENDING)
    bundles = "--policy", LENDING, "--against", LIMITS, "--repeat", "2"
    run("replay", *bundles, "-f", GPU_NODES, "--trace", WEEK)
    heading("5. On 8 GPUs, a job borrows, gives way to the owner, and comes back")
    show(TEAMS)
    show(TWO_JOBS)
    reclaim()
    print("\n`make sandbox` does this under the real Job controller, which counts no failure.")


if __name__ == "__main__":
    main()
