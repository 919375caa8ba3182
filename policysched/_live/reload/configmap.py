"""Policies from a ConfigMap, with the last good bundle kept in a second one beside it."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from policysched._compiler import Bundle
from policysched._kube import (
    Client,
    ConfigMap,
    Event,
    KubeError,
    Reflector,
    Resource,
    Subject,
    parse_reply,
    record,
    retry_delay,
    store,
)
from policysched._live.reload import active_copy as _active_copy
from policysched._live.reload.loading import Refusal, consequence, log_accepted
from policysched._live.server.metrics import Metrics
from policysched._live.writers.idle import Lull
from policysched._live.writers.outbox import Outbox

log = logging.getLogger(__name__)


class _Followed:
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

    def set_in_touch(self, in_touch: bool) -> None:
        """The bundle in force stays so either way."""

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
    ) -> None:
        self.obstacle = f"ConfigMap {namespace}/{name} has not been read yet"  # empty with a bundle
        self._metrics = metrics
        self._is_leading = False
        self._client = client
        self._use = use
        self._fail_at_start = fail_at_start
        self._source = _Followed(namespace, name, self._reconcile)
        self._copy = _Followed(namespace, name + _active_copy.SUFFIX, self._reconcile)
        self._in_force: Bundle | None = None
        self._judged: tuple[ConfigMap | None, Bundle | Refusal] | None = None
        self._copy_is_due = asyncio.Event()
        self._copy_is_stored = asyncio.Event()
        self._copy_is_stored.set()
        self._events: Outbox[Event] = Outbox(
            "events", partial(record, client), Lull(), longest_delay=0.0, workers=1
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for followed in (self._source, self._copy):
                reflector = Reflector(self._client, followed.resource, followed)
                tasks.create_task(reflector.run(fail_at_start=self._fail_at_start))
            tasks.create_task(self._events.run())
            await self._keep_copy()

    def lead(self) -> None:
        """From now on this instance writes the copy and the events."""
        self._is_leading = True
        self._announce()
        self._request_copy()

    async def drain(self) -> None:
        await self._copy_is_stored.wait()
        await self._events.drain()

    def _reconcile(self) -> None:
        if not (self._source.is_known and self._copy.is_known):
            return
        source = self._source.value
        if self._judged is None or self._judged[0] != source:
            self._judge(source)
        elif (self._needs_copy() and self._fall_back() is None) or self._copy.value is None:
            self._request_copy()

    def _needs_copy(self) -> bool:
        """A standby may have missed the last good edit, so there the leader's copy counts."""
        refused = self._judged is not None and isinstance(self._judged[1], Refusal)
        return self._in_force is None or (refused and not self._is_leading)

    def _judge(self, source: ConfigMap | None) -> None:
        outcome = _active_copy.load_configmap(source)
        self._judged = (source, outcome)
        self._metrics.reloaded(accepted=not isinstance(outcome, Refusal))
        if isinstance(outcome, Refusal):
            problem = self._fall_back() if self._needs_copy() else None
            result = consequence(self._in_force)
            detail = f" (nor can {self._copy} be used: {problem})" if self._in_force is None else ""
            if self._in_force is None:
                self.obstacle = f"no usable bundle: refused {self._source}: {outcome}{detail}"
            log.error("refused %s: %s; %s%s", self._source, outcome, result, detail)
            self._announce()
        elif self._in_force is None or outcome.hash != self._in_force.hash:
            self._adopt(outcome, self._source)
            self._announce()
        self._request_copy()

    def _fall_back(self) -> Refusal | None:
        outcome = _active_copy.load_copy(self._copy.value)
        if isinstance(outcome, Refusal):
            return outcome
        if self._in_force is None or outcome.hash != self._in_force.hash:
            self._adopt(outcome, self._copy)
        return None

    def _adopt(self, bundle: Bundle, origin: _Followed) -> None:
        self._in_force = bundle
        self.obstacle = ""
        self._use(bundle)
        log_accepted(str(origin), bundle)

    def _announce(self) -> None:
        source, outcome = self._judged or (None, None)
        if not self._is_leading or source is None or outcome is None:
            return
        metadata = source.metadata
        subject = Subject("ConfigMap", metadata.namespace, metadata.name, metadata.uid)
        if isinstance(outcome, Refusal):
            note = f"Refused; {consequence(self._in_force)}: {outcome}"
            event = Event(subject, "Warning", "PolicyRefused", "LoadPolicies", note)
        else:
            note = f"Bundle {outcome.hash} is in force"
            event = Event(subject, "Normal", "PolicyLoaded", "LoadPolicies", note)
        self._events.put(event.serial, event)

    def _request_copy(self) -> None:
        if self._is_leading:
            self._copy_is_stored.clear()
            self._copy_is_due.set()

    def _wanted_copy(self) -> ConfigMap | None:
        """None if there is nothing to write."""
        if self._judged is None:
            return None
        source, outcome = self._judged
        stored = self._copy.value
        if self._in_force is not None:
            files = dict(self._in_force.sources)
        elif source is None or (stored is not None and stored.data):
            return None  # a copy that this version cannot use may be another's last good bundle
        else:
            files = {}
        status = _active_copy.load_status(source, outcome, self._in_force)
        place = self._copy.resource
        return _active_copy.build_copy(place.namespace, place.name, files, status)

    async def _keep_copy(self) -> None:
        """Outlasts any refusal, since a missing right or a full quota can be put right."""
        failures = 0
        while True:
            await self._copy_is_due.wait()
            self._copy_is_due.clear()
            try:
                if wanted := self._wanted_copy():
                    await store(self._client, wanted)
                failures = 0
            except KubeError as error:
                if not failures:
                    log.warning("cannot write %s, and will keep trying: %s", self._copy, error)
                failures += 1
                if not error.transient:
                    self._copy_is_stored.set()  # not worth delaying an exit for
                await asyncio.sleep(retry_delay(failures, error))
                self._copy_is_due.set()
            if not self._copy_is_due.is_set():
                self._copy_is_stored.set()
