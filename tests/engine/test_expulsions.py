"""`expel`: whom it takes, what stops it, and its pace."""

from policysched._engine import Expel, Stay
from tests.support.controlled import Controlled, budget, machines, members, owned
from tests.support.objects import node

SICK = (
    'policy p { expel sick: node.conditions["GpuUnhealthy"] == "True" reason "its GPU is sick" }\n'
)
ALL = "policy p { expel pod.runtime > 1min }\n"


def sick(name):
    made = node(name, "64", gpu=8)
    made["status"]["conditions"] = [{"type": "GpuUnhealthy", "status": "True"}]
    return made


def crowd(count, *more, **options):
    running = [owned(f"p{i}", None, "a", cpu="1m", ran=600 + i) for i in range(count)]
    return Controlled(node("a", pods=1000), *running, *more, **{"policy": ALL} | options)


def stays(world):
    return {job.pods[0].pod.name: job.stay for job in world.engine.expulsions()}


def test_a_pod_leaves_a_sick_node_and_does_not_come_back_to_it():
    world = Controlled(*machines("ab"), owned("x", 8, "a"), owned("y", 8, "b"), policy=SICK).run()
    [expel] = [e for e in world.add(sick("a")).wait(1).decisions if isinstance(e, Expel)]
    assert (world.evicted, expel.rule, expel.reason) == (["x"], "p/sick", "its GPU is sick")
    assert world.settle().node_of("x'") is None
    assert world.delete("y").run().node_of("x'") == "b"


def test_the_engine_asks_to_be_woken_when_time_makes_the_rule_true():
    world = Controlled(*machines("a"), owned("x", 8, "a", ran=0), policy=ALL).run()
    assert 60 <= world.engine.next_deadline() - world.now < 61
    assert world.wait(59).evicted == []
    assert world.wait(2).evicted == ["x"]


def test_only_our_own_pods_go():
    theirs = owned("theirs", None, "a", scheduler="other")
    assert crowd(1, theirs, scheduler_names={"policysched"}).run().evicted == ["p0"]


def test_a_gang_goes_whole_unless_it_can_spare_the_pod():
    for minimum, victims in ((3, ["g0", "g1", "g2"]), (2, ["g0"])):
        team = members("g", 8, "abc", minimum)
        assert Controlled(sick("a"), *machines("bc"), *team, policy=SICK).run().evicted == victims


def test_a_protected_member_keeps_its_gang_until_the_protection_ends():
    policy = SICK + 'policy q { protect pod.name == "g1" and pod.runtime < 11min }'
    world = Controlled(sick("a"), *machines("b"), *members("g", 8, "ab"), policy=policy).run()
    assert (world.evicted[:], stays(world)) == ([], {"g0": Stay.PROTECTED})
    assert world.wait(world.engine.next_deadline() - world.now).evicted == ["g0", "g1"]


def test_a_disruption_budget_binds_a_gang_as_a_whole():
    world = Controlled(
        sick("a"), *machines("b"), *members("g", 8, "ab"), budget(1, {}), policy=SICK
    )
    assert (world.run().evicted[:], stays(world)) == ([], {"g0": Stay.BUDGET})
    assert world.add(budget(2, {})).wait(1).evicted == ["g0", "g1"]


def test_a_pod_that_is_not_ready_needs_no_leave_from_a_budget_that_is_met():
    world = crowd(2, budget(0, {}, currentHealthy=1, desiredHealthy=1))
    world.update("p1", status={"conditions": [{"type": "Ready", "status": "True"}]})
    assert world.run().evicted == ["p0"]


def test_nothing_goes_under_two_budgets_or_while_they_cannot_be_read():
    assert crowd(1, budget(5, {}), budget(5, {}, "second")).run().evicted == []
    world = crowd(1)
    world.engine.set_unavailable("PodDisruptionBudget", "403 Forbidden")
    assert world.run().evicted == []


def test_ten_go_in_five_minutes_and_the_youngest_first():
    world = crowd(25).run()
    assert world.evicted == [f"p{i}" for i in range(10)]
    assert set(stays(world).values()) == {Stay.PACE}
    assert len(world.wait(299).evicted) == 10
    assert len(world.wait(world.engine.next_deadline() - world.now).evicted) == 20


