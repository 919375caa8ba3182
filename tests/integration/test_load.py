"""Placing pods by real load, with a real Prometheus and a real API server."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import jsonschema
import pytest
import yaml

from policysched._files import load_schema
from tests.support.objects import configmap, manifest, node, pod
from tests.support.processes import free_port
from tests.support.prometheus import PASSWORD, USER, Exporter, Prometheus
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

NODE_METRICS = "metrics.k8s.io/v1beta1/NodeMetrics"
LIST_USAGE = "GET /apis/metrics.k8s.io/v1beta1/nodes"
COOL = 'policy cool { filter cool: (node.metrics["heat"] ?? 99) < 80 reason "too hot" }'
IDLE = 'policy idle { filter idle: (node.usage.cpu ?? 99) < 2 reason "too busy" }'
QUERIES = {
    "heat": "max by (host) (gpu_temperature)",
    "unread": "gpu_temperature",
    "by-card": "gpu_temperature",
    "unlabelled": "max(gpu_temperature)",
    "not-a-number": "max by (host) (gpu_temperature) * 0 / 0",
    "range": "gpu_temperature[1m]",
    "misspelt": "max by host",
    "by-address": 'label_replace(up, "host", "$1", "instance", "(.*)")',
}


def temperatures(**by_node):
    return "".join(
        f'gpu_temperature{{host="{name}",card="{card}"}} {hottest - 20 * card}\n'
        for name, hottest in by_node.items()
        for card in range(2)
    )


def serve_node_metrics(api, **cpu):
    """A CRD stands in for metrics-server, so the API server's own RBAC rules on each list."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "metrics.k8s.io",
        "scope": "Cluster",
        "names": {"kind": "NodeMetrics", "plural": "nodes"},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
    }
    kind, name = "CustomResourceDefinition", "nodes.metrics.k8s.io"
    approval = {"api-approved.kubernetes.io": "unapproved, a test's stand-in"}
    api.create(manifest("apiextensions.k8s.io/v1", kind, name, annotations=approval, spec=spec))
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    for name, used in cpu.items():
        fields = {"timestamp": now, "window": "20s", "usage": {"cpu": used, "memory": "1048576Ki"}}
        api.create(manifest("metrics.k8s.io/v1beta1", "NodeMetrics", name, **fields))


def write_config(path, **settings):
    header = {"apiVersion": "policysched.io/v1", "kind": "SchedulerConfig"}
    path.write_text(yaml.safe_dump(header | settings))
    return path


