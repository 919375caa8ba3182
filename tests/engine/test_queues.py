"""Guarantees, borrowing, reclaim, limits and fair share."""

import pytest

from policysched._engine import Evict
from tests.support.objects import gang, node, pod
from tests.support.world import World, bundle_of


def queues(rules="", **declarations):
    lines = [f"queue {name} {{ {body} }}" for name, body in declarations.items()]
    return "\n".join([*lines, f'policy teams {{\n queue by pod.labels["team"]\n {rules}\n}}'])


def job(name, cpu, labels=None, **fields):
    """Its queue is the first letter of its name."""
    return pod(name, str(cpu), labels={"team": name[0], **(labels or {})}, **fields)


def team(name, size, cpu=1, minimum=None, **fields):
    return [job(f"{name}-{i}", cpu, gang(name, minimum or size), **fields) for i in range(size)]


def settled(world):
    """Victims leave, and their controllers create them again, until nobody more is evicted."""
    for _ in range(20):
        done = len(world.evicted)
        if not (victims := world.run().evicted[done:]):
            return world
        for name in victims:
            again = world.pods[name]
            del again["spec"]["nodeName"]
            world.delete(name)
            for key in ("uid", "creationTimestamp"):
                del again["metadata"][key]
            world.add(again)
    raise AssertionError(f"evictions do not stop: {world.evicted}")


def borrowing(world):
    world.run()
    pods = world.engine.cluster.assigned_pods()
    return sorted(each.pod.name for each in pods if each.standing.borrowing)


def causes(world):
    return [cause for each in world.decisions if isinstance(each, Evict) for cause in each.causes]


def test_running_jobs_are_guaranteed_by_priority_then_age_while_they_fit():
    running = [job("a1", 2, node="n"), job("a2", 3, node="n"), job("a3", 1, node="n")]
    world = World(
        node("n", cpu="20"),
        *running,
        job("b1", 1, node="n"),
        policy=queues(a="guarantee cpu 4", b=""),
    )
    assert borrowing(world) == ["a2", "b1"]
    assert borrowing(world.add(job("a4", 3, priority=1))) == ["a1", "a2", "b1"]
    assert borrowing(world.delete("a4", "a1")) == ["b1"]


def test_a_queue_that_has_its_guarantee_does_not_evict_a_borrower_of_equal_priority():
    running = [job("a1", 120, node="n"), job("c1", 180, node="n")]
    policy = queues(a="guarantee cpu 150", c="")
    world = World(node("n", cpu="300"), *running, job("a2", 50), policy=policy).run()
    assert world.evicted == []
    assert "Queue a would have 170 cpu with a guarantee of 150 cpu" in world.waits["a2"].message


def test_a_gang_reclaims_two_whole_gangs_once():
    running = [each for i in range(4) for each in team(f"a{i}", 2, node="n")]
    policy = queues(a="guarantee cpu 4", b="guarantee cpu 4")
    world = settled(World(node("n", cpu="8"), *running, *team("b", 3), policy=policy))
    assert sorted(world.evicted) == ["a2-0", "a2-1", "a3-0", "a3-1"]
    assert world.nodes_of("b-0", "b-1", "b-2") == ["n"] * 3


def test_a_job_within_its_guarantee_goes_before_an_older_one_that_would_borrow():
    policy = queues(a="guarantee cpu 2", b="guarantee cpu 2")
    world = World(node("n"), job("a1", 2, node="n"), job("a2", 2), job("b1", 2), policy=policy)
    assert (world.run().bind_order, world.evicted) == (["b1"], [])


def test_urgent_work_replaces_its_own_queues_borrower():
    world = World(
        node("n"),
        job("a-low", 4, node="n"),
        job("a-high", 4, priority=1),
        policy=queues(a="guarantee cpu 2"),
    )
    assert settled(world).evicted == ["a-low"]
    assert world.node_of("a-high") == "n"


def test_a_gang_that_is_too_large_for_its_guarantee_goes_whole():
    policy = queues(a="guarantee cpu 10", b="guarantee cpu 10")
    running = [*team("a", 12, node="n"), job("b1", 8, node="n")]
    world = settled(World(node("n", cpu="20"), *running, job("b2", 2), policy=policy))
    assert (len(world.evicted), world.node_of("b2")) == (12, "n")


