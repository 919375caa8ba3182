"""Files that a release wrote or accepted still open. Never edit a sample; add a new folder.

In `0.1.0/`, that release's `fmt` wrote the policy, its `test` passed the test file, its `snapshot`
read a real API server, and its `run`, started with the config file, wrote the active ConfigMap.
In `0.2.0/`, `record` wrote the trace while `run` shared one GPU among three pods. Its `run`
wrote the active ConfigMap, after it had taken over from that release and accepted one edit.
In `0.3.0/`, `record` wrote the trace while the real Job controller ran Jobs that began suspended.
"""

import json
from collections import Counter
from pathlib import Path

import msgspec

import policysched
from policysched._cli.options.given import GivenSettings
from policysched._cli.options.run import run_options
from policysched._files import read_config, read_policies
from policysched._kube import ConfigMap
from policysched._language import format_policy
from policysched._live import FromConfigMap
from policysched._live.reload.active_copy import STATUS_ANNOTATION, LoadStatus, load_copy
from policysched._live.reload.history import read_history
from policysched._manifests import load_cluster, trimmed
from policysched._model import Hold
from tests.support.offline import NOW, run_command

SAMPLES = Path(__file__).parent / "0.1.0"
POLICY = SAMPLES / "racks.pol"
SNAPSHOT = SAMPLES / "snapshot.json"
ACTIVE = SAMPLES / "active-configmap.json"


def test_a_policy_is_valid_and_still_formatted():
    text = POLICY.read_text("utf-8")
    assert list(policysched.check(POLICY).diagnostics) == []
    assert format_policy(POLICY.name, text) == text


def test_every_case_of_a_test_file_passes():
    result = run_command("test", SAMPLES)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("3 passed, 0 failed.\n")


def test_a_config_file_gives_its_settings():
    options = run_options(GivenSettings({}, read_config(str(SAMPLES / "config.yaml"))))
    settings, timeouts = options.settings, options.timeouts
    assert set(settings.scheduler_names) == {"policysched", "batch"}
    assert (settings.claim_annotated, settings.hold_after) == (True, 90)
    assert [settings.node_selector.matches({"pool": p}) for p in ("batch", "web")] == [True, False]
    assert options.policies == FromConfigMap("policysched", "policysched-policies")
    assert (options.listen.host, options.listen.port) == ("127.0.0.1", 10259)
    assert (options.dry_run, options.election) == (False, None)
    assert options.kubeconfig == str(SAMPLES / "admin.conf")
    assert (timeouts.connect, timeouts.request) == (5, 20)
    assert (timeouts.watch_silence, timeouts.credentials) == (60, 0.5)


def test_a_snapshot_gives_all_its_objects():
    loaded = load_cluster([str(SNAPSHOT)], NOW)
    assert loaded.warnings == []
    assert Counter(each.kind for each in loaded.objects) == {
        "Namespace": 5,
        "Node": 3,
        "Service": 2,
        "ReplicaSet": 1,
        "PodDisruptionBudget": 1,
        "StorageClass": 1,
        "PersistentVolume": 1,
        "PersistentVolumeClaim": 1,
        "Pod": 7,
    }


def test_a_snapshot_is_simulated_as_its_release_did():
    result = run_command("simulate", "-f", SNAPSHOT, "--policy", POLICY)
    assert (result.stdout, result.stderr) == ((SAMPLES / "simulate.txt").read_text("utf-8"), "")


def test_a_new_snapshot_would_keep_every_field_of_the_old_one():
    _, *items = json.loads(SNAPSHOT.read_bytes())["items"]
    assert [trimmed(each["apiVersion"], each["kind"], each) for each in items] == items


def test_a_recorded_trace_replays():
    trace = policysched.load_trace(SAMPLES.with_name("0.2.0") / "trace.jsonl")
    serve, train = policysched.replay(trace).runs[0].jobs
    assert not trace.warnings
    assert (serve.name, serve.gpus, serve.wait) == ("serve", 0.5, 0)
    assert (train.name, train.gpus, round(train.wait, 2)) == ("train", 1, 0.25)


def test_a_recorded_trace_keeps_the_time_that_its_jobs_were_suspended():
    trace = policysched.load_trace(SAMPLES.with_name("0.3.0") / "trace.jsonl")
    jobs = sorted(policysched.replay(trace).runs[0].jobs, key=lambda job: job.name)
    assert [(job.name, job.pods, round(job.submit % 100, 2)) for job in jobs] == [
        ("first", 2, 99.07),
        ("second", 2, 99.08),
    ]
    assert "stayed suspended and had no pods: 1 jobs" in trace.warnings[0]


def test_the_active_configmap_gives_the_same_bundle_and_status():
    copy = msgspec.json.decode(ACTIVE.read_bytes(), type=ConfigMap)
    status = msgspec.json.decode(copy.metadata.annotations[STATUS_ANNOTATION], type=LoadStatus)
    assert (status.source_resource_version, status.accepted, status.findings()) == ("222", True, [])
    assert load_copy(copy).hash == status.bundle == "6aa832c63f5e"
    assert list(read_policies([str(ACTIVE)]).values()) == [POLICY.read_text("utf-8")]


def test_the_active_configmap_gives_its_history_and_warnings():
    text = (SAMPLES.with_name("0.2.0") / ACTIVE.name).read_bytes()
    copy = msgspec.json.decode(text, type=ConfigMap)
    status = msgspec.json.decode(copy.metadata.annotations[STATUS_ANNOTATION], type=LoadStatus)
    (newest, released), problem = read_history(copy)
    assert (newest.hash, newest.files(), problem) == (load_copy(copy).hash, copy.data, "")
    assert newest.since.startswith("2026-12-25T")
    assert (released.hash, released.since) == ("6aa832c63f5e", None)
    assert released.files() == {POLICY.name: POLICY.read_text("utf-8")}
    assert status.cluster_check.findings()[0].message == "no node has the label `pooll`"
    assert not status.without_election.stopped


def test_a_published_hold_gives_its_node_and_latest_start():
    text = (SAMPLES.with_name("0.2.0") / "hold.json").read_text()
    assert Hold.decode(text) == Hold("a", 1798765200)
