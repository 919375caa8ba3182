"""Samples of load in files and tests, and what `validate` says of the rules that read them."""

import json
import re
from datetime import UTC, datetime

import jsonschema
import pytest

import policysched
from policysched._manifests import sample_manifests, snapshot_header, trimmed
from policysched._model import LoadSample, SampleRecord
from policysched._policytest import load_suite
from tests.support.language import codes, diagnose, in_policy
from tests.support.objects import gang, manifest, node, pod
from tests.support.offline import ROOT, run_command, write

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)
COOL = {"a.pol": 'policy a { filter cool: node.metrics["heat"] ?? 0 < 80 }'}
CALM = {"a.pol": "policy a { filter calm: node.usage.cpu ?? 0 < 3 }"}
SITE = """
export let team(p) = p.namespaceLabels["team"] ?? "shared"

queue research { guarantee gpu 48  limit gpu 96  weight 2 }
queue product  { guarantee gpu 16, cpu 200 }
queue "*"      { limit gpu 8 }

policy teams {
  queue by team(pod)
  runsFor duration(pod.annotations["example.com/time-limit"])
  protect fresh: pod.runtime < 10min
  evict least-work: -pod.runtime * pod.requests.gpu
}

policy training when pod.labels["kind"] == "training" {
  gang within "example.com/rack"
  subgroup by floor(number(pod.labels["index"]) / 4) within "example.com/nvlink"
  filter cool: node.metrics["gpu-temperature"] ?? 0 < 80 reason "too hot for " + team(pod)
}

policy notebooks when pod.labels["kind"] == "notebook" {
  prefer small-cards: -device.capacity["memory"]
  score fit: -placement.stranded
}
"""


def heat(values, name="heat", **fields):
    return manifest("policysched.io/v1", "MetricSamples", name, values=values, **fields)


def usage(name, **amounts):
    return manifest("metrics.k8s.io/v1beta1", "NodeMetrics", name, usage=amounts)


def nodes_taken(policy, *sources, now=NOON):
    cluster = policysched.load_cluster(*sources, now=now)
    return [each.node for each in policysched.simulate(cluster, policy=policy).pods]


@pytest.mark.parametrize(
    ("test", "warns"),
    [
        ("x < 80", True),
        ("x * 2 + 1 < 80 and node.free.cpu > 1", True),
        ("x ?? 100 < 80", True),
        ("(x ?? 50) * 2 < 80", True),
        ("has(x)", True),
        ("not (x != 1)", True),
        ("pod.priority > 5 or x < 80", True),
        ("if pod.priority > 5 then true else x < 80", True),
        ("if has(x) then x < 80 else false", True),
        ("x ?? 0 < 80", False),
        ("pod.priority > 5 and x ?? 0 < 80", False),
        ("not (x >= 80)", False),
        ("x != 1", False),
        ("not has(x) or x < 80", False),
        ("x < 80 or node.free.cpu > 1", False),
        ("x ?? node.requested.cpu < 80", False),
        ("if has(x) then x < 80 else true", False),
    ],
)
@pytest.mark.parametrize("field", ["node.usage.cpu", 'node.metrics["k"]'])
def test_a_filter_that_an_outage_would_make_false_everywhere_is_warned_of(field, test, warns):
    assert codes(f"let x = {field}\nfilter {test}") == ["missing-load"] * warns


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("score node.metrics[pod.name]", "the key of `node.metrics` must be a literal string"),
        ("score node.usage.gpu", "`node.usage` has no resource `gpu`"),
        ("evict node.usage.cpu", "`evict` cannot read `node.usage`"),
        ("expel node.usage.cpu > 1", "`expel` cannot read `node.usage`"),
    ],
)
def test_errors(rule, message):
    assert [each.message for each in diagnose(in_policy(rule))] == [message]


