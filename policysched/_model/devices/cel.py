"""Evaluates device selectors. The CEL library is loaded with the first one.

It has no opaque types, so a quantity or a version travels as a list that holds its tagged bytes
in a canonical form. `==` then compares their values, and `<` is refused, as it is in Kubernetes.
"""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, partial
from importlib import import_module
from typing import Any

from policysched._model.devices.slices import Traits
from policysched._quantity import INT64_MAX, parse_quantity

_SEMVER = re.compile(
    r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII
)
_LOOSE_SEMVER = re.compile(r"v?(\d+)(?:\.(\d+)(?:\.(\d+)([-+].*)?)?)?", re.ASCII)
_ABSENT_KEY = re.compile(r'Key not found in map : "?([^"]+)')
_MOST_ABSENT_DOMAINS = 8
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter|sortBy)\s*\(")
_TEXT = r"""(?:"[^"\\]*"|'[^'\\]*')"""
# A read of one named thing. If a selector reads `device` only so, nothing else can matter to it.
_PLAIN_READ = re.compile(
    r"\bdevice\.(?:driver|allowMultipleAllocations)\b"
    rf"|\bdevice\.(?:attributes|capacity)\[{_TEXT}\](?:\.\??\w+\b(?!\s*\()|\[\??{_TEXT}\])"
)
_MOST_ITERATIONS, _ITEMS_OF_A_LOOP = 10_000, 64  # the first is the library's own limit
_ORDERS_A_VALUE = re.compile(r"overload for '_[<>]=?_' applied to '.*list")

_Tagged = list[bytes]


class SelectorError(Exception):
    """Why a selector has no answer."""


class Selector:
    def __init__(self, expression: str) -> None:
        self.expression = expression
        self._is_plain = not re.search(r"\bdevice\b", _PLAIN_READ.sub("", expression))
        quoted = re.findall(rf"\[\??({_TEXT})\]", expression)
        self._words = frozenset([*re.findall(r"\w+", expression), *(e[1:-1] for e in quoted)])
        loops = len(_LOOP.findall(expression))
        self._may_read_any = loops > 0 and not self._is_plain
        iterations = min(_ITEMS_OF_A_LOOP**loops, _MOST_ITERATIONS)
        self.cost = iterations * (1 + len(expression) // 100)  # of one evaluation, at worst
        try:
            self._program = _environment().compile(expression)
        except ImportError as error:
            raise SelectorError(f"the CEL library cannot be loaded here: {error}") from None
        except RuntimeError as error:
            cause = _gist(str(error))
            if _ORDERS_A_VALUE.search(cause):
                cause = (
                    "compare quantities and versions with compareTo, isGreaterThan or isLessThan"
                )
            raise SelectorError(f"it does not compile: {cause}") from None

    def relevant(self, traits: Traits) -> object:
        """Equal for devices that it cannot tell apart, although their UUIDs differ."""
        if not self._is_plain:
            return traits
        named = (*traits.attributes.items(), *traits.capacities.items())
        read = [each for each in named if each[0].rpartition("/")[2] in self._words]
        return traits.driver, traits.is_shareable, self._list_read(traits), *read

    def _list_read(self, traits: Traits) -> str:
        for name in traits.lists:
            if self._may_read_any or name.rpartition("/")[2] in self._words:
                return name
        return ""

    def matches(self, traits: Traits) -> bool:
        if name := self._list_read(traits):
            raise SelectorError(f'its attribute "{name}" is a list, which is not supported')
        device = _as_variable(traits)
        for _ in range(_MOST_ABSENT_DOMAINS):
            try:
                value = self._program.eval(data={"device": device})
            except RuntimeError as error:
                raise SelectorError(_gist(str(error))) from None
            if isinstance(result := value.value(), bool):
                return result
            if value.type().name().lower() != "error":
                raise SelectorError("its result is not a bool")
            # In Kubernetes an unknown domain is an empty map, and only an unknown name an error.
            absent = _ABSENT_KEY.search(str(result))
            lacking = [
                e for e in ("attributes", "capacity") if absent and absent[1] not in device[e]
            ]
            if not (absent and lacking):
                break
            for each in lacking:  # if the key was a name, the same error comes again
                device[each][absent[1]] = {}
        raise SelectorError(_gist(str(result)))


def _as_variable(traits: Traits) -> dict[str, Any]:
    def by_domain(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
        domains: dict[str, dict[str, Any]] = {}
        for key, value in values.items():
            domain, _, name = key.rpartition("/")
            domains.setdefault(domain or traits.driver, {})[name] = value
        return domains

    attributes = {
        name: _version(str(value)) if kind == "version" and _SEMVER.fullmatch(str(value)) else value
        for name, (kind, value) in traits.attributes.items()
    }
    capacities = {k: _quantity(Fraction(v.value, 1000)) for k, v in traits.capacities.items()}
    return {
        "driver": traits.driver,
        "attributes": by_domain(attributes),
        "capacity": by_domain(capacities),
        "allowMultipleAllocations": traits.is_shareable,
    }


def _gist(message: str) -> str:
    first = message.strip().splitlines()[0]
    return re.sub(r"^(?:[A-Z_]+: |ERROR: |<input>:)+| \[[A-Z_]+\]$", "", first)[:200]


def _text(value: list[Any], tag: bytes) -> str:
    """Empty for a value of another type."""
    is_tagged = len(value) == 1 and isinstance(value[0], bytes | bytearray) and value[0][:1] == tag
    return str(value[0][1:].decode()) if is_tagged else ""


def _quantity(amount: Fraction) -> _Tagged:
    return [f"q{amount}".encode()]


def _amount(value: _Tagged | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if not (text := _text(value, b"q")):
        raise TypeError("it is not a quantity")
    return Fraction(text)


def _version(text: str, normalize: bool = False) -> _Tagged:
    if normalize and (loose := _LOOSE_SEMVER.fullmatch(text)):
        text = ".".join(str(int(each or 0)) for each in loose.groups()[:3]) + (loose[4] or "")
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text!r} is not a semantic version")
    return [b"v" + text.partition("+")[0].encode()]


def _parts(value: _Tagged) -> tuple[Any, ...]:
    """In the order of precedence: a pre-release comes before its release."""
    if not (found := _SEMVER.fullmatch(_text(value, b"v"))):
        raise TypeError("it is not a version")
    words = [(0, int(e), "") if e.isdecimal() else (1, 0, e) for e in (found[4] or "").split(".")]
    return *map(int, found.groups()[:3]), found[4] is None, words


def _compare(left: _Tagged, right: _Tagged) -> int:
    read: Callable[[_Tagged], Any] = _amount if _text(left, b"q") else _parts
    return int(read(left) > read(right)) - int(read(left) < read(right))


def _is_integer(value: _Tagged) -> bool:
    return _amount(value).denominator == 1 and abs(_amount(value)) <= INT64_MAX


def _as_integer(value: _Tagged) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return int(_amount(value))


def _parses(parse: Callable[..., object], *arguments: object) -> bool:
    try:
        parse(*arguments)
    except ValueError:
        return False
    return True


def _contains(items: list[Any], others: list[Any]) -> bool:
    return all(each in items for each in others)


def _functions() -> Iterator[tuple[str, str, Callable[..., object]]]:
    """Each name, with a dot if it is a method, and the types of its result and its parameters."""
    yield "quantity", "LIST STRING", lambda text: _quantity(parse_quantity(text))
    yield "isQuantity", "BOOL STRING", partial(_parses, parse_quantity)
    for parameters in ("STRING", "STRING BOOL"):
        yield "semver", f"LIST {parameters}", _version
        yield "isSemver", f"BOOL {parameters}", partial(_parses, _version)
    yield ".compareTo", "INT LIST LIST", _compare
    yield ".isGreaterThan", "BOOL LIST LIST", lambda left, right: _compare(left, right) > 0
    yield ".isLessThan", "BOOL LIST LIST", lambda left, right: _compare(left, right) < 0
    for other in ("LIST", "INT"):
        yield ".add", f"LIST LIST {other}", lambda a, b: _quantity(_amount(a) + _amount(b))
        yield ".sub", f"LIST LIST {other}", lambda a, b: _quantity(_amount(a) - _amount(b))
    for name in ("sign", ".sign"):
        yield name, "INT LIST", lambda value: _compare(value, [b"q0"])
    yield ".isInteger", "BOOL LIST", _is_integer
    yield ".asInteger", "INT LIST", _as_integer
    yield ".asApproximateFloat", "DOUBLE LIST", lambda value: float(_amount(value))
    for index, name in enumerate((".major", ".minor", ".patch")):
        yield name, "INT LIST", lambda value, at=index: _parts(value)[at]
    yield "sets.contains", "BOOL LIST LIST", _contains
    yield "sets.equivalent", "BOOL LIST LIST", lambda a, b: _contains(a, b) and _contains(b, a)
    yield "sets.intersects", "BOOL LIST LIST", lambda a, b: any(each in a for each in b)


@cache
def _environment() -> Any:
    cel = import_module("cel_expr_python.cel")
    overloads: dict[str, list[Any]] = {}
    for name, types, function in _functions():
        result, *parameters = (getattr(cel.Type, each) for each in types.split())
        overload = cel.Overload(f"{name} {types}", result, parameters, name[0] == ".", function)
        overloads.setdefault(name.removeprefix("."), []).append(overload)
    extensions = [
        getattr(import_module(f"cel_expr_python.ext.ext_{each}"), f"Ext{each.capitalize()}")()
        for each in ("bindings", "optional", "strings", "lists")
    ]
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=extensions,
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
