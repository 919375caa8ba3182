"""Queues and pools while nodes, bundles and names come and go, and with devices."""

import gc

import pytest

from policysched._engine import Fault
from policysched._engine.state import reach
from policysched._engine.state.quota.cover import Cover
from policysched._model import Branch, FrozenMap
from tests.engine.test_covers import job, jobs
from tests.engine.test_devices import cluster
from tests.engine.test_pools import POOLS, site
from tests.engine.test_queues import borrowing, queues
from tests.support.devices import claimant, gpus, wanted
from tests.support.objects import gang, manifest, node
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


def count_covers():
    gc.collect()
    return sum(isinstance(each, Cover) for each in gc.get_objects())


@pytest.mark.parametrize("is_leader", [True, False])
@pytest.mark.parametrize("place", [{}, {"node": "n"}])
def test_queues_that_come_and_go_leave_no_cover_behind(is_leader, place):
    declarations = {"top": "guarantee gpu 4", '"*"': "parent top guarantee gpu 1"}
    world = World(node("n", gpu=1), policy=queues(**declarations))
    before = count_covers()

    def tick():
        world.engine.advance(world.now)
        if is_leader:
            world.run()

    for number in range(20):
        team = {"team": f"t{number}"}
        world.add(job("waits", 2, team), job("other", 2, team, **place))
        tick()
        world.delete("waits", "other")
        tick()
    assert count_covers() - before <= 3


def test_reloads_leave_no_cover_behind():
    pods = job("b1", 1, node="n"), job("b2", 1, node="n"), job("b3", 1, node="n"), job("a1", 1)
    world, before = World(node("n", gpu=3), *pods, job("b4", 1)), count_covers()
    for weight in range(1, 20):
        declarations = {"a": f"guarantee gpu 1 weight {weight}", "b": "guarantee gpu 1"}
        world.engine.set_bundle(bundle_of(queues(**declarations)))
        world.run()
    assert len(world.evicted) == 1
    assert count_covers() - before <= 2


def test_a_walk_is_linear_in_the_sizes_of_the_jobs_behind_one_that_does_not_fit():
    class Size(int):
        comparisons = 0

        def __gt__(self, other):
            Size.comparisons += 1
            return int(self) > other

    cover = Cover("q", Branch(), {"memory": 10**6}, is_share=False)
    for start, size in enumerate([10**7, *range(1, 201)]):
        cover.put(start, (0, 0), (start,), FrozenMap(memory=Size(size)))
    assert sum(map(cover.has, cover.walk())) == 200
    assert 200 <= Size.comparisons < 1000


def test_a_gang_is_tried_in_the_pools_that_are_open_to_it_only_as_a_borrower():
    rules = """
    policy covered when not pod.borrowing { filter node.pool == "new" }
    policy lent when pod.borrowing { filter node.pool == "old" }
    """
    world = site(*jobs("a", 2, labels=gang("g", 2)), a="")
    world.engine.set_bundle(bundle_of(POOLS + queues(a="") + rules))
    assert world.run().nodes_of("a0", "a1") == ["old-0", "old-0"]


def test_demand_follows_a_reloaded_filter_to_its_pool():
    world = site(*jobs("a", 8), rules='filter node.pool == "new"', a="").run()
    world.engine.set_bundle(bundle_of(POOLS + queues('filter node.pool == "old"', a="")))
    shares = world.engine.fair_shares()["a"]
    assert (shares.get("gpu in new"), shares.get("gpu in old")) == (None, 4)


@pytest.mark.parametrize("labels", [{}, gang("g", 2)])
@pytest.mark.parametrize("name", ["old-0", "new-0"])
def test_a_job_that_may_not_borrow_starts_once_its_pool_has_a_node(labels, name):
    pods, rules = jobs("a", 2, labels=labels), "filter not pod.borrowing"
    world = site(*pods, nodes=["new-0"], rules=rules, a="guarantee gpu 4 in old").run()
    assert world.bind_order == []
    world.add(node(name, gpu=4, labels={"model": "old"})).run()
    assert world.nodes_of("a0", "a1") == [name, name]


