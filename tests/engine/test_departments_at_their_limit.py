"""Many teams wait under one parent's limit. What one of them does must not set off all the rest."""

import pytest

from policysched._engine.state.quota import division
from tests.engine.test_queues import queues
from tests.support.objects import gang, node, pod
from tests.support.world import World

TEAMS = [f"t{i}" for i in range(20)]


def of(team, name, gpu=2, labels=None, **fields):
    return pod(name, "100m", gpu=gpu, labels={"team": team, **(labels or {})}, **fields)


def department(*objects, limit=4, **declarations):
    teams = dict.fromkeys(TEAMS, "parent d")
    policy = queues(**{"d": f"limit gpu {limit}", "other": ""} | teams | declarations)
    return World(*objects, policy=policy, hold_after=10).run()


def backlog(each=1):
    return [of(team, f"{team}-{n}") for n in range(each) for team in TEAMS]


def holders(world):
    return list(world.engine._store.reservations.holders.values())


def overtaken(*more, **declarations):
    """A small pod has passed them all, and so one of them holds room."""
    running = of("t0", "old", node="n"), of("t0", "older", 1, node="n")
    objects = node("n", gpu=4), *(node(f"spare{i}", gpu=2) for i in range(4)), *running, *more
    world = department(*objects, *backlog(), **declarations)
    return world.add(of("t1", "small", 1)).run().wait(11)


def test_only_one_of_the_teams_holds_a_part_of_the_limit_and_it_starts():
    world = overtaken()
    (holder,) = holders(world)

    world.delete("old").run()

    assert list(map(world.uid, world.bind_order)) == [holder]


def test_a_pod_within_its_guarantee_evicts_nobody_for_a_borrowers_hold():
    world = overtaken(d="limit gpu 4  guarantee gpu 1", due="parent d  guarantee gpu 1")
    assert holders(world)

    world.delete("small").add(of("due", "due", 1)).run()

    assert (world.evicted, bool(world.node_of("due"))) == ([], True)


@pytest.mark.parametrize("gpu", [0, 2])
def test_a_pod_that_takes_no_gpu_or_as_many_in_the_same_place_overtakes_nobody(gpu, attempts):
    world = department(node("n", gpu=8), of("t0", "old", 4, node="n"), *backlog())
    attempts.clear()

    assert not holders(world.add(of("t1", "younger", gpu, node="n")).run().wait(11))
    assert attempts == []


def test_a_pod_of_the_same_size_overtakes_from_a_node_that_the_older_one_cannot_use():
    nodes = node("x", gpu=2, labels={"model": "x"}), node("y", gpu=2)
    pinned = of("t0", "pinned", nodeSelector={"model": "x"})
    world = department(*nodes, of("other", "busy", node="x"), pinned, of("t1", "younger"), limit=2)

    world.delete("busy").run().wait(11)

    assert holders(world) == [world.uid("pinned")]


def test_room_that_is_freed_wakes_none_of_those_whom_a_hold_keeps_from_the_limit(attempts):
    nodes = node("x", gpu=2, labels={"model": "x"}), node("y", gpu=2), node("z", gpu=2)
    pinned = of("t0", "pinned", nodeSelector={"model": "x"})
    running = (
        of("other", "on-x", node="x"),
        of("t1", "on-y", node="y"),
        of("other", "on-z", node="z"),
    )
    world = department(*nodes, pinned, *running, *backlog(), limit=2).wait(11)
    assert holders(world) == [world.uid("pinned")]
    attempts.clear()

    world.delete("on-y").run().delete("on-z").run()

    assert set(attempts) == {"pinned"}


def test_the_end_of_a_reservation_wakes_no_lone_pod_that_has_no_room_to_gather(attempts):
    nodes = node("n", gpu=2), node("o", 2), node("small", gpu=1)
    running = of("other", "old", node="n"), pod("a", 1, node="o"), pod("b", 1, node="o")
    members = [
        pod(f"m{i}", 1, labels=gang("g", 2), nodeSelector={"kubernetes.io/hostname": "o"})
        for i in range(2)
    ]
    world = department(*nodes, *running, *members).wait(11)
    assert holders(world) == ["default/g"]
    world.add(of("other", "tiny", 1, node="small"), *backlog()).run()
    world.wait(11)
    attempts.clear()

    world.delete("m0", "m1").run()

    assert attempts == []


def test_a_crowd_is_told_at_a_limited_rate_that_its_limit_has_opened():
    world = department(node("n", gpu=2), of("t0", "old", node="n"), *backlog(20), limit=2)
    world.add(of("other", "successor", node="n")).delete("old").run()

    def told():
        return sum("Insufficient" in each.message for each in world.waits.values())

    world.wait(61)
    assert len(TEAMS) <= told() <= 100
    for _ in range(8):
        world.wait(30)
    assert told() == 400
    assert sum(each.reason == "Unschedulable" for each in world.waits.values()) == 1


def test_a_new_pod_has_shares_divided_again_only_on_its_own_path(monkeypatch):
    tree = {f"p{i}": "" for i in range(4)} | {e: f"parent p{i % 4}" for i, e in enumerate(TEAMS)}
    running = of("t0", "old", node="n")
    world = World(node("n", 1, gpu=2), running, *backlog(), policy=queues(**tree)).run()
    world.engine.fair_shares()
    divided, parts = set(), division.Division._parts

    def counted(self, children, amount):
        divided.update(spec.parent for _, spec in children)
        return parts(self, children, amount)

    monkeypatch.setattr(division.Division, "_parts", counted)
    world.add(of("t1", "new")).run().engine.fair_shares()

    assert divided == {None, "p1"}
