"""Gangs on a real API server: as each convention declares them, and as a real Job makes them."""

import pytest

from tests.support.binaries import ROOT
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import SCHEDULER_NAME, configmap, gang, manifest, node, pod
from tests.support.scheduler import Scheduler

PLUGINS = "scheduling.x-k8s.io/v1alpha1"
VOLCANO = "scheduling.volcano.sh/v1beta1"
OPT_IN = {"older": "scheduling.sigs.k8s.io/v1alpha1", "kai": "scheduling.run.ai/v2alpha2"}
SIGS, KOORDINATOR = "pod-group.scheduling.sigs.k8s.io", "gang.scheduling.koordinator.sh"
RACK = "example.com/rack"
SIZED_ON_THE_POD = {
    "plain": {"labels": gang("plain", 2)},
    "sigs": {"labels": {f"{SIGS}/name": "sigs", f"{SIGS}/min-available": "2"}},
    "koord": {"annotations": {f"{KOORDINATOR}/name": "koord", f"{KOORDINATOR}/min-available": "2"}},
    "kueue": {
        "labels": {"kueue.x-k8s.io/pod-group-name": "kueue"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    },
}
SIZED_BY_A_GROUP = {
    "plugins": {"labels": {"scheduling.x-k8s.io/pod-group": "plugins"}},
    "volcano": {"annotations": {"scheduling.k8s.io/group-name": "volcano"}},
    "older": {"labels": {SIGS: "older"}},
    "kai": {"annotations": {"pod-group-name": "kai"}},
}


@pytest.fixture(autouse=True)
def policies(api):
    api.create(configmap({"racks.pol": f'policy close {{ gang within "{RACK}", "*" }}'}))


def definition(api_version, kind, status_subresource=False):
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    served["schema"] = {"openAPIV3Schema": schema}
    served["subresources"] = {"status": {}} if status_subresource else {}
    spec = {"group": group, "scope": "Namespaced", "versions": [served]}
    spec["names"] = {"kind": kind, "plural": plural}
    name = f"{plural}.{group}"
    made = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
    made["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    return made


def custom(api_version, kind, name, **spec):
    return manifest(api_version, kind, name, namespace="default", spec=spec)


def volcano_group(name, owner=None, **fields):
    group = custom(VOLCANO, "PodGroup", name, minMember=2) | fields
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        group["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return group


def phases(api):
    groups = api.list(f"{VOLCANO}/PodGroup")
    return {each["metadata"]["name"]: each.get("status", {}).get("phase") for each in groups}


def test_every_convention_makes_a_gang_though_its_crd_and_group_come_last(cluster, api):
    conventions = SIZED_ON_THE_POD | SIZED_BY_A_GROUP
    api.create(node("n"))
    api.create_all([pod(f"{name}-0", **marks) for name, marks in conventions.items()])
    scheduler = Scheduler(cluster)
    for name in SIZED_BY_A_GROUP:
        scheduler.wait_until_waiting(f"{name}-0", f"'{name}' does not exist")

    cluster.kubectl(
        "apply", "--kustomize", ROOT / "deploy" / "podgroup-crd", "--warnings-as-errors"
    )
    api.create_all([definition(each, "PodGroup") for each in (VOLCANO, *OPT_IN.values())])
    api.create_all([custom(each, "PodGroup", name, minMember=2) for name, each in OPT_IN.items()])
    resources = {"cpu": 2, "memory": "1Gi", "nvidia.com/gpu": "0"}
    spec = {"minMember": 2, "minResources": resources, "scheduleTimeoutSeconds": 60}
    status = {"phase": "Pending", "scheduleStartTime": None}
    group = custom(PLUGINS, "PodGroup", "plugins", **spec) | {"status": status}
    assert api.create(group)["spec"] == spec
    running = {"status": {"phase": "Running", "running": 2}}
    written = api.patch(f"{PLUGINS}/PodGroup", "plugins", running, subresource="status")
    assert written["status"] == running["status"]
    topology = {"mode": "hard", "highestTierAllowed": 1}
    api.create(custom(VOLCANO, "PodGroup", "volcano", minMember=2, networkTopology=topology))

    scheduler.wait_until_waiting("volcano-0", "sets spec.networkTopology.highestTierAllowed, which")
    api.patch(f"{VOLCANO}/PodGroup", "volcano", {"spec": {"networkTopology": {"mode": "soft"}}})
    for name in conventions:
        condition = scheduler.wait_until_waiting(f"{name}-0", f"gang default/{name} is waiting")
        assert condition["reason"] == "WaitingForGang"
        assert condition["message"].endswith("1 of 2 exist")
    assert set(api.placements().values()) == {None}

    api.create_all([pod(f"{name}-1", **marks) for name, marks in conventions.items()])
    scheduler.wait_for(lambda: set(api.placements().values()) == {"n"}, "every gang to start")


def test_a_gang_whose_group_rbac_forbids_waits_and_names_the_right(cluster, api):
    api.create_all([node("n"), definition(OPT_IN["kai"], "PodGroup")])
    api.create(custom(OPT_IN["kai"], "PodGroup", "kai", minMember=4))
    rules = api.get("ClusterRole", "policysched")["rules"]
    fewer = [rule for rule in rules if "scheduling.run.ai" not in rule["apiGroups"]]
    api.patch("ClusterRole", "policysched", {"rules": fewer})
    api.create(pod("small", **SIZED_BY_A_GROUP["kai"]))
    api.create(pod("large", "99", **SIZED_BY_A_GROUP["kai"]))
    scheduler = Scheduler(cluster)
    right = 'cannot list resource "podgroups" in API group "scheduling.run.ai"'
    for name in ("small", "large"):
        scheduler.wait_until_waiting(name, right)
    assert set(api.placements().values()) == {None}

    api.patch("ClusterRole", "policysched", {"rules": rules})
    scheduler.wait_until_waiting("large", "2 of 4 exist")


def test_a_job_is_a_gang_by_volcanos_annotation_before_its_pods_are_marked(cluster, api):
    api.create(node("a"))
    cluster.start_controllers(["job"])
    scheduler = Scheduler(cluster)
    scheduler.wait_for_log("ready: scheduling")
    template = {"spec": pod("member", "4", restartPolicy="Never")["spec"]}
    job = custom("batch/v1", "Job", "train", parallelism=2, template=template)
    job["metadata"]["annotations"] = {"scheduling.volcano.sh/group-min-member": "2"}
    api.create(job)
    for name in scheduler.wait_for(lambda: len(now := api.placements()) == 2 and now, "two pods"):
        scheduler.wait_until_waiting(name, "2 are needed and 1 would fit")
    api.create(node("b"))
    scheduler.wait_for(lambda: set(api.placements().values()) == {"a", "b"}, "both to start")


def test_only_the_volcano_groups_of_our_jobs_are_admitted_and_a_refusal_is_retried(cluster, api):
    volcano_job, torch_job = ("batch.volcano.sh/v1alpha1", "Job"), ("kubeflow.org/v1", "PyTorchJob")
    api.create_all([definition(*kind) for kind in (volcano_job, torch_job, (VOLCANO, "PodGroup"))])
    replicas = {"Worker": {"template": {"spec": {"schedulerName": SCHEDULER_NAME}}}}
    ours = api.create(custom(*volcano_job, "ours", schedulerName=SCHEDULER_NAME))
    theirs = api.create(custom(*volcano_job, "theirs", schedulerName="volcano"))
    torch = api.create(custom(*torch_job, "torch", pytorchReplicaSpecs=replicas))
    pending = {"status": {"phase": "Pending"}}
    left_alone = [
        volcano_group("theirs", theirs, **pending),
        volcano_group("unowned"),
        volcano_group("orphan", ours | {"metadata": {"name": "gone", "uid": "1"}}),
        volcano_group("namesake", ours | {"metadata": {"name": "ours", "uid": "2"}}),
        volcano_group("running", ours, status={"phase": "Running"}),
    ]
    api.create_all(left_alone)
    expected = phases(api)
    rules = api.get("ClusterRole", "policysched")["rules"]
    fewer = [rule for rule in rules if "podgroups/status" not in rule["resources"]]
    api.patch("ClusterRole", "policysched", {"rules": fewer})
    scheduler = Scheduler(cluster)
    scheduler.wait_for_log("ready: scheduling")

    api.create(volcano_group("ours", ours, **pending))
    scheduler.wait_for_log("cannot admit Volcano PodGroup default/ours, and will keep trying")
    api.patch("ClusterRole", "policysched", {"rules": rules})
    api.create(volcano_group("torch", torch))

    expected |= {"ours": "Inqueue", "torch": "Inqueue"}
    scheduler.wait_for(lambda: phases(api) == expected, lambda: f"{phases(api)} to be {expected}")


def test_named_volcano_we_admit_every_group_but_not_before_we_can_schedule(cluster, api):
    api.create(definition(VOLCANO, "PodGroup", status_subresource=True))
    api.create(volcano_group("unowned"))
    api.apply(configmap({"racks.pol": "policy {"}))
    scheduler = Scheduler(cluster, "--scheduler-name", "volcano")
    scheduler.wait_for_log("racks.pol")
    assert phases(api) == {"unowned": None}

    api.apply(configmap({"racks.pol": "policy none {}"}))
    scheduler.wait_for_log("PodGroup default/unowned is now Inqueue")
    assert phases(api) == {"unowned": "Inqueue"}
    assert scheduler.log.index("ready: scheduling") < scheduler.log.index("is now Inqueue")


def test_an_indexed_job_runs_in_one_rack_and_its_replacements_return_there(cluster, api):
    def rack(name, size):
        return [node(f"{name}-{i}", labels={RACK: name}) for i in range(size)]

    def members():
        return {
            each["metadata"]["name"]: each["spec"].get("nodeName", "").partition("-")[0]
            for each in api.list("Pod", labelSelector="job-name=train")
            if each["status"]["phase"] != "Failed" and "deletionTimestamp" not in each["metadata"]
        }

    def racks_without(gone=None):
        def placed():
            now = members()
            return len(now) == 3 and gone not in now and all(now.values()) and set(now.values())

        return scheduler.wait_for(placed, "three members to be bound")

    # For one pod alone, `tight` is the closest fit and `vast` the emptiest.
    api.create_all([*rack("tight", 1), *rack("home", 6), *rack("vast", 9)])
    cluster.start_controllers(["job"])
    scheduler = Scheduler(cluster)
    template = pod("member", "4", restartPolicy="Never")
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 3}
    spec["template"] = {"metadata": {"labels": gang("train", 3)}, "spec": template["spec"]}
    api.create(custom("batch/v1", "Job", "train", **spec))
    assert racks_without() == {"home"}

    # The controller's back-off runs from when a pod stopped, so these stopped long ago.
    stopped = {"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    failed, deleted, _ = members()
    status = {"phase": "Failed", "conditions": [stopped]}
    api.patch("Pod", failed, {"status": status}, subresource="status")
    assert racks_without(failed) == {"home"}

    api.patch("Pod", deleted, {"status": {"conditions": [stopped]}}, subresource="status")
    api.delete("Pod", deleted)
    assert racks_without(deleted) == {"home"}

    scheduler.wait_for(lambda: not api.get("Pod", deleted), "the deleted member to free its node")
    api.create(pod("stranger", "4"))
    assert scheduler.wait_until_bound("stranger") == "tight-0"


def test_a_gang_preempts_a_whole_gang_and_only_once_it_is_complete(cluster, api):
    api.create_all([node(name) for name in "abc"])
    scheduler = Scheduler(cluster)
    low = [f"low-{i}" for i in range(3)]
    lingering = {"terminationGracePeriodSeconds": 600}
    api.create_all([pod(name, "4", labels=gang("low", 3), **lingering) for name in low])
    for name in low:
        scheduler.wait_until_bound(name)

    def terminating():
        everyone = [each["metadata"] for each in api.list("Pod")]
        return [each["name"] for each in everyone if "deletionTimestamp" in each]

    api.create(pod("high-0", "4", labels=gang("high", 2), priority=100))
    scheduler.wait_until_waiting("high-0", "1 of 2 exist")
    assert terminating() == []

    api.create(pod("high-1", "4", labels=gang("high", 2), priority=100))
    scheduler.wait_for(lambda: terminating() == low, "all three to be evicted for two")
    assert [api.node_of("high-0"), api.node_of("high-1")] == [None, None]

    for name in low:
        api.delete("Pod", name, gracePeriodSeconds=0)
    assert scheduler.wait_until_bound("high-0") != scheduler.wait_until_bound("high-1")
    assert_no_overcommit(api)
