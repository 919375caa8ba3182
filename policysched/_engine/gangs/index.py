"""Who is in each gang, and how far each gang is from its minimum."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple, TypeVar

import numpy as np

from policysched._engine.gangs.markers import Membership
from policysched._model import Cluster, Dictionary, Floats, PodGroup
from policysched._plugins import GangFacts

Key = TypeVar("Key")


class State(Enum):
    WAITING = auto()
    PLACED = auto()
    SUCCEEDED = auto()


class Member(NamedTuple):
    membership: Membership
    state: State
    priority: int
    controller: str | None


class _Demand(NamedTuple):
    minimum: int = 1
    problem: str = ""
    task_minimums: tuple[tuple[str, int], ...] = ()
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

    @property
    def complete(self) -> bool:
        return self.facts.size >= self.facts.min_available

    @property
    def goes_whole(self) -> bool:
        """Whether its waiting members are tried together, instead of one by one."""
        return bool(self.missing or self.problem)


class Gang:
    def __init__(self, name: str) -> None:
        self.name = name
        self.waiting: dict[str, Member] = {}
        self.placed: dict[str, Member] = {}
        self.succeeded: dict[str, Member] = {}
        self.kinds: Counter[Member] = Counter()  # few, so `status` costs little for any size

    def in_state(self, state: State) -> dict[str, Member]:
        if state is State.WAITING:
            return self.waiting
        return self.placed if state is State.PLACED else self.succeeded

    def status(self, cluster: Cluster) -> GangStatus:
        waiting_for = {each.controller for each in self.kinds if each.state is State.WAITING}
        # A finished member of an earlier run under the same name must not stand in for a new one.
        counted = [
            each
            for each in self.kinds
            if each.state is not State.SUCCEEDED
            or self.placed
            or (each.controller is not None and each.controller in waiting_for)
        ]
        size = sum(self.kinds[each] for each in counted)
        demands = {self._demand(each.membership, cluster) for each in counted}
        minimum = max((each.minimum for each in demands), default=1)
        problems = [each.problem for each in demands if each.problem]
        must_keep = minimum - len(self.succeeded)
        all_exist = size >= minimum
        # The search and preemption only count heads, so ask for so many that any choice will do.
        for task, needed in (pair for each in demands for pair in each.task_minimums):
            have = self._in_task(task, counted)
            if have.total() < needed:
                if all_exist:
                    problems.append(f"task {task!r} has {have.total()} of its {needed} members")
            elif have.total() - have[State.WAITING] < needed:
                minimum = max(minimum, size - have.total() + needed)
            if (running := needed - have[State.SUCCEEDED]) > 0:
                must_keep = max(must_keep, len(self.placed) - have[State.PLACED] + running)
        missing = max(minimum - (size - len(self.waiting)), 0) if minimum > 1 else 0
        return GangStatus(
            facts=GangFacts(self.name, size, minimum),
            priority=min((m.priority for m in counted if m.state != State.SUCCEEDED), default=0),
            missing=missing,
            must_keep=must_keep,
            repairing=bool(missing and self.placed),
            may_preempt=all(each.may_preempt for each in demands),
            problem=min(problems, default=""),
            caution=max(
                (m.membership.caution for m in counted if m.state is State.WAITING), default=""
            ),
        )

    def _in_task(self, task: str, counted: list[Member]) -> Counter[State]:
        states: Counter[State] = Counter()
        for each in counted:
            if each.membership.task == task:
                states[each.state] += self.kinds[each]
        return states

    def _demand(self, membership: Membership, cluster: Cluster) -> _Demand:
        if membership.pod_group is None:
            return _Demand(membership.minimum, membership.problem)
        kind, name = membership.pod_group
        group = cluster.record(kind, PodGroup, name, self.name.partition("/")[0])
        if kind in cluster.unavailable:
            # With its minimum unknown, no member that runs can be taken to be spare.
            minimum = (group.minimum or 1) if group else len(self.placed)
            return _Demand(max(minimum, 1), f"it depends on {cluster.why_unavailable(kind)}")
        if group is None:
            return _Demand(problem=f"{kind} {name!r} does not exist")
        problem = ""
        if group.unsupported:
            problem = f"{kind} {name!r} sets spec.{group.unsupported[0]}, which is not supported"
        return _Demand(max(group.minimum or 1, 1), problem, group.task_minimums, group.may_preempt)


class Gangs:
    def __init__(self) -> None:
        self._gangs: dict[str, Gang] = {}
        self._members: dict[str, Member] = {}
        self._by_pod_group: dict[tuple[str, ...], Counter[str]] = {}  # members, by gang
        # What `must_keep` last answered, and what it needs to tell which entries still hold.
        self._names = Dictionary()
        self._must_keep: Floats = np.zeros(0)
        self._changed_codes: set[int] = set()
        self._pod_groups: dict[tuple[str, ...], PodGroup | None] = {}
        self._pod_group_versions: dict[str, int] = {}
        self._unavailable: frozenset[str] = frozenset()

    def __iter__(self) -> Iterator[Gang]:
        return iter(self._gangs.values())

    def get(self, name: str | None) -> Gang | None:
        return None if name is None else self._gangs.get(name)

    def with_waiting(self, name: str, uid: str, member: Member) -> Gang:
        """A copy of a gang in which this pod waits, whatever its real state."""
        copy, real = Gang(name), self._gangs.get(name) or Gang(name)
        for other, each in {**real.waiting, **real.placed, **real.succeeded, uid: member}.items():
            copy.in_state(each.state)[other] = each
            copy.kinds[each] += 1
        return copy

    def member(self, uid: str) -> Member | None:
        return self._members.get(uid)

    def sized_by_kind(self, kind: str) -> list[str]:
        return [
            name for key, names in self._by_pod_group.items() if key[1] == kind for name in names
        ]

    def sized_by(self, group: PodGroup) -> Iterable[str]:
        return self._by_pod_group.get((group.namespace, group.kind, group.name), ())

    def must_keep(self, cluster: Cluster) -> Floats:
        """`GangStatus.must_keep` of every gang, by its code in the pod table."""
        names = cluster.pods.gangs().dictionary
        if names is not self._names or self._unavailable != frozenset(cluster.unavailable):
            self._unavailable = frozenset(cluster.unavailable)
            self._names, self._must_keep, self._changed_codes = names, np.zeros(0), set()
        stale = {*self._changed_codes, *map(names.find, self._with_changed_pod_group(cluster))}
        stale.update(range(len(self._must_keep), len(names)))
        self._changed_codes.clear()
        self._must_keep = np.pad(self._must_keep, (0, len(names) - len(self._must_keep)))
        for code in stale - {-1}:
            gang = self.get(names.values[code])
            self._must_keep[code] = gang.status(cluster).must_keep if gang else 0
        return self._must_keep

    def _with_changed_pod_group(self, cluster: Cluster) -> Iterator[str]:
        versions = {kind: cluster.record_version(kind) for kind in self._pod_group_versions}
        if versions == self._pod_group_versions:
            return
        before, self._pod_groups, self._pod_group_versions = self._pod_groups, {}, versions
        for key, gangs in self._by_pod_group.items():
            namespace, kind, name = key
            group = self._pod_groups[key] = cluster.record(kind, PodGroup, name, namespace)
            if key not in before or before[key] is not group:
                yield from gangs

    def enrol(self, uid: str, member: Member | None) -> list[str]:
        """Records where a pod stands now, and returns the gangs that this changes."""
        old = self._members.get(uid)
        if old == member:
            return []
        changed = []
        if old is not None and old.membership.gang is not None:
            gang = self._gangs[old.membership.gang]
            del self._members[uid], gang.in_state(old.state)[uid]
            self._count(gang, old, -1)
            if not gang.kinds:
                del self._gangs[gang.name]
            changed.append(gang.name)
        if member is not None and (name := member.membership.gang) is not None:
            gang = self._gangs.get(name) or self._gangs.setdefault(name, Gang(name))
            self._members[uid] = gang.in_state(member.state)[uid] = member
            self._count(gang, member, 1)
            changed.append(name)
        return changed

    def _count(self, gang: Gang, member: Member, change: int) -> None:
        _add(gang.kinds, member, change)
        self._changed_codes.add(self._names.find(gang.name))
        if pod_group := member.membership.pod_group:
            self._pod_group_versions.setdefault(pod_group[0], -1)
            key = (gang.name.partition("/")[0], *pod_group)
            _add(self._by_pod_group.setdefault(key, Counter()), gang.name, change)
            if not self._by_pod_group[key]:
                del self._by_pod_group[key]
                self._pod_groups.pop(key, None)


def _add(counts: Counter[Key], key: Key, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]
