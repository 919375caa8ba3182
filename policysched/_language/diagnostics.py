"""Errors and warnings about policies: their codes, and how they are collected and printed."""

import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import StrEnum
from typing import Literal, NoReturn

from policysched._escaping import inert
from policysched._language import limits
from policysched._language.source import SourceText, Span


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
    RECURSION = "recursion"
    INVALID_QUEUE = "invalid-queue"
    INVALID_POOL = "invalid-pool"
    LIMIT_EXCEEDED = "limit-exceeded"


class WarningCode(StrEnum):
    BOTH_MISSING = "both-missing"
    KUBE_EXEMPTION = "kube-exemption"
    AFTER_NUMERIC_PREFER = "after-numeric-prefer"
    CONSTANT_SCORE = "constant-score"
    UNUSED_LET = "unused-let"
    COMPARES_PRIORITY = "compares-priority"
    UNUSED_QUEUES = "unused-queues"
    NO_QUEUES = "no-queues"
    UNKNOWN_POOL = "unknown-pool"
    MISSING_LOAD = "missing-load"
    UNKNOWN_STATUS = "unknown-status"
    UNREADABLE_TIME = "unreadable-time"
    UNKNOWN_METRIC = "unknown-metric"
    UNKNOWN_LABEL = "unknown-label"
    UNKNOWN_LABEL_VALUE = "unknown-label-value"
    NO_NODE_PASSES = "no-node-passes"
    UNIFORM_SCORE = "uniform-score"
    EMPTY_POOL = "empty-pool"
    EXCESS_GUARANTEES = "excess-guarantees"


_CONTEXT = 100  # characters of a long source line that are shown on each side of the mistake
_LONGEST_QUOTE = 60


@dataclass(frozen=True, slots=True)
class Excerpt:
    span: Span
    line: str  # the first one that the span is on


@dataclass(frozen=True, slots=True)
class Guess:
    """Advice that an editor can apply, by writing one of `meant` in place of the mistake."""

    text: str
    meant: tuple[str, ...]
    span: Span | None = None  # what to replace, if that is not where the message points

    def __str__(self) -> str:
        return self.text


Advice = str | Guess


@dataclass(frozen=True, slots=True)
class Fix:
    span: Span
    text: str


@dataclass(frozen=True, slots=True)
class Diagnostic:
    span: Span
    severity: Literal["error", "warning"]
    code: str
    message: str
    help: str | None = None
    body: Excerpt | None = None  # if `span` is a call: the mistake's place in the function
    fixes: tuple[Fix, ...] = ()  # alternatives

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


class GaveUpError(Exception):
    """Checking stops here. The report already says why."""


class Report:
    def __init__(self) -> None:
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []

    def error(
        self,
        span: Span,
        code: ErrorCode,
        message: str,
        advice: Advice | None = None,
        body: Excerpt | None = None,
    ) -> None:
        text, fixes = str(advice) if advice else None, _fixes(advice, body.span if body else span)
        self.add(Diagnostic(span, "error", code.value, message, text, body, fixes))

    def warn(self, span: Span, code: WarningCode, message: str, advice: Advice) -> None:
        fixes = _fixes(advice, span)
        self.add(Diagnostic(span, "warning", code.value, message, str(advice), None, fixes))

    def add(self, *diagnostics: Diagnostic) -> None:
        for each in diagnostics:
            if each.severity == "warning":
                # A `let` is looked at once for each use.
                if len(self.warnings) < limits.DIAGNOSTICS and each not in self.warnings:
                    self.warnings.append(each)
            elif len(self.errors) < limits.DIAGNOSTICS:
                self.errors.append(each)
            else:
                message = f"stopped after {limits.DIAGNOSTICS} errors"
                self.give_up(each.span, message, "fix those and check again")

    def give_up(self, span: Span, message: str, advice: str) -> NoReturn:
        code = ErrorCode.LIMIT_EXCEEDED.value
        self.errors.append(Diagnostic(span, "error", code, message, advice))
        raise GaveUpError


def _fixes(advice: Advice | None, mistake: Span) -> tuple[Fix, ...]:
    if not isinstance(advice, Guess):
        return ()
    return tuple(Fix(advice.span or mistake, text) for text in advice.meant)


def quote(text: str) -> str:
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[:_LONGEST_QUOTE]}...`"


def either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def suggest(*meant: str, span: Span | None = None) -> Guess:
    return Guess(f"did you mean {either(map(quote, meant))}?", meant, span)


def did_you_mean(word: str, known: Iterable[str], *, in_quotes: bool = False) -> Guess | None:
    """`in_quotes` says that the word is the value of a string literal."""
    by_lower_case = {name[:_LONGEST_QUOTE].lower(): name for name in known}
    close = get_close_matches(word[:_LONGEST_QUOTE].lower(), by_lower_case, n=1, cutoff=0.7)
    if not close:
        return None
    meant = by_lower_case[close[0]]
    return replace(suggest(meant), meant=(as_literal(meant) if in_quotes else meant,))


def as_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def place(span: Span) -> str:
    return f"{span.file}:{span.line}:{span.column}"


def render(diagnostic: Diagnostic, source_text: str) -> str:
    """The headline, the source line, its underline and, if there is any, the help."""
    span, body = diagnostic.span, diagnostic.body
    gutter = " " * len(str(max(span.line, body.span.line if body else 0)))
    own = Excerpt(span, SourceText(source_text).line(span.line))
    rendered = [diagnostic.headline(), *_underlined(own, gutter)]
    if body:
        rendered += [f" {gutter} : {inert(place(body.span))}", *_underlined(body, gutter)]
    if diagnostic.help:
        rendered.append(f" {gutter} = help: {inert(diagnostic.help)}")
    return "\n".join(rendered)


def _underlined(excerpt: Excerpt, gutter: str) -> list[str]:
    span, line = excerpt.span, excerpt.line
    start = span.column - 1
    end = min(span.end_column - 1 if span.end_line == span.line else len(line), start + _CONTEXT)
    before = ("..." if start > _CONTEXT else "") + _shown(line[max(start - _CONTEXT, 0) : start])
    marked = _shown(line[start:end])
    after = _shown(line[end : end + _CONTEXT]) + ("..." if len(line) > end + _CONTEXT else "")
    return [
        f" {span.line:>{len(gutter)}} | {before}{marked}{after}".rstrip(),
        f" {gutter} | {' ' * _width(before)}{'^' * max(_width(marked), 1)}",
    ]


def _shown(source: str) -> str:
    return inert(source.replace("\t", "    "))


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
        if not unicodedata.combining(c)
    )
