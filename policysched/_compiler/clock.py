"""When a rule that reads the time can next give another answer."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from policysched._compiler.scope import MILLI, Compiled, Evaluate, Scope
from policysched._language import Apply, Expr, Field, Reads, children, fields, is_age, walk

_HOUR = 3600.0
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Clock:
    """It knows two cases exactly: `now.*`, and an age that is compared with something timeless.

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
        for parent in walk(*exprs):
            for part in children(parent):
                is_field = isinstance(part, Field) and Reads.CLOCK in fields.FIELDS[part.path].reads
                if not (is_field or is_age(part)):
                    continue
                bound = _bound_of(part, parent)
                if isinstance(part, Field) and part.path.startswith("now."):
                    self._is_hourly = True
                elif bound is None or parent.reads & changing:
                    self._is_unknown = True
                else:
                    pair = compile_expr(part).evaluate, compile_expr(bound).evaluate
                    self._ages_and_bounds.append(pair)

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


def _bound_of(part: Expr, parent: Expr) -> Expr | None:
    is_elapsed = not isinstance(part, Field) or fields.FIELDS[part.path].elapsed
    if is_elapsed and isinstance(parent, Apply):
        others = [each for each in parent.arguments if Reads.CLOCK not in each.reads]
        if parent.name in _COMPARISONS and others:
            return others[0]
    return None
