"""Faults that a storm found, each reduced to a few pods."""

from tests.support.devices import claimant, device_class, gpus, resource_slice, using
from tests.support.objects import gang, node, pod
from tests.support.world import World, bundle_of

BY_TEAM = 'policy teams { queue by pod.labels["team"] }\n'


def small_pods(count, on="n"):
    return [pod(f"{on}{i}", 1, node=on, priority=9) for i in range(count)]


def test_a_gang_whose_minimum_is_one_holds_room_for_one_member():
    members = [pod(f"m{i}", 3, labels=gang("g", 1)) for i in range(2)]
    nodes, running = (node("n", 4), node("o", 4)), small_pods(4) + small_pods(4, on="o")
    world = World(*nodes, *running, *members, hold_after=10).run().wait(11)
    world.update("m1", metadata={"annotations": {"any": "edit"}}).run()

    assert [name for name, wait in world.waits.items() if wait.hold] == ["m0"]


def test_a_gang_that_its_limit_stops_holds_no_room_although_its_members_differ():
    labels = gang("g", 2) | {"team": "a"}
    members = [pod(f"m{i}", 2, labels=labels, terminationGracePeriodSeconds=i) for i in range(3)]
    running = pod("running", 2, node="n", labels={"team": "a"})
    policy = BY_TEAM + "queue a { limit cpu 4 }"
    world = World(node("n", 4), running, *small_pods(2), *members, policy=policy, hold_after=10)
    world.run().wait(11)

    assert world.holder("a") is None
    assert world.waits["m0"].reason == "RefusedByPolicy"


def test_a_hold_loses_its_guarantee_with_the_edit_that_removes_it():
    members = [pod(f"m{i}", 2, labels=gang("g", 2) | {"team": "a"}) for i in range(2)]
    borrower = pod("borrower", 1, node="other", labels={"team": "b"})
    nodes = node("n", 4), node("other", 1)
    others = BY_TEAM + "queue b { weight 1 }\nqueue c { guarantee cpu 1 }\n"
    policy = others + "queue a { guarantee cpu 4 }"
    world = World(*nodes, borrower, *small_pods(1), *members, policy=policy, hold_after=10)
    assert world.run().wait(11).holder("a") == "default/g"

    world.add(pod("due", 1, labels={"team": "c"}))
    world.engine.set_bundle(bundle_of(others + "queue a { weight 1 }"))
    world.run()

    assert (world.node_of("due"), world.evicted) == ("n", [])


def test_spare_members_that_are_nominated_count_towards_the_limit_together():
    labels = gang("g", 1) | {"team": "a"}
    first = pod("first", 1, labels=labels, priority=5, node="n")
    spares = [pod(f"spare{i}", 1, labels=labels, priority=5) for i in range(2)]
    victims = [pod(f"victim{on}", 1, node=on, labels={"team": "b"}) for on in "op"]
    policy = BY_TEAM + "queue a { limit cpu 2 }\nqueue b { weight 1 }"
    world = World(*(node(each, 1) for each in "nop"), first, *victims, *spares, policy=policy)

    assert len(world.run().evicted) == 1


def test_the_place_kept_for_a_refused_member_is_reclaimed_once_it_would_borrow():
    members = [pod(f"m{i}", 1, labels=gang("g", 1) | {"team": "a"}) for i in range(3)]
    policy = BY_TEAM + "queue a { guarantee cpu 2 }\nqueue b { guarantee cpu 1 }"
    world = World(node("n", 3), *members, policy=policy).run(confirm=False)
    world.engine.forget(world.uid("m1"), "refused")
    world.add(pod("due", 1, labels={"team": "b"})).run().wait(1)

    assert "m1" not in world.evicted
    assert world.node_of("due") == "n"


def test_of_two_pods_that_start_in_one_second_the_older_is_guaranteed():
    pods = pod("older", 2, labels={"team": "a"}), pod("younger", 1, labels={"team": "a"})
    world = World(node("n", 1), *pods, policy=BY_TEAM + "queue a { guarantee cpu 2 }").run()
    world.add(node("o", 2)).run()

    borrowers = [e.pod.name for e in world.engine.cluster.assigned_pods() if e.standing.borrowing]
    assert (world.nodes_of("older", "younger"), borrowers) == (["o", "n"], ["younger"])


