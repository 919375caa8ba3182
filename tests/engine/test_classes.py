"""Jobs share a failure only if it is true of them all, and each of them hears of it."""

from tests.support.constraints import near, term, zoned
from tests.support.objects import gang, node, pod
from tests.support.world import World

EARLIER = {"creationTimestamp": "2026-01-01T00:00:00Z"}


def test_gangs_that_differ_in_a_label_that_a_sibling_selects_do_not_fail_together():
    def pair(name, app):
        return (
            pod(f"{name}-leader", 1, labels=gang(name, 2), affinity=near(term("worker"))),
            pod(f"{name}-worker", 1, labels=gang(name, 2) | {"app": app}),
        )

    world = World(zoned("a1", cpu=2), *pair("bad", "other"), *pair("good", "worker")).run()
    assert world.nodes_of("bad-leader", "good-leader") == [None, "a1"]


def test_a_pod_that_rejoins_a_class_after_a_refused_bind_hears_why_it_now_waits():
    world = World(node("n", cpu=1), pod("late", 1)).run(confirm=False)
    world.add(pod("early", 1) | {"metadata": {**pod("early")["metadata"], **EARLIER}}).run()
    world.add(pod("stranger", 1, node="n"))
    world.engine.forget(world.uid("late"), "denied")
    assert world.run().waits["late"].reason == "SchedulerError"
    assert world.add(pod("elsewhere", node="m")).wait(2).waits["late"].reason == "Unschedulable"
