"""Edits to the policies of a running scheduler, good and bad."""

import base64
import json

import pytest

from tests.support.objects import configmap, node, pod
from tests.support.scheduler import Scheduler

MOST = "policy memory { score +node.allocatable.memory }\n"
LEAST = MOST.replace("+", "-")
BROKEN = "policy typo { score +node.alocatable.cpu }\n"
SOURCE, COPY, NAMESPACE = "policysched-policies", "policysched-policies-active", "policysched"


@pytest.fixture(autouse=True)
def nodes(api):
    api.create_all([node("small", memory="4Gi"), node("large", memory="16Gi")])


def replace_source(api, data, **fields):
    path = api.path("ConfigMap", SOURCE, NAMESPACE)
    return api.request("PUT", path, configmap(data) | fields)


def status_of(scheduler, api, source):
    """The load status, once it is that of this version of the source."""

    def status():
        copy = api.get("ConfigMap", COPY, NAMESPACE)
        found = copy and json.loads(copy["metadata"]["annotations"]["policysched.io/status"])
        version = source and source["metadata"]["resourceVersion"]
        return found if found and found["sourceResourceVersion"] == version else None

    return scheduler.wait_for(status, "the load status")


def place(scheduler, api, name):
    api.create(pod(name))
    return scheduler.wait_until_bound(name)


def test_a_bad_edit_is_refused_whole_and_the_last_good_bundle_outlives_a_restart(cluster, api):
    source = api.create(configmap({"memory.pol": LEAST, "README.md": "not a policy"}))
    scheduler = Scheduler(cluster)
    good = status_of(scheduler, api, source)
    assert good["accepted"]

    source = replace_source(api, {"memory.pol": MOST, "typo.pol": BROKEN})
    bad = status_of(scheduler, api, source)
    assert (bad["accepted"], bad["bundle"]) == (False, good["bundle"])
    assert [(each["file"], each["line"]) for each in bad["diagnostics"]] == [("typo.pol", 1)]
    [warning] = scheduler.wait_for(
        lambda: [each for each in api.events(SOURCE, NAMESPACE) if each["type"] == "Warning"],
        "a warning on the ConfigMap",
    )
    assert "typo.pol:1:" in warning["message"]
    assert "alocatable" in cluster.kubectl("describe", "configmap", SOURCE, "-n", NAMESPACE)
    assert api.get("ConfigMap", COPY, NAMESPACE)["data"] == {"memory.pol": LEAST}
    assert place(scheduler, api, "before") == "small"

    scheduler.kill()
    scheduler = Scheduler(cluster)
    assert place(scheduler, api, "after") == "small"

    assert status_of(scheduler, api, replace_source(api, {"memory.pol": MOST}))["accepted"]
    assert place(scheduler, api, "mended") == "large"


def test_an_emptied_or_deleted_source_leaves_the_copy_in_force(cluster, api):
    source = api.create(configmap({"memory.pol": LEAST}))
    scheduler = Scheduler(cluster)
    in_force = status_of(scheduler, api, source)["bundle"]
    binary = {"binaryData": {"other.pol": base64.b64encode(b"\xff").decode()}}
    for data, more in [({}, {}), ({"memory.pol": "\n"}, {}), ({"memory.pol": MOST}, binary)]:
        status = status_of(scheduler, api, replace_source(api, data, **more))
        assert (status["accepted"], status["bundle"]) == (False, in_force)

    api.delete("ConfigMap", SOURCE, NAMESPACE)
    assert status_of(scheduler, api, None)["message"] == "it does not exist"
    api.delete("ConfigMap", COPY, NAMESPACE)
    assert status_of(scheduler, api, None)["bundle"] == in_force

    scheduler.kill()
    assert place(Scheduler(cluster), api, "a") == "small"


def test_with_nothing_usable_it_stays_up_says_why_and_spares_a_newer_copy(cluster, api):
    newer = configmap({"memory.pol": LEAST}, COPY)
    newer["metadata"]["annotations"] = {"policysched.io/format": "2"}
    newer = api.create(newer)
    api.create(configmap({"typo.pol": BROKEN}))
    api.create(pod("a"))
    scheduler = Scheduler(cluster)
    scheduler.wait_for(lambda: api.events(SOURCE, NAMESPACE), "a warning on the ConfigMap")
    assert "nothing is scheduled" in scheduler.log
    assert "policysched.io/format is '2'" in scheduler.log
    assert api.get("ConfigMap", COPY, NAMESPACE) == newer
    assert api.node_of("a") is None

    replace_source(api, {"memory.pol": MOST})
    assert scheduler.wait_until_bound("a") == "large"


def test_an_edit_wakes_a_waiting_pod_and_a_full_configmap_is_copied_whole(cluster, api):
    api.create(configmap({"p.pol": "policy p { filter node.allocatable.memory > 1Ti }"}))
    api.create(pod("a"))
    scheduler = Scheduler(cluster)
    scheduler.wait_until_waiting("a")

    comment = ("#" * 127 + "\n") * 512
    files = {f"comment-{i:02}.pol": comment for i in range(16)}
    files["comment-00.pol"] = LEAST + comment[len(LEAST) :]
    assert sum(map(len, files.values())) == 2**20
    assert status_of(scheduler, api, replace_source(api, files))["accepted"]
    assert scheduler.wait_until_bound("a") == "small"
    assert api.get("ConfigMap", COPY, NAMESPACE)["data"] == files


def test_a_folder_on_disk_is_followed_and_bad_edits_are_refused(cluster, api, tmp_path):
    (tmp_path / "memory.POL").write_text(MOST)
    scheduler = Scheduler(cluster, "--policy", tmp_path)
    assert place(scheduler, api, "first") == "large"

    (tmp_path / "memory.POL").write_text(LEAST)
    scheduler.wait_for_log("is in force", times=2)
    assert place(scheduler, api, "second") == "small"

    (tmp_path / "typo.pol").write_text(BROKEN)
    (tmp_path / "memory.POL").write_text(MOST)
    scheduler.wait_for_log("typo.pol:1:")
    assert place(scheduler, api, "third") == "small"

    (tmp_path / "memory.POL").unlink()
    (tmp_path / "typo.pol").unlink()
    scheduler.wait_for_log("has no .pol file")
    assert place(scheduler, api, "fourth") == "small"
    assert api.get("ConfigMap", COPY, NAMESPACE) is None
