"""The search against brute force: a gang is placed whenever some placement exists."""

import random
from collections import Counter
from functools import cache
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policysched._engine.placement.placer import Placer
from policysched._engine.search import backtracking as _search
from tests.support.objects import gang, node, pod
from tests.support.world import World

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HEADROOM = (
    'policy h when pod.labels["rule"] == "headroom" { filter node.free.cpu > pod.requests.cpu }'
)
WITHIN = 'policy w { gang within "zone" }'
RULES = ["none", "none", "none", "zone", "apart", "beside", "spread", "headroom"]


class Node(NamedTuple):
    cpu: int
    memory: int
    zone: str


class Member(NamedTuple):
    cpu: int
    memory: int
    role: str
    rule: str


def manifest_of(index, member, minimum):
    def term(key, role):
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"role": role}}}

    spread = term("zone", member.role) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spec = {
        "zone": {"nodeSelector": {"zone": "a"}},
        "apart": {"affinity": {"podAntiAffinity": {REQUIRED: [term(HOST, member.role)]}}},
        "beside": {"affinity": {"podAffinity": {REQUIRED: [term("zone", "x")]}}},
        "spread": {"topologySpreadConstraints": [spread]},
    }.get(member.rule, {})
    labels = gang("g", minimum) | {"role": member.role, "rule": member.rule}
    return pod(f"m{index}", member.cpu, member.memory, labels=labels, **spec)


def admits(nodes, seated, member, at, within):
    """The rules once more, written plainly. `seated` is pairs of a member and a node's index."""
    here, zone = [each for each, index in seated if index == at], nodes[at].zone
    free_cpu = nodes[at].cpu - sum(each.cpu for each in here)
    free_memory = nodes[at].memory - sum(each.memory for each in here)
    x_zones = {nodes[index].zone for each, index in seated if each.role == "x"}
    peers = Counter(nodes[index].zone for each, index in seated if each.role == member.role)
    return (
        member.cpu <= free_cpu
        and member.memory <= free_memory
        and not (within and any(nodes[index].zone != zone for _, index in seated))
        and not any(
            each.role == member.role and "apart" in (each.rule, member.rule) for each in here
        )
        and {
            "zone": zone == "a",
            "beside": zone in x_zones or (not x_zones and member.role == "x"),
            "spread": peers[zone] <= min(peers[each.zone] for each in nodes),
            "headroom": member.cpu < free_cpu,
        }.get(member.rule, True)
    )


def placement_exists(nodes, members, minimum, within):
    @cache
    def extends(seats):
        seated = [(members[i], at) for i, at in seats]
        return len(seats) == minimum or any(
            admits(nodes, seated, member, at, within) and extends(seats | {(i, at)})
            for i, member in enumerate(members)
            if all(i != taken for taken, _ in seats)
            for at in range(len(nodes))
        )

    return extends(frozenset())


def check(nodes, members, minimum, within):
    world = World(
        *(
            node(f"n{i}", each.cpu, each.memory, labels={"zone": each.zone})
            for i, each in enumerate(nodes)
        ),
        *(manifest_of(i, member, minimum) for i, member in enumerate(members)),
        policy=HEADROOM + WITHIN * within,
    ).run()
    seated = []
    for name in world.bind_order:
        member, at = members[int(name[1:])], int(world.node_of(name)[1:])
        assert admits(nodes, seated, member, at, within)
        seated.append((member, at))
    assert not 0 < len(seated) < minimum
    assert seated or not placement_exists(nodes, members, minimum, within)
    return bool(seated)


SIZES = st.integers(1, 6)
NODES = st.lists(st.builds(Node, SIZES, SIZES, st.sampled_from("ab")), min_size=1, max_size=6)
NEEDS = st.integers(1, 4)
MEMBER = st.builds(Member, NEEDS, NEEDS, st.sampled_from("xy"), st.sampled_from(RULES))


@settings(max_examples=200)
@given(NODES, st.lists(MEMBER, min_size=2, max_size=6), st.integers(0, 2), st.booleans())
def test_a_gang_is_placed_whenever_a_placement_exists(nodes, members, surplus, within):
    check(nodes, members, max(len(members) - surplus, 2), within)


def tight_case(seed):
    """Six and six, with the nodes cut to fit a hidden placement, give or take one unit."""
    draw = random.Random(seed)
    members = [
        Member(draw.randint(1, 5), draw.randint(1, 5), draw.choice("xy"), draw.choice(RULES))
        for _ in range(6)
    ]
    homes = [draw.randrange(6) for _ in members]
    nodes = []
    for index in range(6):
        guests = [each for each, home in zip(members, homes, strict=True) if home == index]
        cpu, memory = sum(each.cpu for each in guests), sum(each.memory for each in guests)
        nodes.append(Node(cpu + draw.randint(0, 1), memory + draw.randint(0, 1), draw.choice("ab")))
    return nodes, members, 6, False


def test_tight_gangs_of_six_on_six_nodes_are_placed_whenever_they_can_be():
    placed = Counter(check(*tight_case(seed)) for seed in range(120))
    assert min(placed[True], placed[False]) > 20


NEEDS_BACKTRACKING = (
    [Node(5, 9, "a"), Node(4, 9, "a")],
    [Member(cpu, 1, "x", "none") for cpu in (4, 3, 2)],
)


@pytest.mark.parametrize(("spare_steps", "says"), [(2000, None), (-3, "no placement found")])
def test_a_search_that_runs_out_of_steps_does_not_claim_that_the_gang_cannot_fit(
    monkeypatch, spare_steps, says
):
    monkeypatch.setattr(_search, "_SPARE_STEPS", spare_steps)
    nodes, members = NEEDS_BACKTRACKING
    world = World(
        *(node(f"n{i}", each.cpu, each.memory) for i, each in enumerate(nodes)),
        *(manifest_of(i, member, 3) for i, member in enumerate(members)),
    ).run()
    if says is None:
        assert world.nodes_of("m0", "m1", "m2") == ["n1", "n0", "n0"]
    else:
        assert says in world.waits["m0"].message


def test_a_launcher_that_fits_one_node_only_is_placed_before_its_workers():
    workers = [pod(f"w{i}", "1", labels=gang("g", 200)) for i in range(199)]
    nodes = [node("big", cpu="8"), *(node(f"n{i}", cpu="1") for i in range(199))]
    world = World(*nodes, *workers, pod("launcher", "8", labels=gang("g", 200))).run()
    assert (world.node_of("launcher"), len(world.bind_order)) == ("big", 200)


def test_a_gang_whose_members_all_differ_costs_a_few_filter_passes_a_member(monkeypatch):
    passes = []
    feasible = Placer.feasible
    monkeypatch.setattr(Placer, "feasible", lambda *given: passes.append(1) or feasible(*given))
    members = [pod(f"m{i}", f"{100 + i}m", labels=gang("g", 100)) for i in range(100)]
    assert len(World(node("n", cpu="64"), *members).run().bind_order) == 100
    assert len(passes) <= 400
