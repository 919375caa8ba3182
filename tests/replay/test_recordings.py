"""What a recording's pods become in a replay."""

import json

import pytest

import policysched
from policysched._cli.render.replay import tables
from policysched._engine import Engine
from tests.support.objects import gang, manifest, node, pod

START = 1767225600
HEADER = {"apiVersion": "policysched.io/v2", "kind": "Trace", "startedAt": "2026-01-01T00:00:00Z"}


def seen(at, manifest, owner=None):
    metadata = manifest["metadata"]
    metadata |= {"uid": metadata["name"], "creationTimestamp": f"2026-01-01T00:00:{at % 60:02}Z"}
    manifest["spec"].pop("terminationGracePeriodSeconds", None)
    if owner:
        metadata["ownerReferences"] = [{"kind": owner, "uid": "owner", "controller": True}]
    return {"event": "seen", "at": START + at, "kind": manifest["kind"], "object": manifest}


def ran(name, start, end, **more):
    bound = {"event": "bound", "at": START + start, "uid": name, "node": "n"}
    return [bound, {"event": "ended", "at": START + end, "uid": name, **more}]


def text_of(*entries):
    return "".join(json.dumps(each) + "\n" for each in (HEADER, seen(0, node("n", 4)), *entries))


@pytest.fixture
def play(tmp_path):
    def play(*entries, policy="", text=None):
        (tmp_path / "trace").write_text(text or text_of(*entries))
        trace = policysched.load_trace(tmp_path / "trace")
        jobs = policysched.replay(trace, policy={"a.pol": policy}).runs[0].jobs
        times = {j.name: tuple(t and t - START for t in (j.start, j.end)) for j in jobs}
        return times, jobs, " ".join(trace.warnings)

    return play


def test_a_pod_runs_for_as_long_as_it_ran_from_whenever_it_starts(play):
    entries = [seen(1, pod("a", 4)), seen(2, pod("b", 4)), *ran("b", 50, 60), *ran("a", 60, 90)]
    assert play(*entries)[0] == {"a": (1, 31), "b": (31, 41)}


def test_a_pod_that_was_running_takes_room_until_it_ends_and_is_no_job(play):
    entries = [seen(0, pod("old", 4, node="n")), ran("old", 0, 40)[1]]
    assert play(*entries, seen(1, pod("a", 4)), *ran("a", 45, 50))[0] == {"a": (40, 45)}


def test_a_pod_that_named_its_node_never_overcommits_it(play):
    entries = [seen(1, pod("a", 4)), *ran("a", 30, 50), seen(2, pod("fixed", 4, node="n"))]
    entries += [seen(0, node("other", 1)), ran("fixed", 2, 12)[1]]
    assert play(*entries)[0] == {"a": (1, 21), "fixed": (21, 31)}


def test_a_gang_is_one_job_and_outlasts_a_member_that_ends_early(play):
    entries = [seen(index, pod(f"m{index}", 2, labels=gang("g", 2))) for index in (1, 2)]
    times, [job], _ = play(*entries, *ran("m1", 5, 10), *ran("m2", 5, 25))
    assert (times, job.pods, job.wait) == ({"g": (2, 22)}, 2, 1)


def test_a_recorded_preemption_is_not_played_as_two_jobs(play):
    entries = [seen(1, pod("first", 4), "Job"), *ran("first", 1, 20, preempted=True)]
    entries += [seen(15, pod("second", 4), "Job"), *ran("second", 40, 140)]
    assert play(*entries)[0] == {"first": (1, 101)}


def test_a_victims_sibling_is_not_taken_for_its_replacement(play):
    def member(at, name):
        return seen(at, pod(name, 2, labels=gang("g", 2)), "Job")

    entries = [member(1, "a"), member(1, "b"), *ran("a", 2, 20, preempted=True), *ran("b", 2, 90)]
    times, [job], _ = play(*entries, member(21, "c"), *ran("c", 22, 90))
    assert (times, job.pods) == ({"g": (1, 89)}, 2)


