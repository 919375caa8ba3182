"""Tells the cluster what was decided and why, through pod conditions and events."""

import asyncio
import itertools
import math
import time
import zlib
from dataclasses import dataclass, replace
from http import HTTPStatus

from policysched._engine import Engine, Notice, Reason, Wait
from policysched._kube import (
    Client,
    Event,
    ObjectReference,
    StatusError,
    create_event,
    mark_unscheduled,
    reread_pod,
)
from policysched._live.writers.messages import WaitLog, bounded, differ_only_in_counts
from policysched._live.writers.outbox import Outbox
from policysched._live.writers.urgent import UrgentWork
from policysched._model import Hold, Pod

# `kubectl describe` shows why a pod waits only through its events, which expire after an hour.
_REMINDER_SECONDS = 30 * 60
# Most gangs that lack members are still being created, and will soon have other news or a node.
_CREATION_SECONDS = 1.0
_WAITS = "FailedScheduling"

_Said = tuple[str, str, str, Hold | None]  # a reason, a message, a nominated node and a hold


@dataclass(slots=True)
class _Waiting:
    wait: Wait
    announced: float = -math.inf
    is_put_off: bool = False  # its first announcement
    written: bool = False  # if so, the watch's copy of the pod may not show our write yet


class Reporter:
    def __init__(self, client: Client, engine: Engine, urgent: UrgentWork) -> None:
        self._client = client
        self._engine = engine
        self._waiting: dict[str, _Waiting] = {}
        # Each pod is reminded in its own second of the period, the same under any leader.
        self._reminders: list[set[str]] = [set() for _ in range(_REMINDER_SECONDS)]
        self._log = WaitLog("waits")
        self._conditions: Outbox[Wait] = Outbox(
            "pod conditions", self._write_condition, urgent, longest_delay=5.0, workers=8
        )
        self._events: Outbox[Event] = Outbox(
            "events", self._write_event, urgent, longest_delay=15.0, workers=16
        )

    def __len__(self) -> int:
        return len(self._conditions) + len(self._events)

    def waiting(self, wait: Wait, *, logged: bool = True) -> None:
        uid = wait.pod.uid
        if waiting := self._waiting.get(uid):
            if _said_by(waiting.wait) == _said_by(wait):
                return
            is_news = _said_by(replace(waiting.wait, hold=wait.hold)) != _said_by(wait)
            waiting.wait = wait
            if wait.is_minor or not is_news:  # a hold that has moved is not worth an event either
                self._conditions.put(uid, wait, wait.pod.namespace)
                return
        else:
            waiting = self._waiting[uid] = _Waiting(wait)
            self._reminders_with(uid).add(uid)
            is_news = not _was_told(wait)
            if is_news and wait.reason is Reason.WAITING_FOR_GANG:
                waiting.is_put_off = True
                asyncio.get_running_loop().call_later(_CREATION_SECONDS, self._catch_up, waiting)
        if logged:
            self._log.add(wait)
        if is_news and not (waiting.is_put_off and wait.reason is Reason.WAITING_FOR_GANG):
            self._announce(waiting)

    def stopped_waiting(self, uid: str) -> None:
        if self._waiting.pop(uid, None):
            self._reminders_with(uid).remove(uid)

    def bound(self, pod: Pod, node: str) -> None:
        note = f"Successfully assigned {pod.full_name} to {node}"
        self._record(Event(_subject(pod), "Normal", "Scheduled", "Binding", note))

    def preempted(self, victim: Pod, node: str, preemptor: Pod, purpose: str) -> None:
        note = f"Preempted by pod {preemptor.uid} on node {node} {purpose}"
        self._record(Event(_subject(victim), "Normal", "Preempted", "Preempting", note))

    def expelled(self, victim: Pod, message: str) -> None:
        self._record(Event(_subject(victim), "Warning", "Expelled", "Expelling", message))

    def released(self, member: Pod, message: str) -> None:
        self._record(Event(_subject(member), "Warning", "GangReleased", "Releasing", message))

    def suspended(self, job: ObjectReference) -> None:
        note = "Suspended while its pods are evicted, and will be resumed once they are gone"
        self._record(Event(job, "Normal", "SuspendedForEviction", "Suspending", note))

    def warn(self, notice: Notice) -> None:
        subject = _subject(notice.pod)
        self._record(Event(subject, "Warning", notice.reason, "Accounting", notice.message))

    def remind(self, second: int) -> None:
        """Repeats the event of each pod whose second this is, and refreshes stale counts."""
        recent = time.monotonic() - _REMINDER_SECONDS / 2
        for uid in list(self._reminders[second % _REMINDER_SECONDS]):
            if not _is_unbound(self._engine.pod(uid)):
                self.stopped_waiting(uid)
            elif self._waiting[uid].announced < recent:
                self._waiting[uid].written = False  # the watch has long since shown that write
                self._announce(self._waiting[uid])

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._conditions.run())
            tasks.create_task(self._events.run())
            for second in itertools.count(int(time.time())):
                # After a stall or a jump of the clock, catch up at no more than twice the pace.
                await asyncio.sleep(min(max(second - time.time(), 0.5), 1.0))
                self.remind(second)

    async def drain(self) -> None:
        for waiting in self._waiting.values():
            self._catch_up(waiting)
        if self._client.permit.is_held:
            await self._conditions.drain()
        await self._events.drain()

    def _record(self, event: Event) -> None:
        self._events.put(event.serial, event, event.subject.namespace)

    def _reminders_with(self, uid: str) -> set[str]:
        return self._reminders[zlib.crc32(uid.encode()) % _REMINDER_SECONDS]

    def _catch_up(self, waiting: _Waiting) -> None:
        if waiting.is_put_off and self._waiting.get(waiting.wait.pod.uid) is waiting:
            self._announce(waiting)

    def _announce(self, waiting: _Waiting) -> None:
        wait, pod = waiting.wait, waiting.wait.pod
        waiting.announced, waiting.is_put_off = time.monotonic(), False
        self._conditions.put(pod.uid, wait, pod.namespace)
        event = Event(_subject(pod), "Warning", _WAITS, "Scheduling", bounded(wait.message))
        self._events.put(pod.uid, event, pod.namespace)

    async def _write_event(self, event: Event) -> None:
        """Why a pod waits is not worth a write once it has been bound."""
        if event.reason != _WAITS or event.subject.uid in self._waiting:
            await create_event(self._client, event)

    async def _write_condition(self, wait: Wait) -> None:
        uid = wait.pod.uid
        pod = self._engine.pod(uid)
        is_fresh = False
        while pod and _is_unbound(pod) and (waiting := self._waiting.get(uid)):
            if _shown_on(pod) == _said_by(wait) and (is_fresh or not waiting.written):
                return
            waiting.written = True
            try:
                await mark_unscheduled(self._client, pod, *_said_by(wait))
            except StatusError as error:
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    raise
                tried, pod = pod, await reread_pod(self._client, pod)
                if pod and pod.version == tried.version:
                    raise
                is_fresh = True
            else:
                return


def _subject(pod: Pod) -> ObjectReference:
    return ObjectReference("Pod", pod.namespace, pod.name, pod.uid)


def _is_unbound(pod: Pod | None) -> bool:
    return pod is not None and not pod.node_name and not pod.terminating


def _said_by(wait: Wait) -> _Said:
    hold = wait.hold.sentence() if wait.hold else ""
    return wait.reason.value, bounded(wait.message) + hold, wait.nominated_node, wait.hold


def _was_told(wait: Wait) -> bool:
    """Whether the pod's condition says this already, for example from an earlier leader."""
    if (shown := _shown_on(wait.pod)) is None:
        return False
    reason, message, *rest = _said_by(wait)
    return (shown[0], *shown[2:]) == (reason, *rest) and differ_only_in_counts(shown[1], message)


def _shown_on(pod: Pod) -> _Said | None:
    if pod.condition is None or pod.condition.status != "False":
        return None
    return pod.condition.reason, pod.condition.message, pod.nominated_node, pod.hold
