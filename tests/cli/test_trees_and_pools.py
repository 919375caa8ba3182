"""Departments and pools as `queues`, `explain`, `simulate` and `diff` show them."""

import pytest

import policysched
from tests.cli.test_queues import ask, by_name, queued, running
from tests.support.objects import node, pod
from tests.support.offline import NOW, ROOT
from tests.support.pages import Page
from tests.support.workbench import Workbench

SITE = """\
pool h100 when node.labels["model"] == "h100"
pool a100 when node.labels["model"] == "a100"
queue science { guarantee gpu 8 in h100  limit gpu 16 }
queue vision { parent science  guarantee gpu 4 in h100  weight 2 }
queue speech { parent science  guarantee gpu 4 in h100 }
queue serving { guarantee gpu 4 in a100  keep gpu 2 in a100  priority 1 }
policy teams { queue by pod.labels["team"] }
"""


def on(where, name, team, gpu, minutes):
    manifest = running(name, team, gpu, minutes)
    manifest["spec"]["nodeName"] = where
    return manifest


# Vision has all of its department's H100s, and some A100s to which neither has a claim.
CLUSTER = [
    node("h", gpu=8, labels={"model": "h100"}),
    node("a", gpu=8, labels={"model": "a100"}),
    on("h", "own", "vision", 4, 90),
    on("h", "extra", "vision", 4, 60),
    on("a", "far", "vision", 3, 30),
    pod("notebook", gpu=1, node="a"),
]
CLAIM = queued("claim", "speech", 4)
BY_SCIENCE = {"queue": "science", "kind": "guarantee"}


def lines(tmp_path, *arguments, manifests=CLUSTER, policy=SITE):
    bench = Workbench(tmp_path, *manifests)
    return bench.run(*arguments, "--policy", bench.policy(policy), "--now", NOW).stdout.splitlines()


def test_a_parent_sums_its_teams_and_borrows_only_what_it_does_not_cover(tmp_path):
    document, _ = ask(tmp_path, "queues", [*CLUSTER, CLAIM], policy=SITE)
    found = by_name(document)
    assert list(found) == ["science", "speech", "vision", "serving", None]
    science, vision, serving = found["science"], found["vision"], found["serving"]
    assert (science["isParent"], vision["isParent"], vision["parent"]) == (True, False, "science")
    names = "gpu", "gpu in h100", "gpu in a100"
    assert [science["requested"][each] for each in names] == [11, 8, 3]
    assert [science["borrowed"][each] for each in names] == [3, 0, 3]
    assert [vision["borrowed"][each] for each in names] == [7, 4, 3]
    assert (science["runningPods"], science["waitingPods"], science["waiting"]) == (3, 1, [])
    assert (serving["keep"], serving["priority"]) == ({"gpu in a100": 2}, 1)
    assert found["speech"]["fairShare"]["gpu in h100"] == 4
    assert document["gpusOutsideQueues"] == 1
    pools = [
        (e["name"], e["gpus"], e["gpusInQueues"], e["gpusOutsideQueues"]) for e in document["pools"]
    ]
    assert pools == [("h100", 8, 8, 0), ("a100", 8, 3, 1)]


def test_the_manuals_samples_are_what_the_commands_print(tmp_path):
    manual, manifests = (ROOT / "docs/workbench.md").read_text("utf-8"), [*CLUSTER, CLAIM]
    assert SITE in manual
    assert "\n".join(lines(tmp_path, "queues", manifests=manifests)) in manual
    sections = "\n".join(lines(tmp_path, "explain", "claim", manifests=manifests)).split("\n\n")
    shown = [each for each in sections if each.startswith(("Queue speech", "Would be evicted"))]
    assert len(shown) == 2
    assert "\n\n".join(shown) in manual


