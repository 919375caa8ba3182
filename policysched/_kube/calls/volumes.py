"""The two writes that start a claim's binding. Each conflicts if its object has changed."""

from policysched._kube.client import Client
from policysched._model import SELECTED_NODE, Claim, Volume

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


async def set_claim_ref(client: Client, volume: Volume, claim: Claim) -> None:
    metadata: dict[str, object] = {"resourceVersion": volume.version}
    if not volume.claim:  # the controller may undo our reference, but must not undo a user's
        metadata["annotations"] = {_BOUND_BY_CONTROLLER: "yes"}
    reference = {
        "apiVersion": "v1",
        "kind": Claim.KIND,
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
        "resourceVersion": claim.version,
    }
    patch = {"metadata": metadata, "spec": {"claimRef": reference}}
    await client.request("PATCH", f"/api/v1/persistentvolumes/{volume.name}", patch)


async def select_node(client: Client, claim: Claim, node: str) -> None:
    path = f"/api/v1/namespaces/{claim.namespace}/persistentvolumeclaims/{claim.name}"
    patch = {"metadata": {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: node}}}
    await client.request("PATCH", path, patch)
