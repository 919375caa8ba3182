"""Checks a manifest's fields, and gives a tidy copy or an error that names the field and its line.

msgspec and jsonschema only accept or refuse. This also converts what people type (a null, an
unquoted label, 7.0), and lets an unknown field pass with a warning.
"""

import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

from policysched._files import CURLY_QUOTES, Document, InputError, format_path
from policysched._manifests.fields.shapes import ANY_OBJECT, SHAPES, TEMPLATE, TEXT_KEYS
from policysched._manifests.fields.validation import Path, refusals
from policysched._manifests.fields.workloads import CUSTOM_SHAPES
from policysched._model import Fields, Leaf, ListOf, MapOf, Shape
from policysched._quantity import QuantityError, parse_quantity

_INTEGER = re.compile(r"([-+]?[0-9]{1,18})(?:\.0+)?")
_COLLECTIONS: dict[type, str] = {dict: "a mapping", list: "a list"}
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def check_fields(
    document: Document, stored: bool, warn: Callable[[str, str], None], *, in_test: bool
) -> dict[str, Any]:
    """The object without nulls and unread fields, and with text where text is meant.

    A `stored` object came from an API server, which may be newer than we are, so an unknown
    field in it earns a warning, never an error. `in_test` is for a policy test's object, which may
    leave out what only the API server would miss, such as the limit beside a request for GPUs.
    """
    checker = _Checker(document, stored, warn)
    body = checker.run()
    found = () if stored else refusals(document.value["kind"], body, checker.templates)
    for path, cause, only_form, is_fatal in found:
        problem = f"{format_path(path)} {cause}; the API server would refuse it"
        if is_fatal:
            raise document.error(f"{describe(document)}: {problem}", path)
        if not (only_form and in_test):
            warn(f"{document.place(path)}: {describe(document)}", problem)
    return body