def test_an_urgent_pod_keeps_the_node_whose_device_is_about_to_be_released():
    cluster = node("n", 2), node("o", 1), device_class(), resource_slice("n", gpus(1))
    world = World(*cluster, pod("lesser", 1, node="o"), *claimant("first", cpu=1, priority=5)).run()
    world.add(*claimant("urgent", cpu=1, priority=5), pod("plain", 2)).run()

    world.delete("first").run()

    assert world.node_of("plain") is None
    assert world.release_claims().run().node_of("urgent") == "n"
    assert world.evicted == []


def test_a_lone_pod_keeps_its_hold_while_a_nominee_takes_the_room_of_a_gang():
    victims = [pod(f"victim-{on}", 3, node=on, labels=gang("low", 2)) for on in "no"]
    urgent = [pod(f"urgent{i}", 2 + i, priority=5, labels=gang("g", 2)) for i in range(2)]
    cluster = node("n", 4), node("o", 3), *small_pods(1), *victims
    world = World(*cluster, *urgent, pod("lone", 2), hold_after=10).run().wait(11)

    for victim in ("victim-n", "victim-o"):
        assert world.delete(victim).run().wait(11).holder() == world.uid("lone")


def test_a_preemptor_keeps_its_room_from_a_hold_that_replaces_the_one_it_came_after():
    def members(name, priority):
        return [pod(f"{name}{i}", 3, priority=priority, labels=gang(name, 2)) for i in range(2)]

    running = pod("victim", 2, node="n"), *small_pods(6)
    world = World(node("n", 8), *running, *members("low", 0), hold_after=10).run()
    world.wait(5).add(*members("equal", 5)).run()
    assert world.wait(6).holder() == "default/low"
    world.add(pod("preemptor", 2, priority=5)).run()
    assert world.wait(5).holder() == "default/equal"

    world.delete("victim").run()

    assert (world.node_of("preemptor"), world.evicted) == ("n", ["victim"])


def test_a_preemptor_evicts_nobody_more_for_a_hold_whose_room_another_pod_has_taken():
    labels = gang("g", 2)
    members = [pod(f"m{i}", 2, priority=5, labels=labels, preemptionPolicy="Never") for i in "01"]
    running = [pod(f"victim{i}", 1, node="n") for i in range(4)]
    world = World(node("n", 6), *running, *members, hold_after=10).run().wait(11)
    first_victims = list(world.add(pod("preemptor", 1, priority=5)).run().evicted)
    world.add(pod("urgent", 1, priority=9)).run()
    assert (world.holder(), world.node_of("urgent")) == ("default/g", "n")

    world.delete(*first_victims).run()

    assert (world.node_of("preemptor"), world.evicted) == ("n", first_victims)


def test_a_pod_starts_as_soon_as_a_preemptor_has_taken_the_claim_that_they_share():
    cluster = node("n", 4), device_class(), resource_slice("n", gpus(1))
    world = World(*cluster, *claimant("victim")).run()
    world.add(*claimant("urgent", priority=5), pod("sharer", **using("urgent"))).run()

    world.delete("victim").release_claims().run(confirm=False)

    assert world.bind_order == ["urgent", "sharer"]


def test_a_lone_pod_holds_a_node_that_smaller_pods_have_filled_with_no_departure():
    world = World(node("n", 2), pod("equal", 2, node="n"), pod("lone", 2), hold_after=10).run()
    assert world.wait(11).holder() is None

    world.add(node("o", 2), *small_pods(2, on="o")).run().wait(10)

    assert world.holder() == world.uid("lone")


def test_the_first_lesser_pod_does_not_take_room_that_a_leaving_pod_is_about_to_complete():
    running = pod("leaving", 2, node="n", priority=9)
    world = World(node("n", 4), running, pod("urgent", 3, priority=5)).run()
    world.terminate("leaving").run()

    world.add(pod("lesser", 2)).run().delete("leaving").run()

    assert (world.nodes_of("urgent", "lesser"), world.evicted) == (["n", None], [])


