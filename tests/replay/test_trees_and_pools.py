"""A replay's figures by department and by pool."""

import jsonschema
import pytest

import policysched
from policysched._cli.render.replay import page
from policysched._cli.render.replay.text import as_text
from policysched._files import load_schema
from policysched._simulator import Timeline
from tests.support.objects import node

SITE = """
pool fast when node.name == "f"
pool slow when node.name == "s"
queue lab { guarantee gpu 8 in fast }
queue a { parent lab }
queue b { parent lab  guarantee gpu 8 in fast }
queue c { guarantee gpu 8 in slow }
policy teams {
  queue by pod.labels["team"]
  prefer fast: node.pool == "fast"
}
"""


@pytest.fixture
def result(table):
    """After an hour, b takes the fast pool from a, which moves to the slow one once c ends."""
    rows = "c,0,2h,8,c,0", "a,60,3h,8,a,0", "b,3660,5h,8,b,0"
    trace = table("name,submit,duration,gpu,label.team,grace", *rows)
    cluster = policysched.load_cluster(node("f", gpu=8), node("s", gpu=8))
    policy = {"site.pol": SITE + 'policy c when queue.name == "c" { filter node.pool == "slow" }'}
    return policysched.replay(trace, cluster, policy=policy, against={"none.pol": ""})


def test_hours_count_in_the_pool_where_they_were_spent(result):
    document = result.to_dict()
    jsonschema.validate(document, load_schema("replay"))
    run, plain = document["runs"]
    fast, slow = run["byPool"]
    hours = [{e["queue"]: round(e["gpuHours"]) for e in pool["byQueue"]} for pool in (fast, slow)]
    assert hours == [{"a": 8, "b": 40}, {"a": 24, "c": 16}]
    assert [(each["jobs"], round(each["lostGpuHours"])) for each in (fast, slow)] == [
        (2, 8),
        (1, 0),
    ]
    assert fast["capacityGpuHours"] == slow["capacityGpuHours"] == run["capacityGpuHours"] / 2
    assert [each.pool for each in result.runs[0].jobs] == ["slow", "fast", "fast"]
    assert plain["byPool"] == plain["byDepartment"] == []


def test_a_department_is_apart_from_the_queues(result):
    document = result.to_dict()
    run = document["runs"][0]
    assert [each["queue"] for each in run["byQueue"]] == ["a", "b", "c"]
    [lab] = run["byDepartment"]
    assert (lab["department"], lab["jobs"], round(lab["gpuHours"])) == ("lab", 2, 72)
    assert [(e["department"], e["jobs"]) for e in document["comparison"]["byDepartment"]] == [
        ("lab", 2)
    ]
    text = " ".join(as_text(result).split())
    assert "GPU-HOURS OF FAST SLOW a 8 24 b 40 0 c 0 16" in text


def test_the_page_counts_each_guarantee_once(result):
    summary = result.runs[0]._summary
    bounds = page._bounds(summary, Timeline(summary.history, summary.history.end, 4))
    assert set(bounds["all guarantees"].values) == {16}
    assert "<li><b>lab</b>" in page.as_html(result, "trace")
