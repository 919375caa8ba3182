"""What an operator sees of a running scheduler, and the ways to hold it back."""

import json
import re
import socket
import ssl
import subprocess
import sys

import yaml

from policysched._kube import CredentialSource
from tests.support.objects import configmap, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

POLICY = "policy memory { score +node.allocatable.memory }\n"
PICKY = """policy picky {
  gang by pod.annotations["group"] minAvailable 2
  filter no-fussy: not has(pod.labels["fussy"]) reason "two\\nlines"
}
"""
HOSTILE = 'a\x1b[2J\nerror forged"\u202eb'
SPELT_OUT = 'a\\x1b[2J\\nerror forged"\\u202eb'


def test_probes_and_metrics_follow_the_bundle_the_pods_and_the_api_server(cluster, api):
    api.create(node("only"))
    with Proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)

        def is_unready(saying):
            status, text = scheduler.get("/readyz")
            return status == 503 and saying in text

        scheduler.wait_for(lambda: is_unready("policies: it does not exist"), "a reason")
        assert scheduler.get("/livez") == scheduler.get("/healthz") == (200, "ok\n")
        assert scheduler.metrics()["policysched_ready"] == 0

        api.apply(configmap({"main.pol": PICKY}))
        scheduler.wait_until_ready()
        api.create_all(
            [
                pod("fine"),
                pod("fussy", labels={"fussy": ""}),
                pod("half", annotations={"group": "g"}),
            ]
        )
        scheduler.wait_for_log("bound default/fine")
        scheduler.wait_until_waiting("fussy")
        scheduler.wait_until_waiting("half")
        bundle = api.get("Pod", "fine")["metadata"]["annotations"]["policysched.io/bundle"]
        expected = {
            'scheduler_schedule_attempts_total{profile="policysched",result="scheduled"}': 1,
            'scheduler_scheduling_attempt_duration_seconds_bucket{le="16.384",profile="policysched"'
            ',result="scheduled"}': 1,
            'scheduler_pending_pods{queue="unschedulable"}': 2,
            'policysched_rule_rejections_total{rule="picky/no-fussy"}': 1,
            'policysched_reloads_total{result="accepted"}': 1,
            'policysched_reloads_total{result="refused"}': 1,
            f'policysched_bundle_info{{hash="{bundle}"}}': 1,
            "policysched_waiting_gangs": 1,
            "policysched_last_reload_successful": 1,
            "policysched_unsettled_binds": 0,
            "policysched_ready": 1,
        }
        metrics = scheduler.metrics()
        assert {name: metrics.get(name) for name in expected} == expected

        api.apply(configmap({"main.pol": POLICY}))
        scheduler.wait_until_bound("fussy")
        assert not [name for name in scheduler.metrics() if "picky" in name or bundle in name]
        api.apply(configmap({"main.pol": "policy {"}))
        scheduler.wait_for_log("stays in force")
        assert scheduler.metrics()["policysched_last_reload_successful"] == 0
        assert scheduler.get("/readyz")[0] == 200

        proxy.spoil("GET /api/v1/nodes", times=float("inf"), status=503)
        proxy.cut_watches()
        scheduler.wait_for(lambda: is_unready("not in step with the API server: Node"), "a reason")
        assert scheduler.get("/livez")[0] == 200
        scheduler.kill()


def test_json_logs_name_each_binds_bundle_and_hostile_text_stays_text(cluster, api):
    hostile, fussy = (
        pod("hostile", annotations={"group": HOSTILE}),
        pod("fussy", labels={"fussy": ""}),
    )
    api.create_all([node("only"), configmap({"main.pol": PICKY}), pod("fine"), hostile, fussy])
    scheduler = Scheduler(cluster, "--log-format=json")

    condition = scheduler.wait_until_waiting("hostile")
    scheduler.wait_until_waiting("fussy", "two\\nlines")
    [event] = scheduler.wait_for(lambda: api.events("hostile"), "an event")
    scheduler.wait_for_log("bound default/fine")

    records = [json.loads(line) for line in scheduler.log.splitlines()]
    [bind] = [record for record in records if record.get("pod") == "fine"]
    bundle = api.get("Pod", "fine")["metadata"]["annotations"]["policysched.io/bundle"]
    assert (bind["level"], bind["node"], bind["bundle"]) == ("info", "only", bundle)
    [logged] = [record for record in records if record["message"].startswith("gang ")]
    for shown in (condition, event, logged):
        assert SPELT_OUT in shown["message"]
        assert shown["message"].isprintable()


