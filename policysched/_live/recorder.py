"""Follows a live cluster, and writes what a replay needs of it. It never writes to the cluster."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from policysched._kube import (
    CredentialSource,
    KubeError,
    Reflector,
    Resource,
    Timeouts,
    WritePermit,
    connect,
    metadata_of,
)
from policysched._live.feeds.availability import ESSENTIAL_KINDS
from policysched._manifests import parse_time, trimmed
from policysched._model import KINDS, SUSPENDED_LABEL, DecodeError, Kind, Pod
from policysched._trace import Bound, Deleted, Ended, Entry, Gap, Seen, Tick, header

log = logging.getLogger(__name__)

_TICK_SECONDS = 60.0
_LATE_SECONDS = 10.0  # as when a watch resumes, and brings all that it missed
_encode_lines = msgspec.json.Encoder().encode_lines
_Write = Callable[[Entry], None]


async def record(
    credentials: CredentialSource,
    write_line: Callable[[bytes], object],
    seconds: float | None,
    annotations: Collection[str],
) -> None:
    """Until a signal comes, or for so long. `write_line` must not buffer."""
    heading, stop = header(time.time()), asyncio.Event()
    # The header rounds the time, and a reader knows the first lists by their being exactly then.
    start = heading.started_at.timestamp()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    unwritten: list[object] = [heading]  # so a failure to connect leaves the file empty

    def write(entry: object) -> None:
        write_line(_encode_lines([*unwritten, entry]))
        unwritten.clear()

    async def follow(kind: Kind) -> None:
        is_essential = kind.name in ESSENTIAL_KINDS
        if not is_essential:  # a wrong address or token is then one error
            await reflectors["Node"].until_listed()
        await reflectors[kind.name].run(fail_at_start=is_essential)

    async def keep_time() -> None:
        for each in ESSENTIAL_KINDS:
            await reflectors[each].until_listed()
        log.info("recording")
        if seconds is not None:
            asyncio.get_running_loop().call_later(seconds, stop.set)
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            write(Tick(time.time()))

    async with connect(credentials, Timeouts(), WritePermit(granted=False)) as client:
        sinks = {
            name: (_Pods if name == "Pod" else _Objects)(kind, write, start, annotations)
            for name, kind in KINDS.items()
        }
        reflectors = {name: Reflector(client, each.resource, each) for name, each in sinks.items()}
        try:
            async with asyncio.TaskGroup() as group:
                jobs = [keep_time(), *map(follow, KINDS.values())]
                tasks = [group.create_task(job) for job in jobs]
                await stop.wait()
                for task in tasks:
                    task.cancel()
        except* (KubeError, OSError) as errors:
            raise errors.exceptions[0] from None
    write(Tick(time.time()))


class _Objects:
    """Writes an object when it is first seen, and again when what we keep of it changes."""

    def __init__(
        self, kind: Kind, write: _Write, start: float, annotations: Collection[str]
    ) -> None:
        self.resource = Resource.of(kind)
        self._kind = kind
        self._write = write
        self._start = start
        self._annotations = annotations
        self._digests: dict[str, int] = {}
        self._listed: set[str] | None = None
        self._has_listed = False

    def begin_list(self) -> None:
        self._listed = set()

    def end_list(self) -> None:
        for key in sorted(self._digests.keys() - (self._listed or ())):
            self._gone(key)
        self._listed, self._has_listed = None, True

    def failed(self, error: KubeError) -> None:
        """The reflector says so in the log, and tries again."""

    def watching(self) -> None:
        pass

    def needs_list(self) -> bool:
        return False

    def put(self, raw: bytes) -> None:
        key = self._key(raw)
        if self._listed is not None:
            self._listed.add(key)
        try:
            self._take(key, raw)
        except DecodeError as error:
            log.warning("leaving out an object that cannot be read: %s", error)

    def delete(self, raw: bytes) -> None:
        if (key := self._key(raw)) in self._digests:
            self._gone(key)

    def _take(self, key: str, raw: bytes) -> None:
        self._kind.decode(raw)
        self._see(key, self._now(), msgspec.json.decode(raw))

    def _see(self, key: str, at: float, body: dict[str, Any], grace: float | None = None) -> None:
        kind = self._kind
        version = f"{kind.group}/{kind.version}".removeprefix("/")
        kept = trimmed(version, kind.api_kind, body, self._annotations)
        kept["metadata"].pop("resourceVersion", None)
        encoded = msgspec.json.encode(kept)
        is_suspended = kind.spec is not None and _is_suspended(body)
        if self._digests.get(key) != (digest := hash((encoded, is_suspended))):
            self._digests[key] = digest
            self._write(Seen(at, kind.name, msgspec.Raw(encoded), grace, is_suspended))

    def _gone(self, key: str) -> None:
        del self._digests[key]
        self._write(Deleted(self._now(), self._kind.name, key))

    def _now(self) -> float:
        """The first list shows the cluster as it was at the start."""
        return time.time() if self._has_listed else self._start

    def _key(self, raw: bytes) -> str:
        metadata = metadata_of(raw)
        return f"{metadata.namespace}/{metadata.name}" if self._kind.namespaced else metadata.name


@dataclass(slots=True)
class _Progress:
    is_bound: bool = False
    has_ended: bool = False
    preempted: bool = False


class _Pods(_Objects):
    """A pod is written whole only until it has a node. Its bind and its end are a line each."""

    def __init__(
        self, kind: Kind, write: _Write, start: float, annotations: Collection[str]
    ) -> None:
        super().__init__(kind, write, start, annotations)
        self._progress: dict[str, _Progress] = {}
        self._heard_at = start
        self._is_late = False  # what comes now happened at some time since `_heard_at`

    def begin_list(self) -> None:
        self._is_late = self._has_listed
        super().begin_list()

    def end_list(self) -> None:
        if self._has_listed:
            self._write(Gap(time.time()))
        super().end_list()
        self._is_late, self._heard_at = False, time.time()

    def _take(self, key: str, raw: bytes) -> None:
        pod, body = self._kind.decode(raw), msgspec.json.decode(raw)
        assert isinstance(pod, Pod)
        is_new = key not in self._progress
        progress = self._progress.setdefault(key, _Progress())
        self._digests.setdefault(key, 0)
        progress.preempted |= pod.preempted
        if is_new and not self._has_listed and pod.finished:
            progress.is_bound = progress.has_ended = True
        if is_new and not progress.has_ended:
            progress.is_bound = self._introduce(pod, body)
        elif not (pod.node_name or progress.has_ended):
            self._introduce(pod, body, is_edit=True)
        if pod.node_name and not progress.is_bound:
            progress.is_bound = True
            self._write(Bound(self._when(pod.scheduled), key, pod.node_name))
        if pod.finished or (pod.terminating and not pod.node_name):
            self._end(key, _finished_at(body))

    def _introduce(self, pod: Pod, body: dict[str, Any], *, is_edit: bool = False) -> bool:
        """Returns whether it is written with its node, as one that no scheduler placed."""
        was_running = bool(pod.node_name) and not self._has_listed
        is_static = pod.owner is not None and pod.owner.kind == "Node"
        if self._is_late and not is_static:
            body["spec"].pop("nodeName", None)
        spec = body["spec"]
        claims = {"resourceClaimStatuses": body.get("status", {}).get("resourceClaimStatuses")}
        kept = body if was_running else body | {"status": claims}
        at = self._when(0.0 if is_edit else pod.created)
        self._see(pod.uid, at, kept, spec.get("terminationGracePeriodSeconds"))
        return bool(spec.get("nodeName"))

    def _end(self, uid: str, finished_at: float = 0.0) -> None:
        progress = self._progress[uid]
        if not progress.has_ended:
            progress.has_ended = True
            self._write(Ended(self._when(finished_at), uid, progress.preempted))

    def delete(self, raw: bytes) -> None:
        self.put(raw)  # the last copy may be the first to say that it was preempted
        super().delete(raw)

    def _gone(self, key: str) -> None:
        self._end(key)
        del self._digests[key], self._progress[key]

    def _when(self, stamp: float) -> float:
        """Our own clock is finer than the objects' stamps, and those serve where we hear late."""
        now = self._now()
        if stamp and (self._is_late or stamp < now - _LATE_SECONDS):
            return min(max(stamp, self._heard_at), now)
        if not self._is_late:
            self._heard_at = now
        return now

    def _key(self, raw: bytes) -> str:
        return metadata_of(raw).uid


def _is_suspended(workload: dict[str, Any]) -> bool:
    """A suspension of ours is a part of an eviction, which the pods show."""
    match workload.get("spec"):
        case {"suspend": True} | {"runPolicy": {"suspend": True}}:
            return SUSPENDED_LABEL not in (workload["metadata"].get("labels") or ())
    return False


def _finished_at(body: dict[str, Any]) -> float:
    states = (each.get("state", {}) for each in body.get("status", {}).get("containerStatuses", ()))
    stamps = (each.get("terminated", {}).get("finishedAt") or "" for each in states)
    return max((each.timestamp() for each in map(parse_time, stamps) if each), default=0.0)
