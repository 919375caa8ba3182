import copy
import doctest
import json
import pickle
import re
import subprocess
import sys
from dataclasses import astuple, is_dataclass
from datetime import UTC, datetime

import jsonschema
import pytest

import policysched
from policysched._files import load_schema
from tests.support.objects import gang, manifest, node, pod
from tests.support.offline import NOW, ROOT
from tests.support.workbench import Workbench

MANIFESTS = [
    node("a", cpu="4", labels={"tier": "gold"}),
    node("b", cpu="8", gpu=2),
    node("c", cpu="8"),
    pod("low", cpu="7", gpu=1, node="b"),
    pod("old", cpu="1", node="a"),
    pod("urgent", cpu="4", gpu=2, priority=10),
    pod("web", cpu="1"),
    pod("huge", cpu="64"),
    *(pod(f"pair-{n}", cpu="1", labels=gang("pair", 2)) for n in range(2)),
    *(pod(f"wide-{n}", cpu="8", labels=gang("wide", 3)) for n in range(3)),
]
PACK = "policy pack { prefer node.free.cpu > 2\n score -node.free.cpu }"
PICKY = 'policy picky { filter node.labels["tier"] != "gold"\n filter node.labels["teir"] != "x" }'
BROKEN = {"broken.pol": "policy broken { score node.fre.cpu }"}
NAMES = ["urgent", "web", "huge", "pair", "wide", "old"]


@pytest.fixture
def bench(tmp_path):
    return Workbench(tmp_path, *MANIFESTS)


@pytest.fixture
def cluster():
    return policysched.load_cluster(MANIFESTS, now=NOW)


def results(cluster, pack, picky):
    return {
        "validate": policysched.check(picky, cluster=cluster),
        "simulate": policysched.simulate(cluster, policy=pack),
        "explain": policysched.explain(cluster, *NAMES, policy=pack),
        "diff": policysched.diff(cluster, old=pack, new=picky),
    }


@pytest.mark.parametrize(
    ("command", "filled"),
    [
        ("validate", ["diagnostics"]),
        ("simulate", ["pods", "preempted", "waiting"]),
        ("explain", ["pods"]),
        ("diff", ["waiting", "running"]),
    ],
)
def test_to_dict_is_what_the_command_prints(bench, command, filled):
    pack, picky = bench.policy(PACK, "pack.pol"), bench.policy(PICKY, "picky.pol")
    arguments = {
        "validate": [picky],
        "simulate": ["--policy", pack, "--now", NOW],
        "explain": [*NAMES, "--policy", pack, "--now", NOW],
        "diff": [pack, picky, "--now", NOW],
    }
    result = results(policysched.load_cluster(bench.cluster, now=NOW), pack, picky)[command]
    document = result.to_dict()
    assert all(document[key] for key in filled)
    # By repr, so that a tuple, an enum or a NumPy number cannot pass for what JSON has.
    assert repr(document) == repr(bench.json(command, *arguments[command]))
    jsonschema.validate(document, load_schema(command))


def test_dicts_give_what_files_give_and_nothing_is_changed_by_use(bench):
    policies = {"pack.pol": PACK}, {"picky.pol": PICKY}
    before = copy.deepcopy(MANIFESTS)
    from_dicts = policysched.load_cluster(MANIFESTS[0], iter(MANIFESTS[1:]), now=NOW)
    from_file = policysched.load_cluster(bench.cluster, now=NOW)
    first, *others = (
        [each.to_dict() for each in results(cluster, *policies).values() for _ in range(2)]
        for cluster in (from_dicts, from_dicts, from_file)
    )
    assert others == [first, first]
    assert first[::2] == first[1::2]
    assert before == MANIFESTS


