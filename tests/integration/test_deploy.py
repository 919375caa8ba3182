"""The kustomize base and the Helm chart, on a real API server."""

import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from policysched import __version__
from tests.support.api import wait_for
from tests.support.binaries import ROOT
from tests.support.helm import helm
from tests.support.kubelet import Container
from tests.support.objects import configmap, manifest, namespace, node, pod
from tests.support.processes import Process, free_port
from tests.support.scheduler import Scheduler

DEPLOY, CHART = ROOT / "deploy", ROOT / "deploy" / "chart"
NAME = "policysched"
POD_GROUP = "scheduling.x-k8s.io/v1alpha1/PodGroup"
MINE = {"mine.pol": "policy mine { score -node.allocatable.memory }"}


def make(cluster, target):
    """Plays the kubelet for as long as the target runs."""
    env = {"PATH": f"{cluster.binaries}:{os.environ['PATH']}", "HOME": str(cluster.folder)}
    env["KUBECONFIG"] = str(cluster.kubeconfig)
    command = ["make", "--silent", target, "CONTEXT=local"]
    process = cluster.adopt(Process(command, cluster.new_path("make", ".log"), env=env, cwd=ROOT))

    def ended():
        for each in cluster.api.list("Pod", NAME, fieldSelector="status.phase=Pending"):
            cluster.api.set_phase(each["metadata"]["name"], namespace=NAME)
        return not process.running

    wait_for(ended, lambda: f"make {target}:\n{process.log}", timeout=60)
    assert process.wait() == 0, process.log
    return process.log


def restricted(name):
    return namespace(name, {"pod-security.kubernetes.io/enforce": "restricted"})


def pod_group():
    api_version, _, kind = POD_GROUP.rpartition("/")
    return manifest(api_version, kind, "job", namespace="default", spec={"minMember": 2})


def policies_in(api):
    return api.get("ConfigMap", f"{NAME}-policies", NAME)["data"]


def rights_of(cluster, name, namespace):
    """As the API server works them out, with the account's name taken out."""
    review = manifest("authorization.k8s.io/v1", "SelfSubjectRulesReview", None)
    api = cluster.api_for(cluster.token_for(name, namespace))
    rules = api.create(review | {"spec": {"namespace": namespace}})["status"]["resourceRules"]
    return sorted(str(rule).replace(name, "NAME") for rule in rules)


def test_make_deploys_keeps_edited_policies_and_removes_only_what_is_ours(fresh_cluster):
    cluster, api = fresh_cluster, fresh_cluster.api
    cluster.start_controllers(("deployment", "replicaset", "namespace", "disruption"))
    cluster.kubectl("apply", "--kustomize", DEPLOY / "podgroup-crd")
    api.create_all([pod_group(), pod("web")])
    cluster.kubectl("delete", "--filename", DEPLOY / "rbac.yaml")

    assert "Warning: would violate" not in make(cluster, "deploy")

    # The namespace enforces the restricted Pod Security Standard, so a pod is proof of meeting it.
    first, token = api.list("Pod", NAME), cluster.token_for(NAME, NAME)
    assert [each["spec"]["priority"] for each in first] == [10**9] * 2
    assert "runAsUser" not in str([each["spec"] for each in first])
    Scheduler(cluster, kubeconfig=cluster.kubeconfig_for(token)).wait_until_ready()
    assert policies_in(api) == {each.name: each.read_text() for each in ROOT.glob("policies/*.pol")}

    cluster.kubectl("apply", "--filename=-", stdin=yaml.safe_dump(configmap(MINE)))
    make(cluster, "deploy")
    assert policies_in(api) == MINE
    assert not any(api.get("Pod", each["metadata"]["name"], NAME) for each in first)
    cluster.kubectl("apply", "--kustomize", DEPLOY, "--warnings-as-errors")
    assert policies_in(api) == MINE

    make(cluster, "remove")
    assert "deletionTimestamp" not in api.get("Namespace", NAME)["metadata"]
    assert policies_in(api) == MINE
    assert api.get("Deployment", NAME, NAME) is None
    assert api.get("ClusterRole", NAME) is None
    assert api.get(POD_GROUP, "job")
    assert api.get("Pod", "web")


def test_by_default_the_chart_is_the_kustomize_base(cluster):
    def objects(text):
        found = {}
        for each in filter(None, yaml.safe_load_all(text)):
            for label in ("instance", "managed-by"):
                each["metadata"]["labels"].pop(f"app.kubernetes.io/{label}", None)
            found[each["kind"], each["metadata"]["name"]] = each
        return found

    base = objects(cluster.kubectl("kustomize", DEPLOY))
    del base["Namespace", NAME]

    installed = helm(cluster, "template", NAME, CHART, f"--namespace={NAME}", "--no-hooks")
    assert objects(installed) == base


