"""What the API server and its default admission plugins do to a pod as it is created."""

from collections.abc import Iterable, Iterator

from policysched._manifests.defaults.resources import containers_of, default_resources
from policysched._manifests.manifest import Body, Manifest, Warnings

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
    for container in containers_of(spec):
        for port in container.get("ports", ()):
            _default_port(port, spec.get("hostNetwork", False))
    default_resources(spec)
    if not pod.stored:
        _fold_label_keys(spec, pod.metadata.get("labels", {}))
        _add_default_tolerations(spec.setdefault("tolerations", []))


def _in_pod_spec(pod: Manifest, field: str) -> list[str]:
    from_template = pod.origin.value["kind"] != "Pod"
    return ["spec", "template", "spec", field] if from_template else ["spec", field]


def _default_port(port: Body, host_network: bool) -> None:
    port["protocol"] = port.get("protocol") or "TCP"
    if host_network and not port.get("hostPort"):
        port["hostPort"] = port.get("containerPort", 0)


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
