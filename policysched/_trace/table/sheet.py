"""Walks the rows of a CSV file, and names the line and column of what is wrong in them."""

import csv
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from policysched._files import InputError, Source
from policysched._trace.table.cells import quote
from policysched._trace.table.header import Layout, read_header

T = TypeVar("T")


class Sheet:
    def __init__(self, source: Source, layout: Layout) -> None:
        self._source = source
        self._header = read_header(source, layout)
        self._line, self._cells = self._header.line, list[str]()

    def _walk(self) -> Iterator[None]:
        """Stops at each row that holds data. The other methods then read that row."""
        titles, last = self._header.titles, max(self._header.columns.values())
        for found in self._records():
            is_comment = found and found[0].startswith("#") and not any(found[1:])
            if not any(found) or is_comment or found == titles:
                continue
            if any(found[len(titles) :]) or len(found) <= last:
                raise self._error(
                    f"this row has {len(found)} cells, and the header has {len(titles)}"
                )
            self._cells = found
            yield

    def _records(self) -> Iterator[list[str]]:
        header = self._header
        lines = islice(self._source.lines(), header.line, None)
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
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
        return self._error(
            f"column {at + 1} ({self._header.titles[at]}) is {quote(text) if text else 'empty'}, "
            f"and must be {wanted}{advice}"
        )

    def _error(self, message: str) -> InputError:
        return InputError(f"{self._source.name}:{self._line}: {message}")


def _has_separator(text: str) -> bool:
    digits = "".join(text.replace(",", " ").replace("'", " ").split())
    return digits != text and digits.replace(".", "").isdigit()
