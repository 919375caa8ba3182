"""The player of KAI's scenarios, on scenarios that are our own."""

import json

import pytest

from benchmarks.kai.__main__ import main
from benchmarks.kai.player import differences, play


def queue(name, deserved, weight=1, **more):
    return {"name": name, "deserved": deserved, "weight": weight, **more}


def task(state, expect=None, **more):
    return {"state": state, "node": "n0", **more} | ({"expect": expect} if expect else {})


def job(name, team, *tasks, **more):
    usual = {"priority": 50, "preemptible": True, "age": 1, "min": 1, "gpu": 1, "cpu": 1}
    return usual | {"name": name, "queue": team, "memory": 1e9, "tasks": list(tasks)} | more


def scenario(gpus, queues, *jobs, action="reclaim", all_actions=True):
    nodes = {f"n{i}": {"gpu": each, "cpu": 16, "memory": 64e9} for i, each in enumerate(gpus)}
    played = {"id": "ours#1", "action": action, "all_actions": all_actions}
    return played | {"nodes": nodes, "queues": queues, "jobs": jobs}


def lent(preemptible=True, **how):
    return scenario(
        [1],
        [queue("a", 0), queue("b", 1)],
        job("borrower", "a", task("Running", "Pending"), preemptible=preemptible),
        job("owner", "b", task("Pending", "Running")),
        **how,
    )


def test_a_guarantee_is_reclaimed():
    assert play(lent()) == {"owner": 1}


def test_a_job_that_is_not_preemptible_stays():
    assert play(lent(preemptible=False)) == {"borrower": 1}


@pytest.mark.parametrize(("preemptible", "team"), [(True, "a"), (True, "b"), (False, "a")])
def test_preemptible_jobs_are_moved_for_an_equal_of_any_queue(preemptible, team):
    halves = [job(e, "a", task("Running", node=e), preemptible=preemptible) for e in ("n0", "n1")]
    whole = job("whole", team, task("Pending"), gpu=2)
    ended = play(scenario([2, 2], [queue("a", 2), queue("b", 0)], *halves, whole))
    assert (ended["n0"], ended["n1"], ended["whole"]) == (1, 1, int(preemptible))


def test_a_job_that_is_not_preemptible_does_not_borrow():
    waiting = job("j", "a", task("Pending"), gpu=2, preemptible=False)
    assert play(scenario([2], [queue("a", 1)], waiting)) == {}
    assert play(scenario([2], [queue("a", 2)], waiting)) == {"j": 1}


def test_nothing_preempts_in_a_test_of_allocate_alone():
    assert play(lent(action="allocate", all_actions=False)) == {"borrower": 1}
    assert play(lent(action="allocate")) == {"owner": 1}


@pytest.mark.parametrize(("all_actions", "survivor"), [(True, "victim"), (False, "least")])
def test_a_victim_preempts_in_its_turn_only_in_whole_cycles(all_actions, survivor):
    played = scenario(
        [1, 1],
        [queue("a", 2)],
        job("victim", "a", task("Running"), priority=60),
        job("least", "a", task("Running", node="n1")),
        job("urgent", "a", task("Pending", only_on=["n0"]), priority=70),
        all_actions=all_actions,
    )
    assert play(played) == {"urgent": 1, survivor: 1}


@pytest.mark.parametrize(
    ("state", "running"), [("Releasing", {"new": 1}), ("StuckInReleasing", {})]
)
def test_a_releasing_pod_leaves_unless_it_is_stuck(state, running):
    jobs = job("old", "a", task(state)), job("new", "a", task("Pending"))
    assert play(scenario([1], [queue("a", 1)], *jobs)) == running


def test_an_unlimited_parent_has_room_for_unlimited_children():
    queues = [queue("top", -1, -1), queue("a", -1, parent="top"), queue("b", 2, parent="top")]
    played = scenario([8], queues, job("j", "a", task("Pending"), gpu=8, preemptible=False))
    assert play(played) == {"j": 1}


def test_only_jobs_that_are_alike_may_swap():
    def played(**more):
        first = job("x", "a", task("Pending", "Binding"))
        return scenario([1], [], first, job("y", "a", task("Pending", "Pending"), **more))

    assert not differences(played(age=9), {"x": 0, "y": 1})
    assert differences(played(age=9), {"x": 1, "y": 1}) == [
        "x, y of a: 1, 1 running, and in KAI 1, 0"
    ]
    assert len(differences(played(priority=60), {"x": 0, "y": 1})) == 2


def test_a_task_with_no_expectation_is_not_compared():
    tasks = task("Running", "Running"), task("Pending"), task("Running", "Releasing")
    played = scenario([3], [], job("j", "a", *tasks))
    assert [count for count in range(4) if not differences(played, {"j": count})] == [1, 2]


def test_the_command_lists_disagreements_and_fails_below_its_floor(tmp_path, capsys):
    lines = [json.dumps(lent())] * 94 + [json.dumps(lent(preemptible=False) | {"id": "ours#2"})]
    (tmp_path / "scenarios.jsonl").write_text("\n".join(lines))
    assert main([str(tmp_path)])
    assert capsys.readouterr().out.splitlines() == [
        "ours#2",
        "  borrower of a: 1 running, and in KAI 0",
        "  owner of b: 0 running, and in KAI 1",
        "94 of 95 agree, and at least 95 must.",
    ]
    (tmp_path / "scenarios.jsonl").write_text("\n".join([*lines, lines[0]]))
    assert not main([str(tmp_path)])


def test_a_line_that_is_not_json_is_named(tmp_path, capsys):
    (tmp_path / "scenarios.jsonl").write_text("{}\nnonsense\n")
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "scenarios.jsonl:2: this line is not JSON" in capsys.readouterr().err
