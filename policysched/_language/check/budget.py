"""Holds expressions to the limits on depth and size, as if every `let` were written out."""

from policysched._language import limits
from policysched._language.checked import Apply, Constant, Expr, Type, children
from policysched._language.diagnostics import Report
from policysched._language.source import Span

# Strings grow as they are joined, so they weigh more than a term that holds one number.
_CHARACTERS_PER_TERM = 64
_TERMS_PER_JOIN = 50


class OversizedError(Exception):
    """One expression is past a limit. The rest of the bundle can still be checked."""

    def __init__(self, message: str, advice: str) -> None:
        self.message, self.advice = message, advice


def check_depth(depth: int) -> None:
    if depth > limits.EXPRESSION_DEPTH:
        raise OversizedError(
            f"this expression is more than {limits.EXPRESSION_DEPTH} levels deep",
            "each operator of a chain is a level, inside a `let` too; "
            "write `x in [...]` for a long run of `or`",
        )


def _check_terms(terms: int) -> None:
    if terms > limits.EXPRESSION_TERMS:
        raise OversizedError(
            f"this expression has more than {limits.EXPRESSION_TERMS:,} terms",
            "a `let` counts in full at each use; use it fewer times, or split the rule",
        )


class Budget:
    """Counts the terms that one bundle has used."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._measures: dict[Expr, tuple[int, int]] = {}
        self.spent = 0
        self._in_bodies = 0

    def begin_expression(self) -> None:
        self._in_bodies = 0

    def charge_body(self, call: Span) -> None:
        """One term of a function's body. It counts even if the result leaves it out."""
        self._in_bodies += 1
        _check_terms(self._in_bodies)
        self._charge(1, call)

    def admit(self, expr: Expr) -> None:
        depth, terms = self._measure(expr)
        check_depth(depth)
        _check_terms(terms)

    def charge_reuse(self, expr: Expr, span: Span) -> None:
        self._charge(self._measure(expr)[1], span)

    def _charge(self, terms: int, span: Span) -> None:
        self.spent += terms
        if self.spent > limits.BUNDLE_TERMS:
            self._report.give_up(
                span,
                f"the uses of `let` in this bundle add up to over {limits.BUNDLE_TERMS:,} terms",
                "a `let` counts in full at each use; use the large ones fewer times",
            )

    def _measure(self, expr: Expr) -> tuple[int, int]:
        if expr not in self._measures:
            below = [self._measure(child) for child in children(expr)]
            depth = 1 + max((depth for depth, _ in below), default=0)
            self._measures[expr] = depth, _weight(expr) + sum(terms for _, terms in below)
        return self._measures[expr]


def _weight(expr: Expr) -> int:
    match expr:
        case Constant(str(text)):
            return 1 + len(text) // _CHARACTERS_PER_TERM
        case Apply("+", type=Type.STRING):
            return _TERMS_PER_JOIN
    return 1
