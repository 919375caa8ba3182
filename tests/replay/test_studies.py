"""`--repeat`, `--vary` and `--alone`, and the processes that play them."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import jsonschema
import pytest

import policysched
from policysched import InputError
from policysched._api import varied
from policysched._cli.render.replay.page import as_html
from policysched._cli.render.replay.text import as_text
from policysched._files import load_schema
from policysched._language import Variation
from policysched._simulator.replay import cores
from tests.replay.test_recordings import ran, seen, text_of
from tests.support.devices import gpus, resource_slice
from tests.support.objects import gang, node, pod
from tests.support.offline import run_command, write
from tests.support.pages import HOSTILE, Page

HEADER = "submit,duration,gpu,namespace"
BY = "\npolicy teams { queue by pod.namespace }\n"
TWO = [node(f"n{index}", 64, "256Gi", 8) for index in range(2)]
LENDING, LIMITS = (f'queue "*" {{ {word} gpu 8 }}{BY}' for word in ("guarantee", "limit"))
PAIRS = [f"{1000 * (index // 2)},100,8,a" for index in range(10)]


@pytest.fixture
def study(table):
    """The result, and its JSON."""

    def study(rows, policy="", against=None, nodes=TWO, **options):
        against = None if against is None else {"b.pol": against}
        cluster, trace = policysched.load_cluster(nodes), table(HEADER, *rows)
        result = policysched.replay(
            trace, cluster, policy={"a.pol": policy}, against=against, **options
        )
        jsonschema.validate(result.to_dict(), load_schema("replay"))
        return result, result.to_dict()

    return study


def words(result):
    return " ".join(as_text(result).split())


def test_a_gain_that_recurs_is_clear_and_the_same_on_any_number_of_cores(study, monkeypatch):
    rows = [*PAIRS, "500,10,1,b"]
    monkeypatch.setattr(cores, "_usable_cores", lambda: 3)
    result, found = study(rows, LENDING, LIMITS)
    waits = [each["meanWaitSeconds"] for each in found["repeats"][1]]
    assert (len(set(waits)), waits[0]) == (5, found["runs"][1]["meanWaitSeconds"])
    assert all(475 <= 11 * each <= 500 for each in waits)
    wait = found["intervals"]["meanWaitSeconds"]
    assert wait["low"] < wait["difference"] == pytest.approx(-sum(waits) / 5)
    assert wait["high"] < 0
    a, b = found["intervalsByQueue"]
    assert (a["queue"], b["queue"]) == ("a", "b")
    assert b["meanDelaySeconds"] == {"difference": 0, "low": 0, "high": 0}
    assert "better GPU-hours lost 0 0 to 0 no clear difference" in words(result)
    monkeypatch.setattr(cores, "_usable_cores", lambda: 1)
    assert study(rows, LENDING, LIMITS)[1] == found


def test_one_lucky_tie_is_no_difference_though_every_play_has_it(study):
    rows = ["0,100,8,x", "20,1000,8,a", "40,10,8,b"]
    first = [f'policy p {{ order pod.namespace == "{each}" }}' for each in "ba"]
    found = study(rows, *first, nodes=TWO[:1], repeat=3, hold_after=1e6)[1]
    wait = found["intervals"]["meanWaitSeconds"]
    assert wait["low"] < wait["difference"] == -330 < 0 < wait["high"]


def test_a_bundle_gains_nothing_by_never_starting_a_job(study):
    rows = ["0,9000,8,big", *(f"{10 + 20 * index},10,8,a" for index in range(10))]
    refusing = 'policy p { filter pod.namespace != "big" }'
    for sign, bundles in ((1, (refusing, "")), (-1, ("", refusing))):
        result, found = study(rows, *bundles, nodes=TWO[:1], repeat=1)
        assert min(sign * e for each in found["intervals"].values() for e in each.values()) == 0
        big = found["intervalsByNamespace"][1]
        assert sign * big["meanWaitSeconds"]["difference"] == 9100
        assert "1 job that the other bundle finishes could never finish" in words(result)


def test_repeats_of_one_bundle_give_a_range(study):
    assert "OVER 2 PLAYS MEAN LEAST MOST" in words(study(PAIRS[:2], LIMITS, repeat=2)[0])
    for bad in (0, 101, 1.5):
        with pytest.raises(InputError, match="not a whole number from 1 to 100"):
            study(PAIRS, repeat=bad)


GRACE = f"let grace = 1min\n{LENDING}policy p {{ protect pod.runtime < grace }}"


def test_settings_trade_waits_against_lost_work(study):
    rows = ["0,7200,8,a", "0,7200,8,a", "1800,60,8,b"]
    vary = {"grace": ["0", "1h", "3h"], "*.limit.gpu": [16]}
    result, found = study(rows, GRACE, vary=vary)
    figures = [(e["meanWaitSeconds"], e["lostGpuHours"], e["unbeaten"]) for e in found["variants"]]
    assert found["variants"][1]["values"] == {"grace": "1h", "*.limit.gpu": "16"}
    assert figures == [
        (10, pytest.approx(8 * 1830 / 3600), True),
        (pytest.approx(610, abs=1), pytest.approx(8 * 3630 / 3600, abs=0.01), False),
        (1800, 0, True),
    ]
    assert "2 1h 16 10.2min" in words(result)
    assert "unbeaten" in Page(as_html(result, "jobs.csv")).text


def test_a_setting_under_which_a_job_never_starts_is_beaten(study):
    rows = ["0,1000,8,a", "1,10,8,a", *["2,10,4,a"] * 4]
    found = study(rows, LIMITS, vary={"*.limit.gpu": [4, 8]})[1]["variants"]
    assert [(each["unfinished"], each["unbeaten"]) for each in found] == [(2, False), (0, True)]


SITE = """\ufefflet zone = "a" # é\r
let sizes = [1,\r
  2]\r
