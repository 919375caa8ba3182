"""What a checked expression means, said as plainly as possible: one node at a time, in Fractions,
straight from manifests. None is missing. The compiled form is tested against this."""

import json
import math
import operator
import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from fractions import Fraction

from policysched._language import (
    Aggregate,
    Apply,
    Constant,
    Field,
    If,
    ListOf,
    Lookup,
    Type,
    glob_matches,
    parse_bytes,
    parse_duration,
    parse_number,
    parse_version,
)
from policysched._quantity import parse_quantity

GPUS = ("nvidia.com/gpu", "amd.com/gpu")

TESTS = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda item, items: item in items,
    "matches": glob_matches,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "has": lambda _: True,
}
OPPOSITES = {"!=": "==", "not in": "in"}
FUNCTIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: left / right if right else None,
    "%": lambda left, right: left - right * math.floor(left / right) if right else None,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "floor": lambda value: Fraction(math.floor(value)),
    "ceil": lambda value: Fraction(math.ceil(value)),
    "clamp": lambda value, low, high: min(max(value, low), high),
    "number": parse_number,
    "bytes": parse_bytes,
    "duration": parse_duration,
    "version": parse_version,
}


class InexactError(Exception):
    """A value on the way, such as a third, has no float. The language promises nothing exact."""


@dataclass
class World:
    """Manifests by name. A placed pod has one container and a `nodeName`."""

    now: int
    nodes: dict = field(default_factory=dict)
    pods: dict = field(default_factory=dict)
    namespaces: dict = field(default_factory=dict)
    gangs: dict = field(default_factory=dict)  # a pod's name to its gang's
    standings: dict = field(default_factory=dict)  # to its queue, and whether it is borrowing
    since: dict = field(default_factory=dict)  # to when it got its node
    queues: dict = field(default_factory=dict)  # declarations
    usage: dict = field(default_factory=dict)  # by queue and resource, and steady
    pools: dict = field(default_factory=dict)  # in order: a label, and the values that it may have
    shares: dict = field(default_factory=dict)  # by queue and resource
    load: dict = field(default_factory=dict)  # by field and key, then by node: a value and its time

    def without(self, names):
        return replace(self, pods={name: self.pods[name] for name in self.pods.keys() - names})


@dataclass(frozen=True)
class Offer:
    """A device that the pod could get."""

    driver: str
    device_class: str
    manifest: dict  # as its slice lists it
    used: dict  # by capacity

    def read(self, name, key):
        if name in ("driver", "class", "name"):
            return {"driver": self.driver, "class": self.device_class, **self.manifest}[name]
        entries = self.manifest.get("attributes" if name == "attributes" else "capacity", {})
        found = [each for each in entries if self._in_full(each) == self._in_full(key)]
        if not found:
            return None
        [value] = entries[found[0]].values()
        if name == "attributes":
            return value if isinstance(value, str) else json.dumps(value)
        return parse_quantity(value) - (self.used.get(found[0], 0) if name == "free" else 0)

    def _in_full(self, name):
        return name if "/" in name else f"{self.driver}/{name}"


