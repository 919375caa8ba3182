"""YAML, from libyaml's events to the values that JSON has.

PyYAML's own loaders hold a whole document as nodes (forty times its size), put no limit on depth
or on what aliases and merges expand to, and let a repeated key win silently.
"""

from collections.abc import Collection, Iterator
from typing import Any

import yaml

from policysched._files.documents.document import MAX_DEPTH, TOO_DEEP, Document, is_deeper_than
from policysched._files.text import InputError, Source

MAX_ALIASED_VALUES = 2_000_000

_CHARACTERS_PER_VALUE = 64  # a long text counts as many values, since its copies take as much room
_LONGEST_NUMBER = 64
_TAG = "tag:yaml.org,2002:"
_NULL = _TAG + "null"
_TYPED = {_TAG + "bool", _TAG + "int", _TAG + "float"}  # a timestamp stays text, as in JSON
_MAYBE_TYPED = frozenset(yaml.CSafeLoader.yaml_implicit_resolvers)


def read_yaml(source: Source, text_keys: Collection[str], split: bool) -> Iterator[Document]:
    """Each document; with `split`, the entries of its list come first and are left out of it."""
    try:
        yield from _Reader(source, text_keys).documents(split)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except yaml.reader.ReaderError as error:
        line = source.text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"{source.name}:{line}: invalid YAML: {error.reason}") from None


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> InputError:
    mark = error.problem_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may meet its limit first
        return InputError(f"{source.name}:{line + 1}: {TOO_DEEP}")
    message = f"{source.name}:{line + 1}: invalid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != line:
        message += f" {error.context} that starts on line {error.context_mark.line + 1}"
    if "cannot start any token" in message:
        message += f", at {source.line(line + 1)[column : column + 20]!r}"
    return InputError(message + source.lookalike_near(line + 1))


class _Reader:
    def __init__(self, source: Source, text_keys: Collection[str]) -> None:
        self._source = source
        self._text_keys = {each for each in text_keys if "." not in each}
        self._text_fields = {tuple(each.split(".")) for each in text_keys if "." in each}
        self._loader: Any = yaml.CSafeLoader(source.text)
        self._next = self._loader.get_event
        self._anchors: dict[str, tuple[Any, int]] = {}  # each value, and how many it holds
        self._values = 0
        self._aliased = 0

    def documents(self, split: bool) -> Iterator[Document]:
        while (event := self._next()) is not None:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            self._anchors.clear()
            root = self._next()
            if split and isinstance(root, yaml.SequenceStartEvent):
                yield from self._items({})
                continue
            if split and isinstance(root, yaml.MappingStartEvent):
                value: Any = {}
                for key, first in self._entries(value, 0, False):
                    if key == "items" and isinstance(first, yaml.SequenceStartEvent):
                        value[key] = []
                        yield from self._items(value)
                    else:
                        value[key] = self._value(first, 1, key in self._text_keys)
            else:
                value = self._value(root, 0, False)
            if value is not None:
                yield self._document(value, root, None)

    def _items(self, wrapper: dict[str, Any]) -> Iterator[Document]:
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            yield self._document(self._value(event, 2, False), event, wrapper)

    def _document(self, value: Any, event: Any, wrapper: dict[str, Any] | None) -> Document:
        mark = event.start_mark
        return Document(value, self._source, mark.line + 1, mark.column, wrapper)

    def _value(self, event: Any, depth: int, as_text: bool, under: str = "") -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if (anchor := event.anchor) is not None:
            event.anchor, before = None, self._values
            value = self._value(event, depth, as_text, under)
            self._anchors[anchor] = (value, self._values - before)
            return value
        self._values += 1
        if kind is yaml.ScalarEvent:
            self._values += len(event.value) // _CHARACTERS_PER_VALUE
            return self._scalar(event, as_text)
        if depth >= MAX_DEPTH:
            raise self._error(event, TOO_DEEP)
        if kind is yaml.SequenceStartEvent:
            entries = []
            while type(first := self._next()) is not yaml.SequenceEndEvent:
                is_text = as_text and type(first) is yaml.ScalarEvent
                entries.append(self._value(first, depth + 1, is_text, under))
            return entries
        mapping: dict[str, Any] = {}
        for key, first in self._entries(mapping, depth, as_text):
            is_text = (
                key in self._text_keys
                or (as_text and type(first) is yaml.ScalarEvent)
                or (under, key) in self._text_fields
            )
            mapping[key] = self._value(first, depth + 1, is_text, key)
        return mapping

    def _entries(
        self, mapping: dict[str, Any], depth: int, as_text: bool
    ) -> Iterator[tuple[str, Any]]:
        """Each key and the first event of its value, which the caller puts in `mapping`."""
        merged: list[Any] = []
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is yaml.ScalarEvent and event.anchor is None:
                key = event.value
                self._values += len(key) // _CHARACTERS_PER_VALUE
            elif not isinstance(key := self._value(event, depth + 1, True), str):
                raise self._error(event, "a key must be text; is this an unrendered template?")
            if key in mapping:
                raise self._error(
                    event, f'the key "{key}" appears twice; is a "---" or a "-" missing above it?'
                )
            if key == "<<":
                others = self._value(self._next(), depth, as_text)
                merged += others if isinstance(others, list) else [others]
                if not all(isinstance(other, dict) for other in merged):
                    raise self._error(event, '"<<" merges mappings only')
            else:
                yield key, self._next()
        for other in merged:
            mapping.update({key: other[key] for key in other if key not in mapping})

    def _scalar(self, event: Any, as_text: bool) -> Any:
        text, tag = event.value, event.tag
        if tag is None and event.implicit[0] and text[:1] in _MAYBE_TYPED:
            tag = self._loader.resolve(yaml.ScalarNode, text, event.implicit)
        if tag == _NULL:
            return None
        if as_text or tag not in _TYPED or len(text) > _LONGEST_NUMBER:
            return text
        try:
            return self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, text))
        except (ValueError, LookupError, OverflowError):
            raise self._error(event, f'"{text[:40]}" is no {tag.removeprefix(_TAG)}') from None

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias *{event.anchor} has no complete anchor before it")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._error(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        if is_deeper_than(MAX_DEPTH - depth, value):
            raise self._error(event, TOO_DEEP)
        return value

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._source.name}:{event.start_mark.line + 1}: {message}")
