"""A guarantee is an amount: in trees, beside pods with no GPU or no queue, and as a fair share."""

import random

import pytest

from policysched._engine.state.quota.cover import Cover
from policysched._model import Branch, FrozenMap
from tests.engine.test_queues import borrowing, causes, queues, settled
from tests.engine.test_victims import instant
from tests.support.objects import gang, node, pod
from tests.support.world import World, bundle_of


def job(name, gpu, labels=None, ran=None, cpu="100m", **fields):
    """Its queue is the first letter of its name."""
    made = pod(name, cpu, gpu=gpu, labels={"team": name[0], **(labels or {})}, **fields)
    if ran is not None:
        made["status"] = {"startTime": instant(-ran)}
    return made


def jobs(prefix, count, gpu=1, **fields):
    return [job(f"{prefix}{i}", gpu, **fields) for i in range(count)]


def held(world):
    """GPUs by queue."""
    accounts = world.engine.cluster.queues
    return {name: accounts.requested(name, "gpu") for name in accounts.in_use() if name in "abc"}


def test_a_walk_that_resumes_covers_what_a_fresh_one_would():
    draw, compared = random.Random(0), 0
    amounts = {"gpu in x": 9, "gpu in y": 5, "cpu": 40}
    cover, present = Cover("q", Branch(), amounts, is_share=False), {}
    for name in range(3000):
        if len(present) > draw.randint(5, 40):
            cover.discard(gone := draw.choice(list(present)))
            del present[gone]
        else:
            asks = {draw.choice(["gpu in x", "gpu in y"]): draw.randint(1, 4)}
            asks |= {"cpu": draw.randint(1, 9)} if name > 1500 and draw.random() < 0.5 else {}
            present[name] = (0, draw.randrange(3)), (draw.random(),), asks
            cover.put(name, *present[name][:2], FrozenMap(asks))
        if draw.random() < 0.5:
            cover.walk()
            left = dict(amounts)
            for each in sorted(present, key=lambda e: (-present[e][0][1], present[e][1])):
                fits = all(left[key] >= amount for key, amount in present[each][2].items())
                left |= {key: left[key] - amount * fits for key, amount in present[each][2].items()}
                assert cover.has(each) == fits
                compared += fits
    assert compared > 5000


def test_a_job_too_large_for_its_guarantee_does_not_use_it_up():
    running = [job("a-big", 8, node="x"), job("b1", 4, node="y"), job("b2", 4, node="y")]
    policy = queues(a="guarantee gpu 4", b="guarantee gpu 4")
    world = World(node("x", gpu=8), node("y", gpu=8), *running, job("a1", 4), policy=policy)
    assert (world.run().evicted, causes(world)) == (["b2"], ["reclaim"])


def scattered(guarantee):
    running = [job(f"a{age}", 1, node="xy"[age % 2], ran=age * 3600) for age in (9, 8, 3, 2)]
    policy = queues(a=f"guarantee gpu {guarantee}", b="guarantee gpu 2")
    return World(node("x", gpu=2), node("y", gpu=2), *running, job("b1", 2), policy=policy)


def test_a_covered_pod_goes_if_a_borrower_takes_its_place():
    world = settled(scattered(2))
    assert (sorted(world.evicted), world.node_of("b1"), borrowing(world)) == (["a2", "a8"], "x", [])


def test_a_covered_pod_stays_if_the_borrowers_are_too_few_and_the_job_is_told():
    world = scattered(3).run()
    assert world.evicted == []
    told = "It is within the guarantee of queue b, but other queues have a right to the room"
    assert told in world.waits["b1"].message


def test_a_borrower_that_starts_elsewhere_opens_a_swap():
    world = scattered(3).run().add(node("z", gpu=1), job("a-new", 1))
    assert sorted(world.run().evicted) == ["a2", "a8"]


@pytest.mark.parametrize(
    ("running", "rules", "fields", "told"),
    [
        (job("b1", 4, node="n"), "protect true", {}, "the pods in its way are protected"),
        (job("b1", 4, node="n"), "", {"preemptionPolicy": "Never"}, "it may not evict"),
        (job("a0", 1, node="n"), "", {}, "pods of its own queue are in its way"),
        (pod("plain", gpu=1, priority=1, node="n"), "", {}, "the pods in its way are in no queue"),
        (job("b1", 4, node="n"), "", {"nodeSelector": {"x": "y"}}, "the nodes that it may use"),
    ],
)
def test_an_entitled_job_is_told_what_stops_it(running, rules, fields, told):
    policy = queues(rules, a="guarantee gpu 8", b="")
    world = World(node("n", gpu=4), running, job("a1", 4, **fields), policy=policy).run()
    assert f"It is within the guarantee of queue a, but {told}" in world.waits["a1"].message


