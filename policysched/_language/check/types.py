"""The types that each operator and function takes and gives, and advice on a wrong one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from operator import or_

from policysched._language import limits
from policysched._language.checked import (
    NUMERIC,
    Apply,
    Constant,
    Expr,
    Field,
    If,
    ListOf,
    Reads,
    TableOf,
    Type,
    is_list,
)
from policysched._language.diagnostics import Advice, ErrorCode, either, quote, suggest
from policysched._language.source import Span
from policysched._language.values import BYTE_UNITS, DURATION_UNITS, parse_amount, parse_number

_ANY = tuple(Type)
_BOOL, _STRING = (Type.BOOL,), (Type.STRING,)

_CONVERSIONS = {
    Type.NUMBER: "number",
    Type.BYTES: "bytes",
    Type.DURATION: "duration",
    Type.VERSION: "version",
}
_UNITS = {Type.BYTES: BYTE_UNITS, Type.DURATION: DURATION_UNITS}
_EXAMPLES = {Type.BYTES: "`512Mi` or `4G`", Type.DURATION: "`30s`, `90min` or `2h`"}
_SURELY_BYTES = 2**20  # nobody means this many Gi


class MismatchError(Exception):
    def __init__(
        self,
        culprit: Expr,
        message: str,
        wanted: Collection[Type] = (),
        advice: Advice | None = None,
        code: ErrorCode = ErrorCode.TYPE_MISMATCH,
    ) -> None:
        self.culprit, self.message, self.wanted = culprit, message, wanted
        self.advice, self.code = advice, code


@dataclass(frozen=True, slots=True)
class Signature:
    """All operands share one of the types in `takes`, which is also the result unless `gives`."""

    takes: tuple[Type, ...]
    gives: Type | None = None
    usage: str = ""  # of a function; `...` lets its last argument repeat
    doc: str = ""  # of a function


FUNCTIONS = {
    usage.partition("(")[0]: Signature(takes, gives, usage, doc)
    for usage, takes, gives, doc in (
        ("number(text)", _STRING, Type.NUMBER, 'The number in a string such as `"0.5"`.'),
        ("bytes(text)", _STRING, Type.BYTES, 'The bytes in a string such as `"4Gi"`.'),
        ("duration(text)", _STRING, Type.DURATION, 'The duration in a string such as `"1h30m"`.'),
        ("version(text)", _STRING, Type.VERSION, 'The version in a string such as `"v1.34.3"`.'),
        ("age(instant)", _STRING, Type.DURATION, "The time since an RFC 3339 instant."),
        ("string(x)", _ANY, Type.STRING, "A value as text."),
        ("has(x)", _ANY, Type.BOOL, "Whether `x` is there, and not missing."),
        ('matches(text, "glob*")', _STRING, Type.BOOL, "Whether all the text fits the pattern."),
        ("clamp(x, low, high)", NUMERIC, None, "The value nearest to `x` from `low` to `high`."),
        ("min(a, b, ...)", NUMERIC, None, "The least of the values."),
        ("max(a, b, ...)", NUMERIC, None, "The greatest of the values."),
        ("abs(x)", NUMERIC, None, "`x` without its sign."),
        ("floor(x)", NUMERIC, None, "`x` rounded down to whole numbers, bytes or seconds."),
        ("ceil(x)", NUMERIC, None, "`x` rounded up to whole numbers, bytes or seconds."),
    )
}
_SIGNATURES = {
    **FUNCTIONS,
    **dict.fromkeys(("and", "or", "not"), Signature(_BOOL)),
    **dict.fromkeys(("==", "!="), Signature(_ANY, Type.BOOL)),
    **dict.fromkeys(("<", "<=", ">", ">="), Signature((*NUMERIC, Type.VERSION), Type.BOOL)),
    "+": Signature((*NUMERIC, Type.STRING)),
    "-": Signature(NUMERIC),
    "%": Signature(NUMERIC),
    "??": Signature(_ANY),
}


def describe(type_: Type) -> str:
    return "bytes" if type_ is Type.BYTES else f"a {type_.value}"


def reads_of(*parts: Expr | None) -> Reads:
    return reduce(or_, (part.reads for part in parts if part), Reads.NOTHING)


def require(expr: Expr, types: Collection[Type], user: str) -> None:
    if is_list(expr):
        advice = "a list is only for the right side of `in` or `not in`"
        raise MismatchError(expr, f"{user} cannot take a list", advice=advice)
    if isinstance(expr, TableOf):
        advice = "look a key up with `table[key]`, or test for one with `key in table`"
        raise MismatchError(expr, f"{user} cannot take a table", advice=advice)
    if expr.type not in types:
        wanted = either(map(describe, types))
        raise MismatchError(expr, f"{user} takes {wanted}, not {describe(expr.type)}", types)


def apply(name: str, operands: Sequence[Expr], span: Span) -> Expr:
    user = quote(name)
    if name in ("in", "not in"):
        operands, result = _membership(*operands, user=user), Type.BOOL
    elif name in ("*", "/"):
        operands, result = _scaling(name, *operands)
    else:
        signature = _SIGNATURES[name]
        for operand in operands:
            require(operand, _ANY, user)
        if name == "+" and any(map(_is_wording, operands)):
            _require_text(operands)
        if len(signature.takes) > 1 and any(each.type in signature.takes for each in operands):
            operands = _unify(operands, user, signature.takes)
        for operand in operands:
            require(operand, signature.takes, user)
        result = signature.gives or operands[0].type
    match name, operands[-1]:
        case "matches", Constant(str(glob)) if len(glob) > limits.GLOB_CHARACTERS:
            message = f"a pattern holds at most {limits.GLOB_CHARACTERS} characters"
            raise MismatchError(operands[-1], message, code=ErrorCode.LIMIT_EXCEEDED)
        case (("+" | "-"), operand) if len(operands) == 1:
            require(operand, NUMERIC, f"the sign {user}")
            if name == "+":
                return operand
            name = "neg"
    reads = reads_of(*operands) | (Reads.CLOCK if name == "age" else Reads.NOTHING)
    return Apply(name, tuple(operands), type=result, reads=reads, span=span)


def make_list(items: Sequence[Expr], span: Span, user: str = "a list") -> ListOf:
    for item in items:
        require(item, _ANY, user)
    items = _unify(items, user) if items else ()
    type_ = items[0].type if items else Type.STRING
    return ListOf(tuple(items), type=type_, reads=reads_of(*items), span=span)


def make_if(parts: Sequence[Expr], span: Span) -> Expr:
    condition, then, otherwise = parts
    require(condition, _BOOL, "`if`")
    for branch in (then, otherwise):
        if not is_list(branch):
            require(branch, _ANY, "`if`")
    if is_list(then) != is_list(otherwise):
        raise MismatchError(otherwise, "one branch of this `if` is a list and the other is not")
    then, otherwise = _unify((then, otherwise), "`if`")
    return If(condition, then, otherwise, type=then.type, reads=reads_of(*parts), span=span)


def _is_wording(expr: Expr) -> bool:
    """Whether it is surely meant as text, and is no amount in quotes."""
    match expr:
        case Constant(str(text)):
            return not text.lstrip("+-.")[:1].isdigit()
        case Apply("+" | "string"):
            return expr.type is Type.STRING
    return False


def _require_text(operands: Sequence[Expr]) -> None:
    for each in operands:
        if each.type is not Type.STRING:
            message = f"`+` cannot mix a string with {describe(each.type)}"
            raise MismatchError(each, message, advice="make text of it with `string(...)`")


def _membership(item: Expr, items: Expr, *, user: str) -> Sequence[Expr]:
    require(item, _ANY, f"the left side of {user}")
    if not is_list(items):
        advice = 'write a list such as `["a", "b"]`, or search a string with `matches(s, "*a*")`'
        message = f"{user} takes a list on its right, not {describe(items.type)}"
        raise MismatchError(items, message, advice=advice)
    return _unify((item, items), user)


def _scaling(name: str, left: Expr, right: Expr) -> tuple[Sequence[Expr], Type]:
    require(left, NUMERIC, quote(name))
    require(right, NUMERIC, quote(name))
    if right.type is Type.NUMBER:
        return (left, right), left.type
    if name == "*" and left.type is Type.NUMBER:
        return (left, right), right.type
    if name == "/" and (dividend := _as_type(left, right.type)):
        return (dividend, right), Type.NUMBER
    verb = "multiply" if name == "*" else "divide"
    unit = "1Gi" if right.type is Type.BYTES else "1s"
    raise MismatchError(
        right,
        f"cannot {verb} {describe(left.type)} by {describe(right.type)}",
        advice=f"divide it by a unit to get a number, as in `(x / {unit})`",
    )


def _unify(operands: Sequence[Expr], user: str, takes: Collection[Type] = _ANY) -> Sequence[Expr]:
    """Gives all operands one type. If none fits, the error points at a string or literal."""

    def confidence(expr: Expr) -> tuple[bool, ...]:
        is_empty = isinstance(expr, ListOf) and not expr.items
        return (
            not is_empty and expr.type in takes,
            expr.type in (Type.BYTES, Type.DURATION, Type.VERSION),
            expr.reads != Reads.NOTHING,
            expr.type is not Type.STRING,
        )

    types = [expr.type for expr in sorted(operands, key=confidence, reverse=True)]
    for type_ in dict.fromkeys(types):
        fitted = [fit for expr in operands if (fit := _as_type(expr, type_))]
        if len(fitted) == len(operands):
            return fitted
    culprit = next(expr for expr in operands if _as_type(expr, types[0]) is None)
    message = f"{user} cannot mix {describe(types[0])} with {describe(culprit.type)}"
    if isinstance(culprit, Constant) and type(culprit.value) is bool:  # `"true"` would not do
        statuses = (e for e in operands if isinstance(e, Field) and e.path == "node.conditions")
        if any(statuses):
            raise MismatchError(culprit, message, advice=suggest(f'"{culprit.value}"'))
    if user == "`+`" and (types[0], culprit.type) == (Type.STRING, Type.NUMBER):
        # `label + 1` is meant as a sum, which `label + "1"` is not.
        text = next(expr for expr in operands if expr.type is Type.STRING)
        raise MismatchError(text, message, (Type.NUMBER,))
    raise MismatchError(culprit, message, types[:1])


def _as_type(expr: Expr, type_: Type) -> Expr | None:
    """A plain zero fits every numeric type, and an empty list fits every type."""
    if expr.type is type_:
        return expr
    match expr:
        case Constant(Fraction(numerator=0), type=Type.NUMBER) if type_ in NUMERIC:
            return replace(expr, type=type_)
        case Apply("neg", (operand,)) if fitted := _as_type(operand, type_):
            return replace(expr, arguments=(fitted,), type=type_)
        case ListOf(items):
            fits = tuple(fit for item in items if (fit := _as_type(item, type_)))
            return replace(expr, items=fits, type=type_) if len(fits) == len(items) else None
        case If(_, then, otherwise):
            first, second = _as_type(then, type_), _as_type(otherwise, type_)
            if first and second:
                return replace(expr, then=first, otherwise=second, type=type_)
    return None


def advise(culprit: Expr, text: str, wanted: Collection[Type]) -> Advice | None:
    """Suggests a correction. `text` is the wrong expression as it was written."""
    if not wanted:
        return None
    target = next(iter(wanted))
    if isinstance(culprit, ListOf):
        return "give the list's items the type of the value on the left"
    if isinstance(culprit, Constant) and (meant := _respell(culprit, text, target)):
        return suggest(meant, span=culprit.span)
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
            return "convert one side, with `number(...)` or `string(...)`"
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
