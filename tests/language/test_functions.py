import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policysched._compiler.bundle import _structure
from policysched._language import check_bundle, format_policy, render
from tests.support import generated
from tests.support.language import diagnose, underlined


def only_rule(sources):
    bundle = check_bundle(sources)
    assert bundle.ok, [each.one_line() for each in bundle.diagnostics]
    [rule] = [rule for policy in bundle.policies for rule in policy.rules]
    return _structure(rule.expr)


def same(text, written_out):
    plain = f"policy a {{ filter {written_out} }}"
    return only_rule({"a.pol": text}) == only_rule({"a.pol": plain})


@settings(max_examples=150, deadline=None)
@given(st.randoms(use_true_random=True))
def test_a_call_is_its_body_written_out_and_so_costs_the_same(random):
    of_p = generated.expression(random, "bool", 2, generated.IN_A_LOOP)
    value = generated.expression(random, "number", 2)
    text = f"""
        let holds(p) = {of_p}
        let exceeds(limit) = count(q in node.pods if holds(q)) > limit
        policy a {{ filter exceeds({value}) }}"""
    assert same(text, f"count(p in node.pods if {of_p}) > {value}")
    once = format_policy("a.pol", text)
    assert format_policy("a.pol", once) == once
    assert only_rule({"a.pol": once}) == only_rule({"a.pol": text})


@pytest.mark.parametrize(
    ("text", "written_out"),
    [
        (
            "let f(p) = p.name let g(q) = f(q) policy a { filter g(pod) == f(pod) }",
            "pod.name == pod.name",
        ),
        ("let z(x) = x > 0 policy a { filter z(1Gi) and z(1h) }", "1Gi > 0 and 1h > 0"),
        ("let f() = true policy a { filter f() }", "true"),
        (
            'let f(l, t) = 1 in l and "a" in t policy a { filter f([1], {"a": 2}) }',
            '1 in [1] and "a" in ["a"]',
        ),
        ("policy a { filter any(p in node.pods) }", "count(p in node.pods) > 0"),
        ("let age(x) = x policy a { filter age(true) }", "true"),
        ("let any(x) = x let a = 1 policy a { filter any(a in [1]) }", "1 in [1]"),
        # A bundle from before these names means the same.
        ("let export = true let b = export let c = b policy a { filter c }", "true"),
        ("let export = true policy a { filter export let b = 1 }", "true"),
        (
            "let age = 1 let string = 2 let any = 3 policy a { filter age + string < any }",
            "1 + 2 < 3",
        ),
        ('let string = 1 policy a { filter string(string) == "1" }', 'string(1) == "1"'),
    ],
)
def test_what_names_mean(text, written_out):
    assert same(text, written_out)


def test_an_export_is_seen_from_every_file_and_keeps_its_own_files_names():
    sources = {
        "a.pol": "let limit = 1 let hidden = 5 policy a { filter over(limit + hidden) }",
        "z.pol": "let limit = 2 export let hidden = 9 export let over(x) = x > limit",
    }
    assert only_rule(sources) == only_rule({"a.pol": "policy a { filter 1 + 5 > 2 }"})
    [unused] = check_bundle(sources).diagnostics
    assert (unused.span.file, unused.message) == ("z.pol", "`hidden` is never used")


def test_an_error_in_a_function_points_to_the_call_and_the_body():
    sources = {
        "a.pol": "policy a {\n  filter big(pod.name)\n  filter big(1)\n}",
        "lib.pol": "let twice(x) = x * 2\nexport let big(x) = twice(x) > 1 or twice(x) < 0",
    }
    [error] = check_bundle(sources).diagnostics
    assert render(error, sources["a.pol"]).split("\n")[:6] == [
        "a.pol:2:10: error[type-mismatch]: in this call of `big`, at lib.pol:1:16: "
        "`*` takes a number, bytes or a duration, not a string",
        " 2 |   filter big(pod.name)",
        "   |          ^^^^^^^^^^^^^",
        "   : lib.pol:1:16",
        " 1 | let twice(x) = x * 2",
        "   |                ^",
    ]


