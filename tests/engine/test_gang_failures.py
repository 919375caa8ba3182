"""What a gang that does not fit costs, and what its failure tells the queue."""

import random
from collections import Counter

import numpy as np
import pytest

from policysched._engine import Blocked, Place, Preempt
from policysched._engine.planning.search import budget
from policysched._engine.planning.victims.candidates import Victims
from policysched._engine.reporting.wording import message_of
from policysched._model import Change, Event
from policysched._plugins import FILTERS, room_for
from tests.support.brute_force import REQUIRED, URGENT, busy_case
from tests.support.objects import gang, node, pod
from tests.support.world import World

TWO_A_ZONE = 'policy few { filter count(p in domain("zone").pods if p.labels["app"] == "g") < 2 }'


def cluster(size, busy=lambda i: True, priority=lambda i: 0, racks=10):
    """Nodes of two cores in three zones. The busy ones are full."""
    labels = [{"zone": f"z{i % 3}", "rack": f"r{i % racks}"} for i in range(size)]
    return [
        *(node(f"n{i}", "2", labels=each) for i, each in enumerate(labels)),
        *(pod(f"f{i}", "2", node=f"n{i}", priority=priority(i)) for i in range(size) if busy(i)),
    ]


def team(name="g", size=8, **fields):
    labels = gang(name, size) | {"app": name}
    return [pod(f"{name}{i}", "2", labels=labels, **fields) for i in range(size)]


def term(key):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": "g"}}}


SPREAD = {
    "topologySpreadConstraints": [
        term("zone") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    ]
}
APART = {"affinity": {"podAntiAffinity": {REQUIRED: [term("zone")]}}}
TOGETHER = {"affinity": {"podAffinity": {REQUIRED: [term("rack")]}}}


def attempt(world, name="g0"):
    """The trial, and the work that it took."""
    engine = world.engine
    before = engine._placer.work
    with engine.what_if().tried_next(engine.pod(world.uid(name))) as trial:
        return trial, engine._placer.work - before


def described(world, failure):
    names = world.engine._placer.cluster.nodes.names
    return [
        ({names[row] for row in np.flatnonzero(each.nodes)}, each.count, each.topology_key)
        for each in failure.outcome.dependencies.demands
    ]


def named(indexes):
    return {f"n{i}" for i in indexes}


@pytest.mark.parametrize(
    "manifests",
    [
        [*cluster(90, busy=lambda i: i % 3 == 0), *team(**SPREAD)],
        [*cluster(90, priority=lambda i: URGENT * (i % 3 == 0)), *team(priority=URGENT, **SPREAD)],
        [*cluster(90), *team(priority=URGENT, **APART)],
        [*cluster(70), *team(priority=URGENT, **TOGETHER)],
    ],
    ids=["a full zone", "a zone without victims", "too few zones", "small racks"],
)
def test_the_bound_refutes_spread_and_affinity_without_a_search(manifests):
    failure, work = attempt(World(*manifests))
    assert "cannot fit" in failure.message
    assert (failure.outcome.gave_up, type(failure.outcome)) == (False, Blocked)
    assert work < 25


def test_members_that_attract_each_other_go_straight_to_the_rack_that_holds_them():
    manifests = cluster(400, busy=lambda i: i >= 350 and i != 377, racks=50)
    plan, work = attempt(World(*manifests, *team(**TOGETHER)))
    assert sorted(row % 50 for _, row in plan.outcome.assignments) == [27] * 8
    assert work < 50


def test_racks_where_no_member_passes_a_filter_cost_nothing_each():
    manifests = cluster(400, busy=lambda i: False, racks=50)
    only = 'count(p in node.pods) < 1 and node.labels["rack"] == "r7"'
    policy = f'policy t {{ gang within "rack"\n filter {only} }}'
    plan, work = attempt(World(*manifests, *team(), policy=policy))
    assert len(plan.outcome.assignments) == 8
    assert work < 50


@pytest.mark.parametrize("full", [False, True], ids=["free room", "victims"])
def test_one_budget_covers_an_attempt_and_a_search_that_gave_up_evicts_nobody(full):
    manifests = cluster(2000, busy=lambda i: full or i % 2)
    world = World(*manifests, *team(priority=URGENT), policy=TWO_A_ZONE, hold_after=0)
    failure, work = attempt(world)
    assert failure.outcome.gave_up
    assert not isinstance(failure.outcome, Preempt)
    assert ("the search for victims gave up" if full else "no placement found") in failure.message
    assert 500 < work < 700
    assert attempt(world)[1] == work


def test_a_gang_keeps_its_nomination_though_the_search_of_free_room_gives_up(monkeypatch):
    policy = 'policy t { filter count(p in domain("zone").pods if p.labels["app"] == "g") < 3 }'
    manifests = cluster(12, busy=lambda i: i % 3 == 0)
    world = World(*manifests, *team(size=7, priority=URGENT), policy=policy).run()
    assert len(world.evicted) == 1
    monkeypatch.setattr(budget, "_PASSES", -(10**6))
    failure, _ = attempt(world)
    assert "no placement found" in failure.message
    assert (type(failure.outcome), len(failure.outcome.assignments)) == (Preempt, 7)


