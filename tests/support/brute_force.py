"""Small clusters and gangs, with the rules written plainly so that every placement can be tried."""

import random
from collections import Counter
from functools import cache
from typing import NamedTuple

from tests.support.objects import gang, node, pod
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


class Member(NamedTuple):
    cpu: int
    memory: int
    role: str
    rule: str
    priority: int = 0


def manifest_of(index, member, minimum):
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
    labels = gang("g", minimum) | {"role": member.role, "rule": member.rule}
    size = (member.cpu, member.memory)
    return pod(f"m{index}", *size, labels=labels, priority=member.priority, **spec)


class Case(NamedTuple):
    """`running` and `seated` are pairs of a pod and the index of its node."""

    nodes: list[Node]
    members: list[Member]
    minimum: int
    within: bool = False
    running: tuple[tuple[Member, int], ...] = ()

    def world(self):
        return World(
            *(
                node(f"n{i}", each.cpu, each.memory, labels={"zone": each.zone})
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
            *(manifest_of(i, member, self.minimum) for i, member in enumerate(self.members)),
            policy=HEADROOM + WITHIN * self.within,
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

    def placement_exists(self):
        @cache
        def extends(seats):
            seated = [(self.members[i], at) for i, at in seats]
            return len(seats) == self.minimum or any(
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
