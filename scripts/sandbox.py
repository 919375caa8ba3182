"""`make sandbox`: a control plane with a few nodes and policysched, until Ctrl-C."""

import os
import shlex
import signal
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from tests.support.api import ApiError
from tests.support.binaries import ROOT, BinariesError
from tests.support.controlplane import ControlPlane
from tests.support.devices import device, device_class, resource_slice
from tests.support.objects import node
from tests.support.scheduler import Scheduler

ZONE = "topology.kubernetes.io/zone"
NODES = (
    node("small", cpu=4, memory="8Gi", labels={ZONE: "a"}),
    node("medium", cpu=8, memory="32Gi", labels={ZONE: "b"}),
    node("large", cpu=16, memory="64Gi", labels={ZONE: "a"}),
    node("gpu", 32, "128Gi", gpu=8, labels={ZONE: "b"}, taints=["nvidia.com/gpu:NoSchedule"]),
    node("shared-gpu", 8, "32Gi", labels={ZONE: "b"}, taints=["nvidia.com/gpu:NoSchedule"]),
)
SHARED_GPU = device("gpu-0", {"productName": "NVIDIA H100"}, {"memory": "80Gi"}, shareable=True)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
KUBELET_PERIOD_SECONDS = 0.5

WELCOME = """
The sandbox is ready. In another terminal, from this folder:

    export KUBECONFIG={kubeconfig}
    export PATH={programs}:"$PATH"
    kubectl run most --image=pause --overrides='{{"spec": {{"schedulerName": "policysched"}}}}'
    policysched configmap policies/examples/least-memory.pol | kubectl apply -f -
    kubectl run least --image=pause --overrides='{{"spec": {{"schedulerName": "policysched"}}}}'
    kubectl get pods --output=wide
    kubectl apply -f demo/shared-gpu.yaml

Then see the Job train borrow GPUs, give way to their owner, and come back with no failure:

    policysched configmap demo/teams.pol | kubectl apply -f -
    kubectl apply -f demo/train.yaml && kubectl wait job/train --for=jsonpath=.status.ready=4
    kubectl apply -f demo/launch.yaml && kubectl wait job/launch --for=jsonpath=.status.ready=2
    policysched explain train
    kubectl delete job/launch && kubectl wait job/train --for=jsonpath=.status.ready=4
    kubectl describe job/train | grep Statuses

Only pods that name policysched are placed. They are marked Running, but no container runs.
The scheduler's log follows. Ctrl-C removes everything.
"""


def main():
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt_once)
    print("Starting etcd, kube-apiserver, the controllers and policysched", flush=True)
    try:
        with ControlPlane() as cluster:
            return serve(cluster)
    except BinariesError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nThe sandbox is removed.")
        return 0


def interrupt_once(*_):
    """A second Ctrl-C must not cut the clean-up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def serve(cluster):
    for each in NODES:
        each["metadata"]["labels"]["kubernetes.io/os"] = "linux"
        each["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    cluster.api.create_all(NODES)
    cluster.api.create_all([device_class(), resource_slice("shared-gpu", [SHARED_GPU])])
    cluster.kubectl("apply", "--kustomize", ROOT / "policies")
    cluster.start_controllers()
    scheduler = Scheduler(cluster)

    programs = os.pathsep.join(map(str, (Path(sys.executable).parent, cluster.binaries)))
    kubeconfig = shlex.quote(str(cluster.kubeconfig))
    print(WELCOME.format(kubeconfig=kubeconfig, programs=shlex.quote(programs)), flush=True)
    with scheduler.log_path.open(errors="replace") as log:
        while scheduler.running and cluster.api_server.running:
            play_kubelet(cluster.api)
            time.sleep(KUBELET_PERIOD_SECONDS)
            print(log.read(), end="", flush=True)
        print(log.read(), end="", flush=True)
    stopped = "kube-apiserver" if scheduler.running else "policysched"
    print(f"error: {stopped} stopped, so the sandbox is removed", file=sys.stderr)
    return 1


def play_kubelet(api):
    for pod in api.list("Pod", fieldSelector="spec.nodeName!="):
        metadata = pod["metadata"]
        name, namespace = metadata["name"], metadata["namespace"]
        # A pod that changed since the list is refused here, and seen again on the next round.
        with suppress(ApiError):
            if metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                api.request("DELETE", api.path("Pod", name, namespace), options)
            elif pod["status"]["phase"] == "Pending":
                unchanged = {"resourceVersion": metadata["resourceVersion"]}
                patch = {"metadata": unchanged, "status": running_status(pod)}
                api.patch("Pod", name, patch, namespace, "status", how="strategic")


def running_status(pod):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    running = {"ready": True, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], **running}
            for each in pod["spec"]["containers"]
        ],
    }


if __name__ == "__main__":
    sys.exit(main())
