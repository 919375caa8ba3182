"""The claims that the resource-claim controller would make from templates."""

from collections.abc import Iterator, Sequence
from typing import Any

from policysched._manifests.manifest import Manifest, Warnings, new_manifest
from policysched._model import CHANNEL_CLASS

GROUP, TEMPLATE = "resource.k8s.io", "ResourceClaimTemplate"
_POD_GROUP = ("scheduling.k8s.io", "PodGroup")
_FROM = "resourceClaimTemplateName"


def generate_claims(manifests: Sequence[Manifest], warnings: Warnings) -> Iterator[Manifest]:
    """Names each in its pod's status, too. Pods share one that their PodGroup declares."""
    written = [each for each in manifests if each.kind == TEMPLATE]
    implied = [_template_of(each) for each in manifests if each.kind == "ComputeDomain"]
    templates = {(each.namespace, each.name): each for each in (*implied, *written)}
    groups = {(e.namespace, e.name): e for e in manifests if (e.group, e.kind) == _POD_GROUP}
    for pod in manifests:
        if pod.kind != "Pod" or not pod.is_active:
            continue
        group = groups.get((pod.namespace, pod.spec.get("schedulingGroup", {}).get("podGroupName")))
        for entry in pod.spec.get("resourceClaims", ()):
            key, wanted = entry.get("name"), entry.get(_FROM)
            if not wanted or key in _made(pod):
                continue
            owner = group if group and _declares(group, key, wanted) else pod
            if key not in _made(owner):
                if (template := templates.get((pod.namespace, wanted))) is None:
                    warnings.add(pod.place(), f'the {TEMPLATE} "{wanted}" is not in the files')
                    continue
                yield _claim(owner, key, template)
            if owner is not pod:
                _note(pod, key, _made(owner)[key])


def _entries(owner: Manifest, part: str, field: str) -> list[dict[str, Any]]:
    """Nothing has checked the fields of a PodGroup yet."""
    section = owner.body.get(part, {})
    entries = section.get(field, []) if isinstance(section, dict) else None
    if not (isinstance(entries, list) and all(isinstance(each, dict) for each in entries)):
        raise owner.error(f"{part}.{field} must be a list of mappings", [part, field])
    return entries


def _declares(group: Manifest, key: str, template: str) -> bool:
    entries = _entries(group, "spec", "resourceClaims")
    return any((each.get("name"), each.get(_FROM)) == (key, template) for each in entries)


def _made(owner: Manifest) -> dict[Any, Any]:
    statuses = _entries(owner, "status", "resourceClaimStatuses")
    return {each.get("name"): each.get("resourceClaimName") for each in statuses}


def _note(owner: Manifest, key: str, name: str | None) -> None:
    statuses = owner.status.get("resourceClaimStatuses", ())
    owner.status["resourceClaimStatuses"] = [*statuses, {"name": key, "resourceClaimName": name}]


def _claim(owner: Manifest, key: str, template: Manifest) -> Manifest:
    name = f"{owner.name}-{key}-{owner.uid[:5]}"  # no written claim has it
    _note(owner, key, name)
    reference = {"kind": owner.kind, "name": owner.name, "uid": owner.uid, "controller": True}
    reference["apiVersion"] = owner.body.get("apiVersion", "v1")
    metadata = {"name": name, "namespace": owner.namespace, "ownerReferences": [reference]}
    body = {"metadata": metadata, "spec": template.spec.get("spec", {})}
    return new_manifest(GROUP, "ResourceClaim", body, template.origin, stored=False)


def _template_of(domain: Manifest) -> Manifest:
    """As NVIDIA's controller makes it. With either `allocationMode` it asks for one channel."""
    name = domain.spec.get("channel", {}).get("resourceClaimTemplate", {}).get("name")
    if not name:
        raise domain.error("it has no spec.channel.resourceClaimTemplate.name")
    request = {"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}}
    body = {
        "metadata": {"name": name, "namespace": domain.namespace},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    }
    return new_manifest(GROUP, TEMPLATE, body, domain.origin, stored=False)