def test_a_guarantee_of_gpus_reclaims_the_cpu_that_its_pod_needs():
    policy = queues(a="guarantee gpu 1", b="")
    world = World(
        node("n", gpu=1), job("b1", 4, node="n", priority=9), job("a1", 1, gpu=1), policy=policy
    )
    assert (world.run().evicted, causes(world)) == (["b1"], ["reclaim"])


def test_several_small_borrowers_go_and_one_of_high_priority_does_not_take_its_room_back():
    running = [job(f"b{i}", 1, node="n", priority=9) for i in range(4)]
    world = settled(
        World(node("n"), *running, job("a1", 3), policy=queues(a="guarantee cpu 3", b=""))
    )
    assert (len(world.evicted), world.node_of("a1")) == (3, "n")


@pytest.mark.parametrize(
    "claimant",
    [team("a", 3, cpu=2), [job("a1", 1, nodeSelector={"x": "y"})]],
    ids=["too large", "elsewhere"],
)
def test_nobody_goes_for_a_job_that_would_still_not_fit(claimant):
    world = World(
        node("n"), job("b1", 4, node="n"), *claimant, policy=queues(a="guarantee cpu 8", b="")
    )
    assert world.run().evicted == []


def test_a_borrowing_gang_loses_one_spare_member():
    running = team("b", 12, minimum=2, node="n")
    world = World(
        node("n", cpu="12"), *running, job("a1", 1), policy=queues(a="guarantee cpu 1", b="")
    )
    assert len(settled(world).evicted) == 1


def test_a_guaranteed_job_is_not_evicted_for_another_queue_at_any_priority():
    policy = queues(a="guarantee cpu 4", b="guarantee cpu 4")
    world = World(node("n"), job("a1", 4, node="n"), job("b1", 4, priority=1000), policy=policy)
    assert settled(world).evicted == []


def test_a_pod_with_no_queue_is_evicted_only_by_a_higher_priority_that_is_not_borrowing():
    def evicted(claimant):
        policy = queues(a="guarantee cpu 4", b="")
        return World(node("n"), pod("plain", "4", node="n"), claimant, policy=policy).run().evicted

    assert evicted(job("a1", 4)) == evicted(job("b1", 4, priority=9)) == []
    assert evicted(job("a1", 4, priority=9)) == ["plain"]


def test_borrowers_go_before_pods_of_lower_priority_that_are_not():
    running = [pod("plain", "4", node="x"), job("b1", 4, node="y", priority=5)]
    policy = queues(a="guarantee cpu 4", b="")
    assert World(
        node("x"), node("y"), *running, job("a1", 4, priority=9), policy=policy
    ).run().evicted == ["b1"]


def test_a_crowd_reclaims_no_more_than_its_guarantee():
    nodes = [node(f"n{i}", cpu="1") for i in range(10)]
    running = [job(f"b{i}", 1, node=f"n{i}") for i in range(10)]
    world = World(
        *nodes,
        *running,
        *(job(f"a{i}", 1) for i in range(10)),
        policy=queues(a="guarantee cpu 3", b=""),
    )
    assert len(settled(world).evicted) == 3


def test_a_job_reclaims_once_its_own_queue_has_made_way_elsewhere():
    running = [job("a1", 1, node="small"), job("b1", 4, node="n")]
    world = World(
        node("small", cpu="1"),
        node("n"),
        *running,
        job("a2", 4),
        policy=queues(a="guarantee cpu 4", b=""),
    )
    assert world.run().evicted == []
    assert world.delete("a1").run().evicted == ["b1"]


def test_a_job_reclaims_once_another_has_become_a_borrower():
    policy = queues(a="guarantee cpu 4", b="guarantee cpu 4")
    world = World(
        node("n"), node("small", cpu="1"), job("b1", 4, node="n"), job("a1", 4), policy=policy
    ).run()
    assert world.add(job("b2", 1, priority=1)).run().evicted == ["b1"]


def test_a_pod_waits_on_its_limit_without_asking_for_a_node():
    world = World(node("n"), job("a1", 2), job("a2", 1), policy=queues(a="limit cpu 2")).run()
    assert world.waits["a2"].reason == "RefusedByPolicy"
    assert "queue a has 2 of its limit of 2 cpu" in world.waits["a2"].message
    assert world.delete("a1").run().node_of("a2") == "n"


