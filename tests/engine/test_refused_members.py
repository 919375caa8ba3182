"""A gang of which one member's bind is always refused."""

from tests.engine.test_lasting_failures import refuses_d, released, settle, team
from tests.support.objects import gang, node, pod
from tests.support.world import World


def refused_once(*others):
    world = World(node("n", cpu="2"), *team(*"ad", minimum=2), *others).run(confirm=False)
    world.confirm("a", "n", {}).engine.forget(world.uid("d"), "denied")
    return world


def test_a_spare_that_does_not_fit_does_not_cut_the_back_off_short():
    world = refused_once(pod("spare", "9", labels=gang("g", 2)))
    assert world.run().bind_order == []
    assert world.wait(1).bind_order == ["d"]


def test_a_spare_takes_its_place():
    assert refused_once(*team("spare", minimum=2)).run().wait(1).bind_order == ["spare"]


def test_a_successor_releases_it_whichever_members_carry_the_note():
    world = World(node("n", cpu="8"), *team(*"abcd"), release_after=300)
    settle(world, lambda name, node: name in "ad")
    settle(world, refuses_d, 20)
    assert world.nodes_of(*"abcd") == ["n", "n", "n", None]
    successor = World(node("n", cpu="8"), *world.pods.values(), release_after=300)
    assert released(settle(successor, refuses_d, 320)) == [["a", "b", "c"]]


def test_a_refused_spare_is_tried_at_once_when_its_gang_comes_to_need_it():
    world = World(node("n", cpu="3"), *team(*"abd", minimum=2)).run(confirm=False)
    world.confirm("a", "n", {}).confirm("b", "n", {}).engine.forget(world.uid("d"), "denied")
    assert world.add(pod("stranger", "2")).run().bind_order == []

    assert world.delete("b").run().bind_order == ["d"]
