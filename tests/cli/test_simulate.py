import json
import re
import subprocess
import sys

import jsonschema
import pytest

from policysched._files import load_schema
from tests.support.objects import gang, node, pod
from tests.support.offline import COMMAND, ROOT, as_text, run_command, write


def simulate(*manifests, options=()):
    result = run_command(
        "simulate", "-f", "-", "--format", "json", *options, stdin=as_text(*manifests)
    )
    assert (result.returncode, result.stderr) == (0, "")
    output = json.loads(result.stdout)
    jsonschema.validate(output, load_schema("simulate"))
    return output


def results(output):
    return {each["name"]: each["node"] or each["reason"] for each in output["pods"]}


def test_every_unbound_pod_is_placed_in_file_order_or_says_why_not():
    output = simulate(
        pod("running", cpu="2", node="n"),
        pod("done", cpu="4", node="n") | {"status": {"phase": "Succeeded"}},
        pod("z-first", cpu="1500m", scheduler="another"),
        pod("a-second", cpu="1"),
        pod("gated", schedulingGates=[{"name": "example.com/hold"}]),
        pod("lonely", labels=gang("pair", 2)),
        node("n", cpu="4"),
        options=["--policy", "policies"],
    )
    assert list(results(output).items()) == [
        ("z-first", "n"),
        ("a-second", "Unschedulable"),
        ("gated", "SchedulingGated"),
        ("lonely", "WaitingForGang"),
    ]
    assert "Insufficient cpu" in output["pods"][1]["message"]
    assert output["allocation"][0] == {"resource": "cpu", "requested": 3.5, "allocatable": 4}


def test_a_victim_leaves_at_once_and_its_preemptor_takes_the_room():
    output = simulate(
        node("n", cpu="4"), pod("low", cpu="3", node="n"), pod("high", cpu="2", priority=10)
    )
    assert results(output) == {"high": "n"}
    preemptor = {"namespace": "default", "name": "high"}
    assert output["preempted"] == [
        {"namespace": "default", "name": "low", "node": "n", "preemptor": preemptor}
    ]
    assert output["allocation"][0]["requested"] == 2


@pytest.mark.parametrize(
    ("now", "expected"),
    [("2025-01-31T23:00:00Z", "n"), ("2025-01-31T23:00:00+09:00", "RefusedByPolicy")],
)
def test_now_is_the_time_that_rules_read(tmp_path, now, expected):
    (tmp_path / "night.pol").write_text("policy night { filter now.hour >= 22 }")
    output = simulate(node("n"), pod("a"), options=["--policy", tmp_path, "--now", now])
    assert results(output) == {"a": expected}


def test_text_ends_with_the_allocation_and_the_waiting_pods_grouped(tmp_path):
    pods = [pod(f"p{index}", cpu="3", memory="1536Mi") for index in range(6)]
    lines = run_command("simulate", "-f", write(tmp_path, node("n"), *pods)).stdout.splitlines()
    words = [line.split() for line in lines]
    assert ["default/p0", "n"] in words
    assert "Placed 1 of 6 pods on 1 node." in lines
    assert ["cpu", "3", "4", "75.0%"] in words
    assert ["memory", "1.5Gi", "16Gi", "9.4%"] in words
    assert lines[-2] == "  5 pods, Unschedulable: default/p1, default/p2, default/p3 and 2 more"
    assert lines[-1].startswith("    0/1 nodes are available: 1 Insufficient cpu.")


def test_text_from_the_files_cannot_drive_the_terminal(tmp_path):
    name = "[red]a\x1b[2J\nb"
    result = run_command("simulate", "-f", write(tmp_path, pod(name, strange=1)))
    assert "\x1b" not in result.stdout + result.stderr
    assert r"[red]a\x1b[2J\nb" in result.stdout
    assert r"[red]a\x1b[2J\nb" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-f", "absent.yaml"], "absent.yaml: cannot read it: No such file or directory"),
        (["-f", "-"], "<stdin>:2: invalid YAML"),
        (["-f", "-", "--policy", "-"], "standard input can be read only once"),
        (["-f", "demo", "--now", "01/02/2025"], '--now: "01/02/2025" is not a time'),
    ],
)
def test_bad_input_is_one_line_and_exit_two(arguments, message):
    result = run_command("simulate", *arguments, stdin="kind: Pod\n- a")
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"error: {message}")


def test_an_invalid_policy_is_diagnostics_and_exit_one():
    result = run_command("simulate", "--policy", "-", "-f", "demo", stdin="policy a { score }")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("stdin.pol:1:")


def test_a_reader_that_goes_away_causes_no_message():
    with subprocess.Popen(
        [*COMMAND, "simulate", "-f", "demo"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=ROOT,
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_demo_shows_a_gang_waiting_then_most_then_least_then_a_reclaim(tmp_path):
    command = [sys.executable, ROOT / "demo/run.py"]
    shown = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True).stdout
    rows = [line.split()[-1] for line in shown.splitlines() if line.startswith("default/worker-")]
    assert rows == ["(WaitingForGang)"] * 2 + ["large"] * 3 + ["small"] * 3
    assert [line for line in shown.splitlines() if re.match(r"\d\d:\d\d:", line)] == [
        "09:00:00  train starts on 8 GPUs, in queue research",
        "09:30:00  launch arrives, and finds no room",
        "09:30:30  train is evicted whole, and waits",
        "09:30:30  launch starts on 4 GPUs, in queue product",
        "10:30:30  launch finishes",
        "10:30:30  train starts again",
        "13:30:30  train finishes",
    ]