def test_at_its_limit_urgent_work_displaces_just_enough_of_its_own_low_work():
    running = [job(f"a{i}", 1, node=f"n{i}") for i in range(4)]
    nodes = [node(f"n{i}") for i in range(4)]
    world = World(
        *nodes, *running, job("a-urgent", 2, priority=1), policy=queues(a="limit cpu 4")
    ).run()
    assert (len(world.evicted), set(causes(world))) == (2, {"limit"})
    assert len(world.wait(5).evicted) == 2
    world.add(job("a-new", 1)).delete(world.evicted[0]).run()
    assert world.nodes_of("a-urgent", "a-new") == [None, None]
    assert world.delete(world.evicted[1]).run().node_of("a-urgent")


def test_one_victim_serves_both_the_limit_and_the_node():
    running = [job("a-here", 4, node="n", priority=1), job("a-there", 4, node="m")]
    urgent = job("a-urgent", 4, priority=2, nodeSelector={"kubernetes.io/hostname": "n"})
    world = World(node("n"), node("m"), *running, urgent, policy=queues(a="limit cpu 8"))
    assert world.run().evicted == ["a-here"]


def test_a_limit_displaces_nobody_for_a_job_that_has_no_node():
    urgent = job("a-urgent", 2, priority=1, nodeSelector={"x": "y"})
    assert (
        World(node("n"), job("a1", 2, node="n"), urgent, policy=queues(a="limit cpu 2"))
        .run()
        .evicted
        == []
    )


def test_a_gang_is_held_to_the_limit_whole():
    world = World(node("n"), *team("a", 3), policy=queues(a="limit cpu 2")).run()
    assert (world.bind_order, world.waits["a-0"].reason) == ([], "RefusedByPolicy")
    assert "queue a would have 3 of its limit of 2 cpu" in world.waits["a-0"].message


def test_a_gang_whose_members_name_different_queues_says_so():
    members = [job(name, 1, gang("g", 2)) for name in ("a1", "b1")]
    world = World(node("n"), *members, policy=queues(a="", b="")).run()
    assert "different queues: a, b" in world.waits["a1"].message


@pytest.mark.parametrize("after", [queues(a="guarantee cpu 1  limit cpu 1"), queues(b=""), ""])
def test_shrinking_or_removing_a_queue_evicts_nobody(after):
    world = World(
        node("n"), job("a1", 2), job("a2", 2), job("a3", 1), policy=queues(a="guarantee cpu 4")
    ).run()
    world.engine.set_bundle(bundle_of(after))
    assert (world.wait(100).evicted, world.nodes_of("a1", "a2")) == ([], ["n", "n"])


def test_a_guarantee_that_a_reload_grants_is_reclaimed_at_once():
    world = World(node("n"), job("b1", 4), job("a1", 4), policy=queues(a="", b="")).run()
    world.engine.set_bundle(bundle_of(queues(a="guarantee cpu 4", b="")))
    assert world.run().evicted == ["b1"]


def test_guarantees_beyond_the_cluster_cause_no_loop():
    policy = queues(a="guarantee cpu 5", b="guarantee cpu 5")
    world = World(
        node("n", cpu="7"), *(job(f"{q}{i}", 1) for q in "ab" for i in range(7)), policy=policy
    )
    assert settled(world).evicted == []


def fair(**declarations):
    """Queue `a` has had the whole node for an hour, and `b` half of it before that."""
    world = World(node("n"), job("b0", 2), policy=queues(**declarations)).run().wait(3600)
    world.delete("b0").add(job("a0", 4)).run().add(job("a1", 4), job("b1", 4)).run().wait(3600)
    return world


def test_the_queue_that_has_used_least_for_its_weight_goes_next_and_evicts_nobody():
    world = fair(a="", b="")
    assert (world.evicted, world.delete("a0").run().bind_order) == ([], ["b1"])
    assert fair(a="weight 3", b="").delete("a0").run().bind_order == ["a1"]


def test_usage_halves_each_half_life_and_survives_a_change_of_leader():
    policy = queues(a="halfLife 1h")
    world = World(node("n"), job("a1", 4), policy=policy).run().wait(3600)
    assert world.engine.usage()["a"]["cpu"] == pytest.approx(2000)
    successor = World(node("n"), policy=policy)
    successor.wait(3600).engine.restore_usage(world.engine.usage(), world.now)
    assert successor.wait(3600).engine.usage()["a"]["cpu"] == pytest.approx(1000)


