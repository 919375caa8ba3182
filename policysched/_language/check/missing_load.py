"""Whether a rule would rule out every node if no node had a sample of its load."""

import operator
from collections.abc import Callable
from enum import Enum, auto
from fractions import Fraction
from typing import Any

from policysched._language.checked import Apply, Constant, Expr, Field, If, Reads


class _Value(Enum):
    MISSING = auto()
    UNKNOWN = auto()


_MISSING, _UNKNOWN = _Value.MISSING, _Value.UNKNOWN
_IF_MISSING = dict.fromkeys(("==", "<", "<=", ">", ">=", "in", "matches", "has"), False)
_IF_MISSING |= {"!=": True, "not in": True}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: left / right if right else _MISSING,
    "neg": operator.neg,
    "not": operator.not_,
    "has": lambda _: True,
    "min": min,
    "max": max,
}


def gives_without_load(expr: Expr, answer: bool) -> bool:
    """For some pods, at least: a test that reads no node may well go either way."""
    if Reads.LOAD not in expr.reads:
        return False
    match expr:
        case Apply(("and" | "or") as name, sides):
            combine = any if answer == (name == "or") else all
            return combine(gives_without_load(e, answer) for e in sides if Reads.NODE in e.reads)
        case If(condition, then, otherwise) if Reads.NODE not in condition.reads:
            return gives_without_load(then, answer) or gives_without_load(otherwise, answer)
    return _without_load(expr) is answer


def _without_load(expr: Expr) -> bool | str | Fraction | _Value:
    match expr:
        case Constant(value):
            return value
        case Field() if Reads.LOAD in expr.reads:
            return _MISSING
        case If(condition, then, otherwise):
            holds = _without_load(condition)
            return holds if holds is _UNKNOWN else _without_load(then if holds else otherwise)
        case Apply(name, arguments):
            return _applied(name, [_without_load(each) for each in arguments])
    return _UNKNOWN


def _applied(
    name: str, values: list[bool | str | Fraction | _Value]
) -> bool | str | Fraction | _Value:
    if name == "??":
        return values[1] if values[0] is _MISSING else values[0]
    if name in ("and", "or"):
        decisive = name == "or"
        return decisive if decisive in values else _UNKNOWN if _UNKNOWN in values else not decisive
    if _MISSING in values:
        return _IF_MISSING.get(name, _MISSING)
    if _UNKNOWN in values or name not in _OPERATORS:
        return _UNKNOWN
    result: bool | Fraction | _Value = _OPERATORS[name](*values)
    is_huge = isinstance(result, Fraction) and max(map(abs, result.as_integer_ratio())) > 10**60
    return _UNKNOWN if is_huge else result
