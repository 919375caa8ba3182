"""Checks the policies, rules and pools' tests of one file."""

from collections import Counter
from collections.abc import Collection, Iterator
from fractions import Fraction
from functools import partial

from policysched._language.check import restrictions
from policysched._language.check.expressions import ExpressionChecker
from policysched._language.check.literals import read_name, read_number
from policysched._language.check.memo import CheckedPolicy, PolicyMemo
from policysched._language.check.restrictions import Restriction
from policysched._language.check.scope import Binding, Scope
from policysched._language.check.warnings import warn, warn_of_test
from policysched._language.checked import NUMERIC, Expr, GangRule, Policy, Pool, Rule, Type
from policysched._language.diagnostics import ErrorCode, Report, WarningCode, place, quote
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax

_RULE_TYPES = {
    "filter": (Type.BOOL,),
    "prefer": (*NUMERIC, Type.BOOL, Type.VERSION),
    "score": (*NUMERIC, Type.BOOL),
    "order": (*NUMERIC, Type.BOOL),
    "queue": (Type.STRING,),
    "runsFor": (Type.DURATION,),
    "protect": (Type.BOOL,),
    "evict": (*NUMERIC, Type.BOOL),
    "movable": (Type.BOOL,),
    "expel": (Type.BOOL,),
}
_RESTRICTIONS = {
    "order": (restrictions.ORDER,),
    "queue": (restrictions.QUEUE_BY,),
    "runsFor": (restrictions.RUNS_FOR,),
    **{kind: (restriction,) for kind, restriction in restrictions.RUNNING.items()},
}


def _groups_pods(statement: syntax.Node) -> bool:
    if isinstance(statement, syntax.Rule):
        return statement.kind in ("queue", "runsFor")
    return isinstance(statement, syntax.Gang)


