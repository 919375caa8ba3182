"""What an autoscaler reads: the reasons of waiting pods, and the annotations of held nodes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.api import ApiError, wait_for
from tests.support.binaries import ROOT
from tests.support.helm import helm
from tests.support.kubelet import Container
from tests.support.objects import configmap, gang, manifest, node, pod
from tests.support.scheduler import Scheduler

CLUSTER_AUTOSCALER = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
KARPENTER, MARK = "karpenter.sh/do-not-disrupt", "policysched.io/held"
POLICY = "queue default { limit cpu 16 }  policy teams { queue by pod.namespace }"
THEIRS = {"a": {}, "b": {KARPENTER: "true"}, "c": {CLUSTER_AUTOSCALER: "false"}}


def annotations(api):
    found = (each["metadata"] for each in api.list("Node"))
    return {each["name"]: each.get("annotations", {}) for each in found}


def marked(api):
    return {name for name, found in annotations(api).items() if MARK in found}


def create_gang_that_must_hold(api, **fields):
    api.create_all(node(name, annotations=theirs) for name, theirs in THEIRS.items())
    api.create(pod("in-the-way", "1", node="a", scheduler="other", priority=9))
    api.create_all(pod(f"g{i}", "4", labels=gang("g", 3), **fields) for i in range(3))


def test_held_nodes_are_kept_through_a_crash_and_given_back_as_they_were(cluster, api):
    def reasons():
        found = {e: api.scheduled_condition(e) or {} for e in ("g0", "g1", "g2", "p0", "p1")}
        return [each.get("reason") for each in found.values()]

    api.create(configmap({"a.pol": POLICY}))
    create_gang_that_must_hold(api)
    for name in ("p0", "p1"):
        api.create(pod(name, "4", nodeSelector={"size": "large"}))
    first = Scheduler(cluster, "--hold-after", "1s")
    first.wait_for(lambda: marked(api) == {"a", "b", "c"}, "the held nodes to be marked")

    for name, found in annotations(api).items():
        del found[MARK]
        assert found == {CLUSTER_AUTOSCALER: "true", KARPENTER: "true"} | THEIRS[name]
    assert reasons() == ["Unschedulable"] * 4 + ["RefusedByPolicy"]
    assert not any(each["status"].get("nominatedNodeName") for each in api.list("Pod"))

    first.kill()
    pinned = manifest("v1", "Node", "c", annotations={KARPENTER: "true"})
    api.apply(pinned)  # the operator comes to want the same as we do
    stale = annotations(api)["a"]
    api.create(node("d", "0", annotations=stale))
    second = Scheduler(cluster, "--hold-after", "1h")  # so it has no hold of its own yet
    second.wait_for(lambda: "d" not in marked(api), "the mark that no job needs to go")
    assert marked(api) == {"a", "b", "c"}

    api.delete("Pod", "in-the-way")
    second.wait_until_bound("g0")
    second.wait_for(lambda: not marked(api), "the marks to go")
    assert annotations(api) == THEIRS | {"c": THEIRS["c"] | {KARPENTER: "true"}, "d": {}}
    api.delete("Pod", "p0")
    second.wait_for(lambda: api.scheduled_condition("p1")["reason"] == "Unschedulable", "its turn")


def test_a_leader_leaves_its_marks_to_the_standby_and_a_lone_scheduler_takes_them_off(cluster, api):
    api.create(configmap({"a.pol": "policy p {}"}))
    create_gang_that_must_hold(api)
    leader = Scheduler(cluster, "--hold-after", "1s", "--leader-elect")
    leader.wait_for(lambda: len(marked(api)) == 3, "the held nodes to be marked")
    assert leader.stop() == 0
    assert len(marked(api)) == 3

    alone = Scheduler(cluster, "--hold-after", "1s")
    alone.wait_for_log("ready: scheduling")
    assert alone.stop() == 0
    assert annotations(api) == THEIRS

    ours = cluster.api_for(cluster.scheduler_token)
    for change in (
        {"spec": {"unschedulable": True}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"annotations": {"a": "b"}}},
    ):
        with pytest.raises(ApiError, match="the scheduler may not change this"):
            ours.patch("Node", "a", change)


def test_uninstalling_the_chart_cleans_up_after_a_scheduler_that_was_killed(cluster, api):
    def views():
        return api.list("ConfigMap", labelSelector="policysched.io/queues")

    programs = Path(sys.executable).parent
    values = {"policies": {"a.pol": POLICY}, "extraArgs": ["--hold-after=1s"]}
    helm(cluster, "install", "placer", ROOT / "deploy" / "chart", "-ndefault", values=values)
    create_gang_that_must_hold(api, scheduler="placer")
    scheduler = Container(cluster, api.get("Deployment", "placer"), programs)
    scheduler.wait_for(lambda: len(marked(api)) == 3 and views(), "the marks and the view")
    scheduler.kill()
    api.create(configmap({}, "placer-policies-pace", "default"))

    with ThreadPoolExecutor(1) as thread:
        uninstall = thread.submit(helm, cluster, "uninstall", "placer", "-ndefault", "--timeout=1m")
        job = wait_for(lambda: api.get("Job", "placer-cleanup"), "the hook")
        cleanup = Container(cluster, job, programs)
        assert cleanup.wait() == 0, cleanup.log
        ended = [{"type": e, "status": "True"} for e in ("SuccessCriteriaMet", "Complete")]
        times = dict.fromkeys(("startTime", "completionTime"), job["metadata"]["creationTimestamp"])
        status = {"succeeded": 1, "conditions": ended, **times}
        api.patch("Job", "placer-cleanup", {"status": status}, subresource="status")
        uninstall.result()

    assert "Unmarked 3 nodes, and deleted 1 view of queues." in cleanup.log
    assert (annotations(api), views()) == (THEIRS, [])
    assert api.get("ConfigMap", "placer-policies-pace") is None
    assert api.get("ClusterRole", "placer-cleanup") is None
