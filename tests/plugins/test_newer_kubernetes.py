"""What Kubernetes 1.35 to 1.37 added. The pinned API server has none of it, so this is offline."""

import pytest

from policysched._manifests.snapshot import trimmed
from tests.support.objects import container, manifest, node, pod
from tests.support.storage import DRIVER, attach_limit, bound_pair, claim, storage_class, user
from tests.support.workbench import Workbench
from tests.support.world import World, decode


def in_snapshot(body):
    return trimmed(body["apiVersion"], body["kind"], body)


def held(actual, allocated):
    return {"resources": {"requests": actual}, "allocatedResources": allocated}


def resizing(asked, actual, allocated, reason="", **spec):
    each = pod("resizing", node="n", **spec)
    each["spec"]["resources"] = {"requests": {"cpu": asked}}
    pending = [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else []
    each["status"] = held({"cpu": actual}, {"cpu": allocated}) | {"conditions": pending}
    return each


@pytest.mark.parametrize(
    ("asked", "actual", "allocated", "reason", "millicores"),
    [
        (1, 4, 4, "", 4000),
        (1, 4, 1, "", 4000),
        (1, 1, 1, "", 1000),
        (1, 1, 3, "", 3000),
        (3, 1, 1, "Deferred", 3000),
        (64, 1, 2, "Infeasible", 2000),
    ],
)
def test_a_pod_level_resize_holds_the_most_it_may_use(asked, actual, allocated, reason, millicores):
    each = resizing(asked, actual, allocated, reason)
    assert decode(each).requests == decode(in_snapshot(each)).requests == {"cpu": millicores}


def test_a_pod_level_status_adds_to_overhead_and_leaves_other_resources_to_the_containers():
    each = resizing(1, 2, 2, memory="100", gpu=1, overhead={"cpu": "250m"})
    each["status"]["allocatedResources"] |= {"memory": "900", "nvidia.com/gpu": "1"}
    assert decode(each).requests == {"cpu": 2250, "memory": 100, "nvidia.com/gpu": 1}


def test_the_room_of_a_shrinking_pod_is_free_only_once_its_status_says_so():
    world = World(node("n"), resizing(1, 4, 1), pod("p", "3")).run()
    assert "1 Insufficient cpu" in world.waits["p"].message
    assert world.update("resizing", status=held({"cpu": 1}, {"cpu": 1})).run().node_of("p") == "n"


def test_an_infeasible_growth_does_not_close_the_node():
    assert World(node("n"), resizing(64, 1, 1, "Infeasible"), pod("p", "3")).run().node_of("p")


@pytest.mark.parametrize(("asked", "reason"), [(1, ""), (64, "Infeasible")])
def test_an_ordinary_init_container_is_resized_too(asked, reason):
    each = pod("p", node="n", initContainers=[container("setup", {"cpu": asked})])
    each["status"] = {
        "initContainerStatuses": [{"name": "setup"} | held({"cpu": 2}, {"cpu": 2})],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    assert decode(each).requests == {"cpu": 2000}


def restarting(action):
    rule = {"action": action, "exitCodes": {"operator": "In", "values": [42]}}
    return [container("c", restartPolicy="Never", restartPolicyRules=[rule])]


def mounting(**fields):
    return [container("c", volumeMounts=[{"name": "v", "mountPath": "/v", **fields}])]


def declaring(name, *features):
    each = node(name)
    each["status"]["declaredFeatures"] = list(features)
    return each


RESTART_ALL = "RestartAllContainersOnContainerExits"


@pytest.mark.parametrize(
    ("spec", "feature"),
    [
        ({"containers": restarting("RestartAllContainers")}, RESTART_ALL),
        ({"initContainers": restarting("RestartAllContainers")}, RESTART_ALL),
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
        ({"containers": mounting(bindMountOptions=["noexec"])}, "VolumeBindMountOptions"),
    ],
)
@pytest.mark.parametrize("stored", [dict, in_snapshot])
def test_a_pod_waits_until_a_node_declares_the_feature_that_it_needs(spec, feature, stored):
    world = World(node("a"), stored(declaring("b", "Other")), stored(pod("p", **spec))).run()
    assert world.waits["p"].message == (
        "0/2 nodes are available: 2 node(s) didn't match Pod's required features. "
        "preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling."
    )
    assert world.add(declaring("a", "Other")).run().attempts == 0
    assert world.add(stored(declaring("b", "Other", feature))).run().node_of("p") == "b"


@pytest.mark.parametrize(
    "spec",
    [
        {"containers": restarting("Restart")},
        {"hostNetwork": True},
        {"hostNetwork": True, "hostUsers": True},
        {"hostUsers": False},
        {"containers": mounting(readOnly=True)},
    ],
)
def test_other_pods_need_no_declared_feature(spec):
    assert World(node("n"), pod("p", **spec)).run().node_of("p") == "n"


def tolerating(operator, value, **fields):
    return pod("p", tolerations=[{"key": "sla", "operator": operator, "value": value, **fields}])


@pytest.mark.parametrize(
    ("taint", "operator", "bound", "fits"),
    [
        ("sla=950", "Gt", "900", True),
        ("sla=1000", "Gt", "900", True),
        ("sla=900", "Gt", "900", False),
        ("sla=800", "Gt", "900", False),
        ("sla=800", "Lt", "900", True),
        ("sla=900", "Lt", "900", False),
        ("sla=0", "Gt", "-1", True),
        ("sla=0950", "Gt", "900", False),
        ("sla=950.5", "Gt", "900", False),
        ("sla=high", "Gt", "900", False),
        ("sla", "Lt", "900", False),
        ("other=950", "Gt", "900", False),
        (f"sla={2**63 - 1}", "Gt", "900", True),
        (f"sla={2**63}", "Gt", "900", False),
    ],
)
def test_gt_and_lt_compare_the_taints_value_with_the_tolerations(taint, operator, bound, fits):
    world = World(node("n", taints=[taint]), in_snapshot(tolerating(operator, bound))).run()
    assert (world.node_of("p") == "n") is fits


def test_a_taint_that_comes_within_the_bound_wakes_the_pod():
    world = World(node("n", taints=["sla=800"]), tolerating("Gt", "900")).run()
    assert world.add(node("n", taints=["sla=850"])).run().attempts == 0
    assert world.add(node("n", taints=["sla=950"])).run().node_of("p") == "n"


def test_a_value_that_one_node_drops_still_counts_on_another():
    world = World(node("a", taints=["sla=950"]), node("b", taints=["sla=950"]))
    assert world.add(node("a", taints=["sla=1"]), tolerating("Gt", "900")).run().node_of("p") == "b"


def test_a_comparison_counts_in_the_taint_score():
    nodes = [node(n, taints=[f"sla={v}:PreferNoSchedule"]) for n, v in (("a", 800), ("b", 950))]
    assert World(*nodes, tolerating("Gt", "900")).run().node_of("p") == "b"


def driver(prevents=True):
    spec = {"preventPodSchedulingIfMissing": prevents}
    return in_snapshot(manifest("storage.k8s.io/v1", "CSIDriver", DRIVER, spec=spec))


def installed(name):
    spec = {"drivers": [{"name": DRIVER, "nodeID": name}]}
    return in_snapshot(manifest("storage.k8s.io/v1", "CSINode", name, spec=spec))


NOT_INSTALLED = f"{DRIVER} CSI driver is not installed on the node"


@pytest.mark.parametrize(
    "storage", [bound_pair("data"), (storage_class("fast", DRIVER), claim("data", of="fast"))]
)
@pytest.mark.parametrize("remedy", [installed("b"), driver(False)])
def test_a_pod_waits_for_a_driver_that_must_be_installed_first(storage, remedy):
    nodes = [node("a"), node("b"), attach_limit("b", 9, driver="other.example.com")]
    world = World(*nodes, driver(), *storage, user("p", "data"), pod("plain", "3")).run()
    assert world.waits["p"].message.startswith(f"0/2 nodes are available: 2 {NOT_INSTALLED}.")
    assert world.node_of("plain") == "a"
    assert world.add(remedy).run().node_of("p") == "b"


def test_nothing_is_evicted_from_a_node_that_has_lost_the_driver():
    world = World(node("n"), installed("n"), driver(), *bound_pair("data"), pod("x", "4", node="n"))
    world.engine.remove("CSINode", "n")
    assert world.add(user("p", "data", cpu="4", priority=9)).run().evicted == []
    assert world.add(installed("n")).run().evicted == ["x"]


def group(policy, minimum=2):
    scheduling = {"gang": {"minCount": minimum}} if minimum else {"basic": {}}
    spec = {"schedulingPolicy": scheduling, "preemptionPolicy": policy}
    version = "scheduling.k8s.io/v1beta1"
    return in_snapshot(manifest(version, "PodGroup", "g", namespace="default", spec=spec))


def members(count):
    joined = {"podGroupName": "g"}
    return [pod(f"m{i}", "2", priority=9, schedulingGroup=joined) for i in range(count)]


@pytest.mark.parametrize("policy", ["Never", "PreemptLowerPriority"])
def test_a_preemption_policy_does_not_stop_a_gang_that_fits(policy):
    assert World(node("n"), group(policy), *members(2)).run().bind_order == ["m0", "m1"]


@pytest.mark.parametrize(
    ("cpus", "minimum", "count", "bound"),
    [("4", 2, 2, 0), ("8", 2, 3, 2), ("4", None, 1, 0)],
    ids=["the minimum", "a spare member", "no gang"],
)
def test_nothing_is_evicted_for_a_group_that_never_preempts(cpus, minimum, count, bound):
    low = pod("low", "4", node="n")
    world = World(node("n", cpus), low, group("Never", minimum), *members(count)).run()
    assert (len(world.bind_order), world.evicted) == (bound, [])
    world.engine.remove("PodGroup.scheduling.k8s.io", "default/g")
    assert world.run().add(group("PreemptLowerPriority", minimum)).run().evicted == ["low"]


def test_an_unknown_preemption_policy_stops_the_gang():
    world = World(node("n"), group("Sometimes"), *members(2)).run()
    assert "sets spec.preemptionPolicy" in world.waits["m0"].message


@pytest.mark.parametrize(
    ("manifests", "words"),
    [
        (
            [declaring("n", "Other"), pod("p", containers=restarting("RestartAllContainers"))],
            f"its status.declaredFeatures lacks {RESTART_ALL} [kubernetes/features]",
        ),
        (
            [node("n", taints=["sla=800"]), tolerating("Gt", 900)],
            "taint sla=800:NoSchedule is not tolerated, only a whole number above 900",
        ),
        (
            [node("n"), driver(), *bound_pair("data"), user("p", "data")],
            f"{NOT_INSTALLED} [kubernetes/volumes]",
        ),
        (
            [node("n"), group("Never", 1), pod("p", "5", schedulingGroup={"podGroupName": "g"})],
            "It may not preempt: its PodGroup's preemptionPolicy is Never.",
        ),
        ([node("n"), resizing(1, 4, 1), pod("p", "3")], "free.cpu is 0, needs 3"),
    ],
)
def test_explain_names_the_cause(tmp_path, manifests, words):
    assert words in " ".join(Workbench(tmp_path, *manifests).text("p").split())
