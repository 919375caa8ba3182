"""What the commands say of pods that are moved, restarted or expelled."""

import pytest

import policysched
from policysched._manifests import trimmed
from tests.support.controlled import budget, machines, members, owned, stamp
from tests.support.devices import claim, device_class, gpus, resource_slice, using, wanted
from tests.support.objects import node, pod
from tests.support.workbench import Workbench
from tests.support.world import START

MOVABLE = "policy p { movable any: true }"
QUEUES = 'queue "*" {}\npolicy q { queue by pod.namespace }\n'
EXPEL = 'policy p { expel sick: node.name == "a" reason "it is sick" }'
NOW = ("--now", stamp(START))


def halves(folder, *, ran=600, moved=None):
    running = [owned("old", 4, "a", ran=9000), owned("young", 4, "b", ran=ran)]
    if moved:
        note = f'{{"version":1,"at":{int(START - moved)}}}'
        running[1]["metadata"]["annotations"] = {"policysched.io/moved": note}
    items = [*machines("ab"), *running, owned("big", 8)]
    return Workbench(folder, *(trimmed("v1", each["kind"], each) for each in items))


def broken(folder, *, since, spare):
    """The gang keeps to one rack, and its own has lost a node."""
    racks = [*machines("a", labels={"rack": "1"}), *machines(spare, labels={"rack": "2"})]
    survivor, replacement = members("g", 8, ["a", None])
    replacement["metadata"]["creationTimestamp"] = stamp(START - since)
    return Workbench(folder, *racks, survivor, replacement), 'policy p { gang within "rack" }'


def simulate(bench, policy):
    arguments = ("--policy", bench.policy(policy), *NOW)
    return bench.json("simulate", *arguments), words(bench.run("simulate", *arguments))


def explain(bench, name, policy):
    text = bench.run("explain", name, "--policy", bench.policy(policy), *NOW)
    return bench.explain(name, policy, *NOW), words(text)


def words(result):
    return " ".join(result.stdout.split())


def test_a_moved_pod_is_listed_and_its_destination_is_not_free(tmp_path):
    found, text = simulate(halves(tmp_path), MOVABLE)
    [moved] = found["preempted"]
    assert (moved["name"], moved["cause"], moved["destination"]) == ("young", "move", "a")
    assert ([e["node"] for e in found["pods"]], found["gpus"]["free"]) == (["b"], 0)
    assert "default/young b a default/big move" in text
    assert "Placed 1 of 1 pod on 1 node, moving 1." in text


def test_a_moved_pod_takes_devices_at_its_destination(tmp_path):
    def user(name, count):
        return claim(name, wanted(count=count)), owned(name, **using(name))

    slices = [resource_slice(each, gpus(2)) for each in "ab"]
    users = [*user("x", 1), *user("y", 1), *user("big", 2)]
    bench = Workbench(tmp_path, node("a"), node("b"), device_class(), *slices, *users)
    found, _ = simulate(bench, MOVABLE + "policy s { score -count(p in node.pods) }")
    assert [each["cause"] for each in found["preempted"]] == ["move"]
    assert all(each["node"] for each in found["pods"])
    assert found["gpus"]["free"] == 0


def test_the_python_api_gives_causes_and_destinations(tmp_path):
    bench = halves(tmp_path)
    cluster, policy = policysched.load_cluster(bench.cluster), {"a.pol": MOVABLE}
    result = policysched.simulate(cluster, policy=policy)
    assert result.preempted == ("default/young",)
    assert (result.causes, result.destinations) == (("move",), ("a",))


def test_a_restarted_gang_ends_whole_elsewhere(tmp_path):
    found, _ = simulate(*broken(tmp_path, since=400, spare="bc"))
    [gone] = found["preempted"]
    assert (gone["name"], gone["cause"]) == ("g0", "restart")
    assert {gone["destination"], found["pods"][0]["node"]} == {"b", "c"}
    assert found["gpus"]["free"] == 8


def crowded(folder):
    kept = pod("kept", "10m", node="a", labels={"app": "kept"})
    others = [pod(f"p{index}", "10m", node="a") for index in range(12)]
    return Workbench(folder, node("a"), kept, *others, budget(0, {"matchLabels": {"app": "kept"}}))


def test_simulate_shows_everybody_that_an_expel_rule_is_true_of(tmp_path):
    bench = crowded(tmp_path)
    found, text = simulate(bench, EXPEL)
    gone = [(e["cause"], e["preemptor"], e["rule"], e["reason"]) for e in found["preempted"]]
    assert gone == [("expel", None, "p/sick", "it is sick")] * 10
    assert sorted(each["heldBy"] for each in found["due"]) == ["disruptionBudget", "pace", "pace"]
    assert "default/kept a p/sick a disruption budget" in text
    assert "Rules expel 10 pods now, and are true of 3 more." in text
    page = words(bench.run("simulate", "--policy", bench.policy(EXPEL), "--format", "html"))
    assert "(expel, by p/sick: it is sick)" in page
    assert "default/kept on a, by p/sick, held back by a disruption budget" in page


