"""Finding a node for each of a gang's members: hardest first, best node first, with backtracking.

Most gangs are placed by the first descent, one step a member. The rest is for the others:

- a bound on what the room, spread and affinity still allow ends a hopeless branch early;
- where order cannot matter, a node that failed a class is not offered to that class again
  further down, and neither are the nodes just like it;
- of sub-groups that are alike and have no member placed, one is tried for all;
- where order can matter, each set of assignments is tried once.
"""

from collections import Counter
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from policysched._engine.planning.placement.diagnosis import verdicts_on
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.bound import is_within_quota, narrow
from policysched._engine.planning.search.budget import Budget, charge_for_pods
from policysched._engine.planning.search.classes import MemberClass, Part, classes_of, parts_of
from policysched._engine.planning.search.domains import Confinement, Domains, Siblings, union
from policysched._engine.planning.search.progress import Progress
from policysched._engine.planning.search.ranks import Ranks
from policysched._engine.planning.search.sharing import devices_to_try, parties_of
from policysched._engine.planning.search.subgroups import Subgroups
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._model import EMPTY, Choice, Grounds, Mask, Transaction, View, amount_of

_WORK_OF_A_STEP = 2  # ranking the nodes, placing a member and taking it back
_FEW_CLASSES = 8  # with more, the bound is too costly to check before anything has failed

Among = dict[Part, Mask]  # the nodes that each part may still use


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
        is_narrowed = bool((self._placer.candidates() & ~among).any())
        is_first = True
        while feasible.any():
            row = self.choose(pending, feasible)
            is_only = pending.choice is not None and pending.choice[1].by == Grounds.ONLY
            if not is_first or (is_only and is_narrowed):  # the pod's own rules did not decide
                pending.choice = row, Choice(Grounds.GANG)
            yield Option(row)
            feasible[row] = is_first = False
            feasible &= among

    def choose(self, pending: PendingPod, feasible: Mask) -> int:
        return self._placer.best(pending, feasible)


