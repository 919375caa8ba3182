"""The MutatingAdmissionPolicy that sets schedulerName, from the chart and from kustomize."""

import os

import pytest
import yaml

from tests.support.api import wait_for
from tests.support.binaries import ROOT
from tests.support.controlplane import ControlPlane
from tests.support.helm import helm
from tests.support.objects import container, manifest, namespace, node, pod
from tests.support.processes import Process
from tests.support.scheduler import Scheduler

DEPLOY, CHART = ROOT / "deploy", ROOT / "deploy" / "chart"
NAME, DEFAULT = "policysched", "default-scheduler"
LABEL, GROUP = "policysched.io/scheduler-name", "admissionregistration.k8s.io"
FLAGS = ("--feature-gates=MutatingAdmissionPolicy=true", f"--runtime-config={GROUP}/v1beta1=true")
NAMESPACES = ("in", "out", "default", "kube-system")


@pytest.fixture(scope="module")
def admitting(binaries):
    """Its own control plane, so that no other test's pods can meet a policy."""
    with ControlPlane(binaries, FLAGS) as cluster:
        cluster.api.create_all([namespace("in"), namespace("out", {LABEL: DEFAULT})])
        yield cluster


def label(api, value, *namespaces):
    for each in namespaces:
        api.patch("Namespace", each, {"metadata": {"labels": {LABEL: value}}})


def plain(where="in", name="probe", **fields):
    return pod(name, namespace=where, **{"scheduler": None} | fields)


def scheduler_of(api, given):
    path = api.path("Pod", namespace=given["metadata"]["namespace"])
    return api.request("POST", path, given, dryRun="All")["spec"]["schedulerName"]


def wait_until_taken(api, scheduler, *wanted):
    def taken():
        return {each for each in NAMESPACES if scheduler_of(api, plain(each)) == scheduler}

    wait_for(lambda: taken() == set(wanted), lambda: f"{wanted} to be taken, and not {taken()}")


def assert_only_ordinary_pods_are_taken(api, scheduler, home, deployment):
    template = api.get("Deployment", deployment, home)["spec"]["template"]["spec"]
    own = manifest("v1", "Pod", "own", namespace=home, spec=template)
    neighbour, namesake = (manifest("v1", "Pod", "x", namespace=each) for each in (home, "default"))
    neighbour["spec"], namesake["spec"] = template | {"serviceAccountName": "other"}, template
    daemon, replica = plain(), plain()
    for each, kind in ((daemon, "DaemonSet"), (replica, "ReplicaSet")):
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": "x", "uid": "1", "controller": True}
        each["metadata"]["ownerReferences"] = [owner]
    mirror = plain(node="n", annotations={"kubernetes.io/config.mirror": "hash"})
    # Legal, but a mutation by apply configuration cannot merge into it.
    twice = plain(containers=[container("main", env=[{"name": "A"}, {"name": "A"}])])

    taken = [plain(scheduler=DEFAULT), replica, twice, neighbour, namesake]
    assert [scheduler_of(api, each) for each in taken] == [scheduler] * 5
    spared = [own, daemon, mirror, plain(node="n")]
    assert [scheduler_of(api, each) for each in spared] == [DEFAULT] * 4
    assert scheduler_of(api, plain(scheduler="volcano")) == "volcano"


def overlay(folder, *components):
    base = os.path.relpath(DEPLOY, folder)
    content = {"resources": [base], "components": [f"{base}/{each}" for each in components]}
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(content))
    return folder


def test_the_chart_goes_from_one_namespace_to_all_and_back(admitting):
    api = admitting.api

    def install(namespaces):
        values = {"schedulerNames": ["first", "second"], "optIn": {"namespaces": namespaces}}
        helm(admitting, "upgrade", "--install", "placer", CHART, "-nin", values=values)

    label(api, "first", "in", "kube-system")
    install("labelled")
    wait_until_taken(api, "first", "in")

    label(api, None, "kube-system")
    install("all")
    wait_until_taken(api, "first", "in", "default")
    assert_only_ordinary_pods_are_taken(api, "first", "in", "placer")

    install("none")
    wait_until_taken(api, "first")


