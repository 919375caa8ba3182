"""The history, `rollback`, and what `status` says of the cluster and of a lone scheduler."""

import asyncio
import json
import sys

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from policysched._cli.app import app
from policysched._compiler import InvalidBundleError
from policysched._files import InputError, load_schema
from policysched._kube import CredentialSource
from policysched._live import FromConfigMap, plan_rollback, roll_back
from tests.support.objects import configmap, node, pod
from tests.support.scheduler import Scheduler

SOURCE, COPY, NAMESPACE = "policysched-policies", "policysched-policies-active", "policysched"
LEAST = {"least.pol": "policy least { score -node.allocatable.memory }\n"}
MOST = {"most.pol": "policy most { score +node.allocatable.memory }\n"}
BROKEN = {"typo.pol": "policy typo { score +node.alocatable.cpu }\n"}
POOL = {
    "pool.pol": 'policy pool {\n  prefer node.labels["pooll"] == "a"\n'
    "  filter node.free.cpu > 1000\n}\n"
}
HURRIED = """
from policysched._cli.app import main
from policysched._live.reload import active_copy, cluster_check
cluster_check._REFRESH_SECONDS, active_copy.HEARTBEAT_SECONDS = 0.05, 2.0
main()
"""


def command(cluster, *words):
    return CliRunner().invoke(app, [*words, "--kubeconfig", str(cluster.kubeconfig)])


def error_of(cluster, *words):
    error = command(cluster, *words).exception
    assert isinstance(error, InputError)
    return str(error)


def status(cluster):
    document = json.loads(command(cluster, "status", "--wait", "--history", "--format=json").stdout)
    jsonschema.validate(document, load_schema("status"))
    return document


def apply(cluster, files):
    """Returns the hash in force afterwards."""
    manifest = configmap(files | {"README": "kept"})
    manifest["metadata"] |= {"labels": {"team": "a"}, "annotations": {"note": "kept"}}
    cluster.kubectl("apply", "--filename=-", stdin=yaml.safe_dump(manifest))
    return status(cluster)["bundle"]


def source(api):
    return api.get("ConfigMap", SOURCE, NAMESPACE)


def annotate_copy(api, key, value):
    api.patch("ConfigMap", COPY, {"metadata": {"annotations": {key: value}}}, NAMESPACE)


def test_a_rollback_crosses_a_change_of_leader(cluster, api):
    api.create_all([node("small", memory="4Gi"), node("large", memory="16Gi")])
    first = Scheduler(cluster, "--leader-elect")
    least = apply(cluster, LEAST)
    assert f"keeps no bundle from before {least}" in error_of(cluster, "rollback")
    second = Scheduler(cluster, "--leader-elect")
    most = apply(cluster, MOST)
    history = status(cluster)["history"]
    assert [(e["hash"], e["files"]) for e in history] == [(most, [*MOST]), (least, [*LEAST])]
    second.wait_until_ready()
    assert first.stop() == 0
    api.create(pod("before"))
    assert second.wait_until_bound("before") == "large"
    assert apply(cluster, BROKEN) == most
    assert status(cluster)["history"] == history

    refused = source(api)
    assert "Would put bundle " + most in command(cluster, "rollback", "--dry-run").stdout
    assert source(api) == refused
    result = command(cluster, "rollback")
    assert result.stdout.endswith(
        f"add    most.pol\n  remove typo.pol\nBundle {most} is in force.\n"
    )
    assert "undo the edit there too" in result.stderr
    assert status(cluster)["history"] == history

    assert command(cluster, "rollback").exit_code == 0
    api.create(pod("after"))
    assert second.wait_until_bound("after") == "small"
    restored = source(api)
    assert restored["data"] == LEAST | {"README": "kept"}
    assert restored["metadata"]["labels"] == {"team": "a"}
    assert restored["metadata"]["annotations"]["note"] == "kept"
    assert "already holds" in command(cluster, "rollback", least[:5]).stdout
    assert source(api) == restored

    assert command(cluster, "rollback").stdout.endswith(f"Bundle {most} is in force.\n")
    assert command(cluster, "rollback", least[:5]).exit_code == 0
    assert apply(cluster, MOST) == most, "kubectl must remove the file that was restored"

    api.delete("ConfigMap", SOURCE, NAMESPACE)
    assert "which was deleted" in command(cluster, "rollback").stdout
    assert source(api)["data"] == MOST
    listed = command(cluster, "status", "--history").stdout.splitlines()[-2:]
    assert [(line.split()[0], *line.split()[2:]) for line in listed] == [
        (most, "yes", "most.pol"),
        (least, "no", "least.pol"),
    ]


