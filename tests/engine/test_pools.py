"""Pools: a job is charged where it lands, and may stand differently in each."""

from tests.engine.test_covers import job, jobs
from tests.engine.test_queues import borrowing, queues, settled
from tests.support.objects import gang, node, pod
from tests.support.world import World

POOLS = "".join(f'pool {name} when node.labels["model"] == "{name}"\n' for name in ("new", "old"))


def site(*pods, rules="", nodes=("new-0", "old-0"), gpu=4, **declarations):
    made = [node(name, gpu=gpu, labels={"model": name.partition("-")[0]}) for name in nodes]
    return World(
        *made, *pods, policy=POOLS + (queues(rules, **declarations) if declarations else "")
    )


def test_a_job_takes_free_room_where_it_is_covered_unless_a_rule_prefers_another_pool():
    assert site(job("a1", 4), a="guarantee gpu 4 in old").run().node_of("a1") == "old-0"
    world = site(job("a1", 4), rules='prefer node.pool == "new"', a="guarantee gpu 4 in old")
    assert (borrowing(world), world.node_of("a1")) == (["a1"], "new-0")


def test_free_room_in_any_pool_comes_before_evicting():
    world = site(job("b1", 4, node="new-0"), job("a1", 4), a="guarantee gpu 4 in new", b="").run()
    assert (world.evicted, world.node_of("a1"), borrowing(world)) == ([], "old-0", ["a1", "b1"])


def test_a_job_reclaims_only_in_the_pool_of_its_guarantee():
    running = job("b-young", 4, node="new-0", ran=1), job("b-old", 4, node="old-0", ran=9000)
    world = settled(site(*running, *jobs("a", 2, 4), a="guarantee gpu 4 in old", b=""))
    assert (world.evicted, world.nodes_of("a0", "a1")) == (["b-old"], ["old-0", None])


def test_a_job_does_not_borrow_the_room_that_a_waiting_job_would_take_from_it():
    only_old = {"nodeSelector": {"model": "old"}}
    pods = job("c1", 4, node="new-0"), job("a1", 4, priority=1), job("b1", 4, **only_old)
    world = site(*pods, a="guarantee gpu 4 in new", b="guarantee gpu 4 in old", c="").run()
    assert (world.bind_order, world.evicted) == (["b1"], ["c1"])


def test_a_limit_in_one_pool_leaves_the_others_open():
    world = site(*jobs("a", 8), a="limit gpu 1 in new").run()
    assert sorted(filter(None, world.nodes_of(*world.pods))) == ["new-0", *["old-0"] * 4]
    wait = world.waits["a7"]
    assert wait.reason == "Unschedulable"
    counts = "1 Insufficient nvidia.com/gpu, 1 queue a has 1 of its limit of 1 gpu in new"
    assert wait.message.startswith(f"0/2 nodes are available: {counts}")


def test_a_job_at_the_limit_of_the_only_pool_that_it_may_use_asks_for_no_node():
    world = site(*jobs("a", 2, nodeSelector={"model": "new"}), a="limit gpu 1 in new").run()
    assert world.waits["a1"].reason == "RefusedByPolicy"
    assert world.waits["a1"].message.startswith("0/2 nodes are available: queue a has 1 of its")
    assert world.delete("a0").run().node_of("a1") == "new-0"


def test_a_gang_stays_in_one_pool_but_its_launcher_need_not():
    workers = [pod(f"w{i}", gpu=4, labels=gang("g", 3)) for i in range(2)]
    launcher = pod("launcher", labels=gang("g", 3), nodeSelector={"model": "cpu"})
    world = site(*workers, launcher, nodes=("new-0", "old-0", "cpu-0")).run()
    assert world.bind_order == []
    assert "node(s) were in another pool than the gang" in world.waits["w0"].message
    world.add(node("old-1", gpu=4, labels={"model": "old"})).run()
    assert sorted(world.nodes_of("w0", "w1", "launcher")) == ["cpu-0", "old-0", "old-1"]
    assert world.add(pod("w2", gpu=4, labels=gang("g", 3))).run().node_of("w2") is None


def test_a_gang_reclaims_in_the_pool_where_it_costs_least():
    running = [
        job(f"b-{pool}{i}", 4, node=f"{pool}-{i}", ran=ran)
        for pool, ran in (("new", 9000), ("old", 60))
        for i in range(2)
    ]
    nodes = [f"{pool}-{i}" for pool in ("new", "old") for i in range(2)]
    world = site(
        *running, *jobs("a", 2, 4, labels=gang("g", 2)), nodes=nodes, a="guarantee gpu 8", b=""
    )
    assert sorted(settled(world).evicted) == ["b-old0", "b-old1"]


def test_a_pod_is_charged_anew_when_its_node_changes_pool():
    world = site(job("a1", 4, node="new-0"), a="guarantee gpu 4 in new")
    assert borrowing(world) == []
    assert borrowing(world.wait(10).add(node("new-0", gpu=4, labels={"model": "old"}))) == ["a1"]
    assert world.wait(20).engine.gpu_seconds() == {("a", "new"): 40, ("a", "old"): 80}


def test_fair_shares_go_by_pool():
    only_new = {"nodeSelector": {"model": "new"}}
    world = World(
        *(node(f"{name}-0", gpu=4, labels={"model": name}) for name in ("new", "old")),
        *jobs("a", 4, **only_new),
        policy=f"{POOLS}reclaim fairShare\n{queues(a='', b='')}",
    ).run()
    assert len(settled(world.add(*jobs("b", 4, **only_new))).evicted) == 2


def test_room_is_kept_only_in_its_pool():
    world = site(*jobs("b", 8), a="guarantee gpu 4 in new  keep gpu 3 in new", b="").run()
    assert sorted(filter(None, world.nodes_of(*world.pods))) == ["new-0", *["old-0"] * 4]
