"""Decides what happens to scheduling while a kind is being listed, or its watch is broken.

Nothing is decided without Pods and Nodes. Any other kind pauses the scheduler for a few seconds,
which covers a normal start and a watch that is opened again. After that the kind is unavailable:
scheduling goes on, and the engine makes the pods that need that kind wait.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping

from policysched._kube import shorten
from policysched._live.scheduler import Scheduler

log = logging.getLogger(__name__)

ESSENTIAL_KINDS = frozenset({"Node", "Pod"})
_GRACE_SECONDS = 3.0
_GRACE_AFTER_OUTAGE_SECONDS = 10.0  # every kind has been tried again by then
# A kind that keeps failing may pause the scheduler, or change its stated cause, only this often.
_QUIET_SECONDS = 60.0
_CAUSE_BYTES = 512
_SLOW_LIST = "the API server has not finished listing it"


class Availability:
    def __init__(self, scheduler: Scheduler, publish: Callable[[Mapping[str, str]], None]) -> None:
        """`publish` is given each unavailable kind with its cause, whenever they change."""
        self._scheduler = scheduler
        self._publish = publish
        self._loop = asyncio.get_running_loop()
        self._behind: dict[str, str] = {}  # the kinds that pause the scheduler, and why
        self._unavailable: dict[str, str] = {}
        self._reported_at: dict[str, float] = {}
        self._had_outage = False
        self._grace: asyncio.TimerHandle | None = None

    def is_unavailable(self, kind: str) -> bool:
        return kind in self._unavailable

    def fell_behind(self, kind: str, error: str | None = None) -> None:
        """A list has begun, or with `error`, a request has failed."""
        cause = shorten(error, _CAUSE_BYTES) if error else self._behind.get(kind, _SLOW_LIST)
        is_recent = self._loop.time() < self._reported_at.get(kind, -math.inf) + _QUIET_SECONDS
        if stated := self._unavailable.get(kind):
            if error and cause != stated and (stated == _SLOW_LIST or not is_recent):
                self._report(kind, cause)
        elif error and is_recent:
            self._report(kind, cause)
        else:
            self._behind[kind] = cause
            self._had_outage |= error is not None and kind in ESSENTIAL_KINDS
            self._scheduler.pause(kind)
            self._time_the_grace()

    def listed(self, kind: str) -> None:
        """Ends the pause. A kind that is unavailable stays so until it can be watched too."""
        if self._behind.pop(kind, None):
            self._had_outage &= bool(self._behind)
            self._scheduler.resume(kind)
            self._time_the_grace()

    def watched(self, kind: str) -> None:
        if kind in self._unavailable:
            log.info("%s is available again", kind)
        self.forget(kind)

    def forget(self, kind: str) -> None:
        """Nothing waits for this kind any longer."""
        if self._unavailable.pop(kind, None):
            self._scheduler.engine.set_unavailable(kind, None)
            self._publish(dict(self._unavailable))
            self._scheduler.wake()
        self.listed(kind)

    def _time_the_grace(self) -> None:
        """It runs only while Pods and Nodes are in step, as until then waiting costs nothing."""
        should_run = bool(self._behind) and ESSENTIAL_KINDS.isdisjoint(self._behind)
        if should_run and self._grace is None:
            seconds = _GRACE_AFTER_OUTAGE_SECONDS if self._had_outage else _GRACE_SECONDS
            self._grace = self._loop.call_later(seconds, self._stop_waiting)
        elif not should_run and self._grace is not None:
            self._grace.cancel()
            self._grace = None

    def _stop_waiting(self) -> None:
        for kind, cause in list(self._behind.items()):
            self._report(kind, cause)
            self.listed(kind)

    def _report(self, kind: str, cause: str) -> None:
        log.warning("%s is unavailable, so the pods that need it will wait: %s", kind, cause)
        self._unavailable[kind] = cause
        self._reported_at[kind] = self._loop.time()
        self._scheduler.engine.set_unavailable(kind, cause)
        self._publish(dict(self._unavailable))
        self._scheduler.wake()
