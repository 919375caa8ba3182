import pytest

from policysched._model import Selector
from tests.support.objects import container, node, pod
from tests.support.world import World, bundle_of

SIZES = [node("small", memory="8Gi"), node("large", memory="64Gi"), node("medium", memory="16Gi")]


def placed_by(rules, *nodes, **pod_fields):
    world = World(
        *(nodes or SIZES), pod("p", "1", "1Gi", **pod_fields), policy=f"policy t {{{rules}}}"
    )
    return world.run().node_of("p")


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("score +node.allocatable.memory", "large"),
        ("score -node.allocatable.memory", "small"),
        ("filter node.allocatable.memory < 20Gi score node.allocatable.memory", "medium"),
        ('prefer node.name == "small" score node.allocatable.memory', "small"),
        ('prefer node.name == "absent" score node.allocatable.memory', "large"),
        ('prefer number(node.labels["absent"]) score -node.allocatable.memory', "small"),
        ('prefer node.name != "large" prefer node.allocatable.memory', "medium"),
        ('score node.allocatable.memory score node.name == "small" weight 2', "small"),
        ('score node.allocatable.memory weight 2 score node.name == "small"', "large"),
        ('score node.allocatable.memory / 1Gi raw score node.name == "small" weight 0.5', "large"),
        ('score node.allocatable.memory / 1Gi raw score node.name == "small" weight 0.6', "small"),
    ],
)
def test_filter_then_prefer_then_score_decide(rules, expected):
    assert placed_by(rules) == expected


def test_scores_are_scaled_over_the_nodes_that_prefer_left():
    # Over all three nodes, medium would get 14 of 100 for its memory, and lose to small's 50.
    rules = """prefer node.name != "large"
               score node.allocatable.memory  score node.name == "small" weight 0.5"""
    assert placed_by(rules) == "medium"


def test_anything_beats_missing_and_a_missing_score_is_zero():
    nodes = [node("a"), node("b", labels={"tier": "-5"})]
    assert placed_by('prefer number(node.labels["tier"])', *nodes) == "b"
    assert placed_by('score number(node.labels["tier"])', *nodes) == "b"


