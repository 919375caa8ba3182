"""Victims that the real API server will not delete, or that do not leave."""

import pytest

from tests.support.admission import DENIED, denying_deletion
from tests.support.binaries import ROOT
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import configmap, gang, node, pod
from tests.support.scheduler import Scheduler


@pytest.fixture(autouse=True)
def _objects(api):
    policy = (ROOT / "policies" / "memory.pol").read_text()
    api.create_all([configmap({"memory.pol": policy}), node("a"), node("b")])


def is_untouched(api, name):
    found = api.get("Pod", name)
    conditions = [each["type"] for each in found["status"].get("conditions", ())]
    return "DisruptionTarget" not in conditions and "deletionTimestamp" not in found["metadata"]


def place_a_bystander(scheduler, api):
    api.create(pod("bystander"))
    scheduler.wait_until_bound("bystander")


def test_a_victim_that_cannot_be_deleted_is_named_and_another_is_chosen(cluster, api):
    api.create(pod("guarded", cpu="4", node="a"))
    api.create(pod("peer", cpu="4", node="b", priority=10))
    with denying_deletion(api, "guarded"):
        api.create(pod("urgent", cpu="4", priority=10))
        scheduler = Scheduler(cluster)
        condition = scheduler.wait_until_waiting("urgent", "pod guarded could not be deleted")
        assert DENIED in condition["message"]
        assert is_untouched(api, "guarded")
        place_a_bystander(scheduler, api)

        api.create(pod("second-choice", cpu="4", node="c", priority=5))
        api.create(node("c"))
        assert scheduler.wait_until_bound("urgent") == "c"
        assert api.get("Pod", "second-choice") is None
        assert is_untouched(api, "guarded")
    assert_no_overcommit(api)


def test_a_victim_that_outstays_its_grace_period_is_no_longer_counted_on(cluster, api):
    lingering = pod("lingering", cpu="4", node="a", terminationGracePeriodSeconds=1)
    api.create_all([lingering, pod("second-choice", cpu="4", node="b", priority=5)])
    api.create(pod("urgent", cpu="4", priority=10))
    scheduler = Scheduler(cluster)
    scheduler.wait_for_log("preempted default/lingering")
    place_a_bystander(scheduler, api)
    assert scheduler.wait_for(lambda: api.node_of("urgent"), "another victim", timeout=90) == "b"
    assert api.get("Pod", "lingering")["metadata"]["deletionTimestamp"]
    assert_no_overcommit(api)


def test_a_victim_gang_with_an_undeletable_member_is_left_whole(cluster, api):
    members = ["m0", "m1", "guarded"]
    api.create_all([pod(name, cpu="1", node="a", labels=gang("g", 3)) for name in members])
    api.create(pod("second-choice", cpu="4", node="b", priority=5))
    with denying_deletion(api, "guarded"):
        api.create(pod("urgent", cpu="4", priority=10))
        before = [api.get("Pod", name) for name in members]
        scheduler = Scheduler(cluster)
        scheduler.wait_for_log("cannot evict default/guarded")
        place_a_bystander(scheduler, api)
        assert scheduler.wait_until_bound("urgent") == "b"
        assert [api.get("Pod", name) for name in members] == before
    assert_no_overcommit(api)
