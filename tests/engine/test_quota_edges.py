"""Queues and pools while nodes, bundles and names come and go, and with devices."""

import gc

import pytest

from policysched._engine.state.quota.cover import Cover
from tests.engine.test_covers import job, jobs
from tests.engine.test_pools import POOLS, site
from tests.engine.test_queues import borrowing, queues
from tests.support.objects import gang, node
from tests.support.world import World, bundle_of


def test_the_pods_of_a_deleted_node_are_in_no_pool():
    pods = job("a1", 4, node="new-0"), job("a2", 4)
    world = site(*pods, nodes=("new-0", "new-1"), a="limit gpu 4 in new").run()
    world.engine.remove("Node", "new-0")
    assert world.run().node_of("a2") == "new-1"


def test_a_member_on_a_deleted_node_opens_no_other_pool_to_its_gang():
    members = [job(f"a{i}", 4, gang("g", 2), node=f"new-{i}") for i in range(2)]
    world = site(*members, nodes=("new-0", "new-1", "other-0"), a="").run()
    world.engine.remove("Node", "new-0")
    assert world.add(job("a2", 4, gang("g", 2))).run().node_of("a2") is None


def test_a_reload_that_takes_a_queues_priority_away_ends_its_lead():
    world = World(node("n", gpu=0), policy=queues(a="priority 1", b=""))
    world.add(*jobs("a", 4), *jobs("b", 4)).run()
    world.engine.set_bundle(bundle_of(queues(a="", b="")))
    started = world.add(node("n", gpu=4)).run().bind_order
    assert sorted(name[0] for name in started) == ["a", "a", "b", "b"]
