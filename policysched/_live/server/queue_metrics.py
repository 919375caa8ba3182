"""The metrics that have a team queue as a label."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import prometheus_client
from prometheus_client.core import GaugeMetricFamily, Metric

from policysched._engine import Cause, Engine, Placement
from policysched._escaping import inert
from policysched._kube import shorten
from policysched._model import OTHER_QUEUES, QueueSpec

_MOST_QUEUES = 200
_THE_REST = "(other)"
_LABEL_BYTES = 200
WAIT_SECONDS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400)
_AMOUNTS = {
    "requested": "What the queue's placed pods request.",
    "guarantee": "What the queue is guaranteed.",
    "usage": "The decayed mean of its requests, by which fair share orders.",
}


@dataclass(frozen=True, slots=True)
class _Sample:
    waiting: Counter[str] = field(default_factory=Counter)
    # By metric, and then by label and resource.
    amounts: Mapping[str, Mapping[tuple[str, str], float]] = field(default_factory=dict)


class QueueMetrics:
    """Tenants can make up queue names, so only declarations give labels."""

    def __init__(self, registry: prometheus_client.CollectorRegistry) -> None:
        self._specs: Mapping[str, QueueSpec] = {}
        self._labels: dict[str, str] = {}
        self._sample = _Sample()
        self._evictions = prometheus_client.Counter(
            "policysched_queue_evictions",
            "The queue's pods that were evicted, by cause.",
            ["queue", "cause"],
            registry=registry,
        )
        self._waits = prometheus_client.Histogram(
            "policysched_queue_wait_seconds",
            "Time from a pod's creation to its bind.",
            ["queue"],
            registry=registry,
            buckets=WAIT_SECONDS,
        )

    def declare(self, specs: Mapping[str, QueueSpec]) -> None:
        names = sorted(specs, key=lambda name: name != OTHER_QUEUES)[:_MOST_QUEUES]
        labels = {name: shorten(inert(name), _LABEL_BYTES) for name in names}
        for gone in set(self._labels.values()).difference(labels.values()):
            self._waits.remove(gone)
            for cause in Cause:
                self._evictions.remove(gone, cause.value)
        for label in labels.values():  # a series that starts at 1 would show no increase
            self._waits.labels(label)
            for cause in Cause:
                self._evictions.labels(label, cause.value)
        self._specs, self._labels = specs, labels

    def bound(self, queue: str | None, waited: float) -> None:
        if queue is not None:
            self._waits.labels(self._label(queue)).observe(waited)

    def evicted(self, victim: Placement, cause: Cause) -> None:
        if victim.queue is not None:
            self._evictions.labels(self._label(victim.queue), cause.value).inc()

    def take_sample(self, engine: Engine) -> None:
        if not engine.bundle.has_queues:
            self._sample = _Sample()
            return
        queues, waiting, usage = engine.cluster.queues, engine.waiting_by_queue(), engine.usage()
        members: dict[str, list[str]] = {label: [] for label in self._labels.values()}
        for name in {*self._specs, *queues.in_use(), *waiting, *usage} - {OTHER_QUEUES}:
            members.setdefault(self._label(name), []).append(name)
        pods: Counter[str] = Counter()
        amounts: dict[str, dict[tuple[str, str], float]] = {metric: {} for metric in _AMOUNTS}
        for label, names in members.items():
            pods[label] = sum(waiting.get(name, 0) for name in names)
            means = [usage[name] for name in names if name in usage]
            guarantees = [spec.guarantee for spec in map(queues.spec, names) if spec]
            for resource in queues.resources:
                key, unit = (label, resource), 1000 if resource == "cpu" else 1
                requested = map(queues.requested, names, itertools.repeat(resource))
                amounts["requested"][key] = sum(requested) / unit
                amounts["usage"][key] = sum(each[resource] for each in means) / unit
                if promised := [each[resource] for each in guarantees if resource in each]:
                    amounts["guarantee"][key] = sum(promised) / unit
        self._sample = _Sample(pods, amounts)

    def collect(self) -> Iterator[Metric]:
        sample = self._sample
        family = GaugeMetricFamily(
            "policysched_queue_waiting_pods", "The queue's pods not yet placed.", labels=["queue"]
        )
        for label, count in sample.waiting.items():
            family.add_metric([label], count)
        yield family
        for metric, values in sample.amounts.items():
            family = GaugeMetricFamily(
                f"policysched_queue_{metric}", _AMOUNTS[metric], labels=["queue", "resource"]
            )
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family

    def _label(self, name: str) -> str:
        return self._labels.get(name if name in self._specs else OTHER_QUEUES, _THE_REST)
