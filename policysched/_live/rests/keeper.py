"""Keeps each node's rests in its annotation, from which the engine reads them.

A change is in force at once. It is laid over the watch's copy of the node until that shows it too,
and from then on the annotation is the truth, which an operator may remove.
"""

import asyncio
import logging
import math
import time
from functools import partial
from typing import Literal

from msgspec.structs import replace

from policysched._engine import Settings
from policysched._kube import Client, Event, ObjectReference, create_event, write_rests
from policysched._live.rests.judge import Judge, aged
from policysched._live.scheduler import Scheduler
from policysched._live.server.metrics import Metrics
from policysched._live.writers.outbox import Outbox
from policysched._model import EVERY_TENANT, Node, Object, Pod, Rest, Rests, RestStage

log = logging.getLogger(__name__)

_LOOK_SECONDS, _TIDY_SECONDS = 1.0, 30.0
_SECONDS_BETWEEN_WARNINGS = 600.0  # about one node that cannot be rested


class RestKeeper:
    def __init__(
        self, client: Client, scheduler: Scheduler, settings: Settings, metrics: Metrics
    ) -> None:
        self._client = client
        self._scheduler, self._nodes = scheduler, scheduler.engine.cluster.nodes
        self._names = tuple(sorted(settings.scheduler_names or ["policysched"]))
        self._metrics = metrics
        self._judge = Judge(scheduler.engine, settings, self._withheld)
        self._unseen: dict[str, Rests | None] = {}  # what the watch has yet to show
        self._quiet_until: dict[str, float] = {}
        urgent = scheduler.urgent
        self._writes: Outbox[str] = Outbox(
            "the annotations of rested nodes", self._write, urgent, longest_delay=0.0, workers=4
        )
        self._events: Outbox[Event] = Outbox(
            "events of nodes", partial(create_event, client), urgent, longest_delay=5.0, workers=4
        )

    def screen_pod(self, pod: Object) -> Object:
        """A rest begins before the engine can offer the refused pod's room to another."""
        assert isinstance(pod, Pod)
        if admission := self._judge.admission_of(pod):
            rests = self._judge.rests_after(admission, time.time())
            if self._is_acting:
                self._metrics.kubelet_refusals.inc(bool(admission.rejection))
                self._change(admission.node, rests)
        return pod

    def screen_node(self, node: Object) -> Object:
        assert isinstance(node, Node)
        if node.name in self._unseen:
            if node.rested != self._unseen[node.name]:
                return replace(node, rested=self._unseen[node.name])
            del self._unseen[node.name]
        elif not node.rested and (known := self._nodes.get(node.name)) and known.rested:
            self._judge.forget(node.name)  # whoever removed it wants a fresh start
        return node

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for job in (self._writes.run(), self._events.run(), self._tidy()):
                tasks.create_task(job)
            while True:
                await self._scheduler.until_deciding()
                for row in list(self._nodes.rests) if self._is_acting else ():
                    node = self._nodes.items[row]
                    if node and node.rested and node.rested.is_by(self._names):
                        self._change(node, aged(node.rests, time.time()))
                await asyncio.sleep(_LOOK_SECONDS)

    @property
    def _is_acting(self) -> bool:
        """A standby only counts refusals."""
        return self._client.permit.is_held and not self._client.permit.dry_run

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            now = time.time()
            self._judge.forget_old_runs(now)
            self._quiet_until = {name: at for name, at in self._quiet_until.items() if at > now}
            self._unseen = {name: e for name, e in self._unseen.items() if self._nodes.get(name)}
            for name in self._unseen:  # the write may have been refused
                self._writes.put(name, name)

    def _change(self, node: Node, rests: tuple[Rest, ...]) -> None:
        if rests == node.rests:
            return
        rested = self._unseen[node.name] = Rests(self._names, rests) if rests else None
        self._scheduler.engine_now().upsert(replace(node, rested=rested))
        self._writes.put(node.name, node.name)
        for rest in (each for each in rests if each not in node.rests):
            if rest.stage is RestStage.RESTING:
                self._tell(node, "Warning", "NodeRested", rest.sentence())
            elif rest.stage is RestStage.ON_TRIAL:
                self._tell(node, "Normal", "NodeRestEnded", f"its rest for {_whom(rest)} is over")

    def _withheld(self, node: Node, rest: Rest) -> None:
        if self._is_acting and self._quiet_until.get(node.name, -math.inf) < time.time():
            self._quiet_until[node.name] = time.time() + _SECONDS_BETWEEN_WARNINGS
            note = (
                f"its kubelet keeps refusing pods ({rest.reason}), but it is not rested for "
                f"{_whom(rest)}, as too few nodes like it would be left"
            )
            self._tell(node, "Warning", "NodeNotRested", note)

    def _tell(self, node: Node, kind: Literal["Normal", "Warning"], reason: str, note: str) -> None:
        level = logging.WARNING if kind == "Warning" else logging.INFO
        log.log(level, "node %s: %s", node.name, note)
        # The name stands for the UID, as in a kubelet's events, and `kubectl describe` knows that.
        subject = ObjectReference("Node", "", node.name, node.name)
        event = Event(subject, kind, reason, "Resting", note[0].upper() + note[1:])
        self._events.put(event.serial, event)

    async def _write(self, name: str) -> None:
        if name in self._unseen:
            await write_rests(self._client, name, self._unseen[name])


def _whom(rest: Rest) -> str:
    return "all tenants" if rest.tenant == EVERY_TENANT else rest.tenant
