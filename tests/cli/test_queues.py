"""Queues as `queues`, `explain`, `simulate` and `diff` show them."""

from datetime import timedelta

import pytest

import policysched
from policysched._engine.planning.planner import Planner
from policysched._files import InputError
from tests.support.objects import gang, node, pod
from tests.support.offline import NOW
from tests.support.workbench import Workbench

POLICY = """\
queue a { guarantee gpu 4  limit gpu 8  weight 2 }
queue b { guarantee gpu 4, cpu 1.5 }
queue idle { guarantee gpu 1 }
policy teams {
  queue by pod.labels["team"]
  protect fresh: pod.runtime < 10min
  evict least-work: -pod.runtime
}
"""


def queued(name, team, gpu, *, labels=None, **fields):
    return pod(name, gpu=gpu, labels={"team": team, **(labels or {})}, **fields)


def running(name, team, gpu, minutes, **fields):
    manifest = queued(name, team, gpu, node="n", **fields)
    manifest["metadata"]["creationTimestamp"] = (NOW - timedelta(minutes=minutes)).isoformat()
    return manifest


LENT = [
    node("n", gpu=8),
    running("own", "a", 4, 90),
    running("older", "a", 2, 60),
    running("newer", "a", 2, 30),
]


def ask(tmp_path, command, manifests, *arguments, policy=POLICY):
    """The command's JSON and its text."""
    bench = Workbench(tmp_path, *manifests)
    words = [*arguments, "--policy", bench.policy(policy), "--now", NOW]
    return bench.json(command, *words), " ".join(bench.run(command, *words).stdout.split())


def by_name(document):
    return {each["name"]: each for each in document["queues"]}


def test_every_queue_is_listed_with_its_settings_and_amounts(tmp_path):
    manifests = [*LENT, pod("loose", cpu="250m", node="n"), queued("lost", "typo", 1)]
    document, text = ask(tmp_path, "queues", manifests)
    found = by_name(document)
    assert list(found) == ["a", "b", "idle", "typo", None]
    a = found["a"]
    assert (a["guarantee"], a["limit"], a["weight"]) == ({"gpu": 4}, {"gpu": 8}, 2)
    assert (a["requested"]["gpu"], a["borrowed"]["gpu"]) == (8, 4)
    assert (a["runningPods"], a["borrowingPods"], a["declaration"]["line"]) == (3, 2, 1)
    assert found["b"]["guarantee"] == {"gpu": 4, "cpu": 1.5}
    assert found[None]["requested"]["cpu"] == 0.25
    assert found["typo"]["declaration"] is None
    assert "a gpu 4 8 8 4 8 0 2 3 0 b cpu 1.5 - 0 0 - 0 1 0 0 b gpu 4 - 0 0 - 0 idle" in text
    assert 'RefusedByPolicy: 0/1 nodes are available: queue "typo" is not declared' in text


def test_waiting_jobs_are_in_the_schedulers_order_and_say_what_they_wait_for(tmp_path):
    waiting = [
        queued("gated", "b", 1, schedulingGates=[{"name": "x"}]),
        queued("large", "b", 5, priority=-1),
        queued("over", "a", 1),
        *(queued(f"w-{n}", "b", 1, labels=gang("pair", 2)) for n in range(2)),
        queued("free", "b", 0, cpu=1),
    ]
    document, text = ask(tmp_path, "queues", [*LENT, *waiting])
    jobs = [job for queue in document["queues"] for job in queue["waiting"]]
    jobs.sort(key=lambda job: job["position"])
    assert [(e["name"], e["pods"], e["borrowing"], e["outcome"], e["reason"]) for e in jobs] == [
        ("pair", 2, False, "preempts", "Unschedulable"),
        ("free", 1, False, "starts", None),
        ("over", 1, True, "waits", "RefusedByPolicy"),
        ("large", 1, True, "waits", "Unschedulable"),
        ("gated", 1, False, "waits", "SchedulingGated"),
    ]
    assert [(each["name"], each["cause"]) for each in jobs[0]["victims"]] == [("newer", "reclaim")]
    assert "1. gang default/pair of 2 (gpu 2; priority 0; within the guarantee)" in text
    assert "Would reclaim room on n, evicting default/newer. 2. default/free" in text
    assert "Would start now on n." in text
    assert "queue a has 8 of its limit of 8 gpu" in text


