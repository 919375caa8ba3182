"""The queues and pools of a bundle, and the places that name one."""

import re
from collections.abc import Iterator

from policysched._language.assist.cursor import Cursor
from policysched._language.check.bundle import Analysis
from policysched._language.check.literals import read_name
from policysched._language.diagnostics import Report, as_literal
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.file import end_of, start_of

Declaration = syntax.Queue | syntax.Pool

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_NAME_PARTS = re.compile(r"[A-Za-z0-9_-]*")
_KINDS_AFTER: dict[str, type[Declaration]] = {"parent": syntax.Queue, "in": syntax.Pool}


def declared(analysis: Analysis, kind: type[Declaration]) -> dict[str, Declaration]:
    """By name, those that can be named: not `"*"`, nor one whose name has an error."""
    found: dict[str, Declaration] = {}
    for each in (each for file in analysis.files.values() for each in file.tree.body):
        if isinstance(each, kind) and (node := name_of(each)):
            found.setdefault(read_name(node, Report()) or "", each)
    return {name: each for name, each in found.items() if name not in ("", "*")}


def name_of(declaration: Declaration) -> syntax.Name | syntax.String | None:
    if isinstance(declaration, syntax.Pool):
        return declaration.name
    return declaration.head.name if declaration.head else None


def declaration_at(cursor: Cursor) -> Declaration | None:
    """The queue that a `parent` names at the cursor, or the pool that an amount does."""
    for node, kind in _uses(cursor.block) if isinstance(cursor.block, syntax.Queue) else ():
        if start_of(node) <= cursor.place <= end_of(node):
            return declared(cursor.analysis, kind).get(read_name(node, Report()) or "")
    return None


def definition(cursor: Cursor) -> Span | None:
    """Where the name at the cursor is defined, whatever it names."""
    if (found := declaration_at(cursor)) and (name := name_of(found)):
        return name.span
    return defined.span if (defined := cursor.definition()) else None


def names_for(cursor: Cursor) -> tuple[Span, dict[str, Declaration]] | None:
    """After `parent`, or `in` in a queue: what is typed, and each name as it must be written."""
    if not isinstance(cursor.block, syntax.Queue):
        return None
    span = _typed(cursor)
    at = cursor.at
    while at and start_of(cursor.get(at - 1)) >= (span.line, span.column):
        at -= 1
    if (kind := _KINDS_AFTER.get(cursor.get(at - 1).text)) is None:
        return None
    is_quoted = cursor.token is not None and cursor.token.text.startswith('"')
    return span, {
        name if _NAME.fullmatch(name) and not is_quoted else as_literal(name): each
        for name, each in declared(cursor.analysis, kind).items()
        if each is not cursor.block
    }


def _typed(cursor: Cursor) -> Span:
    """A name with a `-` in it is several tokens, so this reads the line."""
    line, column = cursor.place
    if cursor.token and cursor.token.kind == "STRING":
        return cursor.token.span
    text = cursor.file.lines[line - 1]
    before, after = (
        _length_of_name(each) for each in (text[: column - 1][::-1], text[column - 1 :])
    )
    start = cursor.token.span.column if cursor.token else column
    return Span(cursor.file.name, line, min(start, column - before), line, column + after)


def _length_of_name(text: str) -> int:
    found = _NAME_PARTS.match(text)
    return found.end() if found else 0


def _uses(queue: syntax.Queue) -> Iterator[tuple[syntax.Name | syntax.String, type[Declaration]]]:
    for setting in queue.body:
        if isinstance(setting, syntax.Parent):
            yield setting.name, syntax.Queue
        elif isinstance(setting, syntax.Amounts):
            yield from ((each.pool, syntax.Pool) for each in setting.amounts if each.pool)
