"""Load in files: NodeMetrics for `node.usage`, and MetricSamples for `node.metrics`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from difflib import get_close_matches

from policysched._manifests.fields.check import format_time, parse_time
from policysched._manifests.manifest import Body, Entry, Manifest
from policysched._model import (
    SAMPLE_LIFE_SECONDS,
    USAGE_RESOURCES,
    LoadSample,
    MetricKey,
    Object,
    Pod,
    SampleRecord,
)
from policysched._quantity import parse_quantity

SAMPLE_KINDS = (("metrics.k8s.io", "NodeMetrics"), ("policysched.io", "MetricSamples"))
_OURS = "policysched.io/v1"

Warn = Callable[[str, str], None]  # given a place and a problem


def sample_manifests(samples: Iterable[LoadSample]) -> list[Body]:
    """Give it the samples of cpu and memory together, since a node has one object for both."""
    usage: dict[str, Body] = {}
    queries = []
    for sample in samples:
        if not sample.is_usage:
            queries += _metric_samples(sample)
            continue
        for node, (value, at) in sample.values.items():
            manifest = usage.setdefault(
                node, _object("metrics.k8s.io/v1beta1", "NodeMetrics", node, at)
            )
            amount = f"{round(value * 1e9)}n" if sample.metric == "cpu" else str(round(value))
            manifest.setdefault("usage", {})[sample.metric] = amount
    return [*usage.values(), *queries]


def _metric_samples(sample: LoadSample) -> list[Body]:
    """One object for each instant at which some node was measured."""
    by_time: defaultdict[float, dict[str, float]] = defaultdict(dict)
    for node, (value, at) in sample.values.items():
        by_time[at][node] = value
    return [
        _object(_OURS, "MetricSamples", sample.metric, at) | {"values": values}
        for at, values in by_time.items()
    ]


def _object(api_version: str, kind: str, name: str, at: float) -> Body:
    timestamp = format_time(datetime.fromtimestamp(at, UTC))
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "uid": "", "resourceVersion": ""},  # as a snapshot promises
        "timestamp": timestamp,
    }


def is_sample(entry: Entry) -> bool:
    return (entry.group, entry.kind) in SAMPLE_KINDS


def read_samples(
    entries: Iterable[Entry], objects: Iterable[Object], now: datetime, warn: Warn
) -> list[SampleRecord]:
    """One for each metric, without the values that were already too old."""
    values: dict[MetricKey, dict[str, tuple[float, float]]] = {}
    givers: dict[tuple[MetricKey, str], Manifest] = {}
    for manifest in entries:
        if not (isinstance(manifest, Manifest) and is_sample(manifest)):
            continue
        read_at = manifest.taken_at or now
        at = (parse_time(manifest.body.get("timestamp", "")) or read_at).timestamp()
        is_stale = at + SAMPLE_LIFE_SECONDS < read_at.timestamp()
        if is_stale:
            advice = "" if manifest.taken_at else "; with no timestamp it would count as fresh"
            warn(manifest.place(), f"it is over three minutes old, so it is missing{advice}")
        for key, node, value in _values_in(manifest):
            if (first := givers.setdefault((key, node), manifest)) is not manifest:
                problem = f"node {node} has two values, the first at {first.origin.place()}"
                raise manifest.error(problem)
            if not is_stale:
                values.setdefault(key, {})[node] = (value, at)
    # A running pod that was written with no times counts as placed now, yet is meant to be old.
    running = (each for each in objects if isinstance(each, Pod) and each.node_name)
    undated_pods = frozenset(
        pod.uid for pod in running if pod.arrival and not (pod.scheduled or pod.started)
    )
    return [
        SampleRecord.of(LoadSample(metric, is_usage, by_node, expires=False, includes=undated_pods))
        for (is_usage, metric), by_node in values.items()
    ]


def _values_in(manifest: Manifest) -> Iterator[tuple[MetricKey, str, float]]:
    if manifest.kind == "NodeMetrics":
        for resource, amount in manifest.body.get("usage", {}).items():
            if resource in USAGE_RESOURCES:
                yield (True, resource), manifest.name, float(parse_quantity(amount))
            elif close := get_close_matches(resource.lower(), USAGE_RESOURCES, n=1, cutoff=0.6):
                problem = f'usage has no resource "{resource}"; did you mean "{close[0]}"?'
                raise manifest.error(problem, ["usage", resource])
        return
    if (version := manifest.body.get("apiVersion", _OURS)) != _OURS:
        problem = f"its format is {version}, and this policysched reads {_OURS}"
        raise manifest.error(problem, ["apiVersion"])
    for node, text in manifest.body.get("values", {}).items():
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            problem = f'the value of node {node} is "{text[:60]}", but must be a number'
            raise manifest.error(problem, ["values", node])
        yield (False, manifest.name), node, value
