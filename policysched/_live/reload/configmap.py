"""Policies from a ConfigMap, with the last good bundle kept in a second one beside it."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice

from policysched._compiler import Bundle
from policysched._kube import (
    Client,
    ConfigMap,
    Event,
    KubeError,
    ObjectReference,
    Reflector,
    Resource,
    api_time,
    create_event,
    parse_reply,
    retry_delay,
    write_configmap,
)
from policysched._live.reload import active_copy
from policysched._live.reload.cluster_check import Findings
from policysched._live.reload.history import Revision, read_history, store_history, with_newest
from policysched._live.reload.loading import LoadFailure, describe_fallback, log_accepted
from policysched._live.reload.missing_source import create_source
from policysched._live.server.metrics import Metrics
from policysched._live.writers.outbox import Outbox
from policysched._live.writers.urgent import UrgentWork

log = logging.getLogger(__name__)

_MOST_MISSING_FIELDS = 50  # annotations are capped in size
_CHECK_SECONDS = 2.0  # that a verdict waits for the cluster's warnings


class _WatchedConfigMap:
    """The latest state of one named ConfigMap."""

    def __init__(self, namespace: str, name: str, changed: Callable[[], None]) -> None:
        self.resource = Resource("", "v1", "configmaps", namespace, name)
        self.value: ConfigMap | None = None
        self.is_known = False
        self._was_listed = False
        self._changed = changed

    def __str__(self) -> str:
        return f"ConfigMap {self.resource.namespace}/{self.resource.name}"

    def begin_list(self) -> None:
        self.is_known = self._was_listed = False

    def end_list(self) -> None:
        self.is_known = True
        if not self._was_listed:
            self.value = None
        self._changed()

    def failed(self, error: KubeError) -> None:
        """Losing the watch does not change the bundle in force."""

    def watching(self) -> None:
        pass

    def needs_list(self) -> bool:
        return False

    def put(self, raw: bytes) -> None:
        self.value = parse_reply(raw, ConfigMap)
        self._was_listed = True
        self._changed()

    def delete(self, raw: bytes) -> None:
        self.value = None
        self._changed()


class ConfigMapPolicies:
    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        use: Callable[[Bundle], None],
        metrics: Metrics,
        *,
        fail_at_start: bool,
        has_election: bool,
    ) -> None:
        self.problem = f"ConfigMap {namespace}/{name} has not been read yet"  # empty with a bundle
        self._metrics = metrics
        self._is_leading = False
        self._has_led_with_source = False
        self._unavailable_kinds: Mapping[str, str] = {}
        self._missing_load: Mapping[str, str] = {}
        self._findings: Findings | None = None
        self._is_checked = asyncio.Event()
        self._is_checked.set()
        self._history: list[Revision] | None = None  # read from the copy once this instance leads
        self._has_election = has_election
        self._is_stopping = False
        self._client = client
        self._use = use
        self._fail_at_start = fail_at_start
        self._source = _WatchedConfigMap(namespace, name, self._reconcile)
        self._copy = _WatchedConfigMap(namespace, name + active_copy.SUFFIX, self._reconcile)
        self._in_force: Bundle | None = None
        self._last_load: tuple[ConfigMap | None, Bundle | LoadFailure] | None = None
        self._copy_is_due = asyncio.Event()
        self._copy_is_stored = asyncio.Event()
        self._copy_is_stored.set()
        self._events: Outbox[Event] = Outbox(
            "events", partial(create_event, client), UrgentWork(), longest_delay=0.0, workers=1
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watched in (self._source, self._copy):
                reflector = Reflector(self._client, watched.resource, watched)
                tasks.create_task(reflector.run(fail_at_start=self._fail_at_start))
            tasks.create_task(self._events.run())
            if not self._has_election:
                tasks.create_task(self._beat())
            await self._keep_copy()

    def lead(self) -> None:
        """From now on this instance writes the copy and the events."""
        self._is_leading = True
        self._add_to_history()
        self._emit_event()
        self._request_copy()

    def report_unavailable(self, kinds: Mapping[str, str]) -> None:
        """Puts them in the copy's status, where `policysched status` finds them."""
        self._unavailable_kinds = kinds
        self._request_copy()

    def report_missing_load(self, fields: Mapping[str, str]) -> None:
        self._missing_load = fields
        self._request_copy()

    def report_findings(self, findings: Findings) -> None:
        self._findings = findings
        self._is_checked.set()
        self._request_copy()

    async def drain(self) -> None:
        self._is_stopping = True
        self._is_checked.set()
        if not self._has_election and self._in_force is not None:
            self._request_copy()
        await self._copy_is_stored.wait()
        await self._events.drain()

    def _reconcile(self) -> None:
        if not (self._source.is_known and self._copy.is_known):
            return
        source = self._source.value
        if self._last_load is None or self._last_load[0] != source:
            self._load(source)
        elif (self._needs_copy() and self._fall_back() is None) or self._copy.value is None:
            self._request_copy()

    def _needs_copy(self) -> bool:
        """Whether to load from the copy. A standby does, as it may have missed a good edit."""
        refused = self._last_load is not None and isinstance(self._last_load[1], LoadFailure)
        return self._in_force is None or (refused and not self._is_leading)

    def _load(self, source: ConfigMap | None) -> None:
        outcome = active_copy.load_configmap(source)
        self._last_load = (source, outcome)
        self._metrics.reloaded(accepted=not isinstance(outcome, LoadFailure))
        if isinstance(outcome, LoadFailure):
            problem = self._fall_back() if self._needs_copy() else None
            result = describe_fallback(self._in_force)
            detail = f" (nor can {self._copy} be used: {problem})" if self._in_force is None else ""
            if self._in_force is None:
                self.problem = f"no usable bundle: refused {self._source}: {outcome}{detail}"
            log.error("refused %s: %s; %s%s", self._source, outcome, result, detail)
            self._emit_event()
        elif self._in_force is None or outcome.hash != self._in_force.hash:
            self._adopt(outcome, self._source)
            self._emit_event()
        self._request_copy()

    def _fall_back(self) -> LoadFailure | None:
        outcome = active_copy.load_copy(self._copy.value)
        if isinstance(outcome, LoadFailure):
            return outcome
        if self._in_force is None or outcome.hash != self._in_force.hash:
            self._adopt(outcome, self._copy)
        return None

    def _adopt(self, bundle: Bundle, origin: _WatchedConfigMap) -> None:
        self._in_force = bundle
        self.problem = ""
        self._findings = None
        self._is_checked.clear()
        self._use(bundle)
        log_accepted(str(origin), bundle)
        self._add_to_history()

    def _add_to_history(self) -> None:
        """Only the leader's bundles count, as a standby's place no pod."""
        if not self._is_leading or self._in_force is None:
            return
        if self._history is None:
            self._history, problem = read_history(self._copy.value)
            if problem:
                log.warning("the history in %s starts afresh: %s", self._copy, problem)
        if not self._history or self._history[0].hash != self._in_force.hash:
            newest = Revision.of(self._in_force.sources, api_time(time.time()))
            self._history = with_newest(self._history, newest)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(active_copy.HEARTBEAT_SECONDS)
            self._request_copy()

    def _emit_event(self) -> None:
        source, outcome = self._last_load or (None, None)
        if not self._is_leading or source is None or outcome is None:
            return
        metadata = source.metadata
        subject = ObjectReference("ConfigMap", metadata.namespace, metadata.name, metadata.uid)
        if isinstance(outcome, LoadFailure):
            note = f"Refused; {describe_fallback(self._in_force)}: {outcome}"
            event = Event(subject, "Warning", "PolicyRefused", "LoadPolicies", note)
        else:
            note = f"Bundle {outcome.hash} is in force"
            event = Event(subject, "Normal", "PolicyLoaded", "LoadPolicies", note)
        self._events.put(event.serial, event)

    def _request_copy(self) -> None:
        if self._is_leading:
            self._has_led_with_source |= self._source.value is not None
            self._copy_is_stored.clear()
            self._copy_is_due.set()

    def _should_create_source(self) -> bool:
        """Only a new leader does, or it would race whoever deletes the source to replace it."""
        if self._has_led_with_source or not (self._source.is_known and self._copy.is_known):
            return False
        # A copy that cannot be loaded still shows that the initial policies are not the site's.
        return self._in_force is not None or self._copy.value is None

    def _wanted_copy(self) -> ConfigMap | None:
        """None if there is nothing to write."""
        if self._last_load is None:
            return None
        source, outcome = self._last_load
        stored = self._copy.value
        if self._in_force is not None:
            files = dict(self._in_force.sources)
        elif source is None or (stored is not None and stored.data):
            return None  # another version may need the copy that this one cannot load
        else:
            files = {}
        status = active_copy.load_status(source, outcome, self._in_force)
        status.unavailable_kinds = dict(self._unavailable_kinds)
        status.missing_load = dict(islice(self._missing_load.items(), _MOST_MISSING_FIELDS))
        if (found := self._findings) and found.warnings is not None:
            warnings = active_copy.stored_diagnostics(found.warnings)
            status.cluster_check = active_copy.StoredCheck(
                api_time(found.at),
                len(found.warnings),
                warnings,
                len(found.due),
                active_copy.stored_due(found.due),
            )
        if not self._has_election:
            status.without_election = active_copy.Heartbeat(
                f"{socket.gethostname()}_{os.getpid()}", api_time(time.time()), self._is_stopping
            )
        place = self._copy.resource
        copy = active_copy.build_copy(place.namespace, place.name, files, status)
        store_history(copy, self._history or ())
        return copy

    async def _keep_copy(self) -> None:
        """Retries even a refusal, since an operator can grant a right or raise a quota."""
        failures = 0
        while True:
            await self._copy_is_due.wait()
            with suppress(TimeoutError):  # so that `status --wait` finds them with the verdict
                await asyncio.wait_for(self._is_checked.wait(), _CHECK_SECONDS)
            self._is_checked.set()
            self._copy_is_due.clear()
            target = self._copy
            try:
                if wanted := self._wanted_copy():
                    await write_configmap(self._client, wanted)
                if self._should_create_source():
                    target = self._source
                    await create_source(self._client, target.resource, self._in_force)
                failures = 0
            except KubeError as error:
                if not failures:
                    log.warning("cannot write %s, and will keep trying: %s", target, error)
                failures += 1
                if not error.transient:
                    self._copy_is_stored.set()  # not worth delaying an exit for
                await asyncio.sleep(retry_delay(failures, error))
                self._copy_is_due.set()
            if not self._copy_is_due.is_set():
                self._copy_is_stored.set()
