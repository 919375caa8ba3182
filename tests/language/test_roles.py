import pytest

from policysched._language import format_policy
from tests.support.language import codes, diagnose, in_policy


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("gang role by pod.workload.role minAvailable pod.workload.roleSize", []),
        ('gang within "rack", role by pod.name minAvailable 1', []),
        ("let role = pod.name\ngang by\nrole\nrole by role minAvailable 1", []),
        ("role by 1 minAvailable 1", ["type-mismatch"]),
        ("role by node.name minAvailable 1", ["not-readable-here"]),
    ],
)
def test_what_the_checker_says(rules, expected):
    assert codes(rules) == expected


@pytest.mark.parametrize("rule", ["role minAvailable 1", 'role by pod.name within "rack"'])
def test_both_clauses_are_needed(rule):
    (found,) = diagnose(in_policy(rule))
    assert "the form is `role by ... minAvailable ...`" in found.one_line()


def test_fmt_gives_the_rule_a_line_of_its_own():
    text = "policy role { gang role  by pod.name minAvailable  1 }"
    expected = "policy role {\n  gang\n  role by pod.name minAvailable 1\n}\n"
    assert format_policy("a.pol", text) == expected
