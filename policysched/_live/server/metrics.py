"""What `/metrics` says. The scheduler's loop adds to plain numbers, which a scrape only reads."""

import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from policysched import __version__
from policysched._engine import Bind, Decision, Evict, Reason, Wait
from policysched._escaping import inert
from policysched._kube import shorten

_MOST_RULES = 500
_OTHER_RULES = "(other)"
_LABEL_BYTES = 200
_SECONDS = [0.001 * 2**power for power in range(-3, 15)]
_LONGEST_BIND_SECONDS = 900.0


class _Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def __len__(self) -> int:
        return sum(self._counts)

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def add_to(self, family: HistogramMetricFamily, *labels: str) -> HistogramMetricFamily:
        bounds = [*map(str, self._bounds), "+Inf"]
        family.add_metric(
            labels, list(zip(bounds, accumulate(self._counts), strict=True)), self._sum
        )
        return family


@dataclass(frozen=True, slots=True)
class Sample:
    """What can be read only on the scheduler's loop."""

    pending: Mapping[str, int] = field(default_factory=dict)
    cache: Mapping[str, int] = field(default_factory=dict)
    waiting_gangs: int = 0
    unsettled_binds: int = 0


class Metrics:
    def __init__(self, profile: str, lock_name: str | None) -> None:
        self.sample = Sample()
        self.is_ready = False
        self.is_leading = False
        self._profile = profile
        self._lock_name = lock_name
        self._results = {
            name: _Histogram(_SECONDS) for name in ("scheduled", "unschedulable", "error")
        }
        self._binding_since: dict[str, float] = {}
        self._prune_at = 1
        self._rejections: dict[str, int] = {}
        self._reloads = {"accepted": 0, "refused": 0}
        self._last_reload_was_accepted = True
        self._bundle_hash: str | None = None
        self._algorithm = _Histogram(_SECONDS)
        self._victims = _Histogram([2.0**power for power in range(7)])

    def attempted(self, decisions: Sequence[Decision], started: float) -> None:
        seconds = time.monotonic() - started
        self._algorithm.observe(seconds)
        if not decisions:  # the pod waits, for the same reason as before
            self._results["unschedulable"].observe(seconds)
        for decision in decisions:
            if isinstance(decision, Bind):
                self._binds(decision, started)
            elif isinstance(decision, Wait):
                self._waits(decision, seconds)
            elif isinstance(decision, Evict):
                self._victims.observe(len(decision.victims))

    def bound(self, uid: str) -> None:
        now = time.monotonic()
        started = self._binding_since.pop(uid, now - _LONGEST_BIND_SECONDS)
        self._results["scheduled"].observe(now - started)

    def reloaded(self, *, accepted: bool) -> None:
        self._reloads["accepted" if accepted else "refused"] += 1
        self._last_reload_was_accepted = accepted

    def bundle_changed(self, bundle_hash: str) -> None:
        """Forgets the old bundle's rules, so that ever-new names add up to nothing."""
        self._bundle_hash = bundle_hash
        self._rejections = {}

    def collect(self) -> Iterator[Metric]:
        sample = self.sample
        attempts = CounterMetricFamily(
            "scheduler_schedule_attempts",
            "Attempts to schedule a pod, by result.",
            labels=["profile", "result"],
        )
        durations = HistogramMetricFamily(
            "scheduler_scheduling_attempt_duration_seconds",
            "Time to decide on a pod and bind it.",
            labels=["profile", "result"],
        )
        for result, histogram in self._results.items():
            attempts.add_metric([self._profile, result], len(histogram))
            histogram.add_to(durations, self._profile, result)
        yield attempts
        yield durations
        yield self._algorithm.add_to(
            HistogramMetricFamily(
                "scheduler_scheduling_algorithm_duration_seconds",
                "Time to decide on a pod or a gang.",
            )
        )
        yield self._victims.add_to(
            HistogramMetricFamily("scheduler_preemption_victims", "Victims of one preemption.")
        )
        yield _gauges("scheduler_pending_pods", "Pods not yet placed.", "queue", sample.pending)
        yield _gauges("scheduler_cache_size", "Objects known.", "type", sample.cache)
        yield _counters(
            "policysched_rule_rejections",
            "Times that a pod was given a reason to wait in which this rule refused some node.",
            "rule",
            self._rejections,
        )
        yield _counters("policysched_reloads", "Policy versions judged.", "result", self._reloads)
        in_force = {self._bundle_hash: 1} if self._bundle_hash else {}
        yield _gauges("policysched_bundle_info", "The bundle in force.", "hash", in_force)
        yield _gauges("policysched_build_info", "The release.", "version", {__version__: 1})
        for name, meaning, value in (
            ("last_reload_successful", "0 if refused.", self._last_reload_was_accepted),
            ("waiting_gangs", "Gangs with a member not yet placed.", sample.waiting_gangs),
            ("unsettled_binds", "Binds whose outcome is not yet known.", sample.unsettled_binds),
            ("ready", "1 while /readyz passes.", self.is_ready),
        ):
            yield GaugeMetricFamily(f"policysched_{name}", meaning, value=value)
        if self._lock_name:
            leading = {self._lock_name: self.is_leading}
            yield _gauges("leader_election_master_status", "1 on the leader.", "name", leading)

    def _binds(self, bind: Bind, started: float) -> None:
        if len(self._binding_since) >= self._prune_at:  # of the binds that never came about
            oldest = started - _LONGEST_BIND_SECONDS
            self._binding_since = {
                uid: at for uid, at in self._binding_since.items() if at > oldest
            }
            self._prune_at = 2 * len(self._binding_since) + 1000
        for placement in bind.placements:
            self._binding_since[placement.pod.uid] = started

    def _waits(self, wait: Wait, seconds: float) -> None:
        self._results["error" if wait.reason is Reason.ERROR else "unschedulable"].observe(seconds)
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
    totals: dict[str, int] = {}
    for key, value in values.copy().items():  # the scheduler's thread may be adding to it
        shown = shorten(inert(key), _LABEL_BYTES)
        totals[shown] = totals.get(shown, 0) + value
    family = CounterMetricFamily(name, meaning, labels=[label])
    for key, value in totals.items():
        family.add_metric([key], value)
    return family
