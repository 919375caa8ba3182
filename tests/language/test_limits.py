import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policysched._language import check_bundle, render
from tests.support.language import codes, in_policy

NESTINGS = {
    "parentheses": lambda n: "(" * n + "true" + ")" * n,
    "not": lambda n: "not " * n + "true",
    "or": lambda n: " or ".join(['node.labels["a"] == "b"'] * n),
    "else": lambda n: "if true then true else " * n + "true",
    "calls": lambda n: "abs(" * n + "1" + ")" * n + " > 0",
    "keys": lambda n: "pod.labels[" * n + '"a"' + "]" * n + " == pod.gang",
}


def lets(first, step, count):
    steps = (f"let x{n + 1} = {step.replace('X', f'x{n}')}" for n in range(count))
    return f"let x0 = {first}\n" + "\n".join(steps) + f"\nfilter has(x{count})"


@pytest.mark.parametrize("nesting", NESTINGS)
def test_deep_nesting_is_taken_up_to_the_limit_and_refused_past_it(nesting):
    assert check_bundle({"a.pol": in_policy(f"filter {NESTINGS[nesting](145)}")}).ok
    assert codes(f"filter {NESTINGS[nesting](3000)}") == ["limit-exceeded"]


OVERSIZED = {
    "depth through let": lets("1", "X + 1", 200),
    "doubling": lets("1", "X + X", 100),
    "doubling a string": lets("pod.name", "X + X", 10),
    "reuse": lets("1", "X + X", 12) + "\nfilter x12 > 0" * 100,
    "exponent": "filter 1e999999999 > 0",
    "negative exponent": "filter 1e-999999999 > 0",
    "digits": f"filter {'9' * 10_000} > 0",
    "pattern": f'filter matches(pod.name, "{"*a" * 200}")',
    "characters": "#" * 2**20,
    "tokens": "(" * 100_001,
}


@pytest.mark.parametrize("what", OVERSIZED)
def test_what_is_too_large_is_refused_once(what):
    assert codes(OVERSIZED[what]) == ["limit-exceeded"]


def test_errors_stop_after_a_hundred():
    assert codes("filter 1\n" * 500) == ["type-mismatch"] * 100 + ["limit-exceeded"]


SEED = """version 1
let team = pod.namespaceLabels["team"] ?? "none" # shared
policy gpu-jobs when pod.requests.gpu > 0 and not pod.tolerates("spot") {
  gang by pod.labels["job"] minAvailable number(pod.labels["n"]) within "rack", "*"
  filter quota: sum(p.requests.gpu for p in cluster.pods if p.namespace == team) <= 64 reason "full"
  filter count(p in domain("rack").pods if p.age < 5min) not in [1, 2,] or kube.score > 0
  prefer version(node.labels["driver"])
  score pack: if matches(node.name, "a*") then -node.free.memory / 1Gi else max(0, 5m) weight 3 raw
  order clamp(pod.age, 0, 2h)
}"""
PIECES = re.findall(r'"[^"]*"|\w+|[=<>?]+|\s+|.', SEED)
EDITS = st.tuples(
    st.integers(0, len(PIECES) - 1),
    st.integers(0, 3),
    st.sampled_from(PIECES) | st.just("") | st.text(max_size=3),
)


def test_the_policy_that_gets_mutated_is_valid():
    assert check_bundle({"a.pol": SEED}).diagnostics == ()


@settings(max_examples=400, deadline=None)
@given(st.lists(EDITS, min_size=1, max_size=5))
def test_a_mutated_policy_only_ever_gives_diagnostics(edits):
    pieces = list(PIECES)
    for at, removed, inserted in edits:
        pieces[at : at + removed] = [inserted]
    text = "".join(pieces)
    for found in check_bundle({"a.pol": text}).diagnostics:
        assert found.span.column <= len(text.split("\n")[found.span.line - 1]) + 1
        assert all(line.isprintable() for line in render(found, text).split("\n"))