class _Checker:
    def __init__(self, document: Document, stored: bool, warn: Callable[[str, str], None]) -> None:
        self.templates: dict[Path, dict[str, Any]] = {}  # of pods, wherever they are
        self._document = document
        self._stored = stored
        self._warn = warn
        kind, group = document.value["kind"], str(document.value.get("apiVersion")).split("/")[0]
        self._root = CUSTOM_SHAPES.get(f"{kind}.{group}") or SHAPES.get(kind, ANY_OBJECT)

    def run(self) -> dict[str, Any]:
        body: dict[str, Any] = self._value(self._document.value, self._root, ())
        body.get("metadata", {}).get("annotations", {}).pop(_LAST_APPLIED, None)
        return body

    def _value(self, value: Any, shape: Shape, path: Path) -> Any:
        if isinstance(shape, Leaf):
            return self._leaf(value, shape, path)
        if isinstance(shape, tuple):
            if value != "" and self._leaf(value, Leaf.TEXT, path) not in shape:
                raise self._wrong(value, "one of " + ", ".join(shape), path)
            return value
        if isinstance(shape, ListOf):
            if not isinstance(value, list):
                raise self._wrong(value, 'a list, with "- " before each entry', path)
            return [
                self._value(entry, shape.entry, (*path, index))
                for index, entry in enumerate(value)
                if entry is not None
            ]
        if not isinstance(value, dict):
            raise self._wrong(value, 'a mapping of "key: value" pairs', path)
        if isinstance(shape, MapOf):
            return self._map(value, shape.entry, path)
        tidy = {}
        for key, entry in value.items():
            field = shape.known.get(key) or self._unknown(shape, key, path)
            if entry is not None and field is not Leaf.UNREAD:
                tidy[key] = self._value(entry, field, (*path, key))
        if shape is TEMPLATE:
            self.templates[path] = tidy
        return tidy

    def _map(self, mapping: dict[str, Any], shape: Shape, path: Path) -> dict[str, Any]:
        tidy = {}
        for key, entry in mapping.items():
            refuse_curly_quotes(self._document, key, (*path, key))
            if entry is not None:
                tidy[key] = self._value(entry, shape, (*path, key))
            elif shape in (Leaf.TEXT, Leaf.PROSE):
                tidy[key] = ""
            elif shape is Leaf.QUANTITY:  # as in the API server, so no limit stands in for it
                tidy[key] = "0"
        return tidy

    def _leaf(self, value: Any, leaf: Leaf, path: Path) -> Any:
        if leaf is Leaf.ANY:
            return self._anything(value, path)
        if isinstance(value, dict | list):
            raise self._wrong(value, leaf.value, path)
        text = value if isinstance(value, str) else json.dumps(value)
        if leaf is Leaf.PROSE:
            return text
        refuse_curly_quotes(self._document, text, path)
        match leaf:
            case Leaf.TEXT:
                return text
            case Leaf.QUANTITY:
                return self._quantity(text.strip(), path)
            case Leaf.BOOL if isinstance(value, bool):
                return value
            case Leaf.INTEGER | Leaf.COUNT if whole := _INTEGER.fullmatch(text):
                if leaf is Leaf.INTEGER or int(whole[1]) >= 0:
                    return int(whole[1])
            case Leaf.TIME if moment := parse_time(text):
                return format_time(moment)
        raise self._wrong(value, leaf.value, path)

    def _anything(self, value: Any, path: Path) -> Any:
        if isinstance(value, dict):
            return self._map(value, Leaf.ANY, path)
        if isinstance(value, list):
            return self._value(value, ListOf(Leaf.ANY), path)
        if isinstance(value, str):
            if path[-1] != "message":
                refuse_curly_quotes(self._document, value, path)
            return value
        return value if TEXT_KEYS.isdisjoint(path[-2:]) else json.dumps(value)

    def _quantity(self, text: str, path: Path) -> str:
        try:
            amount = parse_quantity(text)
        except QuantityError as error:
            raise self._error(f"{format_path(path)}: {error}", path) from None
        if amount < 0:
            raise self._wrong(text, "0 or more", path)
        return text

    def _unknown(self, shape: Fields, key: str, parent: Path) -> Leaf:
        if shape is ANY_OBJECT:
            return Leaf.ANY
        path = (*parent, key)
        refuse_curly_quotes(self._document, key, path)
        where = format_path(parent) or "the top level"
        hint = None if self._stored else self._hint(shape, key, parent)
        if hint is None and (shape.growing or self._stored):
            problem = f'"{key}" is not a field that policysched knows'
            self._warn(f"{self._document.place()}: {describe(self._document)}: {where}", problem)
            return Leaf.ANY
        hint = hint or "its fields are " + ", ".join(sorted(shape.known))
        raise self._error(f'{where} has no field "{key}"; {hint}', path)

    def _hint(self, shape: Fields, key: str, parent: Path) -> str | None:
        here = [step for step in parent if isinstance(step, str)]

        def distance(place: list[str]) -> int:
            shared = max(n for n in range(len(here) + 1) if place[:n] == here[:n])
            return len(place) + len(here) - 2 * shared

        by_lower_case = {name.lower(): name for name in shape.known}
        close = get_close_matches(key.lower(), by_lower_case, n=1, cutoff=0.8)
        places = list(_places_of(self._root, key, []))
        if places and not (close and distance(min(places, key=distance)) > 2):
            return f"it belongs at {format_path([*min(places, key=distance), key])}"
        return f'did you mean "{by_lower_case[close[0]]}"?' if close else None

    def _wrong(self, value: Any, wanted: str, path: Path) -> InputError:
        found = _COLLECTIONS.get(type(value)) or json.dumps(value)[:60]
        return self._error(f"{format_path(path)} is {found}, but must be {wanted}", path)

    def _error(self, message: str, path: Path) -> InputError:
        return self._document.error(f"{describe(self._document)}: {message}", path)


def _places_of(shape: Shape, key: str, path: list[str]) -> Iterator[list[str]]:
    """Every place in the shape that has a field of this name."""
    if isinstance(shape, ListOf):
        yield from _places_of(shape.entry, key, path)
    elif isinstance(shape, Fields):
        if key in shape.known:
            yield path
        for name, field in shape.known.items():
            yield from _places_of(field, key, [*path, name])


def refuse_curly_quotes(document: Document, text: str, path: Path) -> None:
    """YAML takes them for part of the text, so a selector would silently match nothing."""
    if text.startswith(CURLY_QUOTES) or text.endswith(CURLY_QUOTES):
        problem = f"{text} has curly quotes; replace them with straight ones"
        raise document.error(f"{describe(document)}: {problem}", path)


def describe(document: Document) -> str:
    metadata = document.value.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return f"{document.value['kind']} {name}" if name else str(document.value["kind"])


def parse_time(text: str) -> datetime | None:
    """An ISO 8601 time, in UTC unless it names a zone."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def format_time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
