"""Printing text that came from files or a cluster, so that it cannot drive the terminal."""

import sys


def inert(text: str) -> str:
    """The text on one line, with every control and direction character written as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def report(severity: str, message: str) -> None:
    print(f"{severity}: {inert(message)}", file=sys.stderr)
