"""Help for a value of the wrong type, spelled with the writer's own text."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction

from policysched._language.checked import Constant, Expr, ListOf, Type
from policysched._language.diagnostics import quote
from policysched._language.values import BYTE_UNITS, DURATION_UNITS, parse_amount, parse_number

_CONVERSIONS = {Type.NUMBER: "number", Type.BYTES: "bytes", Type.VERSION: "version"}
_UNITS = {Type.BYTES: BYTE_UNITS, Type.DURATION: DURATION_UNITS}
_EXAMPLES = {Type.BYTES: "`512Mi` or `4G`", Type.DURATION: "`30s`, `90min` or `2h`"}
_SURELY_BYTES = 2**20  # nobody means this many Gi


def advise(culprit: Expr, text: str, wanted: Collection[Type]) -> str | None:
    """`text` is the culprit's source."""
    if not wanted:
        return None
    target = next(iter(wanted))
    if isinstance(culprit, ListOf):
        return "give the list's items the type of the value on the left"
    if isinstance(culprit, Constant) and (meant := _respell(culprit, text, target)):
        return f"did you mean {quote(meant)}?"
    match culprit.type, target:
        case Type.STRING, Type.BOOL:
            return f"compare it with `==`, or test for it with {quote(f'has({text})')}"
        case Type.STRING, _ if isinstance(culprit, Constant) and target in _EXAMPLES:
            return f"write it without quotes, as in {_EXAMPLES[target]}"
        case Type.STRING, _ if target in _CONVERSIONS:
            advice = f"convert it: {quote(f'{_CONVERSIONS[target]}({text})')}"
            return (
                f"{advice}, or `version(...)`"
                if Type.VERSION in wanted and len(wanted) > 1
                else advice
            )
        case Type.BOOL, Type.NUMBER:
            return "write `(if condition then 1 else 0)`"
        case Type.VERSION, Type.NUMBER:
            return 'compare it, as in `>= version("1.2")`, or rank by it with `prefer`'
        case _, Type.BOOL:
            return "compare it with `==`, `<` or `>`"
        case Type.NUMBER, (Type.BYTES | Type.DURATION):
            unit = "1Gi" if target is Type.BYTES else "1s"
            return f"give it a unit, as in `x * {unit}`, or divide the other side by `{unit}`"
        case Type.NUMBER, Type.STRING:
            return "read the string as a number with `number(...)`"
    return None


def _respell(literal: Constant, text: str, target: Type) -> str | None:
    is_number = literal.type is Type.NUMBER
    match target:
        case Type.BYTES if is_number and Fraction(literal.value) >= _SURELY_BYTES:
            return f'bytes("{text}")'
        case Type.BYTES if is_number:
            return f"{text[:-1]}Mi" if text.endswith("m") else f"{text}Gi"
        case Type.DURATION if is_number:
            return f"{text[:-1]}min" if text.endswith("m") else f"{text}s"
        case Type.DURATION if text.endswith("M"):
            return f"{text[:-1]}min"
        case Type.VERSION if is_number:
            return f'version("{text}")'
        case Type.STRING if literal.type is not Type.STRING:
            return f'"{text}"'
        case Type.NUMBER if isinstance(literal.value, str):
            return literal.value if parse_number(literal.value) is not None else None
        case Type.BYTES | Type.DURATION if isinstance(literal.value, str):
            if (value := parse_number(literal.value)) is not None:
                number = replace(literal, type=Type.NUMBER, value=value)
                return _respell(number, literal.value, target)
            return None if parse_amount(literal.value, _UNITS[target]) is None else literal.value
        case Type.BOOL if literal.value in ("true", "false"):
            return str(literal.value)
    return None
