"""What the cluster itself says about a scheduler: its Lease, and the copy of its bundle."""

import asyncio
import time
from dataclasses import dataclass

import msgspec

from policysched._kube import (
    Client,
    ConfigMap,
    CredentialSource,
    KubeError,
    LeaseSpec,
    Timeouts,
    connect,
    read_configmap,
    read_lease,
)
from policysched._live.options import Election, FromConfigMap
from policysched._live.reload import active_copy as _active_copy
from policysched._live.reload.active_copy import LoadStatus

_LOOK_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Status:
    lease: LeaseSpec | None
    lease_problem: str  # why it could not be read
    bundle: str | None
    verdict: LoadStatus | None  # on the source as it is now
    doubt: str  # why there is no verdict
    sources: dict[str, str]


async def read_status(
    credentials: CredentialSource, place: FromConfigMap, election: Election, patience: float
) -> Status:
    """Waits for a verdict for `patience` seconds, through any passing fault."""
    deadline = time.monotonic() + patience
    async with connect(credentials, Timeouts()) as client:
        while True:
            try:
                # The copy first: read second, it might judge a newer source than the one we hold.
                copy_name = place.name + _active_copy.SUFFIX
                copy = await read_configmap(client, place.namespace, copy_name)
                source = await read_configmap(client, place.namespace, place.name)
            except KubeError as error:
                if not error.transient or time.monotonic() >= deadline:
                    raise
            else:
                stored, doubt = _stored_status(copy, source, place)
                if not doubt or time.monotonic() >= deadline:
                    break
            await asyncio.sleep(_LOOK_SECONDS)
        lease, lease_problem = await _lease(client, election)
    return Status(
        lease=lease,
        lease_problem=lease_problem,
        bundle=stored.bundle if stored else None,
        verdict=None if doubt else stored,
        doubt=doubt,
        sources=source.data if source else {},
    )


def _stored_status(
    copy: ConfigMap | None, source: ConfigMap | None, place: FromConfigMap
) -> tuple[LoadStatus | None, str]:
    """With why it is no verdict on this source, if it is not."""
    source_name = f"ConfigMap {place.namespace}/{place.name}"
    copy_name = source_name + _active_copy.SUFFIX
    if copy is None:
        missing = copy_name if source else source_name
        return None, f"{missing} does not exist, so no scheduler has judged these policies"
    annotations = copy.metadata.annotations
    if annotations.get(_active_copy.FORMAT_ANNOTATION) != _active_copy.FORMAT:
        return None, f"{copy_name} is not in a format that this version reads"
    try:
        text = annotations.get(_active_copy.STATUS_ANNOTATION, "")
        stored = msgspec.json.decode(text, type=LoadStatus)
    except msgspec.DecodeError as error:
        return None, f"the status on {copy_name} cannot be read: {error}"
    if stored.source_resource_version != (source.metadata.resource_version if source else None):
        return stored, f"no scheduler has yet judged the latest edit of {source_name}"
    return stored, ""


async def _lease(client: Client, election: Election) -> tuple[LeaseSpec | None, str]:
    """A pipeline that may only touch ConfigMaps still gets its verdict."""
    try:
        lease = await read_lease(client, election.namespace, election.name)
    except KubeError as error:
        return None, str(error)
    return lease.spec if lease and lease.spec.holder_identity else None, ""
