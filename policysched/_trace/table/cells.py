"""One cell of a table of jobs. Each reader raises `ValueError` with what the cell should hold."""

import re
from datetime import datetime, timedelta
from fractions import Fraction
from functools import lru_cache

import msgspec

from policysched._language import parse_duration
from policysched._manifests import parse_time
from policysched._quantity import QuantityError, parse_quantity

MOST_PODS = 100_000
LEAST_UNIX_TIME = 1e9  # in 2001
_LEAST_SHARE, _MOST_GPUS = Fraction(1, 1000), 10**6
_LONGEST_QUOTE = 80
_LATEST = 32e9  # seconds, which is about a thousand years
_NUMBER = re.compile(r"\+?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_CLOCK = re.compile(r"(?:([0-9]+)(?:-| days?,? ))?([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")


def quote(text: str) -> str:
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:_LONGEST_QUOTE]}..."'


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def moment(text: str) -> tuple[float, bool]:
    """Seconds, and whether they are a date's Unix time."""
    if not _NUMBER.fullmatch(text) and (date := parse_time(text) or _loose_time(text)):
        return date.timestamp(), True
    try:
        return duration(text), False
    except ValueError:
        wanted = "a number of seconds, or a time such as 2025-01-31T09:00:00"
        is_too_fine = _NUMBER.fullmatch(text)
        raise ValueError(
            wanted + "; it looks like milliseconds or less" * bool(is_too_fine)
        ) from None


def _loose_time(text: str) -> datetime | None:
    """As spreadsheets and databases write it: with an hour of one digit, or ending in ` UTC`."""
    return parse_time(re.sub(r" (?=[0-9]:)", " 0", text.removesuffix(" UTC")))


def duration(text: str) -> float:
    seconds: float | Fraction | None
    if _NUMBER.fullmatch(text):
        seconds = float(text)
    elif clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = (float(part or 0) for part in clock.groups())
        seconds = ((days * 24 + hours) * 60 + minutes) * 60 + rest
    elif text.startswith("P"):
        try:
            seconds = msgspec.convert(text, timedelta).total_seconds()
        except msgspec.ValidationError:
            seconds = None
    else:
        seconds = parse_duration(re.sub(r"(?<=[a-z]) +| +(?=[a-z])", "", text))
    if seconds is None or not 0 <= seconds < _LATEST:
        raise ValueError("a number of seconds, or a duration such as 90min, 1h30m or 01:30:00")
    return float(seconds)


@lru_cache(maxsize=4096)
def whole_number(text: str, least: int, most: int) -> int:
    sign, digits = (-1, text[1:]) if text.startswith("-") else (1, text)
    if _NUMBER.fullmatch(digits) and float(digits).is_integer():
        number = sign * int(float(digits))
        if least <= number <= most:
            return number
    raise ValueError(f"a whole number from {least:,} to {most:,}")


@lru_cache(maxsize=4096)
def quantity(text: str, examples: str) -> Fraction:
    try:
        amount = parse_quantity(text)
    except QuantityError:
        amount = None
    if amount is None or not 0 <= amount < 2**62:
        raise ValueError(f"an amount such as {examples}")
    return amount


@lru_cache(maxsize=4096)
def gpus(text: str) -> Fraction:
    if _NUMBER.fullmatch(text):
        amount = Fraction(text)
        if _LEAST_SHARE <= amount < 1 or (amount.denominator == 1 and amount <= _MOST_GPUS):
            return amount
    raise ValueError(f"a whole number from 0 to {_MOST_GPUS:,}, or a share of one GPU such as 0.25")
