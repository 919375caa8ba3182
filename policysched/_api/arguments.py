"""The small syntaxes that the API's arguments share with flags. Each parser raises `ValueError`."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from policysched._files import InputError

if TYPE_CHECKING:
    from policysched._engine import Settings
    from policysched._model import Operator, Requirement, Selector

Given = TypeVar("Given")
Parsed = TypeVar("Parsed")

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = rf"(?:{_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?"
_TERM = re.compile(
    rf"!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    r"(?:\s*(?P<sign>==|!=|=|>|<)\s*(?P<value>\S*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_OPERATORS: "dict[str, Operator]" = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


def parsed(name: str, given: Given, parse: Callable[[Given], Parsed]) -> Parsed:
    """Blames a parser's error on the argument or flag of that name."""
    try:
        return parse(given)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def settings(
    names: str | Iterable[str] = (), node_selector: str = "", gpu_drivers: str | Iterable[str] = ()
) -> "Settings":
    """From the arguments `scheduler_names`, `node_selector` and `gpu_drivers`."""
    from policysched._engine import Settings

    return Settings(
        scheduler_names=parsed("scheduler_names", _listed(names), scheduler_names) or None,
        node_selector=parsed("node_selector", node_selector, label_selector),
        gpu_drivers=parsed("gpu_drivers", _listed(gpu_drivers), driver_names),
    )


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def scheduler_names(names: Sequence[str]) -> frozenset[str]:
    for name in names:
        if not name or re.search(r"[\s,]", name):
            raise ValueError(
                f'"{name}" is not one name; repeat the flag or the list entry for each'
            )
    return frozenset(names)


def driver_names(names: Sequence[str]) -> frozenset[str]:
    for name in names:
        if not re.fullmatch(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*", name, re.IGNORECASE):
            raise ValueError(f'"{name}" is not the name of one driver, such as gpu.example.com')
    return frozenset(names)


def label_selector(text: str) -> "Selector | None":
    """As kubectl's `--selector`. None, for blank text, selects everything."""
    from policysched._model import Selector

    if not text.strip():
        return None
    return Selector(tuple(_requirement(term.strip()) for term in re.split(r",(?![^()]*\))", text)))


def _requirement(term: str) -> "Requirement":
    from policysched._model import Requirement

    if not (match := _TERM.fullmatch(term)):
        raise ValueError(
            f'"{term}" is not one of KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B),'
            " KEY notin (A,B), KEY>N and KEY<N"
        )
    if match["absent"]:
        return Requirement(match["absent"], "DoesNotExist")
    if not (operator := match["sign"] or match["word"]):
        return Requirement(match["key"], "Exists")
    values = [match["value"]] if match["sign"] else match["values"].split(",")
    requirement = Requirement(match["key"], _OPERATORS[operator], tuple(map(str.strip, values)))
    if not requirement.well_formed:
        wanted = "a whole number" if operator in "<>" else "a label value"
        raise ValueError(f'"{term}" has a value that is not {wanted}')
    return requirement