def test_what_the_pod_prefers_counts_beside_a_score():
    term = {
        "matchExpressions": [
            {"key": "kubernetes.io/hostname", "operator": "In", "values": ["small"]}
        ]
    }
    preferred = [{"weight": 1, "preference": term}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    assert placed_by("score node.allocatable.memory", affinity=affinity) == "small"
    assert placed_by("score node.allocatable.memory weight 3", affinity=affinity) == "large"


def test_ties_go_to_kube_score_and_then_to_the_first_name():
    world = World(node("c"), node("b"), node("a"), pod("busy", "2", node="a"), pod("p", "1"))
    assert world.run().node_of("p") == "b"


def test_a_policy_cannot_overcommit_a_node_or_ignore_a_taint():
    nodes = [node("tiny", cpu="500m"), node("tainted", taints=["x"]), node("ok")]
    assert placed_by('prefer node.name != "ok"', *nodes) == "ok"


def test_a_decision_reserves_its_room_before_the_bind_is_confirmed():
    world = World(node("n", cpu="3"), pod("a", "2"), pod("b", "2")).run(confirm=False)
    assert world.bind_order == ["a"]
    assert world.waits["b"].message.startswith("0/1 nodes are available: 1 Insufficient cpu.")


def test_the_message_counts_each_node_under_its_first_failing_filter():
    world = World(
        node("cordoned", unschedulable=True, taints=["x"]),
        node("tainted", cpu="1", taints=["x"]),
        node("elsewhere"),
        node("small", cpu="1", memory="1Mi", labels={"zone": "a"}),
        node("old", labels={"zone": "a"}),
        pod("p", "2", "1Gi", nodeSelector={"zone": "a"}),
        policy='policy t { filter new: node.name != "old" reason "too old" }',
    ).run()
    assert world.waits["p"].reason == "Unschedulable"
    assert world.waits["p"].message == (
        "0/5 nodes are available: 1 Insufficient cpu, 1 Insufficient memory, "
        "1 node(s) didn't match Pod's node affinity/selector, "
        "1 node(s) failed filter t/new (too old), 1 node(s) had untolerated taint(s), "
        "1 node(s) were unschedulable. "
        "preemption: 0/5 nodes are available: 5 Preemption is not helpful for scheduling."
    )


def test_a_refusal_that_no_node_could_cure_is_not_unschedulable():
    world = World(node("n"), pod("p"), policy='policy t { filter shut: pod.name != "p" }').run()
    assert world.waits["p"].reason == "RefusedByPolicy"
    assert "t/shut" in world.waits["p"].message


def test_an_empty_cluster_says_so():
    assert World(pod("p")).run().waits["p"].message == "no nodes available to schedule pods"


@pytest.mark.parametrize(
    ("theirs", "ours", "fits"),
    [
        ({}, {}, False),
        ({"protocol": "UDP"}, {}, True),
        ({"hostIP": "10.0.0.1"}, {}, False),
        ({}, {"hostIP": "10.0.0.1"}, False),
        ({"hostIP": "10.0.0.2"}, {"hostIP": "10.0.0.1"}, True),
        ({"hostIP": "::"}, {"hostIP": "10.0.0.1"}, True),
    ],
)
def test_host_ports_clash_by_protocol_and_address(theirs, ours, fits):
    def listening(port):
        return [container("c", ports=[{"containerPort": 80, "hostPort": 80, **port}])]

    first = pod("first", node="n", containers=listening(theirs))
    world = World(node("n"), first, pod("p", containers=listening(ours))).run()
    assert (world.node_of("p") == "n") is fits


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"tolerations": [{"key": "sla", "operator": "Near", "value": "9"}]}, "spec.tolerations"),
        ({"affinity": {"rackAffinity": {}}}, "rackAffinity"),
        ({"topologySpreadConstraints": [{"topologyKey": "z"}]}, "topologySpreadConstraints"),
        ({"containers": "none"}, "spec.containers"),
    ],
)
def test_a_constraint_we_do_not_understand_holds_back_that_pod_alone(spec, named):
    world = World(node("n"), pod("odd", **spec), pod("plain")).run()
    assert world.nodes_of("odd", "plain") == [None, "n"]
    assert named in world.waits["odd"].message


def test_a_placed_pod_of_unknown_size_closes_its_node():
    world = World(node("n"), pod("odd", cpu="lots", node="n"), pod("p")).run()
    assert "a pod that we cannot read" in world.waits["p"].message
    assert world.delete("odd").run().node_of("p") == "n"


def test_only_our_own_ungated_pods_are_taken():
    annotations = {"scheduler.alpha.kubernetes.io/name": "policysched"}
    pods = [
        pod("ours"),
        pod("theirs", scheduler="other"),
        pod("annotated", scheduler="other", annotations=annotations),
        pod("gated", schedulingGates=[{"name": "wait"}]),
    ]
    names = frozenset({"policysched"})
    world = World(node("n"), *pods, scheduler_names=names).run()
    assert (world.bind_order, world.waits) == (["ours"], {})
    assert world.update("gated", spec={"schedulingGates": []}).run().bind_order == ["gated"]
    claiming = World(node("n"), *pods, scheduler_names=names, claim_annotated=True).run()
    assert claiming.bind_order == ["ours", "annotated"]


def test_a_node_selector_limits_candidates_but_not_what_is_counted():
    world = World(
        node("mine", labels={"shard": "1"}),
        node("other", cpu="64"),
        pod("elsewhere", node="other"),
        pod("a"),
        pod("b"),
        policy="policy t { filter count(p in cluster.pods) < 2 }",
        node_selector=Selector.of({"shard": "1"}),
    ).run()
    assert world.nodes_of("a", "b") == ["mine", None]


def test_a_new_bundle_applies_at_once_and_wakes_every_waiting_pod():
    world = World(*SIZES, pod("p"), policy="policy t { filter false }").run()
    world.engine.set_bundle(bundle_of("policy t { score -node.allocatable.memory }"))
    assert world.run().node_of("p") == "small"
