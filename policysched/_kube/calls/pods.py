"""The calls that a scheduler makes about one pod. None can touch a later pod of the same name."""

import time
from collections.abc import Mapping
from http import HTTPStatus

from policysched._kube.calls.timestamps import api_time
from policysched._kube.client import Client
from policysched._kube.errors import NoAnswerError, StatusError
from policysched._model import BUNDLE_ANNOTATION, KINDS, DecodeError, Pod


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


async def bind_pod(
    client: Client, pod: Pod, node: str, bundle_hash: str, annotations: Mapping[str, str]
) -> None:
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {
            "name": pod.name,
            "namespace": pod.namespace,
            "uid": pod.uid,
            "annotations": {BUNDLE_ANNOTATION: bundle_hash, **annotations},
        },
        "target": {"kind": "Node", "name": node},
    }
    try:
        await client.request("POST", f"{_path(pod)}/binding", binding)
    except StatusError as error:
        # A 500 in general proves nothing, but admission comes before anything is stored.
        error.may_have_committed &= "failed calling webhook" not in str(error)
        raise


async def reread_pod(client: Client, pod: Pod) -> Pod | None:
    """The pod as the API server has it now, or None if it is gone."""
    try:
        current = KINDS["Pod"].decode(await client.request("GET", _path(pod)))
    except DecodeError as error:
        raise NoAnswerError(f"the reply is not a pod: {error}", sent=True) from error
    except StatusError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    return current if isinstance(current, Pod) and current.uid == pod.uid else None


async def mark_unscheduled(
    client: Client, pod: Pod, reason: str, message: str, nominated_node: str
) -> None:
    """Conflicts if the pod has changed, so that a late write cannot undo a bind's condition."""
    condition: dict[str, object] = {
        "type": "PodScheduled",
        "status": "False",
        "reason": reason,
        "message": message,
        "observedGeneration": pod.generation,
    }
    if pod.condition is None or pod.condition.status != "False":
        condition["lastTransitionTime"] = api_time(time.time())
    patch = {
        "metadata": {"resourceVersion": pod.version},
        "status": {"conditions": [condition], "nominatedNodeName": nominated_node or None},
    }
    await client.request("PATCH", f"{_path(pod)}/status", patch)


async def mark_disrupted(
    client: Client, pod: Pod, reason: str, message: str, *, dry_run: bool = False
) -> None:
    fields = {
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": api_time(time.time()),
    }
    await _patch_disruption(client, pod, fields, "?dryRun=All" if dry_run else "")


async def unmark_disrupted(client: Client, pod: Pod) -> None:
    await _patch_disruption(client, pod, {"$patch": "delete"})


async def _patch_disruption(
    client: Client, pod: Pod, fields: dict[str, str], query: str = ""
) -> None:
    condition = {"type": "DisruptionTarget", **fields}
    # A UID cannot be changed, so naming it makes the patch fail on any other pod.
    patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    await client.request("PATCH", f"{_path(pod)}/status{query}", patch)


async def delete_pod(
    client: Client, pod: Pod, grace: int | None = None, *, dry_run: bool = False
) -> None:
    options = {
        "apiVersion": "v1",
        "kind": "DeleteOptions",
        "preconditions": {"uid": pod.uid},
        "gracePeriodSeconds": grace,
        "dryRun": ["All"] if dry_run else [],  # the query is ignored when there is a body
    }
    await client.request("DELETE", _path(pod), options)
