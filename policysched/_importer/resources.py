"""NodeResourcesFit's scoring strategies as expressions, rounded where kube-scheduler rounds."""

import json
import re
from itertools import pairwise

from policysched._importer.settings import Setting

STRATEGIES = ("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")
DEFAULT_RESOURCES = [("cpu", 1), ("memory", 1)]

_CORE = {"cpu": ".cpu", "memory": ".memory", "ephemeral-storage": ".storage"}
_POINTS_PER_SCORE = 10  # a shape's scores run to 10, and a node's to 100


class Lets:
    """The `let` statements of one policy."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}

    def define(self, name: str, value: str) -> str:
        name = stem = re.sub(r"^(?=\d)|[^A-Za-z0-9]+", "_", name)
        copies = 1
        while self.values.setdefault(name, value) != value:
            copies += 1
            name = f"{stem}_{copies}"
        return name


def weighted(weight: int, value: str) -> str:
    return value if weight == 1 else f"{weight} * {value}"


def read_resources(setting: Setting) -> list[tuple[str, int]]:
    resources = [
        (entry["name"].text(), entry["weight"].integer(100, default=0) or 1)
        for entry in setting.items()
    ]
    return resources or DEFAULT_RESOURCES


def resource_score(strategy: str, arguments: Setting, lets: Lets) -> str | None:
    """The name of a `let` that scores from 0 to 100. None if no resource counts."""
    resources = read_resources(arguments["resources"])
    if strategy == "LeastAllocated" and sorted(resources) == DEFAULT_RESOURCES:
        return "kube.scores.leastAllocated"
    is_ratio = strategy == "RequestedToCapacityRatio"
    shape = []
    if is_ratio:
        is_plugin = arguments.path[-1] == "args"
        shape = _read_shape(arguments if is_plugin else arguments["requestedToCapacityRatio"])
    points, weights = [], []
    for resource, weight in resources:
        if not (resource in _CORE or "/" in resource or resource.startswith("hugepages-")):
            arguments["resources"].warn(f'"{resource}" is left out, as kube-scheduler does')
            continue
        if resource in ("cpu", "memory"):
            arguments.warn(
                "a container with no request counts as 0 in this score, "
                "where kube-scheduler counts 100m of CPU and 200Mi of memory"
            )
        name = resource.rpartition("/")[2]
        score = _percent(resource, name, strategy == "LeastAllocated", lets)
        if is_ratio:
            score = lets.define(f"{name}_points", _interpolate(shape, score))
        # A missing score drops out of the mean. So does a ratio's score of 0.
        counts = f"{score} > 0" if is_ratio else f"has({score})"
        if resource not in _CORE:
            counts += f" and pod.requests[{json.dumps(resource)}] > 0"
        weights.append(lets.define(f"{name}_weight", f"if {counts} then {weight} else 0"))
        points.append(f"{weights[-1]} * ({score} ?? 0)")
    if not points:
        return None
    total = lets.define("points", " + ".join(points))
    divisor = lets.define("weights", " + ".join(weights))
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", strategy).lower()
    return lets.define(name, f"floor({total} / {divisor}{' + 0.5' * is_ratio}) ?? 0")


def _percent(resource: str, name: str, left: bool, lets: Lets) -> str:
    """The percentage used, or `left`, with the pod on the node. Missing if the node has none."""
    key = _CORE.get(resource) or f"[{json.dumps(resource)}]"
    pod, size = f"pod.requests{key}", f"node.allocatable{key}"
    if left:
        amount = lets.define(f"{name}_left", f"max(node.free{key} - {pod}, 0)")
        return lets.define(f"{name}_percent_left", f"floor(100 * {amount} / {size})")
    amount = lets.define(f"{name}_used", f"node.requested{key} + {pod}")
    return lets.define(f"{name}_percent", f"min(floor(100 * {amount} / {size}), 100)")


def _read_shape(arguments: Setting) -> list[tuple[int, int]]:
    shape: list[tuple[int, int]] = []
    for point in arguments["shape"].items():
        utilization = point["utilization"].integer(100, default=0)
        if shape and utilization <= shape[-1][0]:
            raise point["utilization"].error("must be greater than the one before it")
        shape.append((utilization, point["score"].integer(10, default=0) * _POINTS_PER_SCORE))
    if not shape:
        raise arguments["shape"].error("needs at least one point")
    return shape


def _interpolate(shape: list[tuple[int, int]], used: str) -> str:
    """The first point's score, plus as much of each segment's rise as `used` has covered."""
    text = f"{shape[0][1]}"
    for (start, low), (end, high) in pairwise(shape):
        if low != high:
            covered = f"clamp({used}{f' - {start}' if start else ''}, 0, {end - start})"
            sign = "+" if high > low else "-"
            text += f" {sign} floor({abs(high - low)} * {covered} / {end - start})"
    if text.isdigit():
        return f"if has({used}) then {text} else 0"
    return text.removeprefix("0 + ")
