"""The syntax and checks of `movable` and `expel`."""

import pytest

from policysched._language import check_bundle, format_policy
from tests.support.language import checked_policy, codes, diagnose, in_policy

WORDS = ("movable", "expel")
NAMED = """
export let NAME = "rack"
pool NAME when node.name == NAME
queue NAME { guarantee gpu 1 in NAME }
queue child { parent NAME }
policy NAME when pod.name == NAME {
  queue by NAME
  filter NAME: pod.name in ["a", NAME] reason NAME
  filter true in [false, NAME not in ["a"], NAME == "a",]
  filter pod.name ==
    NAME
  gang by NAME within "block", NAME
  gang within "block",
    NAME
  role by NAME minAvailable 1
  subgroup by NAME within "block", NAME + "s", NAME
  let f(a, b) = a
  prefer if true then f(NAME, NAME) == NAME else false
}
"""


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize("space", ["\n", " "])
def test_the_words_still_serve_as_names(word, space):
    text = NAMED.replace("NAME", word).replace("\n", space)
    bundle = check_bundle({"a.pol": text})
    assert bundle.ok, [each.one_line() for each in bundle.diagnostics]
    kinds = [rule.kind for rule in bundle.policies[0].rules]
    assert kinds == ["queue", "filter", "filter", "filter", "prefer"]
    assert format_policy("a.pol", text).count(word) == NAMED.count("NAME")


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize(
    "before",
    ["", "gang", 'gang within "a",', "score node.age raw", "filter true wait", "movable true"],
)
@pytest.mark.parametrize(
    "rest",
    ["true", "old: (true)", "not false", "gang.runtime > 1h", 'queue.name == "a"', "1h < pod.age"],
)
def test_a_rule_may_follow_any_other(word, before, rest):
    assert checked_policy(f"{before} {word} {rest}").rules[-1].kind == word


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("let expel = true let movable = expel expel movable movable expel", []),
        ('expel node.conditions["A"] == "True" or has(node.taints["a"]) or node.age > 7d', []),
        ("expel true reason string(gang.runtime)", []),
        ("expel 1", ["type-mismatch"]),
        ("movable pod.runtime", ["type-mismatch"]),
        ("expel true reason 1", ["type-mismatch"]),
        ("expel true reason node.name", ["not-readable-here"]),
        ("expel true reason string(gang.size)", ["not-readable-here"]),
        ("filter true reason string(gang.runtime)", ["not-readable-here"]),
        ("movable preemptor.borrowing", ["not-readable-here"]),
        ("expel not kube.taints", ["not-readable-here"]),
        ("expel any(p in node.pods)", ["not-readable-here"]),
        ('expel domain("rack").allocatable.gpu < 8', ["not-readable-here"]),
        ('expel age("2027-03-01") > 0', ["unreadable-time"]),
        ('expel node.metrics["errors"] > 0', []),
        ('expel (node.metrics["errors"] ?? 0) != 0', []),
        ('expel node.metrics["errors"] != 0 and node.name == "a"', []),
        ('expel node.metrics["errors"] != 0 and pod.priority < 5', ["missing-load"]),
        ('expel not node.metrics["errors"] < 1 or node.name == "a"', ["missing-load"]),
    ],
)
def test_what_the_checker_says(rules, expected):
    assert codes(rules) == expected


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (in_policy('movable true reason "a"'), "`reason` ends a `filter` or `expel` rule"),
        (in_policy("expel true wait"), "`wait` ends a `filter` rule"),
        (in_policy("moveable true"), "`movable`"),
        (in_policy("expell true"), "`expel`"),
        (in_policy('expel now > "2027-03-01"'), "for a date, write `age("),
        ("expel true", "policy"),
    ],
)
def test_a_slip_gets_one_error_with_advice(text, saying):
    (found,) = diagnose(text)
    assert saying in found.one_line()


def test_an_error_in_one_rule_hides_none_in_the_next():
    assert codes("filter 1 +* 2\nexpel 1\nmovable 2") == ["syntax", *["type-mismatch"] * 2]


def test_fmt_gives_each_a_line_and_wraps_before_the_reason():
    test, reason = 'node.conditions["GpuUnhealthy"] == "True"', f'reason "{"x" * 50}"'
    text = f"policy a {{ gang movable  (true) expel sick:{test} {reason} }}"
    expected = f"policy a {{\n  gang\n  movable (true)\n  expel sick: {test}\n    {reason}\n}}\n"
    assert format_policy("a.pol", text) == expected
