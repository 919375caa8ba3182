"""A random cluster with devices, some of them taken, and probes that claim more."""

from collections import Counter

from tests.conformance.scenarios import Scenario
from tests.support.devices import DRIVER, claimant, device, device_class, resource_slice, wanted
from tests.support.dra.reference import Reference, claims_of
from tests.support.dra.scenes import Scene, features_of
from tests.support.objects import namespace, node

_ASKED = ("All", "firstAvailable", "matchAttribute", "adminAccess")
_ASKED += ("selectors", "tolerations", "several claims", "an allocated claim")
_OUTCOMES = ("no node fits", "one node fits", "several nodes fit")
EXERCISED = [*(f"device pods with: {e}" for e in _ASKED), *(f"device pods: {e}" for e in _OUTCOMES)]


def device_scenario(seed, probe_count):
    """All pods have one priority, since kube-scheduler cannot preempt for a device."""
    scene = Scene(seed, most_nodes=6, for_upstream=True)
    fields = {"scheduler": "default-scheduler"}
    reference, held, placed, taken = Reference(scene.objects), {}, [], []
    for index in range(scene.randint(0, len(scene.nodes) + 2)):
        node = scene.choice(list(reference.nodes))
        pod, [claim] = scene.claimant(f"placed-{index}", is_modest=True, node=node, **fields)
        [name] = claims_of(pod)
        reference.claims[name] = claim
        if ways := list(reference.fit([name], node, held)):
            held = scene.choice(ways)
            claim["status"] = _status(pod, held[name], reference)
            placed.append(pod)
            taken.append(claim)
    probes, claims = [], []
    for index in range(probe_count):
        pod, own = scene.claimant(f"probe-{index}", **fields)
        if placed and scene.chance(0.05):
            pod["spec"]["resourceClaims"] += scene.choice(placed)["spec"]["resourceClaims"]
        probes.append(pod)
        claims += own
    for each in (*placed, *taken, *claims, *probes):
        each["metadata"]["namespace"] = "devices"
    home = namespace("devices", {"resource.kubernetes.io/admin-access": "true"})
    return Scenario([home, *scene.objects, *placed, *taken, *claims], probes)


def odd_device_scenario():
    """The probes' selector fails on `odd`. Each may use the node `good`, and the one it names."""
    good, odd = device("good", {"model": "h100"}), device("odd")
    layouts = {"good": [good], "before": [odd, good], "after": [good, odd], "eligible": [odd]}
    layouts |= {"match-taken": layouts["after"], "odd-taken": layouts["eligible"]}
    objects, probes = [device_class()], []
    fields = {"scheduler": "default-scheduler", "namespace": "devices"}
    for name, devices in layouts.items():
        objects += [node(name), resource_slice(name, devices)]
        if name.endswith("-taken"):
            claim, pod = claimant(f"holder-{name}", node=name, **fields)
            result = {"request": "r0", "driver": DRIVER, "pool": name, "device": devices[0]["name"]}
            consumer = {"resource": "pods", "name": pod["metadata"]["name"]}
            allocation = {"devices": {"results": [result]}}
            objects += [
                pod,
                claim | {"status": {"allocation": allocation, "reservedFor": [consumer]}},
            ]
    asked = {name: (name, 1) for name in layouts} | {"two": ("after", 2), "all": ("after", "All")}
    for name, (other, count) in asked.items():
        term = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["good", other]}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [term]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        request = wanted(f'device.attributes["{DRIVER}"].model == "h100"', count=count)
        claim, pod = claimant(name, request, affinity=affinity, **fields)
        objects.append(claim)
        probes.append(pod)
    return Scenario([namespace("devices"), *objects], probes)


def device_census(scenario, results):
    claims, counts = Reference(scenario.objects).claims, Counter()
    for result in results:
        own = [claims[name] for name in claims_of(result.probe)]
        asked = features_of([each for each in own if "status" not in each])
        asked += ["an allocated claim"] * any("status" in each for each in own)
        counts.update(f"device pods with: {each}" for each in asked)
        counts[f"device pods: {_OUTCOMES[min(len(result.theirs.feasible), 2)]}"] += 1
    return counts


def device_shortfalls(counts, probe_count):
    floor = probe_count // 100
    return [f"{name}: {counts[name]} < {floor}" for name in EXERCISED if counts[name] < floor]


def _status(pod, uses, reference):
    results = [
        {"request": use.request, **dict(zip(("driver", "pool", "device"), use.device, strict=True))}
        | ({"adminAccess": True} if use.is_admin else {})
        for use in uses
    ]
    allocation = {"devices": {"results": results}}
    if not all(reference.devices[use.device].reach.get("allNodes") for use in uses):
        here = {"key": "metadata.name", "operator": "In", "values": [pod["spec"]["nodeName"]]}
        allocation["nodeSelector"] = {"nodeSelectorTerms": [{"matchFields": [here]}]}
    consumer = {"resource": "pods", "name": pod["metadata"]["name"]}
    return {"allocation": allocation, "reservedFor": [consumer]}
