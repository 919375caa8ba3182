"""Columns and indexes agree with the objects, and cost follows what is used."""

import tracemalloc
from collections import Counter
from random import Random

import msgspec
import pytest

from policysched._model import AssignedPod, Toleration, WireSelector, read_selector
from tests.support.compiled import Twin, decode
from tests.support.neighbours import random_labels, random_selector
from tests.support.objects import node, pod


def place(cluster, name, **fields):
    cluster.place(AssignedPod(decode(pod(name, **fields)), "a"))


def test_selectors_find_the_same_pods_while_keys_turn_from_rare_to_common_and_back():
    random, cluster, found = Random(0), Twin(node("a")).cluster, 0
    pods = cluster.pods
    for step in range(1500):
        name, filling = f"pod-{random.randrange(120)}", step // 250 % 2 == 0
        if cluster.placed(name):
            cluster.unplace(name)
        if filling:
            labels = random_labels(random)
            rare = random.random() < 0.9 and step < 1000
            place(cluster, name, labels={k: v for k, v in labels.items() if not rare or k == "app"})
        selector = read_selector(msgspec.convert(random_selector(random), WireSelector | None))
        expected = [
            row
            for row, each in enumerate(pods.items)
            if each and selector is not None and selector.matches(each.labels)
        ]
        assert pods.selected_by(selector).tolist() == expected, step
        found += bool(expected)
    assert found > 500


@pytest.mark.parametrize("unread_for", [1, 7, 400, 1500])
def test_a_column_is_right_however_long_it_went_unread(unread_for):
    random, cluster = Random(0), Twin(node("a")).cluster
    pods = cluster.pods
    for step in range(3001):
        name = f"pod-{random.randrange(40)}"
        if cluster.placed(name):
            cluster.unplace(name)
        else:
            place(cluster, name, priority=step % 5, namespace=f"n{step}", labels={"k": f"v{step}"})
        if step % unread_for == 0:
            assert pods.priorities().tolist() == [e.pod.priority if e else 0 for e in pods.items]
            for column, read in (
                (pods.namespaces(), lambda each: each.pod.namespace),
                (pods.label("k"), lambda each: each.labels["k"]),
            ):
                values = [column.dictionary.values[code] for code in column.codes]
                assert values == [each and read(each) for each in pods.items]
                assert len(column.dictionary) < 500


def test_a_placement_is_read_only_for_the_columns_that_are_asked_for():
    cluster, reads = Twin(node("a")).cluster, Counter()
    for index in range(50):
        place(cluster, f"pod-{index}")

    def ask(key):
        cluster.pods.numbers(key, lambda _: reads.update([key]) or 1)

    for key in range(300):
        ask(key)
    reads.clear()
    place(cluster, "new")
    assert not reads
    for key in range(300):
        ask(key)
    assert reads == dict.fromkeys(range(300), 1)


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_resource_that_no_node_offers_takes_no_room_for_each_node():
    cluster = Twin(*(node(f"node-{index}") for index in range(1000))).cluster
    odd = decode(pod("odd", resources={f"example.com/r{index}": 2 for index in range(1000)}))
    assert peak_bytes(lambda: cluster.place(AssignedPod(odd, "node-7"))) < 1000 * 1000


def test_what_was_charged_before_any_node_offered_a_resource_still_counts():
    twin = Twin(node("a"), pod("early", node="a", resources={"example.com/r": 2}))
    nodes = twin.cluster.nodes
    for index in range(40):
        twin.put(node(f"other-{index}"))
    assert twin.by_node(nodes.ledger("example.com/r").requested)["a"] == 2
    twin.put(node("a", resources={"example.com/r": 5}))
    assert twin.by_node(nodes.ledger("example.com/r").free)["a"] == 3
    assert not nodes.ledger("example.com/other").free.any()
    twin.put(node("a"))
    assert not nodes.ledger("example.com/r").free.any()
    twin.remove_pod("early")
    assert not nodes.ledger("example.com/r").requested.any()


def test_the_index_of_taints_agrees_with_each_toleration_as_nodes_change():
    random, twin, left = Random(0), Twin(), 0
    nodes, effects = twin.cluster.nodes, ["NoSchedule", "NoExecute"]
    for _ in range(400):
        name = random.choice("abc")
        taints = [
            f"{key}={random.choice(['', 'x', 'y'])}:{random.choice(effects)}"
            for key in random.choices("kl", k=random.randint(0, 3))
        ]
        twin.put(node(name, taints=taints))
        if random.random() < 0.2:
            twin.remove_node(name)
        choices = (["", "k", "k", "l"], ["", "Equal", "Exists"], ["", "x"], ["", *effects])
        tolerations = [
            Toleration(*map(random.choice, choices)) for _ in range(random.randint(0, 3))
        ]
        expected = [
            row
            for row, each in enumerate(nodes.items)
            for taint in (each.taints if each else ())
            if taint.effect == effects[0] and not any(t.tolerates(taint) for t in tolerations)
        ]
        assert sorted(nodes.taints.untolerated(tolerations, effects[0])) == expected
        left += len(expected)
    assert left > 300
