"""Calls about a ResourceClaim. Each write conflicts if the claim has changed, and returns it.

A patch would alter the opaque parameters in its spec or its allocation, both of which are
immutable. A write that the API server would check against them is therefore made in protobuf.
"""

import math
import time
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec

from policysched._kube.calls import protobuf
from policysched._kube.calls.timestamps import api_time
from policysched._kube.client import Client
from policysched._kube.errors import NoAnswerError, StatusError
from policysched._model import (
    EXTENDED_CLAIM,
    FINALIZER,
    KINDS,
    Alternative,
    DecodeError,
    Device,
    DeviceChoice,
    DeviceClaim,
    DeviceClass,
    DeviceId,
    Pod,
    Result,
    mappings_of,
)

_FENCE = "policysched.io/fenced-at"
_RESERVED_FOR = 2  # in protobuf, the field of a claim's status
_RESOURCE, _NAME, _UID = 3, 4, 5  # and those of a reservation
_OUR_FINALIZER = (protobuf.FINALIZERS, FINALIZER.encode())
Json = dict[str, Any]


def _collection(namespace: str) -> str:
    return f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims"


def _path(claim: DeviceClaim) -> str:
    return f"{_collection(claim.namespace)}/{claim.name}"


async def read_claim(client: Client, key: str) -> DeviceClaim | None:
    namespace, _, name = key.partition("/")
    try:
        return _decoded(await client.request("GET", f"{_collection(namespace)}/{name}"))
    except StatusError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise


async def add_finalizer(client: Client, claim: DeviceClaim) -> DeviceClaim:
    if claim.config:
        return await _update(client, claim, protobuf.METADATA, lambda own: [*own, _OUR_FINALIZER])
    return await _patch(client, claim, "", {"finalizers": [*claim.finalizers, FINALIZER]})


async def fence_claim(client: Client, claim: DeviceClaim) -> DeviceClaim:
    """Gives it a new version, after which no earlier write of ours can commit."""
    if claim.config:
        fence = _strings(
            protobuf.ANNOTATIONS, {protobuf.KEY: _FENCE, protobuf.VALUE: claim.version}
        )
        return await _update(client, claim, protobuf.METADATA, lambda own: [*own, fence])
    return await _patch(client, claim, "", {"annotations": {_FENCE: claim.version}})


async def reserve_claim(
    client: Client, claim: DeviceClaim, pod: Pod, allocation: Json | None
) -> DeviceClaim:
    if claim.has_given_config:
        added = _strings(_RESERVED_FOR, {_RESOURCE: "pods", _NAME: pod.name, _UID: pod.uid})
        return await _update(client, claim, protobuf.STATUS, lambda own: [*own, added])
    consumer = {"resource": "pods", "name": pod.name, "uid": pod.uid}
    status = {"reservedFor": [consumer]} | ({"allocation": allocation} if allocation else {})
    return await _patch(client, claim, "/status", {}, status)


async def unreserve_claim(client: Client, claim: DeviceClaim, uids: Sequence[str]) -> DeviceClaim:
    """With its last reservation goes its allocation."""
    status: Json = {"reservedFor": None, "allocation": None, "devices": None}
    if set(claim.reserved) - set(uids):
        if claim.has_given_config:
            return await _update(client, claim, protobuf.STATUS, partial(_unreserved, uids))
        status = {"reservedFor": [{"$patch": "delete", "uid": uid} for uid in uids]}
    return await _patch(client, claim, "/status", {}, status)


def _unreserved(uids: Sequence[str], status: list[protobuf.Field]) -> list[protobuf.Field]:
    gone = {(_UID, each.encode()) for each in uids}
    return [
        (number, value)
        for number, value in status
        if number != _RESERVED_FOR or gone.isdisjoint(protobuf.fields(value))
    ]


async def delete_claim(client: Client, claim: DeviceClaim) -> None:
    if FINALIZER in claim.finalizers and claim.config:
        claim = await _update(
            client, claim, protobuf.METADATA, lambda own: [e for e in own if e != _OUR_FINALIZER]
        )
    elif FINALIZER in claim.finalizers:
        claim = await _patch(
            client, claim, "", {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}
        )
    options = {"preconditions": {"uid": claim.uid, "resourceVersion": claim.version}}
    await client.request("DELETE", _path(claim), options)


