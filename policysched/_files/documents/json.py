"""JSON, one list entry at a time, so that a large list is never in memory as a whole.

A first pass notes where each entry starts and keeps no value. A second decodes them in turn.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from policysched._files.documents.document import MAX_DEPTH, TOO_DEEP, Document, is_deeper_than
from policysched._files.text import InputError, Source

T = TypeVar("T")

_SPACE = re.compile(r"[ \t\n\r]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_NEXT_DOCUMENT = re.compile(r"(?:\s|---|#.*)*+(.)")


class _Member(NamedTuple):
    key: str
    start: int  # of the value
    entries: list[int]  # if the value is an array: where each of its entries starts


def read_json(source: Source, split: bool) -> Iterator[Document]:
    """Each document; with `split`, the entries of its list come first and are left out of it."""
    text, line, line_start, counted = source.text, 1, 0, 0
    try:
        for start, value, wrapper in _values(text, split):
            if start < counted:  # a list's own fields follow its entries
                line -= text.count("\n", start, counted)
                line_start = text.rfind("\n", 0, start) + 1
            else:
                line += text.count("\n", counted, start)
                line_start = text.rfind("\n", counted, start) + 1 or line_start
            counted = start
            yield Document(value, source, line, start - line_start, wrapper)
    except json.JSONDecodeError as error:
        message = error.msg.removesuffix(" at").removesuffix(" starting")
        if error.msg.startswith("Illegal trailing comma"):  # from Python 3.13, found at the comma
            bracket = _NEXT_DOCUMENT.match(text, error.pos + 1)
            error = json.JSONDecodeError("", text, bracket.start(1) if bracket else error.pos)
        if text.startswith(("]", "}"), error.pos) and text[: error.pos].rstrip().endswith(","):
            message = "remove the comma before this bracket"
        elif error.msg.startswith("Expecting"):
            message += source.lookalike_near(error.lineno)
        place = f"{source.name}:{error.lineno}:{error.colno}"
        raise InputError(f"{place}: invalid JSON: {message}") from None


def _values(text: str, split: bool) -> Iterator[tuple[int, Any, dict[str, Any] | None]]:
    """Where each value starts, the value, and for an entry the other fields of its list."""
    end = 0
    while found := _NEXT_DOCUMENT.match(text, end):
        start = found.start(1)
        if split and found[1] == "[":
            entries, end = _contents(text, start, "]", _skip)
            yield from ((at, _decode(text, at)[0], {}) for at in entries)
        elif split and found[1] == "{":
            members, end = _contents(text, start, "}", _skip_member)
            fields: dict[str, Any] = {}
            entries = []
            for key, at, starts in members:
                if key in fields:
                    raise json.JSONDecodeError(f'the key "{key}" appears twice', text, at)
                if key == "items" and starts:
                    fields[key], entries = [], starts
                else:
                    fields[key], _ = _decode(text, at)
            yield from ((at, _decode(text, at)[0], fields) for at in entries)
            yield start, fields, None
        else:
            value, end = _decode(text, start)
            yield start, value, None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f'the key "{key}" appears twice in the value that starts here')
    return mapping


_KEEPING = json.JSONDecoder(object_pairs_hook=_without_repeats)
_DISCARDING = json.JSONDecoder(object_pairs_hook=len)


def _skip(text: str, start: int) -> tuple[int, int]:
    """Where a value starts and ends."""
    return start, _parse(_DISCARDING, text, start)[1]


def _skip_member(text: str, start: int) -> tuple[_Member, int]:
    if not text.startswith('"', start):
        raise json.JSONDecodeError("Expecting property name enclosed in double quotes", text, start)
    key, end = _parse(_DISCARDING, text, start)
    at = _past_delimiter(":", text, end)
    if text.startswith("[", at):
        entries, end = _contents(text, at, "]", _skip)
        return _Member(key, at, entries), end
    return _Member(key, at, []), _skip(text, at)[1]


def _contents(
    text: str, start: int, closer: str, read: Callable[[str, int], tuple[T, int]]
) -> tuple[list[T], int]:
    """What `read` makes of each part of the array or object at `start`, and where it ends."""
    parts: list[T] = []
    at = _past_space(text, start + 1)
    while not text.startswith(closer, at):
        part, end = read(text, _past_delimiter(",", text, at) if parts else at)
        parts.append(part)
        at = _past_space(text, end)
    return parts, at + 1


def _past_delimiter(delimiter: str, text: str, start: int) -> int:
    at = _past_space(text, start)
    if not text.startswith(delimiter, at):
        raise json.JSONDecodeError(f"Expecting '{delimiter}' delimiter", text, at)
    return _past_space(text, at + 1)


def _past_space(text: str, start: int) -> int:
    found = _SPACE.match(text, start)
    return found.end() if found else start


def _decode(text: str, start: int) -> tuple[Any, int]:
    value, end = _parse(_KEEPING, text, start)
    brackets = sum(text.count(opener, start, end) for opener in "[{")
    if brackets > MAX_DEPTH and is_deeper_than(MAX_DEPTH, value):
        raise json.JSONDecodeError(TOO_DEEP, text, start)
    try:
        if _SURROGATE.search(text, start, end):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        problem = "the value that starts here has half of a \\u pair"
        raise json.JSONDecodeError(problem, text, start) from None
    return value, end


def _parse(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError:
        raise
    except (ValueError, RecursionError) as error:
        problem = TOO_DEEP if isinstance(error, RecursionError) else str(error)
        raise json.JSONDecodeError(problem, text, start) from None
