"""A file with everything but its `let`s blanked out."""

from contextlib import suppress

from policysched._language.diagnostics import GaveUpError, Report
from policysched._language.source import SourceText
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.grammar import tokenize
from policysched._language.syntax.parse import parse_file


def only_lets(name: str, stored: str) -> str:
    """Each `let` keeps its place. The result is empty if the file exports nothing."""
    text = SourceText(stored).text
    body: tuple[syntax.Node, ...] = ()
    with suppress(GaveUpError):
        body = parse_file(list(tokenize(name, text)), Report()).body
    if not any(isinstance(each, syntax.Let) and each.is_exported for each in body):
        return ""
    lines = text.split("\n")
    for span in (each.span for each in body if not isinstance(each, syntax.Let)):
        for number in range(span.line, span.end_line + 1):
            line = lines[number - 1]
            start = span.column - 1 if number == span.line else 0
            end = span.end_column - 1 if number == span.end_line else len(line)
            lines[number - 1] = line[:start] + " " * (end - start) + line[end:]
    return "\n".join(lines)
