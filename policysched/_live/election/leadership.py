"""Runs the election on a thread and a connection of its own, where no burst of binds delays it.

A new leader must know every bind of the last one before it decides.
A watch delivers the changes to pods in order. So a leader that leaves in good order waits until
its own watch has shown it all its binds, and names the newest version that it has seen; a
successor whose watch has reached that version has seen them too. In every other case the successor
lists the pods again. Listing only the unbound ones would miss a pod that was both created and
bound while its watch lagged.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

import tenacity

from policysched._kube import CredentialSource, Reflector, WritePermit, connect, uptime
from policysched._live.election.elector import Elector
from policysched._live.options import Election, Options
from policysched._live.scheduler import Scheduler
from policysched._live.threads import run_on_own_thread

log = logging.getLogger(__name__)

_RELEASE_SECONDS = 3.0


class Leadership:
    def __init__(self, options: Options, election: Election, permit: WritePermit) -> None:
        self._election = election
        self._permit = permit
        self._source = CredentialSource(options.kubeconfig, options.context)
        # One request that hangs must leave time for another.
        timeout = min(options.timeouts.request, election.renew_deadline / 2)
        self._timeouts = replace(options.timeouts, request=timeout)
        self._elector = Elector(election, permit)
        self._won: Future[str | None] = Future()
        self._resigned: Future[str | None] = Future()
        for future in (self._won, self._resigned):
            future.set_running_or_notify_cancel()  # so that a waiter who leaves cancels nothing
        self._ended = asyncio.Event()

    @property
    def problem(self) -> str:
        return self._elector.problem

    async def run(self) -> None:
        """Raises `LeaseLostError` if the Lease is won and then not kept."""
        await run_on_own_thread("election", self._hold_lease)
        self._ended.set()

    async def won(self) -> str | None:
        """Returns the version of the pods that the last leader handed over, if it did."""
        return await asyncio.wrap_future(self._won)

    async def resign(self, pods_version: str | None) -> None:
        self._permit.give_up()
        self._resigned.set_result(pods_version)
        if self._won.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), _RELEASE_SECONDS)

    async def _hold_lease(self) -> None:
        elector = self._elector
        resigned = asyncio.wrap_future(self._resigned)
        async with connect(self._source, self._timeouts) as client:
            handed_over = await elector.acquire(client, fail_at_start=not self._source.in_cluster)
            log.info("leading: %s is held by %s", self._election, elector.identity)
            self._won.set_result(handed_over)
            while True:
                pause = min(self._election.retry_period, self._permit.deadline - uptime())
                await asyncio.wait([resigned], timeout=pause)
                if resigned.done():
                    break
                await elector.renew(client)
            await elector.release(client, resigned.result())


async def version_to_hand_over(scheduler: Scheduler) -> str | None:
    """The newest resource version seen, once the watch has shown every bind of this leader."""
    if not await _soon(lambda: not scheduler.unseen_binds()):
        return None
    versions = [pod.version for pod in scheduler.engine.pods()]
    return max(versions, key=int, default="0") if all(map(str.isdecimal, versions)) else None


async def catch_up(pods: Reflector, handed_over: str | None) -> None:
    """On return the pods are up to date, or being listed, which itself pauses the scheduler."""
    if handed_over is None or not await _soon(lambda: pods.has_reached(handed_over)):
        log.info("listing the pods again, to see every bind of the last leader")
        await pods.list_again()


@tenacity.retry(
    retry=tenacity.retry_if_not_result(bool),
    wait=tenacity.wait_fixed(0.02),
    stop=tenacity.stop_after_attempt(50),
    retry_error_callback=lambda _: False,
)
async def _soon(condition: Callable[[], bool]) -> bool:
    return condition()
