"""Whatever could help a waiting pod wakes it, and nothing else does."""

import pytest

from policysched._engine.waiting.offers.room import RoomIndex
from policysched._model import Selector
from tests.support.objects import container, gang, manifest, namespace, node, pod
from tests.support.world import World

HOST = "kubernetes.io/hostname"
PORT = [container("c", ports=[{"containerPort": 80, "hostPort": 80}])]


def term(kind, **fields):
    selecting = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "x"}}, **fields}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [selecting]}}


def assigned(cpu=None, **fields):
    return pod("r", cpu, node="n", **fields)


def relabel(name, **labels):
    return lambda world: world.update(name, metadata={"labels": labels})


def add(*manifests):
    return lambda world: world.add(*manifests)


def delete_resident(world):
    world.delete("r")


X = {"app": "x"}
SPREAD = [
    {
        "topologyKey": HOST,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": X},
    }
]
SKEWED = [
    node("n"),
    node("m", taints=["t"]),
    assigned(labels=X),
    pod("p", labels=X, topologySpreadConstraints=SPREAD),
]
FULL = [node("n"), assigned("4"), pod("p", "1")]
TEAM = term("podAffinity", namespaceSelector={"matchLabels": {"team": "a"}})

CASES = {
    "a new node": (FULL, "", add(node("new"))),
    "a pod gone": (FULL, "", delete_resident),
    "a pod finished": (FULL, "", lambda world: world.update("r", status={"phase": "Succeeded"})),
    "a pod shrunk": (FULL, "", lambda w: w.update("r", spec={"containers": [container("c")]})),
    "itself shrunk": (FULL, "", lambda w: w.update("p", spec={"containers": [container("c")]})),
    "a node grown": (FULL, "", add(node("n", cpu="8"))),
    "an uncordon": ([node("n", unschedulable=True), pod("p")], "", add(node("n"))),
    "a taint lifted": ([node("n", taints=["t"]), pod("p")], "", add(node("n"))),
    "a toleration": (
        [node("n", taints=["t"]), pod("p")],
        "",
        lambda world: world.update("p", spec={"tolerations": [{"operator": "Exists"}]}),
    ),
    "a node label": ([node("n"), pod("p", nodeSelector=X)], "", add(node("n", labels=X))),
    "a port freed": (
        [node("n"), assigned(containers=PORT), pod("p", containers=PORT)],
        "",
        delete_resident,
    ),
    "a companion": (
        [node("n"), pod("p", affinity=term("podAffinity"))],
        "",
        add(pod("c", labels=X)),
    ),
    "a namespace label": (
        [node("n"), assigned(labels=X), pod("p", affinity=TEAM)],
        "",
        add(namespace("default", {"team": "a"})),
    ),
    "a foe relabelled": (
        [node("n"), assigned(labels=X), pod("p", affinity=term("podAntiAffinity"))],
        "",
        relabel("r"),
    ),
    "a hater gone": (
        [node("n"), assigned(affinity=term("podAntiAffinity")), pod("p", labels=X)],
        "",
        delete_resident,
    ),
    "a domain filled": (SKEWED, "", add(pod("other", labels=X, node="m"))),
    "a domain gone": (SKEWED, "", lambda world: world.engine.remove("Node", "m")),
    "a peer terminating": (SKEWED, "", lambda world: world.terminate("r")),
    "a quota freed": (
        [node("n"), assigned(labels=X), pod("p")],
        'filter count(p in cluster.pods if p.labels["app"] == "x") < 1',
        delete_resident,
    ),
    "a pod ready": (
        [node("n"), assigned(), pod("p")],
        'filter count(p in node.pods if p.name == "r" and not p.ready) < 1',
        lambda w: w.update("r", status={"conditions": [{"type": "Ready", "status": "True"}]}),
    ),
    "a node annotation": (
        [node("n"), pod("p")],
        'filter has(node.annotations["ok"])',
        add(node("n", annotations={"ok": ""})),
    ),
    "a larger cluster": (
        [node("n"), pod("p")],
        "filter cluster.allocatable.cpu > 4",
        add(node("m")),
    ),
    "time": ([node("n"), pod("p")], "filter pod.age > 5s", lambda world: world.wait(10)),
    "room for a gang": (
        [node("n"), assigned("3"), *(pod(name, "1", labels=gang("g", 2)) for name in "pq")],
        "",
        delete_resident,
    ),
}


@pytest.mark.parametrize(("cluster", "rules", "help_"), CASES.values(), ids=CASES)
def test_a_waiting_pod_sleeps_through_noise_and_wakes_for_help(cluster, rules, help_):
    world = World(*cluster, policy=f"policy t {{ {rules} }}").run()
    assert world.node_of("p") is None

    waiting = {"type": "PodScheduled", "status": "False", "message": world.waits["p"].message}
    world.update("p", status={"conditions": [waiting]})
    heartbeat = {"conditions": [{"type": "Ready", "lastHeartbeatTime": "2026-01-05T12:00:01Z"}]}
    world.add(cluster[0] | {"status": cluster[0]["status"] | heartbeat})
    world.add(manifest("v1", "Service", "s", namespace="default", spec={"selector": X}))
    world.add(pod("stranger", "1", labels={"app": "other"}, node="far-away")).delete("stranger")
    assert world.wait(4).attempts == 0

    help_(world)
    assert world.run().node_of("p") is not None