@dataclass(frozen=True)
class Interpreter:
    world: World
    pod: dict
    node: dict | None = None
    gang_size: int = 1
    gang_minimum: int = 1
    shared: World | None = None  # a what-if's world before this node's own changes
    other: dict | None = None
    device: Offer | None = None
    preemptor: dict | None = None

    def value(self, expr):
        value = self._value(expr)
        if isinstance(value, Fraction) and not all(
            float(value * scale) == value * scale for scale in (10**3, 10**6)
        ):
            raise InexactError
        return value

    def _value(self, expr):
        match expr:
            case Constant():
                return expr.value
            case ListOf():
                return [self.value(item) for item in expr.items]
            case If():
                return self.value(expr.then if self.value(expr.condition) else expr.otherwise)
            case Lookup():
                item = dict(zip(expr.keys, expr.items, strict=True)).get(self.value(expr.key))
                return self.value(item) if item else False if expr.type is Type.BOOL else None
            case Apply("string", (value,)):
                return text_of(self.value(value), value.type)
            case Apply("age", (text,)):
                text = self.value(text) or ""
                is_instant = re.fullmatch(r"[-0-9]{10}T[:0-9]{8}(Z|[-+][:0-9]{5})", text)
                then = is_instant and Fraction(datetime.fromisoformat(text).timestamp())
                return then and self.world.now - then
            case Apply("domain", (key, amount)):
                key = self.value(key)
                if (domain := labels(self.node).get(key)) is None:
                    return None
                nodes = [e for e in self.world.nodes.values() if labels(e).get(key) == domain]
                return sum(replace(self, node=each).value(amount) for each in nodes)
            case Apply():
                return apply(expr.name, [self.value(each) for each in expr.arguments])
            case Aggregate():
                return self._aggregate(expr)
            case Field():
                root, _, name = expr.path.partition(".")
                value = self._field(root, name, self.value(expr.key) if expr.key else None)
                return Fraction(value) if type(value) is int else value

    def _aggregate(self, expr):
        pods = self.world.pods.values()
        if expr.over == "node":
            pods = self._pods_here()
        elif expr.over == "domain":
            key = self.value(expr.domain_key)
            domain = labels(self.node).get(key)
            if domain is None:
                return None
            pods = [pod for pod in pods if labels(self._node_of(pod)).get(key) == domain]
        insides = (replace(self, other=pod) for pod in pods)
        counted = [e for e in insides if expr.condition is None or e.value(expr.condition)]
        values = [each.value(expr.value) if expr.value else 1 for each in counted]
        values = [each for each in values if each is not None]
        if expr.function == "sum":
            return sum(values, Fraction(0))
        return FUNCTIONS[expr.function](values, default=None)

    def _field(self, root, name, key):
        clock = datetime.fromtimestamp(self.world.now, UTC)
        match root, name:
            case (("pod" | "p"), _):
                return self._pod_field(self.pod if root == "pod" else self.other, name, key)
            case "node", _:
                return self._node_field(name, key)
            case "device", _:
                return self.device and self.device.read(name, key)
            case "gang", "requests":
                return request(self.pod, key) * self.gang_minimum  # its members are alike
            case "gang", "runtime":
                return self._gang_runtime()
            case "preemptor", _:
                return (
                    dict.fromkeys(["borrowing", "entitled", "moving"], False)
                    | (self.preemptor or {})
                ).get(name)
            case "gang", _:
                return {"size": self.gang_size, "minAvailable": self.gang_minimum}[name]
            case "queue", _:
                return self._queue_field(name, key)
            case "now", _:
                return {"hour": clock.hour, "weekday": clock.weekday() + 1}[name]
            case "cluster", "allocatable":
                return sum(allocatable(node, key) for node in self.world.nodes.values())
            case "cluster", "requested":
                world = self.shared if self.other and self.shared else self.world
                return sum(request(pod, key) for pod in world.pods.values())
        raise KeyError(root, name)

    def _gang_runtime(self):
        if (gang := self._pod_field(self.pod, "gang", None)) is None:
            return self._pod_field(self.pod, "runtime", None)
        runtimes = [
            self._pod_field(pod, "runtime", None)
            for pod in self.world.pods.values()
            if self._pod_field(pod, "gang", None) == gang
            and not self._pod_field(pod, "terminating", None)
        ]
        return max((each for each in runtimes if each is not None), default=None)

    def _pod_field(self, pod, name, key):
        metadata, spec = pod["metadata"], pod["spec"]
        match name:
            case "name" | "namespace":
                return metadata[name]
            case "labels" | "annotations":
                return metadata.get(name, {}).get(key)
            case "schedulerName" | "priorityClassName":
                return spec.get(name)
            case "serviceAccountName":
                return spec.get(name, "default")
            case "priority":
                return spec.get(name, 0)
            case "qos":
                return pod["status"]["qosClass"]
            case "age":
                return self._age(pod)
            case "runtime":
                since = self.world.since.get(metadata["name"])
                return self.world.now - since if since else None
            case "borrowing":
                return self._standing(pod)[1]
            case "owner.kind" | "owner.name":
                owners = [
                    each for each in metadata.get("ownerReferences", ()) if each["controller"]
                ]
                return owners[0][name.removeprefix("owner.")] if owners else None
            case "namespaceLabels":
                return labels(self.world.namespaces.get(metadata["namespace"])).get(key)
            case "namespaceAnnotations":
                namespace = self.world.namespaces.get(metadata["namespace"])
                return namespace and namespace["metadata"].get("annotations", {}).get(key)
            case "node.labels":
                return labels(self._node_of(pod)).get(key)
            case "requests":
                return request(pod, key)
            case "limits":
                return amount(spec["containers"][0]["resources"].get("limits", {}), key)
            case "gang":
                return self.world.gangs.get(metadata["name"])
            case "tolerates":
                keys = [each.get("key") for each in spec.get("tolerations", ())]
                return key is not None and (key in keys or None in keys)
            case "ready":
                return {"type": "Ready", "status": "True"} in pod["status"].get("conditions", ())
            case "terminating":
                return "deletionTimestamp" in metadata
        raise KeyError(name)

    def _queue_field(self, name, key):
        queue = self._standing(self.pod)[0]
        if queue is None or name == "name":
            return queue
        declared = self.world.queues.get(queue)
        match name:
            case "weight":
                return declared and declared["weight"]
            case "parent":
                return declared and declared.get("parent")
            case "guarantee" | "limit":
                amounts = declared[name] if declared else {}
                if key in amounts:
                    return parse_quantity(amounts[key])
                pooled = [amount for each, amount in amounts.items() if each.split()[0] == key]
                return sum(map(parse_quantity, pooled)) if pooled else None
            case "share":
                return Fraction(self.world.shares.get(queue, {}).get(key, 0))
            case "usage":
                return self.world.usage.get(queue, {}).get(key, 0)
            case "requested":
                pods = (self.shared or self.world).pods.values()
                others = [pod for pod in pods if pod is not self.pod]
                return sum(request(pod, key) for pod in others if self._standing(pod)[0] == queue)
        raise KeyError(name)

    def _standing(self, pod):
        return self.world.standings.get(pod["metadata"]["name"], (None, False))

    def _node_field(self, name, key):
        match name:
            case "name":
                return self.node["metadata"]["name"]
            case "pool":
                own, pools = labels(self.node), self.world.pools.items()
                return next((pool for pool, (k, values) in pools if own.get(k) in values), None)
            case "age":
                return self._age(self.node)
            case "labels" | "annotations":
                return self.node["metadata"].get(name, {}).get(key)
            case "taints":
                taints = [
                    each for each in self.node["spec"].get("taints", ()) if each["key"] == key
                ]
                return taints[0].get("value", "") if taints else None
            case "conditions":
                listed = self.node["status"].get("conditions", ())
                return next((each["status"] for each in listed if each["type"] == key), None)
            case "usage" | "metrics":
                return self._load(name, key)
            case "allocatable":
                return allocatable(self.node, key)
            case "requested":
                return sum(request(pod, key) for pod in self._pods_here())
            case "free":
                return sum(
                    max(allocatable(self.node, each) - self._node_field("requested", each), 0)
                    for each in resources(key)
                )
        raise KeyError(name)

    def _load(self, name, key):
        world = self.world
        value, at = world.load.get((name, key), {}).get(self._node_field("name", None), (None, 0))
        if value is None or world.now - at > 180:
            return None
        # A pod that has no time is only nominated, so it has yet to start.
        pods = self._pods_here() if name == "usage" else ()
        new = [e for e in pods if world.since.get(e["metadata"]["name"], at) >= at - 60]
        return Fraction(value) + sum(request(pod, key) for pod in new)

    def _age(self, manifest):
        created = datetime.fromisoformat(manifest["metadata"]["creationTimestamp"])
        return self.world.now - int(created.timestamp())

    def _node_of(self, pod):
        return self.world.nodes.get(pod["spec"]["nodeName"])

    def _pods_here(self):
        return [pod for pod in self.world.pods.values() if self._node_of(pod) is self.node]


