import pytest

from policysched._engine.state.gangs.gang import Gang
from policysched._model import Selector
from tests.support.objects import gang, manifest, node, pod
from tests.support.world import World


def running(name, on, priority=0, cpu="1", started=0, **fields):
    status = {"phase": "Running", "startTime": f"2026-01-01T00:00:{started:02}Z"}
    return pod(name, cpu, node=on, priority=priority, **fields) | {"status": status}


def urgent(name="urgent", cpu="1", **fields):
    return pod(name, cpu, priority=100, **fields)


def budget(allowed, name="b", **labels):
    spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
    return manifest(
        "policy/v1", "PodDisruptionBudget", name, namespace="default", spec=spec, status=status
    )


def shunning(key, **labels):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_the_fewest_and_least_important_victims_go_and_the_preemptor_follows():
    world = World(
        node("n"),
        running("important", "n", 50),
        running("old", "n", 1, started=1),
        running("young", "n", 1, started=2),
        running("least", "n", 0),
        urgent(cpu="2"),
    ).run()
    assert sorted(world.evicted) == ["least", "young"]
    assert (world.waits["urgent"].reason, world.waits["urgent"].nominated_node) == (
        "Unschedulable",
        "n",
    )
    assert world.delete("least").run().decisions == []
    assert world.delete("young").run().node_of("urgent") == "n"


@pytest.mark.parametrize(
    ("on_a", "on_b"),
    [
        ([{"priority": 0, "labels": {"app": "db"}}], [{"priority": 9}]),
        ([{"priority": 5}], [{"priority": 4}, {"priority": 4}]),
        ([{"priority": 5}, {"priority": 5}], [{"priority": 5}, {"priority": 1}]),
        ([{"started": 1}], [{"started": 2}]),
    ],
    ids=["budget", "top priority", "sum of priorities", "latest start"],
)
def test_the_cheapest_node_is_chosen(on_a, on_b):
    pods = [
        running(f"{name}{i}", name, cpu=str(4 // len(each)), **fields)
        for name, each in (("a", on_a), ("b", on_b))
        for i, fields in enumerate(each)
    ]
    world = World(node("a"), node("b"), budget(0, app="db"), *pods, urgent(cpu="4")).run()
    assert world.waits["urgent"].nominated_node == "b"


def test_a_budget_is_a_preference():
    guarded = running("guarded", "n", cpu="4", labels={"app": "db"})
    assert World(node("n"), budget(0, app="db"), guarded, urgent()).run().evicted == ["guarded"]


@pytest.mark.parametrize(
    ("preemptor", "policy", "says"),
    [
        (urgent(preemptionPolicy="Never"), "", "not eligible due to preemptionPolicy=Never."),
        (pod("urgent", "1", priority=1), "", "1 No preemption victims found for incoming pod."),
        (urgent(cpu="3"), "", "preemption: 0/1 nodes are available: 1 Insufficient cpu."),
        (urgent(cpu="5"), "", "1 Preemption is not helpful for scheduling."),
        (urgent(), 'filter other: node.name != "n"', "1 node(s) failed filter t/other."),
        (urgent(), "filter roomy: node.free.cpu > 3", "1 node(s) failed filter t/roomy."),
        (urgent(), "filter quota: count(p in cluster.pods) < 2", "refused by filter t/quota."),
    ],
)
def test_nobody_is_evicted_in_vain(preemptor, policy, says):
    pods = [running("low", "n", 1, cpu="2"), running("high", "n", 100, cpu="2")]
    world = World(node("n"), *pods, preemptor, policy=f"policy t {{ {policy} }}").run()
    assert world.evicted == []
    assert world.waits["urgent"].message.endswith(says)


def test_a_users_filter_may_call_for_more_victims():
    pods = [running(f"v{i}", "n", i) for i in range(4)]
    policy = "policy t { filter count(p in node.pods) < 2 }"
    assert World(node("n"), *pods, urgent(), policy=policy).run().evicted == ["v2", "v1", "v0"]


def test_a_victim_that_the_preemptor_needs_beside_it_is_spared():
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "db"}},
    }
    needy = urgent(
        affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    )
    world = World(node("n"), running("db", "n", cpu="4", labels={"app": "db"}), needy).run()
    assert world.evicted == []