def test_each_victim_of_one_controller_finds_its_replacement(play):
    entries = [seen(1, pod("late"), "Job"), *ran("late", 1, 500, preempted=True)]
    entries += [seen(1, pod("early"), "Job"), *ran("early", 1, 10, preempted=True)]
    entries += [seen(11, pod("x"), "Job"), *ran("x", 20, 120)]
    entries += [seen(501, pod("y"), "Job"), *ran("y", 510, 1510)]
    assert play(*entries)[0] == {"late": (1, 1001), "early": (1, 101)}


def test_a_pod_that_was_deleted_unstarted_is_withdrawn_if_it_still_waits(play):
    entries = [seen(1, pod("big", 9)), ran("big", 0, 30)[1], seen(2, pod("a")), ran("a", 0, 30)[1]]
    times, jobs, _ = play(*entries)
    assert (times, jobs[0].withdrawn) == ({"big": (None, None), "a": (2, 30)}, True)


def test_unknown_run_times_are_filled_in_with_a_warning(play):
    entries = [seen(1, pod("done")), *ran("done", 1, 8), seen(2, pod("running"))]
    entries += [
        ran("running", 10, 0)[0],
        seen(3, pod("waiting")),
        {"event": "tick", "at": START + 50},
    ]
    times, _, warnings = play(*entries)
    assert times == {"done": (1, 8), "running": (2, 42), "waiting": (3, 10)}
    assert "median run time of 7s" in warnings
    assert "still ran when the recording ended: 1 pods" in warnings


def test_the_pods_of_a_node_that_goes_start_again_elsewhere(play):
    gone = {"event": "deleted", "at": START + 10, "kind": "Node", "key": "n"}
    times, [job], _ = play(seen(1, pod("a")), *ran("a", 1, 101), gone, seen(30, node("new")))
    assert (times, job.evictions) == ({"a": (1, 130)}, 1)


def test_a_pod_arrives_when_its_gates_are_lifted(play):
    gated = pod("a", schedulingGates=[{"name": "example.com/gate"}])
    _, [job], _ = play(seen(1, gated), seen(20, pod("a")), *ran("a", 20, 30))
    assert (job.submit - START, job.wait) == (20, 0)


