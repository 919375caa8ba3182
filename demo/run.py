"""Schedule a three-node cluster and replay a week offline, through the real command."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST = "policies/memory.pol"
LEAST = "policies/examples/least-memory.pol"
TWO_MEMBERS = ["demo/nodes.yaml", "demo/two-members.yaml"]
LENDING, LIMITS = "docs/replay/lending.pol", "docs/replay/limits.pol"
GPU_NODES, WEEK = "docs/replay/nodes.yaml", "docs/replay/week.csv"
WHOLE_GANG = [*TWO_MEMBERS, "demo/third-member.yaml"]


def heading(text: str) -> None:
    print(f"\n== {text}\n")


def show(policy: str) -> None:
    print(f"$ cat {policy}\n{(ROOT / policy).read_text(encoding='utf-8')}")


def simulate(policy: str, files: list[str]) -> None:
    run("simulate", "--policy", policy, "-f", *files)


def run(*arguments: str) -> None:
    print("$ policysched", *arguments, flush=True)
    command = [sys.executable, "-m", "policysched", *arguments]
    if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(status)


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
    run("replay", "--policy", LENDING, "--against", LIMITS, "-f", GPU_NODES, "--trace", WEEK)


if __name__ == "__main__":
    main()
