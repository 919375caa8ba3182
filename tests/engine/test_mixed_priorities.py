"""Each member of a gang may evict whom its own priority allows."""

import pytest

from tests.support.objects import gang, node, pod
from tests.support.world import World

LABELS = gang("g", 3)


def job(**launcher):
    workers = [pod(f"w{i}", gpu=1, priority=100, labels=LABELS) for i in range(2)]
    return [pod("launcher", "1", labels=LABELS, **launcher), *workers]


def filler(name="filler", cpu=None, priority=10, **fields):
    return pod(name, cpu, gpu=2, priority=priority, **fields)


@pytest.mark.parametrize("launcher", [{}, {"priority": 100, "preemptionPolicy": "Never"}])
def test_workers_preempt_beside_a_launcher_that_may_not(launcher):
    world = World(node("n", gpu=2), filler(node="n"), *job(**launcher)).run()
    assert world.evicted == ["filler"]
    assert len(world.delete("filler").run().bind_order) == 3


@pytest.mark.parametrize("launcher", [{}, {"priority": 100, "preemptionPolicy": "Never"}])
def test_nobody_is_evicted_for_a_member_that_may_not_evict_them(launcher):
    running = [filler(node="n"), pod("busy", "4", node="n", priority=10)]
    world = World(node("n", gpu=2), *running, *job(**launcher)).run()
    assert world.evicted == []
    assert world.delete("busy").run().evicted == ["filler"]


def test_the_launcher_evicts_its_own_lessers():
    running = [filler(node="n"), pod("busy", "4", node="n", priority=-1)]
    assert sorted(World(node("n", gpu=2), *running, *job()).run().evicted) == ["busy", "filler"]


def test_the_room_that_was_made_is_kept_for_every_member():
    world = World(node("n", cpu="1", gpu=2), filler(node="n"), *job()).run()
    world.add(filler("again"), pod("middling", "1", priority=50)).run()
    assert sorted(world.delete("filler").run().bind_order) == ["launcher", "w0", "w1"]


def test_a_replacement_worker_preempts_while_the_launcher_runs():
    launcher, first, second = job(node="n")
    first["spec"]["nodeName"] = "n"
    world = World(node("n", gpu=3), launcher, first, filler(node="n"), second).run()
    assert world.evicted == ["filler"]


def test_workers_displace_their_own_queue_at_its_limit():
    policy = 'queue q { limit gpu 2 } policy t { queue by "q" }'
    world = World(node("n", gpu=8), filler(node="n"), *job(), policy=policy).run()
    assert world.evicted == ["filler"]