def test_validate_holds_the_metrics_against_a_config_file(tmp_path):
    config = {
        "apiVersion": "policysched.io/v1",
        "kind": "SchedulerConfig",
        "prometheus": {"address": "http://127.0.0.1:1", "queries": {"heats": "up", "fans": "up"}},
    }
    policy = 'policy a { score node.metrics["heat"] + node.metrics["fans"] }'
    done = run_command("validate", "-", "--config", write(tmp_path, config), stdin=policy)
    assert "no query named `heat`" in done.stdout, done.stderr
    assert "did you mean `heats`?" in done.stdout
    assert "0 errors, 1 warning." in done.stdout


def test_validate_on_a_cluster_does_not_judge_load_by_one_moment():
    cluster = policysched.load_cluster(node("a"), node("b"), heat({"a": 90, "b": 90}))
    policy = COOL | {"b.pol": "policy b { score node.usage.cpu }"}
    assert policysched.check(policy, cluster=cluster).diagnostics == ()


def test_a_snapshot_is_read_as_of_when_it_was_taken(tmp_path):
    at = NOON.timestamp()
    samples = [
        LoadSample("cpu", True, {"a": (1.25, at - 10), "old": (1, at - 181)}),
        LoadSample("memory", True, {"a": (2.0**33 + 1, at - 10)}),
        LoadSample("GPU_heat", False, {"a": (80.1, at - 0.5), "b": (-1e-7, at - 180)}),
    ]
    items = [snapshot_header(NOON), *sample_manifests(samples)]
    snapshot = {"apiVersion": "v1", "kind": "List", "items": items}
    jsonschema.validate(snapshot, json.loads((ROOT / "schema/snapshot.schema.json").read_text()))
    items.append(node("a"))
    path = tmp_path / "snapshot.json"
    path.write_text(json.dumps(snapshot))
    cluster = policysched.load_cluster(path, now="2027-01-01")
    read = [each.sample.values for each in cluster._objects if isinstance(each, SampleRecord)]
    assert read == [{"a": (1.25, at - 10)}, samples[1].values, samples[2].values]
    assert [each.partition(": ")[2] for each in cluster.warnings] == [
        "NodeMetrics old: it is over three minutes old, so it is missing"
    ]
    rule = 'node.metrics["GPU_heat"] == 80.1 and node.usage.memory > 8Gi and node.usage.cpu == 1.25'
    policy = {"a.pol": in_policy(f"filter {rule}")}
    assert nodes_taken(policy, path, pod("p"), now="2027-01-01") == ["a"]


@pytest.mark.parametrize(("taken", "lands"), [("11:57:00", None), ("11:56:59", "a")])
def test_other_files_are_read_as_of_now(taken, lands):
    sample = heat({"a": 90}, timestamp=f"2026-01-05T{taken}Z")
    assert nodes_taken(COOL, node("a"), pod("p"), sample) == [lands]


def test_a_list_of_node_metrics_counts_new_pods_and_not_running_ones_with_no_times():
    item = {"metadata": {"name": "a"}, "window": "20s", "usage": {"cpu": "999999999n"}}
    listed = {"apiVersion": "metrics.k8s.io/v1beta1", "kind": "NodeMetricsList", "items": [item]}
    pods = [pod("running", 4, node="a"), *(pod(f"p{index}", 1) for index in range(3))]
    assert nodes_taken(CALM, node("a", 16), listed, pods) == ["a", "a", None]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([heat({"a": "warm"})], 'the value of node a is "warm", but must be a number'),
        ([heat({"a": "NaN"})], "must be a number"),
        ([heat([1])], "values is a list"),
        ([heat({"a": 1}, timestamp="noon")], "must be a time"),
        ([heat({"a": 1}), heat({"a": 2})], "node a has two values, the first at <manifest 1>"),
        ([heat({"a": 1}) | {"apiVersion": "policysched.io/v2"}], "its format is policysched.io/v2"),
        ([usage("a", cpu="lots")], "usage.cpu: 'lots' is not a quantity"),
        ([usage("a", mem="1Gi")], 'did you mean "memory"?'),
        ([usage("a", cpu=1), usage("a", cpu=2)], "it is defined twice"),
    ],
)
def test_a_bad_sample_is_an_error(given, message):
    with pytest.raises(policysched.InputError, match=re.escape(message)):
        policysched.load_cluster(node("a"), given)


