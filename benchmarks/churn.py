"""One scheduler on a full cluster with a backlog, while pods finish and small ones arrive."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks import clusters
from benchmarks.audit import EVERY_WRITE, Audit, seconds
from benchmarks.full_cluster import FINISHED_A_SECOND, Backlog, FullCluster
from benchmarks.procfs import cpu_seconds, is_idle, wait_until_idle
from benchmarks.workloads import KUBE, OURS, Result, program_of
from tests.support.controlplane import ControlPlane
from tests.support.invariants import overcommitted
from tests.support.scheduler import Scheduler

PROBES_A_SECOND = 23  # shares no factor with the finishing pods' rate, so they meet at every offset
WARM_UP_SECONDS, UNPROBED_SECONDS, PROBED_SECONDS = 2, 10, 22
HOLD_AFTER_SECONDS = 10
SETTLING_SECONDS, GRACE_SECONDS = 150, 10
_SHORTEST = 0.2  # of each of those times, however small the cluster

# No pod here could preempt, and looking for victims is most of what a failure costs kube-scheduler.
_WITHOUT_PREEMPTION = {"profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}]}


@dataclass(frozen=True)
class Scene:
    cluster: FullCluster
    backlog: Backlog
    is_tenth: bool = False  # it serves only to compare CPU, so it has no probes

    def waiting(self):
        return self.backlog.pods(self.cluster, 0.1 if self.is_tenth else 1)

    def batches(self):
        cluster, tenth = self.cluster, self.backlog.pods(self.cluster, 0.1)
        rest = self.waiting()[len(tenth) :]
        return [cluster.namespaces() + cluster.nodes(), cluster.running(), tenth, rest]

    def shortened(self, duration):
        return duration * max(self.cluster.scale, _SHORTEST)


class Writes:
    """What the audit log has shown so far. A refused write counts too."""

    def __init__(self, audit, contestant):
        self._audit, self._contestant = audit, contestant
        self.count = 0  # the scheduler's, but for one bind and one event a probe
        self.told, self.created, self.bound = set(), {}, {}
        self._announced = set()

    def read(self):
        """Returns whether the scheduler has written since the last call."""
        has_written = False
        for entry in self._audit.new_entries():
            target, succeeded = entry["objectRef"], entry["responseStatus"]["code"] < 300
            name, part = target.get("name", ""), target.get("subresource", target["resource"])
            if not entry["userAgent"].startswith(KUBE if self._contestant == KUBE else OURS):
                if succeeded and (entry["verb"], part) == ("create", "pods"):
                    self.created[name] = seconds(entry["requestReceivedTimestamp"])
                continue
            has_written, is_excused = True, False
            if succeeded and part == "status":
                self.told.add(name)
            elif succeeded and part == "binding":
                self.bound[name] = seconds(entry["stageTimestamp"])
                is_excused = name.startswith("probe-")
            elif succeeded and part == "events" and name.startswith("probe-"):
                subject = name.partition(".")[0]
                is_excused = subject not in self._announced
                self._announced.add(subject)
            self.count += not is_excused
        return has_written


class Churn:
    def __init__(self, scene, contestant, api, scheduler, writes):
        self._scene, self._contestant = scene, contestant
        self._api, self._scheduler, self._writes = api, scheduler, writes
        self._waiting = {pod["metadata"]["name"] for pod in scene.waiting()}
        self._finishing = iter(scene.cluster.finishing())
        self._finished, self._probes, self._faults = 0, [], []

    def measure(self):
        self._settle()
        writes_before = self._writes.count
        self._churn(WARM_UP_SECONDS)
        # The first free room can give the whole backlog a new reason, which is told only once.
        grace = self._scene.shortened(GRACE_SECONDS)
        self._until(self._is_quiet, grace)
        figures = {"cpu ms": self._churn(UNPROBED_SECONDS) / FINISHED_A_SECOND * 1000}
        if not self._scene.is_tenth:
            figures["core share"] = self._churn(PROBED_SECONDS, PROBES_A_SECOND)

        self._until(lambda: self._is_quiet() and not self._misplaced(self._writes.bound), grace)
        figures["writes"] = (self._writes.count - writes_before) / self._finished
        if self._probes:
            figures["p99 ms"] = statistics.quantiles(self._delays(), n=100)[-1] * 1000
        self._scheduler.kill()
        self._verify()
        return Result(figures, self._faults)

    def _settle(self):
        """Waits for the steady state: the backlog is told, a gang holds room, and all is quiet."""
        scene, writes = self._scene, self._writes
        deadline = time.monotonic() + scene.shortened(SETTLING_SECONDS)

        def until(condition):
            return self._until(condition, deadline - time.monotonic())

        # A bind shows that the scheduler has started, even where there is no backlog to tell.
        self._api.create(clusters.plain("first"))
        if not until(lambda: "first" in writes.bound and writes.told >= self._waiting):
            told = f"{len(writes.told):,} of {len(self._waiting):,}"
            self._faults.append(f"not settled: {told} pods were told why they wait")
            return
        has_gangs = scene.backlog.members > 1
        if has_gangs:
            time.sleep(scene.shortened(HOLD_AFTER_SECONDS))
        if not until(self._is_quiet):
            self._faults.append("not settled: it is busy although nothing changes")
        elif has_gangs and not until(self._holds_room):
            self._faults.append("not settled: no gang holds room")

    def _churn(self, duration, probes_a_second=0):
        """Returns the scheduler's share of a core."""
        duration = self._scene.shortened(duration)
        streams = ((self._finish_one, FINISHED_A_SECOND), (self._probe, probes_a_second))
        timetable = [
            (index / rate, act) for act, rate in streams for index in range(int(duration * rate))
        ]
        timetable.sort(key=lambda entry: entry[0])
        start, cpu, requests = time.monotonic(), cpu_seconds(self._scheduler.pid), []
        with ThreadPoolExecutor(8) as pool:
            for moment, act in timetable:
                time.sleep(max(start + moment - time.monotonic(), 0))
                requests.append(act(pool))
        for request in requests:
            request.result()
        time.sleep(max(start + duration - time.monotonic(), 0))
        self._scheduler.check_running()
        # Over the planned time: a slow API server must not make the scheduler look thrifty.
        return (cpu_seconds(self._scheduler.pid) - cpu) / duration

    def _finish_one(self, pool):
        pod = next(self._finishing)["metadata"]
        self._finished += 1
        return pool.submit(self._api.set_phase, pod["name"], "Succeeded", pod["namespace"])

    def _probe(self, pool):
        pod = self._scene.cluster.probe(len(self._probes))
        self._probes.append(pod["metadata"]["name"])
        return pool.submit(self._api.create, pod)

    def _delays(self):
        """A probe that was never bound counts with the time that it has waited so far."""
        now, created, bound = time.time(), self._writes.created, self._writes.bound
        if unbound := sum(name not in bound for name in self._probes):
            self._faults.append(f"{unbound} of {len(self._probes)} probes were never bound")
        return [bound.get(name, now) - created[name] for name in self._probes]

    def _verify(self):
        pods = self._api.list("Pod", fieldSelector="spec.nodeName!=")
        excesses = overcommitted(self._api.list("Node"), pods)
        assert not excesses, f"{self._contestant} overcommitted {excesses[:5]}"
        if fault := self._misplaced({pod["metadata"]["name"] for pod in pods}):
            self._faults.append(fault)

    def _misplaced(self, bound):
        started = self._waiting.intersection(bound)
        return self._scene.backlog.misplaced(len(self._waiting), started, self._finished)

    def _holds_room(self):
        unbound = self._api.list("Pod", "default", fieldSelector="spec.nodeName=")
        return any("Room is being held" in json.dumps(pod["status"]) for pod in unbound)

    def _is_quiet(self):
        return is_idle(self._scheduler, 1) and not self._writes.read()

    def _until(self, condition, timeout):
        """Whether it came true. Running out of time is a finding, so the run goes on."""
        deadline = time.monotonic() + timeout
        while True:
            self._scheduler.check_running()
            self._writes.read()
            if (holds := condition()) or time.monotonic() > deadline:
                self._writes.read()
                return holds
            time.sleep(0.25)


def run(scene, contestant, snapshot, folder):
    audit = Audit(folder, EVERY_WRITE)
    with ControlPlane(api_server_flags=audit.flags, snapshot=snapshot) as cluster:
        wait_until_idle(cluster.api_server)
        scheduler = _start(cluster, scene, contestant, folder)
        return Churn(scene, contestant, cluster.api, scheduler, Writes(audit, contestant)).measure()


def _start(cluster, scene, contestant, folder):
    if contestant == KUBE:
        return cluster.start_kube_scheduler(_WITHOUT_PREEMPTION)
    policy = folder / "scene.pol"
    policy.write_text(scene.backlog.make_policy(scene.cluster) or "# No rules.\n")
    flags = ["--scheduler-name", clusters.SCHEDULER, "--policy", policy]
    flags += ["--hold-after", f"{scene.shortened(HOLD_AFTER_SECONDS):g}s"]
    program = program_of(contestant)
    return Scheduler(cluster, *flags, kubeconfig=cluster.kubeconfig, program=program)