def test_two_holders_that_a_cover_has_room_for_only_one_of_do_not_take_turns_at_it():
    large = [pod(team, 4, labels={"team": team}) for team in "ab"]
    running = *small_pods(4), *small_pods(4, on="o"), pod("old", 4, node="x", labels={"team": "a"})
    nodes = node("n", 4), node("o", 4), node("x", 4, unschedulable=True)
    queues = "queue a { parent p }\nqueue b { parent p }\nqueue p { guarantee cpu 4 }"
    world = World(*nodes, *running, *large, policy=BY_TEAM + queues, hold_after=10)
    assert all(map(world.run().wait(11).holder, "ab"))

    assert world.delete("old").run().attempts < 50


def test_a_protected_gang_that_is_tried_in_its_victims_room_does_not_wake_itself():
    members = [
        pod(f"m{i}", cpu, labels=gang("g", 3), priority=5) for i, cpu in enumerate((3, 3, 2))
    ]
    running = pod("one", 3, node="n"), pod("other", 4, node="o")
    policy = "policy p { protect pod.priority == 5 }"
    world = World(node("n", 4), node("o", 4), *running, *members, policy=policy)

    assert world.run().attempts < 50
    assert world.evicted == []


def test_a_victim_is_passed_over_if_its_own_queue_would_keep_the_room_that_it_leaves():
    keeper = pod("keeper", 2, gpu=1, node="n", labels={"team": "k"})
    borrower = pod("borrower", 2, node="n", labels={"team": "b"}, priority=5)
    queues = """
        queue k { guarantee cpu 2  keep cpu 2 }
        queue p { guarantee cpu 2 }
        queue a { parent p  guarantee cpu 2 }
        queue b { parent p }
    """
    due = pod("due", 2, labels={"team": "a"})

    world = World(node("n", 4, gpu=1), keeper, borrower, due, policy=BY_TEAM + queues).run()

    assert world.evicted == ["borrower"]


def test_a_gang_that_is_displaced_for_a_limit_keeps_its_minimum_if_later_victims_are_enough():
    labels = gang("g", 2) | {"team": "a"}
    members = [pod(f"m{i}", 1, node="o", labels=labels) for i in range(3)]
    in_the_way = pod("in-the-way", 1, gpu=1, node="n", labels={"team": "a"}, priority=1)
    urgent = pod("urgent", 2, gpu=1, labels={"team": "a"}, priority=5)
    nodes, policy = (node("n", 2, gpu=1), node("o", 3)), BY_TEAM + "queue a { limit cpu 4 }"

    world = World(*nodes, *members, in_the_way, urgent, policy=policy).run()

    assert sorted(world.evicted) == ["in-the-way", "m2"]


def test_a_pod_that_its_limit_stops_holds_room_once_a_younger_pod_has_passed_it():
    def member(name, cpu, **fields):
        return pod(name, cpu, labels={"team": "a"}, **fields)

    policy = BY_TEAM + "queue a { limit cpu 2 }"
    pods = member("old", 1, node="n"), member("large", 2)
    world = World(node("n", 8), *pods, policy=policy, hold_after=10).run().wait(11)
    assert world.holder("a") is None

    world.add(member("first", 1)).run().delete("old").add(member("second", 1)).run()
    assert world.nodes_of("first", "second", "large") == ["n", None, None]

    assert world.delete("first").run().node_of("large") == "n"


def test_room_that_is_reserved_for_a_keeper_is_not_kept_for_it_a_second_time():
    policy = BY_TEAM + "queue k { guarantee cpu 4  keep cpu 2 }\nqueue b { }"
    victim, keeper = (
        pod("victim", 2, node="n", labels={"team": "b"}),
        pod("keeper", 4, labels={"team": "k"}, priority=5),
    )
    world = World(node("n", 4), node("o", 1), victim, keeper, policy=policy).run()
    assert world.evicted == ["victim"]

    assert world.add(pod("small", 1, labels={"team": "b"})).run().node_of("small") == "o"


def test_a_sibling_leaves_a_departments_limit_to_the_guaranteed_pod_that_evicted_for_it():
    queues = "queue p { limit cpu 4 }\nqueue a { parent p  guarantee cpu 2 }\nqueue b { parent p }"
    victims = [pod(name, 1, node="n", labels={"team": "b"}) for name in "xy"]
    urgent = pod("urgent", 2, node="n", labels={"team": "b"}, priority=9)
    due = pod("due", 2, labels={"team": "a"})
    world = World(node("n", 8), *victims, urgent, due, policy=BY_TEAM + queues).run()
    assert sorted(world.evicted) == ["x", "y"]

    world.delete("x").add(pod("again", 1, labels={"team": "b"}, priority=5)).run()

    assert world.node_of("again") is None
    assert world.delete("y").run().node_of("due") == "n"


