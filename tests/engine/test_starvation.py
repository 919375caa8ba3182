"""No job starves behind smaller ones, sleeps through its chance, or starts or evicts in vain."""

import math
import statistics
from collections import Counter

import pytest

import policysched
from policysched._engine import Cause, Evict
from policysched._engine.state.quota.applicants import Applicants
from policysched._engine.waiting import hold_line
from policysched._engine.waiting.offers.room import RoomIndex
from tests.engine.test_backfill import LIMITS, limited
from tests.engine.test_holds import busy, stream, team
from tests.engine.test_queues import job, queues
from tests.engine.test_victims import instant
from tests.support.audit import OversleptError
from tests.support.objects import gang, manifest, node, pod
from tests.support.world import START, World

HOUR = 3600


def test_a_stream_of_small_pods_cannot_keep_a_lone_large_pod_out():
    assert stream(World(*busy(*"xyz"), pod("big0", "4"), hold_after=10**9).run(), 100) is None
    assert 6 < stream(World(*busy(*"xyz"), pod("big0", "4")).run(), 100) < 25


def hours_behind_small_pods(world, small):
    """Every five minutes the oldest running small pod ends, and another comes."""
    for step in range(48):
        if world.node_of("big"):
            return step / 12
        if ended := next(filter(world.node_of, small), None):
            small.remove(ended)
            world.delete(ended)
        small.append(f"next{step}")
        world.add(pod(small[-1], "1")).run().wait(300)
    return math.inf


def test_a_lone_pod_holds_room_beside_a_lasting_pod_of_its_own_size():
    small = [f"x{i}" for i in range(4)]
    running = pod("service", "4", node="n"), *(pod(name, "1", node="n") for name in small)
    world = World(node("n", "8"), *running, pod("big", "4")).run()
    assert hours_behind_small_pods(world, small) < 0.75


def test_a_lone_pod_holds_room_once_smaller_pods_have_shared_out_a_large_ones():
    small = [f"x{i}" for i in range(4)]
    waiting = *(pod(name, "1") for name in small), pod("big", "4")
    world = World(node("n"), pod("r", "4", node="n"), *waiting).run()
    for _ in range(4):  # until the next plain retry is a day away
        world.wait(world.engine.next_deadline() - world.now)
    assert hours_behind_small_pods(world.delete("r").run(), small) < 0.75


def test_the_look_for_shared_out_room_takes_a_backlog_of_many_sizes_in_steps(monkeypatch):
    small = [pod(f"x{i}", "1") for i in range(4)]
    large = [pod(f"big{i}", "4", f"{i + 1}Mi") for i in range(200)]
    world = World(node("n"), pod("r", "4", node="n"), *small, *large).run()
    looks, look = [], hold_line.could_be_starved

    def counted(cluster, pending):
        looks.append(world.now)
        return look(cluster, pending)

    monkeypatch.setattr(hold_line, "could_be_starved", counted)
    world.delete("r").run()
    while not world.engine.holders():
        world.wait(world.engine.next_deadline() - world.now)
    assert world.now < START + 130
    assert list(world.engine.holders().values()) == [world.uid("big0")]
    assert len(looks) >= len(large)
    assert max(Counter(looks).values()) < len(large) / 2


def test_a_stream_of_gangs_that_need_every_node_cannot_keep_an_older_pod_out():
    world = World(node("m"), node("n"), *team("g0")).run().add(pod("lone", "1"))
    for turn in range(3):
        world.add(*team(f"g{turn + 1}")).run().wait(61).wait(61)
        if world.node_of("lone"):
            break
        world.delete(f"g{turn}0", f"g{turn}1").run()
    assert world.node_of("lone")


def test_a_gang_gathers_room_while_an_older_lone_pod_holds_its_node():
    world = World(*busy(*"xyz"), pod("lone", "4")).run().wait(61).add(*team()).run().wait(61)
    assert set(world.engine.holders().values()) == {world.uid("lone"), "default/big"}


def test_a_pod_that_is_kept_off_names_the_lone_pod_that_holds():
    world = World(*busy("x"), pod("big", "4")).delete("x0").run().wait(60)
    assert world.waits["big"].message.endswith("Room is being held for it.")
    world.add(pod("p", "1"), pod("q", "1", namespace="other")).run()
    assert "1 node(s) were held for pod default/big" in world.waits["p"].message
    assert "held for a pod of another namespace" in world.waits["other/q"].message


