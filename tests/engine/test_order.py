from policysched._engine.waiting.order import Order
from tests.support.objects import gang, namespace, node, pod
from tests.support.world import World

FAIR_SHARE = """policy fair {
  order -sum(p.requests.cpu for p in cluster.pods if p.namespace == pod.namespace)
}"""


def test_pods_go_by_priority_then_order_then_age():
    world = World(
        node("n"),
        pod("unranked"),
        pod("low", labels={"rank": "1"}),
        pod("high", labels={"rank": "2"}),
        pod("younger", labels={"rank": "2"}),
        pod("urgent", priority=1),
        policy='policy t { order number(pod.labels["rank"]) }',
    )
    assert world.run().bind_order == ["urgent", "high", "younger", "low", "unranked"]


def test_an_order_that_does_not_apply_ranks_last():
    policy = 'policy t when pod.name == "b" { order -1000 }'
    assert World(node("n"), pod("a"), pod("b"), policy=policy).run().bind_order == ["b", "a"]


def test_a_gang_has_its_lowest_priority_and_its_best_order():
    def order_of(*members):
        single = pod("single", priority=5, labels={"rank": "5"})
        policy = 'policy t { order number(pod.labels["rank"]) }'
        return World(node("n"), single, *members, policy=policy).run().bind_order

    def member(name, priority, rank):
        return pod(name, priority=priority, labels=gang("g", 2) | {"rank": str(rank)})

    assert order_of(member("a", 9, 9), member("b", 1, 9))[0] == "single"
    assert order_of(member("a", 5, 1), member("b", 5, 9))[-1] == "single"


def test_order_follows_a_namespace_that_is_relabelled():
    policy = 'policy t { order pod.namespaceLabels["tier"] == "gold" }'
    world = World(node("n"), pod("a"), pod("b", namespace="late"), policy=policy)
    assert world.add(namespace("late", {"tier": "gold"})).run().bind_order == ["b", "a"]


def test_order_by_age_compares_pods_at_one_moment():
    world = World(node("n"), pod("old"), policy="policy t { order -pod.age }")
    world.now += 100
    world.engine.advance(world.now)
    assert world.add(pod("new")).run().bind_order == ["new", "old"]


def test_fair_share_is_brought_up_to_date_after_each_placement():
    big = [pod(f"big{i}", "2", namespace="big") for i in range(4)]
    small = [pod(f"small{i}", "1", namespace="small") for i in range(4)]
    world = World(node("n", cpu="8"), *big, *small, policy=FAIR_SHARE).run()
    assert world.bind_order == ["big0", "small0", "small1", "big1", "small2", "small3"]


def test_fair_share_costs_one_evaluation_a_team_and_not_one_a_waiting_pod(monkeypatch):
    evaluations = []
    key = Order._value
    monkeypatch.setattr(Order, "_value", lambda *given: evaluations.append(1) or key(*given))
    pods = [pod(f"p{i}", "1m", namespace=f"team{i % 3}") for i in range(300)]
    world = World(node("n", pods=300), *pods, policy=FAIR_SHARE).run()
    assert len(world.bind_order) == 300
    assert 300 <= len(evaluations) <= 3 * 300
