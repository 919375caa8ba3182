"""`movable`: pods make way for a job that fits nowhere, and keep running elsewhere."""

import pytest

from policysched._engine import Reason
from policysched._engine.planning.search.budget import Budget
from policysched._engine.state.stand_ins import is_alike
from policysched._model import DeviceClaim
from tests.support.controlled import Controlled, budget, machines, members, owned
from tests.support.devices import claim, device_class, gpus, resource_slice, using, wanted
from tests.support.objects import gang, node, pod
from tests.support.world import decode

MOVABLE = "policy p { movable true }\n"


def halves(*more, policy=MOVABLE, **young):
    """Two nodes that are half full, and a pod that needs a whole one."""
    running = [owned("old", 4, "a", ran=9000), owned("young", 4, "b", **young)]
    return Controlled(*machines("ab"), *running, *more, owned("big", 8), policy=policy)


def test_the_pod_that_loses_least_moves_and_both_run():
    world = halves().settle()
    assert (world.causes, world.destinations) == ({"young": "move"}, {"young": "a"})
    assert world.nodes_of("old", "young'", "big") == ["a", "a", "b"]
    assert not world.engine.reserved_nodes()


@pytest.mark.parametrize(
    "policy",
    [
        "",
        "policy p { movable false }",
        MOVABLE + "policy q { protect true }",
        MOVABLE + "policy q { filter pod.requests.gpu == 8 or pod.name == node.name }",
    ],
)
def test_nothing_moves_without_the_rule_or_with_nowhere_to_go(policy):
    assert halves(policy=policy).settle().evicted == []


def test_a_pod_that_nobody_would_replace_or_that_is_not_ours_stays():
    running = [pod("bare", gpu=4, node="a"), owned("theirs", 4, "b", scheduler="other")]
    world = Controlled(
        *machines("ab"), *running, owned("big", 8), policy=MOVABLE, scheduler_names={"policysched"}
    )
    assert world.settle().evicted == []


@pytest.mark.parametrize("priority", [-5, 0, 5])
def test_neither_room_is_taken_meanwhile_whoever_ranks_higher(priority):
    world = halves(owned("third", 4, "c", ran=9000), *machines("c", 4), priority=priority).run()
    world.add(owned("filler", 4, priority=min(priority, 0))).run()
    assert (world.evicted, world.node_of("filler")) == (["young"], None)
    assert world.settle().nodes_of("young'", "big", "filler") == ["a", "b", None]


def test_a_victim_with_a_long_grace_period_is_waited_for():
    world = halves(terminationGracePeriodSeconds=3000).run().replace()
    world.add(owned("filler", 4)).wait(1500).wait(1400).delete("young").run()
    assert (world.evicted, world.nodes_of("big", "filler")) == (["young"], ["b", None])


def test_a_destination_that_nobody_comes_for_is_given_up():
    world = halves().run().delete("young").add(owned("filler", 4)).run()
    assert world.nodes_of("big", "filler") == ["b", None]
    assert world.wait(world.engine.next_deadline() - world.now).wait(150).node_of("filler") == "a"


def test_no_more_gpus_restart_than_the_job_asks_for():
    running = [owned("six", 6, "a"), *(owned(f"one{i}", 1, "b", ran=9000) for i in range(6))]
    fixed = [*machines("ab"), node("c", "64", gpu=6, labels={"small": "yes"}), *running]
    world = Controlled(
        *fixed, policy=MOVABLE + 'policy q when pod.name == "job" { filter node.name != "c" }'
    )
    assert len(world.add(owned("job", 4)).settle().evicted) == 2
    assert world.node_of("job") == "b"


def test_no_job_moves_twice_in_an_hour_even_under_a_new_leader():
    world = halves().settle().delete("big", "old")
    fixed = [*machines("ab"), owned("stays", 4, "b", labels={"fixed": "yes"})]
    policy = 'policy p { movable pod.labels["fixed"] != "yes" }'
    after = world.successor(*fixed, policy=policy).add(owned("next", 8))
    assert after.run().wait(3500).evicted == []
    assert after.wait(101).evicted == ["young'"]


