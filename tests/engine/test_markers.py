"""Markers that other controllers write late, or on gangs whose members are created late."""

import pytest

from tests.support.objects import gang, manifest, node, pod
from tests.support.world import World

KUEUE, LWS = "kueue.x-k8s.io/pod-group", "leaderworkerset.sigs.k8s.io"
COUNTED = {f"{KUEUE}-name": "g", f"{KUEUE}-total-count": "3"}


def owned_by(kind, member):
    owner = {"kind": kind, "name": "web", "uid": "u1", "controller": True}
    member["metadata"]["ownerReferences"] = [owner]
    return member


def controller(kind, minimum):
    made = manifest("batch/v1" if kind == "Job" else "apps/v1", kind, "web", namespace="default")
    if minimum:
        made["metadata"]["annotations"] = {"scheduling.volcano.sh/group-min-member": minimum}
    return made


def test_kueue_may_name_the_group_in_an_annotation():
    members = [pod(f"p{i}", "2", annotations=COUNTED) for i in range(3)]
    world = World(node("a"), *members).run()
    assert world.bind_order == []
    assert len(world.add(node("b")).run().bind_order) == 3


@pytest.mark.parametrize(("early", "placed"), [("true", ["db-0"]), ("false", [])])
def test_a_group_that_kueue_admits_early_has_no_minimum(early, placed):
    first = pod("db-0", annotations=COUNTED | {f"{KUEUE}-fast-admission": early})
    assert World(node("n"), first).run().bind_order == placed


def test_an_exclusive_leader_goes_alone_and_its_workers_together():
    marks = COUNTED | {f"{LWS}/exclusive-topology": "rack"}
    leader, *workers = (
        pod(f"p{i}", "2", labels={f"{LWS}/worker-index": str(i)}, annotations=marks)
        for i in range(3)
    )
    world = World(node("a"), leader).run()
    assert world.bind_order == ["p0"]
    assert world.add(*workers).run().bind_order == []
    assert world.add(node("b")).run().bind_order == ["p1", "p2"]


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "Job"])
def test_volcanos_minimum_on_a_controller_holds_before_and_after_its_pods_are_marked(kind):
    first, second = (owned_by(kind, pod(name)) for name in "ab")
    world = World(node("n"), first, controller(kind, "2")).run()
    assert "gang default/podgroup-u1 is waiting for members: 1 of 2" in world.waits["a"].message

    volcano = "scheduling.volcano.sh/v1beta1", "PodGroup", "podgroup-u1"
    world.add(manifest(*volcano, namespace="default", spec={"minMember": 2}))
    world.update("a", metadata={"annotations": {"scheduling.k8s.io/group-name": "podgroup-u1"}})
    assert world.run().bind_order == []
    assert world.add(second).run().bind_order == ["a", "b"]


def test_an_edit_to_a_controllers_minimum_reaches_its_pods():
    world = World(node("n"), controller("Job", "two"), owned_by("Job", pod("a"))).run()
    assert world.waits["a"].message.endswith("group-min-member is 'two', not a count of pods")
    assert world.add(controller("Job", None)).run().bind_order == ["a"]


@pytest.mark.parametrize(
    ("topology", "placed"),
    [({"preferredTopologyLevel": "r"}, 2), ({"requiredTopologyLevel": "r"}, 0)],
)
def test_a_kai_group_is_stopped_only_by_what_constrains_placement(topology, placed):
    spec = {"minMember": 2, "markUnschedulable": True, "schedulingBackoff": -1, "queue": "q"}
    spec["topologyConstraint"] = topology | {"topology": "cluster"}
    group = manifest("scheduling.run.ai/v2alpha2", "PodGroup", "g", namespace="default", spec=spec)
    first, second = (pod(name, annotations={"pod-group-name": "g"}) for name in "ab")
    world = World(node("n"), group, first).run()
    assert world.bind_order == []
    assert len(world.add(second).run().bind_order) == placed


@pytest.mark.parametrize(
    ("owner", "labels", "cause"),
    [
        ("StatefulSet", {}, "podManagementPolicy Parallel"),
        ("StatefulSet", {f"{LWS}/worker-index": "0"}, "LeaderReady"),
        ("Job", {"jobset.sigs.k8s.io/jobset-name": "j"}, "dependsOn"),
        ("SparkApplication", {"spark-role": "driver"}, "executors"),
    ],
)
def test_a_member_that_others_may_be_waiting_for_says_so(owner, labels, cause):
    world = World(node("n"), owned_by(owner, pod("a", labels=gang("g", 3) | labels))).run()
    assert "1 of 3 exist. " in world.waits["a"].message
    assert cause in world.waits["a"].message


@pytest.mark.parametrize(
    ("groups", "starts"), [('["default/a"]', True), ('["default/a", "x/b"]', False)]
)
def test_a_gang_that_koordinator_ties_to_another_does_not_start_alone(groups, starts):
    prefix = "gang.scheduling.koordinator.sh"
    marks = {f"{prefix}/name": "a", f"{prefix}/min-available": "1", f"{prefix}/groups": groups}
    world = World(node("n"), pod("p", annotations=marks)).run()
    assert bool(world.node_of("p")) is starts
    assert starts or "ties it to other gangs" in world.waits["p"].message