def test_equal_gangs_share_an_answer_under_their_own_names(tmp_path):
    members = [queued(f"{g}-{n}", "b", 8, labels=gang(g, 2)) for g in "xy" for n in range(2)]
    document, text = ask(tmp_path, "queues", [*LENT, *members], "b")
    first, second = (job["message"] for job in by_name(document)["b"]["waiting"])
    assert second == first.replace("default/x", "default/y").replace("x-0", "y-0") != first
    assert "gang default/x of 2 and 1 more like it" in text


def test_many_queues_cost_one_attempt_each_and_the_text_stays_short(tmp_path, monkeypatch):
    attempts, plan = [], Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda *given: attempts.append(1) or plan(*given))
    pods = [queued(f"p-{team}-{n}", f"t{team}", 9) for team in range(100) for n in range(5)]
    bench = Workbench(tmp_path, node("n", gpu=8), *pods)
    policy = bench.policy('queue "*" { weight 1 }\npolicy p { queue by pod.labels["team"] }')
    text = bench.run("queues", "--policy", policy).stdout
    assert len(attempts) == 10
    assert len(text.splitlines()) < 130
    assert "and 61 more queues" in text
    assert "Jobs also wait in 90 more queues" in text
    document = bench.json("queues", "--policy", policy)
    assert sum(len(each["waiting"]) for each in document["queues"]) == 500
    assert len(attempts) == 110


def test_other_schedulers_pods_can_be_left_out_of_the_queues(tmp_path):
    manifests = [*LENT, running("theirs", "b", 0, 5, scheduler="other")]
    document, _ = ask(tmp_path, "queues", manifests, "--scheduler-name", "policysched")
    assert [by_name(document)[name]["runningPods"] for name in ("b", None)] == [0, 1]


def test_an_unknown_queue_is_an_error(tmp_path):
    with pytest.raises(InputError, match='there is no queue "idel"; did you mean "idle"'):
        ask(tmp_path, "queues", LENT, "idel")


def test_the_api_gives_what_the_command_prints(tmp_path):
    manifests = [*LENT, queued("claim", "b", 2)]
    document, _ = ask(tmp_path, "queues", manifests)
    cluster = policysched.load_cluster(manifests, now=NOW)
    result = policysched.queues(cluster, policy=tmp_path / "rules.pol")
    assert repr(result.to_dict()) == repr(document)
    assert result.queues[0] == policysched.QueueSummary(name="a", running=3, borrowing=2, waiting=0)


def test_explain_shows_the_standing_and_why_each_victim_goes(tmp_path):
    document, text = ask(tmp_path, "explain", [*LENT, queued("claim", "b", 2)], "claim")
    [found] = document["pods"]
    queue, [victim] = found["queue"], found["preemption"]["victims"]
    assert (queue["name"], queue["borrowing"], queue["mayReclaim"]) == ("b", False, True)
    assert (queue["declaration"]["line"], queue["jobRequests"]["gpu"]) == (2, 2)
    assert (victim["name"], victim["queue"], victim["cause"]) == ("newer", "a", "reclaim")
    assert [(e["rule"], e["line"], e["value"]) for e in victim["evict"]] == [
        ("teams/least-work", 7, "-30min")
    ]
    assert "Queue b (rules.pol:2) It would be within the guarantee, so it may reclaim" in text
    assert "default/newer n a it borrows -30min" in text


def test_explain_names_the_rule_that_protects_those_in_the_way(tmp_path):
    elsewhere = running("elsewhere", "a", 1, 1)
    elsewhere["spec"]["nodeName"] = "small"
    pods = [running("own", "a", 4, 2), running("young", "a", 3, 1), elsewhere]
    manifests = [node("n", gpu=7), node("small", gpu=1), *pods, queued("claim", "b", 2)]
    document, text = ask(tmp_path, "explain", manifests, "claim", "young")
    claim, young = document["pods"]
    assert claim["protected"]["count"] == 1
    assert [(e["name"], e["line"]) for e in claim["protected"]["pods"]] == [("young", 6)]
    assert "could otherwise evict teams/fresh (rules.pol:6): default/young on n" in text
    assert (young["protectedBy"]["rule"], young["queue"]["borrowing"]) == ("teams/fresh", True)
    assert "It is protected from eviction by teams/fresh (rules.pol:6)." in text


def test_a_running_pod_is_not_counted_twice_against_its_guarantee(tmp_path):
    policy = POLICY + "policy own { filter not pod.borrowing }"
    [found] = ask(tmp_path, "explain", LENT, "own", policy=policy)[0]["pods"]
    assert (found["node"], found["queue"]["requested"]["gpu"]) == ("n", 4)


