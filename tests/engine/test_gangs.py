import pytest

from policysched._engine import Bind
from tests.support.objects import gang, manifest, node, pod
from tests.support.world import World, bundle_of


def members(name, count, minimum=None, cpu="1", **fields):
    labels = gang(name, minimum or count)
    return [pod(f"{name}{i}", cpu, labels=labels, **fields) for i in range(count)]


def owned(member, uid):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": uid, "controller": True}
    member["metadata"]["ownerReferences"] = [owner]
    return member


def test_nothing_is_bound_until_the_last_member_arrives():
    a, b, c = members("g", 3)
    world = World(node("n"), a, b).run()
    for name in ("g0", "g1"):
        assert world.waits[name].reason == "WaitingForGang"
        assert world.waits[name].message == "gang default/g is waiting for members: 2 of 3 exist"
    (bind,) = world.add(c).run().decisions
    assert (bind.gang, len(bind.placements)) == ("default/g", 3)


def test_a_waiting_gang_says_how_many_exist_how_many_fit_and_what_stops_the_next():
    world = World(node("n", cpu="2"), *members("g", 3)).run()
    assert world.waits["g0"].reason == "Unschedulable"
    assert world.waits["g0"].message == (
        "gang default/g: cannot fit: 3 members exist, 3 are needed and 2 would fit. "
        "For g2, 0/1 nodes are available: 1 Insufficient cpu."
    )


def test_of_two_interleaved_gangs_with_room_for_one_the_other_holds_nothing():
    arrivals = [
        each for pair in zip(members("a", 3), members("b", 3), strict=True) for each in pair
    ]
    world = World(node("n", cpu="4"))
    for member in arrivals:
        world.add(member).run()
    assert world.nodes_of("a0", "a1", "a2", "b0", "b1", "b2") == ["n"] * 3 + [None] * 3
    assert world.add(pod("single", "1")).run().node_of("single") == "n"


def test_a_gang_whose_total_fits_but_no_member_does_blocks_nobody():
    world = World(*(node(name, cpu="2") for name in "xyz"), *members("g", 2, cpu="3")).run()
    world.wait(3600).add(*(pod(f"p{i}", "2") for i in range(3))).run()
    assert world.bind_order == ["p0", "p1", "p2"]


def test_members_beyond_the_minimum_go_singly():
    world = World(node("n", cpu="4"), *members("g", 5, minimum=3)).run()
    binds = [each for each in world.decisions if isinstance(each, Bind)]
    assert [len(each.placements) for each in binds] == [3, 1]
    assert world.waits["g4"].message.startswith("0/1 nodes are available: 1 Insufficient cpu")


def test_a_group_with_a_minimum_of_one_waits_like_any_pod_and_holds_nothing():
    world = World(node("n"), pod("r", "3", node="n"), *members("g", 1, cpu="2")).run().wait(60)
    assert world.waits["g0"].message.startswith("0/1 nodes are available: 1 Insufficient cpu.")
    assert world.add(pod("small", "1")).run().node_of("small") == "n"


def test_the_largest_declared_minimum_applies():
    world = World(node("n"), pod("a", labels=gang("g", 2)), pod("b", labels=gang("g", 3))).run()
    assert world.waits["a"].message.endswith("2 of 3 exist")


@pytest.mark.parametrize(
    "policy", ["", 'policy t { gang minAvailable number(pod.labels["minAvailable"]) }']
)
@pytest.mark.parametrize("minimum", ["three", "2.5", ""])
def test_an_unreadable_minimum_means_waiting(policy, minimum):
    world = World(node("n"), pod("a", labels=gang("g", minimum)), policy=policy).run()
    assert world.waits["a"].reason == "WaitingForGang"
    assert "minAvailable" in world.waits["a"].message


def test_one_group_name_in_two_namespaces_is_two_gangs():
    labels = gang("g", 2)
    world = World(node("n"), pod("a", labels=labels), pod("b", labels=labels, namespace="x")).run()
    assert world.bind_order == []
    assert world.add(pod("c", labels=labels, namespace="x")).run().bind_order == ["b", "c"]


@pytest.mark.parametrize(
    "change",
    [
        {"status": {"phase": "Failed"}},
        {"metadata": {"deletionTimestamp": "2026-01-05T12:00:00Z"}},
        {"spec": {"schedulerName": "other"}},
    ],
    ids=["failed", "terminating", "another scheduler's"],
)
def test_some_siblings_are_no_members(change):
    sibling = pod("sibling", labels=gang("g", 2), node="n")
    world = World(node("n"), sibling, scheduler_names=frozenset({"policysched"}))
    world.update("sibling", **change).add(pod("a", labels=gang("g", 2))).run()
    assert world.waits["a"].message.endswith("1 of 2 exist")


def test_a_gated_sibling_counts_once_its_gate_is_lifted():
    a, b = members("g", 2)
    b["spec"]["schedulingGates"] = [{"name": "wait"}]
    world = World(node("n"), a, b).run()
    assert world.bind_order == []
    assert world.update("g1", spec={"schedulingGates": []}).run().bind_order == ["g0", "g1"]


@pytest.mark.parametrize(("controller", "counts"), [("job-1", True), ("job-2", False)])
def test_a_succeeded_sibling_counts_for_its_own_controller(controller, counts):
    done, fresh = members("g", 2)
    world = World(node("n"), owned(done, "job-1"))
    world.update("g0", spec={"nodeName": "n"}, status={"phase": "Succeeded"})
    assert (world.add(owned(fresh, controller)).run().node_of("g1") == "n") is counts


