"""Each expected value is worked out from kube-scheduler's formula."""

import pytest

from tests.support.constraints import (
    HOSTNAME,
    PREFERRED,
    ZONE,
    apart,
    app,
    near,
    scores,
    spread,
    term,
    zoned,
)
from tests.support.objects import container, manifest, node, pod
from tests.support.world import World

ZONES = [zoned("a1"), zoned("b1"), zoned("c1")]
THREE_AND_ONE = [*ZONES, *(app(f"web-{i}", name) for i, name in enumerate(["a1"] * 3 + ["b1"]))]
WEB = {"app": "web"}


def discouraging(name, count):
    return node(name, taints=[f"key-{index}:PreferNoSchedule" for index in range(count)])


def preferring(**weights):
    def preference(zone):
        return {"matchExpressions": [{"key": ZONE, "operator": "In", "values": list(zone)}]}

    terms = [{"weight": weight, "preference": preference(zone)} for zone, weight in weights.items()]
    return {"nodeAffinity": {PREFERRED: terms}}


def holding(name, image, mebibytes):
    made = node(name)
    made["status"]["images"] = [{"names": [image], "sizeBytes": mebibytes * 2**20}]
    return made


def test_taints_score_against_the_most_tainted_node():
    cluster = [discouraging("x", 0), discouraging("y", 1), discouraging("z", 3)]
    assert scores("scores.taints", cluster, pod("p")) == {"x": 100, "y": 67, "z": 0}
    tolerant = pod("p", tolerations=[{"key": "key-0"}])
    assert scores("scores.taints", cluster, tolerant) == {"x": 100, "y": 100, "z": 0}


def test_node_affinity_adds_up_the_weights_of_the_terms_that_match():
    wanting = pod("p", affinity=preferring(a=20, ab=10))
    assert scores("scores.affinity", ZONES, wanting) == {"a1": 100, "b1": 33, "c1": 0}


def test_a_node_that_is_ruled_out_does_not_set_the_scale():
    cluster = [zoned("a1", unschedulable=True), *ZONES[1:]]
    wanting = pod("p", affinity=preferring(a=20, ab=10))
    assert scores("scores.affinity", cluster, wanting) == {"b1": 100, "c1": 0}


def test_pod_affinity_counts_each_matching_pod_for_or_against():
    cluster = [*ZONES, app("db-0", "a1"), app("db-1", "a1"), app("cache", "c1")]
    wanting = app("web", affinity=near(term("db"), weight=10) | apart(term("cache"), weight=10))
    assert scores("scores.podAffinity", cluster, wanting) == {"a1": 100, "b1": 33, "c1": 0}


def test_placed_pods_terms_score_too_and_a_required_one_weighs_one():
    fond = app("db", "a1", affinity=near(term("web"), weight=4))
    needy = app("cache", "b1", affinity=near(term("web")))
    expected = {"a1": 100, "b1": 25, "c1": 0}
    assert scores("scores.podAffinity", [*ZONES, fond, needy], app("web")) == expected


@pytest.mark.parametrize(
    ("skew", "expected"),
    [(1, {"a1": 0, "b1": 60, "c1": 100}), (3, {"a1": 28, "b1": 71, "c1": 100})],
)
def test_spread_favours_empty_domains_and_less_so_with_a_larger_skew(skew, expected):
    # 3, 1 and 0 pods, times ln(3 + 2), round to 5, 2 and 0.
    spreading = app("web", topologySpreadConstraints=[spread("web", skew=skew, hard=False)])
    assert scores("scores.spread", THREE_AND_ONE, spreading) == expected


def test_spread_gives_nothing_to_a_node_without_the_key():
    spreading = app("web", topologySpreadConstraints=[spread("web", hard=False)])
    assert scores("scores.spread", [zoned("a1"), node("x")], spreading) == {"a1": 100, "x": 0}


@pytest.mark.parametrize(
    ("version", "kind", "selector"),
    [
        ("v1", "Service", WEB),
        ("v1", "ReplicationController", WEB),
        ("apps/v1", "ReplicaSet", {"matchLabels": WEB}),
        ("apps/v1", "StatefulSet", {"matchLabels": WEB}),
    ],
)
def test_the_pods_of_a_service_or_a_controller_spread_by_default(version, kind, selector):
    owner = manifest(version, kind, "web", namespace="default", spec={"selector": selector})
    replica = app("web")
    reference = {"apiVersion": version, "kind": kind, "name": "web", "uid": "1", "controller": True}
    replica["metadata"]["ownerReferences"] = [reference]
    # By host and by zone, with skews of 3 and 5: 16, 9 and 6.
    expected = {"a1": 37, "b1": 81, "c1": 100}
    assert scores("scores.spread", [*THREE_AND_ONE, owner], replica) == expected
    assert set(scores("scores.spread", THREE_AND_ONE, replica).values()) == {0}


