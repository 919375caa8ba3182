import pytest

from policysched._language import check_bundle, render
from tests.support.language import codes, diagnose, in_policy, underlined

UNREADABLE = "not-readable-here"


@pytest.mark.parametrize(
    ("rules", "code", "place", "advice"),
    [
        ("filter true && false", "syntax", "&&", "`and`"),
        ("filter !true", "syntax", "!", "`not`"),
        ('filter pod.name = "a"', "syntax", "=", "`==`"),
        ("filter pod.name == 'a'", "syntax", "'a'", '`"a"`'),
        ("filter pod.name == “a”", "syntax", "“", "ASCII"),
        ('filter pod.name == "a', "syntax", '"a', "end it"),
        ("filter 1 < 2 < 3", "syntax", "<", "do not chain"),
        ("filter true AND false", "syntax", "AND", "`and`"),
        ("filter true andtrue", "syntax", "andtrue", ""),
        ("filter true and\nscore -node.free.cpu", "syntax", "and", "unfinished"),
        ("filter true\nfitler true", "syntax", "fitler", "`filter`"),
        ('filter pod.name in {"a"}', "syntax", "{", "square brackets"),
        ("score 1 + if true then 1 else 2", "syntax", "if", "parentheses"),
        ("let x = 1 + )\nfilter x > 1", "syntax", ")", ""),
        ("score count(node.pods if true)", "syntax", "node.pods", "p in SET"),
        ("filter node.free.memory > 4GiB", "invalid-number", "4GiB", "`4Gi`"),
        (r'filter pod.name == "\d"', "invalid-string", r'"\d"', "JSON"),
        (r'filter true reason "\ud800"', "invalid-string", r'"\ud800"', "itself"),
        ('filter labels.foo == ""', "unknown-name", "labels", 'node.labels["foo"]'),
        ("filter x let x = true", "unknown-name", "x", "before this point"),
        ("filter p.ready", "unknown-name", "p", "loop"),
        ("let x = nod.name\nfilter x > 1 or x", "unknown-name", "nod", "`node`"),
        ("score node.alocatable.cpu", "unknown-field", "alocatable", "`allocatable`"),
        ('filter pod.labels.foo == ""', "unknown-field", "foo", 'pod.labels["foo"]'),
        ("filter pod.ready", "unknown-field", "ready", "choose from"),
        ("score mx(1, 2)", "unknown-function", "mx", "`max`"),
        ("score node.free", "not-a-value", "node.free", "node.free.cpu"),
        ("score min(1)", "wrong-arguments", "min(1)", "min(a, b"),
        ("score count(p in pods)", "wrong-arguments", "pods", "cluster.pods"),
        ("filter node.free.memory > 4", "type-mismatch", "4", "`4Gi`"),
        ("let n = 4 filter node.free.memory > n", "type-mismatch", "n", "`4Gi`"),
        ("filter pod.age > 5m", "type-mismatch", "5m", "`5min`"),
        (
            "filter node.free.memory > 4294967296",
            "type-mismatch",
            "4294967296",
            '`bytes("4294967296")`',
        ),
        ('filter node.free.memory > "4Gi"', "type-mismatch", '"4Gi"', "mean `4Gi`"),
        ('filter node.free.memory > "4"', "type-mismatch", '"4"', "mean `4Gi`"),
        ('filter node.free.memory > "4GB"', "type-mismatch", '"4GB"', "`512Mi` or `4G`"),
        ('filter pod.age > "5m"', "type-mismatch", '"5m"', "mean `5min`"),
        ('filter pod.age > "1h30m"', "type-mismatch", '"1h30m"', "`90min`"),
        ("filter pod.age > 0Gi", "type-mismatch", "0Gi", ""),
        ('filter pod.name > "5"', "type-mismatch", "pod.name", "number(pod.name)"),
        ("filter version(pod.name) > 1.2", "type-mismatch", "1.2", 'version("1.2")'),
        ("score 1 / pod.age", "type-mismatch", "pod.age", "1s"),
        ("score version(node.name)", "type-mismatch", "version(node.name)", "prefer"),
        ("filter [1] == [1]", "type-mismatch", "[1]", "`in`"),
        ("score node.free[pod.name]", "type-mismatch", "node.free[pod.name]", "computed"),
        ("score node.age weight 1Gi", "type-mismatch", "1Gi", "unit"),
        ("gang minAvailable pod.name", "type-mismatch", "pod.name", "number(pod.name)"),
        ("gang by 1", "type-mismatch", "1", '"1"'),
        ("gang minAvailable gang.size", UNREADABLE, "gang.size", "only `pod`"),
        ("order kube.score", UNREADABLE, "kube.score", "prefer"),
        ("order count(p in node.pods)", UNREADABLE, "count(p in node.pods)", "prefer"),
        ("let x = node.age let y = -x order y", UNREADABLE, "y", "prefer"),
        ("let k = node.name filter has(pod.labels[k])", UNREADABLE, "k", "every node"),
        ("score count(p in domain(node.name).pods)", UNREADABLE, "node.name", "every node"),
        ("let n = node.age score sum(n for p in node.pods)", UNREADABLE, "n", "p.node"),
        (
            "let n = count(q in cluster.pods) score sum(n for p in node.pods)",
            "nested-aggregate",
            "n",
            "nest",
        ),
        ("filter x: true filter x: true", "duplicate", "x", "a.pol:2:8"),
        ("score node.age weight 1 weight 2", "duplicate", "2", "one"),
        ("let x = 1 let x = true filter x", "shadowed-name", "x", "another"),
        ("let node = 1", "shadowed-name", "node", "another"),
        ("score count(pod in node.pods)", "shadowed-name", "pod", "another"),
    ],
)
def test_one_mistake_gets_one_error_with_its_place_and_help(rules, code, place, advice):
    text = in_policy(rules)
    (found,) = diagnose(text)
    assert (found.severity, found.code, underlined(text, found)) == ("error", code, place)
    assert advice in (found.help or "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("version 2\n@ anything new", [(1, "unsupported-version")]),
        ("policy a {\nfilter true\npolicy b { filter 1 }", [(1, "syntax"), (3, "type-mismatch")]),
        ("filter true\nfilter true", [(1, "syntax")]),
        ("polcy a {\nfilter x }", [(1, "syntax"), (2, "unknown-name")]),
        ("policy a when 1 = 1 {\nfilter 1 }", [(1, "syntax"), (2, "type-mismatch")]),
        ("let n = cluster.requested.cpu\npolicy a when n > 1 {}", [(2, UNREADABLE)]),
        ("policy a { let x = true }\npolicy b { filter x }", [(2, "unknown-name")]),
        ("let x = 1\npolicy a { let x = 2 }", [(2, "shadowed-name")]),
    ],
)
def test_checking_goes_on_after_an_error_without_repeating_it(text, expected):
    assert [(found.span.line, found.code) for found in diagnose(text)] == expected


