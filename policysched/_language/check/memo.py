"""Spares a policy a second check while neither it nor any `let` that it can reach has changed.

The `let`s outside policies are always checked, because their errors depend on the order of the
files. So is a policy with an error, because its advice can name any `let` of the bundle.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from policysched._language import limits
from policysched._language.check.expressions import ExpressionChecker
from policysched._language.check.scope import Binding, Scope
from policysched._language.checked import Policy
from policysched._language.diagnostics import Diagnostic, Report
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.file import ParsedFile


class CheckedPolicy(NamedTuple):
    policy: Policy
    lets: Sequence[Binding]
    warnings: Sequence[Diagnostic]


class _Entry(NamedTuple):
    inputs: Hashable
    result: CheckedPolicy
    used: set[syntax.Name]
    terms: int


Entries = dict[syntax.Policy, _Entry]


class PolicyMemo:
    """Serves one check of a bundle, and leaves in `entries` what the next check can use.

    With `only`, a policy of any other file is put off if it needs a check, and its last result
    stands in for it.
    """

    def __init__(
        self,
        entries: Entries,
        files: Mapping[str, ParsedFile],
        expressions: ExpressionChecker,
        report: Report,
        only: Collection[str] | None,
    ) -> None:
        self.has_put_off = False
        self.has_left_out = False  # one that was put off had no last result
        self._entries, self._only = entries, only
        self._files, self._expressions, self._report = files, expressions, report
        statements = {each for file in files.values() for each in file.tree.body}
        for gone in entries.keys() - statements:
            del entries[gone]
        self._names = {each.name.text for each in statements if isinstance(each, syntax.Let)}

    def recall(
        self, policy: syntax.Policy, scope: Scope, check: Callable[[], CheckedPolicy]
    ) -> CheckedPolicy | None:
        reached, entry = self._reached(policy, scope), self._entries.get(policy)
        inputs = frozenset((each.name, each.state, each.is_ambiguous) for each in reached)
        expressions, budget = self._expressions, self._expressions.budget
        used, spent, errors = expressions.used, budget.spent, len(self._report.errors)
        if entry and entry.inputs == inputs and spent + entry.terms <= limits.BUNDLE_TERMS:
            budget.spent += entry.terms
        elif self._only is not None and policy.span.file not in self._only:
            self.has_put_off = True
            used.update(each.name for each in reached)
            if entry is None:
                self.has_left_out = True
                return None
        else:
            expressions.used = set()
            entry = _Entry(inputs, check(), expressions.used, budget.spent - spent)
            expressions.used = used
        used |= entry.used
        if len(self._report.errors) == errors:
            self._entries[policy] = entry
        else:
            self._entries.pop(policy, None)
        return entry.result

    def _reached(self, policy: syntax.Policy, scope: Scope) -> set[Binding]:
        reached: set[Binding] = set()
        waiting: list[tuple[syntax.Node, Scope]] = [(policy, scope)]
        while waiting:
            statement, scope = waiting.pop()
            for word in self._files[statement.span.file].words(statement) & self._names:
                if (found := scope.find(word)) and found.definition and found not in reached:
                    reached.add(found)
                    waiting.append(found.definition)
        return reached
