"""Tells the cluster what was decided and why, through pod conditions and events."""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from policysched._engine import Engine, Wait
from policysched._escaping import inert
from policysched._kube import (
    Client,
    Event,
    ObjectReference,
    StatusError,
    create_event,
    mark_unscheduled,
    reread_pod,
)
from policysched._live.writers.outbox import Outbox
from policysched._live.writers.urgent import UrgentWork
from policysched._model import Pod

log = logging.getLogger(__name__)

# `kubectl describe` shows why a pod waits only through its events, which expire after an hour.
_REMINDER_SECONDS = 30 * 60.0
_SWEEP_SECONDS = 60.0


@dataclass(slots=True)
class _Waiting:
    wait: Wait
    announced: float = 0.0
    written: bool = False  # if so, the watch's copy of the pod may not show our write yet


class Reporter:
    def __init__(self, client: Client, engine: Engine, urgent: UrgentWork) -> None:
        self._client = client
        self._engine = engine
        self._waiting: dict[str, _Waiting] = {}
        self._conditions: Outbox[Wait] = Outbox(
            "pod conditions", self._write_condition, urgent, longest_delay=5.0, workers=8
        )
        self._events: Outbox[Event] = Outbox(
            "events", partial(create_event, client), urgent, longest_delay=15.0, workers=16
        )

    def __len__(self) -> int:
        return len(self._conditions) + len(self._events)

    def waiting(self, wait: Wait) -> None:
        pod = wait.pod
        waiting = self._waiting.get(pod.uid)
        if waiting is None:
            waiting = self._waiting[pod.uid] = _Waiting(wait)
        elif _said_by(waiting.wait) == _said_by(wait):
            return
        waiting.wait = wait
        log.info("%s waits: %s", pod.full_name, wait.message)
        self._conditions.put(pod.uid, wait)
        self._announce(waiting)

    def stopped_waiting(self, uid: str) -> None:
        self._waiting.pop(uid, None)

    def bound(self, pod: Pod, node: str) -> None:
        note = f"Successfully assigned {pod.full_name} to {node}"
        self._record(Event(_subject(pod), "Normal", "Scheduled", "Binding", note))

    def preempted(self, victim: Pod, node: str, preemptor: Pod) -> None:
        note = f"Preempted by pod {preemptor.uid} on node {node}"
        self._record(Event(_subject(victim), "Normal", "Preempted", "Preempting", note))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._conditions.run())
            tasks.create_task(self._events.run())
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                self._sweep()

    async def drain(self) -> None:
        if self._client.permit.is_held:
            await self._conditions.drain()
        await self._events.drain()

    def _record(self, event: Event) -> None:
        self._events.put(event.serial, event)

    def _announce(self, waiting: _Waiting) -> None:
        wait = waiting.wait
        waiting.announced = time.monotonic()
        event = Event(_subject(wait.pod), "Warning", "FailedScheduling", "Scheduling", wait.message)
        self._events.put(wait.pod.uid, event)

    def _sweep(self) -> None:
        stale = time.monotonic() - _REMINDER_SECONDS
        for uid, waiting in list(self._waiting.items()):
            if not _is_unbound(self._engine.pod(uid)):
                del self._waiting[uid]
            elif waiting.announced < stale:
                self._announce(waiting)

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


def _said_by(wait: Wait) -> tuple[str, str, str]:
    return wait.reason.value, inert(wait.message), wait.nominated_node


def _shown_on(pod: Pod) -> tuple[str, str, str] | None:
    if pod.condition is None or pod.condition.status != "False":
        return None
    return pod.condition.reason, pod.condition.message, pod.nominated_node