def test_a_move_is_preferred_to_an_eviction_that_costs_no_less():
    assert halves(priority=-1).settle().causes == {"young": "move"}
    cheap = owned("cheap", 8, "c", ran=5, priority=-1)
    assert halves(*machines("c"), cheap).run().causes == {"cheap": "priority"}


def test_a_gang_moves_whole_and_may_reuse_its_own_room():
    team = members("g", 4, "ab")
    world = Controlled(*machines("ab"), *team, owned("big", 8), policy=MOVABLE).run().replace()
    assert sorted(world.evicted) == ["g0", "g1"]
    assert world.waits["g0'"].reason is Reason.WAITING_FOR_TURN
    first, second, big = world.settle().nodes_of("g0'", "g1'", "big")
    assert first == second
    assert {first, big} == {"a", "b"}


def test_a_large_member_may_take_the_room_that_a_small_one_leaves():
    team = [owned(f"g{at}", size, at, labels=gang("g", 2)) for at, size in (("a", 5), ("b", 3))]
    nodes = [*machines("a"), *machines("b", 6), *machines("c", 3)]
    world = Controlled(*nodes, *team, owned("big", 8), policy=MOVABLE).settle()
    assert world.nodes_of("ga'", "gb'", "big") == ["b", "c", "a"]


def test_a_gang_stays_unless_all_of_it_is_movable():
    policy = 'policy p { movable pod.name != "g1" }'
    world = Controlled(*machines("ab"), *members("g", 4, "ab", 1), owned("big", 8), policy=policy)
    assert world.settle().evicted == []


def test_a_gang_keeps_its_destinations_while_its_members_come_one_by_one():
    world = Controlled(*machines("ab"), *members("g", 4, "ab"), owned("big", 8), policy=MOVABLE)
    world.run().replace("g0").delete("g0").add(owned("filler", 4)).wait(10)
    assert None not in world.replace("g1").delete("g1").run().nodes_of("g0'", "g1'", "big")


def test_pods_move_for_a_gang():
    running = [owned(f"p{name}", 4, name) for name in "abcd"]
    world = Controlled(*machines("abcd"), *running, *members("g", 8, [None] * 2), policy=MOVABLE)
    assert len(world.settle().evicted) == 2
    assert not world.waits


def test_destinations_are_packed_where_spreading_would_leave_none():
    running = [owned("x", 3, "a"), owned("y", 2, "a"), owned("z", 2, "a")]
    running += [pod("f", gpu=4, node="b"), pod("g", gpu=5, node="c")]
    policy = MOVABLE + "policy q { score node.free.gpu }"
    world = Controlled(*machines("abc"), *running, owned("big", 8), policy=policy).settle()
    assert world.nodes_of("x'", "y'", "z'", "big") == ["c", "b", "b", "a"]


@pytest.mark.parametrize("selector", [{"matchLabels": {"app": "db"}}, {}])
def test_a_disruption_budget_binds_until_it_allows(selector):
    world = halves(
        budget(0, selector), policy='policy p { movable pod.name == "young" }', labels={"app": "db"}
    )
    assert world.run().evicted == []
    assert world.add(budget(1, selector)).run().evicted == ["young"]


def test_the_victims_of_two_moves_draw_on_one_budget():
    running = [owned(f"p{name}", 4, name) for name in "abcd"]
    waiting = [owned("one", 8), owned("two", 8)]
    world = Controlled(*machines("abcd"), *running, budget(1, {}), *waiting, policy=MOVABLE)
    assert len(world.run().evicted) == 1


def test_after_a_refusal_another_pod_moves_and_the_first_may_still_be_preempted():
    world = halves().run()
    world.engine.eviction_refused(world.uid("young"))
    assert world.run().evicted == ["young", "old"]
    assert world.add(owned("urgent", 8, priority=9)).run().waits["urgent"].nominated_node


def test_room_that_frees_up_anywhere_wakes_the_job():
    world = halves(pod("plug", gpu=4, node="a"), policy='policy p { movable pod.name == "young" }')
    assert world.run().evicted == []
    assert world.delete("plug").run().evicted == ["young"]