def test_a_dry_run_writes_nothing_and_counts_pods_where_they_really_go(cluster, api):
    nodes = [node("large", 2, "64Gi"), node("small", 2, "8Gi")]
    api.create_all([*nodes, configmap({"main.pol": POLICY}), pod("first", 2), pod("huge", 9)])
    with Proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, "--dry-run", "--leader-elect", kubeconfig=proxy.kubeconfig)
        scheduler.wait_for_log("would bind default/first to large (bundle ")
        scheduler.wait_for_log("default/huge would wait: 0/2 nodes")

        binding = {"metadata": {"name": "first"}, "target": {"name": "small"}}
        api.request("POST", api.path("Pod", "first", subresource="binding"), binding)
        api.create(pod("second", 2, priority=10))
        scheduler.wait_for_log("would bind default/second to large")
        api.create(pod("urgent", 2, priority=5))
        scheduler.wait_for_log("would preempt default/first on small for default/urgent")
        # Once its preemptor has gone, the victim is an ordinary pod again.
        api.delete("Pod", "urgent")
        api.create(pod("later", 2, priority=5))
        scheduler.wait_for_log("would preempt default/first on small for default/later")

        assert scheduler.stop() == 0
        assert {request.split()[0] for request in proxy.requests} == {"GET"}
        assert not proxy.count("leases")


def test_a_config_file_shards_the_nodes_and_a_flag_wins_over_it(cluster, api, tmp_path):
    nodes = [node("a", 1, labels={"pool": "a"}), node("b", 9, "64Gi", labels={"pool": "b"})]
    pods = [pod(name, 1, scheduler="shard-a") for name in ("one", "two")]
    for each in (*nodes, pod("unclaimed", scheduler="from-the-file"), *pods):
        api.create(each)
    (tmp_path / "main.pol").write_text(POLICY)
    (tmp_path / "config.yaml").write_text(
        "apiVersion: policysched.io/v1\nkind: SchedulerConfig\nschedulerNames: [from-the-file]\n"
        "policies: [main.pol]\nnodeSelector: pool notin (b,c)\ndryRun: true\n"
    )
    flags = ("--scheduler-name=shard-a", "--dry-run=false", "--config", tmp_path / "config.yaml")
    scheduler = Scheduler(cluster, *flags)

    scheduler.wait_for_log(" waits: ")
    scheduler.wait_for_log(" bound ")

    assert sorted(api.placements().values(), key=str) == [None, None, "a"]
    assert api.node_of("unclaimed") is None


def test_https_serves_a_rotated_certificate_without_a_restart(cluster, tmp_path):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"

    def issue(name):
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        command += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        files = ["-out", certificate, "-keyout", key]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
        return ssl.create_default_context(cafile=certificate)

    old = issue("old")
    scheduler = Scheduler(cluster, "--tls-cert-file", certificate, "--tls-private-key-file", key)
    scheduler.wait_for(lambda: scheduler.get("/livez", old)[0] == 200, "HTTPS")
    key.write_text("half written")
    assert scheduler.get("/livez", old)[0] == 200

    new = issue("new")

    assert scheduler.get("/livez", new)[0] == 200
    assert scheduler.get("/livez", old)[0] is None


def test_a_port_in_use_is_one_clear_error(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        command = [sys.executable, "-m", "policysched", "run", "--listen", address]
        command += ["--kubeconfig", cluster.scheduler_kubeconfig]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert result.returncode == 2
    assert re.fullmatch(f"error: cannot listen on {address}: .* in use; .*\n", result.stderr)


def test_an_exec_plugin_runs_again_only_when_its_token_expires_or_is_refused(cluster, tmp_path):
    answer, runs, path = tmp_path / "answer.json", tmp_path / "runs", tmp_path / "kubeconfig"
    version = "client.authentication.k8s.io/v1"
    script = f"echo >> {runs}; cat {answer}"
    kubeconfig = yaml.safe_load(cluster.scheduler_kubeconfig.read_text())
    plugin = {"apiVersion": version, "command": "sh", "args": ["-c", script]}
    kubeconfig["users"][0]["user"] = {"exec": plugin}
    path.write_text(yaml.safe_dump(kubeconfig))
    source = CredentialSource(str(path), None)

    def load_with(token, year):
        status = {"token": token, "expirationTimestamp": f"{year}-01-01T00:00:00Z"}
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        answer.write_text(json.dumps(credential))
        return source.load().authorization

    assert load_with("expired", 2001) == "Bearer expired"
    assert load_with("lasting", 2999) == "Bearer lasting"
    before = runs.read_text()
    assert load_with("unasked", 2999) == "Bearer lasting"
    assert runs.read_text() == before
    source.expire()
    assert load_with("fresh", 2999) == "Bearer fresh"