def test_a_succeeded_sibling_counts_while_another_runs():
    world = World(node("n"), *members("g", 3)).run()
    world.update("g0", status={"phase": "Succeeded"}).delete("g1")
    assert world.add(pod("again", labels=gang("g", 3))).run().node_of("again") == "n"


def test_a_member_whose_bind_fails_keeps_its_room():
    world = World(node("n", cpu="3"), *members("g", 3), pod("rival", "1")).run(confirm=False)
    world.update("g0", spec={"nodeName": "n"}).update("g1", spec={"nodeName": "n"})
    world.engine.forget(world.uid("g2"), "refused")
    assert world.run().bind_order == []
    assert world.wait(1).bind_order == ["g2"]


def test_a_partly_bound_gang_goes_first_within_its_priority():
    bound, *rest = members("g", 3)
    bound["spec"]["nodeName"] = "n"
    world = World(
        node("n", cpu="4"), pod("older", "1"), pod("urgent", "1", priority=1), bound, *rest
    )
    assert world.run().bind_order == ["urgent", "g1", "g2"]


def test_a_reload_in_the_middle_of_a_gang_regroups_it_and_keeps_its_reservations():
    team = [pod(f"p{i}", "1", labels={"job": "j"}) for i in range(4)]
    policy = 'policy t {{ gang by pod.labels["job"] minAvailable {} }}'.format
    world = World(node("n", cpu="3"), *team[:2], policy=policy(3)).run()
    assert world.bind_order == []
    world.engine.set_bundle(bundle_of(policy(2)))
    assert world.run(confirm=False).bind_order == ["p0", "p1"]
    world.engine.set_bundle(bundle_of(policy(4)))
    assert world.add(*team[2:]).run().bind_order == []
    assert "4 members exist, 4 are needed and 3 would fit" in world.waits["p2"].message


def test_a_policy_can_wait_for_the_head_count_only():
    policy = """policy t {
      gang minAvailable 1
      filter gang.size >= number(pod.labels["minAvailable"])
    }"""
    a, b, c = members("g", 3)
    world = World(node("n", cpu="2"), a, b, policy=policy).run()
    assert world.bind_order == []
    assert world.add(c).run().bind_order == ["g0", "g1"]


def test_a_gang_over_its_quota_is_refused_and_not_searched_for_in_vain():
    policy = "policy t { filter quota: count(p in cluster.pods) < 7 }"
    world = World(*(node(f"n{i}") for i in range(20)), *members("g", 8), policy=policy).run()
    assert world.waits["g0"].reason == "RefusedByPolicy"
    assert "cannot fit: 8 members exist, 8 are needed and 7 would fit" in world.waits["g0"].message


def pod_group(api_version, **spec):
    return manifest(api_version, "PodGroup", "g", namespace="default", spec=spec)


SIGS, KOORDINATOR = "pod-group.scheduling.sigs.k8s.io", "gang.scheduling.koordinator.sh"
CONVENTIONS = {
    "labels": ({"labels": gang("g", 2)}, None),
    "scheduler-plugins": (
        {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
        pod_group("scheduling.x-k8s.io/v1alpha1", minMember=2),
    ),
    "scheduler-plugins 0.18": (
        {"labels": {f"{SIGS}/name": "g", f"{SIGS}/min-available": "2"}},
        None,
    ),
    "volcano": (
        {"annotations": {"scheduling.k8s.io/group-name": "g"}},
        pod_group("scheduling.volcano.sh/v1beta1", minMember=2),
    ),
    "koordinator": (
        {"annotations": {f"{KOORDINATOR}/name": "g", f"{KOORDINATOR}/min-available": "2"}},
        None,
    ),
    "kueue": (
        {
            "labels": {"kueue.x-k8s.io/pod-group-name": "g"},
            "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
        },
        None,
    ),
    "kubernetes": (
        {"schedulingGroup": {"podGroupName": "g"}},
        pod_group("scheduling.k8s.io/v1alpha2", schedulingPolicy={"gang": {"minCount": 2}}),
    ),
}


@pytest.mark.parametrize(("marks", "group"), CONVENTIONS.values(), ids=CONVENTIONS)
def test_every_convention_makes_a_gang_with_no_rule(marks, group):
    world = World(node("n"), pod("a", **marks)).run()
    if group:
        assert world.waits["a"].message.endswith("'g' does not exist")
        world.add(group).run()
    assert world.waits["a"].message.endswith("1 of 2 exist")
    assert world.add(pod("b", **marks)).run().bind_order == ["a", "b"]


def test_a_basic_pod_group_is_no_gang():
    group = pod_group("scheduling.k8s.io/v1alpha2", schedulingPolicy={"basic": {}})
    world = World(node("n"), group, pod("a", schedulingGroup={"podGroupName": "g"}))
    assert world.run().bind_order == ["a"]


def test_a_large_gang_hears_of_arrivals_in_batches_and_ends_up_told_the_truth():
    world, told = World(node("n")), 0
    for member in members("g", 200, minimum=201):
        told += len(world.add(member).run().decisions)
    assert told < 400
    assert {wait.message[-16:] for wait in world.wait(2).waits.values()} == {"200 of 201 exist"}