def test_a_job_reclaims_a_node_that_is_relabelled_into_its_pool():
    pods = job("b1", 4, node="new-0"), job("a1", 4)
    world = site(*pods, nodes=["new-0"], a="guarantee gpu 4 in old", b="").run()
    assert world.add(node("new-0", gpu=4, labels={"model": "old"})).run().evicted == ["b1"]


def test_the_pools_of_many_selectors_are_not_worked_out_again_for_each_new_pod(monkeypatch):
    pinned = [job(f"a{i}", 1, nodeSelector={"host": f"h{i}"}) for i in range(600)]
    world = site(*pinned, a="", b="")
    world.engine.fair_shares()
    asked, passing = [], reach.passing
    monkeypatch.setattr(reach, "passing", lambda *given: asked.append(given) or passing(*given))
    world.add(job("b1", 1)).engine.fair_shares()
    assert len(asked) == 1


def two_or_one(name, **fields):
    return claimant(name, [wanted(count=2), wanted(count=1)], labels={"team": name[0]}, **fields)


def test_a_choice_of_devices_leaves_the_room_that_another_queue_keeps():
    world = cluster(queues(a="", b="guarantee gpu 1 keep gpu 1"), n=gpus(2))
    assert len(world.add(*two_or_one("a1")).run().devices_of("a1")) == 1


def test_a_job_that_reclaims_takes_only_the_devices_that_its_guarantee_pays_for():
    world = cluster(queues(a="guarantee gpu 1", b="guarantee gpu 1"), n=gpus(2))
    assert len(world.add(*two_or_one("a1")).run().devices_of("a1")) == 2
    assert world.add(*two_or_one("b1")).run().evicted == ["a1"]
    world.delete("a1").release_claims().add(*two_or_one("a2")).run()
    assert [len(world.devices_of(name)) for name in ("a2", "b1")] == [1, 1]
    assert (world.evicted, borrowing(world)) == (["a1"], [])


@pytest.mark.parametrize(("priority", "evicted"), [(0, []), (1, ["a1"])])
def test_devices_beyond_a_guarantee_are_taken_only_by_priority(priority, evicted):
    world = cluster(queues(a="", b="guarantee gpu 1"), n=gpus(2), small=gpus(1))
    on_n = {"nodeSelector": {"kubernetes.io/hostname": "n"}}
    world.add(*claimant("a1", wanted(count="All"), labels={"team": "a"}, **on_n)).run()
    second = claimant("b1", wanted(count="All"), labels={"team": "b"}, priority=priority, **on_n)
    assert world.add(*second).run().evicted == evicted
    assert world.delete("a1").release_claims().run().node_of("b1") == "n"


def test_a_filter_that_raises_for_one_pod_does_not_stop_the_dividing_of_shares(monkeypatch):
    def passing(attempt, filters, real=reach.passing):
        if attempt.pod.name == "a1":
            raise ValueError("a fault")
        return real(attempt, filters)

    monkeypatch.setattr(reach, "passing", passing)
    world = site(job("a1", 1, nodeSelector={"model": "new"}), job("b1", 1), a="", b="")
    assert world.engine.fair_shares()["b"]["gpu in old"] == 1
    decisions = [each for step in iter(world.engine.step, None) for each in step]
    assert {each.pod.name for each in decisions if isinstance(each, Fault)} == {"a1"}
    assert world.engine.cluster.placed(world.uid("b1"))


@pytest.mark.parametrize(
    "pools", ["", 'pool p when node.name == "n" pool q when node.name == "m"\n']
)
def test_a_group_that_is_not_preemptible_does_not_borrow_by_its_choice_of_devices(pools):
    guarantee = "guarantee gpu 1 in p, gpu 1 in q" if pools else "guarantee gpu 1"
    spec = {"minMember": 1, "preemptibility": "non-preemptible"}
    group = manifest("scheduling.run.ai/v2alpha2", "PodGroup", "g", namespace="default", spec=spec)
    world = cluster(pools + queues(a=guarantee), n=gpus(2), m=gpus(2))
    world.add(group, *two_or_one("a1", annotations={"pod-group-name": "g"})).run()
    assert (len(world.devices_of("a1")), borrowing(world)) == (1, [])
