import pytest

from policysched._language import format_policy
from tests.support.language import codes, diagnose, in_policy


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ('subgroup by pod.labels["shard"] within "block", "*"', []),
        ('gang subgroup by floor(pod.priority / 4) within "block"', []),
        ("let subgroup = pod.name\ngang by subgroup\nsubgroup by subgroup within subgroup", []),
        ("filter gang.requests.memory < 1Ti and gang.requests.gpu <= 8", []),
        ('subgroup by pod.age within "block"', ["type-mismatch"]),
        ('subgroup by node.name within "block"', ["not-readable-here"]),
        ("gang minAvailable gang.requests.gpu", ["not-readable-here"]),
    ],
)
def test_what_the_checker_says(rules, expected):
    assert codes(rules) == expected


@pytest.mark.parametrize(
    ("rule", "lacks"), [('subgroup within "block"', "by"), ("subgroup by pod.name", "within")]
)
def test_both_clauses_are_needed(rule, lacks):
    (found,) = diagnose(in_policy(rule))
    assert found.message.startswith(f"expected `{lacks}`")


def test_fmt_gives_the_rule_a_line_of_its_own():
    text = 'policy a { gang within "rack" subgroup  by pod.name within "block","*", }'
    expected = 'policy a {\n  gang within "rack"\n  subgroup by pod.name within "block", "*"\n}\n'
    assert format_policy("a.pol", text) == expected
