from datetime import UTC, datetime

import pytest

import policysched
from tests.support.objects import gang, node, pod
from tests.support.world import START, World

RACKS = [node(name, gpu=4, labels={"rack": name[0]}) for name in ("a1", "a2", "b1")]


def under(rules, *objects):
    return World(*RACKS, *objects, policy=f"policy t {{ {rules} }}").run()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("1.5", "1.5"),
        ("-0", "0"),
        ("1536Mi", "1536Mi"),
        ("2048Mi", "2Gi"),
        ("1.5h", "90min"),
        ("-7 % 3", "2"),
        ("true", "true"),
        ('version("v1.20.0")', "1.20"),
        ('age("2026-01-05t13:00:00+02:00")', "1h"),
        ('age("2026-13-05T12:00:00Z")', None),
        ("max(p.priority for p in cluster.pods)", None),
        ('{"a": 1}["b"]', None),
    ],
)
def test_a_reason_shows_a_value(value, text):
    message = under(f"filter no: false reason string({value})", pod("p")).waits["p"].message
    assert (f"t/no ({text})" in message) if text else ("t/no (" not in message)


def test_pods_that_fail_alike_each_get_their_own_reason():
    pods = [pod(name, labels={"team": name * 500}) for name in "pq"]
    waits = under('filter false reason pod.labels["team"]', *pods).waits
    assert all(f"({name * 200})" in waits[name].message for name in "pq")


def test_a_reason_that_differs_for_every_pod_costs_no_further_attempt():
    rule = 'filter node.free.gpu > 4 reason pod.labels["says"]'
    pods = [pod(f"p{i}", labels={"says": f"word{i}"}) for i in range(50)]
    world = under(rule, pod("silent"), *pods)
    assert all(f"(word{i})." in world.waits[f"p{i}"].message for i in range(50))
    assert "t/filter#1." in world.waits["silent"].message
    assert "(word7)" in world.engine.latest_refusal(world.uid("p7")).message
    report = world.engine.what_if().queues()
    said = {e.pods[0].name: report.prospect(e).message for e in report.queues[0].waiting.values()}
    assert said == {name: wait.message for name, wait in world.waits.items()}
    assert world.add(node("c1", gpu=4)).wait(30).attempts < 5


def test_each_gang_gets_its_own_reason():
    members = [pod(f"{name}{i}", labels=gang(name, 2)) for name in "gh" for i in range(2)]
    waits = under('filter false reason pod.labels["groupName"]', *members).waits
    assert [wait.message[-4:] for wait in waits.values()] == ["(g).", "(g).", "(h).", "(h)."]


def test_a_figure_that_keeps_changing_is_not_written_each_time():
    used = "sum(p.requests.memory for p in cluster.pods)"
    running = [pod(f"r{i}", memory="1Gi", node="a1") for i in range(12)]
    world = under(f'filter {used} < 1Gi reason "in use: " + string({used})', *running, pod("p"))
    for i in range(10):
        assert world.delete(f"r{i}").wait(11).decisions == []
    assert "(in use: 2Gi)" in world.wait(300).waits["p"].message


@pytest.mark.parametrize(
    "rule",
    [
        'domain("rack").free.gpu >= 8',
        'domain("rack").requested.gpu == 0',
        'not any(p in domain("rack").pods)',
        'not has(min(p.priority for p in domain("rack").pods))',
    ],
)
def test_a_pod_is_woken_by_another_node_of_the_domain(rule):
    waiting = pod("p", nodeSelector={"kubernetes.io/hostname": "a1"})
    world = under(f"filter {rule}", pod("neighbour", gpu=1, node="a2"), waiting)
    assert world.node_of("p") is None
    assert world.delete("neighbour").run().node_of("p") == "a1"


def test_a_pod_starts_when_an_instant_is_old_enough():
    def at(seconds):
        return {"after": datetime.fromtimestamp(START + seconds, UTC).isoformat()}

    pods = pod("p", annotations=at(100)), pod("q", annotations=at(200))
    world = under('filter age(pod.annotations["after"]) >= 0', *pods)
    assert world.wait(99).bind_order == []
    assert world.wait(1).bind_order == ["p"]
    assert world.wait(100).bind_order == ["q"]


def test_explain_shows_the_values_through_calls():
    policy = """
        let wanted(p) = p.requests.gpu * 2
        let fits(have, p) = have - 1 >= wanted(p)
        policy t { filter fits(node.free.gpu, pod) reason "needs " + string(wanted(pod)) }"""
    cluster = policysched.load_cluster([RACKS[0], pod("p", gpu=2)])
    found = policysched.explain(cluster, "default/p", policy={"a.pol": policy}).to_dict()
    assert "needs 4: free.gpu - 1 is 3, needs at least 4 (wanted(pod))" in str(found)
