"""The product as a user gets it: in an environment of its own, away from the checkout."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support.binaries import ROOT
from tests.support.kubelet import Container
from tests.support.objects import configmap, node, pod
from tests.support.scheduler import Scheduler

ENV = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
POLICY = (ROOT / "policies" / "examples" / "least-memory.pol").read_text()
CLUSTER = [node("small", memory="8Gi"), node("large", memory="64Gi"), pod("web", "100m", "1Gi")]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=ENV, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
    return result.stdout


def built_wheel(folder):
    """Built by way of the source distribution, so that a file missing from either shows."""
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def git_url(folder):
    """A new repository of the working tree, so that uncommitted work is tested too."""
    run("git", "init", cwd=folder)
    git = ["git", f"--git-dir={folder / '.git'}", f"--work-tree={ROOT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Working tree", cwd=ROOT)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    return folder


@pytest.fixture(scope="module", params=[built_wheel, git_url])
def program(request, environment, tmp_path_factory):
    """Only the declared dependencies come with it. The second install reuses them."""
    requirement = request.param(tmp_path_factory.mktemp("source"))
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    run(*pip, "install", "--no-compile", requirement, cwd=environment)
    yield environment / "bin" / "policysched"
    run(*pip, "uninstall", "--yes", "policysched", cwd=environment)


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "least.pol"
    path.write_text(POLICY)
    return path


def test_the_installed_program_validates(program, policy, tmp_path):
    output = run(program, "validate", policy, "--format=json", cwd=tmp_path)

    assert json.loads(output)["diagnostics"] == []


def test_the_installed_program_simulates(program, policy, tmp_path):
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(CLUSTER))

    arguments = ["--policy", policy, "-f", "cluster.yaml", "--format=json"]
    [placed] = json.loads(run(program, "simulate", *arguments, cwd=tmp_path))["pods"]

    assert (placed["name"], placed["node"]) == ("web", "small")


@pytest.mark.parametrize("program", [built_wheel], indirect=True)
def test_kubectl_runs_it_as_a_plugin_that_names_itself_as_typed(cluster, program, policy, tmp_path):
    def kubectl(*arguments):
        command = [cluster.binaries / "kubectl", "policysched", *arguments]
        env = {"PATH": str(program.parent), "KUBECONFIG": str(cluster.kubeconfig)}
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    cluster.api.create_all(CLUSTER)
    (tmp_path / "map.yaml").write_text(yaml.safe_dump(configmap({"least.pol": POLICY})))

    code, answer = kubectl("explain", "web", "--policy", policy)
    assert (code, "small" in answer) == (0, True), answer
    assert kubectl("--help")[1].startswith("Usage: kubectl policysched [OPTIONS]")
    code, complaint = kubectl("fmt", "--wrong")
    assert (code, "Try 'kubectl policysched fmt" in complaint) == (2, True), complaint
    assert "with `kubectl policysched configmap`" in kubectl("fmt", "map.yaml")[1]


def test_the_installed_program_binds(cluster, program, policy):
    cluster.api.create_all(CLUSTER)

    scheduler = Scheduler(cluster, "--policy", policy, program=[program], env=ENV)

    assert scheduler.wait_until_bound("web") == "small"


def test_the_deployment_starts_the_installed_program_with_in_cluster_credentials(cluster, program):
    cluster.kubectl("apply", "--kustomize", ROOT / "deploy")
    # The deployed policy takes the larger node, where Kubernetes' own scores prefer the empty one.
    cluster.api.create_all([*CLUSTER, pod("resident", 3, "48Gi", node="large")])
    deployment = cluster.api.get("Deployment", "policysched", "policysched")

    container = Container(cluster, deployment, program.parent)

    container.pass_probes()
    assert container.wait_for(lambda: cluster.api.node_of("web"), "web to be bound") == "large"
    assert container.stop() == 0
    assert "forbidden" not in container.log.lower()
