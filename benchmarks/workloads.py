"""What the schedulers are given, and what must be true of the result."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import clusters
from benchmarks.full_cluster import FullCluster
from benchmarks.lending import Lending
from benchmarks.site import Site
from tests.support import devices
from tests.support.invariants import partly_bound
from tests.support.objects import gang, manifest

NODES = PODS = 5000
PLACED, BESIDE_PLACED = 20_000, 500
PREEMPTORS = 1000
DEVICE_NODES, CLAIMANTS = 1000, 4000
STEADY_RATE, STEADY_PODS = 50, 1000
# Picks the victims that reclaim does, one for each preemptor. A large one would serve several.
LEAST_WORK = "policy victims { evict -pod.requests.cpu }"
# Two ways to give the same pods the same gangs and queues.
BY_WORKLOAD = """queue "*" {}
policy jobs {
  queue by pod.workload.labels["team"]
  gang by pod.workload.name minAvailable pod.workload.size
}"""
BY_LABELS = """queue "*" {}
policy jobs {
  queue by pod.labels["team"]
  gang by pod.labels["job"] minAvailable number(pod.labels["workers"])
}"""

KUBE, OURS, BARE = "kube-scheduler", "policysched", "bare binds"


def program_of(contestant):
    """A contestant that is none of those three is the Python of another checkout."""
    return None if contestant == OURS else (contestant, "-m", "policysched")


class Result(NamedTuple):
    figures: dict[str, float]
    faults: Sequence[str] = ()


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
    nodes: int
    count: int
    waiting: Callable[[int], dict] = clusters.identical
    others: Callable[[], list] = list  # created first; these are not expected to be bound
    check: Callable[[list], None] | None = None
    policy: str = ""
    steady: bool = False  # the pods are created one by one while the scheduler runs
    make_nodes: Callable[[int], list] = clusters.nodes
    owners: Callable[[], list] = list  # of the other pods too, which must name their UIDs

    def batches(self):
        waiting = [] if self.steady else [self.waiting(index) for index in range(self.count)]
        return [self.make_nodes(self.nodes), self.owners(), self.others(), waiting]


def _filling(index):
    cores, _ = clusters.size_of(index)
    return clusters.plain(f"filler-{index}", cores, node=f"node-{index}")


def _member(index):
    return clusters.plain(f"pod-{index}", labels=gang(f"gang-{index // 8}", 8))


def _job(index):
    spec = {
        "parallelism": 8,
        "template": {"spec": clusters.plain("", restartPolicy="Never")["spec"]},
    }
    labels = {"team": f"team-{index % 10}"}
    return manifest(
        "batch/v1", "Job", f"job-{index}", namespace="default", labels=labels, spec=spec
    )


def _job_pod(index):
    job = _job(index // 8)["metadata"]
    labels = job["labels"] | {"job": job["name"], "workers": "8"}
    made = clusters.plain(f"pod-{index}", labels=labels)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job["name"], "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    return made


def _too_big(index):
    return clusters.plain(f"big-{index}", 100, f"{256 + index}Mi")


def _preemptor(index):
    return clusters.plain(f"pod-{index}", 8, priority=100)


def _claimant(index):
    return clusters.plain(f"pod-{index}", **devices.using(f"claim-{index}"))


def _with_devices(nodes, count):
    """Each node has 8 GPUs, of which the selector accepts 6."""
    cards = [
        devices.device(f"gpu-{i}", {"index": i}, {"memory": "80Gi" if i % 4 else "24Gi"})
        for i in range(8)
    ]
    large = f'device.capacity["{devices.DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0'

    def others():
        slices = [devices.resource_slice(f"node-{i}", cards) for i in range(nodes)]
        claims = [devices.claim(f"claim-{i}", devices.wanted(large)) for i in range(count)]
        return [devices.device_class(), *slices, *claims]

    return Workload(nodes, count, _claimant, others)


def _in_a_tree(cluster):
    lending = Lending(cluster)
    return Workload(
        cluster.size,
        lending.count,
        lending.waiting,
        lending.running,
        policy=lending.policy(),
        make_nodes=lambda _: cluster.namespaces() + cluster.nodes(),
    )


def _at(site):
    return Workload(
        site.size,
        site.count,
        site.waiting,
        site.running_and_backlog,
        policy=site.policy(),
        make_nodes=lambda _: site.nodes(),
        owners=site.jobs,
    )


def _read(name):
    return Path(__file__).with_name(name).read_text()


def workloads(scale):
    def scaled(count):
        return round(count * scale)

    nodes, pods = scaled(NODES), scaled(PODS)
    preemption = Workload(
        nodes, scaled(PREEMPTORS), _preemptor, lambda: [_filling(i) for i in range(nodes)]
    )
    in_a_tree = _in_a_tree(FullCluster(scale))
    jobs = Workload(
        nodes, pods - pods % 8, _job_pod, owners=lambda: [_job(i) for i in range(pods // 8)]
    )
    site = _at(Site(nodes))
    return {
        "identical": Workload(nodes, pods),
        "different": Workload(nodes, pods, clusters.different),
        "anti-affinity": Workload(nodes, pods, clusters.apart, check=check_apart),
        "spread": Workload(nodes, pods, clusters.spread, check=check_spread),
        "rules": Workload(nodes, pods, check=check_rules, policy=_read("twenty-rules.pol")),
        "gangs": Workload(nodes, pods - pods % 8, _member, check=check_gangs),
        "jobs": replace(jobs, policy=BY_WORKLOAD),
        "jobs-by-labels": replace(jobs, policy=BY_LABELS),
        "site": site,
        "site-empty": replace(site, policy=""),
        "devices": _with_devices(scaled(DEVICE_NODES), scaled(CLAIMANTS)),
        "backlog": Workload(nodes, pods, others=lambda: [_too_big(i) for i in range(pods)]),
        "preemption": preemption,
        "preemption-least": replace(preemption, policy=LEAST_WORK),
        "reclaim": replace(preemption, policy=_read("reclaim.pol")),
        "preemption-gpus": replace(in_a_tree, policy=""),
        "reclaim-tree": in_a_tree,
        "large": Workload(
            nodes,
            scaled(BESIDE_PLACED),
            others=lambda: [clusters.realistic(i, nodes) for i in range(scaled(PLACED))],
        ),
        "steady": Workload(nodes, scaled(STEADY_PODS), steady=True),
    }
