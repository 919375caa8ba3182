import io
import json

import jsonschema
import pytest

import policysched
from policysched._cli.render import progress as _progress
from policysched._cli.render.html import as_html
from policysched._files import load_schema
from tests.support.objects import node, pod
from tests.support.offline import NOW, as_text, run_command, write
from tests.support.pages import HOSTILE, Page

STARVED = [
    node("n10", cpu="4", gpu=4),
    node("n9", cpu="4"),
    pod("busy", cpu="3", gpu=1, node="n10"),
    pod("a", cpu="3", gpu=1),
    pod("b", cpu="3", gpu=1),
]


def simulated(folder, *manifests):
    result = policysched.simulate(policysched.load_cluster(write(folder, *manifests), now=NOW))
    return result._simulation, result._usage


@pytest.mark.parametrize(
    ("pods", "stranded"),
    [
        ([pod("no-gpu-pod-anywhere", cpu="8")], 0),
        ([pod("ample-cpu-left", cpu="1", gpu=1)], 0),
        ([pod("cpu-for-one-more", cpu="4", gpu=1)], 6),
        ([pod("no-memory-left", memory="16Gi", gpu=1)], 7),
        ([pod("odd-size", cpu="1", gpu=3)], 2),
        ([pod("greedy", cpu="6", gpu=1), pod("modest", cpu="1", gpu=3)], 1),
    ],
)
def test_free_gpus_that_no_size_of_pod_could_fill_are_stranded(tmp_path, pods, stranded):
    _, usage = simulated(tmp_path, node("n", cpu="8", memory="16Gi", gpu=8), *pods)
    assert usage.stranded_gpus == stranded


def test_text_and_json_give_the_stranded_gpus_and_the_causes():
    text = run_command("simulate", "-f", "-", stdin=as_text(*STARVED)).stdout
    assert "Stranded GPUs: 3 of the 3 that are free, on 1 node." in text.splitlines()
    result = run_command("simulate", "-f", "-", "--format", "json", stdin=as_text(*STARVED))
    output = json.loads(result.stdout)
    jsonschema.validate(output, load_schema("simulate"))
    gpus = {"allocatable": 4, "free": 3, "stranded": 3, "strandedByNode": {"n10": 3}}
    assert output["gpus"] == gpus
    [cause] = output["waiting"]
    assert (cause["count"], cause["reason"]) == (2, "Unschedulable")


def test_the_page_has_the_figures_each_node_and_the_waiting_pods():
    result = run_command("simulate", "-f", "-", "--format", "html", stdin=as_text(*STARVED))
    page = Page(result.stdout)
    assert "0 of 2 pods placed 2 waiting" in page.text
    assert "3 of 3 free GPUs stranded" in page.text
    assert "2 pods Unschedulable 0/2 nodes are available" in page.text
    assert "default/a default/b" in page.text
    (idle, idle_colours), (busy, busy_colours) = page.nodes.items()
    assert idle.startswith("n9\ncpu: 0 of 4\n")
    assert busy.endswith("nvidia.com/gpu: 1 of 4\n3 GPUs stranded")
    assert idle_colours == "--r0:var(--b0);--r1:var(--b0);--r2:var(--b0);--r3:var(--b6)"
    assert busy_colours == "--r0:var(--b3);--r1:var(--b0);--r2:var(--b1);--r3:var(--b1)"
    assert page.attributes.isdisjoint({"src", "href"})
    assert "url(" not in result.stdout


@pytest.mark.parametrize("form", ["text", "html"])
def test_only_a_page_loads_the_templates(monkeypatch, form):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run_command("simulate", "-f", "-", "--format", form, stdin=as_text(*STARVED))
    assert (result.returncode, "jinja2" in result.stderr) == (0, form == "html")


def test_an_empty_cluster_still_gives_a_page(tmp_path):
    assert "0 of 0 nodes in use" in Page(as_html(*simulated(tmp_path), "")).text


def hostile_cluster():
    host = node("n", cpu="4")
    host["metadata"]["name"] = HOSTILE
    host["status"]["allocatable"][HOSTILE] = "1"
    waiting = pod(HOSTILE, cpu="9")
    waiting["metadata"]["namespace"] = "::error::"
    victim = pod("victim" + HOSTILE, cpu="4", node=HOSTILE)
    return [host, victim, waiting, pod("urgent" + HOSTILE, cpu="4", priority=9)]


def test_text_from_the_cluster_stays_text_in_the_page(tmp_path):
    written = as_html(*simulated(tmp_path, *hostile_cluster()), HOSTILE)
    page = Page(written)
    assert "script" not in page.tags
    assert all(line.isprintable() for line in written.split("\n"))
    shown = r'"><script>x</script>\x1b[2J\u202e\n::error::a'
    assert f"default/victim{shown}" in page.text
    assert f"::/{shown}" in page.text
    assert next(iter(page.nodes)).startswith(shown)


def commands_in(output):
    """The lines that a terminal or a CI runner would act on."""
    return [
        line
        for line in output.split("\n")
        if not line.isprintable() or line.lstrip().startswith("::") or "##[" in line
    ]


def test_text_from_a_cluster_and_a_policy_stays_text_in_a_terminal_or_a_ci_log(tmp_path):
    (tmp_path / "a.pol").write_text('policy a { filter pod.priority > 0 reason "\u202e##[error]" }')
    result = run_command(
        "simulate", "--policy", tmp_path, "-f", write(tmp_path, *hostile_cluster())
    )
    assert result.returncode == 0
    assert r"\u202e\x23#[error]" in result.stdout
    assert commands_in(result.stdout + result.stderr) == []


@pytest.mark.parametrize(("form", "commands"), [("text", 0), ("github", 1)])
def test_a_file_name_or_a_policy_cannot_forge_an_annotation(form, commands):
    data = {"::error::\n::x.pol": "policy a { filter 1 } # \x1b[2J \u202e ##[error]"}
    stdin = as_text({"apiVersion": "v1", "kind": "ConfigMap", "data": data})
    result = run_command("validate", "-", "--format", form, stdin=stdin)
    assert result.returncode == 1
    found = commands_in(result.stdout + result.stderr)
    assert [line.startswith("::error file=<stdin>/%3A%3A") for line in found] == [True] * commands


@pytest.mark.parametrize(
    ("terminal", "shown"),
    [
        (False, "pods: 2 of 6\npods: 4 of 6\n"),
        (
            True,
            "".join(f"\r\x1b[Kpods: {n} of 6 [{'#' * 5 * n:30}]" for n in (2, 3, 4)) + "\r\x1b[K",
        ),
    ],
)
def test_progress_shows_only_once_a_run_is_long(monkeypatch, terminal, shown):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    with monkeypatch.context() as patch:
        patch.setattr(_progress.sys, "stderr", stderr)
        patch.setattr(_progress, "monotonic", iter([0, 1, 3, 4, 9]).__next__)
        with _progress.Progress("pods", 6) as progress:
            for done in (1, 2, 3, 4):
                progress(done)
    assert stderr.getvalue() == shown


def test_loading_and_deciding_report_their_progress(tmp_path):
    read, decided = [], []
    path = write(tmp_path, node("n"), pod("a"), pod("b"))
    cluster = policysched.load_cluster(path, progress=read.append)
    policysched.simulate(cluster, progress=decided.append)
    assert (read, decided[-1]) == ([1, 2, 3], 2)
