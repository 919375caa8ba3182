"""When a rule that reads the time can next give another answer."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from policysched._compiler.scope import MILLI, Compiled, Evaluate, Scope
from policysched._language import Apply, Expr, Field, Reads, children, fields, is_age

_HOUR = 3600.0
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Clock:
    """It knows two cases exactly: `now.*`, and a comparison of an age with something timeless,
    where more that is timeless may be added to the age or taken from it.

    `changing` is what can alter such a comparison with no new look being taken. If a rule reads
    the time in any other way, there is nothing for it but to look again soon.
    """

    def __init__(
        self,
        exprs: Iterable[Expr | None],
        compile_expr: Callable[[Expr], Compiled],
        changing: Reads,
    ) -> None:
        self._is_hourly = self._is_unknown = False
        self._ages_and_bounds: list[tuple[Evaluate, Evaluate]] = []
        stack, seen = [each for each in exprs if each], set()
        while stack:
            if (expr := stack.pop()) in seen or Reads.CLOCK not in expr.reads:
                continue
            seen.add(expr)
            if (sides := _closing_sides(expr)) and not expr.reads & changing:
                age, bound = (compile_expr(each).evaluate for each in sides)
                self._ages_and_bounds.append((age, bound))
                continue
            if isinstance(expr, Field) and expr.path.startswith("now."):
                self._is_hourly = True
            elif is_age(expr) or (
                isinstance(expr, Field) and Reads.CLOCK in fields.FIELDS[expr.path].reads
            ):
                self._is_unknown = True
            stack += children(expr)

    def next_change(self, scope: Scope, soon: float) -> float:
        """`soon` is the number of seconds to wait where the moment is unknown."""
        now = scope.attempt.now
        due = now + soon if self._is_unknown else math.inf
        if self._is_hourly:
            due = min(due, (now // _HOUR + 1) * _HOUR)
        for age, bound in self._ages_and_bounds:
            left = np.asarray(bound(scope) - age(scope), np.float64)
            # Times are in thousandths, so `>` becomes true one of them after `>=` does.
            least = max(float(np.ceil(left.min(initial=math.inf, where=left >= 0))), 1)
            due = min(due, (round(now * MILLI) + least) / MILLI)
        return due


def _closing_sides(expr: Expr) -> tuple[Expr, ...]:
    """Of a comparison: the side that gains a second on the other each second, and that other."""
    if not (isinstance(expr, Apply) and expr.name in _COMPARISONS):
        return ()
    left, right = expr.arguments
    gain = _pace(left) - _pace(right)
    return (left, right) if gain == 1 else (right, left) if gain == -1 else ()


def _pace(expr: Expr) -> float:
    """By how many seconds it grows in a second. NaN if that is not steady."""
    match expr:
        case _ if Reads.CLOCK not in expr.reads:
            return 0
        case Field(path) if fields.FIELDS[path].elapsed:
            return 1
        case Apply("age", (text,)) if Reads.CLOCK not in text.reads:
            return 1
        case Apply("+", (left, right)):
            return _pace(left) + _pace(right)
        case Apply("-", (left, right)):
            return _pace(left) - _pace(right)
        case Apply("neg", (operand,)):
            return -_pace(operand)
    return math.nan
