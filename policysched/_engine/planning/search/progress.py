"""Which members a search has placed, and how far that is from the minimum and from each role's."""

from collections import Counter
from collections.abc import Mapping, Sequence

from policysched._compiler import Subgroup
from policysched._engine.planning.search.classes import MemberClass, Part
from policysched._engine.state.pending import PendingPod


class Progress:
    def __init__(self, parts: Sequence[Part], needed: int, roles: Mapping[str, int]) -> None:
        self.count = 0
        self.left = {part: len(part.members) for part in parts}
        self.of_class: Counter[MemberClass] = Counter()
        self.rows: dict[Subgroup | None, list[int]] = {part.subgroup: [] for part in parts}
        self._needed = needed
        self._roles = dict(roles)  # below 0 once a role has more than it needs

    @property
    def lacking(self) -> dict[str, int]:
        return {role: count for role, count in self._roles.items() if count > 0}

    @property
    def short(self) -> int:
        """The fewest members that must still be placed."""
        return max(self._needed - self.count, sum(self.lacking.values()) if self._roles else 0)

    def wanted(self, member_class: MemberClass) -> int:
        """How many more members of this class would each bring the minimum nearer."""
        role = member_class.sample.role
        return self.short - sum(count for other, count in self.lacking.items() if other != role)

    def next_of(self, part: Part) -> PendingPod:
        return part.members[-self.left[part]]

    def add(self, part: Part, row: int) -> None:
        self.rows[part.subgroup].append(row)
        self._count(part, 1)

    def take_back(self, part: Part) -> None:
        self.rows[part.subgroup].pop()
        self._count(part, -1)

    def _count(self, part: Part, change: int) -> None:
        self.count += change
        self.left[part] -= change
        self.of_class[part.member_class] += change
        if (role := part.member_class.sample.role) in self._roles:
            self._roles[role] -= change
