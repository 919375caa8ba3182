"""The series about polls of load. A query is known by its name, and usage by None."""

from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily, Metric

from policysched._escaping import inert
from policysched._kube import shorten

_LABELS = ("source", "query")
_RESULTS = ("ok", "partial", "failed")
_LABEL_BYTES = 200


class LoadMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.failing: frozenset[str | None] = frozenset()
        self._declared: frozenset[str | None] = frozenset()
        self._polls = Counter(
            "policysched_load_polls",
            "Polls of usage or of a query, by result.",
            [*_LABELS, "result"],
            registry=registry,
        )

    def declare(self, queries: Iterable[str | None]) -> None:
        """Starts their series at zero, so that the first failure shows as an increase."""
        self._declared = frozenset(queries)
        for query in self._declared:
            for result in _RESULTS:
                self._polls.labels(*_labels(query), result)

    def polled(self, query: str | None, result: str) -> None:
        self._polls.labels(*_labels(query), result).inc()

    def collect(self) -> Iterator[Metric]:
        meaning = "1 while a rule reads this, and a fault leaves every node without a value."
        family = GaugeMetricFamily("policysched_load_failing", meaning, labels=_LABELS)
        failing = set(map(_labels, self.failing))
        for labels in sorted(failing.union(map(_labels, self._declared))):
            family.add_metric(labels, labels in failing)
        yield family


def _labels(query: str | None) -> tuple[str, str]:
    if query is None:
        return "metrics.k8s.io", ""
    return "prometheus", shorten(inert(query), _LABEL_BYTES)