async def create_extended_claim(client: Client, choice: DeviceChoice, pod: Pod) -> DeviceClaim:
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    requests = [
        {"name": e.name, "exactly": {"deviceClassName": e.wanted.device_class, "count": e.count}}
        for e in chosen_alternatives(choice).values()
    ]
    body = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": DeviceClaim.KIND,
        "metadata": {
            "name": choice.claim.partition("/")[2],
            "annotations": {EXTENDED_CLAIM: "true"},
            "finalizers": [FINALIZER],
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        },
        "spec": {"devices": {"requests": requests}},
    }
    return _decoded(await client.request("POST", _collection(pod.namespace), body))


async def name_extended_claim(client: Client, choice: DeviceChoice, pod: Pod) -> bool:
    """Tells the kubelet which request serves which container. False if the cluster dropped that."""
    mappings = msgspec.to_builtins(mappings_of(choice))
    status = {"resourceClaimName": choice.claim.partition("/")[2], "requestMappings": mappings}
    return b'"extendedResourceClaimStatus"' in await _set_extended_status(client, pod, status)


async def unname_extended_claim(client: Client, pod: Pod) -> None:
    try:
        await _set_extended_status(client, pod, None)
    except StatusError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


async def _set_extended_status(client: Client, pod: Pod, status: Json | None) -> bytes:
    patch = {"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": status}}
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status"
    return await client.request("PATCH", path, patch)


def chosen_alternatives(choice: DeviceChoice) -> dict[str, Alternative]:
    names = {each.request for each in choice.given.results} if choice.given else ()
    return {e.name: e for r in choice.spec.requests for e in r.alternatives if e.name in names}


def allocation_for(
    choice: DeviceChoice,
    claim: DeviceClaim,
    devices: Mapping[DeviceId, Device],
    classes: Mapping[str, DeviceClass],
) -> Json:
    assert choice.given is not None
    chosen = chosen_alternatives(choice)
    config = [
        {**msgspec.json.decode(raw), "source": "FromClass", "requests": [name]}
        for name, each in chosen.items()
        for raw in classes[each.wanted.device_class].config
    ]
    names = {*chosen, *(name.partition("/")[0] for name in chosen)}
    for entry in map(msgspec.json.decode, claim.config):
        if not entry.get("requests") or not names.isdisjoint(entry["requests"]):
            config.append(entry | {"source": "FromClaim"})
    results = [_result(e, chosen[e.request], devices[e.device]) for e in choice.given.results]
    allocation: Json = {"devices": {"results": results, "config": config}}
    if choice.given.node_selector:
        allocation["nodeSelector"] = choice.given.node_selector
    if any(each.conditions for each in devices.values()):
        allocation["allocationTimestamp"] = api_time(time.time())
    return allocation


def _result(result: Result, alternative: Alternative, device: Device) -> Json:
    driver, pool, name = result.device
    fields: Json = {
        "adminAccess": result.is_admin,
        "tolerations": alternative.wanted.tolerations,
        "bindingConditions": device.conditions,
        "bindingFailureConditions": device.failure_conditions,
        "skipNodeOperations": device.skipped_operations,
    }
    if result.consumed is not None:
        consumed = {key: _quantity(amount) for key, amount in result.consumed.items()}
        fields |= {"shareID": str(uuid.uuid4()), "consumedCapacity": consumed}
    place = {"request": result.request, "driver": driver, "pool": pool, "device": name}
    return place | {key: value for key, value in fields.items() if value}


def _quantity(thousandths: int) -> str:
    if thousandths % 1000:
        return f"{thousandths}m"
    whole = thousandths // 1000
    power = min(int(math.log2(whole & -whole)) // 10, 4) if whole else 0
    return f"{whole >> 10 * power}{('', 'Ki', 'Mi', 'Gi', 'Ti')[power]}"


async def _patch(
    client: Client, claim: DeviceClaim, part: str, metadata: Json, status: Json | None = None
) -> DeviceClaim:
    patch = {"metadata": {"resourceVersion": claim.version, **metadata}}
    path = _path(claim) + part
    return _decoded(
        await client.request("PATCH", path, patch | ({"status": status} if status else {}))
    )


async def _update(
    client: Client, claim: DeviceClaim, part: int, change: protobuf.Change
) -> DeviceClaim:
    return _decoded(await protobuf.update(client, _path(claim), claim.version, part, change))


def _strings(number: int, texts: Mapping[int, str]) -> protobuf.Field:
    return number, protobuf.message((each, text.encode()) for each, text in texts.items())


def _decoded(raw: bytes) -> DeviceClaim:
    try:
        claim = KINDS[DeviceClaim.KIND].decode(raw)
    except DecodeError as error:
        raise NoAnswerError(f"the reply is not a claim: {error}", sent=True) from error
    assert isinstance(claim, DeviceClaim)
    return claim
