"""Who is in each gang."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.gangs.members import Member, tally
from policysched._model import EMPTY, Cluster, Dictionary, Floats, PodGroup

_MOST_REMEMBERED = 1000  # gangs of which no pod is left


class Minimums(NamedTuple):
    """What each gang must keep on nodes, by its code in the pod table."""

    members: Floats  # 0 for a gang with a single pod that needs no other
    roles: dict[int, Mapping[str, int]]  # only of the gangs that have spare members


class Gangs:
    def __init__(self) -> None:
        self._gangs: dict[str, Gang] = {}
        self._members: dict[str, Member] = {}
        self._deleted: OrderedDict[str, dict[str, Member]] = OrderedDict()
        self._by_pod_group: dict[tuple[str, ...], Counter[str]] = {}  # members, by gang
        # What `must_keep` last answered, and what it needs to tell which entries still hold.
        self._names = Dictionary()
        self._must_keep = Minimums(np.zeros(0), {})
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
        copy = Gang(name, self._deleted.get(name, EMPTY))
        if real := self._gangs.get(name):
            copy.copy_from(real)
        copy.put(uid, member)
        return copy

    def name_of(self, uid: str) -> str | None:
        """The gang of which this pod is a member."""
        member = self._members.get(uid)
        return member.membership.gang if member else None

    def member(self, uid: str) -> Member | None:
        return self._members.get(uid)

    def sized_by_kind(self, kind: str) -> list[str]:
        return [
            name for key, names in self._by_pod_group.items() if key[1] == kind for name in names
        ]

    def sized_by(self, group: PodGroup) -> Iterable[str]:
        return self._by_pod_group.get((group.namespace, group.kind, group.name), ())

    def must_keep(self, cluster: Cluster) -> Minimums:
        names = cluster.pods.gangs().dictionary
        if names is not self._names or self._unavailable != frozenset(cluster.unavailable):
            self._unavailable = frozenset(cluster.unavailable)
            self._names, self._changed_codes = names, set()
            self._must_keep = Minimums(np.zeros(0), {})
        members, roles = self._must_keep
        stale = {*self._changed_codes, *map(names.find, self._with_changed_pod_group(cluster))}
        stale.update(range(len(members), len(names)))
        self._changed_codes.clear()
        members = np.pad(members, (0, len(names) - len(members)))
        for code in stale - {-1}:
            members[code] = 0
            roles.pop(code, None)
            gang = self.get(names.values[code])
            if gang and ((status := gang.status(cluster)).can_break or len(gang.placed) > 1):
                members[code] = max(status.must_keep, 1) if status.is_divisible else np.inf
                if status.roles_to_keep and len(gang.placed) > status.must_keep:
                    roles[code] = status.roles_to_keep
        self._must_keep = Minimums(members, roles)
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
        before, after = (each.membership.gang if each else None for each in (old, member))
        if old and before:
            del self._members[uid]
            gang = self._gangs[before]
            self._count(gang, old, -1)
            if before != after:
                gang.put(uid, None)
                if not gang.has_pods:
                    self._drop(gang)
        if member and after:
            if after not in self._gangs:
                self._gangs[after] = Gang(after, self._deleted.pop(after, EMPTY))
            self._members[uid] = member
            self._gangs[after].put(uid, member)
            self._count(self._gangs[after], member, 1)
        return list(filter(None, (before, after)))

    def _drop(self, gang: Gang) -> None:
        del self._gangs[gang.name]
        if deleted := gang.deleted:
            self._deleted[gang.name] = deleted
            if len(self._deleted) > _MOST_REMEMBERED:
                self._deleted.popitem(last=False)

    def _count(self, gang: Gang, member: Member, change: int) -> None:
        self._changed_codes.add(self._names.find(gang.name))
        if pod_group := member.membership.pod_group:
            self._pod_group_versions.setdefault(pod_group[0], -1)
            key = (gang.name.partition("/")[0], *pod_group)
            tally(self._by_pod_group.setdefault(key, Counter()), gang.name, change)
            if not self._by_pod_group[key]:
                del self._by_pod_group[key]
                self._pod_groups.pop(key, None)
