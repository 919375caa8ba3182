"""Nodes that go down, checkpoints, restarts and goodput."""

import json
import random

import jsonschema
import pytest

import policysched
from policysched._cli.render.replay.page import as_html
from policysched._cli.render.replay.text import as_text
from policysched._engine import Engine
from policysched._files import load_schema
from policysched._model import Node, Pod
from tests.replay.test_recordings import START, ran, seen, text_of
from tests.support.objects import gang, node, pod
from tests.support.offline import ROOT, run_command
from tests.support.pages import Page

JOBS, FAULTS = "name,submit,duration,gpu,pods,priority", "node,start,end"
IN_ORDER = 'policy p { prefer node.name == "n0" }'


def figures(run):
    return policysched.ReplayResult((run,), ()).to_dict()["runs"][0]


def gpu_seconds_lost(job):
    return pytest.approx(job.lost_gpu_hours * 3600, abs=0.01)


@pytest.mark.parametrize(
    ("options", "end", "lost"),
    [
        ({}, 2250, 950),
        ({"checkpoint": 300}, 1350, 50),
        ({"checkpoint": 950}, 1300, 0),
        ({"checkpoint": 300, "restart": 20}, 1370, 70),
    ],
)
def test_a_pod_is_replaced_after_its_toleration_and_goes_on_from_its_checkpoint(
    play, table, options, end, lost
):
    faults = table(FAULTS, "n0,950,")
    run = play(JOBS, "a,0,1000,8,1,0", nodes=2, policy=IN_ORDER, faults=faults, **options)
    [job], found = run.jobs, figures(run)
    assert (job.end, job.faults, job.evictions) == (pytest.approx(end), 1, 0)
    assert gpu_seconds_lost(job) == 8 * lost
    assert run.goodput == pytest.approx(1000 / (end + 950))
    assert found["downGpuHours"] == pytest.approx(8 * (end - 950) / 3600)
    assert found["overall"]["delaySeconds"]["mean"] == pytest.approx(end - 1000)


def test_a_column_overrides_the_default_and_a_victim_saves_nothing_in_its_grace(play):
    rows = ("own,0,1000,2,0,60,5", "usual,0,1000,2,0,,", "none,0,1000,4,0,0,0", "high,100,50,8,9,,")
    run = play(
        "name,submit,duration,gpu,priority,checkpoint,restart", *rows, checkpoint=40, restart=9
    )
    assert [job.end for job in run.jobs] == pytest.approx([1125, 1109, 1180, 180])
    assert [gpu_seconds_lost(job) for job in run.jobs] == [2 * 75, 2 * 59, 4 * 130, 0]


def test_a_pod_outlasts_a_short_fault_in_place_and_overlapping_faults_are_one(play, table):
    faults = table(FAULTS, "n0,150,250", "n0,100,200", "n0,160,170", "n0,9000,9999")
    run = play(JOBS, "a,0,1000,8,1,0", faults=faults, restart=10)
    assert (run.jobs[0].end, run.jobs[0].faults, figures(run)["end"]) == (1260, 1, 1260)


def test_the_engine_sees_what_kubernetes_would_show(play, table, monkeypatch):
    told, upsert, remove = [], Engine.upsert, Engine.remove

    def tell(engine, item):
        told.append((engine._store.now % 86400, item))

    monkeypatch.setattr(Engine, "upsert", lambda e, item: tell(e, item) or upsert(e, item))
    monkeypatch.setattr(Engine, "remove", lambda e, kind, key: tell(e, key) or remove(e, kind, key))
    play(JOBS, "a,0,1000,8,1,0", faults=table(FAULTS, "n0,100,5000"))
    before, down, after = (item for _, item in told if isinstance(item, Node))
    assert (after, down.conditions["Ready"]) == (before, "Unknown")
    assert {(each.key, each.effect) for each in down.taints} == {
        ("node.kubernetes.io/unreachable", effect) for effect in ("NoSchedule", "NoExecute")
    }
    old, new = (item for at, item in told if at == 400 and isinstance(item, Pod))
    assert (old.terminating, old.node_name, new.terminating, new.node_name) == (
        True,
        "n0",
        False,
        "",
    )
    assert old.uid != new.uid
    assert old.owner == new.owner is not None
    assert [at for at, item in told if item == old.uid] == [5000]


@pytest.mark.parametrize(("nodes", "whole_again"), [(3, 800), (2, 2000)])
def test_a_broken_gang_holds_its_gpus_and_all_of_it_goes_back(play, table, nodes, whole_again):
    options = {"checkpoint": 200, "restart": 10, "release_after": 0, "policy": IN_ORDER}
    run = play(JOBS, "g,0,1000,8,2,0", nodes=nodes, faults=table(FAULTS, "n0,500,2000"), **options)
    assert run.jobs[0].end == pytest.approx(whole_again + 10 + 600)
    assert gpu_seconds_lost(run.jobs[0]) == 8 * (2 * 110 + whole_again - 500)
    assert figures(run)["overall"]["gpuHours"] - run.jobs[0].lost_gpu_hours == pytest.approx(
        16 / 3.6
    )