def test_naming_a_parent_shows_what_is_beneath_it(tmp_path):
    document, text = ask(tmp_path, "queues", [*CLUSTER, CLAIM], "science", policy=SITE)
    assert list(by_name(document)) == ["science", "speech", "vision"]
    assert "Would reclaim room on h, evicting default/extra." in text
    assert "serving" not in text
    cluster = policysched.load_cluster([*CLUSTER, CLAIM], now=NOW)
    result = policysched.queues(cluster, "vision", "science", policy={"site.pol": SITE})
    assert [(each.name, each.parent, each.waiting) for each in result.queues] == [
        ("vision", "science", 0),
        ("science", None, 1),
        ("speech", "science", 1),
    ]
    assert (result.gpus_outside_queues, repr(result)) == (1, "<QueuesResult queues=3 waiting=1>")


def test_a_long_table_keeps_the_ancestors_of_the_queues_that_it_shows(tmp_path):
    policy = "".join(f"queue d{n} {{}}\nqueue t{n} {{ parent d{n} }}\n" for n in range(50))
    policy += 'policy teams { queue by pod.labels["team"] }'
    text = lines(tmp_path, "queues", manifests=[node("n"), queued("p", "t9", 1)], policy=policy)
    assert [each[:4] for each in text[39:41]] == ["d9  ", "  t9"]
    assert text[41].startswith("and 60 more queues")


def test_cores_in_a_pool_are_shown_as_cores(tmp_path):
    policy = SITE + "queue batch { limit cpu 1.5 in a100 }"
    manifests = [*CLUSTER, pod("p", "500m", node="a", labels={"team": "batch"})]
    document, text = ask(tmp_path, "queues", manifests, "batch", policy=policy)
    [batch] = document["queues"]
    assert (batch["limit"], batch["requested"]["cpu in a100"]) == ({"cpu in a100": 1.5}, 0.5)
    assert "batch cpu a100 - 1.5 0.5" in text


def test_explain_gives_the_path_each_pool_and_who_covers_the_victim(tmp_path):
    document, text = ask(tmp_path, "explain", [*CLUSTER, CLAIM], "claim", policy=SITE)
    [found] = document["pods"]
    queue, [victim] = found["queue"], found["preemption"]["victims"]
    [science] = queue["ancestors"]
    assert (science["name"], science["limit"], science["requested"]["gpu"]) == (
        "science",
        {"gpu": 16},
        11,
    )
    pools = {e["pool"]: (e["borrowing"], e["mayReclaim"]) for e in queue["byPool"]}
    assert pools == {"h100": (False, True), "a100": (True, False)}
    assert (victim["name"], victim["pool"], victim["cover"]) == ("extra", "h100", BY_SCIENCE)
    assert "Queue speech (rules.pol:5), in science" in text
    assert "in h100: within the guarantee; in a100: would borrow" in text
    assert "science gpu - 16 11 4" in text
    assert "default/extra h vision science it borrows" in text


@pytest.mark.parametrize(
    ("rules", "miss"),
    [
        ("", "queue/keep"),
        ("policy p { filter own: not pod.borrowing }", "p/own"),
        ('policy p when pod.borrowing { filter own: node.name == "h" }', "p/own"),
    ],
)
def test_explain_judges_each_node_under_the_standing_in_its_pool(tmp_path, rules, miss):
    policy = SITE.replace("keep gpu 2 in a100", "") + rules if rules else SITE
    [found] = ask(tmp_path, "explain", [*CLUSTER, CLAIM], "claim", policy=policy)[0]["pods"]
    rejected = {each["name"]: each["rejectedBy"] for each in found["nodes"]}
    assert (rejected, found["refusals"]) == ({"a": [miss], "h": ["kubernetes/resources"]}, [])


def test_explain_says_who_covers_a_running_borrower(tmp_path):
    document, text = ask(tmp_path, "explain", CLUSTER, "extra", "far", policy=SITE)
    assert [each["queue"]["cover"] for each in document["pods"]] == [BY_SCIENCE, None]
    assert "It is borrowing in pool h100, and is covered by science." in text
    assert "It is borrowing in pool a100." in text


