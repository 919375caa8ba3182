"""Printing text that came from files or a cluster, so that it cannot drive the terminal."""

import sys
from collections.abc import Sequence

from policysched._escaping import inert


def report(severity: str, message: str) -> None:
    print(f"{severity}: {inert(message)}", file=sys.stderr)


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
        "   ".join(
            cell.ljust(widths[index]) if index < first_number else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )
