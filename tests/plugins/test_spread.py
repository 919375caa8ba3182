import pytest

from tests.support.constraints import HOSTNAME, ZONE, app, feasible, message, spread, zoned
from tests.support.objects import node
from tests.support.world import World

POOL = {"pool": "main"}
TWO_ZONES = [zoned("a1", labels=POOL), zoned("b1", labels=POOL)]
ONE_EACH = [*TWO_ZONES, app("web-0", "a1"), app("web-1", "b1")]
CORDON = "node.kubernetes.io/unschedulable:NoSchedule"


def web(*constraints, **fields):
    return app("web", topologySpreadConstraints=list(constraints), **fields)


@pytest.mark.parametrize(("skew", "allowed"), [(1, ["b1"]), (2, ["a1", "a2", "b1"])])
def test_a_domain_may_lead_the_emptiest_by_the_skew(skew, allowed):
    cluster = [*TWO_ZONES, zoned("a2"), app("web-0", "a1")]
    assert feasible(cluster, web(spread("web", skew=skew))) == allowed


def test_a_pod_that_its_own_selector_misses_adds_nothing():
    assert feasible([*TWO_ZONES, app("db-0", "a1")], web(spread("db"))) == ["a1", "b1"]


@pytest.mark.parametrize(
    ("third_zone", "pinning", "freeing"),
    [
        ({"taints": ["closed:NoSchedule"]}, {}, {"nodeTaintsPolicy": "Honor"}),
        (
            {"taints": ["closed:NoExecute"]},
            {"nodeTaintsPolicy": "Ignore"},
            {"nodeTaintsPolicy": "Honor"},
        ),
        ({"taints": [CORDON], "unschedulable": True}, {}, {"nodeTaintsPolicy": "Honor"}),
        ({"labels": {"pool": "other"}}, {"nodeAffinityPolicy": "Ignore"}, {}),
    ],
    ids=["tainted", "evicting", "cordoned", "deselected"],
)
def test_a_node_that_is_out_of_reach_pins_the_minimum_at_zero_unless_a_policy_drops_it(
    third_zone, pinning, freeing
):
    cluster = [*ONE_EACH, zoned("c1", **{"labels": POOL} | third_zone)]
    assert feasible(cluster, web(spread("web", **pinning), nodeSelector=POOL)) == []
    assert feasible(cluster, web(spread("web", **freeing), nodeSelector=POOL)) == ["a1", "b1"]


@pytest.mark.parametrize(
    "third_zone",
    [{"cpu": "0"}, {"pods": 0}, {"unschedulable": True}],
    ids=["no cpu", "no slots", "cordoned but not yet tainted"],
)
def test_no_policy_drops_a_node_that_is_merely_full_or_marked_unschedulable(third_zone):
    pod = web(spread("web", nodeTaintsPolicy="Honor", nodeAffinityPolicy="Honor"), cpu="1")
    assert feasible([*ONE_EACH, zoned("c1", **third_zone)], pod) == []


@pytest.mark.parametrize("taint", ["tolerated:NoSchedule", "other:PreferNoSchedule"])
def test_a_taint_that_does_not_forbid_leaves_its_node_a_domain(taint):
    pod = web(spread("web", nodeTaintsPolicy="Honor"), tolerations=[{"key": "tolerated"}])
    assert feasible([*ONE_EACH, zoned("c1", taints=[taint])], pod) == ["c1"]


def test_pods_on_a_dropped_node_are_not_counted():
    cluster = [*TWO_ZONES, zoned("a2", taints=["closed"]), app("web-0", "a2")]
    assert feasible(cluster, web(spread("web"))) == ["b1"]
    assert feasible(cluster, web(spread("web", nodeTaintsPolicy="Honor"))) == ["a1", "b1"]


@pytest.mark.parametrize(("domains", "allowed"), [(2, ["a1", "b1"]), (3, [])])
def test_too_few_domains_make_the_minimum_zero(domains, allowed):
    assert feasible(ONE_EACH, web(spread("web", minDomains=domains))) == allowed


def test_a_node_without_the_key_is_refused_and_forms_no_domain():
    assert feasible([*ONE_EACH, node("bare")], web(spread("web"))) == ["a1", "b1"]
    assert "spread constraints (missing required label)" in message([node("x")], web(spread("web")))


def test_a_node_counts_only_if_it_has_the_keys_of_all_hard_constraints():
    pod = web(spread("web", HOSTNAME), spread("web", skew=5))
    assert feasible([*ONE_EACH, node("bare")], pod) == ["a1", "b1"]


def test_an_empty_label_value_is_a_domain():
    assert feasible([*ONE_EACH, node("blank", labels={ZONE: ""})], web(spread("web"))) == ["blank"]


def test_terminating_pods_and_other_namespaces_are_not_counted():
    leaving = app("web-0", "a1")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-05T12:00:00Z"
    cluster = [*TWO_ZONES, leaving, app("web-1", "a1", namespace="blue")]
    assert feasible(cluster, web(spread("web"))) == ["a1", "b1"]


def test_match_label_keys_count_only_the_pods_own_revision():
    old, new = {"revision": "1"}, {"revision": "2"}
    cluster = [*TWO_ZONES, app("web-0", "a1", labels=old), app("web-1", "b1", labels=new)]
    assert feasible(cluster, web(spread("web", matchLabelKeys=["revision"]), labels=new)) == ["a1"]


def test_an_empty_selector_counts_no_pod():
    pod = web(spread("any", labelSelector={}))
    assert feasible([*TWO_ZONES, app("web-0", "a1")], pod) == ["a1", "b1"]


def test_a_nominated_pod_counts_on_its_node_as_it_will_once_it_is_bound():
    cluster = [*TWO_ZONES, app("web-0") | {"status": {"nominatedNodeName": "a1"}}]
    assert feasible(cluster, web(spread("web"))) == ["b1"]
    assert feasible(cluster, web(spread("any", labelSelector={}))) == ["a1", "b1"]


def test_a_terminating_pod_is_not_evicted_in_vain_to_mend_the_skew():
    pod = web(spread("web"), priority=5)
    cluster = [zoned("a1"), zoned("b1", unschedulable=True), app("web-0", "a1", priority=9)]
    world = World(*cluster, app("web-1", "a1")).terminate("web-1").add(pod).run()
    assert (world.evicted, world.waits["web"].nominated_node) == ([], "")


def test_a_soft_constraint_refuses_no_node():
    cluster = [*TWO_ZONES, node("bare"), app("web-0", "a1")]
    assert feasible(cluster, web(spread("web", hard=False))) == ["a1", "b1", "bare"]
