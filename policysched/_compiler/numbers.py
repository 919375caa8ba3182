"""Arithmetic on scalars and columns alike. A result that is not finite becomes missing."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from policysched._compiler.scope import MILLI, Value

Binary = Callable[[Value, Value], Value]


def thousandths(amount: Fraction | None) -> float:
    return math.nan if amount is None else float(amount * int(MILLI))


def finite(value: Value) -> Value:
    if type(value) is float:
        return value if math.isfinite(value) else math.nan
    infinite = np.isinf(value)
    return np.where(infinite, np.nan, value) if np.count_nonzero(infinite) else value


def _finite_only(operation: Binary) -> Binary:
    def apply(left: Value, right: Value) -> Value:
        if type(left) is float and type(right) is float:
            try:
                return finite(operation(left, right))
            except ZeroDivisionError:
                return math.nan
        with np.errstate(all="ignore"):
            return finite(operation(left, right))

    return apply


add = _finite_only(operator.add)
subtract = _finite_only(operator.sub)
# Dividing last keeps whole results exact.
multiply = _finite_only(lambda left, right: left * right / MILLI)
divide = _finite_only(lambda left, right: left * MILLI / right)
remainder = _finite_only(operator.mod)


def least(left: Value, right: Value) -> Value:
    if type(left) is float and type(right) is float:
        return left if left <= right or math.isnan(left) else right
    return np.minimum(left, right)


def greatest(left: Value, right: Value) -> Value:
    if type(left) is float and type(right) is float:
        return left if left >= right or math.isnan(left) else right
    return np.maximum(left, right)


def clamp(value: Value, low: Value, high: Value) -> Value:
    return least(greatest(value, low), high)


def rounded(direction: np.ufunc, value: Value) -> Value:
    with np.errstate(over="ignore"):
        whole = direction(value / MILLI) * MILLI
    return finite(float(whole) if type(value) is float else whole)


def present(value: Value) -> Value:
    return value == value


def coalesce(value: Value, fallback: Value) -> Value:
    if type(value) is float:
        return fallback if math.isnan(value) else value
    return np.where(np.isnan(value), fallback, value)
