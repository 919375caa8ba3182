"""The reason for a placement, which rides on its bind."""

import math
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import policysched
from policysched._engine import Bind
from policysched._model import HOLD_ANNOTATION, Choice, Hold
from tests.support.objects import gang, node, pod
from tests.support.world import World

NODES = [node("small", memory="8Gi"), node("large", memory="64Gi"), node("medium", memory="16Gi")]


def choices(rules, *objects):
    [bind] = World(*objects, policy=f"policy t {{ {rules} }}").run().decisions
    return [(each.node, each.choice.by, each.choice.runner_up) for each in bind.placements]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("", ("large", "kube.score", "medium")),
        ('filter node.name == "small"', ("small", "only", None)),
        ('prefer any: true prefer it: node.name == "small"', ("small", "t/it", "large")),
        (
            'score little: node.name == "large" score much: -node.allocatable.memory weight 9',
            ("small", "t/much", "medium"),
        ),
    ],
)
def test_it_names_the_rule_that_decided_and_the_runner_up(rules, expected):
    assert choices(rules, *NODES, pod("p", "100m", "4Gi")) == [expected]


def test_each_member_of_a_gang_has_its_own():
    members = [pod(name, "3", labels=gang("g", 2)) for name in "pq"]
    found = choices("", node("a"), node("b"), *members)
    assert found == [("a", "name", "b"), ("b", "only", None)]


def test_a_member_that_its_gang_confines_does_not_claim_the_only_node():
    racks = [node(name, labels={"rack": name}) for name in "ab"]
    members = [pod(name, "1", labels={"job": "j"}) for name in "pq"]
    found = choices('gang by pod.labels["job"] minAvailable 2 within "rack"', *racks, *members)
    assert found == [("a", "gang", None)] * 2


def test_a_pod_whose_bind_failed_does_not_claim_the_only_node():
    world = World(node("a"), node("b"), pod("p")).run(confirm=False)
    world.engine.forget(world.uid("p"), "refused")
    [bind] = [each for each in world.wait(60).decisions if isinstance(each, Bind)]
    assert [(each.node, each.choice.by) for each in bind.placements] == [("b", "retry")]


@pytest.mark.parametrize("order", [("default", "other"), ("other", "default")])
@pytest.mark.parametrize("labels", [{}, gang("h", 1)], ids=["alone", "in a gang"])
def test_a_holder_is_named_only_in_its_own_namespace(order, labels):
    members = [pod(name, "2", labels=gang("secret", 2)) for name in "pq"]
    world = World(node("a"), pod("old", "1", node="a"), *members, hold_after=1).run().wait(2)
    world.add(*(pod("small", "1", namespace=each, labels=labels) for each in order)).run()
    assert "held for gang default/secret" in world.waits["small"].message
    assert "held for a gang of another namespace" in world.waits["other/small"].message


def test_explain_ignores_the_hold_of_a_gang_that_has_since_lost_a_member():
    held = pod("q", "2", labels=gang("g", 3))
    held["metadata"]["annotations"] = {HOLD_ANNOTATION: Hold("a").encode()}
    cluster = policysched.load_cluster(
        [node("a"), pod("p", "2", labels=gang("g", 3)), held, pod("r", "4")]
    )
    [found] = policysched.explain(cluster, "r").to_dict()["pods"]
    assert found["node"] == "a"


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_explain_names_the_same_two_nodes(random):
    sizes = (random.choices(["2", "4", "8"], k=2) for _ in range(6))
    objects = [node(f"n{i}", cpu, f"{memory}Gi") for i, (cpu, memory) in enumerate(sizes)]
    objects.append(pod("p", "1", "1Gi"))
    pool = ["prefer node.free.cpu > 2", "prefer node.free.memory < 4Gi", "score -node.free.cpu"]
    rules = " ".join(random.sample([*pool, "score node.free.memory"], random.randint(0, 3)))
    [(best, _, second)] = choices(rules, *objects)
    policy = {"a.pol": f"policy t {{ {rules} }}"}
    [found] = policysched.explain(policysched.load_cluster(objects), "p", policy=policy).to_dict()[
        "pods"
    ]
    assert found["ranking"]["nodes"][:2] == [best, second]


@pytest.mark.parametrize("text", ["", "{", '{"by": 1}', '{"by": "x", "version": 2}'])
def test_an_annotation_that_is_not_ours_is_no_record(text):
    assert Choice.decode(text) is None


def test_the_stored_form_of_version_1():
    assert Choice.decode('{"by":"t/pack","runnerUp":"b","version":1}') == Choice("t/pack", "b")


@pytest.mark.parametrize(("start", "read"), [(-math.inf, None), (0.5, 1), (1e29, 253402300799)])
def test_a_hold_is_read_back_from_its_annotation(start, read):
    assert Hold.decode(Hold.on("node-1", start).encode()) == Hold("node-1", read)


@pytest.mark.parametrize(
    ("told", "shown", "differs"), [(3601, "01:00:01", 0), (9000, "01:00:00", 1)]
)
def test_explain_gives_the_latest_start_that_was_told_or_says_that_it_is_another(
    told, shown, differs
):
    members = [pod(name, "2", labels=gang("g", 2)) for name in "pq"]
    said = {"reason": "Unschedulable", "message": "It waits."}
    for each in members:
        each["metadata"]["annotations"] = {HOLD_ANNOTATION: Hold("a", 86400 + told).encode()}
        each["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", **said}]}
    running = pod("old", "1", node="a")
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "1970-01-02T00:00:00Z"}
    running["status"] = {"conditions": [bound]}
    now = datetime.fromtimestamp(86400 + 60, UTC)
    cluster = policysched.load_cluster([node("a"), running, *members], now=now)
    policy = {"a.pol": "policy t { runsFor 1h }"}
    [found] = policysched.explain(cluster, "p", policy=policy).to_dict()["pods"]
    assert found["hold"]["latestStart"] == f"1970-01-02T{shown}Z"
    assert ("worked out anew" in found.get("discrepancy", "")) == differs
