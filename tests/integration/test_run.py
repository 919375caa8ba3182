"""`policysched run`, as its users meet it."""

import json
import signal
import subprocess
import sys
from collections import Counter

import pytest
import yaml

from tests.support import objects
from tests.support.binaries import ROOT
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import configmap, gang, node, pod
from tests.support.processes import free_port
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

MOST = (ROOT / "policies" / "memory.pol").read_text()
NAME_ANNOTATION = "scheduler.alpha.kubernetes.io/name"


@pytest.fixture
def nodes(api):
    api.create(configmap({"memory.pol": MOST}))
    sizes = {"small": "4Gi", "medium": "8Gi", "large": "16Gi"}
    api.create_all([node(name, memory=memory) for name, memory in sizes.items()])


def run(*flags):
    command = [sys.executable, "-m", "policysched", "run", "--listen=127.0.0.1:0", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def assert_could_not_run(result, saying):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    [message] = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert saying in message


def test_a_gang_waits_for_its_third_member_and_an_edit_turns_most_into_least(cluster, api, nodes):
    scheduler = Scheduler(cluster)
    for name in "ab":
        api.create(pod(name, memory="1Gi", labels=gang("trio", 3)))
    for name in "ab":
        condition = scheduler.wait_until_waiting(name, "2 of 3")
        assert condition["reason"] == "WaitingForGang"
    assert api.placements() == {"a": None, "b": None}

    api.create(pod("c", memory="1Gi", labels=gang("trio", 3)))
    assert [scheduler.wait_until_bound(name) for name in "abc"] == ["large"] * 3

    api.apply(configmap({"memory.pol": MOST.replace("score +", "score -")}))
    scheduler.wait_for_log("is in force", times=2)
    api.create(pod("d", memory="1Gi"))
    assert scheduler.wait_until_bound("d") == "small"

    hashes = [api.get("Pod", n)["metadata"]["annotations"]["policysched.io/bundle"] for n in "ad"]
    assert hashes[0] != hashes[1]
    assert all(f"bundle {each} from" in scheduler.log for each in hashes)
    assert scheduler.stop() == 0


def test_kubectl_describe_shows_why_a_pod_waited_and_where_it_went(cluster, api, nodes):
    api.create(pod("big", cpu="6"))
    other = {"type": "example.com/Checked", "status": "True"}
    api.patch("Pod", "big", {"status": {"conditions": [other]}}, subresource="status")
    scheduler = Scheduler(cluster)
    first = scheduler.wait_until_waiting("big", "3 Insufficient cpu")
    assert first["reason"] == "Unschedulable"
    assert first["lastTransitionTime"]
    conditions = api.get("Pod", "big")["status"]["conditions"]
    assert {each["type"] for each in conditions} == {"PodScheduled", other["type"]}

    api.create(node("wide", cpu="8"))
    assert scheduler.wait_until_bound("big") == "wide"
    scheduler.wait_for(lambda: len(api.events("big")) == 2, "two events")
    described = cluster.kubectl("describe", "pod", "big")
    assert "FailedScheduling" in described
    assert first["message"] in described
    assert "Successfully assigned default/big to wide" in described
    assert api.scheduled_condition("big")["status"] == "True"

    scheduler.send_signal(signal.SIGINT)
    assert scheduler.wait() == 0


def test_a_restart_does_not_rewrite_a_condition_that_still_holds(cluster, api, nodes):
    api.create(pod("big", cpu="6"))
    scheduler = Scheduler(cluster)
    scheduler.wait_until_waiting("big")
    assert scheduler.stop() == 0
    from_first_run = api.get("Pod", "big")

    with Proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for_log("default/big waits")
        assert scheduler.stop() == 0
    assert proxy.count("^PATCH") == 0
    assert api.get("Pod", "big") == from_first_run


@pytest.mark.parametrize("claims", [False, True])
def test_it_takes_its_own_names_and_annotated_pods_only_when_asked(cluster, api, nodes, claims):
    api.create(pod("annotated", scheduler="default-scheduler", annotations={NAME_ANNOTATION: "x"}))
    api.create(pod("foreign", scheduler="policysched"))
    api.create_all([pod(name, scheduler=name) for name in "xy"])
    flags = ["--scheduler-name=x", "--scheduler-name=y", *["--claim-annotated"] * claims]
    scheduler = Scheduler(cluster, *flags)
    scheduler.wait_until_bound("y")
    assert scheduler.stop() == 0

    bound = {name for name, placed in api.placements().items() if placed}
    assert bound == ({"x", "y", "annotated"} if claims else {"x", "y"})
    assert api.scheduled_condition("foreign") is None


def test_a_burst_of_several_pages_fills_the_room_left_and_loses_no_event(cluster, api):
    api.create(configmap({"memory.pol": MOST}))
    api.create_all([node(f"n{i}", cpu="100") for i in range(5)])
    api.create(pod("zz-resident", cpu="10", node="n0", scheduler="other"))
    api.create_all([pod(f"p{i:03}", cpu="1") for i in range(520)])
    scheduler = Scheduler(cluster)
    scheduler.wait_for_log(" waits: ", times=30)
    assert scheduler.stop() == 0

    assert_no_overcommit(api)
    reasons = Counter(event["reason"] for event in api.list("v1/Event", "default"))
    assert (reasons["Scheduled"], reasons["FailedScheduling"]) == (490, 30)


def test_a_pod_with_the_longest_name_gets_its_event(cluster, api, nodes):
    name = "a" * 229 + "-" + "b" * 23
    api.create(pod(name))
    scheduler = Scheduler(cluster)
    [event] = scheduler.wait_for(lambda: api.events(name), "an event")
    assert event["reason"] == "Scheduled"


def test_a_context_is_chosen_and_an_exec_plugin_gives_the_token(cluster, api, nodes, tmp_path):
    version = "client.authentication.k8s.io/v1"
    reply = {"apiVersion": version, "kind": "ExecCredential"}
    reply["status"] = {"token": cluster.scheduler_token}
    plugin = {"apiVersion": version, "command": "echo", "args": [json.dumps(reply)]}
    config = yaml.safe_load(cluster.kubeconfig_for("wrong").read_text())
    config["users"].append({"name": "plugin", "user": {"exec": plugin}})
    config["contexts"].append({"name": "other", "context": {"cluster": "local", "user": "plugin"}})
    (tmp_path / "config").write_text(yaml.safe_dump(config))

    api.create(pod("a"))
    scheduler = Scheduler(cluster, "--context=other", kubeconfig=tmp_path / "config")
    assert scheduler.wait_until_bound("a") == "large"


def test_no_cluster_at_the_address_is_one_message(cluster):
    server = f"https://127.0.0.1:{free_port()}"
    result = run("--kubeconfig", cluster.kubeconfig_for("token", server))
    assert result.stderr == f"error: cannot reach the API server at {server}: connection refused\n"
    assert result.returncode == 2


def test_a_wrong_token_and_missing_rights_are_each_one_message(cluster, api):
    assert_could_not_run(run("--kubeconfig", cluster.kubeconfig_for("wrong")), "401 Unauthorized")
    api.create(objects.manifest("v1", "ServiceAccount", "nobody", namespace="default"))
    powerless = cluster.kubeconfig_for(cluster.token_for("nobody", "default"))
    assert_could_not_run(run("--kubeconfig", powerless), "cannot list resource")


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        (["--context", "absent"], "absent"),
        (["--configmap", "no-namespace"], "NAMESPACE/NAME"),
        (["--configmap", "a/b", "--policy", "x.pol"], "not both"),
        (["--policy", "absent.pol"], "absent.pol"),
        (["--scheduler-name", "a,b"], "repeat the flag"),
    ],
)
def test_a_bad_flag_is_one_message(shared_cluster, flags, saying):
    assert_could_not_run(run("--kubeconfig", shared_cluster.scheduler_kubeconfig, *flags), saying)


def test_a_broken_policy_file_at_start_is_a_finding(shared_cluster, tmp_path):
    policy = tmp_path / "memory.pol"
    policy.write_text(MOST.replace("node.allocatable", "node.alocatable"))
    result = run("--kubeconfig", shared_cluster.scheduler_kubeconfig, "--policy", policy)
    assert result.returncode == 1
    assert "memory.pol:5:" in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
