"""Finding a node for each of a gang's members: hardest first, best node first, with backtracking.

Most gangs are placed by the first descent, one step a member. The rest is for the others:

- a bound on the room that is left ends a hopeless branch early;
- where order cannot matter, a node that failed a kind of member is not offered to that kind again
  further down, and neither are its identical twins; where it can, each set of seats is tried once.
"""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from policysched.engine._applicant import Applicant
from policysched.engine._diagnosis import verdicts_on
from policysched.engine._domains import Anchors, Confinement, Domains
from policysched.engine._placer import Placer, Seat
from policysched.engine._profiles import Profile, profiles_of
from policysched.model._cluster import Transaction
from policysched.model._columns import Mask
from policysched.model._view import View

_SPARE_STEPS = 2000  # beyond two for each member
_FEW_KINDS = 8  # the bound costs a step for each so many kinds of member


class Option(NamedTuple):
    row: int
    victims: tuple[str, ...] = ()


class Strategy(Protocol):
    def view(self) -> View:
        """The cluster at its emptiest, by this strategy's means."""

    def options(self, applicant: Applicant, among: Mask, victims: list[str]) -> Iterator[Option]:
        """Best first, and read lazily: `among` shrinks between one option and the next."""


class FreeRoom:
    """Takes only room that is free in a view."""

    def __init__(self, placer: Placer, view: View) -> None:
        self._placer = placer
        self._view = view

    def view(self) -> View:
        return self._view

    def options(self, applicant: Applicant, among: Mask, victims: list[str]) -> Iterator[Option]:
        feasible = self._placer.feasible(applicant, self._view, among)
        while feasible.any():
            row = self.choose(applicant, feasible)
            yield Option(row)
            feasible[row] = False
            feasible &= among

    def choose(self, applicant: Applicant, feasible: Mask) -> int:
        return self._placer.best(applicant, feasible)


class Request(NamedTuple):
    members: Sequence[Applicant]
    needed: int
    anchors: Anchors


class Plan(NamedTuple):
    seats: list[Seat]
    victims: list[str]


@dataclass(slots=True)
class _Branch:
    """What a finished branch tells its parent."""

    blind: bool = True  # every dead end in it was a refusal that no other node could have cured


