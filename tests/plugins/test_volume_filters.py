"""Volumes that exist already: where they are, who else uses them, and how many a node takes."""

import pytest

from tests.support.objects import node, pod
from tests.support.storage import (
    ZONE,
    among,
    attach_limit,
    attachment,
    bound_pair,
    claim,
    migrated,
    storage_class,
    user,
    volume,
)
from tests.support.world import World

BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
REGION, BETA_REGION = "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"
GKE_ZONE = "topology.gke.io/zone"
GCE_DISK = {"csi": None, "gcePersistentDisk": {"pdName": "d"}}
SCRATCH = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
TOO_MANY = "1 node(s) exceed max volume count"


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([], 'persistentvolumeclaim "c" not found'),
        ([claim("c", of="unknown")], "pod has unbound immediate PersistentVolumeClaims"),
        ([claim("c", volumeName="v")], "pod has unbound immediate PersistentVolumeClaims"),
        ([claim("c", volume="v")], 'persistentvolume "v" not found'),
        (
            [claim("c", volume="v") | {"status": {"phase": "Lost"}}],
            'persistentvolumeclaim "c" bound to non-existent persistentvolume "v"',
        ),
        (
            [with_metadata(claim("c"), deletionTimestamp="2026-01-01T00:00:00Z")],
            'persistentvolumeclaim "c" is being deleted',
        ),
    ],
)
def test_a_claim_that_cannot_be_used_refuses_the_pod_until_it_can(objects, message):
    world = World(node("a"), storage_class(), *objects, user("p", "c")).run()
    assert world.waits["p"].message.startswith(f"0/1 nodes are available: {message}.")
    assert world.add(node("b"), *bound_pair("c")).run().node_of("p")


def test_an_ephemeral_volume_needs_the_claim_that_was_made_for_this_pod():
    world = World(node("a"), node("b"), volume("v", on="b"), pod("p", volumes=[SCRATCH])).run()
    assert 'to create the persistentvolumeclaim "p-scratch"' in world.waits["p"].message
    made = claim("p-scratch", volume="v")
    world.add(made).run()
    assert "PVC default/p-scratch was not created for pod default/p" in world.waits["p"].message
    world.add(with_metadata(made, ownerReferences=[{"uid": world.uid("p"), "controller": True}]))
    assert world.run().node_of("p") == "b"


def test_a_pod_follows_its_volume_and_a_relabelled_node_wakes_it():
    world = World(node("a"), *bound_pair("c", on="b"), user("p", "c")).run()
    assert "1 node(s) didn't match PersistentVolume's node affinity" in world.waits["p"].message
    assert world.add(node("a", labels={"kubernetes.io/hostname": "b"})).run().node_of("p") == "a"


@pytest.mark.parametrize(
    ("on_volume", "on_node", "fits"),
    [
        ({ZONE: "x__y"}, {ZONE: "y"}, True),
        ({ZONE: "x"}, {ZONE: "y"}, False),
        ({ZONE: "x"}, {}, True),
        ({BETA_ZONE: "x"}, {ZONE: "x"}, True),
        ({ZONE: "x"}, {BETA_ZONE: "x"}, False),
    ],
)
def test_zone_labels_hold_as_in_kube_scheduler(on_volume, on_node, fits):
    world = World(node("a", labels=on_node), *bound_pair("c", labels=on_volume), user("p", "c"))
    assert bool(world.run().node_of("p")) == fits
    assert fits or "1 node(s) had no available volume zone" in world.waits["p"].message


@pytest.mark.parametrize(
    ("affinity", "on_volume", "on_node", "fits"),
    [
        ([among(BETA_ZONE, "x")], {}, {GKE_ZONE: "x"}, True),
        ([among(ZONE, "x")], {}, {ZONE: "x"}, False),
        ([among(BETA_ZONE, "x"), among(BETA_REGION, "r")], {}, {GKE_ZONE: "x", REGION: "r"}, True),
        ([among(ZONE, "x"), among(BETA_REGION, "r")], {}, {GKE_ZONE: "x", REGION: "r"}, False),
        (None, {BETA_ZONE: "x__y"}, {GKE_ZONE: "y"}, True),
        (None, {ZONE: "x"}, {GKE_ZONE: "y"}, False),
        ([among(ZONE, "x")], {ZONE: "y"}, {GKE_ZONE: "x"}, True),
        (None, {}, {}, True),
    ],
)
def test_a_migrated_node_holds_an_in_tree_volume_to_its_drivers_zone(
    affinity, on_volume, on_node, fits
):
    world = World(node("a", labels=on_node), migrated("a", "kubernetes.io/gce-pd"), user("p", "c"))
    world.add(*bound_pair("c", on=affinity, labels=on_volume, **GCE_DISK)).run()
    assert bool(world.node_of("p")) == fits
    assert fits or "didn't match PersistentVolume's node affinity" in world.waits["p"].message


def test_an_in_tree_volume_is_translated_only_while_the_node_lists_its_plugin():
    world = World(node("a", labels={GKE_ZONE: "x"}), migrated("a", "kubernetes.io/cinder"))
    world.add(*bound_pair("c", on=[among(BETA_ZONE, "x")], **GCE_DISK), user("p", "c"))
    assert world.run().node_of("p") is None
    world.add(migrated("a", "kubernetes.io/cinder,kubernetes.io/gce-pd"))
    assert world.run().node_of("p") == "a"
    world.engine.remove("CSINode", "a")
    assert world.add(user("q", "c")).run().node_of("q") is None


