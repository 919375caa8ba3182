"""What the API server and its default admission plugins do to a pod as it is created."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from math import ceil

from policysched._manifests.manifest import Body, Manifest, Warnings
from policysched._quantity import parse_quantity

_SYSTEM_CLASSES = {
    "system-cluster-critical": {"value": 2_000_000_000},
    "system-node-critical": {"value": 2_000_001_000},
}
_TOLERATED_FOR_A_WHILE = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class PriorityClasses:
    def __init__(self, classes: Iterable[Manifest]) -> None:
        self._classes: dict[str, Body] = dict(_SYSTEM_CLASSES)
        self._classes.update({each.name: {"value": 0} | each.body for each in classes})
        defaults = [name for name, body in self._classes.items() if body.get("globalDefault")]
        self._default = min(defaults, key=lambda name: self._classes[name]["value"], default="")

    def apply(self, pod: Manifest) -> None:
        spec = pod.spec
        name = spec.get("priorityClassName")
        if not name and not pod.stored and "priority" not in spec and self._default:
            name = spec["priorityClassName"] = self._default
        if name and name not in self._classes and "priority" not in spec:
            raise pod.error(
                f'the PriorityClass "{name}" is not in the files; add it, or set spec.priority',
                _in_pod_spec(pod, "priorityClassName"),
            )
        chosen = self._classes.get(name or "", {})
        spec.setdefault("priority", chosen.get("value", 0))
        spec.setdefault("preemptionPolicy", chosen.get("preemptionPolicy", "PreemptLowerPriority"))


def default_pod(pod: Manifest, classes: PriorityClasses, warnings: Warnings) -> None:
    spec = pod.spec
    pod.status.setdefault("phase", "Pending")
    spec["schedulerName"] = spec.get("schedulerName") or "default-scheduler"
    spec.setdefault("serviceAccountName", spec.get("serviceAccount", "default"))
    classes.apply(pod)
    if not spec.setdefault("containers", []):
        warnings.add(pod.place(), "it has no containers, so the API server would refuse it")
    for container in _containers(spec):
        _default_container(container, spec.get("hostNetwork", False))
    _default_pod_level_requests(spec)
    if not pod.stored:
        _warn_of_requests_over_limits(pod, warnings)
        _fold_label_keys(spec, pod.metadata.get("labels", {}))
        _add_default_tolerations(spec.setdefault("tolerations", []))


def _in_pod_spec(pod: Manifest, field: str) -> list[str]:
    from_template = pod.origin.value["kind"] != "Pod"
    return ["spec", "template", "spec", field] if from_template else ["spec", field]


def _containers(spec: Body) -> list[Body]:
    return [*spec.get("initContainers", ()), *spec["containers"]]


def _default_container(container: Body, host_network: bool) -> None:
    resources = container.get("resources", {})
    if limits := resources.get("limits"):
        resources["requests"] = limits | resources.get("requests", {})
    for port in container.get("ports", ()):
        port["protocol"] = port.get("protocol") or "TCP"
        if host_network and not port.get("hostPort"):
            port["hostPort"] = port.get("containerPort", 0)


def _default_pod_level_requests(spec: Body) -> None:
    if not (limits := spec.get("resources", {}).get("limits")):
        return
    requests = spec["resources"].setdefault("requests", {})
    for resource in ("cpu", "memory"):
        if resource not in requests and (total := _aggregate(spec, resource)) is not None:
            requests[resource] = f"{ceil(total * 1000)}m"
    for resource, limit in limits.items():
        if resource in ("cpu", "memory") or resource.startswith("hugepages-"):
            requests.setdefault(resource, limit)


def _aggregate(spec: Body, resource: str) -> Fraction | None:
    """The containers' effective request, or None if none of them names the resource."""

    def written(container: Body) -> str:
        return str(container.get("resources", {}).get("requests", {}).get(resource, ""))

    if not any(map(written, _containers(spec))):
        return None
    running = peak = Fraction(0)
    for container in spec.get("initContainers", ()):
        request = parse_quantity(written(container) or "0")
        peak = max(peak, running + request)
        if container.get("restartPolicy") == "Always":
            running += request
    running += sum(parse_quantity(written(each) or "0") for each in spec["containers"])
    return max(running, peak)


def _warn_of_requests_over_limits(pod: Manifest, warnings: Warnings) -> None:
    for holder in (pod.spec, *_containers(pod.spec)):
        resources = holder.get("resources", {})
        for name, limit in resources.get("limits", {}).items():
            request = resources["requests"].get(name, limit)
            if request != limit and parse_quantity(request) > parse_quantity(limit):
                problem = f"its {name} request is over its limit, so the API server would refuse it"
                warnings.add(pod.place(), problem)


def _selecting_terms(spec: Body) -> Iterator[Body]:
    yield from spec.get("topologySpreadConstraints", ())
    for side in ("podAffinity", "podAntiAffinity"):
        rules = spec.get("affinity", {}).get(side, {})
        yield from rules.get("requiredDuringSchedulingIgnoredDuringExecution", ())
        for weighted in rules.get("preferredDuringSchedulingIgnoredDuringExecution", ()):
            yield weighted.get("podAffinityTerm", {})


def _fold_label_keys(spec: Body, labels: dict[str, str]) -> None:
    for term in _selecting_terms(spec):
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in term.get(field, ()):
                if key in labels and "labelSelector" in term:
                    test = {"key": key, "operator": operator, "values": [labels[key]]}
                    term["labelSelector"].setdefault("matchExpressions", []).append(test)


def _add_default_tolerations(tolerations: list[Body]) -> None:
    for key in _TOLERATED_FOR_A_WHILE:
        if not any(
            each.get("key", "") in ("", key) and each.get("effect", "") in ("", "NoExecute")
            for each in tolerations
        ):
            tolerations.append(
                {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            )