def test_a_workload_can_be_added_to_a_file(bench):
    template = {"metadata": {"labels": {"app": "x"}}, "spec": pod("x", cpu="100m")["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "x"}}, "template": template}
    extra = manifest("apps/v1", "Deployment", "extra", spec=spec)
    extra["metadata"]["creationTimestamp"] = NOW  # as yaml.safe_load gives it
    counts = []
    cluster = policysched.load_cluster(bench.cluster, extra, progress=counts.append)
    assert counts == list(range(1, len(MANIFESTS) + 2))
    explained = policysched.explain(cluster, "extra", node_selector="tier=gold")
    assert [each.node for each in explained.pods] == ["a", "a"]
    assert repr(explained) == "<ExplainResult pods=2>"


def test_public_attributes_hold_only_plain_values(cluster):
    def types(value):
        if is_dataclass(value):
            return {type(value)} | types(astuple(value))
        return set().union(*map(types, value)) if type(value) is tuple else {type(value)}

    found = {}
    for each in (cluster, *results(cluster, {"a.pol": PACK}, {"a.pol": PICKY}).values()):
        names = [name for name in dir(each) if not name.startswith("_") and name != "to_dict"]
        found[type(each).__name__] = {name: types(getattr(each, name)) for name in names}
    outcomes = {policysched.PodOutcome, str, type(None)}
    assert found == {
        "Cluster": {"now": {datetime}, "warnings": set()},
        "CheckResult": {"ok": {bool}, "diagnostics": {policysched.Diagnostic, str, int}},
        "SimulateResult": {
            "pods": outcomes,
            "preempted": {str},
            "causes": {str},
            "destinations": {type(None)},
        },
        "ExplainResult": {"pods": outcomes},
        "DiffResult": {"changed": {str}},
    }


def test_diff_takes_only_the_named_schedulers_pods(cluster):
    picky = {"picky.pol": PICKY}
    assert "default/old" in policysched.diff(cluster, old=None, new=picky).changed
    assert not policysched.diff(cluster, old=None, new=picky, scheduler_names="other").changed


@pytest.mark.parametrize("now", ["2025-01-31T10:00:00+01:00", datetime(2025, 1, 31, 9), NOW])
def test_a_time_is_in_utc_unless_it_names_a_zone(now):
    cluster = policysched.load_cluster(pod("a"), now=now)
    assert (cluster.now, cluster.now.tzinfo) == (NOW, UTC)
    assert ["there is no Node" in each for each in cluster.warnings] == [True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: policysched.load_cluster("absent.yaml"), "absent.yaml: cannot read it"),
        (lambda c: policysched.load_cluster(node("n"), {"a": 1}), '<manifest 1>.*no "kind"'),
        (lambda c: policysched.load_cluster(pod("a", cpu="lots")), "<manifest 0>.*lots"),
        (lambda c: policysched.load_cluster(pod("a"), pod("a")), "defined twice"),
        (lambda c: policysched.load_cluster({"kind": {1}}), "<manifest 0>: a value of type set"),
        (lambda c: policysched.load_cluster({"kind": float("nan")}), "<manifest 0>: .*float"),
        (lambda c: policysched.load_cluster(None, 3), "<manifest [01]>.*Kubernetes object"),
        (lambda c: policysched.load_cluster(now="noon"), 'now: "noon" is not a time'),
        (lambda c: policysched.check("absent.pol"), "absent.pol: cannot read it"),
        (lambda c: policysched.check({"kind": "ConfigMap"}), "kind: a policy given as a dict"),
        (lambda c: policysched.explain(c, "wbe"), 'did you mean "default/web"'),
        (lambda c: policysched.explain(c, "web", node_selector="a b"), "node_selector: "),
        (lambda c: policysched.diff(c, old=None, new=None, scheduler_names="a,b"), "not one name"),
    ],
)
def test_bad_input_names_its_place_and_cause(cluster, call, message):
    with pytest.raises(policysched.InputError, match=message):
        call(cluster)


def test_a_path_in_place_of_a_cluster_says_what_to_do():
    with pytest.raises(TypeError, match="load_cluster"):
        policysched.simulate("cluster.json")


def test_a_broken_policy_is_a_result_of_check_and_an_error_elsewhere(cluster):
    checked = policysched.check(BROKEN, cluster=cluster)
    assert not checked.ok
    for policy in (BROKEN, checked):
        with pytest.raises(policysched.PolicyError, match=r"^broken.pol:1:\d+: error") as caught:
            policysched.simulate(cluster, policy=policy)
        assert pickle.loads(pickle.dumps(caught.value)).diagnostics == checked.diagnostics


@pytest.mark.parametrize(
    ("statement", "expected"), [("pass", []), ("policysched.check({'a.pol': ''})", ["lark"])]
)
def test_the_import_is_light(statement, expected):
    program = f"import json, sys, policysched; {statement}; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT))
    heavy = ["aiohttp", "kubernetes", "lark", "numpy", "typer"]
    assert [name for name in heavy if name in loaded] == expected


def test_an_internal_error_stops_one_pod_and_leaves_its_traceback_on_stderr(tmp_path):
    program = """
from policysched._cli import main
from policysched._compiler import Bundle

def failing_rules_for(bundle, attempt, rules_for=Bundle.rules_for):
    return 1 / 0 if attempt.pod.name == "bad" else rules_for(bundle, attempt)

Bundle.rules_for = failing_rules_for
main()
"""
    path = Workbench(tmp_path, node("n"), pod("bad"), pod("good")).cluster
    command = [sys.executable, "-c", program, "simulate", "-f", path, "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    outcomes = [(each["node"], each["reason"]) for each in json.loads(result.stdout)["pods"]]
    assert outcomes == [(None, "SchedulerError"), ("n", None)]
    assert re.search("default/bad\nTraceback.*failing_rules_for", result.stderr, re.DOTALL)


def test_the_page_names_every_export_and_its_examples_run():
    page = (ROOT / "docs/python.md").read_text("utf-8")
    for name in set(policysched.__all__) - {"__version__"}:
        assert f"`{getattr(policysched, name).__name__}" in page
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", page, re.DOTALL))
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(examples, {}, "python.md", None, 0)
    )
    assert (outcome.failed, outcome.attempted) == (0, page.count(">>> "))