class Request(NamedTuple):
    members: Sequence[PendingPod]
    needed: int
    siblings: Siblings = Siblings()
    roles: Mapping[str, int] = EMPTY  # how many of `needed` must have each role

    @property
    def may_preempt(self) -> bool:
        return any(each.may_preempt for each in self.members)

    @property
    def leader(self) -> PendingPod:
        """It may evict whomever any member may."""
        return max(self.members, key=lambda each: (each.may_preempt, each.precedence.priority))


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
        self._request = request
        self._strategy = strategy
        self._budget = budget or Budget(placer, len(request.members))
        self.classes = classes_of(placer, request.members, strategy.view())
        self.parts = parts_of(self.classes, begun=set(request.siblings.nodes))
        self.domains = Domains(placer, self.classes, request.siblings)
        self.subgroups = Subgroups(placer, self.parts, request.siblings)
        self._order_matters = any(each.order_matters for each in self.classes)
        self._plan = Solution([], [])
        self._progress = self.no_progress()
        self._seen: set[int] = set()
        self._in_span = False
        self._has_failed = False  # the bound is worth its cost only once something has gone wrong

    def no_progress(self) -> Progress:
        return Progress(self.parts, self._request.needed, self._request.roles)

    def run(self, devices_in: View | None = None) -> Solution | None:
        """`devices_in` has the free devices that span hosts, if the strategy's view has more."""
        placer, request, budget = self._placer, self._request, self._budget
        if len(request.members) == 1 or not (parties := parties_of(placer, self.classes)):
            return self._in_some_domain()
        view, spare = self._strategy.view(), len(request.members) - request.needed
        choices = devices_to_try(placer, parties, spare, view, devices_in or view, budget)
        for position, kept_to in enumerate(choices):
            if position and not budget.allows_more():
                break
            kept = request._replace(members=[replace(e, kept_to=kept_to) for e in request.members])
            if plan := Search(placer, kept, self._strategy, budget)._in_some_domain():
                return plan
        return None

    def _in_some_domain(self) -> Solution | None:
        view, budget, is_first = self._strategy.view(), self._budget, True
        needed, first_nodes = self._request.needed, cache(self._first_nodes)
        for confinement in self.domains.to_try(needed, view, first_nodes, with_spares=False):
            self._in_span = any(each.is_span for each in confinement.values())
            if self._in_span:
                with budget.for_a_wish():
                    is_found = budget.allows_a_wish and self._fits(confinement)
            elif is_first or budget.allows_more():
                is_found, is_first = self._fits(confinement), False
            else:
                break
            if is_found:
                return self._by_rank(self._plan, view)
        return None

    def _by_rank(self, plan: Solution, view: View) -> Solution:
        if not any(each.members[0].is_confined for each in self.parts):
            return plan
        ranks = Ranks(self._placer, self.parts, self.subgroups.make_up, view)
        return plan._replace(assignments=ranks.in_order(plan.assignments))

    def _fits(self, confinement: Confinement) -> bool:
        with self._placer.cluster.transaction() as transaction:
            return self._explore(confinement, transaction)

    def _explore(self, confinement: Confinement, transaction: Transaction) -> bool:
        self._plan = Solution([], [])
        self._progress = self.no_progress()
        self._seen.clear()
        self._has_failed = False
        among = {each: confinement[each.members[0].within].nodes for each in self.parts}
        if self._is_bound_worth_it() and not (self._is_within_quota() and self._narrow(among)):
            return False
        # A stack of generators and no recursion, since a gang may have thousands of members.
        stack = [self._level(among, 0, _Branch(), transaction)]
        while stack and self._may_go_on():
            child = next(stack[-1], None)
            if child is None:
                stack.pop()
                self._has_failed = True
            elif self._progress.short:
                stack.append(self._level(*child, transaction))
            elif self._placer.can_seat(self._plan.assignments, self._strategy.view):
                return True
            else:
                child[2].refused_outright, self._has_failed = False, True
        return False

    def _is_bound_worth_it(self) -> bool:
        """To look for a lone pod's free room costs less than to bound it."""
        is_lone = len(self._request.members) == self._request.needed == 1
        is_free = not (self._request.roles or self.subgroups)
        return not (is_lone and is_free and isinstance(self._strategy, FreeRoom))

    def _level(
        self, among: Among, state: int, branch: _Branch, transaction: Transaction
    ) -> Generator[tuple[Among, int, _Branch], None, None]:
        """Places one more member, in each possible way. `state` hashes the assignments so far."""
        (assignments, victims), progress = self._plan, self._progress
        among, is_narrow = dict(among), False
        for part in self._parts_to_try():
            member_class = part.member_class
            changes_class = (
                assignments
                and not progress.of_class[member_class]
                and len(self.classes) <= _FEW_CLASSES
            )
            if (self._has_failed or changes_class) and not is_narrow:
                if not self._is_within_quota():
                    branch.refused_outright &= not self._could_take_less()
                    return
                if not (self._may_go_on() and self._narrow(among)):
                    branch.refused_outright = False
                    return
                is_narrow = self._order_matters  # otherwise `among` shrinks with each part
            member = progress.next_of(part)
            untried = among[part].copy()
            had_options = False
            for row, evicted in self._options(part, untried):
                had_options = True
                self._placer.work += _WORK_OF_A_STEP + len(evicted)
                child, next_state = _Branch(), state + hash((id(part), row, evicted)) ** 3
                if next_state in self._seen:
                    branch.refused_outright = False
                    if not self._may_go_on():
                        return
                    continue
                self._seen.add(next_state)
                mark = transaction.mark()
                assignments.append((member, row))
                victims.extend(evicted)
                progress.add(part, row)
                if progress.short or len(assignments) > 1:  # or else nothing will look at it there
                    for uid in evicted:
                        self._placer.cluster.unplace(uid)
                    self._placer.place(member, row)
                yield among, next_state, child
                progress.take_back(part)
                del assignments[-1], victims[len(victims) - len(evicted) :]
                transaction.roll_back(mark)

                if child.refused_outright:
                    break
                branch.refused_outright = False
                if not self._order_matters:
                    untried &= ~self._equivalent_nodes(row, among)
                    self._confine(part, untried.copy(), among)
                    if not self._narrow(among):
                        return
            if not had_options:
                self._has_failed = True
                branch.refused_outright &= self._is_refused(member)
            if not self._order_matters:
                self._confine(part, np.zeros_like(untried), among)

    def _parts_to_try(self) -> Iterator[Part]:
        """A member that its role does not need comes last, and only if it could let another in."""
        progress, tried, spare = self._progress, set[Hashable](), []
        for part, left in progress.left.items():
            if left and (likeness := self.subgroups.likeness(part, progress)) not in tried:
                tried.add(likeness)
                if progress.wanted(part.member_class):
                    yield part
                elif self._order_matters:
                    spare.append(part)
        yield from spare

    def _options(self, part: Part, untried: Mask) -> Iterator[Option]:
        progress = self._progress
        step = Step(progress.next_of(part), part.member_class, progress.count)
        if part.subgroup is None:
            yield from self._strategy.options(step, untried)
            return
        offered = np.zeros_like(untried)
        view = self._strategy.view
        for nodes in self.subgroups.choices(part, progress, view, untried, in_span=self._in_span):
            among = nodes & untried & ~offered
            offered |= nodes
            for option in self._strategy.options(step, among) if among.any() else ():
                yield option
                among &= untried

    def _confine(self, part: Part, nodes: Mask, among: Among) -> None:
        """What has failed a part would fail those that are like it."""
        progress, likeness = self._progress, self.subgroups.likeness
        own = likeness(part, progress)
        for each in self.parts if part.subgroup else (part,):
            if likeness(each, progress) == own:
                among[each] = nodes

    def _narrow(self, among: Among) -> bool:
        progress, view = self._progress, self._strategy.view()
        parts: dict[MemberClass, list[Part]] = {}
        left: Counter[MemberClass] = Counter()
        for part, count in progress.left.items():
            if count:
                parts.setdefault(part.member_class, []).append(part)
                left[part.member_class] += count
        if not self._order_matters:
            left = Counter({each: min(n, progress.wanted(each)) for each, n in left.items()})
        before = {each: union(among[part] for part in own) for each, own in parts.items()}
        after = dict(before)
        slots = narrow(self._placer, view, left, progress.short, progress.lacking, after)
        if slots is None:
            return False
        for each, own in parts.items():
            if after[each] is not before[each]:
                among.update({part: among[part] & after[each] for part in own})
        return not self.subgroups or self.subgroups.most(progress, view, slots) >= progress.short

    def _is_within_quota(self) -> bool:
        if not self._placer.bundle.has_queues or len(self._request.members) == 1:
            return True
        left: Counter[MemberClass] = Counter()
        for part, count in self._progress.left.items():
            left[part.member_class] += count
        return is_within_quota(self._strategy.view(), +left, self._progress.short)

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
        ahead_of = placer.reservations.ahead_of
        is_plain = view.is_actual and not any(len(ahead_of(p.sample)) for p in self.classes)
        if is_plain and all(p.needs_only_room for p in self.classes):
            resources = {name for each in self.classes for name in each.sample.pod.requests}
            columns = [view.free(resource) for resource in {"pods", *resources}]
            columns += [placer.feasible(each.sample, view) for each in self.classes]
            columns += {id(nodes): nodes for nodes in among.values()}.values()
            columns += [each.codes for each in self.subgroups.columns()]
            equivalent = np.all([column == column[row] for column in columns], axis=0)
        return equivalent

    def _is_refused(self, member: PendingPod) -> bool:
        self._placer.work += 1
        verdicts = verdicts_on(member, self._placer.actual)
        return any(
            test.passes is False
            and not rule.plugin.reads_others_nodes
            and not (rule.plugin.is_queue_limit and self._could_take_less())
            for rule, tests in verdicts
            for test in tests
        )

    def _could_take_less(self) -> bool:
        """On another node's devices, a placed member's share may count for less of a GPU."""
        pods = (each.pod for each, _ in self._plan.assignments if each.pod.resources.devices)
        return any(
            amount_of(assigned.pod, "gpu") > amount_of(pod, "gpu")
            for pod in pods
            if (assigned := self._placer.cluster.placed(pod.uid))
        )
