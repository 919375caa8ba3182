import json
import tracemalloc

import pytest
import yaml

from policysched._files import InputError, read_source
from policysched._manifests import load_cluster
from policysched._simulator import SimulatedCluster, simulate
from tests.support.objects import manifest, node, pod, priority_class
from tests.support.offline import NOW
from tests.support.storage import claim, storage_class, user, volume
from tests.support.world import bundle_of


def stored(each, uid=None):
    metadata = each["metadata"]
    metadata |= {"uid": uid or metadata["name"], "resourceVersion": "7"}
    metadata["creationTimestamp"] = "2025-01-01T00:00:00Z"
    return each


def running(index):
    each = stored(pod(f"p{index}", cpu="1", node="n", labels={"app": "web"}))
    conditions = [{"type": f"example.com/c{n}", "status": "True"} for n in range(25)]
    return each | {"status": {"phase": "Running", "conditions": conditions}}


@pytest.mark.parametrize("dump", [json.dumps, lambda value: yaml.dump(value, sort_keys=False)])
@pytest.mark.parametrize("kind", ["List", "PodList"])
def test_a_dump_needs_little_more_memory_than_its_text(tmp_path, dump, kind):
    items = [running(index) for index in range(60)]
    if kind == "PodList":
        items = [{key: each[key] for key in ("metadata", "spec", "status")} for each in items]
    path = tmp_path / "pods"
    path.write_text(dump({"apiVersion": "v1", "kind": kind, "items": items}))
    held = []
    tracemalloc.start()
    try:
        load_cluster([str(path)], NOW, lambda _: held.append(tracemalloc.get_traced_memory()[0]))
    finally:
        tracemalloc.stop()
    assert (held[-1] - held[9]) / 50 < 2000  # bytes a pod; its manifest takes over 7,000


def test_a_large_file_has_its_line_ends_translated_and_a_bad_byte_located(tmp_path):
    text = "a" * (2**20 - 1) + "\r\n" + "b" * (2**20 - 2) + "\u00e9\n"
    path = tmp_path / "a"
    path.write_bytes(text.encode())
    assert read_source(str(path)).text == text.replace("\r", "")
    path.write_bytes(text.encode() + b"\xff")
    with pytest.raises(InputError, match=":3: this is not UTF-8"):
        read_source(str(path))


def test_a_dumped_pod_counts_towards_a_budget_written_by_hand(load):
    spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 1}
    budget = manifest("policy/v1", "PodDisruptionBudget", "web", spec=spec)
    *_, decoded = load(*map(running, range(3)), budget).objects
    assert decoded.allowed == 2


def test_a_dumped_pod_with_no_priority_waits_for_its_class(load_pods):
    [each] = load_pods(stored(pod("a", priorityClassName="high")), priority_class("high", 9))
    assert each.priority == 9


@pytest.mark.parametrize(("name", "message"), [("a", "defined twice"), ("b", "the same uid as a")])
def test_a_dumped_pod_that_repeats_is_refused(load, name, message):
    with pytest.raises(InputError, match=rf"cluster.yaml:\d+: Pod {name}: .*{message}"):
        load(stored(pod("a"), "u"), stored(pod(name), "u"))


@pytest.mark.parametrize("names_its_volume", [True, False])
def test_storage_written_by_hand_leads_a_pod_to_its_volume(load, names_its_volume):
    disk, wish = volume("disk", on="b"), claim("data")
    disk.pop("status", None)
    wish.pop("status", None)
    if names_its_volume:
        wish["spec"]["volumeName"] = "disk"
    objects = load(node("a"), node("b"), storage_class(), disk, wish, user("p", "data")).objects
    [outcome] = simulate(SimulatedCluster(bundle_of(""), objects, 0)).outcomes
    assert outcome.node == "b"


@pytest.mark.parametrize(("replicas", "reason"), [(2, "WaitingForGang"), (3, None)])
def test_a_pod_group_makes_a_gang_of_a_jobs_pods(load, replicas, reason):
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 3})
    metadata = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    spec = {"parallelism": replicas, "template": {"metadata": metadata, "spec": pod("")["spec"]}}
    objects = load(node("n"), manifest("batch/v1", "Job", "j", spec=spec), group).objects
    outcomes = simulate(SimulatedCluster(bundle_of(""), objects, 0)).outcomes
    assert [each.reason for each in outcomes] == [reason] * replicas


def test_reading_a_file_makes_no_copy_of_its_text(tmp_path):
    path = tmp_path / "a"
    path.write_text("a" * 2**24)
    tracemalloc.start()
    try:
        assert len(read_source(str(path)).text) == 2**24
        assert tracemalloc.get_traced_memory()[1] < 1.5 * 2**24
    finally:
        tracemalloc.stop()


def test_only_a_subfolder_that_holds_manifests_earns_a_warning(tmp_path):
    for name in ("nodes.json", "jobs/team/a.json", "notes/a.txt", ".git/a.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(node("n")))
    [warning] = load_cluster([str(tmp_path)], NOW).warnings
    assert warning.startswith(f"{tmp_path / 'jobs'}: a subfolder is not read")


@pytest.mark.parametrize(
    ("provisioner", "nodes"),
    [("disk.example.com", ["b", "b"]), ("kubernetes.io/no-provisioner", [None, None])],
)
def test_a_class_that_binds_at_once_provisions_new_claims_where_it_may(load, provisioner, nodes):
    allowed = [{"matchLabelExpressions": [{"key": "kubernetes.io/hostname", "values": ["b"]}]}]
    fast = manifest("storage.k8s.io/v1", "StorageClass", "fast")
    fast |= {"provisioner": provisioner, "allowedTopologies": allowed}
    data = {"metadata": {"name": "data"}, "spec": claim("data", of="fast")["spec"]}
    spec = {"replicas": 2, "template": {"spec": pod("")["spec"]}, "volumeClaimTemplates": [data]}
    loaded = load(node("a"), node("b"), fast, manifest("apps/v1", "StatefulSet", "db", spec=spec))
    outcomes = simulate(SimulatedCluster(bundle_of(""), loaded.objects, 0)).outcomes
    assert [each.node for each in outcomes] == nodes
