"""Queueing hints: the filters that refused a job say which events could change their answer."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from policysched._engine.decisions import Fault, ReportFault
from policysched._engine.dependencies import Watch
from policysched._engine.groups import Groups
from policysched._model import Change, Cluster, Event, Pod
from policysched._plugins import Attempt, FilterPlugin, Topics

Waiter = TypeVar("Waiter", bound=Hashable)
_ANY = None  # the topic of those who depend on every pod


class TopicIndex(Generic[Waiter]):
    """Those who depend on one rule, by the topics of the pods that they depend on."""

    def __init__(self, about: Topics | None, report: ReportFault) -> None:
        self._about = about
        self._report = report
        self._waiters: Groups[Hashable, Waiter] = Groups()

    def __len__(self) -> int:
        return len(self._waiters)

    def add(self, waiter: Waiter, topics: Collection[Hashable] | None) -> None:
        self._waiters.add(waiter, [_ANY] if topics is None else topics)

    def discard(self, waiter: Waiter) -> None:
        self._waiters.discard(waiter)

    def concerned_by(self, event: Event, cluster: Cluster) -> Iterable[Waiter]:
        if self._about is None or not event.pods:
            return self._waiters
        found = dict.fromkeys(self._waiters.members(_ANY))
        for pod in event.pods if len(found) < len(self._waiters) else ():
            try:
                topics = self._about.topics_of(pod, event.node_row, cluster)
            except Exception as error:
                self._report(Fault(pod, error))
                topics = None
            if topics is None:
                return self._waiters
            for topic in topics:
                found.update(dict.fromkeys(self._waiters.members(topic)))
        return found


class Hints(Generic[Waiter]):
    def __init__(self, cluster: Cluster, report: ReportFault) -> None:
        self._cluster = cluster
        self._report = report
        self._indexes: dict[FilterPlugin, TopicIndex[tuple[Waiter, str]]] = {}
        self._rules: defaultdict[Change, dict[FilterPlugin, None]] = defaultdict(dict)
        self._watches: dict[Waiter, dict[tuple[FilterPlugin, str], Pod]] = {}  # by rule and UID

    def add(self, waiter: Waiter, watches: Iterable[Watch], attempt: Attempt) -> None:
        """`attempt` is for any pod of the waiter, and gives the view, the time and the gang."""
        own = self._watches[waiter] = {}
        for rule, pod in watches:
            # Freed room and devices are offered in order instead.
            if rule.is_about_room or rule.is_about_devices or (rule, pod.uid) in own:
                continue
            if rule not in self._indexes:
                self._indexes[rule] = TopicIndex(rule, self._report)
                for change in rule.wakes_on:
                    self._rules[change][rule] = None
            own[rule, pod.uid] = pod
            asking = Attempt(pod, attempt.view, attempt.now, attempt.gang, attempt.standing)
            self._indexes[rule].add((waiter, pod.uid), self._topics(rule, asking))

    def discard(self, waiter: Waiter) -> None:
        for rule, uid in self._watches.pop(waiter, ()):
            self._indexes[rule].discard((waiter, uid))
            if not self._indexes[rule]:
                del self._indexes[rule]
                for change in rule.wakes_on:
                    del self._rules[change][rule]

    def helped_by(self, event: Event) -> Iterator[Waiter]:
        """A hint that raises counts as a yes, since the attempt will tell."""
        for rule in self._rules[event.change]:
            for waiter, uid in self._indexes[rule].concerned_by(event, self._cluster):
                pod = self._watches[waiter][rule, uid]
                try:
                    helps = rule.could_help(event, pod, self._cluster)
                except Exception as error:
                    self._report(Fault(pod, error))
                    helps = True
                if helps:
                    yield waiter

    def _topics(self, plugin: FilterPlugin, attempt: Attempt) -> Collection[Hashable] | None:
        try:
            return plugin.topics(attempt)
        except Exception as error:
            self._report(Fault(attempt.pod, error))
            return None
