"""Finds a table's header and separator, and says which column holds what."""

import csv
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from policysched._files import InputError, Source
from policysched._trace.table.cells import quote

_SEPARATORS = ",;\t|"
_MOST_LINES_ABOVE = 20


class Layout(NamedTuple):
    """The columns that one kind of table may have."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    keyed: tuple[str, ...]  # such as `label`, for `label.team`
    aliases: Mapping[str, str]  # of several with one meaning, the first listed is read
    is_foreign: bool = False  # another program chose the titles, and quotes no cell

    def meaning(self, title: str) -> str | None:
        word, dot, key = title.partition(".")
        if dot and key and word.lower() in self.keyed:
            return f"{word.lower()}.{key}"
        name = _plain(title)
        return self.aliases.get(name, name if name in self.required + self.optional else None)


class Header(NamedTuple):
    line: int
    separator: str
    titles: list[str]  # as written
    columns: dict[str, int]  # by meaning, such as `gpu` or `label.team`
    warnings: list[str]


def read_header(source: Source, layout: Layout) -> Header:
    """It is the first line with the required columns, which leaves room for a title above."""
    candidates = list(_candidates(source))
    for line, separator, titles in candidates:
        if set(layout.required) <= set(map(layout.meaning, titles)):
            return _header(f"{source.name}:{line}", line, separator, titles, layout)
    if not source.text.strip():
        raise InputError(f"{source.name}: it is empty")
    line, _, titles = max(
        candidates, key=lambda each: _likeness(each[2], layout), default=(1, "", [])
    )
    absent = " and no ".join(
        f'"{each}"' for each in layout.required if each not in map(layout.meaning, titles)
    )
    found = ", ".join(quote(" ".join(each.split())) for each in titles[:12])
    raise InputError(
        f"{source.name}:{line}: the header has no {absent} column, only {found}. Separate the "
        "columns with commas, semicolons, tabs or, as `sacct -P` does, bars"
    )


def possible_titles(source: Source) -> Iterator[set[str]]:
    return (set(map(_plain, titles)) for _, _, titles in _candidates(source))


def _plain(title: str) -> str:
    return title.lower().replace(" ", "").replace("_", "")


def _candidates(source: Source) -> Iterator[tuple[int, str, list[str]]]:
    for number, line in enumerate(islice(source.lines(), _MOST_LINES_ABOVE), 1):
        for separator in _SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            yield number, separator, [each.strip() for each in cells]


def _likeness(titles: list[str], layout: Layout) -> tuple[int, int]:
    return sum(layout.meaning(each) is not None for each in titles), len(titles) > 1


def _header(place: str, line: int, separator: str, titles: list[str], layout: Layout) -> Header:
    columns: dict[str, int] = {}
    ranks = {title: rank for rank, title in enumerate(layout.aliases)}
    for index, title in sorted(enumerate(titles), key=lambda e: ranks.get(_plain(e[1]), -1)):
        meaning = layout.meaning(title)
        if meaning is None or columns.setdefault(meaning, index) == index:
            continue
        if _plain(titles[columns[meaning]]) not in ranks:
            both = f"{quote(titles[columns[meaning]])} and {quote(title)}"
            raise InputError(f"{place}: column {index + 1}: {both} say the same; remove one")
    unknown = [title for title in titles if title and not layout.meaning(title)]
    absent = [] if layout.is_foreign else [each for each in layout.optional if each not in columns]
    for title in unknown:
        word, dot, key = title.lower().partition(".")
        # Ignoring a column that was meant would give a wrong result that looks right.
        if close := get_close_matches(word, layout.keyed if dot else absent, n=1, cutoff=0.85):
            meant = quote(f"{close[0]}{dot}{key}")
            raise InputError(
                f"{place}: column {titles.index(title) + 1}: {quote(title)} is unknown; "
                f"did you mean {meant}? To have it ignored, give it another name"
            )
    warnings = (
        [f"{place}: ignoring the columns {', '.join(map(quote, unknown))}"] if unknown else []
    )
    return Header(line, separator, titles, columns, warnings)