def test_a_pod_that_any_one_departure_would_let_in_holds_nothing():
    world = World(node("n"), pod("r", "3", node="n"), pod("p", "3")).run().wait(600)
    assert world.add(pod("small", "1")).run().node_of("small") == "n"


@pytest.fixture
def holding():
    """The gang holds the node, half of which is in use for two hours."""
    world = World(node("n"), limited("long", "2", "2h"), policy=LIMITS).run()
    return world.add(*team(cpu="2")).run().wait(60).add(pod("endless", "2"))


def test_a_hold_outlasts_a_pod_that_ends_a_little_past_its_limit(holding):
    holding.wait(2 * HOUR - 60).wait(1).wait(9)
    assert holding.delete("long").run().nodes_of("big0", "big1") == ["n", "n"]


def test_a_hold_outlasts_a_pod_that_is_deleted_early_and_takes_its_time(holding):
    holding.wait(HOUR).update("long", metadata={"deletionTimestamp": instant(HOUR + 90)})
    holding.wait(0).wait(31).wait(5)
    assert holding.delete("long").run().nodes_of("big0", "big1") == ["n", "n"]


def test_a_hold_does_not_expire_while_a_pod_in_its_way_is_terminating():
    world = World(*busy(*"xy"), *team()).delete("x0").run().wait(60).add(pod("p", "1")).wait(290)
    world.update("x1", metadata={"deletionTimestamp": instant(380)})
    assert world.wait(0).wait(20).node_of("p") is None


def test_a_backfilled_pod_is_held_to_the_limit_that_let_it_in(holding):
    assert holding.add(limited("quick", "2", "10s")).run().node_of("quick") == "n"
    holding.update("quick", metadata={"annotations": {"limit": "720h"}}).wait(HOUR)
    [evict] = [each for each in holding.delete("long").run().decisions if isinstance(each, Evict)]
    assert (holding.evicted, evict.causes) == (["quick"], (Cause.OVERRUN,))


@pytest.mark.parametrize("gap", ["expires", "loses a member"])
def test_it_is_held_to_that_limit_after_a_gap_in_the_hold(holding, gap):
    holding.delete("endless").add(limited("quick", "2", "10s")).run()
    holding.update("quick", metadata={"annotations": {"limit": "720h"}}).run()
    if gap == "expires":
        while holding.holder():
            holding.wait(holding.engine.next_deadline() - holding.now)
    else:
        holding.delete("big1").run().add(team(cpu="2")[1]).run()
    assert holding.wait(300).delete("long").run().wait(300).evicted == ["quick"]


def test_a_time_limit_of_a_month_is_no_end_in_sight():
    nodes, service = map(node, "abcdefgh"), limited("service", "1", "720h")
    world = World(*nodes, service, policy=LIMITS).run().add(*team(size=8)).run()
    while world.now < START + 3 * HOUR:
        world.wait(world.engine.next_deadline() - world.now)
    assert world.add(pod("p", "1")).run().node_of("p")


def replayed(tmp_path, rows, nodes):
    (tmp_path / "jobs.csv").write_text("\n".join(["name,submit,duration,gpu,pods", *rows]))
    cluster = policysched.load_cluster([node(f"n{i}", 64, gpu=8) for i in range(nodes)])
    jobs = policysched.replay(tmp_path / "jobs.csv", cluster).runs[0].jobs
    return {each.name: (each.start - each.submit) / HOUR for each in jobs}


def test_a_hold_with_no_end_in_sight_wastes_little_and_its_gang_still_starts(tmp_path):
    others = [f"small{i},{i * 1800 + 60},{HOUR},4,1" for i in range(14 * 48)]
    waits = replayed(tmp_path, [f"service,0,{10 * 86400},1,1", f"all,10,{HOUR},8,8", *others], 8)
    assert waits.pop("all") < 10 * 24 + 2
    assert statistics.mean(waits.values()) < 0.2