@pytest.mark.parametrize(
    ("rule", "column", "cause"),
    [
        ("filter pod.name == “a”", 20, "U+201C LEFT DOUBLE QUOTATION MARK"),
        ("filter pod.priority ≥ 1", 21, "U+2265 GREATER-THAN OR EQUAL TO"),
        ("score \N{EN DASH}node.age", 7, "U+2013 EN DASH"),
    ],
)
def test_a_character_outside_ascii_is_named_with_its_place(rule, column, cause):
    (found,) = diagnose(in_policy(rule))
    assert (found.span.line, found.span.column) == (2, column)
    assert cause in found.message


def test_a_byte_order_mark_from_a_configmap_moves_no_column():
    text = "policy a { filter 1 }"
    (clean,), (marked,) = diagnose(text), diagnose("\ufeff" + text)
    assert render(marked, "\ufeff" + text) == render(clean, text)


def test_every_broken_rule_on_one_line_is_reported():
    rules = "filter true && true filter 1 = 1 filter nod.name filter 1"
    assert codes(rules) == ["syntax", "syntax", "unknown-name", "type-mismatch"]


def test_policy_names_span_the_bundle_but_a_let_stays_in_its_file():
    bundle = check_bundle(
        {"a.pol": "let x = true policy p { filter x }", "b.pol": "policy p { filter x }"}
    )
    found = [(each.span.file, each.code) for each in bundle.diagnostics]
    assert found == [("b.pol", "duplicate"), ("b.pol", "unknown-name")]
    assert (bundle.ok, bundle.policies) == (False, ())
