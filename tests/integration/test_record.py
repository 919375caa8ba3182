"""`record` on a real API server, and the replay of what it wrote."""

import json
import signal
from datetime import datetime

import pytest

import policysched
from tests.support.api import wait_for
from tests.support.objects import configmap, container, gang, manifest, node, pod
from tests.support.offline import COMMAND, run_command
from tests.support.processes import Process
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

POLICY = {"a.pol": 'policy p { order -number(pod.labels["rank"]) }'}


class Recorder(Process):
    def __init__(self, cluster, path, kubeconfig=None):
        self.path = path
        flags = ["-o", path, "--kubeconfig", kubeconfig or cluster.scheduler_kubeconfig]
        flags += ["--annotation", "queue"]
        super().__init__([*COMMAND, "record", *flags], cluster.new_path("record", ".log"))
        cluster.adopt(self)
        wait_for(lambda: "recording" in self.log or self.check_running(), "the recorder to start")

    def entries(self, event):
        lines = self.path.read_text().splitlines(keepends=True)[1:]
        found = (json.loads(line) for line in lines if line.endswith("\n"))
        return [each for each in found if each["event"] == event]

    def wait_for(self, event, count):
        wait_for(lambda: len(self.entries(event)) >= count or self.check_running(), event)


def test_a_recorded_workload_replays_in_the_order_in_which_it_ran(cluster, api, tmp_path):
    api.create_all([configmap(POLICY), node("n", cpu=4), pod("old", 4, node="n")])
    cluster.kubectl("annotate", "namespace", "default", "queue=asked-for", "token=hunter2")
    scheduler, recorder = Scheduler(cluster), Recorder(cluster, tmp_path / "trace")
    secret = container("main", {"cpu": 4}, env=[{"name": "PASSWORD", "value": "hunter2"}])
    for name, rank in (("c", "3"), ("a", "1"), ("d", "4")):
        api.create(pod(name, labels={"rank": rank}, containers=[secret]))
    api.create_all([pod(f"b{i}", 2, labels=gang("b", 2) | {"rank": "2"}) for i in range(2)])
    for name in ("a", "b0", "c", "d"):
        scheduler.wait_until_waiting(name, saying="Insufficient cpu")
    api.delete("Pod", "old")
    for names in (["a"], ["b0", "b1"], ["c"], ["d"]):
        for name in [scheduler.wait_until_bound(each) and each for each in names]:
            api.set_phase(name, "Succeeded")
    recorder.wait_for("ended", 6)
    recorder.send_signal(signal.SIGINT)

    assert recorder.wait() == 0
    assert "hunter2" not in recorder.path.read_text()
    assert "asked-for" in recorder.path.read_text()
    header = json.loads(recorder.path.read_text().splitlines()[0])
    began = datetime.fromisoformat(header["startedAt"]).timestamp()
    assert recorder.entries("seen")[0]["at"] == began, "or `old` is taken for a job that arrived"
    for policy, order in ((POLICY, "abcd"), ({"a.pol": POLICY["a.pol"].replace("-", "")}, "dcba")):
        jobs = policysched.replay(recorder.path, policy=policy).runs[0].jobs
        assert "".join(job.name for job in sorted(jobs, key=lambda job: job.start)) == order


def test_it_only_reads_and_outlasts_a_broken_watch_and_a_crash(cluster, api, tmp_path):
    api.create_all([node("n", cpu=4), node("spare", cpu=1), pod("early", 4, node="n")])
    cluster.start_kube_scheduler()
    with Proxy(cluster) as proxy:
        recorder = Recorder(cluster, tmp_path / "trace", proxy.kubeconfig)
        wait_for(lambda: proxy.count(r"/pods\?.*watch"), "the watch of pods")
        stale = proxy.spoil(r"/pods\?.*watch", hold=True, status=410, in_stream=True)
        proxy.cut_watches()
        wait_for(lambda: stale.hits, "the watch to be opened again")
        api.delete("Pod", "early")
        api.delete("Node", "spare")
        api.create(pod("unseen", 4, scheduler="default-scheduler"))
        wait_for(lambda: api.node_of("unseen"), "kube-scheduler's bind")
        proxy.release()
        recorder.wait_for("gap", 1)
        api.set_phase("unseen", "Succeeded")
        recorder.wait_for("ended", 2)
        recorder.wait_for("deleted", 1)
        recorder.kill()
        assert {each.split()[0] for each in proxy.requests} == {"GET"}

    with recorder.path.open("a") as file:
        file.write('{"event":"se')
    trace = policysched.load_trace(recorder.path)
    [job] = policysched.replay(trace).runs[0].jobs
    assert (job.name, job.end > job.start) == ("unseen", True)
    assert ["watch broke" in trace.warnings[0], "cut off" in trace.warnings[1]] == [True, True]
    assert [each["key"] for each in recorder.entries("deleted")] == ["spare"]


