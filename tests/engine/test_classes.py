"""Jobs share a failure only if it is true of them all, and each of them hears of it."""

from tests.support.constraints import near, term, zoned
from tests.support.objects import gang, pod
from tests.support.world import World


def test_gangs_that_differ_in_a_label_that_a_sibling_selects_do_not_fail_together():
    def pair(name, app):
        return (
            pod(f"{name}-leader", 1, labels=gang(name, 2), affinity=near(term("worker"))),
            pod(f"{name}-worker", 1, labels=gang(name, 2) | {"app": app}),
        )

    world = World(zoned("a1", cpu=2), *pair("bad", "other"), *pair("good", "worker")).run()
    assert world.nodes_of("bad-leader", "good-leader") == [None, "a1"]
