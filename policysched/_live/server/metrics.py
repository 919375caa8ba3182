"""What `/metrics` says. The scheduler's thread updates it, and a scrape only reads it."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from policysched import __version__
from policysched._engine import Cause, Decision, Evict, Placement, Reason, Release, Stay, Wait
from policysched._escaping import inert
from policysched._kube import shorten
from policysched._live.server.gpu_metrics import GpuMetrics
from policysched._live.server.load_metrics import LoadMetrics
from policysched._live.server.queue_metrics import WAIT_SECONDS, QueueMetrics
from policysched._model import KINDS, Pod

_MOST_RULES = 500
_OTHER_RULES = "(other)"
_LABEL_BYTES = 200
_SECONDS = [0.001 * 2**power for power in range(-3, 15)]
_RESULTS = ("scheduled", "unschedulable", "error")


@dataclass(frozen=True, slots=True)
class Sample:
    """What can be read only on the scheduler's loop."""

    pending: Mapping[str, int] = field(default_factory=dict)
    cache: Mapping[str, int] = field(default_factory=dict)
    waiting_gangs: int = 0
    stranded_gangs: int = 0
    due_pods: Mapping[Stay, int] = field(default_factory=dict)
    unsettled_binds: int = 0
    rested_nodes: Mapping[str, int] = field(default_factory=dict)


