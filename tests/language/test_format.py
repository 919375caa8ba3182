import dataclasses
import re
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policysched._language import WIDTH, Report, UnparsableError, check_bundle, format_policy
from policysched._language.syntax.grammar import tokenize
from policysched._language.syntax.parse import parse_file
from tests.support import generated

GOLDEN = Path(__file__).parent / "golden"
SPACES = [" ", " ", "\t", "\n", "\n\n\n", "  \r\n "]
COMMENTS = [" # {}\n", '#{} "}} # \t\n', "\n# {}\n", "\n\n  # {}\n\n#\n"]
seeds = st.integers(0, 2**32)


def formatted(text):
    return format_policy("a.pol", text)


def meaning(text):
    def shape(value):
        if dataclasses.is_dataclass(value):
            names = [each.name for each in dataclasses.fields(value)]
            parts = [getattr(value, name) for name in names if name not in ("span", "comments")]
            return type(value), shape(tuple(parts))
        return tuple(map(shape, value)) if isinstance(value, tuple) else value

    report = Report()
    tree = parse_file(list(tokenize("a.pol", text)), report)
    assert report.errors == []
    return shape(tree)


def comments(text):
    return [token.text.rstrip() for token in tokenize("a.pol", text) if token.kind == "COMMENT"]


def random_policy(random):
    def some(type_, roots=generated.ANYWHERE):
        text = generated.expression(random, type_, random.randint(0, 2), roots)
        # Without its parentheses it may be ill-typed, but has chains of mixed precedence.
        bare = re.sub(r"(?<!\w)\(([^()]* (?:[-+*/]|and|or|\?\?) [^()]*)\)", r"\1", text)
        try:
            formatted(f"let x = {bare}")
        except UnparsableError:
            return text
        return bare

    rules = [
        f'filter no-spot: {some("bool")} reason "a # b"',
        f"let weight = {some('number')}",
        f"prefer {some('bool')}",
        f"score {some('bytes')} raw weight 2",
        f"order max({some('duration')}, 1s,)",
        f'gang by {some("string", ["pod"])} minAvailable 2 within "a", "b",',
        'filter node.name in ["a", "b",]',
        f'filter {some("bool")} reason "a" wait',
        f"queue by {some('string', ['pod'])}",
        f"runsFor {some('duration', ['pod'])}",
        f"protect fresh: {some('bool', ['pod', 'queue'])}",
        f"evict {some('number', ['pod', 'queue'])}",
    ]
    settings = [
        "guarantee gpu 1, cpu 2,",
        "weight 2",
        "halfLife 1d",
        'keep gpu 1 in "a.b", cpu 1 in fast,',
        "priority -1",
        "parent top",
        f'limit "{"x" * 50}" 1, gpu 2',
    ]
    queues = " ".join(
        f"queue {name} {{ {' '.join(random.sample(settings, random.randint(0, 4)))} }}"
        for name in random.sample(["research", '"*"'], random.randint(0, 2))
    )
    body = " ".join(random.sample(rules, random.randint(0, 3)))
    policies = f"policy a when {some('bool', ['pod'])} {{ {body} }} policy b {{}}"
    others = [
        f"pool fast when {some('bool', ['node'])}",
        'pool "a.b" when true',
        "reclaim fairShare",
    ]
    declared = " ".join(random.sample(others, random.randint(0, 3)))
    return f"version 1 let x = 1 {declared} {queues} {policies}"


def scattered(random, text, gaps):
    words = ["", *(token.text for token in tokenize("a.pol", text))]
    return "".join(word + random.choice(gaps).format(at) for at, word in enumerate(words))


@settings(max_examples=60)
@given(seeds, st.sampled_from([1, 5, 30]))
def test_comments_between_any_tokens_and_the_meaning_survive_and_a_second_run_is_idle(seed, rarity):
    random = Random(seed)
    text = scattered(random, random_policy(random), SPACES * rarity + COMMENTS)
    once = formatted(text)
    assert comments(once) == comments(text)
    assert meaning(once) == meaning(text)
    assert formatted(once) == once
    assert not re.search(r"[ \t\r]$|\n\n\n|\A\n", once, re.MULTILINE)


@settings(max_examples=40)
@given(seeds)
def test_the_result_fits_the_width_whatever_the_white_space_was(seed):
    random = Random(seed)
    text = random_policy(random)
    once = formatted(text)
    assert formatted(scattered(random, text, [" ", "\t", "\n"])) == once
    assert max(map(len, once.splitlines())) <= WIDTH
    codes = [Counter(d.code for d in check_bundle({"a": t}).diagnostics) for t in (text, once)]
    assert codes[0] == codes[1]


@pytest.mark.parametrize("name", ["comments", "layout", "pools", "queues", "wrapping"])
def test_golden_files_come_out_the_same_twice(name):
    expected = (GOLDEN / f"{name}.pol").read_text()
    assert formatted((GOLDEN / f"{name}.in").read_text()) == expected
    assert formatted(expected) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "(" * 1500 + "1" + ")" * 1500,
        "not " * 1500 + "true",
        "1" + " + 1" * 1500,
        "a" + " ?? a" * 1500,
        "if a then 1 else " * 1100 + "2",
        "1 .x",
        "- -1 - -1",
        f"[score, {'long_name, ' * 12}]",
    ],
    ids=lambda expression: expression[:12],
)
def test_deep_and_ill_typed_expressions_keep_their_tokens(expression):
    def words(text):
        return [token.text for token in tokenize("a.pol", text) if token.kind != "COMMA"]

    text = f"policy a {{ filter {expression} }}"
    once = formatted(text)
    assert words(once) == words(text)
    assert formatted(once) == once
    assert len(once) < 10 * len(text)


@pytest.mark.parametrize(("text", "expected"), [("", ""), ("\n \n", ""), ("\n#a ", "#a\n")])
def test_a_file_may_hold_no_statement(text, expected):
    assert formatted(text) == expected


@pytest.mark.parametrize("text", ["policy a {", "version 2", "let x = ;\n" * 200])
def test_what_does_not_parse_is_refused(text):
    with pytest.raises(UnparsableError) as refusal:
        formatted(text)
    assert refusal.value.diagnostics[0].span.line == 1


@pytest.mark.parametrize(
    ("text", "formatted"),
    [
        ("export # c\nlet x = 1", "# c\nexport let x = 1\n"),
        ("let a = 1 # a\n\nlet # c\n# d\nx = 1", "let a = 1  # a\n\n# c\n# d\nlet x = 1\n"),
        ("let x # c\n= 1", "let x =  # c\n  1\n"),
        ("let f(a, # c\nb) = a", "let f(\n  a,  # c\n  b,\n) = a\n"),
        ("policy # c\na # d\n{ filter true }", "# c\npolicy a {  # d\n  filter true\n}\n"),
        ("queue # c\nq { limit gpu 1 }", "# c\nqueue q { limit gpu 1 }\n"),
    ],
)
def test_a_comment_does_not_split_the_opening_of_a_statement(text, formatted):
    assert format_policy("a.pol", text) == formatted
