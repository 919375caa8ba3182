"""The cluster of one test case: its shorthand for nodes and pods, expanded into manifests."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import takewhile

from policysched._compiler import Bundle
from policysched._engine import Settings
from policysched._files import InputError, advice, format_path
from policysched._manifests import (
    Body,
    Manifest,
    Warnings,
    as_manifest,
    complete,
    decode_all,
    format_time,
    parse_time,
    read_samples,
)
from policysched._model import (
    OTHER_QUEUES,
    USUAL_RESOURCES,
    Node,
    Object,
    Pod,
    QueueTree,
    split_pool,
)
from policysched._policytest.devices import device_documents, with_shares_and_allocations
from policysched._policytest.file import Excerpt
from policysched._policytest.shorthand import names_of, quantities, quantity, taints_of
from policysched._quantity import QuantityError, thousandths, to_units
from policysched._simulator import PastUsage, SimulatedCluster

_MONDAY_NOON = "2025-01-06T12:00:00Z"
_DEFAULT_ALLOCATABLE = {"cpu": "8", "memory": "32Gi", "pods": "110"}
_RESOURCES = {"cpu": "cpu", "memory": "memory", "gpu": "nvidia.com/gpu"}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, slots=True)
class CaseCluster:
    """`pods` and `nodes` are keyed by each object's name, and by the name of its entry."""

    now: datetime
    objects: list[Object]
    pods: dict[str, list[Pod]]
    nodes: dict[str, list[Node]]
    settings: Settings
    usage: PastUsage

    def simulated(self, bundle: Bundle) -> SimulatedCluster:
        now = self.now.timestamp()
        return SimulatedCluster(bundle, self.objects, now, self.settings, self.usage)

    def label(self, node: str, key: str) -> str | None:
        return next(each for each in self.nodes[node] if each.name == node).labels.get(key)


def build_cluster(file: Excerpt, case: Excerpt, bundle: Bundle) -> CaseCluster:
    def defining(key: str) -> Excerpt:
        """A key of the case replaces the same key of the file."""
        return case if key in case.value else file

    def expanded(key: str, make: Callable[[Excerpt, Body, datetime], Body]) -> Iterator[Excerpt]:
        for entry in defining(key).entries(key):
            for metadata in _metadata(entry, now):
                yield replace(entry, value=make(entry, metadata, now))

    now = _now(defining("now"))
    written = {key: defining(key).entries(key) for key in ("nodes", "pods", "objects")}
    documents = [
        *expanded("namespaces", _namespace),
        *expanded("nodes", _node),
        *expanded("pods", _pod),
        *_samples(written["nodes"], bundle),
        *written["objects"],
        *device_documents(**written),
    ]
    entry_names = {
        entry.within: entry.value["name"] for key in ("nodes", "pods") for entry in written[key]
    }
    warnings = Warnings()
    entries = complete(_manifests(documents, warnings), warnings)
    objects = decode_all(entries, now, warnings)
    manifests = [each for each in entries if isinstance(each, Manifest)]
    if problems := warnings.lines():
        raise InputError(problems[0])
    # A sample that is too old is what a test may be about, so it earns no warning.
    objects += read_samples(entries, objects, now, lambda _place, _problem: None)

    entry_of = {
        (each.kind, each.namespace, each.name): entry_names.get(each.origin.within)
        or each.origin.value["metadata"]["name"]
        for each in manifests
        if isinstance(each.origin, Excerpt)
    }
    pods: defaultdict[str, list[Pod]] = defaultdict(list)
    nodes: defaultdict[str, list[Node]] = defaultdict(list)
    for each in objects:
        if isinstance(each, Pod):
            entry_name = entry_of.get(("Pod", each.namespace, each.name), each.name)
            for name in dict.fromkeys([each.name, entry_name]):
                pods[name].append(each)
                pods[f"{each.namespace}/{name}"].append(each)
        elif isinstance(each, Node):
            for name in dict.fromkeys([each.name, entry_of["Node", "", each.name]]):
                nodes[name].append(each)
    _refuse_absent_nodes(manifests)
    objects = with_shares_and_allocations(objects, written["pods"])
    settings = Settings(hold_after=0) if defining("hold").value.get("hold") else Settings()
    usage = PastUsage(_usage(defining("usage"), bundle), now.timestamp())
    return CaseCluster(now, objects, dict(pods), dict(nodes), settings, usage)