def test_a_pod_with_no_gpu_neither_uses_nor_blocks_a_guarantee_of_gpus():
    policy = queues(a="guarantee gpu 8", b="guarantee gpu 8")
    world = World(node("n", gpu=8), job("b1", 1, cpu="4", node="n"), policy=policy)
    assert world.delete("b1").add(job("a-etl", 0, cpu="4"), job("b2", 8)).run().bind_order == ["b2"]
    assert "The guarantee of queue a does not cover it" in world.waits["a-etl"].message
    assert borrowing(world.delete("b2")) == ["a-etl"]
    assert world.add(job("b3", 8)).run().evicted == ["a-etl"]


def test_a_pod_with_no_queue_evicts_no_covered_job_and_gives_back_its_gpus():
    policy = queues(a="guarantee gpu 8")
    plain = pod("plain", gpu=1, priority=1)
    assert World(node("n", gpu=8), job("a1", 8, node="n"), plain, policy=policy).run().evicted == []
    stray = pod("plain", gpu=8, node="n")
    assert World(node("n", gpu=8), stray, job("a1", 8), policy=policy).run().evicted == ["plain"]


def test_a_system_critical_pod_evicts_a_covered_job():
    critical = pod("dns", gpu=1, priority=2_000_000_000)
    world = World(
        node("n", gpu=1), job("a1", 1, node="n"), critical, policy=queues(a="guarantee gpu 1")
    )
    assert world.run().evicted == ["a1"]


DEPARTMENTS = {
    "a": "parent science  guarantee gpu 2",
    "b": "parent science  guarantee gpu 2",
    "science": "",
    "c": "guarantee gpu 2",
}


def test_a_department_keeps_what_one_of_its_teams_does_not_use():
    world = World(node("n", gpu=6), *jobs("c", 6, priority=9), policy=queues(**DEPARTMENTS)).run()
    assert held(settled(world.add(*jobs("a", 6)))) == {"a": 4, "c": 2}
    assert borrowing(world) == ["a2", "a3"]
    assert held(settled(world.add(*jobs("b", 6)))) == {"a": 2, "b": 2, "c": 2}


def test_an_entitled_job_evicts_under_the_parent_whose_limit_stops_it():
    policy = queues(**DEPARTMENTS | {"science": "limit gpu 4"})
    world = World(node("n", gpu=8), *jobs("a", 5), *jobs("c", 2), policy=policy).run()
    assert "queue science has 4 of its limit of 4 gpu" in world.waits["a4"].message
    assert (world.add(job("b1", 2)).run().evicted, set(causes(world))) == (["a2", "a3"], {"limit"})
    assert held(settled(world.delete("a2", "a3"))) == {"a": 2, "b": 2, "c": 2}


def test_headroom_under_a_parent_goes_to_one_job_and_wakes_no_other(attempts):
    names = [f"q{i}" for i in range(40)]
    policy = 'queue d { limit gpu 40 }\nqueue "*" { parent d }\npolicy t { queue by pod.namespace }'
    pods = [pod(f"{name}-{i}", "10m", gpu=1, namespace=name) for i in range(3) for name in names]
    world = World(node("n", gpu=64, pods=200), *pods, policy=policy).run()
    attempts.clear()
    assert world.delete("q7/q7-0").wait(1).bind_order == ["q7-1"]
    assert len(attempts) <= 3


def test_a_crowd_hears_of_headroom_when_there_is_room_or_once_it_has_lasted(attempts):
    policy = (
        'queue d { limit gpu 1 }\nqueue "*" { parent d }\npolicy t { queue by pod.labels["team"] }'
    )
    crowd = [pod(f"p{i}", gpu=1, labels={"team": f"q{i}"}) for i in range(40)]
    world = World(node("n", gpu=1), job("a1", 1, node="n"), *crowd, policy=policy).run()
    attempts.clear()
    assert world.delete("a1").add(pod("plain", gpu=1)).wait(1).bind_order == ["plain"]
    assert len(attempts) == 1
    waits = world.wait(61).waits.values()
    assert sum("Insufficient" in each.message for each in waits) == 40
    assert sum(each.reason == "Unschedulable" for each in waits) == 1
    assert len(world.delete("plain").run().bind_order) == 1