@pytest.mark.parametrize("rules", [{}, SPREAD], ids=["plain", "spread"])
def test_victims_are_worked_out_once_for_all_members(monkeypatch, rules):
    sizes, candidates = [], Victims.candidates

    def counted(*given):
        found = candidates(*given)
        sizes.append(len(found.ranking.nodes))
        return found

    monkeypatch.setattr(Victims, "candidates", counted)
    world = World(*cluster(90), *team(priority=URGENT, **rules)).run()
    assert (len(world.evicted), sum(sizes)) == (8, 90)


def test_a_plain_gang_waits_for_room_for_its_minimum_on_the_nodes_that_it_may_use():
    world = World(*cluster(30), *team(nodeSelector={"zone": "z1"}))
    failure, work = attempt(world)
    assert described(world, failure) == [(named(range(1, 30, 3)), 8, "")]
    assert work < 8


def test_a_gang_waits_for_the_class_that_lacks_room():
    *workers, launcher = team(size=4)
    launcher["spec"]["nodeSelector"] = {"rack": "r0"}
    world = World(*cluster(20, busy=lambda i: i % 10 == 0), *workers, launcher)
    assert described(world, attempt(world)[0]) == [(named([0, 10]), 1, "")]


def test_a_gang_that_stays_close_waits_for_room_in_one_domain():
    world = World(*cluster(30), *team(), policy='policy t { gang within "rack", "zone" }')
    everywhere = named(range(30))
    assert described(world, attempt(world)[0]) == [(everywhere, 8, "rack"), (everywhere, 8, "zone")]


def test_a_spread_gang_waits_for_its_share_of_the_full_zone():
    world = World(*cluster(30, busy=lambda i: i % 3 == 0), *team(**SPREAD))
    assert described(world, attempt(world)[0]) == [(named(range(0, 30, 3)), 2, "")]


def test_a_gang_that_keeps_apart_waits_for_a_further_domain():
    world = World(*cluster(30, busy=lambda i: i % 3 == 0), *team(size=3, **APART))
    assert described(world, attempt(world)[0]) == [(named(range(0, 30, 3)), 1, "")]


def test_a_gang_over_its_quota_waits_for_no_room():
    policy = 'policy t { filter count(p in cluster.pods if p.labels["app"] == "g") < 2 }'
    assert attempt(World(*cluster(3), *team(), policy=policy))[0].outcome.dependencies.demands == ()


def would_wake(failure, event, placer):
    cluster = placer.cluster
    for each in failure.outcome.dependencies.demands:
        requests, nodes, count, key = each.requests, each.nodes, each.count, each.topology_key
        room = room_for(requests, placer.actual) * nodes
        domains = cluster.nodes.label(key).codes if key else np.zeros(len(room), int)
        if nodes[event.node_row] and np.bincount(domains, room).max() >= count:
            return True
    return any(
        watch.rule.could_help(event, watch.pod, cluster)
        for watch in failure.outcome.dependencies.watches
        if watch.rule is not FILTERS["resources"] and event.change in watch.rule.wakes_on
    )


def test_no_departure_lets_a_gang_in_without_meeting_a_demand_or_a_watch():
    seen = Counter()
    for seed in range(300):
        case = busy_case(seed, "xyzzzzzz", priority=0)
        world, gone = case.world(), []
        placer, (plan, _) = world.engine._placer, attempt(world, "m0")
        for i in random.Random(seed).sample(range(len(case.running)), len(case.running)):
            if isinstance(plan.outcome, Place):
                break
            leaving = placer.cluster.placed(world.uid(f"r{i}"))
            event = Event(
                Change.POD_GONE, placer.cluster.nodes.row_of[leaving.node], (leaving.pod,)
            )
            gone.append(f"r{i}")
            world.delete(gone[-1])
            seen[woken := would_wake(plan, event, placer)] += 1
            if woken:
                plan, _ = attempt(world, "m0")
            else:
                assert not case.without(gone).placement_exists(), seed
    assert min(seen[True], seen[False]) > 300


@pytest.mark.parametrize("size", [7, 8], ids=["incomplete", "no room"])
def test_a_failure_can_be_worded_for_an_equal_gang(size):
    world = World(*cluster(9, busy=lambda i: i > 2), *team()[:size], *team("h")[:size])
    own, other = attempt(world)[0], attempt(world, "h0")[0]
    view = world.engine.what_if().view
    worded = message_of(own.outcome.account, other.members, view, world.now)
    assert worded == other.message != own.message


def test_gangs_behind_a_full_zone_sleep_until_that_zone_has_their_share():
    world = World(*cluster(60, busy=lambda i: i % 3 == 0 or i < 30), *team(**SPREAD)).run()
    for name in ("f1", "f2", "f4", "f5", "f0"):
        assert world.delete(name).run().attempts == 0
    assert len(world.delete("f3").run().bind_order) == 8
