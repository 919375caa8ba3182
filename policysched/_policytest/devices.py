"""The shorthand for a node's devices and for those that a pod asks for, or already has."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as with_changes

from msgspec.structs import replace

from policysched._files import advice
from policysched._manifests import Body
from policysched._model import (
    Device,
    DeviceClaim,
    DeviceRequest,
    Given,
    NodeSelector,
    NodeTerm,
    Object,
    Pod,
    Requirement,
    Result,
    Slice,
    consumption,
)
from policysched._policytest.file import Excerpt
from policysched._policytest.shorthand import names_of, quantities, taints_of

_API = "resource.k8s.io/v1"
_GPU = "gpu.nvidia.com"  # a driver, and the class of its devices
_GPU_CAPACITY = {"memory": "80Gi"}
_TYPES = {bool: "bool", int: "int", str: "string"}


def device_documents(
    nodes: Sequence[Excerpt], pods: Sequence[Excerpt], objects: Sequence[Excerpt]
) -> Iterator[Excerpt]:
    """The slices and claims of these entries, and a class for each driver that has none."""
    classes = [
        str(metadata.get("name"))
        for each in objects
        if each.value["kind"] == "DeviceClass"
        and isinstance(metadata := each.value.get("metadata"), dict)
    ]
    for node in nodes:
        for driver, devices in _devices_by_driver(node).items():
            if driver not in classes:
                classes.append(driver)
                spec = {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}]}
                yield _document(node, "DeviceClass", {"name": driver}, spec)
            for name in names_of(node):
                own = {"driver": driver, "nodeName": name, "pool": {"name": name}}
                metadata = {"name": f"{name}-{driver}"}
                yield _document(node, "ResourceSlice", metadata, own | {"devices": devices})
    for pod in pods:
        if requests := pod.entries("devices"):
            matching = [{"matchAttribute": each} for each in _listed(pod.value, "matchAttribute")]
            wire = [_request(index, each, classes) for index, each in enumerate(requests)]
            for name in names_of(pod):
                metadata = {"name": name, "namespace": pod.value.get("namespace", "default")}
                claim = {"devices": {"requests": wire, "constraints": matching}}
                yield _document(pod, "ResourceClaim", metadata, claim)


def with_shares_and_allocations(objects: Sequence[Object], pods: Sequence[Excerpt]) -> list[Object]:
    """Adds to the claims of these entries what depends on the devices' capacities."""
    entries = {
        f"{entry.value.get('namespace', 'default')}/{name}": entry
        for entry in pods
        if "devices" in entry.value
        for name in names_of(entry)
    }
    owners = {each.full_name: each for each in objects if isinstance(each, Pod)}
    devices = [device for each in objects if isinstance(each, Slice) for device in each.devices]
    used: dict[object, Counter[str]] = {}

    def completed(claim: DeviceClaim) -> DeviceClaim:
        written, pod = entries[claim.key].entries("devices"), owners[claim.key]
        requests = tuple(map(_with_share, claim.spec.requests, written))
        claim = replace(claim, spec=replace(claim.spec, requests=requests))
        if not pod.node_name:
            if early := next((each for each in written if "has" in each.value), None):
                raise early.error('"has" is for a pod that already runs; add "node"', ["has"])
            return claim
        here = [each for each in devices if each.node == pod.node_name]
        pairs = zip(requests, written, strict=True)
        results = tuple(held for pair in pairs for held in _held(*pair, here, used))
        on_node = NodeTerm((), (Requirement("metadata.name", "In", (pod.node_name,)),))
        return replace(claim, given=Given(results, NodeSelector((on_node,))), reserved=(pod.uid,))

    return [
        completed(each) if isinstance(each, DeviceClaim) and each.key in entries else each
        for each in objects
    ]


def _document(entry: Excerpt, kind: str, metadata: Body, spec: Mapping[str, object]) -> Excerpt:
    body = {"apiVersion": _API, "kind": kind, "metadata": metadata, "spec": dict(spec)}
    return with_changes(entry, value=body)


