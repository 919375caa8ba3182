"""A claim of several pods counts once, and is reclaimed with all of them or not at all."""

import pytest

from tests.engine.test_gpu_counts import TEAMS, held, team
from tests.support.devices import claim, claimant, device_class, gpus, resource_slice, using, wanted
from tests.support.objects import gang, node, pod
from tests.support.world import World


def site(queues, count=2, rules="", **spec):
    """Its GPUs are on node a, unless `spec` says who can reach them."""
    devices = resource_slice(None if spec else "a", gpus(count), name="gpus", **spec)
    nodes = (node(name, labels={"name": name}) for name in "ab")
    return World(*nodes, device_class(), devices, policy=f"{queues}\n{TEAMS}{rules}")


def sharing(world, count=2, name="shared", **pods):
    world.add(claim(name, wanted(count=count)))
    for pod_name, fields in pods.items():
        world.add(pod(pod_name, **using(name), **fields)).run()
        assert world.node_of(pod_name)
    return world


def reclaim(world, *requests, **fields):
    """The victims. If there are any, the pod must then start."""
    world.add(*claimant("owner", *requests, **team("lender"), **fields)).run()
    if victims := sorted(world.evicted):
        assert world.delete(*victims).release_claims().run().node_of("owner")
        assert sorted(world.evicted) == victims
    return victims


LENDING = """queue lender { guarantee gpu 1 }
queue a { guarantee gpu 1, cpu 8 }
queue b { guarantee cpu 8 }"""


@pytest.mark.parametrize("second", "ab")
def test_a_pod_that_its_cores_cover_does_not_keep_a_borrowed_claim(second):
    world = sharing(site(LENDING), p=team("a") | {"cpu": 1}, q=team(second) | {"cpu": 1})
    assert not world.engine.cluster.placed(world.uid("q")).standing.borrowing
    assert reclaim(world) == ["p", "q"]


def test_a_covered_guest_is_not_evicted_for_anything_but_the_claim():
    world = sharing(site(LENDING, 3), p=team("a") | {"cpu": "100m"}, q=team("b") | {"cpu": 2})
    cores = int(world.engine.cluster.nodes.get("a").allocatable["cpu"] / 1000)
    assert reclaim(world, cpu=cores - 1) == []


def test_a_covered_claim_is_not_reclaimed():
    assert reclaim(sharing(site(LENDING, 1), 1, p=team("a"), q=team("b"))) == []


def test_pods_on_several_nodes_go_together():
    on = {name: team("a") | {"nodeSelector": {"name": name}} for name in "ab"}
    assert reclaim(sharing(site(LENDING, allNodes=True), p=on["a"], q=on["b"])) == ["p", "q"]


def test_a_guest_takes_its_gang_with_it():
    member = team("a", **gang("g", 2))
    world = sharing(site(LENDING), p=team("a"))
    world.add(pod("q", **using("shared"), **member), pod("r", **member)).run()
    assert reclaim(world) == ["p", "q", "r"]


@pytest.mark.parametrize("protected", "pq")
def test_one_protected_pod_keeps_them_all_until_its_protection_ends(protected):
    rule = f'policy young {{ protect young: pod.name == "{protected}" and pod.runtime < 10min }}'
    world = sharing(site(LENDING, rules=rule), p=team("a"), q=team("a"))
    assert reclaim(world) == []
    assert sorted(world.wait(700).evicted) == ["p", "q"]


def test_a_guest_of_another_scheduler_with_a_higher_priority_keeps_them_all():
    world = sharing(site(LENDING), p=team("a"))
    world.add(pod("q", **using("shared"), node="a", scheduler="other", priority=5)).run()
    assert reclaim(world) == []


def test_the_work_of_every_pod_counts():
    world = site("queue lender { guarantee gpu 1 }\nqueue a {}")
    small = team("a") | {"cpu": "100m"}
    sharing(world, 1, "one", p=small, q=team("a") | {"cpu": 2})
    sharing(world, 1, "two", r=small, s=small)
    assert reclaim(world.wait(3600)) == ["r", "s"]