def test_explain_and_diff_show_the_value(tmp_path):
    files = write(tmp_path, node("a"), pod("p"), pod("running", node="a"), heat({"a": 91.5}))
    done = run_command("explain", "p", "-f", files, "--policy", "-", stdin=COOL["a.pol"])
    assert "is 91.5, needs less than 80" in done.stdout, done.stderr
    changed = policysched.diff(policysched.load_cluster(files), old=None, new=COOL).to_dict()
    assert "is 91.5, needs less than 80" in json.dumps(changed)


def test_a_snapshot_keeps_a_conditions_status_and_nothing_that_a_heartbeat_changes():
    body = node("a")
    body["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastHeartbeatTime": "x"}]
    assert trimmed("v1", "Node", body)["status"]["conditions"] == [
        {"type": "Ready", "status": "True"}
    ]


def test_in_a_replay_samples_are_a_steady_background(tmp_path):
    trace = tmp_path / "jobs.csv"
    trace.write_text("name,submit,duration,cpu\na,0,3600,2\nb,600,60,2\n")

    def waits(*samples):
        cluster = policysched.load_cluster(node("n", 16), pod("old", 4, node="n"), samples)
        result = policysched.replay(trace, cluster, policy=CALM)
        return [job.wait for job in result.runs[0].jobs], "".join(result.warnings)

    assert waits(usage("n", cpu=1)) == ([0, 3000], "")
    seconds, warning = waits()
    assert seconds == [0, 0]
    assert "node.usage is missing throughout" in warning


def test_the_short_keys_of_a_test(tmp_path):
    rule = (
        'node.conditions["Ready"] == "True" and node.usage.memory < 2Gi and node.metrics["m"] < 0'
    )
    (tmp_path / "a.pol").write_text(in_policy(f"filter {rule}"))
    text = """
    version: 1
    nodes:
      - {name: a, usage: {memory: 1Gi}, metrics: {m: -1}, conditions: {Ready: Unknown}}
      - {name: b, replicas: 2, usage: {memory: 1Gi}, metrics: {m: -1}, conditions: {Ready: True}}
    pods: [{name: p, replicas: 3, memory: 1Gi}]
    cases: [{name: one, expect: [{pod: p, counts: {b-0: 1, b-1: 1}}]}]"""
    path = tmp_path / "a.test.yaml"
    path.write_text(text)
    suite = load_suite(path)
    assert suite.cases[0].failures(suite.bundle) == []
    path.write_text(text.replace("{m: -1}", "{mm: -1}"))
    with pytest.raises(policysched.InputError, match=r'yaml:4.*no rule reads the metric "mm"'):
        load_suite(path)


def test_a_whole_site_validates_and_runs():
    site = {"site.pol": SITE}
    assert policysched.check(site).diagnostics == ()
    nodes = [
        node(
            rack + block,
            gpu=4,
            labels={"example.com/rack": rack, "example.com/nvlink": rack + block},
        )
        for rack in "ab"
        for block in "01"
    ]
    labels = [gang("g", 8) | {"kind": "training", "index": str(index)} for index in range(8)]
    pods = [pod(f"w{n}", gpu=1, labels=each, namespace="ml") for n, each in enumerate(labels)]
    pods.append(pod("notebook", gpu=1, labels={"kind": "notebook"}))
    team = manifest("v1", "Namespace", "ml", labels={"team": "research"})
    taken = nodes_taken(site, nodes, team, pods, heat({"a1": 80}, "gpu-temperature"))
    assert sorted([set(taken[:4]), set(taken[4:8])], key=min) == [{"b0"}, {"b1"}]
    assert taken[8] in ("a0", "a1")
    hot = heat({"a1": 80, "b0": 95}, "gpu-temperature")
    result = policysched.simulate(policysched.load_cluster(nodes, team, pods, hot), policy=site)
    assert "too hot for research" in result.pods[0].message
