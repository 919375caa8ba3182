"""What the schedulers are given, and what must be true of the result."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import clusters
from tests.support.invariants import partly_bound
from tests.support.objects import gang

NODES = PODS = 5000
PLACED = 20_000
PREEMPTORS = 1000
STEADY_RATE, STEADY_PODS = 50, 1000

KUBE, OURS, BARE = "kube-scheduler", "policysched", "bare binds"


def check_apart(pods):
    pairs = Counter((pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"]) for pod in pods)
    assert max(pairs.values()) == 1, "two pods of one app share a node"


def check_spread(pods):
    zones = defaultdict(lambda: [0, 0, 0])
    for pod in pods:
        zones[pod["metadata"]["labels"]["app"]][_index(pod) % 3] += 1
    assert all(max(counts) - min(counts) <= 1 for counts in zones.values()), "an app is skewed"


def check_rules(pods):
    assert all(_index(pod) % 5 for pod in pods), "a pod is on a node with the old driver"
    assert max(Counter(map(_index, pods)).values()) <= 20, "a node has too many of one app"


def check_gangs(pods):
    assert not partly_bound(pods)


def _index(pod):
    return int(pod["spec"]["nodeName"].removeprefix("node-"))


@dataclass(frozen=True)
class Workload:
    waiting: Callable[[int], dict] = clusters.identical
    count: int = PODS
    others: Callable[[], list] = list  # created first; these are not expected to be bound
    check: Callable[[list], None] | None = None
    contestants: tuple[str, ...] = (KUBE, OURS)
    policy: Path | None = None
    steady: bool = False  # the pods are created one by one while the scheduler runs


def _filling(index):
    cores, _ = clusters.size_of(index)
    return clusters.plain(f"filler-{index}", cores, node=f"node-{index}")


WORKLOADS = {
    "identical": Workload(contestants=(KUBE, OURS, BARE)),
    "different": Workload(clusters.different),
    "anti-affinity": Workload(clusters.apart, check=check_apart),
    "spread": Workload(clusters.spread, check=check_spread),
    "rules": Workload(
        check=check_rules, contestants=(OURS,), policy=Path(__file__).with_name("twenty-rules.pol")
    ),
    "gangs": Workload(
        lambda i: clusters.plain(f"pod-{i}", labels=gang(f"gang-{i // 8}", 8)),
        check=check_gangs,
        contestants=(OURS,),
    ),
    "backlog": Workload(
        others=lambda: [clusters.plain(f"big-{i}", 100, f"{256 + i}Mi") for i in range(PODS)],
        contestants=(OURS,),
    ),
    "preemption": Workload(
        lambda i: clusters.plain(f"pod-{i}", 8, priority=100),
        PREEMPTORS,
        others=lambda: [_filling(i) for i in range(NODES)],
    ),
    "large": Workload(
        count=500, others=lambda: [clusters.realistic(i, NODES) for i in range(PLACED)]
    ),
    "steady": Workload(count=STEADY_PODS, steady=True),
}