def test_explain_points_at_the_ancestor_whose_limit_stops_a_pod(tmp_path):
    manifests = [*CLUSTER, node("spare", gpu=8), queued("large", "speech", 6)]
    _, text = ask(tmp_path, "explain", manifests, "large", policy=SITE)
    assert "queue/limit rules.pol:3 0 0" in text
    assert "science has 11 of its limit of 16 gpu" in text


def test_explain_shows_protection_from_this_preemptor(tmp_path):
    def protected(against):
        policy = SITE + "policy q { filter not pod.borrowing }"
        policy += f'policy p {{ protect rival: preemptor.queue == "{against}" }}'
        [found] = ask(tmp_path, "explain", [*CLUSTER, CLAIM], "claim", policy=policy)[0]["pods"]
        return {(each["name"], each["rule"]) for each in found["protected"]["pods"]}

    assert ("extra", "p/rival") in protected("speech")
    assert protected("serving") == set()


def test_a_victim_of_a_fair_share_is_told_apart(tmp_path):
    policy = 'queue "*" {}\nreclaim fairShare\npolicy teams { queue by pod.labels["team"] }'
    held = running("old", "a", 4, 90), running("new", "a", 4, 30)
    manifests = [node("n", gpu=8), *held, queued("claim", "b", 4)]
    document, text = ask(tmp_path, "queues", manifests, "b", policy=policy)
    [job] = document["queues"][0]["waiting"]
    assert job["cover"] == {"queue": "b", "kind": "fairShare"}
    assert [(each["name"], each["cause"]) for each in job["victims"]] == [("new", "fairShare")]
    assert "would borrow, covered by the fair share of b) Would reclaim a fair share on n" in text


def test_simulate_gives_pools_and_covers(tmp_path):
    manifests = [*CLUSTER[:3], queued("more", "vision", 4, nodeSelector={"model": "h100"})]
    manifests += [queued("huge", "vision", 9), pod("loose", gpu=1, nodeSelector={"model": "a100"})]
    document, text = ask(tmp_path, "simulate", manifests, policy=SITE)
    assert [(each["pool"], each["cover"]) for each in document["pods"]] == [
        ("h100", BY_SCIENCE),
        (None, None),
        ("a100", None),
    ]
    assert "default/more h h100 vision borrowing science" in text
    assert "a100 1 8 0 1 7 1 GPU is held outside any queue." in text
    html = "\n".join(lines(tmp_path, "simulate", "--format", "html", manifests=manifests))
    assert "default/more on h (h100), in vision, covered by science" in Page(html).text
    assert '<th scope="row">  vision</th>' in html


def test_pools_are_shown_without_queues(tmp_path):
    policy = 'pool h100 when node.labels["model"] == "h100"'
    cluster = policysched.load_cluster(*CLUSTER[:2], pod("p", gpu=8), pod("q", gpu=8))
    result = policysched.simulate(cluster, policy={"a.pol": policy})
    assert {each.node: each.pool for each in result.pods} == {"h": "h100", "a": None}
    assert [(e["name"], e["nodes"]) for e in result.to_dict()["pools"]] == [("h100", 1), (None, 1)]


def test_diff_reports_a_change_of_pool_or_cover_but_not_a_renumbered_tree(tmp_path):
    bench = Workbench(tmp_path, *CLUSTER)

    def after(new):
        paths = bench.policy(SITE, "old.pol"), bench.policy(new, "new.pol")
        changes = bench.json("diff", *paths, "--now", NOW)["standings"]
        text = " ".join(bench.run("diff", *paths, "--now", NOW).stdout.split())
        return {each["name"]: each["new"] for each in changes}, text

    assert after(SITE + "queue arts {}")[0] == {}
    changes, text = after(SITE.replace("vision { parent science ", "vision {"))
    assert {name: each["cover"] for name, each in changes.items()} == {"extra": None}
    assert "(pool h100, covered by science) -> borrowing in vision (pool h100)" in text
    changes, _ = after(SITE.replace('== "a100"', '== "b200"'))
    assert {name: each["pool"] for name, each in changes.items()} == {"far": None}
