"""One namespace's calls hang in a real admission webhook, and the others' go ahead."""

import signal

import pytest

from tests.support.admission import hanging_webhook, try_binding, try_deleting
from tests.support.binaries import ROOT
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import configmap, namespace, node, pod
from tests.support.scheduler import Scheduler
from tests.support.storage import DRIVER, SELECTED_NODE, claim, storage_class, user

POLICY = (ROOT / "policies" / "memory.pol").read_text()
SLOW = "slow"
CLAIM = "PersistentVolumeClaim"


@pytest.fixture(autouse=True)
def _objects(api):
    api.create_all([configmap({"memory.pol": POLICY}), namespace(SLOW), node("a", pods=500)])


def in_slow(each):
    return each | {"metadata": each["metadata"] | {"namespace": SLOW}}


def hanging_binds(cluster, **options):
    probe = try_binding(cluster.api, "probe", "a", SLOW)
    return hanging_webhook(cluster, SLOW, "CREATE", "pods/binding", probe, **options)


def wait_for_event(scheduler, api, name, reason):
    scheduler.wait_for(lambda: reason in [each["reason"] for each in api.events(name)], reason)


def test_binds_that_hang_delay_no_other_namespace(cluster, api):
    api.create_all([pod(f"p{i}", namespace=SLOW) for i in range(190)])
    with hanging_binds(cluster) as held:
        scheduler = Scheduler(cluster)
        scheduler.wait_for(lambda: len(held) == 32, "the binds to hang")
        api.create_all([pod("bystander"), pod("huge", cpu="9")])
        scheduler.wait_until_bound("bystander")
        scheduler.wait_until_waiting("huge", "Insufficient cpu")
        wait_for_event(scheduler, api, "bystander", "Scheduled")
        assert len(held) == 32, "all of that happened before the first bind timed out"
        assert scheduler.metrics()["policysched_unsettled_binds"] == 190
    scheduler.wait_for(lambda: all(api.placements(SLOW).values()), "the binds to recover")


def test_binds_that_have_not_begun_are_left_to_the_next_leader(cluster, api):
    api.create_all([pod(f"p{i}", namespace=SLOW) for i in range(50)])
    with hanging_binds(cluster) as held:
        scheduler = Scheduler(cluster)
        scheduler.wait_for(lambda: len(held) == 32, "the binds to hang")
        scheduler.wait_for(lambda: scheduler.metrics()["policysched_unsettled_binds"] == 50, "all")
        scheduler.send_signal(signal.SIGTERM)
        scheduler.wait_for_log("leaving the binds that have not begun")
    assert scheduler.wait() == 0
    assert {name for name, bound in api.placements().items() if bound} == set(held)
    assert "unsettled" not in scheduler.log


def test_a_webhook_that_times_out_does_not_keep_the_room_for_ever(cluster, api):
    api.create(pod("stuck", cpu="4", namespace=SLOW))
    with hanging_binds(cluster, timeout_seconds=1) as held:
        scheduler = Scheduler(cluster)
        scheduler.wait_for(lambda: held, "the bind to hang")
        api.create(pod("bystander", cpu="4"))
        scheduler.wait_until_bound("bystander")
        assert api.node_of("stuck", SLOW) is None
    assert_no_overcommit(api)


def test_conditions_that_hang_delay_no_other_namespace(cluster, api):
    api.create_all([pod(f"p{i}", cpu="9", namespace=SLOW) for i in range(40)])

    def probe():
        api.patch("Pod", "p0", {"status": {"reason": "x"}}, SLOW, "status", dryRun="All")

    with hanging_webhook(cluster, SLOW, "UPDATE", "pods/status", probe) as held:
        scheduler = Scheduler(cluster)
        scheduler.wait_for(lambda: len(held) == 8, "the patches to hang")
        api.create_all([pod("bystander"), pod("huge", cpu="9")])
        scheduler.wait_until_bound("bystander")
        scheduler.wait_until_waiting("huge", "Insufficient cpu")
        assert len(held) == 8


def test_deletions_that_hang_delay_no_other_namespace(cluster, api):
    api.create(node("b"))
    api.create_all([pod(f"v{i}", cpu="100m", node="a", namespace=SLOW) for i in range(40)])
    api.create(pod("victim", cpu="4", node="b"))

    def preemptor(name, host):
        return pod(name, cpu="4", priority=10, nodeSelector={"kubernetes.io/hostname": host})

    with hanging_webhook(cluster, SLOW, "DELETE", "pods", try_deleting(api, "v0", SLOW)) as held:
        api.create(preemptor("first", "a"))
        scheduler = Scheduler(cluster)
        scheduler.wait_for(lambda: len(held) == 16, "the deletions to hang")
        api.create(preemptor("bystander", "b"))
        assert scheduler.wait_until_bound("bystander") == "b"
        assert len(held) == 16


def test_claim_writes_that_hang_delay_no_other_namespace(cluster, api):
    names = [f"c{i}" for i in range(40)]
    api.create_all([storage_class("fast", DRIVER), claim("ours", of="fast")])
    api.create_all(
        [in_slow(each) for name in names for each in (claim(name, of="fast"), user(name, name))]
    )

    def probe():
        api.patch(CLAIM, "c0", {"metadata": {"labels": {"a": "b"}}}, SLOW, dryRun="All")

    with hanging_webhook(cluster, SLOW, "UPDATE", "persistentvolumeclaims", probe) as held:
        scheduler = Scheduler(cluster)
        scheduler.wait_for(lambda: len(held) == 32, "the patches to hang")
        api.create_all([user("ours", "ours"), pod("bystander")])
        scheduler.wait_until_bound("bystander")
        scheduler.wait_for(lambda: SELECTED_NODE in str(api.get(CLAIM, "ours")), "our claim's node")
        assert len(held) == 32
