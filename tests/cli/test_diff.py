from tests.support.objects import node, pod
from tests.support.workbench import Workbench


def filtering(expression):
    return f"policy p {{ filter rule: {expression} }}"


def bundles(bench, old, new):
    return bench.policy(old, "old.pol"), bench.policy(new, "new.pol")


def test_waiting_pods_move_start_fitting_and_stop_fitting(tmp_path):
    pods = [pod(name) for name in ("moves", "starts", "stops")]
    bench = Workbench(tmp_path, node("a", 4), node("b", 8), *pods)
    paths = bundles(
        bench,
        'policy p { filter pod.name != "starts" score node.allocatable.cpu }',
        'policy p { filter pod.name != "stops" score -node.allocatable.cpu }',
    )
    found = bench.json("diff", *paths)["waiting"]
    assert [(e["name"], e["change"], e["old"]["node"], e["new"]["node"]) for e in found] == [
        ("moves", "moves", "b", "a"),
        ("starts", "startsFitting", None, "a"),
        ("stops", "stopsFitting", "b", None),
    ]
    result = bench.run("diff", *paths)
    assert result.exit_code == 1
    assert "1 waiting pod would land elsewhere\n  default/moves: b -> a\n" in result.stdout


def test_a_rewording_is_no_difference(tmp_path):
    bench = Workbench(tmp_path, node("a"), pod("old", node="a"), pod("new"))
    paths = bundles(bench, filtering("node.free.cpu > 9"), filtering("9 < node.free.cpu"))
    result = bench.run("diff", *paths)
    assert result.exit_code == 0
    assert result.stdout == "Compared 1 waiting and 1 running pod: no difference.\n"


def test_a_running_pod_is_judged_with_itself_taken_out(tmp_path):
    pods = [pod("alone", node="a"), pod("one", node="b"), pod("two", node="b")]
    bench = Workbench(tmp_path, node("a"), node("b"), *pods)
    found = bench.json("diff", *bundles(bench, "", filtering("count(p in node.pods) < 1")))
    assert [each["name"] for each in found["running"]] == ["one", "two"]
    assert found["running"][0]["causes"] == [
        {"rule": "p/rule", "detail": "count(p in node.pods) is 1, needs less than 1"}
    ]


def test_only_a_refusal_that_is_new_counts_and_only_for_the_named_scheduler(tmp_path):
    pods = [pod(f"on-{name}", node=name, labels={"home": name}) for name in "abc"]
    theirs = pod("theirs", node="b", scheduler="default-scheduler")
    bench = Workbench(tmp_path, *map(node, "abc"), *pods, theirs, pod("lost", node="gone"))
    new = filtering('node.name == "c" and pod.labels["home"] == node.name')
    paths = bundles(bench, filtering('node.name != "a"'), new)
    assert [each["name"] for each in bench.json("diff", *paths)["running"]] == ["on-b", "theirs"]
    ours = bench.json("diff", *paths, "--scheduler-name", "policysched")
    assert [each["name"] for each in ours["running"]] == ["on-b"]


def test_a_change_of_victims_is_a_difference(tmp_path):
    bench = Workbench(tmp_path, node("a"), pod("low", 3, node="a"), pod("high", 3, priority=9))
    found = bench.json("diff", *bundles(bench, filtering("pod.priority < 9"), ""))
    assert ([each["name"] for each in found["preempted"]], found["spared"]) == (["low"], [])
