"""Parses and checks all the files of a bundle."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePath

from policysched._language import limits
from policysched._language.check.expressions import ExpressionChecker
from policysched._language.check.policies import FileChecker
from policysched._language.check.queues import QueueChecker
from policysched._language.check.scope import Binding
from policysched._language.check.warnings import warn, warn_of_idle_queue_rules
from policysched._language.checked import Policy, Queue
from policysched._language.diagnostics import Diagnostic, GaveUpError, Report
from policysched._language.source import SourceText, Span
from policysched._language.syntax.grammar import Token, tokenize
from policysched._language.syntax.parse import parse_file


@dataclass(frozen=True, slots=True)
class CheckedBundle:
    policies: tuple[Policy, ...]  # in bundle order; none unless `ok`
    diagnostics: tuple[Diagnostic, ...]  # in bundle order
    queues: tuple[Queue, ...] = ()  # like the policies

    @property
    def ok(self) -> bool:
        return all(diagnostic.severity != "error" for diagnostic in self.diagnostics)

    def with_warnings(self, more: Iterable[Diagnostic]) -> "CheckedBundle":
        return replace(self, diagnostics=_in_order([*self.diagnostics, *more]))


def check_bundle(sources: Mapping[str, str]) -> CheckedBundle:
    """`sources` maps each file's name, as messages should show it, to its text. Never raises."""
    texts = {name: SourceText(sources[name]).text for name in sorted(sources, key=_file_order)}
    report = Report()
    policies: list[Policy] = []
    queues: list[Queue] = []
    with suppress(GaveUpError):
        policies, queues = _check_files(texts, report)
    diagnostics = _in_order(report.errors + report.warnings)
    if report.errors:
        return CheckedBundle((), diagnostics)
    return CheckedBundle(tuple(policies), diagnostics, tuple(queues))


def _in_order(found: list[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(
        sorted(found, key=lambda d: (_file_order(d.span.file), d.span.line, d.span.column))
    )


def _file_order(name: str) -> tuple[str, str]:
    return PurePath(name).name, name


def _check_files(texts: Mapping[str, str], report: Report) -> tuple[list[Policy], list[Queue]]:
    expressions, queue_checker = ExpressionChecker(texts, report), QueueChecker(report)
    exports: dict[str, Binding] = {}
    policy_names: dict[str, Span] = {}
    checkers = {}
    for name, tokens in _tokenize_within_limits(texts, report).items():
        file = parse_file(tokens, report)
        checkers[name] = FileChecker(file, exports, policy_names, expressions, report)
        queue_checker.check(file)
    for checker in checkers.values():
        checker.check_lets()
    policies = [policy for checker in checkers.values() for policy in checker.check_policies()]
    faulty = {each.span.file for each in report.errors}
    for name, checker in checkers.items():
        # A statement with an error may hold the only use of a `let`.
        if name not in faulty:
            checker.warn_of_unused_lets(exported_too=not faulty)
    warn(policies, report)
    queues = list(queue_checker.queues.values())
    if not report.errors:  # the statement with the error may be the one that is wanted
        warn_of_idle_queue_rules(policies, queues, report)
    return policies, queues


def _tokenize_within_limits(texts: Mapping[str, str], report: Report) -> dict[str, list[Token]]:
    characters_left, tokens_left = limits.BUNDLE_CHARACTERS, limits.BUNDLE_TOKENS
    advice = "check that only policy files are in it, and shorten or remove some"
    files = {}
    for name, text in texts.items():
        characters_left -= len(text)
        if characters_left < 0:
            message = f"the bundle holds more than {limits.BUNDLE_CHARACTERS:,} characters"
            report.give_up(Span(name, 1, 1, 1, 2), message, advice)
        files[name] = list(islice(tokenize(name, text), tokens_left + 1))
        tokens_left -= len(files[name])
        if tokens_left < 0:
            message = f"the bundle holds more than {limits.BUNDLE_TOKENS:,} tokens"
            report.give_up(files[name][-1].span, message, advice)
    return files