def test_diff_shows_who_only_the_new_bundle_expels(tmp_path):
    bench = crowded(tmp_path)
    old, new = bench.policy("", "old.pol"), bench.policy(EXPEL, "new.pol")
    found, text = bench.json("diff", old, new), words(bench.run("diff", old, new))
    assert [len(found[key]) for key in ("preempted", "due", "running")] == [10, 3, 0]
    assert "10 running pods would now be expelled" in text
    assert "3 running pods would be due to be expelled" in text
    assert bench.run("diff", new, new).exit_code == 0


def test_diff_shows_who_only_the_new_bundle_moves(tmp_path):
    bench = halves(tmp_path)
    paths = bench.policy("", "old.pol"), bench.policy(MOVABLE, "new.pol")
    assert [e["destination"] for e in bench.json("diff", *paths, *NOW)["preempted"]] == ["a"]
    text = words(bench.run("diff", *paths, *NOW))
    assert "would now be moved default/young on b (move to a, for default/big)" in text


def test_explain_and_queues_name_the_moves_of_a_waiting_pod(tmp_path):
    bench = halves(tmp_path)
    found, text = explain(bench, "big", MOVABLE)
    assert [(e["cause"], e["destination"]) for e in found["preemption"]["victims"]] == [
        ("move", "a")
    ]
    assert "moving default/young to a makes room on b" in text
    arguments = ("--policy", bench.policy(QUEUES + MOVABLE), *NOW)
    assert "by moving default/young to a." in words(bench.run("queues", *arguments))
    assert "'destination': 'a'" in str(bench.json("queues", *arguments))


@pytest.mark.parametrize(
    ("more", "moved", "hindrance"),
    [
        ("", None, None),
        ("policy q { protect not preemptor.moving }", None, None),
        ("policy q { protect preemptor.moving }", None, "it is protected"),
        ("policy q { protect true }", None, "it is protected"),
        ("", 700, "it was moved less than an hour ago"),
    ],
)
def test_explain_says_whether_a_running_pod_is_movable(tmp_path, more, moved, hindrance):
    bench = halves(tmp_path, moved=moved)
    found, text = explain(bench, "young", MOVABLE + more)
    assert (found["movable"]["rule"], found["movable"]["hindrance"]) == ("p/any", hindrance)
    assert "It is movable by p/any" in text
    gone = [each["name"] for each in simulate(bench, MOVABLE + more)[0]["preempted"]]
    assert ("young" in gone) == (hindrance is None)


def test_a_snapshot_keeps_the_conditions_of_a_node(tmp_path):
    sick = node("a")
    sick["status"]["conditions"] = [{"type": "GpuUnhealthy", "status": "True"}]
    bench = Workbench(tmp_path, trimmed("v1", "Node", sick), pod("train", node="a"))
    found, _ = simulate(bench, 'policy p { expel node.conditions["GpuUnhealthy"] == "True" }')
    assert [each["name"] for each in found["preempted"]] == ["train"]


def test_explain_says_that_a_pod_is_due_to_be_expelled(tmp_path):
    found, text = explain(crowded(tmp_path), "kept", EXPEL)
    assert found["due"]["heldBy"] == "disruptionBudget"
    assert "expelled by p/sick (it is sick), and is held back by a disruption budget." in text


@pytest.mark.parametrize(
    ("since", "spare", "state"),
    [(100, "bc", "repairing"), (400, "bc", "restarting"), (400, "b", "stranded")],
)
@pytest.mark.parametrize("member", ["g0", "g1"])
def test_explain_gives_the_state_of_a_broken_gang(tmp_path, since, spare, state, member):
    bench, policy = broken(tmp_path, since=since, spare=spare)
    found, text = explain(bench, member, policy)
    assert (found["brokenGang"]["state"], found["brokenGang"]["missing"]) == (state, 1)
    assert "Gang default/g is broken, and lacks 1 member." in text


def test_explain_gives_the_runtime_of_the_gang_that_a_pod_would_join(tmp_path):
    bench = Workbench(tmp_path, *machines("ab"), *members("g", 8, ["a", None], 1))
    _, text = explain(bench, "g1", 'policy p { expel gang.runtime > 5min and node.name == "b" }')
    assert "gang.runtime is 10min" in text
