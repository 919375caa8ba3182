import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.support.api import Api, wait_for
from tests.support.binaries import ROOT
from tests.support.processes import Process

COMMAND = [sys.executable, "-m", "scripts.sandbox"]


@pytest.fixture
def scratch(tmp_path):
    """The sandbox's temporary folder, which each of its processes names in its arguments."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    return folder


@pytest.fixture
def sandbox(binaries, tmp_path, scratch):
    env = os.environ | {"TMPDIR": str(scratch), "KUBEBUILDER_ASSETS": str(binaries)}
    with Process(COMMAND, tmp_path / "sandbox.log", env=env, cwd=ROOT) as process:
        wait_for(lambda: "Ctrl-C" in process.log or process.check_running(), "the sandbox", 150)
        yield process


def processes_using(folder):
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
    return [line for line in listing.splitlines() if str(folder) in line]


def api_of(kubeconfig):
    config = yaml.safe_load(Path(kubeconfig).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    return Api(cluster["server"], user["token"], cluster["certificate-authority"])


def test_the_printed_commands_work_and_ctrl_c_removes_everything(sandbox, scratch, tmp_path):
    lines = [line.strip() for line in sandbox.log.splitlines() if line.startswith("    ")]
    exports, (run_most, swap_policy, run_least, show, share_gpu) = lines[:2], lines[2:7]
    lend, borrow, reclaim, explain, fail_node, recover, mend_node = lines[7:14]
    give_back, show_counts = lines[14:16]

    def shell(command):
        script = "\n".join([*exports, command])
        env = os.environ | {"KUBECACHEDIR": str(tmp_path / "kubectl")}
        return subprocess.check_output(["sh", "-ec", script], cwd=ROOT, env=env, text=True)

    api = api_of(shell('printf %s "$KUBECONFIG"'))

    def wait_until_running(name):
        wait_for(lambda: api.get("Pod", name)["status"]["phase"] == "Running", lambda: sandbox.log)

    def active_policies():
        return (api.get("ConfigMap", "policysched-policies-active", "policysched") or {}).get(
            "data"
        )

    shell(run_most)
    wait_until_running("most")
    shell(swap_policy)
    wait_for(lambda: "least-memory.pol" in (active_policies() or {}), "the new policy")
    shell(run_least)
    wait_until_running("least")
    assert api.placements() == {"most": "large", "least": "small"}
    assert shell(show).count("1/1") == 2

    api.delete("Pod", "most")
    wait_for(lambda: api.get("Pod", "most") is None, "the kubelet to finish the deletion")

    shell(share_gpu)
    wait_for(lambda: "cannot allocate all claims" in sandbox.log, "the third share to wait")
    wait_for(lambda: [*api.placements().values()].count("shared-gpu") == 2, "two shares")

    def members_of(job):
        pods = api.list("Pod", labelSelector=f"job-name={job}")
        return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in pods}

    shell(lend)
    shell(borrow)
    first = members_of("train")
    assert sorted(first.values()) == ["gpu-1", "gpu-1", "gpu-2", "gpu-2"]
    shell(reclaim)
    wait_for(lambda: [*members_of("train").values()] == [None] * 4, "train to wait, all of it")

    before = members_of("launch")
    with ThreadPoolExecutor() as pool:  # the Job controller's back-off leaves time to explain
        failing = pool.submit(shell, fail_node)
        assert "to give queue product its guarantee" in " ".join(shell(explain).split())
        failing.result()
    assert shell(recover).count("Terminating") == 1
    assert len(api.get("Node", "gpu-1")["spec"]["taints"]) == 3
    shell(mend_node)
    wait_for(lambda: len(members_of("launch")) == 2, "the mended node to end its old pod")
    after = members_of("launch")
    assert [*after.values()] == ["gpu-2"] * 2
    assert len(before.items() & after.items()) == 1

    shell(give_back)
    assert sorted(members_of("train").values()) == sorted(first.values())
    assert not members_of("train").keys() & first.keys()
    assert "4 Active (4 Ready) / 0 Succeeded / 0 Failed" in shell(show_counts)

    assert len(processes_using(scratch)) == 4
    sandbox.send_signal(signal.SIGINT)
    assert sandbox.wait() == 0
    assert "Traceback" not in sandbox.log
    assert processes_using(scratch) == []
    assert list(scratch.iterdir()) == []


def test_no_process_outlives_a_killed_sandbox(sandbox, scratch):
    assert len(processes_using(scratch)) == 4

    sandbox.kill()

    wait_for(lambda: not processes_using(scratch), lambda: f"{processes_using(scratch)} to end")


def test_a_sandbox_without_binaries_says_which_are_missing(tmp_path):
    env = os.environ | {"KUBEBUILDER_ASSETS": str(tmp_path)}
    result = subprocess.run(COMMAND, env=env, cwd=ROOT, capture_output=True, text=True)

    assert result.returncode == 2
    assert result.stderr.startswith(f"error: KUBEBUILDER_ASSETS is {tmp_path}, which lacks etcd, ")
