"""What one kind of input adds to the policy file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from policysched._importer.settings import Loss

_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|#.*')


@dataclass(slots=True)
class Output:
    remarks: list[str] = field(default_factory=list)  # paragraphs of the opening comment
    statements: list[str] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # about what the input does not show
    _policies: set[str] = field(default_factory=set)

    def add_policy(self, title: str, when: str | None, rules: list[str], prefix: str = "") -> None:
        """Names it after `title`, with `prefix` if that does not start with a letter."""
        name = re.sub(r"^(?![A-Za-z])", f"{prefix}-", as_name(title))
        while name in self._policies:
            name += f"-{len(self._policies) + 1}"
        self._policies.add(name)
        head = f"policy {name} when {when}" if when else f"policy {name}"
        self.statements.append("\n".join([f"{head} {{", *rules, "}"]))

    def add_once(self, statement: str) -> None:
        if statement not in self.statements:
            self.statements.append(statement)


def as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")


def with_lets(lets: Mapping[str, str], rules: Iterable[str]) -> list[str]:
    """The rules, after those of the `let`s that they need. One `let` may use an earlier one."""
    lines = list(rules)
    for name, value in reversed(list(lets.items())):
        if re.search(rf"(?<![\w.-]){name}(?![\w:-])", _STRING_OR_COMMENT.sub("", "\n".join(lines))):
            lines.insert(0, f"let {name} = {value}")
    return lines
