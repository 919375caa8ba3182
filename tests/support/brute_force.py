"""Small clusters and gangs, with the rules written plainly so that every placement can be tried."""

import random
from collections import Counter
from functools import cache
from typing import NamedTuple

from tests.support.objects import gang, manifest, node, pod
from tests.support.world import World

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HEADROOM = (
    'policy h when pod.labels["rule"] == "headroom" { filter node.free.cpu > pod.requests.cpu }'
)
WITHIN = 'policy w { gang within "zone" }'
RULES = ["none", "none", "none", "zone", "apart", "beside", "spread", "headroom"]
TOPOLOGY_RULES = ["none", "apart", "zones-apart", "beside", "spread", "spread", "host-spread"]
URGENT = 100


class Node(NamedTuple):
    cpu: int
    memory: int
    zone: str
    block: str = ""


class Member(NamedTuple):
    cpu: int
    memory: int
    role: str
    rule: str
    priority: int = 0
    task: str = ""  # its role in the PodGroup; `role` is the label that selectors read
    subgroup: str = ""


def manifest_of(index, member, minimum, in_pod_group=False):
    def term(key, role):
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"role": role}}}

    def spread(key):
        hard = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        return {"topologySpreadConstraints": [term(key, member.role) | hard]}

    spec = {
        "zone": {"nodeSelector": {"zone": "a"}},
        "apart": {"affinity": {"podAntiAffinity": {REQUIRED: [term(HOST, member.role)]}}},
        "zones-apart": {"affinity": {"podAntiAffinity": {REQUIRED: [term("zone", member.role)]}}},
        "beside": {"affinity": {"podAffinity": {REQUIRED: [term("zone", "x")]}}},
        "spread": spread("zone"),
        "host-spread": spread(HOST),
    }.get(member.rule, {})
    labels = {"role": member.role, "rule": member.rule}
    if member.subgroup:
        labels["subgroup"] = member.subgroup
    if in_pod_group:
        marks = {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": member.task}
        spec["annotations"] = marks
    else:
        labels |= gang("g", minimum)
    size = (member.cpu, member.memory)
    return pod(f"m{index}", *size, labels=labels, priority=member.priority, **spec)


def _labels(each):
    return {"zone": each.zone} | ({"block": each.block} if each.block else {})


class Case(NamedTuple):
    """`running` and `seated` are pairs of a pod and the index of its node."""

    nodes: list[Node]
    members: list[Member]
    minimum: int
    within: bool = False
    running: tuple[tuple[Member, int], ...] = ()
    tasks: tuple[tuple[str, int], ...] = ()  # each one's minimum
    subgroup_keys: tuple[str, ...] = ("block",)

    def world(self):
        spec = {"minMember": self.minimum, "minTaskMember": dict(self.tasks)}
        keys = ", ".join(f'"{key}"' for key in self.subgroup_keys)
        subgroups = f'policy s {{ subgroup by pod.labels["subgroup"] within {keys} }}'
        return World(
            manifest(
                "scheduling.volcano.sh/v1beta1", "PodGroup", "g", namespace="default", spec=spec
            ),
            *(
                node(f"n{i}", each.cpu, each.memory, labels=_labels(each))
                for i, each in enumerate(self.nodes)
            ),
            *(
                pod(
                    f"r{i}",
                    *each[:2],
                    labels={"role": each.role},
                    node=f"n{at}",
                    priority=each.priority,
                )
                for i, (each, at) in enumerate(self.running)
            ),
            *(
                manifest_of(i, member, self.minimum, bool(self.tasks))
                for i, member in enumerate(self.members)
            ),
            policy=HEADROOM
            + WITHIN * self.within
            + subgroups * any(m.subgroup for m in self.members),
        )

    def without(self, names):
        return self._replace(
            running=tuple(each for i, each in enumerate(self.running) if f"r{i}" not in names)
        )

    def admits(self, seated, member, at):
        nodes, everyone = self.nodes, [*self.running, *seated]
        here, zone = [each for each, index in everyone if index == at], nodes[at].zone
        free_cpu = nodes[at].cpu - sum(each.cpu for each in here)
        free_memory = nodes[at].memory - sum(each.memory for each in here)
        x_zones = {nodes[index].zone for each, index in everyone if each.role == "x"}
        peers = [(each, index) for each, index in everyone if each.role == member.role]
        by_zone = Counter(nodes[index].zone for _, index in peers)
        by_host = Counter(index for _, index in peers)
        return (
            member.cpu <= free_cpu
            and member.memory <= free_memory
            and not (self.within and any(nodes[index].zone != zone for _, index in seated))
            and self._keeps_subgroup(seated, member, at)
            and not any(
                (index == at and "apart" in (each.rule, member.rule))
                or (nodes[index].zone == zone and "zones-apart" in (each.rule, member.rule))
                for each, index in peers
            )
            and {
                "zone": zone == "a",
                "beside": zone in x_zones or (not x_zones and member.role == "x"),
                "spread": by_zone[zone] <= min(by_zone[each.zone] for each in nodes),
                "host-spread": by_host[at] <= min(by_host[i] for i in range(len(nodes))),
                "headroom": member.cpu < free_cpu,
            }.get(member.rule, True)
        )

    def _keeps_subgroup(self, seated, member, at):
        if not member.subgroup:
            return True
        used = [at, *(index for each, index in seated if each.subgroup == member.subgroup)]
        values = ({getattr(self.nodes[i], key) for i in used} for key in self.subgroup_keys)
        return any(len(each) == 1 and each != {""} for each in values)

    def is_whole(self, seated):
        by_task = Counter(each.task for each, _ in seated)
        return len(seated) >= self.minimum and all(by_task[t] >= n for t, n in self.tasks)

    def placement_exists(self):
        @cache
        def extends(seats):
            seated = [(self.members[i], at) for i, at in seats]
            return self.is_whole(seated) or any(
                self.admits(seated, member, at) and extends(seats | {(i, at)})
                for i, member in enumerate(self.members)
                if all(i != taken for taken, _ in seats)
                for at in range(len(self.nodes))
            )

        return extends(frozenset())


def busy_case(seed, running_roles, priority):
    """Nearly full nodes, and a gang of one to three classes with spread or affinity."""
    draw = random.Random(seed)
    nodes = [Node(draw.randint(2, 4), 9, draw.choice("abc")) for _ in range(draw.randint(2, 5))]
    running = tuple(
        (Member(1, 1, draw.choice(running_roles), "none", draw.choice([0, 0, 1, URGENT])), at)
        for at, each in enumerate(nodes)
        for _ in range(each.cpu - draw.choice([0, 0, 1, 2]))
    )
    kinds = [
        Member(draw.randint(1, 2), 1, draw.choice("xxy"), draw.choice(TOPOLOGY_RULES), priority)
        for _ in range(draw.randint(1, 3))
    ]
    members = draw.choices(kinds, k=draw.randint(2, 5))
    minimum = max(len(members) - draw.choice([0, 0, 1]), 2)
    return Case(nodes, members, minimum, draw.random() < 0.15, running)


def structured_case(seed, priority):
    """A gang with roles, sub-groups or both, on nodes in blocks. Some nodes are in no block."""
    draw = random.Random(seed)
    zones = [draw.choice("aab") for _ in range(draw.randint(3, 5))]
    nodes = [
        Node(draw.randint(2, 4), 9, zone, zone + draw.choice("12") if draw.random() < 0.9 else "")
        for zone in zones
    ]
    running = tuple(
        (Member(1, 1, "z", "none", draw.choice([0, 0, 0, 0, URGENT])), at)
        for at, each in enumerate(nodes)
        for _ in range(each.cpu - draw.choice([0, 1, 2, 3, 3]))
    )
    rules = [*TOPOLOGY_RULES, "none", "none", "none"]
    kinds = [
        Member(draw.choice([1, 1, 2]), 1, draw.choice("xxy"), draw.choice(rules), priority, task)
        for task in draw.choices("st", k=draw.randint(1, 3))
    ]
    subgroups = draw.choice([["p", "p", "q", "q", "r"], ["p", "q", "p", "q", ""], [""] * 5])
    members = [
        draw.choice(kinds)._replace(subgroup=each) for each in subgroups[: draw.randint(3, 5)]
    ]
    minimum = max(len(members) - draw.choice([0, 0, 1, 2]), 2)
    tasks = Counter(each.task for each in draw.sample(members, draw.randint(0, minimum)))
    keys = draw.choice([("block",), ("block",), ("block", "zone")])
    return Case(nodes, members, minimum, draw.random() < 0.25, running, tuple(tasks.items()), keys)
