"""A finding about a policy, and its plain-text forms."""

import unicodedata
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from policysched._escaping import inert
from policysched._language.checked import Span


class ErrorCode(StrEnum):
    SYNTAX = "syntax"
    UNSUPPORTED_VERSION = "unsupported-version"
    INVALID_NUMBER = "invalid-number"
    INVALID_STRING = "invalid-string"
    UNKNOWN_NAME = "unknown-name"
    UNKNOWN_FIELD = "unknown-field"
    UNKNOWN_FUNCTION = "unknown-function"
    NOT_A_VALUE = "not-a-value"
    WRONG_ARGUMENTS = "wrong-arguments"
    TYPE_MISMATCH = "type-mismatch"
    NOT_READABLE_HERE = "not-readable-here"
    NESTED_AGGREGATE = "nested-aggregate"
    DUPLICATE = "duplicate"
    SHADOWED_NAME = "shadowed-name"
    LIMIT_EXCEEDED = "limit-exceeded"


class WarningCode(StrEnum):
    BOTH_MISSING = "both-missing"
    KUBE_EXEMPTION = "kube-exemption"
    AFTER_NUMERIC_PREFER = "after-numeric-prefer"
    CONSTANT_SCORE = "constant-score"
    UNUSED_LET = "unused-let"
    UNKNOWN_LABEL = "unknown-label"
    UNKNOWN_LABEL_VALUE = "unknown-label-value"
    NO_NODE_PASSES = "no-node-passes"
    UNIFORM_SCORE = "uniform-score"


_CONTEXT = 100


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
