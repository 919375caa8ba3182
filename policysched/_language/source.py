"""The text of a policy file, and places in it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of one file. Lines and columns count from 1; the end is exclusive."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int


class SourceText:
    """The text that spans point into."""

    def __init__(self, stored: str) -> None:
        # Reading a file drops its byte-order mark, but a ConfigMap's value keeps it. It is dropped
        # only here, because a bundle's hash and stored copy are those of the text as it came.
        self.text = stored.removeprefix("\ufeff")

    def line(self, number: int) -> str:
        lines = self.text.split("\n", number)
        return lines[number - 1].removesuffix("\r") if number <= len(lines) else ""
