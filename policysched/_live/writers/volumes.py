"""Holds back each bind until the volumes that were chosen with it are bound.

A held bind is a task asleep on the watches, so it keeps nothing else from going ahead. A gang is
held whole, and so are its further members, which the engine places once the minimum has room.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from policysched._engine import Bind, Engine, Placement, Reason, Wait
from policysched._kube import Client
from policysched._live.feeds.signals import Signals
from policysched._live.writers.claims import ClaimBinder, VolumeError
from policysched._live.writers.reporter import Reporter
from policysched._model import NodeDrivers, Volume, VolumeChoice, reaches

_PATIENCE_SECONDS = 600
_SECONDS_BEFORE_SAYING_WHY = 5.0


class _Held(NamedTuple):
    bind: Bind
    ahead: asyncio.Future[str] | None  # its gang's minimum
    fault: asyncio.Future[str]  # empty once the bind has gone ahead


def _choices(placement: Placement) -> list[VolumeChoice]:
    return [each for each in placement.allocations if isinstance(each, VolumeChoice)]


class VolumeGate:
    def __init__(
        self,
        client: Client,
        engine: Engine,
        reporter: Reporter,
        release: Callable[[Bind], None],
        abandon: Callable[[Sequence[str], str], None],
    ) -> None:
        self.signals = Signals()
        self.withheld: set[str] = set()  # pods that have room, and for which no bind was sent
        self._engine = engine
        self._reporter = reporter
        self._release = release
        self._abandon = abandon
        self._claims = ClaimBinder(client, engine.cluster, self.signals)
        self._arrivals: asyncio.Queue[_Held] = asyncio.Queue()
        self._gangs: dict[str, asyncio.Future[str]] = {}
        self._closed = False

    def submit(self, bind: Bind) -> None:
        assigned = self._engine.cluster.placed(bind.placements[0].pod.uid)
        ahead = self._gangs.get(assigned.gang) if assigned and assigned.gang else None
        if ahead is None and not any(each.allocations for each in bind.placements):
            self._release(bind)
            return
        held = _Held(bind, ahead, asyncio.get_running_loop().create_future())
        if bind.gang is not None:
            self._gangs[bind.gang] = held.fault
        for placement in bind.placements:
            self._reporter.stopped_waiting(placement.pod.uid)
            self.withheld.add(placement.pod.uid)
        self._arrivals.put_nowait(held)

    def close(self) -> None:
        """Releases nothing more. What was written ties the next scheduler to the same volumes."""
        self._closed = True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._hold(await self._arrivals.get()))

    async def _hold(self, held: _Held) -> None:
        bind, fault = held.bind, ""
        loop = asyncio.get_running_loop()
        notice = loop.call_later(_SECONDS_BEFORE_SAYING_WHY, self._say_why, bind)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._prepare(held)
        except* VolumeError as errors:
            fault = str(errors.exceptions[0])
        except* TimeoutError:
            fault = f"{self._awaited(bind)} was not bound within {_PATIENCE_SECONDS} s"
        finally:
            notice.cancel()
        if bind.gang is not None and self._gangs.get(bind.gang) is held.fault:
            del self._gangs[bind.gang]
        held.fault.set_result(fault)
        uids = [each.pod.uid for each in bind.placements]
        if fault or not self._closed:
            self.withheld.difference_update(uids)
        if fault:
            self._abandon(uids, f"binding volumes failed: {fault}")
        elif not self._closed:
            self._release(bind)

    async def _prepare(self, held: _Held) -> None:
        placements = held.bind.placements
        if held.ahead is not None and (fault := await asyncio.shield(held.ahead)):
            raise VolumeError(fault)
        for placement in placements:
            self._check(placement)
        async with asyncio.TaskGroup() as tasks:
            guards = [tasks.create_task(self._guard(each)) for each in placements]
            choices = dict.fromkeys(choice for each in placements for choice in _choices(each))
            bindings = {each: tasks.create_task(self._claims.bind(each)) for each in choices}
            if bindings:
                await asyncio.wait(bindings.values())
            for guard in guards:
                guard.cancel()
        for placement in placements:
            self._check(placement, [bindings[choice].result() for choice in _choices(placement)])

    async def _guard(self, placement: Placement) -> None:
        while True:
            self._check(placement)
            await self.signals.news_of(("Pod", placement.pod.uid), ("Node", placement.node))

    def _check(self, placement: Placement, volumes: Sequence[Volume] = ()) -> None:
        pod = self._engine.pod(placement.pod.uid)
        node = self._engine.cluster.nodes.get(placement.node)
        if pod is None or pod.terminating or pod.finished or pod.node_name:
            raise VolumeError(f"pod {placement.pod.full_name} no longer waits for a node")
        if node is None:
            raise VolumeError(f"node {placement.node} was deleted")
        drivers = self._engine.cluster.record(NodeDrivers.KIND, NodeDrivers, node.name)
        for volume in volumes:
            if not reaches(volume.reach_with(drivers), node.labels):
                raise VolumeError(f"volume {volume.name} cannot be used on node {node.name}")

    def _say_why(self, bind: Bind) -> None:
        awaited = self._awaited(bind)
        for placement in bind.placements:
            message = f"room is held on node {placement.node} until {awaited} is bound"
            self._reporter.waiting(Wait(placement.pod, Reason.WAITING_FOR_VOLUMES, message))

    def _awaited(self, bind: Bind) -> str:
        claims = self._engine.cluster.storage.claims
        keys = [choice.claim for each in bind.placements for choice in _choices(each)]
        unbound = (key for key in keys if key not in claims or not claims[key].bound)
        key = next(unbound, keys[0] if keys else None)
        return f"claim {key}" if key else "a claim of its gang"