@pytest.mark.parametrize(
    ("text", "code", "place"),
    [
        ("let f(x) = f(x)", "recursion", "f"),
        ("export let f(x) = g(x) export let g(x) = f(x)", "recursion", "f"),
        ("export let a = b export let b = a", "recursion", "a"),
        ("let f(x) = y policy a { filter f(1) filter f(2) }", "unknown-name", "y"),
        ("let f(x) = x policy a { filter f }", "not-a-value", "f"),
        ("let f(x) = x policy a { filter f(1, 2) }", "wrong-arguments", "f(1, 2)"),
        ("let f(x) = x policy a { filter f(node) }", "not-a-value", "node"),
        ("let f(x, x) = 1", "shadowed-name", "x"),
        ("let f(pod) = 1", "shadowed-name", "pod"),
        ("let f(p) = p.ready policy a { filter f(pod) }", "unknown-field", "f(pod)"),
        ("let f() = node.name policy a when has(f()) {}", "not-readable-here", "f()"),
        (
            "let f(n) = any(p in node.pods if p.name == n) policy a { filter f(node.name) }",
            "not-readable-here",
            "f(node.name)",
        ),
        (
            "let f() = any(p in cluster.pods) policy a { filter any(q in node.pods if f()) }",
            "nested-aggregate",
            "f()",
        ),
        ("let f() = p.ready policy a { filter any(p in node.pods if f()) }", "unknown-name", "p"),
        ("policy a { export let x = true filter x }", "syntax", "export let x = true"),
        ("export let x = 1 +\npolicy a { filter x }", "syntax", None),
        ('let t = {"a": 1, "a": 2}', "duplicate", '"a"'),
        ('let t = {"a": 1Gi, "b": "x"}', "type-mismatch", '"x"'),
        ('let t = {"a": 1} policy a { score t }', "type-mismatch", "t"),
        ('let t = {"a": 1}[1]', "type-mismatch", "1"),
        ("let t = {a: 1}", "syntax", "{"),
        ('policy a { filter false reason "on " + node.name }', "not-readable-here", "node.name"),
        ("policy a { filter false reason 1 }", "type-mismatch", "1"),
        ('policy a { runsFor age("x") }', "not-readable-here", 'age("x")'),
        ('policy a { order domain("a").free.cpu }', "not-readable-here", 'domain("a").free.cpu'),
        ('policy a { score domain("a").fre.cpu }', "unknown-field", "fre"),
        ("policy a { score min(p.name for p in node.pods) }", "type-mismatch", "p.name"),
        ("policy a { score 1Gi % 2 }", "type-mismatch", "2"),
    ],
)
def test_one_mistake_gives_one_error(text, code, place):
    [error] = [each for each in diagnose(text) if each.severity == "error"]
    assert (error.code, place and underlined(text, error)) == (code, place)


def test_two_files_cannot_export_one_name():
    [error] = check_bundle({"a.pol": "export let x = 1", "b.pol": "export let x = 2"}).diagnostics
    assert error.message == "`x` is already exported at a.pol:1:12"


@pytest.mark.parametrize(
    "body", ["{f}(x) + {f}(x)", "{f}({f}(x))", "first({f}(x), {f}(x))", "{f}(x + x)", "{f}(x)"]
)
def test_the_limits_hold_against_functions_that_double_or_nest(body):
    lets = [f"let f{n + 1}(x) = {body.format(f=f'f{n}')}" for n in range(200)]
    text = "\n".join(["let first(a, b) = a let f0(x) = x", *lets, "policy a { order f200(1) }"])
    assert {each.code for each in diagnose(text) if each.severity == "error"} == {"limit-exceeded"}


def test_a_long_chain_of_exports_is_refused_and_does_not_overflow_the_stack():
    text = "\n".join(f"export let v{n} = v{n + 1}" for n in range(2000)) + "\nexport let v2000 = 1"
    assert {each.code for each in diagnose(text)} == {"limit-exceeded"}


def test_the_new_forms_are_formatted():
    teams = ", ".join(f'"team-{n}":{n}' for n in range(9))
    text = f'export  let f ( a,b, )=a%b let t={{ "a":1, }} let u={{{teams}}}'
    entries = "".join(f'  "team-{n}": {n},\n' for n in range(9))
    expected = f'export let f(a, b) = a % b\nlet t = {{"a": 1}}\nlet u = {{\n{entries}}}\n'
    assert format_policy("a.pol", text) == expected


@pytest.mark.parametrize(
    "text",
    [
        'let t = {"a": 1\npolicy x { filter t["a"] > 0 }',
        'let t = {"a": 1,\npolicy x { filter t["a"] > 0 }',
        'policy x { let t = {"a": 1\n filter t["a"] > 0 }',
    ],
)
def test_a_table_that_is_never_closed_is_one_error(text):
    assert [each.severity for each in check_bundle({"a.pol": text}).diagnostics] == ["error"]