class Search:
    """Leaves the cluster as it found it."""

    def __init__(self, placer: Placer, request: Request, strategy: Strategy) -> None:
        self._placer = placer
        self._needed = request.needed
        self._strategy = strategy
        self.profiles = profiles_of(placer, request.members, strategy.view())
        self.domains = Domains(placer, self.profiles, request.anchors)
        self._steps_left = 2 * request.needed + _SPARE_STEPS
        self._order_matters = any(each.order_matters for each in self.profiles)
        self._plan = Plan([], [])
        self._seated: Counter[Profile] = Counter()
        self._seen: set[int] = set()
        self._wary = False  # the bound is worth its cost only once something has gone wrong

    @property
    def gave_up(self) -> bool:
        return self._steps_left <= 0

    def run(self) -> Plan | None:
        for confinement in self.domains.to_try(self._needed, self._strategy.view()):
            with self._placer.cluster.transaction() as transaction:
                if self._explore(confinement, transaction):
                    return self._plan
            if self.gave_up:
                break
        return None

    def _explore(self, confinement: Confinement, transaction: Transaction) -> bool:
        self._plan, self._seated, self._seen, self._wary = Plan([], []), Counter(), set(), False
        self._steps_left -= 1
        among = {each: confinement[each.sample.within].nodes for each in self.profiles}
        if not self._may_fit(among):
            return False
        # A stack of generators and no recursion, since a gang may have thousands of members.
        stack = [self._level(among, 0, _Branch(), transaction)]
        while stack and not self.gave_up:
            child = next(stack[-1], None)
            if child is None:
                stack.pop()
                self._wary = True
            elif len(self._plan.seats) == self._needed:
                return True
            else:
                stack.append(self._level(*child, transaction))
        return False

    def _level(
        self, among: dict[Profile, Mask], state: int, branch: _Branch, transaction: Transaction
    ) -> Generator[tuple[dict[Profile, Mask], int, _Branch], None, None]:
        """Seats one more member, in each way in turn. `state` stands for the seats so far."""
        seats, victims = self._plan
        among = dict(among)
        for profile in self.profiles:
            if self._seated[profile] == len(profile.members):
                continue
            changes_kind = seats and not self._seated[profile] and len(self.profiles) <= _FEW_KINDS
            if (self._wary or changes_kind) and not self._may_fit(among):
                branch.blind = False
                return
            member = profile.members[self._seated[profile]]
            untried = among[profile].copy()
            had_options = False
            for row, evicted in self._strategy.options(member, untried, victims):
                had_options = True
                child, next_state = _Branch(), state + hash((id(profile), row, evicted)) ** 3
                if next_state in self._seen:
                    branch.blind = False
                    continue
                self._seen.add(next_state)
                self._steps_left -= 1
                mark = transaction.mark()
                for uid in evicted:
                    self._placer.cluster.unplace(uid)
                self._placer.place(member, row)
                seats.append((member, row))
                victims.extend(evicted)
                self._seated[profile] += 1
                yield among, next_state, child
                self._seated[profile] -= 1
                del seats[-1], victims[len(victims) - len(evicted) :]
                transaction.roll_back(mark)

                if child.blind:
                    break
                branch.blind = False
                if not self._order_matters:
                    untried &= ~self._twins(row, among)
                    among[profile] = untried.copy()
                    if not self._may_fit(among):
                        return
            if not had_options:
                self._steps_left -= 1
                self._wary = True
                branch.blind &= self._is_refused(member)
            if not self._order_matters:
                among[profile] = np.zeros_like(untried)

    def _may_fit(self, among: dict[Profile, Mask]) -> bool:
        self._steps_left -= len(self.profiles) // _FEW_KINDS
        view = self._strategy.view()
        short = self._needed - len(self._plan.seats)
        usable = np.zeros(self._placer.cluster.nodes.size, np.bool_)
        hopefuls: list[tuple[Profile, int]] = []
        for profile in self.profiles:
            if left := len(profile.members) - self._seated[profile]:
                slots = profile.slots(self._placer, view, among[profile])
                usable |= slots > 0
                hopefuls.append((profile, min(left, int(slots.sum()))))
        counts = [count for _, count in hopefuls]
        if sum(counts) < short:
            return False
        for resource in {name for each, _ in hopefuls for name in each.sample.pod.requests}:
            sizes = [float(each.sample.pod.requests.get(resource, 0)) for each, _ in hopefuls]
            smallest = np.sort(np.repeat(sizes, counts))[:short]
            if smallest.sum() > view.free(resource)[usable].sum(dtype=np.float64):
                return False
        return True

    def _twins(self, row: int, among: dict[Profile, Mask]) -> Mask:
        """The nodes that are, to this gang, the same as the one in `row`."""
        placer, view = self._placer, self._strategy.view()
        twins = np.zeros(placer.cluster.nodes.size, np.bool_)
        twins[row] = True
        promised = placer.promises.binding_on(self.profiles[0].sample)
        if view.is_actual and not len(promised) and all(p.needs_only_room for p in self.profiles):
            resources = {name for each in self.profiles for name in each.sample.pod.requests}
            columns = [view.free(resource) for resource in {"pods", *resources}]
            columns += [placer.feasible(each.sample, view, among[each]) for each in self.profiles]
            twins = np.all([column == column[row] for column in columns], axis=0)
        return twins

    def _is_refused(self, member: Applicant) -> bool:
        verdicts = verdicts_on(member, self._placer.actual)
        return any(test.passes is False for _, tests in verdicts for test in tests)
