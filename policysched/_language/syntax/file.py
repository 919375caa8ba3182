"""One parsed file, as it is kept between the edits of a bundle."""

from bisect import bisect_left
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from policysched._language.diagnostics import GaveUpError, Report
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.grammar import Token, mark_tables
from policysched._language.syntax.parse import parse_file


class ParsedFile:
    """A statement that is written as in `earlier`, and in the same place, is the same object."""

    def __init__(
        self, name: str, text: str, tokens: list[Token], earlier: "ParsedFile | None" = None
    ) -> None:
        self.name, self.text, self.tokens, self.lines = name, text, tokens, text.split("\n")
        self.tree, report = syntax.File(None, (), ()), Report()
        with suppress(GaveUpError):
            self.tree = parse_file(tokens, report)
        self.errors = report.errors
        self._words: dict[syntax.Node, frozenset[str]] = {}
        if earlier:
            kept = {earlier._wording(each): each for each in earlier.tree.body}
            body = tuple(kept.get(self._wording(each), each) for each in self.tree.body)
            self.tree = replace(self.tree, body=body)
            self._words = {each: earlier._words[each] for each in body if each in earlier._words}

    @cached_property
    def code(self) -> list[Token]:
        return [token for token in mark_tables(self.tokens) if token.kind != "COMMENT"]

    def words(self, statement: syntax.Node) -> frozenset[str]:
        """The text of its tokens, among which is every name that it can use."""
        if statement not in self._words:
            span = statement.span
            first = bisect_left(self.tokens, (span.line, span.column), key=start_of)
            end = bisect_left(self.tokens, (span.end_line, span.end_column), key=start_of)
            self._words[statement] = frozenset(token.text for token in self.tokens[first:end])
        return self._words[statement]

    def _wording(self, statement: syntax.TopLevel) -> Hashable:
        span = statement.span
        text = tuple(self.lines[span.line - 1 : span.end_line])
        if isinstance(statement, syntax.Let):
            return span, text, statement.is_exported
        if isinstance(statement, syntax.Pool | syntax.Reclaim):
            return span, text
        # Which parts survive a syntax error can depend on the rest of the file.
        return span, text, tuple(part and part.span for part in (statement.head, *statement.body))


def start_of(part: Token | syntax.Node) -> tuple[int, int]:
    return part.span.line, part.span.column


def end_of(part: Token | syntax.Node) -> tuple[int, int]:
    return part.span.end_line, part.span.end_column
