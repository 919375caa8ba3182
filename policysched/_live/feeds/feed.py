"""Feeds the objects of one kind from a watch to the engine."""

import logging
from collections.abc import Callable

from policysched._kube import KubeError, Resource, metadata_of
from policysched._live.feeds.availability import Availability
from policysched._live.scheduler import Scheduler
from policysched._model import DecodeError, Kind, Object, Pod

log = logging.getLogger(__name__)


class Feed:
    def __init__(self, kind: Kind, scheduler: Scheduler, availability: Availability) -> None:
        self.resource = Resource.of(kind)
        self.observer: Callable[[Object], None] | None = None
        self.screen: Callable[[Object], Object] | None = None  # sees each ahead of the engine
        self._kind = kind
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._listed: set[str] | None = None
        self._bound_before_list: set[str] = set()
        self._availability = availability
        availability.fell_behind(kind.name)

    def begin_list(self) -> None:
        self._listed = set()
        if self._kind.name == "Pod":
            self._bound_before_list = self._scheduler.unseen_binds()
        self._availability.fell_behind(self._kind.name)

    def end_list(self) -> None:
        self._engine.retain(self._kind.name, self._listed or set())
        self._listed = None
        self._scheduler.signals.relisted(self._kind.name)
        self._availability.listed(self._kind.name)

    def failed(self, error: KubeError) -> None:
        self._availability.fell_behind(self._kind.name, str(error))

    def watching(self) -> None:
        self._availability.watched(self._kind.name)

    def needs_list(self) -> bool:
        return self._availability.is_unavailable(self._kind.name)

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
            if self._listed is not None and isinstance(decoded, Pod):
                self._forget_undone_changes(decoded)
            self._engine.upsert(self.screen(decoded) if self.screen else decoded)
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

    def _forget_undone_changes(self, listed: Pod) -> None:
        """After an etcd restore a list may undo what the engine takes for final, such as a bind."""
        known = self._engine.pod(listed.uid)
        if known is not None and (
            known.node_name not in ("", listed.node_name)
            or (listed.uid in self._bound_before_list and not listed.node_name)
            or (known.terminating and not listed.terminating)
            or (known.finished and not listed.finished)
        ):
            self._engine.remove("Pod", listed.uid)
            self._scheduler.pod_gone(listed.uid)

    def _key(self, raw: bytes) -> str:
        metadata = metadata_of(raw)
        if self._kind.name == "Pod":
            return metadata.uid
        return f"{metadata.namespace}/{metadata.name}" if self._kind.namespaced else metadata.name