def _usage(defining: Excerpt, bundle: Bundle) -> dict[str, dict[str, int]]:
    usage: dict[str, dict[str, int]] = {}
    counted = dict.fromkeys(split_pool(e)[0] for e in (*USUAL_RESOURCES, *bundle.queue_resources))
    for queue, amounts in defining.value.get("usage", {}).items():
        if queue not in bundle.queues and OTHER_QUEUES not in bundle.queues:
            message = f'there is no queue "{queue}"; {advice(queue, bundle.queues)}'
            raise defining.error(message, ["usage", queue])
        for resource, amount in amounts.items():
            path = ["usage", queue, resource]
            if resource not in counted:
                message = f'queues do not count "{resource}"; {advice(resource, counted)}'
                raise defining.error(message, path)
            try:
                usage.setdefault(queue, {})[resource] = to_units(resource, thousandths(amount))
            except QuantityError as error:
                raise defining.error(f"{format_path(path)}: {error}", path) from None
    return _with_parents(usage, QueueTree(bundle.queues))


def _with_parents(given: dict[str, dict[str, int]], tree: QueueTree) -> dict[str, dict[str, int]]:
    """A parent that is given no usage has the sum of its children's."""
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for queue, amounts in given.items():
        for parent in takewhile(lambda each: each not in given, tree.path(queue)[1:]):
            sums[parent].update(amounts)
    return given | {name: dict(each) for name, each in sums.items()}


def _manifests(documents: list[Excerpt], warnings: Warnings) -> Iterator[Manifest]:
    for serial, document in enumerate(documents):
        if (manifest := as_manifest(document, warnings, serial, in_test=True)) is None:
            raise document.error(f"a {document.value['kind']} has no effect in a test")
        yield manifest


def _now(defining: Excerpt) -> datetime:
    if now := parse_time(defining.value.get("now", _MONDAY_NOON)):
        return now
    raise defining.error(f"now must be a time such as {_MONDAY_NOON}", ["now"])


def _refuse_absent_nodes(manifests: list[Manifest]) -> None:
    nodes = [each.name for each in manifests if each.kind == "Node"]
    for pod in manifests:
        if pod.kind == "Pod" and (node := pod.spec.get("nodeName")) and node not in nodes:
            raise pod.error(f'there is no node "{node}"; {advice(node, nodes)}', ["node"])


def _metadata(entry: Excerpt, now: datetime) -> Iterator[Body]:
    short = entry.value
    shared = {key: short[key] for key in ("namespace", "labels", "annotations") if key in short}
    if "age" in short or "runtime" in short:
        shared["creationTimestamp"] = _ago(entry, "age" if "age" in short else "runtime", now)
    return (shared | {"name": name} for name in names_of(entry))


def _seconds(duration: str) -> int:
    amount, unit = re.findall("[0-9]+|[a-z]+", duration)
    return int(amount) * _SECONDS[unit]


def _ago(entry: Excerpt, key: str, now: datetime) -> str:
    span = timedelta(seconds=_seconds(entry.value[key]))
    if now.replace(tzinfo=None) - datetime.min < span:
        raise entry.error(f"this {key} reaches back before the year 1", [key])
    return format_time(now - span)


def _namespace(entry: Excerpt, metadata: Body, now: datetime) -> Body:
    return {"kind": "Namespace", "metadata": metadata}


def _node(entry: Excerpt, metadata: Body, now: datetime) -> Body:
    metadata["labels"] = {"kubernetes.io/hostname": metadata["name"]} | metadata.get("labels", {})
    return {
        "kind": "Node",
        "metadata": metadata,
        "spec": _with_spec(entry, {"taints": taints_of(entry)}, {"taints": "taints"}),
        "status": {
            "allocatable": _DEFAULT_ALLOCATABLE | _resources(entry, "allocatable"),
            "conditions": [
                {"type": name, "status": str(status)}
                for name, status in entry.value.get("conditions", {}).items()
            ],
        },
    }


