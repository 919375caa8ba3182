import math

import numpy as np
import pytest

from policysched._compiler import Preemptor
from policysched._language import Reads
from policysched._model import AssignedPod, Change, QueueSpec, Standing, Usage, View
from policysched._plugins import Attempt, GangFacts
from tests.support.compiled import NOW, Twin, bundle_of, decode
from tests.support.objects import namespace, node, pod

TEAMS = """
    queue research { guarantee gpu 2, cpu 1500m limit gpu 4, memory 1Gi weight 2 halfLife 1h }
    queue product {}
    policy teams { queue by pod.labels["team"] }
"""


class Site:
    def __init__(self, policies="", teams=TEAMS):
        self.bundle = bundle_of(teams + policies)
        self.twin = Twin(node("a", labels={"pool": "spot"}), node("b"))
        self.cluster = self.twin.cluster
        self.cluster.declare_queues(self.bundle.queues, self.bundle.queue_resources)

    def assigned(self, name, queue=None, on="a", ran=0, borrowing=False, gang=None, **fields):
        standing = Standing(queue, borrowing)
        return AssignedPod(
            decode(pod(name, **fields)), on, gang, standing=standing, since=NOW - ran
        )

    def run(self, name, *args, **fields):
        self.cluster.place(self.assigned(name, *args, **fields))

    def attempt(self, queue=None, borrowing=False, hidden=(), gang=None, **fields):
        view = View(self.cluster, hidden=self.twin.rows(hidden))
        return Attempt(
            decode(pod("waiting", **fields)), view, NOW, GangFacts(gang), Standing(queue, borrowing)
        )

    def limit(self):
        return self.bundle.rules_for(self.attempt()).filters[-1]

    def refusals(self, *args, **fields):
        verdicts = self.limit().verdicts(self.attempt(*args, **fields))
        verdicts = [each for each in verdicts if each.passes is not True]
        assert all(each.passes is False for each in verdicts)
        return [each.reason for each in verdicts]

    def by_pod(self, column):
        values = {
            e.pod.name: column[self.cluster.row_of(e.pod.uid)] for e in self.cluster.assigned_pods()
        }
        return {name: value.item() for name, value in values.items() if value == value}


def test_declarations_are_in_the_models_units():
    bundle = Site('policy a when queue.usage["a.io/b"] > 1 { order queue.limit.storage }').bundle
    assert bundle.queues == {
        "research": QueueSpec(
            "research", {"gpu": 2, "cpu": 1500}, {"gpu": 4, "memory": 2**30}, 2, 3600
        ),
        "product": QueueSpec("product"),
    }
    assert bundle.queue_spans["product"].line == 3
    assert bundle.queue_resources == ("a.io/b", "cpu", "ephemeral-storage", "gpu", "memory")
    assert Reads.QUEUE | Reads.CLOCK in bundle.ordering_reads


def test_a_bundle_without_such_rules_has_nothing_to_say():
    site = Site(teams="policy a { filter true }")
    bundle, view = site.bundle, View(site.cluster)
    assert (bundle.has_queues, bundle.queue_of(site.attempt())) == (False, None)
    assert (bundle.eviction.protect.holds(view, NOW), bundle.eviction.values(view, NOW)) == (
        None,
        [],
    )
    assert not any(each.plugin.is_queue_limit for each in bundle.rules_for(site.attempt()).filters)


def test_the_first_queue_that_is_not_missing_is_the_pods():
    site = Site('policy rest when pod.priority > 0 { queue by pod.namespaceLabels["team"] }')
    site.twin.put(namespace("default", {"team": "product"}))
    asked = [{"labels": {"team": "research"}, "priority": 1}, {"priority": 1}, {}]
    assert [site.bundle.queue_of(site.attempt(**e)) for e in asked] == ["research", "product", None]
    assert Reads.NAMESPACES in site.bundle.grouping_reads
    assert Change.NAMESPACE in site.limit().plugin.wakes_on


def test_pods_are_filed_anew_just_when_a_rule_that_files_them_changes():
    def grouping(rules, head="policy a"):
        return bundle_of(f"{head} {{ {rules} }}").grouping

    rules = ["", "queue by pod.name", "queue by pod.namespace", "runsFor 1h", "runsFor 2h"]
    groupings = [*map(grouping, rules), grouping(rules[1], "policy a when pod.priority > 0")]
    assert len(set(groupings)) == 6
    assert grouping("protect true queue by pod.name", "queue a {} policy b") == groupings[1]