POOLS = "".join(f'pool {each} when node.name == "{each}"\n' for each in "xy") + BY_TEAM


def test_a_pod_that_stands_best_in_a_pool_that_it_cannot_hold_is_not_called_for_ever():
    policy = POOLS + "queue a { guarantee gpu 2 in y  limit gpu 2 in y }"
    full = [pod(f"s{i}", 1, gpu=1, node="x", priority=9) for i in range(2)]
    mine = pod("mine", 1, gpu=1, node="y", labels={"team": "a"}, priority=9)
    holder = pod(
        "holder", 1, gpu=2, labels={"team": "a"}, nodeSelector={"kubernetes.io/hostname": "x"}
    )
    nodes = node("x", 4, gpu=2), node("y", 4, gpu=2)
    world = World(*nodes, *full, mine, holder, policy=policy, hold_after=10).run().wait(11)
    assert world.holder("a") == world.uid("holder")

    world.terminate("mine").add(
        pod("late", 1, gpu=2, labels={"team": "a"}, preemptionPolicy="Never")
    ).run()

    assert world.wait(11).attempts < 50


def test_a_pod_that_holds_room_in_one_pool_keeps_its_turn_in_another_where_it_stands_better():
    policy = POOLS + "queue a { guarantee gpu 2 in y }\nqueue b { }"
    full = [pod(f"s{i}", 1, gpu=1, node="x", priority=9) for i in range(2)]
    first = pod("first", 1, gpu=2, node="y", priority=9)
    daemons = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d"}
    first["metadata"]["ownerReferences"] = [daemons | {"controller": True}]  # never waited for
    due = pod("due", 1, gpu=2, labels={"team": "a"})
    nodes = node("x", 4, gpu=2), node("y", 4, gpu=2)
    world = World(*nodes, *full, first, due, policy=policy, hold_after=10).run().wait(11)
    assert world.waits["due"].hold.node == "x"

    world.add(pod("borrower", 1, gpu=1, labels={"team": "b"}, priority=5)).delete("first").run()

    assert (world.node_of("due"), world.evicted) == ("y", [])


def test_a_pod_that_lacks_both_a_node_and_unkept_room_evicts_for_each():
    queues = "queue a { guarantee cpu 2 }\nqueue b { }\nqueue k { guarantee cpu 1  keep cpu 1 }"
    borrowers = [
        pod(f"on-{on}", cpu, node=on, labels={"team": "b"}) for on, cpu in (("n", 2), ("o", 1))
    ]
    due = pod("due", 2, labels={"team": "a"})

    world = World(node("n", 2), node("o", 1), *borrowers, due, policy=BY_TEAM + queues).run()

    assert sorted(world.evicted) == ["on-n", "on-o"]


def test_a_limit_spares_the_borrower_that_must_take_a_covered_victims_place():
    queues = "queue p { guarantee cpu 6 }\nqueue b { parent p  guarantee cpu 1  limit cpu 3 }"
    covered = pod("covered", 1, node="n", labels={"team": "b"})
    borrower = pod("borrower", 1, node="o", labels={"team": "b"})
    urgent = pod("urgent", 2, labels={"team": "b"}, priority=5)

    world = World(node("n", 2), node("o", 1), covered, borrower, urgent, policy=BY_TEAM + queues)

    assert world.run().evicted == ["covered"]


def test_a_covered_sibling_of_higher_priority_leaves_a_nominee_its_part_of_their_limit():
    queues = """
        queue p { limit cpu 4 }
        queue a { parent p  guarantee cpu 2 }
        queue b { parent p  guarantee cpu 2 }
        queue c { parent p }
    """
    victims = [pod(name, 1, node="n", labels={"team": "c"}) for name in "xy"]
    mine, due = pod("mine", 2, node="n", labels={"team": "b"}), pod("due", 2, labels={"team": "a"})
    world = World(node("n", 8), *victims, mine, due, policy=BY_TEAM + queues).run()

    urgent = pod("urgent", 1, labels={"team": "b"}, priority=5, preemptionPolicy="Never")
    world.delete("x").add(urgent).run()

    assert world.node_of("urgent") is None
    assert world.delete("y").run().node_of("due") == "n"


