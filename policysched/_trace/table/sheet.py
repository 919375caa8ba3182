"""Walks the rows of a CSV file, and names the line and column of what is wrong in them."""

import csv
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from policysched._files import InputError, Source
from policysched._trace.table.cells import quote
from policysched._trace.table.header import Layout, read_header

T = TypeVar("T")


class RowError(InputError):
    rule: str  # what the row breaks, in words that fit every row that does


class Sheet:
    def __init__(self, source: Source, layout: Layout) -> None:
        self._source = source
        self._header = read_header(source, layout)
        # There, a quote at the start of a cell is a part of some job's name.
        is_bare = layout.is_foreign and self._header.separator == "|"
        self._is_quoted = not is_bare or '"' in source.line(self._header.line)
        self._line, self._cells = self._header.line, list[str]()

    def _walk(self, *, checks_width: bool = True) -> Iterator[None]:
        """Stops at each row that holds data. The other methods then read that row."""
        titles = self._header.titles
        for found in self._records():
            is_comment = found and found[0].startswith("#") and not any(found[1:])
            if not any(found) or is_comment or found == titles:
                continue
            self._cells = found
            if checks_width:
                self._check_width()
            yield

    def _check_width(self) -> None:
        found, width = self._cells, len(self._header.titles)
        if any(found[width:]) or len(found) <= max(self._header.columns.values()):
            raise self._row_error(
                f"they do not have the header's {width} cells",
                f"this row has {len(found)} cells, and the header has {width}",
            )

    def _records(self) -> Iterator[list[str]]:
        header = self._header
        lines = islice(self._source.lines(), header.line, None)
        reader = csv.reader(
            lines,
            delimiter=header.separator,
            skipinitialspace=True,
            strict=True,
            quoting=csv.QUOTE_MINIMAL if self._is_quoted else csv.QUOTE_NONE,
        )
        try:
            self._line += 1
            for record in reader:
                yield [each.strip() for each in record]
                self._line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise self._error(f"{error}; check the quotes in this row") from None

    def _text(self, column: str) -> str:
        at = self._header.columns.get(column)
        return "" if at is None else self._cells[at]

    def _title(self, column: str) -> str:
        return self._header.titles[self._header.columns[column]]

    def _optional(self, column: str, read: Callable[[str], T], default: T) -> T:
        return self._read(column, read) if self._text(column) else default

    def _read(self, column: str, read: Callable[[str], T]) -> T:
        try:
            return read(self._text(column))
        except ValueError as error:
            raise self._bad(column, str(error)) from None

    def _bad(self, column: str, wanted: str) -> InputError:
        at, text = self._header.columns[column], self._text(column)
        advice = "; write a decimal point, and no thousands separator" * _has_separator(text)
        return self._row_error(
            f"{self._title(column)} is not {wanted}",
            f"column {at + 1} ({self._title(column)}) is {quote(text) if text else 'empty'}, "
            f"and must be {wanted}{advice}",
        )

    def _row_error(self, rule: str, message: str = "") -> RowError:
        error = RowError(str(self._error(message or rule)))
        error.rule = rule
        return error

    def _error(self, message: str) -> InputError:
        return InputError(f"{self._source.name}:{self._line}: {message}")


def _has_separator(text: str) -> bool:
    digits = "".join(text.replace(",", " ").replace("'", " ").split())
    return digits != text and digits.replace(".", "").isdigit()