def test_lowering_a_running_gangs_minimum_wakes_a_preemptor():
    def group(minimum):
        version, spec = "scheduling.x-k8s.io/v1alpha1", {"minMember": minimum}
        return manifest(version, "PodGroup", "g", namespace="default", spec=spec)

    member = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    running = pod("low", "4", node="a", **member), pod("high", "4", node="b", priority=9, **member)
    world = World(*map(node, "ab"), group(2), *running, pod("p", "4", priority=5)).run()
    assert world.evicted == []
    assert world.add(group(1)).run().evicted == ["low"]


def test_a_joining_node_starts_a_hold():
    world = World(*busy("x"), *team()).run().wait(60)
    assert world.holder() is None
    assert world.add(*busy("y")).run().holder() == "default/big"


@pytest.mark.parametrize("tells_pods", [True, False], ids=["run", "replay"])
def test_a_job_that_nothing_wakes_is_tried_again_ever_more_rarely(attempts, tells_pods):
    world, tried = World(node("n"), pod("p", "8"), tells_pods=tells_pods).run(), []
    start = world.now
    for _ in range(4):
        world.wait(world.engine.next_deadline() - world.now)
        tried.append(world.now - start)
    assert (tried, len(attempts)) == ([300, 1500, 6300, 25500], 5)


@pytest.mark.parametrize(
    "victim", [job("a1", 2), pod("a1", 2)], ids=["within its guarantee", "with no queue"]
)
def test_no_job_is_tried_before_one_that_may_evict_it(victim):
    waiting = victim, job("a2", 3, priority=5)
    running = node("m", cpu="2"), job("a0", 2, node="m")
    world = World(node("n", cpu="3"), *running, *waiting, policy=queues(a="guarantee cpu 4")).run()
    assert (world.bind_order, world.evicted) == (["a2"], [])


def test_a_gang_of_which_only_a_later_member_has_a_queue_stops_nobody():
    members = pod("m0", "1", labels=gang("g", 2)), job("a1", 1, priority=5)
    members[1]["metadata"]["labels"] |= gang("g", 2)
    world = World(node("n"), *members, job("a2", 1), policy=queues(a="guarantee cpu 4")).run()
    assert world.node_of("a2") == "n"


def leaving(name, on, seconds, **fields):
    going = pod(name, "4", node=on, **fields)
    going["metadata"]["deletionTimestamp"] = instant(seconds)
    return going


@pytest.mark.parametrize(
    ("size", "seconds", "evicted"), [(1, 30, 0), (2, 30, 0), (3, 30, 1), (2, HOUR, 2)]
)
def test_any_pod_that_will_soon_be_gone_is_waited_for(size, seconds, evicted):
    going = [
        leaving(f"old-{name}", name, seconds, priority=9, labels=gang("old", 2)) for name in "ab"
    ]
    bystanders = [pod(f"on-{name}", "4", node=name) for name in "cde"]
    world = World(*map(node, "abcde"), *going, *bystanders, *team(size=size, priority=5)).run()
    assert len(world.evicted) == evicted
    assert len(world.delete("old-a", "old-b", *world.evicted).run().bind_order) == size


def test_a_pod_that_is_waited_for_and_does_not_go_is_given_up():
    running = leaving("old", "a", 30, priority=9), pod("bystander", "4", node="b")
    world = World(*map(node, "ab"), *running, pod("p", "4", priority=5)).run().wait(44)
    assert world.evicted == []
    assert world.wait(2).evicted == ["bystander"]


def test_a_placement_asks_few_of_its_queues_waiting_jobs_where_they_stand(monkeypatch):
    asked, real = [], Applicants.standing
    monkeypatch.setattr(Applicants, "standing", lambda *given: asked.append(1) or real(*given))
    pods = [job(f"a{i}", f"{100 + i}m") for i in range(400)]
    world = World(node("n", cpu="40", pods=400), *pods, policy=queues(a="guarantee cpu 20")).run()
    assert len(world.bind_order) > 150
    assert len(asked) < 8 * len(pods)


def test_the_audit_catches_an_engine_that_is_deaf_to_freed_room(monkeypatch):
    world = World(node("n"), pod("r", "4", node="n"), pod("p", "4")).run()
    monkeypatch.setattr(RoomIndex, "notice", lambda *_: None)
    with pytest.raises(OversleptError, match="p sleeps, though it fits"):
        world.delete("r").run()