def test_a_large_cluster_loses_a_tenth():
    assert len(crowd(300).run().wait(299).evicted) == 30


def test_the_pace_outlasts_the_leader():
    world = crowd(25).run()
    after = world.delete(*world.evicted).successor(node("a", pods=1000), policy=ALL)
    after.engine.restore_expelled(world.engine.expelled())
    assert (len(after.wait(299).evicted), len(after.wait(1).evicted)) == (0, 10)


def test_a_refused_pod_uses_none_of_the_pace_and_is_asked_for_again():
    world = crowd(11).run()
    world.engine.eviction_refused(world.uid("p0"))
    assert world.wait(1).evicted[10:] == ["p10"]
    assert world.wait(300).evicted[11:] == ["p0"]


def test_a_gang_larger_than_the_pace_waits_first_and_counts_for_longer():
    world = Controlled(*machines("a", 32), *members("g", 1, "a" * 30), policy=ALL).run()
    assert world.wait(599).evicted == []
    assert len(world.wait(1).evicted) == 30
    assert len(world.add(owned("x", None, "a")).wait(899).evicted) == 30
    assert len(world.wait(1).evicted) == 31


def test_a_tenant_whose_pods_keep_coming_due_does_not_starve_another():
    world = (
        crowd(11).run().add(*(owned(f"new{i}", None, "a", ran=-100, cpu="1m") for i in range(20)))
    )
    assert world.wait(200).wait(100).evicted[10] == "p10"


def test_undoing_the_rule_stops_the_rest():
    world = crowd(25).run()
    world.engine.set_bundle(Controlled().engine.bundle)
    assert len(world.wait(600).evicted) == 10
    assert world.engine.next_deadline() is None


def test_a_member_does_not_join_a_gang_where_its_runtime_would_expel_it():
    policy = 'policy p { expel gang.runtime > 5min and node.name == "b" }'
    world = Controlled(*machines("ab"), *members("g", 8, ["a", None], 1), policy=policy).run()
    assert (world.node_of("g1"), world.evicted) == (None, [])
    assert world.add(owned("lone", 8)).run().node_of("lone") == "b"
    assert world.delete("lone").run().node_of("g1") is None
    assert (
        world.update("g0", metadata={"deletionTimestamp": "2026-01-05T12:00:30Z"})
        .run()
        .node_of("g1")
        == "b"
    )


def test_a_member_whose_gang_has_grown_too_old_keeps_no_other_pod_waiting():
    policy = 'policy p { expel gang.runtime > 15min and node.name == "b" }'
    running = [*members("g", 8, ["a", None], 1), owned("plug", 8, "b")]
    world = Controlled(*machines("ab"), *running, policy=policy).run()
    world.add(owned("lone", 8)).run().wait(400).delete("plug").run()
    assert world.nodes_of("g1", "lone") == [None, "b"]


def test_a_gang_that_is_expelled_for_its_runtime_starts_afresh():
    policy = "policy p { expel gang.runtime > 5min }"
    world = Controlled(*machines("abc"), *members("g", 8, ["a", "b", None], 2), policy=policy)
    assert sorted(world.settle().evicted) == ["g0", "g1"]
    assert None not in world.nodes_of("g0'", "g1'", "g2")


def test_a_gang_that_is_due_and_held_back_is_still_repaired():
    policy, team = "policy p { expel gang.runtime > 5min }\n", members("g", 8, ["a", None])
    protected = Controlled(*machines("ab"), *team, policy=policy + "policy q { protect true }")
    budgeted = Controlled(*machines("ab"), *team, budget(0, {}), policy=policy)
    for world in (protected, budgeted):
        assert (world.run().node_of("g1"), world.evicted) == ("b", [])


def test_a_repair_avoids_the_node_that_would_cost_the_whole_gang():
    policy = 'policy p { expel gang.runtime > 5min and node.name == "b" }'
    world = Controlled(*machines("ab"), *members("g", 8, ["a", None]), policy=policy).run()
    assert (world.node_of("g1"), world.evicted) == (None, [])
    assert world.add(*machines("c")).run().node_of("g1") == "c"