class FileChecker:
    """Rules with errors are reported and left out of the result."""

    def __init__(
        self,
        file: syntax.File,
        exports: dict[str, Binding],
        policy_names: dict[str, Span],
        expressions: ExpressionChecker,
        report: Report,
    ) -> None:
        """Declares the file's names, so that other files can find its exports."""
        self._policy_names = policy_names
        self._expressions = expressions
        self._report = report
        self._scope = Scope(exports)
        self.lets: list[Binding] = []  # those of its policies too, once they are checked
        self._policies: list[tuple[syntax.Policy, Scope]] = []
        self._pools: list[tuple[syntax.Pool, Scope]] = []
        for statement in file.body:
            if isinstance(statement, syntax.Let):
                self.lets.append(self._declare(statement))
            elif isinstance(statement, syntax.Policy):
                self._policies.append((statement, self._scope))
            elif isinstance(statement, syntax.Pool):
                self._pools.append((statement, self._scope))

    def check_lets(self) -> None:
        for binding in self.lets:
            self._expressions.check_let(binding)

    def check_pools(self) -> Iterator[Pool]:
        for pool, scope in self._pools:
            self._scope = scope
            when = self._check(pool.when, (Type.BOOL,), "`when`", restrictions.POOL)
            name = read_name(pool.name, Report())  # QueueChecker reports what is wrong with it
            if when and name:
                warn_of_test(when, self._report)
                yield Pool(name, when, pool.span)

    def check_policies(self, memo: PolicyMemo | None) -> Iterator[CheckedPolicy]:
        for policy, scope in self._policies:
            if policy.head:
                self._claim(policy.head.name, self._policy_names, "policy")
            check = partial(self._policy, policy, scope)
            if checked := memo.recall(policy, scope, check) if memo else check():
                self.lets += checked.lets
                yield checked

    def warn_of_unused_lets(self, *, exported_too: bool) -> None:
        for binding in self.lets:
            is_exported = self._scope.exports.get(binding.name.text) is binding
            if binding.name not in self._expressions.used and (exported_too or not is_exported):
                message = f"{quote(binding.name.text)} is never used"
                advice = "use it in a rule, or remove the `let`"
                self._report.warn(binding.name.span, WarningCode.UNUSED_LET, message, advice)

    def _declare(self, let: syntax.Let) -> Binding:
        self._scope, binding = self._scope.declare(let, self._report)
        return binding

    def _check(
        self,
        node: syntax.Node,
        wanted: Collection[Type],
        user: str,
        *rules: Restriction,
        kind: str = "",
    ) -> Expr | None:
        """`kind` is that of the rule that it is a part of."""
        narrow = (each for each, kinds in restrictions.ONLY_FOR if kind not in kinds)
        return self._expressions.check_as(node, self._scope, wanted, user, *narrow, *rules)

    def _policy(self, policy: syntax.Policy, scope: Scope) -> CheckedPolicy:
        self._scope = scope.block()
        name, when = "", None
        if head := policy.head:
            name = head.name.text
            if head.when:
                restricted = [restrictions.WHEN]
                if any(map(_groups_pods, policy.body)):
                    restricted.append(restrictions.WHEN_OF_GROUPING)
                when = self._check(head.when, (Type.BOOL,), "`when`", *restricted)
        rules, gangs, lets = [], [], []
        labels: dict[str, Span] = {}
        seen: Counter[str] = Counter()
        for statement in policy.body:
            if isinstance(statement, syntax.Let):
                lets.append(self._declare(statement))
                self._expressions.check_let(lets[-1])
            elif isinstance(statement, syntax.Gang):
                gangs.append(self._gang(statement))
            else:
                seen[statement.kind] += 1
                label = f"{statement.kind}#{seen[statement.kind]}"
                if statement.label:
                    self._claim(statement.label, labels, "label")
                    label = statement.label.text
                if rule := self._rule(statement, f"{name}/{label}"):
                    rules.append(rule)
        checked, own = Policy(name, when, tuple(rules), tuple(gangs), policy.span), Report()
        warn([checked], own)
        return CheckedPolicy(checked, lets, own.warnings)

    def _claim(self, name: syntax.Name, taken: dict[str, Span], what: str) -> None:
        first = taken.setdefault(name.text, name.span)
        if first is not name.span:
            message = f"there is already a {what} named {quote(name.text)}"
            advice = f"rename this one, or the one at {place(first)}"
            self._report.error(name.span, ErrorCode.DUPLICATE, message, advice)

    def _rule(self, rule: syntax.Rule, name: str) -> Rule | None:
        wanted, restricted = _RULE_TYPES[rule.kind], _RESTRICTIONS.get(rule.kind, ())
        user = "`queue by`" if rule.kind == "queue" else f"`{rule.kind}`"
        expr = self._check(rule.value, wanted, user, *restricted, kind=rule.kind)
        reason = None
        if rule.reason:
            of_reason = (restrictions.REASON, *restricted)
            reason = self._check(
                rule.reason, (Type.STRING,), "`reason`", *of_reason, kind=rule.kind
            )
        weight = self._weight(rule.weights)
        if expr is None:
            return None
        return Rule(rule.kind, name, expr, rule.span, reason, rule.raw, weight, rule.waits)

    def _weight(self, weights: tuple[syntax.Number, ...]) -> Fraction:
        if len(weights) > 1:
            message = "this `score` already has a weight"
            self._report.error(weights[1].span, ErrorCode.DUPLICATE, message, "keep only one")
        weight = read_number(weights[0], self._report) if weights else None
        if weight and weight.type is not Type.NUMBER:
            message = "a weight is a plain number"
            self._report.error(weight.span, ErrorCode.TYPE_MISMATCH, message, "remove the unit")
        return Fraction(weight.value if weight else 1)

    def _gang(self, gang: syntax.Gang) -> GangRule:
        restriction = restrictions.GANGS[gang.kind]

        def clause(node: syntax.Node | None, user: str, *types: Type) -> Expr | None:
            if node is None:
                return None
            return self._check(node, types, user, restriction)

        by = clause(gang.by, "`by`", Type.STRING, *[Type.NUMBER] * (gang.kind == "subgroup"))
        minimum = clause(gang.min_available, "`minAvailable`", Type.NUMBER)
        keys = [clause(key, "`within`", Type.STRING) for key in gang.within]
        return GangRule(by, minimum, tuple(filter(None, keys)), gang.span, gang.kind)