def test_the_config_component_mounts_what_the_chart_mounts(cluster, tmp_path):
    def pod_spec(text):
        found = (each for each in yaml.safe_load_all(text) if each["kind"] == "Deployment")
        return next(found)["spec"]["template"]["spec"]

    base = os.path.relpath(DEPLOY, tmp_path)
    generator = {"name": f"{NAME}-config", "namespace": NAME, "literals": ["config.yaml=text"]}
    overlay = {"resources": [base], "components": [f"{base}/config"]}
    (tmp_path / "kustomization.yaml").write_text(
        yaml.safe_dump(overlay | {"configMapGenerator": [generator]})
    )
    values = {
        "config": {"prometheus": {"address": "http://prometheus"}},
        "prometheus": {"secretName": f"{NAME}-prometheus"},
    }

    # The hash in the name is what restarts the pods when the file changes.
    built, hashes = re.subn(r"-config-\w{10}", "-config", cluster.kubectl("kustomize", tmp_path))

    assert hashes == 2
    rendered = helm(cluster, "template", NAME, CHART, f"--namespace={NAME}", values=values)
    assert pod_spec(built) == pod_spec(rendered)


def test_what_the_manifests_repeat_is_up_to_date():
    [image] = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["images"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    sources = {
        "memory.pol": DEPLOY.parent / "policies" / "memory.pol",
        "podgroup-crd.yaml": DEPLOY / "podgroup-crd" / "podgroup.yaml",
    }
    copies = {file.name: file.read_bytes() for file in (CHART / "files").iterdir()}
    del copies["alerts.yaml"], copies["dashboard.json"]  # the chart holds the only ones

    assert image["newTag"] == chart["version"] == chart["appVersion"] == __version__
    assert copies == {name: source.read_bytes() for name, source in sources.items()}


def test_a_release_with_every_option_has_the_same_rights_and_schedules(cluster, api):
    api.create_all([restricted("tools"), node("small", memory="8Gi"), node("large"), pod("other")])
    api.create(pod("web", scheduler="second"))
    certificate, key = cluster.ca_file, cluster.ca_file.with_suffix(".key")
    cluster.kubectl(
        "create", "secret", "tls", "ours", "-ntools", "--cert", certificate, "--key", key
    )
    cluster.kubectl("create", "secret", "generic", "token", "-ntools", "--from-literal=token=t")
    prometheus = {
        "address": f"http://127.0.0.1:{free_port()}",
        "bearerTokenFile": "/var/run/policysched/prometheus/token",
        "queries": {"heat": "heat"},
    }
    values = {
        "schedulerNames": ["first", "second"],
        "policies": MINE | {"cool.pol": 'policy cool { score -(node.metrics["heat"] ?? 0) }'},
        "config": {"logFormat": "json", "prometheus": prometheus},
        "prometheus": {"secretName": "token"},
        "tls": {"secretName": "ours"},
        "tolerations": [{"operator": "Exists"}],
        "podGroupCRD": True,
    }
    helm(cluster, "install", "placer", CHART, "--namespace=tools", values=values)
    deployment = api.get("Deployment", "placer", "tools")
    template = deployment["spec"]["template"]["spec"]
    api.create(manifest("v1", "Pod", "admitted", namespace="tools", spec=template))

    container = Container(cluster, deployment, Path(sys.executable).parent)

    container.pass_probes()
    assert container.wait_for(lambda: api.node_of("web"), "web to be bound") == "small"
    assert api.node_of("other") is None
    assert container.log.startswith("{")
    assert "cannot reach Prometheus" in container.log  # so it has read the token
    assert api.get("Lease", "placer", "tools")["spec"]["holderIdentity"]
    assert rights_of(cluster, "placer", "tools") == rights_of(cluster, NAME, NAME)

    api.create(pod_group())
    helm(cluster, "uninstall", "placer", "--namespace=tools", "--no-hooks")
    assert api.get("ClusterRole", "placer") is None
    assert api.get(POD_GROUP, "job")


def test_the_chart_places_and_labels_the_pods_as_asked(cluster, api):
    ours, theirs = {"app.kubernetes.io/name": "placer"}, {"matchLabels": {"team": "infra"}}
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    on_pool = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    by_zone = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    by_rack = by_zone | {"topologyKey": "rack", "labelSelector": theirs}

    def install(**values):
        helm(cluster, "upgrade", "--install", "placer", CHART, "-ndefault", values=values)
        return api.get("Deployment", "placer")["spec"]

    default = install()["template"]["spec"]["affinity"]
    spec = install(
        podLabels={"team": "infra"},
        affinity={"nodeAffinity": on_pool},
        topologySpreadConstraints=[by_zone, by_rack],
    )

    assert spec["selector"] == {"matchLabels": ours}
    assert spec["template"]["metadata"]["labels"] == ours | {"team": "infra"}
    assert spec["template"]["spec"]["affinity"] == default | {"nodeAffinity": on_pool}
    assert spec["template"]["spec"]["topologySpreadConstraints"] == [
        by_zone | {"labelSelector": {"matchLabels": ours}},
        by_rack,
    ]

    apart = [{"topologyKey": "zone", "labelSelector": theirs}]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    assert install(affinity=affinity)["template"]["spec"]["affinity"] == affinity


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replica": 3}, "replica"),
        ({"policies": {"memory.txt": "policy p {}"}}, "memory.txt"),
        ({"policies": MINE, "managePolicies": False}, "would be ignored"),
        ({"config": {"schedulerNames": ["other"]}}, "/config/schedulerNames"),
        ({"prometheus": {"secretName": "token"}}, "there is no config.prometheus"),
        ({"podLabels": {"app.kubernetes.io/name": "other"}}, "/podLabels/app.kubernetes.io"),
        ({"podLabels": {"pod-template-hash": "1"}}, "/podLabels/pod-template-hash"),
        ({"affinity": {"nodeAfinity": {}}}, "nodeAfinity"),
        ({"networkPolicy": {"from": [{"podSelector": {"app": "x"}}]}}, "/from/0/podSelector"),
    ],
)
def test_values_that_would_have_no_effect_are_refused(cluster, values, complaint):
    assert complaint in helm(cluster, "template", NAME, CHART, values=values, check=False)


