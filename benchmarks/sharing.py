"""gpu-sharing.pol in the experiment of the FGD paper: `python -m benchmarks.sharing FOLDER`.

Pods arrive in random order until they ask for 130% of the GPUs. Each gets one attempt and never
leaves. Exits 1 if a target is missed.
"""

import argparse
import random
import statistics
import sys
from collections import Counter

from benchmarks import openb
from tests.support import devices
from tests.support.binaries import ROOT
from tests.support.invariants import overcommitted
from tests.support.objects import node, pod
from tests.support.world import World

POLICY = ROOT / "policies" / "examples" / "gpu-sharing.pol"
FGD = {  # the means of its authors' published runs
    "default": 95.39,
    "cpu250": 93.41,
    "gpushare60": 91.40,
    "gpuspec33": 94.55,
    "multigpu50": 97.18,
}
LEAST_ON_DEFAULT, LEAST_LEAD = 95.7, 0.4
LOAD = 1.3
WHOLE = 1000  # the trace gives shares in thousandths, and here each is a MiB of the device


def demand(row):
    return int(row["num_gpu"]) * int(row["gpu_milli"])


def draw(trace, capacity, chance):
    rows = chance.sample(trace, len(trace))
    total = sum(map(demand, rows))
    while total > LOAD * capacity:
        total -= demand(rows.pop(chance.randrange(len(rows))))
    while total + demand(row := chance.choice(trace)) <= LOAD * capacity:
        rows.append(row)
        total += demand(row)
    return rows


def manifests(name, row):
    fields = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    if row.get("gpu_spec"):
        models = {"key": "model", "operator": "In", "values": sorted(row["gpu_spec"].split("|"))}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [models]}]}
        fields["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        }
    if not demand(row):
        return [pod(name, **fields)]
    share = devices.wanted(count=int(row["num_gpu"]), memory=f"{row['gpu_milli']}Mi")
    return devices.claimant(name, share, **fields)


def allocated(machines, trace, policy, seed):
    """As a percentage of the GPUs."""
    chance = random.Random(seed)
    capacity = WHOLE * sum(int(each["gpu"]) for each in machines)
    world, nodes = World(devices.device_class(), policy=policy, tells_pods=False), []
    for index, row in enumerate(chance.sample(machines, len(machines))):
        name, sizes = f"node-{index:04}", (f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi")
        nodes.append(node(name, *sizes, pods=1001, labels={"model": row["model"]}))
        gpus = devices.gpus(int(row["gpu"]), memory=f"{WHOLE}Mi", shareable=True)
        world.add(nodes[-1], devices.resource_slice(name, gpus))
    used = Counter()
    for index, row in enumerate(draw(trace, capacity, chance)):
        name = f"pod-{index}"
        if not (host := world.add(*manifests(name, row)).run().node_of(name)):
            world.delete(name)
        elif demand(row):
            used.update({(host, each): int(row["gpu_milli"]) for each in world.devices_of(name)})
    assert max(used.values()) <= WHOLE
    assert not overcommitted(nodes, world.pods.values())
    return 100 * used.total() / capacity


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help=f"holds {openb.NODES_FILE} and the lists of pods")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", choices=FGD)
    arguments = parser.parse_args()
    machines, policy, means = openb.rows(arguments.folder, openb.NODES_FILE), POLICY.read_text(), {}
    for name in [arguments.only] if arguments.only else FGD:
        trace = openb.rows(arguments.folder, f"openb_pod_list_{name}.csv")
        shares = [allocated(machines, trace, policy, seed) for seed in range(arguments.seeds)]
        means[name], each = statistics.mean(shares), " ".join(f"{e:.2f}" for e in shares)
        print(f"{name}: {means[name]:.2f}% against {FGD[name]:.2f}% ({each})", flush=True)
    lead = statistics.mean(means[name] - FGD[name] for name in means)
    print(f"The mean is {lead:.2f} points above FGD's.")
    return means.get("default", 100) < LEAST_ON_DEFAULT or (lead < LEAST_LEAD and len(means) > 1)


if __name__ == "__main__":
    sys.exit(main())
