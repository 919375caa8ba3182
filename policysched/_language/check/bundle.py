"""Parses and checks all the files of a bundle."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePath

from policysched._language import limits
from policysched._language.check.expressions import ExpressionChecker
from policysched._language.check.memo import Entries, PolicyMemo
from policysched._language.check.policies import FileChecker
from policysched._language.check.queues import QueueChecker
from policysched._language.check.scope import Binding
from policysched._language.check.warnings import (
    warn_across_policies,
    warn_of_idle_queue_rules,
    warn_of_unknown_pools,
)
from policysched._language.checked import Policy, Pool, Queue
from policysched._language.diagnostics import Diagnostic, GaveUpError, Report
from policysched._language.source import SourceText, Span
from policysched._language.syntax.file import ParsedFile
from policysched._language.syntax.grammar import tokenize


@dataclass(frozen=True, slots=True)
class CheckedBundle:
    policies: tuple[Policy, ...]  # in bundle order; none unless `ok`
    diagnostics: tuple[Diagnostic, ...]  # in bundle order
    queues: tuple[Queue, ...] = ()  # like the policies
    pools: tuple[Pool, ...] = ()
    reclaim: Span | None = None  # of `reclaim fairShare`

    @property
    def ok(self) -> bool:
        return all(diagnostic.severity != "error" for diagnostic in self.diagnostics)

    def with_warnings(self, more: Iterable[Diagnostic]) -> "CheckedBundle":
        return replace(self, diagnostics=_in_order([*self.diagnostics, *more]))


def check_bundle(sources: Mapping[str, str]) -> CheckedBundle:
    """`sources` maps each file's name, as messages should show it, to its text. Never raises."""
    *_, analysis = _analyse(sources, {}, None, None)
    return analysis.checked


@dataclass(slots=True)
class Analysis:
    """A checked bundle, with what an editor needs to know even if it has errors."""

    checked: CheckedBundle = field(default_factory=lambda: CheckedBundle((), ()))
    files: dict[str, ParsedFile] = field(default_factory=dict)  # up to the limits on size
    lets: list[Binding] = field(default_factory=list)
    is_draft: bool = False  # policies of other files than those asked for are yet to be checked


class BundleChecker:
    """Checks one bundle after each edit, with the results of `check_bundle` in less time.

    It parses only the files that changed, and checks only the policies that the change can reach.
    """

    def __init__(self) -> None:
        self._files: dict[str, ParsedFile] = {}
        self._memo: Entries = {}

    def check(self, sources: Mapping[str, str], only: Collection[str] | None = None) -> Analysis:
        """With `only`, it is a draft for those files if the others would need any work."""
        *_, analysis = self.steps(sources, only)
        return analysis

    def steps(
        self, sources: Mapping[str, str], only: Collection[str] | None = None
    ) -> Iterator[Analysis]:
        """Pauses after each policy. The last step has the result, and a caller may leave sooner."""
        for analysis in _analyse(sources, self._files, self._memo, only):
            self._files = analysis.files
            yield analysis


def _analyse(
    sources: Mapping[str, str],
    earlier: Mapping[str, ParsedFile],
    entries: Entries | None,
    only: Collection[str] | None,
) -> Iterator[Analysis]:
    analysis, report = Analysis(), Report()
    checked = empty = CheckedBundle((), ())
    with suppress(GaveUpError):
        for file in _parse_within_limits(sources, earlier, report):
            analysis.files[file.name] = file
        checked = yield from _check_files(analysis, entries, only, report)
    if report.errors or analysis.is_draft:
        checked = empty
    diagnostics = _in_order(report.errors + report.warnings)
    analysis.checked = replace(checked, diagnostics=diagnostics)
    yield analysis


def _in_order(found: list[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(
        sorted(found, key=lambda d: (_file_order(d.span.file), d.span.line, d.span.column))
    )


def _file_order(name: str) -> tuple[str, str]:
    return PurePath(name).name, name


def _check_files(
    analysis: Analysis, entries: Entries | None, only: Collection[str] | None, report: Report
) -> Generator[Analysis, None, CheckedBundle]:
    files = analysis.files
    expressions = ExpressionChecker({name: file.lines for name, file in files.items()}, report)
    queue_checker = QueueChecker(report)
    exports: dict[str, Binding] = {}
    policy_names: dict[str, Span] = {}
    checkers = {}
    for name, file in files.items():
        report.add(*file.errors)
        checkers[name] = FileChecker(file.tree, exports, policy_names, expressions, report)
        expressions.declared |= {each.name.text: each.name for each in checkers[name].lets}
    queue_checker.check(files.values())
    for checker in checkers.values():
        checker.check_lets()
    pools = tuple(pool for checker in checkers.values() for pool in checker.check_pools())
    memo = None if entries is None else PolicyMemo(entries, files, expressions, report, only)
    checked = []
    try:
        for checker in checkers.values():
            for policy in checker.check_policies(memo):
                checked.append(policy)
                yield analysis
    finally:
        analysis.is_draft = memo is not None and memo.has_put_off
    faulty = {each.span.file for each in report.errors}
    is_sound = not (faulty or (memo and memo.has_left_out))
    for name, checker in checkers.items():
        analysis.lets += checker.lets
        # A statement with an error may hold the only use of a `let`.
        if name not in faulty:
            checker.warn_of_unused_lets(exported_too=is_sound)
    report.add(*(warning for each in checked for warning in each.warnings))
    policies, queues = [each.policy for each in checked], list(queue_checker.queues.values())
    warn_across_policies(policies, report)
    if is_sound:  # the statement with the error may be the one that is wanted
        warn_of_idle_queue_rules(policies, queues, report)
        warn_of_unknown_pools(policies, [pool.name for pool in pools], report)
    return CheckedBundle(tuple(policies), (), tuple(queues), pools, queue_checker.reclaim)


def _parse_within_limits(
    sources: Mapping[str, str], earlier: Mapping[str, ParsedFile], report: Report
) -> Iterator[ParsedFile]:
    characters_left, tokens_left = limits.BUNDLE_CHARACTERS, limits.BUNDLE_TOKENS
    advice = "check that only policy files are in it, and shorten or remove some"
    for name in sorted(sources, key=_file_order):
        text, file = SourceText(sources[name]).text, earlier.get(name)
        characters_left -= len(text)
        if characters_left < 0:
            message = f"the bundle holds more than {limits.BUNDLE_CHARACTERS:,} characters"
            report.give_up(Span(name, 1, 1, 1, 2), message, advice)
        if file and file.text == text:
            tokens = file.tokens
        else:
            tokens = list(islice(tokenize(name, text), tokens_left + 1))
        if len(tokens) > tokens_left:
            message = f"the bundle holds more than {limits.BUNDLE_TOKENS:,} tokens"
            report.give_up(tokens[tokens_left].span, message, advice)
        tokens_left -= len(tokens)
        yield file if file and file.text == text else ParsedFile(name, text, tokens, file)
