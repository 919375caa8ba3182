"""A preemptor whose filters read a node's pods keeps those that it would evict off that node."""

import pytest

from tests.support.objects import gang, node, pod
from tests.support.world import World

CLOSED = "1 node(s) were being cleared for a preemptor"
COUNTING = 'count(p in node.pods if p.labels["solo"] != "yes") == 0'


def policy(condition):
    return f'policy solo when pod.labels["solo"] == "yes" {{ filter {condition} }}'


def preemptors(count, labels=()):
    labels = {"solo": "yes", **dict(labels)}
    return [pod(f"solo{i}", 1, priority=10, labels=labels) for i in range(count)]


def half_cleared(condition, arriving, backlog):
    """The first of two victims has left."""
    running = [pod(name, 4, node="a") for name in ("v0", "v1")]
    world = World(node("a", cpu=8), *running, *backlog, policy=policy(condition))
    world.run()
    world.add(*arriving).run()
    assert sorted(world.evicted) == ["v0", "v1"]
    world.delete("v0").wait(2)
    return world


@pytest.mark.parametrize("condition", [COUNTING, "node.free.cpu >= 7"])
@pytest.mark.parametrize("arriving", [preemptors(1), preemptors(2, gang("g", 2))])
@pytest.mark.parametrize("in_gangs", [False, True])
def test_a_backlog_does_not_refill_the_node_and_gets_the_spare_room_later(
    condition, arriving, in_gangs
):
    backlog = [
        pod(f"b{i}", 1, labels=gang(f"b{i // 2}", 2) if in_gangs else {}) for i in range(200)
    ]
    world = half_cleared(condition, arriving, backlog)
    assert world.bind_order == []
    assert CLOSED in world.waits["b0"].message

    world.delete("v1").wait(2)
    assert sorted(world.evicted) == ["v0", "v1"]
    assert world.bind_order[: len(arriving)] == [each["metadata"]["name"] for each in arriving]
    assert len(world.bind_order) == (7 if in_gangs and len(arriving) == 1 else 8)


def test_the_node_opens_when_the_preemptor_is_deleted():
    world = half_cleared(COUNTING, preemptors(1), [pod("small", 1)])
    world.delete("solo0").wait(2)
    assert world.bind_order == ["small"]


def test_the_node_opens_when_the_preemptor_is_bound_with_no_room_freed():
    world = half_cleared(COUNTING, preemptors(1), [pod("small", 1)])
    world.update("v1", metadata={"labels": {"solo": "yes"}}).wait(2)
    assert world.bind_order == ["solo0", "small"]


def test_equal_preemptors_share_the_victims():
    running = [pod(f"v-{name}", 8, node=name) for name in "ab"]
    world = World(node("a", cpu=8), node("b", cpu=8), *running, policy=policy(COUNTING))
    world.add(*preemptors(4)).run()
    assert len(world.evicted) == 1


def test_a_filter_on_the_node_alone_leaves_the_spare_room_open():
    running = [pod(name, 4, node="a") for name in ("v0", "v1")]
    world = World(node("a", cpu=8), *running, pod("small", 1), policy=policy('node.name == "a"'))
    world.add(pod("solo", 5, priority=10, labels={"solo": "yes"})).run()
    world.delete("v0").add(pod("tiny", 0)).wait(2)
    assert world.bind_order == ["tiny"]


def rack_half_cleared(condition):
    racks = {"a": "r", "b": "r", "c": "other"}
    nodes = [node(name, labels={"rack": rack}) for name, rack in racks.items()]
    running = [pod(name, 1, node="a") for name in ("v0", "v1")]
    running.append(pod("stays", 4, node="c", priority=100))
    world = World(*nodes, *running, *preemptors(1), policy=policy(condition)).run()
    assert sorted(world.evicted) == ["v0", "v1"]
    return world.delete("v0").add(pod("again", 1)).wait(2)


IN_RACK = COUNTING.replace("node.pods", 'domain("rack").pods')


@pytest.mark.parametrize("condition", [IN_RACK, 'domain("rack").free.cpu >= 8'])
def test_a_victim_does_not_return_to_another_node_of_the_domain_that_the_filter_reads(condition):
    world = rack_half_cleared(condition)
    assert world.bind_order == []
    assert world.delete("v1").wait(2).bind_order == ["solo0", "again"]
    assert len(world.evicted) == 2


def test_a_domain_stays_open_to_pods_that_the_filter_does_not_count_and_other_domains_to_all():
    heavy = IN_RACK.replace('p.labels["solo"] != "yes"', "p.requests.cpu >= 1")
    world = rack_half_cleared(f'{heavy} and node.name != "d"')
    world.add(pod("light", "100m"), node("d", labels={"rack": "new"}, cpu=1)).run()
    assert world.nodes_of("again", "light") == ["d", "b"]


def test_a_domain_opens_when_the_preemptor_is_deleted_though_its_own_node_is_full():
    world = rack_half_cleared(IN_RACK).add(pod("wide", 4)).delete("again").run()
    assert world.bind_order == []
    assert world.delete("solo0").run().bind_order == ["wide"]