def test_a_pod_of_a_parent_is_told_that_it_has_no_queue_there():
    world = World(node("n"), job("d1", 0), policy=queues(d="", a="parent d")).run()
    assert 'queue "d" is a parent, and takes no pods of its own' in world.waits["d1"].message


def test_a_pod_is_charged_for_its_gpus_after_its_queue_has_become_a_parent():
    world = World(node("n", gpu=3), job("d1", 1), policy=queues(d="")).run()
    world.engine.set_bundle(bundle_of(queues(d="", a="parent d")))
    world.add(job("a1", 2)).run().wait(10)
    assert world.engine.gpu_seconds() == {("d", None): 10, ("a", None): 20}


KEEPING = queues(a="guarantee gpu 4  keep gpu 2", b="", c="guarantee gpu 2")


def test_kept_room_is_lent_to_nobody_and_its_owner_starts_at_once():
    world = World(
        node("x", gpu=2), node("y", gpu=2), *jobs("b", 3), pod("plain", gpu=4), policy=KEEPING
    )
    assert held(world.run()) == {"b": 2}
    assert "only room that another queue keeps (gpu)" in world.waits["b2"].message
    assert (world.add(*jobs("a", 2)).run().evicted, held(world)) == ([], {"a": 2, "b": 2})
    assert held(world.delete("a0").run()) == {"a": 1, "b": 2}
    assert world.delete("b0").run().bind_order == ["b2"]


def test_a_job_takes_the_kept_node_once_a_victim_elsewhere_has_made_up_for_it():
    running = [job("b1", 1, node="y"), job("b2", 1, node="z")]
    nodes = node("x", gpu=2), node("y", gpu=1), node("z", gpu=1)
    world = settled(World(*nodes, *running, job("c1", 2), policy=KEEPING))
    assert (sorted(world.evicted), world.node_of("c1"), held(world)) == (
        ["b1", "b2"],
        "x",
        {"c": 2},
    )


@pytest.mark.parametrize(
    ("declarations", "expected"),
    [
        ({"a": "", "b": "weight 3"}, {"a": 2, "b": 6}),
        ({"a": "", "b": "priority 1"}, {"b": 8}),
        ({"a": "weight 0", "b": "limit gpu 7"}, {"a": 1, "b": 7}),
        ({"a": "guarantee gpu 4", "b": ""}, {"a": 6, "b": 2}),
        ({"a": "parent d", "b": "parent d", "d": "", "c": ""}, {"a": 2, "b": 2, "c": 4}),
    ],
)
def test_a_burst_is_divided_as_a_full_cluster_is_under_fair_share(declarations, expected):
    pods = [each for name in "abc" if name in declarations for each in jobs(name, 8)]
    assert held(World(node("n", gpu=8), *pods, policy=queues(**declarations)).run()) == expected
    world = World(node("n", gpu=8), *pods[:8], policy=queues(**declarations)).run()
    assert settled(world.add(*pods[8:])).evicted == []
    world.engine.set_bundle(bundle_of("reclaim fairShare\n" + queues(**declarations)))
    assert held(settled(world)) == expected
    assert len(world.evicted) == 8 - expected.get("a", 0)


def test_teams_reclaim_their_shares_of_what_their_department_is_guaranteed():
    policy = "reclaim fairShare\n" + queues(d="guarantee gpu 4", a="parent d", b="parent d")
    world = World(node("n", gpu=4), *jobs("a", 4), policy=policy).run().wait(60)
    assert held(settled(world.add(*jobs("b", 4)))) == {"a": 2, "b": 2}
    assert len(world.evicted) == 2


def test_in_a_queue_spare_members_wait_for_every_minimum_and_then_take_turns():
    elastic = [each for name in ("ax", "ay") for each in jobs(name, 4, labels=gang(name, 1))]
    world = World(node("n", gpu=5), *elastic, job("a-late", 1), policy=queues(a="")).run()
    assert world.bind_order == ["ax0", "ay0", "a-late", "ax1", "ay1"]