@pytest.mark.parametrize(
    ("annotation", "own", "of_job", "limit"),
    [
        ("1h30m", 60, 30, 5400),
        ("soon", 60, 30, 60),
        (None, None, 30, 30),
        (None, None, None, math.inf),
        ("0", 60, 30, math.inf),
        ("-5m", None, None, math.inf),
        (None, None, 0, math.inf),
    ],
)
def test_a_time_limit_is_the_rules_then_the_pods_then_its_jobs(annotation, own, of_job, limit):
    site = Site('policy a { runsFor duration(pod.annotations["limit"]) }')
    metadata = {"name": "train", "namespace": "default"}
    job = {"kind": "Job", "metadata": metadata, "spec": {"activeDeadlineSeconds": of_job}}
    site.cluster.put_record(decode(job))
    manifest = pod("a", annotations=annotation and {"limit": annotation}, activeDeadlineSeconds=own)
    manifest["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "controller": True}]
    assert site.bundle.runs_for(site.twin.attempt(manifest)) == limit


def test_pods_that_differ_only_in_their_deadline_share_a_spec():
    one, other = (decode(pod("a", activeDeadlineSeconds=each)) for each in (5, 6))
    assert one.spec is other.spec


def test_a_limit_refuses_the_pod_itself_and_says_the_amounts():
    site = Site()
    site.run("ours", "research", gpu=3, memory="768Mi")
    site.run("theirs", "product", gpu=4)
    assert site.refusals("research", gpu=1) == site.refusals("product", gpu=9) == []
    assert site.refusals(None, gpu=9) == []
    assert site.refusals("research", gpu=2) == [
        "queue research has 3 of its limit of 4 gpu, and the pod asks for 2 more"
    ]
    assert site.refusals("research", memory="512Mi") == [
        "queue research has 768Mi of its limit of 1Gi memory, and the pod asks for 512Mi more"
    ]
    assert site.refusals("research", gpu=2, hidden=["ours"]) == []
    assert site.refusals("research", gpu=2, hidden=["theirs"])
    site.run("beyond", "research", gpu=3)
    assert site.refusals("research", cpu=1) == []  # it asks for nothing that is limited


def test_a_limit_counts_the_nominees_that_the_pod_must_yield_to():
    site = Site()
    site.cluster.nominate(site.assigned("first", "research", gang="g", gpu=3, priority=5))
    (reason,) = site.refusals("research", gpu=2, priority=5)
    assert "has 3 of its limit of 4 gpu (3 of it for nominated pods)" in reason
    assert site.refusals("research", gpu=2, priority=6) == []
    assert site.refusals("research", gpu=2, priority=5, gang="g") == []


def test_an_undeclared_queue_takes_the_settings_of_the_star_or_waits():
    assert Site().refusals("new") == ['queue "new" is not declared, and there is no queue "*"']
    site = Site('queue "*" { limit gpu 1 }')
    site.run("other", "old", gpu=1)
    assert (site.refusals("new", gpu=1), len(site.refusals("old", gpu=1))) == ([], 1)


def test_a_pods_event_reaches_those_who_wait_on_its_own_queue():
    site = Site()
    plugin, gone = site.limit().plugin, decode(pod("a", labels={"team": "product"}))
    assert plugin.topics_of(gone, 0, site.cluster) == plugin.topics(site.attempt("product"))
    assert plugin.topics(site.attempt("research")) != plugin.topics(site.attempt("product"))
    # An event does not say whose gang its pod was in.
    site = Site("policy a { queue by pod.gang }")
    assert site.limit().plugin.topics_of(gone, 0, site.cluster) is None


def test_a_waiting_pod_reads_its_own_queue():
    names = "weight guarantee.cpu limit.cpu limit.memory requested.gpu usage.gpu".split()  # noqa: SIM905
    site = Site(f"policy a {{ {' '.join(f'order queue.{name}' for name in names)} }}")
    site.run("ours", "research", gpu=3)
    site.run("hidden", "research", gpu=1)
    site.cluster.queues.past["research"] = Usage(NOW - 3600, {"gpu": 8}, {"gpu": 4})

    def values(attempt):
        found = [rule.values(attempt, None) for rule in site.bundle.orders]
        return [None if math.isnan(each) else each for each in found]

    assert values(site.attempt("research", hidden=["hidden"])) == [2, 1.5, None, 2**30, 3, 6]
    assert values(site.attempt("undeclared")) == [None, None, None, None, 0, 0]
    assert values(site.attempt()) == [None] * 6


def test_a_sum_that_reads_the_queue_is_not_shared_between_queues():
    site = Site('policy a { order count(p in cluster.pods if p.name + "" != queue.name) }')
    site.run("research")
    (rule,) = site.bundle.orders
    assert [rule.values(site.attempt(each), None) for each in ("research", "product")] == [0, 1]


def test_nobody_is_evicted_for_a_filter_that_waits():
    site = Site("policy a { filter node.free.cpu > 99 filter node.free.cpu > 99 wait }")
    rules = site.bundle.policies[-1].filters
    found = [(each.waits, each.verdicts(site.attempt())[0].resolvable) for each in rules]
    assert found == [(False, True), (True, False)]


def test_protection_is_judged_for_each_running_pod_that_its_policy_governs():
    site = Site("""
        policy young when queue.name == "research" { protect fresh: pod.runtime < 10min }
        policy steady { protect not pod.borrowing and node.labels["pool"] != "spot" }
    """)
    site.run("young", "research", ran=599)
    site.run("old", "research", ran=600)
    site.run("other", "product", ran=1)
    site.run("steady", "product", on="b", ran=1)
    site.run("borrower", "product", on="b", borrowing=True)
    bundle, view = site.bundle, View(site.cluster)
    protected = bundle.eviction.protect.holds(view, NOW)
    assert [name for name, holds in site.by_pod(protected).items() if holds] == ["young", "steady"]
    assert protected.sum() == 2  # no empty row
    assert bundle.eviction.protect.holds(view, NOW + 1).sum() == 1
    rules = [
        bundle.eviction.protect.rule_for(view, NOW, row)
        for row in site.twin.rows(["young", "steady", "old"])
    ]
    assert [rule and rule.name for rule in rules] == ["young/fresh", "steady/protect#1", None]
    assert bundle.eviction.protect.next_change(view, NOW + 0.5, soon=99) == NOW + 1


def test_each_evict_rule_gives_a_column():
    site = Site("""
        policy a { evict -pod.runtime * pod.requests.gpu evict queue.requested.gpu }
        policy b when pod.borrowing { evict true }
    """)
    site.run("one", "research", ran=60, gpu=1)
    site.run("two", "research", ran=60, gpu=2, borrowing=True)
    site.run("none", ran=10, gpu=4)
    columns = site.bundle.eviction.values(View(site.cluster), NOW)
    assert list(map(site.by_pod, columns)) == [
        {"one": -60, "two": -120, "none": -40},
        {"one": 2, "two": 1},
        {"two": 1},
    ]
    assert np.isnan(columns[0]).sum() == site.cluster.pods.size - 3


def test_a_tree_has_its_defaults_and_its_amounts_in_pools():
    bundle = bundle_of("""
        pool new when node.name == "a"
        pool old when true
        queue top { priority -1 weight 0 keep cpu 1 }
        queue team { parent top guarantee cpu 1500m in new limit "a.io/b" 1 in old }
        reclaim fairShare
    """)
    pooled = {"cpu in new": 1500}
    assert bundle.queues == {
        "top": QueueSpec("top", pooled, weight=0, priority=-1, keep={"cpu": 1000}),
        "team": QueueSpec("team", pooled, {"a.io/b in old": 1}, parent="top"),
    }
    assert bundle.queue_resources == ("a.io/b in old", "cpu", "cpu in new")
    assert [(name, span.line) for name, span in bundle.pool_spans.items()] == [
        ("new", 2),
        ("old", 3),
    ]
    assert (bundle.reclaims_shares, bundle.reads_shares) == (True, False)
    other = bundle_of("policy a { filter false reason string(queue.share.gpu) }")
    assert (other.reclaims_shares, other.reads_shares) == (False, True)


def test_pods_are_filed_anew_when_the_pools_change():
    a, b = 'pool a when node.name == "a" ', "pool b when true "
    texts = ["", a, a + b, b + a, a.replace("==", "!="), a.replace("pool a", "pool c")]
    assert len({bundle_of(text).grouping for text in texts}) == len(texts)
    assert bundle_of(a).grouping == bundle_of(f"\n{a}").grouping


def test_a_gang_is_as_old_as_its_oldest_member_that_is_not_terminating():
    site = Site("policy a { protect gang.runtime < 10min evict gang.runtime }")
    site.run("old", gang="g", ran=500)
    site.run("replaced", gang="g", ran=5)
    site.run("alone", ran=20)
    site.cluster.nominate(site.assigned("nominee", gang="g", ran=9000))
    stuck = pod("stuck")
    stuck["metadata"]["deletionTimestamp"] = "2026-01-01T11:00:00Z"
    site.cluster.place(AssignedPod(decode(stuck), "a", "g", since=NOW - 7200))
    bundle, view = site.bundle, View(site.cluster)
    (column,) = bundle.eviction.values(view, NOW)
    assert site.by_pod(column) == {"old": 500, "replaced": 500, "stuck": 500, "alone": 20}
    assert bundle.eviction.protect.next_change(view, NOW, soon=1) == NOW + 100
    assert bundle.eviction.protect.holds(view, NOW + 100).sum() == 1


def test_protection_may_depend_on_who_asks():
    site = Site("""policy a {
        protect fresh: pod.runtime < (if preemptor.priority > 10 then 1min else 1h)
    }""")
    site.run("one", ran=30)
    bundle, view, (row,) = site.bundle, View(site.cluster), site.twin.rows(["one"])
    urgent, plain = Preemptor(11, "research", False), Preemptor(0, None, True)
    ends = [
        bundle.eviction.protect.next_change(view, NOW, 1, each) for each in (urgent, plain, None)
    ]
    assert ends == [NOW + 30, NOW + 3570, NOW + 3570]
    assert bundle.eviction.protect.rule_for(view, NOW + 30, row, urgent) is None
    assert bundle.eviction.protect.rule_for(view, NOW + 30, row, plain).name == "a/fresh"
    key = bundle.eviction.preemptor_key
    assert key(urgent) == key(Preemptor(99, None, True)) != key(plain) == key(None)
    blind = Site("policy a { protect pod.runtime < 1h }").bundle
    assert (bundle.eviction.reads_preemptor, blind.eviction.reads_preemptor) == (True, False)
    assert blind.eviction.preemptor_key(urgent) == blind.eviction.preemptor_key(plain)