def test_kustomize_goes_from_one_namespace_to_all_and_back(admitting, tmp_path):
    api = admitting.api
    label(api, NAME, "in", NAME)
    api.create(node("only"))
    older = api.create(plain(name="older"))

    admitting.kubectl("apply", "-k", overlay(tmp_path, "opt-in", "opt-in/v1beta1"))
    scheduler = Scheduler(admitting)
    wait_until_taken(api, NAME, "in")
    api.create_all([plain(name="web"), plain(name="huge", cpu=100)])
    assert scheduler.wait_until_bound("web", "in") == "only"
    # schedulerName is immutable, so a policy that saw updates would make them fail.
    changed = api.patch("Pod", "older", {"metadata": {"labels": {"a": "b"}}}, "in")
    assert changed["spec"] == older["spec"]

    components = ("opt-in", "opt-in/whole-cluster", "opt-in/v1beta1")
    admitting.kubectl("apply", "-k", overlay(tmp_path, *components))
    wait_until_taken(api, NAME, "in", "default")
    assert_only_ordinary_pods_are_taken(api, NAME, NAME, NAME)

    admitting.kubectl("delete", "mutatingadmissionpolicybinding", f"{NAME}-unlabelled")
    wait_until_taken(api, NAME, "in")
    kinds = "mutatingadmissionpolicybinding,mutatingadmissionpolicy"
    admitting.kubectl("delete", kinds, "-l", f"app.kubernetes.io/name={NAME}")
    wait_until_taken(api, NAME)
    left = f"--field-selector=spec.schedulerName={NAME},spec.nodeName="
    assert admitting.kubectl("get", "pods", "-A", left, "-oname").split() == ["pod/huge"]


def test_make_remove_takes_the_policy_away_too(admitting, tmp_path):
    api = admitting.api
    label(api, NAME, "in")
    components = ("opt-in", "opt-in/whole-cluster", "opt-in/v1beta1")
    admitting.kubectl("apply", "-k", overlay(tmp_path, *components))
    wait_until_taken(api, NAME, "in", "default")

    env = {"PATH": f"{admitting.binaries}:{os.environ['PATH']}", "HOME": str(admitting.folder)}
    env["KUBECONFIG"] = str(admitting.kubeconfig)
    with Process(["make", "remove", "CONTEXT=local"], tmp_path / "log", env=env, cwd=ROOT) as make:
        assert make.wait() == 0, make.log

    for kind in ("MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"):
        assert api.list(f"{GROUP}/v1beta1/{kind}") == []
    wait_until_taken(api, NAME)


def test_the_chart_prefers_v1_and_is_then_the_same_as_the_components(admitting, tmp_path):
    def policies(text):
        found = (each for each in yaml.safe_load_all(text) if "Admission" in each["kind"])
        return {each["metadata"]["name"]: (each["apiVersion"], each["spec"]) for each in found}

    served = [f"-a{GROUP}/{each}/MutatingAdmissionPolicy" for each in ("v1", "v1beta1")]
    values = {"optIn": {"namespaces": "all"}}
    chart = policies(helm(admitting, "template", NAME, CHART, f"-n{NAME}", *served, values=values))

    built = admitting.kubectl("kustomize", overlay(tmp_path, "opt-in", "opt-in/whole-cluster"))
    assert chart == policies(built)
    assert [version for version, _ in chart.values()] == [f"{GROUP}/v1"] * 3


def test_the_chart_says_what_a_cluster_without_the_kind_needs(cluster, api):
    values = {"optIn": {"namespaces": "labelled"}}

    complaint = helm(cluster, "install", "placer", CHART, values=values, check=False)

    assert all(flag in complaint for flag in FLAGS)
    assert api.get("Deployment", "placer") is None
