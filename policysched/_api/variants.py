"""The bundles that `replay` plays for `vary`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from policysched._api.policy import bundle_of
from policysched._files import InputError

if TYPE_CHECKING:
    from policysched._compiler import Bundle

MOST_COMBINATIONS = 100

Vary = Mapping[str, Iterable[str | float | bool]]

_PIECE = re.compile(r'"(?:[^"\\]|\\.)*"|.', re.DOTALL)


def varied(flags: Sequence[str]) -> dict[str, list[str]]:
    """From texts such as `research.weight=1,2`."""
    found: dict[str, list[str]] = {}
    for flag in flags:
        name, equals, values = map(str.strip, flag.partition("="))
        if not (name and equals):
            raise ValueError(f'"{flag}" is not NAME=V1,V2,...')
        if name in found:
            raise ValueError(f"{name} is given twice; list all its values once")
        found[name] = _split(values)
    return found


def variants_of(bundle: Bundle, vary: Vary) -> list[tuple[dict[str, str], Bundle]]:
    """Every combination, with the last name changing fastest."""
    from policysched._language import Variation

    if not vary:
        return []
    choices = {name: _texts(name, values) for name, values in vary.items()}
    if (total := math.prod(map(len, choices.values()))) > MOST_COMBINATIONS:
        raise InputError(
            f"cannot vary {' and '.join(choices)}: that makes {total:,} combinations, "
            f"and the most is {MOST_COMBINATIONS}"
        )
    variation, found = Variation(bundle.sources), []
    for combination in itertools.product(*choices.values()):
        values = dict(zip(choices, combination, strict=True))
        try:
            found.append((values, bundle_of(variation.sources(values))))
        except ValueError as error:
            given = ", ".join(f"{name}={value}" for name, value in values.items())
            raise InputError(f"cannot vary {given}: {error}") from None
    return found


def _texts(name: str, values: Iterable[str | float | bool]) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"cannot vary {name}: {values!r} is not a list of values")
    few = itertools.islice(values, 100 * MOST_COMBINATIONS)
    texts = [str(each).lower() if isinstance(each, bool) else str(each).strip() for each in few]
    if not (texts and all(texts)):
        raise InputError(f"cannot vary {name}: a value is missing")
    return list(dict.fromkeys(texts))


def _split(text: str) -> list[str]:
    """At the commas that are in no string and no brackets."""
    values, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    return values