def apply(name, arguments):
    if name == "??":
        return arguments[1] if arguments[0] is None else arguments[0]
    if name in OPPOSITES:
        return not apply(OPPOSITES[name], arguments)
    if name in TESTS:
        return None not in arguments and TESTS[name](*arguments)
    return None if None in arguments else FUNCTIONS[name](*arguments)


def text_of(value, type_):
    if value is None or type_ is Type.STRING:
        return value
    if type_ is Type.BOOL:
        return json.dumps(value)
    if type_ is Type.VERSION:
        return ".".join(map(str, value or [0]))
    sizes = {1: ""}
    if type_ is Type.DURATION:
        sizes = {1: "s", 60: "min", 3600: "h", 86400: "d"}
    if type_ is Type.BYTES:
        sizes |= {int(parse_quantity(f"1{e}")): e for e in re.findall(".i?", "kMGTPEKiMiGiTiPiEi")}
    size = max((each for each in sizes if value and value % each == 0), default=1)
    return f"{float(value / size):.15g}{sizes[size]}"


def labels(manifest):
    return manifest["metadata"].get("labels", {}) if manifest else {}


def resources(name):
    return GPUS if name == "gpu" else (name,)


def amount(quantities, name):
    found = [parse_quantity(quantities[each]) for each in resources(name) if each in quantities]
    return sum(found) if found else None


def allocatable(node, name):
    return amount(node["status"]["allocatable"], name) or 0


def request(pod, name):
    if name == "pods":
        return 1
    return amount(pod["spec"]["containers"][0]["resources"].get("requests", {}), name) or 0
