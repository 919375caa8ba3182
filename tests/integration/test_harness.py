"""The other tests trust these helpers, so each is shown to notice what it should."""

import shutil
import subprocess
import sys

import pytest

from tests.support.api import wait_for
from tests.support.binaries import ROOT
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import container, manifest, namespace, node, pod


def test_a_wipe_leaves_only_what_the_cluster_began_with(cluster, api):
    api.create_all([namespace("team"), *(node(f"n{i}") for i in range(150))])
    stuck = pod("stuck", namespace="team", node="n0", priority=-5)
    stuck["metadata"]["finalizers"] = ["example.com/never"]
    api.create(stuck)
    api.patch("Namespace", "default", {"metadata": {"labels": {"changed": "yes"}}})
    api.delete("ClusterRole", "policysched")

    cluster.wipe()

    assert api.list("Node", resourceVersion=0) == api.list("Pod") == []
    assert api.get("Namespace", "team") is None
    assert "changed" not in api.get("Namespace", "default")["metadata"]["labels"]
    assert api.get("ClusterRole", "policysched")


def test_a_custom_kind_can_be_used_at_once_and_again_after_a_wipe(cluster, api):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": "teams", "kind": "Team"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    kind = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    for name in ("first", "second"):
        api.create(manifest(*kind, "teams.example.com", spec=spec))
        api.create(manifest("example.com/v1", "Team", name))
        assert [team["metadata"]["name"] for team in api.list("Team")] == [name]
        cluster.wipe()


def test_overcommit_counts_sidecars_and_not_finished_pods(api):
    sidecar = container("proxy", {"cpu": "1m"}, restartPolicy="Always")
    api.create_all([node("n", cpu=2), pod("a", cpu=1, node="n")])
    api.create(pod("b", cpu=1, node="n", initContainers=[sidecar]))
    with pytest.raises(AssertionError, match=r"n: 2\.001 of 2 cpu"):
        assert_no_overcommit(api)

    api.set_phase("a", "Succeeded")
    assert_no_overcommit(api)


def test_the_real_controllers_and_kube_scheduler_place_a_job(cluster, api):
    cluster.start_controllers()
    cluster.start_kube_scheduler()
    spec = pod("", scheduler="default-scheduler", restartPolicy="Never")["spec"]
    api.create_all([node("n"), manifest("batch/v1", "Job", "j", spec={"template": {"spec": spec}})])

    assert wait_for(lambda: [*filter(None, api.placements().values())], "a bind", 60) == ["n"]


def test_objects_survive_a_restart_of_the_api_server(fresh_cluster):
    fresh_cluster.api.create(node("n"))
    before = fresh_cluster.api_server

    fresh_cluster.restart_api_server()

    assert not before.running
    assert fresh_cluster.kubectl("get", "nodes", "--output=name") == "node/n\n"


@pytest.mark.parametrize(
    ("env", "code", "verdict", "advice"),
    [
        ({}, 0, "1 skipped", "install micromamba, mamba or conda"),
        ({"CI": "true"}, 1, "1 error", "install micromamba, mamba or conda"),
        ({"KUBEBUILDER_ASSETS": "mistyped"}, 1, "1 error", "mistyped, which lacks etcd"),
    ],
)
def test_a_live_test_without_binaries_says_how_to_get_them(tmp_path, env, code, verdict, advice):
    shutil.copytree(ROOT / "tests" / "support", tmp_path / "tests" / "support")
    shutil.copy(ROOT / "tests" / "integration" / "conftest.py", tmp_path)
    (tmp_path / "test_live.py").write_text("def test_live(cluster): assert cluster")

    command = [sys.executable, "-m", "pytest", "-ra"]
    env = env | {"PATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert result.returncode == code
    assert verdict in result.stdout
    assert advice in result.stdout
