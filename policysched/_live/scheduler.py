"""Steps the engine, and hands each decision to the part that carries it out."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import assert_never

from policysched._compiler import Bundle
from policysched._engine import Bind, Decision, Engine, Evict, Fault, PodState, Wait
from policysched._kube import Client
from policysched._live.server.metrics import Metrics, Sample
from policysched._live.writers.binder import Binder
from policysched._live.writers.dry_run import Rehearsal
from policysched._live.writers.evictor import Evictor
from policysched._live.writers.idle import Lull
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.volumes import VolumeGate

log = logging.getLogger(__name__)

_SLICE_SECONDS = 0.004
_BIND_GRACE_SECONDS = 15.0
_REPORT_GRACE_SECONDS = 5.0
_POLICIES = "policies"
_SHUTDOWN = "shutdown"
_STANDBY = "standby"


class Scheduler:
    """Decides only while nothing pauses it: every kind in step, a bundle in force, the lead."""

    def __init__(self, client: Client, engine: Engine, metrics: Metrics) -> None:
        self.engine = engine
        self._metrics = metrics
        self._rehearsal = Rehearsal(engine) if client.permit.dry_run else None
        self._lull = Lull()
        self._reporter = Reporter(client, engine, self._lull)
        self._binder = Binder(client, engine, self._reporter, self._lull, metrics, self._forget)
        self._gate = VolumeGate(client, engine, self._reporter, self._binder.submit, self._abandon)
        self.signals = self._gate.signals
        self._evictor = Evictor(client, self._reporter, self._eviction_failed)
        self._pauses = {_POLICIES, _STANDBY}
        self._has_started = False
        self._woken = asyncio.Event()
        self._resumed = asyncio.Event()

    def pause(self, cause: str) -> None:
        self._pauses.add(cause)

    def resume(self, cause: str) -> None:
        self._pauses.discard(cause)
        self._resumed.set()
        self.wake()

    async def until_deciding(self) -> None:
        while self._pauses:
            self._resumed.clear()
            await self._resumed.wait()

    def lead(self) -> None:
        self.resume(_STANDBY)

    async def until_warm(self) -> None:
        while self.kinds_behind():
            self._resumed.clear()
            await self._resumed.wait()

    def kinds_behind(self) -> list[str]:
        """Safe to call from any thread."""
        return sorted(self._pauses - {_POLICIES, _STANDBY, _SHUTDOWN})

    def has_unseen_binds(self) -> bool:
        """Whether the watch has yet to show some pod that we bound."""
        assumed = (
            p.uid for p in self.engine.pods() if self.engine.state(p.uid) is PodState.ASSUMED
        )
        return any(uid not in self._gate.withheld for uid in assumed)

    def take_sample(self) -> None:
        self._metrics.sample = Sample(
            pending=self.engine.pending(),
            cache={"nodes": len(self.engine.cluster.nodes.row_of)},
            waiting_gangs=self.engine.waiting_gangs(),
            unsettled_binds=len(self._binder),
        )

    def wake(self) -> None:
        self._woken.set()

    def use(self, bundle: Bundle) -> None:
        self.engine.set_bundle(bundle)
        self._metrics.bundle_changed(bundle.hash)
        self.resume(_POLICIES)

    def pod_gone(self, uid: str) -> None:
        self._reporter.stopped_waiting(uid)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._gate.run())
            tasks.create_task(self._binder.run())
            tasks.create_task(self._evictor.run())
            tasks.create_task(self._reporter.run())
            while True:
                self._woken.clear()
                self.engine.advance(time.time())
                if self._rehearsal:
                    self._rehearsal.reprieve()
                if not self._pauses:
                    await self._decide_all()
                await self._sleep()

    async def finish(self) -> bool:
        """Decides nothing more, and waits a bounded time. Whether every bind has settled."""
        self.pause(_SHUTDOWN)
        self._gate.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_BIND_GRACE_SECONDS):
                await self._binder.drain()
                await self._evictor.drain()
        if binds := len(self._binder):
            log.warning("stopping with %d binds unsettled", binds)
        return not binds

    async def finish_reports(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._reporter.drain(), _REPORT_GRACE_SECONDS)
        if reports := len(self._reporter):
            log.warning("stopping with %d events and conditions unwritten", reports)

    async def _decide_all(self) -> None:
        if not self._has_started:
            self._has_started = True
            log.info("ready: scheduling")
        while self._decide_for_a_slice():
            if self._binder.is_full:
                await self._binder.wait_for_room()
            else:
                self._lull.hold()
                await asyncio.sleep(0)
                self._lull.release()
            if self._pauses:
                return
            self.engine.advance(time.time())

    def _decide_for_a_slice(self) -> bool:
        """Whether there may be more to decide."""
        end = time.monotonic() + _SLICE_SECONDS
        while not self._binder.is_full:
            started = time.monotonic()
            decisions = self.engine.step()
            if decisions is None:
                return False
            self._metrics.attempted(decisions, started)
            for decision in decisions:
                self._carry_out(decision)
            if time.monotonic() >= end:
                break
        return True

    def _carry_out(self, decision: Decision) -> None:
        if isinstance(decision, Fault):
            log.error("internal error for pod %s", decision.pod.full_name, exc_info=decision.error)
            return
        if self._rehearsal:
            self._rehearsal.carry_out(decision)
            return
        match decision:
            case Bind():
                self._gate.submit(decision)
            case Wait():
                self._reporter.waiting(decision)
            case Evict():
                self._evictor.submit(decision)
            case _:
                assert_never(decision)

    async def _sleep(self) -> None:
        deadline = None if self._pauses else self.engine.next_deadline()
        if deadline is None:
            await self._woken.wait()
            return
        delay = max(deadline - time.time(), _SLICE_SECONDS)
        alarm = asyncio.get_running_loop().call_later(delay, self.wake)
        await self._woken.wait()
        alarm.cancel()

    def _forget(self, uid: str, message: str) -> None:
        self.engine.advance(time.time())
        self.engine.forget(uid, message)
        self.wake()

    def _abandon(self, uids: Sequence[str], message: str) -> None:
        self.engine.advance(time.time())
        self.engine.abandon(uids, message)
        self.wake()

    def _eviction_failed(self, uid: str) -> None:
        self.engine.advance(time.time())
        self.engine.eviction_failed(uid)
        self.wake()