def test_a_lone_scheduler_names_a_typo_and_is_not_taken_for_alive_for_ever(cluster, api):
    api.create_all([node("one", labels={"pool": "a"}), configmap(LEAST)])
    scheduler = Scheduler(cluster, program=(sys.executable, "-c", HURRIED))
    assert status(cluster)["accepted"]
    api.request("PUT", api.path("ConfigMap", SOURCE, NAMESPACE), configmap(POOL))
    found = status(cluster)
    result = command(cluster, "status")
    assert result.exit_code == 0
    assert "(without election; last heard from 20" in result.stdout
    assert "pool.pol:2:22: warning[unknown-label]: no node has the label `pooll`" in result.stdout
    assert found["clusterCheck"]["count"] == 1, "free room is not a cause for a warning"
    metric = "policysched_cluster_warnings"
    scheduler.wait_for(lambda: scheduler.metrics()[metric] == 1, "the metric")

    with api.changes("ConfigMap") as changes:
        beat = status(cluster)["withoutElection"]
        scheduler.wait_for(lambda: status(cluster)["withoutElection"] != beat, "a heartbeat")
    assert 1 <= len(changes) <= 3, "dozens of checks found nothing new"
    assert status(cluster)["clusterCheck"] == found["clusterCheck"]
    assert scheduler.log.count("no node has the label `pooll`") == 1
    api.create(node("two", labels={"pooll": "a"}))
    scheduler.wait_for(lambda: not status(cluster)["clusterCheck"]["count"], "the warning to go")

    scheduler.kill()
    api.delete("Node", "two")
    key = "policysched.io/status"
    stored = json.loads(api.get("ConfigMap", COPY, NAMESPACE)["metadata"]["annotations"][key])
    stored["withoutElection"]["time"] = "2020-01-01T00:00:00Z"
    annotate_copy(api, key, json.dumps(stored))
    assert "and is silent since 2020-01-01" in command(cluster, "status").stdout

    scheduler = Scheduler(cluster)
    scheduler.wait_for(lambda: (status(cluster)["clusterCheck"] or {}).get("count"), "the warning")
    assert status(cluster)["history"] == found["history"]
    assert scheduler.stop() == 0
    assert "ran without election, and stopped at" in command(cluster, "status").stdout

    credentials = CredentialSource(str(cluster.kubeconfig), None)
    plan = asyncio.run(plan_rollback(credentials, FromConfigMap(NAMESPACE, SOURCE), None))
    edited = api.patch("ConfigMap", SOURCE, {"data": MOST}, NAMESPACE)
    with pytest.raises(InputError, match="somebody has just edited"):
        asyncio.run(roll_back(credentials, plan))
    assert source(api) == edited
    assert "no scheduler has yet judged" in error_of(cluster, "rollback", "--timeout=100ms")
    assert source(api)["data"] == POOL

    annotate_copy(api, "policysched.io/history", "{")
    scheduler = Scheduler(cluster)
    scheduler.wait_for_log("starts afresh: policysched.io/history is damaged")
    assert [each["hash"] for each in status(cluster)["history"]] == [found["bundle"]]


def test_with_no_history_or_a_bundle_that_no_longer_compiles_nothing_is_written(cluster, api):
    before = api.create(configmap(MOST))
    assert "A scheduler that reads --policy keeps none" in error_of(cluster, "rollback")

    copy = configmap(BROKEN, COPY)
    copy["metadata"]["annotations"] = {"policysched.io/format": "1"}
    api.create(copy)
    assert isinstance(command(cluster, "rollback").exception, InvalidBundleError)
    assert source(api) == before


def test_status_lists_the_pods_that_are_due_to_be_expelled(cluster, api):
    rules = {"out.pol": 'policy out { expel all: true reason "closed"  protect true }'}
    api.create_all([node("one"), pod("kept", node="one"), configmap(rules)])
    scheduler = Scheduler(cluster, program=(sys.executable, "-c", HURRIED))
    scheduler.wait_for(lambda: "due" in status(cluster), "the pod to be listed")
    [due] = status(cluster)["due"]["pods"]
    assert (due["name"], due["rule"], due["heldBy"]) == ("kept", "out/all", "protected")
    assert "default/kept one out/all a protect rule" in " ".join(
        command(cluster, "status").stdout.split()
    )
    assert scheduler.stop() == 0
