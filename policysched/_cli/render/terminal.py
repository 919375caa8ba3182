"""Prose and tables. Text from files or a cluster is escaped, so it cannot drive the terminal."""

import json
import os
import sys
import textwrap
from collections.abc import Iterable, Sequence

import typer

from policysched._cli.program import as_typed
from policysched._escaping import inert

WIDTH = 100
_GAP = "   "


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def report(severity: str, message: str) -> None:
    print(f"{severity}: {inert(as_typed(message))}", file=sys.stderr)


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], numbers_from: int | None = None
) -> str:
    """Plain columns as kubectl prints them, never wrapped or cut, so that grep and awk work."""
    if not rows:
        return ""
    cells = [[inert(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first_number = len(header) if numbers_from is None else numbers_from
    return "\n".join(
        _GAP.join(
            cell.ljust(widths[index]) if index < first_number else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def echo(sections: Iterable[Sequence[str]]) -> None:
    text = "\n\n".join("\n".join(lines) for lines in sections if lines)
    typer.echo(text, color=False if os.getenv("NO_COLOR") else None)


def heading(text: str, colour: str | None = None) -> list[str]:
    return [typer.style(line, fg=colour, bold=True) for line in prose(text, "")]


def prose(text: str, lead: str = "  ") -> list[str]:
    """Lines after the first start below the end of `lead`."""
    return textwrap.wrap(
        inert(as_typed(text)),
        WIDTH,
        initial_indent=inert(lead),
        subsequent_indent=" " * min(len(inert(lead)), WIDTH // 2),
        break_on_hyphens=False,
    )


def columns(rows: Sequence[Sequence[str]], numbers: range = range(0)) -> list[str]:
    """A table within WIDTH, its header first. Cells that are too wide are cut in the middle."""
    cells = [[inert(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while 2 + sum(widths) + len(_GAP) * (len(widths) - 1) > WIDTH:
        widths[widths.index(max(widths))] -= 1
    lines = [
        "  "
        + _GAP.join(
            (str.rjust if at in numbers else str.ljust)(_shortened(cell, widths[at]), widths[at])
            for at, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]
    return [typer.style(lines[0], dim=True), *lines[1:]]


def some(names: Sequence[str], most: int = 4) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def _shortened(cell: str, width: int) -> str:
    if len(cell) <= width:
        return cell
    head = (width - 2) // 3
    return f"{cell[:head]}..{cell[len(cell) - (width - 2 - head) :]}"
