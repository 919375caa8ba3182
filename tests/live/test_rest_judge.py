"""Which refusals rest a node, for whom and for how long, and what the engine makes of a rest."""

import pytest
from msgspec.structs import replace

from policysched._engine import Settings
from policysched._live.rests.judge import Judge, aged
from policysched._model import Rests
from tests.support.kubelet import rejection
from tests.support.objects import gang, node, pod
from tests.support.world import World, decode

STARTED = {"phase": "Pending", "startTime": "2026-01-05T12:00:00Z"}
OURS = {"policysched.io/bundle": "abc"}
A, B = "namespace a", "namespace b"


class Kubelets(World):
    def __init__(self, *nodes, policy="", **settings):
        nodes = nodes or [node("n0", gpu=8), node("n1", gpu=8)]
        super().__init__(*nodes, policy=policy, **settings)
        self.withheld = []
        self.judge = Judge(self.engine, Settings(), lambda at, _: self.withheld.append(at.name))

    def report(self, status, space, on="n0", gpu=1, annotations=OURS, before=None):
        bound = pod("p", gpu=gpu, namespace=space, node=on, annotations=annotations)
        self.add(bound | {"status": before or {}})
        name = f"{space}/p"
        if admission := self.judge.admission_of(decode(self.pods[name] | {"status": status})):
            self._store(admission.node, self.judge.rests_after(admission, self.now))
        return self.delete(name)

    def refuse(self, spaces, reason="UnexpectedAdmissionError", **details):
        for space in spaces:
            self.report(rejection(reason), space, **details)
        return self

    def start(self, space, **details):
        return self.report(STARTED, space, **details)

    def wait(self, seconds):
        self.now += seconds
        self.judge.forget_old_runs(self.now)
        for each in filter(None, list(self.engine.cluster.nodes.items)):
            self._store(each, aged(each.rests, self.now))
        return super().wait(0)

    def resting(self, on="n0"):
        rests = self.engine.cluster.nodes.get(on).rests
        return {each.tenant: each.seconds for each in rests if each.holds_at(self.now)}

    def _store(self, at, rests):
        self.engine.upsert(replace(at, rested=Rests(("policysched",), rests) if rests else None))


@pytest.mark.parametrize(
    ("refused", "resting"),
    [
        ("aa", []),
        ("aaa", [A]),
        ("a" * 50 + "bb", [A]),
        ("aaabbb", [A, "*"]),
        ("abc", []),
        ("abcd", ["*"]),
    ],
)
def test_no_one_tenant_rests_a_node_for_the_others(refused, resting):
    assert Kubelets().refuse(refused).resting() == dict.fromkeys(resting, 300)


def test_the_namespaces_of_one_queue_are_one_tenant():
    world = Kubelets(policy='queue lab {}  policy p { queue by "lab" }').refuse("abcdef")
    assert world.resting() == {"queue lab": 300}
    world.add(pod("p", gpu=8), pod("q", gpu=8)).run()
    assert world.nodes_of("p", "q") == ["n1", None]


@pytest.mark.parametrize(
    "details", [{"reason": "SysctlForbidden"}, {"annotations": None}, {"before": STARTED}]
)
def test_bad_pods_those_that_we_did_not_bind_and_those_that_ran_are_not_counted(details):
    assert not Kubelets().refuse("aaabbb", **details).resting()


def test_other_failures_and_old_refusals_are_not_counted():
    evicted = rejection("Evicted") | {"message": "The node was low on resource: memory."}
    assert not Kubelets().refuse("aa").report(evicted, "a").resting()
    assert not Kubelets().refuse("aa").wait(3601).refuse("aa").resting()


def test_only_a_like_pod_that_starts_ends_a_run():
    assert not Kubelets().refuse("aa").start("a").refuse("aa").resting()
    assert not Kubelets().refuse("aa", gpu=None).start("a").refuse("aa").resting()
    assert Kubelets().refuse("aa").start("a", gpu=None).refuse("a").resting() == {A: 300}
    assert Kubelets().refuse("aaa").start("c").refuse("bbb").resting() == {A: 300, B: 300}


def test_rests_grow_until_a_pod_starts_and_are_then_forgiven():
    world, lengths = Kubelets().refuse("aa"), []
    for _ in range(6):
        lengths.append(world.refuse("a").resting()[A])
        world.refuse("aaaa").wait(lengths[-1]).start("a", gpu=None)
    assert lengths == [300, 900, 2700, 8100, 14400, 14400]

    assert not world.start("a").refuse("aa").resting()
    assert world.refuse("a").resting() == {A: 14400}
    assert world.wait(14400).start("a").wait(3600).refuse("aaa").resting() == {A: 300}


