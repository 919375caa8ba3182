"""Generated policies on generated clusters: the compiled form must agree with the plain one."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import product, starmap
from random import Random

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from policysched._compiler import Preemptor
from policysched._language import Reads, Type
from policysched._model import AssignedPod, View
from policysched._plugins import GangFacts
from tests.support import generated
from tests.support.compiled import bundle_of, decode, policy_of
from tests.support.interpreter import InexactError, Interpreter

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

randoms = st.randoms(use_true_random=True)
GANG = GangFacts("a", size=3, min_available=2)
NO_NODE = {"metadata": {}}


def rankings(random, count):
    types = [random.choice(["bool", "bool", "version", *generated.NUMERIC]) for _ in range(count)]
    texts = [generated.expression(random, each, random.randint(1, 3)) for each in types]
    texts += [generated.aggregate(random, random.choice(generated.NUMERIC)) for _ in range(count)]
    return list(zip(texts, compiled("prefer", texts).prefers, strict=True))


def filters(random, count):
    texts = [generated.expression(random, "bool", random.randint(1, 2)) for _ in range(count)]
    texts += [
        f"{generated.aggregate(random, 'number')} {random.choice('<>')} {random.choice('012')}"
        for _ in range(count)
    ]
    return list(zip(texts, compiled("filter", texts).filters, strict=True))


def compiled(kind, texts):
    return policy_of("\n".join(f"{kind} r{index}: {text}" for index, text in enumerate(texts)))


def waiting_pod(random, twin):
    twin.world.gangs["waiting"] = GANG.name
    twin.world.standings["waiting"] = generated.standing(random)
    return generated.pod(random, "waiting")


def assert_agree(text, rule, twin, pod, attempt, world_seen_from):
    values = rule.values(attempt, twin.cluster.nodes.present)
    if Reads.NODE not in rule.rule.expr.reads:
        assert type(values) is float, text
    actual, expected = twin.by_node(values), {}
    for name, node in twin.world.nodes.items():
        plain = Interpreter(
            world_seen_from(name), pod, node, GANG.size, GANG.min_available, world_seen_from(None)
        )
        with suppress(InexactError):
            if not attempt.view.is_actual:  # a rounded term, taken off again, leaves a trace
                replace(plain, world=twin.world).value(rule.rule.expr)
            expected[name] = plain.value(rule.rule.expr)
    actual = {name: actual[name] for name in expected}
    if rule.rule.expr.type is Type.VERSION:
        assert ranked(actual) == ranked(expected), text
    else:
        floats = {name: None if value is None else float(value) for name, value in expected.items()}
        assert actual == floats, text


def ranked(values):
    order = sorted(set(values.values()) - {None})
    return {name: None if value is None else order.index(value) for name, value in values.items()}


def passing_nodes(rule, twin, pod):
    (verdict,) = rule.verdicts(twin.attempt(pod, GANG))
    return {name for name, passes in twin.by_node(verdict.passes).items() if passes}


def requested_in_own_queue(twin):
    queue = twin.world.standings["waiting"].queue
    return [twin.cluster.queues.requested(queue, each) for each in ("cpu", "memory", "gpu")]


@given(randoms)
@settings(max_examples=60)
def test_rules_agree_with_the_interpreter_while_the_cluster_changes(random):
    rules, twin = rankings(random, 6), generated.cluster(random)
    pods = [waiting_pod(random, twin) for _ in range(2)]
    for _ in range(8):
        pod = random.choice(pods)
        twin.world.standings["waiting"] = generated.standing(random)
        attempt = twin.attempt(pod, GANG)
        for text, rule in rules:
            assert_agree(text, rule, twin, pod, attempt, lambda _: twin.world)
        for _ in range(random.choice([1, 1, 2, 3, 12])):
            note(generated.change(random, twin))
        twin.wait(random.choice([0, 0, 0, 0, 90, 3600]))


@given(randoms)
@settings(max_examples=50)
def test_each_node_of_a_what_if_sees_its_own_changes_and_no_others(random):
    rules, twin = rankings(random, 6), generated.cluster(random)
    pod = waiting_pod(random, twin)
    names = random.sample(sorted(twin.world.pods), 5)
    hidden, removed = names[: random.randint(0, 1)], names[1 : random.randint(1, 5)]
    nominees = [
        generated.pod(random, f"nominated-{n}", random.choice(generated.NODES)) for n in "ab"
    ]
    rows = [
        twin.cluster.nominate(AssignedPod(each, each.node_name)) for each in map(decode, nominees)
    ]
    kept = nominees[: random.randint(0, 2)]
    added = np.array(rows[: len(kept)], np.intp)
    attempt = twin.attempt(
        pod, GANG, added=added, removed=twin.rows(removed), hidden=twin.rows(hidden)
    )
    shared = twin.world.without(hidden)

    def seen_from(node):
        gone = [name for name in removed if shared.pods[name]["spec"]["nodeName"] == node]
        come = {each["metadata"]["name"]: each for each in kept if each["spec"]["nodeName"] == node}
        return replace(shared, pods=shared.without(gone).pods | come)

    for text, rule in rules:
        assert_agree(text, rule, twin, pod, twin.attempt(pod, GANG), lambda _: twin.world)
        local = Reads.NODE in rule.rule.expr.reads
        assert_agree(text, rule, twin, pod, attempt, seen_from if local else lambda _: shared)


@given(randoms)
@settings(max_examples=60)
def test_whatever_lets_a_pod_past_a_filter_wakes_it(random):
    rules, twin = filters(random, 6), generated.cluster(random)
    pod = waiting_pod(random, twin)
    before = [passing_nodes(rule, twin, pod) for _, rule in rules]
    for _ in range(20):
        known, requested = set(twin.world.nodes), requested_in_own_queue(twin)
        events = generated.change(random, twin)
        after = [passing_nodes(rule, twin, pod) for _, rule in rules]
        for (text, rule), old, new in zip(rules, before, after, strict=True):
            if Reads.QUEUE in rule.rule.expr.reads and requested != requested_in_own_queue(twin):
                continue  # the engine wakes such a rule when its pod's queue changes
            if (new - old) & known:  # a new node is itself tried whatever the filter says
                assert any(
                    event.change in rule.plugin.wakes_on
                    and rule.plugin.could_help(event, decode(pod), twin.cluster)
                    for event in events
                ), text
        before = after


@given(randoms)
@settings(max_examples=30)
def test_pods_with_equal_inputs_and_standing_get_equal_answers(random):
    rules, twin = rankings(random, 6), generated.cluster(random)
    attempts = [twin.attempt(waiting_pod(random, twin), GANG) for _ in range(12)]
    for text, rule in rules:
        answers = {}
        for attempt in attempts:
            answer = twin.by_node(rule.values(attempt, twin.cluster.nodes.present))
            standing = Reads.QUEUE in rule.rule.expr.reads and attempt.standing
            assert answers.setdefault((rule.inputs(attempt), standing), answer) == answer, text


@pytest.mark.parametrize("seed", range(20))
def test_grouped_sums_agree_with_the_interpreter_inside_transactions_and_after(seed):
    random = Random(seed)
    texts = [generated.grouped_aggregate(random) for _ in range(8)]
    rules, twin = compiled("prefer", texts).prefers, generated.cluster(random)
    pods = [waiting_pod(random, twin) for _ in range(4)]

    def check():
        asking = random.choice(pods)
        for text, rule in zip(texts, rules, strict=True):
            assert_agree(text, rule, twin, asking, twin.attempt(asking, GANG), lambda _: twin.world)

    for _ in range(6):
        check()
        before = dict(twin.world.pods)
        with twin.cluster.transaction():
            twin.put(generated.pod(random, "tried", random.choice(generated.NODES)))
            if before:
                twin.remove_pod(random.choice(sorted(before)))
            check()
        twin.world.pods = before
        check()
        for _ in range(random.choice([1, 2, 5, 90])):
            generated.change(random, twin)


@pytest.mark.parametrize("seed", range(20))
def test_eviction_rules_agree_with_the_interpreter_on_every_running_pod(seed):
    random = Random(seed)

    def some(type_, *more):
        """With no `count` or `sum`, which the generator leaves out wherever `p` may be read."""
        text = generated.expression(
            random, type_, random.randint(0, 2), ["p", "p", "queue", "now", *more]
        )
        text = re.sub(r"\bp\.(ready|terminating)", "pod.borrowing", text)
        text = re.sub(r"\bp\.node\.labels", "pod.labels", text)
        return re.sub(r"\bp\.", "pod.", text)

    texts = [
        f"""policy p{index} when {random.choice(["true", some("bool")])} {{
          protect {some("bool")} and node.labels["a"] != {some("string")}
          evict {some(random.choice(["bool", *generated.NUMERIC]))}
        }}"""
        for index in range(4)
    ]
    bundles, twin = [bundle_of(text) for text in texts], generated.cluster(random)
    checked = 0
    for _ in range(6):
        world, view = twin.world, View(twin.cluster)
        for text, bundle in zip(texts, bundles, strict=True):
            policy = bundle.policies[1].policy
            protected = bundle.eviction.protect.holds(view, world.now)
            (values,) = bundle.eviction.values(view, world.now)
            for name, pod in world.pods.items():
                plain = Interpreter(world, pod, world.nodes.get(pod["spec"]["nodeName"], NO_NODE))
                row = twin.cluster.row_of(name)
                with suppress(InexactError):
                    governed = plain.value(policy.when)
                    holds, value = (plain.value(rule.expr) for rule in policy.rules)
                    assert protected[row] == (governed and holds), text
                    expected = float(value) if governed and value is not None else None
                    assert (None if np.isnan(values[row]) else values[row]) == expected, text
                    checked += 1
        for _ in range(3):
            generated.change(random, twin)
        twin.wait(30)
    assert checked > 50


@pytest.mark.parametrize("seed", range(10))
def test_protection_from_each_preemptor_agrees_with_the_interpreter_and_with_its_key(seed):
    random = Random(seed)

    def some(type_):
        """With no `count` or `sum`, as above."""
        text = generated.expression(random, type_, 2, ["p", "preemptor", "preemptor", "queue"])
        text = re.sub(r"\bp\.(ready|terminating)", "preemptor.borrowing", text)
        text = re.sub(r"\bp\.(age|runtime)", "gang.runtime", text)
        text = re.sub(r"\bp\.(name|qos)\b", "node.pool", text)
        return re.sub(r"\bp\.(node\.)?", "pod.", text)

    texts = [some("bool") for _ in range(4)] + [
        f"gang.runtime < {some('duration')}",
        f"node.pool == {some('string')}",
        f"preemptor.queue in [queue.parent, {some('string')}]",
        'pod.priority >= {"a": preemptor.priority, "b": 0}[queue.name]',
    ]
    bundles = [bundle_of(f"policy a {{ protect {text} evict gang.runtime }}") for text in texts]
    twin, seen = generated.cluster(random), Counter()
    preemptors = [None, *starmap(Preemptor, product((-2, 1), (None, "a", "2"), (False, True)))]
    for _ in range(3):
        world, view = twin.world, View(twin.cluster)
        for text, bundle in zip(texts, bundles, strict=True):
            protect, evict = (rule.expr for rule in bundle.checked.policies[0].rules)
            (runtimes,), by_key = bundle.eviction.values(view, world.now), {}
            for preemptor in preemptors:
                protected = bundle.eviction.protect.holds(view, world.now, preemptor).tolist()
                key = bundle.eviction.preemptor_key(preemptor)
                seen["shared"] += key in by_key
                assert by_key.setdefault(key, protected) == protected, text
                for name, pod in world.pods.items():
                    node, row = world.nodes.get(pod["spec"]["nodeName"]), twin.cluster.row_of(name)
                    plain = Interpreter(
                        world, pod, node, preemptor=preemptor and preemptor._asdict()
                    )
                    assert plain.value(evict) == (
                        None if np.isnan(runtimes[row]) else runtimes[row]
                    )
                    with suppress(InexactError):
                        assert protected[row] == plain.value(protect), text
                        seen[protected[row]] += 1
        for _ in range(6):
            generated.change(random, twin)
        twin.wait(30)
    assert min(seen[True], seen[False], seen["shared"]) > 50
