"""Finding a node for each of a gang's members: hardest first, best node first, with backtracking.

Most gangs are placed by the first descent, one step a member. The rest is for the others:

- a bound on the room that is left ends a hopeless branch early;
- where order cannot matter, a node that failed a kind of member is not offered to that kind again
  further down, and neither are the nodes just like it;
- where order can matter, each set of assignments is tried once.
"""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from policysched._engine.pending import PendingPod
from policysched._engine.placement.diagnosis import verdicts_on
from policysched._engine.placement.placer import Assignment, Placer
from policysched._engine.search.classes import MemberClass, classes_of
from policysched._engine.search.domains import Anchors, Confinement, Domains
from policysched._model import Mask, Transaction, View

_SPARE_STEPS = 2000  # beyond two for each member
_FEW_KINDS = 8  # the bound costs a step for each so many kinds of member


class Option(NamedTuple):
    row: int
    victims: tuple[str, ...] = ()


class Strategy(Protocol):
    def view(self) -> View:
        """The cluster at its emptiest, by this strategy's means."""

    def options(self, pending: PendingPod, among: Mask, victims: list[str]) -> Iterator[Option]:
        """Best first, and read lazily: `among` shrinks between one option and the next."""


class FreeRoom:
    """Takes only room that is free in a view."""

    def __init__(self, placer: Placer, view: View) -> None:
        self._placer = placer
        self._view = view

    def view(self) -> View:
        return self._view

    def options(self, pending: PendingPod, among: Mask, victims: list[str]) -> Iterator[Option]:
        feasible = self._placer.feasible(pending, self._view, among)
        while feasible.any():
            row = self.choose(pending, feasible)
            yield Option(row)
            feasible[row] = False
            feasible &= among

    def choose(self, pending: PendingPod, feasible: Mask) -> int:
        return self._placer.best(pending, feasible)


class Request(NamedTuple):
    members: Sequence[PendingPod]
    needed: int
    anchors: Anchors


class Solution(NamedTuple):
    assignments: list[Assignment]
    victims: list[str]


@dataclass(slots=True)
class _Branch:
    """What a finished branch tells its parent."""

    refused_outright: bool = True  # no other node could have cured any of its dead ends


