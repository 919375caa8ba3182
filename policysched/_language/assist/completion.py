"""What can be written at the cursor."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from policysched._language.assist import help as topics
from policysched._language.assist.cursor import Cursor, is_word
from policysched._language.assist.declarations import declared, names_for
from policysched._language.diagnostics import as_literal
from policysched._language.fields import RESOURCES, ROOTS
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.errors import RULE_WORDS, SETTING_WORDS
from policysched._language.syntax.file import end_of
from policysched._language.syntax.grammar import END, grammar
from policysched._language.syntax.parse import may_follow

# By the path of a map such as `node.labels`: each of its keys in a cluster, with their values.
Labels = Mapping[str, Mapping[str, Collection[str]]]

_UNCLOSED = re.compile(r'"[\w./-]*')
_AMOUNT_WORDS = ("guarantee", "limit", "keep")
_ANY_EXPRESSION = ("IDENT", "NUMBER", "IF", "NOT", "AND", "OR", END)


class CompletionKind(Enum):
    KEYWORD = auto()
    FIELD = auto()
    FUNCTION = auto()
    VARIABLE = auto()
    STRING = auto()


class Completion(NamedTuple):
    text: str
    kind: CompletionKind
    help: topics.Help | None = None


def complete(cursor: Cursor, labels: Labels) -> tuple[Span, list[Completion]]:
    """The text to replace, and what could stand in its place."""
    (line, column), token = cursor.place, cursor.token
    span = token.span if token else Span(cursor.file.name, line, column, line, column)
    if cursor.is_in_comment():
        return span, []
    if names := names_for(cursor):
        about = topics.Definitions(cursor.analysis).of_declaration
        span, by_text = names
        kind = CompletionKind.VARIABLE
        return span, [Completion(text, kind, about(each)) for text, each in by_text.items()]
    if token is None or is_word(token):
        found = [*_strings(cursor, labels), *_words(cursor)]
        return span, list({each.text: each for each in found}.values())
    if token.kind == "STRAY" and (typed := _UNCLOSED.match(token.text)):
        # A string that is not closed takes the rest of its line, which is to be kept.
        span = Span(span.file, line, span.column, line, max(column, span.column + typed.end()))
    elif token.kind != "STRING" or cursor.place == end_of(token):
        return span, []
    return span, list(_strings(cursor, labels))


def _words(cursor: Cursor) -> Iterator[Completion]:
    before = cursor.get(cursor.at - 1)
    if before.kind == "DOT":
        if path := cursor.path_before(cursor.at - 1):
            for word in topics.words_after(path):
                yield Completion(word, CompletionKind.FIELD, topics.of_path(f"{path}.{word}"))
    elif isinstance(cursor.block, syntax.Queue):
        if before.text in (*_AMOUNT_WORDS, ","):
            yield from (Completion(word, CompletionKind.FIELD) for word in RESOURCES)
        elif before.text not in (*SETTING_WORDS, *RESOURCES):
            follows_amount = before.kind == "NUMBER" and (
                cursor.get(cursor.at - 3).text in (*_AMOUNT_WORDS, ",")
            )
            yield from _keywords([*SETTING_WORDS, *["in"] * follows_amount])
    elif before.text == "export":
        yield from _keywords(["let"])
    elif before.kind == "QUEUE":
        yield from _keywords(["by"] if cursor.block else [])
    else:
        yield from _continuations(cursor)


def _continuations(cursor: Cursor) -> Iterator[Completion]:
    statement = cursor.code[cursor.start : cursor.at]
    kinds = may_follow(statement) if statement else [END]
    if kinds is None:
        kinds = _ANY_EXPRESSION
    is_head = bool(statement) and statement[0].kind == "POLICY"
    starts_line = cursor.get(cursor.at - 1).span.line < cursor.place[0]
    # What is above may be unfinished, and the cursor at the start of the next statement.
    if (END in kinds or starts_line) and not is_head:
        in_file = ("policy", "queue", "pool", "reclaim", "let", "export")
        yield from _keywords((*RULE_WORDS, "let") if cursor.block else in_file)
    spellings = (each.pattern.value for each in grammar().terminals if each.name in kinds)
    yield from _keywords(filter(str.isidentifier, spellings))
    yield from _keywords(["fairShare"] * ("FAIRSHARE" in kinds))
    if "IDENT" in kinds and ("NUMBER" in kinds or "STRING" in kinds):
        yield from _keywords(("true", "false"))
        for root in ROOTS:
            yield Completion(root, CompletionKind.FIELD, topics.of_path(root))
        for name in topics.BUILT_IN_FUNCTIONS:
            yield Completion(name, CompletionKind.FUNCTION, topics.of_function(name))
        definitions = topics.Definitions(cursor.analysis)
        for name, defined in cursor.names.items():
            is_function = defined.let and defined.let.parameters is not None
            kind = CompletionKind.FUNCTION if is_function else CompletionKind.VARIABLE
            yield Completion(name, kind, definitions.help(name, defined))


def _keywords(words: Iterable[str]) -> Iterator[Completion]:
    for word in words:
        doc = topics.KEYWORDS.get(word)
        yield Completion(word, CompletionKind.KEYWORD, topics.Help(word, doc) if doc else None)


def _strings(cursor: Cursor, labels: Labels) -> Iterator[Completion]:
    for text in sorted(_keys(cursor, labels) or _values(cursor, labels)):
        yield Completion(as_literal(text), CompletionKind.STRING)


def _keys(cursor: Cursor, labels: Labels) -> Collection[str]:
    at = cursor.at - 1
    kind = cursor.get(at).kind
    if kind == "LSQB":
        return labels.get(cursor.path_before(at) or "", ())
    is_listed = kind == "COMMA" and next(cursor.open_brackets(at), None) is None
    if (
        kind == "WITHIN"
        or (is_listed and cursor.get(cursor.start).kind in ("GANG", "SUBGROUP"))
        or (kind == "LPAR" and cursor.get(at - 1).text == "domain")
    ):
        return labels.get("node.labels", ())
    return ()


def _values(cursor: Cursor, labels: Labels) -> Collection[str]:
    """After `map["key"]` or `node.pool`, and then `==`, `!=`, `??`, `in [` or `not in [`."""
    at = cursor.at - 1
    if cursor.get(at).kind in ("LSQB", "COMMA"):
        at = next(cursor.open_brackets(cursor.at), 0) - 1
        if cursor.get(at).kind != "IN":
            return ()
        at -= cursor.get(at - 1).kind == "NOT"
    elif cursor.get(at).text not in ("==", "!=", "??"):
        return ()
    if cursor.path_before(at) == "node.pool":
        return declared(cursor.analysis, syntax.Pool)
    opening, key, closing = (cursor.get(at - back) for back in (3, 2, 1))
    if (opening.kind, key.kind, closing.kind) != ("LSQB", "STRING", "RSQB"):
        return ()
    return labels.get(cursor.path_before(at - 3) or "", {}).get(key.text[1:-1], ())
