"""What happens as simulated time passes, and the figures that come of it."""

import math

import pandas as pd
import pytest

import policysched
from policysched._engine import Engine
from tests.support.objects import node, pod

HEADER = "name,submit,duration,gpu,pods,priority,namespace"
TEAMS = (
    "queue a { guarantee gpu 4 } queue b { guarantee gpu 4 } policy t { queue by pod.namespace }"
)


def times(run):
    return {job.name: (job.start, job.end) for job in run.jobs}


def figures(run):
    return policysched.ReplayResult((run,), ()).to_dict()["runs"][0]


def test_a_victim_keeps_its_room_for_its_grace_period_and_then_starts_again(play):
    run = play(HEADER, "low,0,1000,8,1,0,", "high,100,50,8,1,9,")
    assert times(run) == {"low": (0, 1180), "high": (130, 180)}
    assert [(job.evictions, job.lost_gpu_hours) for job in run.jobs] == [
        (1, 8 * 130 / 3600),
        (0, 0),
    ]


def test_a_gang_is_evicted_whole_and_counts_once(play):
    run = play(HEADER, "gang,0,1000,4,2,0,", "high,100,50,1,1,9,")
    assert times(run) == {"gang": (0, 1180), "high": (130, 180)}
    assert (run.jobs[0].evictions, run.jobs[0].pods, run.jobs[0].gpus) == (1, 2, 8)


@pytest.mark.parametrize(
    ("rule", "start"),
    [
        ("pod.runtime < 10min", 630),
        ("pod.runtime <= 10min", 630.001),
        ("pod.runtime < pod.requests.gpu * 1min", 510),
        ("pod.runtime / 2 < 5min", 630),
        ("now.hour == 0", 3630),
    ],
)
def test_a_preemptor_goes_when_the_protection_ends(play, rule, start):
    policy = f"policy p {{ protect {rule} }}"
    run = play(HEADER, "low,0,9000,8,1,0,", "high,100,50,8,1,9,", policy=policy)
    assert run.jobs[1].start == pytest.approx(start, abs=1e-6)


@pytest.mark.parametrize(
    ("rule", "start"),
    [
        ("now.hour >= 20", 20 * 3600),
        ("now.weekday == 7", 6 * 86400),
        ("pod.age >= 2d", 2 * 86400 + 5),
    ],
)
def test_a_time_rule_lets_a_job_in_with_no_other_event(play, monkeypatch, rule, start):
    steps, step = [], Engine.step
    monkeypatch.setattr(Engine, "step", lambda engine: steps.append(0) or step(engine))
    assert (
        play(HEADER, "job,5,10,1,1,0,", policy=f"policy p {{ filter {rule} }}").jobs[0].start
        == start
    )
    assert len(steps) < 500


def test_a_queue_reclaims_what_it_lent(play):
    run = play(
        HEADER, "own,0,500,4,1,0,a", "lent,1,500,4,1,0,a", "back,100,50,4,1,0,b", policy=TEAMS
    )
    assert times(run) == {"own": (0, 500), "lent": (1, 680), "back": (130, 180)}
    by_queue = {each["queue"]: each for each in figures(run)["byQueue"]}
    assert (by_queue["a"]["evictions"], by_queue["b"]["waitSeconds"]["mean"]) == (1, 30)


def test_a_hold_starts_a_gang_that_a_stream_of_small_jobs_would_keep_out(play):
    rows = [f"small{index},{index * 50},120,1,1,0," for index in range(100)]
    lines = (HEADER, "gang,60,100,8,2,0,", *rows)
    assert play(*lines, nodes=2).jobs[0].start == 220
    assert play(*lines, nodes=2, hold_after=math.inf).jobs[0].start == 5070


def test_a_short_job_backfills_held_room(play):
    lines = ("name,submit,duration,gpu,pods,label.limit", "long,0,1000,4,1,1000s", "gang,1,10,4,2,")
    lines += ("short,100,200,4,1,200s", "endless,100,5,4,1,")
    run = play(*lines, policy='policy p { runsFor duration(pod.labels["limit"]) }')
    assert [job.start for job in run.jobs] == [0, 1000, 100, 1010]


