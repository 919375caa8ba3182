"""The share of GPUs that two policies allocate on Alibaba's trace, beside kube-scheduler.

Pods are drawn with replacement until they ask for every GPU, and each gets one attempt in that
order. Run with `python -m benchmarks.packing FOLDER`. Exits 1 if a target is missed.
"""

import argparse
import random
import statistics
import sys
from functools import partial

from benchmarks import clusters, openb
from tests.support.api import wait_for
from tests.support.binaries import ROOT
from tests.support.controlplane import ControlPlane
from tests.support.invariants import overcommitted
from tests.support.objects import GPU
from tests.support.world import World

POLICIES = [ROOT / "policies" / "examples" / f"gpu-{each}.pol" for each in ("packing", "sharing")]
TARGETS = {1: 99.8, 2: 99.5}  # by how much more frequent CPU-only pods are than in the trace


def gpus_of(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"].get(GPU, 0))


def capacity(nodes):
    return sum(int(node["status"]["allocatable"].get(GPU, 0)) for node in nodes)


def draw(trace, gpus, cpu_only_weight, seed):
    pool = trace + [pod for pod in trace if not gpus_of(pod)] * (cpu_only_weight - 1)
    chance, pods = random.Random(seed), []
    while gpus > 0:
        pod = chance.choice(pool)
        pods.append(pod | {"metadata": pod["metadata"] | {"name": f"pod-{len(pods)}"}})
        gpus -= gpus_of(pod)
    return pods


def by_policy(path, nodes, pods):
    """Offline, on the engine that `run` uses. No room ever frees, so nothing is tried twice."""
    return list(World(*nodes, *pods, policy=path.read_text()).run().pods.values())


def by_kube_scheduler(strategy):
    resources = [{"name": name, "weight": 1} for name in ("cpu", "memory", GPU)]
    scoring = {"scoringStrategy": {"type": strategy, "resources": resources}}
    config = {"profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": scoring}]}]}

    def place(nodes, pods):
        with ControlPlane() as cluster:
            api = cluster.api
            api.create_all(nodes)
            cluster.start_kube_scheduler(config if strategy == "MostAllocated" else None)
            for index, pod in enumerate(pods):
                api.create(pod)
                if index in (0, len(pods) - 1):
                    name = pod["metadata"]["name"]
                    wait_for(lambda name=name: api.scheduled_condition(name), name, 600)

            def all_tried():
                unbound = api.list("Pod", fieldSelector="spec.nodeName=")
                return all(pod["status"].get("conditions") for pod in unbound)

            wait_for(all_tried, "an attempt for every pod", 600)
            return api.list("Pod")

    return place


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help=f"holds {openb.NODES_FILE} and {openb.PODS_FILE}")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--offline", action="store_true", help="leave kube-scheduler out")
    arguments = parser.parse_args()
    nodes = openb.read_nodes(arguments.folder)
    trace = openb.read_pods(arguments.folder, clusters.SCHEDULER)
    contestants = {each.name: partial(by_policy, each) for each in POLICIES}
    if not arguments.offline:
        contestants |= {
            name: by_kube_scheduler(name) for name in ("LeastAllocated", "MostAllocated")
        }

    missed = False
    for weight, target in TARGETS.items():
        for name, place in contestants.items():
            shares = []
            for seed in range(arguments.draws):
                pods = place(nodes, draw(trace, capacity(nodes), weight, seed))
                bound = [pod for pod in pods if pod["spec"].get("nodeName")]
                assert not overcommitted(nodes, bound)
                shares.append(100 * sum(map(gpus_of, bound)) / capacity(nodes))
            mean, each = statistics.mean(shares), " ".join(f"{share:.2f}" for share in shares)
            print(f"CPU-only pods x{weight}, {name}: {mean:.2f}% ({each})", flush=True)
            missed |= name.endswith(".pol") and mean < target
    return missed


if __name__ == "__main__":
    sys.exit(main())
