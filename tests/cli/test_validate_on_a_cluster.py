import pytest

from tests.support.objects import node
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
