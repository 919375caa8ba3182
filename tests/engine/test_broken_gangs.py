"""A gang that loses a node is repaired, starts again whole, or gives way."""

import pytest

from policysched._engine import Reason
from tests.support.controlled import GRACE, Controlled, budget, machines, members, owned, stamp
from tests.support.objects import gang, node, pod

IN_A_RACK = 'policy p { gang within "rack" }\n'
QUEUES = 'policy q { queue by pod.labels["q"] ?? "team" }\nqueue "*" {}\n'
ONE, TWO = machines("ab", labels={"rack": "1"}), machines("cd", labels={"rack": "2"})


def broken(*more, policy=IN_A_RACK, **options):
    world = Controlled(*ONE, *members("g", 8, "ab"), *more, policy=policy, **options)
    return world.run().lose(ONE[1], "g1")


def test_past_its_grace_a_pod_on_an_unreachable_node_leaves_its_queues_limit():
    world = broken(*TWO, policy=QUEUES + "queue team { limit gpu 16 }")
    assert world.node_of("g1'") is None
    assert world.wait(GRACE).node_of("g1'") in "cd"
    assert world.engine.cluster.queues.requested("team", "gpu") == 16
    assert world.engine.held_outside()["gpu"] == 0
    assert [each.name for each in world.engine.what_if().queues().queues] == ["*", "team"]
    assert world.add(ONE[1]).run().engine.cluster.queues.requested("team", "gpu") == 24


def test_a_pod_that_is_stuck_on_a_reachable_node_still_counts():
    world = Controlled(
        *ONE, *TWO, *members("g", 8, "ab"), policy=QUEUES + "queue team { limit gpu 16 }"
    )
    assert world.replace("g1").wait(GRACE).wait(60).node_of("g1'") is None


def test_repair_in_place_comes_first():
    world = broken(*TWO).wait(299).add(node("e", "64", gpu=8, labels={"rack": "1"})).wait(1)
    assert (world.evicted, world.node_of("g1'")) == ([], "e")


def test_it_starts_again_in_another_rack_ahead_of_the_backlog():
    world = broken(*TWO).wait(299)
    assert world.evicted == []
    assert "start again whole" in world.waits["g1'"].message
    assert world.wait(2).causes == {"g0": "restart"}
    world.add(*(owned(f"filler{i}", 8) for i in range(3))).settle()
    assert sorted(world.nodes_of("g0'", "g1'")) == ["c", "d"]
    assert world.nodes_of("filler0", "filler1") == ["a", None]


def test_it_starts_again_once_room_frees_up_later():
    world = broken(*TWO, pod("plug", gpu=1, node="c")).wait(301).wait(500)
    assert "any job may take" in world.waits["g1'"].message
    assert world.delete("plug").run().causes == {"g0": "restart"}


def test_it_reclaims_its_guarantee_to_start_again():
    borrowers = [owned(f"b{name}", 8, name, labels={"q": "other"}) for name in "cd"]
    world = broken(*TWO, *borrowers, policy=IN_A_RACK + QUEUES + "queue team { guarantee gpu 16 }")
    assert world.wait(301).causes == {"g0": "restart", "bc": "reclaim", "bd": "reclaim"}
    assert sorted(world.settle().nodes_of("g0'", "g1'")) == ["c", "d"]


@pytest.mark.parametrize("queues", ["", QUEUES + "queue team { guarantee gpu 16 }"])
def test_otherwise_any_job_may_have_its_room_and_it_keeps_its_place(queues):
    low = owned("low", 1, priority=-9, labels={"q": "other"})
    world = broken(low, policy=IN_A_RACK + queues).wait(299)
    assert world.evicted == []
    assert world.wait(2).causes == {"g0": "broken"}
    world.add(*members("later", 8, [None] * 2)).settle()
    assert world.node_of("low") == "a"
    assert sorted(world.add(*TWO).run().nodes_of("g0'", "g1'")) == ["c", "d"]


def test_it_is_the_first_victim():
    world = broken(node("x", "64", gpu=8), owned("cheap", 8, "x", ran=1, priority=-9)).wait(301)
    world.add(budget(0, {"matchLabels": gang("g", 2)}))
    assert world.add(owned("urgent", 8, priority=5)).run().causes == {"g0": "broken"}


def test_it_is_the_first_victim_whichever_rack_is_tried_first():
    cheap = owned("cheap", 8, "a", priority=-9)
    world = Controlled(ONE[0], *TWO, cheap, *members("g", 8, "cd"), policy=IN_A_RACK).run()
    world.lose(TWO[1], "g1").wait(301)
    assert world.add(owned("new", 8)).run().causes == {"g0": "broken"}