def test_anti_affinity_is_cured_only_on_the_node_of_the_pod_that_causes_it():
    nodes = [node(name, labels={"zone": "z"}) for name in "ab"]
    world = World(
        *nodes, running("foe", "b", labels={"x": "y"}), urgent(affinity=shunning("zone", x="y"))
    )
    assert (world.run().evicted, world.waits["urgent"].nominated_node) == (["foe"], "b")


@pytest.fixture
def nominated():
    world = World(node("n", cpu="2"), running("victim", "n", cpu="2"), urgent()).run()
    assert world.evicted == ["victim"]
    return world


def test_a_nomination_keeps_its_room_from_equals_but_not_from_betters(nominated):
    nominated.add(pod("equal", "2", priority=100, preemptionPolicy="Never")).run()
    nominated.add(pod("better", "2", priority=200, preemptionPolicy="Never"))
    assert nominated.delete("victim").run().bind_order == ["better"]
    assert nominated.waits["urgent"].nominated_node == ""


def test_room_that_is_already_being_made_is_shared_before_anyone_else_is_evicted(nominated):
    nominated.add(node("other", cpu="1"), running("bystander", "other", -1), urgent("second")).run()
    assert nominated.evicted == ["victim"]
    assert nominated.waits["second"].nominated_node == "n"


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.engine.remove("Node", "n"),
        lambda world: world.add(node("n", cpu="2", taints=["x"])),
        lambda world: world.add(node("n", cpu="500m")),
        lambda world: world.add(running("intruder", "n", 1000, cpu="2")),
        lambda world: world.add(pod("better", "2", priority=200)),
    ],
    ids=["node gone", "tainted", "shrunk", "taken", "promised to a better pod"],
)
def test_a_stale_nomination_is_cleared_at_once(nominated, change):
    change(nominated)
    assert nominated.run().waits["urgent"].nominated_node == ""


def test_after_a_restart_a_nominee_waits_for_its_victims_and_evicts_no_more():
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    nominee = urgent() | {"status": {"nominatedNodeName": "b"}}
    victims = [running("cheaper", "a", cpu="4"), running("victim", "b", 5, cpu="4")]
    world = World(node("a"), node("b"), *victims, nominee)
    world.terminate("victim").update("victim", status={"conditions": [condition]}).run()
    assert (world.evicted, world.waits["urgent"].nominated_node) == ([], "b")


def test_an_eviction_that_is_called_off_is_tried_again_after_a_pause(nominated):
    nominated.engine.eviction_cancelled(nominated.uid("victim"))
    assert nominated.run().evicted == ["victim"]
    assert nominated.wait(1).evicted == ["victim", "victim"]


def test_a_gang_evicts_only_when_its_whole_minimum_will_fit():
    def evicted_for(size):
        nodes = [node(name, cpu="1") for name in "abc"]
        pods = [running("va", "a"), running("vb", "b"), running("vc", "c", 100)]
        return World(
            *nodes, *pods, *(urgent(f"g{i}", labels=gang("g", size)) for i in range(size))
        ).run()

    assert evicted_for(3).evicted == []
    world = evicted_for(2)
    assert world.evicted == ["va", "vb"]
    assert world.delete("va").add(pod("thief", "1")).run().bind_order == []
    assert world.delete("vb").run().bind_order == ["g0", "g1"]
    assert world.evicted == ["va", "vb"]


