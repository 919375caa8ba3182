"""What the conversions to and from text, and `matches`, mean. None stands for missing."""

import re
from collections.abc import Callable
from datetime import datetime
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import lru_cache

from policysched._language import limits
from policysched._language.checked import Type

NUMBER_UNITS = {"": Fraction(1), "m": Fraction(1, 1000)}
BYTE_UNITS = {
    **{unit: Fraction(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Fraction(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}
DURATION_UNITS = {"s": Fraction(1), "min": Fraction(60), "h": Fraction(3600), "d": Fraction(86400)}

AMOUNT = re.compile(
    r"(?P<amount>[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE](?P<exponent>[+-]?[0-9]+))?)"
    r"(?P<unit>[A-Za-z]*)"
)
_TIME_UNITS = {
    **DURATION_UNITS,
    "m": DURATION_UNITS["min"],  # this one and those below are Go's
    "ms": Fraction(1, 10**3),
    **dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), Fraction(1, 10**6)),
    "ns": Fraction(1, 10**9),
}
_TIME_PART = re.compile(
    rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(sorted(_TIME_UNITS, key=len, reverse=True))})"
)
_TIME = re.compile(rf"[+-]?(?:0|(?:{_TIME_PART.pattern})+)")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)", re.ASCII)
_VERSION = re.compile(r"v?([0-9]+(?:\.[0-9]+)*)(?:[-+].*)?", re.DOTALL)


def _remembered(parse: Callable[[str], Fraction | None]) -> Callable[[str], Fraction | None]:
    """Exact arithmetic is slow, and a pod's label is read again at each attempt."""
    cached = lru_cache(maxsize=4096)(parse)
    return lambda text: cached(text) if len(text) <= limits.NUMBER_CHARACTERS else None


def parse_amount(text: str, units: dict[str, Fraction]) -> Fraction | None:
    """A decimal followed by one of `units`, unless it is beyond the limits on numbers."""
    match = AMOUNT.fullmatch(text) if len(text) <= limits.NUMBER_CHARACTERS else None
    if match is None or match["unit"] not in units:
        return None
    if abs(int(match["exponent"] or 0)) > limits.NUMBER_EXPONENT:
        return None
    value = Fraction(match["amount"]) * units[match["unit"]]
    return value if abs(value) < 10**limits.NUMBER_EXPONENT else None


@_remembered
def parse_number(text: str) -> Fraction | None:
    return parse_amount(text, NUMBER_UNITS)


@_remembered
def parse_bytes(text: str) -> Fraction | None:
    return parse_amount(text, NUMBER_UNITS | BYTE_UNITS)


@_remembered
def parse_duration(text: str) -> Fraction | None:
    """In seconds. It reads a literal such as `90min`, and Go's form, such as `1h30m`."""
    if not _TIME.fullmatch(text):
        return parse_amount(text, DURATION_UNITS)
    parts = (Fraction(amount) * _TIME_UNITS[unit] for amount, unit in _TIME_PART.findall(text))
    value = sum(parts, Fraction(0))
    if value >= 10**limits.NUMBER_EXPONENT:
        return None
    return -value if text.startswith("-") else value


@_remembered
def parse_instant(text: str) -> Fraction | None:
    """RFC 3339, as seconds since 1970, to the millisecond."""
    try:
        moment = datetime.fromisoformat(text.upper()) if _INSTANT.fullmatch(text.upper()) else None
    except ValueError:
        return None
    return None if moment is None else Fraction(round(moment.timestamp() * 1000), 1000)


def as_text(thousandths: float, of: Type) -> str:
    """As a literal, in the largest unit of which it is a whole number."""
    units = {Type.BYTES: BYTE_UNITS, Type.DURATION: DURATION_UNITS}.get(of, {})
    amount, unit = thousandths / 1000 + 0.0, "s" * (of is Type.DURATION)  # adding drops a -0
    whole = [(size, name) for name, size in units.items() if amount and not Fraction(amount) % size]
    if whole:
        size, unit = max(whole)
        amount = float(Fraction(amount) / size)
    return f"{amount:.15g}{unit}"


def parse_version(text: str) -> tuple[int, ...] | None:
    """Trailing zeros are dropped, so that tuples compare as versions do."""
    match = _VERSION.fullmatch(text) if len(text) <= limits.VERSION_CHARACTERS else None
    if match is None:
        return None
    parts = [int(part) for part in match[1].split(".")]
    while parts and parts[-1] == 0:
        parts.pop()
    return tuple(parts)


def glob_matches(text: str, pattern: str) -> bool:
    # fnmatch never backtracks across a `*`, so a bounded pattern makes this linear in the text.
    return len(pattern) <= limits.GLOB_CHARACTERS and fnmatchcase(text, pattern)
