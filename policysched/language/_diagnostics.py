"""A finding about a policy, and its plain-text forms."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from policysched.language._checked import Span

_CONTEXT = 100  # characters shown on each side of the place, where a line is very long
_CI_COMMAND = re.compile(r"^ *:(?=:)|#(?=#(?:vso)?\[)")  # as CI runners find them in output


@dataclass(frozen=True, slots=True)
class Diagnostic:
    span: Span
    severity: Literal["error", "warning"]
    code: str
    message: str
    help: str | None = None

    def headline(self) -> str:
        return inert(f"{place(self.span)}: {self.severity}[{self.code}]: {self.message}")

    def one_line(self) -> str:
        return f"{self.headline()} ({inert(self.help)})" if self.help else self.headline()

    def as_json(self) -> dict[str, str | int | None]:
        return {
            "file": self.span.file,
            "line": self.span.line,
            "column": self.span.column,
            "endLine": self.span.end_line,
            "endColumn": self.span.end_column,
            "severity": self.severity,
            "code": self.code,
            "message": self.message,
            "help": self.help,
        }


def place(span: Span) -> str:
    return f"{span.file}:{span.line}:{span.column}"


def inert(text: str) -> str:
    """Spells out the characters that a terminal or a log would act on, or would not show."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return _CI_COMMAND.sub(lambda found: f"{found[0][:-1]}\\x{ord(found[0][-1]):x}", text)


def render(diagnostic: Diagnostic, source_text: str) -> str:
    """The headline, the source line, its underline and, if there is any, the help."""
    span = diagnostic.span
    lines = source_text.removeprefix("\ufeff").split("\n", span.line)
    line = lines[span.line - 1].removesuffix("\r") if span.line <= len(lines) else ""
    start = span.column - 1
    end = min(span.end_column - 1 if span.end_line == span.line else len(line), start + _CONTEXT)
    before = ("..." if start > _CONTEXT else "") + _shown(line[max(start - _CONTEXT, 0) : start])
    marked = _shown(line[start:end])
    after = _shown(line[end : end + _CONTEXT]) + ("..." if len(line) > end + _CONTEXT else "")
    gutter = " " * len(str(span.line))
    rendered = [
        diagnostic.headline(),
        f" {span.line} | {before}{marked}{after}".rstrip(),
        f" {gutter} | {' ' * _width(before)}{'^' * max(_width(marked), 1)}",
    ]
    if diagnostic.help:
        rendered.append(f" {gutter} = help: {inert(diagnostic.help)}")
    return "\n".join(rendered)


def _shown(source: str) -> str:
    return inert(source.replace("\t", "    "))


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
        if not unicodedata.combining(c)
    )
