"""One value read from a YAML or JSON file, and where it stood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from policysched._files.text import InputError, Source

MAX_DEPTH = 100
TOO_DEEP = f"this is nested more than {MAX_DEPTH} levels deep"

FieldPath = Sequence[str | int]


@dataclass(frozen=True, slots=True)
class Document:
    """A whole document, or one entry of a document's top-level list or `items`."""

    value: Any
    source: Source
    line: int
    column: int
    wrapper: dict[str, Any] | None = None  # for an entry: those fields of its list read so far

    def place(self, path: FieldPath = ()) -> str:
        """`file:line` of a field, or of the nearest enclosing one that is written out.

        Only messages need the line of a field, so it is found by parsing again and never stored.
        """
        return f"{self.source.name}:{self._line_of(path) if path else self.line}"

    def error(self, message: str, path: FieldPath = ()) -> InputError:
        return InputError(f"{self.place(path)}: {message}")

    def _line_of(self, path: FieldPath) -> int:
        events = yaml.parse(self.source.text, yaml.CSafeLoader)
        line = self.line
        try:
            event = next((event for event in events if self._starts_with(event)), None)
            for step in path:
                if (child := _child(events, event, step)) is None:
                    break
                line, event = child
        except yaml.YAMLError:
            pass  # JSON that is not also YAML: the line found so far stands
        return line

    def _starts_with(self, event: Any) -> bool:
        mark = event.start_mark
        position = (mark.line + 1, mark.column)
        return isinstance(event, yaml.CollectionStartEvent) and position == (self.line, self.column)


def _child(events: Iterator[Any], parent: Any, step: str | int) -> tuple[int, Any] | None:
    """Advance to a child of the collection that `parent` opened: its line and first event."""
    if not isinstance(parent, yaml.CollectionStartEvent):
        return None
    for index, event in enumerate(events):
        if isinstance(event, yaml.CollectionEndEvent):
            break
        line = event.start_mark.line + 1
        key = index
        if isinstance(parent, yaml.MappingStartEvent):
            key, event = getattr(event, "value", index), next(events)
        if key == step:
            return line, event
        depth = int(isinstance(event, yaml.CollectionStartEvent))
        while depth:
            event = next(events)
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
    return None


def is_deeper_than(levels: int, value: Any) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels <= 0 or any(is_deeper_than(levels - 1, child) for child in children)


def format_path(path: FieldPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")