def test_after_a_rest_for_all_it_takes_two_tenants_to_renew_it():
    world = Kubelets().refuse("abcd").wait(300)
    assert world.refuse("aaaa").resting() == {A: 900}
    assert world.refuse("b").resting() == {A: 900, "*": 900}


@pytest.mark.parametrize(("size", "most"), [(1, 0), (2, 1), (19, 1), (30, 3)])
@pytest.mark.parametrize(("refused", "tenant"), [("aaa", A), ("abcd", "*")])
def test_the_cap_counts_among_like_nodes(size, most, refused, tenant):
    names = [f"n{i}" for i in range(size)]
    unlike = [node(f"cpu{i}") for i in range(40)]
    unlike += [node(f"closed{i}", gpu=8, unschedulable=True) for i in range(10)]
    unlike += [node(f"old{i}", gpu=8, labels={"old": "yes"}) for i in range(10)]
    unlike += [node(f"l4-{i}", gpu=8, labels={"nvidia.com/gpu.product": "L4"}) for i in range(10)]
    for i in range(10):
        unlike.append(node(f"down{i}", gpu=8))
        unlike[-1]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    policy = 'pool old when node.labels["old"] == "yes"'
    world = Kubelets(*(node(each, gpu=8) for each in names), *unlike, policy=policy)
    for name in names:
        world.refuse(refused, on=name)
    assert [each for each in names if world.resting(each)] == names[:most]
    assert (world.withheld, list(world.resting())) == (names[most:], [tenant][:most])


def test_a_tenant_always_keeps_half_of_the_nodes():
    world = Kubelets().refuse("aaa").refuse("bcde", on="n1")
    assert (world.resting("n1"), world.withheld) == ({}, ["n1"])


def test_equal_pods_of_other_tenants_neither_wait_for_a_rest_nor_hide_its_end():
    world = Kubelets()
    world.add(*(pod(each, gpu=8, node=each) for each in ("n0", "n1")))
    world.add(*(pod("w", gpu=8, namespace=each) for each in "abc")).run()
    world.refuse("bbb").start("c").wait(100).refuse("aaa").delete("n0").run()
    assert world.nodes_of("a/w", "b/w", "c/w") == [None, None, "n0"]
    assert world.delete("c/w").run().wait(200).nodes_of("a/w", "b/w") == [None, "n0"]


def test_only_a_pod_that_is_pinned_to_the_node_ignores_its_rest():
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n0"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    world = Kubelets().refuse("abcd")
    world.add(pod("full", "4", node="n1"), pod("daemon", affinity={"nodeAffinity": required}))
    world.add(pod("tolerant", "1", tolerations=[{"operator": "Exists"}])).run()
    assert world.nodes_of("daemon", "tolerant") == ["n0", None]

    world.now += 300  # and no leader has ended the rest
    world.engine.advance(world.now)
    assert world.add(pod("late", "2")).run().node_of("late") == "n0"


def test_nobody_is_evicted_from_a_rested_node_and_a_nomination_leaves_it():
    world = Kubelets()
    world.add(pod("low", gpu=8, node="n0"), pod("top", gpu=8, node="n1", priority=9))
    world.add(pod("mid", gpu=8, priority=5)).run().terminate("low").run()
    assert (world.evicted, list(world.engine.reserved_nodes())) == (["low"], ["n0"])
    assert not world.refuse("abcd").wait(11).engine.reserved_nodes()

    world.delete("low").add(pod("low2", gpu=8, node="n0")).wait(11)
    assert world.evicted == ["low"]


def test_a_hold_moves_off_a_rested_node():
    world = Kubelets(*(node(f"n{i}", gpu=8) for i in range(3)))
    world.add(*(pod(f"small{i}", gpu=1 + i, node=f"n{i}") for i in range(3)))
    world.add(*(pod(f"g{i}", gpu=8, labels=gang("g", 2)) for i in range(2))).run().wait(61)
    broken, _ = sorted(world.engine.reserved_nodes())
    world.refuse("abcd", on=broken).wait(11)
    assert set(world.engine.reserved_nodes()) == {"n0", "n1", "n2"} - {broken}
