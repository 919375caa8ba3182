"""Runs the election on a thread and a connection of its own, where no burst of binds delays it."""

import asyncio
import logging
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from policysched._kube import CredentialSource, Permit, connect, uptime
from policysched._live.election.elector import Elector
from policysched._live.options import Election, Options
from policysched._live.threads import run_apart

log = logging.getLogger(__name__)

_RELEASE_SECONDS = 3.0


class Leadership:
    def __init__(self, options: Options, election: Election, permit: Permit) -> None:
        self._election = election
        self._permit = permit
        self._source = CredentialSource(options.kubeconfig, options.context)
        # One request that hangs must leave time for another.
        patience = min(options.timeouts.request, election.renew_deadline / 2)
        self._timeouts = replace(options.timeouts, request=patience)
        self._elector = Elector(election, permit)
        self._won: Future[str | None] = Future()
        self._resigned: Future[str | None] = Future()
        for future in (self._won, self._resigned):
            future.set_running_or_notify_cancel()  # so that a waiter who leaves cancels nothing
        self._ended = asyncio.Event()

    @property
    def trouble(self) -> str:
        return self._elector.trouble

    async def run(self) -> None:
        """Raises `LeaseLostError` if the Lease is won and then not kept."""
        await run_apart("election", self._campaign)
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

    async def _campaign(self) -> None:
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
