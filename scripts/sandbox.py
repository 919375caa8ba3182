"""`make sandbox`: a control plane with a few nodes and policysched, until Ctrl-C.

Its arguments go to `policysched run`.
"""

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
    node("gpu-1", 16, "128Gi", gpu=4, labels={ZONE: "b"}, taints=["nvidia.com/gpu:NoSchedule"]),
    node("gpu-2", 16, "128Gi", gpu=4, labels={ZONE: "b"}, taints=["nvidia.com/gpu:NoSchedule"]),
    node("shared-gpu", 8, "32Gi", labels={ZONE: "b"}, taints=["nvidia.com/gpu:NoSchedule"]),
)
SHARED_GPU = device("gpu-0", {"productName": "NVIDIA H100"}, {"memory": "80Gi"}, shareable=True)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
KUBELET_PERIOD_SECONDS = 0.5
UNREACHABLE = [
    {"key": "node.kubernetes.io/unreachable", "effect": effect}
    for effect in ("NoSchedule", "NoExecute")
]

WELCOME = """
The sandbox is ready. In another terminal, from this folder:

    export KUBECONFIG={kubeconfig}
    export PATH={programs}:"$PATH"

Then follow docs/tutorial.md, or try these. To change where pods go, and to share a GPU:

    kubectl run most --image=pause --overrides='{{"spec": {{"schedulerName": "policysched"}}}}'
    policysched configmap policies/examples/least-memory.pol | kubectl apply -f -
    kubectl run least --image=pause --overrides='{{"spec": {{"schedulerName": "policysched"}}}}'
    kubectl get pods --output=wide
    kubectl apply -f demo/shared-gpu.yaml

To see the Job train borrow GPUs, and give way to launch, whose team owns half of them:

    policysched configmap demo/teams.pol | kubectl apply -f -
    kubectl apply -f demo/train.yaml && kubectl wait job/train --for=jsonpath=.status.ready=4
    kubectl apply -f demo/launch.yaml && kubectl wait job/launch --for=jsonpath=.status.ready=2
    policysched explain train

To fail a node under launch, whose gang is whole again on gpu-2 after the Job's back-off of 10 s:

    kubectl label node gpu-1 power=off && kubectl wait job/launch --for=jsonpath=.status.failed=1
    kubectl wait job/launch --for=jsonpath=.status.ready=2 && kubectl get pods --output=wide
    kubectl label node gpu-1 power-

To see train come back, with no failure:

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


def populate(cluster):
    cluster.api.create_all(NODES)
    cluster.api.create_all([device_class(), resource_slice("shared-gpu", [SHARED_GPU])])
    cluster.kubectl("apply", "--kustomize", ROOT / "policies")
    play_kubelets(cluster.api)


def serve(cluster):
    populate(cluster)
    cluster.start_controllers()
    scheduler = Scheduler(cluster, *sys.argv[1:])

    programs = os.pathsep.join(map(str, (Path(sys.executable).parent, cluster.binaries)))
    kubeconfig = shlex.quote(str(cluster.kubeconfig))
    print(WELCOME.format(kubeconfig=kubeconfig, programs=shlex.quote(programs)), flush=True)
    with scheduler.log_path.open(errors="replace") as log:
        while scheduler.running and cluster.api_server.running:
            play_kubelets(cluster.api)
            time.sleep(KUBELET_PERIOD_SECONDS)
            print(log.read(), end="", flush=True)
        print(log.read(), end="", flush=True)
    stopped = "kube-apiserver" if scheduler.running else "policysched"
    print(f"error: {stopped} stopped, so the sandbox is removed", file=sys.stderr)
    return 1


def play_kubelets(api):
    """A node or pod that changed since its list is refused, and seen again on the next round."""
    nodes = api.list("Node")
    for each in nodes:
        with suppress(ApiError):
            report_node(api, each)
    off = {each["metadata"]["name"] for each in nodes if is_off(each)}
    for pod in api.list("Pod", fieldSelector="spec.nodeName!="):
        with suppress(ApiError):
            (abandon_pod if pod["spec"]["nodeName"] in off else report_pod)(api, pod)


def is_off(node):
    return node["metadata"].get("labels", {}).get("power") == "off"


def report_node(api, node):
    """Does at once what a kubelet and the node lifecycle controller do within a minute."""
    name, off = node["metadata"]["name"], is_off(node)
    ready = {"type": "Ready", "status": "Unknown" if off else "True"}
    if any(ready.items() <= each.items() for each in node["status"].get("conditions", [])):
        return
    taints = [each for each in node["spec"].get("taints", []) if each not in UNREACHABLE]
    metadata = {
        "resourceVersion": node["metadata"]["resourceVersion"],
        "labels": {"kubernetes.io/os": "linux"},
    }
    spec = {"taints": taints + UNREACHABLE if off else taints}
    api.patch("Node", name, {"metadata": metadata, "spec": spec})
    status = {"conditions": [ready]}
    api.patch("Node", name, {"status": status}, subresource="status", how="strategic")


def abandon_pod(api, pod):
    """Deletes it as a cluster does after five minutes. It stays until its kubelet is back."""
    if "deletionTimestamp" not in pod["metadata"]:
        delete(api, pod)


def report_pod(api, pod):
    metadata = pod["metadata"]
    if metadata.get("deletionGracePeriodSeconds"):
        delete(api, pod, gracePeriodSeconds=0)
    elif pod["status"]["phase"] == "Pending":
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        patch = {"metadata": unchanged, "status": running_status(pod)}
        api.patch("Pod", metadata["name"], patch, metadata["namespace"], "status", how="strategic")


def delete(api, pod, **options):
    metadata = pod["metadata"]
    options["preconditions"] = {"uid": metadata["uid"]}
    api.request("DELETE", api.path("Pod", metadata["name"], metadata["namespace"]), options)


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
