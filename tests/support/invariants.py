"""What must hold of a cluster whatever happened, worked out without the product's code."""

from collections import Counter, defaultdict

from kubernetes.utils import parse_quantity

from tests.support.api import wait_for
from tests.support.objects import SCHEDULER_NAME


def assert_invariants(api, excused=(), timeout=30):
    """No node is ever overcommitted, and soon no gang is partly bound and no pod waits that fits.

    `excused` names the pods that are meant to wait although there is room.
    """
    faults = []

    def settled():
        nodes, pods = api.list("Node"), api.list("Pod")
        excesses = overcommitted(nodes, pods)
        assert not excesses, "overcommitted:\n" + "\n".join(excesses)
        pods = [pod for pod in pods if _node_of(pod) or pod["metadata"]["name"] not in excused]
        faults[:] = partly_bound(pods) + left_waiting(nodes, pods)
        return not faults

    wait_for(settled, lambda: "an end to:\n" + "\n".join(faults[:20]), timeout)


def assert_no_overcommit(api):
    excesses = overcommitted(api.list("Node"), api.list("Pod"))
    assert not excesses, "overcommitted:\n" + "\n".join(excesses)


def overcommitted(nodes, pods):
    """One line for each resource of a node that its pods request more of than it has."""
    used = _usage(pods)
    excesses = []
    for node in nodes:
        name, allocatable = node["metadata"]["name"], _amounts(node["status"].get("allocatable"))
        excesses += [
            f"{name}: {amount} of {allocatable[resource]} {resource}"
            for resource, amount in used[name].items()
            if amount > allocatable[resource]
        ]
    return excesses


def partly_bound(pods):
    """One line for each gang with some members bound, but fewer than its minimum."""
    return [
        f"{name}: {bound} bound of at least {minimum}"
        for name, minimum, members in _groups(pods)
        if 0 < (bound := sum(bool(_node_of(pod)) for pod in members)) < minimum
    ]


def left_waiting(nodes, pods):
    """One line for each waiting pod or gang that first fit can place.

    It knows resources, cordons and gang labels, so it is for pods that ask for nothing else.
    """
    used = _usage(pods)
    free = [
        _amounts(node["status"].get("allocatable")) - used[node["metadata"]["name"]]
        for node in nodes
        if not node["spec"].get("unschedulable")
    ]
    fitting = []
    for name, minimum, members in _groups(pods):
        waiting = [_demand(pod) for pod in members if _waits_for_us(pod)]
        needed = max(1, minimum - sum(bool(_node_of(pod)) for pod in members))
        if waiting and _first_fit(waiting, list(free)) >= needed:
            fitting.append(f"{name} fits, and waits")
    return fitting


def _first_fit(demands, free):
    placed = 0
    for demand in demands:
        for index, room in enumerate(free):
            if all(amount <= room[resource] for resource, amount in demand.items()):
                free[index] = room - demand
                placed += 1
                break
    return placed


def _groups(pods):
    """Name, minimum and members. A pod in no gang is a group of one."""
    groups = defaultdict(list)
    for pod in pods:
        metadata = pod["metadata"]
        labels, namespace = metadata.get("labels", {}), metadata.get("namespace", "default")
        if "groupName" in labels:
            groups[f"gang {namespace}/{labels['groupName']}", labels["minAvailable"]].append(pod)
        else:
            groups[f"pod {namespace}/{metadata['name']}", 1].append(pod)
    return [(name, int(minimum), members) for (name, minimum), members in groups.items()]


def _node_of(pod):
    return pod["spec"].get("nodeName")


def _waits_for_us(pod):
    held_back = pod["spec"].get("schedulingGates") or pod["metadata"].get("deletionTimestamp")
    return pod["spec"]["schedulerName"] == SCHEDULER_NAME and not (_node_of(pod) or held_back)


def _usage(pods):
    used = defaultdict(Counter)
    for pod in pods:
        if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
            used[_node_of(pod)] += _demand(pod)
    return used


def _demand(pod):
    return _requests(pod["spec"]) + Counter(pods=1)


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
