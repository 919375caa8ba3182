"""The calls that a scheduler makes about one pod. None can touch a later pod of the same name."""

import re
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import cast

from policysched._kube.calls.timestamps import api_time
from policysched._kube.client import Client
from policysched._kube.errors import (
    BudgetError,
    EvictionRefusedError,
    KubeError,
    NoAnswerError,
    StatusError,
)
from policysched._model import (
    BUNDLE_ANNOTATION,
    EVICTION_ANNOTATION,
    HOLD_ANNOTATION,
    JOB_FINALIZER,
    KINDS,
    DecodeError,
    Hold,
    Pod,
)

# The status does not tell: a budget can cause 403, 409, 429 or 500, and a busy server says 429 too.
_BY_A_BUDGET = re.compile(
    r"disruption budget|one PodDisruptionBudget|poddisruptionbudgets?\.policy"
)
_ABOUT_THE_POD = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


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
        current = _decoded(await client.request("GET", _path(pod)))
    except StatusError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    return current if current.uid == pod.uid else None


async def mark_unscheduled(
    client: Client, pod: Pod, reason: str, message: str, nominated_node: str, hold: Hold | None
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
    metadata: dict[str, object] = {"resourceVersion": pod.version}
    if hold != pod.hold:
        metadata["annotations"] = {HOLD_ANNOTATION: hold and hold.encode()}
    patch = {
        "metadata": metadata,
        "status": {"conditions": [condition], "nominatedNodeName": nominated_node or None},
    }
    await client.request("PATCH", f"{_path(pod)}/status", patch)


async def mark_disrupted(client: Client, pod: Pod, reason: str, message: str, mark: str) -> Pod:
    """Sets the condition and the annotation, and takes the Job's finalizer off, all at once."""
    condition = {
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": api_time(time.time()),
    }
    metadata: dict[str, object] = {"annotations": {EVICTION_ANNOTATION: mark}}
    if pod.tracked:
        metadata["$deleteFromPrimitiveList/finalizers"] = [JOB_FINALIZER]
    marked = await _patch_disruption(client, pod, metadata, condition)
    if marked.tracked:
        raise KubeError(f"the API server left the finalizer {JOB_FINALIZER} on the pod")
    return marked


async def unmark_disrupted(client: Client, pod: Pod, *, track: bool) -> Pod:
    metadata: dict[str, object] = {"annotations": {EVICTION_ANNOTATION: None}}
    if track:
        metadata["finalizers"] = [JOB_FINALIZER]
    return await _patch_disruption(client, pod, metadata, {"$patch": "delete"})


async def _patch_disruption(
    client: Client, pod: Pod, metadata: Mapping[str, object], condition: Mapping[str, str]
) -> Pod:
    """A pod's status subresource also takes annotations and finalizers."""
    patch = {
        "metadata": {**_preconditions(pod), **metadata},
        "status": {"conditions": [{"type": "DisruptionTarget", **condition}]},
    }
    return _decoded(await client.request("PATCH", f"{_path(pod)}/status", patch))


async def delete_pod(
    client: Client, pod: Pod, grace: int | None = None, *, dry_run: bool = False
) -> None:
    await client.request("DELETE", _path(pod), _delete_options(pod, grace, dry_run=dry_run))


async def evict_pod(
    client: Client, pod: Pod, grace: int | None = None, *, dry_run: bool = False
) -> None:
    """Deletes the pod if its disruption budget allows."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": _delete_options(pod, grace, dry_run=dry_run),
    }
    # Admission webhooks learn of a dry run only from the query.
    path = f"{_path(pod)}/eviction" + ("?dryRun=All" if dry_run else "")
    try:
        await client.request("POST", path, eviction)
    except StatusError as error:
        if _BY_A_BUDGET.search(str(error)):
            raise BudgetError(str(error)) from error
        if "admission webhook" in str(error) or not (
            error.transient or error.status in _ABOUT_THE_POD
        ):
            raise EvictionRefusedError(str(error)) from error
        raise


def _delete_options(pod: Pod, grace: int | None, *, dry_run: bool) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "DeleteOptions",
        "preconditions": {"uid": pod.uid} if dry_run else _preconditions(pod),
        "gracePeriodSeconds": grace,
        "dryRun": ["All"] if dry_run else [],  # the query is ignored when there is a body
    }


def _preconditions(pod: Pod) -> dict[str, str]:
    """A UID cannot be changed, so naming it makes even a patch fail on any other pod."""
    return {"uid": pod.uid, "resourceVersion": pod.version} if pod.version else {"uid": pod.uid}


def _decoded(reply: bytes) -> Pod:
    try:
        return cast("Pod", KINDS["Pod"].decode(reply))
    except DecodeError as error:
        raise NoAnswerError(f"the reply is not a pod: {error}", sent=True) from error
