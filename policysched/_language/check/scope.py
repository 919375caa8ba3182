"""The names that `let`s, parameters and loops define, and where each can be seen."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from policysched._language.checked import Expr
from policysched._language.diagnostics import ErrorCode, Report, place, quote
from policysched._language.fields import RESERVED_ROOTS
from policysched._language.syntax import tree as syntax

_RESERVED = (*RESERVED_ROOTS, "true", "false", "if", "not")


class State(Enum):
    UNCHECKED = auto()
    CHECKING = auto()
    SOUND = auto()
    BROKEN = auto()  # its error is reported, and its uses do not repeat it


@dataclass(slots=True, eq=False)
class Binding:
    name: syntax.Name
    state: State = State.SOUND
    value: Expr | None = None
    pod: str | None = None  # if it stands for a pod: `pod`, or `p` for that of a loop
    definition: "tuple[syntax.Let, Scope] | None" = None  # with the names that it can see
    is_ambiguous: bool = False  # it is defined twice, so a use could mean either

    @property
    def parameters(self) -> tuple[syntax.Name, ...] | None:
        return self.definition[0].parameters if self.definition else None


@dataclass(frozen=True, slots=True)
class Scope:
    """The names at one point of a file. They may hide an export, but not one another.

    The scopes of one block share its dictionary, of which each sees the first `size` entries.
    """

    exports: dict[str, Binding]
    outer: "Scope | None" = None
    own: dict[str, tuple[int, Binding]] = field(default_factory=dict)
    size: int = 0

    def find(self, name: str) -> Binding | None:
        return self._in_file(name) or self.exports.get(name)

    def names(self) -> Iterator[str]:
        yield from self.outer.names() if self.outer else self.exports
        yield from (name for name, (index, _) in self.own.items() if index < self.size)

    def block(self) -> "Scope":
        return Scope(self.exports, self)

    def plus(self, binding: Binding) -> "Scope":
        self.own[binding.name.text] = self.size, binding
        return Scope(self.exports, self.outer, self.own, self.size + 1)

    def objection_to(self, name: syntax.Name) -> str | None:
        if name.text in _RESERVED:
            return f"{quote(name.text)} is part of the language"
        if earlier := self._in_file(name.text):
            return f"{quote(name.text)} is already defined on line {earlier.name.span.line}"
        return None

    def declare(self, let: syntax.Let, report: Report) -> "tuple[Scope, Binding]":
        """Returns the scope that follows the `let`. Its value is checked later."""
        name = let.name
        binding = Binding(name, State.UNCHECKED, definition=(let, self))
        if objection := self.objection_to(name):
            report.error(name.span, ErrorCode.SHADOWED_NAME, objection, "choose another name")
            if earlier := self._in_file(name.text):
                earlier.is_ambiguous = True
            return self, binding
        if let.is_exported and (first := self.exports.setdefault(name.text, binding)) != binding:
            message = f"{quote(name.text)} is already exported at {place(first.name.span)}"
            report.error(name.span, ErrorCode.DUPLICATE, message, "export only one of them")
        return self.plus(binding), binding

    def _in_file(self, name: str) -> Binding | None:
        index, binding = self.own.get(name, (self.size, None))
        if index < self.size:
            return binding
        return self.outer._in_file(name) if self.outer else None
