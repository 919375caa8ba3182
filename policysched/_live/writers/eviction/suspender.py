"""Suspends a job that would not survive its victims, and resumes it once its pods are gone.

The write that suspends a job also labels it, so that any leader can find it.
"""

import asyncio
import logging
import re
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus

import tenacity

from policysched._engine import Engine
from policysched._kube import (
    Client,
    KubeError,
    ObjectReference,
    Page,
    Resource,
    discover,
    has_status,
    list_pages,
    parse_reply,
    retry_delay,
)
from policysched._live.writers.eviction.jobs import (
    JOB_KINDS,
    SUSPENDED_VERSION,
    Job,
    JobKind,
    is_ray_head,
    kind_of,
)
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.messages import bounded
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.retries import with_retries
from policysched._model import SUSPENDED_LABEL, Named, Owner, Pod

log = logging.getLogger(__name__)

_SEARCH_SECONDS = 60.0
_NOTICE_SECONDS = 3.0
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 1.0
_PATIENCE_SECONDS = 300.0  # with an operator that does not act, or a pod past its grace period
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")

_again_on_conflict = tenacity.retry(
    retry=tenacity.retry_if_exception(
        lambda error: isinstance(error, KubeError) and has_status(error, HTTPStatus.CONFLICT)
    ),
    stop=tenacity.stop_after_attempt(10),
    reraise=True,
)


@dataclass(frozen=True, slots=True)
class _Address:
    kind: JobKind
    resource: Resource  # with the job's namespace and name
    uid: str

    def __str__(self) -> str:
        return f"{self.kind.name} {self.resource.namespace}/{self.resource.name}"

    @property
    def reference(self) -> ObjectReference:
        at = self.resource
        version = f"{at.group}/{at.version}"
        return ObjectReference(self.kind.name, at.namespace, at.name, self.uid, version)


