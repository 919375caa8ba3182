"""Device allocation by trying every combination. It reads manifests, and shares no product code."""

from collections import Counter, defaultdict
from itertools import combinations, product
from typing import NamedTuple

from tests.support.devices import DRIVER

NIC = "dra.net"
DOMAIN = "example.com"
_OWN = f'device.attributes["{DOMAIN}"]'


def _has(name, **value):
    return lambda device: device.attribute(f"{DOMAIN}/{name}") == value


# Every selector that a scene may use, with what it means.
CLASS_SELECTORS = {
    f'device.driver == "{driver}"': lambda device, driver=driver: device.id[0] == driver
    for driver in (DRIVER, NIC)
}
SELECTORS = {
    f'{_OWN}.model == "a"': _has("model", string="a"),
    f'{_OWN}.model != "a"': lambda device: not _has("model", string="a")(device),
    f'{_OWN}.model in ["b"]': _has("model", string="b"),
    f"has({_OWN}.fast) && {_OWN}.fast": _has("fast", bool=True),
    f'{_OWN}.firmware.isGreaterThan(semver("1.9.0"))': _has("firmware", version="1.10.0"),
    'device.capacity[device.driver].memory.compareTo(quantity("12")) >= 0': (
        lambda device: int(device.wire["capacity"]["memory"]["value"]) >= 12
    ),
}


class Device(NamedTuple):
    id: tuple
    wire: dict
    reach: dict  # the slice's spec, or the device itself
    taints: list

    def attribute(self, name):
        attributes = self.wire.get("attributes", {})
        return attributes.get(name) or attributes.get(name.removeprefix(f"{self.id[0]}/"))


class Use(NamedTuple):
    request: str
    device: tuple
    consumed: tuple | None  # sorted pairs, for a share
    is_admin: bool


class Reference:
    """An allocation is a sorted tuple of uses."""

    def __init__(self, manifests):
        kinds = defaultdict(dict)
        for each in manifests:
            kinds[each["kind"]][each["metadata"]["name"]] = each
        self.nodes, self.claims = kinds["Node"], kinds["ResourceClaim"]
        self._classes, self._rules = kinds["DeviceClass"], kinds["DeviceTaintRule"].values()
        self.devices, self._counters, self._unusable = {}, {}, []
        pools = defaultdict(list)
        for each in kinds["ResourceSlice"].values():
            pools[each["spec"]["driver"], each["spec"]["pool"]["name"]].append(each["spec"])
        for pool, specs in pools.items():
            latest = max(each["pool"]["generation"] for each in specs)
            self._read_pool(pool, [each for each in specs if each["pool"]["generation"] == latest])

    def allocations(self, claim, node):
        """All that the claim could be given on the node, if it were the only claim."""
        spec = self.claims[claim]["spec"]["devices"]
        for parts in product(*(list(self._serving(each, node)) for each in spec["requests"])):
            uses = [use for part in parts for use in part]
            whole = [use.device for use in uses if use.consumed is None]
            if len(set(whole)) == len(whole) and all(
                self._satisfies(each, uses) for each in spec["constraints"]
            ):
                yield tuple(sorted(uses))

    def go_together(self, allocations):
        """Whether no device, capacity or counter is given twice."""
        uses = [use for each in allocations for use in each if not use.is_admin]
        times, consumed, drawn = Counter(use.device for use in uses), Counter(), Counter()
        for use in uses:
            if use.consumed is None and times[use.device] > 1:
                return False
            consumed.update({(use.device, name): amount for name, amount in use.consumed or ()})
        for device in times.keys() & self.devices.keys():
            drawn.update(dict(_counters(device[:2], self.devices[device].wire, "consumesCounters")))
        return all(amount <= self._counters[key] for key, amount in drawn.items()) and all(
            amount <= int(self.devices[device].wire["capacity"][name]["value"])
            for (device, name), amount in consumed.items()
            if device in self.devices
        )

    def fit(self, claims, node, held):
        """Each way to add these claims on the node to `held`, the allocations by claim."""
        if not claims:
            yield held
        elif claims[0] in held:
            if all(self.reaches(self.devices[use.device], node) for use in held[claims[0]]):
                yield from self.fit(claims[1:], node, held)
        else:
            for each in self.allocations(claims[0], node):
                if self.go_together([*held.values(), each]):
                    yield from self.fit(claims[1:], node, held | {claims[0]: each})

    def nodes_for(self, pod, held):
        claims = claims_of(pod)
        return {n for n in self.nodes if next(self.fit(claims, n, held), None) is not None}

    def can_place(self, pods, held):
        return not pods or any(
            self.can_place(pods[1:], more)
            for node in self.nodes
            for more in self.fit(claims_of(pods[0]), node, held)
        )

    def reaches(self, device, node):
        if "nodeSelector" not in device.reach:
            return device.reach.get("nodeName", node) == node
        [term] = device.reach["nodeSelector"]["nodeSelectorTerms"]
        labels = self.nodes[node]["metadata"]["labels"]
        return all(labels.get(each["key"]) in each["values"] for each in term["matchExpressions"])

    def _read_pool(self, pool, specs):
        wires = [(spec, wire) for spec in specs for wire in spec["devices"]]
        counters = dict(each for spec in specs for each in _counters(pool, spec, "sharedCounters"))
        drawn = {key for _, wire in wires for key, _ in _counters(pool, wire, "consumesCounters")}
        if (
            any(spec["pool"]["resourceSliceCount"] != len(specs) for spec in specs)
            or len({wire["name"] for _, wire in wires}) < len(wires)
            or not drawn <= counters.keys()
        ):
            self._unusable += specs
            return
        self._counters |= counters
        for spec, wire in wires:
            key, taints = (*pool, wire["name"]), list(wire.get("taints", ()))
            named = dict(zip(("driver", "pool", "device"), key, strict=True))
            for rule in self._rules:
                if rule["spec"]["deviceSelector"].items() <= named.items():
                    taints.append(rule["spec"]["taint"])
            reach = wire if spec.get("perDeviceNodeSelection") else spec
            self.devices[key] = Device(key, wire, reach, taints)

    def _serving(self, request, node):
        name = request["name"]
        options = {f"{name}/{each['name']}": each for each in request.get("firstAvailable", ())}
        for label, wanted in (options or {name: request["exactly"]}).items():
            suiting = [
                (device, Use(label, device.id, consumed, wanted.get("adminAccess", False)))
                for device in self.devices.values()
                if self.reaches(device, node) and self._selects(wanted, device)
                if (consumed := _consumed(wanted, device.wire)) is not False
            ]
            uses = [use for device, use in suiting if _tolerates(wanted, device)]
            if "count" in wanted:
                yield from combinations(uses, wanted["count"])
            elif 0 < len(uses) == len(suiting) and not any(
                each.get("nodeName", node) == node for each in self._unusable
            ):
                yield uses

    def _selects(self, wanted, device):
        own = self._classes[wanted["deviceClassName"]]["spec"]["selectors"]
        selectors, meanings = [*own, *wanted.get("selectors", ())], CLASS_SELECTORS | SELECTORS
        return all(meanings[each["cel"]["expression"]](device) for each in selectors)

    def _satisfies(self, constraint, uses):
        name = constraint.get("matchAttribute") or constraint["distinctAttribute"]
        listed = constraint.get("requests")
        values = [
            self.devices[use.device].attribute(name)
            for use in uses
            if not listed or use.request in listed or use.request.split("/")[0] in listed
        ]
        distinct = len(set(map(str, values)))
        return None not in values and (
            distinct <= 1 if "matchAttribute" in constraint else distinct == len(values)
        )


