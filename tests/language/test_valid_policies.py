from fractions import Fraction

import pytest

from policysched._language import (
    Apply,
    Constant,
    If,
    Reads,
    Report,
    Type,
    check_bundle,
    glob_matches,
    parse_bytes,
    parse_number,
    parse_version,
)
from policysched._language.syntax.grammar import tokenize
from policysched._language.syntax.parse import parse_file
from tests.support.language import checked, checked_policy


def shape(expr):
    match expr:
        case Apply(name, arguments):
            return f"({name} {' '.join(map(shape, arguments))})"
        case If(condition, then, otherwise):
            return f"(if {shape(condition)} {shape(then)} {shape(otherwise)})"
        case Constant(value):
            return str(value)
    return "list"


@pytest.mark.parametrize(
    ("source", "tree"),
    [
        ("1 + 2 * 3 - 4", "(- (+ 1 (* 2 3)) 4)"),
        ("8 / 4 / +2", "(/ (/ 8 4) 2)"),
        ("-1 ?? 2 * 3", "(* (neg (?? 1 2)) 3)"),
        ("1 ?? -2", "(?? 1 (neg 2))"),
        ("not 1 < 2 and true or false", "(or (and (not (< 1 2)) True) False)"),
        ("1 not in [1, 2,]", "(not in 1 list)"),
        ("if true then 1 else 2 + 3", "(if True 1 (+ 2 3))"),
        ("(1 # why\r\n\t+ 2) * 3", "(* (+ 1 2) 3)"),
        (r'"\u00e9#\"" == ""', '(== é#" )'),
    ],
)
def test_operators_bind_as_documented(source, tree):
    assert shape(checked(source)) == tree


@pytest.mark.parametrize(
    ("source", "value", "type_"),
    [
        ("500m", Fraction(1, 2), Type.NUMBER),
        ("1e-3", Fraction(1, 1000), Type.NUMBER),
        ("1.5Gi", 3 * 2**29, Type.BYTES),
        ("1E", 10**18, Type.BYTES),
        ("5min", 300, Type.DURATION),
        ("7d", 604800, Type.DURATION),
    ],
)
def test_literals_are_exact(source, value, type_):
    assert (checked(source).value, checked(source).type) == (value, type_)


@pytest.mark.parametrize(
    ("source", "type_"),
    [
        ("100 * node.free.memory / node.allocatable.memory", Type.NUMBER),
        ("pod.age / 2", Type.DURATION),
        ('node.free["hugepages-2Mi"]', Type.BYTES),
        ('node.free["example.com/fpga"]', Type.NUMBER),
        ("max(0, node.free.storage)", Type.BYTES),
        ("if true then 0 else pod.age", Type.DURATION),
        ("sum(q.requests.memory for q in node.pods)", Type.BYTES),
        ("pod.age in [] or 0 in [1Gi] or 1s in (if true then [0] else [2s])", Type.BOOL),
    ],
)
def test_units_follow_through_expressions(source, type_):
    assert checked(source).type is type_


def test_a_plain_zero_takes_the_type_of_each_use():
    policy = checked_policy("let z = 0 filter pod.age > z filter node.free.memory > z")
    assert [rule.expr.arguments[1].type for rule in policy.rules] == [Type.DURATION, Type.BYTES]


def test_a_loop_reads_what_its_parts_read_except_its_own_variable():
    expr = checked("count(other in cluster.pods if other.age > pod.age)")
    assert expr.reads == Reads.PLACED_PODS | Reads.CLOCK | Reads.POD
    assert expr.condition.arguments[0].path == "p.age"


def test_keywords_are_ordinary_names_where_they_mean_nothing():
    policy = checked_policy(
        "let score = kube.score let weight = gang.size let order = 1 let notes = 2\n"
        "score score: score * weight + order + notes weight 3 raw\n"
        'gang within "rack", "*", filter has(pod.gang) reason "no gang" filter true order 1'
    )
    names = [rule.name for rule in policy.rules]
    assert names == ["a/score", "a/filter#1", "a/filter#2", "a/order#1"]
    assert (policy.rules[0].weight, policy.rules[0].raw) == (3, True)
    assert policy.rules[1].reason.value == "no gang"
    assert [key.value for key in policy.gangs[0].within] == ["rack", "*"]


def test_bundle_order_is_by_base_name_then_position():
    sources = {
        "a/z.pol": "policy last {}",
        "z/a.pol": "\ufeffversion 1 policy x-2b {} policy gang {}",
    }
    assert [policy.name for policy in check_bundle(sources).policies] == ["x-2b", "gang", "last"]


def test_the_syntax_tree_keeps_comments_parentheses_and_spellings():
    file = parse_file(list(tokenize("a.pol", "# top\nlet x = (1.50Gi) # end")), Report())
    assert [(c.text, c.span.line, c.span.column) for c in file.comments] == [
        ("# top", 1, 1),
        ("# end", 2, 18),
    ]
    assert file.body[0].value.inner.text == "1.50Gi"


@pytest.mark.parametrize("text", ["", " 1", "1\n", "nan", "inf", "1_0", "1/2", "٣", "1e999999999"])
def test_unreadable_text_converts_to_missing(text):
    assert (parse_number(text), parse_bytes(text), parse_version(text)) == (None, None, None)


def test_conversions_read_what_kubernetes_users_write():
    assert (parse_number("-500m"), parse_number("4Gi")) == (Fraction(-1, 2), None)
    assert (parse_bytes("4Gi"), parse_bytes("1e3")) == (2**32, 1000)
    assert parse_version("v550.54.0-rc1+x") == (550, 54)
    assert parse_version("9" * 5000) is None


def test_a_glob_matches_the_whole_text_without_backtracking():
    assert glob_matches("a100-80gb", "a?00-*")
    assert not glob_matches("xa100", "a*")
    assert not glob_matches("a" * 100_000, "*a" * 100 + "b")
