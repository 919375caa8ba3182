"""Feeds the objects of one kind from a watch to the engine."""

import logging
from collections.abc import Callable

from policysched._kube import Resource, metadata_of
from policysched._live.scheduler import Scheduler
from policysched._model import DecodeError, Kind, Object

log = logging.getLogger(__name__)


class Feed:
    """Pauses the scheduler while its kind is being listed, or its watch is broken."""

    def __init__(self, kind: Kind, scheduler: Scheduler) -> None:
        self.resource = Resource(kind.group, kind.version, kind.plural, optional=kind.optional)
        self.observer: Callable[[Object], None] | None = None
        self._kind = kind
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._listed: set[str] | None = None
        scheduler.pause(kind.name)

    def begin_list(self) -> None:
        self._listed = set()
        self._scheduler.pause(self._kind.name)

    def end_list(self) -> None:
        self._engine.retain(self._kind.name, self._listed or set())
        self._listed = None
        self._scheduler.signals.relisted(self._kind.name)
        self._scheduler.resume(self._kind.name)

    def set_connected(self, connected: bool) -> None:
        (self._scheduler.resume if connected else self._scheduler.pause)(self._kind.name)

    def set_forbidden(self, forbidden: bool) -> None:
        self._engine.set_forbidden(self._kind.name, forbidden)
        self._scheduler.wake()

    def put(self, raw: bytes) -> None:
        try:
            decoded = self._kind.decode(raw)
        except DecodeError as error:
            log.warning("ignoring an object that cannot be read: %s", error)
            key = self._key(raw)
            # An unreadable pod still uses its node, so its last readable version is kept.
            if self._kind.name != "Pod":
                self._engine.remove(self._kind.name, key)
        else:
            key = decoded.key
            self._engine.upsert(decoded)
            if self.observer:
                self.observer(decoded)
        if self._listed is not None:
            self._listed.add(key)
        self._scheduler.signals.changed(self._kind.name, key)
        self._scheduler.wake()

    def delete(self, raw: bytes) -> None:
        key = self._key(raw)
        self._engine.remove(self._kind.name, key)
        if self._kind.name == "Pod":
            self._scheduler.pod_gone(key)
        self._scheduler.signals.changed(self._kind.name, key)
        self._scheduler.wake()

    def _key(self, raw: bytes) -> str:
        metadata = metadata_of(raw)
        if self._kind.name == "Pod":
            return metadata.uid
        return f"{metadata.namespace}/{metadata.name}" if self._kind.namespaced else metadata.name