let most = 4\r
pool h100 when node.labels["zone"] == zone\r
queue top {}\r
queue "ml.prod" { guarantee gpu 4 in h100, cpu 8,\r
  priority 1 limit cpu 64, }\r
policy p { queue by pod.namespace filter pod.requests.gpu in sizes or pod.priority < most }\r
"""


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("zone=eu-1", 'let zone = "eu-1" # é'),
        ('zone="x,y"', 'let zone = "x,y" # é'),
        ("sizes = [4, 8]", "let sizes = [4, 8]\r\nlet most"),
        ("ml.prod.guarantee.gpu.h100=8", "gpu 8 in h100, cpu 8,"),
        ("ml.prod.guarantee.gpu in h100=8", "gpu 8 in h100, cpu 8,"),
        ("ml.prod.priority=-2", " priority -2 limit"),
        ("ml.prod.limit.example.com/fpga=2", ' limit "example.com/fpga" 2 }'),
        ("ml.prod.parent=top", ' parent "top" }'),
        ("top.halfLife=2d", "queue top { halfLife 2d }"),
    ],
)
def test_a_value_is_written_into_the_bundle(flag, text):
    values = {name: only for name, [only] in varied([flag]).items()}
    assert text in Variation({"a.pol": SITE}).sources(values)["a.pol"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["mots=1"], "no top-level `let` without parameters named `mots`; did you mean `most`"),
        (["ml.prd.weight=1"], "no declared queue named `ml.prd`; did you mean `ml.prod`"),
        (["top.guarantee=1"], "one of weight, priority"),
        (["top.limit.gpus=1"], "did you mean `gpu`"),
        (["most=1,5min"], "most=5min: the `let` is a number, and `5min` is a duration"),
        (["most=1 policy q {}"], "is not one value"),
        (["most=1,,2"], "a value is missing"),
        (["top.weight=1 limit gpu 2"], "is not an amount"),
        (["top.limit.gpu=2Gi"], "takes a number"),
        (["top.limit.gpu.a100=2"], "no pool named `a100`"),
        (["top.weight=1", "ml.prod.guarantee.cpu=99"], "top.weight=1, ml.prod.guarantee.cpu=99: "),
        ([f"{e}=0,1,2,3,4,5,6,7,8,9,10" for e in "ab"], "121 combinations, and the most is 100"),
        (["most"], "is not NAME=V1,V2"),
        (["most=1", "most=2"], "given twice"),
    ],
)
def test_a_bad_variation_names_its_cause(study, flags, message):
    with pytest.raises((InputError, ValueError), match=message):
        study(PAIRS, SITE, vary=varied(flags))


def alone(found):
    """Each queue's nodes, GPUs, jobs left out, waits when sharing and alone, and if it loses."""
    return {
        e["queue"]: (
            *(e[key] for key in ("nodes", "gpus", "cannotRunAlone")),
            *(e[side] and e[side]["meanWaitSeconds"] for side in ("sharing", "alone")),
            e["loses"],
        )
        for e in found["alone"]
    }


def test_a_borrower_gains_and_an_owner_that_waits_for_its_room_loses(study):
    rows = ["0,1000,8,a", "0,1000,8,a", "100,10,4,b", "100,10,4,b", "5000,10,8,b", "6000,10,1,c"]
    policy = f"queue a {{ guarantee gpu 8 }} queue b {{ guarantee gpu 4 }} queue c {{}}{BY}"
    result, found = study(rows, policy, alone=True)
    assert alone(found) == {
        "a": (1, 8, 0, 0, 500, False),
        "b": (1, 4, 1, 30, 5, True),
        "c": (0, 0, 1, 0, None, False),
    }
    assert "Queue b loses by sharing: its jobs wait 25s longer on average" in words(result)
    with pytest.raises(InputError, match="no `queue by`"):
        study(rows, alone=True)


