"""The volumes that a provisioner would make as soon as their claims exist."""

from collections.abc import Iterator, Sequence

from policysched._manifests.manifest import Body, Manifest, new_manifest

BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


def provision(manifests: Sequence[Manifest], default_class: str | None) -> Iterator[Manifest]:
    """Makes each new claim of a class that binds at once name a new volume."""
    classes = {
        each.name: each.body
        for each in manifests
        if each.kind == "StorageClass"
        and each.body.get("volumeBindingMode", "Immediate") == "Immediate"
        and each.body.get("provisioner", _NO_PROVISIONER) != _NO_PROVISIONER
    }
    for claim in manifests:
        if claim.kind != "PersistentVolumeClaim" or claim.stored or claim.status:
            continue
        name = claim.annotations.get(BETA_CLASS, claim.spec.get("storageClassName", default_class))
        if str(name) in classes and not (claim.spec.get("volumeName") or "selector" in claim.spec):
            claim.spec["volumeName"] = f"pvc-{claim.uid}"
            yield _volume(claim, classes[str(name)])


def _volume(claim: Manifest, storage_class: Body) -> Manifest:
    """It can be used wherever the class allows, though a real one may be tied to one such zone."""
    name = claim.spec["volumeName"]
    spec: Body = {
        "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
        "csi": {"driver": str(storage_class["provisioner"]), "volumeHandle": name},
    }
    match storage_class.get("allowedTopologies"):
        case [_, *_] as topologies:
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [*map(_term, topologies)]}}
    body = {"metadata": {"name": name}, "spec": spec, "status": {"phase": "Bound"}}
    return new_manifest("", "PersistentVolume", body, claim.origin, stored=False)


def _term(topology: object) -> Body:
    """A malformed one is reported when its class is decoded."""
    match topology:
        case {"matchLabelExpressions": [*tests]} if all(isinstance(each, dict) for each in tests):
            return {"matchExpressions": [each | {"operator": "In"} for each in tests]}
    return {}
