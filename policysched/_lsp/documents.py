"""One file's text, and the conversion between its spans and the protocol's positions."""

import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from lsprotocol import types
from pygls.workspace import PositionCodec

from policysched._language import SourceText, Span

_OTHER_LINE_END = re.compile(r"\r\n?")


class Document:
    """A span counts characters from 1. A position counts the client's code units from 0."""

    def __init__(
        self, uri: str, stored: str, codec: PositionCodec, version: int | None = None
    ) -> None:
        self.uri, self.version, self._units = uri, version, codec.client_num_units
        # As when a file is read. The protocol ends lines at the same three sequences.
        unified = _OTHER_LINE_END.sub("\n", stored)
        self.text = SourceText(unified).text
        self._mark = self._units(unified[: len(unified) - len(self.text)])  # a byte-order mark

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    def place(self, position: types.Position) -> tuple[int, int]:
        """The line and column. A position beyond an end means that end."""
        if position.line >= len(self._lines):
            return len(self._lines), len(self._lines[-1]) + 1
        ends = list(accumulate(map(self._units, self._lines[position.line])))
        character = position.character - (0 if position.line else self._mark)
        return position.line + 1, bisect_right(ends, character) + 1

    def range(self, span: Span) -> types.Range:
        start = self._position(span.line, span.column)
        return types.Range(start, self._position(span.end_line, span.end_column))

    def whole(self) -> types.Range:
        end = self._position(len(self._lines), len(self._lines[-1]) + 1)
        return types.Range(types.Position(0, 0), end)

    def _position(self, line: int, column: int) -> types.Position:
        units = self._units(self._lines[line - 1][: column - 1])
        return types.Position(line - 1, units + (self._mark if line == 1 else 0))
