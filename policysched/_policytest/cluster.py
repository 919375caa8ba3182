"""The cluster of one test case: its shorthand for nodes and pods, expanded into manifests."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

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
)
from policysched._model import Node, Object, Pod
from policysched._policytest.file import Excerpt
from policysched._quantity import QuantityError, parse_quantity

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

    def label(self, node: str, key: str) -> str | None:
        return next(each for each in self.nodes[node] if each.name == node).labels.get(key)


def build_cluster(file: Excerpt, case: Excerpt) -> CaseCluster:
    def defining(key: str) -> Excerpt:
        """A key of the case replaces the same key of the file."""
        return case if key in case.value else file

    def expanded(key: str, make: Callable[[Excerpt, Body, datetime], Body]) -> Iterator[Excerpt]:
        for entry in defining(key).entries(key):
            for metadata in _metadata(entry, now):
                yield replace(entry, value=make(entry, metadata, now))

    now = _now(defining("now"))
    documents = [
        *expanded("namespaces", _namespace),
        *expanded("nodes", _node),
        *expanded("pods", _pod),
        *defining("objects").entries("objects"),
    ]
    entry_names = {
        entry.within: entry.value["name"]
        for key in ("nodes", "pods")
        for entry in defining(key).entries(key)
    }
    warnings = Warnings()
    entries = complete(_manifests(documents, warnings), warnings)
    objects = decode_all(entries, now, warnings)
    manifests = [each for each in entries if isinstance(each, Manifest)]
    if problems := warnings.lines():
        raise InputError(problems[0])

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
    return CaseCluster(now, objects, dict(pods), dict(nodes))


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
    if "age" in short:
        amount, unit = re.findall("[0-9]+|[a-z]+", short["age"])
        age = timedelta(seconds=int(amount) * _SECONDS[unit])
        if now.replace(tzinfo=None) - datetime.min < age:
            raise entry.error("this age reaches back before the year 1", ["age"])
        shared["creationTimestamp"] = format_time(now - age)
    suffixes = [f"-{n}" for n in range(int(short["replicas"]))] if "replicas" in short else [""]
    return (shared | {"name": short["name"] + suffix} for suffix in suffixes)


def _namespace(entry: Excerpt, metadata: Body, now: datetime) -> Body:
    return {"kind": "Namespace", "metadata": metadata}


def _node(entry: Excerpt, metadata: Body, now: datetime) -> Body:
    metadata["labels"] = {"kubernetes.io/hostname": metadata["name"]} | metadata.get("labels", {})
    taints = []
    for text in entry.value.get("taints", ()):
        key, *value, effect = re.split("[=:]", text)
        taints.append({"key": key, "value": "".join(value), "effect": effect})
    return {
        "kind": "Node",
        "metadata": metadata,
        "spec": _with_spec(entry, {"taints": taints}, {"taints": "taints"}),
        "status": {"allocatable": _DEFAULT_ALLOCATABLE | _resources(entry, "allocatable")},
    }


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
    fields = dict.fromkeys([*_RESOURCES, "requests"], "containers")
    fields |= {key: key for key in spec} | {"node": "nodeName", "tolerates": "tolerations"}
    ready = {"type": "Ready", "status": str(short.get("ready", True))}
    return {
        "kind": "Pod",
        "metadata": metadata,
        "spec": _with_spec(entry, spec, fields),
        "status": {"phase": "Running", "conditions": [ready]} if "node" in short else {},
    }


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
        try:
            parse_quantity(amounts.setdefault(name, str(amount)))
        except QuantityError as error:
            raise entry.error(f"{format_path(path)}: {error}", path) from None
    return amounts