def _devices_by_driver(node: Excerpt) -> dict[str, list[Body]]:
    found: dict[str, dict[str, Body]] = {}
    for entry in node.entries("devices"):
        short = entry.value
        driver = short.get("driver", _GPU)
        usual = _GPU_CAPACITY if driver == _GPU else {}
        capacity = quantities(entry, "capacity") if "capacity" in short else usual
        if short.get("shareable") and not capacity:
            raise entry.error("a shareable device needs a capacity to share", ["shareable"])
        attributes = short.get("attributes", {})
        device = {
            "attributes": {key: _attribute(value) for key, value in attributes.items()},
            "capacity": {name: {"value": amount} for name, amount in capacity.items()},
            "allowMultipleAllocations": short.get("shareable", False),
            "taints": taints_of(entry),
        }
        for name in names_of(entry):
            if name in found.setdefault(driver, {}):
                raise entry.error(f'another device of this node is named "{name}"', ["name"])
            found[driver][name] = {"name": name, **device}
    return {driver: list(devices.values()) for driver, devices in found.items()}


def _attribute(value: object) -> Body:
    is_version = isinstance(value, str) and re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", value)
    return {"version" if is_version else _TYPES.get(type(value), "int"): value}


def _listed(short: Body, key: str) -> list[str]:
    value = short.get(key, [])
    return [value] if isinstance(value, str) else list(value)


def _request(index: int, entry: Excerpt, classes: Sequence[str]) -> Body:
    short = entry.value
    if (name := short.get("class", _GPU)) not in classes:
        raise entry.error(f'there is no device class "{name}"; {advice(name, classes)}', ["class"])
    if "share" in short and "capacity" in short:
        raise entry.error('"share" and "capacity" set the same thing; keep one', ["share"])
    has = _listed(short, "has")
    if has and short.get("count", len(has)) != len(has):
        raise entry.error(f'the count is {short["count"]}, and "has" names {len(has)}', ["has"])
    exactly = {
        "deviceClassName": name,
        "count": int(short.get("count", len(has) or 1)),
        "selectors": [{"cel": {"expression": each}} for each in _listed(short, "selector")],
        "tolerations": [{"key": key, "operator": "Exists"} for key in short.get("tolerates", ())],
        "capacity": {"requests": quantities(entry, "capacity")},
    }
    return {"name": f"request-{index}", "exactly": exactly}


def _with_share(request: DeviceRequest, entry: Excerpt) -> DeviceRequest:
    [only] = request.alternatives
    wanted = replace(only.wanted, fraction=float(entry.value.get("share", 0)))
    return replace(request, alternatives=(replace(only, wanted=wanted),))


def _held(
    request: DeviceRequest, entry: Excerpt, here: Sequence[Device], used: dict[object, Counter[str]]
) -> Iterator[Result]:
    [only] = request.alternatives
    if "has" not in entry.value:
        raise entry.error('this pod already runs, so name its devices with "has"')
    # Where two drivers use one name, the class tells them apart.
    by_name = {
        each.id.name: each
        for each in sorted(here, key=lambda each: each.id.driver == only.wanted.device_class)
    }
    for name in _listed(entry.value, "has"):
        if (device := by_name.get(name)) is None:
            raise entry.error(f'its node has no device "{name}"; {advice(name, by_name)}', ["has"])
        capacities = device.traits.capacities
        if (taken := consumption(only.wanted, (capacities, device.traits.is_shareable))) is None:
            raise entry.error(f"{name} does not have the capacity that this asks for", ["has"])
        is_taken = taken[0] is None and device.id in used
        (total := used.setdefault(device.id, Counter())).update(taken[0] or {})
        if is_taken or any(total[each] > capacities[each].value for each in total):
            raise entry.error(f"other running pods leave too little of {name}", ["has"])
        yield Result(only.name, device.id, taken[0])
