"""A whole site: pools, a tree of queues, fair shares, Jobs as gangs in racks, moves and expulsions.

Every node runs one pod of seven GPUs, and a backlog of whole-node Jobs waits. It belongs to the
teams that may take nothing from the others, so nobody is evicted. The pods that are timed are Jobs
of all teams, which take two thirds of the GPUs that are left.
"""

import re
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.clusters import plain
from benchmarks.organisation import GPUS, PRODUCT
from tests.support.objects import manifest, namespace, node
from tests.support.world import START

MEMBERS, NODES_A_RACK = 8, 40
H100, A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB"
# Who runs on each of the 20 nodes that site.pol is written for. A larger cluster is a multiple.
_PARTS = (
    *[("vision", H100)] * 8,
    *[("speech", H100)] * 4,
    *[("vision", A100), ("speech", A100), ("serving", A100)] * 2,
    ("interns", A100),
    ("visitors", A100),
)
_BEHIND = (*[("vision", H100)] * 3, ("interns", A100), ("visitors", A100))


class Site:
    def __init__(self, nodes):
        step = len(_PARTS) * MEMBERS
        steps = max(nodes // step, 2)
        self.size, self.count = steps * step, steps * 2 // 3 * step

    def policy(self):
        times = self.size // len(_PARTS)
        text = Path(__file__).with_name("site.pol").read_text()
        return re.sub(r"(?<=gpu )\d+", lambda amount: str(int(amount[0]) * times), text)

    def nodes(self):
        def labels(index):
            _, product = self._part("running", index)
            return {PRODUCT: product, "example.com/rack": str(index // NODES_A_RACK)}

        teams = dict.fromkeys(team for team, _ in _PARTS)
        nodes = [node(f"node-{i}", 64, "256Gi", GPUS, labels=labels(i)) for i in range(self.size)]
        return [*(namespace(team, {"team": team}) for team in teams), *nodes]

    def jobs(self):
        sizes = {"running": self.size, "backlog": self.size, "pod": self.count}
        return [self._job(kind, i) for kind, size in sizes.items() for i in range(0, size, MEMBERS)]

    def running_and_backlog(self):
        started = datetime.fromtimestamp(START - 86400, UTC).isoformat()
        status = {"status": {"phase": "Running", "startTime": started}}
        indices = range(self.size)
        running = [self._pod("running", i, GPUS - 1, node=f"node-{i}") | status for i in indices]
        return [*running, *(self._pod("backlog", i, GPUS) for i in indices)]

    def waiting(self, index):
        return self._pod("pod", index, 1)

    def _part(self, kind, index):
        if kind == "running":
            return _PARTS[index * len(_PARTS) // self.size]
        parts = _BEHIND if kind == "backlog" else _PARTS
        return parts[index // MEMBERS % len(parts)]

    def _job(self, kind, index):
        number, (team, _) = index // MEMBERS, self._part(kind, index)
        template = {"spec": plain("", restartPolicy="Never")["spec"]}
        return manifest(
            "batch/v1",
            "Job",
            f"{kind}-job-{number}",
            namespace=team,
            labels={"example.com/checkpoints": "yes" if number % 2 else "no"},
            spec={"parallelism": MEMBERS, "template": template},
        )

    def _pod(self, kind, index, gpus, **fields):
        team, product = self._part(kind, index)
        fields |= {"namespace": team, "nodeSelector": {PRODUCT: product}}
        made = plain(f"{kind}-{index}", 2 * gpus, f"{8 * gpus}Gi", gpu=gpus, **fields)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
        name = self._job(kind, index)["metadata"]["name"]
        made["metadata"]["ownerReferences"] = [owner | {"name": name}]
        return made