@pytest.mark.parametrize(
    ("options", "whole_again", "evictions"),
    [({}, 1130, 1), ({"release_after": 1000}, 1830, 1), ({"release_after": 1e9}, 9000, 0)],
)
def test_a_broken_gang_starts_again_in_another_rack(play, table, options, whole_again, evictions):
    racks = [node(f"{r}{i}", 64, "256Gi", 8, labels={"rack": r}) for r in "ab" for i in range(2)]
    faults = table(FAULTS, "b0,0,10", "a0,500,9000")
    setting = {"nodes": 0, "beside": racks, "policy": 'policy p { gang within "rack" }'}
    [job] = play(JOBS, "g,0,1000,8,2,0", faults=faults, checkpoint=200, **setting, **options).jobs
    assert (job.end, job.evictions) == (pytest.approx(whole_again + 600), evictions)
    assert gpu_seconds_lost(job) == 8 * (2 * 100 + whole_again - 500)


def test_a_move_is_an_eviction_and_loses_the_work_since_the_checkpoint(play):
    rows = ("a,0,1000,4,1,0", "b,1,1000,4,1,0", "whole,250,100,8,1,0")
    policy = "policy p { score node.free.gpu\n movable true }"
    a, b, whole = play(JOBS, *rows, nodes=2, policy=policy, checkpoint=100).jobs
    assert (whole.start, a.evictions, b.evictions, b.end) == (280, 0, 1, pytest.approx(1080))
    assert gpu_seconds_lost(b) == 4 * (49 + 30)


def test_an_expulsion_is_an_eviction_too(play):
    policy = "policy p { expel pod.runtime >= 250s }"
    run = play(JOBS, "a,0,1000,8,1,0", policy=policy, checkpoint=200)
    [job], text = run.jobs, as_text(policysched.ReplayResult((run,), ()))
    assert figures(run)["overall"]["evictionsByCause"] == {"expel": 4}
    assert "evictions, by expel rules 4" in " ".join(text.split())
    assert (job.evictions, job.end) == (4, pytest.approx(4 * 280 + 200, abs=0.1))
    assert job.lost_gpu_hours * 3600 == pytest.approx(8 * 4 * (50 + 30), abs=1)


@pytest.mark.parametrize(
    ("pace", "expelled"), [({"expel_count": 1}, 1), ({"expel_count": 1, "expel_share": 1}, 3)]
)
def test_a_replay_takes_the_pace_of_expulsions(play, pace, expelled):
    jobs = (f"{name},0,300,1,1,0" for name in "abc")
    run = play(JOBS, *jobs, policy="policy p { expel pod.runtime >= 250s }", checkpoint=200, **pace)
    assert figures(run)["overall"]["evictionsByCause"] == {"expel": expelled}


@pytest.mark.parametrize("seed", range(2))
def test_the_work_that_is_kept_is_the_work_that_was_asked_for(play, table, seed):
    rng = random.Random(seed)
    jobs = [
        (
            f"j{index}",
            rng.randrange(6000),
            rng.randrange(100, 3000),
            *rng.choice([(1, 1), (4, 1), (8, 1), (4, 3), (8, 2)]),
            rng.randrange(5),
        )
        for index in range(20)
    ]
    starts = [rng.randrange(6000) for _ in range(15)]
    faults = [f"n{rng.randrange(4)},{at},{at + rng.choice([20, 300, 3000])}" for at in starts]
    rows = (",".join(map(str, job)) for job in jobs)
    run = play(JOBS, *rows, nodes=4, faults=table(FAULTS, *faults), checkpoint=250, restart=40)
    overall = figures(run)["overall"]
    assert overall["finished"] == len(jobs)
    asked = sum(duration * gpu * pods for _, _, duration, gpu, pods, _ in jobs)
    assert (overall["gpuHours"] - overall["lostGpuHours"]) * 3600 == pytest.approx(asked)
    assert min(overall["faults"], overall["evictions"]) >= 3


def test_a_job_whose_node_stays_down_says_why_it_never_finishes(play, table):
    [job] = play(JOBS, "a,0,1000,8,1,0", faults=table(FAULTS, "n0,100,")).jobs
    assert (job.end, "untolerated taint" in job.message) == (None, True)


