"""The names that `let` and loops define, and the rule that none hides another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from policysched._language.checked import Expr
from policysched._language.diagnostics import ErrorCode, Report, quote
from policysched._language.fields import ROOTS
from policysched._language.syntax import tree as syntax

_RESERVED = (*ROOTS, "true", "false", "if", "not")


@dataclass(slots=True)
class Binding:
    name: syntax.Name
    value: Expr | None  # None if it has an error, which its uses do not repeat
    used: bool = False


class Scope:
    """One for each file."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self.visible: dict[str, Binding] = {}
        self.defined: list[Binding] = []
        self.loop_variables: list[str] = []

    def define(self, name: syntax.Name, value: Expr | None) -> None:
        if self.check_free(name):
            self.visible[name.text] = Binding(name, value)
            self.defined.append(self.visible[name.text])
        elif name.text in self.visible:
            # Later uses could mean either definition.
            self.visible[name.text].value = None

    def check_free(self, name: syntax.Name) -> bool:
        if name.text in _RESERVED:
            message = f"{quote(name.text)} is part of the language"
        elif earlier := self.visible.get(name.text):
            message = f"{quote(name.text)} is already defined on line {earlier.name.span.line}"
        else:
            return True
        self._report.error(name.span, ErrorCode.SHADOWED_NAME, message, "choose another name")
        return False

    @contextmanager
    def block(self) -> Iterator[None]:
        outer = len(self.defined)
        yield
        for binding in self.defined[outer:]:
            del self.visible[binding.name.text]

    @contextmanager
    def loop(self, variable: str) -> Iterator[None]:
        self.loop_variables.append(variable)
        try:
            yield
        finally:
            self.loop_variables.pop()
