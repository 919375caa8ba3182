"""Reads a configuration field by field, so that any field left unread can be reported."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, NamedTuple

from policysched._files import Document, InputError, format_path
from policysched._quantity import INT64_MAX, QuantityError, parse_quantity

_NAME = re.compile(r"[A-Za-z0-9][\w./-]*")


class Loss(NamedTuple):
    """Something that the policies do not carry over, or carry over only in part."""

    place: str
    message: str


@dataclass(slots=True)
class Setting:
    """One value of the configuration. An absent one is None, and reads as empty."""

    document: Document
    value: Any
    path: tuple[str | int, ...] = ()
    _children: dict[str | int, "Setting"] = field(default_factory=dict)
    _reasons: list[str] = field(default_factory=list)
    _is_dropped: bool = False

    def __getitem__(self, key: str) -> "Setting":
        if not isinstance(self.value, dict | None):
            raise self.error("must be a mapping")
        return self._child(key, (self.value or {}).get(key))

    def __bool__(self) -> bool:
        return self.value is not None

    def items(self) -> list["Setting"]:
        if not isinstance(self.value, list | None):
            raise self.error('must be a list; is a "-" missing?')
        return [self._child(index, item) for index, item in enumerate(self.value or [])]

    def entries(self) -> dict[str, "Setting"]:
        if not isinstance(self.value, dict | None):
            raise self.error("must be a mapping")
        for key in self.value or {}:
            Setting(self.document, key, (*self.path, str(key))).text()
        return {key: self[key] for key in self.value or {}}

    def absent(self, name: str) -> "Setting":
        """Stands for an entry that this list lacks, so that messages can name it."""
        return self._child(name, None)

    def text(self, default: str | None = None) -> str:
        value = self.value if self else default
        if not isinstance(value, str):
            raise self.error("must be a string" if self else "is missing")
        if not value.isascii():  # no Kubernetes name, key or label value is anything else
            raise self.error(f"must be ASCII, not {value}; look for curly quotes or odd spaces")
        return value

    def choice(self, choices: Collection[str], default: str | None = None) -> str:
        if (value := self.text(default)) not in choices:
            raise self.error(f'must be one of {", ".join(choices)}, not "{value}"')
        return value

    def name(self, default: str | None = None) -> str:
        """Of an object or a resource. An empty one stands for the default."""
        value = self.text(default) or default
        if value is None or (value and not _NAME.fullmatch(value)):
            raise self.error(f'must be a name that Kubernetes allows, not "{self.value}"')
        return value

    def integer(self, highest: int, default: int | None = None, *, lowest: int = 0) -> int:
        value = self.value if self else default
        if type(value) is not int or not lowest <= value <= highest:
            raise self.error(f"must be a whole number from {lowest} to {highest}, without quotes")
        return value

    def priority(self, default: int | None = None) -> int:
        return self.integer(2**31 - 1, default, lowest=-(2**31))

    def boolean(self, *, default: bool) -> bool:
        value = self.value if self else default
        if not isinstance(value, bool):
            raise self.error("must be true or false, without quotes")
        return value

    def quantity(self) -> Fraction:
        if not self:
            raise self.error("is missing")
        try:
            value = parse_quantity(str(self.value).strip())
        except QuantityError as error:
            raise self.error(f"is wrong: {error}") from None
        if value < 0:
            raise self.error("must not be negative")
        return min(value, Fraction(INT64_MAX))

    def error(self, problem: str) -> InputError:
        return self.document.error(f"{format_path(self.path)} {problem}", self.path)

    def warn(self, reason: str) -> None:
        """Reports that this value is not carried over exactly."""
        if reason not in self._reasons:
            self._reasons.append(reason)

    def drop(self, reason: str) -> None:
        """Leaves out this value and all beneath it, and reports that once unless it is empty."""
        self._is_dropped = True
        if self.value not in (None, [], {}):
            self.warn(reason)

    def ignore(self) -> None:
        """This value has no bearing on the policies, so nothing beneath it is reported."""
        self._is_dropped = True

    def ignore_fields(self, keys: str) -> None:
        for key in keys.split():
            self[key].ignore()

    def losses(self) -> Iterator[Loss]:
        for each, reason in self.reasons():
            yield Loss(self.document.place(each.path), f"{format_path(each.path)}: {reason}")

    def reasons(self) -> Iterator[tuple["Setting", str]]:
        """What was reported of this value and of those beneath it, and each field left unread."""
        if isinstance(self.value, dict) and not self._is_dropped:
            known = [str(key) for key in self._children]
            for key in [key for key in self.value if key not in known]:
                close = get_close_matches(str(key), known, n=1)
                advice = f'; did you mean "{close[0]}"?' if close else ""
                self[key].drop(f"policies have nothing like this field{advice}")
        for reason in self._reasons:
            yield self, reason
        if not self._is_dropped:
            for child in self._children.values():
                yield from child.reasons()

    def _child(self, key: str | int, value: Any) -> "Setting":
        return self._children.setdefault(key, Setting(self.document, value, (*self.path, key)))