class Search:
    """Leaves the cluster as it found it."""

    def __init__(self, placer: Placer, request: Request, strategy: Strategy) -> None:
        self._placer = placer
        self._needed = request.needed
        self._strategy = strategy
        self.classes = classes_of(placer, request.members, strategy.view())
        self.domains = Domains(placer, self.classes, request.anchors)
        self._steps_left = 2 * request.needed + _SPARE_STEPS
        self._order_matters = any(each.order_matters for each in self.classes)
        self._plan = Solution([], [])
        self._placed: Counter[MemberClass] = Counter()
        self._seen: set[int] = set()
        self._has_failed = False  # the bound is worth its cost only once something has gone wrong

    @property
    def gave_up(self) -> bool:
        return self._steps_left <= 0

    def run(self) -> Solution | None:
        for confinement in self.domains.to_try(self._needed, self._strategy.view()):
            with self._placer.cluster.transaction() as transaction:
                if self._explore(confinement, transaction):
                    return self._plan
            if self.gave_up:
                break
        return None

    def _explore(self, confinement: Confinement, transaction: Transaction) -> bool:
        self._plan, self._placed, self._seen, self._has_failed = (
            Solution([], []),
            Counter(),
            set(),
            False,
        )
        self._steps_left -= 1
        among = {each: confinement[each.sample.within].nodes for each in self.classes}
        if not self._may_fit(among):
            return False
        # A stack of generators and no recursion, since a gang may have thousands of members.
        stack = [self._level(among, 0, _Branch(), transaction)]
        while stack and not self.gave_up:
            child = next(stack[-1], None)
            if child is None:
                stack.pop()
                self._has_failed = True
            elif len(self._plan.assignments) == self._needed:
                return True
            else:
                stack.append(self._level(*child, transaction))
        return False

    def _level(
        self, among: dict[MemberClass, Mask], state: int, branch: _Branch, transaction: Transaction
    ) -> Generator[tuple[dict[MemberClass, Mask], int, _Branch], None, None]:
        """Places one more member, in each possible way. `state` hashes the assignments so far."""
        assignments, victims = self._plan
        among = dict(among)
        for member_class in self.classes:
            if self._placed[member_class] == len(member_class.members):
                continue
            changes_kind = (
                assignments and not self._placed[member_class] and len(self.classes) <= _FEW_KINDS
            )
            if (self._has_failed or changes_kind) and not self._may_fit(among):
                branch.refused_outright = False
                return
            member = member_class.members[self._placed[member_class]]
            untried = among[member_class].copy()
            had_options = False
            for row, evicted in self._strategy.options(member, untried, victims):
                had_options = True
                child, next_state = _Branch(), state + hash((id(member_class), row, evicted)) ** 3
                if next_state in self._seen:
                    branch.refused_outright = False
                    continue
                self._seen.add(next_state)
                self._steps_left -= 1
                mark = transaction.mark()
                for uid in evicted:
                    self._placer.cluster.unplace(uid)
                self._placer.place(member, row)
                assignments.append((member, row))
                victims.extend(evicted)
                self._placed[member_class] += 1
                yield among, next_state, child
                self._placed[member_class] -= 1
                del assignments[-1], victims[len(victims) - len(evicted) :]
                transaction.roll_back(mark)

                if child.refused_outright:
                    break
                branch.refused_outright = False
                if not self._order_matters:
                    untried &= ~self._equivalent_nodes(row, among)
                    among[member_class] = untried.copy()
                    if not self._may_fit(among):
                        return
            if not had_options:
                self._steps_left -= 1
                self._has_failed = True
                branch.refused_outright &= self._is_refused(member)
            if not self._order_matters:
                among[member_class] = np.zeros_like(untried)

    def _may_fit(self, among: dict[MemberClass, Mask]) -> bool:
        self._steps_left -= len(self.classes) // _FEW_KINDS
        view = self._strategy.view()
        short = self._needed - len(self._plan.assignments)
        usable = np.zeros(self._placer.cluster.nodes.size, np.bool_)
        remaining: list[tuple[MemberClass, int]] = []
        for member_class in self.classes:
            if left := len(member_class.members) - self._placed[member_class]:
                slots = member_class.slots(self._placer, view, among[member_class])
                usable |= slots > 0
                remaining.append((member_class, min(left, int(slots.sum()))))
        counts = [count for _, count in remaining]
        if sum(counts) < short:
            return False
        for resource in {name for each, _ in remaining for name in each.sample.pod.requests}:
            sizes = [float(each.sample.pod.requests.get(resource, 0)) for each, _ in remaining]
            smallest = np.sort(np.repeat(sizes, counts))[:short]
            if smallest.sum() > view.free(resource)[usable].sum(dtype=np.float64):
                return False
        return True

    def _equivalent_nodes(self, row: int, among: dict[MemberClass, Mask]) -> Mask:
        """The nodes that are, to this gang, the same as the one in `row`."""
        placer, view = self._placer, self._strategy.view()
        equivalent = np.zeros(placer.cluster.nodes.size, np.bool_)
        equivalent[row] = True
        nominations = placer.nominator.ahead_of(self.classes[0].sample)
        if view.is_actual and not len(nominations) and all(p.needs_only_room for p in self.classes):
            resources = {name for each in self.classes for name in each.sample.pod.requests}
            columns = [view.free(resource) for resource in {"pods", *resources}]
            columns += [placer.feasible(each.sample, view, among[each]) for each in self.classes]
            equivalent = np.all([column == column[row] for column in columns], axis=0)
        return equivalent

    def _is_refused(self, member: PendingPod) -> bool:
        verdicts = verdicts_on(member, self._placer.actual)
        return any(test.passes is False for _, tests in verdicts for test in tests)
