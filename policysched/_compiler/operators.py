"""Operators and functions: from the compiled arguments to the compiled whole."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from policysched._compiler import numbers
from policysched._compiler import strings as coded
from policysched._compiler.scope import MILLI, Evaluate, Scope, Value, is_missing, missing
from policysched._compiler.strings import ResultDictionary, Vectorized
from policysched._language import (
    NUMERIC,
    Apply,
    Type,
    glob_matches,
    parse_bytes,
    parse_duration,
    parse_instant,
    parse_number,
    parse_version,
)
from policysched._model import Coded

Function = Callable[..., Value]

_ORDERINGS: dict[str, Function] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_ON_NUMBERS: dict[str, Function] = {
    **_ORDERINGS,
    "==": operator.eq,
    "!=": operator.ne,
    "+": numbers.add,
    "-": numbers.subtract,
    "*": numbers.multiply,
    "/": numbers.divide,
    "%": numbers.remainder,
    "neg": operator.neg,
    "abs": abs,
    "floor": partial(numbers.rounded, np.floor),
    "ceil": partial(numbers.rounded, np.ceil),
    "min": numbers.least,
    "max": numbers.greatest,
    "clamp": numbers.clamp,
    "has": numbers.present,
    "??": numbers.coalesce,
}

_ON_BOOLS: dict[str, Function] = {
    "==": operator.eq,
    "!=": operator.ne,
    "has": lambda _: True,
    "??": lambda value, _: value,
}

_ON_ONE_VALUE: dict[str, Function] = {
    **_ORDERINGS,
    "+": operator.add,
    "matches": glob_matches,
    "number": lambda text: numbers.thousandths(parse_number(text)),
    "bytes": lambda text: numbers.thousandths(parse_bytes(text)),
    "duration": lambda text: numbers.thousandths(parse_duration(text)),
    "version": parse_version,
    "age": lambda text: numbers.thousandths(parse_instant(text)),
}


def compile_apply(expr: Apply, arguments: Sequence[Evaluate]) -> Evaluate:
    if expr.name in ("and", "or"):
        return reduce(partial(_connected, expr.name == "or"), arguments)
    if expr.name == "not":
        return negated(arguments[0])
    function = _function(expr.name, expr.arguments[0].type, expr.type)
    if expr.name == "age":
        return lambda scope: round(scope.attempt.now * MILLI) - function(arguments[0](scope))
    if expr.name in ("min", "max"):
        return lambda scope: reduce(function, [each(scope) for each in arguments])
    match arguments:
        case [only]:
            return lambda scope: function(only(scope))
        case [left, right]:
            return lambda scope: function(left(scope), right(scope))
    return lambda scope: function(*[each(scope) for each in arguments])


def compile_if(of: Type, condition: Evaluate, then: Evaluate, otherwise: Evaluate) -> Evaluate:
    choose = _chooser(of)

    def evaluate(scope: Scope) -> Value:
        holds = condition(scope)
        if type(holds) is bool:
            return then(scope) if holds else otherwise(scope)
        return choose(holds, then(scope), otherwise(scope))

    return evaluate


def compile_lookup(
    of: Type, key: Evaluate, constants: Mapping[str, Value], others: Mapping[str, Evaluate]
) -> Evaluate:
    look_up, choose = Vectorized(lambda name: constants.get(name, missing(of)), of), _chooser(of)

    def evaluate(scope: Scope) -> Value:
        wanted = key(scope)
        if type(wanted) is not Coded:
            return others[wanted](scope) if wanted in others else look_up(wanted)
        value = look_up(wanted)
        for name, other in others.items():
            value = choose(wanted.among((name,)), other(scope), value)
        return value

    return evaluate


def _chooser(of: Type) -> Function:
    return np.where if of is Type.BOOL or of in NUMERIC else ResultDictionary().choose


def compile_in(
    of: Type, needle: Evaluate, constants: Sequence[Value], others: Sequence[Evaluate]
) -> Evaluate:
    known = frozenset(each for each in constants if not is_missing(each))
    equal = _function("==", of, Type.BOOL)

    def evaluate(scope: Scope) -> Value:
        value = needle(scope)
        found: Value
        if type(value) is Coded:
            found = value.among(known)
        elif isinstance(value, np.ndarray):
            found = np.isin(value, list(known))
        else:
            found = value in known
        for other in others:
            found = found | equal(value, other(scope))
        return found

    return evaluate


def negated(operand: Evaluate) -> Evaluate:
    return lambda scope: _not(operand(scope))


def _not(value: Value) -> Value:
    return not value if type(value) is bool else ~value


def _connected(decisive: bool, left: Evaluate, right: Evaluate) -> Evaluate:
    """Short-circuits: on true for `or`, and on false for `and`."""
    combine = operator.or_ if decisive else operator.and_

    def evaluate(scope: Scope) -> Value:
        first = left(scope)
        if type(first) is bool:
            return first if first is decisive else right(scope)
        second = right(scope)
        if type(second) is bool:
            return second if second is decisive else first
        return combine(first, second)

    return evaluate


def _function(name: str, operand: Type, result: Type) -> Function:
    if name == "string":
        return coded.text_of(operand)
    if operand is Type.BOOL:
        return _ON_BOOLS[name]
    if operand in NUMERIC:
        return _ON_NUMBERS[name]
    match name:
        case "has":
            return coded.present
        case "??":
            return ResultDictionary().coalesce
        case "==":
            return ResultDictionary().equal
        case "!=":
            equal = ResultDictionary().equal
            return lambda left, right: _not(equal(left, right))
    return Vectorized(_ON_ONE_VALUE[name], result)
