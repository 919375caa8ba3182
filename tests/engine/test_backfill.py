"""Short pods use held room, and each queue has a hold of its own."""

import pytest

from tests.support.objects import gang, manifest, node, pod
from tests.support.world import World

LIMITS = 'policy t { runsFor duration(pod.annotations["limit"]) }'


def limited(name, cpu, limit, **fields):
    return pod(name, cpu, annotations={"limit": limit}, **fields)


@pytest.fixture
def holding():
    """The gang holds the node, half of which is in use for an hour."""
    world = World(node("n"), limited("long", "2", "1h"), policy=LIMITS).run()
    world.add(*(pod(f"big{i}", "2", labels=gang("big", 2)) for i in range(2))).run().wait(60)
    assert world.holder() == "default/big"
    return world


def test_only_a_pod_that_ends_before_the_latest_start_uses_held_room(holding):
    holding.add(
        pod("endless", "1"), limited("slow", "1", "1h"), limited("quick", "1", "30min")
    ).run()
    assert holding.nodes_of("endless", "slow", "quick") == [None, None, "n"]


def test_a_deadline_in_the_spec_is_a_time_limit_too(holding):
    assert holding.add(pod("quick", "1", activeDeadlineSeconds=600)).run().node_of("quick") == "n"


def test_a_jobs_deadline_counts_though_the_job_is_seen_after_its_pod(holding):
    owned = pod("quick", "1")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "controller": True}
    owned["metadata"]["ownerReferences"] = [owner]
    assert holding.add(owned).run().node_of("quick") is None
    job = manifest("batch/v1", "Job", "j", namespace="default", spec={"activeDeadlineSeconds": 600})
    assert holding.add(job).run().node_of("quick") == "n"


def test_a_hold_does_not_expire_before_a_start_that_is_known(holding):
    holding.add(pod("endless", "1"))
    for _ in range(58):
        assert holding.wait(60).node_of("endless") is None
    assert holding.delete("long").run().nodes_of("big0", "big1") == ["n", "n"]


def test_a_pod_that_overruns_is_evicted_once_it_is_all_that_is_in_the_way(holding):
    holding.add(limited("quick", "1", "30min")).run()
    assert holding.wait(3000).evicted == []
    assert holding.delete("long").run().evicted == ["quick"]
    assert holding.delete("quick").run().nodes_of("big0", "big1") == ["n", "n"]


def test_a_pod_that_was_there_before_the_hold_is_not_evicted_for_overrunning(holding):
    assert holding.wait(3600).wait(60).evicted == []


def test_pods_backfill_once_the_pod_without_a_limit_has_left():
    world = World(node("n"), limited("long", "2", "1h"), pod("endless", "1"), policy=LIMITS).run()
    world.add(*(pod(f"big{i}", "2", labels=gang("big", 2)) for i in range(2))).run().wait(60)
    assert world.add(limited("quick", "1", "10min")).run().node_of("quick") is None
    assert world.delete("endless").run().node_of("quick") == "n"


def test_gangs_of_two_queues_hold_different_nodes_at_once():
    policy = 'queue "*" { }\npolicy t { queue by pod.labels["team"] }'
    gangs = [pod(f"{q}{i}", "4", labels=gang(q, 2) | {"team": q}) for q in "ab" for i in range(2)]
    running = [pod(f"on-{name}", "3", node=name) for name in "wxyz"]
    world = World(*map(node, "wxyz"), *running, *gangs, policy=policy).run().wait(60)
    assert [world.holder(queue) for queue in "ab"] == ["default/a", "default/b"]
    # The first to hold took the nodes of the youngest pods.
    assert world.delete("on-w", "on-x").run().nodes_of("a0", "b0") == [None, "w"]


def test_a_hold_stops_keeping_out_a_guaranteed_pod_once_its_gang_would_borrow():
    policy = """
        queue a { guarantee cpu 4 }
        queue b { guarantee cpu 4 }
        policy t { queue by pod.namespace }
    """
    other = pod("other", "2", namespace="b", node="n")
    world = World(node("n"), node("m", cpu="1"), other, policy=policy)
    world.add(*(pod(f"big{i}", "2", namespace="a", labels=gang("big", 2)) for i in range(2)))
    world.run().wait(60).add(pod("small", "2", namespace="b"))
    assert world.run().node_of("b/small") is None
    world.add(pod("urgent", "1", namespace="a", priority=5, node="m"))
    assert world.run().node_of("b/small") == "n"
