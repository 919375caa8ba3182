"""Queueing hints: which of the classes that failed could an event let in?

Freed room and devices are not handled here, but in `room.py`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from policysched._engine.decisions import Fault, ReportFault
from policysched._model import Change, Cluster, Event, Pod
from policysched._plugins import Attempt, FilterPlugin, Topics

Waiter = TypeVar("Waiter", bound=Hashable)


class Trigger(NamedTuple):
    """Stands in for a filter where something else keeps a pod waiting."""

    wakes_on: frozenset[Change]
    could_help: Callable[[Event, Pod, Cluster], bool]
    most_waiters: float = math.inf  # for each shape; later ones are not woken by it


# A `when` may stop holding, and take its policy's filters with it.
OWN_NAMESPACE = Trigger(
    frozenset({Change.NAMESPACE}),
    lambda event, pod, _: event.record is not None and event.record.name == pod.namespace,
)
DOMAINS = Trigger(
    frozenset({Change.NODE_LABELS, Change.NODE_ADDED, Change.NODE_REMOVED}), lambda *_: True
)
# A pod that stood in the way, other than by its size, may have become evictable.
STANDINGS = Trigger(frozenset({Change.POD_STANDING}), lambda *_: True)
ANY_DEVICES = Trigger(frozenset({Change.DEVICES}), lambda *_: True)
PUBLISHED_DEVICES = Trigger(frozenset({Change.DEVICES}), lambda event, *_: not event.devices)
DEPARTURES = Trigger(frozenset({Change.POD_GONE, Change.POD_RELABELLED}), lambda *_: True)
NOMINEES = Trigger(frozenset({Change.POD_GONE, Change.POD_PLACED}), lambda *_: True)
# The watched pod itself has lost its nomination. It only keeps messages true, so in a long backlog
# the rest can wait for their regular retry.
WITHDRAWAL = Trigger(
    frozenset({Change.POD_GONE}), lambda event, pod, _: event.pods[0].uid == pod.uid, 16
)


class Watch(NamedTuple):
    """A rule that refused a pod. Watches with one rule and one shape are asked only once."""

    rule: FilterPlugin | Trigger
    shape: Hashable
    pod: Pod


class TopicIndex(Generic[Waiter]):
    """Those who depend on one rule, by the topics of the pods that they depend on."""

    _ANY = (None,)

    def __init__(self, about: Topics | None, report: ReportFault) -> None:
        self._about = about
        self._report = report
        self._topics: dict[Waiter, Collection[Hashable]] = {}
        self._waiters: dict[Hashable, dict[Waiter, None]] = {}

    def __len__(self) -> int:
        return len(self._topics)

    def add(self, waiter: Waiter, topics: Collection[Hashable] | None) -> None:
        self._topics[waiter] = self._ANY if topics is None else frozenset(topics)
        for topic in self._topics[waiter]:
            self._waiters.setdefault(topic, {})[waiter] = None

    def discard(self, waiter: Waiter) -> None:
        for topic in self._topics.pop(waiter, ()):
            del self._waiters[topic][waiter]
            if not self._waiters[topic]:
                del self._waiters[topic]

    def concerned_by(self, event: Event, cluster: Cluster) -> Collection[Waiter]:
        if self._about is None or not event.pods:
            return self._topics
        found = dict(self._waiters.get(None, {}))
        for pod in event.pods if len(found) < len(self._topics) else ():
            try:
                topics = self._about.topics_of(pod, event.node_row, cluster)
            except Exception as error:
                self._report(Fault(pod, error))
                topics = None
            if topics is None:
                return self._topics
            for topic in topics:
                found.update(self._waiters.get(topic, ()))
        return found


class Hints(Generic[Waiter]):
    def __init__(self, cluster: Cluster, report: ReportFault) -> None:
        self._cluster = cluster
        self._report = report
        self._indexes: dict[FilterPlugin | Trigger, TopicIndex[Hashable]] = {}  # of shapes
        self._rules: defaultdict[Change, dict[FilterPlugin | Trigger, None]] = defaultdict(dict)
        self._watchers: dict[Hashable, tuple[Pod, dict[Waiter, None]]] = {}  # by rule and shape
        self._watches: dict[Waiter, dict[tuple[FilterPlugin | Trigger, Hashable], None]] = {}

    def add(self, waiter: Waiter, watches: Iterable[Watch], attempt: Attempt) -> None:
        """`attempt` is for any pod of the waiter, and gives the view, the time and the gang."""
        own = self._watches[waiter] = {}
        for rule, shape, pod in watches:
            plugin = rule if isinstance(rule, FilterPlugin) else None
            if plugin and (plugin.is_about_room or plugin.is_about_devices):
                continue
            if rule not in self._indexes:
                self._indexes[rule] = TopicIndex(plugin, self._report)
                for change in rule.wakes_on:
                    self._rules[change][rule] = None
            if (rule, shape) not in self._watchers:
                self._watchers[rule, shape] = (pod, {})
                asking = Attempt(pod, attempt.view, attempt.now, attempt.gang, attempt.standing)
                self._indexes[rule].add(shape, self._topics(plugin, asking) if plugin else None)
            waiters = self._watchers[rule, shape][1]
            if isinstance(rule, FilterPlugin) or len(waiters) < rule.most_waiters:
                waiters[waiter] = own[rule, shape] = None

    def discard(self, waiter: Waiter) -> None:
        for rule, shape in self._watches.pop(waiter, ()):
            waiters = self._watchers[rule, shape][1]
            del waiters[waiter]
            if not waiters:
                del self._watchers[rule, shape]
                self._indexes[rule].discard(shape)
            if not self._indexes[rule]:
                del self._indexes[rule]
                for change in rule.wakes_on:
                    del self._rules[change][rule]

    def helped_by(self, event: Event) -> Iterator[Waiter]:
        """A hint that raises counts as a yes, since the attempt will tell."""
        for rule in self._rules[event.change]:
            for shape in self._indexes[rule].concerned_by(event, self._cluster):
                pod, waiters = self._watchers[rule, shape]
                try:
                    helps = rule.could_help(event, pod, self._cluster)
                except Exception as error:
                    self._report(Fault(pod, error))
                    helps = True
                yield from waiters if helps else ()

    def _topics(self, plugin: FilterPlugin, attempt: Attempt) -> Collection[Hashable] | None:
        try:
            return plugin.topics(attempt)
        except Exception as error:
            self._report(Fault(attempt.pod, error))
            return None