def test_a_pod_is_queued_by_its_guarantee_in_a_pool_whose_devices_were_only_just_published():
    cluster = node("x", 4), device_class(), resource_slice("x", gpus(1))
    pods = *claimant("stray", cpu=1), *claimant("due", cpu=1, labels={"team": "a"})

    world = World(*cluster, *pods, policy=POOLS + "queue a { guarantee gpu 1 in x }").run()

    assert (world.node_of("due"), world.evicted) == ("x", [])


def test_a_pod_evicts_nobody_for_held_room_that_it_could_backfill_only_now():
    long = pod("long", 2, node="n", priority=9, activeDeadlineSeconds=100)
    low = pod("low", 2, node="n", activeDeadlineSeconds=100)
    members = [pod(f"m{i}", 2, labels=gang("g", 2), priority=5) for i in range(2)]
    world = World(node("n", 4), long, low, *members, hold_after=10).run().wait(11)
    assert world.holder() == "default/g"

    world.add(pod("short", 2, priority=5, activeDeadlineSeconds=88)).run()

    assert world.evicted == []
    assert world.delete("low").run().node_of("short") == "n"


def test_a_pod_that_could_reclaim_in_one_pool_waits_for_a_pod_that_is_leaving_another():
    policy = POOLS + "queue a { guarantee gpu 1 in x }\nqueue b { }"
    borrowers = [pod(f"on-{on}", 1, gpu=1, node=on, labels={"team": "b"}) for on in "xy"]
    world = World(node("x", 4, gpu=1), node("y", 4, gpu=1), *borrowers, policy=policy).run()

    world.terminate("on-y").add(pod("due", 1, gpu=1, labels={"team": "a"})).run()

    assert world.evicted == []
    assert world.delete("on-y").run().node_of("due") == "y"


def test_a_later_hold_of_a_borrower_leaves_a_nominee_its_part_of_their_limit():
    queues = """
        queue p { limit gpu 3 }
        queue a { parent p  guarantee gpu 1, cpu 2 }
        queue b { parent p }
        queue c { }
    """
    nodes, team = (node("n", 2, gpu=1), node("o", 4, gpu=3)), {"team": "b"}
    victim = pod("victim", 2, node="n", labels={"team": "c"})
    due = pod("due", 2, gpu=1, labels={"team": "a"})
    members = [pod(f"m{i}", 2, gpu=1, labels=gang("g", 2) | team, priority=5) for i in range(2)]
    younger = pod("younger", gpu=1, node="o", labels=team, priority=5)
    pods = victim, *small_pods(4, on="o"), due, *members, younger
    world = World(*nodes, *pods, policy=BY_TEAM + queues, hold_after=10).run().wait(11)
    assert (world.evicted, world.holder("b")) == (["victim"], "default/g")

    assert world.delete("victim").run().node_of("due") == "n"


def test_a_later_hold_leaves_a_nominee_its_part_of_the_room_that_is_not_kept():
    queues = """
        queue a { guarantee cpu 2 }
        queue b { guarantee cpu 4 }
        queue c { }
        queue k { guarantee cpu 1  keep cpu 1 }
    """
    victim = pod("victim", 2, node="n", labels={"team": "c"})
    due = pod("due", 2, labels={"team": "a"})
    members = [pod(f"m{i}", 2, labels=gang("g", 2) | {"team": "b"}) for i in range(2)]
    pods = victim, *small_pods(4, on="o"), due, *members
    world = World(node("n", 2), node("o", 5), *pods, policy=BY_TEAM + queues, hold_after=10)
    world.run().wait(11)
    assert (world.evicted, world.holder("b")) == (["victim"], "default/g")

    assert world.delete("victim").run().node_of("due") == "n"


def test_a_departments_cover_takes_jobs_with_gpus_first_so_they_are_tried_first():
    queues = "queue p { guarantee cpu 4, gpu 1 }\nqueue a { parent p }\nqueue b { parent p }"
    plain = pod("plain", 2, labels={"team": "a"}, priority=5)
    with_gpu = pod("with-gpu", 2, gpu=1, labels={"team": "b"})

    world = World(node("n", 2, gpu=1), plain, with_gpu, policy=BY_TEAM + queues).run()

    assert (world.node_of("with-gpu"), world.evicted) == ("n", [])


