"""Reads number and string literals."""

import json
import re

from policysched._language import limits
from policysched._language.checked import Constant, Reads, Type
from policysched._language.diagnostics import Advice, ErrorCode, Report, quote, suggest
from policysched._language.syntax import tree as syntax
from policysched._language.values import (
    AMOUNT,
    BYTE_UNITS,
    DURATION_UNITS,
    NUMBER_UNITS,
    parse_amount,
)

_UNITS = {Type.NUMBER: NUMBER_UNITS, Type.BYTES: BYTE_UNITS, Type.DURATION: DURATION_UNITS}
_MISSPELT_UNITS = {
    **{f"{unit.lower()}{b}": unit for unit in BYTE_UNITS for b in ("", "b")},
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("d", "day", "days"), "d"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_number(node: syntax.Number, report: Report) -> Constant | None:
    too_long = len(node.text) > limits.NUMBER_CHARACTERS
    match = None if too_long else AMOUNT.fullmatch(node.text)
    for type_, units in _UNITS.items():
        if too_long or (match and match["unit"] in units):
            if (value := parse_amount(node.text, units)) is not None:
                return Constant(value, type=type_, reads=Reads.NOTHING, span=node.span)
            report.error(
                node.span,
                ErrorCode.LIMIT_EXCEEDED,
                f"{quote(node.text)} is out of range",
                f"a number is below 1e{limits.NUMBER_EXPONENT}, has no exponent beyond that either "
                f"way, and takes at most {limits.NUMBER_CHARACTERS} characters",
            )
            return None
    advice: Advice
    if match and (unit := _MISSPELT_UNITS.get(match["unit"].lower())):
        advice = suggest(match["amount"] + unit)
    elif node.text.count(".") > 1:
        advice = suggest(f'version("{node.text}")')
    else:
        advice = "a number takes at most one unit, as in `500m`, `4Gi`, `4G`, `30s`, `5min` or `2h`"
    report.error(node.span, ErrorCode.INVALID_NUMBER, f"cannot read `{node.text}`", advice)
    return None


def read_name(node: syntax.Name | syntax.String, report: Report) -> str | None:
    """Of a queue, a pool or a resource, which may be in quotes."""
    if isinstance(node, syntax.Name):
        return node.text
    text = read_string(node, report)
    return str(text.value) if text else None


def read_string(node: syntax.String, report: Report) -> Constant | None:
    try:
        value = json.loads(node.text)
    except json.JSONDecodeError as error:
        if node.text[error.pos] < " ":
            message, advice = "a control character", r"write it as an escape, such as `\t`"
        else:
            message, advice = "an unknown escape", r"escapes are JSON's; a backslash itself is `\\`"
    else:
        if not _SURROGATE.search(value):
            return Constant(value, type=Type.STRING, reads=Reads.NOTHING, span=node.span)
        message, advice = "half of a surrogate pair", "write the character itself"
    report.error(node.span, ErrorCode.INVALID_STRING, f"this string holds {message}", advice)
    return None
