"""An imported profile gives each node the total that kube-scheduler gives it."""

import itertools
import json
import re

import numpy as np
import yaml

from policysched._files import Source
from policysched._importer import import_configuration
from tests.support import objects
from tests.support.api import wait_for
from tests.support.compiled import Twin, bundle_of

PROFILES = yaml.safe_load("""
- schedulerName: most
  pluginConfig:
    - name: NodeResourcesFit
      args:
        scoringStrategy:
          type: MostAllocated
          resources: &resources
            - {name: cpu, weight: 3}
            - {name: memory}
            - {name: nvidia.com/gpu, weight: 5}
            - {name: ephemeral-storage, weight: 2}
            - {name: pods}
- schedulerName: least
  pluginConfig:
    - name: NodeResourcesFit
      args: {scoringStrategy: {type: LeastAllocated, resources: *resources}}
- schedulerName: ratio
  pluginConfig:
    - name: NodeResourcesFit
      args:
        scoringStrategy:
          type: RequestedToCapacityRatio
          resources: *resources
          requestedToCapacityRatio:
            shape:
              - {utilization: 15, score: 0}
              - {utilization: 48, score: 10}
              - {utilization: 90, score: 3}
- schedulerName: weights
  plugins:
    multiPoint:
      enabled: [{name: TaintToleration}, {name: NodeAffinity, weight: 9}]
      disabled: [{name: NodeResourcesBalancedAllocation}]
    score:
      enabled: [{name: NodeAffinity, weight: 4}, {name: NodeResourcesFit, weight: 7}]
- schedulerName: added
  plugins:
    score: {disabled: [{name: "*"}], enabled: [{name: NodeAffinity, weight: 3}]}
  pluginConfig:
    - name: NodeAffinity
      args:
        addedAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: rank, operator: Gt, values: ["1"]}
                  - {key: absent, operator: NotIn, values: [a, b]}
                  - {key: absent, operator: DoesNotExist}
              - matchFields: [{key: metadata.name, operator: In, values: [node-0]}]
              - {}
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 70, preference: {matchExpressions: [{key: zone, operator: In, values: [a]}]}}
            - {weight: 20, preference: {matchExpressions: [{key: zone, operator: In, values: [b]}]}}
            - weight: 7
              preference: {matchExpressions: [{key: rank, operator: Lt, values: ["4"]}]}
""")
SIZES = [(4, 16, 0), (8, 8, 4), (16, 64, 8), (3, 7, 2), (32, 48, 0), (6, 24, 1)]
PREFERS_ZONE_B = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {
                "weight": 5,
                "preference": {
                    "matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]
                },
            }
        ]
    }
}


def small_cluster():
    for rank, (cpu, memory, gpu) in enumerate(SIZES):
        name = f"node-{rank}"
        yield objects.node(
            name,
            str(cpu),
            f"{memory}Gi",
            gpu or None,
            resources={"ephemeral-storage": "10G" if rank % 2 else None},
            labels={"rank": str(rank), "zone": "abc"[rank % 3]},
            taints=["old=yes:PreferNoSchedule"] * (rank == 2),
        )
        yield objects.pod(f"load-{rank}", f"{300 + rank * 450}m", f"{rank + 1}Gi", node=name)


def totals(bundle, twin, pod):
    """The value of the profile's one `prefer` on each feasible node."""
    attempt = twin.attempt(pod)
    rules = bundle.rules_for(attempt)
    feasible = np.zeros(attempt.nodes.size, bool)
    feasible[[attempt.nodes.row_of[name] for name in twin.world.nodes]] = True
    for rule in rules.filters:
        for verdict in rule.verdicts(attempt):
            feasible &= verdict.passes
    [total] = rules.prefers
    values, fits = twin.by_node(total.values(attempt, feasible)), twin.by_node(feasible)
    return {node: value for node, value in values.items() if fits[node]}


def test_imported_profiles_give_the_totals_of_kube_scheduler(cluster):
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config["profiles"] = PROFILES
    bundle = bundle_of(import_configuration(Source("c.json", json.dumps(config))).text)
    world = list(small_cluster())
    for manifest in world:
        cluster.api.create(manifest)
    twin = Twin(*world)
    scheduler = cluster.start_kube_scheduler(config, ["--vmodule=schedule_one=10"])
    api = cluster.api

    for profile, gpu in itertools.product(PROFILES, (1, None)):
        scheduler_name = profile["schedulerName"]
        name = f"{scheduler_name}-{gpu or 0}"
        own = {"affinity": PREFERS_ZONE_B} if scheduler_name == "weights" else {}
        pod = objects.pod(name, "250m", "300Mi", gpu, scheduler=scheduler_name, **own)
        ours = totals(bundle, twin, pod)
        api.create(pod)
        node = wait_for(lambda name=name: api.node_of(name), f"{name} to be bound", timeout=120)
        line = rf'final score for pod" pod="default/{name}" node="(.+?)" score=(\d+)'
        assert ours == {node: int(total) for node, total in re.findall(line, scheduler.log)}, name
        twin.put(pod | {"spec": pod["spec"] | {"nodeName": node}})