def test_a_pod_becomes_movable_with_time():
    world = halves(policy="policy p { movable pod.runtime > 3h }").run()
    assert world.wait(1700).evicted == []
    assert world.wait(101).evicted == ["old"]


def test_nothing_moves_for_room_that_is_about_to_be_free():
    world = halves(*machines("c"), owned("ending", 8, "c")).replace("ending")
    assert world.evicted == []


def test_a_queue_at_its_limit_has_its_pod_moved_and_loses_nothing_to_its_backlog():
    policy = (
        MOVABLE
        + 'queue t { limit gpu 8 }\nqueue "*" {}\npolicy q { queue by pod.labels["q"] ?? "other" }'
    )
    own = {"labels": {"q": "t"}}
    running = [owned("old", 4, "a", ran=9000, **own), owned("young", 4, "b", **own)]
    world = Controlled(*machines("ab"), *running, owned("next", 4, **own), policy=policy).run()
    assert world.add(owned("big", 8)).settle().nodes_of("young'", "big", "next") == ["a", "b", None]


def test_a_pod_does_not_leave_its_pool():
    policy = MOVABLE + 'pool one when node.name == "a"\npool two when node.name == "b"'
    assert halves(policy=policy).settle().evicted == []


def test_the_devices_of_a_destination_are_reserved():
    def add(name, count, by=None):
        """With a claim that is made from a template."""
        own = claim(f"{name}-gpu", wanted(count=count))
        own["metadata"]["ownerReferences"] = [{"uid": name, "controller": True}]
        made = owned(name, by=by, **using(templates=["gpu"]))
        made["metadata"]["uid"] = name
        made["status"] = {
            "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]
        }
        return world.add(made).run().add(own).run()

    fixed = [device_class(), *(node(e) for e in "ab"), *(resource_slice(e, gpus(2)) for e in "ab")]
    world = Controlled(*fixed, policy=MOVABLE + "policy q { score node.free.gpu }")
    add("old", 1).wait(60)
    add("young", 1).wait(60)
    assert add("big", 2).destinations == {"young": "a"}
    add("filler", 1)
    add("again", 1, by="young").delete("young").release_claims().run()
    assert (world.evicted, world.nodes_of("again", "big", "filler")) == (
        ["young"],
        ["a", "b", None],
    )


def test_a_new_leader_keeps_the_destination():
    world = halves().run().update("young", metadata={"deletionTimestamp": "2026-01-05T12:00:30Z"})
    after = world.delete("big").successor(*machines("ab"))
    after.engine.resume_moves({world.uid("young"): "a"})
    after.add(owned("filler", 4, nodeSelector={"kubernetes.io/hostname": "a"})).run()
    assert after.replace("young").nodes_of("young'", "filler") == ["a", None]


def test_a_hopeless_search_on_many_nodes_keeps_to_its_budget(attempts):
    """Every node has two pods to move, and there is a place for only one."""
    names = [f"n{i}" for i in range(500)]
    running = [owned(f"{e}-{i}", 3, e, ran=60 + n) for n, e in enumerate(names) for i in "xy"]
    world = Controlled(*machines(names), *machines(["spare"], 3), *running, policy=MOVABLE).run()
    placer = world.engine._placer
    before, allowed = placer.work, Budget(placer, 1)._size
    assert world.add(owned("big", 8)).step()
    assert (attempts, world.evicted) == (["big"], [])
    assert 0.8 * allowed < placer.work - before < 1.05 * allowed


def test_a_job_that_holds_room_is_woken_when_a_move_becomes_possible():
    running = [owned("x", 4, "a"), pod("y", gpu=4, node="b"), pod("plug", gpu=4, node="b")]
    big = owned("big", 8, nodeSelector={"kubernetes.io/hostname": "a"})
    world = Controlled(*machines("ab"), *running, big, policy=MOVABLE, hold_after=0).run()
    assert "being held" in world.waits["big"].message
    assert world.delete("plug").run().causes == {"x": "move"}


