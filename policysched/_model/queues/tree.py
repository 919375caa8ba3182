"""The declared queues, as a forest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from policysched._model.queues.amounts import split_pool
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
        tiers = {(each.priority, each.weight == 0) for each in specs.values()}
        self.has_tiers = len(tiers) > 1  # whether some queue may be served before a sibling
        self._children: dict[str | None, list[str]] = defaultdict(list)
        self._branches: dict[str, Branch] = {}
        self._limits = {
            name: [(key, split_pool(key)[0], most) for key, most in spec.limit.items()]
            for name, spec in specs.items()
        }
        self._ancestors: dict[str, tuple[str, ...]] = {}
        for name in sorted(specs):
            self._children[specs[name].parent].append(name)
        for name in self.children(None):
            self._number(name, ())
        self._paths = {name: (name, *above) for name, above in self._ancestors.items()}
        self._has_limits = any(self._limits.values())
        keepers = (each for each in specs.values() if any(each.keep.values()))
        self.keepers = sorted(keepers, key=lambda each: self._branches[each.name].height)
        self.kept = sorted({name for each in self.keepers for name in each.keep})

    def spec(self, name: str | None) -> QueueSpec | None:
        return None if name is None else self.specs.get(name) or self.specs.get(OTHER_QUEUES)

    def children(self, name: str | None) -> Sequence[str]:
        """The declared ones, in alphabetical order. Those of None are at the top."""
        return self._children.get(name, ())

    def path(self, name: str) -> tuple[str, ...]:
        """The queue, and then its ancestors from the nearest."""
        if path := self._paths.get(name):
            return path
        return (name, *self._ancestors[spec.name]) if (spec := self.spec(name)) else (name,)

    def limits(self, name: str) -> Sequence[tuple[str, str, str, int]]:
        """On its path: each one's queue, its resource with and without the pool, and its amount."""
        if not self._has_limits or (spec := self.spec(name)) is None:
            return ()
        own = [(name, *each) for each in self._limits[spec.name]]
        return own + [
            (above, *each) for above in self._ancestors[spec.name] for each in self._limits[above]
        ]

    def branch(self, name: str | None) -> Branch:
        """Every queue that `"*"` declares has the same."""
        return self._branches[spec.name] if (spec := self.spec(name)) else Branch()

    def priority_rank(self, name: str | None) -> int:
        """Higher for a queue whose priority is, going down from the top of the tree."""
        return self._priority_ranks[spec.name] if (spec := self.spec(name)) else 0

    @cached_property
    def _priority_ranks(self) -> dict[str, int]:
        depth = max(map(len, self._ancestors.values())) + 1
        paths = {
            name: [self.specs[each].priority for each in self.path(name)[::-1]]
            for name in self.specs
        }
        padded = {name: (*path, *[0] * (depth - len(path))) for name, path in paths.items()}
        ranks = {path: rank for rank, path in enumerate(sorted(set(padded.values())))}
        return {name: ranks[path] for name, path in padded.items()}

    def _number(self, name: str, ancestors: tuple[str, ...]) -> Branch:
        first, self._ancestors[name] = len(self._ancestors), ancestors
        below = [self._number(each, (name, *ancestors)) for each in self.children(name)]
        height = max((each.height + 1 for each in below), default=0)
        self._branches[name] = Branch(first, len(self._ancestors) - 1, height)
        return self._branches[name]