def policysched(*arguments):
    command = [sys.executable, "-m", "policysched", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stderr
    return result


def missing_load(api):
    copy = api.get("ConfigMap", "policysched-policies-active", "policysched")
    return json.loads(copy["metadata"]["annotations"]["policysched.io/status"])["missingLoad"]


def polls(scheduler, query, result):
    source = "prometheus" if query else "metrics.k8s.io"
    labels = f'query="{query}",result="{result}",source="{source}"'
    return scheduler.metrics()[f"policysched_load_polls_total{{{labels}}}"]


def failing(scheduler):
    series = scheduler.metrics().items()
    gauges = (name for name, value in series if name.startswith("policysched_load_fail") and value)
    return {name.split('"')[1] for name in gauges}


@pytest.fixture
def exporter():
    with Exporter(temperatures(a=90, b=60, c=60)) as exporter:
        yield exporter


@pytest.fixture
def prometheus(prometheus_binaries, exporter, tmp_path):
    with Prometheus(prometheus_binaries, tmp_path, {"gpu": exporter.address}, secure=True) as it:
        yield it


def test_rules_follow_prometheus_through_edits_bad_queries_and_an_outage(
    cluster, api, exporter, prometheus, tmp_path
):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    server = {
        "address": prometheus.address,
        "caFile": prometheus.ca_file.name,
        "basicAuth": {"username": USER, "passwordFile": "password"},
        "nodeLabel": "host",
        "interval": "300ms",
        "queries": QUERIES,
    }
    config = write_config(tmp_path / "config.yaml", prometheus=server)
    serve_node_metrics(api, a="100m", b="100m", c="3500000000n")
    api.create_all([node("a"), node("b"), node("c"), configmap({"p.pol": f"{COOL}\n{IDLE}"})])
    api.create_all([pod("first"), pod("pinned", nodeSelector={"kubernetes.io/hostname": "a"})])
    live = ("--kubeconfig", cluster.scheduler_kubeconfig)
    prometheus.wait_until_scraping()
    scheduler = Scheduler(cluster, "--config", config, "--log-level=debug")

    assert scheduler.wait_until_bound("first") == "b"
    scheduler.wait_until_waiting("pinned", "too hot")

    # The workbench sees the same samples, live and from a snapshot.
    api.create(pod("other", scheduler="other"))
    snapshot, rules = tmp_path / "snapshot.json", tmp_path / "p.pol"
    rules.write_text(f"{COOL}\n{IDLE}")
    warnings = policysched("snapshot", "-o", snapshot, "--config", config, *live).stderr
    assert 'node.metrics["range"] is missing' in warnings
    for origin in (("--config", config, *live), ("-f", snapshot, "--policy", rules)):
        result = policysched("explain", "other", "--format=json", *origin)
        assert json.loads(result.stdout)["pods"][0]["node"] == "b"
    (blind := tmp_path / "blind.pol").write_text(IDLE)
    result = policysched("diff", blind, rules, *live)
    assert 'node.metrics["heat"] is missing: no config file (--config)' in result.stderr

    exporter.text = temperatures(a=70, b=60, c=60)
    assert scheduler.wait_until_bound("pinned") == "a"

    causes = {
        "by-card": "a node has several series: a",
        "unlabelled": 'a series has no label "host"',
        "not-a-number": "not a finite number",
        "range": "it gives a matrix",
        "misspelt": "answered 400: invalid parameter",
        "by-address": f"no value is for a node of this cluster: one is for {exporter.address}",
        "absent": "the config file has no query of that name",
    }
    total = " + ".join(f'(node.metrics["{name}"] ?? 0)' for name in causes)
    assert polls(scheduler, "range", "failed") == 0
    api.apply(configmap({"p.pol": f"{COOL}\npolicy bad {{ score {total} }}"}))
    scheduler.wait_for(lambda: len(missing_load(api)) == len(causes), "each cause in the status")
    status = json.loads(policysched("status", "--format=json", *live).stdout)
    jsonschema.validate(status, load_schema("status"))
    for name, cause in causes.items():
        assert cause in status["missingLoad"][f'node.metrics["{name}"]']
    assert failing(scheduler) == set(causes)

    api.apply(configmap({"p.pol": COOL}))
    scheduler.wait_for(lambda: not missing_load(api), "the causes to go with their rule")
    polls_of_range = polls(scheduler, "range", "failed")
    (tmp_path / "password").write_text("out-of-date")
    scheduler.wait_for_log("answered 401")
    api.create(pod("blind"))
    scheduler.wait_until_waiting("blind", "too hot")
    (tmp_path / "password").write_text(PASSWORD)
    assert scheduler.wait_until_bound("blind")

    prometheus.kill()
    failures = polls(scheduler, "heat", "failed")
    scheduler.wait_for(lambda: polls(scheduler, "heat", "failed") > failures + 3, "failed polls")
    assert scheduler.get("/readyz")[0] == 200
    assert failing(scheduler) == {"heat"}
    assert scheduler.log.count("connection refused") == 1
    assert scheduler.log.count('node.metrics["range"] is missing') == 1
    assert polls(scheduler, "range", "failed") == polls_of_range
    assert [polls(scheduler, "unread", each) for each in ("ok", "partial", "failed")] == [0] * 3
    assert scheduler.stop() == 0
    assert PASSWORD not in scheduler.log
    assert "Traceback" not in scheduler.log


def test_usage_is_awaited_briefly_and_missing_while_it_cannot_be_had(cluster, api, tmp_path):
    policy = "policy idle { score -(node.usage.cpu ?? 0) }"
    # Nothing listens there, and no rule reads the query.
    unused = {"address": f"http://127.0.0.1:{free_port()}", "queries": {"heat": "heat"}}
    config = write_config(tmp_path / "c.yaml", nodeUsage={"interval": "200ms"}, prometheus=unused)
    api.create_all([node("a"), node("b"), configmap({"p.pol": "# no rules"}), pod("before")])
    with Proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, "--config", config, kubeconfig=proxy.kubeconfig)
        assert scheduler.wait_until_bound("before")
        assert proxy.count(LIST_USAGE) == 0

        # A first sample that never comes holds pods up for a moment only.
        slow = proxy.spoil(LIST_USAGE, hold=True)
        api.apply(configmap({"p.pol": policy}))
        scheduler.wait_for(lambda: slow.hits, "a poll")
        assert scheduler.get("/readyz")[0] == 200
        api.create(pod("unhindered"))
        assert scheduler.wait_until_bound("unhindered")
        proxy.release()
        scheduler.wait_for_log("node.usage is missing: the cluster does not serve metrics.k8s.io")

        role = api.get("ClusterRole", "policysched")
        old_rules = [rule for rule in role["rules"] if "metrics.k8s.io" not in rule["apiGroups"]]
        api.patch("ClusterRole", "policysched", {"rules": old_rules})
        serve_node_metrics(api, a="3", b="1")
        scheduler.wait_for_log("node.usage is missing: no RBAC rule lets us list nodes.metrics")
        api.apply(configmap({"p.pol": IDLE}))
        scheduler.wait_for_log("is in force", times=3)
        api.create(pod("patient"))
        scheduler.wait_until_waiting("patient", "too busy")
        text = policysched("status", "--kubeconfig", cluster.kubeconfig).stdout
        assert "Missing:    node.usage: no RBAC rule" in text

        api.patch("ClusterRole", "policysched", {"rules": role["rules"]})
        assert scheduler.wait_until_bound("patient") == "b"
        assert scheduler.log.count("node.usage is available again") == 1
        assert failing(scheduler) == set()
        assert polls(scheduler, "heat", "failed") == 0
        assert scheduler.stop() == 0

        # After a restart, the first pod is not tried before the first sample.
        api.patch(NODE_METRICS, "a", {"usage": {"cpu": "1"}})
        api.patch(NODE_METRICS, "b", {"usage": {"cpu": "3"}})
        api.create(pod("early"))
        late = proxy.spoil(LIST_USAGE, delay=1)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        assert scheduler.wait_until_bound("early") == "a"
        assert late.hits == 1
        assert "too busy" not in scheduler.log
