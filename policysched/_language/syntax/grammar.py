"""Loads grammar.lark, and says which syntax node each of its rules builds."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, cast

import lark
from lark import Lark, Transformer, v_args

from policysched._language.checked import RuleKind
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax

END = "$END"


class Token(NamedTuple):
    kind: str  # a terminal of the grammar
    text: str
    span: Span
    offset: int


class MisshapenLoopError(Exception):
    """`f(x if y)` where `x` is not `p in SET`, which LALR cannot tell from a comparison."""

    def __init__(self, span: Span) -> None:
        self.span = span


def between(first: Token | syntax.Node, last: Token | syntax.Node) -> Span:
    start, end = first.span, last.span
    return Span(start.file, start.line, start.column, end.end_line, end.end_column)


def tokenize(file: str, text: str) -> Iterator[Token]:
    """Every token of `text`, comments included. Never fails."""
    for token in grammar().lex(text, dont_ignore=True):
        if token.type != "SPACE":
            line, column = token.line or 1, token.column or 1
            span = Span(file, line, column, line, column + len(token))
            yield Token(token.type, str(token), span, token.start_pos or 0)


_VALUE_ENDS = frozenset({"IDENT", "NUMBER", "STRING", "RPAR", "RSQB", "RBRACE"})


def mark_tables(tokens: Sequence[Token], starts: Collection[str] = ()) -> list[Token]:
    """Gives a table's braces kinds of their own. Only a table has `"key":` after its `{`.

    `starts` are the kinds of token that can begin a statement.
    """
    marked, is_table = list(tokens), list[bool]()  # for each brace that is open
    code = [at for at, token in enumerate(tokens) if token.kind != "COMMENT"]
    for position, at in enumerate(code):
        if tokens[at].kind == "LBRACE":
            following = [tokens[e].kind for e in code[position + 1 : position + 3]]
            is_table.append(following == ["STRING", "COLON"])
            if is_table[-1]:
                marked[at] = tokens[at]._replace(kind="TABLE")
        elif tokens[at].kind == "RBRACE":
            if is_table and is_table.pop():
                marked[at] = tokens[at]._replace(kind="END_TABLE")
        elif tokens[at].kind in starts and tokens[code[position - 1]].kind in _VALUE_ENDS:
            while is_table and is_table[-1]:  # a statement begins, so these were never closed
                is_table.pop()
    return marked


@cache
def grammar() -> Lark:
    return Lark.open_from_package(
        "policysched._language.syntax",
        "grammar.lark",
        parser="lalr",
        lexer="basic",
        start=["statement", "setting", "other"],
        keep_all_tokens=True,
        transformer=_Builder(),
    )


def _unwrap(build: Any, _rule: str, children: list[Any], _meta: object) -> Any:
    """The parser is fed lark tokens whose values are ours; hands the builder those values."""
    return build(*(child.value if isinstance(child, lark.Token) else child for child in children))


class _Items(NamedTuple):
    nodes: tuple[syntax.Node, ...]
    last: Token | syntax.Node


def _label(token: Token | None) -> syntax.Name | None:
    if token is None:
        return None
    return syntax.Name(replace(token.span, end_column=token.span.end_column - 1), token.text[:-1])


@v_args(wrapper=_unwrap)
class _Builder(Transformer[Any, syntax.Node]):
    """Runs as each rule is reduced, so no depth of nesting makes it recurse."""

    def version(self, keyword: Token, number: Token) -> syntax.Node:
        return syntax.Version(between(keyword, number), self.number(number))

    def let(self, export: Token | None, keyword: Token, name: Token, *rest: Any) -> syntax.Node:
        parameters, _, value = rest
        span = between(export or keyword, value)
        return syntax.Let(span, self.name(name), value, parameters, export is not None)

    def parameters(self, _opening: Token, *parts: Token) -> tuple[syntax.Name, ...]:
        return tuple(self.name(part) for part in parts if part.kind == "IDENT")

    def head(self, keyword: Token, name: Token, _: Token, when: syntax.Node | None) -> syntax.Node:
        return syntax.Head(between(keyword, when or name), self.name(name), when)

    def filter(
        self, keyword: Token, label: Token | None, value: syntax.Node, *options: Token | syntax.Node
    ) -> syntax.Node:
        span = between(keyword, options[-1] if options else value)
        reason = next((each for each in options if isinstance(each, syntax.Node)), None)
        waits = any(isinstance(each, Token) and each.kind == "WAIT" for each in options)
        return syntax.Rule(span, "filter", _label(label), value, reason, waits=waits)

    def score(
        self, keyword: Token, label: Token | None, value: syntax.Node, *options: Token
    ) -> syntax.Node:
        span = between(keyword, options[-1] if options else value)
        raw = any(option.text == "raw" for option in options)
        weights = tuple(self.number(option) for option in options if option.kind == "NUMBER")
        return syntax.Rule(span, "score", _label(label), value, raw=raw, weights=weights)

    def labelled(self, keyword: Token, label: Token | None, value: syntax.Node) -> syntax.Node:
        kind = cast(RuleKind, keyword.text)
        return syntax.Rule(between(keyword, value), kind, _label(label), value)

    def expel(self, keyword: Token, label: Token | None, *rest: Any) -> syntax.Node:
        value, _, reason = rest
        return syntax.Rule(between(keyword, reason or value), "expel", _label(label), value, reason)

    def unlabelled(self, keyword: Token, *rest: Any) -> syntax.Node:
        return self.labelled(keyword, None, rest[-1])

    def queue_head(self, keyword: Token, name: Token) -> syntax.Node:
        return syntax.QueueHead(between(keyword, name), self._name_or_string(name))

    def amounts(self, keyword: Token, *parts: Token | syntax.Amount) -> syntax.Node:
        amounts = tuple(part for part in parts if isinstance(part, syntax.Amount))
        return syntax.Amounts(between(keyword, parts[-1]), keyword.text, amounts)

    def amount(self, resource: Token, number: Token, *clause: Token) -> syntax.Node:
        pool = self._name_or_string(clause[-1]) if clause else None
        span = between(resource, pool or number)
        return syntax.Amount(span, self._name_or_string(resource), self.number(number), pool)

    def scalar(self, keyword: Token, *parts: Token) -> syntax.Node:
        *sign, number = parts
        span = between(keyword, number)
        return syntax.Scalar(span, keyword.text, self.number(number), is_negative=bool(sign))

    def parent(self, keyword: Token, name: Token) -> syntax.Node:
        return syntax.Parent(between(keyword, name), self._name_or_string(name))

    def pool(self, keyword: Token, name: Token, _: Token, when: syntax.Node) -> syntax.Node:
        return syntax.Pool(between(keyword, when), self._name_or_string(name), when)

    def reclaim(self, keyword: Token, what: Token) -> syntax.Node:
        return syntax.Reclaim(between(keyword, what))

    def _name_or_string(self, token: Token) -> syntax.Name | syntax.String:
        return self.string(token) if token.kind == "STRING" else self.name(token)

    def gang(self, keyword: Token, *clauses: Any) -> syntax.Node:
        by, minimum, within = clauses[1::2]
        span = between(keyword, within.last if within else minimum or by or keyword)
        return syntax.Gang(span, by, minimum, within.nodes if within else ())

    def subgroup(self, keyword: Token, *clauses: Any) -> syntax.Node:
        by, within = clauses[1::2]
        return syntax.Gang(between(keyword, within.last), by, None, within.nodes, "subgroup")

    def role(self, keyword: Token, *clauses: Any) -> syntax.Node:
        by, minimum = clauses[1::2]
        return syntax.Gang(between(keyword, minimum), by, minimum, (), "role")

    def conditional(self, keyword: Token, *parts: syntax.Node) -> syntax.Node:
        condition, then, otherwise = parts[::2]
        return syntax.Conditional(between(keyword, otherwise), condition, then, otherwise)

    def binary(self, left: syntax.Node, *rest: Any) -> syntax.Node:
        *words, right = rest
        return syntax.Binary(between(left, right), " ".join(w.text for w in words), left, right)

    def unary(self, operator: Token, operand: syntax.Node) -> syntax.Node:
        return syntax.Unary(between(operator, operand), operator.text, operand)

    def member(self, owner: syntax.Node, _dot: Token, name: Token) -> syntax.Node:
        return syntax.Member(between(owner, name), owner, self.name(name))

    def index(self, owner: syntax.Node, _: Token, key: syntax.Node, close: Token) -> syntax.Node:
        return syntax.Index(between(owner, close), owner, key)

    def call(
        self, function: syntax.Node, _: Token, items: _Items | None, close: Token
    ) -> syntax.Node:
        span = between(function, close)
        match function, items.nodes if items else ():
            case syntax.Name(text="count" | "any"), (
                syntax.Binary(_, "in", syntax.Name() as name, pods),
            ):
                return syntax.Loop(span, function, None, name, pods, None)
            case _, arguments:
                return syntax.Call(span, function, arguments)

    def count_if(self, function: syntax.Node, *parts: Any) -> syntax.Node:
        _, source, _, condition, close = parts
        match source:
            case syntax.Binary(_, "in", syntax.Name() as name, pods):
                return syntax.Loop(between(function, close), function, None, name, pods, condition)
        raise MisshapenLoopError(source.span)

    def sum_for(self, function: syntax.Node, *parts: Any) -> syntax.Node:
        _, value, _, name, _, pods, _, condition, close = parts
        span = between(function, close)
        return syntax.Loop(span, function, value, self.name(name), pods, condition)

    def name(self, token: Token) -> syntax.Name:
        return syntax.Name(token.span, token.text)

    def number(self, token: Token) -> syntax.Number:
        return syntax.Number(token.span, token.text)

    def string(self, token: Token) -> syntax.String:
        return syntax.String(token.span, token.text)

    def list_literal(self, opening: Token, items: _Items | None, close: Token) -> syntax.Node:
        return syntax.ListLiteral(between(opening, close), items.nodes if items else ())

    def table(self, opening: Token, *parts: Any) -> syntax.Node:
        keys, values = zip(*(part for part in parts if not isinstance(part, Token)), strict=True)
        return syntax.TableLiteral(between(opening, parts[-1]), keys, values)

    def entry(self, key: Token, _colon: Token, value: syntax.Node) -> tuple[syntax.Node, ...]:
        return self.string(key), value

    def parenthesised(self, opening: Token, inner: syntax.Node, close: Token) -> syntax.Node:
        return syntax.Parenthesised(between(opening, close), inner)

    def list(self, *parts: Token | syntax.Node) -> _Items:
        return _Items(tuple(part for part in parts if isinstance(part, syntax.Node)), parts[-1])
