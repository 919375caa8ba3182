"""Prose and tables that fit 100 columns, for `explain` and `diff`."""

import os
import textwrap
from collections.abc import Iterable, Sequence

import typer

from policysched._escaping import inert

WIDTH = 100
_GAP = "   "


def echo(sections: Iterable[Sequence[str]]) -> None:
    text = "\n\n".join("\n".join(lines) for lines in sections if lines)
    typer.echo(text, color=False if os.getenv("NO_COLOR") else None)


def heading(text: str, colour: str | None = None) -> list[str]:
    return [typer.style(line, fg=colour, bold=True) for line in prose(text, "")]


def prose(text: str, lead: str = "  ") -> list[str]:
    """Lines after the first start below the end of `lead`."""
    return textwrap.wrap(
        inert(text),
        WIDTH,
        initial_indent=inert(lead),
        subsequent_indent=" " * min(len(inert(lead)), WIDTH // 2),
        break_on_hyphens=False,
    )


def columns(rows: Sequence[Sequence[str]], numbers: range = range(0)) -> list[str]:
    """The first row is the header. If they must, the widest columns lose their middles."""
    cells = [[inert(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while 2 + sum(widths) + len(_GAP) * (len(widths) - 1) > WIDTH:
        widths[widths.index(max(widths))] -= 1
    lines = [
        "  "
        + _GAP.join(
            (str.rjust if at in numbers else str.ljust)(_within(cell, widths[at]), widths[at])
            for at, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]
    return [typer.style(lines[0], dim=True), *lines[1:]]


def some(names: Sequence[str], most: int = 4) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def _within(cell: str, width: int) -> str:
    if len(cell) <= width:
        return cell
    head = (width - 2) // 3
    return f"{cell[:head]}..{cell[len(cell) - (width - 2 - head) :]}"