def test_the_charge_passes_on_as_soon_as_the_payer_terminates():
    queues = "queue lender { guarantee gpu 1 }\nqueue a {}\nqueue b { guarantee gpu 1 }"
    world = sharing(site(queues, 1), 1, p=team("a"), q=team("b"))
    assert (held(world, "a"), held(world, "b")) == (1, 0)
    world.terminate("p").run()
    assert (held(world, "a"), held(world, "b")) == (0, 1)
    assert reclaim(world) == []


def test_a_waiting_pod_does_not_inherit_a_claim_past_its_limit():
    world = sharing(site("queue a {}\nqueue b { limit gpu 0 }"), p=team("a"))
    world.add(pod("q", **using("shared"), **team("b"), nodeSelector={"late": "yes"})).run()
    world.terminate("p").run().add(node("a", labels={"late": "yes"})).run()
    assert "limit of 0 gpu" in world.waits["q"].message


@pytest.mark.parametrize(("priority", "victims"), [(0, ["p", "q"]), (9, [])])
def test_a_limit_displaces_all_of_a_claims_pods_or_none(priority, victims):
    own = team("lender")
    world = site("queue lender { limit gpu 1 }")
    sharing(world, 1, p=own, q=own | {"priority": priority})
    assert reclaim(world, priority=5) == victims


def test_a_gang_counts_its_claim_once_for_its_limit_and_its_guarantee():
    world = site("queue lender { guarantee gpu 1  limit gpu 1 }\nqueue a {}", 1)
    world.add(*claimant("borrower", **team("a")), claim("shared")).run()
    world.add(
        *(pod(f"m{i}", **using("shared"), **team("lender", **gang("g", 3))) for i in range(3))
    )
    assert world.run().evicted == ["borrower"]
    assert world.delete("borrower").release_claims().run().nodes_of("m0", "m1", "m2") == ["a"] * 3
    assert held(world, "lender") == 1


@pytest.mark.parametrize(("limit", "joins"), [(1, False), (2, True)])
def test_a_guest_needs_room_in_its_limit_for_what_it_may_inherit(limit, joins):
    world = sharing(site(f"queue a {{}}\nqueue b {{ limit gpu {limit} }}"), p=team("a"))
    world.add(pod("q", **using("shared"), **team("b"))).run()
    assert (bool(world.node_of("q")), held(world, "b")) == (joins, 0)
    assert joins or "limit of 1 gpu" in world.waits["q"].message


def test_a_guest_joins_once_its_queue_has_room():
    world = sharing(site("queue a {}\nqueue b { limit gpu 1 }"), 1, p=team("a"))
    world.add(*claimant("own", **team("b"))).run()
    assert not world.add(pod("q", **using("shared"), **team("b"))).run().node_of("q")
    assert world.delete("own").release_claims().run().node_of("q")


@pytest.mark.parametrize("spec", [{}, {"allNodes": True}])
def test_waiting_pods_want_their_claim_once(spec):
    world = site("reclaim fairShare\nqueue a {}", 8, **spec).add(claim("shared", wanted(count=2)))
    stuck = using("shared") | team("a") | {"nodeSelector": {"late": "yes"}}
    world.add(*(pod(name, **stuck) for name in "pqr")).run()
    assert world.engine.cluster.queues.share("a", "gpu") == 2
    assert world.delete("p").run().engine.cluster.queues.share("a", "gpu") == 2


def test_gpus_that_span_hosts_are_shared_out_in_the_pools_that_reach_them():
    queues = 'pool x when node.name == "a"\nreclaim fairShare\nqueue lender {}\nqueue a {}'
    world = site(queues, allNodes=True)
    world.add(*claimant("p", **team("a")), *claimant("q", **team("a"))).run()
    assert world.engine.cluster.queues.share("a", "gpu in x") == 2
    assert len(reclaim(world)) == 1
