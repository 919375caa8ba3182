"""What must hold of a cluster whatever happened, worked out without the product's code."""

from collections import Counter, defaultdict

from kubernetes.utils import parse_quantity


def assert_no_overcommit(api):
    excesses = overcommitted(api.list("Node"), api.list("Pod"))
    assert not excesses, "overcommitted:\n" + "\n".join(excesses)


def overcommitted(nodes, pods):
    """One line for each resource of a node that its pods request more of than it has."""
    used = defaultdict(Counter)
    for pod in pods:
        if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
            used[pod["spec"].get("nodeName")] += _requests(pod["spec"]) + Counter(pods=1)
    excesses = []
    for node in nodes:
        name, allocatable = node["metadata"]["name"], _amounts(node["status"].get("allocatable"))
        excesses += [
            f"{name}: {amount} of {allocatable[resource]} {resource}"
            for resource, amount in used[name].items()
            if amount > allocatable[resource]
        ]
    return excesses


def _requests(spec):
    sidecars, peak = Counter(), Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += _own_requests(container)
        else:
            peak |= sidecars + _own_requests(container)
    total = sum(map(_own_requests, spec["containers"]), sidecars) | peak
    return Counter({**total, **_own_requests(spec)}) + _amounts(spec.get("overhead"))


def _own_requests(owner):
    return _amounts(owner.get("resources", {}).get("requests"))


def _amounts(quantities):
    return Counter({name: parse_quantity(text) for name, text in (quantities or {}).items()})
