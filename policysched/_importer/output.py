"""What one kind of input adds to the policy file."""

import re
from dataclasses import dataclass, field

from policysched._importer.settings import Loss


@dataclass(slots=True)
class Output:
    remarks: list[str] = field(default_factory=list)  # paragraphs of the opening comment
    statements: list[str] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    _policies: set[str] = field(default_factory=set)

    def add_policy(self, title: str, when: str | None, rules: list[str], prefix: str) -> None:
        """Names it after `title`, with `prefix` if that does not start with a letter."""
        name = re.sub(r"^(?![A-Za-z])", f"{prefix}-", re.sub(r"[^A-Za-z0-9_]+", "-", title))
        while name in self._policies:
            name += f"-{len(self._policies) + 1}"
        self._policies.add(name)
        head = f"policy {name} when {when}" if when else f"policy {name}"
        self.statements.append("\n".join([f"{head} {{", *rules, "}"]))
