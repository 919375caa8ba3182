"""What a PodGroup may ask for besides a minimum."""

import pytest

from tests.support.objects import manifest, node, pod
from tests.support.world import World

TASKS = {"master": 1, "worker": 2}


def group(**spec):
    return manifest(
        "scheduling.volcano.sh/v1beta1", "PodGroup", "g", namespace="default", spec=spec
    )


def task(name, count, cpu="1", **fields):
    marks = {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": name}
    return [pod(f"{name}{i}", cpu, annotations=marks, **fields) for i in range(count)]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("networkTopology", {"mode": "hard", "highestTierAllowed": 1}),
        ("networkTopology", {"highestTierAllowed": 1}),
        ("subGroupPolicy", [{"name": "shard", "subGroupSize": 2}]),
        ("schedulingConstraints", {"topology": [{"key": "rack"}]}),
        ("notYetInvented", True),
    ],
)
def test_a_field_that_may_constrain_placement_stops_the_gang_until_it_goes(field, value):
    world = World(node("n"), group(minMember=2, **{field: value}), *task("worker", 2)).run()
    assert world.bind_order == []
    assert world.waits["worker0"].message.endswith(f"sets spec.{field}, which is not supported")
    assert len(world.add(group(minMember=2)).run().bind_order) == 2


def test_fields_that_do_not_constrain_placement_are_ignored():
    ignored = {
        "minResources": {"cpu": "1000"},
        "queue": "research",
        "priorityClassName": "high",
        "scheduleTimeoutSeconds": 1,
        "networkTopology": {"mode": "soft"},
        "subGroupPolicy": [],
    }
    world = World(node("n"), group(minMember=2, **ignored), *task("worker", 2)).run()
    assert len(world.bind_order) == 2


def test_spare_workers_do_not_stand_in_for_a_master_that_does_not_exist():
    world = World(node("n"), group(minMember=3, minTaskMember=TASKS), *task("worker", 3)).run()
    assert world.bind_order == []
    assert world.waits["worker0"].message.endswith("task 'master' has 0 of its 1 members")
    assert len(world.add(*task("master", 1)).run().bind_order) == 4


def test_spare_workers_do_not_stand_in_for_a_master_that_does_not_fit():
    members = [*task("master", 1, cpu="8"), *task("worker", 3)]
    world = World(node("n"), group(minMember=3, minTaskMember=TASKS), *members).run()
    assert world.bind_order == []
    assert "4 members exist, 4 are needed" in world.waits["worker0"].message
    assert len(world.add(node("large", cpu="8")).run().bind_order) == 4


def test_once_every_task_has_its_minimum_further_members_go_one_by_one():
    running = [*task("master", 1, node="n"), *task("worker", 2, node="n")]
    later = task("worker", 5)[2:]
    world = World(node("n"), group(minMember=3, minTaskMember=TASKS), *running, *later).run()
    assert len(world.bind_order) == 1


def test_a_minimum_below_the_sum_of_the_tasks_overrides_them():
    world = World(node("n"), group(minMember=2, minTaskMember=TASKS), *task("worker", 2)).run()
    assert len(world.bind_order) == 2


def test_preemption_does_not_take_a_master_for_surplus():
    running = [*task("master", 1, cpu="2", node="a"), *task("worker", 3, node="b")]
    nodes = [node("a", cpu="2"), node("b")]
    world = World(*nodes, group(minMember=3, minTaskMember=TASKS), *running)
    urgent = pod("urgent", "2", priority=10, nodeSelector={"kubernetes.io/hostname": "a"})
    assert len(world.add(urgent).run().evicted) == 4
