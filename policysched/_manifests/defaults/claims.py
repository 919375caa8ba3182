"""The claims that the resource-claim controller would make from templates."""

from collections.abc import Iterator, Sequence

from policysched._manifests.manifest import Manifest, Warnings, new_manifest

GROUP, TEMPLATE = "resource.k8s.io", "ResourceClaimTemplate"


def generate_claims(manifests: Sequence[Manifest], warnings: Warnings) -> Iterator[Manifest]:
    """Names each in its pod's status, too."""
    templates = {(each.namespace, each.name): each for each in manifests if each.kind == TEMPLATE}
    for pod in manifests:
        if pod.kind != "Pod" or not pod.is_active:
            continue
        made = {each.get("name") for each in pod.status.get("resourceClaimStatuses", ())}
        for entry in pod.spec.get("resourceClaims", ()):
            wanted = entry.get("resourceClaimTemplateName")
            if not wanted or entry.get("name") in made:
                continue
            if (template := templates.get((pod.namespace, wanted))) is None:
                warnings.add(pod.place(), f'the {TEMPLATE} "{wanted}" is not in the files')
                continue
            name = f"{pod.name}-{entry.get('name')}-{pod.uid[:5]}"  # no written claim has it
            statuses = pod.status.get("resourceClaimStatuses", ())
            status = {"name": entry.get("name"), "resourceClaimName": name}
            pod.status["resourceClaimStatuses"] = [*statuses, status]
            owner = {"kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
            metadata = {"name": name, "namespace": pod.namespace, "ownerReferences": [owner]}
            body = {"metadata": metadata, "spec": template.spec.get("spec", {})}
            yield new_manifest(GROUP, "ResourceClaim", body, template.origin, stored=False)