def claims_of(pod):
    return [each["resourceClaimName"] for each in pod["spec"].get("resourceClaims", ())]


def allocation_of(given):
    """From the product's record of one."""
    uses = []
    for each in given.results:
        consumed = each.consumed
        if consumed is not None:
            consumed = tuple(sorted((name, amount / 1000) for name, amount in consumed.items()))
        uses.append(Use(each.request, tuple(each.device), consumed, each.is_admin))
    return tuple(sorted(uses))


def _counters(pool, owner, field):
    for each in owner.get(field, ()):
        for name, amount in each["counters"].items():
            yield (*pool, each.get("counterSet") or each["name"], name), int(amount["value"])


def _consumed(wanted, wire):
    """False if the device does not suit, and None if it is taken whole."""
    asked = {k: int(v) for k, v in wanted.get("capacity", {}).get("requests", {}).items()}
    capacities = wire.get("capacity", {})
    if any(k not in capacities or v > int(capacities[k]["value"]) for k, v in asked.items()):
        return False
    if not wire.get("allowMultipleAllocations"):
        return None
    consumed = {}
    for name, capacity in capacities.items():
        whole, policy = int(capacity["value"]), capacity.get("requestPolicy", {})
        valid = list(map(int, policy.get("validValues", range(whole + 1))))
        if span := policy.get("validRange"):
            valid = range(
                int(span["min"]), int(span.get("max", whole)) + 1, int(span.get("step", 1))
            )
        if name not in asked:
            consumed[name] = int(policy.get("default", whole))
        elif enough := [each for each in valid if asked[name] <= each <= whole]:
            consumed[name] = enough[0]
        else:
            return False
    return tuple(sorted(consumed.items()))


def _tolerates(wanted, device):
    return all(
        any(
            each.get("key", taint["key"]) == taint["key"]
            and each.get("effect", taint["effect"]) == taint["effect"]
            and (each["operator"] == "Exists" or each["value"] == taint["value"])
            for each in wanted.get("tolerations", ())
        )
        for taint in device.taints
        if taint["effect"] != "None"
    )
