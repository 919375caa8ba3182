"""A pod with thousands of terms or resource names is judged like any other, at a bounded cost."""

from random import Random

import pytest

from policysched._model import PodTerm, View
from policysched._plugins import FILTERS, SCORES, passing
from tests.support.compiled import Twin
from tests.support.constraints import HOSTNAME, ZONE, apart, app, message, near, term, zoned
from tests.support.neighbours import NAMESPACES, NODES, random_cluster, random_labels, random_term
from tests.support.objects import node, pod


def judged(twin, manifest):
    attempt = twin.attempt(manifest)
    scores = SCORES["scores.podAffinity"].values(attempt, twin.cluster.nodes.present)
    return twin.by_node(passing(attempt, [FILTERS["podAffinity"]])), twin.by_node(scores)


def test_many_terms_on_one_pod_do_what_they_would_on_a_pod_each():
    refused = scored = 0
    for seed in range(40):
        random, together, singly = Random(seed), random_cluster(), random_cluster()
        for name in NODES[:3]:
            kind, weight = random.choice([(apart, None), (apart, 7), (near, 3), (near, None)])
            terms = [random_term(random) for _ in range(12)]
            together.put(pod(name, node=name, affinity=kind(*terms, weight=weight)))
            for index, each in enumerate(terms):
                singly.put(pod(f"{name}-{index}", node=name, affinity=kind(each, weight=weight)))
        if seed % 2:
            together.remove_pod(NODES[0])
            for index in range(12):
                singly.remove_pod(f"{NODES[0]}-{index}")
        for _ in range(8):
            new = pod("new", namespace=random.choice(NAMESPACES), labels=random_labels(random))
            passes, scores = judged(together, new)
            assert (passes, scores) == judged(singly, new), seed
            refused += not all(passes.values())
            scored += any(scores.values())
    assert refused > 50
    assert scored > 150


@pytest.mark.parametrize("weight", [None, 1])
def test_a_pods_many_terms_cost_others_one_tally_for_each_topology_key(monkeypatch, weight):
    keys = [HOSTNAME, ZONE, *(f"no-such-label-{index}" for index in range(100))]
    terms = [term("web", key) for key in keys * 5]
    twin = Twin(zoned("a1"), zoned("b1"), app("odd", "a1", affinity=apart(*terms, weight=weight)))
    tallies, tally = [], View.in_domain
    monkeypatch.setattr(View, "in_domain", lambda *given: tallies.append(1) or tally(*given))
    monkeypatch.delattr(PodTerm, "matches")
    passes, scores = judged(twin, app("web"))
    assert len(tallies) == 2
    assert (scores if weight else passes) == {"a1": 0, "b1": 100 if weight else True}


def devices(count, name="device"):
    return {f"example.com/{name}-{index:04}": 1 for index in range(count)}


def test_a_pod_is_told_of_a_few_of_the_resources_that_no_node_offers():
    odd = pod("odd", cpu=9, resources=devices(2000))
    twin = Twin(node("a"))
    assert len(FILTERS["resources"].verdicts(twin.attempt(odd))) == 11
    named = "".join(f"1 Insufficient {name}, " for name in devices(8))
    assert message([node("a")], odd).startswith(
        f"0/1 nodes are available: 1 Insufficient cpu, {named}"
        "1 Insufficient other resources (1992 more that no node offers). preemption: "
    )


def test_a_pod_fits_on_a_node_that_offers_all_of_its_many_resources():
    twin = Twin(node("a", resources=devices(30)), node("b", resources=devices(29)))
    attempt = twin.attempt(pod("odd", resources=devices(30)))
    assert twin.by_node(passing(attempt, [FILTERS["resources"]])) == {"a": True, "b": False}


def test_a_long_message_keeps_the_reasons_that_hold_for_the_most_nodes():
    cluster = [node("a", resources=devices(500)), node("b")]
    text = message(cluster, pod("odd", memory="1Ti", resources=devices(500)))
    assert len(text) < 2300
    assert "2 Insufficient memory, and 451 more reason(s). preemption: " in text
