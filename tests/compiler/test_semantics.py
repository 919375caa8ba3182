"""What the language reference promises, example by example."""

import pytest

from policysched._language import limits
from tests.support.compiled import Twin, policy_of
from tests.support.objects import namespace, node, pod

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

POD = pod("waiting", cpu="300m", memory="1Gi", labels={"team": "red", "size": "three"})
HUGE = " * ".join(["1e29"] * 11)


@pytest.fixture
def twin():
    return Twin(
        node("a", gpu=2, resources={"amd.com/gpu": 1}, labels={"zone": "x", "driver": "550.54"}),
        node("b", cpu="1", labels={"zone": "x", "driver": "v550.9.1-rc1"}, taints=["spot"]),
        node("c", memory="8Gi"),
        namespace("shop", {"team": "red"}),
        pod("one", cpu="100m", node="a", namespace="shop"),
        pod("two", cpu="2", gpu=1, node="b", labels={"cost": "5"}),
    )


def values(twin, text, waiting=POD):
    (rule,) = policy_of(f"prefer it: {text}").prefers
    found = twin.by_node(rule.values(twin.attempt(waiting), twin.cluster.nodes.present))
    return list(found.values())


@pytest.mark.parametrize(
    "text",
    [
        "300m - 100m >= 200m",
        "0.1 + 0.2 == 0.3",
        "pod.requests.cpu - 100m == 200m",
        "0.1Gi + 0.2Gi == 0.3Gi",
        "pod.requests.memory - 0.1Gi == 0.9Gi",
        "1Gi / 512Mi == 2 and 2h / 30min == 4 and 0.5 * 1Gi == 512Mi",
        "floor(2.5) == 2 and ceil(-2.5) == -2 and clamp(7, 1, 5) == 5",
        'version("550.54") == version("v550.54.0+build") and version("1.10") > version("1.9")',
        'has(version("0")) and version("0.0") < version("0.1")',
        'pod.labels["none"] != "x" and pod.labels["none"] not in ["x"]',
        'not (pod.labels["none"] == pod.labels["none"])',
        'not (number(pod.labels["size"]) < 1 or number(pod.labels["size"]) >= 1)',
        'not matches(pod.labels["none"], "*") and not has(pod.labels["none"] + "x")',
        "not has(1 / 0) and not has(node.free.cpu / 0) and not has(0 / node.free.storage)",
        f"not has({HUGE}) and not has(node.allocatable.cpu * {HUGE})",
        "not has(min(1, 1 / 0)) and not has(max(1 / 0, 1))",
        'pod.requests["example.com/fpga"] == 0 and not has(pod.limits.cpu)',
        'not has(pod.priorityClassName) and pod.serviceAccountName == "default"',
        "now.hour == 12 and now.weekday == 4",
        "gang.size == 1 and gang.minAvailable == 1 and not has(pod.gang)",
    ],
)
def test_it_holds_on_every_node(twin, text):
    assert values(twin, text) == [1, 1, 1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("node.free.cpu", [3.9, 0, 4]),
        ("node.allocatable.gpu", [3, 0, 0]),
        ("-node.allocatable.memory", [-(2**34), -(2**34), -(2**33)]),
        ("90s", [90, 90, 90]),
        ("node.allocatable.cpu / 3", pytest.approx([4 / 3, 1 / 3, 4 / 3])),
        ('node.taints["spot"] == ""', [0, 1, 0]),
        ('version(node.labels["driver"])', [1, 0, None]),
        ('version(node.labels["driver"]) >= version("550.54")', [1, 0, 0]),
        ('(node.labels["zone"] ?? "none") + node.name == "nonec"', [0, 0, 1]),
        ("count(p in node.pods)", [1, 1, 0]),
        ('count(p in domain("zone").pods)', [2, 2, None]),
        ('sum(number(p.labels["cost"]) for p in cluster.pods)', [5, 5, 5]),
        ('count(p in node.pods if p.namespaceLabels["team"] == pod.labels["team"])', [1, 0, 0]),
        ('count(p in cluster.pods if p.node.labels["driver"] == "550.54")', [1, 1, 1]),
    ],
)
def test_values_come_in_cores_bytes_and_seconds(twin, text, expected):
    assert values(twin, text) == expected


def test_an_empty_cluster_gives_empty_columns():
    assert values(Twin(), 'count(p in domain("a").pods if p.node.labels["a"] == p.name)') == []


def test_the_deepest_expression_that_checks_also_runs(twin):
    terms = limits.EXPRESSION_DEPTH - 1
    assert values(twin, " + ".join(["node.allocatable.gpu"] * terms)) == [3 * terms, 0, 0]


@pytest.mark.parametrize("term", ["p.requests.cpu / 7", "p.requests.memory * 1e9"])
def test_a_sum_does_not_drift_as_pods_come_and_go(twin, term):
    (rule,) = policy_of(f"order sum({term} for p in cluster.pods)").orders
    twin.put(pod("small", cpu="1m", memory="1", node="a"))

    def total():
        return rule.values(twin.attempt(POD), twin.cluster.nodes.present)

    first = total()
    for size in range(1, 30):
        twin.put(pod("passing", cpu=f"{size}001m", memory=f"{size}001G", node="a"))
        assert total() > first
        twin.remove_pod("passing")
        assert total() == first


def test_one_rule_serves_two_clusters_without_mixing_them():
    (rule,) = policy_of("score count(p in node.pods)").scores
    twins = [Twin(node("a"), node("b"), pod("one", node=name)) for name in "ab"]
    counts = [
        twin.by_node(rule.values(twin.attempt(POD), twin.cluster.nodes.present)) for twin in twins
    ]
    assert counts == [{"a": 1, "b": 0}, {"a": 0, "b": 1}]


def test_answers_stay_right_after_more_distinct_strings_than_are_kept(twin):
    text = '(node.labels["zone"] ?? pod.name) + "!" == pod.name + "!"'
    (rule,) = policy_of(f"filter it: {text}").filters
    for index in range(700):
        (verdict,) = rule.verdicts(twin.attempt(pod(f"pod-{index}")))
        assert twin.by_node(verdict.passes) == {"a": False, "b": False, "c": True}


def test_a_key_that_comes_from_another_pod_makes_every_label_an_input(twin):
    (rule,) = policy_of("order count(p in cluster.pods if has(pod.labels[p.name]))").orders
    attempts = [twin.attempt(pod("waiting", labels={key: ""})) for key in ("one", "other")]
    assert [rule.values(each, twin.cluster.nodes.present) for each in attempts] == [1, 0]


def test_in_a_what_if_a_key_can_differ_by_node(twin):
    text = 'let key = if cluster.requested.cpu > 1 then "zone" else "driver" '
    policy = policy_of(text + 'score count(p in domain(key).pods) score node.labels[key] == "x"')
    attempt = twin.attempt(POD, removed=twin.rows(["two"]))
    assert [
        twin.by_node(rule.values(attempt, twin.cluster.nodes.present)) for rule in policy.scores
    ] == [{"a": 2, "b": 0, "c": None}, {"a": 1, "b": 0, "c": 0}]