def test_room_too_small_for_the_pod_does_not_wake_it():
    world = World(node("n"), assigned("3"), pod("small", "1", node="n"), pod("p", "2")).run()
    assert world.delete("small").run().attempts == 0


def test_a_label_that_still_does_not_match_does_not_wake_it():
    world = World(node("n"), pod("p", nodeSelector=X)).run()
    assert world.add(node("n", labels={"app": "other"})).run().attempts == 0


def test_room_that_is_enough_only_with_preemption_wakes_a_pod_that_may_preempt():
    pods = [assigned("2", priority=9), pod("low", "2", node="n"), pod("p", "4", priority=5)]
    world = World(node("n"), *pods).run()
    assert world.evicted == []
    assert world.delete("r").run().evicted == ["low"]


def test_a_victim_that_leaves_is_no_offer_to_the_preemptors_of_other_nodes(monkeypatch):
    cluster = [each for i in range(20) for each in (node(f"n{i}"), pod(f"v{i}", "4", node=f"n{i}"))]
    world = World(*cluster, *(pod(f"p{i}", "4", priority=5) for i in range(20))).run()
    assert len(world.evicted) == 20
    monkeypatch.setattr(RoomIndex, "_is_met", lambda *_, **__: pytest.fail("the room was offered"))
    (bound,) = world.delete("v7").run().bind_order
    assert world.node_of(bound) == "n7"


def test_an_unchanged_answer_is_not_repeated():
    world = World(*FULL).run().wait(300)
    assert (world.attempts, world.decisions) == (1, [])


def test_hopeless_pods_that_are_woken_again_and_again_do_not_crowd_out_the_rest():
    policy = "policy t when pod.priority > 0 { filter count(p in cluster.pods) > 1000 }"
    hopeless = [pod(f"h{i}", priority=1) for i in range(50)]
    world = World(node("n"), *hopeless, *(pod(f"p{i}") for i in range(100)), policy=policy).run()
    assert len(world.bind_order) == 100
    assert world.attempts < 400


@pytest.mark.parametrize("labels", [None, gang("g", 1)], ids=["alone", "in a gang"])
def test_a_node_that_is_labelled_into_the_schedulers_selector_wakes_a_pod(labels):
    world = World(node("n"), pod("p", labels=labels), node_selector=Selector.of(X)).run()
    assert world.add(node("n", labels={"app": "other"})).run().attempts == 0
    assert world.add(node("n", labels=X)).run().node_of("p") == "n"


@pytest.mark.parametrize("labels", [None, gang("g", 1)], ids=["alone", "in a gang"])
def test_a_namespace_label_that_lifts_a_policy_wakes_the_pods_in_that_namespace(labels):
    policy = 'policy t when has(pod.namespaceLabels["app"]) { filter false }'
    world = World(namespace("default", X), node("n"), pod("p", labels=labels), policy=policy).run()
    assert world.add(namespace("other")).run().attempts == 0
    assert world.add(namespace("default")).run().node_of("p") == "n"


def test_a_gang_that_lacks_only_room_sleeps_through_labels_taints_and_namespaces():
    world = World(node("n"), *(pod(name, "3", labels=gang("g", 2)) for name in "ab")).run()
    world.add(node("n", labels=X, taints=["soft:PreferNoSchedule"]), namespace("new"))
    assert world.run().attempts == 0


def test_a_node_that_is_given_a_domain_wakes_a_gang_that_must_stay_within_one():
    members = [pod(name, labels=gang("g", 2)) for name in "ab"]
    world = World(node("n"), *members, policy='policy t { gang within "app" }').run()
    assert world.node_of("a") is None
    assert world.add(node("n", labels=X)).run().nodes_of("a", "b") == ["n", "n"]


def test_a_spare_member_wakes_when_the_sibling_that_split_its_domain_leaves():
    marks = gang("g", 1)
    world = World(
        node("a", cpu="1", labels={"rack": "1"}),
        node("b", labels={"rack": "2"}),
        pod("stray", "1", node="a", labels=marks),
        pod("anchor", "2", node="b", labels=marks),
        pod("p", "2", labels=marks),
        policy='policy t { gang within "rack" }',
    ).run()
    assert world.node_of("p") is None
    assert world.delete("stray").run().node_of("p") == "b"


def test_a_preemptor_wakes_when_the_member_that_protected_its_victim_leaves():
    world = World(
        node("a"),
        node("b", cpu="1"),
        pod("victim", "4", node="a", labels=gang("g", 2)),
        pod("protector", "1", node="b", priority=50, labels=gang("g", 2)),
        pod("p", "4", priority=9),
    ).run()
    assert world.evicted == []
    assert world.delete("protector").run().evicted == ["victim"]
