"""The resident memory of `policysched run` while pods with ever-new labels come and go.

Run with `python -m benchmarks.churn`. Exits 1 if it grows by 3% after the first fifth.
"""

import argparse
import sys

from benchmarks.procfs import memory_mib
from tests.support.controlplane import ControlPlane
from tests.support.objects import configmap, gang, node, pod
from tests.support.scheduler import Scheduler

BATCH = 1000
POLICY = 'policy churn { filter count(p in node.pods if p.labels["app"] == pod.labels["app"]) < 3 }'


def newcomer(serial):
    """In gangs of four. One gang in twenty-five never fits."""
    app = f"app-{serial // 4}"
    labels = {"app": app, f"key-{serial}": "x"} | gang(app, 4)
    return pod(f"pod-{serial}", 100 if serial % 100 < 4 else "1m", serial + 1, labels=labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=200_000)
    total = parser.parse_args().pods
    sizes = []
    with ControlPlane(
        api_server_flags=["--event-ttl=1m", "--delete-collection-workers=8"]
    ) as cluster:
        api = cluster.api
        api.create_all([configmap({"churn.pol": POLICY}), *(node(f"n{i}") for i in range(20))])
        scheduler = Scheduler(cluster, "--log-level=warning")

        def all_bound():
            return len(api.list("Pod", fieldSelector="spec.nodeName=")) == BATCH // 25

        for first in range(0, total, BATCH):
            api.create_all([newcomer(serial) for serial in range(first, first + BATCH)])
            scheduler.wait_for(all_bound, "the batch to be bound", timeout=120)
            api.request("DELETE", api.path("Pod"))
            if (first + BATCH) % (total // 10) == 0:
                sizes.append(memory_mib(scheduler.pid))
                print(f"{first + BATCH:>7} pods: {sizes[-1]:.1f} MiB", flush=True)
    return sizes[-1] > 1.03 * sizes[1]


if __name__ == "__main__":
    sys.exit(main())