def test_a_covered_spare_stands_in_for_the_sibling_that_a_more_urgent_spare_evicts():
    def member(name, on, **fields):
        return pod(name, 1, node=on, labels=gang(name[:-1], 1) | {"team": "a"}, **fields)

    running = member("low0", "x"), member("low1", "y"), member("high0", "x", priority=5)
    spare = member("high1", None, priority=5, nodeSelector={"side": "x"})
    nodes = node("x", 2, labels={"side": "x"}), node("y", 1)

    world = World(*nodes, *running, spare, policy=BY_TEAM + "queue a { guarantee cpu 4 }").run()

    assert world.evicted == ["low0"]


def test_a_pod_holds_room_only_once_it_is_overtaken_under_the_deepest_limit_that_stops_it():
    queues = "queue p { limit cpu 3 }\nqueue a { parent p  limit cpu 1 }\nqueue b { parent p }"
    mine = pod("mine", 1, node="n", labels={"team": "a"})
    older, stopped = pod("older", 1, labels={"team": "b"}), pod("stopped", 1, labels={"team": "a"})
    younger = pod("younger", 1, node="n", labels={"team": "b"})
    pods = mine, older, stopped, younger

    world = World(node("n", 8), *pods, policy=BY_TEAM + queues, hold_after=10).run().wait(11)

    assert world.holder("a") is None


def test_a_node_can_be_held_again_once_its_holder_is_nominated_to_it():
    policy = BY_TEAM + "queue a { }\npolicy p { protect pod.runtime < 30s }"
    low, high = pod("low", 1, labels={"team": "a"}), pod("high", 3, priority=9)
    world = World(node("n", 4), low, high, policy=policy, hold_after=10).run()
    first = [pod(f"first{i}", "500m", labels=gang("first", 2), priority=5) for i in range(2)]
    second = [pod(f"second{i}", 1, labels=gang("second", 2) | {"team": "a"}) for i in range(2)]
    world.add(*first, *second).run().wait(11)
    assert (world.holder(), world.holder("a")) == ("default/first", None)

    world.wait(20)

    assert (world.evicted, world.holder("a")) == (["low"], "default/second")


def test_a_nominee_that_passed_a_hold_keeps_its_room_when_it_is_entitled_no_more():
    queues = "queue a { guarantee gpu 1 }\nqueue b { }"
    victim = pod("victim", gpu=1, node="n", labels={"team": "b"}, priority=5)
    lasting = pod("lasting", gpu=1, node="n", priority=9)
    members = [pod(f"m{i}", gpu=1, labels=gang("g", 2)) for i in range(2)]
    pods = victim, lasting, *members
    world = World(node("n", gpu=2), *pods, policy=BY_TEAM + queues, hold_after=10).run().wait(11)
    world.add(pod("due", gpu=1, labels={"team": "a"})).run()
    assert (world.evicted, world.holder()) == (["victim"], "default/g")

    world.add(node("o", gpu=1), pod("mine", gpu=1, node="o", labels={"team": "a"})).run()

    assert world.delete("victim").run().node_of("due") == "n"


def test_a_nominee_waits_for_the_victim_that_went_to_leave_an_earlier_hold_its_part_of_a_limit():
    queues = "queue p { limit gpu 4 }\nqueue a { parent p }\nqueue b { parent p }"
    labels = gang("g", 2) | {"team": "b"}
    members = [pod(f"m{i}", 2, gpu=1, labels=labels, priority=5) for i in range(2)]
    victim = pod("victim", gpu=2, node="n", labels={"team": "a"})
    nodes = node("n", 1, gpu=4), node("o", 4, gpu=2)
    pods = victim, *small_pods(4, on="o"), *members
    world = World(*nodes, *pods, policy=BY_TEAM + queues, hold_after=10).run().wait(11)
    assert world.holder("b") == "default/g"

    world.add(pod("urgent", gpu=2, labels={"team": "a"}, priority=5)).run()

    assert (world.evicted, world.node_of("urgent")) == (["victim"], None)


def test_a_pod_that_overran_takes_no_covered_victims_place():
    queues = "queue a { guarantee cpu 2 }\nqueue b { guarantee cpu 1 }"
    covered = pod("covered", 1, node="n", labels={"team": "b"}, activeDeadlineSeconds=100)
    due = pod("due", 2, labels={"team": "a"})
    world = World(node("n", 2), covered, due, policy=BY_TEAM + queues, hold_after=10).run().wait(11)
    world.add(pod("guest", 1, labels={"team": "b"}, activeDeadlineSeconds=5)).run()
    assert world.node_of("guest") == "n"

    assert world.wait(20).evicted == []


