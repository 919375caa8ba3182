"""Kubernetes quantities, read exactly."""

import re
from fractions import Fraction
from functools import lru_cache

INT64_MAX = 2**63 - 1

_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))"
    r"(?:[eE](?P<exponent>[+-]?[0-9]+)|(?P<binary>[KMGTPE]i)|(?P<decimal>[numkMGTPE]))?"
)
_DECIMAL_POWERS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_POWERS = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_MAX_LENGTH = 100
# With at most _MAX_LENGTH digits, anything past this is either beyond every node or below a
# thousandth, so cutting the exponent changes no decision and `1e999999999` costs nothing.
_MAX_EXPONENT = 150


class QuantityError(ValueError):
    """Text that is not a quantity."""


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise QuantityError(f"{text[:_MAX_LENGTH]!r} is not a quantity such as 500m, 2 or 4Gi")
    number = Fraction(match["number"])
    if match["binary"]:
        value: Fraction = number * 2 ** _BINARY_POWERS[match["binary"]]
        return max(min(value, Fraction(INT64_MAX)), Fraction(-INT64_MAX))
    power = _DECIMAL_POWERS[match["decimal"]] if match["decimal"] else int(match["exponent"] or 0)
    return number * Fraction(10) ** max(-_MAX_EXPONENT, min(power, _MAX_EXPONENT))


def thousandths(quantity: str | int | float) -> int:
    """An amount of a resource, rounded up as the API server stores it."""
    value = parse_quantity(str(quantity).strip())
    numerator, denominator = value.as_integer_ratio()  # a Fraction's own operators are slow
    if numerator < 0:
        raise QuantityError(f"{str(quantity)!r} is negative")
    return -(-numerator * 1000 // denominator)


def to_units(resource: str, amount_in_thousandths: int) -> int:
    """The scheduler's units: millicores for CPU, and whole ones, rounded up, for the rest."""
    return amount_in_thousandths if resource == "cpu" else -(-amount_in_thousandths // 1000)
