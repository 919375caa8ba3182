"""Wins, renews and releases the Lease, by the rules that client-go follows.

Clocks are never compared. A leader may write until `renew_deadline` after it *sent* its last good
renewal. A standby takes over once it has *seen* the record stand still for the longer
`lease_duration`. The difference is the time that requests in flight have to land.
"""

import asyncio
import logging
import math
import socket
import time
import uuid
from http import HTTPStatus

from msgspec.structs import replace

from policysched._kube import (
    Client,
    KubeError,
    Lease,
    LeaseSpec,
    WritePermit,
    api_micro_time,
    has_status,
    read_lease,
    uptime,
    write_lease,
)
from policysched._live.options import Election

log = logging.getLogger(__name__)

# Set on a released Lease: a resource version that includes every bind of its last holder.
_HANDOVER_ANNOTATION = "policysched.io/pods-version"
_POLL_SECONDS = 0.5


class LeaseLostError(KubeError):
    """Another instance may be deciding by now, so nothing that this one holds can be trusted."""


class Elector:
    def __init__(self, election: Election, permit: WritePermit) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.problem = ""  # why the Lease cannot be read or written just now
        self._election = election
        self._permit = permit
        self._seen = LeaseSpec()
        self._seen_at = 0.0

    async def acquire(self, client: Client, *, fail_at_start: bool) -> str | None:
        """Returns, once the Lease is ours, the version that its last holder handed over."""
        while True:
            pause = min(_POLL_SECONDS, self._election.retry_period)
            try:
                lease = await self._read(client)
                if self._is_free(lease):
                    await self._claim(client, lease)
                    self.problem = ""
                    return _handed_over(lease)
                self.problem = ""
                fail_at_start = False
            except KubeError as error:
                if not has_status(error, HTTPStatus.CONFLICT):  # a conflict means that another won
                    if fail_at_start and not error.transient:
                        raise
                    self._warn(f"cannot take part in the election by {self._election}: {error}")
                    pause = max(self._election.retry_period, error.retry_after)
            await asyncio.sleep(pause)

    async def renew(self, client: Client) -> None:
        try:
            async with asyncio.timeout(self._permit.deadline - uptime()):
                self._check_deadline()
                lease = await self._read(client)
                if "resourceVersion" in lease.metadata and not self._is_ours(lease):
                    self._permit.deadline = -math.inf
                    holder = lease.spec.holder_identity or "nobody"
                    raise LeaseLostError(f"lost {self._election}: it is now held by {holder}")
                await self._claim(client, lease)
                self.problem = ""
        except LeaseLostError:
            raise
        except TimeoutError:
            self._warn(f"cannot renew {self._election}: the API server gave no answer in time")
        except KubeError as error:
            self._warn(f"cannot renew {self._election}: {error}")
        self._check_deadline()

    async def release(self, client: Client, pods_version: str | None) -> None:
        try:
            lease = await self._read(client)
            if self._is_ours(lease):
                spec = replace(lease.spec, holder_identity="", lease_duration_seconds=1)
                await write_lease(client, Lease(_annotated(lease, pods_version), spec))
                log.info("released %s", self._election)
        except KubeError as error:
            log.warning("cannot release %s, so it will run out: %s", self._election, error)

    async def _read(self, client: Client) -> Lease:
        namespace, name = self._election.namespace, self._election.name
        lease = await read_lease(client, namespace, name)
        return lease or Lease({"namespace": namespace, "name": name})

    def _is_ours(self, lease: Lease) -> bool:
        return lease.spec.holder_identity == self.identity

    def _is_free(self, lease: Lease) -> bool:
        # Deleting a Lease does not stop its holder, so the last record seen still counts.
        if "resourceVersion" in lease.metadata and lease.spec != self._seen:
            holder = lease.spec.holder_identity
            if holder not in ("", self.identity, self._seen.holder_identity):
                log.info("standing by: %s is held by %s", self._election, holder)
            self._seen, self._seen_at = lease.spec, uptime()
        if self._seen.holder_identity in ("", self.identity):
            return True
        return uptime() >= self._seen_at + self._seen.lease_duration_seconds

    async def _claim(self, client: Client, lease: Lease) -> None:
        sent, now = uptime(), api_micro_time(time.time())
        spec = replace(
            lease.spec,
            holder_identity=self.identity,
            lease_duration_seconds=math.ceil(self._election.lease_duration),
            renew_time=now,
        )
        if not self._is_ours(lease):
            transitions = spec.lease_transitions + ("resourceVersion" in lease.metadata)
            spec = replace(spec, acquire_time=now, lease_transitions=transitions)
        await write_lease(client, Lease(_annotated(lease, None), spec))
        self._check_deadline()
        self._permit.deadline = sent + self._election.renew_deadline

    def _check_deadline(self) -> None:
        if self._permit.has_lapsed:
            seconds = self._election.renew_deadline
            raise LeaseLostError(f"lost {self._election}: not renewed within {seconds:g} s")

    def _warn(self, message: str) -> None:
        if message != self.problem:
            log.warning("%s", message)
        self.problem = message


def _handed_over(lease: Lease) -> str | None:
    version: str | None = lease.metadata.get("annotations", {}).get(_HANDOVER_ANNOTATION)
    return None if lease.spec.holder_identity else version


def _annotated(lease: Lease, pods_version: str | None) -> dict[str, object]:
    annotations = dict(lease.metadata.get("annotations", {}))
    annotations.pop(_HANDOVER_ANNOTATION, None)
    if pods_version is not None:
        annotations[_HANDOVER_ANNOTATION] = pods_version
    return lease.metadata | {"annotations": annotations}
