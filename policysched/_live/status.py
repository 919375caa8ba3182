"""What the cluster itself says about a scheduler: its Lease, and the copy of its bundle."""

import math
import time
from dataclasses import dataclass
from datetime import datetime

import msgspec
import tenacity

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
from policysched._live.reload import active_copy
from policysched._live.reload.active_copy import Heartbeat, LoadStatus, StoredCheck
from policysched._live.reload.history import Revision, read_history

_POLL_SECONDS = 0.25
_MISSED_HEARTBEATS = 3


@dataclass(frozen=True, slots=True)
class Status:
    lease: LeaseSpec | None
    lease_problem: str  # why it could not be read
    bundle: str | None
    verdict: LoadStatus | None  # whether the latest edit was accepted
    problem: str  # why there is no verdict
    sources: dict[str, str]
    unavailable_kinds: dict[str, str]
    missing_load: dict[str, str]
    without_election: Heartbeat | None  # unless the Lease has been renewed since
    cluster_check: StoredCheck | None
    copy: ConfigMap | None

    @property
    def sources_in_force(self) -> dict[str, str]:
        return self.copy.data if self.copy else {}

    def history(self) -> tuple[list[Revision], str]:
        return read_history(self.copy)

    def is_overdue(self) -> bool:
        """Whether, by this machine's clock, the scheduler should have shown a sign of life."""
        if beat := self.without_election:
            patience = _MISSED_HEARTBEATS * active_copy.HEARTBEAT_SECONDS
            return not beat.stopped and time.time() > _seconds(beat.time) + patience
        if lease := self.lease:
            return time.time() > _seconds(lease.renew_time) + lease.lease_duration_seconds
        return False


async def read_status(
    credentials: CredentialSource, place: FromConfigMap, election: Election | None, seconds: float
) -> Status:
    """Waits up to `seconds` for a scheduler to load the latest edit."""
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_result(lambda status: bool(status.problem))
        | tenacity.retry_if_exception(lambda e: isinstance(e, KubeError) and e.transient),
        wait=tenacity.wait_fixed(_POLL_SECONDS),
        stop=tenacity.stop_after_delay(seconds),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    async with connect(credentials, Timeouts()) as client:
        return await retrying(_read_once, client, place, election)


async def _read_once(client: Client, place: FromConfigMap, election: Election | None) -> Status:
    # The copy is read first, so that its verdict cannot be newer than the source that we read.
    copy = await read_configmap(client, place.namespace, place.name + active_copy.SUFFIX)
    source = await read_configmap(client, place.namespace, place.name)
    stored, problem = _stored_status(copy, source, place)
    lease, lease_problem = await _lease(client, election) if election else (None, "")
    beat = stored.without_election if stored else None
    if beat and lease and _seconds(lease.renew_time) > _seconds(beat.time):
        beat = None
    return Status(
        lease=lease,
        lease_problem=lease_problem,
        bundle=stored.bundle if stored else None,
        verdict=None if problem else stored,
        problem=problem,
        sources=source.data if source else {},
        unavailable_kinds=stored.unavailable_kinds if stored else {},
        missing_load=stored.missing_load if stored else {},
        without_election=beat,
        cluster_check=stored.cluster_check if stored else None,
        copy=copy,
    )


def _seconds(moment: str | None) -> float:
    try:
        return datetime.fromisoformat(moment or "").timestamp()
    except ValueError:
        return -math.inf


def _stored_status(
    copy: ConfigMap | None, source: ConfigMap | None, place: FromConfigMap
) -> tuple[LoadStatus | None, str]:
    """The status on the copy, and a reason if it does not describe the latest edit."""
    source_name = str(place)
    copy_name = source_name + active_copy.SUFFIX
    if copy is None:
        missing = copy_name if source else source_name
        return None, f"{missing} does not exist, so no scheduler has judged these policies"
    if not active_copy.is_readable(copy):
        return None, f"{copy_name} is not in a format that this version reads"
    try:
        text = copy.metadata.annotations.get(active_copy.STATUS_ANNOTATION, "")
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
