"""Moves our Volcano PodGroups from Pending to Inqueue: until then their jobs create no pods."""

import asyncio
import logging
from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import quote

import msgspec

from policysched._engine import Settings
from policysched._kube import Client, KubeError, Metadata, has_status, parse_reply, retry_delay
from policysched._live.feeds.feed import Feed
from policysched._live.scheduler import Scheduler
from policysched._model import KINDS, Object, Owner, PodGroup

log = logging.getLogger(__name__)

_GROUPS = KINDS["PodGroup.scheduling.volcano.sh"]
_VOLCANO = "volcano"
_PENDING = ("", "Pending")
_ADMITTED = "Inqueue"
_JOB_GROUPS = ("batch.volcano.sh", "kubeflow.org")
_Key = tuple[str, str]  # a namespace and a name


class _Job(msgspec.Struct):
    metadata: Metadata
    spec: object = None


class _Status(msgspec.Struct):
    phase: str = ""


class _Patched(msgspec.Struct):
    status: _Status = msgspec.field(default_factory=_Status)


class VolcanoAdmission:
    """Admits only the groups of jobs that name us, so that Volcano itself can run beside us."""

    def __init__(
        self, client: Client, scheduler: Scheduler, settings: Settings, feeds: Iterable[Feed]
    ) -> None:
        self._client = client
        self._scheduler = scheduler
        self._names = settings.scheduler_names
        self._queue: asyncio.Queue[_Key] = asyncio.Queue()
        self._failures: dict[_Key, int] = {}  # has every group that is queued or in hand
        self._job_is_ours: dict[_Key, tuple[Owner, bool]] = {}
        self._prune_at = 1
        [feed] = (each for each in feeds if each.resource.group == _GROUPS.group)
        feed.observer = self._enqueue

    def _enqueue(self, group: Object) -> None:
        if isinstance(group, PodGroup) and group.phase in _PENDING:
            key = group.namespace, group.name
            if key not in self._failures:
                self._failures[key] = 0
                self._queue.put_nowait(key)

    async def run(self) -> None:
        while True:
            key = await self._queue.get()
            await self._scheduler.until_deciding()
            group = self._pending_group(*key)
            try:
                if group and await self._is_ours(group):
                    await self._scheduler.until_deciding()
                    await self._admit(group)
            except KubeError as error:
                # A group that changed or went is no failure: the watch brings what became of it.
                if not has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    self._retry(key, error)
                    continue
            del self._failures[key]
            if (latest := self._pending_group(*key)) and latest != group:
                self._enqueue(latest)

    def _pending_group(self, namespace: str, name: str) -> PodGroup | None:
        cluster = self._scheduler.engine.cluster
        group = cluster.record(_GROUPS.name, PodGroup, name, namespace)
        return group if group and group.phase in _PENDING else None

    def _retry(self, key: _Key, error: KubeError) -> None:
        self._failures[key] += 1
        if self._failures[key] == 1:
            message = "cannot admit Volcano PodGroup %s/%s, and will keep trying: %s"
            log.warning(message, *key, error)
        delay = retry_delay(self._failures[key], error)
        asyncio.get_running_loop().call_later(delay, self._queue.put_nowait, key)

    async def _is_ours(self, group: PodGroup) -> bool:
        if self._names is None or _VOLCANO in self._names:
            return True
        owner, key = group.controller, (group.namespace, group.name)
        if owner is None or owner.api_version.partition("/")[0] not in _JOB_GROUPS:
            return False
        if key not in self._job_is_ours or self._job_is_ours[key][0] != owner:
            reply = await self._client.request("GET", _path_of(owner, group.namespace))
            job = parse_reply(reply, _Job)
            self._forget_old_jobs()
            ours = job.metadata.uid == owner.uid and _names_any(job.spec, self._names)
            self._job_is_ours[key] = owner, ours
        return self._job_is_ours[key][1]

    def _forget_old_jobs(self) -> None:
        known = self._job_is_ours.items()
        if len(known) >= self._prune_at:
            self._job_is_ours = {k: v for k, v in known if self._pending_group(*k)}
            self._prune_at = 2 * len(self._job_is_ours) + 1

    async def _admit(self, group: PodGroup) -> None:
        kind = _GROUPS
        path = f"/apis/{kind.group}/{kind.version}/namespaces/{group.namespace}"
        path += f"/{kind.plural}/{group.name}"
        patch = {"metadata": {"resourceVersion": group.version}, "status": {"phase": _ADMITTED}}
        # Volcano's CRD has no status subresource. One that has it ignores the first patch.
        for target in (path, f"{path}/status"):
            reply = await self._client.request("PATCH", target, patch, json_merge=True)
            if parse_reply(reply, _Patched).status.phase == _ADMITTED:
                log.info("Volcano PodGroup %s is now %s", group.key, _ADMITTED)
                return


def _path_of(job: Owner, namespace: str) -> str:
    """The API server does not check what an owner reference says, so each part is quoted."""
    group, _, version = job.api_version.partition("/")
    parts = (group, version, "namespaces", namespace, f"{job.kind.lower()}s", job.name)
    return "/apis/" + "/".join(quote(part, safe="") for part in parts)


def _names_any(spec: object, schedulers: frozenset[str]) -> bool:
    unseen = [spec]
    while unseen:
        match unseen.pop():
            case {"schedulerName": str(name)} if name in schedulers:
                return True
            case dict(fields):
                unseen += fields.values()
            case list(items):
                unseen += items
    return False
