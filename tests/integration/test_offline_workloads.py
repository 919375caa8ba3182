"""What `simulate` makes of workloads, against what the real controllers make."""

import json
import re

from msgspec.structs import replace

from policysched._manifests import Warnings, load_cluster
from policysched._manifests.defaults.objects import with_defaults
from policysched._manifests.read import read_manifests
from policysched._manifests.workloads.expand import expand_workloads
from policysched._model import KINDS
from tests.support.api import wait_for
from tests.support.objects import manifest, node, pod
from tests.support.offline import NOW, write
from tests.support.storage import claim

GENERATED = ("pod-template-hash", "controller-revision-hash", "controller-uid")
DATA = {"metadata": {"name": "data", "labels": {"tier": "hot"}}, "spec": claim("data")["spec"]}


def workload(kind, name, **spec):
    pod_spec = pod(name)["spec"] | {"serviceAccountName": "default"}
    pod_spec["containers"][0]["resources"] = {"limits": {"cpu": "2"}}
    metadata = {"labels": {"app": name}, "annotations": {"note": "kept"}}
    if kind == "Job":
        pod_spec["restartPolicy"] = "Never"
    if kind != "Job" or spec.get("manualSelector"):
        spec["selector"] = {"matchLabels": {"app": name}}
    spec["template"] = {"metadata": metadata, "spec": pod_spec}
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    return manifest(api_version, kind, name, namespace="default", spec=spec)


WORKLOADS = [
    workload("Deployment", "web", replicas=2),
    workload("ReplicaSet", "bare"),
    workload(
        "StatefulSet",
        "db",
        replicas=2,
        ordinals={"start": 3},
        podManagementPolicy="Parallel",
        volumeClaimTemplates=[DATA],
    ),
    workload("Job", "plain", parallelism=3, completions=2),
    workload("Job", "manual", manualSelector=True),
    workload("Job", "ranks", parallelism=2, completions=4, completionMode="Indexed"),
]


def comparable(pods):
    """All that scheduling reads, apart from generated suffixes, hashes and UIDs."""
    views = [
        (
            re.sub(r"(-\w{8,10})?-\w{5}$", "", each.name),
            sorted((k, "" if k.endswith(GENERATED) else v) for k, v in each.labels.items()),
            dict(each.annotations),
            replace(each.owner, uid="", name=each.owner.name.partition("-")[0]),
            each.mounts,
            each.spec,
        )
        for each in pods
    ]
    return sorted(views, key=lambda view: view[0])


def claims(bodies):
    return {each["metadata"]["name"]: (each["metadata"]["labels"], each["spec"]) for each in bodies}


def test_workloads_get_the_pods_and_claims_that_the_controllers_make(cluster, api, tmp_path):
    cluster.start_controllers(("deployment", "replicaset", "statefulset", "job"))
    api.create_all(WORKLOADS)
    path = write(tmp_path, *WORKLOADS)
    ours = [each for each in load_cluster([path], NOW).objects if each.kind == "Pod"]
    wait_for(lambda: len(api.list("Pod")) == 10, "the controllers to make their pods", timeout=90)
    theirs = [KINDS["Pod"].decode(json.dumps(each).encode()) for each in api.list("Pod")]
    assert comparable(ours) == comparable(theirs)

    written = list(read_manifests([path], Warnings(), lambda _: None))
    made = with_defaults(expand_workloads(written, Warnings()), Warnings())
    our_claims = claims(each.body for each in made if each.kind == "PersistentVolumeClaim")
    assert our_claims == claims(api.list("PersistentVolumeClaim"))

    for kinds in ("deploy,rs,sts,jobs,pods,pvc", "deploy,sts,jobs,pods"):
        dump = write(tmp_path, cluster.kubectl("get", kinds, "-o", "yaml"))
        again = [each.uid for each in load_cluster([dump], NOW).objects if each.kind == "Pod"]
        assert sorted(again) == sorted(each.uid for each in theirs)


def test_daemon_sets_get_the_pods_that_the_controller_makes_and_a_dump_holds_them(
    cluster, api, tmp_path
):
    def tainted(name, effect):
        made = node(name, labels={"pool": "gpu"})
        return made | {"spec": {"taints": [{"key": name, "effect": effect}]}}

    def daemon_set(name, **pod_spec):
        made = workload("DaemonSet", name)
        made["spec"]["template"]["spec"] |= pod_spec
        return made

    nodes = [node("plain"), tainted("hard", "NoSchedule"), tainted("soft", "PreferNoSchedule")]
    nodes.append(node("cordoned") | {"spec": {"unschedulable": True}})
    in_pool = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [in_pool]}}
    daemons = [
        daemon_set("logs", hostNetwork=True),
        daemon_set("driver", nodeSelector={"pool": "gpu"}, tolerations=[{"operator": "Exists"}]),
        daemon_set("probe", affinity={"nodeAffinity": required}),
    ]
    api.create_all([*nodes, *daemons])
    cluster.start_controllers(("daemonset",))
    wait_for(lambda: len(api.list("Pod")) == 6, "the controller to make its pods", timeout=90)
    theirs = [KINDS["Pod"].decode(json.dumps(each).encode()) for each in api.list("Pod")]
    loaded = load_cluster([write(tmp_path, *nodes, *daemons)], NOW)
    ours = [each for each in loaded.objects if each.kind == "Pod"]
    assert sorted(comparable(ours), key=str) == sorted(comparable(theirs), key=str)

    def dumped(name, *flags):
        cluster.kubectl("cluster-info", "dump", f"--output-directory={tmp_path / name}", *flags)
        loaded = load_cluster([str(tmp_path / name)], NOW)
        uids = sorted(each.uid for each in loaded.objects if each.kind == "Pod")
        assert uids == sorted(each.uid for each in theirs)
        return loaded.warnings

    assert dumped("json", "--all-namespaces") == dumped("yaml", "-A", "-o", "yaml") == []
    [warning] = dumped("some")
    assert warning.endswith("take it with --all-namespaces")
