"""What a recording's pods become in a replay."""

import json

import pytest

import policysched
from tests.support.objects import gang, node, pod

START = 1767225600
HEADER = {"apiVersion": "policysched.io/v1", "kind": "Trace", "startedAt": "2026-01-01T00:00:00Z"}


def seen(at, manifest, owner=None):
    metadata = manifest["metadata"]
    metadata |= {"uid": metadata["name"], "creationTimestamp": f"2026-01-01T00:00:{at % 60:02}Z"}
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
        (text_of().replace("policysched.io/v1", "policysched.io/v9"), ":1: .*upgrade policysched"),
        (text_of({"event": "bound", "at": 1}), ":3: cannot read the entry: .*uid"),
        (text_of() + "garbage\n{}\n", ":3: cannot read the entry"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_with_its_line(play, text, message):
    with pytest.raises(policysched.InputError, match=message):
        play(text=text)
