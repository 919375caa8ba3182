"""Takes apart the condition of a `count` or `sum`, to find the groups that it sorts pods into.

`p.namespace == pod.namespace` makes one group of each namespace. A waiting pod asks about a single
group, and a placed pod belongs to a single group.
"""

from collections.abc import Iterator
from typing import NamedTuple

from policysched._language import Apply, Expr, Reads

_ONLY_THE_OTHER_POD = Reads.OTHER_POD | Reads.NAMESPACES | Reads.ALL_NODES


class Equality(NamedTuple):
    of_other: Expr
    wanted: Expr  # does not read `p`


class Conjuncts(NamedTuple):
    """The condition holds where all of these do."""

    equalities: list[Equality]
    on_other: list[Expr]
    without_other: list[Expr]
    rest: list[Expr]


def conjuncts_of(condition: Expr | None) -> Conjuncts:
    found = Conjuncts([], [], [], [])
    for part in _parts(condition) if condition else ():
        if reads_only_other(part):
            found.on_other.append(part)
        elif Reads.OTHER_POD not in part.reads:
            found.without_other.append(part)
        elif equality := _as_equality(part):
            found.equalities.append(equality)
        else:
            found.rest.append(part)
    return found


def reads_only_other(expr: Expr) -> bool:
    """Whether its value for `p` is the same whichever pod asks, and whenever."""
    return expr.reads in _ONLY_THE_OTHER_POD


def _parts(condition: Expr) -> Iterator[Expr]:
    stack, seen = [condition], set()
    while stack:
        part = stack.pop()
        if part in seen:  # a `let` can bring it in any number of times
            continue
        seen.add(part)
        if isinstance(part, Apply) and part.name == "and":
            stack.extend(reversed(part.arguments))
        else:
            yield part


def _as_equality(expr: Expr) -> Equality | None:
    if isinstance(expr, Apply) and expr.name == "==":
        for one, other in (expr.arguments, expr.arguments[::-1]):
            if reads_only_other(one) and Reads.OTHER_POD not in other.reads:
                return Equality(one, other)
    return None
