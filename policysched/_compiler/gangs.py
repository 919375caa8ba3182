"""What a bundle's `gang`, `subgroup` and `role` rules say about a pod."""

from collections.abc import Iterable
from typing import NamedTuple

from policysched._compiler.expressions import Compiler
from policysched._compiler.scope import MILLI, Scope, Value, is_missing
from policysched._language import Apply, Expr, GangRule, If


class Subgroup(NamedTuple):
    """Members of a gang that must share a domain of one of these labels."""

    name: str
    within: tuple[str, ...]


class DeclaredGang(NamedTuple):
    by: str | None = None
    min_available: float | None = None
    within: tuple[str, ...] = ()
    unreadable: str | None = None  # why there is no minimum, where the pod tried to give one
    subgroup: Subgroup | None = None
    role: tuple[str, float] | None = None  # its name and its minimum
    unreadable_role: str | None = None


NOTHING_DECLARED = DeclaredGang()


class CompiledGang:
    def __init__(self, rule: GangRule, compiler: Compiler) -> None:
        self.rule = rule
        self._compiler = compiler
        self._by = rule.by and compiler.compile(rule.by).evaluate
        self._minimum = rule.min_available and compiler.compile(rule.min_available).evaluate
        self._within = [compiler.compile(key).evaluate for key in rule.within]

    def by(self, scope: Scope) -> str | None:
        return self._by(scope) if self._by else None

    def min_available(self, scope: Scope) -> float | None:
        minimum = self._minimum(scope) if self._minimum else None
        return None if minimum is None or is_missing(minimum) else minimum / MILLI

    def within(self, scope: Scope) -> tuple[str, ...]:
        return tuple([key for read in self._within if (key := read(scope)) is not None])

    def subgroup(self, scope: Scope) -> Subgroup | None:
        value: Value = self.by(scope)
        within = self.within(scope)
        if is_missing(value) or not within:
            return None
        return Subgroup(value if isinstance(value, str) else f"{value / MILLI + 0:.15g}", within)

    def unreadable(self, scope: Scope) -> str | None:
        return (
            self._unconverted(self.rule.min_available, scope) if self.rule.min_available else None
        )

    def _unconverted(self, expr: Expr, scope: Scope) -> str | None:
        """If the value is missing because `number` or `bytes` could not read a string, says so."""
        if isinstance(expr, If):
            holds = self._compiler.compile(expr.condition).evaluate(scope)
            return self._unconverted(expr.then if holds else expr.otherwise, scope)
        if not isinstance(expr, Apply):
            return None
        for argument in expr.arguments:
            value = self._compiler.compile(argument).evaluate(scope)
            if is_missing(value):
                if message := self._unconverted(argument, scope):
                    return message
            elif expr.name in ("number", "bytes"):
                wanted = "a number" if expr.name == "number" else "an amount of bytes"
                return (
                    f'cannot read the {self.rule.kind}\'s minAvailable: "{value}" is not {wanted}'
                )
        return None


def declared(rules: Iterable[CompiledGang], scope: Scope) -> DeclaredGang:
    by, minimum, within, unreadable, subgroup, role, unreadable_role = NOTHING_DECLARED
    for rule in rules:
        if rule.rule.kind == "subgroup":
            subgroup = subgroup or rule.subgroup(scope)
        elif rule.rule.kind == "gang":
            if by is None:
                by = rule.by(scope)
            if minimum is None:
                minimum = rule.min_available(scope)
                unreadable = (unreadable or rule.unreadable(scope)) if minimum is None else None
            within = within or rule.within(scope)
        elif role is None and (name := rule.by(scope)):
            if (least := rule.min_available(scope)) is None:
                unreadable_role = unreadable_role or rule.unreadable(scope)
            else:
                role, unreadable_role = (name, least), None
    return DeclaredGang(by, minimum, within, unreadable, subgroup, role, unreadable_role)
