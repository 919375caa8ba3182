import pytest

from policysched._model import Change
from tests.support.compiled import Twin, decode, policy_of
from tests.support.objects import node, pod

POD = pod("waiting", cpu="1", labels={"app": "web"})


@pytest.fixture
def twin():
    return Twin(node("a", cpu="2"), node("b", taints=["spot"]), pod("one", cpu="2", node="a"))


def only_filter(text):
    (rule,) = policy_of(f"filter it: {text}").filters
    return rule


def verdict(twin, text, **what_if):
    (only,) = only_filter(text).verdicts(twin.attempt(POD, **what_if))
    return only


def test_a_filter_on_nodes_names_itself_and_its_reason(twin):
    found = verdict(twin, 'node.name == "a" reason "not the one"')
    assert twin.by_node(found.passes) == {"a": True, "b": False}
    assert found.reason == "node(s) failed filter test/it (not the one)"
    assert not found.resolvable


def test_a_filter_that_reads_no_node_refuses_the_pod_itself(twin):
    found = verdict(twin, "pod.priority > 5")
    assert found.passes is False
    assert found.reason == "refused by filter test/it"


def test_a_label_that_no_node_has_is_still_the_nodes_fault(twin):
    found = verdict(twin, 'node.labels["pool"] == "gpu"')
    assert found.passes is not False
    assert not found.passes.any()


@pytest.mark.parametrize("text", ["node.free.cpu > 1", "count(p in node.pods) < 1"])
def test_evicting_a_pod_can_satisfy_a_filter_on_usage(twin, text):
    assert verdict(twin, text).resolvable
    assert not twin.by_node(verdict(twin, text).passes)["a"]
    assert twin.by_node(verdict(twin, text, removed=twin.rows(["one"])).passes)["a"]


@pytest.mark.parametrize("text", ["count(p in cluster.pods) < 1", "cluster.requested.cpu < 1"])
def test_a_quota_is_blind_to_victims_but_not_to_hidden_pods(twin, text):
    evicting = verdict(twin, text, removed=twin.rows(["one"]))
    assert evicting.passes is False
    assert not evicting.resolvable
    assert verdict(twin, text, hidden=twin.rows(["one"])).passes is True


def test_kube_predicates_can_be_read(twin):
    assert twin.by_node(verdict(twin, "kube.taints").passes) == {"a": True, "b": False}
    assert twin.by_node(verdict(twin, "kube.resources").passes) == {"a": False, "b": True}


def test_kube_scores_are_normalised_over_the_feasible_nodes():
    prefers = [
        {
            "weight": weight,
            "preference": {
                "matchExpressions": [
                    {"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}
                ]
            },
        }
        for name, weight in (("a", 10), ("b", 20), ("tainted", 80))
    ]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": prefers}}
    twin = Twin(node("a"), node("b"), node("tainted", taints=["spot"]))
    attempt = twin.attempt(pod("waiting", affinity=affinity))
    policy = policy_of("filter kube.scores.affinity == 50 score kube.scores.affinity")

    assert twin.by_node(policy.filters[0].verdicts(attempt)[0].passes)["a"]
    only_a = twin.cluster.nodes.name_column().among(["a"])
    assert twin.by_node(policy.scores[0].values(attempt, only_a))["a"] == 100


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("pod.priority > 0", ""),
        ('node.labels["a"] == "b"', "NODE_LABELS"),
        ('node.labels["a"] == pod.namespaceLabels["a"]', "NODE_LABELS NAMESPACE"),
        ("node.free.gpu > 0", "NODE_ALLOCATABLE POD_RESIZED POD_GONE"),
        ("count(p in node.pods) < 3", "POD_GONE"),
        ("not (2 * count(p in node.pods) < 3)", "POD_PLACED"),
        ("count(p in node.pods if p.ready) == 3", "POD_PLACED POD_GONE POD_DETAILS"),
        ("sum(p.requests.gpu for p in cluster.pods) + 1 <= 64", "POD_GONE POD_RESIZED"),
        ('count(p in domain("a").pods) > 0', "POD_PLACED NODE_LABELS NODE_ADDED NODE_REMOVED"),
    ],
)
def test_a_filter_wakes_only_on_what_could_make_it_true(text, changes):
    assert only_filter(text).plugin.wakes_on == {Change[name] for name in changes.split()}


@pytest.mark.parametrize(("app", "helps"), [("web", True), ("db", False)])
def test_only_a_pod_that_was_counted_helps_by_leaving(twin, app, helps):
    rule = only_filter('count(p in node.pods if p.labels["app"] == pod.labels["app"]) < 1')
    twin.put(pod("leaving", node="b", labels={"app": app}))
    (event,) = twin.remove_pod("leaving")
    assert rule.plugin.could_help(event, decode(POD), twin.cluster) is helps