def test_usage_grows_under_a_long_half_life_however_small_the_steps():
    world = World(node("n"), job("a1", "1m"), policy=queues(a="halfLife 36500d")).run()
    for index in range(10):
        world.add(job(f"a-{index}", "1m")).wait(0.001)
    assert world.engine.usage()["a"]["cpu"] > 0


def test_with_many_queues_a_finished_pod_costs_a_few_attempts(attempts):
    names = [f"q{i}" for i in range(100)]
    policy = 'queue "*" { guarantee cpu 1 }\npolicy t { queue by pod.namespace }'
    running = [pod("r", "1", namespace=name, node=name) for name in names]
    backlog = [pod(f"{name}-{i}", "1", namespace=name) for name in names for i in range(3)]
    world = World(*(node(name, cpu="1") for name in names), *running, *backlog, policy=policy).run()
    attempts.clear()
    assert world.delete("q57/r").wait(1).bind_order == ["q57-0"]
    assert len(attempts) <= 2


def test_a_pod_waits_for_what_another_preemptors_victim_leaves_over():
    running = [job("b-low", 3, gpu=1, node="n"), job("a1", 2, node="m", priority=5)]
    policy = queues(a="", b="guarantee cpu 3")
    world = World(node("n", gpu=1), node("m", cpu="2"), *running, policy=policy)
    assert world.add(job("b-high", 1, gpu=1, priority=5)).run().evicted == ["b-low"]
    assert world.add(job("b2", 2)).run().evicted == ["b-low"]
    assert world.delete("b-low").run().nodes_of("b-high", "b2") == ["n", "n"]


def test_a_pod_placed_beside_a_nominee_of_its_queue_is_guaranteed_if_the_nominee_goes():
    policy = queues(a="", b="guarantee cpu 2")
    world = World(node("n", gpu=1), job("a1", 1, gpu=1, node="n"), policy=policy)
    world.add(job("b1", 2, gpu=1)).run().add(job("b2", 1)).run()
    assert "b2" not in borrowing(world.delete("b1"))


def test_a_gang_is_woken_when_a_limit_that_stopped_only_its_last_member_has_room():
    world = World(node("n"), job("a1", 1, node="n"), *team("a", 2), policy=queues(a="limit cpu 2"))
    assert world.run().bind_order == []
    assert world.delete("a1").run().bind_order == ["a-0", "a-1"]


def test_a_job_at_its_limit_spares_a_victim_whose_node_it_can_do_without():
    running = [job("a-big", 3, node="m"), job("a-small", 1, node="n", priority=-1)]
    policy = queues('prefer node.name == "n"', a="limit cpu 4")
    world = World(node("m", cpu="3"), node("n", cpu="3"), *running, policy=policy)
    world.add(job("a-urgent", 3, priority=5)).run()
    assert (world.evicted, world.waits["a-urgent"].nominated_node) == (["a-big"], "m")


def test_a_gang_spares_a_victim_whose_room_an_earlier_victim_makes_up_for():
    running = [job("c-big", 5, gpu=1, node="n", priority=3), job("c1", 2, node="m")]
    running += [job("c2", 2, node="o"), job("c3", 2, node="p")]
    nodes = [node("n", cpu="5", gpu=1), *(node(name, cpu="2") for name in "mop")]
    policy = queues(a="guarantee cpu 1, gpu 1", b="guarantee cpu 6", c="")
    world = World(*nodes, *running, job("a1", 1, gpu=1), policy=policy).run()
    assert world.evicted == ["c-big"]
    assert len(world.add(*team("b", 3, cpu=2)).run().evicted) == 2


@pytest.mark.parametrize("cpu", [2, 4])
def test_a_nominee_keeps_its_room_when_another_on_its_node_is_overtaken(cpu):
    names = [f"c{i}" for i in range(1 + cpu // 2)]
    running = [*(job(name, 2, node="n") for name in names), job("c-m", 2, node="m", priority=1)]
    policy = queues(a="guarantee cpu 2", b="guarantee cpu 6", c="")
    world = World(node("n", cpu=str(2 + cpu)), node("m", cpu="2"), *running, policy=policy)
    on_n = {"nodeSelector": {"kubernetes.io/hostname": "n"}}
    world.add(job("a1", 2, priority=9)).run().add(job("b-low", 2, **on_n)).run()
    assert sorted(world.add(job("b-high", cpu, priority=5, **on_n)).run().evicted) == names
    assert world.delete(*names).run().nodes_of("a1", "b-high") == ["n", "n"]
