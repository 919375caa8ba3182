"""Steps the engine, and hands each decision to the part that carries it out."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, assert_never

from policysched._compiler import Bundle
from policysched._engine import (
    Bind,
    Deallocate,
    Decision,
    Engine,
    Evict,
    Expel,
    Fault,
    Notice,
    PodState,
    Release,
    Wait,
)
from policysched._kube import Client
from policysched._live.feeds.signals import Signals
from policysched._live.rests.cap import count_rested
from policysched._live.server.metrics import Metrics, Sample
from policysched._live.writers.binder import Binder
from policysched._live.writers.clashes import ClashReporter
from policysched._live.writers.devices import DeviceWriter
from policysched._live.writers.dry_run import DryRun
from policysched._live.writers.eviction.evictor import Evictor
from policysched._live.writers.eviction.pace import PaceKeeper
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.faults import FaultLog
from policysched._live.writers.prebind import AllocationWriter, PreBind
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.urgent import UrgentWork
from policysched._live.writers.volumes import VolumeWriter
from policysched._model import DeviceChoice, VolumeChoice

log = logging.getLogger(__name__)

# A slice is the deciding between two pauses for the watches and the writers. Short ones keep a lone
# pod's latency low. They grow with a burst, because each pause also empties the processor's cache.
_SHORTEST_SLICE_SECONDS, _LONGEST_SLICE_SECONDS = 0.001, 0.01
_SLICES_IN_A_BURST = 40
_TURNS_A_PAUSE = 4  # so many take a reply to the next request, and keep the API server busy
_BURST_SECONDS = 0.05
_LONG_ATTEMPT_SECONDS, _LONGEST_GIVING_WAY_SECONDS = 0.03, 0.25
_SHORTEST_SLEEP_SECONDS = 0.004
_ALLOCATION_WRITES_PER_NAMESPACE = 32
_CLASH_SECONDS = 0.5
_BIND_GRACE_SECONDS = 15.0
_BEGIN_BINDS_SECONDS = 8.0  # the rest of the grace is for finishing the gangs that have begun
_REPORT_GRACE_SECONDS = 5.0
LOAD = "load"  # a pause for first samples
_POLICIES = "policies"
_SHUTDOWN = "shutdown"
_STANDBY = "standby"
_USAGE = "usage"


class Scheduler:
    """Decides only while every watch is in step, policies are loaded and this instance leads."""

    def __init__(self, client: Client, engine: Engine, metrics: Metrics, pace: PaceKeeper) -> None:
        self.engine = engine
        self._metrics = metrics
        self._dry_run = DryRun(engine) if client.permit.dry_run else None
        self.urgent = UrgentWork()
        self._reporter = Reporter(client, engine, self.urgent)
        self._binder = Binder(client, engine, self._reporter, self.urgent, metrics, self._forget)
        self.signals = Signals()
        self._allocation_writes = FairQueue(_ALLOCATION_WRITES_PER_NAMESPACE)
        self._devices = DeviceWriter(
            client, engine, self.signals, self._allocation_writes, self.wake
        )
        writers: dict[type, AllocationWriter[Any]] = {
            DeviceChoice: self._devices,
            VolumeChoice: VolumeWriter(
                client, engine.cluster, self.signals, self._allocation_writes
            ),
        }
        self._prebind = PreBind(
            engine,
            self._reporter,
            self.signals,
            self._allocation_writes,
            self.urgent,
            writers,
            self._binder.submit,
            self._abandon,
        )
        self._clashes = ClashReporter(engine, self._reporter, self.signals, self._prebind.withheld)
        self._faults = FaultLog()
        self._evictor = Evictor(
            client, engine, self._reporter, self.urgent, metrics, pace, self.engine_now
        )
        self._pauses = {_POLICIES, _STANDBY}
        self._has_started = False
        self._leading_since = math.inf
        self._woken = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf  # an alarm that has become too early is left to ring
        self._resumed = asyncio.Event()

    def pause(self, cause: str) -> None:
        self._pauses.add(cause)

    def resume(self, cause: str) -> None:
        self._pauses.discard(cause)
        self._resumed.set()
        self.wake()

    async def until_deciding(self, *, with_queues: bool = False) -> None:
        while self._pauses or (with_queues and not self.engine.bundle.has_queues):
            self._resumed.clear()
            await self._resumed.wait()

    async def until_usage_is_needed(self) -> None:
        """Until the queues' stored usage is all that decisions still wait for."""
        while self._pauses != {_USAGE}:
            self._resumed.clear()
            await self._resumed.wait()

    def stop_waiting_for_usage(self) -> None:
        self.resume(_USAGE)

    async def lead(self, scheduler_names: frozenset[str] | None) -> None:
        await self.until_warm()
        if not self._dry_run:
            await self._devices.take_over()
            await self._evictor.take_over(scheduler_names, self.signals)
        self._leading_since = time.time()
        self.resume(_STANDBY)

    async def until_warm(self) -> None:
        while self.kinds_behind():
            self._resumed.clear()
            await self._resumed.wait()

    def kinds_behind(self) -> list[str]:
        """Safe to call from any thread."""
        return sorted(self._pauses - {_POLICIES, _STANDBY, _SHUTDOWN, _USAGE, LOAD})

    def unseen_binds(self) -> set[str]:
        """The UIDs of the pods that we have bound, and that the watch has yet to show as bound."""
        if self._dry_run:
            return set()
        engine = self.engine
        assumed = {pod.uid for pod in engine.pods() if engine.state(pod.uid) is PodState.ASSUMED}
        return assumed.difference(self._prebind.withheld, self._binder.unsettled)

    def take_sample(self) -> None:
        self._note_oldest_untried()
        self._metrics.queues.take_sample(self.engine_now())
        if not self.kinds_behind():
            self._metrics.gpus.refresh(self.engine)
        self._metrics.sample = Sample(
            pending=self.engine.pending(),
            cache={"nodes": len(self.engine.cluster.nodes.row_of)},
            waiting_gangs=self.engine.waiting_gangs(),
            stranded_gangs=self.engine.stranded_gangs(),
            due_pods=self.engine.held_back(),
            unsettled_binds=len(self._binder),
            rested_nodes=count_rested(self.engine.cluster.nodes, time.time()),
        )

    def wake(self) -> None:
        self._woken.set()

    def engine_now(self) -> Engine:
        """The engine with its clock brought up to date, for news or a question about usage."""
        self.engine.advance(time.time())
        self.wake()
        return self.engine

    def use(self, bundle: Bundle) -> None:
        if bundle.has_queues and not self.engine.bundle.has_queues:
            self.pause(_USAGE)
        self.engine_now().set_bundle(bundle)
        self._metrics.bundle_changed(bundle.hash)
        self._metrics.queues.declare(bundle.queues)
        self.resume(_POLICIES)

    def pod_gone(self, uid: str) -> None:
        self._reporter.stopped_waiting(uid)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            parts = (
                self._allocation_writes,
                self._prebind,
                self._devices,
                self._binder,
                self._evictor,
                self._reporter,
            )
            for part in parts:
                tasks.create_task(part.run())
            tasks.create_task(self._review_clashes())
            while True:
                self._woken.clear()
                self.engine.advance(time.time())
                if self._dry_run:
                    self._dry_run.cancel_stale_evictions()
                if not self._pauses:
                    await self._decide_all()
                await self._sleep()

    async def finish(self) -> bool:
        """Stops deciding and waits a while for the writes. Returns whether every bind settled."""
        self.pause(_SHUTDOWN)
        self._prebind.close()
        asyncio.get_running_loop().call_later(_BEGIN_BINDS_SECONDS, self._binder.close)
        with suppress(TimeoutError):
            async with asyncio.timeout(_BIND_GRACE_SECONDS):
                await self._binder.drain()
                await self._evictor.drain()
                await self._devices.drain()
        if binds := len(self._binder):
            log.warning("stopping with %d binds unsettled", binds)
        return not binds

    async def finish_reports(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._reporter.drain(), _REPORT_GRACE_SECONDS)
        if reports := len(self._reporter):
            log.warning("stopping with %d events and conditions unwritten", reports)

    async def _review_clashes(self) -> None:
        while not self._dry_run:
            await asyncio.sleep(_CLASH_SECONDS)
            if not self._pauses:  # half a list of claims may show a device twice
                self._metrics.device_clashes.set(self._clashes.review())

    async def _decide_all(self) -> None:
        if not self._has_started:
            self._has_started = True
            log.info("ready: scheduling")
        began = resumed = time.monotonic()
        while self._decide_for(_slice_seconds(resumed - began)):
            if time.monotonic() - began > _BURST_SECONDS:
                self.urgent.note_progress()
            await self._give_way(time.monotonic() - resumed)
            if self._pauses:
                return
            self.engine.advance(time.time())
            resumed = time.monotonic()

    async def _give_way(self, slice_seconds: float) -> None:
        """An eviction needs many turns of the loop, and would wait for a long attempt at each."""
        for _ in range(_TURNS_A_PAUSE):
            await asyncio.sleep(0)
        if slice_seconds > _LONG_ATTEMPT_SECONDS:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(slice_seconds, _LONGEST_GIVING_WAY_SECONDS)):
                    await self._evictor.drain()

    def _decide_for(self, seconds: float) -> bool:
        """Returns whether there may be more to decide."""
        end = time.monotonic() + seconds
        self._note_oldest_untried()  # beforehand, because a scrape cannot ask during a long step
        while True:
            started, attempts = time.monotonic(), self.engine.attempts
            decisions = self.engine.step()
            if decisions is None:
                waits = self.engine.reword()
                for wait in waits or ():
                    self._carry_out(wait, started)
                return waits is not None
            if decisions or self.engine.attempts > attempts:
                self._metrics.attempted(decisions, started)
            for decision in decisions:
                self._carry_out(decision, started)
            if time.monotonic() >= end:
                return True

    def _note_oldest_untried(self) -> None:
        """A standby tries nothing, so time counts only from when this instance leads."""
        since = self.engine.oldest_untried()
        self._metrics.untried_since = math.inf if since is None else max(since, self._leading_since)

    def _carry_out(self, decision: Decision, attempt_started: float) -> None:
        match decision:
            case Fault():
                self._faults.report(decision)
            case _ if self._dry_run:
                self._dry_run.carry_out(decision)
            case Bind():
                self._prebind.submit(decision, attempt_started)
            case Wait():
                self._reporter.waiting(decision)
            case Evict():
                self._evictor.preempt(decision)
            case Expel():
                self._evictor.expel(decision)
            case Release():
                self._evictor.release(decision)
            case Deallocate():
                self._devices.deallocate(decision)
            case Notice():
                self._reporter.warn(decision)
            case _:
                assert_never(decision)

    async def _sleep(self) -> None:
        deadline, engine = math.inf, self.engine
        if not self._pauses:
            deadline = min(engine.next_deadline() or math.inf, engine.next_rewording())
        if deadline < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            delay = max(deadline - time.time(), _SHORTEST_SLEEP_SECONDS)
            self._alarm = asyncio.get_running_loop().call_later(delay, self._ring)
            self._alarm_at = deadline
        await self._woken.wait()

    def _ring(self) -> None:
        self._alarm_at = math.inf
        self.wake()

    def _forget(self, uid: str, message: str) -> None:
        self.engine_now().forget(uid, message)

    def _abandon(self, uids: Sequence[str], message: str) -> None:
        self.engine_now().abandon(uids, message)


def _slice_seconds(burst_seconds: float) -> float:
    grown = burst_seconds / _SLICES_IN_A_BURST
    return min(max(grown, _SHORTEST_SLICE_SECONDS), _LONGEST_SLICE_SECONDS)