def test_a_share_does_not_move_while_a_victim_is_being_created_again():
    policy = "reclaim fairShare\n" + queues(a="", b="")
    world = World(node("n", gpu=8), *jobs("a", 2, gpu=4), policy=policy).run()
    assert (world.add(*jobs("b", 2, gpu=4)).run().evicted, causes(world)) == (["a1"], ["fairShare"])
    assert (
        world.delete("a0", "a1").add(job("c", 0)).run().engine.cluster.queues.share("a", "gpu") == 4
    )
    assert world.wait(400).engine.cluster.queues.share("a", "gpu") == 0


def test_the_victims_are_those_that_lose_the_least_work():
    running = [job("b-long", 8, node="x", ran=72 * 3600), *jobs("b", 2, 4, node="y", ran=300)]
    for rules in ("", "evict -pod.runtime * pod.requests.gpu"):
        policy = queues(rules, a="guarantee gpu 8", b="")
        world = World(node("x", gpu=8), node("y", gpu=8), *running, job("a1", 8), policy=policy)
        assert sorted(world.run().evicted) == ["b0", "b1"]


@pytest.mark.parametrize(
    ("preamble", "of_c", "c_has_run", "expected"),
    [
        ("", "", 60, "c"),
        ("", "", 9000, "b"),
        ("", "priority 1", 60, "b"),
        ("reclaim fairShare\n", "", 60, "b"),
    ],
    ids=["least work", "furthest above", "lowest priority", "enforced shares"],
)
def test_which_queue_gives_back_first(preamble, of_c, c_has_run, expected):
    running = [*jobs("b", 3, node="n", ran=9000), *jobs("c", 2, node="n", ran=c_has_run)]
    policy = preamble + queues(a="guarantee gpu 1", b="", c=of_c)
    world = World(node("n", gpu=5), *running, job("a1", 1), policy=policy)
    assert world.run().evicted[0][0] == expected


def test_every_gang_gives_up_a_spare_before_any_goes_whole():
    running = [
        job(f"{g}{i}", 1, gang(g, 1), node="n", ran=ran - i)
        for g, ran in (("a", 9000), ("b", 60))
        for i in range(2)
    ]
    world = World(node("n", gpu=4), *running, pod("urgent", gpu=2, priority=9))
    assert sorted(world.run().evicted) == ["a1", "b1"]


def test_an_elastic_gang_starts_with_the_members_that_fit_its_limit():
    members = [
        *jobs("a-whole", 2, 8, labels=gang("g", 6)),
        *jobs("a-half", 6, 4, labels=gang("g", 6)),
    ]
    world = World(
        *(node(f"n{i}", gpu=8) for i in range(8)), *members, policy=queues(a="limit gpu 24")
    )
    assert sorted(world.run().bind_order) == [f"a-half{i}" for i in range(6)]


def test_a_replaced_member_does_not_shield_an_old_gang():
    running = [
        job("b0", 1, gang("g", 2), node="n", ran=7200),
        job("b1", 1, gang("g", 2), node="n", ran=5),
    ]
    for rule, evicted in (("pod.runtime", []), ("gang.runtime", ["b0", "b1"])):
        policy = queues(f"protect {rule} < 10min", a="guarantee gpu 1", b="")
        assert (
            sorted(World(node("n", gpu=2), *running, job("a1", 1), policy=policy).run().evicted)
            == evicted
        )


def test_a_protection_holds_for_some_preemptors_and_ends_on_time():
    policy = queues(
        'protect pod.runtime < 10min and preemptor.queue != "c"',
        a="guarantee gpu 1",
        b="",
        c="guarantee gpu 1",
    )
    world = World(node("n", gpu=2), *jobs("b", 2), policy=policy).run()
    assert world.add(job("a1", 1)).run().evicted == []
    assert len(world.add(job("c1", 1)).run().evicted) == 1
    assert len(world.delete(*world.evicted).wait(290).wait(290).evicted) == 1
    assert world.engine.next_deadline() <= world.now + 21
    assert len(world.wait(21).evicted) == 2


def test_a_member_that_is_stuck_in_termination_does_not_shield_its_gang():
    running = [job(f"b{i}", 1, gang("g", 2), node="n") for i in range(3)]
    world = World(node("n", gpu=3), *running, policy=queues(a="guarantee gpu 2", b=""))
    world.terminate("b2").wait(3600).add(job("a1", 2)).run()
    assert sorted(world.evicted) == ["b0", "b1"]
