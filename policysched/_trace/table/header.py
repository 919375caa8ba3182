"""Finds a table's header and separator, and says which column holds what."""

import csv
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from policysched._files import InputError, Source
from policysched._trace.table.cells import quote

_REQUIRED = ("submit", "duration")
_OPTIONAL = ("name", "namespace", "gpu", "cpu", "memory", "pods", "priority", "grace")
_KEYED = ("label", "annotation")
_OF_SLURM = {
    "jobid": "name",
    "jobidraw": "name",
    "account": "namespace",
    "elapsed": "duration",
    "elapsedraw": "duration",
    "nnodes": "pods",
    "alloctres": "tres",
    "reqtres": "tres",
}
_SEPARATORS = ",;\t|"
_MOST_LINES_ABOVE = 20


class Header(NamedTuple):
    line: int
    separator: str
    titles: list[str]  # as written
    columns: dict[str, int]  # by meaning, such as `gpu` or `label.team`
    is_slurm: bool  # whether its names are Slurm's job IDs
    warnings: list[str]


def read_header(source: Source) -> Header:
    """It is the first line with both required columns, which leaves room for a title above."""
    candidates = list(_candidates(source))
    for line, separator, titles in candidates:
        if set(_REQUIRED) <= set(map(_meaning, titles)):
            return _header(f"{source.name}:{line}", line, separator, titles)
    if not source.text.strip():
        raise InputError(f"{source.name}: it is empty")
    line, _, titles = max(candidates, key=lambda each: _likeness(each[2]), default=(1, "", []))
    absent = " and no ".join(f'"{each}"' for each in _REQUIRED if each not in map(_meaning, titles))
    found = ", ".join(quote(" ".join(each.split())) for each in titles[:12])
    raise InputError(
        f"{source.name}:{line}: the header has no {absent} column, only {found}. Separate the "
        "columns with commas, semicolons, tabs or, as `sacct -P` does, bars"
    )


def _candidates(source: Source) -> Iterator[tuple[int, str, list[str]]]:
    for number, line in enumerate(islice(source.lines(), _MOST_LINES_ABOVE), 1):
        for separator in _SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            yield number, separator, [each.strip() for each in cells]


def _likeness(titles: list[str]) -> tuple[int, int]:
    return sum(_meaning(each) is not None for each in titles), len(titles) > 1


def _meaning(title: str) -> str | None:
    word, dot, key = title.partition(".")
    if dot and key and word.lower() in _KEYED:
        return f"{word.lower()}.{key}"
    return title.lower() if title.lower() in _REQUIRED + _OPTIONAL else _OF_SLURM.get(title.lower())


def _header(place: str, line: int, separator: str, titles: list[str]) -> Header:
    columns: dict[str, int] = {}
    for index, title in enumerate(titles):
        if (meaning := _meaning(title)) and columns.setdefault(meaning, index) != index:
            both = f"{quote(titles[columns[meaning]])} and {quote(title)}"
            raise InputError(f"{place}: column {index + 1}: {both} say the same; remove one")
    unknown = [title for title in titles if title and not _meaning(title)]
    absent = [each for each in _OPTIONAL if each not in columns]
    for title in unknown:
        word, dot, key = title.lower().partition(".")
        # Ignoring a column that was meant would give a wrong result that looks right.
        if close := get_close_matches(word, _KEYED if dot else absent, n=1, cutoff=0.85):
            meant = quote(f"{close[0]}{dot}{key}")
            raise InputError(
                f"{place}: column {titles.index(title) + 1}: {quote(title)} is unknown; "
                f"did you mean {meant}? To have it ignored, give it another name"
            )
    warnings = (
        [f"{place}: ignoring the columns {', '.join(map(quote, unknown))}"] if unknown else []
    )
    is_slurm = "name" in columns and titles[columns["name"]].lower() in _OF_SLURM
    return Header(line, separator, titles, columns, is_slurm, warnings)