def test_explain_says_that_a_pod_that_asks_for_nothing_guaranteed_borrows(tmp_path):
    document, text = ask(tmp_path, "explain", [*LENT, queued("shell", "a", 0)], "shell")
    queue = document["pods"][0]["queue"]
    assert (queue["borrowing"], queue["mayReclaim"]) == (True, False)
    assert "It would borrow, so it may not reclaim." in text


def test_explain_says_that_urgent_work_in_a_full_guarantee_does_not_reclaim(tmp_path):
    manifests = [*LENT[:2], queued("urgent", "a", 2, priority=5)]
    document, text = ask(tmp_path, "explain", manifests, "urgent")
    queue = document["pods"][0]["queue"]
    assert (queue["borrowing"], queue["mayReclaim"]) == (False, False)
    assert "within the guarantee, but only in place of other work" in text


def test_explain_shows_a_limit_and_the_work_displaced_for_it(tmp_path):
    manifests = [*LENT, node("spare", gpu=8), queued("urgent", "a", 2, priority=5)]
    document, text = ask(tmp_path, "explain", manifests, "urgent")
    [victim] = document["pods"][0]["preemption"]["victims"]
    assert (victim["name"], victim["cause"]) == ("newer", "limit")
    assert "queue/limit rules.pol:1 0 0" in text


def test_explain_names_a_limit_that_only_the_whole_gang_passes(tmp_path):
    members = [queued(f"w-{n}", "a", 3, labels=gang("pair", 2)) for n in range(2)]
    manifests = [node("n", gpu=4), running("own", "a", 4, 90), *members]
    _, text = ask(tmp_path, "explain", manifests, "pair")
    assert "of its limit of 8 gpu" in text


def test_simulate_gives_queues_standings_and_causes(tmp_path):
    manifests = [*LENT, queued("claim", "b", 2), queued("large", "b", 8), pod("loose")]
    document, text = ask(tmp_path, "simulate", manifests)
    assert [(each["node"], each["queue"], each["borrowing"]) for each in document["pods"]] == [
        ("n", "b", False),
        (None, "b", True),
        ("n", None, None),
    ]
    [victim] = document["preempted"]
    assert (victim["queue"], victim["cause"], victim["preemptor"]["queue"]) == ("a", "reclaim", "b")
    assert "default/claim n b guaranteed" in text
    assert "default/newer n default/claim a reclaim" in text
    bench = Workbench(tmp_path, *manifests)
    page = bench.run("simulate", "--policy", bench.policy(POLICY), "--format", "html").stdout
    assert "default/claim on n, in b" in page
    assert "for default/claim (reclaim)" in page


def test_diff_shows_changes_of_standing_protection_and_limit(tmp_path):
    bench = Workbench(tmp_path, *LENT)

    def after(old, new):
        paths = bench.policy(POLICY, "old.pol"), bench.policy(POLICY.replace(old, new), "new.pol")
        return bench.json("diff", *paths, "--now", NOW), bench.run("diff", *paths, "--now", NOW)

    document, result = after("guarantee gpu 4 ", "guarantee gpu 6 ")
    assert [(e["name"], e["new"]["borrowing"]) for e in document["standings"]] == [("older", False)]
    assert "default/older: borrowing in a -> guaranteed in a" in result.stdout
    assert result.exit_code == 1
    document, _ = after("10min", "45min")
    assert [(e["name"], e["new"]["protected"]) for e in document["standings"]] == [("newer", True)]
    document, _ = after("limit gpu 8", "limit gpu 7")
    assert {cause["rule"] for e in document["running"] for cause in e["causes"]} == {"queue/limit"}
    assert document["preempted"] == document["standings"] == []
    assert after("weight 2", "weight 3")[1].exit_code == 0


def test_a_bundle_without_the_new_rules_gets_none_of_the_new_keys(tmp_path):
    manifests = [*LENT, queued("urgent", "b", 2, priority=5)]
    [explained] = ask(tmp_path, "explain", manifests, "urgent", policy="")[0]["pods"]
    assert explained.keys().isdisjoint(["queue", "protected", "protectedBy"])
    assert list(explained["preemption"]["victims"][0]) == ["namespace", "name", "node"]
    simulated, text = ask(tmp_path, "simulate", manifests, policy="")
    assert list(simulated["pods"][0]) == ["namespace", "name", "node", "reason", "message"]
    assert "QUEUE" not in text
