"""Finding a node for each of a gang's members: hardest first, best node first, with backtracking.

Most gangs are placed by the first descent, one step a member. The rest is for the others:

- a bound on what the room, spread and affinity still allow ends a hopeless branch early;
- where order cannot matter, a node that failed a class is not offered to that class again
  further down, and neither are the nodes just like it;
- where order can matter, each set of assignments is tried once.
"""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from policysched._engine.pending import PendingPod
from policysched._engine.placement.diagnosis import verdicts_on
from policysched._engine.placement.placer import Assignment, Placer
from policysched._engine.search.bound import Among, narrow
from policysched._engine.search.budget import Budget, charge_for_pods
from policysched._engine.search.classes import MemberClass, classes_of
from policysched._engine.search.domains import Anchors, Confinement, Domains
from policysched._model import Mask, Transaction, View

_WORK_OF_A_STEP = 2  # ranking the nodes, placing a member and taking it back
_FEW_CLASSES = 8  # with more, the bound is too costly to check before anything has failed


class Option(NamedTuple):
    row: int
    victims: tuple[str, ...] = ()


class Step(NamedTuple):
    member: PendingPod
    member_class: MemberClass
    depth: int  # so many are placed, each by the latest option that was read at its own depth


class Strategy(Protocol):
    def view(self) -> View:
        """The cluster at its emptiest, by this strategy's means."""

    def reach(self, pending: PendingPod) -> Mask:
        """Every node that `options` could offer now, and perhaps more."""

    def options(self, step: Step, among: Mask) -> Iterator[Option]:
        """Best first, and read lazily: `among` shrinks between one option and the next."""


class FreeRoom:
    """Takes only room that is free in a view."""

    def __init__(self, placer: Placer, view: View) -> None:
        self._placer = placer
        self._view = view

    def view(self) -> View:
        return self._view

    def reach(self, pending: PendingPod) -> Mask:
        return self._placer.feasible(pending, self._view)

    def options(self, step: Step, among: Mask) -> Iterator[Option]:
        pending = step.member
        charge_for_pods(self._placer, len(self._view.hidden))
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

    @property
    def may_preempt(self) -> bool:
        return all(each.may_preempt for each in self.members)


class Solution(NamedTuple):
    assignments: list[Assignment]
    victims: list[str]


@dataclass(slots=True)
class _Branch:
    """What a finished branch tells its parent."""

    refused_outright: bool = True  # no other node could have cured any of its dead ends


class Search:
    """Leaves the cluster as it found it. The searches of one attempt share a budget."""

    def __init__(
        self, placer: Placer, request: Request, strategy: Strategy, budget: Budget | None = None
    ) -> None:
        self._placer = placer
        self._needed = request.needed
        self._strategy = strategy
        self._budget = budget or Budget(placer, len(request.members))
        self.classes = classes_of(placer, request.members, strategy.view())
        self.domains = Domains(placer, self.classes, request.anchors)
        self._order_matters = any(each.order_matters for each in self.classes)
        self._plan = Solution([], [])
        self._placed: Counter[MemberClass] = Counter()
        self._seen: set[int] = set()
        self._has_failed = False  # the bound is worth its cost only once something has gone wrong

    def run(self) -> Solution | None:
        first_nodes = cache(self._first_nodes)
        confinements = self.domains.to_try(self._needed, self._strategy.view(), first_nodes)
        for tried, confinement in enumerate(confinements):
            if tried and not self._budget.allows_more():
                break
            with self._placer.cluster.transaction() as transaction:
                if self._explore(confinement, transaction):
                    return self._plan
        return None

    def _explore(self, confinement: Confinement, transaction: Transaction) -> bool:
        self._plan = Solution([], [])
        self._placed.clear()
        self._seen.clear()
        self._has_failed = False
        among = {each: confinement[each.sample.within].nodes for each in self.classes}
        if not self._narrow(among):
            return False
        # A stack of generators and no recursion, since a gang may have thousands of members.
        stack = [self._level(among, 0, _Branch(), transaction)]
        while stack and self._may_go_on():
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
        self, among: Among, state: int, branch: _Branch, transaction: Transaction
    ) -> Generator[tuple[Among, int, _Branch], None, None]:
        """Places one more member, in each possible way. `state` hashes the assignments so far."""
        assignments, victims = self._plan
        among, is_narrow = dict(among), False
        for member_class in self.classes:
            if self._placed[member_class] == len(member_class.members):
                continue
            changes_class = (
                assignments and not self._placed[member_class] and len(self.classes) <= _FEW_CLASSES
            )
            if (self._has_failed or changes_class) and not is_narrow:
                if not (self._may_go_on() and self._narrow(among)):
                    branch.refused_outright = False
                    return
                is_narrow = self._order_matters  # otherwise `among` shrinks with each class
            member = member_class.members[self._placed[member_class]]
            untried = among[member_class].copy()
            had_options = False
            step = Step(member, member_class, len(assignments))
            for row, evicted in self._strategy.options(step, untried):
                had_options = True
                self._placer.work += _WORK_OF_A_STEP + len(evicted)
                child, next_state = _Branch(), state + hash((id(member_class), row, evicted)) ** 3
                if next_state in self._seen:
                    branch.refused_outright = False
                    if not self._may_go_on():
                        return
                    continue
                self._seen.add(next_state)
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
                    if not self._narrow(among):
                        return
            if not had_options:
                self._has_failed = True
                branch.refused_outright &= self._is_refused(member)
            if not self._order_matters:
                among[member_class] = np.zeros_like(untried)

    def _narrow(self, among: Among) -> bool:
        left = {each: len(each.members) - self._placed[each] for each in self.classes}
        left = {each: count for each, count in left.items() if count}
        short = self._needed - len(self._plan.assignments)
        return narrow(self._placer, self._strategy.view(), left, short, among)

    def _may_go_on(self) -> bool:
        return not self._has_failed or self._budget.allows_more()

    def _first_nodes(self) -> Mask:
        """Where some member could go before any other has."""
        nodes: Mask = np.any([self._strategy.reach(each.sample) for each in self.classes], axis=0)
        return nodes

    def _equivalent_nodes(self, row: int, among: Among) -> Mask:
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
        self._placer.work += 1
        verdicts = verdicts_on(member, self._placer.actual)
        return any(test.passes is False for _, tests in verdicts for test in tests)
