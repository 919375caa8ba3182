"""The defaults that `simulate` applies, against those of the real API server."""

import json

from policysched._manifests import load_cluster
from policysched._model import KINDS
from tests.support.api import wait_for
from tests.support.objects import container, pod, priority_class
from tests.support.offline import NOW, write


def limited(name, limits, requests=None, **fields):
    return container(name, **fields) | {"resources": {"limits": limits, "requests": requests or {}}}


def with_spec(name, **spec):
    each = pod(name, labels={"app": "web", "track": "canary"})
    each["spec"] |= spec
    return each


SELECTING = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "zone"}
TERM = SELECTING | {"mismatchLabelKeys": ["track", "absent"]}
SPREAD = SELECTING | {"matchLabelKeys": ["track"], "maxSkew": 1}
CLASSES = [
    priority_class("usual", 5, globalDefault=True),
    priority_class("polite", 9, preemptionPolicy="Never"),
]
PODS = [
    with_spec("polite", priorityClassName="polite"),
    with_spec("system", priorityClassName="system-cluster-critical"),
    with_spec("tolerant", tolerations=[{"operator": "Exists", "effect": "NoExecute"}]),
    with_spec(
        "limits",
        containers=[limited("a", {"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": 1}, {"cpu": 1})],
        initContainers=[limited("b", {"memory": "3Gi"})],
    ),
    with_spec(
        "pod-level",
        resources={"limits": {"cpu": "8", "memory": "4Gi"}},
        containers=[container("a", {"cpu": "1"})],
        initContainers=[
            container("sidecar", {"cpu": "250m"}, restartPolicy="Always"),
            container("setup", {"cpu": "2"}),
        ],
    ),
    with_spec("host", hostNetwork=True, containers=[container("a", ports=[{"containerPort": 80}])]),
    with_spec(
        "label-keys",
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}},
        topologySpreadConstraints=[SPREAD | {"whenUnsatisfiable": "DoNotSchedule"}],
    ),
]


def test_offline_pods_get_the_defaults_that_the_api_server_gives(cluster, api, tmp_path):
    api.create_all(CLASSES)
    wait_for(lambda: _admitted_priority(api) == 5, "admission to see the default class")
    live = {}
    for each in PODS:
        # The test control plane runs without the admission plugin that fills this in.
        created = api.create(each | {"spec": each["spec"] | {"serviceAccountName": "default"}})
        live[each["metadata"]["name"]] = KINDS["Pod"].decode(json.dumps(created).encode()).spec

    assert _specs(write(tmp_path, *CLASSES, *PODS)) == live
    for output in ("yaml", "json"):
        dump = cluster.kubectl("get", "pods,priorityclasses,namespaces,services", "-o", output)
        assert _specs(write(tmp_path, dump)) == live


def _admitted_priority(api):
    return api.request("POST", api.path("Pod"), pod("probe"), dryRun="All")["spec"]["priority"]


def _specs(path):
    loaded = load_cluster([path], NOW)
    assert [each for each in loaded.warnings if "there is no Node" not in each] == []
    return {each.name: each.spec for each in loaded.objects if each.kind == "Pod"}
