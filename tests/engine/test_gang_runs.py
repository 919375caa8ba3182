"""Which finished pods count towards a gang, and what it does about its own old pods."""

from datetime import UTC, datetime

import pytest

from tests.support.objects import gang, node, pod
from tests.support.world import START, World

SUCCEEDED = {"phase": "Succeeded"}


def member(name, minimum=3, owner=None, api_version="batch/v1", **fields):
    manifest = pod(name, "1", labels=gang("g", minimum), **fields)
    if owner:
        reference = {"apiVersion": api_version, "kind": "Job", "name": "j", "uid": owner}
        manifest["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return manifest


def moment(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).isoformat()


def running(names, **fields):
    return World(node("n", cpu="3"), *(member(name, **fields) for name in names)).run()


@pytest.fixture(params=["watched", "found at start-up"])
def second_run(request):
    """Three members run, under the name of three that succeeded an hour ago."""
    if request.param == "watched":
        world = running("xyz")
        for name in "xyz":
            world.update(name, status=SUCCEEDED)
    else:
        status = SUCCEEDED | {"startTime": moment(0)}
        world = World(
            node("n", cpu="3"), *(member(n, node="n") | {"status": status} for n in "xyz")
        )
    assert world.wait(3600).add(member("a"), member("b")).run().bind_order == []
    assert len(world.add(member("c")).run().bind_order) == 3
    return world


def test_an_earlier_run_does_not_stand_in_during_a_repair(second_run):
    second_run.delete("a", "b").add(member("d")).run()
    assert second_run.waits["d"].message.endswith("2 of 3 exist")


def test_an_earlier_run_makes_no_member_spare(second_run):
    assert sorted(second_run.add(pod("urgent", "1", priority=9)).run().evicted) == list("abc")


def test_a_member_that_succeeded_counts_after_its_pod_is_deleted():
    world = running("abc").update("a", status=SUCCEEDED).terminate("a").delete("a", "b")
    assert world.add(member("d")).run().bind_order == ["d"]


def test_a_deleted_member_that_succeeded_leaves_the_same_members_spare():
    world = running("abc", minimum=2).update("a", status=SUCCEEDED).delete("a")
    assert len(world.add(pod("urgent", "2", priority=9)).run().evicted) == 1


def test_a_member_that_is_run_again_is_not_counted_twice():
    world = running("abc").update("a", status=SUCCEEDED).delete("a", "b")
    assert world.add(member("a")).run().waits["a"].message.endswith("2 of 3 exist")


@pytest.mark.parametrize(
    ("api_version", "next_owner", "goes_on"),
    [
        ("batch/v1", "j1", True),
        ("batch/v1", "j2", False),
        ("batch.volcano.sh/v1alpha1", "j1", False),
    ],
)
def test_only_the_same_job_continues_a_run_of_which_no_pod_is_left(
    api_version, next_owner, goes_on
):
    world = running("abc", owner="j1", api_version=api_version)
    world.update("a", status=SUCCEEDED).update("b", status=SUCCEEDED).delete(*"abc").run()
    world.add(member("d", owner=next_owner, api_version=api_version)).run()
    assert bool(world.bind_order) is goes_on


def test_a_new_scheduler_counts_a_member_that_ran_beside_a_present_one():
    done = member("a", node="n", owner="launcher") | {
        "status": SUCCEEDED | {"startTime": moment(5)}
    }
    world = World(node("n"), done, member("b", node="n", owner="workers"), member("c"))
    assert world.run().bind_order == ["c"]


def restarted(grace, new_members=2):
    """The old pods fill one node, and pods that could be evicted fill the other."""
    old = [member(f"old{i}", 2, node="a", priority=9) for i in range(2)]
    bystanders = [pod(f"low{i}", "1", node="b") for i in range(2)]
    world = World(node("a", cpu="2"), node("b", cpu="2"), *old, *bystanders)
    for name in ("old0", "old1"):
        world.update(name, metadata={"deletionTimestamp": moment(grace)})
    return world.add(
        *(member(f"new{i}", new_members, priority=9) for i in range(new_members))
    ).run()


def test_a_restarted_gang_takes_the_room_of_its_old_pods_and_evicts_nobody():
    world = restarted(grace=30).add(pod("equal", "1", priority=9, preemptionPolicy="Never"))
    world.wait(10).delete("old0").run().delete("old1").run()
    assert (world.nodes_of("new0", "new1"), world.evicted) == (["a", "a"], [])


def test_it_evicts_only_for_what_its_old_pods_will_not_free():
    assert len(restarted(grace=30, new_members=3).evicted) == 1


def test_it_does_not_wait_for_old_pods_that_are_overdue_or_have_a_long_grace_period():
    assert len(restarted(grace=3600).evicted) == 2
    assert len(restarted(grace=30).wait(50).evicted) == 2
