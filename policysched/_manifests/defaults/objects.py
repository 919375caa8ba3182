"""The defaults of every kind, applied to all the objects of the files together."""

import re
from collections import defaultdict
from collections.abc import Sequence

from policysched._manifests.defaults.admission import Admission
from policysched._manifests.defaults.claims import generate_claims
from policysched._manifests.defaults.pods import PriorityClasses, default_pod
from policysched._manifests.defaults.volumes import BETA_CLASS, provision
from policysched._manifests.manifest import Entry, Manifest, Warnings, new_manifest

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_COUNT_OR_PERCENT = re.compile(r"([0-9]{1,9})(%?)")


def with_defaults(entries: Sequence[Entry], warnings: Warnings) -> list[Entry]:
    """The objects as an API server would hold them, after the namespaces that they imply."""
    manifests = [each for each in entries if isinstance(each, Manifest)]
    classes = PriorityClasses(each for each in manifests if each.kind == "PriorityClass")
    admission = Admission(manifests, warnings)
    storage_class = _default_storage_class(manifests)
    implied = _implied_namespaces(entries)
    made = [*provision(manifests, storage_class), *generate_claims(manifests, warnings)]
    pods: defaultdict[str, list[Entry]] = defaultdict(list)
    for each in entries:
        if each.kind == "Pod":
            pods[each.namespace].append(each)
    for manifest in (*implied, *manifests, *made):
        match manifest.kind:
            case "Pod":
                default_pod(manifest, classes, warnings)
                admission.apply(manifest)
            case "Node":
                _default_node(manifest, warnings)
            case "Namespace":
                labels = manifest.metadata.setdefault("labels", {})
                labels["kubernetes.io/metadata.name"] = manifest.name
            case "PersistentVolumeClaim":
                _default_claim(manifest, storage_class)
            case "PersistentVolume":
                manifest.spec.setdefault("volumeMode", "Filesystem")
                manifest.status.setdefault("phase", "Available")
            case "PodDisruptionBudget" if not manifest.stored and not manifest.status:
                allowed = _disruptions_allowed(manifest, pods[manifest.namespace])
                manifest.status["disruptionsAllowed"] = allowed
            case "StorageClass":
                manifest.body.setdefault("volumeBindingMode", "Immediate")
    return [*implied, *entries, *made]


def _implied_namespaces(manifests: Sequence[Entry]) -> list[Manifest]:
    written = {each.name for each in manifests if each.kind == "Namespace"}
    users = {each.namespace: each for each in manifests if each.namespace}
    return [
        new_manifest("", "Namespace", {"metadata": {"name": name}}, user.origin, stored=False)
        for name, user in users.items()
        if name not in written
    ]


def _default_node(node: Manifest, warnings: Warnings) -> None:
    node.status.setdefault("allocatable", node.status.get("capacity", {}))
    if "pods" not in node.status["allocatable"]:
        warnings.add(
            node.place(), 'status.allocatable has no "pods", so no pod fits on it; add "pods: 110"'
        )


def _disruptions_allowed(budget: Manifest, candidates: Sequence[Entry]) -> int:
    """What the disruption controller would write, taking every bound pod to be healthy."""
    pods = budget.select_pods(candidates)
    healthy = sum(pod.is_bound for pod in pods)
    field = "maxUnavailable" if "maxUnavailable" in budget.spec else "minAvailable"
    if not (written := _COUNT_OR_PERCENT.fullmatch(budget.spec.get(field, "0"))):
        raise budget.error(f"spec.{field} must be a count or a percentage", ["spec", field])
    amount = -(-int(written[1]) * len(pods) // 100) if written[2] else int(written[1])
    needed = max(len(pods) - amount, 0) if field == "maxUnavailable" else amount
    return max(healthy - needed, 0)


def _default_storage_class(manifests: Sequence[Manifest]) -> str | None:
    """Of several default classes the newest wins, and then the first by name."""
    defaults = [
        each
        for each in manifests
        if each.kind == "StorageClass"
        and each.metadata.get("annotations", {}).get(_DEFAULT_CLASS) == "true"
    ]
    defaults.sort(key=lambda each: each.name)
    not_yet_created = "9999"
    defaults.sort(
        key=lambda each: each.metadata.get("creationTimestamp", not_yet_created), reverse=True
    )
    return defaults[0].name if defaults else None


def _default_claim(claim: Manifest, storage_class: str | None) -> None:
    claim.spec.setdefault("volumeMode", "Filesystem")
    if claim.stored:
        return
    annotations = claim.metadata.setdefault("annotations", {})
    if storage_class and BETA_CLASS not in annotations:
        claim.spec.setdefault("storageClassName", storage_class)
    if claim.spec.get("volumeName"):
        # The volume controller completes such a binding without waiting for a scheduler.
        annotations.setdefault("pv.kubernetes.io/bind-completed", "yes")
    claim.status.setdefault("phase", "Bound" if claim.spec.get("volumeName") else "Pending")