def test_a_destination_that_an_urgent_pod_takes_is_reserved_no_longer():
    """It would keep another replacement from its own."""
    world = halves().run()
    world.add(owned("urgent", 4, priority=5, nodeSelector={"kubernetes.io/hostname": "a"})).run()
    assert (world.node_of("urgent"), set(world.engine.reserved_nodes())) == ("a", {"b"})


def test_a_resumed_destination_stands_as_its_replacement_will():
    queues = 'policy q { queue by pod.labels["q"] ?? "team" }\nqueue team { guarantee gpu 16 }\n'
    policy = MOVABLE + queues + "queue other { guarantee gpu 4 }"
    world = halves(policy=policy).run().replace().delete("young'")
    running = [world.pods["old"], world.pods["young"]]
    after = Controlled(*machines("ab"), *running, policy=policy)
    after.engine.resume_moves({after.uid("young"): "a"})
    on_a = {"nodeSelector": {"kubernetes.io/hostname": "a"}, "labels": {"q": "other"}}
    assert after.add(owned("entitled", 4, **on_a)).run().node_of("entitled") is None


def test_the_devices_of_a_destination_are_reserved_for_a_named_claim_too():
    def add(name, count):
        return world.add(claim(name, wanted(count=count)), owned(name, **using(name))).run()

    fixed = [device_class(), *(node(e) for e in "ab"), *(resource_slice(e, gpus(2)) for e in "ab")]
    world = Controlled(*fixed, policy=MOVABLE + "policy q { score node.free.gpu }")
    add("old", 1).wait(60)
    add("young", 1).wait(60)
    assert add("big", 2).destinations == {"young": "a"}
    assert add("filler", 1).node_of("filler") is None


def test_a_gang_may_hold_room_once_a_claim_of_an_unknown_pod_is_deleted():
    fixed = [device_class(), node("a"), resource_slice("a", gpus(2))]
    before = Controlled(*fixed, claim("gone", wanted()), owned("gone", **using("gone"))).run()
    world = Controlled(*fixed, hold_after=0)
    world.engine.upsert(
        before.engine.cluster.record("ResourceClaim", DeviceClaim, "gone", "default")
    )
    world.add(claim("small", wanted()), owned("small", **using("small"))).run()
    team = [owned(e, labels=gang("g", 2), **using(e)) for e in "xy"]
    world.add(*(claim(e, wanted()) for e in "xy"), *team).run()
    assert not world.engine.holders()
    world.engine.remove("ResourceClaim", "default/gone")
    assert world.run().engine.holders()


RACKS = MOVABLE + 'policy q { gang by pod.owner.name within "rack", "*" }'


def racks(ages):
    """Each has two half-full nodes, whose pods have run for so long."""
    for index, ran in enumerate(ages):
        for name in (f"n{index}a", f"n{index}b"):
            yield from machines([name], labels={"rack": f"r{index:03}"})
            yield owned(f"on-{name}", 4, name, ran=ran)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("ages", [[900, 60, 500], [60, 900, 500], range(9000, 0, -30)])
def test_pods_move_out_of_the_rack_that_loses_least(ages, size):
    world = Controlled(*racks(ages), policy=RACKS).run()
    placer, cheapest = world.engine._placer, ages.index(min(ages))
    before, allowed = placer.work, Budget(placer, size)._size
    world.add(*members("g", 8, [None] * size)).step()
    assert [each[:-1] for each in world.evicted] == [f"on-n{cheapest}"] * size
    assert placer.work - before < 1.05 * allowed
    assert not world.settle().waits


def test_a_cheaper_move_does_not_spread_a_gang_over_racks():
    apart = [node(name, "64", gpu=8, labels={"rack": name}) for name in "xy"]
    young = [owned(f"on-{name}", 4, name, ran=5) for name in "xy"]
    world = Controlled(*racks([900]), *apart, *young, *members("g", 8, [None] * 2), policy=RACKS)
    assert sorted(world.settle().nodes_of("g0", "g1")) == ["n0a", "n0b"]


def test_a_replacement_does_not_take_the_destination_of_a_sibling_that_has_a_device():
    worker = decode(owned("worker", **using(templates=["gpu"])))
    assert is_alike(worker, worker)
    assert not is_alike(worker, decode(owned("launcher")))
