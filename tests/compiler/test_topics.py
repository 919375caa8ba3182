"""A pod's event reaches only the pods that share a topic with it, so none may be missing."""

from pathlib import Path
from random import Random

import pytest

from policysched._plugins import GangFacts
from tests.support import generated
from tests.support.compiled import Twin, bundle_of, decode, policy_of
from tests.support.objects import namespace, node, pod

EXAMPLES = Path(__file__).parents[2] / "policies" / "examples"
GANG = GangFacts("a", size=3, min_available=2)


def concerns(about, topics, other, node_row, cluster):
    theirs = about.topics_of(other, node_row, cluster)
    return topics is None or theirs is None or not set(topics).isdisjoint(theirs)


def test_a_pod_that_changes_a_value_shares_a_topic_with_it():
    changed = spared = 0
    for seed in range(40):
        random = Random(seed)
        texts = [generated.grouped_aggregate(random) for _ in range(6)]
        texts += [generated.expression(random, "number", 2) for _ in range(2)]
        rules = policy_of("\n".join(f"prefer r{i}: {each}" for i, each in enumerate(texts))).prefers
        twin, waiting = generated.cluster(random), generated.pod(random, "waiting")

        def values(twin=twin, waiting=waiting, rules=rules):
            attempt, nodes = twin.attempt(waiting, GANG), twin.cluster.nodes.present
            return [twin.by_node(rule.values(attempt, nodes)) for rule in rules]

        for _ in range(25):
            before, topics = values(), [r.about.topics(twin.attempt(waiting, GANG)) for r in rules]
            events = generated.change(random, twin)
            if not all(event.pods for event in events):
                continue
            for text, rule, own, old, new in zip(
                texts, rules, topics, before, values(), strict=True
            ):
                told = any(
                    concerns(rule.about, own, other, event.node_row, twin.cluster)
                    for event in events
                    for other in event.pods
                )
                assert told or old == new, (seed, text)
                changed += old != new
                spared += not told
    assert changed > 200
    assert spared > 1000


@pytest.fixture
def teams():
    names = {"a1": "a", "a2": "a", "b1": "b"}
    return Twin(node("n"), *(namespace(name, {"team": team}) for name, team in names.items()))


def example(name):
    return bundle_of((EXAMPLES / name).read_text()).policies[1]


@pytest.mark.parametrize(
    ("where", "gpu", "told"), [("a2", 1, True), ("b1", 1, False), ("a1", 0, False)]
)
def test_a_quota_is_about_the_pods_that_use_up_the_teams_share(teams, where, gpu, told):
    plugin = example("team-quota.pol").filters[0].plugin
    topics = plugin.topics(teams.attempt(pod("waiting", gpu=1, namespace="a1")))
    other = decode(pod("other", gpu=gpu, namespace=where))
    assert concerns(plugin, topics, other, 0, teams.cluster) is told


@pytest.mark.parametrize(("where", "told"), [("a1", True), ("a2", False)])
def test_a_fair_share_is_about_the_pods_of_one_namespace(teams, where, told):
    about = example("fair-share.pol").orders[0].about
    topics = about.topics(teams.attempt(pod("waiting", namespace="a1")))
    other = decode(pod("other", cpu=1, namespace=where))
    assert concerns(about, topics, other, 0, teams.cluster) is told


@pytest.mark.parametrize(
    ("read", "alike"),
    [
        ('p.labels["app"]', True),
        ('p.node.labels["index"]', True),
        ("p.namespace", True),
        ('p.labels["index"]', False),
        ("p.labels[pod.namespace]", False),
        ("p.name", False),
        ("p.gang", False),
    ],
)
def test_members_of_two_gangs_differ_only_in_what_a_sum_reads_of_them(teams, read, alike):
    plugin = policy_of(f'filter count(p in cluster.pods if {read} == "x") < 4').filters[0].plugin
    attempts = [
        teams.attempt(pod(name, labels={"app": "x", "index": name}), GangFacts(name, 2, 2))
        for name in "12"
    ]
    assert (len({plugin.shape(each, in_gang=True) for each in attempts}) == 1) is alike
    keys = plugin.member_keys([each.pod for each in attempts], teams.cluster)
    assert (len(set(keys)) == 1) is (alike or read == "p.gang")  # siblings have one gang
    assert len({plugin.shape(each, in_gang=False) for each in attempts}) == 1


@pytest.mark.parametrize(
    ("text", "reads_age"),
    [
        ("policy a { filter pod.age > 1min }", True),
        ("policy a when pod.age > 9999999h { score 1 }", True),
        ("policy a when pod.priority > 0 { filter pod.age > 1min }", False),
        ("policy a { filter node.age > 1min  order pod.age }", False),
    ],
)
def test_rules_know_whether_the_pods_age_can_change_a_verdict(teams, text, reads_age):
    assert bundle_of(text).rules_for(teams.attempt(pod("waiting"))).reads_age is reads_age
