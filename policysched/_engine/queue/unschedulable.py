"""Pods and gangs that were tried in vain, each waiting for what could change the answer."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from policysched._engine.decisions import Fault, ReportFault
from policysched._engine.queue.heap import NamedHeap
from policysched._model import Change, Cluster, Event, Pod
from policysched._plugins import FilterPlugin


class Trigger(NamedTuple):
    """Stands in for a filter where something else keeps a pod waiting."""

    wakes_on: frozenset[Change]
    could_help: Callable[[Event, Pod, Cluster], bool]


# A `when` may stop holding, and take its policy's filters with it.
OWN_NAMESPACE = Trigger(
    frozenset({Change.NAMESPACE}),
    lambda event, pod, _: event.record is not None and event.record.name == pod.namespace,
)
DOMAINS = Trigger(frozenset({Change.NODE_LABELS, Change.NODE_REMOVED}), lambda *_: True)
DEPARTURES = Trigger(frozenset({Change.POD_GONE, Change.POD_RELABELLED}), lambda *_: True)


class Watch(NamedTuple):
    """A filter that refused a pod. Pods of one shape share a watch, and so its cost."""

    rule: FilterPlugin | Trigger
    shape: Hashable
    pod: Pod

    @property
    def key(self) -> tuple[object, object]:
        return (self.rule, self.shape)

    def is_helped_by(self, event: Event, cluster: Cluster, report: ReportFault) -> bool:
        try:
            return self.rule.could_help(event, self.pod, cluster)
        except Exception as error:  # it is only a hint: an attempt will tell
            report(Fault(self.pod, error))
            return True


@dataclass(slots=True)
class Parked:
    uids: set[str]
    watches: Sequence[Watch] = ()
    wants_a_node: bool = False
    backing_off: bool = False


@dataclass(slots=True)
class _Watchers:
    watch: Watch
    names: dict[str, None] = field(default_factory=dict)


class Parking:
    """Entries go by a name: a gang's, or a lone pod's UID."""

    def __init__(self) -> None:
        self._entries: dict[str, Parked] = {}
        self._name_of: dict[str, str] = {}
        self._watchers: defaultdict[Change, dict[Hashable, _Watchers]] = defaultdict(dict)
        self._wanting_a_node: dict[str, None] = {}
        self._deadlines: NamedHeap[float] = NamedHeap()

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def get(self, name: str) -> Parked | None:
        return self._entries.get(name)

    def name_of(self, uid: str) -> str | None:
        return self._name_of.get(uid)

    def count(self, *, backing_off: bool) -> int:
        entries = self._entries.values()
        return sum(len(each.uids) for each in entries if each.backing_off == backing_off)

    def park(self, name: str, entry: Parked, until: float) -> None:
        for uid in entry.uids:
            self.discard(uid)
        entry.uids.update(self.release(name))
        self._entries[name] = entry
        self._name_of.update(dict.fromkeys(entry.uids, name))
        self._deadlines.push(name, until)
        if entry.wants_a_node:
            self._wanting_a_node[name] = None
        for watch in entry.watches:
            for change in watch.rule.wakes_on:
                watchers = self._watchers[change].setdefault(watch.key, _Watchers(watch))
                watchers.names[name] = None

    def release(self, name: str) -> Collection[str]:
        entry = self._entries.pop(name, None)
        if entry is None:
            return ()
        for uid in entry.uids:
            del self._name_of[uid]
        self._deadlines.discard(name)
        self._wanting_a_node.pop(name, None)
        for watch in entry.watches:
            for change in watch.rule.wakes_on:
                if watchers := self._watchers[change].get(watch.key):
                    watchers.names.pop(name, None)
                    if not watchers.names:
                        del self._watchers[change][watch.key]
        return entry.uids

    def discard(self, uid: str) -> None:
        name = self._name_of.pop(uid, None)
        if name is not None:
            self._entries[name].uids.remove(uid)
            if not self._entries[name].uids:
                self.release(name)

    def helped_by(self, event: Event, cluster: Cluster, report: ReportFault) -> list[str]:
        names = list(self._wanting_a_node) if event.change is Change.NODE_ADDED else []
        for watchers in self._watchers[event.change].values():
            if watchers.watch.is_helped_by(event, cluster, report):
                names.extend(watchers.names)
        return names

    def next_deadline(self) -> tuple[float, str] | None:
        return self._deadlines.peek() if self._deadlines else None