def test_once_repaired_it_is_no_victim():
    world = broken().wait(301).add(node("e", "64", gpu=8, labels={"rack": "1"})).run()
    assert world.add(owned("other", 8)).run().wait(600).evicted == []


@pytest.mark.parametrize(
    "options", [{"policy": IN_A_RACK + "policy q { protect true }"}, {"release_after": 0}]
)
def test_a_protected_gang_is_left_alone_and_so_is_any_with_release_after_at_zero(options):
    world = broken(*TWO, **options).add(owned("other", 8, nodeSelector={"rack": "1"}))
    assert world.wait(301).wait(9000).evicted == []


def test_it_starts_again_when_its_protection_ends():
    world = broken(*TWO, policy=IN_A_RACK + "policy q { protect gang.runtime < 1h }").wait(2990)
    assert world.evicted == []
    assert world.wait(11).causes == {"g0": "restart"}


def test_a_finishing_gang_is_left_alone_also_by_a_new_leader():
    three = [*ONE, node("e", "64", gpu=8, labels={"rack": "0"})]
    world = Controlled(*three, *members("g", 8, "abe"), owned("other", 16), policy=IN_A_RACK).run()
    world.update("g2", status={"phase": "Succeeded"}).lose(ONE[1], "g1").add(*TWO)
    assert world.wait(900).evicted == []
    after = world.delete("g2").successor(ONE[0], *TWO, policy=IN_A_RACK)
    assert after.wait(900).evicted == []
    assert after.waits["g1'"].reason is Reason.WAITING_FOR_GANG


def test_a_new_leader_does_not_start_the_time_again():
    world = broken().wait(200).successor(ONE[0], *TWO, policy=IN_A_RACK).wait(99)
    assert world.evicted == []
    assert world.wait(2).causes == {"g0": "restart"}


def test_a_gang_that_has_only_raised_its_minimum_is_not_broken():
    world = Controlled(*ONE, *members("g", 8, [None] * 2), policy=IN_A_RACK).run()
    for name in ("g0", "g1"):
        world.update(name, metadata={"labels": gang("g", 3)})
    world.add(owned("g2", 8, by="g", labels=gang("g", 3)), owned("other", 8))
    assert world.run().wait(900).evicted == []
    assert world.successor(*ONE, policy=IN_A_RACK).wait(900).evicted == []


def test_bare_pods_are_not_restarted_since_nobody_would_create_them_again():
    bare = [pod(f"g{i}", gpu=8, node=on, labels=gang("g", 2)) for i, on in enumerate(["a", None])]
    world = Controlled(ONE[0], *TWO, *bare, policy=IN_A_RACK).run().wait(301)
    assert world.evicted == []
    assert world.add(owned("other", 8, nodeSelector={"rack": "1"})).run().evicted == ["g0"]


def test_a_restart_that_fails_binds_no_member_in_the_other_rack():
    world = broken(*TWO).wait(301)
    world.engine.eviction_failed(world.uid("g0"))
    assert world.run().wait(200).node_of("g1'") is None
    assert not {"c", "d"} & set(world.engine.reserved_nodes())


def test_at_its_limit_it_keeps_its_new_rack_under_a_new_leader():
    policy = IN_A_RACK + QUEUES + "queue team { limit gpu 16 }"
    world = broken(*TWO, policy=policy).wait(301)
    marked = {world.uid("g0"): world.destinations["g0"]} | world.engine.nodes_reserved_for(
        "default/g"
    )
    after = world.replace().successor(ONE[0], *TWO, policy=policy)
    after.engine.resume_moves(marked)
    after.add(owned("filler", 8, labels={"q": "other"}, nodeSelector={"rack": "2"})).run()
    assert set(after.delete("g0").run().nodes_of("g0'", "g1'")) == {"c", "d"}


def test_a_new_leader_keeps_all_the_room_of_a_restart():
    world = broken(*TWO).wait(301).wait(1)
    world.update("g0", metadata={"deletionTimestamp": stamp(world.now + GRACE)}).run()
    world.update("g1'", status={"nominatedNodeName": world.waits["g1'"].nominated_node})
    after = world.successor(ONE[0], *TWO, policy=IN_A_RACK)
    after.engine.resume_moves({after.uid("g0"): world.destinations["g0"]})
    assert after.add(owned("filler", 8)).run().wait(1).node_of("filler") is None
    assert sorted(after.replace("g0").nodes_of("g0'", "g1'")) == ["c", "d"]


def test_it_goes_as_a_broken_gang_also_where_it_fills_a_limit():
    policy = IN_A_RACK + QUEUES + "queue team { limit gpu 16 }"
    world = broken(node("x", "64", gpu=12, labels={"rack": "3"}), policy=policy).wait(301)
    assert world.add(owned("other", 12, priority=-1)).run().causes == {"g0": "broken"}
