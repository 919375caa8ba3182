"""A GPU cluster in which every GPU is taken, and the backlogs that wait for it.

Each running pod and each waiting pod takes all the GPUs of one node, so a pod that finishes makes
room for exactly one more. No pod in zone-0 ever finishes.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import organisation
from benchmarks.clusters import ZONE, plain
from benchmarks.organisation import GPUS, PRODUCT
from tests.support.binaries import ROOT
from tests.support.objects import gang, namespace, node

NODES, NAMESPACES, ZONES, MEMBERS = 5000, 1000, 3, 8
FINISHED_A_SECOND = 10
EXAMPLES = ROOT / "policies" / "examples"


@dataclass(frozen=True)
class FullCluster:
    scale: float = 1

    def scaled(self, count):
        return max(round(count * self.scale), 1)

    @property
    def teams(self):
        return self.scaled(NAMESPACES)

    @property
    def size(self):
        return self.teams * (NODES // NAMESPACES)

    def team(self, index):
        return f"team-{index % self.teams}"

    def pool(self, index):
        nth, team = divmod(index, self.teams)
        return organisation.pool_of(team, nth)

    def namespaces(self):
        names = map(self.team, range(self.teams))
        return [namespace(name, {"team": name}) for name in names]

    def nodes(self):
        def labels(index):
            return {ZONE: f"zone-{index % ZONES}", PRODUCT: self.pool(index)}

        return [node(f"node-{i}", 64, "256Gi", GPUS, labels=labels(i)) for i in range(self.size)]

    def running(self):
        return [
            plain(f"running-{i}", 56, "224Gi", gpu=GPUS, node=f"node-{i}", namespace=self.team(i))
            for i in range(self.size)
        ]

    def finishing(self):
        """The running pods that may finish, in the order in which they do."""
        return [pod for index, pod in enumerate(self.running()) if index % ZONES]

    def probe(self, index):
        """A small pod that fits anywhere. The teams take turns, so no ordering favours it."""
        return plain(f"probe-{index}", "50m", "64Mi", namespace=self.team(index))


@dataclass(frozen=True)
class Backlog:
    title: str
    make_pod: Callable[[FullCluster, int], dict] | None = None
    groups: int = 0  # how many pods or gangs wait
    members: int = 1
    make_policy: Callable[[FullCluster], str] = lambda cluster: ""
    can_start: bool = True

    def pods(self, cluster, share=1):
        """A smaller share is the beginning of a larger one."""
        count = cluster.scaled(self.groups * share) * self.members if self.groups else 0
        return [self.make_pod(cluster, index) for index in range(count)]

    def misplaced(self, waiting, started, finished):
        """What is wrong, if anything, with the pods that started after `finished` others ended."""
        by_group = Counter(int(name.removeprefix("pod-")) // self.members for name in started)
        if any(count != self.members for count in by_group.values()):
            return "a gang is partly bound"
        due = min(finished - finished % self.members, waiting) if self.can_start else 0
        if len(started) != due:
            return f"{len(started)} waiting pods started, and there was room for {due}"
        return None


def _waiting(index, cpu=48, memory="192Gi", **fields):
    return plain(f"pod-{index}", cpu, memory, gpu=GPUS, **fields)


def _plain(cluster, index):
    return _waiting(index)


def _different(cluster, index):
    return _waiting(index, f"{40_000 + index * 7919 % 8000}m", f"{160_000 + index}Mi")


def _of_a_team(cluster, index):
    return _waiting(index, namespace=cluster.team(index))


def _of_a_team_in_a_tree(cluster, index):
    """Every other pod of a team asks for the team's main pool."""
    turn, team = divmod(index, cluster.teams)
    pinned = {"nodeSelector": {PRODUCT: organisation.pools_of(team)[0]}} if turn % 2 else {}
    return _waiting(index, namespace=cluster.team(team), **pinned)


def _member(cluster, index):
    return _waiting(index, labels=gang(f"gang-{index // MEMBERS}", MEMBERS))


def _spread_member(cluster, index):
    labels = gang(f"gang-{index // MEMBERS}", MEMBERS)
    constraint = {
        "topologyKey": ZONE,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"groupName": labels["groupName"]}},
    }
    return _waiting(index, labels=labels, topologySpreadConstraints=[constraint])


def _quota_policy(cluster):
    """The example, with the quota at just what each team's running pods use."""
    text = (EXAMPLES / "team-quota.pol").read_text()
    assert "?? 4\n" in text
    return text.replace("?? 4\n", f"?? {NODES // NAMESPACES * GPUS}\n")


def _queues_policy(cluster):
    """Half of the teams run just their guarantee, and the others borrow one node."""
    used = NODES // NAMESPACES * GPUS
    declarations = (
        f'queue "team-{i}" {{ guarantee gpu {used - i % 2 * GPUS} limit gpu {2 * used} '
        f"weight {1 + i % 3} }}\n"
        for i in range(cluster.teams)
    )
    return "".join(declarations) + 'policy teams { queue by pod.namespaceLabels["team"] }\n'


def _tree_policy(cluster):
    """Every guarantee is in use, at every level, so that nobody is due an eviction."""
    return organisation.policy([NODES // NAMESPACES * GPUS] * cluster.teams)


BACKLOGS = {
    "idle": Backlog("no backlog"),
    "plain": Backlog("plain pods", _plain, 20_000),
    "gangs": Backlog("gangs of 8", _member, 2000, MEMBERS),
    "fair-share": Backlog(
        "pods under fair share",
        _of_a_team,
        20_000,
        make_policy=lambda cluster: (EXAMPLES / "fair-share.pol").read_text(),
    ),
    "spread": Backlog("gangs that cannot spread", _spread_member, 50, MEMBERS, can_start=False),
    "different": Backlog("pods that all differ in size", _different, 20_000),
    "team-quota": Backlog("pods under team quotas", _of_a_team, 20_000, make_policy=_quota_policy),
    "queues": Backlog("pods in 1,000 queues", _of_a_team, 20_000, make_policy=_queues_policy),
    "tree": Backlog(
        "pods in a tree of 1,000 queues", _of_a_team_in_a_tree, 20_000, make_policy=_tree_policy
    ),
}