def test_a_replication_controllers_labels_replace_a_services_in_the_default_spread():
    selecting = [
        manifest("v1", kind, "x", namespace="default", spec={"selector": {"app": name}})
        for kind, name in (("Service", "relabelled"), ("ReplicationController", "web"))
    ]
    replica = app("relabelled")
    reference = {"apiVersion": "v1", "kind": "ReplicationController", "name": "x", "uid": "1"}
    replica["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    expected = {"a1": 37, "b1": 81, "c1": 100}
    assert scores("scores.spread", [*THREE_AND_ONE, *selecting], replica) == expected


def test_a_hard_constraint_of_its_own_turns_the_default_spread_off():
    service = manifest("v1", "Service", "web", namespace="default", spec={"selector": WEB})
    replica = app("web", topologySpreadConstraints=[spread("web", HOSTNAME, skew=9)])
    assert set(scores("scores.spread", [*THREE_AND_ONE, service], replica).values()) == {0}


def test_least_allocated_is_the_mean_share_left_with_the_pod_in_place():
    cluster = [node("x", "4", "16Gi"), node("y", "4", "16Gi"), pod("old", "2", "1Gi", node="y")]
    assert scores("scores.leastAllocated", cluster, pod("p", "1", "2Gi")) == {"x": 81, "y": 53}


@pytest.mark.parametrize(("requests", "expected"), [((), 85), (("0", "0"), 100)])
def test_least_allocated_assumes_100m_and_200mi_unless_zero_is_asked_for(requests, expected):
    cluster = [node("x", "1", "1000Mi")]
    assert scores("scores.leastAllocated", cluster, pod("p", *requests)) == {"x": expected}


def test_least_allocated_counts_pod_level_requests_only_once_the_pod_is_placed():
    cluster, new, old = [node("x", "1", "1000Mi")], pod("new"), pod("old", node="x")
    for each in (new, old):
        each["spec"]["resources"] = {"requests": {"cpu": "400m", "memory": "400Mi"}}
    assert scores("scores.leastAllocated", cluster, new) == {"x": 85}
    assert scores("scores.leastAllocated", [*cluster, old], new) == {"x": 45}


def test_a_resource_that_the_node_lacks_drops_out():
    cluster = [node("x", "4", "0")]
    assert scores("scores.leastAllocated", cluster, pod("p", "1")) == {"x": 75}
    assert scores("scores.balanced", cluster, pod("p", "1")) == {"x": 100}


def test_balanced_favours_equal_shares_of_cpu_and_memory():
    cluster = [node("x", "4", "16Gi"), node("y", "2", "64Gi")]
    assert scores("scores.balanced", cluster, pod("p", "1", "4Gi")) == {"x": 100, "y": 78}
    assert scores("scores.balanced", cluster, pod("p")) == {"x": 0, "y": 0}


@pytest.mark.parametrize(
    ("asked", "held", "mebibytes", "expected"),
    [
        ("model:1", "model:1", 1000, 48),  # halved, since half of the nodes hold it
        ("model", "model:latest", 1000, 48),
        ("host:5000/model", "host:5000/model:latest", 1000, 48),
        ("model:2", "model:1", 1000, 0),
        ("model:1", "model:1", 40, 0),
        ("model:1", "model:1", 9000, 100),
    ],
)
def test_an_image_on_the_node_scores_by_its_size(asked, held, mebibytes, expected):
    cluster = [holding("x", held, mebibytes), node("y")]
    wanting = pod("p", containers=[container("main", image=asked)])
    assert scores("scores.images", cluster, wanting) == {"x": expected, "y": 0}


def test_the_total_weighs_taints_by_three_and_affinities_and_spread_by_two():
    cluster = [
        zoned("a1"),
        zoned("b1", taints=["spot:PreferNoSchedule"]),
        app("db", "a1", cpu="0", memory="0"),
    ]
    wanting = app(
        "web",
        cpu="1",
        memory="4Gi",
        affinity=preferring(a=1) | near(term("db"), weight=1),
        topologySpreadConstraints=[spread("db", hard=False)],
    )
    expected = {"a1": 300 + 200 + 200 + 75 + 100, "b1": 200 + 75 + 100}
    assert scores("score", cluster, wanting) == expected


@pytest.mark.parametrize("leaving", [1, 90])  # more than the pod table's journal holds
def test_resource_scores_follow_pods_that_come_and_go_and_nodes_that_grow(leaving):
    crowd = [
        pod(f"old-{i}", f"{4000 // leaving}m", f"{4000 // leaving}Mi", node="a")
        for i in range(leaving)
    ]
    world = World(node("a", 8, "8Gi"), node("b", 8, "8Gi"), *crowd)

    def place(name):
        return world.add(pod(name, "1", "1Gi")).run().node_of(name)

    assert place("first") == "b"
    world.delete(*(f"old-{i}" for i in range(leaving)))
    assert [place("second"), place("third"), place("fourth")] == ["a", "a", "b"]
    world.delete("first")
    assert place("fifth") == "b"
    world.add(node("b", 64, "64Gi"))
    assert place("sixth") == "b"