def test_departments_and_pools_get_their_own_machines(study):
    nodes = [node(e, 64, "256Gi", 8, labels={"kind": e[0]}) for e in ("x1", "x2", "y1", "y2")]
    policy = f"""pool x when node.labels["kind"] == "x"  pool y when true
        queue lab {{ guarantee gpu 8 in x, gpu 16 in y }}
        queue a {{ parent lab guarantee gpu 8 in y }}
        queue b {{ parent lab }}
        queue c {{ guarantee gpu 24 in x keep gpu 8 in x }}{BY}"""
    result, found = study(
        [*["0,100,8,a"] * 3, "0,100,8,c", "200,9,1,b"], policy, None, nodes, alone=True
    )
    assert alone(found) == {
        "lab": (3, 24, 0, 0, 0, False),
        "a": (1, 8, 0, 0, 100, False),
        "b": (0, 0, 1, 0, None, False),
        "c": (2, 16, 0, 0, 0, False),
    }
    assert "less than the guarantee of queue c" in result.warnings[0]


def test_a_private_cluster_may_be_of_devices(study):
    nodes = [e for name in "de" for e in (node(name), resource_slice(name, gpus(2)))]
    policy = f"queue a {{ guarantee gpu 1 }}{BY}"
    found = study(["0,100,1,a"] * 3, policy, None, nodes, alone=True)[1]
    assert alone(found) == {"a": (1, 1, 0, 0, 100, False)}


def test_a_recorded_gang_and_the_teams_running_pod_go_with_it(tmp_path):
    members = [pod(name, cpu=2, namespace="a", labels=gang("g", 2)) for name in "xy"]
    running = pod("old", cpu=4, namespace="a", nodeName="n")
    entries = [seen(0, node("m", 4)), seen(0, running), *(seen(1, e, "Job") for e in members)]
    entries += [seen(2, pod("other", cpu=4, namespace="b")), *ran("other", 50, 60)]
    entries += [e for each in members for e in ran(each["metadata"]["name"], 1, 11)]
    entries += [{"event": "ended", "at": entries[0]["at"] + 101, "uid": "old"}]
    (trace := tmp_path / "trace").write_text(text_of(*entries))
    policy = {"a.pol": f'queue a {{ guarantee cpu 4 }} queue "*" {{}}{BY}'}
    found = policysched.replay(trace, policy=policy, alone=True, repeat=2).to_dict()
    nodes, _, left_out, sharing, own, _ = alone(found)["a"]
    assert (nodes, left_out) == (1, 0)
    assert sharing < 10 < 97 < own < 100


def test_the_command_takes_all_three_and_users_text_stays_text(table, tmp_path):
    text = f'let zone = "a"\n{LENDING}policy p {{ score node.name == zone }}'
    (policy := tmp_path / "a.pol").write_text(text)
    trace, vary = table(HEADER, *PAIRS[:2]), {"zone": [json.dumps(HOSTILE), "b"]}
    flags = "--alone", "--repeat", 2, "--vary", "zone=" + ",".join(vary["zone"]), "--format", "json"
    printed = run_command(
        "replay", "-f", write(tmp_path, *TWO), "--trace", trace, "--policy", policy, *flags
    )
    cluster = policysched.load_cluster(TWO)
    result = policysched.replay(trace, cluster, policy=policy, alone=True, repeat=2, vary=vary)
    assert json.loads(printed.stdout) == result.to_dict()
    assert "script" not in Page(as_html(result, "jobs.csv")).tags


def _fail(report):
    raise ZeroDivisionError


def _interrupt(count):
    if count:
        raise KeyboardInterrupt


def _endless(report):
    report(1)
    threading.Event().wait()


@pytest.mark.parametrize(
    ("task", "report", "error"),
    [
        (_fail, bool, ZeroDivisionError),
        (lambda report: os.kill(os.getpid(), signal.SIGKILL), bool, ChildProcessError),
        (_endless, _interrupt, KeyboardInterrupt),
    ],
)
def test_an_error_or_ctrl_c_ends_every_worker(monkeypatch, task, report, error):
    monkeypatch.setattr(cores, "_usable_cores", lambda: 2)
    with pytest.raises(error):
        cores.on_all_cores([_endless, task, _endless], report)
    assert not multiprocessing.active_children()


def test_the_scheduler_loads_neither_the_statistics_nor_the_workers():
    script = "import sys, policysched._cli, policysched._live; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"policysched._live", "scipy", cores.__name__} & {*loaded} == {"policysched._live"}