def test_a_gang_preempts_within_one_domain():
    nodes = [node(f"{rack}{i}", cpu="1", labels={"rack": rack}) for rack in "ab" for i in range(2)]
    pods = [
        running("va0", "a0"),
        running("va1", "a1", 100),
        running("vb0", "b0", 5),
        running("vb1", "b1", 5),
    ]
    team = [urgent(f"g{i}", labels=gang("g", 2)) for i in range(2)]
    world = World(*nodes, *pods, *team, policy='policy t { gang within "rack" }').run()
    assert sorted(world.evicted) == ["vb0", "vb1"]


def victim_gang(minimum, top_priority=0):
    labels = gang("v", minimum)
    members = [running(f"v{i}", f"n{i}", top_priority * (i == 2), labels=labels) for i in range(3)]
    return [*(node(f"n{i}", cpu="1") for i in range(3)), *members]


def test_a_victim_gang_loses_its_surplus_first_and_then_goes_whole():
    world = World(*victim_gang(minimum=2), urgent("first")).run()
    assert world.evicted == ["v0"]
    assert world.add(urgent("second")).run().evicted == ["v0", "v1", "v2"]


def test_a_lone_victim_is_cheaper_than_a_whole_gang():
    world = World(*victim_gang(minimum=3), node("z", cpu="1"), running("lone", "z"), urgent())
    assert world.run().evicted == ["lone"]


def test_a_gang_with_a_member_that_may_not_be_evicted_is_not_broken():
    world = World(*victim_gang(minimum=3, top_priority=100), urgent()).run()
    assert world.evicted == []
    assert "only victims that cannot be evicted" in world.waits["urgent"].message


def test_a_gang_that_goes_whole_spares_the_victims_it_makes_needless():
    team = [urgent(f"g{i}", labels=gang("g", 3)) for i in range(3)]
    world = World(*victim_gang(minimum=3), node("z", cpu="1"), running("lone", "z"), *team)
    assert sorted(world.run().evicted) == ["v0", "v1", "v2"]


@pytest.mark.parametrize(("nominations", "first"), [(["n"], "nominee"), (["n", ""], "older")])
def test_a_standby_follows_the_leaders_nominations(nominations, first):
    world = World(node("n", cpu="1"), urgent("older"), urgent("nominee"))
    for name in nominations:
        world.update("nominee", status={"nominatedNodeName": name})
    assert world.run().bind_order == [first]


@pytest.mark.parametrize("size", [1, 2], ids=["pod", "gang"])
@pytest.mark.parametrize("namespace", ["default", "other"])
def test_a_victim_that_could_not_be_deleted_is_named_where_it_stops_a_preemption(size, namespace):
    team = [urgent(f"g{i}", labels=gang("g", size)) for i in range(size)]
    world = World(node("n", cpu=size), running("stuck", "n", cpu=size, namespace=namespace), *team)
    (victim,) = world.run().evicted
    world.engine.eviction_failed(world.uid(victim), "a webhook said no")
    assert world.run().evicted == [victim]
    who = "stuck" if namespace == "default" else f"with UID {world.uid(victim)} on node n"
    assert world.waits["g0"].message.endswith(
        f" Preemption is blocked: pod {who} could not be deleted: a webhook said no."
    )


def test_a_victim_that_could_not_be_deleted_is_passed_over_and_not_blamed_for_other_failures():
    nodes = [node(name, cpu="2") for name in "ab"]
    world = World(
        *nodes, running("stuck", "a", cpu="2"), running("next", "b", 5, cpu="2"), urgent()
    )
    world.run().engine.eviction_failed(world.uid("stuck"))
    assert world.run().evicted == ["stuck", "next"]
    world.add(*(urgent(f"g{i}", "2", labels=gang("g", 3)) for i in range(3))).run()
    assert "blocked" not in world.waits["g0"].message


def test_a_victim_that_outstays_its_grace_period_no_longer_counts_as_leaving(nominated):
    nominated.terminate("victim").wait(3600)
    assert nominated.waits["urgent"].nominated_node == ""
    assert "pod victim is still terminating" in nominated.waits["urgent"].message
    nominated.add(node("other", cpu="1"), running("bystander", "other", 5)).run()
    assert nominated.evicted == ["victim", "bystander"]


