"""The declared queues, as a forest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from policysched._model.sharing import EMPTY, Amounts

OTHER_QUEUES = "*"  # the declaration for every name that has none of its own


class QueueSpec(NamedTuple):
    """Amounts are in the model's units, such as millicores, under names that `in_pool` gives."""

    name: str
    guarantee: Amounts = EMPTY  # a parent's includes what it takes from its children by default
    limit: Amounts = EMPTY
    weight: float = 1.0
    half_life: float = 7 * 86400.0
    parent: str | None = None
    priority: float = 0.0
    keep: Amounts = EMPTY


class Branch(NamedTuple):
    """Queues are numbered parents first, so those beneath one have the numbers that follow it."""

    first: int = -1  # its own
    last: int = -1
    height: int = 0  # 0 for a leaf


class QueueTree:
    """The specs must have no cycle, and every parent must be among them."""

    def __init__(self, specs: Mapping[str, QueueSpec] = EMPTY) -> None:
        self.specs = specs
        self.keepers = [each for each in specs.values() if any(each.keep.values())]
        self._children: dict[str | None, list[str]] = defaultdict(list)
        self._branches: dict[str, Branch] = {}
        self._ancestors: dict[str, tuple[str, ...]] = {}
        for name in sorted(specs):
            self._children[specs[name].parent].append(name)
        for name in self.children(None):
            self._number(name, ())

    def spec(self, name: str | None) -> QueueSpec | None:
        return None if name is None else self.specs.get(name) or self.specs.get(OTHER_QUEUES)

    def children(self, name: str | None) -> Sequence[str]:
        """The declared ones, in alphabetical order. Those of None are at the top."""
        return self._children.get(name, ())

    def path(self, name: str) -> tuple[str, ...]:
        """The queue, and then its ancestors from the nearest."""
        return (name, *self._ancestors[spec.name]) if (spec := self.spec(name)) else (name,)

    def branch(self, name: str | None) -> Branch:
        """Every queue that `"*"` declares has the same."""
        return self._branches[spec.name] if (spec := self.spec(name)) else Branch()

    def _number(self, name: str, ancestors: tuple[str, ...]) -> Branch:
        first, self._ancestors[name] = len(self._ancestors), ancestors
        below = [self._number(each, (name, *ancestors)) for each in self.children(name)]
        height = max((each.height + 1 for each in below), default=0)
        self._branches[name] = Branch(first, len(self._ancestors) - 1, height)
        return self._branches[name]