class Suspender:
    def __init__(
        self, client: Client, engine: Engine, reporter: Reporter, calls: FairQueue
    ) -> None:
        self._client = client
        self._engine = engine
        self._reporter = reporter
        self._calls = calls
        self._held: dict[str, asyncio.Event] = {}  # the jobs that we are to resume, by UID
        self._arrivals: asyncio.Queue[_Address] = asyncio.Queue()

    @staticmethod
    def may_need_to(victim: Pod) -> bool:
        return not victim.terminating and (is_ray_head(victim) or kind_of(victim.owner) is not None)

    async def suspend(self, victims: Sequence[Pod], *, priority: int, dry_run: bool) -> None:
        """Suspends the job of these pods, which have one owner, if it needs that and allows it."""
        address = await self._suspend(victims, priority, dry_run)
        if address and not dry_run:
            # An operator that saw a pod leave before it saw the suspension would count that pod.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hold(address).wait(), _NOTICE_SECONDS)

    async def run(self, leading: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind in JOB_KINDS:
                tasks.create_task(self._keep_searching(kind, leading))
            while True:
                tasks.create_task(self._resume_in_time(await self._arrivals.get()))

    @with_retries
    @_again_on_conflict
    async def _suspend(
        self, victims: Sequence[Pod], priority: int, dry_run: bool
    ) -> _Address | None:
        """Returns the job if we have to resume it."""
        async with self._calls.slot(victims[0].namespace, priority):
            address = await self._job_of(victims[0])
            if address is None or (job := await self._read(address)) is None:
                return None
            leaving = {pod.uid for pod in victims}
            peers = [pod.uid for pod in self._pods_of(address) if pod.uid not in leaving]
            placed = filter(None, map(self._engine.cluster.placed, peers))
            survivors = sum(
                bool(each.pod.node_name) and not each.pod.terminating for each in placed
            )
            if job.may_be_suspended(victims) and job.needs_suspending(victims, survivors):
                job = await self._write(address, job, suspend=True, dry_run=dry_run)
                if not dry_run and job.controls.suspend:  # an older CRD drops the field
                    log.info("suspended %s until its pods are gone", address)
                    self._reporter.suspended(address.reference)
            return address if job.is_held_by_us else None

    def _hold(self, address: _Address) -> asyncio.Event:
        """The event is set once the job's operator has acted."""
        if address.uid not in self._held:
            self._held[address.uid] = asyncio.Event()
            self._arrivals.put_nowait(address)
        return self._held[address.uid]

    async def _keep_searching(self, kind: JobKind, leading: asyncio.Event) -> None:
        """More than once, because a write that seemed to fail may commit late."""
        await leading.wait()
        failures = 0
        while True:
            try:
                await self._search(kind)
            except KubeError as error:
                if not failures:
                    message = "cannot look for suspended %s, and will keep trying: %s"
                    log.warning(message, kind.resource, bounded(str(error)))
                failures += 1
                await asyncio.sleep(retry_delay(failures, error))
            else:
                failures = 0
                await asyncio.sleep(_SEARCH_SECONDS)

    async def _search(self, kind: JobKind) -> None:
        if served := await discover(self._client, kind.resource):
            ours = replace(served, labels=f"{SUSPENDED_LABEL}={SUSPENDED_VERSION}")
            async with aclosing(list_pages(self._client, ours)) as pages:
                async for page in pages:
                    for item in page.items or ():
                        found = parse_reply(bytes(item), Named).metadata
                        resource = replace(served, namespace=found.namespace, name=found.name)
                        self._hold(_Address(kind, resource, found.uid))

    async def _resume_in_time(self, address: _Address) -> None:
        """Not while a pod is left, whose exit the operator would count."""
        since, pause, has_warned = time.time(), _FIRST_POLL_SECONDS, False
        pods: list[Pod] = []
        while True:
            pods = self._still_there(pods) or self._pods_of(address)
            since = max([since, *(pod.grace_ends for pod in pods)])
            is_overdue = time.time() > since + _PATIENCE_SECONDS
            try:
                job = await self._read(address)
                if job is None or not job.is_held_by_us:
                    break
                if job.has_stopped:
                    self._held[address.uid].set()
                is_done = job.has_ended or (job.has_stopped and not pods)
                if is_done or is_overdue or not job.controls.suspend:
                    await self._write(address, job, suspend=False)
                    log.info("resumed %s", address)
                    break
            except KubeError as error:
                if not (has_warned or has_status(error, HTTPStatus.CONFLICT)):
                    has_warned = True
                    why = bounded(str(error))
                    log.warning("cannot resume %s, and will keep trying: %s", address, why)
                await asyncio.sleep(error.retry_after)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
        self._held.pop(address.uid).set()

    def _pods_of(self, job: _Address) -> list[Pod]:
        owned = [pod for pod in self._engine.pods() if pod.owner and pod.owner.uid == job.uid]
        return self._still_there([pod for pod in owned if pod.namespace == job.resource.namespace])

    def _still_there(self, pods: Sequence[Pod]) -> list[Pod]:
        """Without those that finished earlier, which an operator may keep."""
        latest = (self._engine.pod(pod.uid) for pod in pods)
        return [pod for pod in latest if pod and (pod.terminating or not pod.finished)]

    async def _job_of(self, pod: Pod) -> _Address | None:
        owner = pod.owner
        if owner and is_ray_head(pod):
            clusters = Resource("ray.io", "v1", "rayclusters")
            owner = await self._owner_of(_locate(clusters, owner, pod.namespace), owner.uid)
        kind = kind_of(owner)
        if owner and kind and (resource := _locate(kind.resource, owner, pod.namespace)):
            return _Address(kind, resource, owner.uid)
        return None

    async def _owner_of(self, resource: Resource | None, uid: str) -> Owner | None:
        if resource and (reply := await self._get(resource.object_path())):
            metadata = parse_reply(reply, Named).metadata
            return metadata.controller if metadata.uid == uid else None
        return None

    async def _read(self, address: _Address) -> Job | None:
        """As a list of one, so that we suspend only what we have the right to find again."""
        reply = await self._get(address.resource.path())
        items = parse_reply(reply, Page).items if reply else None
        jobs = (parse_reply(bytes(item), address.kind.shape) for item in items or ())
        return next((job for job in jobs if job.metadata.uid == address.uid), None)

    async def _get(self, path: str) -> bytes | None:
        try:
            return await self._client.request("GET", path)
        except KubeError as error:
            if has_status(error, HTTPStatus.NOT_FOUND):
                return None
            raise

    async def _write(
        self, address: _Address, job: Job, *, suspend: bool, dry_run: bool = False
    ) -> Job:
        metadata = {
            "resourceVersion": job.metadata.resource_version,
            "labels": {SUSPENDED_LABEL: SUSPENDED_VERSION if suspend else None},
        }
        patch = {"metadata": metadata, "spec": job.spec_with(suspend)}
        path = address.resource.object_path() + ("?dryRun=All" if dry_run else "")
        reply = await self._client.request("PATCH", path, patch, json_merge=True)
        return parse_reply(reply, address.kind.shape)


def _locate(resource: Resource, owner: Owner, namespace: str) -> Resource | None:
    """The API server does not check an owner reference, so it may name what cannot exist."""
    version = owner.api_version.partition("/")[2]
    if _NAME.fullmatch(version) and _NAME.fullmatch(owner.name):
        return replace(resource, version=version, namespace=namespace, name=owner.name)
    return None
