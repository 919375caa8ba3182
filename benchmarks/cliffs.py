"""Whether many teams, many label keys or one odd pod make other pods dearer, on 5,000 nodes.

Run with `python -m benchmarks.cliffs`. Each scene and its ordinary counterpart run in processes of
their own, and the figures are their ratios. Exits 1 if a scene takes more than three times the CPU
time or one and a half times the memory. Needs Linux, for /proc.
"""

import gc
import itertools
import multiprocessing
import statistics
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import clusters
from benchmarks.growth import ROUNDS, feed, milliseconds_a_decision
from benchmarks.procfs import memory_mib
from tests.support.compiled import Twin, bundle_of
from tests.support.constraints import apart
from tests.support.objects import namespace, pod, taint
from tests.support.world import World

EXAMPLES = Path(__file__).parents[1] / "policies" / "examples"
NODES, PLACED, QUESTIONS = 5000, 20_000, 2000
MOST_TIME, MOST_MEMORY = 3, 1.5


def teams(example, count):
    """Asks for each team's sums in turn, while pods come and go."""
    twin = Twin(*clusters.nodes(NODES))
    for index in range(count):
        twin.put(namespace(f"team-{index}", {"team": f"team-{index}"}))

    def member(index, node=None):
        return pod(f"pod-{index}", "100m", "256Mi", 1, namespace=f"team-{index % count}", node=node)

    for index in range(PLACED):
        twin.put(member(index, f"node-{index % NODES}"))
    policy = bundle_of((EXAMPLES / example).read_text()).policies[1]
    gc.freeze()
    seconds = 0
    for index in range(ROUNDS * QUESTIONS):
        twin.remove_pod(f"pod-{index}")
        twin.put(member(PLACED + index, f"node-{index % NODES}"))
        attempt = twin.attempt(member(index))
        start = time.process_time()
        for rule in policy.orders:
            rule.values(attempt, twin.cluster.nodes.present)
        for rule in policy.filters:
            rule.verdicts(attempt)
        seconds += time.process_time() - start
    return seconds / (ROUNDS * QUESTIONS) * 1000, memory_mib(peak=True)


def label_keys(count):
    """Each workload has a label key of its own, and its pods avoid each other by it."""

    def member(index, name="pod", **fields):
        labels = {f"example.com/key-{index % count}": "yes"}
        term = {"topologyKey": clusters.HOST, "labelSelector": {"matchLabels": labels}}
        return clusters.plain(f"{name}-{index}", labels=labels, affinity=apart(term), **fields)

    placed = (member(index, "placed", node=f"node-{index // 4}") for index in range(PLACED))
    return decisions(placed, member)


def dedicated_nodes(count):
    """Each team's nodes have a taint that only its pods tolerate."""

    def member(index):
        toleration = {"key": "team", "value": f"team-{index % count}"}
        return clusters.plain(f"pod-{index}", tolerations=[toleration])

    nodes = clusters.nodes(NODES)
    for index, manifest in enumerate(nodes):
        manifest["spec"]["taints"] = [taint(f"team=team-{index % count}")]
    return decisions(nodes, member)


def many_resources(*nodes):
    """A pod on each of the nodes, where None is a pod that waits."""
    resources = {f"example.com/device-{index}": 1 for index in range(20_000)}
    odd = (clusters.plain(f"odd-{node}", resources=resources, node=node) for node in nodes)
    return decisions(odd)


def many_terms(weight):
    """The terms all differ, and all select every other pod."""

    def term(index):
        requirement = {"key": "app", "operator": "NotIn", "values": [f"other-{index}"]}
        return {"topologyKey": clusters.HOST, "labelSelector": {"matchExpressions": [requirement]}}

    affinity = apart(*map(term, range(3000)), weight=weight)
    return decisions([clusters.plain("odd", affinity=affinity, node="node-0")])


def decisions(others=(), make_pod=clusters.identical):
    engine = World().engine
    for manifest in itertools.chain(clusters.nodes(NODES), others):
        feed(engine, manifest)
    while engine.step() is not None:
        pass
    gc.freeze()
    times = [milliseconds_a_decision(engine, make_pod) for _ in range(ROUNDS)]
    return statistics.median(times), memory_mib(peak=True)


FAIR_SHARE, QUOTA = partial(teams, "fair-share.pol"), partial(teams, "team-quota.pol")
# Each scene, and the ordinary one that it is compared with.
SCENES = {
    "Fair share, 1,000 namespaces against 10": ((FAIR_SHARE, 1000), (FAIR_SHARE, 10)),
    "Fair share, 10,000 namespaces against 10": ((FAIR_SHARE, 10_000), (FAIR_SHARE, 10)),
    "Team quota, 1,000 teams against 10": ((QUOTA, 1000), (QUOTA, 10)),
    "Team quota, 10,000 teams against 10": ((QUOTA, 10_000), (QUOTA, 10)),
    "Selectors over 150 label keys against 100": ((label_keys, 150), (label_keys, 100)),
    "Selectors over 1,500 label keys against 100": ((label_keys, 1500), (label_keys, 100)),
    "Tainted nodes for 500 teams against 50": ((dedicated_nodes, 500), (dedicated_nodes, 50)),
    "A waiting pod with 20,000 resource names": ((many_resources, None), (decisions,)),
    "A bound pod with 20,000 resource names": ((many_resources, "node-0"), (decisions,)),
    "A bound pod with 3,000 preferred anti-affinity terms": ((many_terms, 1), (decisions,)),
    "A bound pod with 3,000 required anti-affinity terms": ((many_terms, None), (decisions,)),
}


def main():
    missed, results = False, {}
    print("| Scene | ms | Ordinary ms | Time | MiB | Ordinary MiB | Memory |")
    print("|---" + "|--:" * 6 + "|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, pair in SCENES.items():
            for scene in pair:
                if scene not in results:
                    results[scene] = pool.apply(scene[0], scene[1:])
            (ms, mib), (usual_ms, usual_mib) = (results[scene] for scene in pair)
            print(
                f"| {name} | {ms:.3g} | {usual_ms:.3g} | {ms / usual_ms:.2f}x "
                f"| {mib:.0f} | {usual_mib:.0f} | {mib / usual_mib:.2f}x |",
                flush=True,
            )
            missed |= ms > MOST_TIME * usual_ms or mib > MOST_MEMORY * usual_mib
    return missed


if __name__ == "__main__":
    sys.exit(main())