def test_a_pod_that_a_limit_stops_wakes_when_a_nominee_under_it_becomes_a_victim():
    queues = "queue p { limit cpu 2 }\nqueue a { parent p  guarantee cpu 2 }\nqueue b { parent p }"
    running = pod("running", 1, node="o", labels={"team": "b"}, priority=5)
    victim = pod("victim", 1, node="n", labels={"team": "c"})
    nominee = pod("nominee", 1, labels={"team": "b"}, priority=5, nodeSelector={"side": "n"})
    nodes = node("n", 1, labels={"side": "n"}), node("o", 4)
    world = World(*nodes, running, victim, nominee, policy=BY_TEAM + queues + "\nqueue c { }").run()
    assert world.add(pod("due", 2, labels={"team": "a"})).run().evicted == ["victim"]

    assert sorted(world.delete("victim").run().evicted) == ["nominee", "running", "victim"]


def test_a_job_that_ousts_a_holder_and_then_fits_where_it_stands_worse_starts_there():
    policy = POOLS + "queue a { guarantee gpu 2 in y }"
    full = [pod(f"y{i}", 1, gpu=1, node="y", priority=9) for i in range(2)]
    nodes, team = (node("x", 4, gpu=2), node("y", 2, gpu=2)), {"team": "a"}
    pods = *full, *small_pods(2, on="x"), pod("big", 4, labels=team)
    world = World(*nodes, *pods, policy=policy, hold_after=10).run().wait(11)

    world.add(pod("due", 1, gpu=2, labels=team)).run().wait(11)

    assert world.node_of("due") == "x"


def test_a_member_without_gpus_repairs_its_gang_with_the_standing_of_a_job_that_has_some():
    queues = "queue p { guarantee cpu 3, gpu 1 }\nqueue a { parent p }\nqueue b { parent p }"
    labels = gang("g", 2) | {"team": "a"}
    worker = pod("worker", 2, gpu=1, node="n", labels=labels)
    plain = pod("plain", 1, node="n", labels={"team": "b"})
    launcher = pod("launcher", 1, labels=labels)

    world = World(node("n", 3, gpu=1), worker, plain, launcher, policy=BY_TEAM + queues).run()

    assert world.evicted == ["plain"]


def test_a_nominee_is_tried_again_when_the_one_that_it_displaces_leaves_it_the_guarantee():
    policy = BY_TEAM + "queue a { guarantee gpu 2 }"
    leaving = pod("leaving", 1, gpu=3, node="n")
    world = World(node("n", 8, gpu=4), leaving, policy=policy).run().terminate("leaving")
    world.add(pod("first", 1, gpu=2, labels={"team": "a"}, priority=5)).run()
    world.add(pod("stray", 1, gpu=2, priority=9)).run()

    world.add(pod("urgent", 1, gpu=1, labels={"team": "a"}, priority=9)).run()

    assert world.node_of("urgent") == "n"


def test_a_job_that_holds_its_node_again_evicts_a_guest_that_overran_in_between():
    policy = BY_TEAM + "queue a { guarantee gpu 1 }"
    long = pod("long", 2, node="n", activeDeadlineSeconds=100)
    world = World(node("n", 4, gpu=2), long, pod("big", 3, gpu=1), policy=policy, hold_after=10)
    world.run().wait(11).add(*(pod(f"g{i}", 1, activeDeadlineSeconds=5) for i in range(2))).run()
    world.delete("long").run().wait(100)
    assert len(world.evicted) == 1

    due = pod("due", 1, labels={"team": "a"}, gpu=1)
    world.add(due).run()

    assert len(world.evicted) == 2


def test_a_nominee_hears_of_a_release_that_comes_right_after_its_nomination():
    world = World(device_class(), node("n"), resource_slice("n", gpus(1)), pod("other", node="n"))
    world.add(*claimant("old")).run()
    world.delete("old").run().add(*claimant("urgent", priority=9)).step()
    assert world.waits["urgent"].nominated_node == "n"

    assert world.release_claims().run().node_of("urgent") == "n"