def test_a_file_cut_off_anywhere_after_its_first_node_still_opens(play):
    whole = text_of(seen(1, pod("café")), *ran("café", 1, 8))
    for length in range(len(text_of()), len(whole), 23):
        times, _, warnings = play(text=whole[:length])
        is_clean = whole[length - 1] == "\n" or whole[length] == "\n"
        assert is_clean or "was cut off" in warnings
        assert len(times) == (length >= len(text_of(seen(1, pod("café")))) - 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of().replace("policysched.io/v2", "policysched.io/v9"), ":1: .*upgrade policysched"),
        (text_of({"event": "bound", "at": 1}), ":3: cannot read the entry: .*uid"),
        (text_of() + "garbage\n{}\n", ":3: cannot read the entry"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_with_its_line(play, text, message):
    with pytest.raises(policysched.InputError, match=message):
        play(text=text)


def replayed(tmp_path, *entries):
    (tmp_path / "trace").write_text(text_of(*entries))
    return policysched.replay(tmp_path / "trace")


def deleted(at, kind, key):
    return {"event": "deleted", "at": START + at, "kind": kind, "key": key}


@pytest.mark.parametrize("owner", ["DaemonSet", "Node"])
def test_a_pod_that_serves_a_node_goes_with_it_and_is_not_evicted(tmp_path, owner):
    entries = [seen(0, node("m", 4)), seen(0, pod("agent", 1, node="m"), owner)]
    entries += [deleted(10, "Node", "m"), ran("agent", 0, 70)[1]]
    result = replayed(tmp_path, *entries, seen(20, pod("a", 4)), *ran("a", 20, 30))
    [run] = result.to_dict()["runs"]
    assert (run["overall"]["evictions"], run["meanWaitSeconds"]) == (0, 0)


@pytest.mark.parametrize(
    ("owner", "last", "end"),
    [("ReplicaSet", "ended", 1000), ("Job", "tick", 1000), ("Job", "ended", 90 + 86400 + 1000)],
)
def test_only_old_work_that_was_seen_to_end_is_done_again_in_full(tmp_path, owner, last, end):
    old = seen(0, pod("old", 4, node="n"), owner)
    old["object"]["metadata"]["creationTimestamp"] = "2025-12-31T00:00:00Z"
    entries = [old, seen(10, pod("urgent", 4, priority=9)), *ran("urgent", 900, 950)]
    result = replayed(tmp_path, *entries, {"event": last, "at": START + 1000, "uid": "old"})
    [run] = result.to_dict()["runs"]
    assert (run["overall"]["evictions"], run["end"] - START) == (1, end)


def volume(name, **metadata):
    """A bound claim, its volume, and what a pod needs to mount it."""
    bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}, "namespace": "default"}
    claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": name, **bound, **metadata}}
    claim |= {"spec": {"volumeName": name}, "status": {"phase": "Bound"}}
    disk = {"kind": "PersistentVolume", "metadata": {"name": name, **metadata}}
    disk["spec"] = {"csi": {"driver": "disks", "volumeHandle": name}}
    return claim, disk, [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def test_a_job_that_starts_later_than_it_did_still_has_its_volume(play):
    *objects, mounts = volume("data")
    *dying, _ = volume("data", deletionTimestamp="2026-01-01T00:00:12Z")
    entries = [*(seen(0, each) for each in objects), seen(1, pod("a", 4)), *ran("a", 30, 90)]
    entries += [seen(2, pod("b", 4, volumes=mounts)), *ran("b", 2, 10)]
    assert play(*entries, *(seen(12, each) for each in dying))[0]["b"] == (61, 69)


@pytest.mark.parametrize(("attached", "start"), [(0, 20), (1, 5)])
def test_recorded_attachments_do_not_use_up_a_nodes_limit(play, attached, start):
    *objects, mounts = volume("new")
    drivers = [{"name": "disks", "nodeID": "n", "allocatable": {"count": 1}}]
    objects += [{"kind": "CSINode", "metadata": {"name": "n"}, "spec": {"drivers": drivers}}]
    spec = {"attacher": "disks", "nodeName": "n", "source": {"persistentVolumeName": "old"}}
    attachment = {"kind": "VolumeAttachment", "metadata": {"name": "va"}, "spec": spec}
    entries = [seen(0, each) for each in (*objects, volume("old")[1])]
    entries += [seen(attached, attachment), deleted(20, "VolumeAttachment", "va")]
    entries += [seen(5, pod("a", volumes=mounts)), *ran("a", 20, 30)]
    assert play(*entries)[0] == {"a": (start, start + 10)}


def test_a_job_that_its_owner_deleted_is_not_reported_as_never_finishing(tmp_path):
    result = replayed(tmp_path, seen(1, pod("big", 9)), ran("big", 0, 30)[1])
    rows = dict(tables.overall(result).rows)
    assert (rows["never finished"], rows["deleted before they started"]) == ("0", "1")


def test_broken_gangs_of_two_queues_do_not_take_turns_at_one_hold_for_ever(play, monkeypatch):
    steps, step = iter(range(500)), Engine.step
    monkeypatch.setattr(Engine, "step", lambda self: (next(steps), step(self))[1])
    entries = [seen(0, node("lost", 4)), seen(0, node("big", 8))]
    entries += [seen(0, pod("other", 4, node="n")), ran("other", 0, 100)[1]]
    for team in "ab":
        labels = gang(team, 2) | {"team": team}
        entries += [seen(0, pod(f"{team}0", 4, node="big", labels=labels), "Job")]
        entries += [seen(0, pod(f"{team}1", 2, node="lost", labels=labels), "Job")]
    entries += [deleted(10, "Node", "lost"), seen(20, pod("last", 4)), *ran("last", 900, 910)]
    policy = 'queue "*" {} policy teams { queue by pod.labels["team"] }'
    assert play(*entries, policy=policy)[0] == {"last": (910, 920)}


def test_a_job_that_is_a_gang_by_its_size_runs_to_its_last_pod(play):
    def job(at, succeeded):
        spec = {"parallelism": 2, "completions": 3}
        made = manifest("batch/v1", "Job", "job", namespace="default", spec=spec)
        return seen(at, made | {"status": {"succeeded": succeeded}})

    def member(at, name):
        entry = seen(at, pod(name, 2))
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "controller": True}
        entry["object"]["metadata"]["ownerReferences"] = [owner | {"uid": "job"}]
        return entry

    entries = [seen(0, pod("old", 2, node="n")), ran("old", 0, 30)[1], job(1, 0), job(20, 2)]
    entries += [member(2, "a"), member(2, "b"), *ran("a", 2, 12), *ran("b", 2, 12)]
    entries += [member(50, "c"), *ran("c", 50, 55)]
    policy = "policy a { gang by pod.workload.name minAvailable pod.workload.size }"
    _, jobs, _ = play(*entries, policy=policy)
    assert (jobs[0].start - START, jobs[-1].end - START) == (30, 55)


