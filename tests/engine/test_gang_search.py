"""The search against brute force: a gang is placed whenever some placement exists."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search import budget
from policysched._plugins import FILTERS
from tests.support.brute_force import (
    REQUIRED,
    RULES,
    URGENT,
    Case,
    Member,
    Node,
    busy_case,
    manifest_of,
    structured_case,
)
from tests.support.objects import gang, node, pod
from tests.support.world import World


def check(case):
    world = case.world().run()
    check_binds(case, world)
    assert world.bind_order or not case.placement_exists()
    return bool(world.bind_order)


def check_binds(case, world):
    seated = []
    for name in world.bind_order:
        member, at = case.members[int(name[1:])], int(world.node_of(name)[1:])
        assert case.admits(seated, member, at)
        seated.append((member, at))
    assert not seated or case.is_whole(seated)


SIZES = st.integers(1, 6)
NODES = st.lists(st.builds(Node, SIZES, SIZES, st.sampled_from("ab")), min_size=1, max_size=6)
NEEDS = st.integers(1, 4)
MEMBER = st.builds(Member, NEEDS, NEEDS, st.sampled_from("xy"), st.sampled_from(RULES), st.just(0))


@settings(max_examples=200)
@given(NODES, st.lists(MEMBER, min_size=2, max_size=6), st.integers(0, 2), st.booleans())
def test_a_gang_is_placed_whenever_a_placement_exists(nodes, members, surplus, within):
    check(Case(nodes, members, max(len(members) - surplus, 2), within))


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
    return Case(nodes, members, 6)


def test_tight_gangs_of_six_on_six_nodes_are_placed_whenever_they_can_be():
    placed = Counter(check(tight_case(seed)) for seed in range(120))
    assert min(placed[True], placed[False]) > 20


def test_spread_and_affinity_count_the_pods_that_already_run():
    placed = Counter(check(busy_case(seed, "xyzzz", priority=0)) for seed in range(400))
    assert min(placed[True], placed[False]) > 40


def started_by_preempting(case):
    """Whether the minimum starts, and if so whether it took victims."""
    world = case.world().run()
    if world.bind_order:
        return "fits"
    if not (victims := list(world.evicted)):
        return "waits"
    check_binds(case.without(victims), world.delete(*victims).run())
    assert world.bind_order, "it evicted in vain"
    return "evicts"


def test_a_gang_with_spread_or_affinity_preempts_whenever_that_gives_a_placement():
    outcomes = Counter()
    for seed in range(300):
        case = busy_case(seed, "z", URGENT)
        emptied = case._replace(running=[e for e in case.running if e[0].priority == URGENT])
        possible = "evicts" if emptied.placement_exists() else "waits"
        outcome = started_by_preempting(case)
        assert outcome == ("fits" if case.placement_exists() else possible), seed
        outcomes[outcome] += 1
    assert min(outcomes[each] for each in ("fits", "evicts", "waits")) > 30


def test_a_gang_with_roles_and_subgroups_starts_or_preempts_whenever_a_placement_exists():
    outcomes = Counter()
    for seed in range(200):
        case = structured_case(seed, URGENT)
        if case.placement_exists():
            expected = "fits"
            assert check(case), seed
        else:
            emptied = case._replace(running=[e for e in case.running if e[0].priority == URGENT])
            expected = "evicts" if emptied.placement_exists() else "waits"
            assert started_by_preempting(case) == expected, seed
        outcomes[expected] += 1
    assert min(outcomes[each] for each in ("fits", "evicts", "waits")) > 25


def test_limits_lose_no_preemption_where_the_victims_count_towards_spread_and_affinity(monkeypatch):
    cases = [busy_case(seed, "xyz", URGENT) for seed in range(200)]
    outcomes = list(map(started_by_preempting, cases))
    for plugin in FILTERS.values():
        monkeypatch.setattr(type(plugin), "limits", lambda *_: ())
    assert outcomes == list(map(started_by_preempting, cases))
    assert min(outcomes.count("evicts"), outcomes.count("waits")) > 30


NEEDS_BACKTRACKING = (
    [Node(5, 9, "a"), Node(4, 9, "a")],
    [Member(cpu, 1, "x", "none") for cpu in (4, 3, 2)],
)


@pytest.mark.parametrize(("passes", "says"), [(0, None), (-(10**6), "no placement found")])
def test_a_search_that_runs_out_of_work_does_not_claim_that_the_gang_cannot_fit(
    monkeypatch, passes, says
):
    monkeypatch.setattr(budget, "_PASSES", passes)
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


@pytest.mark.parametrize("priority", [0, 9], ids=["on free nodes", "as a preemptor"])
def test_members_of_two_sizes_that_pod_affinity_ties_together_find_the_one_rack_for_all(priority):
    racks = [(rack, i) for rack in "abcdz" for i in range(15 + (rack == "z"))]
    world = World(*(node(f"{rack}{i}", gpu=1, labels={"rack": rack}) for rack, i in racks))
    world.add(*(pod(f"on-{rack}{i}", gpu=1, node=f"{rack}{i}") for rack, i in racks if priority))
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"groupName": "g"}}}
    tied = {"labels": gang("g", 16), "affinity": {"podAffinity": {REQUIRED: [term]}}}
    world.add(*(pod(f"m{i}", 1 + i % 2, gpu=1, priority=priority, **tied) for i in range(16)))
    assert len(world.run().evicted) == (16 if priority else 0)
    world.delete(*world.evicted).run()
    assert {world.node_of(f"m{i}")[0] for i in range(16)} == {"z"}
