"""Binding volumes, with the real volume controller. The tests play the provisioner."""

import signal

import pytest

from tests.support.binaries import ROOT
from tests.support.objects import configmap, container, gang, manifest, node, pod
from tests.support.scheduler import Scheduler
from tests.support.storage import DRIVER, SELECTED_NODE, claim, storage_class, user, volume

CLAIM = "PersistentVolumeClaim"


@pytest.fixture
def scheduler(cluster, api):
    api.create(configmap({"memory.pol": (ROOT / "policies" / "memory.pol").read_text()}))
    api.create_all([node("a"), node("b"), storage_class(), storage_class("fast", DRIVER)])
    cluster.start_controllers(("statefulset", "persistentvolume-binder", "ephemeral-volume"))
    return Scheduler(cluster)


def selected_node(api, name):
    return api.get(CLAIM, name)["metadata"].get("annotations", {}).get(SELECTED_NODE)


def wait_until_told(scheduler, api, name, text):
    scheduler.wait_for(lambda: any(text in each["message"] for each in api.events(name)), text)


def wait_until_asked(scheduler, api, name):
    return scheduler.wait_for(lambda: selected_node(api, name), f"a node for claim {name}")


def provision(api, name, on):
    uid = api.get(CLAIM, name)["metadata"]["uid"]
    reference = {"namespace": "default", "name": name, "uid": uid}
    api.create(volume(f"for-{name}", of="fast", on=on, claimRef=reference))


def fail_to_provision(api, name):
    api.patch(CLAIM, name, {"metadata": {"annotations": {SELECTED_NODE: None}}})


def test_a_stateful_set_binds_local_volumes_and_its_pods_return_to_them(scheduler, api):
    homes = {"a-1": "a", "b-1": "b", "b-2": "b", "b-3": "b"}
    api.create_all([volume(name, on=home) for name, home in homes.items()])
    labels = {"app": "db"}
    pod_spec = pod("any")["spec"] | {"containers": [container("main")]}
    spec = {
        "replicas": 4,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod_spec},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}],
    }
    api.create(manifest("apps/v1", "StatefulSet", "db", namespace="default", spec=spec))

    def all_placed():
        placements = api.placements()
        return len(placements) == 4 and all(placements.values()) and placements

    placements = scheduler.wait_for(all_placed, "four pods to be bound")
    volumes = {name: api.get(CLAIM, f"data-{name}")["spec"]["volumeName"] for name in placements}
    assert sorted(volumes.values()) == sorted(homes)
    assert placements == {name: homes[each] for name, each in volumes.items()}
    annotations = api.get("PersistentVolume", "a-1")["metadata"]["annotations"]
    assert annotations["pv.kubernetes.io/bound-by-controller"] == "yes"

    api.delete("Pod", "db-0")
    assert scheduler.wait_for(all_placed, "db-0 to come back") == placements


def test_a_pod_is_bound_only_once_provisioning_has_put_a_volume_within_its_reach(scheduler, api):
    scratch = {"volumeClaimTemplate": {"spec": claim("any", of="fast")["spec"]}}
    api.create(pod("p", volumes=[{"name": "scratch", "ephemeral": scratch}]))
    scheduler.wait_for(lambda: api.get(CLAIM, "p-scratch"), "the ephemeral claim")
    first = wait_until_asked(scheduler, api, "p-scratch")
    fail_to_provision(api, "p-scratch")
    scheduler.wait_for_log(f"provisioning failed for claim default/p-scratch on node {first}")

    second = wait_until_asked(scheduler, api, "p-scratch")
    assert api.node_of("p") is None
    elsewhere = "a" if second == "b" else "b"
    provision(api, "p-scratch", on=elsewhere)
    assert scheduler.wait_until_bound("p") == elsewhere
    assert f"volume for-p-scratch cannot be used on node {second}" in scheduler.log


def test_pods_that_wait_for_volumes_say_so_and_hold_up_neither_others_nor_shutdown(scheduler, api):
    names = [f"slow-{i}" for i in range(40)]  # more than there are bind workers
    api.create_all([claim(name, of="fast") for name in names])
    api.create_all([user(name, name) for name in names])
    nodes = {name: wait_until_asked(scheduler, api, name) for name in names}
    api.create(pod("plain"))
    provision(api, "slow-7", on=nodes["slow-7"])
    assert scheduler.wait_until_bound("slow-7") == nodes["slow-7"]
    scheduler.wait_until_bound("plain")
    condition = scheduler.wait_until_waiting("slow-0", "until claim default/slow-0 is bound")
    assert condition["reason"] == "WaitingForVolumes"
    assert {name for name, bound in api.placements().items() if bound} == {"plain", "slow-7"}

    api.delete("Node", nodes["slow-0"])
    scheduler.wait_for_log(f"slow-0 waits: binding volumes failed: node {nodes['slow-0']} was")
    scheduler.send_signal(signal.SIGTERM)
    assert scheduler.wait(timeout=10) == 0


def test_no_member_of_a_gang_is_bound_until_all_its_volumes_are(scheduler, api):
    api.create_all([claim(name, of="fast") for name in "pq"])
    api.create_all([user(name, name, labels=gang("g", 3)) for name in "pq"])
    api.create(pod("diskless", labels=gang("g", 3)))
    provision(api, "p", on=wait_until_asked(scheduler, api, "p"))
    wait_until_asked(scheduler, api, "q")
    scheduler.wait_for(lambda: api.get(CLAIM, "p")["status"]["phase"] == "Bound", "p's volume")
    fail_to_provision(api, "q")
    for name in ("p", "q", "diskless"):
        wait_until_told(scheduler, api, name, "binding volumes failed: provisioning failed")
    assert scheduler.log.count("waits: binding volumes failed: provisioning failed") == 1

    home = wait_until_asked(scheduler, api, "q")
    api.create(pod("spare", labels=gang("g", 3)))
    api.create(pod("witness"))
    scheduler.wait_until_bound("witness")
    api.delete("Pod", "diskless")
    wait_until_told(
        scheduler, api, "spare", "binding volumes failed: pod default/diskless no longer"
    )
    assert [name for name, bound in api.placements().items() if bound] == ["witness"]

    provision(api, "q", on=home)
    scheduler.wait_for(lambda: all(api.placements().values()), "the whole gang to be bound")
    assert api.node_of("q") == home