def _samples(nodes: list[Excerpt], bundle: Bundle) -> Iterator[Excerpt]:
    for entry in nodes:
        names, usage = names_of(entry), quantities(entry, "usage")
        for name in names if usage else ():
            body = {"kind": "NodeMetrics", "metadata": {"name": name}, "usage": usage}
            yield replace(entry, value=body)
        for metric, value in entry.value.get("metrics", {}).items():
            if metric not in bundle.metrics_read:
                hint = advice(metric, sorted(bundle.metrics_read))
                raise entry.error(
                    f'no rule reads the metric "{metric}"; {hint}', ["metrics", metric]
                )
            values = dict.fromkeys(names, value)
            body = {"kind": "MetricSamples", "metadata": {"name": metric}, "values": values}
            yield replace(entry, value=body)


def _pod(entry: Excerpt, metadata: Body, now: datetime) -> Body:
    short = entry.value
    if "owner" in short:
        kind, name = short["owner"].split("/")
        api_version = "batch/v1" if kind == "Job" else "apps/v1"
        owner = {"apiVersion": api_version, "kind": kind, "name": name, "controller": True}
        metadata["ownerReferences"] = [owner | {"uid": short["owner"]}]
    if short.get("terminating"):
        metadata["deletionTimestamp"] = format_time(now)
    resources = {"requests": _resources(entry, "requests")}
    spec = {
        "containers": [{"name": "main", "image": "main", "resources": resources}],
        "schedulerName": short.get("schedulerName", "policysched"),
        "priority": short.get("priority"),
        "nodeName": short.get("node"),
        "nodeSelector": short.get("nodeSelector"),
        "tolerations": [{"key": key, "operator": "Exists"} for key in short.get("tolerates", ())],
    }
    if "timeLimit" in short:
        spec["activeDeadlineSeconds"] = _seconds(short["timeLimit"])
    if "devices" in short:
        spec["resourceClaims"] = [{"name": "devices", "resourceClaimName": metadata["name"]}]
    fields = dict.fromkeys([*_RESOURCES, "requests"], "containers")
    fields |= {key: key for key in spec} | {"node": "nodeName", "tolerates": "tolerations"}
    fields |= {"timeLimit": "activeDeadlineSeconds", "devices": "resourceClaims"}
    return {
        "kind": "Pod",
        "metadata": metadata,
        "spec": _with_spec(entry, spec, fields),
        "status": _running(entry, now) if "node" in short else {},
    }


def _running(entry: Excerpt, now: datetime) -> Body:
    short = entry.value
    ready = {"type": "Ready", "status": str(short.get("ready", True))}
    if "runtime" not in short:
        return {"phase": "Running", "conditions": [ready]}
    if _seconds(short["runtime"]) > _seconds(short.get("age", short["runtime"])):
        raise entry.error("a pod's runtime cannot be longer than its age", ["runtime"])
    since = _ago(entry, "runtime", now)
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": since}
    return {"phase": "Running", "conditions": [ready, scheduled], "startTime": since}


def _with_spec(entry: Excerpt, spec: Body, fields: dict[str, str]) -> Body:
    """`fields` maps each shorthand key to the field of the spec that it sets."""
    written: Body = entry.value.get("spec", {})
    for key, field in fields.items():
        if key in entry.value and field in written:
            raise entry.error(f'"{key}" and spec.{field} set the same thing; keep one', [key])
    return spec | written


def _resources(entry: Excerpt, others: str) -> dict[str, str]:
    short = entry.value
    written = [([key], name, short[key]) for key, name in _RESOURCES.items() if key in short]
    written += [([others, name], name, amount) for name, amount in short.get(others, {}).items()]
    amounts: dict[str, str] = {}
    for path, name, amount in written:
        if name in amounts:
            raise entry.error(f"{name} is given twice", path)
        amounts[name] = quantity(entry, path, amount)
    return amounts