def test_a_member_that_could_not_be_deleted_keeps_its_gang_from_being_broken():
    world = World(*victim_gang(minimum=3))
    world.engine.eviction_failed(world.uid("v2"))
    world.add(urgent(nodeSelector={"kubernetes.io/hostname": "n0"})).run()
    assert world.evicted == []
    assert "pod v2 could not be deleted" in world.waits["urgent"].message


def test_a_gang_preempts_once_the_member_that_protected_its_victims_has_left():
    spec = {"labels": gang("g", 2), "nodeSelector": {"kubernetes.io/hostname": "n0"}}
    team = [urgent(f"g{i}", "500m", **spec) for i in range(2)]
    world = World(*victim_gang(minimum=3, top_priority=100), *team).run()
    assert world.evicted == []
    assert world.delete("v2").run().evicted == ["v0", "v1"]


def test_members_share_a_node_of_cheap_victims_before_any_takes_a_dearer_one():
    cheap = [running(f"cheap{i}", "a") for i in range(2)]
    team = [urgent(f"g{i}", labels=gang("g", 2)) for i in range(2)]
    world = World(node("a", cpu="2"), node("b", cpu="1"), *cheap, running("dear", "b", 50), *team)
    assert sorted(world.run().evicted) == ["cheap0", "cheap1"]


def test_a_gangs_victims_draw_on_one_disruption_budget():
    pods = [running(f"db-{name}", name, labels={"app": "db"}) for name in "ab"]
    team = [urgent(f"g{i}", labels=gang("g", 2)) for i in range(2)]
    nodes = [node(name, cpu="1") for name in "abc"]
    world = World(*nodes, *pods, running("dear", "c", 50), budget(1, app="db"), *team)
    assert world.run().evicted == ["db-a", "dear"]


@pytest.mark.parametrize("edited", [budget(5, app="db"), budget(0, app="web")])
def test_an_edit_to_a_budget_counts_for_the_next_preemptor(edited):
    pods = [running("db", "a", labels={"app": "db"}), running("x", "b", 5), running("y", "c", 9)]
    world = World(*(node(name, cpu="1") for name in "abc"), *pods, budget(0, app="db"), urgent())
    assert world.run().add(edited, urgent("second")).run().evicted == ["x", "db"]


def test_an_edit_to_a_pod_group_counts_for_the_next_preemptor():
    def group(minimum):
        kind = ("scheduling.x-k8s.io/v1alpha1", "PodGroup")
        return manifest(*kind, "v", namespace="default", spec={"minMember": minimum})

    labels = {"scheduling.x-k8s.io/pod-group": "v"}
    members = [running(f"v{i}", f"n{i}", labels=labels) for i in range(4)]
    world = World(*(node(f"n{i}", cpu="1") for i in range(4)), group(2), *members, urgent())
    assert world.run().evicted == ["v0"]
    assert world.add(group(3), urgent("second")).run().evicted == ["v0", "v1", "v2", "v3"]


def test_a_preemptor_does_not_revisit_the_gangs_and_budgets_that_it_leaves_alone(monkeypatch):
    pods = [
        running(f"v{i}-{k}", f"n{i}", labels=gang(f"v{i}", 2) | {"app": f"a{i}"})
        for i in range(100)
        for k in range(2)
    ]
    budgets = [budget(2, name=f"b{i}", app=f"a{i}") for i in range(100)]
    world = World(*(node(f"n{i}", cpu="2") for i in range(100)), *pods, *budgets, urgent(cpu="2"))
    world.run()
    calls = []
    for owner, name in ((Gang, "status"), (Selector, "matches")):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, f=method: calls.append(f) or f(*given))
    world.add(budget(1, name="b7", app="a7"), urgent("second", "2")).run()
    assert len(world.evicted) == 4
    assert len(calls) < 10
