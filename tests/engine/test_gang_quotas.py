"""A quota that the first member passes and the last does not."""

import pytest

from tests.support.objects import gang, node, pod
from tests.support.world import World

QUOTA = """policy team {
  filter quota: count(p in cluster.pods if p.namespace == pod.namespace) < 2
}"""


def full_cluster(*members):
    return World(
        node("n", cpu="2"),
        node("m", cpu="1"),
        pod("stranger", "2", node="n", namespace="other"),
        pod("mate", "1", node="m", priority=1),
        *members,
        policy=QUOTA,
    )


def member(name, cpu="1", priority=9):
    return pod(name, cpu, priority=priority, labels=gang("g", 2))


@pytest.mark.parametrize("spare", [[], [member("c", "500m")]], ids=["exact", "with a spare"])
def test_nobody_is_evicted_to_bring_a_gang_within_its_quota(spare):
    world = full_cluster(member("a"), member("b"), *spare).run()
    assert world.evicted == []
    assert world.delete("mate").run().evicted == ["other/stranger"]


def test_a_gang_over_its_quota_asks_for_no_node_and_holds_none_though_the_nodes_are_full():
    world = full_cluster(member("a", priority=0), member("b", priority=0)).run().wait(60)
    assert world.waits["a"].reason == "RefusedByPolicy"
    assert world.waits["a"].message.endswith("refused by filter team/quota.")
    assert world.delete("mate").run().waits["a"].reason == "Unschedulable"
