import pytest

from tests.support.objects import namespace, node
from tests.support.workbench import Workbench

NODES = [node(name, labels={"example.com/pool": name, "driver": "550"}) for name in ("red", "blue")]


def warnings(tmp_path, rule):
    bench = Workbench(tmp_path, *NODES)
    return bench.json("validate", bench.policy(f"policy p {{\n{rule}\n}}"))["diagnostics"]


@pytest.mark.parametrize(
    ("rule", "code", "marked"),
    [
        ('prefer has(node.labels["pool"])', "unknown-label", '"pool"'),
        ('gang within "rack", "*"', "unknown-label", '"rack"'),
        ('score -count(p in domain("zone").pods)', "unknown-label", '"zone"'),
        ('filter "555" != node.labels["driver"]', "unknown-label-value", '"555"'),
        ('filter node.labels["driver"] in ["550", "5"]', "unknown-label-value", '"5"'),
        ("filter node.allocatable.memory > 1Ti", "no-node-passes", "node.allocatable.memory > 1Ti"),
        ("filter node.free.gpu > 0 and pod.age > 0", "no-node-passes", "node.free.gpu > 0 and"),
        ("score node.allocatable.cpu", "uniform-score", "node.allocatable.cpu"),
        ("score -node.free.gpu", "uniform-score", "-node.free.gpu"),
        ("score number(node.name)", "uniform-score", "number(node.name)"),
    ],
)
def test_a_rule_that_cannot_work_on_this_cluster_is_marked(tmp_path, rule, code, marked):
    (found,) = warnings(tmp_path, rule)
    assert (found["code"], found["line"]) == (code, 2)
    assert rule[found["column"] - 1 : found["endColumn"] - 1].startswith(marked)


@pytest.mark.parametrize(
    "rule",
    [
        'filter node.labels["example.com/pool"] == "red"',
        'filter has(node.labels[pod.labels["key"] ?? "x"])',
        "filter node.free.gpu > 0 or pod.requests.gpu == 0",
        "filter node.free.cpu < pod.requests.cpu",
        "filter node.age > 1h",
        "filter now.hour == 3",
        "score -node.free.cpu",
        "score -count(p in node.pods)",
        "score node.allocatable.cpu * pod.priority",
        "score kube.scores.images",
    ],
)
def test_what_depends_on_the_pod_or_the_moment_raises_no_alarm(tmp_path, rule):
    assert warnings(tmp_path, rule) == []


def test_a_key_without_its_prefix_is_given_it_and_fails_a_strict_check(tmp_path):
    bench = Workbench(tmp_path, *NODES)
    path = bench.policy('policy p { prefer has(node.labels["pool"]) }')
    result = bench.run("validate", path, "--strict")
    assert result.exit_code == 1
    assert "did you mean `example.com/pool`?" in result.stdout


def test_guarantees_beyond_the_cluster_are_marked_at_the_largest(tmp_path):
    nodes = node("a", cpu="2", gpu=4), node("b", cpu="2", resources={"amd.com/gpu": 3})
    bench = Workbench(tmp_path, *nodes)
    policy = bench.policy(
        "queue small { guarantee gpu 4, cpu 1500m limit gpu 99 }\n"
        "queue large { guarantee gpu 6, cpu 2500m }\n"
        "policy p { queue by pod.namespace filter node.name == queue.name }"
    )
    (found,) = bench.json("validate", policy)["diagnostics"]
    assert (found["code"], found["line"]) == ("excess-guarantees", 2)
    assert found["message"] == "the guarantees add up to 10 gpu, and the cluster has 7"


def messages(bench, text):
    found = bench.json("validate", bench.policy(text))["diagnostics"]
    return [(each["line"], each["message"], each["help"]) for each in found]


def test_a_pool_with_no_node_is_told_why(tmp_path):
    text = """pool all when has(node.labels["driver"])
        pool late when node.name == "red"
        pool none when node.labels["driver"] == "55"
    """
    late, none, value = messages(Workbench(tmp_path, *NODES), text)
    assert late[:2] == (2, "the pool `late` has no node")
    assert "earlier pools" in late[2]
    assert "false on every node" in none[2]
    assert value == (3, "no node has `driver=55`", "did you mean `550`?")


@pytest.mark.parametrize(
    "text",
    [
        'queue "*" {} policy p { queue by pod.namespaceLabels["taem"] }',
        'policy p when has(pod.namespaceLabels["taem"]) {}',
        'policy p { gang by pod.namespaceLabels["taem"] }',
        'policy p { order count(p in cluster.pods if has(p.namespaceLabels["taem"])) }',
    ],
)
def test_a_key_that_no_namespace_has_is_marked_if_the_files_hold_namespaces(tmp_path, text):
    assert messages(Workbench(tmp_path, *NODES), text) == []
    bench = Workbench(tmp_path, *NODES, namespace("vision", {"team": "research"}))
    assert messages(bench, text) == [
        (1, "no namespace has the label `taem`", "did you mean `team`?")
    ]
    assert messages(bench, text.replace("taem", "team")) == []


@pytest.mark.parametrize(
    ("department", "other", "message"),
    [
        ("", "gpu 1 in new", None),
        ("guarantee gpu 11", "gpu 1 in new", None),
        ("", "gpu 2 in new", "the guarantees add up to 5 gpu in new, and the pool has 4"),
        (
            "guarantee gpu 7",
            "gpu 2 in new",
            "the guarantees add up to 5 gpu in new, and the pool has 4",
        ),
        ("", "gpu 6", "the guarantees add up to 13 gpu, and the cluster has 12"),
    ],
)
def test_guarantees_in_a_tree_count_once_and_by_pool(tmp_path, department, other, message):
    text = f"""queue department {{ {department} }}
        queue team {{ parent department  guarantee gpu 3 in new, gpu 4 in old }}
        queue other {{ guarantee {other} }}
        pool new when node.name == "a"
        pool old when true
        policy p {{ queue by pod.namespace }}
    """
    found = messages(Workbench(tmp_path, node("a", gpu=4), node("b", gpu=8)), text)
    assert [each[:2] for each in found] == ([(1, message)] if message else [])
