"""`movable` and `expel`, for the pods that run and for those that wait."""

import math
import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from random import Random

import pytest

from policysched._compiler import Scope
from policysched._language import Reads
from policysched._model import Change, View
from policysched._plugins import Attempt
from tests.support import generated
from tests.support.compiled import NOW, Twin, bundle_of, decode
from tests.support.interpreter import InexactError, Interpreter
from tests.support.objects import node, pod
from tests.support.world import START, World

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SICK = 'expel sick: node.conditions["GpuUnhealthy"] == "True" reason "a GPU has failed"'
SOON = 10


def at(seconds, after=NOW):
    return datetime.fromtimestamp(after + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def sick(name):
    manifest = node(name)
    manifest["status"]["conditions"] = [{"type": "GpuUnhealthy", "status": "True"}]
    return manifest


def names(twin, mask):
    found = {name for name in twin.world.pods if mask[twin.cluster.row_of(name)]}
    assert mask.sum() == len(found)
    return found


def own_filters(bundle, attempt):
    return [each for each in bundle.rules_for(attempt).filters if not each.builtin]


def open_nodes(bundle, twin, waiting):
    attempt = twin.attempt(waiting)
    verdicts = [e for rule in own_filters(bundle, attempt) for e in rule.verdicts(attempt)]
    return {
        name for name in twin.world.nodes if all(twin.by_node(e.passes)[name] for e in verdicts)
    }


def test_a_bundle_without_them_has_nothing_to_say():
    bundle, view = bundle_of("policy a { protect true }"), View(Twin(node("a")).cluster)
    for kind in (bundle.eviction.movable, bundle.eviction.expel):
        assert not kind.rules
        assert kind.holds(view, NOW) is None
        assert kind.next_change(view, NOW, SOON) == math.inf


def test_each_expelled_pod_has_the_first_true_rule_and_its_reason():
    bundle = bundle_of(f"""
        policy a when pod.priority < 5 {{
          {SICK}
          expel pod.runtime >= 1h reason pod.name + " ran for " + string(gang.runtime)
          expel unexplained: pod.name == "odd" reason pod.labels["why"]
        }}""")
    twin = Twin(sick("a"), node("b"))
    for name, on, ran, priority in [
        ("both", "a", 7200, 0), ("spared", "a", 7200, 9), ("old", "b", 3600, 0),
        ("young", "b", 60, 0), ("odd", "b", 60, 0), ("gone", "a", 7200, 0),
        ("on-an-unknown-node", "c", 7200, 0),
    ]:  # fmt: skip
        twin.put(pod(name, node=on, priority=priority), since=NOW - ran)
    twin.remove_pod("gone")
    view = View(twin.cluster)
    assert names(twin, bundle.eviction.expel.holds(view, NOW)) == {"both", "old", "odd"}
    assert bundle.eviction.expel.reasons(view, NOW, twin.rows(["old", "both", "odd"])) == [
        ("a/expel#2", "old ran for 1h"),
        ("a/sick", "a GPU has failed"),
        ("a/unexplained", ""),
    ]


def test_a_waiting_pod_is_told_the_rule_and_woken_by_what_it_reads():
    bundle, twin = bundle_of(f"policy a {{ {SICK} }}"), Twin(sick("a"), node("b"))
    attempt = twin.attempt(pod("waiting"))
    (rule,) = own_filters(bundle, attempt)
    (verdict,) = rule.verdicts(attempt)
    assert twin.by_node(verdict.passes) == {"a": False, "b": True}
    assert verdict.reason == "node(s) would expel it under rule a/sick (a GPU has failed)"
    assert not verdict.resolvable
    assert rule.plugin.wakes_on == {Change.NODE_CONDITIONS}


@pytest.mark.parametrize("rules", ["expel pod.runtime > 4h", "movable node.age > 1h"])
def test_a_rule_that_can_refuse_no_pod_costs_a_waiting_pod_nothing(rules):
    found = bundle_of(f"policy a {{ {rules} }}").rules_for(Twin().attempt(pod("waiting")))
    assert Reads.CLOCK not in found.reads
    assert all(each.builtin for each in found.filters)


@pytest.mark.parametrize(
    ("when", "left"),
    [
        ("pod.runtime < 1h", {"b"}),
        ("pod.runtime > 1h", {"a", "b"}),
        ("not has(pod.runtime)", {"a"}),
    ],
)
def test_a_when_is_judged_as_it_would_be_once_the_pod_is_placed(when, left):
    bundle = bundle_of(f'policy a when {when} {{ {SICK} filter node.name == "a" }}')
    assert open_nodes(bundle, Twin(sick("a"), node("b")), pod("waiting")) == left


@pytest.mark.parametrize(
    ("test", "due"),
    [
        ('pod.runtime >= duration(pod.annotations["limit"])', 3600 - 60),
        ("2h <= gang.runtime", 7200 - 60),
        ('gang.runtime - duration(pod.annotations["limit"]) >= 5min', 3900 - 60),
        ('age(node.annotations["from"]) >= 0', 86400),
        ('0 >= -age(node.annotations["from"]) - 1h', 86400 - 3600),
        (f'age("{at(500)}") >= 0 and age("{at(900)}") < 0', 500),
    ],
)
def test_the_moment_at_which_a_rule_comes_true_is_known(test, due):
    bundle = bundle_of(f"policy a {{ expel {test} movable {test} }}")
    twin = Twin(node("a", annotations={"from": at(86400)}), node("b"))
    twin.put(pod("p", node="a", annotations={"limit": "1h"}), since=NOW - 60)
    view = View(twin.cluster)
    assert bundle.eviction.expel.next_change(view, NOW, SOON) == NOW + due
    assert bundle.eviction.movable.next_change(view, NOW, SOON) == NOW + due
    assert names(twin, bundle.eviction.expel.holds(view, NOW + due - 0.001)) == set()
    assert names(twin, bundle.eviction.expel.holds(view, NOW + due)) == {"p"}
    assert bundle.eviction.expel.next_change(view, NOW + 2 * 86400, SOON) == math.inf


@pytest.mark.parametrize("test", ["pod.runtime * 2 > 1h", "pod.runtime + pod.age > 1h"])
def test_any_other_use_of_the_time_is_looked_at_again_soon(test):
    twin = Twin(node("a"), pod("p", node="a"))
    bundle = bundle_of(f"policy a {{ expel {test} }}")
    assert bundle.eviction.expel.next_change(View(twin.cluster), NOW, SOON) == NOW + SOON


def test_a_waiting_pod_is_woken_when_a_nodes_window_opens_and_closes():
    bundle = bundle_of("""policy a {
      expel age(node.annotations["from"]) >= 0 and age(node.annotations["until"]) < 0
    }""")
    twin = Twin(node("a", annotations={"from": at(100), "until": at(900)}), node("b"))
    seen = []
    for seconds in (0, 101, 800):
        twin.wait(seconds)
        attempt = Attempt(decode(pod("waiting")), View(twin.cluster), twin.world.now)
        due = bundle.rules_for(attempt).clock.next_change(Scope(attempt), SOON)
        seen.append((open_nodes(bundle, twin, pod("waiting")), due - NOW))
    assert seen == [({"a", "b"}, 100), ({"b"}, 900), ({"a", "b"}, math.inf)]


def test_a_pod_waits_for_a_sick_node_to_recover():
    world = World(sick("a"), pod("p"), policy=f"policy a {{ {SICK} }}").run()
    assert "1 node(s) would expel it under rule a/sick" in world.waits["p"].message
    assert world.add(node("a")).run().node_of("p") == "a"


def test_before_maintenance_only_a_job_that_ends_in_time_starts():
    policy = """policy a {
      let limit = duration(pod.annotations["limit"])
      let begun = age(node.annotations["from"])
      let over = age(node.annotations["until"]) >= 0
      filter ends-in-time: not has(begun) or over or limit > 0 and begun + limit <= 0
      expel window: begun >= 0 and not over
    }"""
    window = {"from": at(3600, START), "until": at(7200, START)}
    jobs = [pod(limit, annotations={"limit": limit}) for limit in ("1h", "61min", "none")]
    world = World(node("a", annotations=window), *jobs, policy=policy).run()
    assert world.bind_order == ["1h"]
    assert world.wait(7199).nodes_of("61min", "none") == [None, None]
    assert world.engine.next_deadline() <= START + 7200
    assert world.wait(1).nodes_of("61min", "none") == ["a", "a"]


def test_a_rack_is_kept_for_one_team_between_two_dates():
    policy = f"""policy a when pod.namespace != "vision" {{
      let booked = age("{at(0, START)}") >= 0 and age("{at(900, START)}") < 0
      expel booked and node.labels["rack"] == "r7"
    }}"""
    pods = pod("other"), pod("own", namespace="vision")
    world = World(node("a", labels={"rack": "r7"}), *pods, policy=policy).run()
    assert world.wait(899).nodes_of("other", "vision/own") == [None, "a"]
    assert world.wait(1).node_of("other") == "a"


def some(random, type_, *more):
    """With no loop, which the generator leaves out wherever `p` may be read."""
    text = generated.expression(random, type_, random.randint(1, 2), ["p", "queue", "now", *more])
    text = re.sub(r"\bp\.(ready|terminating)", "pod.borrowing", text)
    text = re.sub(r"\bp\.(node\.)?", "pod.", text)
    text = re.sub(r"\bnode\.(requested|free|usage)", "node.allocatable", text)
    text = re.sub(r"\bpod\.age", "gang.runtime" if more else "pod.runtime", text)
    return some(random, type_, *more) if "domain(" in text else text


def some_bundles(random):
    texts = [
        f"""policy a when {random.choice(["true", some(random, "bool")])} {{
          expel {some(random, "bool", "node", "node", "node")} reason {some(random, "string")}
          movable {some(random, "bool", "node", "node")}
        }}"""
        for _ in range(6)
    ]
    return [(text, bundle_of(text)) for text in texts]


@pytest.mark.parametrize("seed", range(12))
def test_they_agree_with_the_interpreter_on_every_running_pod(seed):
    random, seen = Random(seed), Counter()
    bundles, twin = some_bundles(random), generated.cluster(random)
    for _ in range(5):
        world, view = twin.world, View(twin.cluster)
        for text, bundle in bundles:
            (policy,) = bundle.checked.policies
            masks = (
                bundle.eviction.expel.holds(view, world.now),
                bundle.eviction.movable.holds(view, world.now),
            )
            for name, running in world.pods.items():
                its_node, row = (
                    world.nodes.get(running["spec"]["nodeName"]),
                    twin.cluster.row_of(name),
                )
                plain = Interpreter(world, running, its_node)
                with suppress(InexactError):
                    governed = its_node is not None and plain.value(policy.when)
                    expected = [governed and plain.value(rule.expr) for rule in policy.rules]
                    assert [mask[row] for mask in masks] == expected, text
                    seen.update(expected)
                    if expected[0]:
                        reason = plain.value(policy.rules[0].reason) or ""
                        assert bundle.eviction.expel.reasons(view, world.now, [row]) == [
                            ("a/expel#1", reason)
                        ]
        for _ in range(4):
            generated.change(random, twin)
        twin.wait(30)
    assert min(seen[True], seen[False]) > 10


def test_a_node_is_refused_just_where_the_pod_would_be_expelled_once_it_was_there():
    seen = Counter()
    for seed in range(12):
        random = Random(seed)
        bundles, twin = some_bundles(random), generated.cluster(random)
        for _ in range(3):
            waiting, standing = generated.pod(random, "waiting"), generated.standing(random)
            twin.world.standings["waiting"] = standing
            allowed = [open_nodes(bundle, twin, waiting) for _, bundle in bundles]
            for name in twin.world.nodes:
                placed = waiting | {"spec": waiting["spec"] | {"nodeName": name}}
                twin.put(placed, standing=standing, since=NOW)
                view, row = View(twin.cluster), twin.cluster.row_of("waiting")
                for (text, bundle), nodes in zip(bundles, allowed, strict=True):
                    assert bundle.eviction.expel.holds(view, NOW)[row] == (name not in nodes), text
                    seen[name in nodes] += 1
                twin.remove_pod("waiting")
    assert min(seen[True], seen[False]) > 100
