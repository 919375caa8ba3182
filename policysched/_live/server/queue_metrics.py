"""The metrics of team queues, their departments and their pools."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import prometheus_client
from prometheus_client.core import GaugeMetricFamily, Metric

from policysched._engine import Cause, Engine, Placement
from policysched._escaping import inert
from policysched._kube import shorten
from policysched._model import OTHER_QUEUES, Queues, QueueSpec, in_pool, over_all_pools, split_pool

_MOST_QUEUES = 200
_THE_REST = "(other)"
_LABEL_BYTES = 200
WAIT_SECONDS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400)
_AMOUNTS = {
    "requested": "What the {}'s placed pods request",
    "guarantee": "What the {} is guaranteed",
    "fair_share": "The {}'s fair share",
    "usage": "The decayed mean of the {}'s requests, by which fair share orders",
}

_Amounts = Mapping[str, float]


class _Gauges:
    """Parents and pools have metrics of their own, so that no sum counts anything twice."""

    def __init__(self) -> None:
        self._sums: defaultdict[tuple[str, str], defaultdict[str, Counter[str]]]
        self._sums = defaultdict(lambda: defaultdict(Counter))

    def add(self, level: str, metric: str, label: str, amounts: _Amounts) -> None:
        self._sums[level, metric][label].update(amounts)

    def families(self) -> Iterator[Metric]:
        for (level, metric), by_label in self._sums.items():
            name, meaning = f"policysched_{level}", _AMOUNTS[metric].format(level)
            labels = [level, "resource"]
            whole = GaugeMetricFamily(f"{name}_{metric}", f"{meaning}.", labels=labels)
            in_pools = GaugeMetricFamily(
                f"{name}_pool_{metric}", f"{meaning} in a pool.", labels=[*labels, "pool"]
            )
            for label, amounts in by_label.items():
                for key, units in amounts.items():
                    resource, pool = split_pool(key)
                    value = units / 1000 if resource == "cpu" else units
                    if pool is None:
                        whole.add_metric([label, resource], value)
                    else:
                        in_pools.add_metric([label, resource, _shown(pool)], value)
            yield from (each for each in (whole, in_pools) if each.samples)


class QueueMetrics:
    """Tenants can make up queue names, so only declarations give labels."""

    def __init__(self, registry: prometheus_client.CollectorRegistry) -> None:
        self._specs: Mapping[str, QueueSpec] = {}
        self._labels: dict[str, str] = {}
        self._departments: dict[str, str] = {}
        self._sample: Sequence[Metric] = ()
        self._charged: Mapping[tuple[str, str | None], float] = {}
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
        self._gpu_seconds = prometheus_client.Counter(
            "policysched_queue_gpu_seconds",
            "The GPUs that the queue's placed pods have held, times for how long.",
            ["queue", "pool"],
            registry=registry,
        )

    def declare(self, specs: Mapping[str, QueueSpec]) -> None:
        parents = {each.parent for each in specs.values()}
        leaves = [name for name in specs if name not in parents]
        labels = _labels(sorted(leaves, key=lambda name: name != OTHER_QUEUES))
        self._departments = _labels([name for name in specs if name in parents])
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
        self._charge(engine.gpu_seconds())
        if not engine.bundle.has_queues:
            self._sample = ()
            return
        queues, waiting, usage = engine.cluster.queues, engine.waiting_by_queue(), engine.usage()
        names = {*self._specs, *queues.in_use(), *waiting, *usage} - {OTHER_QUEUES}
        pods = Counter(dict.fromkeys(self._labels.values(), 0))
        for name, count in waiting.items():
            pods[self._label(name)] += count
        self._sample = [
            _family("queue_waiting_pods", "The queue's pods not yet placed.", "queue", pods),
            *self._amounts(queues, names, usage, engine.fair_shares()).families(),
            self._parents(),
            _outside(engine),
        ]

    def collect(self) -> Iterator[Metric]:
        yield from self._sample

    def _amounts(
        self,
        queues: Queues,
        names: Iterable[str],
        usage: Mapping[str, _Amounts],
        shares: Mapping[str, _Amounts],
    ) -> _Gauges:
        gauges, zeros = _Gauges(), dict.fromkeys(queues.resources, 0)
        for label in self._labels.values():
            gauges.add("queue", "requested", label, zeros)
            gauges.add("queue", "usage", label, zeros)
        for name in names:
            spec, held = queues.spec(name), queues.holdings(name)
            level, label = "queue", self._label(name)
            if queues.tree.children(name):
                # Pods go on running in a queue that a new bundle has made a parent.
                if (own := +Counter(queues.own_holdings(name)))["pods"]:
                    gauges.add(
                        level, "requested", _THE_REST, {k: own[k] for k in _keys(zeros, own)}
                    )
                if name not in self._departments:
                    continue
                level, label = "department", self._departments[name]
            promised = _with_totals(spec.guarantee if spec else {})
            nothing = zeros | dict.fromkeys(promised, 0)
            gauges.add(level, "requested", label, {k: held.get(k, 0) for k in _keys(nothing, held)})
            gauges.add(level, "guarantee", label, promised)
            gauges.add(level, "fair_share", label, _with_totals(shares.get(name, {})))
            gauges.add(level, "usage", label, usage.get(name, zeros))
        return gauges

    def _parents(self) -> Metric:
        family = GaugeMetricFamily(
            "policysched_queue_parent_info", "The tree of queues.", labels=["queue", "parent"]
        )
        for name, spec in self._specs.items():
            if spec.parent is not None:
                family.add_metric([_shown(name), _shown(spec.parent)], 1)
        return family

    def _charge(self, totals: Mapping[tuple[str, str | None], float]) -> None:
        """Only what is new is added, so a name's past stays under the label that it had then."""
        for (name, pool), seconds in totals.items():
            declared = name if name in self._specs else OTHER_QUEUES
            label = _shown(declared) if declared in self._specs else _THE_REST
            new = max(seconds - self._charged.get((name, pool), 0), 0)
            self._gpu_seconds.labels(label, _shown(pool or "")).inc(new)
        self._charged = totals

    def _label(self, name: str) -> str:
        return self._labels.get(name if name in self._specs else OTHER_QUEUES, _THE_REST)


def _shown(name: str) -> str:
    return shorten(inert(name), _LABEL_BYTES)


def _labels(names: Sequence[str]) -> dict[str, str]:
    return {name: _shown(name) for name in names[:_MOST_QUEUES]}


def _keys(always: _Amounts, held: _Amounts) -> set[str]:
    """An account also counts its pods, which is a resource only if the bundle names it."""
    return {*always, *(each for each in held if each != "pods")}


def _with_totals(amounts: _Amounts) -> _Amounts:
    resources = {split_pool(name)[0] for name in amounts}
    return {**amounts, **{each: over_all_pools(amounts, each) or 0 for each in resources}}


def _outside(engine: Engine) -> Metric:
    held, pools = engine.held_outside(), engine.cluster.pools.names
    gpus = {_shown(pool): held.get(in_pool("gpu", pool), 0) for pool in pools}
    gpus[""] = held.get("gpu", 0) - sum(gpus.values())
    return _family("gpus_outside_queues", "The GPUs of placed pods with no queue.", "pool", gpus)


def _family(name: str, meaning: str, label: str, values: _Amounts) -> Metric:
    family = GaugeMetricFamily(f"policysched_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
