"""JSON, one list entry at a time, so that a large list is never in memory as a whole."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from policysched._files.document import MAX_DEPTH, TOO_DEEP, Document
from policysched._files.errors import InputError
from policysched._files.text import Source

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SPACE = re.compile(r"\s*")
_BETWEEN_DOCUMENTS = re.compile(r"(?:\s|---|#.*)*")


def read_json(source: Source, split: bool) -> Iterator[Document]:
    """Each document; with `split`, the entries of its list come first and are left out of it."""
    try:
        yield from _Reader(source).documents(split)
    except json.JSONDecodeError as error:
        message = error.msg.removesuffix(" at").removesuffix(" starting")
        if error.doc[error.pos : error.pos + 1] in tuple("\u201c\u201d\u2018\u2019"):
            message = "replace the curly quotes with straight ones"
        elif error.doc.startswith(("]", "}"), error.pos) and _follows_comma(error):
            message = "remove the comma before this bracket"
        place = f"{source.name}:{error.lineno}:{error.colno}"
        raise InputError(f"{place}: invalid JSON: {message}") from None


def _follows_comma(error: json.JSONDecodeError) -> bool:
    return error.doc[: error.pos].rstrip().endswith(",")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f'the key "{key}" appears twice in the value that starts here')
    return mapping


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._text = source.text
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
        self._at = 0
        self._counted = 0
        self._line = 1
        self._line_start = 0

    def documents(self, split: bool) -> Iterator[Document]:
        while self._skip(_BETWEEN_DOCUMENTS):
            line, column = self._position()
            if split and self._take("["):
                yield from self._items({})
            elif split and self._take("{"):
                mapping: dict[str, Any] = {}
                for _ in self._entries("}"):
                    yield from self._member(mapping)
                yield Document(mapping, self._source, line, column)
            else:
                yield Document(self._value(), self._source, line, column)

    def _member(self, mapping: dict[str, Any]) -> Iterator[Document]:
        if self._skip(_SPACE) != '"':
            raise self._error("Expecting a key in double quotes")
        if (key := self._value()) in mapping:
            raise self._error(f'the key "{key}" appears twice')
        if not self._take(":"):
            raise self._error("Expecting ':' delimiter")
        if key == "items" and self._take("["):
            mapping[key] = []
            yield from self._items(mapping)
        else:
            mapping[key] = self._value()

    def _items(self, wrapper: dict[str, Any]) -> Iterator[Document]:
        for _ in self._entries("]"):
            self._skip(_SPACE)
            line, column = self._position()
            yield Document(self._value(), self._source, line, column, wrapper)

    def _entries(self, closer: str) -> Iterator[None]:
        if self._take(closer):
            return
        yield
        while not self._take(closer):
            if not self._take(","):
                raise self._error(f"Expecting ',' or '{closer}'")
            yield

    def _value(self) -> Any:
        self._skip(_SPACE)
        try:
            value, end = self._decoder.raw_decode(self._text, self._at)
            if _SURROGATE.search(self._text, self._at, end):
                json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise self._error("the value that starts here has half of a \\u pair") from None
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            raise self._error(str(error)) from None
        except RecursionError:
            raise self._error(TOO_DEEP) from None
        brackets = sum(self._text.count(opener, self._at, end) for opener in "[{")
        if brackets > MAX_DEPTH and _is_too_deep([value]):
            raise self._error(TOO_DEEP)
        self._at = end
        return value

    def _skip(self, pattern: re.Pattern[str]) -> str:
        """Move past the pattern, and return the next character if there is one."""
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return self._text[self._at : self._at + 1]

    def _take(self, character: str) -> bool:
        found = self._skip(_SPACE) == character
        self._at += found
        return found

    def _position(self) -> tuple[int, int]:
        if lines := self._text.count("\n", self._counted, self._at):
            self._line += lines
            self._line_start = self._text.rindex("\n", 0, self._at) + 1
        self._counted = self._at
        return self._line, self._at - self._line_start

    def _error(self, message: str) -> json.JSONDecodeError:
        return json.JSONDecodeError(message, self._text, self._at)
