"""One scheduler on one workload, on a fresh control plane. Needs Linux, for /proc."""

import asyncio
import ssl
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp

from benchmarks import clusters
from benchmarks.audit import Audit
from benchmarks.procfs import cpu_seconds, memory_mib, wait_until_idle
from benchmarks.workloads import BARE, KUBE, STEADY_RATE, Result, program_of
from tests.support.allocations import given_twice, without_their_devices
from tests.support.api import wait_for
from tests.support.controlplane import ControlPlane
from tests.support.invariants import overcommitted
from tests.support.scheduler import Scheduler

_TIMEOUT = 600


def run(workload, contestant, snapshot, folder):
    audit = Audit(folder)
    with ControlPlane(api_server_flags=audit.flags, snapshot=snapshot) as cluster:
        wait_until_idle(cluster.api_server)
        if contestant == BARE:
            asyncio.run(_bind_bare(cluster, workload.count))
            return Result({"rate": _rate(audit.times()[1].values())})

        started = time.time()
        scheduler = _start(cluster, workload, contestant, folder)

        def wait_until(what, count):
            wait_for(
                lambda: audit.count(what) >= count or scheduler.check_running(), what, _TIMEOUT
            )

        if workload.steady:
            _create_steadily(cluster.api, workload, scheduler, wait_until)
        while not audit.count("binds") and not scheduler.check_running():
            time.sleep(0.01)
        cpu_at_first_bind = cpu_seconds(scheduler.pid)
        wait_until("binds", workload.count + workload.steady)
        wait_until("events", workload.count)
        cpu, peak = (
            cpu_seconds(scheduler.pid) - cpu_at_first_bind,
            memory_mib(scheduler.pid, peak=True),
        )
        _verify(cluster.api, workload)
        faults = _device_faults(cluster.api)
        created, bound, events = audit.times()

    first = min(bound.values())
    figures = {
        "rate": _rate(bound.values()),
        "rate with events": _rate([first, *events[1:]]),
        "cpu ms": cpu / workload.count * 1000,
        "memory MiB": peak,
        "start s": first - started,
    }
    if workload.steady:
        delays = [(bound[name] - created[name]) * 1000 for name in bound if name != "warm-up"]
        figures["p99 ms"] = statistics.quantiles(delays, n=100)[-1]
    return Result(figures, faults)


def _start(cluster, workload, contestant, folder):
    if contestant == KUBE:
        return cluster.start_kube_scheduler()
    policy = folder / "workload.pol"
    policy.write_text(workload.policy or "# No rules.\n")
    flags = ["--scheduler-name", clusters.SCHEDULER, "--policy", policy]
    program = program_of(contestant)
    return Scheduler(cluster, *flags, kubeconfig=cluster.kubeconfig, program=program)


def _create_steadily(api, workload, scheduler, wait_until):
    api.create(clusters.plain("warm-up"))
    wait_until("binds", 1)
    wait_until_idle(scheduler)
    start = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        for index in range(workload.count):
            time.sleep(max(start + index / STEADY_RATE - time.monotonic(), 0))
            pool.submit(api.create, workload.waiting(index))


def _verify(api, workload):
    wanted = {f"pod-{index}" for index in range(workload.count)}

    def announced():
        events = api.list("v1/Event", fieldSelector="reason=Scheduled")
        return {event["involvedObject"]["name"] for event in events} >= wanted

    wait_for(announced, "a Scheduled event for every pod", _TIMEOUT)
    bound = [pod for pod in api.list("Pod") if "nodeName" in pod["spec"]]
    assert {pod["metadata"]["name"] for pod in bound} >= wanted
    assert not overcommitted(api.list("Node"), bound)
    if workload.check:
        workload.check(bound)


def _device_faults(api):
    """They are reported and not asserted, since kube-scheduler 1.34 can give a device twice."""
    if not (claims := api.list("ResourceClaim")):
        return []
    found = {
        "devices given twice": given_twice(api.list("ResourceSlice"), claims),
        "pods without their devices": without_their_devices(api.list("Pod"), claims),
    }
    return [f"{len(each)} {what}" for what, each in found.items() if each]


async def _bind_bare(cluster, count):
    indices = iter(range(count))
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster.ca_file))
    headers = {"Authorization": f"Bearer {cluster.admin_token}"}

    async def work(session):
        for index in indices:
            binding = {"metadata": {"name": f"pod-{index}"}, "target": {"name": f"node-{index}"}}
            path = f"/api/v1/namespaces/default/pods/pod-{index}/binding"
            async with session.post(path, json=binding, raise_for_status=True) as reply:
                await reply.read()

    async with aiohttp.ClientSession(
        cluster.server, connector=connector, headers=headers
    ) as session:
        await asyncio.gather(*(work(session) for _ in range(32)))


def _rate(times):
    return (len(times) - 1) / (max(times) - min(times))
