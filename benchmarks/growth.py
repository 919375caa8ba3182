"""How time and memory grow with the cluster, offline. Each size runs in a process of its own.

Run with `python -m benchmarks.growth`. Exits 1 if ten times the size costs more than twelve
times the time or memory, or if 150,000 pods take more than 500 MiB. Needs Linux, for /proc.
"""

import gc
import itertools
import multiprocessing
import sys
import time
from pathlib import Path

from benchmarks import clusters
from benchmarks.procfs import memory_mib
from policysched._engine import Bind, Engine, Settings
from policysched._model import KINDS
from tests.support.world import bundle_of

RULES = Path(__file__).with_name("twenty-rules.pol").read_text()
KINDS_OF_POD = {
    "plain": (clusters.identical, ""),
    "anti-affinity": (clusters.apart, ""),
    "spread": (clusters.spread, ""),
    "20 rules": (clusters.identical, RULES.replace("<= 10000", "<= 100000")),
}
SERIES = (((500, 0), (5000, 0), (50_000, 0)), ((5000, 15_000), (5000, 150_000)))
DECISIONS, ROUNDS = 500, 5
MOST_GROWTH, MOST_MIB = 12, 500


def feed(engine, manifest):
    item = KINDS[manifest["kind"]].decode(clusters.as_served(manifest))
    engine.upsert(item)
    return item


def milliseconds_a_decision(engine, make_pod):
    pods = [feed(engine, make_pod(index)) for index in range(DECISIONS)]
    start = time.process_time()
    decisions = [each for step in iter(engine.step, None) for each in step]
    seconds = time.process_time() - start
    assert sum(isinstance(each, Bind) for each in decisions) == DECISIONS
    for pod in pods:
        engine.remove("Pod", pod.uid)
    return seconds / DECISIONS * 1000


def measure(node_count, pod_count):
    engine = Engine(bundle_of(""), Settings(), time.time())
    for manifest in clusters.nodes(node_count):
        feed(engine, manifest)
    for index in range(pod_count):
        feed(engine, clusters.realistic(index, node_count))
    gc.freeze()
    figures = {}
    for name, (make_pod, policy) in KINDS_OF_POD.items():
        engine.set_bundle(bundle_of(policy))
        times = sorted(milliseconds_a_decision(engine, make_pod) for _ in range(ROUNDS))
        figures[f"{name}, ms"] = times[ROUNDS // 2]
    return figures | {"MiB": memory_mib()}


def main():
    missed = False
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = {size: pool.apply(measure, size) for series in SERIES for size in series}
    columns = list(next(iter(results.values())))
    print("| Nodes | Placed pods |", " | ".join(columns), "|")
    print("|--:" * (len(columns) + 2) + "|")
    for (nodes, pods), figures in results.items():
        print(f"| {nodes:,} | {pods:,} |", " | ".join(f"{v:.3g}" for v in figures.values()), "|")
        missed |= bool(pods) and figures["MiB"] > MOST_MIB
    steps = [pair for series in SERIES for pair in itertools.pairwise(series)]
    growth = max(results[big][key] / results[small][key] for small, big in steps for key in columns)
    print(f"Ten times the size costs at most {growth:.1f} times as much.")
    return missed or growth > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
