"""`policysched replay`: its text, its JSON and its page."""

import json
import re

import jsonschema

import policysched
from policysched._cli.render.replay.page import as_html
from policysched._cli.render.replay.text import as_text
from policysched._files import load_schema
from tests.support.objects import node
from tests.support.offline import ROOT, run_command
from tests.support.pages import HOSTILE, Page

DEMO = ROOT / "docs" / "replay"
FILES = ("-f", DEMO / "nodes.yaml", "--trace", DEMO / "week.csv")
BUNDLES = ("--policy", DEMO / "lending.pol", "--against", DEMO / "limits.pol", "--repeat", 1)
BY_TEAM = {"a.pol": 'queue "*" { guarantee gpu 1 } policy t { queue by pod.labels["team"] }'}
CLUSTER = policysched.load_cluster(node("n", gpu=8))


def test_the_json_follows_its_schema_is_the_apis_and_is_the_same_every_time():
    first, second = (run_command("replay", *FILES, *BUNDLES, "--format", "json") for _ in range(2))
    assert (first.returncode, first.stdout) == (0, second.stdout)
    assert all(line.startswith("jobs finished: ") for line in first.stderr.splitlines())
    document = json.loads(first.stdout)
    jsonschema.validate(document, load_schema("replay"))
    cluster = policysched.load_cluster(DEMO / "nodes.yaml")
    result = policysched.replay(
        DEMO / "week.csv", cluster, policy=BUNDLES[1], against=BUNDLES[3], repeat=1
    )
    assert document == result.to_dict()
    assert 2 * result.runs[0].mean_wait < result.runs[1].mean_wait


def test_the_text_ends_with_the_jobs_that_could_never_start():
    rows = "name,submit,duration,gpu\nfits,0,90,8\nbig,0,1,9\nbigger,0,1,10\n"
    result = run_command("replay", *FILES[:2], "--trace", "-", stdin=rows)
    ending = " ".join(result.stdout.split("\n\n")[-1].split())
    assert result.returncode == 0
    assert ending.startswith(
        "2 jobs could never finish default/big (9 GPUs) and 1 more job could never start "
        "0/4 nodes are available: 4 Insufficient nvidia.com/gpu."
    )


def test_a_bad_row_ends_the_command_with_its_place():
    result = run_command("replay", *FILES[:2], "--trace", "-", stdin="submit,duration\n1,soon\n")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith('error: <stdin>:2: column 2 (duration) is "soon"')


def test_users_text_stays_text(table):
    cell = '"' + f"{HOSTILE}$x_".replace('"', '""') + '"'
    rows = (f"{cell},0,10,{gpus},{cell}" for gpus in (8, 8, 9))
    trace = table("name,submit,duration,gpu,label.team", *rows)
    result = policysched.replay(trace, CLUSTER, policy=BY_TEAM, against={f"{HOSTILE}.pol": ""})
    html, text = as_html(result, HOSTILE), as_text(result)
    page = Page(html)
    assert html.isascii()
    assert not page.tags & {"script", "img", "link", "a", "iframe"}
    assert not re.search(r"https?:|url\((?!#)", html)
    assert page.text.count('"><script>x</script>\\x1b[2J\\u202e') > 5
    assert not re.search("[\x1b\u202e]|^ *::error", text, re.MULTILINE)


def test_fifty_queues_share_nine_colours_and_each_has_a_panel(table):
    rows = (f"{index * 60},{600 + index},1,team-{index % 50}" for index in range(100))
    result = policysched.replay(
        table("submit,duration,gpu,label.team", *rows), CLUSTER, policy=BY_TEAM
    )
    html = as_html(result, "jobs.csv")
    assert "42 other queues" in Page(html).text
    assert (html.count("<svg"), len(html) < 1_500_000) == (6 + 50, True)


def test_a_trace_in_which_nothing_runs_still_has_a_page(table):
    result = policysched.replay(table("submit,duration,gpu", "0,1,9"), CLUSTER)
    assert "1 job could never finish" in Page(as_html(result, "jobs.csv")).text
