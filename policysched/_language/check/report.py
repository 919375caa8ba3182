"""Collects one bundle's diagnostics, and helps to word them."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NoReturn

from policysched._language import limits
from policysched._language.checked import Span
from policysched._language.diagnostics import Diagnostic, ErrorCode, WarningCode

_LONGEST_QUOTE = 60


class GaveUpError(Exception):
    """Checking stops here. The report already says why."""


class Report:
    def __init__(self) -> None:
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []

    def error(self, span: Span, code: ErrorCode, message: str, advice: str | None = None) -> None:
        if len(self.errors) == limits.DIAGNOSTICS:
            self.give_up(
                span, f"stopped after {limits.DIAGNOSTICS} errors", "fix those and check again"
            )
        self.errors.append(Diagnostic(span, "error", code.value, message, advice))

    def warn(self, span: Span, code: WarningCode, message: str, advice: str) -> None:
        warning = Diagnostic(span, "warning", code.value, message, advice)
        # A `let` is looked at once for each use.
        if len(self.warnings) < limits.DIAGNOSTICS and warning not in self.warnings:
            self.warnings.append(warning)

    def give_up(self, span: Span, message: str, advice: str) -> NoReturn:
        code = ErrorCode.LIMIT_EXCEEDED.value
        self.errors.append(Diagnostic(span, "error", code, message, advice))
        raise GaveUpError


def quote(text: str) -> str:
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[:_LONGEST_QUOTE]}...`"


def either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name[:_LONGEST_QUOTE].lower(): name for name in known}
    close = get_close_matches(word[:_LONGEST_QUOTE].lower(), by_lower_case, n=1, cutoff=0.7)
    return f"did you mean {quote(by_lower_case[close[0]])}?" if close else None