def test_it_ends_with_the_jobs_that_could_never_start_and_why(play):
    policy = 'policy p when pod.namespace == "night" { filter late: now.hour > 24 }'
    run = play(
        HEADER, "fits,0,10,1,1,0,", "huge,0,10,9,1,0,", "owl,0,10,1,1,0,night", policy=policy
    )
    fits, huge, owl = run.jobs
    assert (fits.end, huge.start, huge.end, owl.start) == (10, None, None, None)
    assert "1 Insufficient nvidia.com/gpu" in huge.message
    assert (owl.reason, "p/late" in owl.message) == ("RefusedByPolicy", True)
    assert (run.mean_wait, figures(run)["end"]) == (0, 10)


def test_a_long_wait_is_put_down_to_what_stopped_it_for_most_of_the_time(play):
    policy = "queue a { limit gpu 4 } queue b { } policy t { queue by pod.namespace }"
    rows = [
        "own,0,30,4,1,0,a",
        "other,0,9000,4,1,0,b",
        "urgent,10,9000,4,1,5,b",
        "late,20,1,4,1,0,a",
    ]
    rows += [f"tick{index},{index * 1000},1,0,1,0,b" for index in range(9)]
    late = play(HEADER, *rows, policy=f"{policy} policy q {{ protect true }}").jobs[3]
    assert (late.start, "Insufficient nvidia.com/gpu" in late.message) == (9000, True)


def test_the_figures_add_up(play):
    lines = ("submit,duration,gpu,cpu", "0,3600,2,64", "0,3600,2,64", "0,7200,0,0")
    run = figures(play(*lines))
    overall = run["overall"]
    assert overall["waitSeconds"] == pytest.approx(
        {"mean": 1200, "median": 0, "p95": 3240, "p99": 3528, "max": 3600}
    )
    assert overall["timeToFinishSeconds"]["mean"] == 6000
    assert (overall["gpuHours"], run["capacityGpuHours"], overall["gpuUse"]) == (4, 16, 0.25)
    assert (overall["strandedGpuHours"], run["idleGpuHoursWhileJobsWait"]) == (12, 6)
    by_size = [(each["size"], each["jobs"], each["strandedGpuHours"]) for each in run["bySize"]]
    assert by_size == [("no GPU", 1, 6), ("2-4 GPUs", 2, 6)]


def test_the_clusters_own_pods_stay_and_earn_a_warning(table):
    cluster = policysched.load_cluster(node("n", gpu=8), pod("old", gpu=6, node="n"))
    result = policysched.replay(table("submit,duration,gpu", "0,10,2", "0,10,2", "0,10,3"), cluster)
    assert [job.start for job in result.runs[0].jobs] == [0, 10, None]
    assert "they ask for 6 GPUs" in result.warnings[0]


def test_two_bundles_are_compared_job_by_job(table):
    trace = table(HEADER, "a1,0,100,8,1,0,a", "a2,1,100,8,1,0,a", "b1,2,10,8,1,0,b")
    favouring = {"b.pol": 'policy p { order pod.namespace == "b" }'}
    cluster = policysched.load_cluster(node("n", gpu=8))
    found = policysched.replay(trace, cluster, policy=favouring, against={"a.pol": ""}).to_dict()
    assert [run["policy"] for run in found["runs"]] == ["b.pol", "a.pol"]
    teams = [list(each.values()) for each in found["comparison"]["byNamespace"]]
    assert teams == [["a", 2, 0, 1, 54.5, 49.5], ["b", 1, 1, 0, 98, 198]]


def test_the_jobs_drop_into_pandas(play):
    frame = pd.DataFrame(play(HEADER, "x,0,10,8,1,0,a", "y,0,10,8,1,0,b", policy=TEAMS).jobs)
    assert frame.groupby("queue")["wait"].mean().to_dict() == {"a": 0, "b": 10}


def test_a_backlog_costs_a_few_attempts_a_job_however_long_it_is(play, monkeypatch):
    engines, start = [], Engine.__init__
    monkeypatch.setattr(
        Engine, "__init__", lambda *given: engines.append(given[0]) or start(*given)
    )
    rows = (
        f",{index},{3600 + index},{1 + index % 4},1,0,{'ab'[index % 2]}" for index in range(600)
    )
    assert play(HEADER, *rows, policy=TEAMS).mean_wait > 86400
    assert engines[0].attempts < 5 * 600
