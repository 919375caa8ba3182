"""Load in files: NodeMetrics for `node.usage`, and MetricSamples for `node.metrics`."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from policysched._manifests.fields.check import format_time
from policysched._manifests.manifest import Body
from policysched._model import LoadSample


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
        _object("policysched.io/v1", "MetricSamples", sample.metric, at) | {"values": values}
        for at, values in by_time.items()
    ]


def _object(api_version: str, kind: str, name: str, at: float) -> Body:
    timestamp = format_time(datetime.fromtimestamp(at, UTC))
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name},
        "timestamp": timestamp,
    }
