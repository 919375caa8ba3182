"""`explain` for a ServiceAccount that may only read the pods and events of its namespace."""

import json
from datetime import datetime

import jsonschema
import pytest
from typer.testing import CliRunner

from policysched._cli.app import app
from tests.support.binaries import ROOT
from tests.support.objects import configmap, gang, manifest, namespace, node, pod
from tests.support.offline import run_command
from tests.support.scheduler import Scheduler

RBAC = "rbac.authorization.k8s.io"
POLICY = "policy site { score pack: -node.free.cpu }"


@pytest.fixture
def member(cluster, api):
    api.create_all([namespace("team"), namespace("other")])
    api.create(manifest("v1", "ServiceAccount", "member", namespace="team"))
    rules = [{"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["get", "list"]}]
    api.create(manifest(f"{RBAC}/v1", "Role", "reader", namespace="team", rules=rules))
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "member", "namespace": "team"}],
    }
    api.create(manifest(f"{RBAC}/v1", "RoleBinding", "reader", namespace="team", **binding))
    return cluster.kubeconfig_for(cluster.token_for("member", "team"))


def ask(kubeconfig, *arguments):
    result = run_command(*arguments, "--kubeconfig", kubeconfig)
    assert result.returncode == 0, result.stderr
    if "json" not in arguments:
        return " ".join(result.stdout.split())
    schema = json.loads((ROOT / "schema" / f"{arguments[0]}.schema.json").read_text())
    jsonschema.validate(found := json.loads(result.stdout), schema)
    return found


def test_why_it_got_its_node_why_it_waits_and_who_evicted_it(cluster, api, member):
    api.create_all([node("small", "2"), node("large", "4"), configmap({"a.pol": POLICY})])
    scheduler = Scheduler(cluster)
    for each in (
        pod("placed", "1", priority=9, namespace="team"),
        pod("victim", "3", namespace="team"),
    ):
        scheduler.wait_until_bound(api.create(each)["metadata"]["name"], "team")
    api.create(pod("secret-name", "4", priority=5, namespace="other"))
    api.create(pod("waiting", "64", namespace="team"))
    scheduler.wait_until_bound("secret-name", "other")
    scheduler.wait_until_waiting("waiting", namespace="team")
    scheduler.wait_for(lambda: "Preempted" in str(api.events("victim", "team")), "the event")
    then = api.get("Pod", "placed", "team")["metadata"]["annotations"]["policysched.io/bundle"]
    api.apply(configmap({"a.pol": 'policy site { filter node.name != "small" }'}))
    scheduler.wait_for(
        lambda: (
            "small"
            in str(api.get("ConfigMap", "policysched-policies-active", "policysched")["data"])
        ),
        "the edit",
    )

    question = ("explain", "-n", "team", "placed", "waiting", "victim")
    text = ask(member, *question)
    bound_at = api.scheduled_condition("placed", "team")["lastTransitionTime"]
    assert f"small at {bound_at} Under bundle {then}, it beat large on site/pack." in text
    assert "(Unschedulable) 0/2 nodes are available:" in text
    assert "team/victim was evicted at" in text
    assert "on node large to accommodate a higher priority pod." in text
    assert "secret-name" not in text
    records = ask(member, *question, "--format", "json")["records"]
    assert [each["state"] for each in records] == ["evicted", "placed", "waiting"]

    full = ask(cluster.kubeconfig, *question)
    assert full.index("it beat large on site/pack") < full.index("If it were waiting, it would")
    assert f"It was placed under bundle {then}, and this is bundle" in full
    assert "team/victim was evicted at" in full

    for name, error in {"team/secret-name": "there is no pod", "other/secret-name": "403"}.items():
        refused = run_command("explain", name, "--kubeconfig", member)
        assert (refused.returncode, error in refused.stderr) == (2, True)
        assert "did you mean" not in refused.stderr


def test_evictions_are_found_by_any_name_that_the_pods_had(cluster, api, member, tmp_path):
    def run(kubeconfig, *words):
        return CliRunner().invoke(app, [*words, "--kubeconfig", str(kubeconfig)])

    def evicted(kubeconfig, *words):
        found = json.loads(run(kubeconfig, "explain", *words, "--format", "json").stdout)
        return [e["name"] for e in found.get("records", ()) if e["state"] == "evicted"]

    workers = [f"train-worker-{i}" for i in range(5)]
    for second, (home, name) in enumerate([*(("team", e) for e in workers), ("default", "web")]):
        subject = {"kind": "Pod", "namespace": home, "name": name}
        said = {"reason": "Preempted", "lastTimestamp": f"2026-01-05T12:00:0{second}Z"}
        api.create(manifest("v1", "Event", name, namespace=home, involvedObject=subject, **said))

    assert evicted(member, "team/train", "team/train-worker-4") == workers
    text = run(member, "explain", "team/train").stdout
    assert (text.count("was evicted"), "2 earlier evictions not shown" in text) == (3, True)

    api.create(pod(workers[1], namespace="team", labels=gang("train", 5)))
    assert evicted(member, "team/train") == [workers[1]]

    api.create(pod("web", namespace="other"))
    (policy := tmp_path / "a.pol").write_text(POLICY)
    assert evicted(cluster.kubeconfig, "web", "--policy", str(policy)) == ["web"]
    assert evicted(cluster.kubeconfig, "other/web", "--policy", str(policy)) == []

    assert '"a/b" is not a namespace' in str(run(member, "explain", "a/b/c").exception)
    assert "`policysched explain POD` says why" in str(run(member, "queues").exception)


def test_holds_places_in_line_and_latest_starts(cluster, api, member):
    policy = """queue team { guarantee cpu 8 }
    policy site { runsFor duration(pod.annotations["limit"]) }
    policy teams when pod.namespace == "team" { queue by pod.namespace }"""
    api.create_all([node("a"), node("b"), configmap({"a.pol": policy})])
    scheduler = Scheduler(cluster, "--hold-after", "1s")
    for name in ("running-0", "running-1"):
        api.create(pod(name, "3", namespace="other", annotations={"limit": "2h"}))
        scheduler.wait_until_bound(name, "other")
    api.create_all([pod(f"big-{i}", "4", namespace="team", labels=gang("big", 2)) for i in (0, 1)])
    for name in ("big-0", "big-1"):
        scheduler.wait_until_waiting(name, "at the latest", "team")
    api.create(pod("small", "1", namespace="other"))
    scheduler.wait_until_waiting("small", "held for a gang of another namespace", "other")

    assert "and will be free by 20" in ask(member, "explain", "team/big")

    [found] = ask(cluster.kubeconfig, "explain", "other/small", "--format", "json")["pods"]
    assert (found["node"], found["position"], found["record"]["state"]) == (None, 2, "waiting")
    assert "discrepancy" not in found
    hold = found["keptOutBy"]
    assert (hold["gang"], hold["nodes"]) == ("team/big", ["a", "b"])
    started = api.scheduled_condition("running-1", "other")["lastTransitionTime"]
    wait = datetime.fromisoformat(hold["latestStart"]) - datetime.fromisoformat(started)
    assert wait.total_seconds() == pytest.approx(7200, abs=2)

    queues = ask(cluster.kubeconfig, "queues", "--format", "json")["queues"]
    assert {q["name"]: [(e["outcome"], e.get("hold")) for e in q["waiting"]] for q in queues} == {
        "team": [("waits", hold)],
        None: [("waits", None)],
    }
    text = ask(cluster.kubeconfig, "explain", "team/big-0", "other/small")
    assert "Its gang holds room on a, b, which will be free by" in text
    assert "It is kept off room that gang team/big holds on a, b" in text
