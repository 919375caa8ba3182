"""Reading and writing one Lease."""

from http import HTTPStatus
from typing import Any

import msgspec

from policysched._kube.client import Client
from policysched._kube.errors import StatusError
from policysched._kube.resources import parse_reply


class LeaseSpec(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(msgspec.Struct, frozen=True):
    metadata: dict[str, Any]  # whole, so that an update keeps what others put there
    spec: LeaseSpec = LeaseSpec()


def _collection(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


async def read_lease(client: Client, namespace: str, name: str) -> Lease | None:
    try:
        return parse_reply(await client.request("GET", f"{_collection(namespace)}/{name}"), Lease)
    except StatusError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None


async def write_lease(client: Client, lease: Lease) -> None:
    """Conflicts if somebody else has written it since it was read, or found missing."""
    collection = _collection(lease.metadata["namespace"])
    if "resourceVersion" in lease.metadata:
        await client.request("PUT", f"{collection}/{lease.metadata['name']}", lease)
    else:
        await client.request("POST", collection, lease)
