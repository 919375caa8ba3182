import pytest

from tests.support.constraints import HOSTNAME, apart, app, feasible, message, near, term, zoned
from tests.support.objects import namespace, node

NODES = [zoned("a1"), zoned("a2"), zoned("b1"), node("bare")]
EVERYWHERE = ["a1", "a2", "b1", "bare"]
TEAMS = [namespace("default"), namespace("blue", {"team": "x"}), namespace("green", {"team": "y"})]
NOT_X = {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["x"]}]}


def test_affinity_admits_the_whole_domain_of_a_matching_pod():
    assert feasible([*NODES, app("db", "a1")], app("web", affinity=near(term("db")))) == [
        "a1",
        "a2",
    ]


def test_a_pod_on_a_node_that_is_ruled_out_still_attracts():
    cluster = [zoned("a1", taints=["closed"]), zoned("a2"), zoned("b1"), app("db", "a1")]
    assert feasible(cluster, app("web", affinity=near(term("db")))) == ["a2"]


def test_one_pod_must_match_every_affinity_term():
    cluster = [*NODES, app("db", "a1"), app("cache", "a1")]
    assert feasible(cluster, app("web", affinity=near(term("db"), term("cache")))) == []


def test_the_first_pod_of_its_kind_may_go_to_any_node_with_the_key():
    assert feasible(NODES, app("web", affinity=near(term("web")))) == ["a1", "a2", "b1"]


def test_the_second_pod_of_its_kind_must_join_the_first():
    assert feasible([*NODES, app("web-0", "b1")], app("web", affinity=near(term("web")))) == ["b1"]


def test_a_pod_on_a_node_without_the_key_does_not_count_as_the_first():
    cluster = [*NODES, app("web-0", "bare")]
    assert feasible(cluster, app("web", affinity=near(term("web")))) == ["a1", "a2", "b1"]


def test_a_pod_that_does_not_match_its_own_term_is_never_the_first():
    assert message(NODES, app("web", affinity=near(term("db")))).startswith(
        "0/4 nodes are available: 4 node(s) didn't match pod affinity rules."
    )


def test_anti_affinity_terms_act_independently_and_pass_nodes_without_the_key():
    cluster = [*NODES, app("db", "a1"), app("cache", "b1")]
    pod = app("web", affinity=apart(term("db", HOSTNAME), term("cache")))
    assert feasible(cluster, pod) == ["a2", "bare"]


def test_a_placed_pods_anti_affinity_keeps_out_a_newcomer_that_has_none():
    cluster = [*NODES, app("db", "a1", affinity=apart(term("web")))]
    assert feasible(cluster, app("web")) == ["b1", "bare"]
    assert feasible(cluster, app("cache")) == EVERYWHERE


def test_a_placed_pods_affinity_keeps_nobody_out():
    assert feasible([*NODES, app("db", "a1", affinity=near(term("web")))], app("web")) == EVERYWHERE


def test_a_placed_pods_term_is_about_its_own_namespace():
    cluster = [*NODES, app("db", "a1", namespace="blue", affinity=apart(term("web")))]
    assert feasible(cluster, app("web")) == EVERYWHERE
    assert feasible(cluster, app("web", namespace="blue")) == ["b1", "bare"]


@pytest.mark.parametrize(
    ("scope", "beside"),
    [
        ({}, ["a1"]),
        ({"namespaces": ["blue"]}, ["a2"]),
        ({"namespaceSelector": {}}, ["a1", "a2", "b1"]),
        ({"namespaceSelector": {"matchLabels": {"team": "y"}}}, ["b1"]),
        (
            {"namespaceSelector": {"matchLabels": {"team": "y"}}, "namespaces": ["blue"]},
            ["a2", "b1"],
        ),
        ({"namespaceSelector": NOT_X}, ["a1", "b1"]),  # kube-scheduler would let a2 in too
    ],
)
def test_a_term_sees_the_namespaces_that_it_names_or_selects(scope, beside):
    placed = [
        app("db", "a1"),
        app("db", "a2", namespace="blue"),
        app("db", "b1", namespace="green"),
    ]
    pod = app("web", affinity=near(term("db", HOSTNAME, **scope)))
    assert feasible([*TEAMS, *NODES, *placed], pod) == beside


@pytest.mark.parametrize(("selector", "left"), [(None, EVERYWHERE), ({}, ["b1", "bare"])])
def test_a_null_selector_matches_nothing_and_an_empty_one_everything(selector, left):
    pod = app("web", affinity=apart(term("any", labelSelector=selector)))
    assert feasible([*NODES, app("db", "a1")], pod) == left


def test_a_terminating_pod_still_repels():
    leaving = app("db", "a1")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-05T12:00:00Z"
    assert feasible([*NODES, leaving], app("web", affinity=apart(term("db")))) == ["b1", "bare"]


def test_a_nominated_pod_repels_from_its_node_unless_it_is_outranked():
    nominee = app("db", priority=5, affinity=apart(term("web", HOSTNAME)))
    cluster = [*NODES, nominee | {"status": {"nominatedNodeName": "a1"}}]
    assert feasible(cluster, app("web", priority=5)) == ["a2", "b1", "bare"]
    assert feasible(cluster, app("web", priority=6)) == EVERYWHERE


def test_a_nominated_pod_attracts_nobody_until_it_is_there():
    cluster = [*NODES, app("db") | {"status": {"nominatedNodeName": "a1"}}]
    assert feasible(cluster, app("web", affinity=near(term("db")))) == []