def test_a_pod_on_a_deleted_node_keeps_its_read_write_once_pod_claim_until_it_is_gone():
    pair = bound_pair("c", mode="ReadWriteOncePod")
    world = World(node("a"), node("b"), *pair, user("old", "c", node="b"))
    world.engine.remove("Node", "b")
    world.add(user("p", "c")).run()
    message = world.waits["p"].message
    assert message.startswith("0/1 nodes are available: 1 node(s) unavailable due to Persistent")
    assert world.delete("old").run().node_of("p") == "a"


def test_a_read_write_once_pod_claim_has_one_user_whom_only_a_higher_priority_displaces():
    pair = bound_pair("c", mode="ReadWriteOncePod")
    world = World(node("a"), node("b"), *pair, user("old", "c", node="b"), user("p", "c")).run()
    assert "2 node(s) unavailable due to PersistentVolumeClaim" in world.waits["p"].message
    assert world.add(user("urgent", "c", priority=9)).run().evicted == ["old"]
    assert world.delete("old").run().nodes_of("urgent", "p") == ["b", None]


@pytest.mark.parametrize(
    ("kind", "first", "second", "fits"),
    [
        ("awsElasticBlockStore", {"volumeID": "v", "readOnly": True}, {}, False),
        ("gcePersistentDisk", {"pdName": "d", "readOnly": True}, {}, True),
        ("gcePersistentDisk", {"pdName": "d", "readOnly": True}, {"readOnly": False}, False),
        ("iscsi", {"iqn": "i"}, {"readOnly": True}, False),
        ("iscsi", {"iqn": "i"}, {"iqn": "j"}, True),
        ("rbd", {"image": "i", "monitors": ["m", "n"]}, {"monitors": ["n", "o"]}, False),
        ("rbd", {"image": "i", "monitors": ["m"]}, {"monitors": ["o"]}, True),
    ],
)
def test_inline_disks_conflict_on_one_node(kind, first, second, fits):
    old = pod("old", node="a", volumes=[{"name": "d", kind: first}])
    world = World(node("a"), old, pod("p", volumes=[{"name": "d", kind: first | second}])).run()
    assert bool(world.node_of("p")) == fits
    assert fits or "1 node(s) had no available disk" in world.waits["p"].message
    assert world.delete("old").run().node_of("p") == "a"


def limited(count, *names):
    pairs = [each for name in names for each in bound_pair(name)]
    return World(node("a"), attach_limit("a", count), *pairs)


def test_a_shared_volume_counts_once_towards_the_attach_limit():
    world = limited(2, "x", "y", "z").add(user("x1", "x"), user("x2", "x"), user("y", "y", "x"))
    world.add(user("z", "z"), user("x3", "x")).run()
    assert world.nodes_of("x1", "x2", "y", "z", "x3") == ["a", "a", "a", None, "a"]
    assert TOO_MANY in world.waits["z"].message
    assert world.add(attach_limit("a", 3)).run().node_of("z") == "a"


def test_preemption_for_an_attach_limit_takes_every_user_of_one_volume():
    world = limited(2, "x", "y", "z")
    world.add(user("x1", "x", node="a"), user("x2", "x", node="a"))
    world.add(user("y1", "y", node="a"), user("y2", "y", node="a", priority=9))
    assert sorted(world.add(user("p", "z", priority=5)).run().evicted) == ["x1", "x2"]


def test_a_volume_still_attached_after_its_pod_left_counts_until_it_is_detached():
    world = limited(2, "x", "y", "z").add(attachment("x", "a"), attachment("y", "a"))
    world.add(user("x", "x", node="a"), user("p", "z")).run()
    assert TOO_MANY in world.waits["p"].message
    world.engine.remove("VolumeAttachment", "y-a")
    assert world.run().node_of("p") == "a"


def test_in_tree_disks_and_unbound_claims_count_under_their_csi_driver():
    disk = {"name": "d", "awsElasticBlockStore": {"volumeID": "aws://zone/vol-1"}}
    world = World(node("a"), attach_limit("a", 1, "ebs.csi.aws.com"))
    world.add(storage_class("gp2", "kubernetes.io/aws-ebs"), claim("new", of="gp2"))
    world.add(*bound_pair("same", csi={"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"}))
    world.add(pod("old", node="a", volumes=[disk]), user("p", "new"), user("q", "same")).run()
    assert TOO_MANY in world.waits["p"].message
    assert world.node_of("q") == "a"


def test_a_placed_pods_volume_is_counted_even_if_it_is_seen_after_the_pod():
    world = limited(1, "z").add(user("old", "late", node="a"), user("first", "z")).run()
    world.delete("first").add(*bound_pair("late"), user("p", "z")).run()
    assert TOO_MANY in world.waits["p"].message


def test_a_node_over_its_limit_gives_no_later_reason():
    world = limited(0).add(*bound_pair("c", on="b"), user("p", "c")).run()
    assert world.waits["p"].message.startswith(f"0/1 nodes are available: {TOO_MANY}.")
