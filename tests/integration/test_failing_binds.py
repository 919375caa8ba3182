"""Binds that the real API server denies for good, and volumes that cannot be provisioned."""

import pytest

from tests.support.admission import DENIED, denying_binds
from tests.support.binaries import ROOT
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import configmap, gang, node, pod
from tests.support.scheduler import Scheduler
from tests.support.storage import DRIVER, SELECTED_NODE, claim, storage_class, user

CLAIM = "PersistentVolumeClaim"


@pytest.fixture(autouse=True)
def _objects(api):
    policy = (ROOT / "policies" / "memory.pol").read_text()
    nodes = [node("favourite", memory="64Gi"), node("other")]
    api.create_all([configmap({"memory.pol": policy}), *nodes])


def test_a_pod_that_is_denied_one_node_goes_to_another(cluster, api):
    with denying_binds(api, node="favourite"):
        api.create(pod("lone"))
        scheduler = Scheduler(cluster)
        scheduler.wait_for_log("default/lone waits: binding to node favourite failed")
        api.create(pod("bystander", nodeSelector={"kubernetes.io/hostname": "other"}))
        assert scheduler.wait_until_bound("bystander") == "other"
        assert scheduler.wait_until_bound("lone") == "other"


def test_a_pod_whose_volume_cannot_be_provisioned_on_one_node_tries_another(cluster, api):
    def selected_node():
        return api.get(CLAIM, "data")["metadata"].get("annotations", {}).get(SELECTED_NODE)

    api.create_all([storage_class("fast", DRIVER), claim("data", of="fast"), user("lone", "data")])
    scheduler = Scheduler(cluster)
    assert scheduler.wait_for(selected_node, "a node for the claim") == "favourite"
    api.patch(CLAIM, "data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    api.create(pod("bystander"))
    scheduler.wait_until_bound("bystander")
    assert scheduler.wait_for(selected_node, "a second node for the claim") == "other"


@pytest.mark.parametrize("restart", [False, True])
def test_a_gang_with_a_member_that_is_denied_for_good_is_released(cluster, api, restart):
    bound = ["m0", "m1", "m2"]
    with denying_binds(api, pod="denied"):
        api.create_all([pod(name, cpu="2", labels=gang("g", 4)) for name in [*bound, "denied"]])
        scheduler = Scheduler(cluster, f"--release-after={'0' if restart else '3s'}")
        for name in bound:
            scheduler.wait_until_bound(name)
        api.create_all([pod("bystander"), pod("next", cpu="4")])
        scheduler.wait_until_bound("bystander")
        if restart:
            scheduler.wait_until_waiting("denied", DENIED)
            scheduler.kill()
            assert set(bound) <= set(api.placements())
            scheduler = Scheduler(cluster, "--release-after=3s")

        def notes(name):
            return [
                each["message"] for each in api.events(name) if each["reason"] == "GangReleased"
            ]

        scheduler.wait_for(lambda: all(map(notes, bound)), "an event for each bound member")
        assert all("default/g" in note for name in bound for note in notes(name))
        assert not set(bound) & set(api.placements())
        scheduler.wait_until_bound("next")
        assert scheduler.log.count("releasing gang default/g") == 1
        assert scheduler.metrics()["policysched_gang_releases_total"] == 1
    assert_no_overcommit(api)
