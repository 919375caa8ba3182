"""Keeps a sink in step with one collection: list, watch from there, and list again on a gap."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from http import HTTPStatus
from typing import Protocol

import msgspec

from policysched._kube.client import Client, Status
from policysched._kube.errors import KubeError, NoAnswerError, StatusError, has_status, retry_delay
from policysched._kube.resources import (
    Resource,
    current_version,
    discover,
    list_pages,
    metadata_of,
    parse_reply,
)

log = logging.getLogger(__name__)

_DISCOVERY_SECONDS = 5.0
_HEALTHY_WATCH_SECONDS = 1.0
_BUSY_ANSWERS_AT_START = 6
# After 403 or 404 no watch will work, and only a list can tell whether the kind still exists.
# 410 and 504 refuse the resource version, as too old and too new.
_RELIST_STATUSES = (403, 404, 410, 504)


class Sink(Protocol):
    def begin_list(self) -> None:
        """`put` will be called for every object. A list that fails begins again without ending."""

    def end_list(self) -> None:
        """Whatever was not put since the list began is gone."""

    def failed(self, error: KubeError) -> None:
        """Changes may go unseen from now until `watching` is called."""

    def watching(self) -> None:
        """A watch was accepted, or the cluster does not serve this kind and nothing can change."""

    def needs_list(self) -> bool:
        """Whether a watch may not be resumed. A stale one is accepted before it ends with 410."""

    def put(self, raw: bytes) -> None: ...

    def delete(self, raw: bytes) -> None: ...


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_decode_events = msgspec.json.Decoder(_Event).decode_lines


class Reflector:
    def __init__(
        self,
        client: Client,
        resource: Resource,
        sink: Sink,
        on_restore: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_restore` is called when the cluster turns out to have gone back in time."""
        self._on_restore = on_restore
        self._client = client
        self._resource = resource
        self._sink = sink
        self._version: str | None = None  # where a watch resumes; None calls for a list
        self._version_is_suspect = False
        self._abandoned: str | None = None  # the version from which a watch could not go on
        self._listed = asyncio.Event()
        self._last_warning = ""
        self._latest: bytes | None = None  # the last object from the present watch
        self._interruption = asyncio.timeout(None)
        self._interrupted = asyncio.Event()

    async def run(self, *, fail_at_start: bool) -> None:
        """Runs until cancelled. With `fail_at_start`, raises if the first list cannot be had."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._interruption:
                    await self._follow(fail_at_start)
            self._version = None
            self._sink.begin_list()
            self._interrupted.set()

    async def until_listed(self) -> None:
        await self._listed.wait()

    async def list_again(self) -> None:
        """Returns when the sink has begun a list that is newer than this call."""
        self._interrupted.clear()
        self.request_list()
        await self._interrupted.wait()

    def request_list(self) -> None:
        if not self._interruption.expired():
            self._interruption.reschedule(0)

    def has_reached(self, version: str) -> bool:
        """Whether the sink has had every change up to this one."""
        reached = metadata_of(self._latest).resource_version if self._latest else self._version
        return reached is not None and (reached == version or _is_older(version, reached))

    async def _follow(self, fail_at_start: bool) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            error = None
            watched = False
            try:
                if self._sink.needs_list():
                    self._version = None
                if self._version is not None and self._version_is_suspect:
                    await self._check_version(self._version)
                if self._version is None:
                    await self._list()
                if self._version is None:
                    await asyncio.sleep(_DISCOVERY_SECONDS)
                    continue
                started, watched = time.monotonic(), True
                await self._watch(self._version)
                self._last_warning = ""
            except KubeError as caught:
                error = caught
                is_start = not self._listed.is_set()
                if fail_at_start and is_start and _is_fatal_at_start(error, failures):
                    raise
                self._recover_from(error)
            if watched and time.monotonic() - started > _HEALTHY_WATCH_SECONDS:
                failures = 0
            else:
                failures += 1
                await asyncio.sleep(retry_delay(failures, error))

    def _recover_from(self, error: KubeError) -> None:
        self._version_is_suspect = True
        if has_status(error, *_RELIST_STATUSES):
            self._abandoned, self._version = self._version or self._abandoned, None
        if has_status(error, HTTPStatus.GONE):
            log.info("the watch of %s fell behind: listing again", self._resource)
            self._sink.begin_list()
        else:
            self._sink.failed(error)
            self._warn_once(f"cannot follow {self._resource}, and will keep trying: {error}")

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            log.warning("%s", message)
        self._last_warning = message

    async def _check_version(self, version: str) -> None:
        """A watch from a version that the cluster has yet to reach is accepted, but is silent."""
        if self._went_back(version, await current_version(self._client, self._resource)):
            self._version = None

    def _went_back(self, before: str, now: str) -> bool:
        if went_back := _is_older(now, before):
            message = "%s went back from version %s to %s, as after an etcd restore"
            log.warning(message, self._resource, before, now)
            self._on_restore()
        return went_back

    async def _list(self) -> None:
        """Leaves the version unset if the resource is optional and not served."""
        optional = self._resource.optional
        if served := await discover(self._client, self._resource) if optional else self._resource:
            self._resource = served
            await self._list_served()
        else:
            self._sink.begin_list()
            self._sink.end_list()
            self._sink.watching()
        self._listed.set()

    async def _list_served(self) -> None:
        version = None
        self._sink.begin_list()
        async with aclosing(list_pages(self._client, self._resource)) as pages:
            async for page in pages:
                version = page.metadata.resource_version
                for item in page.items or ():
                    self._sink.put(bytes(item))  # a copy, or it would keep the whole page alive
        self._sink.end_list()
        if version and self._abandoned:
            self._went_back(self._abandoned, version)
        self._version, self._version_is_suspect, self._abandoned = version, False, None

    async def _watch(self, version: str) -> None:
        # The server is asked to hang up before our deadline, so silence that long is a fault.
        lifetime = self._client.timeouts.watch_silence * random.uniform(0.6, 0.8)
        path = self._resource.path(
            watch="true",
            allowWatchBookmarks="true",
            resourceVersion=version,
            timeoutSeconds=max(1, int(lifetime)),
        )
        unfinished = b""
        try:
            async with aclosing(self._client.stream(path)) as chunks:
                await anext(chunks)
                self._sink.watching()
                async for chunk in chunks:
                    lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
                    for event in self._events(lines):
                        raw = bytes(event.object)
                        self._deliver(event.type, raw)
                        self._latest = raw
        finally:
            latest, self._latest = self._latest, None
            self._version_is_suspect = latest is None  # a sound watch ends with a bookmark
            if latest is not None:
                self._version = metadata_of(latest).resource_version

    def _events(self, lines: bytes) -> list[_Event]:
        try:
            return _decode_events(lines)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise NoAnswerError(f"the watch was garbled: {error}", sent=True) from error

    def _deliver(self, change: str, raw: bytes) -> None:
        if change in ("MODIFIED", "ADDED"):
            self._sink.put(raw)
        elif change == "DELETED":
            self._sink.delete(raw)
        elif change == "ERROR":
            status = parse_reply(raw, Status)
            raise StatusError(f"the watch ended with {status.code}: {status.message}", status.code)


def _is_older(version: str, other: str) -> bool:
    """False if they cannot be compared, which takes two numbers."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


def _is_fatal_at_start(error: KubeError, failures: int) -> bool:
    busy = has_status(error, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.GONE)
    server_error = isinstance(error, StatusError) and error.may_have_committed
    return not (busy or (server_error and failures < _BUSY_ANSWERS_AT_START))
