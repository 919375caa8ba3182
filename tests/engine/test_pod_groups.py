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
    ("field", "value", "inside"),
    [
        ("networkTopology", {"mode": "hard", "highestTierAllowed": 1}, ".highestTierAllowed"),
        ("networkTopology", {"highestTierAllowed": 0}, ".highestTierAllowed"),
        (
            "subGroupPolicy",
            [{"name": "shard", "networkTopology": {"highestTierAllowed": 1}}],
            ".networkTopology.highestTierAllowed",
        ),
        ("subGroupPolicy", [{"name": "shard", "notYetInvented": True}], ".notYetInvented"),
        ("schedulingConstraints", {"topology": [{"key": "a", "spread": 2}]}, ".topology.spread"),
        ("schedulingConstraints", {"topology": [{"key": "a"}] * 2}, ".topology with several keys"),
        ("notYetInvented", True, ""),
    ],
)
def test_a_field_that_may_constrain_placement_stops_the_gang_until_it_goes(field, value, inside):
    world = World(node("n"), group(minMember=2, **{field: value}), *task("worker", 2)).run()
    assert world.bind_order == []
    assert world.waits["worker0"].message.endswith(f"spec.{field}{inside}, which is not supported")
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
    assert (
        "3 are needed and 2 would fit. Task 'master' needs 1 of them."
        in world.waits["worker0"].message
    )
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


ONE_EACH = {"minMember": 2, "minTaskMember": {"chief": 1, "worker": 1}}


def test_a_job_starts_once_each_role_has_its_minimum():
    members = [*task("worker", 6), *task("chief", 1)]
    world = World(node("n", cpu="3"), group(**ONE_EACH), *members).run()
    assert sorted(world.bind_order) == ["chief0", "worker0", "worker1"]


def test_a_gang_with_enough_members_and_no_chief_is_repaired_before_it_grows():
    workers = [*task("worker", 3, node="n"), task("worker", 4)[3]]
    world = World(node("n"), group(**ONE_EACH), *workers, pod("rival", "1"), *task("chief", 1))
    assert world.run().bind_order == ["chief0"]


def test_a_job_with_roles_evicts_only_for_its_minimum():
    fillers = [pod(f"low{i}", "1", node="n") for i in range(2)]
    kept = pod("kept", "2", node="n", priority=9)
    members = [*task("worker", 4, priority=5), *task("chief", 1, priority=5)]
    world = World(node("n"), group(**ONE_EACH), *fillers, kept, *members).run()
    assert sorted(world.delete(*world.evicted).run().bind_order) == ["chief0", "worker0"]


@pytest.mark.parametrize("chief_priority", [-1, 0, 1])
@pytest.mark.parametrize(("cores", "left"), [(1, 3), (2, 2), (3, 0)])
def test_a_victim_loses_the_members_that_its_roles_can_spare(cores, left, chief_priority):
    running = [*task("chief", 1, node="n", priority=chief_priority), *task("worker", 3, node="n")]
    world = World(node("n"), group(**ONE_EACH), *running, pod("urgent", cores, priority=9)).run()
    assert len(world.evicted) == 4 - left
    assert ("chief0" in world.evicted) == (left == 0)


def test_a_preemptor_takes_a_spare_worker_before_a_chief_on_another_node():
    nodes = [node("a", cpu="1"), node("b", cpu="2")]
    running = [*task("chief", 1, node="a"), *task("worker", 2, node="b")]
    world = World(*nodes, group(**ONE_EACH), *running, pod("urgent", "1", priority=9)).run()
    assert [name[:-1] for name in world.evicted] == ["worker"]


def test_a_queue_counts_the_chief_in_the_minimum_and_not_a_second_worker():
    policy = 'queue q { limit gpu 1 } policy t { queue by "q" }'
    members = [*task("worker", 3, gpu=1), *task("chief", 1)]
    world = World(node("n", gpu=4), group(**ONE_EACH), *members, policy=policy).run()
    assert sorted(world.bind_order) == ["chief0", "worker0"]


def test_a_young_chief_is_guaranteed_ahead_of_older_spare_workers():
    policy = 'queue q { guarantee cpu 2 } policy t { queue by "q" }'
    running = [*task("worker", 3, node="n"), *task("chief", 1, node="n")]
    world = World(node("n"), group(**ONE_EACH), *running, policy=policy).run()
    placed = {name: world.engine.cluster.placed(world.uid(name)) for name in world.pods}
    assert [name for name, each in placed.items() if each.standing.borrowing] == [
        "worker1",
        "worker2",
    ]


def racked(**cores):
    return [node(name, cpu=cpu, labels={"rack": name[0]}) for name, cpu in cores.items()]


@pytest.mark.parametrize(
    "asks",
    [
        {"schedulingConstraints": {"topology": [{"key": "rack"}]}},
        {"networkTopology": {"mode": "hard", "highestTierName": "rack"}},
    ],
)
@pytest.mark.parametrize("policy", ["", 'policy t { gang within "zone", "*" }'])
def test_a_pod_group_that_comes_after_its_pods_keeps_them_in_one_domain(asks, policy):
    world = World(*racked(a1=2, b1=1, b2=1, b3=1), *task("worker", 3), policy=policy).run()
    assert len(world.add(group(minMember=3, **asks)).run().bind_order) == 3
    assert {world.node_of(name)[0] for name in world.pods} == {"b"}


def test_a_domain_that_a_policy_rules_out_stops_the_gang():
    asks = group(minMember=2, schedulingConstraints={"topology": [{"key": "rack"}]})
    world = World(*racked(a1=2), asks, *task("worker", 2), policy='policy t { gang within "zone" }')
    assert world.run().waits["worker0"].message.endswith("one rack, and a policy for one zone")


def test_the_partitions_of_a_volcano_job_start_whole_and_each_in_one_domain():
    partitions = {
        "name": "worker",
        "subGroupSize": 2,
        "labelSelector": {"matchLabels": {"task": "worker"}},
        "matchLabelKeys": ["partition"],
        "networkTopology": {"mode": "hard", "highestTierName": "rack"},
    }
    workers = task("worker", 4)
    for index, each in enumerate(workers):
        each["metadata"]["labels"] = {"task": "worker", "partition": str(index % 2)}
    asks = group(minMember=2, subGroupPolicy=[partitions])
    world = World(*racked(a1=1, a2=1, b1=3, c1=1), asks, *workers[:3]).run()
    assert world.waits["worker0"].message.endswith("has 3 of its 4 members")
    racks = [name[0] for name in world.add(workers[3]).run().nodes_of(*world.pods)]
    assert racks in (list("abab"), list("baba"))