def owned(entry, kind, uid):
    """Its owner's name is the letters of this UID."""
    version = {"Job": "batch/v1", "JobSet": "jobset.x-k8s.io/v1alpha2"}[kind]
    owner = {"apiVersion": version, "kind": kind, "name": uid.rstrip("0123456789"), "uid": uid}
    entry["object"]["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return entry


def workload(at, name, kind="Job", *, suspended=False):
    made = manifest("batch/v1", kind, name, namespace="default", spec={})
    return seen(at, made) | {"suspended": suspended}


def test_a_job_that_is_suspended_in_its_run_is_one_job_from_its_creation(play):
    entries = [workload(1, "j", suspended=True), workload(50, "j")]
    entries += [owned(seen(50, pod("a")), "Job", "j"), *ran("a", 50, 70)]
    entries += [workload(70, "j", suspended=True), workload(80, "j")]
    entries += [owned(seen(80, pod("unbound")), "Job", "j"), workload(90, "j", suspended=True)]
    entries += [ran("unbound", 0, 91)[1], workload(200, "j")]
    entries += [owned(seen(200, pod("b")), "Job", "j"), *ran("b", 200, 300)]
    assert play(*entries)[0] == {"a": (1, 101)}


def test_what_a_resumed_workload_makes_comes_as_early_as_its_pods(play):
    group = manifest("", "PodGroup", "g", namespace="default", spec={"minMember": 1})
    entries = [workload(1, "set", "JobSet", suspended=True)]
    entries += [owned(workload(2, "j", suspended=True), "JobSet", "set")]
    entries += [workload(50, "set", "JobSet"), owned(workload(51, "j"), "JobSet", "set")]
    entries += [owned(seen(51, group), "JobSet", "set") | {"kind": "PodGroup.scheduling.x-k8s.io"}]
    member = pod("a", labels={"scheduling.x-k8s.io/pod-group": "g"})
    entries += [owned(seen(52, member), "Job", "j"), *ran("a", 52, 62)]
    times, _, warnings = play(*entries, workload(3, "backlog", suspended=True))
    assert times == {"g": (2, 12)}
    assert warnings.endswith("stayed suspended and had no pods: 1 jobs")


@pytest.mark.parametrize(
    ("owners", "again", "version", "expected"),
    [
        ((), 20, "v2", {"g": (100, 110), "g#2": (110, 120)}),
        (("j1", "j2"), 8, "v2", {"g": (100, 110), "g#2": (110, 120)}),
        (("j1", "j1"), 20, "v2", {"g": (100, 120)}),
        (("j", "k"), 8, "v2", {"g": (100, 120)}),
        ((), 20, "v1", {"g": (100, 120)}),
    ],
)
def test_a_gangs_name_that_is_used_again_is_a_new_job(play, owners, again, version, expected):
    entries = [seen(0, pod("old", 4, node="n")), ran("old", 0, 100)[1]]
    for index, at in enumerate((1, again)):
        for name in (f"a{index}", f"b{index}"):
            member = seen(at, pod(name, 2, labels=gang("g", 2)))
            entries += [owned(member, "Job", owners[index]) if owners else member]
            entries += ran(name, at, at + 10)
    assert play(text=text_of(*entries).replace("io/v2", f"io/{version}"))[0] == expected