def test_only_the_chosen_namespaces_may_reach_the_metrics(cluster, api):
    """The API server validates the policy. Enforcing it would take a network plugin."""

    def install(**values):
        helm(cluster, "upgrade", "--install", "placer", CHART, "-ndefault", values=values)
        found = cluster.kubectl("get", "networkpolicies", "-ndefault", "--output=yaml")
        return [each["spec"] for each in yaml.safe_load(found)["items"]]

    def namespaces(label, value):
        return {"namespaceSelector": {"matchLabels": {label: value}}}

    [spec] = install()
    template = api.get("Deployment", "placer")["spec"]["template"]
    [port] = template["spec"]["containers"][0]["ports"]
    ports = [{"port": port["containerPort"], "protocol": "TCP"}]
    scrapers = [
        namespaces("kubernetes.io/metadata.name", "monitoring"),
        namespaces("policysched.io/scraper", "true"),
    ]
    assert spec == {
        "podSelector": {"matchLabels": template["metadata"]["labels"]},
        "policyTypes": ["Ingress"],
        "ingress": [{"ports": ports, "from": scrapers}],
    }

    chosen = [namespaces("team", "infra"), {"ipBlock": {"cidr": "192.0.2.0/24"}}]
    [spec] = install(networkPolicy={"from": chosen})
    assert spec["ingress"] == [{"ports": ports, "from": chosen}]
    assert install(networkPolicy={"enabled": False}) == []


def test_lease_renewals_get_the_priority_level_of_leader_election(cluster, api):
    cluster.kubectl("apply", "--filename", DEPLOY / "availability.yaml")
    level = api.get("PriorityLevelConfiguration", "leader-election")["metadata"]["uid"]
    request = ["get", f"--raw={api.path('Lease', NAME, NAME)}", "-v=8"]

    def reply():
        return cluster.kubectl(*request, f"--token={cluster.scheduler_token}", check=False)

    wait_for(lambda: level in reply(), "a reply that names the priority level")


def test_every_series_that_an_alert_reads_is_served(cluster, api):
    values = {"prometheusRule": {"enabled": True}, "serviceMonitor": {"enabled": True}}
    rendered = yaml.safe_load_all(helm(cluster, "template", "placer", CHART, values=values))
    [group] = next(each for each in rendered if each["kind"] == "PrometheusRule")["spec"]["groups"]
    api.create(configmap(MINE))
    scheduler = Scheduler(cluster, "--leader-elect")
    scheduler.wait_until_ready()
    served = scheduler.metrics()

    for rule in group["rules"]:
        selectors = re.findall(r"(\w+)\{(.*?)\}", rule["expr"])
        assert [name for name, _ in selectors] == re.findall(r"\w+_\w+\b(?!\()", rule["expr"])
        for name, matchers in selectors:
            job, *labels = matchers.split(", ")
            assert job == 'job="placer"'
            series = [each for each in served if each.partition("{")[0] == name]
            assert any(all(label in each for label in labels) for each in series), rule["alert"]