@pytest.fixture
def recorded(tmp_path, table):
    def play(entries, fault, **options):
        (tmp_path / "trace").write_text(text_of(seen(0, node("other", 4)), *entries))
        faults = table(FAULTS, fault)
        policy = {"a.pol": 'policy p { prefer node.name == "n" }'}
        run = policysched.replay(tmp_path / "trace", faults=faults, policy=policy, **options).runs[
            0
        ]
        return run.jobs[0]

    return play


@pytest.mark.parametrize(("minimum", "end"), [(1, 1001), (2, 1061)])
def test_a_gang_works_on_only_if_the_member_that_it_lost_was_spare(recorded, minimum, end):
    members = [seen(1, pod(name, 4, labels=gang("g", minimum))) for name in "ab"]
    entries = [*members, *ran("a", 1, 101), *ran("b", 1, 1001)]
    job = recorded(entries, f"n,{START + 51},{START + 61}")
    assert job.end - START == end


@pytest.mark.parametrize(
    ("owner", "tolerates", "end"),
    [("Job", 20, 170), ("StatefulSet", 20, 1100), ("Job", None, 1100)],
)
def test_a_recorded_pod_goes_by_its_toleration_and_controller(recorded, owner, tolerates, end):
    manifest = pod("a", 4)
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": tolerates}
    manifest["spec"]["tolerations"] = [toleration]
    entries = [seen(1, manifest, owner), *ran("a", 1, 101)]
    assert recorded(entries, f"n,2026-01-01 00:00:50,{START + 1000}").end - START == end


@pytest.mark.parametrize(
    ("submit", "row", "message"),
    [
        ("0", "N0,1,2", r'column 1 \(node\) is "N0", and must be a node .* such as "n0"'),
        ("0", "n0,9,2", r'column 3 \(end\) is "2", and must be no earlier than the start, 9'),
        ("0", "n0,soon,2", r'column 2 \(start\) is "soon", and must be a number of seconds'),
        ("0", "n0,,2", r"column 2 \(start\) is empty"),
        ("0", "n0,1", "this row has 2 cells"),
        ("0", "n0,2025-01-01 09:00,", "column 2 .* must be seconds, as the trace's"),
        ("2025-01-01 09:00", "n0,60,", "column 2 .* must be a date or a Unix time"),
    ],
)
def test_a_bad_fault_is_named_with_its_place(play, table, submit, row, message):
    faults = table(FAULTS, "", row)
    with pytest.raises(policysched.InputError, match=f"{faults.name}:3: {message}"):
        play("submit,duration", f"{submit},10", faults=faults)


@pytest.mark.parametrize("name", ["checkpoint", "restart", "release_after"])
@pytest.mark.parametrize("value", [-1, float("nan"), "1h"])
def test_a_bad_duration_is_named(play, name, value):
    with pytest.raises(policysched.InputError, match=f"{name}: .* is not a number of seconds"):
        play("submit,duration", "0,10", **{name: value})


def test_faults_that_miss_the_trace_earn_a_warning(table):
    cluster, trace = policysched.load_cluster(node("n")), table("submit,duration", "100,10")
    [warning] = policysched.replay(trace, cluster, faults=table(FAULTS, "n,0,5", "n,900,")).warnings
    assert "no fault falls between" in warning


def test_the_text_and_the_page_give_both_runs_goodput(table):
    cluster, trace = policysched.load_cluster(node("n", gpu=8)), table(JOBS, "a,0,300,8,1,0")
    faults, never = table(FAULTS, "n,100,200"), {"b.pol": "policy p { filter false }"}
    result = policysched.replay(trace, cluster, faults=faults, against=never)
    assert "goodput 75.0% 0.0% GPU-hours down 0.2 0" in " ".join(as_text(result).split())
    text = " ".join(Page(as_html(result, "jobs.csv")).text.split())
    assert ("75.0% goodput" in text, "those that are up" in text) == (True, True)


def test_the_command_takes_the_same_as_the_api(table):
    demo = ROOT / "docs" / "replay"
    cluster, trace = (
        policysched.load_cluster(demo / "nodes.yaml"),
        table(JOBS, "g,2025-03-03 09:00,2h,8,4,0"),
    )
    faults = demo / "faults.csv"
    flags = (
        "--checkpoint",
        "10min",
        "--restart",
        "1min",
        "--release-after",
        "0",
        "--format",
        "json",
    )
    done = run_command(
        "replay", "-f", demo / "nodes.yaml", "--trace", trace, "--faults", faults, *flags
    )
    document = json.loads(done.stdout)
    jsonschema.validate(document, load_schema("replay"))
    options = {"faults": faults, "checkpoint": 600, "restart": 60, "release_after": 0}
    assert document == policysched.replay(trace, cluster, **options).to_dict()
    assert document["runs"][0]["overall"]["faults"] == 1