class Metrics:
    def __init__(self, profile: str, lock_name: str | None) -> None:
        self.sample = Sample()
        self.is_ready = False
        self.unavailable_kinds: Collection[str] = ()
        self.cluster_warnings = 0
        self.is_leading = False
        self.untried_since = math.inf  # in epoch seconds
        self._lock_name = lock_name
        self._rejections: dict[str, int] = {}
        self._reloads = {"accepted": 0, "refused": 0}
        self._last_reload_was_accepted = True
        self._bundle_hash: str | None = None
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self.queues = QueueMetrics(self._registry)
        self.load = LoadMetrics(self._registry)
        self.gpus = GpuMetrics()
        histogram = partial(
            Histogram, namespace="scheduler", registry=self._registry, buckets=_SECONDS
        )
        durations = histogram(
            "scheduling_attempt_duration_seconds",
            "Time to decide on a pod and bind it.",
            ["profile", "result"],
        )
        attempts = Counter(
            "scheduler_schedule_attempts",
            "Attempts to schedule a pod, by result.",
            ["profile", "result"],
            registry=self._registry,
        )
        self._results = {
            each: (attempts.labels(profile, each), durations.labels(profile, each))
            for each in _RESULTS
        }
        self._algorithm = histogram(
            "scheduling_algorithm_duration_seconds", "Time to decide on a pod or a gang."
        )
        self._victims = histogram(
            "preemption_victims", "Victims of one preemption.", buckets=[2**n for n in range(7)]
        )
        self._pod_waits = Histogram(
            "policysched_pod_wait_seconds",
            "Time from a pod's creation to its bind.",
            registry=self._registry,
            buckets=WAIT_SECONDS,
        )
        evictions = Counter(
            "policysched_evictions",
            "Pods that were preempted, moved or expelled, by cause.",
            ["cause"],
            registry=self._registry,
        )
        self._evictions = {cause: evictions.labels(cause.value) for cause in Cause}
        self.kubelet_refusals = Counter(
            "policysched_kubelet_refusals",
            "Pods that we bound and that a kubelet did not admit.",
            registry=self._registry,
        )
        self.device_clashes = Gauge(
            "policysched_device_clashes",
            "Claims of our bound pods that have a device which another claim has too.",
            registry=self._registry,
        )
        self._releases = Counter(
            "policysched_gang_releases",
            "Gangs released because they never reached their minimum.",
            registry=self._registry,
        )

    def attempted(self, decisions: Sequence[Decision], started: float) -> None:
        seconds = time.monotonic() - started
        self._algorithm.observe(seconds)
        if not decisions:  # the pod waits, for the same reason as before
            self._count("unschedulable", seconds)
        for decision in decisions:
            if isinstance(decision, Wait):
                self._waits(decision, seconds)
            elif isinstance(decision, Evict):
                self._victims.observe(len(decision.victims))
            elif isinstance(decision, Release):
                self._releases.inc()

    def bound(self, pod: Pod, queue: str | None, attempt_started: float) -> None:
        self._count("scheduled", time.monotonic() - attempt_started)
        waited = max(time.time() - pod.created, 0.0)
        self._pod_waits.observe(waited)
        self.queues.bound(queue, waited)

    def evicted(self, victim: Placement, cause: Cause) -> None:
        self._evictions[cause].inc()
        self.queues.evicted(victim, cause)

    def reloaded(self, *, accepted: bool) -> None:
        self._reloads["accepted" if accepted else "refused"] += 1
        self._last_reload_was_accepted = accepted

    def bundle_changed(self, bundle_hash: str) -> None:
        """Forgets the old bundle's rules, so that label values do not pile up over reloads."""
        self._bundle_hash = bundle_hash
        self._rejections = {}

    def collect(self) -> Iterator[Metric]:
        sample = self.sample
        untried_age = max(0.0, time.time() - self.untried_since)
        yield from self._registry.collect()
        yield from self.queues.collect()
        yield from self.load.collect()
        yield from self.gpus.collect()
        yield _gauges("scheduler_pending_pods", "Pods not yet placed.", "queue", sample.pending)
        yield _gauges("scheduler_cache_size", "Objects known.", "type", sample.cache)
        meaning = "Nodes that are avoided because their kubelet refused pods."
        yield _gauges("policysched_rested_nodes", meaning, "tenants", sample.rested_nodes)
        due = {stay.value: sample.due_pods.get(stay, 0) for stay in Stay}
        meaning = "Pods that are due to be expelled, by what holds them back."
        yield _gauges("policysched_pods_due_for_expulsion", meaning, "obstacle", due)
        yield _counters(
            "policysched_rule_rejections",
            "Times that a pod was given a reason to wait in which this rule refused some node.",
            "rule",
            self._rejections,
        )
        yield _counters("policysched_reloads", "Policy versions judged.", "result", self._reloads)
        unavailable = {kind: kind in self.unavailable_kinds for kind in KINDS}
        meaning = "1 while the pods that need this kind wait because it cannot be watched."
        yield _gauges("policysched_kind_unavailable", meaning, "kind", unavailable)
        in_force = {self._bundle_hash: 1} if self._bundle_hash else {}
        yield _gauges("policysched_bundle_info", "The bundle in force.", "hash", in_force)
        yield _gauges("policysched_build_info", "The release.", "version", {__version__: 1})
        for name, meaning, value in (
            ("last_reload_successful", "0 if refused.", self._last_reload_was_accepted),
            ("cluster_warnings", "Rules that do not suit the nodes.", self.cluster_warnings),
            ("waiting_gangs", "Gangs with a member not yet placed.", sample.waiting_gangs),
            ("stranded_gangs", "Broken gangs that any job may evict.", sample.stranded_gangs),
            ("unsettled_binds", "Binds whose outcome is not yet known.", sample.unsettled_binds),
            ("oldest_untried_pod_age_seconds", "The longest wait for a first try.", untried_age),
            ("ready", "1 while /readyz passes.", self.is_ready),
        ):
            yield GaugeMetricFamily(f"policysched_{name}", meaning, value=value)
        if self._lock_name:
            leading = {self._lock_name: self.is_leading}
            yield _gauges("leader_election_master_status", "1 on the leader.", "name", leading)

    def _count(self, result: str, seconds: float) -> None:
        attempts, durations = self._results[result]
        attempts.inc()
        durations.observe(seconds)

    def _waits(self, wait: Wait, seconds: float) -> None:
        self._count("error" if wait.reason is Reason.ERROR else "unschedulable", seconds)
        counts = self._rejections
        for rule in wait.rules:
            key = rule if rule in counts or len(counts) < _MOST_RULES else _OTHER_RULES
            counts[key] = counts.get(key, 0) + 1


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _counters(name: str, meaning: str, label: str, values: dict[str, int]) -> Metric:
    totals: defaultdict[str, int] = defaultdict(int)
    for key, value in values.copy().items():  # the scheduler's thread may be adding to it
        totals[shorten(inert(key), _LABEL_BYTES)] += value
    family = CounterMetricFamily(name, meaning, labels=[label])
    for key, value in totals.items():
        family.add_metric([key], value)
    return family