def test_a_job_waits_from_its_creation_however_long_it_is_suspended(cluster, api, tmp_path):
    def submit(name):
        member = pod(name, 2, restartPolicy="Never", scheduler="default-scheduler")
        template = {"metadata": {"labels": gang(name, 2)}, "spec": member["spec"]}
        spec = {"suspend": True, "parallelism": 2, "completions": 2, "template": template}
        api.create(manifest("batch/v1", "Job", name, namespace="default", spec=spec))

    def suspend(name, value):
        api.patch("Job", name, {"spec": {"suspend": value}})
        wait_for(lambda: len(members(name)) == 2 * (not value), "the Job controller")

    def members(name):
        found = api.list("Pod", labelSelector=f"groupName={name}")
        return [e["metadata"]["name"] for e in found if e["status"]["phase"] != "Succeeded"]

    def finish(name):
        for each in members(name):
            api.set_phase(each, "Succeeded")

    def start(name):
        suspend(name, False)
        wait_for(lambda: all(map(api.node_of, members(name))), "kube-scheduler's binds")

    moved = {"policysched.io/moved": '{"at":1798801030,"version":1}'}
    api.create_all([node("n", cpu=4), pod("moved", node="n", annotations=moved)])
    cluster.start_controllers(["job"])
    cluster.start_kube_scheduler()
    recorder = Recorder(cluster, tmp_path / "trace")
    for name in ("first", "second", "backlog"):
        submit(name)
    sick = {"type": "GpuUnhealthy", "status": "True"}
    patch = json.dumps({"status": {"conditions": [sick]}})
    cluster.kubectl("patch", "node", "n", "--subresource=status", "--type=merge", "-p", patch)
    start("second")
    suspend("second", True)  # as Kueue preempts
    for name in ("first", "second"):
        start(name)
        finish(name)
    recorder.wait_for("ended", 6)
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0

    trace = policysched.load_trace(recorder.path)
    jobs = {job.name: job for job in policysched.replay(trace).runs[0].jobs}
    entries = recorder.entries("seen")
    assert {name: job.pods for name, job in jobs.items()} == {"first": 2, "second": 2}
    for name, job in jobs.items():
        own = [e for e in entries if e["kind"] == "Job" and e["object"]["metadata"]["name"] == name]
        suspended = next(e["at"] for e in own if "suspended" not in e) - own[0]["at"]
        made = min(
            e["at"]
            for e in entries
            if f'"groupName": "{name}"' in json.dumps(e) and e["kind"] == "Pod"
        )
        assert suspended > 0
        assert job.submit == pytest.approx(max(made - suspended, own[0]["at"]), abs=1e-3)
    assert any("stayed suspended and had no pods: 1 jobs" in each for each in trace.warnings)
    items = [each.item for each in trace._trace.events(()) if hasattr(each, "item")]
    assert [e.conditions for e in items if e.kind == "Node"][-1]["GpuUnhealthy"] == "True"
    old = next(e.pods[0] for e in trace._trace.events(()) if not getattr(e, "is_job", True))
    assert dict(old.annotations) == moved


@pytest.mark.parametrize("content", ["an earlier trace", ""])
def test_a_failure_to_start_loses_nothing(cluster, tmp_path, content):
    (path := tmp_path / "trace").write_text(content)
    result = run_command("record", "-o", path, "--kubeconfig", cluster.kubeconfig_for("wrong"))
    assert (result.returncode, path.read_text()) == (2, content)
    assert ("already holds something" if content else "401") in result.stderr
