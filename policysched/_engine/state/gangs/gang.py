"""What a gang must have to be whole, and how far it is from that."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from policysched._engine.state.gangs.markers import Membership
from policysched._engine.state.gangs.members import Member, Members, State
from policysched._model import EMPTY, Amounts, Cluster, FrozenMap, PodGroup, Role
from policysched._plugins import GangFacts

Sizes = Mapping[tuple[str | None, Amounts], int]  # how many members have each role and requests


class _Requirement(NamedTuple):
    minimum: int = 1
    problem: str = ""
    roles: tuple[Role, ...] = ()
    may_preempt: bool = True


class GangStatus(NamedTuple):
    facts: GangFacts
    priority: int  # its lowest member's
    missing: int  # how many must be placed at once to reach the minimum; 0 where they go singly
    must_keep: int  # how many placed members it needs to stay whole
    repairing: bool  # it has members on nodes, and too few
    may_preempt: bool  # as far as its PodGroup goes
    problem: str
    caution: str = ""  # why the members that do not exist may never be created
    roles_missing: Mapping[str, int] = EMPTY  # how many of `missing` must have each role
    roles_to_keep: Mapping[str, int] = EMPTY  # and how many of `must_keep`
    is_divisible: bool = True  # whether its spare members may be evicted without the rest

    @property
    def complete(self) -> bool:
        return self.facts.size >= self.facts.min_available

    @property
    def goes_whole(self) -> bool:
        """Whether its waiting members are tried together, instead of one by one."""
        return bool(self.missing or self.problem)

    @property
    def can_break(self) -> bool:
        """Whether evicting some members could leave others that are of no use."""
        return self.must_keep > 1 or bool(self.roles_to_keep) or not self.is_divisible


class Gang(Members):
    def __init__(self, name: str, deleted: Mapping[str, Member] = EMPTY) -> None:
        super().__init__(deleted)
        self.name = name

    @property
    def is_finishing(self) -> bool:
        return bool(self.succeeded) or any(each.membership.retired for each in self.kinds)

    def status(self, cluster: Cluster) -> GangStatus:
        kinds = self.kinds
        memberships = {kind.membership for kind in kinds}
        # A Job's status still counts the pods that have been deleted since they ended.
        done = max([len(self.succeeded), *(each.retired for each in memberships)])
        size = len(self.waiting) + len(self.placed) + done
        asked = {self._requirement(each, cluster) for each in memberships}
        ruled = {Role(e.role, e.role_minimum) for e in memberships if e.role and e.role_minimum}
        minimum = max((each.minimum for each in asked), default=1)
        problems = [each.problem for each in asked if each.problem]
        roles, to_keep, lacking = Counter[str](), Counter[str](), Counter[str]()
        for role in sorted(ruled.union(*(each.roles for each in asked))):
            have = self._in_role(role.name)
            needed = max(role.minimum, roles[role.name])
            if role.multiple > 1:
                needed = max(needed, math.ceil(have.total() / role.multiple) * role.multiple)
            if have.total() < needed and size >= minimum:
                problems.append(f"task {role.name!r} has {have.total()} of its {needed} members")
            roles[role.name] = needed
            to_keep[role.name] = max(needed - have[State.SUCCEEDED], 0)
            lacking[role.name] = max(to_keep[role.name] - have[State.PLACED], 0)
        missing = max(minimum - done - len(self.placed) if minimum > 1 else 0, lacking.total())
        sizes: Counter[tuple[str | None, Amounts]] = Counter()
        for kind, count in kinds.items():
            sizes[kind.membership.role, kind.requests] += count
        minimum = max(minimum, roles.total())
        requests = largest_total(sizes, minimum, roles)
        return GangStatus(
            facts=GangFacts(self.name, size, minimum, requests, goes_singly=not missing),
            priority=min((m.priority for m in kinds if m.state != State.SUCCEEDED), default=0),
            missing=missing,
            must_keep=max(minimum - done, to_keep.total()),
            repairing=bool(missing and self.placed),
            may_preempt=all(each.may_preempt for each in asked),
            problem=min(problems, default=""),
            caution=max(
                (m.membership.caution for m in kinds if m.state is State.WAITING), default=""
            ),
            roles_missing=FrozenMap(+lacking) if roles else EMPTY,
            roles_to_keep=FrozenMap(+to_keep) if roles else EMPTY,
            is_divisible=all(kind.membership.terms.is_divisible for kind in kinds),
        )

    def essential(self, cluster: Cluster, ranked: Iterable[str]) -> set[str]:
        """The UIDs of the placed members that are not spare. Those that are ranked last are."""
        status, kept = self.status(cluster), set[str]()
        by_role = Counter(status.roles_to_keep)
        of_any_role = status.must_keep - by_role.total()
        for uid in filter(self.placed.__contains__, ranked):
            if (role := self.placed[uid].membership.role) and by_role[role]:
                by_role[role] -= 1
                kept.add(uid)
            elif of_any_role > 0:
                of_any_role -= 1
                kept.add(uid)
        return kept

    def _in_role(self, role: str) -> Counter[State]:
        states: Counter[State] = Counter()
        for kind, count in self.kinds.items():
            if kind.membership.role == role:
                states[kind.state] += count
        return states

    def _requirement(self, membership: Membership, cluster: Cluster) -> _Requirement:
        if membership.minimum is not None or membership.pod_group is None:
            return _Requirement(membership.minimum or 1, membership.problem)
        kind, name = membership.pod_group
        group = cluster.record(kind, PodGroup, name, self.name.partition("/")[0])
        if kind in cluster.unavailable:
            # With its minimum unknown, no member that runs can be taken to be spare.
            minimum = (group.minimum or 1) if group else len(self.placed)
            problem = f"it depends on {cluster.why_unavailable(kind)}"
            return _Requirement(max(minimum, 1), problem, group.roles if group else ())
        if group is None:
            return _Requirement(problem=f"{kind} {name!r} does not exist")
        problem = membership.problem
        if group.unsupported:
            problem = f"{kind} {name!r} sets spec.{group.unsupported[0]}, which is not supported"
        return _Requirement(max(group.minimum or 1, 1), problem, group.roles, group.may_preempt)


def largest_total(sizes: Sizes, needed: int, roles: Mapping[str, int]) -> Amounts:
    """For each resource, the most that `needed` members with these roles among them ask for."""
    return _largest_total(frozenset(sizes.items()), needed, frozenset(roles.items()))


@lru_cache(maxsize=1024)
def _largest_total(
    sizes: frozenset[tuple[tuple[str | None, Amounts], int]],
    needed: int,
    roles: frozenset[tuple[str | None, int]],
) -> Amounts:
    totals: Counter[str] = Counter()
    for resource in {name for (_, requests), _ in sizes for name in requests}:
        by_role = Counter(dict(roles))
        of_any_role = max(needed - by_role.total(), 0)
        for (role, requests), count in sorted(sizes, key=lambda e: -e[0][1].get(resource, 0)):
            for_role = min(count, by_role[role])
            further = min(count - for_role, of_any_role)
            by_role[role] -= for_role
            of_any_role -= further
            totals[resource] += (for_role + further) * requests.get(resource, 0)
    return FrozenMap(totals)
