"""Seeded random slices and claims, few enough to search exhaustively."""

import json
import random

from tests.support.devices import DRIVER, claim, device, device_class, resource_slice, using, wanted
from tests.support.dra.reference import DOMAIN, NIC, SELECTORS
from tests.support.objects import manifest, node, pod

ROOT = f"{DOMAIN}/root"
_POLICIES = [
    {},
    {"default": "2"},
    {"default": "4", "validValues": ["2", "4", "8"]},
    {"default": "2", "validRange": {"min": "2", "step": "3"}},
    {"default": "3", "validRange": {"min": "3", "max": "6"}},
]
_TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "hot", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "hot", "operator": "Equal", "value": "very"},
]
_FEATURES = {
    "All": '"All"',
    "firstAvailable": "firstAvailable",
    "matchAttribute": "matchAttribute",
    "distinctAttribute": "distinctAttribute",
    "adminAccess": "adminAccess",
    "selectors": "selectors",
    "tolerations": "tolerations",
    "capacity": '"capacity": ',
}


def features_of(claims):
    text = json.dumps(claims)
    named = [name for name, mark in _FEATURES.items() if mark in text]
    return named + ["several claims"] * (len(claims) > 1)


class Scene(random.Random):
    """With `for_upstream`, it has nothing that kube-scheduler 1.34 is known to get wrong.

    docs/kubernetes.md lists those things. Admin access also goes only to a pod's sole request,
    and only where there are no partitions.
    """

    def __init__(self, seed, *, most_nodes=3, for_upstream=False):
        super().__init__(seed)
        self._for_upstream = for_upstream
        self._shares = 0 if for_upstream else self.choice([0, 0.4, 1])
        self._partitions = self.choice([0, 0, 0.6])
        self._may_refuse = not (for_upstream and self._partitions)  # by a taint or a constraint
        names = [f"n{index}" for index in range(self.randint(most_nodes // 2, most_nodes))]
        self.nodes = [node(name, labels={"rack": self.choice("xy")}) for name in names]
        self.slices = [each for name in names for each in self.pool(name, DRIVER)]
        self.slices += [e for name in names if self.chance(0.5) for e in self.pool(name, NIC)]
        self.slices += [self._network(names)] if self.chance(0.4) else []
        self.rules = [self._rule(names)] if self.chance(0.25) and self._may_refuse else []

    @property
    def objects(self):
        return [device_class(), device_class(NIC), *self.nodes, *self.slices, *self.rules]

    def chance(self, probability):
        return self.random() < probability

    def claimant(self, name, *, is_modest=False, **fields):
        """A pod, and its claims. A modest pod has one claim, mostly for one device."""
        names = [f"{name}-{i}" for i in range(1 if is_modest or self.chance(0.8) else 2)]
        claims = [self._claim(each, is_modest, is_alone=len(names) == 1) for each in names]
        return pod(name, **using(*names), **fields), claims

    def pool(self, on, driver):
        devices = [
            self._device(f"d{i}") for i in range(self.randint(1, 4 if driver == DRIVER else 2))
        ]
        first = {}
        if self.chance(self._partitions):
            first["sharedCounters"] = [{"name": "chip", "counters": {"cores": {"value": "4"}}}]
            for each in devices:
                counters = {"cores": {"value": self.choice("1224")}}
                each["consumesCounters"] = [{"counterSet": "chip", "counters": counters}]
        # Until 1.35 a device is in the slice of its counters.
        is_split = self.chance(0.3) and not (first and self._for_upstream)
        parts = [devices[:1], devices[1:]] if is_split else [devices]
        facts = {"generation": 2, "resourceSliceCount": len(parts)}
        fault = "" if self._for_upstream or self.chance(0.88) else self.choice("cdn")
        if fault == "c":
            facts["resourceSliceCount"] += 1
        elif fault == "d":
            parts[-1].append(devices[0])
        elif fault == "n":
            first = {}

        def piece(suffix, own, pool, **spec):
            name = f"{on}-{driver}-{suffix}"
            return resource_slice(on, own, driver=driver, name=name, pool=pool, **spec)

        pieces = [piece(i, own, facts, **(first if i == 0 else {})) for i, own in enumerate(parts)]
        superseded = [piece("old", [self._device("old")], {})] if self.chance(0.2) else []
        return pieces + superseded

    def _device(self, name):
        attributes = {
            f"{DOMAIN}/model": self.choice("aab"),
            f"{DOMAIN}/firmware": {"version": self.choice(["1.2.0", "1.10.0"])},
        }
        if self.chance(0.9):
            attributes[ROOT] = self.choice([0, 0, 1, 1, "1"])
        if self.chance(0.6):
            attributes[f"{DOMAIN}/fast"] = self.chance(0.7)
        capacity, fields = {"memory": {"value": self.choice(["8", "12"])}}, {}
        if is_shareable := self.chance(self._shares):
            if policy := self.choice(_POLICIES):
                capacity["memory"]["requestPolicy"] = policy
            if self.chance(0.3):
                capacity["lanes"] = {"value": "3", "requestPolicy": {"default": "1"}}
        if self.chance(0.12) and self._may_refuse:
            fields["taints"] = [self._taint()]
        return device(name, attributes, capacity, shareable=is_shareable, **fields)

    def _taint(self):
        effects = ["NoSchedule", "NoExecute", *["None"] * (not self._for_upstream)]
        return {
            "key": "hot",
            "value": self.choice(["very", "quite"]),
            "effect": self.choice(effects),
        }

    def _rule(self, names):
        selector = self.choice([{"device": "d0"}, {"driver": NIC}, {"pool": self.choice(names)}])
        spec = {"deviceSelector": selector, "taint": self._taint()}
        return manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "rule", spec=spec)

    def _network(self, names):
        def reach():
            term = {"key": "rack", "operator": "In", "values": [self.choice("xy")]}
            in_rack = {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}
            return self.choice([{"allNodes": True}, in_rack, in_rack])

        devices, spec = [self._device(f"far{i}") for i in range(self.randint(1, 2))], reach()
        if self.chance(0.4):
            spec = {"perDeviceNodeSelection": True}
            for each in devices:
                each |= reach() if self.chance(0.7) else {"nodeName": self.choice(names)}
        return resource_slice(None, devices, driver=self.choice([DRIVER, NIC]), name="far", **spec)

    def _claim(self, name, is_modest, *, is_alone):
        count = 1 if self.chance(0.85 if is_modest else 0.55) else 2
        requests = [
            [self._wanted(is_modest), self._wanted(is_modest, may_be_all=not self._for_upstream)]
            if self.chance(0.2)
            else self._wanted(is_modest)
            for _ in range(count)
        ]
        is_safe = not self._for_upstream or (is_alone and count == 1 and not self._partitions)
        if isinstance(requests[0], dict) and is_safe and self.chance(0.08):
            requests[0]["adminAccess"] = True
        constraints = []
        if self.chance(0.1 if is_modest else 0.35) and self._may_refuse:
            kind = self.choice(["matchAttribute", "matchAttribute", "distinctAttribute"])
            last = f"r{count - 1}" + "/s0" * isinstance(requests[-1], list)
            constraints.append({kind: ROOT} | ({"requests": [last]} if self.chance(0.25) else {}))
            bodies = [e for each in requests for e in (each if isinstance(each, list) else [each])]
            is_doubtful = kind == "distinctAttribute" or any("count" not in e for e in bodies)
            if self._for_upstream and is_doubtful:
                constraints = []
        return claim(name, *requests, constraints=constraints)

    def _wanted(self, is_modest, *, may_be_all=True):
        selectors = [self.choice(list(SELECTORS))] if self.chance(0.4) else []
        fields = {"tolerations": [self.choice(_TOLERATIONS)]} if self.chance(0.25) else {}
        if not self._for_upstream and self.chance(0.1 + 0.7 * self._shares):
            fields["memory"] = str(self.choice([1, 2, 3, 4, 5, 7, 9]))
        count = self.choice([*[1] * (12 if is_modest else 5), 2, 2, "All" if may_be_all else 3])
        return wanted(*selectors, of=NIC if self.chance(0.15) else DRIVER, count=count, **fields)
