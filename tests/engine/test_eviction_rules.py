"""`protect`, `evict` and `filter ... wait`."""

from tests.support.objects import gang, node, pod
from tests.support.world import World

YOUNG = "policy t { protect fresh: pod.runtime < 10min }"
LABELLED = 'policy t { protect has(pod.labels["keep"]) }'
BY_LABEL = 'policy t { evict number(pod.labels["loss"]) }'


def urgent(cpu="4"):
    return pod("urgent", cpu, priority=9)


def test_a_young_pod_is_spared_until_its_protection_ends(attempts):
    world = World(node("n"), pod("low", "4"), policy=YOUNG).run().add(urgent()).run()
    assert "only victims that cannot be evicted" in world.waits["urgent"].message
    attempts.clear()
    assert (world.wait(200).evicted, attempts) == ([], [])
    assert world.wait(399).evicted == []
    assert world.now < world.engine.next_deadline() <= world.now + 1
    assert world.wait(2).evicted == ["low"]


def test_a_protection_that_an_edit_ends_wakes_the_preemptor():
    world = World(
        node("n"), pod("low", "4", node="n", labels={"keep": ""}), urgent(), policy=LABELLED
    ).run()
    assert world.evicted == []
    assert world.update("low", metadata={"labels": {}}).run().evicted == ["low"]


def test_a_protected_member_keeps_its_gang_from_being_broken():
    members = [
        pod("a", "4", node="n", labels=gang("g", 2)),
        pod("b", "1", node="m", labels=gang("g", 2) | {"keep": ""}),
    ]
    world = World(node("n"), node("m", cpu="1"), *members, urgent(), policy=LABELLED).run()
    assert world.evicted == []
    assert sorted(world.update("b", metadata={"labels": gang("g", 2)}).run().evicted) == ["a", "b"]


def test_the_highest_value_goes_first_within_a_node_and_between_nodes():
    def low(name, loss, on, cpu, **fields):
        return pod(name, cpu, node=on, labels={"loss": str(loss)}, **fields)

    within = [low(f"p{loss}", loss, "n", "1") for loss in (2, 7, 1, 5)]
    assert World(node("n"), *within, urgent("1"), policy=BY_LABEL).run().evicted == ["p7"]
    between = [low("x", 1, "a", "4"), low("y", 5, "b", "4"), low("z", 9, "c", "4", priority=1)]
    assert World(*map(node, "abc"), *between, urgent(), policy=BY_LABEL).run().evicted == ["y"]


def test_among_equal_victims_a_daemon_sets_pod_goes_last():
    for daemon in "xy":
        running = {name: pod(name, "2", node="n") for name in "xy"}
        running[daemon]["metadata"]["ownerReferences"] = [
            {"kind": "DaemonSet", "name": "d", "controller": True}
        ]
        assert World(node("n"), *running.values(), urgent("2")).run().evicted == [
            *"xy".replace(daemon, "")
        ]


def test_nobody_is_evicted_to_make_a_waiting_filter_pass():
    def evicted(word, cpu):
        policy = f'policy t {{ filter count(p in node.pods if has(p.labels["busy"])) < 1 {word} }}'
        running = pod("low", cpu, node="n", labels={"busy": ""})
        return World(node("n"), running, urgent("1"), policy=policy).run().evicted

    assert evicted("", "1") == ["low"]
    assert evicted("wait", "1") == evicted("wait", "4") == []
